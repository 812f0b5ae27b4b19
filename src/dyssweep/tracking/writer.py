"""Writing `RunSpec`s to MLflow. Every operation is idempotent, so an interrupted one can be repeated."""

from collections.abc import Callable, Container, Iterator
from functools import partial
from http import HTTPStatus
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import LifecycleStage, Metric, Param, Run, RunTag, ViewType
from mlflow.exceptions import MlflowException

from dyssweep.common.files import atomic_write
from dyssweep.storage.records import ExperimentRef
from dyssweep.storage.trial_store import TrialStore
from dyssweep.tracking.database import get_sqlite_uri, relocate_artifacts
from dyssweep.tracking.run_specs import ERROR_TAG, STUDY_TAG, RunSpec, TrialRunSpec, format_param
from dyssweep.tracking.uploads import UploadQueue

# Existing stores are recognised by these tags.
_SWEEP_TAG = "dyssweep.sweep"  # on the parent run
_PARENT_TAG = "mlflow.parentRunId"
_TRIAL_IDENTITY_TAG = "dyssweep.trial"  # on the run of a `TrialRunSpec`; the next four are on every other run
_IDENTITY_TAG = "dyssweep.identity"
_ROOT_RUN_TAG = "dyssweep.searched_in"
_STARTED_CHECKSUM_TAG = "dyssweep.begun"
_COMPLETED_CHECKSUM_TAG = "dyssweep.written"
_PENDING_UPLOAD_TAG = "dyssweep.uploading"  # on a trial's run, until its artifacts are uploaded

_MAX_TEXT_LENGTH = 5000
_TRANSCRIPTS_FILE = "transcripts.csv"


class RunSynchronizer:
    """Makes the runs below one parent run match a set of `RunSpec`s.

    Construction creates or restores the experiment and the parent run, sets that to `RUNNING`, and reads the existing
    runs once. Discard the instance after any error, because a failed request may still have reached the server.
    Artifacts are only queued until `flush`, so that every run has its metrics first.

    Args:
        store: The directory that holds the embedded database, which is used unless `experiment_ref` has a URI.
        experiment_ref: The experiment and the parent run.
        on_write: Called after each run that is written or deleted, and after each upload.
    """

    def __init__(
        self, store: TrialStore, experiment_ref: ExperimentRef, on_write: Callable[[], object] = lambda: None
    ) -> None:
        self._store = store
        self._experiment_ref = experiment_ref
        self._on_write = on_write
        self._is_embedded = not experiment_ref.tracking_uri
        self._client = MlflowClient(experiment_ref.tracking_uri or _open_embedded_database(store))
        self._experiment_id = self._open_experiment()
        self._parent_run_id = self._open_parent_run()
        self._runs = self._load_runs()
        self._uploads = UploadQueue()
        self._rejections: list[Exception] = []

    def sync_run(self, spec: RunSpec) -> None:
        """Create, restore, complete or replace the run of `spec`, unless it is up to date.

        The run that `spec.parent_identity` names must have been synchronised first. If the server rejects the run's
        values, the error is raised by `flush`, so that the other runs are written.
        """
        try:
            self._write_run(spec)
        except MlflowException as error:
            if error.get_http_status_code() != HTTPStatus.BAD_REQUEST:
                raise
            self._rejections.append(error)

    def flush(self) -> None:
        """Upload the queued artifacts, and then raise the first error of a rejected run or of an upload, if any."""
        errors = [*self._rejections, *self._uploads.flush(self._on_write)]
        if errors:
            raise errors[0]

    def has_finished_trial_run(self, identity: str, end_time_ms: int) -> bool:
        """Return whether the trial with `identity` has an active, completely written run that ended at that time."""
        run = self._runs.get(identity)
        if run is None or not _is_active(run) or run.info.end_time != end_time_ms:
            return False
        is_complete = run.info.status == "FINISHED" and _PENDING_UPLOAD_TAG not in run.data.tags
        return is_complete and not self._lacks_local_artifacts(run)

    def delete_stale_runs(self, current_identities: Container[str], study_identity: str | None = None) -> None:
        """Move each run whose identity is not in `current_identities` to MLflow's deleted runs.

        Args:
            current_identities: The identities of the runs to leave active.
            study_identity: If set, only the runs of that study and its candidates are considered.
        """
        for identity, run in list(self._runs.items()):
            is_in_scope = study_identity is None or run.data.tags.get(STUDY_TAG) == study_identity
            if is_in_scope and identity not in current_identities and _is_active(run):
                self._delete_run(identity)

    def log_artifact(self, path: Path) -> None:
        """Queue the file at `path` for upload to the parent run."""
        self._uploads.add(str(path), path, partial(self._client.log_artifact, self._parent_run_id, str(path)))

    def terminate_parent_run(self, status: str) -> None:
        """End the parent run with `status`, and any run below it that is still running with `KILLED`."""
        for identity, run in self._runs.items():
            if _is_active(run) and run.info.status == "RUNNING":
                self._client.set_terminated(run.info.run_id, "KILLED")
                self._runs[identity] = self._client.get_run(run.info.run_id)
        self._client.set_terminated(self._parent_run_id, status)

    def _write_run(self, spec: RunSpec) -> None:
        run = self._find_reusable_run(spec)
        tags = self._build_tags(spec)
        if run is not None and self._is_up_to_date(run, spec, tags):
            return
        # The tags precede the values, so that the started checksum covers whatever an interrupted write has logged.
        if run is None:
            start_time_ms = spec.start_time_ms if isinstance(spec, TrialRunSpec) else None
            run = self._client.create_run(self._experiment_id, start_time_ms, tags, spec.name)
            self._runs[spec.identity] = run
        else:
            self._update_tags(run, tags)
        if isinstance(spec, TrialRunSpec):
            self._write_trial_run(run, spec)
        else:
            self._write_checksummed_run(run, spec)
        self._runs[spec.identity] = self._client.get_run(run.info.run_id)
        self._on_write()

    def _find_reusable_run(self, spec: RunSpec) -> Run | None:
        """Return the active run of `spec`, if any. A run whose logged values contradict `spec` is deleted."""
        run = self._runs.get(spec.identity)
        if run is None:
            return None
        if isinstance(spec, TrialRunSpec):
            if run.info.status == "FINISHED" and run.info.end_time != spec.end_time_ms:  # the trial was run again
                if _is_active(run):
                    self._delete_run(spec.identity)
                return None
            self._runs[spec.identity] = self._restore_run(run)
            return self._runs[spec.identity]
        if not _is_active(run):
            return None
        if not spec.extends_checksum(run.data.tags[_STARTED_CHECKSUM_TAG]):
            self._delete_run(spec.identity)
            return None
        return run

    def _build_tags(self, spec: RunSpec) -> dict[str, str]:
        tags = {name: value[:_MAX_TEXT_LENGTH] for name, value in spec.tags.items()}
        tags |= self._experiment_ref.tags
        if spec.parent_identity is None:
            tags[_PARENT_TAG] = self._parent_run_id
        else:
            tags[_PARENT_TAG] = self._runs[spec.parent_identity].info.run_id
        if isinstance(spec, TrialRunSpec):
            tags[_TRIAL_IDENTITY_TAG] = spec.identity
            if spec.transcripts_csv is not None:
                tags[_PENDING_UPLOAD_TAG] = "true"
        else:
            tags[_IDENTITY_TAG] = spec.identity
            tags[_ROOT_RUN_TAG] = self._parent_run_id
            tags[_STARTED_CHECKSUM_TAG] = spec.compute_checksum()
        return tags

    def _is_up_to_date(self, run: Run, spec: RunSpec, tags: dict[str, str]) -> bool:
        if run.info.status != spec.status:
            return False
        if isinstance(spec, TrialRunSpec):
            # A failed trial is always written again, since a retry may have failed with another message.
            return self.has_finished_trial_run(spec.identity, spec.end_time_ms)
        expected_tags = tags | {_COMPLETED_CHECKSUM_TAG: tags[_STARTED_CHECKSUM_TAG]}
        return expected_tags.items() <= run.data.tags.items()

    def _lacks_local_artifacts(self, run: Run) -> bool:
        transcripts_path = self._store.mlflow_artifact_directory / run.info.run_id / "artifacts" / _TRANSCRIPTS_FILE
        return self._is_embedded and not transcripts_path.exists()

    def _update_tags(self, run: Run, tags: dict[str, str]) -> None:
        run_tags = [RunTag(name, value) for name, value in tags.items()]
        self._client.log_batch(run.info.run_id, tags=run_tags, synchronous=True)
        if ERROR_TAG in run.data.tags and ERROR_TAG not in tags:
            self._client.delete_tag(run.info.run_id, ERROR_TAG)

    def _write_trial_run(self, run: Run, spec: TrialRunSpec) -> None:
        """Log the values and then the status, which marks them as completely written, and queue the artifacts."""
        run_id = run.info.run_id
        self._log_values(run_id, spec, spec.end_time_ms)
        self._client.set_terminated(run_id, spec.status, spec.end_time_ms)
        if spec.transcripts_csv is not None:
            upload = partial(self._upload_trial_artifacts, spec.identity, spec.transcripts_csv, spec.adapter_directory)
            self._uploads.add(spec.identity, spec.adapter_directory, upload)

    def _upload_trial_artifacts(self, identity: str, transcripts_csv: str, adapter_directory: Path | None) -> None:
        run_id = self._runs[identity].info.run_id
        self._client.log_text(run_id, transcripts_csv, _TRANSCRIPTS_FILE)
        if adapter_directory is not None:
            self._client.log_artifacts(run_id, str(adapter_directory), "adapter")
        self._client.delete_tag(run_id, _PENDING_UPLOAD_TAG)
        self._runs[identity] = self._client.get_run(run_id)

    def _write_checksummed_run(self, run: Run, spec: RunSpec) -> None:
        """Log the values and status, and then the completed checksum, which marks the run as completely written."""
        run_id = run.info.run_id
        self._log_values(run_id, spec, run.info.start_time)
        if spec.status == "RUNNING":
            self._client.update_run(run_id, status=spec.status)
        else:
            self._client.set_terminated(run_id, spec.status)
        self._client.set_tag(run_id, _COMPLETED_CHECKSUM_TAG, spec.compute_checksum(), synchronous=True)

    def _log_values(self, run_id: str, spec: RunSpec, timestamp_ms: int) -> None:
        """Log `spec.values`. MLflow deduplicates a metric that is logged twice only if `timestamp_ms` is the same."""
        metrics = []
        params = []
        for kind, name, value, step in spec.values:
            if kind == "metric":
                metrics.append(Metric(name, value, timestamp_ms, step))
            else:
                params.append(Param(name, format_param(value)[:_MAX_TEXT_LENGTH]))
        self._client.log_batch(run_id, metrics, params, synchronous=True)

    def _delete_run(self, identity: str) -> None:
        run_id = self._runs[identity].info.run_id
        self._uploads.discard(identity)
        self._client.delete_run(run_id)
        self._runs[identity] = self._client.get_run(run_id)
        self._on_write()

    def _restore_run(self, run: Run) -> Run:
        if _is_active(run):
            return run
        self._client.restore_run(run.info.run_id)
        return self._client.get_run(run.info.run_id)

    def _open_experiment(self) -> str:
        name = self._experiment_ref.experiment
        experiment = self._client.get_experiment_by_name(name)
        if experiment is None:
            location = self._store.mlflow_artifact_directory.absolute().as_uri() if self._is_embedded else None
            return self._client.create_experiment(name, location, {"mlflow.experimentKind": "custom_model_development"})
        if experiment.lifecycle_stage == LifecycleStage.DELETED:
            self._client.restore_experiment(experiment.experiment_id)
        return experiment.experiment_id

    def _open_parent_run(self) -> str:
        sweep_id = "embedded" if self._is_embedded else self._experiment_ref.id  # an embedded store holds one sweep
        run = next(self._search_runs(_SWEEP_TAG, sweep_id, ViewType.ALL), None)
        if run is None:
            tags = {_SWEEP_TAG: sweep_id, **self._experiment_ref.tags}
            run = self._client.create_run(self._experiment_id, run_name=self._experiment_ref.name, tags=tags)
        else:
            self._restore_run(run)
            self._client.update_run(run.info.run_id, status="RUNNING")
        return run.info.run_id

    def _load_runs(self) -> dict[str, Run]:
        """Return the runs below the parent run by identity, including deleted trial runs, and delete any duplicate."""
        trial_runs = list(self._search_runs(_PARENT_TAG, self._parent_run_id, ViewType.ALL))
        checksummed_runs = list(self._search_runs(_ROOT_RUN_TAG, self._parent_run_id, ViewType.ACTIVE_ONLY))
        runs: dict[str, Run] = {}
        for identity_tag, matches in ((_TRIAL_IDENTITY_TAG, trial_runs), (_IDENTITY_TAG, checksummed_runs)):
            for run in matches:
                identity = run.data.tags.get(identity_tag)
                if identity is None:
                    continue
                if identity not in runs:
                    runs[identity] = run
                elif _is_active(run):
                    self._client.delete_run(run.info.run_id)
        return runs

    def _search_runs(self, tag: str, value: str, view_type: int) -> Iterator[Run]:
        query = f"tags.`{tag}` = '{value}'"
        page_token = None
        while True:
            page = self._client.search_runs([self._experiment_id], query, view_type, page_token=page_token)
            yield from page
            page_token = page.token
            if not page_token:
                return


def _open_embedded_database(store: TrialStore) -> str:
    """Create the SQLite database of `store` if it is missing, and return its tracking URI."""
    database_path = store.mlflow_database_path
    if not database_path.exists():
        # An interrupted schema migration would leave a database that MLflow can never open.
        with atomic_write(database_path) as temporary_path:
            MlflowClient(get_sqlite_uri(temporary_path)).search_experiments(max_results=1)
    relocate_artifacts(store)
    return get_sqlite_uri(database_path)


def _is_active(run: Run) -> bool:
    return run.info.lifecycle_stage == LifecycleStage.ACTIVE
