"""Comparing a WAV file's header with its contents, and correcting a header that the recorder did not finalise."""

import io
import re
from typing import Any, BinaryIO, NamedTuple

_CHUNK_HEADER_BYTES = 8
_CHUNK_ID = re.compile(rb"[ -~]{4}")
_TAG_SIGNATURE = re.compile(rb"ID3[\x02-\x04]\0|TAG|APETAGEX|LYRICSBEGIN|<\?xml")
_MAX_CHUNK_SIZE = 2**32 - 1
_MAX_TRAILER_SECONDS = 0.1  # fewer unidentified bytes after the data may be padding, which would decode as a click
_MAX_ALIGNMENT_BYTES = 8
_PLACEHOLDER_SIZE_BYTES = 0x7F000000  # a file that was written to a pipe declares a size of about 2 or 4 GB
_SIZE_TOLERANCE_BYTES = 128  # some encoders include the header in the data size
_BLOCK_BYTES = 2**16


class DataChunk(NamedTuple):
    """The location and size of a WAV file's samples, in bytes.

    Attributes:
        start: The offset of the first sample.
        declared_size: The size according to the header.
        available_size: The number of bytes from `start` to the end of the file.
        byte_rate: The number of bytes in a second of audio.
        size_field: The bytes of the header that hold `declared_size`.
    """

    start: int
    declared_size: int
    available_size: int
    byte_rate: int
    size_field: slice


def find_data_chunk(file: BinaryIO) -> DataChunk | None:
    """Return the data chunk of a RIFF or RF64 file, or None if it has none. This moves the file's position."""
    file_size = file.seek(0, io.SEEK_END)
    file.seek(0)
    if not file.read(12).startswith((b"RIFF", b"RF64")):
        return None
    byte_rate = 0
    size_field = None
    while len(chunk_header := file.read(_CHUNK_HEADER_BYTES)) == _CHUNK_HEADER_BYTES:
        start = file.tell()
        if chunk_header.startswith(b"fmt "):
            byte_rate = _read_integer(file, slice(start + 8, start + 12))
        elif chunk_header.startswith(b"ds64"):
            size_field = slice(start + 8, start + 16)
        elif chunk_header.startswith(b"data"):
            size_field = size_field or slice(start - 4, start)
            return DataChunk(start, _read_integer(file, size_field), file_size - start, byte_rate, size_field)
        chunk_size = int.from_bytes(chunk_header[4:], "little")
        file.seek(start + chunk_size + chunk_size % 2)  # chunks are padded to an even size
    return None


def is_size_short(declared_size: int, actual_size: int) -> bool:
    """Return whether audio data of `actual_size` bytes lacks some of the `declared_size` bytes in its header."""
    return actual_size + _SIZE_TOLERANCE_BYTES < declared_size < _PLACEHOLDER_SIZE_BYTES


def correct_header(file: BinaryIO) -> BinaryIO:
    """Return `file`, or a view of it with the true data size if it is a WAV file whose header omits some samples.

    A recorder that is interrupted leaves a size of 0, or the size at its last update of the header.
    """
    chunk = find_data_chunk(file)
    if chunk and _has_undeclared_samples(file, chunk):
        file.seek(0)
        header = bytearray(file.read(chunk.start))
        width = chunk.size_field.stop - chunk.size_field.start
        header[chunk.size_field] = min(chunk.available_size, _MAX_CHUNK_SIZE).to_bytes(width, "little")
        file = io.BufferedReader(_HeaderOverlay(file, bytes(header)))
    file.seek(0)
    return file


def _has_undeclared_samples(file: BinaryIO, chunk: DataChunk) -> bool:
    """Return whether the bytes after the declared data are samples, rather than metadata or padding."""
    trailer_size = chunk.available_size - chunk.declared_size
    if trailer_size <= (_MAX_TRAILER_SECONDS * chunk.byte_rate if chunk.declared_size else 0):
        return False
    data_end = chunk.start + chunk.declared_size
    for padding_size in range(1 + chunk.declared_size % 2):  # some writers omit the byte that pads an odd size
        file.seek(data_end + padding_size)
        prefix = file.read(16 + _MAX_ALIGNMENT_BYTES)
        if chunk.declared_size:  # and some align the next chunk with zeros
            prefix = re.sub(rb"^\0{,%d}" % _MAX_ALIGNMENT_BYTES, b"", prefix)
        is_chunk = _CHUNK_ID.match(prefix) and int.from_bytes(prefix[4:8], "little") <= trailer_size
        if is_chunk or _TAG_SIGNATURE.match(prefix):
            return False
    file.seek(data_end)
    fill_byte = file.read(1)
    return not chunk.declared_size or any(
        block.strip(fill_byte) for block in iter(lambda: file.read(_BLOCK_BYTES), b"")
    )


def _read_integer(file: BinaryIO, field: slice) -> int:
    file.seek(field.start)
    return int.from_bytes(file.read(field.stop - field.start), "little")


class _HeaderOverlay(io.RawIOBase):
    """Reads `file` as if it started with `header`, so that reading a segment does not copy the entire file."""

    def __init__(self, file: BinaryIO, header: bytes) -> None:
        self._file = file
        self._header = header

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._file.seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        position = self._file.tell()
        header_part = self._header[position : position + len(buffer)]
        content = header_part + self._file.read(len(buffer))[len(header_part) :]
        buffer[: len(content)] = content
        return len(content)
