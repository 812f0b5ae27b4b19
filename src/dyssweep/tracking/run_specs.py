"""The expected contents of an MLflow run, as plain data that does not depend on MLflow."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

from dyssweep.common.hashing import hash_json

ERROR_TAG = "dyssweep.error"
STUDY_TAG = "dyssweep.study"


class LoggedValue(NamedTuple):
    """A param or a metric point. MLflow cannot change or remove either once it is logged.

    The order of the fields is part of the checksums in existing stores.
    """

    kind: Literal["param", "metric"]
    name: str
    value: Any
    step: int = 0


@dataclass(frozen=True)
class RunSpec:
    """The expected contents of one run below the parent run.

    Attributes:
        identity: The stable identifier by which the run is found again.
        name: The run's display name.
        values: The params and metrics. A later spec with the same identity updates the run if it only appends to
            them, and otherwise replaces the run.
        tags: The tags, apart from those that `RunSynchronizer` adds.
        status: An MLflow run status, such as `FINISHED`.
        parent_identity: The identity of the run that this one is nested under, or None for the parent run.
    """

    identity: str
    name: str
    values: list[LoggedValue]
    tags: dict[str, str]
    status: str
    parent_identity: str | None = None

    def compute_checksum(self, value_count: int | None = None) -> str:
        """Return the count and the hash of the first `value_count` values, or by default of all."""
        values = self.values[:value_count]
        return f"{len(values)} {hash_json(values)}"

    def extends_checksum(self, checksum: str) -> bool:
        """Return whether the values that `checksum` was computed from are a prefix of `values`."""
        value_count = checksum.partition(" ")[0]
        return value_count.isdecimal() and self.compute_checksum(int(value_count)) == checksum


@dataclass(frozen=True, kw_only=True)
class TrialRunSpec(RunSpec):
    """The run of a sweep's trial.

    Its identity covers its params and its metrics never change, so it is stored with no checksum. Its artifacts are
    large, so a deleted run is restored instead of being written again.

    Attributes:
        start_time_ms: When the trial started, in milliseconds since the Unix epoch.
        end_time_ms: When the trial ended, in the same unit.
        transcripts_csv: The trial's rows of `results.csv`, unless it failed.
        adapter_directory: The directory of the trained adapter, if there is one.
    """

    start_time_ms: int
    end_time_ms: int
    transcripts_csv: str | None = None
    adapter_directory: Path | None = None


def build_params(values: Mapping[str, Any]) -> list[LoggedValue]:
    """Return a param for each name and JSON-serialisable value in `values`."""
    return [LoggedValue("param", name, value) for name, value in values.items()]


def format_param(value: object) -> str:
    """Return the text that MLflow stores for a param: a string unchanged, and any other value as JSON."""
    return value if isinstance(value, str) else json.dumps(value)
