"""Power analysis: a comparison's minimum detectable effect, in the current design and in larger ones.

Equation numbers refer to docs/statistical-method.md.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from math import nan, sqrt

import numpy as np
import pandas as pd

from dyssweep.analysis.array_types import FloatArray
from dyssweep.analysis.options import MIN_RUN_COUNT, AnalysisOptions, compute_min_sample_size
from dyssweep.analysis.stats.comparison import Comparison
from dyssweep.analysis.stats.estimation import DifferenceEstimate, ReplicationUnit
from dyssweep.analysis.stats.inference import FloatOrArray, SatterthwaiteTest
from dyssweep.analysis.stats.replication import Replication
from dyssweep.analysis.stats.shrinkage import select_replication_unit
from dyssweep.analysis.stats.variance import VarianceComponents

TARGET_POWER = 0.8
# No plan exceeds these totals, or twice the current ones if that is more.
_MAX_PROMPT_COUNT = 1000
_MAX_SEED_COUNT = 20

_PROMPT_GRID_SIZE = 60
# Each variance is inflated by this many of its standard errors, because an underestimate loses more power than an
# overestimate gains. A variance that a one-sided plan does not reduce dominates it, and gets the larger margin.
_VARIANCE_MARGIN = 0.5
_UNREDUCED_VARIANCE_MARGIN = 1.5


@dataclass(frozen=True)
class RequiredSampleSizes:
    """Total sample sizes that reach `TARGET_POWER`, or NaN where none within the limits does.

    The attributes are named as the result columns.

    Attributes:
        prompts_needed: The number of test prompts, with the current seeds.
        seeds_needed: The number of seeds, with the current recordings.
        joint_prompts: The number of test prompts, when prompts and seeds increase in proportion.
        joint_seeds: The number of seeds that goes with `joint_prompts`.
    """

    prompts_needed: float = nan
    seeds_needed: float = nan
    joint_prompts: float = nan
    joint_seeds: float = nan


@dataclass(frozen=True)
class PlannedSizes:
    """The sizes of one comparison in several planned designs. The attributes broadcast with each other.

    Attributes:
        prompts: The number of distinct test prompts.
        seeds: The number of seeds.
        runs: The number of runs.
        test_set_factor: The size of one run's test set, relative to the current design.
    """

    prompts: FloatOrArray
    seeds: FloatOrArray
    runs: FloatOrArray
    test_set_factor: FloatOrArray = 1.0


@dataclass(frozen=True)
class PowerAnalysis:
    """Projects one comparison's variances onto designs with more prompts, seeds or folds (equations 31-33).

    Attributes:
        comparison: The observed comparison, which serves as the pilot study.
        alpha: The family-wise error rate.
        comparison_count: The size of the family. Each test is planned at the Bonferroni level.
        unit: The replication unit of the family's between-run variances.
        is_all_residual: Whether to assume that all variance is residual, so that further runs average it out. That
            gives a lower bound where no prompt was tested twice, which confounds the residual with the other effects.
    """

    comparison: Comparison
    alpha: float
    comparison_count: int
    unit: ReplicationUnit
    is_all_residual: bool = False

    @property
    def has_one_run(self) -> bool:
        """Whether a trained arm has a single run, so that the between-run variance must be assumed."""
        return Replication.SINGLE_RUN in self.comparison.replication

    @property
    def depends_on_seeds(self) -> bool:
        """Whether more seeds would add information. They would not for two fixed systems."""
        estimate = self.comparison.estimate
        return self.has_one_run or (estimate is not None and bool(np.isfinite(estimate.components.df)))

    def compute_detectable_effect(self) -> float:
        """Return the smallest true difference that the current design detects with `TARGET_POWER`."""
        estimate = self.comparison.estimate
        if estimate is None or not self.comparison.has_enough_data:
            return np.inf
        if not self.has_one_run:
            return self.forecast_with_seeds(self._seed_count)
        variance = estimate.prompt_variance
        sampling_variance = _inflate_variance(variance.variance, variance.df, _VARIANCE_MARGIN)
        components = estimate.components  # those of the other arm, if it has several runs
        test = SatterthwaiteTest(
            sampling_variance,
            variance.df,
            components.between_run,
            components.excess,
            components.df,
            known_variance=estimate.assumed_variance,
        )
        return float(test.compute_detectable_effect(self.alpha / self.comparison_count, TARGET_POWER))

    def forecast_with_seeds(self, seed_count: int) -> float:
        """Return the detectable effect with a total of `seed_count` seeds on the current test prompts."""
        run_count = self.comparison.runs * seed_count / self._seed_count
        sizes = PlannedSizes(np.array([self.comparison.prompts]), seed_count, run_count)
        return float(self.forecast_detectable_effects(sizes)[0])

    def forecast_detectable_effects(
        self,
        sizes: PlannedSizes,
        prompt_margin: FloatOrArray = _VARIANCE_MARGIN,
        run_margin: FloatOrArray = _VARIANCE_MARGIN,
    ) -> FloatArray:
        """Return the detectable effect of each planned design (equation 32), or infinity if it can have no verdict.

        Args:
            sizes: The planned designs.
            prompt_margin: The number of standard errors that the prompt sampling variance is inflated by.
            run_margin: The same for the between-run variance.
        """
        comparison = self.comparison
        estimate = comparison.estimate
        has_enough_runs = np.logical_or(not self.has_one_run, sizes.runs > comparison.runs)
        can_have_verdict = has_enough_runs & (sizes.prompts >= compute_min_sample_size(self.alpha))
        if estimate is None:
            return np.full(can_have_verdict.shape, np.inf)
        components = self._get_pilot_components(estimate)
        variance = estimate.prompt_variance
        prompt_factors = sizes.prompts / comparison.prompts
        observation_factors = sizes.test_set_factor * sizes.runs / comparison.runs

        residual = variance.variance if self.is_all_residual else np.clip(components.residual, 0, variance.variance)
        prompt_effect_variance = _inflate_variance(variance.variance, variance.df, prompt_margin) - residual
        # The between-run variance that would be observed without any run effect.
        null_between_run = max(components.between_run - components.excess, 0)
        between_run = _inflate_variance(max(components.between_run, null_between_run), components.df, run_margin)
        unit_count, planned_unit_counts = self._count_replication_units(estimate, sizes)
        excess = 0 if self.is_all_residual else (between_run - null_between_run) * unit_count / planned_unit_counts

        test = SatterthwaiteTest(
            sampling_variance=prompt_effect_variance / prompt_factors + residual / observation_factors,
            sampling_df=sizes.prompts - 1,
            between_run=null_between_run / observation_factors + excess,
            excess=excess,
            # One run has no degree of freedom, although its assumed components are inflated as if it had one.
            run_df=np.maximum(components.df + planned_unit_counts - max(unit_count, 2), 1),
            known_variance=np.where(sizes.runs > comparison.runs, 0, estimate.assumed_variance),
        )
        effects = test.compute_detectable_effect(self.alpha / self.comparison_count, TARGET_POWER)
        return np.where(can_have_verdict, effects, np.inf)

    def find_sample_sizes(self, difference: float, rotating_folds: int | None) -> RequiredSampleSizes:
        """Search for the smallest designs that detect a true `difference` in error rate with `TARGET_POWER`.

        Args:
            difference: The difference, as a fraction.
            rotating_folds: The number of folds if seed k tests fold k, so that additional seeds also add test prompts.
        """
        if self.comparison.estimate is None:
            return RequiredSampleSizes()
        prompt_grid = create_prompt_grid(self.comparison.prompts)
        max_seed_count = get_max_seed_count(self._seed_count) if self.depends_on_seeds else self._seed_count
        seed_grid = np.arange(self._seed_count, max_seed_count + 1, dtype=float)
        proportional_seeds = np.round(self._seed_count * prompt_grid / self.comparison.prompts)
        proportional_seeds = np.clip(proportional_seeds, MIN_RUN_COUNT if self.has_one_run else 1, max_seed_count)

        def find_first_design(prompt_counts: FloatArray, seed_counts: FloatArray) -> tuple[float, float]:
            return self._find_first_sufficient_design(prompt_counts, seed_counts, difference, rotating_folds or 1)

        prompts_needed, _ = find_first_design(prompt_grid, seed_grid[:1])
        _, seeds_needed = find_first_design(prompt_grid[:1], seed_grid)
        return RequiredSampleSizes(prompts_needed, seeds_needed, *find_first_design(prompt_grid, proportional_seeds))

    @property
    def _seed_count(self) -> int:
        return max(self.comparison.seeds, 1)

    def _get_pilot_components(self, estimate: DifferenceEstimate) -> VarianceComponents:
        """Return the estimated components or, for one trained run, those of two runs that differ only by sampling."""
        if self.has_one_run and np.isinf(estimate.components.df):
            return VarianceComponents(between_run=estimate.prompt_variance.variance, df=1)
        return estimate.components

    def _count_replication_units(self, estimate: DifferenceEstimate, sizes: PlannedSizes) -> tuple[int, FloatOrArray]:
        """Return the current and the planned numbers of independent run effects."""
        unit = self.unit if self.unit in estimate.run_variances else "run"
        if unit == "seed":
            return self._seed_count, sizes.seeds
        if unit == "fold":  # further seeds repeat the same folds
            fold_count = max(self.comparison.runs // self._seed_count, 2)
            return fold_count, fold_count
        return self.comparison.runs, sizes.runs

    def _find_first_sufficient_design(
        self, prompt_counts: FloatArray, seed_counts: FloatArray, difference: float, fold_count: int
    ) -> tuple[float, float]:
        """Return the first (prompt count, seed count) that detects `difference`, or NaNs. The arrays broadcast."""
        comparison = self.comparison
        prompt_counts, seed_counts = np.broadcast_arrays(prompt_counts, seed_counts)
        # The test prompts that these seeds cover without any new recording.
        covered_prompts = comparison.prompts * np.minimum(seed_counts, fold_count) / min(self._seed_count, fold_count)
        prompt_counts = np.maximum(prompt_counts, np.round(covered_prompts))
        test_set_factors = prompt_counts / covered_prompts
        seed_factors = seed_counts / self._seed_count
        fold_factors = _count_effective_folds(seed_counts, fold_count)
        prompt_factors = test_set_factors * fold_factors / _count_effective_folds(self._seed_count, fold_count)

        sizes = PlannedSizes(
            comparison.prompts * prompt_factors, seed_counts, comparison.runs * seed_factors, test_set_factors
        )
        adds_only_seeds = (prompt_factors == 1) & (seed_factors > 1)
        adds_only_prompts = (seed_factors == 1) & (test_set_factors > 1)
        margins = np.where([adds_only_seeds, adds_only_prompts], _UNREDUCED_VARIANCE_MARGIN, _VARIANCE_MARGIN)
        sufficient_indices = np.flatnonzero(self.forecast_detectable_effects(sizes, *margins) <= difference)
        if sufficient_indices.size == 0:
            return nan, nan
        return prompt_counts[sufficient_indices[0]], seed_counts[sufficient_indices[0]]


class PowerTable:
    """The power analyses of one family of comparisons. The percentile method has none, and gives NaN."""

    def __init__(self, comparisons: Sequence[Comparison], options: AnalysisOptions) -> None:
        self._is_available = options["method"] != "percentile"
        unit = select_replication_unit([comparison.estimate for comparison in comparisons if comparison.estimate])
        self.analyses = [
            PowerAnalysis(comparison, options["alpha"], len(comparisons), unit) for comparison in comparisons
        ]

    @cached_property
    def detectable_effects(self) -> FloatArray:
        """Each comparison's minimum detectable effect."""
        effects = [analysis.compute_detectable_effect() if self._is_available else nan for analysis in self.analyses]
        return np.array(effects, float)

    def tabulate_sample_sizes(self, difference: float, rotating_folds: int | None) -> pd.DataFrame:
        """Return each comparison's detectable effect, and its `RequiredSampleSizes` for `difference`."""
        sizes = [RequiredSampleSizes()] * len(self.analyses)
        if self._is_available:
            sizes = [analysis.find_sample_sizes(difference, rotating_folds) for analysis in self.analyses]
        size_table = pd.DataFrame(sizes, columns=[field.name for field in fields(RequiredSampleSizes)]).astype("Int64")
        return pd.DataFrame({"detectable": self.detectable_effects, "difference": difference}).join(size_table)


def get_max_seed_count(seed_count: int) -> int:
    """Return the most seeds that are planned for a design that has `seed_count`."""
    return max(_MAX_SEED_COUNT, 2 * seed_count)


def get_max_prompt_count(prompt_count: int) -> int:
    """Return the most prompts that are planned for a design that has `prompt_count`."""
    return max(_MAX_PROMPT_COUNT, 2 * prompt_count)


def create_prompt_grid(prompt_count: int) -> FloatArray:
    """Return geometrically spaced numbers of prompts, from `prompt_count` to `get_max_prompt_count`."""
    return np.ceil(np.geomspace(prompt_count, get_max_prompt_count(prompt_count), _PROMPT_GRID_SIZE) - 1e-9)


def _count_effective_folds(seed_counts: FloatOrArray, fold_count: int) -> FloatOrArray:
    """Return the number of equally weighted folds that is as precise as these seeds' rotating folds (equation 33)."""
    cycle_counts, remainders = np.divmod(seed_counts, fold_count)
    return seed_counts**2 / (fold_count * cycle_counts**2 + remainders * (2 * cycle_counts + 1))


def _inflate_variance(variance: float, df: float, margin: FloatOrArray) -> FloatOrArray:
    """Add a safety `margin`, in standard errors of a chi-squared estimate (equation 31)."""
    return variance * (1 + margin * sqrt(2 / df))
