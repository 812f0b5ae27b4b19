"""Reading a vocabulary, and describing how much of a test set it holds."""

import pytest

from dyssweep.config.vocabulary import describe_vocabulary_coverage, read_vocabulary
from dyssweep.engine.decode_options import DecodeOptions
from dyssweep.errors import InputFileError


def test_entries_are_sorted_distinct_and_composed(tmp_path):
    path = tmp_path / "words.txt"
    path.write_bytes("\ufeffyes,  please \r\n\r\ncafe\u0301\r\n1,000\r\ncafé\t\r\n".encode())
    assert read_vocabulary(path) == ("1,000", "café", "yes, please")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("\n \n", "has no entries"),
        ("water\t12\n", "line 1: the line has several tab-separated columns"),
        ("tea\nwater,12\n", "line 2: 'water,12' looks like a row of a table"),
        ("tea\n---\n", "line 2: '---' has no letter or digit"),
        ("a " * 300, "over 400 characters"),
        ("\n".join(map(str, range(20_001))), "20,001 entries"),
        ("word\n" * 200_001, "over the limit of 1 MB"),
    ],
    ids=range(7),
)
def test_an_invalid_file_raises_error(tmp_path, content, message):
    path = tmp_path / "words.txt"
    path.write_text(content)
    with pytest.raises(InputFileError, match=message):
        read_vocabulary(path)


@pytest.mark.parametrize(("mode", "covered_count", "is_closed"), [("bias", 3, True), ("phrases", 1, False)])
def test_coverage_counts_the_recordings_that_the_mode_can_write(mode, covered_count, is_closed):
    options = DecodeOptions(vocabulary=("Room 2", "go to", "go"), vocabulary_mode=mode)
    texts = ["ROOM TWO.", "Go to room two", "Go to room two", "to room two"]
    description = describe_vocabulary_coverage(options, texts, "en")
    assert f"{covered_count} of 4 test recordings" in description
    assert ("closed vocabulary" in description) == is_closed
