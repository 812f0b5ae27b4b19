"""Reading a table from a workbook."""

import datetime
import zipfile

import pytest
from support.workbooks import write_workbook

from dyssweep.common import workbooks
from dyssweep.common.tables import read_table_rows
from dyssweep.errors import InputFileError

HEADER = ["speaker", "text"]


def read_rows(path):
    return [(row_number, *row.values()) for row_number, row in read_table_rows(path, HEADER)]


def test_values_are_read_as_displayed(tmp_path):
    rows = [[*HEADER, "session"], [7, 1999, datetime.date(2026, 5, 1)], [], ["007", 0.1 + 0.2, True], [10**15, " NA "]]
    assert read_rows(write_workbook(tmp_path / "a.xlsx", {"A": rows})) == [
        (2, "7", "1999", "2026-05-01"),
        (4, "007", "0.3", "True"),
        (5, "1000000000000000", "NA", ""),
    ]


def test_merged_cell_applies_to_each_row_of_a_table_that_is_not_in_the_corner(tmp_path):
    rows = [[], [], [None, *HEADER], [None, None, "one"], [None, None, "two"], [None, "bo", "three"]]
    path = write_workbook(tmp_path / "a.xlsx", {"A": rows}, lambda sheet: sheet.merge_range("B4:B5", "ann"))
    assert read_rows(path) == [(4, "ann", "one"), (5, "ann", "two"), (6, "bo", "three")]


def test_two_matching_sheets_are_rejected_unless_one_is_hidden(tmp_path):
    sheets = {"New": [HEADER, ["ann", "new"]], "Empty": [], "Old": [HEADER, ["ann", "old"]]}
    with pytest.raises(InputFileError, match="the sheets 'New', 'Old' each have the columns speaker, text"):
        read_rows(write_workbook(tmp_path / "a.xlsx", sheets))
    assert read_rows(write_workbook(tmp_path / "a.xlsx", sheets, lambda sheet: sheet.hide())) == [(2, "ann", "new")]


@pytest.mark.parametrize(
    ("edit_sheet", "message"),
    [
        (lambda sheet: sheet.write("B2", datetime.date(2026, 1, 2)), "line 2: .* converted 'text' to the date"),
        (lambda sheet: sheet.write_formula("B2", "=NA()", None, "#N/A"), "line 2: #N/A is a spreadsheet error"),
        (lambda sheet: sheet.write("B1", "words"), "line 1: the header lacks text"),
        (lambda sheet: sheet.write("XFD1048576", "stray"), "limit"),
    ],
)
def test_sheet_that_would_be_misread_is_rejected(tmp_path, edit_sheet, message):
    path = write_workbook(tmp_path / "a.xlsx", {"A": [HEADER, ["ann", "one"]]}, edit_sheet)
    with pytest.raises(InputFileError, match=f"a.xlsx.*{message}"):
        read_rows(path)


def test_truncated_or_missing_workbook_is_rejected(tmp_path):
    path = write_workbook(tmp_path / "a.xlsx", {"A": [HEADER]})
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(InputFileError, match="is not a readable workbook"):
        read_rows(path)
    with pytest.raises(InputFileError, match="Cannot read"):
        read_rows(tmp_path / "missing.xlsx")


def test_size_limit_applies_to_the_expanded_size(tmp_path, monkeypatch):
    monkeypatch.setattr(workbooks, "_MAX_EXPANDED_MEGABYTES", 1)
    with zipfile.ZipFile(tmp_path / "a.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/worksheets/sheet1.xml", " " * 1_000_001)
    with pytest.raises(InputFileError, match="expands to over the limit of 1 MB"):
        read_rows(tmp_path / "a.xlsx")
