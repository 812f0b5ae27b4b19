"""Child processes that have a separate environment and log file, and never outlive their parent.

Ray and MLflow each run in one. That keeps their settings, output and signal handlers out of the caller's process,
and lets the caller abandon either at any moment.
"""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import psutil

from dyssweep.runtime.platform_support import require_sweep_platform

_EXIT_TIMEOUT_SECONDS = 5


@contextmanager
def start_child_process(module: str, environment: Mapping[str, str], log_path: Path, cwd: Path) -> Iterator[Connection]:
    """Run `python -m module` in a new process group, which is killed when the `with` block exits.

    Args:
        module: The module to run. It must create a `ParentConnection`.
        environment: The child's complete environment.
        log_path: The file that receives the child's standard output and standard error.
        cwd: The child's working directory.

    Yields:
        A duplex connection to the child.

    Raises:
        DependencyError: On Windows, which has no process groups, and on an Intel Mac.
    """
    require_sweep_platform()
    parent_end, child_end = Pipe()
    log_path.parent.mkdir(parents=True, exist_ok=True)
    with child_end, log_path.open("wb") as log_file:
        process = subprocess.Popen(
            [sys.executable, "-P", "-u", "-m", module, str(child_end.fileno())],
            env=environment,
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            stdout=log_file,
            stderr=log_file,
            pass_fds=[child_end.fileno()],
            start_new_session=True,
        )
    try:
        yield parent_end
    finally:
        parent_end.close()
        with suppress(subprocess.TimeoutExpired):
            process.wait(_EXIT_TIMEOUT_SECONDS)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


class ParentConnection:
    """The child's end of the connection from `start_child_process`.

    When the parent closes the connection or dies, a background thread kills the child and all its descendants.

    Args:
        clean_up: Called after the descendants are killed, and before the child is.

    Attributes:
        inbox: The messages received from the parent, in order.
    """

    def __init__(self, clean_up: Callable[[], None] = lambda: None) -> None:
        self._connection = Connection(int(sys.argv[1]))
        self._clean_up = clean_up
        # A descendant that kept the descriptor open would stop the parent from reading EOF when the child exits.
        os.set_inheritable(self._connection.fileno(), False)
        os.register_at_fork(after_in_child=self._connection.close)
        self.inbox: SimpleQueue[Any] = SimpleQueue()
        threading.Thread(target=self._receive_until_disconnected, daemon=True).start()

    def send(self, message: object) -> None:
        """Send `message` to the parent. A closed connection is ignored, since the background thread handles it."""
        with suppress(OSError):
            self._connection.send(message)

    def _receive_until_disconnected(self) -> None:
        try:
            with suppress(EOFError, OSError):
                while True:
                    self.inbox.put(self._connection.recv())
            _kill_descendants()
            self._clean_up()
        finally:
            os.killpg(0, signal.SIGKILL)


def _kill_descendants() -> None:
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            process.kill()
