"""Expanding a sweep's arms, speakers, seeds and folds into trials and studies."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from dyssweep.config.loader import SweepConfig
from dyssweep.config.models import DecodeSettings
from dyssweep.corpus.splits import Split
from dyssweep.errors import error_context
from dyssweep.hub import Checkpoint
from dyssweep.planning.data import SweepData
from dyssweep.planning.decoding import UntrainedArm
from dyssweep.planning.studies import build_studies
from dyssweep.search.spec import StudySpec
from dyssweep.storage.records import EnrolmentSize, TrialRecord
from dyssweep.training.spec import ScoringSpec, TrialSpec


@dataclass(frozen=True)
class TrialMatrix:
    """Every combination of arm, speaker, seed and fold in a sweep.

    Attributes:
        records: One record for each combination. Those that belong to a study have placeholder keys.
        specs: The trials of the arms that have no search, by key.
        studies: The studies of the other arms.
        enrolments: The mean size of the training set, by trained arm and speaker.
    """

    records: list[TrialRecord]
    specs: dict[str, TrialSpec]
    studies: list[StudySpec]
    enrolments: dict[str, dict[str, EnrolmentSize]]


def build_trial_matrix(
    sweep: SweepConfig,
    data: SweepData,
    checkpoints: Mapping[str, Checkpoint],
    untrained_arms: Mapping[str, UntrainedArm],
    scoring_specs: Mapping[DecodeSettings, ScoringSpec],
) -> TrialMatrix:
    """Return the trials and studies of a sweep.

    Args:
        sweep: The sweep.
        data: Its splits and extra training data.
        checkpoints: The pinned checkpoint of each model, by name.
        untrained_arms: The arms that train nothing, by name.
        scoring_specs: The specification for each arm's `decode` settings.
    """
    arm_trials = list(_iter_trials(sweep, data, checkpoints, untrained_arms, scoring_specs))
    trials_by_arm: dict[str, list[TrialSpec]] = defaultdict(list)
    for arm_name, trial in arm_trials:
        trials_by_arm[arm_name].append(trial)

    studies: dict[str, StudySpec] = {}
    for arm in sweep.arms:
        if arm.space:
            with error_context(sweep.path, f"arms.{arm.name}"):
                new_studies = list(
                    build_studies(arm, arm.space, trials_by_arm[arm.name], data, sweep.settings, studies)
                )
            studies |= {study.record.key: study for study in new_studies}

    # Trials are matched by identity, because a study's template may have the same key as another arm's trial.
    placeholders = {
        id(template.test_spec): template.placeholder for study in studies.values() for template in study.templates
    }
    records = []
    specs = {}
    for arm_name, trial in arm_trials:
        if id(trial) in placeholders:
            records.append(placeholders[id(trial)])
        else:
            records.append(trial.to_record(arm_name))
            specs[trial.key] = trial
    enrolments = {
        name: _compute_enrolment_sizes(trials) for name, trials in trials_by_arm.items() if name not in untrained_arms
    }
    return TrialMatrix(records, specs, list(studies.values()), enrolments)


def _iter_trials(
    sweep: SweepConfig,
    data: SweepData,
    checkpoints: Mapping[str, Checkpoint],
    untrained_arms: Mapping[str, UntrainedArm],
    scoring_specs: Mapping[DecodeSettings, ScoringSpec],
) -> Iterator[tuple[str, TrialSpec]]:
    """Yield each trial with its arm's name. An arm with ranges is represented by one of its recipes."""
    language = sweep.settings.language
    trained_arms = [arm for arm in sweep.arms if arm.name not in untrained_arms]
    for split in data.splits:
        for arm_name, (model, decode) in untrained_arms.items():
            yield arm_name, TrialSpec(split, checkpoints[model], language, scoring_specs[decode], None)
        splits_by_enrolment = {enrolment: split.limit_enrolment(enrolment) for enrolment in data.enrolments}
        for seed in data.get_seeds(split):
            for arm in trained_arms:
                scoring = scoring_specs[arm.recipe.decode]
                checkpoint = checkpoints[arm.recipe.model]
                training = data.extra_data.build_training(arm, split, seed)
                yield arm.name, TrialSpec(splits_by_enrolment[arm.enrolment], checkpoint, language, scoring, training)


def _compute_enrolment_sizes(trials: Sequence[TrialSpec]) -> dict[str, EnrolmentSize]:
    splits_by_speaker: dict[str, list[Split]] = defaultdict(list)
    for trial in trials:
        splits_by_speaker[trial.split.speaker].append(trial.split)
    sizes = {}
    for speaker, splits in splits_by_speaker.items():
        recording_count = fmean(len(split.train) for split in splits)
        seconds = fmean(split.training_seconds for split in splits)
        sizes[speaker] = EnrolmentSize(clips=recording_count, seconds=round(seconds, 3))
    return sizes
