"""Text files with an utterance id on each line, as used by Kaldi and sclite."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from dyssweep.common.files import read_lines
from dyssweep.common.tables import MAX_TABLE_MEGABYTES
from dyssweep.errors import InputFileError

_SCLITE_COMMENT_PREFIX = ";;"


class IdLine(NamedTuple):
    """A line of an id file: its line number, and its content without the id."""

    number: int
    value: str


def read_id_file(path: Path) -> dict[str, IdLine]:
    """Return the lines of a file by id, where the id is each line's first field.

    Raises:
        InputFileError: If the file is unreadable or empty, or repeats an id.
    """
    entries = {line_number: split_first_field(line) for line_number, line in read_content_lines(path).items()}
    return index_by_id(path, entries)


def read_content_lines(path: Path) -> dict[int, str]:
    """Return the stripped lines by line number, without blank lines and sclite comments.

    Raises:
        InputFileError: If the file is unreadable or has no other lines.
    """
    content_lines = {}
    for line_number, line in enumerate(read_lines(path, max_megabytes=MAX_TABLE_MEGABYTES), 1):
        content = line.strip()
        if content and not content.startswith(_SCLITE_COMMENT_PREFIX):
            content_lines[line_number] = content
    if not content_lines:
        raise InputFileError(f"{path} lists no utterances. Check that it is the right file.")
    return content_lines


def split_first_field(text: str) -> tuple[str, str]:
    """Return the first whitespace-separated field of the non-blank `text`, and the remainder, which may be empty."""
    first_field, *remainder = text.split(maxsplit=1)
    return first_field, "".join(remainder)


def index_by_id(path: Path, entries: Mapping[int, tuple[str, str]]) -> dict[str, IdLine]:
    """Index the lines of a file by id.

    Args:
        path: The file, for the error message.
        entries: The id and the value on each line, by line number.

    Raises:
        InputFileError: If an id is repeated.
    """
    lines_by_id: dict[str, IdLine] = {}
    for line_number, (line_id, value) in entries.items():
        if line_id in lines_by_id:
            raise InputFileError(
                f"{path}, line {line_number}: the id '{line_id}' is already listed. Give each line a unique id."
            )
        lines_by_id[line_id] = IdLine(line_number, value)
    return lines_by_id
