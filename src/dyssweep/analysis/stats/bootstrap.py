"""Paired bootstraps: studentised over prompts (the default method), and percentile over rows.

Equation numbers refer to docs/statistical-method.md.
"""

from dataclasses import dataclass
from functools import lru_cache
from math import ceil
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, stdtrit

from dyssweep.analysis.array_types import FloatArray

STUDENTIZED_RESAMPLE_COUNT = 1999
PERCENTILE_RESAMPLE_COUNT = 4999

# The scale factors are calibrated on a 95% interval. Student's t carries them to other confidence levels.
_TAIL_PROBABILITY = 0.025
_MIN_STANDARD_ERROR_SCALE = 0.5
# With fewer prompts, skewness is estimated too poorly to shorten either side of the interval.
_MIN_PROMPTS_TO_NARROW = 10
# With more rows, multinomial counts of the distinct rows are faster to draw than row indices.
_MAX_ROWS_FOR_INDEX_SAMPLING = 1000


class IntervalResult(NamedTuple):
    """The limits of a confidence interval, and the two-sided p-value for a true value of zero."""

    low: float
    high: float
    p_value: float


@dataclass(frozen=True)
class PromptVariance:
    """The prompt sampling variance of a difference in error rate.

    Attributes:
        variance: The linearised variance, clustered by prompt (equation 2).
        df: Its degrees of freedom: the number of prompts minus one.
        lower_scale: The bootstrap's factor on `variance` for the lower confidence limit (equation 5).
        upper_scale: The same factor for the upper limit.
    """

    variance: float
    df: int
    lower_scale: float
    upper_scale: float


def estimate_prompt_variance(differences: FloatArray, words: FloatArray, observation_count: float) -> PromptVariance:
    """Estimate the prompt sampling variance, and its skewness correction by a studentised bootstrap (equations 2-5).

    Args:
        differences: For each prompt, the arm's errors minus the baseline's. Needs at least two prompts.
        words: For each prompt, the number of reference words.
        observation_count: The number of paired observations that the prompts' totals were summed over.
    """
    prompt_count = len(words)
    total_words = words.sum()
    residuals = differences - differences.sum() / total_words * words

    # A canonical order makes the seeded resamples independent of how the prompts are labelled.
    order = np.lexsort((differences, np.abs(differences), words))
    residuals = residuals[order]
    words = words[order]

    t_quantile = stdtrit(prompt_count - 1, 1 - _TAIL_PROBABILITY)
    # The rule of three: this fraction of all prompts could differ by one error although none in the test set does.
    unobserved_fraction = 1 - (2 * _TAIL_PROBABILITY) ** (1 / prompt_count)
    variance_floor = (unobserved_fraction * observation_count / t_quantile) ** 2
    bessel_correction = prompt_count / (prompt_count - 1)

    t_statistics = np.sort(_resample_t_statistics(residuals, words, variance_floor))
    rank = round(_TAIL_PROBABILITY * (STUDENTIZED_RESAMPLE_COUNT + 1))
    min_scale = _MIN_STANDARD_ERROR_SCALE if prompt_count >= _MIN_PROMPTS_TO_NARROW else 1
    return PromptVariance(
        variance=max(bessel_correction * (residuals @ residuals), variance_floor) / total_words**2,
        df=prompt_count - 1,
        lower_scale=max(min_scale, t_statistics[-rank] / t_quantile) ** 2,
        upper_scale=max(min_scale, -t_statistics[rank - 1] / t_quantile) ** 2,
    )


def compute_percentile_interval(differences: FloatArray, words: FloatArray, alpha: float) -> IntervalResult:
    """Compute Bisani and Ney's percentile bootstrap interval, which treats observations as independent (equation 24).

    Args:
        differences: For each observation, the arm's errors minus the baseline's.
        words: For each observation, the number of reference words.
        alpha: One minus the confidence level.
    """
    observations = np.stack([differences, words], axis=1)[np.lexsort((differences, words))]
    difference_sums, word_sums = resample_column_sums(observations, PERCENTILE_RESAMPLE_COUNT)
    deltas = np.sort(difference_sums / np.maximum(word_sums, 1))
    rank = max(1, ceil(alpha / 2 * (PERCENTILE_RESAMPLE_COUNT + 1) - 1e-9) - 1)
    tail_count = min((deltas >= 0).sum(), (deltas <= 0).sum())
    p_value = min(1, 2 * (tail_count + 1) / (PERCENTILE_RESAMPLE_COUNT + 1))
    if tail_count == 0:
        # Extrapolate with a normal tail. Otherwise no p-value could survive Holm's adjustment over many comparisons.
        p_value = min(p_value, 2 * ndtr(-abs(deltas.mean()) / max(deltas.std(), 1e-12)))
    return IntervalResult(deltas[rank - 1], deltas[-rank], p_value)


def resample_column_sums(values: FloatArray, resample_count: int) -> FloatArray:
    """Resample the rows of `values` with replacement, from a fixed seed, and sum each column.

    Args:
        values: A [row, column] array.
        resample_count: The number of bootstrap resamples.

    Returns:
        A [column, resample] array of sums.
    """
    row_count = len(values)
    if row_count <= _MAX_ROWS_FOR_INDEX_SAMPLING:
        return (_draw_row_counts(row_count, resample_count) @ values).T
    distinct_rows, frequencies = np.unique(values, axis=0, return_counts=True)
    counts = np.random.default_rng(0).multinomial(row_count, frequencies / row_count, resample_count)
    return (counts @ distinct_rows).T


def _resample_t_statistics(residuals: FloatArray, words: FloatArray, variance_floor: float) -> FloatArray:
    """Return the studentised statistic of each resample of the prompts (equation 4)."""
    bessel_correction = len(words) / (len(words) - 1)
    terms = np.stack([residuals, words, residuals**2, residuals * words, words**2], axis=1)
    residual_sums, word_sums, residual_squares, cross_products, word_squares = resample_column_sums(
        terms, STUDENTIZED_RESAMPLE_COUNT
    )
    shifts = residual_sums / np.maximum(word_sums, 1)
    # The expansion of sum((residual - shift * words) ** 2), so that one matrix product serves all resamples.
    sums_of_squares = residual_squares - 2 * shifts * cross_products + shifts**2 * word_squares
    return residual_sums / np.sqrt(np.maximum(bessel_correction * sums_of_squares, variance_floor))


@lru_cache(maxsize=4)
def _draw_row_counts(row_count: int, resample_count: int) -> FloatArray:
    """Return a [resample, row] array of how many times each resample contains each row."""
    row_indices = np.random.default_rng(0).integers(row_count, size=(resample_count, row_count))
    flat_indices = row_indices + row_count * np.arange(resample_count)[:, None]
    counts = np.bincount(flat_indices.ravel(), minlength=flat_indices.size)
    return counts.reshape(flat_indices.shape).astype(float)
