"""The options of decoding. This module does not import torch, so that planning can use it."""

import math
from dataclasses import dataclass
from typing import Literal

VocabularyMode = Literal["bias", "words", "phrases"]
MAX_BEAMS = 32
_EXTRA_TOKENS = 12


@dataclass(frozen=True, kw_only=True)
class DecodeOptions:
    """Everything but the model, the adapter and the language that determines a transcript."""

    tokens_per_second: float = 8.0
    """Whisper stops after 12 tokens plus this many for each second of audio."""
    beams: int = 1
    """The width of the beam search, up to `MAX_BEAMS`. 1 is greedy decoding."""
    vocabulary: tuple[str, ...] = ()
    """Words or phrases. Their letter case and punctuation need not be the model's."""
    vocabulary_mode: VocabularyMode = "bias"
    """`bias` prefers the entries, `words` allows only sequences of entries, and `phrases` exactly one entry."""

    @property
    def selects_phrase(self) -> bool:
        """Whether each transcript is exactly one entry of the vocabulary."""
        return bool(self.vocabulary) and self.vocabulary_mode == "phrases"


def compute_token_limit(seconds: float, tokens_per_second: float) -> int:
    """Return the number of tokens after which Whisper stops decoding a clip of this duration."""
    return _EXTRA_TOKENS + math.ceil(tokens_per_second * seconds)
