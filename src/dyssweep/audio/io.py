"""Reading audio files, detecting truncation, and decoding to mono samples at 16 kHz."""

import io
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
import soundfile
import soxr
from numpy.typing import NDArray

from dyssweep.audio import ffmpeg, mp3, wav
from dyssweep.audio.levels import Frames, mix_to_mono, rescale_to_unit_range
from dyssweep.audio.parquet import read_embedded_audio
from dyssweep.audio.source import AudioSource, Seconds
from dyssweep.errors import InvalidUtteranceError

SAMPLE_RATE = 16_000
WINDOW_SECONDS = 30
"""The length of Whisper's input window."""
MIN_SECONDS = 0.1

Samples = NDArray[np.float32]
EncodedAudio = bytes | NDArray[np.uint8]
"""The bytes of a file that libsndfile can decode. Ray workers share one copy of an array, but not of `bytes`."""

_MAX_MINUTES = 30
_MAX_SECONDS = 60 * _MAX_MINUTES
_MAX_READ_SECONDS = _MAX_SECONDS + 1  # just enough for `decode_mono` to detect that the audio is too long
_MAX_MEGABYTES = 2000
_MIN_PEAK_TO_PEAK = 2**-15  # one 16-bit quantisation step
_DURATION_TOLERANCE_SECONDS = 0.1
_LIBSNDFILE_TRUNCATION_LOGS = ("lacks an end-of-stream bit", "Junk after the last page")
_LOSSY_SUBTYPES = ("MPEG", "OPUS", "VORBIS")  # their decoders compute in floating point, so results vary by processor


class SourceAudio(NamedTuple):
    """The audio of an `AudioSource`, in a format that libsndfile can decode.

    Attributes:
        content: The file's bytes, or an AU file if the source is a segment or needs FFmpeg.
        is_portable: Whether `content` is the same on every machine. The output of FFmpeg or a lossy decoder is not.
    """

    content: bytes
    is_portable: bool


class DecodedAudio(NamedTuple):
    """Audio at its original sample rate.

    Attributes:
        samples: The mono samples.
        frames: The samples of each channel.
        sample_rate: The sample rate in Hz.
        is_lossy: Whether a lossy decoder computed the samples.
    """

    samples: Samples
    frames: Frames
    sample_rate: int
    is_lossy: bool


def load_audio(path: Path) -> Samples:
    """Return an entire audio file as mono samples at `SAMPLE_RATE`. See `read_source_audio` for the errors."""
    return decode_audio(read_source_audio(AudioSource(path)).content, path)


def read_source_audio(source: AudioSource) -> SourceAudio:
    """Read the audio of `source`, correcting an unfinished WAV header and ignoring the bytes around MP3 frames.

    Raises:
        InvalidUtteranceError: If the audio is missing, unreadable, truncated or too long.
        DependencyError: If the format needs FFmpeg, which is not installed.
    """
    try:
        with open_source(source) as source_file:
            file, demuxers = _prepare_decoding(source_file, source)
            if demuxers:
                audio = SourceAudio(ffmpeg.convert_to_au(file, demuxers, source, _MAX_READ_SECONDS), is_portable=False)
            elif source.offset is not None:
                audio = _extract_segment(file, source)
            else:
                return SourceAudio(_read_entire_file(file, source), is_portable=True)
        _validate_segment_duration(audio.content, source)
        return audio
    except FileNotFoundError:
        raise InvalidUtteranceError("no audio", f"There is no file {source.path}. Check the path.") from None
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise InvalidUtteranceError(
            "unreadable audio", f"Cannot read {source.path}: {cause}. Check the path."
        ) from None
    except soundfile.LibsndfileError as error:
        raise _create_unreadable_error(source, error) from None


def decode_audio(content: EncodedAudio, name: object) -> Samples:
    """Decode `content` to mono samples at `SAMPLE_RATE`. See `decode_mono` for `name` and the errors."""
    samples, _, sample_rate, _ = decode_mono(bytes(content), name)
    if sample_rate == SAMPLE_RATE:
        return samples
    return soxr.resample(samples, sample_rate, SAMPLE_RATE)


def decode_mono(content: bytes, name: object) -> DecodedAudio:
    """Decode audio to a full scale of 1 and mix its channels, without resampling.

    Args:
        content: The bytes of a file that libsndfile can decode.
        name: The path or source to name in error messages.

    Raises:
        InvalidUtteranceError: If the audio is empty, unreadable, truncated, too long or not finite.
    """
    if not content:
        raise _create_empty_error(name)
    file = io.BytesIO(content)
    try:
        with soundfile.SoundFile(file) as decoder:
            declared_frame_count = decoder.frames
            sample_rate = decoder.samplerate
            is_lossy = decoder.subtype.startswith(_LOSSY_SUBTYPES)
            if _is_truncated(decoder, file):
                raise _create_truncated_error(name)
            if declared_frame_count > _MAX_SECONDS * sample_rate:
                raise _create_too_long_error(name)
            frames = _read_frames(decoder)
    except soundfile.LibsndfileError as error:
        raise _create_unreadable_error(name, error) from None
    if len(frames) < declared_frame_count - _DURATION_TOLERANCE_SECONDS * sample_rate:
        raise _create_truncated_error(name)
    if len(frames) == 0:
        raise _create_empty_error(name)
    frames = rescale_to_unit_range(frames, name)
    return DecodedAudio(mix_to_mono(frames), frames, sample_rate, is_lossy)


def validate_audible(samples: Samples, seconds: Seconds, name: object) -> None:
    """Raise `InvalidUtteranceError`, naming `name`, if `seconds` is below `MIN_SECONDS` or `samples` are constant."""
    if seconds < MIN_SECONDS:
        raise InvalidUtteranceError("empty audio", f"{name} lasts only {seconds:.3f} s. Replace it.")
    if np.ptp(samples) < _MIN_PEAK_TO_PEAK:
        raise InvalidUtteranceError("silent audio", f"{name} is silent throughout. Replace it.")


@contextmanager
def open_source(source: AudioSource) -> Iterator[BinaryIO]:
    """Open the entire audio file of `source`, whether it is on disk or embedded in a parquet row."""
    if source.row is not None:
        yield io.BytesIO(read_embedded_audio(source))
        return
    # Reopening by descriptor hides the name, since soundfile would treat any file named *.raw as headerless PCM.
    with source.path.open("rb", buffering=0) as named_file, open(named_file.fileno(), "rb", closefd=False) as file:
        yield file


def _prepare_decoding(file: BinaryIO, source: AudioSource) -> tuple[BinaryIO, Sequence[str]]:
    """Return the file to decode, at position 0, and the FFmpeg demuxers for it, or none if libsndfile decodes it."""
    if file.read(4) in (b"RIFF", b"RF64"):
        return wav.correct_header(file), ()
    stream = mp3.find_stream(file)
    if stream is None:
        file.seek(0)
        return file, ffmpeg.select_demuxers(file)
    if stream.is_truncated and source.duration is None:
        raise _create_truncated_error(source)
    stream.file.seek(0)
    return stream.file, () if stream.has_length else ("mp3",)


def _read_entire_file(file: BinaryIO, source: AudioSource) -> bytes:
    if file.seek(0, io.SEEK_END) > _MAX_MEGABYTES * 1_000_000:
        raise _create_too_long_error(source)
    file.seek(0)
    return file.read()


def _read_frames(decoder: soundfile.SoundFile) -> Frames:
    if decoder.subtype == "PCM_16":  # the same values in one read, where libsndfile's conversion makes dozens
        return decoder.read(decoder.frames, dtype="int16", always_2d=True) * np.float32(2**-15)
    return decoder.read(decoder.frames, dtype="float32", always_2d=True)


def _extract_segment(file: BinaryIO, source: AudioSource) -> SourceAudio:
    """Encode a segment as AU, whose bytes depend only on the samples. A floating-point WAV file has a timestamp."""
    with soundfile.SoundFile(file) as decoder:
        if source.duration is None and _is_truncated(decoder, file):
            raise _create_truncated_error(source)
        sample_rate = decoder.samplerate
        start_frame = round((source.offset or 0) * sample_rate)
        decoder.seek(min(start_frame, decoder.frames))
        seconds = _MAX_READ_SECONDS if source.duration is None else min(_MAX_READ_SECONDS, source.duration)
        frames = decoder.read(round(seconds * sample_rate), dtype="float32")
        is_lossy = decoder.subtype.startswith(_LOSSY_SUBTYPES)
    output = io.BytesIO()
    soundfile.write(output, frames, sample_rate, format="AU", subtype="FLOAT")
    return SourceAudio(output.getvalue(), is_portable=not is_lossy)


def _validate_segment_duration(content: bytes, source: AudioSource) -> None:
    if not source.duration:
        return
    expected_seconds = min(source.duration, _MAX_SECONDS)
    actual_seconds = soundfile.info(io.BytesIO(content)).duration
    if actual_seconds < expected_seconds - _DURATION_TOLERANCE_SECONDS:
        raise InvalidUtteranceError(
            "truncated audio", f"{source}: the file ends before this segment does. Check its offset and duration."
        )


def _is_truncated(decoder: soundfile.SoundFile, file: BinaryIO) -> bool:
    """Return whether `file` is shorter than its header declares.

    libsndfile decodes such a file without an error, and the result would be scored against the entire transcript.
    """
    decoder_position = file.tell()
    try:
        file.seek(0)
        header = file.read(1024)
        # libsndfile's log also reports a RIFF file's sizes, but long metadata chunks can fill the log first.
        chunk = wav.find_data_chunk(file)
    finally:
        file.seek(decoder_position)
    if chunk:
        return wav.is_size_short(chunk.declared_size, chunk.available_size)

    if decoder.format == "NIST":
        count_match = re.search(rb"sample_count -i (\d+)", header)
        if count_match:
            return decoder.frames < int(count_match[1])

    log = decoder.extra_info
    size_match = re.search(r"(?:data|SSND|Data Size|riff) +: (\d+) \(should be (\d+)\)", log)
    if size_match:
        return wav.is_size_short(declared_size=int(size_match[1]), actual_size=int(size_match[2]))
    return any(entry in log for entry in _LIBSNDFILE_TRUNCATION_LOGS)


def _create_empty_error(name: object) -> InvalidUtteranceError:
    return InvalidUtteranceError("empty audio", f"{name} has no audio samples. Replace it.")


def _create_truncated_error(name: object) -> InvalidUtteranceError:
    return InvalidUtteranceError(
        "truncated audio", f"{name} is truncated: it is shorter than its header declares. Copy it again."
    )


def _create_too_long_error(name: object) -> InvalidUtteranceError:
    return InvalidUtteranceError(
        "too long", f"{name} is over the limit of {_MAX_MINUTES} minutes or {_MAX_MEGABYTES} MB. Split it."
    )


def _create_unreadable_error(name: object, error: soundfile.LibsndfileError) -> InvalidUtteranceError:
    return InvalidUtteranceError(
        "unreadable audio",
        f"{name} cannot be read as audio: {error.error_string} Check that it is a complete audio file.",
    )
