"""Turning a CTC model's logits into text, with or without a vocabulary."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
from torch import Tensor
from torch.nn import functional

from dyssweep.engine.ctc.labels import LabelEncoder
from dyssweep.engine.ctc.search import search_prefixes, select_phrase
from dyssweep.engine.decode_options import DecodeOptions
from dyssweep.engine.vocabulary import TokenClasses, Vocabulary, split_entry
from dyssweep.errors import ConfigError


class CtcDecoder:
    """Decodes with `tokenizer` and spells entries with `label_encoder`, for a model with `token_count` outputs."""

    def __init__(self, tokenizer: Any, label_encoder: LabelEncoder, token_count: int) -> None:
        self._tokenizer, self._label_encoder, self._token_count = tokenizer, label_encoder, token_count
        self._space = label_encoder.space_tokens

    def create_vocabulary(self, options: DecodeOptions) -> Vocabulary:
        """Create the automaton of `options.vocabulary`. Raises `ConfigError` if the model cannot write an entry."""
        is_continuation = np.isin(np.arange(self._token_count + 1), self._label_encoder.continuation_tokens)
        return Vocabulary(
            {entry: self._split_words(entry) for entry in options.vocabulary},
            options.vocabulary_mode,
            lambda word: [self._space + self._label_encoder.encode(word)],
            TokenClasses(is_continuation),
        )

    def bind(self, options: DecodeOptions, vocabulary: Vocabulary | None) -> Callable[[Tensor], str]:
        """Return the function from one clip's logits, as [frame, token], to its text."""
        if vocabulary and vocabulary.mode == "phrases":
            return self._bind_phrases(options.vocabulary)
        if not vocabulary and options.beams == 1:
            return lambda logits: str(self._tokenizer.decode(logits.argmax(-1).tolist()))
        # A model without a space token gets one that it never emits, as an extra last token.
        blank_token, space_token = self._tokenizer.pad_token_id, next(iter(self._space), self._token_count)

        def decode_logits(logits: Tensor) -> str:
            log_probabilities = functional.pad(logits.log_softmax(-1), (0, 1), value=-np.inf).numpy()
            tokens = search_prefixes(log_probabilities, options.beams, blank_token, space_token, vocabulary)
            return str(self._tokenizer.decode(tokens, group_tokens=False))

        return decode_logits

    def _bind_phrases(self, entries: tuple[str, ...]) -> Callable[[Tensor], str]:
        """Each entry is scored with and without a final space, since checkpoints differ in whether they emit one."""
        texts = [" ".join(self._split_words(entry)) for entry in entries]
        phrases = list(map(self._label_encoder.encode, texts))
        phrases += [phrase + self._space for phrase in phrases if self._space]

        def decode_logits(logits: Tensor) -> str:
            index = select_phrase(logits.log_softmax(-1), phrases, self._tokenizer.pad_token_id)
            return "" if index is None else entries[index % len(entries)]

        return decode_logits

    def _split_words(self, entry: str) -> list[str]:
        words = split_entry(re.sub(r"[-/]", " ", entry.lower()))
        missing = self._label_encoder.find_missing_letters("".join(words))
        if missing:
            raise ConfigError(
                f"The model's alphabet has no {', '.join(map(repr, missing))}, so it cannot write the vocabulary's "
                f"entry {entry!r}. Respell the entry, with any number in words."
            )
        return words
