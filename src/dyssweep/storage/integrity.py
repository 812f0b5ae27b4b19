"""Detecting stored files that are missing, truncated or altered."""

import hashlib
import json
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from safetensors import SafetensorError, safe_open

from dyssweep.storage.records import ADAPTER_CARD_FILE, TrialResult, load_record

ADAPTER_WEIGHTS_FILE = "adapter_model.safetensors"
_ADAPTER_JSON_FILES = ("adapter_config.json", ADAPTER_CARD_FILE)

_CACHE_SIZE = 1_000_000

_FileVersion = tuple[int, int]
"""A file's size in bytes and its status change time in nanoseconds. A cached check is valid until they change."""


class ResultSummary(NamedTuple):
    """The attributes of a `TrialResult` that a check of its trial needs."""

    finished: float
    has_adapter: bool
    weights_digest: str


def summarize_result_file(path: Path) -> ResultSummary:
    """Validate a result file, unless it is unchanged since the last call. Raises what `load_record` raises."""
    return _summarize_result_file(path.absolute(), _get_file_version(path))


def find_adapter_damage(directory: Path, weights_digest: str = "") -> str:
    """Return what is wrong with the adapter in `directory`, such as "FILE is missing", or "" if it is intact.

    Args:
        directory: The adapter's directory.
        weights_digest: The SHA-256 digest that the weights must have. If it is empty, only the lengths that the
            file's header declares are checked, and the weights are not read.
    """
    for name in (ADAPTER_WEIGHTS_FILE, *_ADAPTER_JSON_FILES):
        path = directory / name
        if not path.is_file():
            return f"{path} is missing"
        if not _is_intact(path.absolute(), _get_file_version(path), weights_digest):
            return f"{path} is truncated or altered"
    return ""


def _get_file_version(path: Path) -> _FileVersion:
    status = path.stat()
    return status.st_size, status.st_ctime_ns


@lru_cache(_CACHE_SIZE)
def _summarize_result_file(path: Path, version: _FileVersion) -> ResultSummary:
    result = load_record(TrialResult, path, "Launch again.")
    return ResultSummary(result.finished, result.has_adapter, result.weights_digest)


@lru_cache(_CACHE_SIZE)
def _is_intact(path: Path, version: _FileVersion, weights_digest: str) -> bool:
    try:
        if path.name != ADAPTER_WEIGHTS_FILE:
            json.loads(path.read_bytes())
        elif weights_digest:
            with path.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest() == weights_digest
        else:
            safe_open(path, framework="numpy")
    except (ValueError, SafetensorError):
        return False
    return True
