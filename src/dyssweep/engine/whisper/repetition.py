"""Detecting a decoder loop while decoding, and removing it from the transcript."""

import math
import re
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from dyssweep.engine.layout import Indices

MIN_LOOP_COPIES, MAX_LOOP_COPIES = 6, 16
LOOP_TOKEN_COUNT = 48
"""A repetition of this length is a loop, within the two limits on its number of copies."""
_MIN_REMOVED_COPIES = 3
_MIN_REMOVED_CHARACTERS = 8  # "1000" and "..." are not loops
_MIN_REPEATED_PAIRS, _NEW_PAIR_PENALTY = 6, 1.5
_WORD = re.compile(r"[^\s,.?!-]+")


def detect_loops(sequences: Indices) -> NDArray[np.bool_]:
    """Return whether each token sequence, along the last axis, ends in more repetitions than a speaker makes."""
    length = sequences.shape[-1]
    is_looped = np.zeros(sequences.shape[:-1], bool)
    for period in range(1, length // MIN_LOOP_COPIES + 1):
        span = period * min(max(math.ceil(LOOP_TOKEN_COUNT / period), MIN_LOOP_COPIES), MAX_LOOP_COPIES)
        if span <= length:
            is_looped |= (sequences[..., period - span :] == sequences[..., -span:-period]).all(-1)
    return is_looped


def remove_loop(text: str) -> str:
    """Reduce the repetition at the end of `text`, whose decoding was cut off, to its first copy.

    Letter case is ignored, and the last copy may be incomplete. A text with no such repetition is kept.
    """
    text = text.rstrip("\ufffd")  # decoding stopped between the bytes of a character
    return text[: min(_find_exact_repetition(text), _find_varied_repetition(text))].strip()


def _find_exact_repetition(text: str) -> int:
    """Return the end of the first copy of a final repetition of characters, which need not be whole words."""
    characters = np.array([character.lower() for character in text])
    end = len(text)
    for period in range(1, len(text) // _MIN_REMOVED_COPIES + 1):
        mismatches = np.flatnonzero(characters[period:] != characters[:-period])
        start = int(mismatches[-1]) + 1 if len(mismatches) else 0
        if len(text) - start >= max(_MIN_REMOVED_COPIES * period, _MIN_REMOVED_CHARACTERS):
            # The repetition can start inside a word, as in "king, ring, ring", so the copy extends to a word's end.
            word_end = text.find(" ", start + period - 1, start + 2 * period)
            end = min(end, start + period if word_end < 0 else word_end)
    return end


def _find_varied_repetition(text: str) -> int:
    """Return the start of the suffix in which most pairs of words occurred before, although the copies differ."""
    words = list(_WORD.finditer(text))
    pairs = list(pairwise(word[0].lower() for word in words))
    gains = [1 if pair in pairs[:index] else -_NEW_PAIR_PENALTY for index, pair in enumerate(pairs)]
    suffix_scores = np.cumsum(gains[::-1])
    if suffix_scores.max(initial=0) < _MIN_REPEATED_PAIRS:
        return len(text)
    return words[len(pairs) - 1 - suffix_scores.argmax()].start()
