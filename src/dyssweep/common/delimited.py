"""Splitting delimited text into rows of cells."""

import csv
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Literal

from dyssweep.common.files import iter_lines
from dyssweep.errors import InputFileError

DELIMITERS = ",;\t|"

NumberedRows = Iterator[tuple[int, list[str]]]
"""Each row's line number and cells."""


def split_first_row(lines: Sequence[str], delimiter: str) -> list[str]:
    """Return the stripped cells of the row that starts at `lines[0]`. It need not be well-formed."""
    try:
        return [cell.strip() for cell in next(csv.reader(lines, delimiter=delimiter, skipinitialspace=True), [])]
    except csv.Error:  # a cell is over the csv module's size limit
        return []


def parse_rows(path: Path, text: str, delimiter: str, header_index: int) -> NumberedRows:
    """Yield the header and the non-blank rows below it, with their cells stripped.

    Args:
        path: The file, for error messages.
        text: Its contents.
        delimiter: The character between cells.
        header_index: The zero-based index of the header's line.

    Raises:
        InputFileError: If the quotes of a row are unbalanced, or the last row is truncated.
    """
    lines = islice(iter_lines(text), header_index, None)
    has_quoting = delimiter != "\t" or _is_quoted_tsv(text, header_index)
    quoting: Literal[0, 3] = csv.QUOTE_MINIMAL if has_quoting else csv.QUOTE_NONE
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True, quoting=quoting)
    unterminated_line_number = text.count("\n") + 1
    line_number = header_index + 1
    width = 0
    try:
        for row in reader:
            last_line_number = header_index + reader.line_num
            if last_line_number > line_number and width and _encloses_rows(row, delimiter, width):
                raise InputFileError(
                    f"{path}, line {line_number}: a double quote opens here and encloses the rows below. "
                    'Put that text in double quotes, and write each quote inside it twice ("").'
                )
            cells = list(map(str.strip, row))
            if any(cells):
                if last_line_number == unterminated_line_number and len(cells) < width:
                    raise InputFileError(
                        f"{path}, line {line_number}: the file ends in the middle of this row. Copy it again if it "
                        "was truncated, or else end the row with a line break."
                    )
                width = width or _get_header_width(cells)
                yield line_number, cells
            line_number = last_line_number + 1
    except csv.Error as error:
        raise InputFileError(f"{path}, line {line_number}: {error}. Check the double quotes in this row.") from None


def are_similar_rows(cells: Sequence[str], other_cells: Sequence[str]) -> bool:
    """Return whether two rows have the same value or file suffix in some column, as the rows of one table do."""
    endings = ([cell.strip().rpartition(".")[2] for cell in row] for row in (cells, other_cells))
    return any(ending and ending == other_ending for ending, other_ending in zip(*endings, strict=False))


def _get_header_width(header: Sequence[str]) -> int:
    """Return the number of cells, without trailing empty ones."""
    return max((position for position, name in enumerate(header, 1) if name), default=0)


def _is_quoted_tsv(text: str, header_index: int) -> bool:
    """Return whether the double quotes in tab-separated `text` delimit cells, as Excel, pandas and R write them.

    Other programs, and Common Voice, do not quote. A quotation mark at the start of a cell is then part of its text.
    """
    if '"' not in text:
        return False
    lines = islice(iter_lines(text), header_index, None)
    reader = csv.reader(lines, delimiter="\t", skipinitialspace=True, strict=True)
    try:
        width = _get_header_width(next(reader))
        for row in reader:
            joined_cells = "".join(row)
            encloses_cells = "\t" in joined_cells and len(row) < width
            if encloses_cells or ("\n" in joined_cells and _encloses_rows(row, "\t", width)):
                return False
    except csv.Error:
        return False
    return True


def _encloses_rows(row: Sequence[str], delimiter: str, width: int) -> bool:
    """Return whether a multi-line `row` is really several rows of `width` cells, between two stray quotes.

    Prose has commas and semicolons but no tabs, so with those delimiters the lines must also resemble one another.
    """
    first_line, *other_lines = (line.split(delimiter) for line in delimiter.join(row).split("\n"))
    return any(
        len(line) >= max(width, 2) and (delimiter == "\t" or are_similar_rows(first_line, line)) for line in other_lines
    )
