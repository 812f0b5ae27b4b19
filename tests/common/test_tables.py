"""Delimiter detection, and the escaping of spreadsheet formulas."""

import csv
import io
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dyssweep.common.tables import ESCAPED_FORMULA_PATTERN, format_csv, read_table_cells, read_table_rows


@pytest.mark.parametrize(
    ("header", "expected_columns"),
    [
        ("text", ["text"]),
        ('"text";"speaker"', ["text", "speaker"]),
        ("text;speaker;age, years", ["text", "speaker", "age, years"]),
        ("text,speaker,age; years", ["text", "speaker", "age; years"]),
        ("text\tspeaker\tage, years", ["text", "speaker", "age, years"]),
        ("text;speaker;answer, 'yes'", ["text", "speaker", "answer, 'yes'"]),
        ('text;"mild, moderate, severe"', ["text", "mild, moderate, severe"]),
    ],
)
def test_delimiter_is_detected_when_column_names_contain_other_delimiters(tmp_path, header, expected_columns):
    path = tmp_path / "table.csv"
    path.write_text(f"{header}\n")
    columns, _ = read_table_cells(path, required=["text"])
    assert columns == expected_columns


@given(st.text("=+-@'\t\r\n\", a1"))
def test_formula_escaping_is_reversible_and_applies_only_to_strings(text):
    content = format_csv(["text", "delta"], [[text, -0.5]])
    _, [text_cell, number_cell] = csv.reader(io.StringIO(content, newline=""))
    assert not text_cell.startswith(("=", "+", "-", "@", "\t", "\r"))
    assert re.sub(ESCAPED_FORMULA_PATTERN, r"\1", text_cell) == text
    assert number_cell == "-0.5"


@pytest.mark.parametrize("delimiter", [";", "\t"])
def test_quote_inside_column_name_does_not_change_delimiter(tmp_path, delimiter):
    path = tmp_path / "manifest.csv"
    path.write_text('audio|text|note, "draft"\na.wav|hello|none\n'.replace("|", delimiter))
    [(_, row)] = read_table_rows(path, ["audio", "text"])
    assert (row["audio"], row["text"]) == ("a.wav", "hello")


def read_texts(path, content):
    path.write_text(content)
    return [(row["text"], row["age"]) for _, row in read_table_rows(path, ["audio", "text"])]


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_properly_quoted_cells_are_unquoted(tmp_path, delimiter, quoting):
    texts = ['"Stop," she said', "one\ntwo, three, four", "one\ntwo,three,four;five;six", "a\tb", '"', "plain"]
    output = io.StringIO()
    rows = [[f"{index}.wav", text, "70"] for index, text in enumerate(texts)]
    csv.writer(output, delimiter=delimiter, quoting=quoting).writerows([["audio", "text", "age"], *rows])
    assert read_texts(tmp_path / "table.txt", output.getvalue()) == [(text, "70") for text in texts]


@pytest.mark.parametrize(
    "rows",
    [
        [("one", "70"), ('"two', "70")],
        [('"one', "70"), ("two", "70")],
        [('"one', "70"), ('two"', "70")],
        [('"one', '70"'), ("two", "70")],
        [('"Stop," she said', "70"), ('"Go"', "70")],
    ],
)
def test_quote_in_an_unquoted_tsv_is_text(tmp_path, rows):
    lines = [f"{index}.wav\t{text}\t{age}\n" for index, (text, age) in enumerate(rows)]
    assert read_texts(tmp_path / "table.tsv", "audio\ttext\tage\n" + "".join(lines)) == rows


@pytest.mark.parametrize("title", ["Patient,ann", "Speaker:,ann,June"])
def test_title_that_names_the_speaker_is_not_data(tmp_path, title):
    path = tmp_path / "manifest.csv"
    path.write_text(f"{title}\naudio,speaker,text\na.wav,ann,yes\n")
    assert list(read_table_rows(path, ("audio", "text"))) == [(3, {"audio": "a.wav", "speaker": "ann", "text": "yes"})]
