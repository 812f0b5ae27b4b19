"""Frame extractors that run a neural encoder: Whisper's or EnCodec's."""

import math
from pathlib import Path

import numpy as np
import soxr
import torch
from transformers import EncodecModel

from dyssweep.alignment.features import FrameExtractor
from dyssweep.audio.io import SAMPLE_RATE, Samples
from dyssweep.audio.vad import FloatArray, FrameMask
from dyssweep.engine.features import SAMPLES_PER_FRAME, WINDOW_SAMPLES
from dyssweep.engine.pretrained import load_pretrained
from dyssweep.engine.whisper.model import Whisper

_PEAK_AMPLITUDE = 0.5
_WHISPER_HOP_LENGTH = 2 * SAMPLES_PER_FRAME  # the encoder's second convolution has a stride of 2


class WhisperLayerExtractor(FrameExtractor):
    """Extracts the hidden states after encoder layer `layer` of the Whisper model in `model_directory`."""

    rate = SAMPLE_RATE / _WHISPER_HOP_LENGTH

    def __init__(self, model_directory: Path, layer: int) -> None:
        self._whisper = Whisper.load(model_directory, "cpu")
        self._layer = layer

    @torch.no_grad()
    def compute_features(self, samples: Samples, mel_power: FloatArray, is_active: FrameMask) -> FloatArray:
        chunks = _split_into_windows(normalize_peak(samples))
        hidden_states = [
            self._whisper.compute_hidden_states(features, self._layer).numpy()
            for features in self._whisper.extract_features(chunks)
        ]
        return np.concatenate(hidden_states)


class EncodecExtractor(FrameExtractor):
    """Extracts the continuous latents of the EnCodec model in `model_directory`.

    The quantised codes are unsuitable, because their indices are arbitrary labels with no distance between them.
    """

    def __init__(self, model_directory: Path) -> None:
        self._model = load_pretrained(EncodecModel, model_directory)
        self.rate = self._model.config.sampling_rate / self._model.config.hop_length

    @torch.no_grad()
    def compute_features(self, samples: Samples, mel_power: FloatArray, is_active: FrameMask) -> FloatArray:
        config = self._model.config
        waveform = torch.from_numpy(soxr.resample(normalize_peak(samples), SAMPLE_RATE, config.sampling_rate))
        latents = self._model.encoder(waveform.expand(1, config.audio_channels, -1))
        return latents[0].T.numpy()


def normalize_peak(samples: Samples) -> Samples:
    """Remove the DC offset of `samples`, and scale their peak to `_PEAK_AMPLITUDE`."""
    centered = samples - samples.mean()
    return centered * (_PEAK_AMPLITUDE / np.abs(centered).max())


def _split_into_windows(samples: Samples) -> list[Samples]:
    """Split `samples` at frame boundaries into the fewest similar-sized chunks that fit Whisper's 30 s window."""
    chunk_count = math.ceil(len(samples) / (WINDOW_SAMPLES - _WHISPER_HOP_LENGTH))
    chunk_length = math.ceil(len(samples) / (chunk_count * _WHISPER_HOP_LENGTH)) * _WHISPER_HOP_LENGTH
    return [samples[start : start + chunk_length] for start in range(0, len(samples), chunk_length)]
