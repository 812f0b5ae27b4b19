"""The two sources of `RunSpec`s: a sweep directory, and the specs that a tracker submits."""

from abc import ABC, abstractmethod
from pathlib import Path

from dyssweep.storage.records import ExperimentRef, StudyRecord, SweepManifest, TrialRecord
from dyssweep.storage.sweep_store import SweepStore
from dyssweep.tracking.protocol import LogArtifact, LogRun, SyncRequest, SyncStudy, SyncTrial
from dyssweep.tracking.run_specs import RunSpec
from dyssweep.tracking.sweep_runs import (
    compute_study_identity,
    compute_trial_identity,
    load_study_specs,
    load_trial_spec,
    to_milliseconds,
)
from dyssweep.tracking.writer import RunSynchronizer


class RunSource(ABC):
    """Decides which runs a `RunSynchronizer` writes and deletes."""

    @abstractmethod
    def load_experiment_ref(self) -> ExperimentRef:
        """Return the experiment and the parent run."""

    @abstractmethod
    def record_request(self, request: SyncRequest) -> None:
        """Remember whatever `sync_all` will need of `request`. This is called during an outage too."""

    @abstractmethod
    def sync_all(self, synchronizer: RunSynchronizer) -> None:
        """Synchronise every run. This is called once after each connection."""

    @abstractmethod
    def sync_changes(self, synchronizer: RunSynchronizer, request: SyncRequest) -> None:
        """Synchronise the runs that `request` affects, assuming that the others are up to date."""

    @abstractmethod
    def finish(self, synchronizer: RunSynchronizer, status: str) -> None:
        """Make the last changes before the parent run's status is set to `status`."""


class SweepRunSource(RunSource):
    """The runs of the ended trials and the studies in the manifest of `store`."""

    def __init__(self, store: SweepStore) -> None:
        self._store = store
        self._manifest: SweepManifest
        self._trials_by_key: dict[str, list[TrialRecord]] = {}

    def load_experiment_ref(self) -> ExperimentRef:
        return self._store.load_experiment_ref()

    def record_request(self, request: SyncRequest) -> None:
        """Do nothing, since the sweep directory already holds everything that a request refers to."""

    def sync_all(self, synchronizer: RunSynchronizer) -> None:
        self._reload_manifest()
        study_specs = []
        for study in self._manifest.searches:
            study_specs += load_study_specs(self._store, study)
        ended_trials = self._filter_ended_trials(self._manifest.trials)
        identities = {compute_trial_identity(self._manifest, trial) for trial in ended_trials}
        identities.update(spec.identity for spec in study_specs)
        synchronizer.delete_stale_runs(identities)
        self._sync_trials(synchronizer, ended_trials)
        for spec in study_specs:
            synchronizer.sync_run(spec)

    def sync_changes(self, synchronizer: RunSynchronizer, request: SyncRequest) -> None:
        if isinstance(request, SyncTrial):
            self._sync_trials(synchronizer, self._filter_ended_trials(self._trials_by_key.get(request.key, [])))
            return
        # A study's choice rewrites the manifest with new trial keys, whose results may already be stored.
        previous_trials = set(self._manifest.trials)
        self._reload_manifest()
        new_trials = [trial for trial in self._manifest.trials if trial not in previous_trials]
        self._sync_trials(synchronizer, self._filter_ended_trials(new_trials))
        if isinstance(request, SyncStudy):
            for study in self._manifest.searches:
                if study.key == request.key:
                    self._sync_study(synchronizer, study)

    def finish(self, synchronizer: RunSynchronizer, status: str) -> None:
        for path in (self._store.results_path, self._store.report_path):
            if path.exists():
                synchronizer.log_artifact(path)

    def _reload_manifest(self) -> None:
        self._manifest = self._store.load_manifest()
        self._trials_by_key = self._manifest.group_trials_by_key()

    def _filter_ended_trials(self, trials: list[TrialRecord]) -> list[TrialRecord]:
        store = self._store
        return [
            trial
            for trial in trials
            if store.get_finish_time(trial.key) is not None or store.get_trial_status(trial.key) == "failed"
        ]

    def _sync_trials(self, synchronizer: RunSynchronizer, ended_trials: list[TrialRecord]) -> None:
        for trial in ended_trials:
            identity = compute_trial_identity(self._manifest, trial)
            finish_time = self._store.get_finish_time(trial.key)
            if finish_time is not None and synchronizer.has_finished_trial_run(identity, to_milliseconds(finish_time)):
                continue  # formatting every result again would delay a large sweep's resumption
            synchronizer.sync_run(load_trial_spec(self._store, self._manifest, trial))

    def _sync_study(self, synchronizer: RunSynchronizer, study: StudyRecord) -> None:
        specs = load_study_specs(self._store, study)
        synchronizer.delete_stale_runs({spec.identity for spec in specs}, compute_study_identity(study))
        for spec in specs:
            synchronizer.sync_run(spec)


class SubmittedRunSource(RunSource):
    """The runs and artifacts of the `LogRun` and `LogArtifact` requests, below the parent run of `experiment_ref`."""

    def __init__(self, experiment_ref: ExperimentRef) -> None:
        self._experiment_ref = experiment_ref
        self._specs: dict[str, RunSpec] = {}
        self._artifact_paths: list[Path] = []

    def load_experiment_ref(self) -> ExperimentRef:
        return self._experiment_ref

    def record_request(self, request: SyncRequest) -> None:
        if isinstance(request, LogRun):
            self._specs[request.spec.identity] = request.spec
        elif isinstance(request, LogArtifact):
            self._artifact_paths.append(request.path)

    def sync_all(self, synchronizer: RunSynchronizer) -> None:
        for spec in self._specs.values():
            synchronizer.sync_run(spec)

    def sync_changes(self, synchronizer: RunSynchronizer, request: SyncRequest) -> None:
        if isinstance(request, LogRun):
            synchronizer.sync_run(request.spec)

    def finish(self, synchronizer: RunSynchronizer, status: str) -> None:
        for path in self._artifact_paths:
            synchronizer.log_artifact(path)
        if status != "KILLED":  # an interrupted tracker may not have submitted every current run
            synchronizer.delete_stale_runs(self._specs)
