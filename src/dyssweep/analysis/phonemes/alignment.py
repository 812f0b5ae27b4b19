"""Alignment of a hypothesis with its reference by pronunciation, first word by word and then within similar words.

Only a *near miss* yields symbol errors. The alignment of two unrelated words is arbitrary: it would report frequent
phonemes as replacements and rare ones as failures, whatever the speaker said.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import chain, product
from math import inf
from typing import NamedTuple, TypeVar

from rapidfuzz.distance import Levenshtein

from dyssweep.analysis.phonemes.lexicon import Cell, Lexicon, Pronunciation, assign_positions
from dyssweep.common.scripts import has_unspaced_script, split_tokens

WORD_OUTCOMES = ("correct", "homophones", "near_misses", "unrelated", "deleted", "inserted", "unknown")
"""What can happen to a word. `unknown` is a substitution in which either word is outside the dictionary."""
ERROR_TYPES = SUBSTITUTION, DELETION, INSERTION = "substitution", "deletion", "insertion"

_Item = TypeVar("_Item")
_Words = tuple[str, ...]
_Step = tuple[int, int]
"""The numbers of reference and hypothesis items that one step of an alignment consumes."""

_SYMBOL_STEPS = ((1, 1), (1, 0), (0, 1))
_WORD_STEPS = (*_SYMBOL_STEPS, (1, 2), (2, 1), (2, 2))
# The largest fraction of the symbols that may differ in a near miss, by step. More words match by chance more easily.
_MAX_DISTANCE_RATIOS = {(1, 1): 0.5, (1, 2): 0.25, (2, 1): 0.25, (2, 2): 0.0}
_REGROUPING_COST = 0.5
_CROSS_CLASS_COST = 1.5
# Longer runs of wrong words are first divided by their edit-distance alignment, to bound the quadratic cost.
_MAX_RUN_WORDS = 24


class SymbolError(NamedTuple):
    """One of `ERROR_TYPES`. `symbol` is the reference's, unless it was inserted."""

    error: str
    symbol: str
    position: str
    replacement: str = ""


class WordMatch(NamedTuple):
    """Up to two adjacent reference words, and the hypothesis words that are aligned with them.

    Attributes:
        reference: The reference words.
        hypothesis: The hypothesis words.
        outcome: One of `WORD_OUTCOMES`.
        cells: The reference's symbols, with their positions.
        errors: The symbol errors of a near miss.
    """

    reference: _Words
    hypothesis: _Words
    outcome: str
    cells: tuple[Cell, ...]
    errors: tuple[SymbolError, ...] = ()


class TranscriptAligner:
    """Aligns normalised texts with the pronunciations of `lexicon`, and caches every alignment."""

    def __init__(self, lexicon: Lexicon) -> None:
        self.lexicon = lexicon
        self.align = cache(self._align_texts)
        self._align_run = cache(self._align_words)
        self._get_match = cache(self._create_match)
        self._get_variants = cache(self._list_variants)
        self._get_cost = cache(self._compute_cost)

    def _align_texts(self, reference: str, hypothesis: str) -> tuple[WordMatch, ...]:
        reference_words, hypothesis_words = tuple(split_tokens(reference)), tuple(split_tokens(hypothesis))
        matches: list[WordMatch] = []
        start = hypothesis_start = 0
        for index, hypothesis_index, is_equal in _iter_anchors(reference_words, hypothesis_words):
            run = reference_words[start:index], hypothesis_words[hypothesis_start:hypothesis_index]
            if is_equal or max(map(len, run)) >= _MAX_RUN_WORDS:
                matches += self._align_run(*run)
                start, hypothesis_start = index + is_equal, hypothesis_index + is_equal
            if is_equal:
                matches.append(self._get_match(word := reference_words[index:start], word))
        return (*matches, *self._align_run(reference_words[start:], hypothesis_words[hypothesis_start:]))

    def _align_words(self, reference: _Words, hypothesis: _Words) -> list[WordMatch]:
        pairs = _find_cheapest_alignment(reference, hypothesis, _WORD_STEPS, self._get_cost)
        return [self._get_match(*pair) for pair in pairs]

    def _list_variants(self, words: _Words) -> dict[Pronunciation, tuple[Cell, ...]]:
        """Return the cells of each pronunciation of `words`. It is empty if a word is outside the dictionary."""
        return {
            tuple(chain(*variants)): tuple(chain(*map(assign_positions, variants)))
            for variants in product(*map(self.lexicon.get_pronunciations, words))
        }

    def _find_closest(self, reference: _Words, hypothesis: _Words) -> tuple[int, Pronunciation, Pronunciation] | None:
        """Return the edit distance and the closest pair of pronunciations, or None if a word has none."""
        pairs = product(self._get_variants(reference), self._get_variants(hypothesis))
        candidates = ((Levenshtein.distance(*pair), *pair) for pair in pairs)
        return min(candidates, key=lambda candidate: candidate[0], default=None)

    def _compute_cost(self, reference: _Words, hypothesis: _Words) -> float:
        closest = self._find_closest(reference, hypothesis)
        is_regrouped = max(len(reference), len(hypothesis)) > 1
        if closest and reference and hypothesis and _is_near_miss(reference, hypothesis, *closest):
            return closest[0] + _REGROUPING_COST * is_regrouped
        if is_regrouped:
            return inf
        if closest:  # the symbols that unrelated words share by chance earn nothing
            return max(len(closest[1]), len(closest[2]))
        return Levenshtein.distance("".join(reference), "".join(hypothesis))

    def _create_match(self, reference: _Words, hypothesis: _Words) -> WordMatch:
        cells = tuple(chain(*map(self.lexicon.list_cells, reference)))
        if reference == hypothesis:
            return WordMatch(reference, hypothesis, "correct", cells)
        if not reference or not hypothesis:
            return WordMatch(reference, hypothesis, "deleted" if reference else "inserted", cells)
        closest = self._find_closest(reference, hypothesis)
        if closest is None:
            return WordMatch(reference, hypothesis, "unknown", cells)
        distance, expected, actual = closest
        if not distance or not _is_near_miss(reference, hypothesis, *closest):
            return WordMatch(reference, hypothesis, "unrelated" if distance else "homophones", cells)
        cells = self._get_variants(reference)[expected]
        errors = self._iter_errors(cells, self._get_variants(hypothesis)[actual])
        return WordMatch(reference, hypothesis, "near_misses", cells, tuple(errors))

    def _iter_errors(self, expected: tuple[Cell, ...], actual: tuple[Cell, ...]) -> Iterator[SymbolError]:
        for removed, added in _find_cheapest_alignment(expected, actual, _SYMBOL_STEPS, self._compute_symbol_cost):
            if not removed:
                yield SymbolError(INSERTION, *added[0])
            elif not added:
                yield SymbolError(DELETION, *removed[0])
            elif removed[0][0] != added[0][0]:
                yield SymbolError(SUBSTITUTION, *removed[0], added[0][0])

    def _compute_symbol_cost(self, expected: Sequence[Cell], actual: Sequence[Cell]) -> float:
        if not expected or not actual:
            return 1
        symbol, replacement = expected[0][0], actual[0][0]
        if self.lexicon.get_class(symbol) != self.lexicon.get_class(replacement):
            return _CROSS_CLASS_COST
        return symbol != replacement


def _iter_anchors(reference: _Words, hypothesis: _Words) -> Iterator[tuple[int, int, bool]]:
    """Yield the two indices at each step of the words' edit-distance alignment, and whether the words there match."""
    for tag, start, end, hypothesis_start, hypothesis_end in Levenshtein.opcodes(reference, hypothesis).as_list():
        for offset in range(max(end - start, hypothesis_end - hypothesis_start)):
            yield min(start + offset, end), min(hypothesis_start + offset, hypothesis_end), tag == "equal"


def _is_near_miss(
    reference: _Words, hypothesis: _Words, distance: int, expected: Pronunciation, actual: Pronunciation
) -> bool:
    step = (len(reference), len(hypothesis))
    if step == (1, 1) and has_unspaced_script(reference[0]):  # the token is one character, so no part of it can match
        return True
    return distance <= _MAX_DISTANCE_RATIOS[step] * max(len(expected), len(actual))


def _find_cheapest_alignment(
    reference: tuple[_Item, ...],
    hypothesis: tuple[_Item, ...],
    steps: Sequence[_Step],
    get_cost: Callable[[tuple[_Item, ...], tuple[_Item, ...]], float],
) -> list[tuple[tuple[_Item, ...], tuple[_Item, ...]]]:
    """Divide both sequences into pairs of slices, whose lengths are among `steps`, at the lowest total cost."""
    costs = {(0, 0): 0.0}
    last_steps = {}
    for end, hypothesis_end in product(range(len(reference) + 1), range(len(hypothesis) + 1)):
        for length, hypothesis_length in steps:
            start, hypothesis_start = end - length, hypothesis_end - hypothesis_length
            if start < 0 or hypothesis_start < 0:
                continue
            pair = reference[start:end], hypothesis[hypothesis_start:hypothesis_end]
            cost = costs[start, hypothesis_start] + get_cost(*pair)
            if cost < costs.get((end, hypothesis_end), inf):
                costs[end, hypothesis_end] = cost
                last_steps[end, hypothesis_end] = pair
    pairs = []
    end, hypothesis_end = len(reference), len(hypothesis)
    while end or hypothesis_end:
        pairs.append(pair := last_steps[end, hypothesis_end])
        end, hypothesis_end = end - len(pair[0]), hypothesis_end - len(pair[1])
    return pairs[::-1]
