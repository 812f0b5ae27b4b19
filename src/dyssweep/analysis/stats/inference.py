"""Confidence intervals and p-values on Satterthwaite's degrees of freedom, Holm's adjustment, and verdicts.

Equation numbers refer to docs/statistical-method.md.
"""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import betaincinv, ndtri, stdtr, stdtrit

from dyssweep.analysis.array_types import FloatArray
from dyssweep.analysis.stats.bootstrap import IntervalResult
from dyssweep.analysis.stats.estimation import DifferenceEstimate

BETTER = "better"
WORSE = "worse"
INCONCLUSIVE = "inconclusive"
TOO_LITTLE_DATA = "too little data"
# The verdicts of an interaction, about the first of its two groups.
GAINS_MORE = "gains more"
GAINS_LESS = "gains less"
# The verdicts of an error rate against a target.
TARGET_MET = "met"
TARGET_MISSED = "missed"
TARGET_UNDECIDED = "undecided"

# The conservative test has level alpha * (1 + 20 * alpha): 10% at an alpha of 5%, and nearly alpha in the far tail.
_LEVEL_INFLATION = 20

FloatOrArray = Any
"""A float, or an array of floats that broadcasts with the other arguments."""


class SatterthwaiteTest:
    """Two t-tests on a sampling variance plus a between-run variance, which must both reject (equations 18-21).

    The primary test is anti-conservative, above all in the far tail, when a few runs agree by chance. The conservative
    test treats the entire between-run variance as uncertain, and applies `bootstrap_scale` only if it exceeds 1.

    Args:
        sampling_variance: The variance from sampling prompts, or speakers.
        sampling_df: Its degrees of freedom.
        between_run: See `VarianceComponents`.
        excess: See `VarianceComponents`.
        run_df: The degrees of freedom of `between_run`.
        bootstrap_scale: The factor on `sampling_variance` for the side of the interval being computed.
        known_variance: A further variance that is assumed instead of estimated, and so has infinite degrees of freedom.
    """

    def __init__(
        self,
        sampling_variance: FloatOrArray,
        sampling_df: FloatOrArray,
        between_run: FloatOrArray,
        excess: FloatOrArray,
        run_df: FloatOrArray,
        bootstrap_scale: float = 1,
        known_variance: FloatOrArray = 0,
    ) -> None:
        added_variance = np.maximum(excess, 0)

        def combine_variances(
            scaled_variance: FloatOrArray, uncertain_variance: FloatOrArray
        ) -> tuple[FloatOrArray, FloatOrArray]:
            """Return the standard error and Satterthwaite's degrees of freedom (equation 18)."""
            variance = scaled_variance + added_variance + known_variance
            denominator = scaled_variance**2 / sampling_df + np.minimum(uncertain_variance, variance) ** 2 / run_df
            df = np.maximum(variance**2 / denominator, np.minimum(sampling_df, run_df))
            return np.sqrt(variance), df

        self._primary_error, self._primary_df = combine_variances(sampling_variance * bootstrap_scale, added_variance)
        self._conservative_error, self._conservative_df = combine_variances(
            sampling_variance * np.maximum(bootstrap_scale, 1), between_run - np.minimum(excess, 0)
        )

    def compute_detectable_effect(self, alpha: float, power: float) -> FloatOrArray:
        """Return the smallest true effect that both tests reject with probability `power` (equation 20)."""
        conservative_alpha = min(1, alpha * (1 + _LEVEL_INFLATION * alpha))
        primary_quantiles = stdtrit(self._primary_df, power) - stdtrit(self._primary_df, alpha / 2)
        conservative_quantiles = stdtrit(self._conservative_df, power) - stdtrit(
            self._conservative_df, conservative_alpha / 2
        )
        return np.maximum(primary_quantiles * self._primary_error, conservative_quantiles * self._conservative_error)

    def compute_margin_of_error(self, alpha: float) -> FloatOrArray:
        """Return the distance from the estimate to its confidence limit at level `1 - alpha`."""
        return self.compute_detectable_effect(alpha, power=0.5)

    def compute_p_value(self, absolute_effect: float) -> float:
        """Return the alpha at which the margin of error equals `absolute_effect` (equation 21)."""
        primary = 2 * stdtr(self._primary_df, -absolute_effect / self._primary_error)
        conservative = 2 * stdtr(self._conservative_df, -absolute_effect / self._conservative_error)
        # Invert the inflation of the conservative test's level.
        return max(primary, 2 * conservative / (1 + np.sqrt(1 + 4 * _LEVEL_INFLATION * conservative)))


class LimitTest:
    """The test behind one confidence limit: the less conservative of the alternatives that apply to it.

    Args:
        estimate: The difference.
        bootstrap_scale: The factor on the prompt sampling variance for this limit.
        run_variance_bound: This limit's entry of `DifferenceEstimate.run_variance_bounds`.
    """

    def __init__(self, estimate: DifferenceEstimate, bootstrap_scale: float, run_variance_bound: float | None) -> None:
        variance = estimate.prompt_variance
        self._tests = [_build_test(estimate, variance.variance, bootstrap_scale)]
        if run_variance_bound is not None:
            known_variance = estimate.assumed_variance + max(estimate.components.excess, 0) + run_variance_bound
            self._tests.append(
                SatterthwaiteTest(variance.variance, variance.df, 0, 0, np.inf, bootstrap_scale, known_variance)
            )

    def compute_margin_of_error(self, alpha: float) -> float:
        """Return the distance from the estimate to this limit at level `1 - alpha`."""
        return min(test.compute_margin_of_error(alpha) for test in self._tests)

    def compute_p_value(self, absolute_effect: float) -> float:
        """Return the alpha at which the margin of error equals `absolute_effect`."""
        return min(test.compute_p_value(absolute_effect) for test in self._tests)


def build_limit_tests(estimate: DifferenceEstimate) -> tuple[LimitTest, LimitTest]:
    """Return the tests behind the lower and the upper confidence limit of `estimate`."""
    lower_bound, upper_bound = estimate.run_variance_bounds
    return (
        LimitTest(estimate, estimate.prompt_variance.lower_scale, lower_bound),
        LimitTest(estimate, estimate.prompt_variance.upper_scale, upper_bound),
    )


def compute_studentized_interval(estimate: DifferenceEstimate, alpha: float) -> IntervalResult:
    """Return the confidence interval of `estimate` at level `1 - alpha`, and the p-value that agrees with it."""
    lower_test, upper_test = build_limit_tests(estimate)
    low_value, high_value = estimate.value_range
    test_towards_zero = lower_test if estimate.value > 0 else upper_test
    return IntervalResult(
        low=low_value - lower_test.compute_margin_of_error(alpha),
        high=high_value + upper_test.compute_margin_of_error(alpha),
        p_value=test_towards_zero.compute_p_value(max(low_value, -high_value, 0)),
    )


def compute_korn_graubard_upper_limit(rate: DifferenceEstimate, alpha: float) -> float:
    """Return Korn and Graubard's upper confidence limit for an error rate (equation 25).

    A test set that is easy by chance also has too small a variance. This is the Clopper-Pearson limit on the effective
    number of independent words, estimated as if one additional prompt had an error rate of one half.

    Args:
        rate: An arm's difference from `ZERO_ERROR_ARM`.
        alpha: One minus the two-sided confidence level.

    Returns:
        The limit, or 0 if the rate is too high for a binomial model.
    """
    pseudo_rate = 0.5 / (rate.prompt_variance.df + 1)
    adjusted_rate = rate.value + pseudo_rate
    if adjusted_rate >= 1:
        return 0.0
    margin = _build_test(rate, rate.prompt_variance.variance + pseudo_rate**2).compute_margin_of_error(alpha)
    effective_words = adjusted_rate * (1 - adjusted_rate) * (ndtri(alpha / 2) / margin) ** 2
    return betaincinv(effective_words * rate.value + 1, effective_words * (1 - rate.value), 1 - alpha / 2)


def apply_holm_adjustment(p_values: FloatArray) -> FloatArray:
    """Return Holm's step-down adjusted p-values, which are valid under any dependence between tests (equation 22)."""
    order = np.argsort(p_values)
    adjusted = np.empty_like(p_values)
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1)


def assign_verdicts(
    table: pd.DataFrame,
    has_enough_data: ArrayLike,
    alpha: float,
    negative_verdict: str = BETTER,
    positive_verdict: str = WORSE,
) -> ArrayLike:
    """Return the verdict for each row of `table`.

    Args:
        table: Has the columns `delta` and `p_adjusted`.
        has_enough_data: One flag for each row. Where it is false, the verdict is `TOO_LITTLE_DATA`.
        alpha: The family-wise error rate. A row with `p_adjusted >= alpha` is `INCONCLUSIVE`.
        negative_verdict: The verdict for a significant negative `delta`.
        positive_verdict: The verdict for a significant positive `delta`.
    """
    conditions = [~np.asarray(has_enough_data, bool), table["p_adjusted"] >= alpha, table["delta"] < 0]
    return np.select(conditions, [TOO_LITTLE_DATA, INCONCLUSIVE, negative_verdict], positive_verdict)


def _build_test(
    estimate: DifferenceEstimate, sampling_variance: float, bootstrap_scale: float = 1
) -> SatterthwaiteTest:
    components = estimate.components
    return SatterthwaiteTest(
        sampling_variance=sampling_variance,
        sampling_df=estimate.prompt_variance.df,
        between_run=components.between_run,
        excess=components.excess,
        run_df=components.df,
        bootstrap_scale=bootstrap_scale,
        known_variance=estimate.assumed_variance,
    )
