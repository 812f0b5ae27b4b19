"""The synchronisation process: the child that writes runs to MLflow, and reconnects after an outage."""

import logging
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from dyssweep.errors import DyssweepError
from dyssweep.runtime.process import ParentConnection
from dyssweep.storage.sweep_store import SweepStore
from dyssweep.tracking.protocol import FinishSync, Heartbeat, StartRunSync, SyncFinished, SyncRequest

if TYPE_CHECKING:
    from dyssweep.tracking.sources import RunSource
    from dyssweep.tracking.writer import RunSynchronizer

logger = logging.getLogger(__name__)

_RETRY_INTERVAL_SECONDS = 30


class SyncSession:
    """Applies requests to MLflow. After an error it reconnects, and synchronises every run again.

    Args:
        source: The runs to write.
        connect: Returns a new synchroniser.
    """

    def __init__(self, source: "RunSource", connect: Callable[[], "RunSynchronizer"]) -> None:
        self._source = source
        self._connect = connect
        self._synchronizer: RunSynchronizer | None = None
        self._retry_time = 0.0

    def handle_request(self, request: SyncRequest) -> SyncFinished | None:
        """Apply `request`, and return the reply if it is `FinishSync`.

        For `_RETRY_INTERVAL_SECONDS` after an error, any other request is only recorded.
        """
        self._source.record_request(request)
        is_finishing = isinstance(request, FinishSync)
        if not is_finishing and time.monotonic() < self._retry_time:
            return None
        error_message = None
        try:
            self._apply_request(request)
        except Exception as error:
            logger.info("Could not update MLflow. A later request will reconnect.", exc_info=True)
            self._synchronizer = None
            self._retry_time = time.monotonic() + _RETRY_INTERVAL_SECONDS
            error_message = _format_root_cause(error)
        return SyncFinished(error_message) if is_finishing else None

    def _apply_request(self, request: SyncRequest) -> None:
        if self._synchronizer is None:
            logger.info("Connecting to MLflow.")
            self._synchronizer = self._connect()
            self._source.sync_all(self._synchronizer)
        else:
            self._source.sync_changes(self._synchronizer, request)
        if isinstance(request, FinishSync):
            self._source.finish(self._synchronizer, request.status)
            if request.status != "RUNNING":
                self._synchronizer.terminate_parent_run(request.status)
        self._synchronizer.flush()


def _format_root_cause(error: BaseException) -> str:
    """Return the first line of the innermost exception in the chain, which ends at any `DyssweepError`."""
    while not isinstance(error, DyssweepError):
        cause = error.__cause__ or error.__context__
        if cause is None:
            break
        error = cause
    lines = str(error).strip().splitlines()
    return lines[0].rstrip(".") if lines else type(error).__name__


def main() -> None:
    """Handle requests until the parent process disconnects. Standard error is the store's `logs/mlflow.log`."""
    parent = ParentConnection()
    logger.addHandler(logging.StreamHandler(sys.stderr))
    logger.setLevel(logging.INFO)

    # MLflow is slow to import, so these wait until `parent` is monitoring the connection.
    from dyssweep.tracking.sources import SubmittedRunSource, SweepRunSource
    from dyssweep.tracking.writer import RunSynchronizer

    store = SweepStore(Path.cwd())  # submitted runs need only its MLflow paths, which every `TrialStore` shares
    request = parent.inbox.get()
    source = SubmittedRunSource(request.experiment_ref) if isinstance(request, StartRunSync) else SweepRunSource(store)

    def connect() -> RunSynchronizer:
        return RunSynchronizer(store, source.load_experiment_ref(), on_write=lambda: parent.send(Heartbeat()))

    session = SyncSession(source, connect)
    while True:
        reply = session.handle_request(request)
        if reply is not None:
            parent.send(reply)
        request = parent.inbox.get()


if __name__ == "__main__":
    main()
