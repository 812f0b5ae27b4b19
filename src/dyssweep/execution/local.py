"""Running trials and tasks on this machine, in a driver process with a private Ray instance."""

from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from dyssweep.errors import ExecutionError
from dyssweep.execution.download import download_checkpoint
from dyssweep.execution.driver import DriverProcess
from dyssweep.execution.workloads import LocalEnvironment, TaskWorkload, TrialWorkload, Workload
from dyssweep.hub import Checkpoint
from dyssweep.planning.cost import load_cost_models
from dyssweep.planning.resume import PendingWork
from dyssweep.runtime.resources import Allocation
from dyssweep.storage.events import Event, ResourcesAllocated, SweepAborted, SweepCompleted, TrialEnded
from dyssweep.storage.sweep_store import SweepStore

RESUME_HINT = "Finished trials are kept, and the same command runs the rest."
_POLL_SECONDS = 0.25


class LocalExecutor:
    """The `launcher.run.Executor` for this machine.

    Args:
        driver: A driver process that has not been sent any work. `run` closes it.
        allocation: The number of workers, and the resources of each.
        store: The sweep directory, which holds the logs and any stop request.
        on_stage: Receives a description of each step that precedes the trials.
    """

    has_remote_job = False
    may_leave_work_pending = False

    def __init__(
        self, driver: DriverProcess, allocation: Allocation, store: SweepStore, on_stage: Callable[[str], None]
    ) -> None:
        self._driver = driver
        self._allocation = allocation
        self._store = store
        self._on_stage = on_stage

    def prepare(self) -> None:
        pass

    def run(self, pending: PendingWork) -> Generator[Event, None, None]:
        """Download any missing models, then yield the trials' events. Closing the generator shuts Ray down."""
        checkpoints = dict.fromkeys(spec.checkpoint for spec in pending.representative_trials)
        model_directories = {checkpoint.revision: self._fetch_model(checkpoint) for checkpoint in checkpoints}
        worker_count = min(self._allocation.workers, pending.max_trial_count)
        yield ResourcesAllocated(replace(self._allocation, workers=worker_count))

        workload = TrialWorkload(pending, LocalEnvironment(model_directories), load_cost_models(pending))
        log_path = self._store.get_log_path("ray")
        yield from _run_workload(
            self._driver, workload, self._allocation, log_path, self._store.raise_if_stop_requested
        )

    def _fetch_model(self, checkpoint: Checkpoint) -> Path:
        cached_directory = checkpoint.find_cached_directory()
        if cached_directory:
            return cached_directory
        self._on_stage(f"Downloading {checkpoint.name}")
        return download_checkpoint(
            checkpoint, self._store.get_log_path("download"), self._store.raise_if_stop_requested
        )


def run_tasks_locally(
    workload: TaskWorkload, allocation: Allocation, log_path: Path
) -> Generator[TrialEnded, None, None]:
    """Yield one `TrialCompleted` or `TrialFailed` for each task. Closing the generator shuts Ray down.

    Args:
        workload: The tasks to run.
        allocation: The number of workers, and the resources of each.
        log_path: Receives the output of Ray and its workers.

    Raises:
        ExecutionError: Ray failed before every task had ended.
    """
    with closing(_run_workload(DriverProcess(), workload, allocation, log_path)) as events:
        for event in events:
            if isinstance(event, TrialEnded):
                yield event


def _run_workload(
    driver: DriverProcess,
    workload: Workload,
    allocation: Allocation,
    log_path: Path,
    raise_if_cancelled: Callable[[], None] = lambda: None,
) -> Generator[Event, None, None]:
    """Send `workload` to `driver`, yield its events until it completes, and close `driver`."""
    with closing(driver):
        log_path.parent.mkdir(parents=True, exist_ok=True)
        log_path.write_bytes(b"")
        try:
            # Wait until the driver's imports are done, so that unpickling the workload cannot race with them.
            _receive_message(driver.connection, raise_if_cancelled)
            driver.connection.send((workload, allocation, log_path.absolute()))
            while True:
                event = _receive_message(driver.connection, raise_if_cancelled)
                if isinstance(event, SweepCompleted):
                    return
                if isinstance(event, SweepAborted):
                    raise ExecutionError(f"{event.message} {RESUME_HINT}")
                yield event
        except (EOFError, ConnectionError):
            raise ExecutionError(f"The Ray driver exited with trials pending. See {log_path}. {RESUME_HINT}") from None


def _receive_message(connection: Connection, raise_if_cancelled: Callable[[], None]) -> Any:
    while not connection.poll(_POLL_SECONDS):
        raise_if_cancelled()
    return connection.recv()
