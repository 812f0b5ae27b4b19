"""Reading tables as users save them, and writing CSV that is safe to open in a spreadsheet."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

from dyssweep.common.delimited import DELIMITERS, NumberedRows, are_similar_rows, parse_rows, split_first_row
from dyssweep.common.files import iter_lines, read_lines, read_text
from dyssweep.common.formatting import format_items
from dyssweep.common.workbooks import WORKBOOK_SUFFIXES, DateText, iter_sheet_rows, read_sheets
from dyssweep.errors import InputFileError

MAX_TABLE_MEGABYTES = 1000
JSON_LINES_SUFFIXES = (".jsonl", ".ndjson", ".json")
PARQUET_SUFFIXES = (".parquet", ".pq")

_MAX_HEADER_LINE = 100
_TRANSCRIPT_COLUMNS = ("text", "prompt", "reference", "hypothesis")
_SPREADSHEET_ERRORS = frozenset(
    ("#N/A", "#NAME?", "#REF!", "#VALUE!", "#DIV/0!", "#NUM!", "#NULL!", "#SPILL!", "#ERROR!")
)
_FORMULA_PATTERN = re.compile(r"'*[=+\-@\t\r]")

ESCAPED_FORMULA_PATTERN = f"^'({_FORMULA_PATTERN.pattern})"
"""Matches the start of a cell that `format_csv` escaped. Group 1 is the start of the original text."""
ColumnAliases = Mapping[str, Sequence[str]]
"""The alternative names of each column, in order of preference."""


@dataclass(frozen=True)
class _Header:
    """A row that may be a table's header.

    Attributes:
        cells: The row as written.
        columns: Its lower-case names, with aliases resolved.
        missing_columns: The required columns that it lacks.
        index: Its zero-based index among the lines of the file or the rows of the sheet.
        source: The delimiter that splits its line into `cells`, or the name of its sheet.
    """

    cells: list[str]
    columns: list[str]
    missing_columns: list[str]
    index: int
    source: str


def read_table_rows(
    path: Path, required: Sequence[str], aliases: ColumnAliases | None = None
) -> Iterator[tuple[int, dict[str, str]]]:
    """Return each row's line number, and its cells by column name. See `read_table_cells` for the parameters."""
    columns, rows = read_table_cells(path, required, aliases)
    return ((line_number, dict(zip(columns, cells, strict=True))) for line_number, cells in rows)


def read_table_cells(
    path: Path, required: Sequence[str], aliases: ColumnAliases | None = None
) -> tuple[list[str], NumberedRows]:
    """Read a workbook, or text that is delimited by commas, semicolons, tabs or vertical bars. Every cell is a string.

    The header is the row that names the required columns, and it also determines the delimiter or the sheet. Rows
    above it, such as a title or Excel's `sep=` line, are skipped.

    Args:
        path: The file, which is a workbook if its suffix says so.
        required: The columns that the header must have, after `aliases` are resolved.
        aliases: Alternative column names.

    Returns:
        The lower-case column names, and a lazy iterator over the non-blank rows.

    Raises:
        InputFileError: If the header is invalid or, during iteration, if a row is.
    """
    open_table = _open_workbook if path.suffix.lower() in WORKBOOK_SUFFIXES else _open_delimited
    header, title_rows, rows = open_table(path, required, aliases or {})
    first_rows = list(islice(rows, 1))
    for line_number, cells in enumerate(title_rows, 1):
        filled_columns = [column for column, cell in zip(header.columns, cells, strict=False) if cell]
        is_complete = len(filled_columns) > 1 and set(required) <= set(filled_columns) and not cells[0].endswith(":")
        if is_complete and any(are_similar_rows(cells, first_cells) for _, first_cells in first_rows):
            raise InputFileError(
                f"{path}, line {line_number}: this row looks like data, but is above the header on line "
                f"{header.index + 1}. Move the header above it, or remove it."
            )
    return header.columns, _iter_data_rows(path, chain(first_rows, rows), header)


def _open_delimited(
    path: Path, required: Sequence[str], aliases: ColumnAliases
) -> tuple[_Header, list[list[str]], NumberedRows]:
    """Return the header, the rows above it, and the rows below it."""
    text = read_text(path, max_megabytes=MAX_TABLE_MEGABYTES)
    lines = list(islice(iter_lines(text), _MAX_HEADER_LINE))
    rows = {
        delimiter: [split_first_row(lines[index:], delimiter) for index in range(len(lines))]
        for delimiter in DELIMITERS
    }
    header = _select_header(path, _list_header_candidates(rows, required, aliases), required)
    delimiter = header.source

    # An unnamed column before the first required one is allowed to have values, since it may be a pandas index.
    first_required_index = header.columns.index(required[0])
    unnamed_indices = [index for index, name in enumerate(header.columns) if not name and index > first_required_index]
    data_rows: NumberedRows = islice(parse_rows(path, text, delimiter, header.index), 1, None)
    data_rows = _normalize_row_widths(path, data_rows, len(header.columns), unnamed_indices, delimiter)
    return header, rows[delimiter][: header.index], data_rows


def _open_workbook(
    path: Path, required: Sequence[str], aliases: ColumnAliases
) -> tuple[_Header, list[list[str]], NumberedRows]:
    """Return the header, the rows above it and the rows below it, from the one sheet that has the required columns."""
    sheets = read_sheets(path)
    rows = {name: list(islice(iter_sheet_rows(path, sheet), _MAX_HEADER_LINE)) for name, sheet in sheets.items()}
    candidates = _list_header_candidates(rows, required, aliases)
    sheet_names = dict.fromkeys(candidate.source for candidate in candidates if not candidate.missing_columns)
    if len(sheet_names) > 1:
        raise InputFileError(
            f"{path}: the sheets {format_items(map(repr, sheet_names))} each have the columns {', '.join(required)}. "
            "Combine them into one sheet, or hide those that should not be read."
        )
    header = _select_header(path, candidates, required)
    text_indices = [index for index, name in enumerate(header.columns) if name in (*required, *_TRANSCRIPT_COLUMNS)]

    def iter_rows() -> NumberedRows:
        numbered_rows = enumerate(iter_sheet_rows(path, sheets[header.source]), 1)
        for row_number, cells in islice(numbered_rows, header.index + 1, None):
            for index in text_indices:
                if isinstance(cells[index], DateText):
                    raise InputFileError(
                        f"{path}, line {row_number}: the spreadsheet converted '{header.columns[index]}' to the date "
                        f"or time {cells[index]}. Format the column as text, and enter the value again."
                    )
            if any(cells):
                yield row_number, cells

    return header, rows[header.source][: header.index], iter_rows()


def _list_header_candidates(
    rows_by_source: Mapping[str, Sequence[list[str]]], required: Sequence[str], aliases: ColumnAliases
) -> list[_Header]:
    candidates = []
    for source, rows in rows_by_source.items():
        for index, cells in enumerate(rows):
            if any(re.search(r"\w", cell) for cell in cells):
                columns = resolve_aliases([cell.lower() for cell in cells], aliases)
                missing_columns = [name for name in required if name not in columns]
                candidates.append(_Header(cells, columns, missing_columns, index, source))
    return candidates


def _select_header(path: Path, candidates: Sequence[_Header], required: Sequence[str]) -> _Header:
    """Return the first of `candidates` that has all required columns, or raise an error about the closest one."""

    def get_rank(header: _Header) -> tuple[int, ...]:
        name_count = sum(map(bool, header.cells))
        is_title = name_count == 1  # a title may be the name of the one required column
        return len(header.missing_columns), is_title, header.index, -name_count

    header = min(candidates, key=get_rank, default=_Header([], [], list(required), 0, ""))
    location = f"{path}, line {header.index + 1}"
    if header.missing_columns:
        actual_names = format_items(repr(name[:40]) for name in header.cells) or "nothing"
        raise InputFileError(
            f"{location}: the header lacks {format_items(header.missing_columns)}. A row above the data must name the "
            f"columns {', '.join(required)}; this one has: {actual_names}."
        )
    duplicate_columns = sorted(name for name, count in Counter(header.columns).items() if name and count > 1)
    if duplicate_columns:
        raise InputFileError(f"{location}: the column {format_items(duplicate_columns)} appears twice. Remove one.")
    return header


def resolve_aliases(columns: list[str], aliases: ColumnAliases) -> list[str]:
    """Return `columns`, with the most preferred alias of each absent standard name replaced by that name."""
    for name, alternatives in aliases.items():
        present_name = next((candidate for candidate in (name, *alternatives) if candidate in columns), name)
        columns = [name if column == present_name else column for column in columns]
    return columns


def read_json_lines(path: Path) -> Iterator[tuple[int, dict[str, str | None]]]:
    """Yield each object's line number, and its scalar values as strings by lower-case key.

    Nested values are dropped. Null, NaN and infinity become None.

    Raises:
        InputFileError: If a non-blank line is not one JSON object.
    """
    decode = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None).decode
    for line_number, line in enumerate(read_lines(path, max_megabytes=MAX_TABLE_MEGABYTES), 1):
        if not line.strip():
            continue
        try:
            items = decode(line).items()
        except (ValueError, AttributeError, RecursionError):
            raise InputFileError(
                f"{path}, line {line_number}: this is not one JSON object. Write one on each line."
            ) from None
        scalars = ((key, value) for key, value in items if not isinstance(value, list | dict))
        yield line_number, {key.lower(): None if value is None else str(value).strip() for key, value in scalars}


def format_csv(columns: Sequence[str], rows: Iterable[Iterable[object]]) -> str:
    """Return CSV text in which an apostrophe escapes any string that a spreadsheet would evaluate as a formula."""
    output = io.StringIO()
    writer = csv.writer(output)
    writer.writerow(columns)
    for row in rows:
        writer.writerow(f"'{cell}" if isinstance(cell, str) and _FORMULA_PATTERN.match(cell) else cell for cell in row)
    return output.getvalue()


def unescape_formula(cell: str) -> str:
    """Remove the apostrophe with which `format_csv` escaped `cell`, if it did."""
    return re.sub(ESCAPED_FORMULA_PATTERN, r"\1", cell) if cell.startswith("'") else cell


def _iter_data_rows(path: Path, rows: NumberedRows, header: _Header) -> NumberedRows:
    """Skip the repeated headers of concatenated tables, and reject spreadsheet error values."""
    header_names = [name.lower() for name in header.cells]
    distinct_names = {name for name in header_names if name}
    min_matching_names = max(2, len(distinct_names) - 1)
    for line_number, cells in rows:
        if (
            cells[0].lower() in header_names
            and len(distinct_names.intersection(map(str.lower, cells))) >= min_matching_names
        ):
            if [cell.lower() for cell in cells] != header_names:
                raise InputFileError(
                    f"{path}, line {line_number}: this is another header, which differs from the first. Give the "
                    "tables the same columns in the same order before concatenating them."
                )
        elif not _SPREADSHEET_ERRORS.isdisjoint(cells):
            error_value = min(_SPREADSHEET_ERRORS.intersection(cells))
            raise InputFileError(
                f"{path}, line {line_number}: {error_value} is a spreadsheet error value. "
                "Correct the cell, or empty it."
            )
        else:
            yield line_number, cells


def _normalize_row_widths(
    path: Path, rows: NumberedRows, width: int, unnamed_indices: Sequence[int], delimiter: str
) -> NumberedRows:
    """Pad or trim each row to `width` cells. Surplus cells must be empty, and equally many in every row."""

    def create_error(line_number: int) -> InputFileError:
        return InputFileError(
            f"{path}, line {line_number}: the row has more cells than the header names. "
            f"Put a text that contains {delimiter!r} in double quotes."
        )

    first_line_by_width: dict[int, int] = {}
    for line_number, cells in rows:
        if len(cells) < width:
            cells += [""] * (width - len(cells))
        first_line_by_width.setdefault(len(cells), line_number)
        if len(first_line_by_width) > 1:
            raise create_error(first_line_by_width[max(first_line_by_width)])
        if any(cells[width:]) or (unnamed_indices and any(cells[index] for index in unnamed_indices)):
            raise create_error(line_number)
        del cells[width:]
        yield line_number, cells
