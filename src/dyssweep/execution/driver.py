"""The driver process, which starts a private Ray instance on this machine and runs one workload on it.

A launch starts the process before it plans, so that the two processes' slow imports overlap. This module therefore
imports nothing slow at the top level.
"""

import logging
import os
import sys
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from dyssweep.errors import DyssweepError
from dyssweep.runtime import local_ray
from dyssweep.runtime.driver_process import get_trial_environment, start_driver_process

if TYPE_CHECKING:
    from dyssweep.execution.workloads import Workload
    from dyssweep.runtime.resources import Allocation
    from dyssweep.storage.events import Event

_WORKER_MODULES = ["dyssweep.training.worker", "dyssweep.engine.whisper.model"]


class DriverProcess:
    """The parent's handle on a driver process, which does its imports at once and starts Ray only when it gets work.

    Attributes:
        connection: Receives "ready", then takes one `(workload, allocation, log_path)`, and then receives events.
    """

    def __init__(self) -> None:
        self._exit_stack = ExitStack()
        # The CPU count and the log file are not known yet, so they are sent with the workload.
        self.connection = self._exit_stack.enter_context(start_driver_process(__name__, 1, Path(os.devnull)))

    def close(self) -> None:
        """Terminate the process and its Ray instance. Calling this again has no effect."""
        self._exit_stack.close()


def main() -> None:
    parent = local_ray.connect_to_parent()
    local_ray.preload_modules(["dyssweep.execution.tuner"])
    parent.send("ready")
    workload, allocation, log_path = parent.inbox.get()
    _redirect_output(log_path)
    enable_logging()
    os.environ.update(get_trial_environment(allocation.cpus))

    from dyssweep.storage.events import SweepAborted

    try:
        _run_workload(workload, allocation, parent.send)
    except DyssweepError as error:
        parent.send(SweepAborted(str(error)))


def enable_logging() -> None:
    """Write this package's INFO records to standard error, which in a driver process is the Ray log."""
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
    package_logger = logging.getLogger("dyssweep")
    package_logger.addHandler(handler)
    package_logger.setLevel(logging.INFO)


def _redirect_output(log_path: Path) -> None:
    with log_path.open("wb") as log_file:
        os.dup2(log_file.fileno(), sys.stdout.fileno())
        os.dup2(log_file.fileno(), sys.stderr.fileno())


def _run_workload(workload: "Workload", allocation: "Allocation", send_event: Callable[["Event"], None]) -> None:
    from dyssweep.corpus.recordings import Recording
    from dyssweep.execution.tuner import run_tasks, run_trials
    from dyssweep.execution.workloads import TaskWorkload
    from dyssweep.storage.trial_store import list_trial_files

    if isinstance(workload, TaskWorkload):
        local_ray.start_ray(allocation)
        get_trial_limit = local_ray.create_trial_limiter(allocation.workers)
        run_tasks(workload, allocation, get_trial_limit=get_trial_limit, send_event=send_event)
        return

    def read_stored_trial(key: str) -> dict[str, bytes]:
        return {name: path.read_bytes() for name, path in list_trial_files(workload.pending.stored_trials[key]).items()}

    local_ray.start_ray(allocation, local_ray.prepare_worker_command(allocation, _WORKER_MODULES))
    run_trials(
        workload,
        allocation,
        read_recording=Recording.read_bytes,
        read_stored_trial=read_stored_trial,
        get_trial_limit=local_ray.create_trial_limiter(allocation.workers),
        send_event=send_event,
    )


if __name__ == "__main__":
    main()
