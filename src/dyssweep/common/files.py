"""Reading text files within size limits, and writing files and directories atomically."""

import io
import logging
import os
import re
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

from cachetools import LRUCache, cached

from dyssweep.errors import InputFileError, OutputExistsError, format_parameter

logger = logging.getLogger(__name__)

BYTES_PER_MEGABYTE = 1_000_000

_UTF_8_ENCODINGS = ("ascii", "utf-8", "utf-8-sig")
# With any other code page among the candidates, short cp1252 files are often misread.
_ENCODINGS = (*_UTF_8_ENCODINGS, "utf-16", "utf-16-le", "utf-16-be", "cp1252")
_NON_ASCII_WORD_PATTERN = re.compile(r"(?<![A-Za-z])[A-Za-z]{0,20}+[^\x00-\x7f]\w{0,20}")
_MAX_EXAMPLE_WORDS = 5
_LINE_BLOCK_CHARACTERS = 100_000


def read_text(path: Path, *, max_megabytes: int, line_megabytes: int = 10) -> str:
    """Return the contents of a text file, with Unix line endings and without byte order marks.

    An encoding other than UTF-8 is logged as a warning, which Python prints to standard error by default.

    Args:
        path: The file to read.
        max_megabytes: The largest file that is accepted.
        line_megabytes: The file is read in blocks of this size, each of which must contain a line break.

    Raises:
        InputFileError: If the file is unreadable, over a limit, not text, or ends in NUL bytes.
    """
    text = _decode_text(path, _read_bytes(path, max_megabytes, line_megabytes))
    if text.endswith("\0"):
        raise InputFileError(f"{path} ends in zero bytes, as an unfinished copy does. Copy it again.")
    # Concatenated files have a byte order mark at each boundary.
    return io.IncrementalNewlineDecoder(None, translate=True).decode(text.replace("\ufeff", ""), final=True)


def read_lines(path: Path, *, max_megabytes: int) -> Iterator[str]:
    """Return the lines of a text file, with their line breaks. See `read_text`."""
    return iter_lines(read_text(path, max_megabytes=max_megabytes))


def iter_lines(text: str) -> Iterator[str]:
    """Split `text` lazily after each line feed, and at no other character."""
    start = 0
    while start < len(text):
        # `StringIO` stores four bytes for each character, so it is given one block at a time.
        end = text.find("\n", start + _LINE_BLOCK_CHARACTERS) + 1 or len(text)
        yield from io.StringIO(text[start:end])
        start = end


def _read_bytes(path: Path, max_megabytes: int, line_megabytes: int) -> bytes:
    block_size = line_megabytes * BYTES_PER_MEGABYTE
    content = io.BytesIO()
    try:
        if path.stat().st_size > max_megabytes * BYTES_PER_MEGABYTE:
            raise InputFileError(f"{path} is over the limit of {max_megabytes} MB. Check that it is the right file.")
        with path.open("rb") as file:
            while block := file.read(block_size):
                if len(block) == block_size and b"\n" not in block and b"\r" not in block:
                    raise InputFileError(
                        f"{path} has a line over {line_megabytes} MB. Check that it is the right file."
                    )
                content.write(block)
    except OSError as error:
        raise InputFileError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    return content.getvalue()


@cached(LRUCache(4096), key=hash)  # a corpus may have thousands of prompt files, most of them repeats
def _detect_encoding(content: bytes) -> str:
    import chardet

    result = chardet.detect(content, max_bytes=len(content) + 1, include_encodings=_ENCODINGS, compat_names=False)
    return result["encoding"] or "utf-8"  # None means binary data, or text that starts like it, as "ID3" does


def _decode_text(path: Path, content: bytes) -> str:
    encoding = _detect_encoding(content)
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError as error:
        line_number = content.count(b"\n", 0, error.start) + 1
        raise InputFileError(
            f"{path}, line {line_number}: this is not text in UTF-8, UTF-16 or cp1252. Save the file as UTF-8."
        ) from None
    if encoding not in _UTF_8_ENCODINGS:
        words = dict.fromkeys(match[0] for match in islice(_NON_ASCII_WORD_PATTERN.finditer(text), _MAX_EXAMPLE_WORDS))
        examples = f", which gives {', '.join(map(repr, words))}" if words else ""
        logger.warning("Read %s as %s%s. If that is wrong, save the file as UTF-8.", path, encoding, examples)
    return text


def read_directory(path: Path) -> dict[str, bytes]:
    """Return the contents of the files directly inside `path`, by name."""
    return {file.name: file.read_bytes() for file in path.iterdir() if file.is_file()}


def is_empty_directory(path: Path) -> bool:
    """Return whether `path` is a directory with no entries."""
    return path.is_dir() and not any(path.iterdir())


def check_output_path(path: Path, is_replaceable: Callable[[Path], bool], parameter: str | None = None) -> None:
    """Refuse to overwrite a user's file or directory.

    Args:
        path: The output that is about to be written.
        is_replaceable: Called with `path` if it exists. It returns true if replacing it loses nothing, as for an empty
            directory or a file that dyssweep generated.
        parameter: The parameter that sets `path`, to name in the error.

    Raises:
        OutputExistsError: If `path` exists and is not replaceable.
    """
    if not path.exists() or is_replaceable(path):
        return
    option = f" with {format_parameter(parameter)}" if parameter else ""
    raise OutputExistsError(
        f"{path} already exists, and would be overwritten. Delete it, or choose another path{option}."
    )


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a temporary path beside `path`, which is renamed to `path` on success and deleted on failure.

    The caller creates a file or a directory there. An `OSError` with an errno is reported against `path`.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{path.name}.{os.getpid()}.draft")
    _remove_path(temporary_path)
    try:
        yield temporary_path
        temporary_path.replace(path)
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        _remove_path(temporary_path)


def remove_temporary_files(directory: Path) -> None:
    """Delete what `atomic_write` left in `directory` when its process was killed."""
    for temporary_path in directory.glob(".*.[0-9]*.draft*"):
        _remove_path(temporary_path)


def write_file(path: Path, content: str | bytes) -> None:
    """Write `content` to `path` atomically. Text is encoded as UTF-8."""
    with atomic_write(path) as temporary_path:
        append_and_sync(temporary_path, content.encode() if isinstance(content, str) else content)


def write_directory(path: Path, files: Mapping[str, bytes]) -> None:
    """Create the directory `path` atomically. `files` maps relative paths to their contents."""
    with atomic_write(path) as temporary_path:
        for name, content in files.items():
            (temporary_path / name).parent.mkdir(parents=True, exist_ok=True)
            append_and_sync(temporary_path / name, content)


def append_and_sync(path: Path, content: bytes) -> None:
    """Append `content` to `path`, and return once it is on disk."""
    with path.open("ab") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def _remove_path(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
