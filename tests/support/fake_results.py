"""Builders for sweep directories with simulated results, so that tests need no training."""

import numpy as np

from dyssweep.common.hashing import hash_json
from dyssweep.config.models import Recipe
from dyssweep.config.parameters import ParameterRange
from dyssweep.storage.records import (
    Candidate,
    EnrolmentSize,
    StudyChoice,
    StudyRecord,
    SweepManifest,
    TrialRecord,
    TrialResult,
    UtteranceResult,
)
from dyssweep.storage.results import write_results_csv
from dyssweep.storage.sweep_store import SweepStore
from dyssweep.storage.trial_store import ADAPTER_DIRECTORY, RESULT_FILE

RECIPE = Recipe().model_dump(mode="json")
RANGES = {
    "train.learning_rate": ParameterRange(kind="loguniform", values=[0.0001, 0.003]),
    "augment": ParameterRange(kind="choice", values=[[], [{"tempo": {"rates": [0.9]}}]]),
}
SEARCH_OVERRIDES = {
    "train": RECIPE["train"] | {"learning_rate": "loguniform(0.0001, 0.003)"},
    "augment": "choice([], [...])",
}
"""`RANGES` as a manifest's recipe stores them."""

_MAX_ENROLMENT = 64
_RECORDING_SECONDS = 15
_WORDS_PER_PROMPT = 20
_ZERO_SHOT_WER = 0.9
_WINNER_ERRORS_PER_PROMPT = 4
_STAGE_TRIAL_COUNTS = [1, 4]


def write_fake_sweep(path, arms, speakers=("ann",), seed_count=2, prompt_count=12, **manifest_fields):
    """Write a sweep directory with binomially distributed word errors, and return its `SweepStore`.

    Args:
        path: The sweep directory.
        arms: Each trained arm's true WER and recipe overrides, by name. An arm whose WER is None gets no results.
        speakers: The speakers' names.
        seed_count: The number of seeds for each trained arm.
        prompt_count: The number of test prompts in each trial.
        manifest_fields: Further fields of the `SweepManifest`.
    """
    recipes = {arm: RECIPE | overrides for arm, (_, overrides) in arms.items()}
    manifest = SweepManifest(
        id="0",
        name="small",
        baseline="baseline",
        synthetic=True,
        experiment="small",
        tracking_uri=None,
        settings={
            "language": "en",
            "split": {"folds": 1, "cross_validate": False, "by": "prompt"},
            "scoring": {"normalizer": "words"},
        },
        arms=recipes | {"zero-shot": {"model": RECIPE["model"]}},
        trials=_create_trials(speakers, arms, seed_count),
        enrolments={arm: dict.fromkeys(speakers, _get_enrolment_size(recipe)) for arm, recipe in recipes.items()},
        **manifest_fields,
    )
    store = SweepStore(path)
    store.save_manifest(manifest)

    true_wers = {arm: wer for arm, (wer, _) in arms.items()} | {"zero-shot": _ZERO_SHOT_WER}
    rng = np.random.default_rng(0)
    for trial in manifest.trials:
        wer = true_wers[trial.arm]
        if wer is not None:
            _save_result(store, trial.key, rng.binomial(_WORDS_PER_PROMPT, wer, prompt_count))
    write_results_csv(store)
    return store


def add_search(store, arm, speakers, states):
    """Add a study over `RANGES` with one candidate in each of `states`, and return its `StudyRecord`."""
    study = StudyRecord(
        key=hash_json([arm, speakers]),
        arm=arm,
        speakers=speakers,
        ranges=RANGES,
        candidates=len(states),
        stages=_STAGE_TRIAL_COUNTS,
    )
    for number, state in enumerate(states, 1):
        store.save_candidate(study.key, create_candidate(number, state))
    manifest = store.load_manifest()
    store.save_manifest(manifest.model_copy(update={"searches": [*manifest.searches, study]}))
    return study


def create_candidate(number, state):
    """Create a candidate whose development WER decreases as its learning rate increases.

    The first stage has a lower WER than the last, so a stopped candidate would rank first if stages were confused.
    """
    rank = 7 * number % 11  # a permutation, so that WER is not monotonic in `number`
    base_wers = {"scored": [0.3, 0.5], "stopped": [0.3]}.get(state, [])
    trial_count = _STAGE_TRIAL_COUNTS[-1] if state == "scored" else _STAGE_TRIAL_COUNTS[0]
    return Candidate(
        number=number,
        values={"train.learning_rate": (rank + 1) / 10000, "augment": RANGES["augment"].values[number % 2]},
        state=state,
        stages=[round(wer - rank / 100, 2) for wer in base_wers],
        trials=[TrialRecord(speaker="ann", arm="", seed=0, fold=0, key="0")] * trial_count,
        problem="the loss is not finite" if state == "failed" else "",
    )


def complete_search(store, key):
    """Record the best candidate of the study `key` as its winner, with results for the winner's test trials."""
    manifest = store.load_manifest()
    [study] = [study for study in manifest.searches if study.key == key]
    scored_candidates = [candidate for candidate in store.load_candidates(study) if candidate.score is not None]
    winner = min(scored_candidates, key=lambda candidate: candidate.score)
    recipe = RECIPE | {
        "train": RECIPE["train"] | {"learning_rate": winner.values["train.learning_rate"]},
        "augment": winner.values["augment"],
    }

    test_trials = [trial for trial in manifest.trials if trial.arm == study.arm and trial.speaker in study.speakers]
    keys_by_placeholder = {trial.key: hash_json(trial.key) for trial in test_trials}
    prompt_count = len(store.load_result(manifest.trials[0].key).rows)
    for trial_key in keys_by_placeholder.values():
        _save_result(store, trial_key, [_WINNER_ERRORS_PER_PROMPT] * prompt_count)

    choice = StudyChoice(number=winner.number, recipe=recipe, keys=keys_by_placeholder)
    store.save_manifest(manifest.apply_choice(key, choice))
    write_results_csv(store)


def _create_trials(speakers, trained_arms, seed_count):
    arm_seed_pairs = [(arm, seed) for arm in trained_arms for seed in range(seed_count)]
    arm_seed_pairs.append(("zero-shot", None))
    return [
        TrialRecord(speaker=speaker, arm=arm, seed=seed, fold=0, key=hash_json([speaker, arm, seed]))
        for speaker in speakers
        for arm, seed in arm_seed_pairs
    ]


def _get_enrolment_size(recipe):
    recording_count = min(recipe.get("enrolment", _MAX_ENROLMENT), _MAX_ENROLMENT)
    return EnrolmentSize(clips=recording_count, seconds=_RECORDING_SECONDS * recording_count)


def _save_result(store, key, error_counts):
    rows = [_create_utterance_result(str(index), error_count) for index, error_count in enumerate(error_counts)]
    result = TrialResult(started=1, finished=2, environment={}, losses=[], copies_left_out=0, rows=rows)
    store.save_result(key, {RESULT_FILE: result.model_dump_json().encode(), f"{ADAPTER_DIRECTORY}/weights": b""})


def _create_utterance_result(utterance_id, deletion_count):
    reference = " ".join(["yes"] * _WORDS_PER_PROMPT)
    hypothesis = " ".join(["yes"] * (_WORDS_PER_PROMPT - deletion_count))
    characters_per_word = len("yes ")
    return UtteranceResult(
        utterance=utterance_id,
        prompt=utterance_id,
        reference=reference,
        hypothesis=hypothesis,
        raw_reference=reference,
        raw_hypothesis=hypothesis,
        errors=deletion_count,
        words=_WORDS_PER_PROMPT,
        substitutions=0,
        deletions=deletion_count,
        insertions=0,
        character_errors=characters_per_word * deletion_count,
        characters=characters_per_word * _WORDS_PER_PROMPT,
        looped=False,
        seconds=5,
    )
