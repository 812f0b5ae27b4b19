"""Converting a launch's events to `Watcher` calls, with a trial count that changes as studies proceed."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean

from dyssweep.launcher.watcher import TimeEstimator, Watcher
from dyssweep.planning.cost import load_cost_models
from dyssweep.planning.resume import ResumeState
from dyssweep.runtime.resources import Allocation
from dyssweep.search.spec import StudySpec
from dyssweep.storage.events import (
    CandidateUpdated,
    Event,
    ResourcesAllocated,
    ResourcesUsed,
    StudyCompleted,
    TrialCompleted,
    TrialFailed,
    TrialProgressed,
)
from dyssweep.storage.records import COHORT_SPEAKER, WARM_START_ARM, Candidate, StudyChoice, StudyRecord, TrialRecord
from dyssweep.storage.sweep_store import SweepStore
from dyssweep.training.spec import TrialSpec


@dataclass
class _StudyProgress:
    """The part of the trial count that belongs to one unfinished study.

    Attributes:
        record: The study's entry in the manifest.
        trial_cost: The mean cost of one trial, over sample recipes from the search space.
        reserved_counts: For each candidate, the number of trials that it may still be assigned.
        ended_numbers: The numbers of the candidates that have ended.
    """

    record: StudyRecord
    trial_cost: float
    reserved_counts: list[int]
    ended_numbers: set[int] = field(default_factory=set)


class ProgressTracker:
    """Counts a launch's trials for `watcher`. It does not decide what runs.

    Arms with the same recipe share a trial key, so one event can end several `TrialRecord`s.

    Args:
        store: The sweep directory.
        state: The sweep's state when the launch started.
        watcher: Receives the progress.

    Attributes:
        completed_trials: The trials that have got a result in this launch.
        failed_trials: The error message of each trial that has failed in this launch.
        failure_messages: The same messages, by trial key.
        usage: The GPU and CPU time that this launch's packs have used.
    """

    def __init__(self, store: SweepStore, state: ResumeState, watcher: Watcher) -> None:
        self.completed_trials: list[TrialRecord] = []
        self.failed_trials: dict[TrialRecord, str] = {}
        self.failure_messages: dict[str, str] = {}
        self.usage = ResourcesUsed()
        self._cost_models = load_cost_models(state.pending)
        self._store = store
        self._watcher = watcher
        self._estimator = TimeEstimator()
        self._records_by_key = state.manifest.group_trials_by_key()
        self._expected_records: dict[str, list[TrialRecord]] = {}  # by key, for the trials that have yet to end
        self._studies: dict[str, _StudyProgress] = {}
        self._run_count = 0  # the trials that this launch has run or may run

        for spec in state.pending.trials:
            cost = self._get_cost(spec, is_reused=spec.key in state.pending.reusing_keys)
            self._expect_trial(spec.key, self._records_by_key[spec.key], cost)
        for warm_start in state.pending.warm_starts:
            self._expect_trial(warm_start.key, [_create_warm_start_record(warm_start.key)], self._get_cost(warm_start))
        for study, _ in state.pending.studies:
            self._expect_study(study, state.candidates[study.record.key])
        self._previously_completed_count = self._count_previously_completed(state)

    def report_start(self, allocation: Allocation | None) -> None:
        """Report the trial counts. `allocation` is None if there is nothing to run."""
        self._watcher.trials_started(self._run_count, self._run_count + self._previously_completed_count, allocation)

    def handle_event(self, event: Event) -> None:
        """Update the counts, and notify the watcher. A persistent event must already be stored."""
        match event:
            case ResourcesAllocated(allocation):
                self.report_start(allocation)
            case ResourcesUsed():
                self.usage += event
            case TrialProgressed(key, stage, fraction):
                record = self._get_expected_records(key)[0]
                self._estimator.set_progress(key, fraction)
                self._watcher.trial_progressed(record, stage, fraction, self._estimator)
            case TrialCompleted(key):
                self._complete_trial(key)
            case TrialFailed(key, message):
                self._fail_trial(key, message)
            case CandidateUpdated(study_key, candidate) if study_key in self._studies:
                self._update_candidate(self._studies[study_key], candidate)
            case StudyCompleted(study_key, choice) if study_key in self._studies:
                self._complete_study(self._studies[study_key], choice)

    def _complete_trial(self, key: str) -> None:
        result = self._store.load_result(key)
        records = self._get_expected_records(key)
        del self._expected_records[key]
        self._estimator.set_progress(key, 1)
        self.completed_trials.extend(records)
        for record in records:
            self._watcher.trial_ended(record, result, self._estimator)

    def _fail_trial(self, key: str, message: str) -> None:
        records = self._get_expected_records(key)
        del self._expected_records[key]
        self._estimator.discard_remaining_cost(key)
        self.failure_messages[key] = message
        for record in records:
            self.failed_trials[record] = message
            self._watcher.trial_ended(record, message, self._estimator)

    def _update_candidate(self, study: _StudyProgress, candidate: Candidate) -> None:
        had_ended = candidate.number in study.ended_numbers
        self._expect_candidate_trials(study, candidate)
        self._watcher.trials_recounted(self._run_count)
        if candidate.state != "running" and not had_ended:
            self._watcher.candidate_ended(study.record, candidate)

    def _complete_study(self, study: _StudyProgress, choice: StudyChoice) -> None:
        """Replace the study's placeholder test trials with the winner's."""
        if not choice.keys.keys() <= self._records_by_key.keys():  # the choice belongs to another manifest
            return
        for placeholder_key, key in choice.keys.items():
            self._estimator.discard_remaining_cost(placeholder_key)
            self._run_count -= len(self._expected_records.pop(placeholder_key, []))
            record = self._records_by_key[placeholder_key][0].model_copy(update={"key": key})
            records = self._records_by_key.setdefault(key, [])
            if record not in records:
                records.append(record)
            if not self._has_result(key) and key not in self.failure_messages:
                self._expect_trial(key, records, study.trial_cost)
        self._watcher.trials_recounted(self._run_count)

    def _expect_study(self, spec: StudySpec, candidates: Sequence[Candidate]) -> None:
        """Count the maximum number of trials that the study could need, given its stored `candidates`."""
        development_spec = spec.templates[0].development_spec
        trial_cost = fmean(
            self._get_cost(development_spec.with_recipe(recipe)) for recipe in spec.space.sample_recipes()
        )
        reserved_counts = [spec.record.stages[-1]] * spec.record.candidates
        study = _StudyProgress(spec.record, trial_cost, reserved_counts)
        self._studies[spec.record.key] = study
        self._run_count += sum(reserved_counts)
        self._update_reserved_cost(study)
        for template in spec.templates:
            self._expect_trial(template.placeholder.key, [template.placeholder], trial_cost)
        for candidate in candidates:
            self._expect_candidate_trials(study, candidate)

    def _expect_candidate_trials(self, study: _StudyProgress, candidate: Candidate) -> None:
        """Count the trials that `candidate` has been assigned, in place of those that were reserved for it."""
        label = f"{study.record.arm} candidate {candidate.number}"
        for trial in candidate.trials:
            if trial.key not in self._records_by_key:
                records = [trial.model_copy(update={"arm": label})]
                self._records_by_key[trial.key] = records
                if not self._has_result(trial.key):
                    self._expect_trial(trial.key, records, study.trial_cost)
        if candidate.state == "running":
            reserved_count = study.record.stages[-1] - len(candidate.trials)
        else:
            reserved_count = 0
            study.ended_numbers.add(candidate.number)
        index = candidate.number - 1
        self._run_count += reserved_count - study.reserved_counts[index]
        study.reserved_counts[index] = reserved_count
        self._update_reserved_cost(study)

    def _update_reserved_cost(self, study: _StudyProgress) -> None:
        self._estimator.set_cost(study.record.key, sum(study.reserved_counts) * study.trial_cost)

    def _expect_trial(self, key: str, records: Sequence[TrialRecord], cost: float) -> None:
        self._run_count += len(records) - len(self._expected_records.get(key, ()))
        self._expected_records[key] = list(records)
        self._estimator.set_cost(key, cost)

    def _get_expected_records(self, key: str) -> list[TrialRecord]:
        """Return the records for `key`, and add them to the count if they were not expected.

        That happens for a candidate's warm start, and for a trial that is run although its result is already stored.
        """
        if key not in self._expected_records:
            records = self._records_by_key.get(key) or [_create_warm_start_record(key)]
            self._expect_trial(key, records, cost=0)
            self._watcher.trials_recounted(self._run_count)
        return self._expected_records[key]

    def _count_previously_completed(self, state: ResumeState) -> int:
        records = list(state.manifest.trials)
        for candidates in state.candidates.values():
            for candidate in candidates:
                records.extend(candidate.trials)
        return sum(record.key not in self._expected_records for record in records)

    def _get_cost(self, spec: TrialSpec, *, is_reused: bool = False) -> int:
        return self._cost_models[spec.checkpoint.name].count_trial_operations(spec, is_reused=is_reused)

    def _has_result(self, key: str) -> bool:
        return self._store.get_trial_status(key) == "done"


def _create_warm_start_record(key: str) -> TrialRecord:
    return TrialRecord(speaker=COHORT_SPEAKER, arm=WARM_START_ARM, seed=None, fold=0, key=key)
