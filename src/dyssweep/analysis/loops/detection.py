"""Recognition of decoder loops in a results table, from its `looped` column and from its texts or error counts."""

import re
import zlib
from collections.abc import Callable
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from dyssweep.analysis.array_types import BoolArray, FloatArray
from dyssweep.analysis.table.columns import parse_boolean_column
from dyssweep.common.scripts import has_unspaced_script

_REPETITION_PATTERN = re.compile(r"(.{1,200}?)\1{2,}")
_WORD_PATTERN = re.compile(r"\w+")
# Speakers repeat themselves too, so a loop needs this many words after the second copy of its word or phrase.
_MIN_REPEATED_WORDS = 6
# The size in words of a repeated unit without spaces is its length over the first value, and at least the second.
_UNSPACED_WORD_LENGTH, _MIN_UNIT_WORDS = 3, 0.5
_MIN_LOOP_CHARACTERS = 2 + round(_MIN_REPEATED_WORDS / _MIN_UNIT_WORDS)
# A hypothesis is examined if it is this many times as long as its reference, or has this many characters.
_MIN_LENGTH_RATIO, _LONG_TEXT_CHARACTERS = 1.25, 100
# Whisper's own threshold for repetitive output.
_MAX_COMPRESSION_RATIO = 2.4
# Without texts, a loop needs this many more errors than its reference has words, or characters.
_MIN_EXCESS_WORDS, _MIN_EXCESS_CHARACTERS = 10, 50
# Markup puts a speaker's repetitions in brackets, and the reference as scored may omit them.
_REFERENCE_COLUMNS = ("reference", "raw_reference", "sap_transcript")
_BRACKETS = str.maketrans(dict.fromkeys("()[]{}<>", " "))


class _Repetition(NamedTuple):
    """The size of a run of identical words, phrases or characters, without its first two copies or its spaces."""

    words: float
    characters: int


def detect_loops(
    frame: pd.DataFrame, errors: FloatArray, words: FloatArray, convert_text: Callable[[object], str], *, is_cer: bool
) -> BoolArray:
    """Return whether each row's hypothesis is a decoder loop, according to the column `looped` or to the row itself.

    Args:
        frame: The results table, with lower-case column names, and before any rescoring.
        errors: Each row's error count, before any cap.
        words: Each row's reference length.
        convert_text: Converts a cell to the text as scored.
        is_cer: Whether `errors` and `words` count characters.

    Raises:
        AnalysisError: If a value of `looped` is not a boolean.
    """
    is_looped = parse_boolean_column(frame, "looped")
    hypothesis_lengths = _get_text_lengths(frame, "hypothesis")
    # More errors than words imply a hypothesis of at least `errors` words, here over twice the reference's length.
    min_excess = np.maximum(words, _MIN_EXCESS_CHARACTERS if is_cer else _MIN_EXCESS_WORDS)
    is_looped |= (hypothesis_lengths == 0) & (errors - words >= min_excess)
    if not hypothesis_lengths.any():
        return is_looped

    @cache
    def convert_reference(text: str) -> str:
        return convert_text(text.translate(_BRACKETS))

    @cache
    def classify_row(hypothesis: str, *references: str) -> bool:
        return _has_duplicates(hypothesis) and is_loop(convert_text(hypothesis), *map(convert_reference, references))

    is_candidate = _find_candidates(hypothesis_lengths, _get_text_lengths(frame, "reference"), errors)
    row_indices = np.flatnonzero(is_candidate & ~is_looped)
    columns = [column for column in ("hypothesis", *_REFERENCE_COLUMNS) if column in frame.columns]
    texts = [frame[column].iloc[row_indices].astype("string").fillna("").tolist() for column in columns]
    is_looped[row_indices] = list(map(classify_row, *texts))
    return is_looped


def is_loop(hypothesis: str, *references: str) -> bool:
    """Return whether the normalised `hypothesis` repeats itself more than a speaker would, or than `references` do."""
    # A loop that runs on is long and compressible, even if its copies vary.
    if len(hypothesis) >= 2 * max(map(len, references), default=0) + _LONG_TEXT_CHARACTERS:
        encoded = hypothesis.encode(errors="replace")
        if len(encoded) > _MAX_COMPRESSION_RATIO * len(zlib.compress(encoded)):
            return True

    repetition = _find_longest_repetition(hypothesis)
    if repetition.words < _MIN_REPEATED_WORDS:
        return False
    # A reference's repetition can be misheard and miscounted, so it accounts for any run of twice its length.
    expected_length = 2 * max((_find_longest_repetition(text).characters for text in references), default=0)
    return repetition.words * (1 - expected_length / repetition.characters) >= _MIN_REPEATED_WORDS


def _find_candidates(hypothesis_lengths: FloatArray, reference_lengths: FloatArray, errors: FloatArray) -> BoolArray:
    """Select the few rows whose lengths and error counts are compatible with a loop, without a call for each row."""
    is_overlong = hypothesis_lengths >= np.maximum(_MIN_LENGTH_RATIO * reference_lengths, _MIN_LOOP_CHARACTERS)
    is_long = hypothesis_lengths >= _LONG_TEXT_CHARACTERS
    return (is_overlong & (errors > 0)) | (is_long & (errors >= _MIN_REPEATED_WORDS))


def _get_text_lengths(frame: pd.DataFrame, column: str) -> FloatArray:
    if column not in frame.columns:
        return np.zeros(len(frame))
    return frame[column].astype("string").str.len().to_numpy(float, na_value=0)


def _has_duplicates(text: str) -> bool:
    """Return whether `text` has enough duplicate words or characters, or a long enough word, to contain a loop."""
    if has_unspaced_script(text):
        return len(text) - len(set(text)) >= _MIN_LOOP_CHARACTERS - 1
    words = _WORD_PATTERN.findall(text.casefold())
    if len(words) - len(set(words)) >= _MIN_REPEATED_WORDS:
        return True
    return max(map(len, words), default=0) >= _MIN_LOOP_CHARACTERS


@lru_cache(maxsize=4096)
def _find_longest_repetition(text: str) -> _Repetition:
    longest = _Repetition(0, 0)
    for match in _REPETITION_PATTERN.finditer(f"{text} "):
        unit = match[1]
        extra_copies = len(match[0]) // len(unit) - 2
        unit_words = unit.count(" ") or max(len(unit) / _UNSPACED_WORD_LENGTH, _MIN_UNIT_WORDS)
        longest = max(longest, _Repetition(extra_copies * unit_words, extra_copies * (len(unit) - unit.count(" "))))
    return longest
