"""Whisper's log-mel spectrogram, without the constant frames that pad it to 30 s."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
from transformers.audio_utils import mel_filter_bank

from dyssweep.engine.device import copy_to_device
from dyssweep.engine.features import (
    SAMPLE_RATE,
    SAMPLES_PER_FRAME,
    WINDOW_FRAMES,
    WINDOW_SAMPLES,
    Features,
    MelFilters,
    Samples,
)
from dyssweep.engine.layout import round_up
from dyssweep.errors import CorpusError

_FFT_SIZE = 400
# A frame's analysis window reaches 200 samples back, so the third frame after the clip is the first silent one.
_FRAMES_TO_SILENCE = 3


@cache
def get_mel_filters(bin_count: int) -> MelFilters:
    """Return Whisper's filter bank with `bin_count` mel bins."""
    return mel_filter_bank(1 + _FFT_SIZE // 2, bin_count, 0.0, SAMPLE_RATE / 2, SAMPLE_RATE, "slaney", "slaney")


def compute_spectrograms(
    clips: Sequence[Samples], filters: Sequence[MelFilters], device: torch.device
) -> list[Features]:
    """Compute one batch, with a filter bank for each clip. On a CPU, a batch of one equals transformers' exactly."""
    max_samples = max(map(len, clips))
    if max_samples > WINDOW_SAMPLES:
        raise CorpusError(f"A clip of {max_samples / SAMPLE_RATE:.2f} s does not fit Whisper's 30 s window.")
    frame_counts = [min(len(clip) // SAMPLES_PER_FRAME + 1 + _FRAMES_TO_SILENCE, WINDOW_FRAMES) for clip in clips]
    # Whole seconds are rounded in the same way as the 30 s window.
    waveforms = np.zeros((len(clips), round_up(max(frame_counts) * SAMPLES_PER_FRAME, SAMPLE_RATE)), np.float32)
    for waveform, clip in zip(waveforms, clips, strict=True):
        waveform[: len(clip)] = clip
    window = torch.hann_window(_FFT_SIZE, device=device)
    spectra = torch.stft(
        copy_to_device(waveforms, device), _FFT_SIZE, SAMPLES_PER_FRAME, window=window, return_complex=True
    )
    power = (spectra[..., :-1].abs() ** 2).contiguous()
    log_mel = (copy_to_device(np.array(filters, np.float32), device).mT @ power).clamp(min=1e-10).log10()
    log_mel = (torch.maximum(log_mel, log_mel.amax((1, 2), keepdim=True) - 8) + 4) / 4
    return [
        Features(values[:, :frame_count].copy(), len(clip))
        for values, frame_count, clip in zip(log_mel.cpu().numpy(), frame_counts, clips, strict=True)
    ]
