"""Decoding, with the FFmpeg program, the audio that libsndfile cannot decode or would decode incompletely."""

import io
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import BinaryIO

import soundfile

from dyssweep.audio.source import AudioSource, Seconds
from dyssweep.errors import DependencyError, InvalidUtteranceError

# FFmpeg's probe chooses among these demuxers. Unrestricted, it would follow a playlist to other files.
_PROBED_DEMUXERS = ("mp4", "matroska", "asf", "amr", "aac", "mp3", "caf", "nistsphere")
_PROBED_SUFFIXES = frozenset(
    (".m4a", ".mp4", ".mov", ".3gp", ".webm", ".mka", ".mkv", ".wma", ".amr", ".aac", ".mp3", ".caf")
)
_SF_ERR_MALFORMED_FILE = 3  # libsndfile supports the format, so another decoder could only hide the damage
_SF_COUNT_MAX = 2**63 - 1  # libsndfile's frame count for a stream of unknown length
_SIGNATURE_BYTES = 1024


def select_demuxers(file: BinaryIO) -> Sequence[str]:
    """Return the FFmpeg demuxers that may be used for `file`, or none if libsndfile should decode it.

    The file's position must be 0, and is restored.
    """
    try:
        if not file.read(1):  # `decode_mono` reports an empty file
            return ()
        file.seek(0)
        with soundfile.SoundFile(file) as decoder:
            if decoder.format == "MP3":  # MPEG audio whose length `mp3.find_stream` did not establish
                return ("mp3",)
            if decoder.format == "FLAC" and decoder.frames == _SF_COUNT_MAX:
                return ("flac",)
            if decoder.format == "CAF" and decoder.subtype.startswith("ALAC"):
                return ("caf",)
            return ()
    except soundfile.LibsndfileError as error:
        return () if error.code == _SF_ERR_MALFORMED_FILE else _PROBED_DEMUXERS
    finally:
        file.seek(0)


def convert_to_au(file: BinaryIO, demuxers: Sequence[str], source: AudioSource, max_seconds: Seconds) -> bytes:
    """Decode `source` to a floating-point AU file, preserving its sample rate and channels.

    Args:
        file: The open audio of `source`, at position 0.
        demuxers: The result of `select_demuxers`. If there are several, FFmpeg probes the container.
        source: The file, and the segment of it, to decode.
        max_seconds: The duration after which decoding stops.

    Raises:
        InvalidUtteranceError: If FFmpeg reports any error, as it does for a truncated file.
        DependencyError: If FFmpeg is not installed.
    """
    is_format_known = len(demuxers) == 1
    _require_ffmpeg(file, source, is_format_known)
    input_options = ["-f", demuxers[0]] if is_format_known else ["-format_whitelist", ",".join(demuxers)]
    if source.offset:
        input_options += ["-ss", f"{source.offset:f}"]
    seconds = max_seconds if source.duration is None else min(max_seconds, source.duration)
    with _get_input_path(file, source) as input_path:
        command = ["ffmpeg", "-nostdin", "-v", "error", "-xerror", "-protocol_whitelist", "file"]
        command += [*input_options, "-i", f"file:{input_path}"]
        command += ["-t", f"{seconds:f}", "-map", "0:a:0", "-map_metadata", "-1", "-c:a", "pcm_f32be", "-f", "au", "-"]
        process = subprocess.run(command, capture_output=True)
    if process.returncode or process.stderr:
        cause = _extract_cause(process, input_path)
        raise InvalidUtteranceError(
            "unreadable audio", f"{source} cannot be read as audio: {cause}. Check that it is a complete audio file."
        )
    return process.stdout


def _extract_cause(process: subprocess.CompletedProcess[bytes], input_path: str) -> str:
    """Return the first message that FFmpeg logged, without the name of the decoder or the file."""
    for line in process.stderr.decode(errors="replace").splitlines():
        message = re.sub(r"^\[.*?\] ", "", line).removeprefix(f"file:{input_path}: ").strip(" .")
        if message:
            return message
    return f"FFmpeg stopped at data that it could not decode (exit status {process.returncode})"


def _require_ffmpeg(file: BinaryIO, source: AudioSource, is_format_known: bool) -> None:
    if shutil.which("ffmpeg"):
        return
    if is_format_known or _has_probed_signature(file):
        # Excluding the utterance would make a sweep's data depend on what is installed.
        raise DependencyError(f"{source} can only be decoded by FFmpeg. Install ffmpeg.")
    raise InvalidUtteranceError(
        "unreadable audio",
        f"{source} cannot be read as audio. Check that it is a complete audio file. If it is, install ffmpeg.",
    )


def _has_probed_signature(file: BinaryIO) -> bool:
    """Return whether `file` starts like a probed container. Suffixes mislead: browsers often save WebM as `.wav`."""
    import puremagic

    header = file.read(_SIGNATURE_BYTES)
    if header.startswith(b"NIST_1A"):  # SPHERE, which puremagic does not know
        return True
    try:
        return any(match.extension in _PROBED_SUFFIXES for match in puremagic.magic_string(header))
    except puremagic.PureError:
        return False


@contextmanager
def _get_input_path(file: BinaryIO, source: AudioSource) -> Iterator[str]:
    """Yield a path from which FFmpeg can read `file`. One in memory is copied, since MP4 input must be seekable."""
    if not isinstance(file, io.BytesIO):
        yield str(source.path)
        return
    with tempfile.NamedTemporaryFile(buffering=0) as temporary_file:
        temporary_file.write(file.read())
        yield temporary_file.name
