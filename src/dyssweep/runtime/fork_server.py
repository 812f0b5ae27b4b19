"""Forking Ray's workers from a process that imports their modules once, while Ray starts.

Ray runs this file as the `py_executable` of its workers. That proxy process sends its arguments, environment and
working directory to the server, which forks the real worker. The proxy and the worker each exit when the other does.
The proxy runs without site-packages, so this file imports only the standard library.
"""

import json
import os
import runpy
import signal
import socket
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NoReturn


def start_fork_server(socket_path: str, preload: Callable[[], object]) -> list[str]:
    """Fork a server that calls `preload`, and return the command that replaces `python` for its workers.

    Call this before starting Ray, because a forked process does not inherit Ray's threads.

    Args:
        socket_path: The path of the Unix socket that the server listens on.
        preload: Imports the workers' modules. Requests queue on the socket until it returns.
    """
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(socket_path)
        listener.listen(socket.SOMAXCONN)
        _call_in_fork(partial(_serve_requests, listener, preload))
    return [sys.executable, "-P", "-S", __file__, socket_path]


def _call_in_fork(function: Callable[[], None]) -> None:
    """Call `function` in a child process, which then exits without running the parent's exit handlers."""
    if os.fork():
        return
    try:
        function()
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(0)


def _serve_requests(listener: socket.socket, preload: Callable[[], object]) -> NoReturn:
    preload()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # the kernel reaps exited workers
    while True:
        connection, _ = listener.accept()
        with connection:
            _call_in_fork(partial(_run_worker, listener, connection))


def _run_worker(listener: socket.socket, connection: socket.socket) -> None:
    listener.close()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.setpgid(0, 0)  # Ray kills an exited worker's process group
    sys.argv, environment, working_directory = json.loads(connection.makefile().readline())
    os.environ.update(environment)
    os.chdir(working_directory)
    threading.Thread(target=_exit_on_disconnect, args=[connection], daemon=True).start()
    runpy.run_path(sys.argv[0], run_name="__main__")


def _exit_on_disconnect(connection: socket.socket) -> NoReturn:
    with suppress(OSError):
        connection.recv(1)
    os._exit(0)


def _run_proxy(socket_path: str, arguments: list[str]) -> NoReturn:
    """Request a worker that runs `arguments`, and exit when it does. With no server, run them in a new interpreter."""
    request = json.dumps([arguments, dict(os.environ), str(Path.cwd())])
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.connect(socket_path)
        connection.sendall(request.encode() + b"\n")
        connection.recv(1)  # a reset means that the request was never read, and EOF that the worker has exited
    except OSError:
        os.execv(sys.executable, [sys.executable, *arguments])
    sys.exit()


if __name__ == "__main__":
    _run_proxy(sys.argv[1], sys.argv[2:])
