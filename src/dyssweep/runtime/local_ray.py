"""Starting a single-machine Ray, from inside the process that `driver_process.start_driver_process` created."""

import gc
import logging
import os
import shlex
import shutil
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from dyssweep.errors import ExecutionError
from dyssweep.runtime.driver_process import SCRATCH_PREFIX
from dyssweep.runtime.fork_server import start_fork_server
from dyssweep.runtime.process import ParentConnection

if TYPE_CHECKING:
    from dyssweep.runtime.resources import Allocation

logger = logging.getLogger(__name__)

_WORKER_START_TIMEOUT_SECONDS = 120


def connect_to_parent() -> ParentConnection:
    """Return the connection to the parent process. The scratch directory is deleted if the parent disconnects."""
    return ParentConnection(clean_up=partial(_delete_scratch_directory, _get_scratch_directory()))


def start_ray(allocation: "Allocation", python_command: Sequence[str] = (sys.executable,)) -> None:
    """Start Ray on loopback, with its temporary files in the scratch directory.

    Args:
        allocation: The workers that Ray must have CPUs and GPUs for.
        python_command: The command that replaces `python` for the workers, as from `prepare_worker_command`.
    """
    import ray  # slow to import, and `connect_to_parent` must run first

    os.environ["RAY_TMPDIR"] = str(_get_scratch_directory())
    python = shlex.join(python_command)  # Ray passes this to a shell without quoting it
    ray.init(
        address="local",
        num_cpus=allocation.workers * allocation.cpus,
        num_gpus=None if allocation.gpus else 0,
        include_dashboard=False,
        runtime_env=None if python == sys.executable else {"py_executable": python},
    )


def preload_modules(modules: Sequence[str]) -> None:
    """Import `modules` with garbage collection off, and exclude their objects from later collections.

    Errors are suppressed here, and raised again by the `import` statement that needs the module.
    """
    gc.disable()
    try:
        for module in modules:
            import_module(module)
    except Exception:
        logger.debug("Could not preload %s.", module, exc_info=True)
    gc.freeze()
    gc.enable()


def prepare_worker_command(allocation: "Allocation", modules: Sequence[str]) -> list[str]:
    """Return the `python_command` for `start_ray`, and start a fork server if the workers can be forked.

    Args:
        allocation: The workers' resources. Workers with a GPU are never forked.
        modules: The modules that the fork server imports once for all workers.
    """
    if allocation.gpus or sys.platform != "linux":  # neither CUDA nor macOS's system libraries are fork-safe
        return [sys.executable]
    os.environ["CUDA_VISIBLE_DEVICES"] = ""  # an import could otherwise initialise CUDA
    socket_path = _get_scratch_directory() / "fork.sock"
    return start_fork_server(str(socket_path), partial(_preload_worker_modules, modules))


def create_trial_limiter(
    worker_count: int, timeout_seconds: float = _WORKER_START_TIMEOUT_SECONDS
) -> Callable[[bool], int]:
    """Return the callback that limits Tune's concurrent trials on this machine.

    Args:
        worker_count: The limit that the callback returns.
        timeout_seconds: How long the first worker may take to start. Without a timeout, Tune would wait for minutes
            on each trial in turn.

    Returns:
        A function whose argument is whether every trial is still waiting for a worker. It raises `ExecutionError` if
        no worker has started within `timeout_seconds`.
    """
    deadline = time.monotonic() + timeout_seconds
    has_started = False

    def get_trial_limit(is_waiting: bool) -> int:
        nonlocal has_started
        has_started = has_started or not is_waiting
        if not has_started and time.monotonic() > deadline:
            raise ExecutionError(f"No Ray worker started within {timeout_seconds:g} s. See logs/ray.log.")
        return worker_count

    return get_trial_limit


def _preload_worker_modules(modules: Sequence[str]) -> None:
    os.environ["OMP_NUM_THREADS"] = "1"  # OpenMP deadlocks after a fork if it has started threads
    preload_modules(modules)


def _get_scratch_directory() -> Path:
    """Return the driver's scratch directory, or exit if this process lacks the environment that keeps Ray private."""
    directory = Path.home().parent
    if not (directory.name.startswith(SCRATCH_PREFIX) and directory.samefile(".")):
        raise SystemExit("This module must be started by dyssweep.runtime.driver_process, which keeps Ray private.")
    return directory


def _delete_scratch_directory(directory: Path) -> None:
    shutil.rmtree(directory.resolve(), ignore_errors=True)
    if directory.is_symlink():
        directory.unlink(missing_ok=True)
