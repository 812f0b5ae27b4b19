"""Reading the rows of a CSV, workbook, JSON Lines or parquet manifest, with standard column names."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import TYPE_CHECKING

from dyssweep.audio.parquet import has_embedded_audio, read_parquet_rows
from dyssweep.audio.source import Seconds
from dyssweep.common.numbers import parse_number
from dyssweep.common.tables import (
    JSON_LINES_SUFFIXES,
    PARQUET_SUFFIXES,
    read_json_lines,
    read_table_rows,
    resolve_aliases,
    unescape_formula,
)
from dyssweep.errors import InputFileError, error_context

if TYPE_CHECKING:
    import pandas as pd

FRAME_NAME = "DataFrame"
COLUMN_ALIASES = {
    "audio": ("audio_filepath", "file_name", "audio_path", "path", "wav"),
    "text": ("transcription", "transcript", "sentence"),
    "speaker": ("speaker_id", "client_id"),
}
_SHARD_NAME_PATTERN = re.compile(r"(\w+)-\d{5}-of-\d{5}")  # as in train-00000-of-00002.parquet
_MAX_TIME_SECONDS = 1e7


@dataclass(frozen=True)
class ManifestRow:
    """One row of a manifest.

    Attributes:
        path: The manifest.
        origin: The file and the line or row number, for messages.
        cells: The values as strings, by standard lower-case column name.
        embedded_name: If the row embeds its audio, the audio's file name, which may be empty. Otherwise None.
    """

    path: Path
    origin: str
    cells: dict[str, str]
    embedded_name: str | None = None

    @property
    def has_embedded_audio(self) -> bool:
        return self.embedded_name is not None

    @property
    def audio_name(self) -> str:
        """The embedded audio's name, or else the normalised path in the `audio` column."""
        return self.embedded_name or os.path.normpath(self.cells["audio"].replace("\\", "/"))

    @property
    def audio_file_name(self) -> str:
        """The last component of the audio's name. It is empty if the row has no audio."""
        return PureWindowsPath(self.embedded_name or self.cells.get("audio", "")).name


def read_manifest_rows(path: Path, required_columns: tuple[str, ...] = ("audio", "text")) -> Iterator[ManifestRow]:
    """Yield the rows of the manifest `path`, whose format is determined by its suffix."""
    suffix = path.suffix.lower()
    if suffix in PARQUET_SUFFIXES:
        yield from _read_parquet_manifest(path)
    elif suffix in JSON_LINES_SUFFIXES:
        for line_number, values in read_json_lines(path):
            cells = _standardize_columns({name: value or "" for name, value in values.items()})
            yield ManifestRow(path, f"{path}, line {line_number}", cells)
    else:
        for line_number, escaped_cells in read_table_rows(path, required_columns, COLUMN_ALIASES):
            cells = {name: unescape_formula(cell) for name, cell in escaped_cells.items() if name}
            yield ManifestRow(path, f"{path}, line {line_number}", cells)


def read_frame_rows(frame: "pd.DataFrame") -> Iterator[ManifestRow]:
    """Yield the rows of a manifest that is in memory. Its relative paths start from the working directory."""
    path = Path.cwd() / FRAME_NAME
    cell_frame = frame.astype(object).where(frame.notna(), "").astype(str)
    for index, *values in cell_frame.itertuples():
        cells = {str(name): value.strip() for name, value in zip(frame.columns, values, strict=True)}
        yield ManifestRow(path, f"{FRAME_NAME}, row {index}", _standardize_columns(cells))


def parse_seconds(text: str, field_name: str, origin: str, *, is_comma_decimal: bool = False) -> Seconds:
    """Parse a non-negative time.

    Args:
        text: The value as written.
        field_name: The name of its column, for the error message.
        origin: Its file and line, for the error message.
        is_comma_decimal: Whether the other times in its file have decimal commas.
    """
    problem = f"{origin}: the {field_name} is '{text}'"
    with error_context(problem):
        seconds = parse_number(text, is_comma_decimal=is_comma_decimal)
    if not 0 <= seconds < _MAX_TIME_SECONDS:
        raise InputFileError(f"{problem}. Write it in seconds, as in 12.5.")
    return seconds


def _read_parquet_manifest(path: Path) -> Iterator[ManifestRow]:
    records = [_standardize_columns(record) for record in read_parquet_rows(path)]
    embeds_audio = has_embedded_audio(path)
    shard_match = _SHARD_NAME_PATTERN.match(path.name)
    name_counts = Counter(record.get("audio") for record in records)
    for row_index, cells in enumerate(records):
        if shard_match:
            cells = {"split": shard_match[1], **cells}
        embedded_name = None
        if embeds_audio:
            embedded_name = cells["audio"]
            is_name_unique = embedded_name and name_counts[embedded_name] == 1
            default_id = embedded_name if is_name_unique else f"{path.stem}/{row_index}"
            cells = {"utterance_id": default_id, **cells, "audio": path.name, "parquet_row": str(row_index)}
        yield ManifestRow(path, f"{path}, row {row_index}", cells, embedded_name)


def _standardize_columns(cells: dict[str, str]) -> dict[str, str]:
    columns = resolve_aliases([name.strip().lower() for name in cells], COLUMN_ALIASES)
    return dict(zip(columns, cells.values(), strict=True))
