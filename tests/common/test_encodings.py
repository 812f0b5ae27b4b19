"""Decoding text files."""

import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dyssweep.common.files import iter_lines, read_text


def read_bytes_as_text(tmp_path, content):
    (tmp_path / "file.txt").write_bytes(content)
    return read_text(tmp_path / "file.txt", max_megabytes=1)


@pytest.mark.parametrize(
    "text", ["", "é", "水", "ID3-001 café", "a\x1b[0m", "+AGE-", "~{hi~}", '<meta charset="windows-1252">naïve', "ʃəp"]
)
def test_utf_8_is_never_mistaken_for_another_encoding(tmp_path, caplog, text):
    assert read_bytes_as_text(tmp_path, text.encode()) == text
    assert not caplog.records


@pytest.mark.parametrize(
    "text", ["café", "I\u2019m", "naïve", "£5", "Müller", "não há pão", "hyvää päivää", "«\xa0été\xa0…\xa0»"]
)
@pytest.mark.parametrize("ascii_row_count", [0, 20_000])
def test_cp1252_is_read_from_one_word_anywhere_in_the_file(tmp_path, text, ascii_row_count):
    text = "a.wav,ann,open the door\n" * ascii_row_count + f"{text}\n"
    assert read_bytes_as_text(tmp_path, text.encode("cp1252")) == text


def test_misread_code_page_is_shown_on_standard_error_without_logging_configuration(tmp_path):
    (tmp_path / "a.txt").write_bytes("Proszę o wodę".encode("cp1250"))
    code = "import pathlib, dyssweep.common.files as f; f.read_text(pathlib.Path('a.txt'), max_megabytes=1)"
    process = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, encoding="utf-8")
    assert "Read a.txt as cp1252, which gives 'Proszê', 'wodê'" in process.stderr


@given(st.text("a\n\r\x0b\u2028", max_size=10))
def test_lines_end_only_at_line_feeds(text):
    text = (text + "b" * 30_000) * 5
    *terminated_lines, last_line = text.split("\n")
    assert list(iter_lines(text)) == [*(f"{line}\n" for line in terminated_lines), last_line]
