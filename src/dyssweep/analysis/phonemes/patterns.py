"""Rates of symbol errors, their confidence intervals, and the test that separates patterns from random errors.

docs/errors.md states the method.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, product

import numpy as np
import pandas as pd
from scipy.special import betainc, betaincinv

from dyssweep.analysis.array_types import FloatArray
from dyssweep.analysis.phonemes.alignment import (
    DELETION,
    INSERTION,
    SUBSTITUTION,
    WORD_OUTCOMES,
    SymbolError,
    WordMatch,
)
from dyssweep.analysis.phonemes.lexicon import SYMBOL_CLASSES, Cell, Lexicon
from dyssweep.common.scripts import has_unspaced_script

ANY_POSITION = "any"
COUNT_COLUMNS = [
    *SymbolError._fields,
    *("count", "total", "prompts", "rate", "ci_low", "ci_high", "expected_rate", "p_value", "p_adjusted"),
    *("distinct_words", "is_pattern", "examples"),
]
MIN_TESTED_PROMPTS = 4
"""A symbol in fewer prompts is counted but not tested."""
MIN_DISTINCT_WORDS = 3
"""Errors in fewer distinct words are evidence about those words, and not about a symbol."""

# A random word is sometimes a near miss by chance, so a pattern must exceed its expected rate by a margin. It is a
# constant plus a multiple of the fraction of words that are unrelated substitutions.
_MARGIN_TERMS = (0.01, 0.06)
_REPLACEMENT_MARGIN_TERMS = (0.002, 0.02)
# If a transcript is expected to have more errors of a kind than this, their presence says little, so rates are tested.
_MAX_EXPECTED_PRESENCE = 0.25
_POSITION_WEIGHT = 1 / 3
_WORD_CELL = ("", "")  # its total is the number of reference words, which are the opportunities for an insertion
_MIN_SPECIFIC_SHARE = 0.75
_MAX_EXAMPLES = 2


@dataclass
class _Exposure:
    """How often a cell occurs.

    Attributes:
        total: The number of occurrences.
        squares: The sum over prompts of the squared number.
        prompts: The number of prompts with an occurrence.
        mean_total: The sum over prompts of the mean number in one transcript.
    """

    total: int = 0
    squares: int = 0
    prompts: int = 0
    mean_total: float = 0


class ErrorTally:
    """The word outcomes and symbol errors of one set of transcripts.

    Args:
        transcripts: Each transcript's prompt and alignment.
        lexicon: The lexicon of the alignments.

    Attributes:
        word_counts: The number of words with each of `WORD_OUTCOMES`.
        prompt_count: The number of distinct prompts.
    """

    def __init__(self, transcripts: Iterable[tuple[Hashable, Sequence[WordMatch]]], lexicon: Lexicon) -> None:
        self._lexicon = lexicon
        self.word_counts = dict.fromkeys(WORD_OUTCOMES, 0)
        self._exposures: dict[Cell, _Exposure] = defaultdict(_Exposure)
        self._matches_by_error: dict[SymbolError, list[WordMatch]] = defaultdict(list)
        # The number of prompts with each error. A prompt counts as the fraction of its transcripts that have it.
        self._presences: dict[SymbolError, float] = defaultdict(float)
        transcripts_by_prompt = defaultdict(list)
        for prompt, matches in transcripts:
            transcripts_by_prompt[prompt].append(matches)
        self.prompt_count = len(transcripts_by_prompt)
        for prompt_transcripts in transcripts_by_prompt.values():
            self._add_exposures(prompt_transcripts)
            for matches in prompt_transcripts:
                self._add_errors(matches, 1 / len(prompt_transcripts))
        symbols = {symbol for symbol, _ in self._exposures} - {*SYMBOL_CLASSES, ""}
        self._class_sizes = Counter(map(lexicon.get_class, symbols))

    def _add_exposures(self, transcripts: list[Sequence[WordMatch]]) -> None:
        """Count the cells in all the transcripts of one prompt."""
        matches = [match for match in chain(*transcripts) if match.cells]
        cell_counts: dict[Cell, int] = defaultdict(int)
        if matches:
            cell_counts[_WORD_CELL] = sum(len(match.reference) for match in matches)
        for cell, count in Counter(chain.from_iterable(match.cells for match in matches)).items():
            for parent_cell in self._iter_parent_cells(*cell):
                cell_counts[parent_cell] += count
        for cell, count in cell_counts.items():
            exposure = self._exposures[cell]
            exposure.total += count
            exposure.squares += count**2
            exposure.prompts += 1
            exposure.mean_total += count / len(transcripts)

    def _add_errors(self, matches: Sequence[WordMatch], weight: float) -> None:
        """Count the outcomes and errors of one transcript, which is the fraction `weight` of its prompt's."""
        present_errors = set()
        for match in matches:
            self.word_counts[match.outcome] += len(match.reference or match.hypothesis)
            for error in match.errors:
                cells = self._iter_parent_cells(error.symbol, error.position)
                for cell, replacement in product(cells, {"", error.replacement}):
                    parent_error = SymbolError(error.error, *cell, replacement)
                    self._matches_by_error[parent_error].append(match)
                    present_errors.add(parent_error)
        for error in present_errors:
            self._presences[error] += weight

    def _iter_parent_cells(self, symbol: str, position: str) -> Iterator[Cell]:
        """Yield the cell itself, and those that also cover its class or any position."""
        return product((symbol, self._lexicon.get_class(symbol)), (position, ANY_POSITION))

    def tabulate(self, alpha: float) -> pd.DataFrame:
        """Return `COUNT_COLUMNS` for each error that occurred, and each substitution or deletion that could have.

        Args:
            alpha: One minus each interval's confidence level, and the false discovery rate of the patterns.
        """
        cells = [cell for cell in self._exposures if cell != _WORD_CELL]
        possible_errors = {SymbolError(error, *cell) for error in (SUBSTITUTION, DELETION) for cell in cells}
        observed_errors = (
            error for error in self._matches_by_error if not (error.replacement and error.symbol in SYMBOL_CLASSES)
        )
        errors = sorted(possible_errors.union(observed_errors))
        if not errors:
            return pd.DataFrame(columns=COUNT_COLUMNS).astype({"is_pattern": bool})
        exposures = [self._exposures[_WORD_CELL if error.error == INSERTION else error[1:3]] for error in errors]
        counts = np.array([self._count(error) for error in errors])
        totals, squares, prompts = np.array([(item.total, item.squares, item.prompts) for item in exposures]).T
        rates = np.minimum(counts / totals, 1)  # a word can have several insertions
        # Kish's effective sample size, as if the occurrences within a prompt were perfectly correlated.
        sizes = totals.astype(float) ** 2 / squares
        successes, failures = rates * sizes, (1 - rates) * sizes

        expected_rates = np.array([self._estimate_expected_rate(error) for error in errors])
        null_rates = np.minimum(expected_rates + self._compute_margins(errors), 1)
        # By the union bound, this limits the probability that a transcript has the error, however its words depend.
        null_presences = null_rates * np.array([item.mean_total for item in exposures]) / prompts
        presences = np.minimum([self._presences.get(error, 0) for error in errors], prompts)
        p_values = np.where(
            null_presences <= _MAX_EXPECTED_PRESENCE,
            betainc(presences, prompts - presences + 1, null_presences),
            betainc(successes, failures + 1, null_rates),
        )
        weights = self._compute_weights(errors)
        is_tested = (prompts >= MIN_TESTED_PROMPTS) & np.isfinite(expected_rates) & (weights > 0)
        p_values = np.where(is_tested & (counts > 0), p_values, 1.0)
        adjusted = _adjust_p_values(p_values, np.where(is_tested, weights, 1))

        matches = [self._matches_by_error.get(error, []) for error in errors]
        word_counts = np.array([len({match.reference for match in items}) for items in matches])
        is_pattern = adjusted <= alpha
        for index in np.flatnonzero(is_pattern):
            is_pattern[index] = self._is_widespread(errors[index], word_counts[index])
        values = (
            *zip(*errors, strict=True),
            *(counts, totals, prompts, rates),
            np.where(counts > 0, betaincinv(successes, failures + 1, alpha / 2), 0),
            np.where(rates < 1, betaincinv(successes + 1, failures, 1 - alpha / 2), 1),
            expected_rates,
            *(np.where(is_tested, column, np.nan) for column in (p_values, adjusted)),
            *(word_counts, is_pattern, list(map(_format_examples, matches))),
        )
        return pd.DataFrame(dict(zip(COUNT_COLUMNS, values, strict=True)))

    def _is_widespread(self, error: SymbolError, distinct_word_count: int) -> bool:
        """Return whether `error` is not due to a few words or, for a class, mostly to one of its symbols."""
        if error.symbol in SYMBOL_CLASSES:
            symbols = {other.symbol for other in self._matches_by_error}.difference(SYMBOL_CLASSES)
            members = {symbol for symbol in symbols if self._lexicon.get_class(symbol) == error.symbol}
            if any(2 * self._count(error._replace(symbol=symbol)) > self._count(error) for symbol in members):
                return False
        return distinct_word_count >= MIN_DISTINCT_WORDS or has_unspaced_script(error.symbol)  # it is a whole token

    def _count(self, error: SymbolError) -> int:
        return len(self._matches_by_error.get(error, ()))

    def _get_total(self, cell: Cell) -> int:
        return self._exposures[cell].total if cell in self._exposures else 0

    def _estimate_expected_rate(self, error: SymbolError) -> float:
        """Return the rate of `error` if it were unrelated to its symbol or, for a class, to its position.

        It is NaN if there is nothing to compare with.
        """
        error_type, symbol, position, replacement = error
        if symbol not in SYMBOL_CLASSES:
            parent = SymbolError(error_type, self._lexicon.get_class(symbol), position, replacement)
        elif position != ANY_POSITION:
            parent = SymbolError(error_type, symbol, ANY_POSITION)
        else:
            return np.nan
        total, parent_total = self._get_total(error[1:3]), self._get_total(parent[1:3])
        other_count = self._count(parent) - self._count(error)
        words = self._exposures[_WORD_CELL]
        # One pseudo-observation keeps the estimate above zero. It is repeated as often as the prompts are.
        prior = words.total / words.mean_total
        if error_type != INSERTION:
            # The replacement cannot be substituted for itself.
            other_total = parent_total - total - self._get_total((replacement, position)) * bool(replacement)
            return (other_count + prior / 2) / (other_total + prior) if other_total > 0 else np.nan
        if symbol in SYMBOL_CLASSES:  # a word has several medial positions, so no other position is comparable
            return np.nan if position == "medial" else (other_count + prior / 2) / words.total
        # Random insertions may follow the symbols' frequencies, or be uniform.
        share = max(total / max(parent_total, 1), 1 / max(self._class_sizes[parent.symbol], 1))
        return self._count(parent) / words.total * share

    def _compute_margins(self, errors: list[SymbolError]) -> FloatArray:
        unrelated_fraction = self.word_counts["unrelated"] / self._get_total(_WORD_CELL)
        terms = np.array([_REPLACEMENT_MARGIN_TERMS if error.replacement else _MARGIN_TERMS for error in errors])
        return terms[:, 0] + terms[:, 1] * unrelated_fraction

    def _compute_weights(self, errors: list[SymbolError]) -> FloatArray:
        """Return each test's share of the false discovery rate, among all possible errors, observed or not.

        A symbol's three positions together weigh as much as `ANY_POSITION`. Its replacements within its class together
        weigh as much as a deletion, and any other replacement is not tested.
        """
        get_class = self._lexicon.get_class
        class_sizes = self._class_sizes

        def get_position_weight(position: str) -> float:
            return 1 if position == ANY_POSITION else _POSITION_WEIGHT

        def get_weight(error: SymbolError) -> float:
            weight = get_position_weight(error.position)
            if not error.replacement:
                return weight
            is_same_class = get_class(error.replacement) == get_class(error.symbol)
            return weight * is_same_class / class_sizes[get_class(error.symbol)]

        # A cell can be deleted, substituted, or substituted by a given symbol. Any symbol can be inserted anywhere.
        total_weight = 2 * (class_sizes.total() + len(class_sizes)) + 3 * sum(
            get_position_weight(position)
            for (symbol, position), exposure in self._exposures.items()
            if symbol and exposure.prompts >= MIN_TESTED_PROMPTS
        )
        return np.array([get_weight(error) for error in errors]) / total_weight


def _adjust_p_values(p_values: FloatArray, weights: FloatArray) -> FloatArray:
    """Apply the weighted Benjamini-Hochberg procedure. `weights` sum to 1 over all tests, including omitted ones."""
    weighted = np.where(p_values < 1, p_values / weights, np.inf)
    order = np.argsort(weighted)
    bounds = weighted[order] / np.arange(1, len(order) + 1)
    adjusted = np.empty(len(order))
    adjusted[order] = np.minimum.accumulate(bounds[::-1])[::-1]
    return np.clip(adjusted, p_values, 1)


def select_patterns(counts: pd.DataFrame) -> pd.DataFrame:
    """Return one pattern for each symbol and error type in a result of `ErrorTally.tabulate`, most significant first.

    It is the most specific one that accounts for most of the errors of the most significant one.
    """
    if not counts["is_pattern"].any():  # the usual case, in which grouping would take a fifth of the analysis's time
        return counts.iloc[:0]
    patterns = counts[counts["is_pattern"]].sort_values("p_value", kind="stable")
    labels = []
    for _, rows in patterns.groupby(["error", "symbol"], sort=False):
        rows = rows[rows["count"] >= _MIN_SPECIFIC_SHARE * rows["count"].iloc[0]]
        labels.append((2 * rows["replacement"].ne("") + rows["position"].ne(ANY_POSITION)).idxmax())
    return patterns.loc[labels]


def _format_examples(matches: list[WordMatch]) -> str:
    if not matches:
        return ""
    texts = Counter(f"{' '.join(match.reference)} > {' '.join(match.hypothesis)}" for match in matches)
    return ", ".join(sorted(texts, key=lambda text: (-texts[text], text))[:_MAX_EXAMPLES])
