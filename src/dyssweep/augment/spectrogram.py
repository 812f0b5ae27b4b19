"""Augmentations of the spectrogram: VTLP and SpecAugment. They are applied after all waveform augmentations."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dyssweep.audio.io import SAMPLE_RATE
from dyssweep.augment.config import SpecAugment
from dyssweep.augment.variants import AugmentationChain

VTLP = "vtlp"
SPECAUGMENT = "specaugment"
SPECTROGRAM_AUGMENTATIONS = (VTLP, SPECAUGMENT)
FFT_SIZE = 400
"""The size of Whisper's FFT."""
LogMel = NDArray[np.float32]
"""A log-mel spectrogram, as [bin, frame]."""

_NYQUIST_HZ = SAMPLE_RATE / 2
_VTLP_BOUNDARY_HZ = 4800


def create_mel_filters(bin_count: int, chain: AugmentationChain, fft_size: int = FFT_SIZE) -> NDArray[np.floating[Any]]:
    """Return the Slaney mel filter bank as [frequency, bin], composed with the VTLP operations of `chain`.

    The warp is applied to the spectrum. Warping the filters themselves would act as a comb filter, because the
    narrowest of them span barely one FFT bin.
    """
    from librosa.filters import mel

    filters = mel(sr=SAMPLE_RATE, n_fft=fft_size, n_mels=bin_count, dtype=np.float64).T
    return create_warp_matrix(fft_size, chain) @ filters


def create_warp_matrix(fft_size: int, chain: AugmentationChain) -> NDArray[np.floating[Any]]:
    """Return the matrix W for which `spectrum @ W` applies the VTLP operations of `chain`, by linear interpolation."""
    frequencies = np.fft.rfftfreq(fft_size, 1 / SAMPLE_RATE)
    warped_frequencies = _warp_frequencies(frequencies, chain)
    return np.array([np.interp(frequencies, warped_frequencies, impulse) for impulse in np.eye(len(frequencies))])


def apply_masks(
    log_mel: LogMel, frame_count: int, chain: AugmentationChain, sample_hash: str, fill_value: float | None = None
) -> LogMel:
    """Apply the SpecAugment operations of `chain` to a copy of `log_mel`, or return `log_mel` if there are none.

    Args:
        log_mel: The spectrogram, which may end in padding.
        frame_count: The number of frames before the padding. Only these are masked.
        chain: The operations. Those of other types are skipped.
        sample_hash: The hash of the original recording's samples, which seeds the masks.
        fill_value: The value of masked cells. By default, the mean of the unpadded spectrogram.
    """
    for op in chain:
        if op.name != SPECAUGMENT:
            continue
        settings = SpecAugment(**op.options)
        rng = op.create_rng(sample_hash)
        log_mel = log_mel.copy()
        unpadded = log_mel[:, :frame_count]
        mask_value = unpadded.mean() if fill_value is None else fill_value
        for _ in range(settings.frequency_masks):
            unpadded[_sample_mask(len(unpadded), settings.frequency_bins, rng)] = mask_value
        max_time_width = int(settings.time_fraction * frame_count)
        for _ in range(settings.time_masks):
            unpadded[:, _sample_mask(frame_count, max_time_width, rng)] = mask_value
    return log_mel


def _warp_frequencies(frequencies: NDArray[np.floating[Any]], chain: AugmentationChain) -> NDArray[np.floating[Any]]:
    """Apply VTLP's piecewise linear map: scale by the factor up to a knee, then interpolate to the Nyquist limit."""
    for op in chain:
        if op.name == VTLP:
            factor = op.amount
            knee_hz = _VTLP_BOUNDARY_HZ * min(factor, 1) / factor
            frequencies = np.interp(frequencies, [0, knee_hz, _NYQUIST_HZ], [0, factor * knee_hz, _NYQUIST_HZ])
    return frequencies


def _sample_mask(axis_length: int, max_width: int, rng: np.random.Generator) -> slice:
    width = rng.integers(max_width, endpoint=True)
    start = rng.integers(axis_length - width, endpoint=True)
    return slice(start, start + width)
