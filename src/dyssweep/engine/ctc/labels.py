"""The labels that a CTC model can write. This module does not import torch, so that planning can use it."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

from dyssweep.engine.features import SAMPLES_PER_FRAME
from dyssweep.errors import ModelError

_WORD_START = "\u2581"  # SentencePiece's prefix of a word's first token


class LabelEncoder(ABC):
    """Spells lower-case text in a model's tokens.

    Args:
        letters: The characters that the model can write.
        space_tokens: The token that separates words, or none if there is no such token.
        continuation_tokens: The tokens that extend the preceding word.
    """

    def __init__(self, letters: Collection[str], space_tokens: list[int], continuation_tokens: list[int]) -> None:
        self._letters, self.space_tokens, self.continuation_tokens = letters, space_tokens, continuation_tokens

    def find_missing_letters(self, text: str) -> list[str]:
        """Return the characters of `text` that the model cannot write, sorted."""
        return sorted(set(text).difference(self._letters))

    @abstractmethod
    def encode(self, text: str) -> list[int]:
        """Return the tokens of `text`, without its missing letters."""


class CharacterEncoder(LabelEncoder):
    """One token for each letter, whichever case the model writes in, and `word_delimiter` for the space."""

    def __init__(self, token_ids: Mapping[str, int], word_delimiter: str, vocabulary_size: int) -> None:
        ids = {token: token_id for token, token_id in token_ids.items() if token_id < vocabulary_size}
        letters = {token: token_id for token, token_id in ids.items() if len(token) == 1}
        space = {" ": ids[word_delimiter]} if word_delimiter in ids else {}
        self._ids = {letter.lower(): token_id for letter, token_id in letters.items()} | letters | space
        continuation_tokens = [token for token in range(vocabulary_size) if space and token != space[" "]]
        super().__init__(self._ids, list(space.values()), continuation_tokens)

    def encode(self, text: str) -> list[int]:
        return [self._ids[letter] for letter in text if letter in self._ids]


class SubwordEncoder(LabelEncoder):
    """The SentencePiece tokens in the tokenizer.json at `path`. A word's first token includes the space before it."""

    def __init__(self, path: Path, vocabulary_size: int) -> None:
        from tokenizers import Tokenizer

        try:
            self._tokenizer = Tokenizer.from_file(str(path))
        except Exception as error:  # the library raises no narrower type
            raise ModelError(f"Cannot read {path} ({error}). Replace it with its base model's.") from None
        self._tokenizer.no_padding()  # the file records the padding of the last call before it was saved
        ids = {token: index for token, index in self._tokenizer.get_vocab().items() if index < vocabulary_size}
        continuation_tokens = [index for token, index in ids.items() if not token.startswith(_WORD_START)]
        super().__init__({" ", *(token for token in ids if len(token) == 1)}, [], continuation_tokens)

    def encode(self, text: str) -> list[int]:
        writable_text = "".join(letter for letter in text if letter in self._letters)
        return self._tokenizer.encode(writable_text, add_special_tokens=False).ids


def count_frames(config: Mapping[str, Any], sample_count: int) -> int:
    """Return how many frames the model with the config.json `config` outputs for `sample_count` samples."""
    if encoder := config.get("encoder_config"):  # Parakeet's convolutions pad their input, so they round up
        return -(sample_count // SAMPLES_PER_FRAME // -encoder["subsampling_factor"])
    frame_count = sample_count
    for kernel, stride in zip(config["conv_kernel"], config["conv_stride"], strict=True):
        frame_count = (frame_count - kernel) // stride + 1
    return frame_count


def count_required_frames(labels: Sequence[int]) -> int:
    """Return the fewest frames that can align with `labels`. A repeated label needs a blank in between."""
    return len(labels) + sum(first == second for first, second in pairwise(labels))
