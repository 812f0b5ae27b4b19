"""Trackers, which update MLflow through a child process so that an outage can never block a trial."""

import logging
import math
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from importlib.metadata import version
from multiprocessing.connection import Connection
from pathlib import Path

from dyssweep.common.files import write_file
from dyssweep.common.hashing import hash_bytes, hash_json
from dyssweep.runtime.environment import get_mlflow_environment
from dyssweep.runtime.process import start_child_process
from dyssweep.storage.records import SweepManifest
from dyssweep.storage.sweep_store import SweepStore
from dyssweep.storage.trial_store import TrialStore
from dyssweep.tracking.protocol import (
    REQUEST_TIMEOUT_VARIABLE,
    UPLOAD_TIMEOUT_VARIABLE,
    FinishSync,
    LogArtifact,
    LogRun,
    StartRunSync,
    StartSweepSync,
    SyncFinished,
    SyncRequest,
    SyncStudy,
    SyncTrial,
)
from dyssweep.tracking.run_specs import RunSpec

logger = logging.getLogger(__name__)

_SYNC_MODULE = "dyssweep.tracking.sync"
_STARTUP_SECONDS = 10  # for importing MLflow and creating its database
_UPLOAD_TIMEOUT_SECONDS = 100
_DEFAULT_CLIENT_SETTINGS = {
    REQUEST_TIMEOUT_VARIABLE: "15",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
}


class Tracker:
    """The interface of a tracker. This base class does nothing, as suits a store that is already up to date."""

    def start_sync_process(self) -> None:
        """Start the synchronisation process, unless it is running. The other methods start it on demand."""

    def sync_trial(self, key: str) -> None:
        """Update the runs of the trial `key`, whose result or failure has been stored."""

    def sync_study(self, key: str) -> None:
        """Update the runs of the study `key`, after a candidate or its choice has been stored."""

    def finish(
        self, status: str, *, idle_timeout_seconds: float, total_timeout_seconds: float = math.inf
    ) -> str | None:
        """Wait until MLflow is up to date. Neither timeout counts the process's first `_STARTUP_SECONDS`.

        Args:
            status: The MLflow status to give the parent run. `RUNNING` leaves it open.
            idle_timeout_seconds: The longest wait for the next run to be written. It is extended to outlast the
                timeout of one upload, unless `total_timeout_seconds` is set.
            total_timeout_seconds: The longest wait in total.

        Returns:
            None if MLflow is up to date, and otherwise the cause, as a phrase to show to the user.
        """
        return None


class _ProcessTracker(Tracker):
    """Forwards each call to a synchronisation process, which runs in the directory of `store`."""

    def __init__(self, store: TrialStore, start_request: StartSweepSync | StartRunSync) -> None:
        self._store = store
        self._start_request = start_request
        self._exit_stack = ExitStack()
        self._connection: Connection | None = None
        self._startup_deadline = 0.0
        self.has_finished_cleanly = False

    def start_sync_process(self) -> None:
        self._get_connection()

    def sync_trial(self, key: str) -> None:
        self._send_request(SyncTrial(key))

    def sync_study(self, key: str) -> None:
        self._send_request(SyncStudy(key))

    def finish(
        self, status: str, *, idle_timeout_seconds: float, total_timeout_seconds: float = math.inf
    ) -> str | None:
        if total_timeout_seconds == math.inf:
            idle_timeout_seconds = max(idle_timeout_seconds, _get_upload_timeout_seconds() + _STARTUP_SECONDS)
        try:
            connection = self._get_connection()
            startup_seconds = max(0.0, self._startup_deadline - time.monotonic())
            deadline = time.monotonic() + startup_seconds + total_timeout_seconds
            connection.send(FinishSync(status))
            while time.monotonic() < deadline and connection.poll(startup_seconds + idle_timeout_seconds):
                reply = connection.recv()
                if isinstance(reply, SyncFinished):
                    self.has_finished_cleanly = status == "FINISHED" and reply.error_message is None
                    return reply.error_message
        except (EOFError, OSError):
            logger.debug("Lost the connection to the MLflow client process.", exc_info=True)
            return "the MLflow client process exited"
        return "the update timed out"

    def close(self) -> None:
        """Kill the synchronisation process, if it was started."""
        self._exit_stack.close()

    def _get_connection(self) -> Connection:
        if self._connection is None:
            environment = _DEFAULT_CLIENT_SETTINGS | get_mlflow_environment()
            environment[UPLOAD_TIMEOUT_VARIABLE] = str(_get_upload_timeout_seconds())
            process = start_child_process(
                _SYNC_MODULE, environment, self._store.get_log_path("mlflow"), self._store.path
            )
            self._connection = self._exit_stack.enter_context(process)
            self._startup_deadline = time.monotonic() + _STARTUP_SECONDS
            self._send_request(self._start_request)
        return self._connection

    def _send_request(self, request: SyncRequest) -> None:
        connection = self._get_connection()
        try:
            connection.send(request)
            while connection.poll():  # discard heartbeats, which would otherwise fill the pipe and block the process
                connection.recv()
        except (EOFError, OSError):  # `finish` reports it
            logger.debug("Could not send %s to the MLflow client process.", type(request).__name__, exc_info=True)


class RunTracker(_ProcessTracker):
    """Tracks runs that the caller builds. `finish` deletes all other runs, unless its status is `KILLED`."""

    def log_run(self, spec: RunSpec) -> None:
        """Write the run `spec` below the parent run."""
        self._send_request(LogRun(spec))

    def log_artifact(self, path: Path) -> None:
        """Have `finish` upload the file at `path` to the parent run."""
        self._send_request(LogArtifact(path.absolute()))


@contextmanager
def open_sweep_tracker(store: SweepStore, manifest: SweepManifest, *, idle: bool) -> Iterator[Tracker]:
    """Yield a tracker that mirrors a sweep directory to MLflow.

    Args:
        store: The sweep directory.
        manifest: Its current manifest.
        idle: Whether no trial will run. MLflow takes seconds to start, so it is then skipped if neither the embedded
            store nor the results have changed since the last complete synchronisation.
    """
    stamp_path = store.mlflow_stamp_path
    is_embedded = not manifest.tracking_uri
    if idle and is_embedded and _is_stamp_current(store):
        yield Tracker()
        return
    stamp_path.unlink(missing_ok=True)
    with closing(_ProcessTracker(store, StartSweepSync())) as tracker:
        yield tracker
    if is_embedded and tracker.has_finished_cleanly:
        write_file(stamp_path, _compute_stamp(store))


@contextmanager
def open_run_tracker(store: TrialStore) -> Iterator[RunTracker]:
    """Yield a started tracker for a `store` that is not a sweep directory, such as a severity evaluation's."""
    with closing(RunTracker(store, StartRunSync(store.load_experiment_ref()))) as tracker:
        tracker.start_sync_process()
        yield tracker


def _get_upload_timeout_seconds() -> int:
    """Return the user's own timeout for MLflow's requests, or else the default for an upload."""
    value = os.environ.get(REQUEST_TIMEOUT_VARIABLE, "")
    return int(value) if value.isdecimal() else _UPLOAD_TIMEOUT_SECONDS


def _is_stamp_current(store: SweepStore) -> bool:
    stamp_path = store.mlflow_stamp_path
    return stamp_path.exists() and stamp_path.read_text(errors="replace") == _compute_stamp(store)


def _compute_stamp(store: SweepStore) -> str:
    """Return a hash of the embedded store's file metadata, and of the manifest, results and candidates it mirrors."""
    database_paths = store.path.glob(f"{store.mlflow_database_path.name}*")
    artifact_paths = store.mlflow_artifact_directory.glob("*/artifacts")
    file_metadata = []
    for path in sorted([*database_paths, *artifact_paths]):
        stat = path.stat()
        file_metadata.append((str(path.absolute()), stat.st_size, stat.st_mtime_ns))

    manifest = store.load_manifest()
    candidates = []
    for study in manifest.searches:
        candidates += [candidate.model_dump_json() for candidate in store.load_candidates(study)]
    results_hash = hash_bytes(store.results_path.read_bytes())
    design = manifest.model_dump_json(exclude={"launch"})
    return hash_json([version("dyssweep"), design, results_hash, candidates, file_metadata])
