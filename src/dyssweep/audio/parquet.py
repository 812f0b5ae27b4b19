"""Parquet files whose rows may embed their audio, as in Hugging Face datasets."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from dyssweep.audio.source import AudioSource
from dyssweep.errors import InputFileError, InvalidUtteranceError

if TYPE_CHECKING:
    from pyarrow import ChunkedArray
    from pyarrow.parquet import ParquetFile

_AUDIO_COLUMN = "audio"
_MAX_ROWS = 5_000_000
_row_group_lock = threading.Lock()  # prevents several threads from loading the same row group at once


@contextmanager
def open_parquet(path: Path) -> Iterator["ParquetFile"]:
    """Open a parquet file, and convert any Arrow or I/O error inside the block to `InvalidUtteranceError`."""
    import pyarrow
    from pyarrow.parquet import ParquetFile

    try:
        with ParquetFile(path) as file:
            yield file
    except (pyarrow.ArrowException, OSError) as error:
        raise InvalidUtteranceError(
            "unreadable audio", f"{path} cannot be read as parquet ({error}). Check that the file is complete."
        ) from None


def read_parquet_rows(path: Path) -> list[dict[str, str]]:
    """Return each row's scalar columns as strings.

    Embedded audio is not read. The `audio` value of such a row is its file name, or empty if it has none.
    """
    import pyarrow

    with open_parquet(path) as file:
        if file.metadata.num_rows > _MAX_ROWS:
            raise InputFileError(f"{path} is over the limit of {_MAX_ROWS:,} rows. Split it by speaker.")
        scalar_columns = [
            field.name
            for field in file.schema_arrow
            if not pyarrow.types.is_nested(field.type) and "binary" not in str(field.type)
        ]
        file_name_columns = [name for name in _list_leaf_columns(file) if name.lower() == f"{_AUDIO_COLUMN}.path"]
        table = file.read(scalar_columns + file_name_columns).flatten()
        records = table.rename_columns(dict.fromkeys(file_name_columns, _AUDIO_COLUMN)).to_pylist()
        defaults = {_AUDIO_COLUMN: ""} if _find_audio_column(file) else {}

    rows = []
    for record in records:
        cells = {name: "" if value is None else str(value).strip() for name, value in record.items()}
        rows.append(defaults | cells)
    return rows


def has_embedded_audio(path: Path) -> bool:
    """Return whether any row has audio bytes, rather than only a file name."""
    with open_parquet(path) as file:
        audio_column = _find_audio_column(file)
        if audio_column is None:
            return False
        column_index = _list_leaf_columns(file).index(audio_column)
        for group_index in range(file.num_row_groups):
            chunk = file.metadata.row_group(group_index).column(column_index)
            if not chunk.statistics or chunk.statistics.null_count < chunk.num_values:
                return True
        return False


def read_embedded_audio(source: AudioSource) -> bytes:
    """Return the audio bytes in the row `source.row`, which are empty if the cell is null.

    Raises:
        InvalidUtteranceError: If the file is unreadable, or lacks the row or an audio column.
    """
    with _row_group_lock:
        mtime_ns = source.path.stat().st_mtime_ns
        row_index = source.row or 0
        for group_index, row_count in enumerate(_read_row_group_sizes(source.path, mtime_ns)):
            if row_index < row_count:
                cell = _read_row_group_audio(source.path, mtime_ns, group_index)[row_index]
                return cell.as_py() or b""
            row_index -= row_count
    raise InvalidUtteranceError("no audio", f"There is no {source}. Check the row index, which starts at 0.")


@lru_cache(64)
def _read_row_group_sizes(path: Path, mtime_ns: int) -> list[int]:
    """Return the row count of each row group. `mtime_ns` invalidates the cache when the file changes."""
    with open_parquet(path) as file:
        return [file.metadata.row_group(index).num_rows for index in range(file.num_row_groups)]


@lru_cache(2)  # threads that read rows in order span at most two row groups
def _read_row_group_audio(path: Path, mtime_ns: int, group_index: int) -> "ChunkedArray":
    """Return the audio column of one row group. `mtime_ns` invalidates the cache when the file changes."""
    with open_parquet(path) as file:
        audio_column = _find_audio_column(file)
        if audio_column is None:
            raise InvalidUtteranceError(
                "no audio", f"{path} has no audio in a column called '{_AUDIO_COLUMN}'. Check the path."
            )
        return file.read_row_group(group_index, [audio_column]).flatten().column(0)


def _list_leaf_columns(file: "ParquetFile") -> list[str]:
    """Return the dotted paths of the physical columns, such as "audio.bytes"."""
    return [column.path for column in file.schema]


def _find_audio_column(file: "ParquetFile") -> str | None:
    """Return the path of the leaf column that holds audio bytes, if there is one."""
    if not any(field.name.lower() == _AUDIO_COLUMN and "binary" in str(field.type) for field in file.schema_arrow):
        return None
    candidates = (f"{_AUDIO_COLUMN}.bytes", _AUDIO_COLUMN)
    return next((name for name in _list_leaf_columns(file) if name.lower() in candidates), None)
