"""A directory of trial results, addressed by key and protected by a lock."""

import shutil
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from filelock import FileLock, Timeout

from dyssweep.common.files import remove_temporary_files, write_directory, write_file
from dyssweep.errors import DamagedFileError, SweepLockedError, SweepStoppedError, format_parameter
from dyssweep.storage.records import ExperimentRef, FailureRecord, load_record

RUNS_DIRECTORY = Path("runs")
"""The default parent of output directories, relative to the working directory."""

RESULT_FILE = "result.json"
ADAPTER_DIRECTORY = "adapter"

TrialStatus = Literal["done", "failed", "damaged", "to run"]
"""A damaged trial has a stored file that is missing, truncated or altered. The next launch runs it again."""

_LOCK_TIMEOUT_SECONDS = 0.3
"""Longer than another process holds the lock while it calls `is_locked`."""

_POLL_INTERVAL_SECONDS = 0.1


def list_trial_files(directory: Path) -> dict[str, Path]:
    """Return the files in a trial's `directory`, by relative path."""
    return {path.relative_to(directory).as_posix(): path for path in sorted(directory.rglob("*")) if path.is_file()}


@dataclass(frozen=True)
class TrialStore(ABC):
    """The storage that sweeps and severity evaluations share: trial files, logs, MLflow's files and the lock.

    Attributes:
        path: The directory. It need not exist until something is saved.
    """

    path: Path

    @abstractmethod
    def load_experiment_ref(self) -> ExperimentRef:
        """Return the MLflow destination of this store's runs."""

    @abstractmethod
    def _inspect_trial(self, key: str) -> str:
        """Read the result file of the trial `key`, and return `find_damage` for its other files."""

    @property
    def mlflow_database_path(self) -> Path:
        return self.path / "mlflow.db"

    @property
    def mlflow_artifact_directory(self) -> Path:
        return self.path / "mlartifacts"

    @property
    def mlflow_stamp_path(self) -> Path:
        return self.path / ".mlflow-stamp"

    def get_log_path(self, name: str) -> Path:
        return self.path / "logs" / f"{name}.log"

    def get_trial_directory(self, key: str) -> Path:
        return self._trials_directory / key

    def get_trial_status(self, key: str) -> TrialStatus:
        is_stored = self.get_trial_directory(key).is_dir()
        if is_stored and not self.find_damage(key):
            return "done"
        if self._get_failure_path(key).exists():
            return "failed"
        return "damaged" if is_stored else "to run"

    def find_damage(self, key: str) -> str:
        """Return what is wrong with the files of the stored trial `key`, as "FILE is ...", or "" if they are intact."""
        path = self.get_trial_directory(key) / RESULT_FILE
        try:
            return self._inspect_trial(key)
        except FileNotFoundError:
            return f"{path} is missing"
        except DamagedFileError:
            return f"{path} is truncated or altered"

    def list_trial_keys(self) -> list[str]:
        """Return the sorted keys of all stored trials, including those of earlier launches and damaged ones."""
        return sorted(path.name for path in self._trials_directory.glob("[0-9a-f]*"))

    def save_result(self, key: str, files: Mapping[str, bytes]) -> None:
        """Write a trial's `files`, by relative path, atomically. Any earlier failure of the trial is deleted."""
        directory = self.get_trial_directory(key)
        if directory.exists():  # the trial was damaged
            shutil.rmtree(directory)
        write_directory(directory, files)
        self._get_failure_path(key).unlink(missing_ok=True)

    def load_failure(self, key: str) -> FailureRecord:
        return load_record(FailureRecord, self._get_failure_path(key), "Delete it.")

    def save_failure(self, key: str, failure: FailureRecord) -> None:
        write_file(self._get_failure_path(key), failure.model_dump_json(indent=1))

    @contextmanager
    def acquire_lock(self, *, short_lived: bool = False) -> Iterator[None]:
        """Hold the exclusive right to write results. The operating system releases it however the process exits.

        Args:
            short_lived: If true, other processes wait for the lock to be released, instead of failing.

        Raises:
            SweepLockedError: If another process holds the lock and did not declare it short-lived.
        """
        self.path.mkdir(parents=True, exist_ok=True)
        with ExitStack() as queue_lock, ExitStack() as launch_lock:
            # Every process first waits for the queue lock, which only a short-lived holder keeps.
            queue_lock.enter_context(FileLock(self.path / ".queue.lock"))
            try:
                launch_lock.enter_context(self._create_launch_lock().acquire(timeout=_LOCK_TIMEOUT_SECONDS))
            except Timeout:
                raise SweepLockedError(
                    f"Another launch is running in {self.path}. "
                    f"Wait for it, stop it, or choose another {format_parameter('out')}."
                ) from None
            if not short_lived:
                queue_lock.close()
            self._stop_request_path.unlink(missing_ok=True)
            for directory in (self.path, self._trials_directory, self._failures_directory):
                remove_temporary_files(directory)
            yield

    def is_locked(self) -> bool:
        try:
            with self._create_launch_lock().acquire(blocking=False):
                return False
        except Timeout:
            return True

    def stop_launch(self, timeout_seconds: float) -> bool:
        """Request that the lock's holder stop, and wait up to `timeout_seconds` for it to release the lock.

        Returns:
            Whether a launch was running.
        """
        was_running = self.is_locked()
        if was_running:
            self._stop_request_path.touch()
        deadline = time.monotonic() + timeout_seconds
        while self.is_locked() and time.monotonic() < deadline:
            time.sleep(_POLL_INTERVAL_SECONDS)
        return was_running

    def raise_if_stop_requested(self) -> None:
        """Raise `SweepStoppedError` if `stop_launch` has been called since the lock was acquired."""
        if self._stop_request_path.exists():
            raise SweepStoppedError

    @property
    def _trials_directory(self) -> Path:
        return self.path / "trials"

    @property
    def _failures_directory(self) -> Path:
        return self.path / "failures"

    @property
    def _stop_request_path(self) -> Path:
        return self.path / ".stop"

    def _get_failure_path(self, key: str) -> Path:
        return self._failures_directory / f"{key}.json"

    def _create_launch_lock(self) -> FileLock:
        return FileLock(self.path / ".launch.lock")
