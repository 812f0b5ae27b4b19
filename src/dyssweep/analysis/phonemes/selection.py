"""Greedy selection of the sentences that best cover a speaker's failing and missing symbols."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from math import sqrt

import pandas as pd

from dyssweep.analysis.phonemes.alignment import INSERTION
from dyssweep.analysis.phonemes.lexicon import SYMBOL_CLASSES, Cell, Lexicon
from dyssweep.analysis.phonemes.patterns import ANY_POSITION
from dyssweep.common.scripts import split_tokens

MIN_RECORDED_COUNT = 2
"""A cell is missing if the speaker's distinct texts contain it fewer times than this."""

_MISSING_GAIN = 0.15
_PATTERN_WEIGHT = 2.0
# A rate is shrunk towards zero as if this many more prompts had no error, so that one error does not dominate.
_PRIOR_PROMPTS = 5
# The cost of recording any sentence, in symbols, to which its length is added.
_FIXED_COST = 20


class CoverageObjective:
    """A submodular value of a set of sentences, which rewards failing and missing cells with diminishing returns.

    Args:
        counts: The speaker's result of `ErrorTally.tabulate`.
        recorded_texts: The distinct normalised texts that the speaker has recorded.
        lexicon: The lexicon of `counts`.
    """

    def __init__(self, counts: pd.DataFrame, recorded_texts: Iterable[str], lexicon: Lexicon) -> None:
        self._lexicon = lexicon
        self._recorded_counts = Counter(cell for text in recorded_texts for cell in self._iter_cells(text))
        counts = counts[counts["error"] != INSERTION]
        patterns = counts[counts["is_pattern"]]
        self._pattern_cells = set(zip(patterns["symbol"], patterns["position"], strict=True))
        self._rates: dict[Cell, float] = defaultdict(float)
        for row in counts.to_dict("records"):
            if not row["replacement"] and row["symbol"] not in SYMBOL_CLASSES:
                shrinkage = row["prompts"] / (row["prompts"] + _PRIOR_PROMPTS)
                self._rates[row["symbol"], row["position"]] += row["rate"] * shrinkage

    def count_cells(self, text: str) -> Counter[Cell]:
        """Count the cells of the normalised `text`. A word outside the dictionary has none."""
        return Counter(self._iter_cells(text))

    def is_failing(self, cell: Cell) -> bool:
        """Return whether a significant pattern of substitutions or deletions covers `cell`."""
        symbol, position = cell
        covering_cells = (cell, (symbol, ANY_POSITION), (self._lexicon.get_class(symbol), position))
        return not self._pattern_cells.isdisjoint(covering_cells)

    def is_missing(self, cell: Cell) -> bool:
        """Return whether the speaker has recorded `cell` fewer than `MIN_RECORDED_COUNT` times."""
        return self._recorded_counts[cell] < MIN_RECORDED_COUNT

    def iter_best(self, texts: Sequence[str], is_skipped: Callable[[int], bool]) -> Iterator[int]:
        """Yield the indices of the normalised `texts`, each with the largest gain for its length after those before.

        `is_skipped` is called with each index when its turn comes.
        """
        cell_counts = [self.count_cells(text) for text in texts]
        weights = {cell: self._get_weight(cell) for cell in set().union(*cell_counts)}
        selected_counts: Counter[Cell] = Counter()

        def compute_priority(index: int) -> tuple[float, str, int]:
            gain = 0.0
            for cell, count in cell_counts[index].items():
                previous_count = selected_counts[cell]
                gain += weights[cell] * (sqrt(previous_count + count) - sqrt(previous_count))
                shortfall = MIN_RECORDED_COUNT - self._recorded_counts[cell] - previous_count
                gain += _MISSING_GAIN * max(0, min(count, shortfall))
            return -gain / (cell_counts[index].total() + _FIXED_COST), texts[index], index

        # Gains only decrease, so a stored priority is a bound, and only the first needs to be recomputed.
        heap = sorted(map(compute_priority, range(len(texts))))
        while heap:
            priority = compute_priority(heapq.heappop(heap)[2])
            if heap and priority > heap[0]:
                heapq.heappush(heap, priority)
            elif not is_skipped(priority[2]):
                selected_counts.update(cell_counts[priority[2]])
                yield priority[2]

    def _get_weight(self, cell: Cell) -> float:
        mean_rate = (self._rates[cell] + self._rates[cell[0], ANY_POSITION]) / 2
        return mean_rate + _PATTERN_WEIGHT * self.is_failing(cell)

    def _iter_cells(self, text: str) -> Iterator[Cell]:
        for word in split_tokens(text):
            yield from self._lexicon.list_cells(word)
