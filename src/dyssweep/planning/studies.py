"""Building the studies of an arm with ranges: their keys, development sets, stages and trial templates."""

import math
from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Sequence
from dataclasses import replace

from dyssweep.common.hashing import hash_json
from dyssweep.config.loader import Arm
from dyssweep.config.models import SweepSettings
from dyssweep.config.search_space import SearchSpace
from dyssweep.corpus.prompts import OverlapFilter
from dyssweep.corpus.recordings import Recording
from dyssweep.corpus.splits import Split, hash_training_set
from dyssweep.errors import ConfigError
from dyssweep.planning.data import SweepData
from dyssweep.search.spec import StudySpec, TrialTemplate
from dyssweep.storage.records import StudyRecord
from dyssweep.training.spec import TrialSpec

_STAGE_FRACTIONS = (1 / 4, 1 / 2, 1)
"""The fraction of its trials that a candidate has run at the end of each stage, if `search.stop_early` is set."""

_DevelopmentSets = dict[str, tuple[Recording, ...]]
"""The recordings that a study scores candidates on, by speaker."""


def build_studies(
    arm: Arm,
    space: SearchSpace,
    trials: Sequence[TrialSpec],
    data: SweepData,
    settings: SweepSettings,
    used_keys: Container[str],
) -> Iterator[StudySpec]:
    """Yield one study for each speaker, or one for all if `search.scope` is `shared`.

    Args:
        arm: An arm with ranges.
        space: Its search space.
        trials: The test trials of one of its recipes, for every speaker, seed and fold.
        data: The sweep's splits.
        settings: The sweep's settings.
        used_keys: The keys of the other arms' studies.

    Raises:
        ConfigError: If a study has no development set to score candidates on.
    """
    # Placeholder keys must change with anything that could change the winner. Otherwise a launch would attach to a
    # cluster job that is running an earlier version of the study.
    methods = [trials[0].with_recipe(recipe).method_identity for recipe in arm.recipes]
    arm_identity = [space.defaults, space.overrides, methods]
    for speakers, study_trials in _group_by_study(arm, trials):
        study_trials = _interleave_speakers(study_trials)
        splits = {
            trial.split.speaker: data.search_splits[trial.split.speaker, trial.split.fold] for trial in study_trials
        }
        development_sets = _select_development_sets(splits, data, settings)
        scored_trials = [trial for trial in study_trials if development_sets[trial.split.speaker]]
        unscored_trials = [trial for trial in study_trials if not development_sets[trial.split.speaker]]
        study_trials = scored_trials + unscored_trials

        key = _compute_study_key(arm, space, study_trials[0], development_sets)
        while key in used_keys:
            key = hash_json(key)
        record = StudyRecord(
            key=key,
            arm=arm.name,
            speakers=speakers,
            ranges=space.ranges,
            candidates=arm.candidate_count,
            stages=_compute_stages(len(scored_trials), arm.search.stop_early),
        )
        placeholder_salt = hash_json([key, arm_identity, [trial.data_key for trial in study_trials]])
        templates = _build_templates(arm, study_trials, data, development_sets, placeholder_salt)
        yield StudySpec(record, space, arm.search, templates)


def _group_by_study(arm: Arm, trials: Sequence[TrialSpec]) -> list[tuple[list[str], list[TrialSpec]]]:
    """Return the speakers and the trials of each study."""
    trials_by_speaker = defaultdict(list)
    for trial in trials:
        trials_by_speaker[trial.split.speaker].append(trial)
    if arm.search.scope == "shared":
        return [(list(trials_by_speaker), list(trials))]
    return [([speaker], speaker_trials) for speaker, speaker_trials in trials_by_speaker.items()]


def _interleave_speakers(trials: Sequence[TrialSpec]) -> list[TrialSpec]:
    """Order `trials` round-robin by speaker, so that an early stage covers as many speakers as possible.

    Speakers are ordered by the hash of their names, because the names themselves often sort by sex or by severity, or
    put the controls first.
    """
    trial_counts: Counter[str] = Counter()
    sort_keys = {}
    for trial in sorted(trials, key=lambda trial: (trial.training.seed if trial.training else 0, trial.split.fold)):
        speaker = trial.split.speaker
        trial_counts[speaker] += 1
        sort_keys[trial.data_key] = (trial_counts[speaker], hash_json(speaker))
    return sorted(trials, key=lambda trial: sort_keys[trial.data_key])


def _select_development_sets(splits: dict[str, Split], data: SweepData, settings: SweepSettings) -> _DevelopmentSets:
    """Return each speaker's development set, without prompts that another speaker of the study could be tested on."""
    for speaker, split in splits.items():
        if not split.development:
            raise ConfigError(
                f"a search scores candidates on development prompts, and {speaker} has none. "
                "Set split.development, as in 0.2."
            )
    if len(splits) == 1 or data.split_settings.share_prompts:
        return {speaker: split.development for speaker, split in splits.items()}

    development = [recording for split in splits.values() for recording in split.development]
    testable = [recording for speaker in splits for recording in data.folds[speaker].testable_recordings]
    overlap_filter = OverlapFilter(development, settings.corpus.twin_overlap, settings.language)
    # Recordings are compared by identity, because an utterance's ID is unique only within its speaker.
    usable_ids = {id(recording) for recording in overlap_filter.exclude_overlapping(testable)}
    if not usable_ids:
        raise ConfigError(
            "every development prompt is a test prompt of another speaker in this shared search. "
            "Raise split.development, or set search.scope to speaker."
        )
    return {
        speaker: tuple(recording for recording in split.development if id(recording) in usable_ids)
        for speaker, split in splits.items()
    }


def _compute_study_key(arm: Arm, space: SearchSpace, trial: TrialSpec, development_sets: _DevelopmentSets) -> str:
    """Return the key under which proposals are stored. Adding seeds or candidates does not change it.

    The key covers the development sets, so that no proposal depends on prompts that have since become test prompts.
    """
    ranges = {name: parameter_range.model_dump() for name, parameter_range in space.ranges.items()}
    search_settings = [arm.search.seed, arm.search.stop_early, arm.enrolment]
    development_digests = {speaker: hash_training_set(recordings) for speaker, recordings in development_sets.items()}
    recipe = space.build_recipe(space.first_values)
    method = trial.with_recipe(recipe).method_identity
    extra_data_settings = recipe.model_dump(mode="json", include={"extra_audio", "warm_start"})
    return hash_json([ranges, search_settings, development_digests, method, extra_data_settings])


def _compute_stages(trial_count: int, stop_early: bool) -> list[int]:
    """Return a candidate's cumulative trial count at the end of each stage."""
    if not stop_early:
        return [trial_count]
    return sorted({math.ceil(fraction * trial_count) for fraction in _STAGE_FRACTIONS})


def _build_templates(
    arm: Arm, trials: Sequence[TrialSpec], data: SweepData, development_sets: _DevelopmentSets, placeholder_salt: str
) -> list[TrialTemplate]:
    templates = []
    # Seeds that test the same fold share one split, so that its digests are computed once.
    development_splits: dict[tuple[str, int], Split] = {}
    for trial in trials:
        assert trial.training
        split_key = (trial.split.speaker, trial.split.fold)
        split = data.search_splits[split_key]
        if split_key not in development_splits:
            limited_split = split.limit_enrolment(arm.enrolment)
            development_splits[split_key] = replace(limited_split, development=development_sets[split.speaker])
        training = replace(data.extra_data.build_training(arm, split, trial.training.seed), purpose="search")
        development_spec = replace(trial, split=development_splits[split_key], training=training)
        placeholder_key = hash_json([placeholder_salt, trial.data_key])
        placeholder = trial.to_record(arm.name).model_copy(update={"key": placeholder_key})
        templates.append(TrialTemplate(placeholder, development_spec, test_spec=trial))
    return templates
