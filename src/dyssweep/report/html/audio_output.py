"""The audio files and spectrogram axes of the `augment` and `align` pages.

Each audio file is tagged with the command that generated it, so that the command can replace it without ever
overwriting a user's recording.
"""

import io
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import soundfile
from librosa.core.convert import mel_frequencies

from dyssweep.audio.io import SAMPLE_RATE, Samples
from dyssweep.common.files import check_output_path, write_file
from dyssweep.common.formatting import format_items
from dyssweep.errors import ConfigError
from dyssweep.report.html.templates import is_generated_page

_FORMAT_BY_SUFFIX = {".wav": "WAV", ".flac": "FLAC", ".ogg": "OGG"}
_WRITE_BLOCK_SIZE = SAMPLE_RATE  # libsndfile's Vorbis encoder allocates each write on the stack
_TICKS_HZ = (250, 500, 1000, 2000, 4000, 7000)


def validate_audio_suffix(path: Path) -> None:
    """Raise `ConfigError` unless `write_audio` supports the suffix of `path`."""
    if path.suffix.lower() not in _FORMAT_BY_SUFFIX:
        raise ConfigError(f"{path} must end in one of {format_items(_FORMAT_BY_SUFFIX)}. Rename it.")


def validate_output_path(path: Path, generator: str, input_paths: Iterable[Path]) -> None:
    """Refuse to overwrite anything but an empty file, or an audio file or page from the same command.

    Args:
        path: The audio file or page that is about to be written.
        generator: The command's tag, such as "dyssweep augment".
        input_paths: The command's inputs, which are never replaced, even if it generated them.

    Raises:
        OutputExistsError: If `path` exists and may not be replaced.
    """

    def is_replaceable(existing_path: Path) -> bool:
        if not existing_path.is_file():
            return False
        if any(input_path.exists() and existing_path.samefile(input_path) for input_path in input_paths):
            return False
        return (
            existing_path.stat().st_size == 0
            or _is_generated_audio(existing_path, generator)
            or is_generated_page(existing_path, generator)
        )

    check_output_path(path, is_replaceable)


def write_audio(path: Path, samples: Samples, generator: str) -> None:
    """Write mono `samples` in the format of the suffix of `path`, with `generator` as the file's comment."""
    content = io.BytesIO()
    audio_format = _FORMAT_BY_SUFFIX[path.suffix.lower()]
    with soundfile.SoundFile(content, "w", SAMPLE_RATE, channels=1, format=audio_format) as file:
        file.comment = generator
        for start in range(0, len(samples), _WRITE_BLOCK_SIZE):
            file.write(samples[start : start + _WRITE_BLOCK_SIZE])
    write_file(path, content.getvalue())


def compute_mel_ticks(bin_count: int) -> dict[str, list[float]]:
    """Return the frequency axis of a mel spectrogram: the ticks' `positions` in bins, and their `labels` in Hz."""
    center_frequencies = mel_frequencies(bin_count + 2, fmax=SAMPLE_RATE / 2)[1:-1]
    positions = np.interp(_TICKS_HZ, center_frequencies, range(bin_count)).tolist()
    return {"positions": positions, "labels": list(_TICKS_HZ)}


def _is_generated_audio(path: Path, generator: str) -> bool:
    try:
        with soundfile.SoundFile(path) as file:
            return file.comment == generator
    except soundfile.LibsndfileError:
        return False
