"""Queueing artifact uploads, so that a slow or failing one delays no run's metrics and no other upload."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from dyssweep.tracking.protocol import REQUEST_TIMEOUT_VARIABLE, UPLOAD_TIMEOUT_VARIABLE

logger = logging.getLogger(__name__)

_MAX_CONSECUTIVE_FAILURES = 3
"""After this many the artifact store is taken to be down, since each further upload could wait for its timeout."""


class _Upload(NamedTuple):
    byte_count: int
    send: Callable[[], object]


class UploadQueue:
    """The pending uploads, by a key of the caller's choice."""

    def __init__(self) -> None:
        self._uploads: dict[str, _Upload] = {}

    def add(self, key: str, path: Path | None, send: Callable[[], object]) -> None:
        """Queue a call of `send` in place of any with `key`. `path` is the file or directory that it uploads."""
        files = [file for file in (path, *path.glob("*")) if file.is_file()] if path else []
        self._uploads[key] = _Upload(sum(file.stat().st_size for file in files), send)

    def discard(self, key: str) -> None:
        """Cancel the upload with `key`, if there is one."""
        self._uploads.pop(key, None)

    def flush(self, on_attempt: Callable[[], object]) -> list[Exception]:
        """Empty the queue, smallest upload first, and return the errors. `on_attempt` is called after each upload."""
        uploads = sorted(self._uploads.items(), key=lambda item: item[1].byte_count)
        self._uploads = {}
        errors = []
        consecutive_failures = 0
        with _use_upload_timeout():
            for key, upload in uploads:
                try:
                    upload.send()
                    consecutive_failures = 0
                except Exception as error:
                    logger.warning("Could not upload the artifacts of %s: %r", key, error)
                    errors.append(error)
                    consecutive_failures += 1
                on_attempt()
                if consecutive_failures == _MAX_CONSECUTIVE_FAILURES:
                    break
        return errors


@contextmanager
def _use_upload_timeout() -> Iterator[None]:
    """MLflow has one timeout for all requests, which it reads from the environment at each of them."""
    if UPLOAD_TIMEOUT_VARIABLE not in os.environ:  # not a process that a tracker started
        yield
        return
    request_timeout = os.environ[REQUEST_TIMEOUT_VARIABLE]
    os.environ[REQUEST_TIMEOUT_VARIABLE] = os.environ[UPLOAD_TIMEOUT_VARIABLE]
    try:
        yield
    finally:
        os.environ[REQUEST_TIMEOUT_VARIABLE] = request_timeout
