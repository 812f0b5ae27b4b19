"""Reading the sheets of Excel and OpenDocument workbooks as text."""

import datetime
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from dyssweep.common.files import BYTES_PER_MEGABYTE
from dyssweep.errors import InputFileError

if TYPE_CHECKING:
    from python_calamine import CalamineSheet

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")

_MAX_EXPANDED_MEGABYTES = 1000
_MAX_SHEET_CELLS = 30_000_000


class DateText(str):
    """A date or a time in ISO format. The text that was typed into its cell is not stored in the workbook."""


def read_sheets(path: Path) -> dict[str, "CalamineSheet"]:
    """Return the visible worksheets that are not empty, by name.

    Raises:
        InputFileError: If the file is not a readable workbook, or is over a size limit.
    """
    from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    with _translate_workbook_errors(path):
        if _get_expanded_size(path) > _MAX_EXPANDED_MEGABYTES * BYTES_PER_MEGABYTE:
            raise InputFileError(
                f"{path} expands to over the limit of {_MAX_EXPANDED_MEGABYTES} MB. Save its table as CSV."
            )
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as workbook:
            sheets = [
                workbook.get_sheet_by_name(sheet.name, load_merged_cells=_supports_merged_cells(path))
                for sheet in workbook.sheets_metadata
                if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
            ]
    for sheet in sheets:
        if sheet.height * sheet.width > _MAX_SHEET_CELLS:
            raise InputFileError(
                f"{path}: the sheet '{sheet.name}' spans {sheet.height:,} rows and {sheet.width:,} columns, and the "
                f"limit is {_MAX_SHEET_CELLS:,} cells. Delete any cells outside its table."
            )
    return {sheet.name: sheet for sheet in sheets if sheet.height}


def iter_sheet_rows(path: Path, sheet: "CalamineSheet") -> Iterator[list[str]]:
    """Yield the rows of `sheet`, from its first. A cell that is merged across rows gives its value to each of them."""
    first_column = sheet.start[1] if sheet.start else 0  # the rows omit leading empty columns
    merged_columns_by_row: dict[int, list[int]] = {}
    if _supports_merged_cells(path):
        for (top, left), (bottom, _) in sheet.merged_cell_ranges:
            if 0 <= left - first_column < sheet.width:
                for row_index in range(top + 1, bottom + 1):
                    merged_columns_by_row.setdefault(row_index, []).append(left - first_column)

    previous_cells: list[str] = []
    rows: Iterator[Sequence[object]] = sheet.iter_rows(preserve_errors=True)
    for row_index, values in enumerate(rows):
        cells = [value.strip() if type(value) is str else _format_cell(value) for value in values]
        for column_index in merged_columns_by_row.get(row_index, ()):
            cells[column_index] = previous_cells[column_index]
        previous_cells = cells.copy()
        yield cells


def _format_cell(value: object) -> str:
    """Return a value that is not a string as a spreadsheet displays it by default, such as 7 for 7.0."""
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() else f"{value:.15g}"
    if isinstance(value, datetime.date | datetime.time | datetime.timedelta):
        return DateText(value)
    return str(getattr(value, "value", value))  # an error cell's `value` is its text, such as #N/A


def _supports_merged_cells(path: Path) -> bool:
    return path.suffix.lower() != ".ods"


def _get_expanded_size(path: Path) -> int:
    if not zipfile.is_zipfile(path):
        return path.stat().st_size
    with zipfile.ZipFile(path) as archive:
        return sum(member.file_size for member in archive.infolist())


@contextmanager
def _translate_workbook_errors(path: Path) -> Iterator[None]:
    from python_calamine import CalamineError

    try:
        yield
    except OSError as error:
        raise InputFileError(f"Cannot read {path}: {error.strerror or error}. Check the path.") from None
    except (CalamineError, zipfile.BadZipFile) as error:
        raise InputFileError(
            f"{path} is not a readable workbook ({error}). Save it again, without a password, or save it as CSV."
        ) from None
