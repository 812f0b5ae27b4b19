"""Separating an MP3 file's frames from the tags and padding around them, which decoders report as damage."""

import io
import re
from functools import lru_cache
from typing import BinaryIO, NamedTuple

_ID3_HEADER_BYTES = 10
_PROBE_BYTES = 2**16
_MIN_RUN_FRAMES = 4  # a shorter run of valid headers can occur by chance, such as in a cover image
_FRAME_SYNC = re.compile(rb"\xff[\xe2\xe3\xf2\xf3\xfa\xfb]")  # layer III of MPEG-2.5, MPEG-2 or MPEG-1
_PADDED_FRAME_SYNC = re.compile(rb"[\0\xff\s]*" + _FRAME_SYNC.pattern)
_MPEG_1 = 3
_SAMPLE_RATES_BY_VERSION = {_MPEG_1: (44100, 48000, 32000), 2: (22050, 24000, 16000), 0: (11025, 12000, 8000)}
_MPEG_1_KILOBIT_RATES = (32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320)
_MPEG_2_KILOBIT_RATES = (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160)
# A Xing header whose flags say that it has a frame count and a stream size. Group 1 is the size in bytes.
_XING_HEADER = re.compile(rb"(?:Xing|Info)\0\0\0[\x03\x07\x0b\x0f]....(....)", re.DOTALL)
_XING_SEARCH_BYTES = 64
_XING_TOLERANCE_BYTES = 512  # some encoders omit the Xing frame from the size


class Mp3Stream(NamedTuple):
    """The audio frames of an MP3 file.

    Attributes:
        file: A file that holds the frames, without any trailing tag or padding.
        has_length: Whether a Xing header covers all the frames. Otherwise libsndfile may stop decoding too early.
        is_truncated: Whether the last frame is incomplete.
    """

    file: BinaryIO
    has_length: bool
    is_truncated: bool = False


def find_stream(file: BinaryIO) -> Mp3Stream | None:
    """Return the frames of `file`, or None if it is not an MP3 file. This moves the file's position."""
    start = _find_stream_start(file)
    if start is None:
        return None
    file.seek(start)
    xing_match = _XING_HEADER.search(file.read(_XING_SEARCH_BYTES))
    declared_size = int.from_bytes(xing_match[1]) if xing_match else 0
    file.seek(0)
    if _skip_id3_tags(file) == start and start + declared_size == file.seek(0, io.SEEK_END):
        return Mp3Stream(file, has_length=True)

    file.seek(start)
    content = file.read()
    end = 0
    while run := _find_frame_run(content, end):  # the decoder judges whatever lies between two runs
        end = run.stop
    has_length = declared_size > 0 and end <= declared_size + _XING_TOLERANCE_BYTES
    return Mp3Stream(io.BytesIO(content[:end]), has_length, is_truncated=end > len(content))


def _find_stream_start(file: BinaryIO) -> int | None:
    """Return the offset of the first frame, if only ID3 tags and padding precede it."""
    file.seek(0)
    tags_end = _skip_id3_tags(file)
    content = file.read(_PROBE_BYTES)
    while content == bytes(_PROBE_BYTES):
        content = file.read(_PROBE_BYTES)
    offset = file.tell() - len(content)
    content += file.read(_PROBE_BYTES)
    # A tag may misstate its size. Without one, frames at another offset belong to a container, such as MP4.
    if not (tags_end or _PADDED_FRAME_SYNC.match(content)):
        return None
    run = _find_frame_run(content, 0)
    return offset + run.start if run else None


def _skip_id3_tags(file: BinaryIO) -> int:
    """Move past any ID3v2 tags at the position of `file`, and return the new position."""
    position = file.tell()
    while (header := file.read(_ID3_HEADER_BYTES)).startswith(b"ID3"):
        tag_size = 0
        for byte in header[6:]:  # a big-endian integer with seven bits in each byte
            tag_size = (tag_size << 7) + byte
        position = file.seek(tag_size, io.SEEK_CUR)
    return file.seek(position)


def _find_frame_run(content: bytes, start: int) -> range | None:
    """Return the bytes of the first run of consecutive frames from `start`. The last frame may exceed `content`."""
    for sync_match in _FRAME_SYNC.finditer(content, start):
        end = sync_match.start()
        frame_count = 0
        while frame_size := _get_frame_size(content[end : end + 3]):
            end += frame_size
            frame_count += 1
        if frame_count >= _MIN_RUN_FRAMES:
            return range(sync_match.start(), end)
    return None


@lru_cache(1024)
def _get_frame_size(header: bytes) -> int:
    """Return the size in bytes of the frame that starts with the three bytes `header`, or 0 if they are invalid."""
    if len(header) < 3 or not _FRAME_SYNC.match(header):
        return 0
    version = header[1] >> 3 & 3
    bit_rate_index, sample_rate_index, padding_size = header[2] >> 4, header[2] >> 2 & 3, header[2] >> 1 & 1
    if bit_rate_index in (0, 15) or sample_rate_index == 3:
        return 0
    kilobit_rates, sample_count = (_MPEG_1_KILOBIT_RATES, 1152) if version == _MPEG_1 else (_MPEG_2_KILOBIT_RATES, 576)
    byte_rate = 125 * kilobit_rates[bit_rate_index - 1]
    return sample_count * byte_rate // _SAMPLE_RATES_BY_VERSION[version][sample_rate_index] + padding_size
