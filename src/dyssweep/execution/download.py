"""Downloading a model in a child process, because the hub's client cannot be cancelled while it downloads."""

import os
from collections.abc import Callable
from pathlib import Path

from dyssweep.errors import DyssweepError, ModelError
from dyssweep.hub import Checkpoint
from dyssweep.runtime.process import ParentConnection, start_child_process

_POLL_SECONDS = 0.25


def download_checkpoint(checkpoint: Checkpoint, log_path: Path, raise_if_cancelled: Callable[[], None]) -> Path:
    """Download `checkpoint` to the hub's cache, and return its directory.

    Args:
        checkpoint: The model and revision to download.
        log_path: Receives the child process's output.
        raise_if_cancelled: Called several times a second. If it raises, the download is terminated.

    Raises:
        ModelError: The download failed.
    """
    with start_child_process(__name__, os.environ, log_path, Path.cwd()) as connection:
        try:
            connection.send(checkpoint)
            while not connection.poll(_POLL_SECONDS):
                raise_if_cancelled()
            reply: Path | DyssweepError | OSError = connection.recv()
        except (EOFError, ConnectionError):
            raise ModelError(f"The download of {checkpoint.name} failed. See {log_path}, and launch again.") from None
    if isinstance(reply, Exception):
        raise reply
    return reply


def main() -> None:
    parent = ParentConnection()
    checkpoint: Checkpoint = parent.inbox.get()
    try:
        parent.send(checkpoint.download())
    except (DyssweepError, OSError) as error:
        parent.send(error)


if __name__ == "__main__":
    main()
