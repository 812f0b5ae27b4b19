"""Running audiomentations transforms by name, reproducibly. The library takes a second to import, so that is lazy."""

import inspect
import json
import math
import random
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

from dyssweep.audio.io import SAMPLE_RATE, Samples, decode_mono, read_source_audio
from dyssweep.audio.source import AudioSource
from dyssweep.common.formatting import suggest_choice
from dyssweep.errors import DyssweepError

PATH_ARGUMENTS = ("sounds_path", "ir_path")
"""The transform arguments that name audio files or directories."""
MIN_REPRODUCIBLE_RATE = 0.5
"""Below this rate, time stretching uses random phases that cannot be seeded."""
AudioPaths = str | list[str]

_DEFAULT_ARGUMENTS = {"TimeStretch": {"leave_length_unchanged": False}}  # the library's default crops slowed speech
_BOOLEAN_WORDS = {"true": True, "yes": True, "false": False, "no": False}
_uses_placeholder_audio = ContextVar("uses_placeholder_audio", default=False)


@cache
def list_transform_names() -> tuple[str, ...]:
    """Return the class names of the waveform transforms, except `Lambda`, whose argument is a Python function."""
    import audiomentations
    from audiomentations.core.transforms_interface import BaseWaveformTransform

    classes = inspect.getmembers(audiomentations, inspect.isclass)
    return tuple(name for name, cls in classes if issubclass(cls, BaseWaveformTransform) and name != "Lambda")


def list_argument_names(name: str) -> list[str]:
    """Return the constructor parameters of the transform `name`, except the probability `p`."""
    import audiomentations

    parameters = inspect.signature(getattr(audiomentations, name)).parameters
    return [parameter for parameter in parameters if parameter != "p"]


def find_audio_files(paths: AudioPaths) -> list[Path]:
    """Return the audio files at or below `paths`, sorted, because the library's order depends on the file system.

    The `._` files in which macOS stores another file's metadata are skipped.
    """
    from audiomentations.core.utils import find_audio_files_in_paths

    return sorted(path for path in find_audio_files_in_paths(paths) if not path.name.startswith("._"))


def convert_audio_file(path: Path) -> bytes | None:
    """Return `path` in a format that libsndfile decodes, for a machine without FFmpeg, or None if it already is.

    Raises:
        InvalidUtteranceError: If the file is empty or is not audio, or needs converting and is too long.
        DependencyError: If it needs FFmpeg, which is not installed.
    """
    with suppress(soundfile.LibsndfileError), soundfile.SoundFile(path) as file:
        if file.frames:
            return None
    content = read_source_audio(AudioSource(path)).content
    decode_mono(content, path)
    return content


def apply_transform(name: str, arguments: Mapping[str, Any], samples: Samples, rng: np.random.Generator) -> Samples:
    """Apply a transform with probability 1. The result depends only on the arguments, in any process.

    Args:
        name: The transform's class name.
        arguments: The arguments of its constructor.
        samples: Mono audio at `SAMPLE_RATE`, which is not modified.
        rng: The generator from which the transform's seed is drawn.
    """
    import audiomentations

    file_arguments = {key: find_audio_files(value) for key, value in arguments.items() if key in PATH_ARGUMENTS}
    all_arguments = {**_DEFAULT_ARGUMENTS.get(name, {}), **arguments, **file_arguments, "p": 1}
    with _seed_global_generators(int(rng.integers(2**32))):
        transform = getattr(audiomentations, name)(**all_arguments)
        return np.ascontiguousarray(transform(samples.copy(), SAMPLE_RATE), np.float32)


def validate_arguments(name: str, raw_arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Convert a transform's arguments from strings to numbers and booleans, and verify them with a test run.

    Args:
        name: The transform's class name.
        raw_arguments: The arguments as the sweep file's loader read them.

    Raises:
        ValueError: If the transform is unsupported, rejects the arguments, or is not reproducible with them.
    """
    if name == "Resample":
        raise ValueError(
            "the model accepts only 16 kHz audio. Use 'speed' to change the rate, or LowPassFilter to narrow the band"
        )
    valid_names = list_argument_names(name)
    unknown_names = sorted(raw_arguments.keys() - set(valid_names))
    if unknown_names:
        suggestion = suggest_choice(unknown_names[0], [*valid_names, "copies", "probability"])
        raise ValueError(f"it has no argument '{unknown_names[0]}'. {suggestion}")

    use_placeholder = _uses_placeholder_audio.get()
    arguments = dict(raw_arguments)
    for key, value in raw_arguments.items():
        if key not in PATH_ARGUMENTS:
            arguments[key] = _parse_value(value)
        elif not use_placeholder:
            _validate_audio_paths(key, value)
    _validate_by_running(name, json.dumps(arguments, sort_keys=True), use_placeholder)
    return arguments


@contextmanager
def use_placeholder_audio() -> Iterator[None]:
    """Make `validate_arguments` substitute generated noise for audio paths, which a cluster's head does not have."""
    token = _uses_placeholder_audio.set(True)
    try:
        yield
    finally:
        _uses_placeholder_audio.reset(token)


def _parse_value(value: Any) -> Any:
    """Convert a string that spells a finite number or a boolean, recursing into lists."""
    if isinstance(value, list):
        return [_parse_value(item) for item in value]
    if not isinstance(value, str):
        return value
    for number_type in (int, float):
        with suppress(ValueError, OverflowError):
            number = number_type(value)
            if math.isfinite(number):
                return number
    return _BOOLEAN_WORDS.get(value.lower(), value)


def _validate_audio_paths(key: str, value: Any) -> None:
    paths = value if isinstance(value, list) else [value]
    if not all(isinstance(path, str) for path in paths):
        raise ValueError(f"{key}: give a directory, a file or a list of them")
    files = find_audio_files(value)
    if not files or not all(file.is_file() for file in files):
        raise ValueError(f"{key}: there is no audio at {value}. Check the path")
    for file in files:
        status = file.stat()
        try:
            _validate_audio_file(file, status.st_size, status.st_mtime_ns)
        except DyssweepError as error:
            raise ValueError(f"{key}: {str(error).rstrip('.')}") from None


@cache
def _validate_audio_file(path: Path, size: int, modification_time_ns: int) -> None:
    """The arms of a grid name the same files, so success is cached for each `size` and `modification_time_ns`."""
    convert_audio_file(path)


@cache
def _validate_by_running(name: str, arguments_json: str, use_placeholder: bool) -> None:
    """Run the transform twice on noise with one seed. The arguments are JSON so that success can be cached."""
    arguments = json.loads(arguments_json)
    noise = np.random.default_rng(0).uniform(-0.3, 0.3, SAMPLE_RATE).astype(np.float32)
    try:
        with warnings.catch_warnings(action="ignore"), tempfile.TemporaryDirectory() as placeholder_directory:
            if use_placeholder:
                soundfile.write(Path(placeholder_directory, "noise.wav"), noise, SAMPLE_RATE)
                for key in arguments.keys() & set(PATH_ARGUMENTS):
                    arguments[key] = placeholder_directory
            first_output = apply_transform(name, arguments, noise, np.random.default_rng(0))
            second_output = apply_transform(name, arguments, noise, np.random.default_rng(0))
    except ImportError as error:
        raise ValueError(f"it needs the package {error.name or error}. Install that") from None
    except Exception as error:  # the library validates its arguments with assertions, or not at all
        raise ValueError(f"audiomentations rejects these arguments ({error!r}). Correct them") from None
    is_rate_too_low = name == "TimeStretch" and arguments.get("min_rate", 1) < MIN_REPRODUCIBLE_RATE
    if is_rate_too_low or not np.array_equal(first_output, second_output):
        raise ValueError("with these arguments it is not reproducible from a seed. Use less extreme values")


@contextmanager
def _seed_global_generators(seed: int) -> Iterator[None]:
    """Seed Python's and NumPy's global generators, which the library uses, and restore their states on exit."""
    python_state = random.getstate()
    numpy_state = np.random.get_state()
    random.seed(seed)
    np.random.seed(seed)
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
