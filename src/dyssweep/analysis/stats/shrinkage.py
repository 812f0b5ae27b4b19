"""Shrinkage of between-run variances towards the speaker's other arms, and then towards the arm's other speakers.

Three seeds give only two degrees of freedom. Shrinkage adds more, but only as far as an F-test finds the estimate no
larger than its prior. Equation numbers refer to docs/statistical-method.md.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import chdtrc, chdtri

from dyssweep.analysis.array_types import FloatArray
from dyssweep.analysis.stats.bootstrap import PromptVariance
from dyssweep.analysis.stats.estimation import DifferenceEstimate, ReplicationUnit
from dyssweep.analysis.stats.variance import RunVariance, VarianceComponents, compute_f_test_p_value

_MAX_PRIOR_DF = 8
# The prior's weight falls quadratically as the homogeneity p-value drops below this.
_FULL_SHRINKAGE_P_VALUE = 0.2
# A speaker's contribution to a prior is capped at the variance that the median speaker exceeds with this probability.
_CAP_TAIL_PROBABILITY = 0.001
# At or below this p-value for independent seed effects, other speakers can only increase a variance.
_SEED_INDEPENDENCE_P_VALUE = 0.05
# Seeds or folds replace runs as the replication unit when the p-value for no shared effect is below this.
_REPLICATION_UNIT_P_VALUE = 0.1


@dataclass(frozen=True)
class SeedCovariance:
    """The seed effect shared by all speakers, as when one trained model is tested on all of them.

    Attributes:
        components: The between-seed variance of a weighted sum of the speakers' differences. Its `excess` is the part
            that independent seed effects do not explain.
        p_value: The F-test p-value for the speakers' seed effects being independent.
    """

    components: VarianceComponents
    p_value: float = 1.0


def shrink_variances(estimates: Sequence[DifferenceEstimate], unit: ReplicationUnit) -> list[DifferenceEstimate]:
    """Return copies of `estimates` whose `components` are shrunk (equations 10, 14 and 15).

    Args:
        estimates: One arm's difference from the baseline, for each speaker.
        unit: The result of `select_replication_unit`. An estimate that lacks this unit uses `run`.
    """
    run_variances = [estimate.get_run_variance(unit) for estimate in estimates]
    shrunk = _shrink_towards_other_arms(run_variances)

    estimable_indices = [index for index, variance in enumerate(run_variances) if variance.components.coefficient]
    if len(estimable_indices) > 1:
        seed_covariance = estimate_seed_covariance(estimates, [1] * len(estimates))
        are_speakers_independent = seed_covariance.p_value > _SEED_INDEPENDENCE_P_VALUE
        prior_excesses, prior_dfs = _estimate_priors_from_other_speakers(
            [run_variances[index].components for index in estimable_indices],
            [estimates[index].prompt_variance for index in estimable_indices],
        )
        for index, prior_excess, prior_df in zip(estimable_indices, prior_excesses, prior_dfs, strict=True):
            shrunk[index] = _shrink_towards_other_speakers(
                shrunk[index], prior_excess, prior_df, are_speakers_independent
            )
    return [replace(estimate, components=components) for estimate, components in zip(estimates, shrunk, strict=True)]


def estimate_seed_covariance(estimates: Sequence[DifferenceEstimate], weights: Sequence[float]) -> SeedCovariance:
    """Estimate the seed effect shared by all speakers, and its F-test p-value (equation 16).

    Args:
        estimates: One difference for each speaker. Those with fewer than two seeds are ignored.
        weights: Each speaker's coefficient in the weighted sum of the differences.
    """
    speakers = [
        (estimate.values_by_seed, weight)
        for estimate, weight in zip(estimates, weights, strict=True)
        if len(estimate.values_by_seed) > 1
    ]
    speaker_count = len(speakers)
    if speaker_count < 2:
        return SeedCovariance(VarianceComponents())

    seeds = sorted({seed for values_by_seed, _ in speakers for seed in values_by_seed})
    weighted_values = np.empty((speaker_count, len(seeds)))
    for row, (values_by_seed, weight) in enumerate(speakers):
        weighted_values[row] = [values_by_seed.get(seed, np.nan) * weight for seed in seeds]
    residuals = np.nan_to_num(weighted_values - np.nanmean(weighted_values, axis=1, keepdims=True))

    df = len(seeds) - 1
    between_seed = (residuals.sum(axis=0) ** 2).sum() / (len(seeds) * df)
    total = speaker_count * (residuals**2).sum() / (len(seeds) * df)
    interaction = max(total - between_seed, 0) / (speaker_count - 1)
    p_value = 1.0
    if between_seed > 1e-20:
        p_value = compute_f_test_p_value(between_seed, df, interaction, (speaker_count - 1) * df)
    return SeedCovariance(VarianceComponents(between_seed, between_seed - interaction, df=df), p_value)


def select_replication_unit(estimates: Sequence[DifferenceEstimate]) -> ReplicationUnit:
    """Return `seed` or `fold` if those vary more than independent runs explain, and otherwise `run` (equation 17).

    Args:
        estimates: The differences of every speaker and arm in the table.
    """
    p_values: dict[ReplicationUnit, float] = {
        "run": _REPLICATION_UNIT_P_VALUE,
        "seed": _test_shared_effect(estimates, "seed"),
        "fold": _test_shared_effect(estimates, "fold"),
    }
    return min(p_values, key=lambda unit: p_values[unit])


def _test_shared_effect(estimates: Sequence[DifferenceEstimate], unit: ReplicationUnit) -> float:
    """Return the chi-squared p-value for the runs within each level of `unit` sharing no effect."""
    statistic = 0.0
    df = 0.0
    for estimate in estimates:
        if unit not in estimate.run_variances:
            continue
        by_unit = estimate.run_variances[unit].components
        by_run = estimate.run_variances["run"].components
        expected_variance = by_unit.between_run - by_unit.excess + max(by_run.excess, 0)
        if by_unit.coefficient and expected_variance > 0:
            statistic += by_unit.df * by_unit.between_run / expected_variance
            df += by_unit.df
    return chdtrc(df, statistic) if df else 1


def _shrink_towards_other_arms(run_variances: Sequence[RunVariance]) -> list[VarianceComponents]:
    """Shrink each speaker's components towards the prior from that speaker's other arms.

    Three runs of an unstable recipe often agree for one speaker, but seldom for several. The speakers' homogeneity
    tests are therefore also combined by Fisher's method (equation 14), and the smaller p-value applies.
    """
    p_values = [max(variance.homogeneity_p_value, 1e-300) for variance in run_variances if variance.prior]
    combined_p_value = chdtrc(2 * len(p_values), -2 * np.log(p_values).sum())
    shrunk = []
    for variance in run_variances:
        if variance.prior is None:
            shrunk.append(variance.components)
        else:
            p_value = min(variance.homogeneity_p_value, combined_p_value)
            shrunk.append(_shrink_components(variance.components, variance.prior, p_value))
    return shrunk


def _estimate_priors_from_other_speakers(
    speaker_components: Sequence[VarianceComponents], prompt_variances: Sequence[PromptVariance]
) -> tuple[FloatArray, FloatArray]:
    """Return each speaker's leave-one-out prior for `excess`, and its degrees of freedom (equation 15).

    Speakers differ in variance, so the prior is averaged relative to each speaker's variance for a single prompt.
    """
    scales = np.array(
        [
            components.coefficient * prompt_variance.variance * (prompt_variance.df + 1)
            for components, prompt_variance in zip(speaker_components, prompt_variances, strict=True)
        ]
    )
    between_run, excess, df = np.array(
        [(components.between_run, components.excess, components.df) for components in speaker_components]
    ).T
    caps = np.median(between_run / scales) * scales * chdtri(df, _CAP_TAIL_PROBABILITY) / chdtri(df, 0.5)
    relative_excess = (excess - np.maximum(between_run - caps, 0)) / scales
    prior_df = df.sum() - df
    prior_excess = (df @ relative_excess - df * relative_excess) / prior_df * scales
    return prior_excess, prior_df


def _shrink_towards_other_speakers(
    components: VarianceComponents, prior_excess: float, prior_df: float, are_speakers_independent: bool
) -> VarianceComponents:
    """Shrink one speaker's components. Correlated speakers can increase the variance, but add no degrees of freedom."""
    shift = max(prior_excess - components.excess, -components.between_run)
    prior = replace(
        components, between_run=components.between_run + shift, excess=components.excess + shift, df=prior_df
    )
    if are_speakers_independent:
        p_value = compute_f_test_p_value(components.between_run, components.df, prior.between_run, prior.df)
        return _shrink_components(components, prior, p_value)
    if shift > 0:
        return replace(_shrink_components(components, prior, homogeneity_p_value=1), df=components.df)
    return components


def _shrink_components(
    components: VarianceComponents, prior: VarianceComponents, homogeneity_p_value: float
) -> VarianceComponents:
    """Average `components` with `prior`, weighted by their degrees of freedom (equation 10)."""
    added_df = min(prior.df, _MAX_PRIOR_DF) * min(1, homogeneity_p_value / _FULL_SHRINKAGE_P_VALUE) ** 2
    prior_weight = added_df / (components.df + added_df)
    return replace(
        components,
        between_run=components.between_run * (1 - prior_weight) + prior.between_run * prior_weight,
        excess=components.excess * (1 - prior_weight) + prior.excess * prior_weight,
        residual=components.residual * (1 - prior_weight) + prior.residual * prior_weight,
        df=components.df + added_df,
    )
