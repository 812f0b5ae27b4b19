"""The difference between two arms that have different runs: paired by prompt, and by run only where both have it.

Equation numbers refer to docs/statistical-method.md.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from math import isfinite, sqrt
from typing import NamedTuple

import numpy as np

from dyssweep.analysis.array_types import BoolArray, FloatArray, IntArray
from dyssweep.analysis.stats.bootstrap import estimate_prompt_variance
from dyssweep.analysis.stats.estimation import (
    ZERO_ERROR_ARM,
    DifferenceEstimate,
    PairedSample,
    ReplicationUnit,
    equalize_word_counts,
    fit_variance_model,
)
from dyssweep.analysis.stats.replication import Replication
from dyssweep.analysis.stats.variance import RunVariance, VarianceComponents
from dyssweep.analysis.table.columns import renumber_codes
from dyssweep.analysis.table.pairing import ArmPairing, SpeakerGrid


class _Term(NamedTuple):
    """One term of the between-run variance (equation 39).

    Attributes:
        weight: The coefficient of the components of `estimate`.
        estimate: The two arms' difference on their common runs, or one arm's error rate on all of its runs.
        common_estimate: That arm's error rate on the common runs, if it has further runs.
        common_shares: The fractions of that arm's words, and of the other arm's, that are in the common runs.
    """

    weight: float
    estimate: DifferenceEstimate
    common_estimate: DifferenceEstimate | None = None
    common_shares: tuple[float, float] = (0, 0)


class UnbalancedSample:
    """Two arms' results over all of their runs. Each per-arm sequence holds the arm, and then the baseline.

    Args:
        grid: One speaker's results.
        pairing: The observations of the two arms. Each arm must have at least one reference word.
        arm_indices: The indices in `grid` of the arm and the baseline.
        get_sample: Returns the sample for a mask of the observations of `grid`.

    Attributes:
        differences: For each utterance, the arm's errors minus the baseline's, restated on `words` (equation 26).
        words: For each utterance, the mean over the two arms of the reference words in all runs.
    """

    def __init__(
        self,
        grid: SpeakerGrid,
        pairing: ArmPairing,
        arm_indices: tuple[int, int],
        get_sample: Callable[[BoolArray], PairedSample],
    ) -> None:
        self._grid = grid
        self._arm_indices = arm_indices
        self._get_sample = get_sample
        self._common_mask = pairing.arm_mask & pairing.baseline_mask
        masks = (pairing.arm_mask, pairing.baseline_mask)
        self._samples = [get_sample(mask) for mask in masks]

        table = grid.table
        utterance_count = grid.utterance_codes.max() + 1
        totals = np.zeros((3, 2, utterance_count))
        prompt_codes = np.zeros(utterance_count, np.int64)
        for position, (arm_index, mask) in enumerate(zip(arm_indices, masks, strict=True)):
            row_indices = grid.row_lookup[arm_index, mask]
            utterance_codes = grid.utterance_codes[mask]
            prompt_codes[utterance_codes] = table.prompt_codes[row_indices]
            for quantity, values in enumerate((table.errors[row_indices], table.words[row_indices], None)):
                totals[quantity, position] = np.bincount(utterance_codes, values, utterance_count)
        is_tested = totals[-1].any(axis=0)
        # These three are [arm, utterance], summed over runs.
        self._errors, self._words, self._run_counts = totals[:, :, is_tested]
        self._prompt_codes = renumber_codes(prompt_codes[is_tested])
        self._restated_errors, self.words = equalize_word_counts(self._errors, self._words)
        self.differences = self._restated_errors[0] - self._restated_errors[1]
        self._rotating_fold_codes = self._find_rotating_folds(masks)

    def count_shared_prompts(self) -> int:
        """Return the number of prompts that have an utterance with words which both arms scored."""
        return len(np.unique(self._prompt_codes[self._words.all(axis=0)]))

    def estimate_difference(self) -> DifferenceEstimate | None:
        """Estimate the arm's error rate minus the baseline's. Return None with under two shared prompts."""
        rates = [
            sample.estimate_difference(arm_index, ZERO_ERROR_ARM)
            for sample, arm_index in zip(self._samples, self._arm_indices, strict=True)
        ]
        arm_rate, baseline_rate = rates
        if self.count_shared_prompts() < 2 or arm_rate is None or baseline_rate is None:
            return None
        terms = self._list_terms([arm_rate, baseline_rate])
        units = {unit for term in terms for unit in term.estimate.run_variances}
        run_variances = {unit: _combine_terms(terms, unit) for unit in units}
        if self._rotating_fold_codes is not None:
            # Each arm's own runs confound training noise with their folds' difficulty, which pairing by fold cancels.
            is_trained = self._grid.is_trained[list(self._arm_indices)]
            model = fit_variance_model(
                self._restated_errors, self.words, self._rotating_fold_codes, self._prompt_codes, is_trained
            )
            run_variances = {"run": model.estimate_pair(0, 1)}
        value = arm_rate.value - baseline_rate.value
        prompt_differences, prompt_words = (
            np.bincount(self._prompt_codes, values).astype(float) for values in (self.differences, self.words)
        )
        return DifferenceEstimate(
            value=value,
            prompt_variance=estimate_prompt_variance(prompt_differences, prompt_words, self._run_counts.sum() / 2),
            components=run_variances["run"].components,
            run_variances=run_variances,
            values_by_seed=_compute_pseudo_values(terms, arm_rate, baseline_rate),
            test_set_offset=self._compute_matched_difference() - value,
        )

    def _find_rotating_folds(self, masks: Sequence[BoolArray]) -> IntArray | None:
        """Return each tested utterance's fold if both arms have one seed for each of the same folds, or else None."""
        grid = self._grid
        if (self._run_counts != 1).any():
            return None
        # One (utterance, fold) pair for each utterance, in the order of the utterances.
        arm_pairs, baseline_pairs = (
            np.unique(np.column_stack([grid.utterance_codes[mask], grid.fold_codes[mask]]), axis=0) for mask in masks
        )
        if not np.array_equal(arm_pairs, baseline_pairs):
            return None
        fold_codes = renumber_codes(arm_pairs[:, 1])
        fold_count = fold_codes.max() + 1
        is_rotating = all(sample.run_count == sample.seed_count == fold_count for sample in self._samples)
        return fold_codes if is_rotating and fold_count > 1 else None

    def _compute_matched_difference(self) -> float:
        """Return the difference on the utterances that both arms scored, with equal weights in both (equation 40)."""
        weights = self._run_counts.min(axis=0) / np.maximum(self._run_counts, 1)
        arm_rate, baseline_rate = (weights * self._errors).sum(axis=1) / (weights * self._words).sum(axis=1)
        return float(arm_rate - baseline_rate)

    def _list_terms(self, rates: Sequence[DifferenceEstimate]) -> list[_Term]:
        """Return the terms of equation 39, from each arm's error rate over all of its runs."""
        common = self._get_sample(self._common_mask) if self._common_mask.any() else None
        paired = common.estimate_difference(*self._arm_indices) if common else None
        if common is None or paired is None or not isfinite(paired.components.df):
            return self._list_independent_terms(rates)

        shares = [common.total_words / sample.total_words for sample in self._samples]
        is_trained = self._grid.is_trained[list(self._arm_indices)]
        if not is_trained.all():
            # Only the trained arm varies, and its paired differences measure that best if they cover all of its runs.
            is_covered = np.isclose(shares[is_trained.argmax()], 1)
            return [_Term(1, paired)] if is_covered else self._list_independent_terms(rates)

        terms = [_Term(shares[0] * shares[1], paired)]
        for position, arm_index in enumerate(self._arm_indices):
            share, other_share = shares[position], shares[1 - position]
            common_rate = common.estimate_difference(arm_index, ZERO_ERROR_ARM)
            terms.append(_Term(max(1 - other_share, 0), rates[position], common_rate, (share, other_share)))
        return terms

    def _list_independent_terms(self, rates: Sequence[DifferenceEstimate]) -> list[_Term]:
        """Return Welch's terms. An arm with one run is taken to be as variable as each run of the other arm."""
        terms = []
        for position, rate in enumerate(rates):
            other = 1 - position
            other_replication = Replication.classify(self._grid, self._samples[other], self._arm_indices[other])
            borrowed_weight = self._samples[position].run_count if other_replication is Replication.SINGLE_RUN else 0
            terms.append(_Term(1 + borrowed_weight, rate))
        return terms


def _combine_terms(terms: Sequence[_Term], unit: ReplicationUnit) -> RunVariance:
    """Sum the terms' components, and their priors if every term has one."""
    components = []
    priors = []
    p_values = []
    for term in terms:
        variance = term.estimate.get_run_variance(unit)
        if not isfinite(variance.components.df):
            continue
        surplus = _estimate_surplus(term, unit)
        components.append((_convert_to_array(variance.components) * term.weight + surplus, variance.components.df))
        if variance.prior:
            priors.append((_convert_to_array(variance.prior) * term.weight, variance.prior.df))
        p_values.append(variance.homogeneity_p_value)
    if not components:
        return RunVariance(VarianceComponents())
    total = _sum_components(components)
    if len(priors) < len(components):
        return RunVariance(total)
    return RunVariance(total, _sum_components(priors), min(p_values))


def _estimate_surplus(term: _Term, unit: ReplicationUnit) -> FloatArray:
    """Return the variance that an arm's further runs show beyond its common runs, or zeros if they show none.

    Without it, a diverged run that the other arm lacks would move the estimate and not widen the interval.
    """
    if term.common_estimate is None:
        return np.zeros(4)
    share, other_share = term.common_shares
    overall, common = (
        _convert_to_array(estimate.get_run_variance(unit).components)
        for estimate in (term.estimate, term.common_estimate)
    )
    between_run, excess, _, _ = other_share * (overall - share * common)
    return np.array([between_run, excess, 0, 0]) if between_run > 0 else np.zeros(4)


def _convert_to_array(components: VarianceComponents) -> FloatArray:
    return np.array([components.between_run, components.excess, components.residual, components.coefficient])


def _sum_components(terms: Sequence[tuple[FloatArray, float]]) -> VarianceComponents:
    """Sum arrays of components, each with its degrees of freedom, by the Welch-Satterthwaite equation."""
    between_run, excess, residual, coefficient = np.sum([values for values, _ in terms], axis=0)
    denominator = sum(values[0] ** 2 / df for values, df in terms if df > 0)
    df = between_run**2 / denominator if denominator > 0 else min(df for _, df in terms)
    return VarianceComponents(between_run, excess, residual, df, coefficient)


def _compute_pseudo_values(
    terms: Sequence[_Term], arm_rate: DifferenceEstimate, baseline_rate: DifferenceEstimate
) -> dict[int, float]:
    """Return one value for each seed of either arm, such that their mean has the difference's between-seed variance."""
    if len(terms) == 1:
        return terms[0].estimate.values_by_seed
    seed_count = len(arm_rate.values_by_seed.keys() | baseline_rate.values_by_seed.keys())
    values: dict[int, float] = defaultdict(lambda: arm_rate.value - baseline_rate.value)
    for sign, rate in ((1, arm_rate), (-1, baseline_rate)):
        count = len(rate.values_by_seed)
        if count > 1:
            scale = sqrt(seed_count * (seed_count - 1) / (count * (count - 1)))
            for seed, seed_rate in rate.values_by_seed.items():
                values[seed] += sign * scale * (seed_rate - rate.value)
    return dict(values)
