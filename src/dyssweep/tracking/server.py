"""Serving MLflow's web UI for an embedded store. This module is also the entry point of the server's process."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from http import HTTPStatus
from http.client import HTTPConnection
from multiprocessing.connection import Connection
from urllib.parse import urlencode

from dyssweep.errors import ConfigError, ExecutionError, StorageError, format_parameter
from dyssweep.runtime.environment import get_mlflow_environment
from dyssweep.runtime.process import ParentConnection, start_child_process
from dyssweep.storage.sweep_store import SweepStore
from dyssweep.storage.trial_store import TrialStore
from dyssweep.tracking.database import find_experiment_id, get_sqlite_uri, relocate_artifacts, save_run_view

_HOST = "127.0.0.1"
_DEFAULT_PORT = 5000
_ANY_FREE_PORT = 0
_START_TIMEOUT_SECONDS = 120
_POLL_INTERVAL_SECONDS = 0.2
_TRIAL_VIEW_NAME = "trials"
_TRIAL_VIEW = {
    "selectedColumns": ["metrics.`wer`", "params.`speaker`", "params.`arm`", "params.`seed`", "params.`fold`"],
    "searchFilter": "params.fold LIKE '%'",  # only trials have a fold
    "orderByKey": "params.`speaker`",  # in the default order, the trials are collapsed inside their parent run
    "orderByAsc": True,
}


@dataclass(frozen=True)
class UiServer:
    """A running MLflow server, whose `url` opens the experiment's list of runs."""

    url: str
    _connection: Connection

    def is_running_after(self, seconds: float) -> bool:
        """Wait for up to `seconds`, and return False as soon as the server exits."""
        return not self._connection.poll(seconds)


@contextmanager
def start_ui_server(store: TrialStore, port: int | None = None) -> Iterator[UiServer]:
    """Run MLflow's server on loopback until the `with` block exits, and yield it once it accepts requests.

    Args:
        store: The directory whose embedded store is served.
        port: The TCP port. The default is 5000, or any free port if that is in use.

    Raises:
        StorageError: If the database is missing or damaged.
        ConfigError: If `port` is in use.
        ExecutionError: If the server does not start.
    """
    database_path = store.mlflow_database_path
    if not database_path.exists():
        raise StorageError(f"{database_path} does not exist. Launch the sweep again to rebuild it from the results.")
    relocate_artifacts(store)
    port = _find_free_port(port)
    arguments = [
        f"--backend-store-uri={get_sqlite_uri(database_path)}",
        f"--artifacts-destination={store.mlflow_artifact_directory.name}",
        f"--host={_HOST}",
        f"--port={port}",
        "--workers=1",
    ]
    # The user's MLflow settings could allow remote connections, or select another store.
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("MLFLOW_")}
    log_path = store.get_log_path("ui")
    with start_child_process(__name__, get_mlflow_environment(inherited), log_path, store.path) as connection:
        connection.send(arguments)
        deadline = time.monotonic() + _START_TIMEOUT_SECONDS
        while not _is_healthy(port):
            has_exited = connection.poll(_POLL_INTERVAL_SECONDS)
            if has_exited or time.monotonic() > deadline:
                raise ExecutionError(f"MLflow's server did not start. See {log_path}.")
        yield UiServer(_build_url(store, port), connection)


def _find_free_port(requested_port: int | None) -> int:
    ports = [_DEFAULT_PORT, _ANY_FREE_PORT] if requested_port is None else [requested_port]
    for port in ports:
        with suppress(OSError), socket.create_server((_HOST, port)) as probe:
            return probe.getsockname()[1]
    raise ConfigError(f"Port {requested_port} is not free. Choose another, or omit {format_parameter('port')}.")


def _is_healthy(port: int) -> bool:
    with suppress(OSError), closing(HTTPConnection(_HOST, port, timeout=5)) as connection:
        connection.request("GET", "/health")
        return connection.getresponse().status == HTTPStatus.OK
    return False


def _build_url(store: TrialStore, port: int) -> str:
    base_url = f"http://{_HOST}:{port}/"
    experiment_id = find_experiment_id(store, store.load_experiment_ref().experiment)
    if not experiment_id:
        return base_url
    query = {"workflowType": "machine_learning"}
    if isinstance(store, SweepStore):
        save_run_view(store, experiment_id, _TRIAL_VIEW_NAME, _TRIAL_VIEW)
        query["viewStateShareKey"] = _TRIAL_VIEW_NAME
    return f"{base_url}#/experiments/{experiment_id}/runs?{urlencode(query)}"


def main() -> None:
    """Run `mlflow server` with the arguments that the parent process sends."""
    arguments = ParentConnection().inbox.get()
    subprocess.run([sys.executable, "-P", "-m", "mlflow", "server", *arguments], check=False)


if __name__ == "__main__":
    main()
