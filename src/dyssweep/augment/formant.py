"""Formant modification by warped linear prediction (Kathania and others), which preserves the pitch."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from dyssweep.audio.io import Samples

_LPC_ORDER = 20
_FRAME_LENGTH = 256
_HOP_LENGTH = 128
_FFT_SIZE = 1024  # a frame, plus padding in which the synthesis filter's response decays
_PRE_EMPHASIS = 0.9
_DIAGONAL_LOADING = 1e-6  # relative to the frame's energy; it stabilises the predictor of a pure tone


def shift_formants(samples: Samples, alpha: float) -> Samples:
    """Warp the spectral envelope of `samples`. The length is preserved, but the level is not.

    Args:
        samples: Mono audio.
        alpha: The coefficient of the first-order all-pass filter. A negative value raises the formants.
    """
    from scipy.signal import get_window, lfilter

    emphasized = np.pad(lfilter([1, -_PRE_EMPHASIS], 1, samples), (_HOP_LENGTH, _FRAME_LENGTH))
    frames = sliding_window_view(emphasized, _FRAME_LENGTH)[::_HOP_LENGTH] * get_window("hann", _FRAME_LENGTH)
    spectra = np.fft.rfft(frames, _FFT_SIZE)
    autocorrelations = np.fft.irfft(np.abs(spectra) ** 2)[:, : _LPC_ORDER + 1]
    coefficients = _fit_lpc(autocorrelations)

    # A(z) whitens each frame to its residual, which excites 1 / A(z) with an all-pass filter in place of each delay.
    delay = np.exp(-2j * np.pi * np.fft.rfftfreq(_FFT_SIZE))
    all_pass = (delay - alpha) / (1 - alpha * delay)
    response = _evaluate_polynomials(coefficients, delay)
    warped_response = _evaluate_polynomials(coefficients, all_pass)
    output = _overlap_add(np.fft.irfft(spectra * response / warped_response))

    unpadded = output[_HOP_LENGTH : _HOP_LENGTH + len(samples)]
    return lfilter([1], [1, -_PRE_EMPHASIS], unpadded).astype(np.float32)


def _fit_lpc(autocorrelations: NDArray[np.float64]) -> NDArray[np.float64]:
    """Solve the Yule-Walker equations for each frame's A(z), as [frame, coefficient]. A silent frame's A(z) is 1."""
    lags = np.abs(np.subtract.outer(np.arange(_LPC_ORDER), np.arange(_LPC_ORDER)))
    loading = _DIAGONAL_LOADING * autocorrelations[:, :1, None] + 1e-20
    toeplitz_matrices = autocorrelations[:, lags] + loading * np.eye(_LPC_ORDER)
    predictors = np.linalg.solve(toeplitz_matrices, autocorrelations[:, 1:, None])
    return np.pad(-predictors[..., 0], ((0, 0), (1, 0)), constant_values=1)


def _evaluate_polynomials(coefficients: NDArray[np.float64], points: NDArray[Any]) -> NDArray[Any]:
    """Evaluate each row of `coefficients`, which are in order of increasing power, at the complex `points`."""
    return coefficients @ np.vander(points, _LPC_ORDER + 1, increasing=True).T


def _overlap_add(frames: NDArray[np.float64]) -> NDArray[np.float64]:
    output = np.zeros(len(frames) * _HOP_LENGTH + _FFT_SIZE)
    for index, frame in enumerate(frames):
        start = index * _HOP_LENGTH
        output[start : start + _FFT_SIZE] += frame
    return output
