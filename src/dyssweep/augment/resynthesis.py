"""Making spectrogram augmentations visible and audible for a preview. Training does not use this module."""

import math

import numpy as np

from dyssweep.audio.io import Samples
from dyssweep.augment.spectrogram import (
    FFT_SIZE,
    SPECAUGMENT,
    VTLP,
    LogMel,
    apply_masks,
    create_mel_filters,
    create_warp_matrix,
)
from dyssweep.augment.variants import AugmentationChain

MEL_BIN_COUNT = 80
HOP_LENGTH = 160
_DYNAMIC_RANGE_DB = 80
_GRIFFIN_LIM_FFT_SIZE = 1024  # resolves a voice's harmonics, so that their phases can be recovered


def compute_log_mel(samples: Samples, chain: AugmentationChain, sample_hash: str) -> LogMel:
    """Return the input of Whisper's 80-bin models in decibels, after the spectrogram operations of `chain`.

    Args:
        samples: The output of `augment_waveform` for `chain`.
        chain: The operations. Those that act on the waveform are skipped.
        sample_hash: The hash of the original recording's samples, which seeds the masks.
    """
    import librosa

    power = np.abs(librosa.stft(samples, n_fft=FFT_SIZE, hop_length=HOP_LENGTH, pad_mode="reflect")) ** 2
    mel_power = create_mel_filters(MEL_BIN_COUNT, chain).T @ power
    frame_count = _count_frames(samples)
    log_mel = librosa.power_to_db(mel_power, top_db=_DYNAMIC_RANGE_DB)[:, :frame_count]
    return apply_masks(log_mel.astype(np.float32), frame_count, chain, sample_hash)


def resynthesize_waveform(samples: Samples, chain: AugmentationChain, sample_hash: str) -> Samples:
    """Return audio that approximates the spectrogram operations of `chain`. See `compute_log_mel` for the arguments."""
    op_names = {op.name for op in chain}
    if VTLP in op_names:
        samples = _resynthesize_warp(samples, chain)
    if SPECAUGMENT in op_names:
        samples = _silence_masks(samples, chain, sample_hash)
    return samples.astype(np.float32)


def _resynthesize_warp(samples: Samples, chain: AugmentationChain) -> Samples:
    import librosa

    magnitudes = np.abs(librosa.stft(samples, n_fft=_GRIFFIN_LIM_FFT_SIZE, hop_length=HOP_LENGTH))
    warped_magnitudes = create_warp_matrix(_GRIFFIN_LIM_FFT_SIZE, chain).T @ magnitudes
    return librosa.griffinlim(warped_magnitudes, hop_length=HOP_LENGTH, length=len(samples), random_state=0)


def _silence_masks(samples: Samples, chain: AugmentationChain, sample_hash: str) -> Samples:
    """Attenuate each STFT cell by the fraction of its mel filter weight that is masked."""
    import librosa

    spectrum = librosa.stft(samples, n_fft=FFT_SIZE, hop_length=HOP_LENGTH)
    zeros = np.zeros((MEL_BIN_COUNT, spectrum.shape[1]), np.float32)
    mel_mask = apply_masks(zeros, _count_frames(samples), chain, sample_hash, fill_value=1)
    filters = create_mel_filters(MEL_BIN_COUNT, ())
    masked_fraction = filters @ mel_mask / np.maximum(filters.sum(axis=1, keepdims=True), 1e-12)
    return librosa.istft(spectrum * (1 - masked_fraction), hop_length=HOP_LENGTH, length=len(samples))


def _count_frames(samples: Samples) -> int:
    return math.ceil(len(samples) / HOP_LENGTH)
