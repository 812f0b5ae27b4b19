"""Aligning two recordings."""

from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from dyssweep.alignment.feature_spec import FeatureKind, resolve_feature_spec
from dyssweep.alignment.features import validate_samples
from dyssweep.alignment.path import Side, align_frames, realign_with_drops
from dyssweep.alignment.result import RecordingAlignment
from dyssweep.audio.io import Samples, load_audio
from dyssweep.errors import ConfigError, format_parameter

AudioInput = Path | str | ArrayLike

_MAX_COSINE_DISTANCE = 2


def align(
    reference: AudioInput,
    sample: AudioInput,
    *,
    drop: bool = False,
    one_sided: bool = False,
    price: float | None = None,
    features: FeatureKind = "mfcc",
    model: Path | str | None = None,
    layer: int | None = None,
) -> RecordingAlignment:
    """Align two recordings of the same text.

    Args:
        reference: An audio file, or mono samples at 16 kHz. Usually a control speaker's recording.
        sample: The recording to compare with it, in either form.
        drop: Whether to use Drop-DTW, which leaves repetitions, pauses and omissions unmatched.
        one_sided: Whether to drop frames from the sample only. Requires `drop`.
        price: The cost of dropping one frame, as a cosine distance. By default it is estimated from the pair.
            Requires `drop`.
        features: `mfcc`, `whisper` or `encodec`.
        model: The hub name or directory of the Whisper or EnCodec model.
        layer: The Whisper encoder layer, from 1. The default is at three quarters of the encoder's depth.

    Raises:
        ConfigError: If an argument is invalid.
        CorpusError: If a recording is unreadable, silent, too short or too long.
        ModelError: If `model` cannot be used.
    """
    _validate_drop_options(drop, one_sided, price)
    audio: dict[Side, Samples] = {
        "reference": _load_samples(reference, "reference"),
        "sample": _load_samples(sample, "sample"),
    }
    feature_spec = resolve_feature_spec(features, model, layer)
    extractor = feature_spec.load_extractor()
    alignment = align_frames(extractor.extract_frames(audio["reference"]), extractor.extract_frames(audio["sample"]))
    if drop:
        alignment = realign_with_drops(alignment, one_sided=one_sided, price=price)
    return RecordingAlignment(
        reference=alignment.reference,
        sample=alignment.sample,
        costs=alignment.costs,
        matches=alignment.matches,
        audio=audio,
        names=_get_display_names(reference, sample),
        features=feature_spec.name,
        may_drop=drop,
    )


def _validate_drop_options(drop: bool, one_sided: bool, price: float | None) -> None:
    if not drop and (one_sided or price is not None):
        parameter = "one_sided" if one_sided else "price"
        raise ConfigError(f"{format_parameter(parameter)} applies only to Drop-DTW. Add {format_parameter('drop')}.")
    if price is not None and not 0 < price <= _MAX_COSINE_DISTANCE:
        raise ConfigError(
            f"{format_parameter('price')} is {price}, which is not a cosine distance. "
            f"Give a value above 0 and up to {_MAX_COSINE_DISTANCE}."
        )


def _load_samples(audio: AudioInput, side: Side) -> Samples:
    if isinstance(audio, Path | str):
        samples = load_audio(Path(audio))
        validate_samples(samples, audio)
        return samples
    array = np.asarray(audio)
    if array.ndim != 1 or array.dtype.kind not in "fi" or not np.isfinite(array).all():
        raise ConfigError(f"The {side} is not a file or finite mono samples. For feature frames, use dyssweep.dtw.")
    is_pcm = array.dtype in (np.int16, np.int32)
    full_scale = -np.iinfo(array.dtype).min if is_pcm else 1
    samples = (array / full_scale).astype(np.float32)
    validate_samples(samples, f"The {side}")
    return samples


def _get_display_names(reference: AudioInput, sample: AudioInput) -> dict[Side, str]:
    """Return the file names, with their parent directories if the names are equal.

    Longer paths are never shown, because they could identify a clinic or a user.
    """
    reference_path = Path(reference if isinstance(reference, Path | str) else "reference")
    sample_path = Path(sample if isinstance(sample, Path | str) else "sample")
    part_count = 2 if reference_path.name == sample_path.name else 1
    return {
        "reference": "/".join(reference_path.parts[-part_count:]),
        "sample": "/".join(sample_path.parts[-part_count:]),
    }
