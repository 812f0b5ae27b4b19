"""Energy-based voice activity detection, which is invariant to gain."""

from functools import cache
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from dyssweep.audio.io import SAMPLE_RATE, Samples

FRAME_RATE = 100
"""Frames per second."""
HOP_LENGTH = SAMPLE_RATE // FRAME_RATE
MEL_BAND_COUNT = 40

FrameMask = NDArray[np.bool_]
FloatArray = NDArray[np.floating[Any]]

_WINDOW_LENGTH = 400
_PEAK_RANK = 10  # the peak level is that of the tenth loudest frame, so that a click does not set it
_NOISE_MARGIN_DB = 6
_MIN_DB_BELOW_PEAK = 15
_MAX_DB_BELOW_PEAK = 32
_MIN_SPEECH_FRAMES = 5  # a shorter span is a click
_BAND_EDGES_HZ = (200, 1000, 2500, 5000)
_SMOOTHING_FRAMES = 11
_MIN_MEASURED_SECONDS = 0.5
_MIN_SPEECH_RANGE_DB = 6


def has_speech(samples: Samples) -> bool:
    """Return whether `samples` hold more than silence or steady noise. The test is invariant to gain."""
    return _compute_level_range(samples) >= _MIN_SPEECH_RANGE_DB


def _compute_level_range(samples: Samples) -> float:
    """Return the largest rise of any broad frequency band above its noise floor, in decibels.

    A median over `_SMOOTHING_FRAMES` removes clicks and the fluctuation of noise. Audio that is too short to have a
    noise floor has an infinite range, unless it is constant.
    """
    if not np.ptp(samples):
        return 0.0
    if len(samples) < _MIN_MEASURED_SECONDS * SAMPLE_RATE:
        return np.inf
    frames = sliding_window_view(samples, _WINDOW_LENGTH)[::HOP_LENGTH] * np.hanning(_WINDOW_LENGTH)
    power = np.square(np.abs(np.fft.rfft(frames)))
    band_starts = np.array(_BAND_EDGES_HZ) * _WINDOW_LENGTH // SAMPLE_RATE
    band_power = np.add.reduceat(power, band_starts, axis=1)[:, :-1]
    smoothed = np.median(sliding_window_view(band_power, _SMOOTHING_FRAMES, axis=0), axis=-1)
    levels_db = 10 * np.log10(smoothed + 1e-12 * power.max())
    return float((levels_db.max(axis=0) - np.percentile(levels_db, 20, axis=0)).max())


def compute_mel_power(samples: Samples) -> FloatArray:
    """Return the mel power spectrogram as [frame, band]. Frame k is centred on the k-th hop of `samples`."""
    padded = np.pad(samples - samples.mean(), ((_WINDOW_LENGTH - HOP_LENGTH) // 2, _WINDOW_LENGTH))
    periodic_hann = np.hanning(_WINDOW_LENGTH + 1)[:-1]
    frames = sliding_window_view(padded, _WINDOW_LENGTH)[: len(samples) : HOP_LENGTH] * periodic_hann
    return np.square(np.abs(np.fft.rfft(frames))) @ _get_mel_filters()


def detect_active_frames(power: FloatArray) -> FrameMask:
    """Return which frames of the spectrogram `power` are above the activity threshold.

    The threshold is `_NOISE_MARGIN_DB` above the noise floor, which is the 5th percentile of the frame levels. It is
    clipped to between `_MIN_DB_BELOW_PEAK` and `_MAX_DB_BELOW_PEAK` below the peak level.
    """
    levels_db = 10 * np.log10(power.sum(axis=1) + 1e-12 * power.max())
    sorted_levels = np.sort(levels_db)
    peak_rank = min(_PEAK_RANK, len(levels_db) // 8 + 1)
    peak_db = sorted_levels[-peak_rank]
    noise_floor_db = sorted_levels[len(levels_db) // 20]
    threshold_db = np.clip(
        noise_floor_db + _NOISE_MARGIN_DB, peak_db - _MAX_DB_BELOW_PEAK, peak_db - _MIN_DB_BELOW_PEAK
    )
    return levels_db > threshold_db


def find_speech_span(is_active: FrameMask) -> tuple[int, int]:
    """Return the half-open range of frames from the first active span to the last, ignoring clicks if possible."""
    spans = find_true_spans(is_active)
    speech_spans = [(start, end) for start, end in spans if end - start >= _MIN_SPEECH_FRAMES]
    if speech_spans:
        spans = speech_spans
    return spans[0][0], spans[-1][1]


def find_true_spans(mask: FrameMask) -> list[tuple[int, int]]:
    """Return the half-open index range of each maximal sequence of true values in `mask`."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))


@cache
def _get_mel_filters() -> FloatArray:
    from librosa.filters import mel

    return mel(sr=SAMPLE_RATE, n_fft=_WINDOW_LENGTH, n_mels=MEL_BAND_COUNT, dtype=np.float64).T
