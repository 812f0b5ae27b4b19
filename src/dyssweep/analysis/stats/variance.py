"""Method-of-moments variance components of the differences between one speaker's arms.

A run effect shifts every prompt of a training run at once, so resampling prompts does not capture it.
Equation numbers refer to docs/statistical-method.md.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import fdtrc

from dyssweep.analysis.array_types import BoolArray, FloatArray, IntArray

# An arm is excluded from the prior when the homogeneity test's p-value is at most this.
_OUTLIER_P_VALUE = 0.01
# The redundancy test's p-value is multiplied by this, so that it seldom reduces the power of independent arms.
_REDUNDANCY_P_VALUE_FACTOR = 4
# Index of `VarianceComponents.between_run` in an array of (between_run, excess, residual).
_BETWEEN_RUN = 0


@dataclass(frozen=True)
class VarianceComponents:
    """The contribution of training runs to the variance of a difference in error rate (equations 8 and 9).

    The defaults mean that there is no between-run variance to estimate.

    Attributes:
        between_run: S, the variance observed between runs, including the part that prompt and residual effects cause.
        excess: X, the part of `between_run` that the prompt sampling variance omits. Unbiased, so it can be negative.
        residual: R, the part of the prompt sampling variance that more runs on the same prompts would average out.
        df: The degrees of freedom of `between_run`.
        coefficient: Lambda, the design constant such that `excess` is lambda times the variance of one run's effect.
    """

    between_run: float = 0.0
    excess: float = 0.0
    residual: float = 0.0
    df: float = np.inf
    coefficient: float = 0.0


@dataclass(frozen=True)
class RunVariance:
    """The variance components of one pair of arms, with a prior from the speaker's other arms.

    Attributes:
        components: The estimate from the pair alone.
        prior: The estimate from the other trained arms (equation 11), or None if there are none.
        homogeneity_p_value: The p-value for the pair's variance being no greater than the prior's (equations 12, 13).
    """

    components: VarianceComponents
    prior: VarianceComponents | None = None
    homogeneity_p_value: float = 0.0


class VarianceComponentModel:
    """A crossed random-effects model with run, prompt and residual effects (equations 6-9).

    A cell is one prompt in one run. The design may be unbalanced, with any pattern of cells.

    Args:
        errors: An [arm, cell] array of error counts.
        words: The number of reference words in each cell.
        run_codes: Each cell's run, numbered from 0.
        prompt_codes: Each cell's prompt, numbered from 0.
        is_trained: For each arm, whether its results vary between runs.
    """

    def __init__(
        self, errors: FloatArray, words: FloatArray, run_codes: IntArray, prompt_codes: IntArray, is_trained: BoolArray
    ) -> None:
        self._is_trained = is_trained
        self._df = len(np.unique(run_codes[words > 0])) - 1
        cell_weights = words / words.sum()
        residuals = errors / words.sum() - np.outer(errors.sum(axis=1) / words.sum(), cell_weights)
        factors = (run_codes, prompt_codes, np.arange(len(words)))
        cross_products = np.array([_compute_cross_products(residuals, factor) for factor in factors])
        self._coefficient, estimator = _build_moment_estimator(cell_weights, factors)
        # [component, arm, arm]. The quadratic form of a contrast of arms gives that contrast's components.
        self._covariances = np.tensordot(estimator, cross_products, axes=1)

    def estimate_pair(self, arm_index: int, baseline_index: int) -> RunVariance:
        """Estimate the variance components of the difference between two rows of `errors`, and their prior."""
        pair = np.array([arm_index, baseline_index])
        if self._df < 1 or not self._is_trained[pair].any():
            return RunVariance(VarianceComponents())
        components = self._build_components(2 * self._sum_squares(pair), self._df)
        pool = self._exclude_outliers(np.flatnonzero(self._is_trained), pair)
        if len(pool) == self._is_trained[pair].sum():
            return RunVariance(components)

        if self._is_trained[pair].all():
            prior = self._estimate_prior_for_trained_pair(pool, pair)
            p_value = min(
                self._test_homogeneity(pool, arm_index),
                self._test_homogeneity(pool, baseline_index),
                self._test_redundancy(pool, pair),
            )
        else:
            prior = self._estimate_prior_against_untrained(pool, pair)
            p_value = compute_f_test_p_value(components.between_run, components.df, prior.between_run, prior.df)
        return RunVariance(components, prior, p_value)

    def _build_components(self, values: FloatArray, df: float) -> VarianceComponents:
        between_run, excess, residual = values
        return VarianceComponents(between_run, excess, residual, df, self._coefficient)

    def _sum_squares(self, arms: IntArray) -> FloatArray:
        """Return the three components, summed over the deviations of `arms` from their mean."""
        block = self._covariances[:, arms[:, None], arms]
        return block.trace(axis1=1, axis2=2) - block.sum(axis=(1, 2)) / len(arms)

    def _estimate_prior_for_trained_pair(self, pool: IntArray, pair: IntArray) -> VarianceComponents:
        """Average the contrasts of `pool` that are orthogonal to the pair's (equation 11a)."""
        other_count = len(np.setdiff1d(pool, pair))
        values = 2 * (self._sum_squares(pool) - self._sum_squares(pair)) / other_count
        return self._build_components(values, other_count * self._df)

    def _estimate_prior_against_untrained(self, pool: IntArray, pair: IntArray) -> VarianceComponents:
        """Average the other trained arms' differences from the pair's untrained arm (equation 11b).

        A run effect that the trained arms share does not cancel in these differences. It correlates them, which
        reduces the prior's degrees of freedom.
        """
        other_arms = np.setdiff1d(pool, pair)
        untrained_arm = pair[~self._is_trained[pair]][0]
        values_by_arm = np.array([2 * self._sum_squares(np.array([arm, untrained_arm])) for arm in pool])
        mean_between_run = values_by_arm[:, _BETWEEN_RUN].mean()
        correlation = 1
        if mean_between_run > 0:
            arm_specific_variance = self._sum_squares(pool)[_BETWEEN_RUN] / len(other_arms)
            correlation = np.clip(1 - arm_specific_variance / mean_between_run, 0, 1)
        effective_arm_count = len(pool) / (1 + len(other_arms) * correlation**2)
        values = values_by_arm[np.isin(pool, other_arms)].mean(axis=0)
        return self._build_components(values, (effective_arm_count - 1) * self._df)

    def _exclude_outliers(self, pool: IntArray, pair: IntArray) -> IntArray:
        """Remove from `pool` the arms, other than `pair`, whose between-run variance is significantly the largest.

        Otherwise one diverging arm would widen the intervals of all the others.
        """
        while len(pool) > 2:
            is_removable = ~np.isin(pool, pair)
            if not is_removable.any():
                break
            covariance = self._covariances[_BETWEEN_RUN][np.ix_(pool, pool)]
            # Each arm's squared distance from the pool's mean, up to a constant.
            distances = covariance.diagonal() - 2 * covariance.mean(axis=0)
            most_variable_arm = pool[np.argmax(np.where(is_removable, distances, -np.inf))]
            if self._test_homogeneity(pool, most_variable_arm) > _OUTLIER_P_VALUE:
                break
            pool = pool[pool != most_variable_arm]
        return pool

    def _test_homogeneity(self, pool: IntArray, arm: int) -> float:
        """Return the p-value for `arm` varying no more than the rest of a `pool` of three or more (equation 12)."""
        with_arm = self._sum_squares(pool)[_BETWEEN_RUN]
        without_arm = self._sum_squares(pool[pool != arm])[_BETWEEN_RUN]
        contrast_count = len(pool) - 2
        return compute_f_test_p_value(
            with_arm - without_arm, self._df, without_arm / contrast_count, contrast_count * self._df
        )

    def _test_redundancy(self, pool: IntArray, pair: IntArray) -> float:
        """Return the inflated p-value for the other arms being uncorrelated with the pair's contrast (equation 13).

        Arms that decode the same checkpoint are correlated with it, and add no information about its variance.
        """
        covariance = self._covariances[_BETWEEN_RUN][np.ix_(pool, pool)]
        contrast = (pool == pair[0]).astype(float) - (pool == pair[1])
        contrast_variance = contrast @ covariance @ contrast
        if self._df < 2 or contrast_variance <= 0:
            return 1
        cross_covariances = covariance @ contrast
        orthogonal_part = cross_covariances - cross_covariances.mean() - contrast * contrast_variance / 2
        explained = (orthogonal_part**2).sum() / contrast_variance
        unexplained = self._sum_squares(pool)[_BETWEEN_RUN] - contrast_variance / 2 - explained
        explained_df = len(pool) - 2
        unexplained_df = explained_df * (self._df - 1)
        p_value = compute_f_test_p_value(
            explained / explained_df, explained_df, unexplained / unexplained_df, unexplained_df
        )
        return _REDUNDANCY_P_VALUE_FACTOR * p_value


def compute_f_test_p_value(variance: float, df: float, reference_variance: float, reference_df: float) -> float:
    """Return the one-sided F-test p-value for `variance` being no greater than `reference_variance`.

    The p-value is 0 unless `reference_variance` and `reference_df` are positive.
    """
    if reference_variance > 0 and reference_df > 0:
        return fdtrc(df, reference_df, max(variance, 0) / reference_variance)
    return 0


def _compute_cross_products(residuals: FloatArray, factor: IntArray) -> FloatArray:
    """Sum the [arm, cell] `residuals` by level of `factor`, and return the totals' [arm, arm] cross-products."""
    totals = np.array([np.bincount(factor, arm_residuals) for arm_residuals in residuals])
    return totals @ totals.T


def _build_moment_estimator(
    cell_weights: FloatArray, factors: tuple[IntArray, IntArray, IntArray]
) -> tuple[float, FloatArray]:
    """Solve the moment equations for the run, prompt and cell `factors` (equations 7-9).

    Returns:
        The coefficient lambda, and the matrix that maps the factors' sums of squares to (S, X, R).
    """
    run_codes, prompt_codes, _ = factors
    expected_squares = np.empty((len(factors), len(factors)))
    for row, grouping in enumerate(factors):
        for column, effect in enumerate(factors):
            expected_squares[row, column] = _compute_expected_square(cell_weights, grouping, effect)

    prompt_count = prompt_codes.max() + 1
    captured_by_prompts = expected_squares[1, 0] * prompt_count / (prompt_count - 1)
    omitted_by_prompts = (np.bincount(run_codes, cell_weights) ** 2).sum() - captured_by_prompts
    coefficient = omitted_by_prompts if omitted_by_prompts > 1e-9 else 0.0

    run_solution, _, residual_solution = np.linalg.pinv(expected_squares, rcond=1e-10)
    # Unless some prompt is tested in several runs, the residual is confounded with the prompt effect.
    has_repeated_prompts = len(cell_weights) > prompt_count
    residual_coefficient = cell_weights @ cell_weights if has_repeated_prompts else 0.0
    between_run_row = [coefficient * abs(run_solution[0]), 0, 0]
    estimator = np.array([between_run_row, coefficient * run_solution, residual_coefficient * residual_solution])
    return coefficient, estimator


def _compute_expected_square(cell_weights: FloatArray, grouping: IntArray, effect: IntArray) -> float:
    """Return the expected sum of squared residual totals by `grouping`, per unit variance of `effect` (equation 7)."""
    group_weights = np.bincount(grouping, cell_weights)
    effect_weights = np.bincount(effect, cell_weights)
    # Levels of two different factors intersect in at most one cell.
    intersection_weights = group_weights if grouping is effect else cell_weights
    cross_term = 2 * (cell_weights * group_weights[grouping]) @ effect_weights[effect]
    centring_term = (group_weights @ group_weights) * (effect_weights @ effect_weights)
    return float(intersection_weights @ intersection_weights - cross_term + centring_term)
