"""Starting the driver: the child process in which a single-machine Ray runs.

The driver starts before planning, so this module must not import slow libraries such as numpy and pydantic.
"""

import os
import shlex
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection
from pathlib import Path

from dyssweep.runtime.environment import create_ray_environment
from dyssweep.runtime.platform_support import require_sweep_platform
from dyssweep.runtime.process import start_child_process

MAX_CONCURRENT_TRIALS = 1000
SCRATCH_PREFIX = "dyssweep-"

# A Unix socket path has at most 107 bytes on Linux and 103 on macOS. Ray's add up to 75 to the scratch directory's.
_MAX_SCRATCH_PATH_BYTES = 103 - 75
_SYMLINK_DIRECTORY = Path("/tmp")

_TUNE_SETTINGS = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",  # a sweep resumes from its result files, never from Tune's snapshots
    "TUNE_MAX_PENDING_TRIALS_PG": str(MAX_CONCURRENT_TRIALS),  # the searcher enforces the actual limit
    "RAY_TRAIN_COUNT_PREEMPTION_AS_FAILURE": "1",  # otherwise Tune reruns a pack's completed trials too
    "RAY_DEDUP_LOGS": "0",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "TOKENIZERS_PARALLELISM": "false",
}
_STARTUP_SETTINGS = {
    # Tune gives its actors a runtime environment, so they cannot use the workers that Ray prestarts without one.
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    # The raylet's first connection to its object store often fails. The default is 10 attempts, 1 s apart.
    "RAY_raylet_client_connect_timeout_milliseconds": "20",
    "RAY_raylet_client_num_connect_attempts": "500",
}
_MEMORY_SETTINGS = {
    # A training step frees and allocates hundreds of MB. These stop malloc from returning that memory to the kernel,
    # and small blocks from fragmenting it.
    "GLIBC_TUNABLES": ":".join(
        f"glibc.malloc.{setting}"
        for setting in ("trim_threshold=0x10000000", "mmap_threshold=0x2000000", "tcache_count=0", "mxfast=0")
    ),
    # oneDNN and torch's wrapper of it each cache 1,024 compiled kernels, which grow to about 1 GB and save no time.
    "ONEDNN_PRIMITIVE_CACHE_CAPACITY": "128",
    "LRU_CACHE_CAPACITY": "1",
}


def get_trial_environment(cpus: int) -> dict[str, str]:
    """Return the environment variables of Tune's driver and workers, on any machine, for `cpus` threads per worker."""
    return _TUNE_SETTINGS | _MEMORY_SETTINGS | {"OMP_NUM_THREADS": str(cpus)}


@contextmanager
def start_driver_process(module: str, cpus: int, log_path: Path) -> Iterator[Connection]:
    """Run `python -m module` in the environment that `local_ray.start_ray` requires, until the `with` block exits.

    Ray's temporary files, including the recordings that it spills from its object store, are written to a scratch
    directory under `TMPDIR`, which is deleted on exit.

    Args:
        module: The driver's entry point. It must call `local_ray.connect_to_parent`.
        cpus: The thread count of each worker.
        log_path: The file that receives the driver's output.

    Yields:
        A duplex connection to the driver.
    """
    require_sweep_platform()  # before the scratch directory, which Windows could not link to
    with _create_scratch_directory() as scratch_directory:
        environment = create_ray_environment(scratch_directory) | get_trial_environment(cpus) | _STARTUP_SETTINGS
        with start_child_process(module, environment, log_path, cwd=scratch_directory) as connection:
            yield connection


@contextmanager
def _create_scratch_directory() -> Iterator[Path]:
    """Create a temporary directory under `TMPDIR`, and yield a path to it that Ray can use.

    If the directory's path is too long for Ray's sockets, or needs quoting in the shell commands that Ray builds, the
    yielded path is a short symbolic link.
    """
    with tempfile.TemporaryDirectory(prefix=SCRATCH_PREFIX, ignore_cleanup_errors=True) as directory:
        if len(os.fsencode(directory)) <= _MAX_SCRATCH_PATH_BYTES and shlex.quote(directory) == directory:
            yield Path(directory)
            return
        symlink = _SYMLINK_DIRECTORY / f"{SCRATCH_PREFIX}{os.urandom(6).hex()}"
        symlink.symlink_to(directory)
        try:
            yield symlink
        finally:
            symlink.unlink(missing_ok=True)
