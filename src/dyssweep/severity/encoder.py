"""Features from a frozen Whisper. This module imports torch, so the extractor imports it on demand."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from dyssweep.audio.io import SAMPLE_RATE
from dyssweep.common.text import format_training_text
from dyssweep.engine.base import Example
from dyssweep.engine.features import Features
from dyssweep.engine.whisper.forward import compute_decoder_losses, encode_batch
from dyssweep.engine.whisper.model import Whisper
from dyssweep.severity.acoustics import NormalizedAudio

_PADDING_LEVEL = -0.75
"""Every log-mel spectrogram is shifted so that the padding of Whisper's 30 s window has this value."""
_CONTROL_TOKENS = 5  # the prefix and the end of text. The confidence of a longer text is that of the tokens that fit
_FRAMES_PER_POSITION = 2


class WhisperFeatures(NamedTuple):
    """The features of one recording.

    Attributes:
        embedding: The encoder's mean output over the active frames.
        confidence: The mean log-probability of the text's tokens, or NaN without a text.
    """

    embedding: NDArray[np.float32]
    confidence: float


class WhisperFeatureModel:
    """Runs Whisper on the CPU. All recordings share one padding cache, so none needs a pass over the full window.

    Args:
        directory: The checkpoint's directory.
        language: The language of the texts.
    """

    def __init__(self, directory: Path, language: str) -> None:
        self._whisper = Whisper.load(directory, "cpu")
        self._language = language
        padding_frame = np.full((self._whisper.config["num_mel_bins"], 1), _PADDING_LEVEL, np.float32)
        padding_only = Features(padding_frame, SAMPLE_RATE // 2)
        [self._padding_cache] = self._whisper.compute_padding_caches([padding_only], torch.float32)

    @torch.no_grad()
    def compute_features(self, audio: NormalizedAudio, text: str) -> WhisperFeatures:
        """Encode `audio`, and score `text` against it by teacher forcing. `text` may be empty."""
        whisper = self._whisper
        network = whisper.get_network(torch.float32)
        batch = whisper.collate([[self._create_example(audio, text)]], self._language, block_size=1)
        states, get_context = encode_batch(whisper.config, network, batch)
        loss = compute_decoder_losses(whisper.config, network, batch, states, get_context)
        active_positions = np.flatnonzero(audio.is_active) // _FRAMES_PER_POSITION
        return WhisperFeatures(
            embedding=states[active_positions].mean(0).numpy(),
            confidence=-float(loss) if text else np.nan,
        )

    def _create_example(self, audio: NormalizedAudio, text: str) -> Example:
        [spectrogram] = self._whisper.extract_features([audio.samples])
        shift = np.float32(_PADDING_LEVEL - spectrogram.padding_level)
        spectrogram = replace(spectrogram, values=spectrogram.values + shift)
        training_text = format_training_text(text, self._language) if text else ""
        tokens = self._whisper.tokenizer.encode(training_text)[
            : self._whisper.config["max_target_positions"] - _CONTROL_TOKENS
        ]
        padding_cache = self._padding_cache.adapt_to(spectrogram) if self._padding_cache else None
        return Example(spectrogram, tokens, padding_cache)
