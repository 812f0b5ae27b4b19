"""The decoding of each arm, and the untrained arms that show how the base model does with the same decoding."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from dyssweep.config.loader import SweepConfig
from dyssweep.config.models import PLACEBO, ZERO_SHOT, DecodeSettings, Recipe
from dyssweep.config.parameters import format_assignments
from dyssweep.config.vocabulary import describe_vocabulary_coverage, read_vocabulary
from dyssweep.corpus.splits import Split
from dyssweep.engine.decode_options import DecodeOptions
from dyssweep.errors import ConfigError, error_context
from dyssweep.training.spec import ScoringSpec


class UntrainedArm(NamedTuple):
    """A base model and its decoding."""

    model: str
    decode: DecodeSettings


def load_scoring_specs(sweep: SweepConfig) -> dict[DecodeSettings, ScoringSpec]:
    """Return the specification for each arm's `decode` settings, with its vocabulary read.

    Raises:
        ConfigError: If `decode.vocabulary_mode` is set and nothing has a vocabulary.
        InputFileError: If a vocabulary file is invalid.
    """
    scoring = sweep.settings.scoring
    specs = {}
    decodes = [decode for arm in sweep.arms for decode in (arm.recipe.decode, arm.recipe.decode.effective)]
    for decode in dict.fromkeys(decodes):
        options = DecodeOptions(tokens_per_second=scoring.tokens_per_second, beams=decode.beams)
        if decode.vocabulary:
            with error_context(sweep.path, "decode.vocabulary"):
                vocabulary = read_vocabulary(decode.vocabulary)
            options = replace(options, vocabulary=vocabulary, vocabulary_mode=decode.vocabulary_mode)
        specs[decode] = ScoringSpec(options, scoring.normalizer)

    has_constraint = any(decode.vocabulary_mode != "bias" for decode in specs)
    if has_constraint and not any(decode.vocabulary for decode in specs):
        raise ConfigError(f"{sweep.path}: decode.vocabulary_mode has no effect without decode.vocabulary. Add one.")
    return specs


def list_untrained_arms(sweep: SweepConfig) -> dict[str, UntrainedArm]:
    """Return, by name, the arms with `train.steps: 0` and a zero-shot arm for every other model and decoding.

    `ZERO_SHOT` is first. It has the baseline's model and decoding, and the other zero-shot arms are named by how
    they differ from it.

    Raises:
        ConfigError: If a search or the placebo would train for no steps.
    """
    settings = sweep.settings
    explicit_arms = {}
    for arm in sweep.arms:
        if all(recipe.train.steps for recipe in arm.recipes):
            continue
        if arm.space or arm.name == PLACEBO:
            raise ConfigError(f"{sweep.path}: arms.{arm.name}: this arm must train, so train.steps cannot be 0.")
        explicit_arms[arm.name] = _get_untrained_arm(arm.recipe)

    sorted_arms = sorted(sweep.arms, key=lambda arm: arm.name != settings.baseline)
    first, *others = dict.fromkeys(_get_untrained_arm(arm.recipe) for arm in sorted_arms)
    others = [arm for arm in others if arm not in explicit_arms.values()]
    return {ZERO_SHOT: first, **dict(_name_zero_shot_arms(first, others)), **explicit_arms}


def describe_vocabularies(
    scoring_specs: Mapping[DecodeSettings, ScoringSpec], splits: Iterable[Split], language: str
) -> Iterator[str]:
    """Yield a note on each vocabulary: how many test texts it holds, and so whether it is a closed vocabulary."""
    texts = [recording.text for split in splits for recording in split.test]
    options_by_name = {
        (decode.vocabulary, decode.vocabulary_mode): spec.decoding
        for decode, spec in scoring_specs.items()
        if decode.vocabulary
    }
    for (path, _), options in options_by_name.items():
        coverage = describe_vocabulary_coverage(options, texts, language)
        yield f"{path.name}: {coverage} An untrained arm is decoded with it too."


def _get_untrained_arm(recipe: Recipe) -> UntrainedArm:
    return UntrainedArm(recipe.model, recipe.decode.effective)


def _name_zero_shot_arms(first: UntrainedArm, others: list[UntrainedArm]) -> Iterator[tuple[str, UntrainedArm]]:
    first_values = _get_values(first)
    name_counts: Counter[str] = Counter()
    for arm in others:
        differences = {name: value for name, value in _get_values(arm).items() if value != first_values[name]}
        label = format_assignments(differences)
        name_counts[label] += 1
        if name_counts[label] > 1:  # two paths have the same last component
            label += f" ({name_counts[label]})"
        yield f"{ZERO_SHOT}[{label}]", arm


def _get_values(arm: UntrainedArm) -> dict[str, object]:
    return {"model": arm.model, **arm.decode.model_dump(mode="json"), "vocabulary": arm.decode.vocabulary or "none"}
