"""Expanding what `transcribe` is given into named recordings: files, directories, manifests and arrays."""

import io
import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
from numpy.typing import ArrayLike

from dyssweep.audio.io import Samples, decode_audio, read_source_audio
from dyssweep.audio.source import AUDIO_SUFFIXES, AudioSource
from dyssweep.common.tables import JSON_LINES_SUFFIXES, PARQUET_SUFFIXES
from dyssweep.common.workbooks import WORKBOOK_SUFFIXES
from dyssweep.corpus.readers.manifest import list_audio_sources
from dyssweep.errors import ConfigError, InputFileError

AudioInput = Path | str | ArrayLike
_MANIFEST_SUFFIXES = (".csv", ".tsv", ".txt", *JSON_LINES_SUFFIXES, *PARQUET_SUFFIXES, *WORKBOOK_SUFFIXES)
_MAX_CHANNEL_COUNT = 8


class NamedAudio(NamedTuple):
    """A recording's path or position, and a function that returns its mono samples at the model's sample rate."""

    name: str
    load: Callable[[], Samples]


def expand_audio_inputs(audio: AudioInput | Iterable[AudioInput], sample_rate: int) -> list[NamedAudio]:
    """Return the recordings in `audio`, in order. `sample_rate` is that of the arrays, in hertz."""
    is_single = isinstance(audio, str | os.PathLike) or (hasattr(audio, "shape") and not _holds_objects(audio))
    items = [audio] if is_single else list(audio)  # type: ignore[arg-type]
    recordings: list[NamedAudio] = []
    for index, item in enumerate(items):
        if isinstance(item, str | os.PathLike):
            recordings += _expand_path(Path(item))
        else:
            name = f"array {index}"
            recordings.append(NamedAudio(name, partial(_convert_array, item, sample_rate, name)))
    return recordings


def _holds_objects(array: object) -> bool:
    """Return whether `array` lists inputs, as a DataFrame's column of paths does, instead of samples."""
    return np.asarray(array).dtype.kind in "OU"


def _expand_path(path: Path) -> Iterator[NamedAudio]:
    if path.is_dir():
        paths = [
            file
            for file in sorted(path.rglob("*"))
            if file.suffix.lower() in AUDIO_SUFFIXES and not file.name.startswith(".") and file.is_file()
        ]
        if not paths:
            raise InputFileError(f"{path} has no file that ends in {', '.join(AUDIO_SUFFIXES)}. Name the files.")
        sources = [(str(file), AudioSource(file)) for file in paths]
    elif path.suffix.lower() in _MANIFEST_SUFFIXES:
        sources = list_audio_sources(path)
    else:
        sources = [(str(path), AudioSource(path))]
    for name, source in sources:
        yield NamedAudio(name, partial(_load_source, source))


def _load_source(source: AudioSource) -> Samples:
    return decode_audio(read_source_audio(source).content, source)


def _convert_array(array: object, sample_rate: int, name: str) -> Samples:
    """Decode the array as a float WAV file, so that it is scaled, mixed and resampled as a file would be."""
    samples = np.asarray(array)
    if samples.ndim == 2 and samples.shape[0] < samples.shape[1]:
        samples = samples.T
    has_audio_shape = samples.ndim == 1 or (samples.ndim == 2 and samples.shape[1] <= _MAX_CHANNEL_COUNT)
    if not has_audio_shape or samples.dtype.kind not in "if":
        raise ConfigError(
            f"{name} has the shape {samples.shape} and the type {samples.dtype}. Give a path, or one recording's "
            "samples as floats or signed integers. Give several recordings as a list."
        )
    buffer = io.BytesIO()
    soundfile.write(buffer, samples.astype(np.float32), sample_rate, format="WAV", subtype="FLOAT")
    return decode_audio(buffer.getvalue(), name)
