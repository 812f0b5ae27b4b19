"""The messages between a tracker (`client`) and its synchronisation process (`sync`)."""

from dataclasses import dataclass
from pathlib import Path

from dyssweep.storage.records import ExperimentRef
from dyssweep.tracking.run_specs import RunSpec

REQUEST_TIMEOUT_VARIABLE = "MLFLOW_HTTP_REQUEST_TIMEOUT"
UPLOAD_TIMEOUT_VARIABLE = "DYSSWEEP_MLFLOW_UPLOAD_TIMEOUT"
"""Holds the value that `REQUEST_TIMEOUT_VARIABLE` has while the synchronisation process uploads artifacts."""


@dataclass(frozen=True)
class StartSweepSync:
    """A first request: read the runs from the sweep directory, which is the process's working directory."""


@dataclass(frozen=True)
class StartRunSync:
    """A first request: write the runs of the `LogRun` requests that follow below `experiment_ref`'s parent run."""

    experiment_ref: ExperimentRef


@dataclass(frozen=True)
class SyncTrial:
    """The result or failure of the trial `key` has been stored."""

    key: str


@dataclass(frozen=True)
class SyncStudy:
    """A candidate or the choice of the study `key` has been stored."""

    key: str


@dataclass(frozen=True)
class LogRun:
    """Write the run `spec`."""

    spec: RunSpec


@dataclass(frozen=True)
class LogArtifact:
    """Upload the file at the absolute `path` to the parent run."""

    path: Path


@dataclass(frozen=True)
class FinishSync:
    """Complete every earlier request, set the parent run's `status`, and reply with `SyncFinished`."""

    status: str


@dataclass(frozen=True)
class Heartbeat:
    """A run has been written or deleted, or an upload has ended. This resets the tracker's idle timeout."""


@dataclass(frozen=True)
class SyncFinished:
    """The reply to `FinishSync`. `error_message` is None if MLflow is up to date."""

    error_message: str | None


SyncRequest = StartSweepSync | StartRunSync | SyncTrial | SyncStudy | LogRun | LogArtifact | FinishSync
