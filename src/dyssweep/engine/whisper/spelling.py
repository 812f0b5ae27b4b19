"""The ways in which Whisper writes a vocabulary's words: their letter case, and the punctuation between them."""

import numpy as np

from dyssweep.engine.decode_options import DecodeOptions
from dyssweep.engine.vocabulary import PUNCTUATION, TokenClasses, Vocabulary, split_entry
from dyssweep.engine.whisper.tokenizer import Tokenizer

_UNSPACED_LANGUAGES = {"bo", "ja", "km", "lo", "my", "th", "yue", "zh"}
_SPACE_PREFIX = "\u0120"  # how byte-level BPE writes a space


def create_vocabulary(
    tokenizer: Tokenizer, options: DecodeOptions, language: str, end_token: int, token_count: int
) -> Vocabulary:
    """Create the automaton of `options.vocabulary` for a model whose output layer has `token_count` rows."""
    is_spaced = language not in _UNSPACED_LANGUAGES

    def spell_word(word: str) -> list[list[int]]:
        forms = dict.fromkeys([word, word.lower(), word.capitalize()])
        return [tokenizer.encode(form, prefix) for form in forms for prefix in ([" "] if is_spaced else [" ", ""])]

    is_continuation = np.zeros(token_count, bool)
    if is_spaced:
        texts = tokenizer.pretrained.convert_ids_to_tokens(list(range(end_token)))
        is_continuation[:end_token] = [text[:1].isalnum() and not text.startswith(_SPACE_PREFIX) for text in texts]
    marks = [tokenizer.encode(mark, prefix="") for mark in PUNCTUATION]
    token_classes = TokenClasses(is_continuation, [tokens[0] for tokens in marks if len(tokens) == 1], end_token)
    words_by_entry = {entry: split_entry(entry) for entry in options.vocabulary}
    return Vocabulary(words_by_entry, options.vocabulary_mode, spell_word, token_classes)
