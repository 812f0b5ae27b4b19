"""Learning curves: a power law of one speaker's error rate in minutes of training audio, with a bootstrap band.

Equation numbers refer to docs/statistical-method.md.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from itertools import pairwise, product
from math import inf

import numpy as np

from dyssweep.analysis.array_types import FloatArray
from dyssweep.analysis.options import compute_min_sample_size
from dyssweep.analysis.stats.bootstrap import STUDENTIZED_RESAMPLE_COUNT, resample_column_sums
from dyssweep.analysis.stats.estimation import ZERO_ERROR_ARM, PairedSample
from dyssweep.analysis.stats.inference import compute_studentized_interval
from dyssweep.analysis.stats.replication import Replication, add_assumed_variance
from dyssweep.analysis.table.pairing import SpeakerGrid

MIN_SIZE_COUNT = 3
MAX_EXTRAPOLATION_FACTOR = 4
"""A curve is extrapolated to at most this multiple of the largest training size."""

# The grid search's (offset, exponent) candidates. An offset is a fraction of the largest training size.
_ZERO_OFFSET_SHAPES = np.array(list(product([0], np.linspace(0.02, 2, 100))))
_OFFSET_SHAPES = np.array(list(product(np.geomspace(0.03, 1, 6), np.geomspace(0.1, 2, 30))))
_ALL_SHAPES = np.vstack([_ZERO_OFFSET_SHAPES, _OFFSET_SHAPES])
# The least-squares weights assume that the variance of an error rate is proportional to the rate plus this.
_VARIANCE_INTERCEPT = 0.05
# The curve is evaluated at this many sizes below the largest one, and at as many from the largest one onwards.
_POINTS_PER_RANGE = 25
_LACK_OF_FIT_RESAMPLE_COUNT = 200


class NoFitReason(StrEnum):
    """The reason that a curve is not extrapolated. The values appear in the result column `outlook`."""

    UNFINISHED = "unfinished"
    TOO_FEW_SIZES = "too few sizes"
    NO_CLEAR_DECREASE = "no clear fall"


@dataclass(frozen=True)
class CurveFit:
    """A fitted curve and its pointwise confidence band.

    Attributes:
        minutes: Training sizes, from the smallest measured to `MAX_EXTRAPOLATION_FACTOR` times the largest.
        rate: The fitted error rate at each of `minutes`.
        low: The band's lower limit at each of `minutes`.
        high: The band's upper limit at each of `minutes`.
        max_measured_minutes: The largest measured size, beyond which the curve is extrapolated.
    """

    minutes: FloatArray
    rate: FloatArray
    low: FloatArray
    high: FloatArray
    max_measured_minutes: float

    def estimate_additional_minutes(self, target: float) -> tuple[float, float, float]:
        """Return the minutes beyond the largest measured size that bring the error rate down to `target`.

        Returns:
            The estimate and its lower and upper limits. Each is infinite if its curve does not reach `target`.
        """
        estimate = self._find_additional_minutes(self.rate, target)
        low = self._find_additional_minutes(self.low, target)
        high = self._find_additional_minutes(self.high, target)
        return estimate, min(low, estimate), max(high, estimate)

    def _find_additional_minutes(self, curve: FloatArray, target: float) -> float:
        is_extrapolated = self.minutes >= self.max_measured_minutes
        rates = curve[is_extrapolated]
        if rates.min() > target:
            return inf
        # Negated, because np.interp needs increasing x coordinates.
        crossing = np.interp(-target, -np.minimum.accumulate(rates), self.minutes[is_extrapolated])
        return float(crossing) - self.max_measured_minutes


def fit_curve(grid: SpeakerGrid, arms: Sequence[str], minutes: Sequence[float], alpha: float) -> CurveFit | NoFitReason:
    """Fit `floor + scale * (minutes + offset) ** -exponent`, with a floor or an offset but not both (equation 34).

    Args:
        grid: One speaker's results.
        arms: The names of the curve's arms, in increasing order of training size.
        minutes: Each arm's minutes of training audio.
        alpha: One minus the band's confidence level.
    """
    if not have_same_observations(grid, arms):
        return NoFitReason.UNFINISHED
    if len(arms) < MIN_SIZE_COUNT:
        return NoFitReason.TOO_FEW_SIZES
    arm_indices = _find_arm_indices(grid, arms)
    sample = PairedSample(grid, grid.has_result[arm_indices[0]])
    if not _is_significant_decrease(grid, sample, arm_indices[0], arm_indices[-1], alpha):
        return NoFitReason.NO_CLEAR_DECREASE

    sizes = np.array(minutes) / minutes[-1]
    rates = np.array([sample.compute_error_rate(arm_index) for arm_index in arm_indices])
    weights = 1 / (rates + _VARIANCE_INTERCEPT)
    perturbations = _draw_perturbations(sample, arm_indices, rates, sizes, weights)
    interpolated_sizes = np.geomspace(sizes[0], 1, _POINTS_PER_RANGE, endpoint=False)
    extrapolated_sizes = np.geomspace(1, MAX_EXTRAPOLATION_FACTOR, _POINTS_PER_RANGE)
    output_sizes = np.append(interpolated_sizes, extrapolated_sizes)
    curves = _fit_power_laws(np.vstack([rates, rates - perturbations]), sizes, weights, output_sizes)

    bootstrap_curves = curves[1:]
    fitted_decreases = bootstrap_curves[:, 0] - bootstrap_curves[:, _POINTS_PER_RANGE]
    if np.quantile(fitted_decreases, alpha / 2) <= 0:
        return NoFitReason.NO_CLEAR_DECREASE
    low, high = np.quantile(bootstrap_curves, [alpha / 2, 1 - alpha / 2], axis=0)
    return CurveFit(output_sizes * minutes[-1], curves[0], low, high, minutes[-1])


def have_same_observations(grid: SpeakerGrid, arms: Sequence[str]) -> bool:
    """Return whether every arm named in `arms` has results in `grid`, for the same runs and utterances."""
    arm_indices = _find_arm_indices(grid, arms)
    if len(arm_indices) < len(arms):
        return False
    return bool((grid.has_result[arm_indices] == grid.has_result[arm_indices[0]]).all())


def _find_arm_indices(grid: SpeakerGrid, arms: Sequence[str]) -> list[int]:
    """Return the index in `grid` of each of `arms` that has results."""
    indices_by_name = {str(grid.table.arm.names[code]): index for index, code in enumerate(grid.arm_codes)}
    return [indices_by_name[arm] for arm in arms if arm in indices_by_name]


def _is_significant_decrease(
    grid: SpeakerGrid, sample: PairedSample, smallest_arm: int, largest_arm: int, alpha: float
) -> bool:
    estimate = sample.estimate_difference(largest_arm, smallest_arm)
    if estimate is None or sample.prompt_count < compute_min_sample_size(alpha):
        return False
    arms = (largest_arm, smallest_arm)
    replications = [Replication.classify(grid, sample, arm) for arm in arms]
    estimate = add_assumed_variance(estimate, replications, map(sample.compute_error_rate, arms))
    return compute_studentized_interval(estimate, alpha).high < 0


def _draw_perturbations(
    sample: PairedSample, arm_indices: Sequence[int], rates: FloatArray, sizes: FloatArray, weights: FloatArray
) -> FloatArray:
    """Draw a [resample, size] array of deviations of the measured `rates` from the true curve (equation 35)."""
    prompt_deviations = _resample_rates(sample, arm_indices) - rates
    lack_of_fit_variances = _estimate_lack_of_fit(rates, prompt_deviations, sizes, weights)
    # A difference between two sizes has twice the size-specific variance, and none of the shared variance.
    size_specific_variance = _estimate_mean_excess(sample, pairwise(arm_indices)) / 2
    total_run_variance = _estimate_mean_excess(sample, [(arm_index, ZERO_ERROR_ARM) for arm_index in arm_indices])
    shared_variance = max(0.0, total_run_variance - size_specific_variance)

    rng = np.random.default_rng(0)
    column_shape = (STUDENTIZED_RESAMPLE_COUNT, 1)

    def draw_t_scales(df: int) -> FloatArray:
        """Draw the factors that turn normal deviates into Student's t, because each variance is an estimate."""
        return np.sqrt(df / rng.chisquare(df, column_shape))

    prompt_df = sample.prompt_count - 1
    prompt_term = prompt_deviations * np.sqrt(sample.prompt_count / prompt_df) * draw_t_scales(prompt_df)
    size_sd = np.sqrt(np.maximum(lack_of_fit_variances, size_specific_variance))
    size_term = rng.normal(size=prompt_deviations.shape) * size_sd * draw_t_scales(len(sizes) + sample.run_count)
    shared_term = rng.normal(size=column_shape) * np.sqrt(shared_variance) * draw_t_scales(max(sample.run_count - 1, 2))
    return prompt_term + size_term + shared_term


def _resample_rates(sample: PairedSample, arm_indices: Sequence[int]) -> FloatArray:
    """Return a [resample, size] array of error rates. Every size has the same resamples of the prompts."""
    columns = [sample.get_errors(arm_index) for arm_index in arm_indices]
    columns.append(sample.words)
    prompt_totals = np.stack([np.bincount(sample.prompt_codes, column) for column in columns], axis=1).astype(float)
    sorted_totals = prompt_totals[np.lexsort(prompt_totals.T)]
    *error_sums, word_sums = resample_column_sums(sorted_totals, STUDENTIZED_RESAMPLE_COUNT)
    return (np.array(error_sums) / np.maximum(word_sums, 1)).T


def _estimate_mean_excess(sample: PairedSample, arm_pairs: Iterable[tuple[int, int]]) -> float:
    """Return the mean over `arm_pairs` of the between-run variance that resampling prompts omits, floored at zero."""
    estimates = [sample.estimate_difference(*arm_pair) for arm_pair in arm_pairs]
    return max(0.0, float(np.mean([estimate.components.excess for estimate in estimates if estimate])))


def _estimate_lack_of_fit(
    rates: FloatArray, prompt_deviations: FloatArray, sizes: FloatArray, weights: FloatArray
) -> FloatArray:
    """Return each size's residual variance about a pure power law, beyond what prompt sampling explains.

    The fit has no floor or offset, because with either it could interpolate any three points.
    """
    fitted_rates = _fit_power_laws(rates[None], sizes, weights, sizes, is_pure=True)[0]
    rate_rows = np.vstack([rates, fitted_rates + prompt_deviations[:_LACK_OF_FIT_RESAMPLE_COUNT]])
    residual_squares = (rate_rows - _fit_power_laws(rate_rows, sizes, weights, sizes, is_pure=True)) ** 2 @ weights
    unexplained_squares = max(residual_squares[0] - residual_squares[1:].mean(), 0)
    return unexplained_squares / (len(sizes) - 2) / weights


def _fit_power_laws(
    rates: FloatArray, sizes: FloatArray, weights: FloatArray, output_sizes: FloatArray, *, is_pure: bool = False
) -> FloatArray:
    """Fit each row of `rates` by weighted least squares, and evaluate the fits at `output_sizes`.

    The offset and the exponent are found by grid search. For fixed values of those, the model is linear in the floor
    and the scale. With `is_pure`, the floor and the offset are zero.
    """
    shapes = _ZERO_OFFSET_SHAPES if is_pure else _ALL_SHAPES
    offsets, exponents = shapes.T[:, :, None]
    normalized_weights = weights / weights.sum()
    regressors = (sizes + offsets) ** -exponents
    mean_regressors = regressors @ normalized_weights
    mean_squares = regressors**2 @ normalized_weights
    mean_rates = (rates @ normalized_weights)[:, None]
    mean_products = rates @ (regressors * normalized_weights).T

    # Solve the normal equations for every [row, shape].
    intercepts = (mean_rates * mean_squares - mean_products * mean_regressors) / (mean_squares - mean_regressors**2)
    allows_floor = (offsets[:, 0] == 0) & (not is_pure)
    floors = np.maximum(intercepts, 0) * allows_floor
    scales = (mean_products - floors * mean_regressors) / mean_squares

    # Maximising the explained sum of squares minimises the residual sum of squares.
    best_shapes = np.argmax(floors * mean_rates + scales * mean_products, axis=1)
    rows = np.arange(len(rates))
    best_floors = floors[rows, best_shapes, None]
    best_scales = scales[rows, best_shapes, None]
    return np.maximum(best_floors + best_scales * (output_sizes + offsets[best_shapes]) ** -exponents[best_shapes], 0)
