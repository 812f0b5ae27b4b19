"""The sentences of the methods paragraph that describe a sweep's models, splits, training and searches."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

from dyssweep.common.formatting import format_count
from dyssweep.config.models import ZERO_SHOT, DecodeSettings
from dyssweep.config.parameters import flatten_recipe, format_range, shorten_path
from dyssweep.report.recipes import (
    RecipeMapping,
    RecipesByArm,
    filter_arms,
    get_decode_settings,
    get_trained_recipes,
    has_warm_start,
)
from dyssweep.report.text.arms import describe_arm_changes, describe_augmentation
from dyssweep.report.text.numbers import format_count_range, format_list, format_quoted_list
from dyssweep.search.history import StudyHistory
from dyssweep.storage.records import SweepManifest

_CORPUS_NAMES = {
    "torgo": "the TORGO database",
    "uaspeech": "the UA-Speech corpus",
    "sap": "the Speech Accessibility Project corpus",
    "euphonia": "a corpus in the Project Euphonia layout",
    "demo": "dyssweep's demo corpus",
}
_ADAPTER_DESCRIPTIONS = {
    "lora": "a LoRA adapter",
    "rslora": "a rank-stabilised LoRA adapter",
    "dora": "a DoRA adapter",
}
_VOCABULARY_DESCRIPTIONS = {
    "bias": "biased towards the entries of",
    "words": "restricted to sequences of the entries of",
    "phrases": "restricted to one entry of",
}


def describe_training(manifest: SweepManifest, searches: Sequence[StudyHistory], baseline: str) -> Iterator[str]:
    """Yield sentences that describe how a sweep's arms were trained.

    Args:
        manifest: The sweep's manifest.
        searches: The history of each of its studies.
        baseline: The arm whose hyperparameters are stated. If it is untrained, the sweep's baseline is used, or else
            the first trained arm.
    """
    yield from _describe_corpus(manifest)
    recipes_by_arm = get_trained_recipes(manifest)
    if recipes_by_arm:
        main_arm = next(arm for arm in (baseline, manifest.baseline, *recipes_by_arm) if arm in recipes_by_arm)
        yield from _describe_recipes(manifest, recipes_by_arm, main_arm)
        yield from _describe_arms(manifest, main_arm)
        yield from _describe_window(manifest, recipes_by_arm)
    yield from _describe_split(manifest)
    yield from _describe_enrolment(manifest)
    yield from _describe_additional_data(recipes_by_arm)

    completed_studies_by_arm = defaultdict(list)
    for history in searches:
        if history.winner:
            completed_studies_by_arm[history.record.arm].append(history)
    for histories in completed_studies_by_arm.values():
        yield from _describe_search(histories)
    yield from _describe_decoding(manifest)


def _describe_corpus(manifest: SweepManifest) -> Iterator[str]:
    """Name the corpus by its layout. Its path is never used, because a directory's name can identify a patient."""
    speakers = {trial.speaker for trial in manifest.trials}
    counts = Counter(manifest.severities[speaker] for speaker in sorted(speakers) if speaker in manifest.severities)
    severities = ", ".join(f"{count} {severity}" for severity, count in counts.items())
    corpus = _CORPUS_NAMES.get(manifest.corpus_kind or manifest.corpus.get("kind", ""), "a user-supplied corpus")
    content = manifest.corpus.get("only") or "recordings"
    yield (
        f"The data were the {content} of {format_count(len(speakers), 'speaker')}"
        f"{f' ({severities})' if severities else ''} from {corpus}."
    )
    if manifest.synthetic:
        yield "The speech was synthetic."


def _describe_arms(manifest: SweepManifest, main_arm: str) -> Iterator[str]:
    changes = [f"'{arm}' {change}" for arm, change in describe_arm_changes(manifest, main_arm).items()]
    if changes:
        yield f"Relative to '{main_arm}', {'; '.join(changes)}."


def _describe_decoding(manifest: SweepManifest) -> Iterator[str]:
    """Describe the decoding of `ZERO_SHOT`, which is the baseline's, and of the arms that differ from it."""
    arms_by_decoding = defaultdict(list)
    for arm, recipe in manifest.arms.items():
        arms_by_decoding[format_decoding(get_decode_settings(recipe))].append(arm)
    main_decoding = format_decoding(get_decode_settings(manifest.arms[ZERO_SHOT]))
    del arms_by_decoding[main_decoding]
    yield f"Decoding was {main_decoding}, and '{ZERO_SHOT}' is the base model without adaptation."
    for decoding, arms in arms_by_decoding.items():
        yield f"For {format_quoted_list(arms)}, decoding was {decoding}."
    for arm, recipe in manifest.arms.items():
        if "train" not in recipe and arm != ZERO_SHOT:
            yield f"The arm '{arm}' is {_format_model(manifest, recipe)} without adaptation."


def format_decoding(decode: DecodeSettings) -> str:
    """Describe the search and the vocabulary, as the complement of "decoding was"."""
    search = "greedy" if decode.beams == 1 else f"a beam search of width {decode.beams}"
    if not decode.vocabulary:
        return search
    return f"{search}, {_VOCABULARY_DESCRIPTIONS[decode.vocabulary_mode]} {decode.vocabulary.name}"


def _describe_recipes(manifest: SweepManifest, recipes_by_arm: RecipesByArm, main_arm: str) -> Iterator[str]:
    """Describe the recipe of `main_arm`, then the other arms' models and fine-tuning methods where they differ."""
    main_recipes = recipes_by_arm[main_arm]
    main_models = {_format_model(manifest, recipe) for recipe in main_recipes}
    main_methods = {_format_method(manifest, recipe) for recipe in main_recipes}
    yield (
        f"For each speaker, {' or '.join(sorted(main_models))} was fine-tuned with {' or '.join(sorted(main_methods))}."
    )
    yield f"The arm '{main_arm}' used {_format_hyperparameters(main_recipes)}."
    yield f"It was trained with {describe_augmentation(manifest.arms[main_arm])}."

    all_recipes = chain.from_iterable(recipes_by_arm.values())
    other_models = {_format_model(manifest, recipe) for recipe in all_recipes} - main_models
    if other_models:
        yield f"Other arms used {format_list(sorted(other_models), max_items=None)}."

    arms_by_method = defaultdict(list)
    for arm, recipes in recipes_by_arm.items():
        for method in {_format_method(manifest, recipe) for recipe in recipes}:
            arms_by_method[method].append(arm)
    for method in sorted(arms_by_method.keys() - main_methods):
        yield f"Instead, {format_quoted_list(arms_by_method[method])} used {method}."


def _format_model(manifest: SweepManifest, recipe: RecipeMapping) -> str:
    name = shorten_path(recipe["model"])
    return f"{name} (a CTC model)" if _is_ctc(manifest, recipe) else name


def _format_method(manifest: SweepManifest, recipe: RecipeMapping) -> str:
    if _is_full_tuning(recipe):
        return "updates to all encoder weights"
    description = _ADAPTER_DESCRIPTIONS[recipe["adapter"]["method"]]
    part = recipe["adapter"]["part"]
    if part == "both" or _is_ctc(manifest, recipe):
        return description
    return f"{description} in the {part} only"


def _format_hyperparameters(recipes: Sequence[RecipeMapping]) -> str:
    """Format the hyperparameters that all of `recipes` share. The winners of a search can differ between speakers."""
    first_parameters, *other_parameters = map(flatten_recipe, recipes)
    shared_parameters = {
        name: value
        for name, value in first_parameters.items()
        if all(parameters.get(name) == value for parameters in other_parameters)
    }
    optimization = _format_optimization(shared_parameters)
    adapter = "" if any(map(_is_full_tuning, recipes)) else _format_adapter(shared_parameters)
    text = f"{adapter}, and {optimization}" if adapter else optimization
    strength = shared_parameters.get("adapter.strength", 1)
    return text if strength == 1 else f"{text}, after which the adapter's update was scaled by {strength:g}"


def _format_adapter(parameters: dict[str, Any]) -> str:
    """Format whichever of the rank, alpha and target modules are in `parameters`."""
    sizes = []
    if "adapter.rank" in parameters:
        sizes.append(f"rank {parameters['adapter.rank']}")
    if "adapter.alpha" in parameters:
        sizes.append(f"alpha {parameters['adapter.alpha']:g}")
    text = " and ".join(sizes)
    if "adapter.targets" not in parameters:
        return text
    return f"{text or 'adapters'} on {format_list(parameters['adapter.targets'], max_items=None)}"


def _format_optimization(parameters: dict[str, Any]) -> str:
    """Format whichever of the step count, batch size and learning rate are in `parameters`."""
    text = "AdamW steps"
    if "train.steps" in parameters:
        text = format_count(parameters["train.steps"], "AdamW step")
    if "train.batch_size" in parameters:
        text += f" with batch size {parameters['train.batch_size']:,}"
    if "train.learning_rate" in parameters:
        text += f" at a peak learning rate of {parameters['train.learning_rate']:g}"
    return text


def _describe_window(manifest: SweepManifest, recipes_by_arm: RecipesByArm) -> Iterator[str]:
    arms = filter_arms(recipes_by_arm, lambda recipe: _uses_compact_window(manifest, recipe))
    if arms:
        scope = "" if len(arms) == len(recipes_by_arm) else f" for {format_quoted_list(arms)}"
        yield f"Training{scope} used a compact approximation of Whisper's 30 s window, and decoding the full window."


def _describe_split(manifest: SweepManifest) -> Iterator[str]:
    split = manifest.settings["split"]
    unit = split["by"]
    if split.get("test"):
        yield f"Each speaker was tested on the recordings whose {unit} was {' or '.join(split['test'])}."
    else:
        # A speaker may have fewer distinct values of a column, such as the session, than there are folds.
        folds = f"{split['folds']} folds" if unit in ("prompt", "recording") else f"up to {split['folds']} folds"
        schedule = "each seed tested one fold, in rotation"
        if split["cross_validate"]:
            schedule = "every seed tested every fold"
        yield f"Each speaker's recordings were split into {folds} by {unit}, and {schedule}."

    if split.get("share_prompts", unit == "recording"):
        yield "A test prompt could also occur in the training set."
    else:
        yield "No test prompt occurred in the training set."
    if manifest.has_development:
        yield "A development set was held out from both the training and test sets."


def _describe_enrolment(manifest: SweepManifest) -> Iterator[str]:
    enrolments = {arm: recipe["enrolment"] for arm, recipe in manifest.arms.items() if "enrolment" in recipe}
    limits = {arm: enrolment for arm, enrolment in enrolments.items() if enrolment != "all"}
    if limits:
        sizes = format_list([str(limit) for limit in sorted(set(limits.values()))], max_items=None)
        yield (
            f"For {format_quoted_list(list(limits))}, each speaker's training set was limited to nested subsets of at "
            f"most {sizes} recordings, with the same test set."
        )
    unlimited_arms = [arm for arm in enrolments if arm not in limits]
    if unlimited_arms:
        yield f"For {format_quoted_list(unlimited_arms)}, all of each speaker's training recordings were used."

    default_limit = manifest.settings["split"].get("enrolment")
    if default_limit:
        adapters = "Each other adapter" if enrolments else "Each adapter"
        yield f"{adapters} was trained on at most {format_count(default_limit, 'recording')} of its speaker."


def _describe_additional_data(recipes_by_arm: RecipesByArm) -> Iterator[str]:
    extra_audio_arms = filter_arms(recipes_by_arm, _uses_extra_audio)
    if extra_audio_arms:
        yield (
            f"For {format_quoted_list(extra_audio_arms)}, external training audio was added, excluding recordings of "
            "held-out prompts."
        )
    warm_start_arms = filter_arms(recipes_by_arm, has_warm_start)
    if warm_start_arms:
        yield (
            f"For {format_quoted_list(warm_start_arms)}, training was warm-started on other speakers, excluding "
            "recordings of the target speaker's test and development prompts. The warm start did not depend on the "
            "seed, so the confidence intervals exclude its between-run variance."
        )


def _describe_search(histories: Sequence[StudyHistory]) -> Iterator[str]:
    """Describe the completed studies of one arm, which all have the same search space."""
    study = histories[0].record
    ranges = [f"{name} in {format_range(parameter_range)}" for name, parameter_range in study.ranges.items()]
    scope = "once for all speakers" if len(study.speakers) > 1 else "for each speaker"
    yield (
        f"The hyperparameters of '{study.arm}' were selected {scope} from "
        f"{format_count(study.candidates, 'candidate')}, proposed by Optuna's TPE sampler (with a random start) over "
        f"{format_list(ranges, max_items=None)}, and scored on the development set only."
    )
    stopped_counts = [history.counts["stopped"] for history in histories]
    if any(stopped_counts):
        yield (
            f"Of these, {format_count_range(stopped_counts, 'candidate')} stopped early by median pruning against "
            "earlier candidates on the same trials."
        )
    yield (
        "Only the selected candidate was retrained and tested, and the confidence intervals exclude the variance due "
        "to the search."
    )


def _is_ctc(manifest: SweepManifest, recipe: RecipeMapping) -> bool:
    return manifest.families.get(recipe["model"]) == "ctc"


def _is_full_tuning(recipe: RecipeMapping) -> bool:
    return recipe["adapter"]["method"] == "full"


def _uses_compact_window(manifest: SweepManifest, recipe: RecipeMapping) -> bool:
    """Return whether training approximates the window. CTC models and full tuning ignore `train.window`."""
    if _is_ctc(manifest, recipe) or _is_full_tuning(recipe):
        return False
    return recipe["train"]["window"] == "compact"


def _uses_extra_audio(recipe: RecipeMapping) -> bool:
    extra_audio = recipe["extra_audio"]
    return extra_audio is not None and extra_audio["share"] != 0
