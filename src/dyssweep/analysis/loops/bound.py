"""An upper confidence bound on an error rate that allows for decoder loops too rare to be in the test set.

The equations are 43 to 45 of docs/statistical-method.md.
"""

from bisect import bisect_left
from dataclasses import dataclass
from math import copysign, sqrt
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import gammaincinv

from dyssweep.analysis.array_types import FloatArray, IntArray
from dyssweep.analysis.table.columns import encode_column, format_example_rows, renumber_codes
from dyssweep.analysis.table.encoding import EncodedResults
from dyssweep.common.scripts import has_unspaced_script
from dyssweep.errors import AnalysisError

# The length of Whisper's decoder context, which is assumed for a row without a `token_limit`.
_DEFAULT_TOKEN_LIMIT = 448
_TOKEN_LIMIT_COLUMN = "token_limit"
# The mean length of the tokens in Whisper's vocabulary, rounded up: a word with its space, and a run of kana or Han.
_CHARACTERS_PER_TOKEN, _UNSPACED_CHARACTERS_PER_TOKEN = 7, 2
_STEPS_PER_UNIT_RATE = 10_000
_MAX_RATE = 10_000
_MAX_PROMPT_COUNT = 10**9
# A gamma distribution with less skewness is indistinguishable from a normal one, and slow to invert.
_MIN_SKEWNESS = 0.01


def compute_max_errors(table: EncodedResults, *, is_cer: bool, is_capped: bool) -> FloatArray:
    """Return the error count that each row would have at most if its decoder looped.

    An edit distance is at most the length of the longer text, and a word takes at least one token.

    Raises:
        AnalysisError: If a value of `token_limit` is neither empty nor a non-negative number.
    """
    if is_capped:
        return table.words
    is_unspaced = np.fromiter(map(has_unspaced_script, table.reference.names), bool)[table.reference.codes]
    errors_per_token = np.where(is_unspaced, _UNSPACED_CHARACTERS_PER_TOKEN, _CHARACTERS_PER_TOKEN if is_cer else 1)
    longest_loop = table.errors[table.is_looped].max(initial=0)
    token_limits = _parse_token_limits(table.frame)
    default_errors = np.maximum(_DEFAULT_TOKEN_LIMIT * errors_per_token, longest_loop)
    loop_errors = np.where(np.isnan(token_limits), default_errors, token_limits * errors_per_token)
    return np.maximum(loop_errors, np.maximum(table.errors, table.words))


def _parse_token_limits(frame: pd.DataFrame) -> FloatArray:
    """Return each row's `token_limit`, or NaN if it has none."""
    column = encode_column(frame, _TOKEN_LIMIT_COLUMN, lambda value: str(value).strip())
    limits = pd.to_numeric(pd.Series(column.names), errors="coerce").to_numpy(float)[column.codes]
    invalid_rows = np.flatnonzero(~(column.get_row_mask("") | ((limits >= 0) & np.isfinite(limits))))
    if invalid_rows.size:
        examples = format_example_rows(frame, invalid_rows, _TOKEN_LIMIT_COLUMN)
        raise AnalysisError(
            f"'{_TOKEN_LIMIT_COLUMN}' must be a non-negative number:{examples}"
            "Give the most tokens that the decoder could write, or leave it empty."
        )
    return limits


@dataclass(frozen=True)
class RateBound:
    """Gaffke's bound: the Bayesian bootstrap of one arm's prompts, with one more prompt on which the decoder loops.

    Attributes:
        errors: The error count of each prompt, summed over its recordings and runs.
        words: The reference length of each prompt, likewise.
        loop_errors: The largest error count that a prompt could have, if all of its recordings and runs looped.
        loop_words: The reference length of that prompt.
        run_variance: The between-run variance of the error rate, which resampling prompts omits.
        alpha: The probability that the true error rate exceeds the bound.
    """

    errors: FloatArray
    words: FloatArray
    loop_errors: float
    loop_words: float
    run_variance: float
    alpha: float

    @classmethod
    def from_rows(
        cls, table: EncodedResults, row_indices: IntArray, max_errors: FloatArray, run_variance: float, alpha: float
    ) -> Self:
        """Sum one speaker's rows for one arm by prompt. Each row's errors are limited to its entry in `max_errors`."""
        prompt_codes = renumber_codes(table.prompt_codes[row_indices])
        errors = np.bincount(prompt_codes, np.minimum(table.errors[row_indices], max_errors[row_indices]))
        words = np.bincount(prompt_codes, table.words[row_indices])
        loop_errors = np.bincount(prompt_codes, max_errors[row_indices])
        # Among prompts with equal `loop_errors`, the shortest raises the rate most.
        index = np.lexsort((-words, loop_errors))[-1]
        return cls(errors.astype(float), words.astype(float), loop_errors[index], words[index], run_variance, alpha)

    def compute_upper_limit(self) -> float:
        """Return the bound, rounded down to a multiple of 0.0001, so that it is below a rate if `is_below` is true."""
        steps = range(_MAX_RATE * _STEPS_PER_UNIT_RATE)
        step = bisect_left(steps, True, key=lambda step: self.is_below(step / _STEPS_PER_UNIT_RATE))
        return (step - 1) / _STEPS_PER_UNIT_RATE

    def find_prompt_count(self, target: float) -> int:
        """Return the number of prompts, with the same errors as these, for which the bound is below `target`."""
        prompt_count = len(self.words)
        counts = range(_MAX_PROMPT_COUNT)
        return bisect_left(counts, True, prompt_count, key=lambda count: self.is_below(target, count / prompt_count))

    def is_below(self, rate: float, scale: float = 1) -> bool:
        """Return whether the true error rate is significantly below `rate`, with `scale` times as many prompts.

        The sum of the residuals with independent exponential weights must be negative with probability `1 - alpha`.
        Its distribution is approximated by the shifted gamma with the same three cumulants. That is exact for loops of
        equal length, where it gives the exact Poisson limit on their number.
        """
        residuals = self.errors - rate * self.words
        squares = residuals * residuals
        loop_residual = self.loop_errors - rate * self.loop_words
        mean = scale * residuals.sum() + loop_residual
        variance = scale * squares.sum() + loop_residual**2 + self.run_variance * (scale * self.words.sum()) ** 2
        if variance == 0:
            return True
        skewness = 2 * (scale * (squares @ residuals) + loop_residual**3) / variance**1.5
        shape = 4 / max(abs(skewness), _MIN_SKEWNESS) ** 2
        quantile = gammaincinv(shape, self.alpha if skewness < 0 else 1 - self.alpha)
        return bool(mean + copysign(sqrt(variance / shape), skewness) * (quantile - shape) < 0)
