"""Direct access to the embedded store: MLflow's SQLite database in a sweep directory."""

import json
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.parse import quote

from dyssweep.errors import StorageError
from dyssweep.storage.trial_store import TrialStore

_LOCK_TIMEOUT_SECONDS = 30


def get_sqlite_uri(database_path: Path) -> str:
    """Return the MLflow tracking URI of the SQLite database at `database_path`."""
    return f"sqlite:///{quote(str(database_path.absolute()), safe='/ ')}"


def relocate_artifacts(store: TrialStore) -> None:
    """Update the artifact URIs in the database of `store`, in case its directory has been moved or copied.

    MLflow stores absolute URIs, and has no API that changes them.

    Raises:
        StorageError: If the database is damaged or read-only.
    """
    artifact_directory = store.mlflow_artifact_directory
    artifact_uri = artifact_directory.absolute().as_uri()
    with _open_transaction(store.mlflow_database_path) as connection:
        moved_experiments = connection.execute(
            "SELECT experiment_id FROM experiments WHERE artifact_location LIKE ? AND artifact_location != ?",
            (f"%/{artifact_directory.name}", artifact_uri),
        ).fetchall()
        for (experiment_id,) in moved_experiments:
            connection.execute(
                "UPDATE experiments SET artifact_location = ? WHERE experiment_id = ?", (artifact_uri, experiment_id)
            )
            connection.execute(
                "UPDATE runs SET artifact_uri = ? || '/' || run_uuid || '/artifacts' WHERE experiment_id = ?",
                (artifact_uri, experiment_id),
            )


def find_experiment_id(store: TrialStore, name: str) -> int | None:
    """Return the ID of the experiment `name` in the database of `store`, or None if there is none."""
    with _open_transaction(store.mlflow_database_path) as connection:
        row = connection.execute("SELECT experiment_id FROM experiments WHERE name = ?", (name,)).fetchone()
    return row[0] if row else None


def save_run_view(store: TrialStore, experiment_id: int, name: str, view: Mapping[str, object]) -> None:
    """Store the state of the web UI's run list that the URL parameter `viewStateShareKey=NAME` selects."""
    with _open_transaction(store.mlflow_database_path) as connection:
        connection.execute(
            "INSERT OR REPLACE INTO experiment_tags (key, value, experiment_id) VALUES (?, ?, ?)",
            (f"mlflow.sharedViewState.{name}", json.dumps(view), experiment_id),
        )


@contextmanager
def _open_transaction(database_path: Path) -> Iterator[sqlite3.Connection]:
    try:
        with closing(sqlite3.connect(database_path, timeout=_LOCK_TIMEOUT_SECONDS)) as connection, connection:
            yield connection
    except sqlite3.Error as error:
        raise StorageError(
            f"Cannot use {database_path} ({error}). Its directory must be writable. If the file is damaged, "
            "delete it, and the next launch rebuilds it from the results."
        ) from None
