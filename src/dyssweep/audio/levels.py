"""The scale, polarity and clipping of decoded samples."""

import numpy as np
from numpy.typing import NDArray

from dyssweep.errors import InvalidUtteranceError

Frames = NDArray[np.float32]
"""Samples as [frame, channel]."""

_MAX_UNIT_SCALE_PEAK = 16  # a floating-point recording may exceed full scale, but not by 24 dB
_MIN_INTEGER_SCALE_FRACTION = 0.01  # of non-zero samples beyond 1. Fewer are isolated spikes
_INTEGER_SCALES = (2**15, 2**23, 2**31)
_INTEGER_SCALE_HEADROOM = 2  # resampling or filtering can overshoot the integer range
_MAX_INVERTED_CORRELATION = -0.25
_MIN_CLIPPED_SAMPLES = 10
_LIMIT_BAND = 0.001
_COMPARISON_BAND = 0.01
_COMPARISON_STEPS = 3.5  # widens the band for coarsely quantised audio
_MIN_COMPARED_LEVEL = 0.6
_MIN_ACCUMULATION = 1.5  # the ratio of the samples at the limit to those in the band below it
_RIPPLE = 0.05


def rescale_to_unit_range(frames: Frames, name: object) -> Frames:
    """Return `frames` with a full scale of 1, if they are floating-point values on a 16-, 24- or 32-bit scale.

    Raises:
        InvalidUtteranceError: If a sample is not finite or exceeds every scale. The message names `name`.
    """
    peak = float(np.maximum(frames.max(), -frames.min()))
    if not np.isfinite(peak):
        raise InvalidUtteranceError("unreadable audio", f"{name} has NaN or infinite samples. Export it again.")
    if peak <= 1 or (peak <= _MAX_UNIT_SCALE_PEAK and (frames % 1).any()):
        return frames
    for scale in _INTEGER_SCALES:
        if peak <= _INTEGER_SCALE_HEADROOM * scale:
            is_integer_scale = np.mean(np.abs(frames[frames != 0]) > 1) >= _MIN_INTEGER_SCALE_FRACTION
            return frames / np.float32(scale) if is_integer_scale else frames
    raise InvalidUtteranceError(
        "unreadable audio", f"{name} has a peak of {peak:.3g}. Export it again with samples between -1 and 1."
    )


def mix_to_mono(frames: Frames) -> NDArray[np.float32]:
    """Average the channels of `frames`, after inverting each one that would cancel the channels before it."""
    total = frames[:, 0]
    if frames.shape[1] == 1:
        return total
    for channel in frames.T[1:]:
        centered_total, centered_channel = total - total.mean(), channel - channel.mean()
        norm_product = np.linalg.norm(centered_total) * np.linalg.norm(centered_channel)
        is_inverted = centered_total @ centered_channel < _MAX_INVERTED_CORRELATION * norm_product
        total = total - channel if is_inverted else total + channel
    return total / np.float32(frames.shape[1])


def is_clipped(frames: Frames, is_lossy: bool) -> bool:
    """Return whether the waveform of any channel is flattened at its maximum or minimum, whatever its gain.

    Lossy coding adds ripple to a flattened peak, so if `is_lossy`, an accumulation around full scale also counts.
    """
    if is_lossy:
        magnitudes = np.abs(frames)
        limit_count = np.count_nonzero(magnitudes >= 1 - _RIPPLE)
        below_count = np.count_nonzero(magnitudes >= 1 - 3 * _RIPPLE) - limit_count
        if limit_count >= max(_MIN_CLIPPED_SAMPLES, _MIN_ACCUMULATION * below_count):
            return True
    for channel in frames.T:
        extremes = (channel.max(), channel.min())
        if sum(_count_flattened_samples(channel, extreme) for extreme in extremes) >= _MIN_CLIPPED_SAMPLES:
            return True
    return False


def _count_flattened_samples(samples: NDArray[np.float32], extreme: np.float32) -> int:
    """Return the number of samples at the value `extreme`, or 0 unless they accumulate there as clipped samples do.

    Unclipped audio has fewer samples within `_LIMIT_BAND` of its extreme than in the wider band next to that.
    """
    exceeds = np.greater if extreme > 0 else np.less
    is_at_limit = exceeds(samples, (1 - _LIMIT_BAND) * extreme)
    limit_count = int(np.count_nonzero(is_at_limit))
    if limit_count < 2 or not (is_at_limit[1:] & is_at_limit[:-1]).any():
        return 0
    distances = 1 - samples[exceeds(samples, _MIN_COMPARED_LEVEL * extreme) & ~is_at_limit] / extreme
    quantization_step = distances.min(initial=1)
    band = max(_COMPARISON_BAND, _COMPARISON_STEPS * quantization_step)
    below_count = np.count_nonzero(distances <= band)
    is_measurable = band < 1 - _MIN_COMPARED_LEVEL  # very quiet audio has too few distinct values
    return limit_count if is_measurable and limit_count >= _MIN_ACCUMULATION * below_count else 0
