"""Paired comparison of each speaker's arms with a baseline."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from math import inf, nan
from typing import Any

import numpy as np

from dyssweep.analysis.array_types import BoolArray
from dyssweep.analysis.loops.sensitivity import exclude_looped_prompts
from dyssweep.analysis.options import AnalysisOptions, compute_min_sample_size
from dyssweep.analysis.stats.bootstrap import compute_percentile_interval
from dyssweep.analysis.stats.estimation import ZERO_ERROR_ARM, DifferenceEstimate, PairedSample
from dyssweep.analysis.stats.inference import compute_korn_graubard_upper_limit, compute_studentized_interval
from dyssweep.analysis.stats.replication import Replication, add_assumed_variance, add_run_variance_bound
from dyssweep.analysis.stats.shrinkage import select_replication_unit, shrink_variances
from dyssweep.analysis.stats.unbalanced import UnbalancedSample
from dyssweep.analysis.table.pairing import ArmPairing, SpeakerGrid
from dyssweep.common.formatting import format_count

# A smaller `DifferenceEstimate.test_set_offset` is below the precision of the printed tables, and is not noted.
_MIN_NOTED_OFFSET = 0.0005


@dataclass
class Comparison:
    """One arm compared with the baseline, for one speaker. The attributes are named as the result columns.

    Attributes:
        speaker: The speaker's name.
        part: The part of the test set, or "" if it is not partitioned.
        arm: The arm's name.
        wer: The arm's error rate over all of its runs.
        baseline_wer: The baseline's error rate over all of its runs.
        delta: `wer` minus `baseline_wer`.
        ci_low: The lower confidence limit of `delta`.
        ci_high: The upper confidence limit of `delta`.
        p_value: The unadjusted two-sided p-value.
        prompts: The number of distinct test prompts that both arms scored.
        words: The number of reference words, summed over the arm's runs, or the baseline's if the arm is seedless.
        seeds: The number of seeds of those runs.
        runs: The number of those runs.
        baseline_seeds: The number of the baseline's seeds, or of the arm's if the baseline is seedless.
        loops: The number of the arm's hypotheses that are decoder loops.
        baseline_loops: The same count for the baseline.
        note: Caveats for the reader, separated by semicolons.
        estimate: The variance estimates, or None if there is too little data to estimate a variance.
        has_enough_data: Whether the row can have a verdict.
        is_balanced: Whether both arms have the same runs.
        replication: How far the runs of the arm, and of the baseline, measure their training noise.
        has_independent_runs: Whether the runs are known to be seeded independently of other speakers' runs.
    """

    speaker: Any
    part: Any
    arm: Any
    wer: float = nan
    baseline_wer: float = nan
    delta: float = nan
    ci_low: float = nan
    ci_high: float = nan
    p_value: float = 1.0
    prompts: int = 0
    words: int = 0
    seeds: int = 0
    runs: int = 0
    baseline_seeds: int = 0
    loops: int = 0
    baseline_loops: int = 0
    note: str = ""
    estimate: DifferenceEstimate | None = None
    has_enough_data: bool = False
    is_balanced: bool = True
    replication: tuple[Replication, Replication] = (Replication.SUFFICIENT, Replication.SUFFICIENT)
    has_independent_runs: bool = False

    def has_single_run_on_worse_side(self, delta: float) -> bool:
        """Return whether the arm that `delta` makes the worse of the two has only one training run.

        One run can diverge without limit, so no assumed variance makes that evidence against its recipe.
        """
        is_arm_single, is_baseline_single = (value is Replication.SINGLE_RUN for value in self.replication)
        return (is_arm_single and delta >= 0) or (is_baseline_single and delta <= 0)


def compare_arms(
    grids: Iterable[SpeakerGrid], baseline_code: int, options: AnalysisOptions, exclude_loops: bool = False
) -> list[Comparison]:
    """Compare every other arm of every speaker with the baseline.

    Args:
        grids: The results of each speaker, or of each part of each speaker's test set.
        baseline_code: The baseline's code in the table's `arm` column, or `ZERO_ERROR_ARM` for plain error rates.
        options: The result of `resolve_options`.
        exclude_loops: Whether each comparison omits the prompts on which either of its arms has a decoder loop.

    Raises:
        AnalysisError: As for `SpeakerGrid.pair_arms`.
    """
    comparisons: list[Comparison] = []
    for grid in grids:
        comparisons.extend(_SpeakerComparator(grid, options, exclude_loops).iter_comparisons(baseline_code))
    _apply_shrinkage(comparisons)
    if options["method"] == "studentised":
        for comparison in comparisons:
            _set_studentized_interval(comparison, options["alpha"], is_error_rate=baseline_code == ZERO_ERROR_ARM)
    return comparisons


class _SpeakerComparator:
    """Computes one speaker's comparisons, up to the point where they depend on other speakers."""

    def __init__(self, grid: SpeakerGrid, options: AnalysisOptions, exclude_loops: bool) -> None:
        self._grid = grid
        self._exclude_loops = exclude_loops
        self._options = options
        # Arms that are paired on the same observations share one sample, and so one fit of the variance model.
        self._samples_by_mask: dict[bytes, PairedSample] = {}

    def iter_comparisons(self, baseline_code: int) -> Iterator[Comparison]:
        grid = self._grid
        for arm_index, arm_code in enumerate(grid.arm_codes):
            if arm_code == baseline_code:
                continue
            comparison = Comparison(grid.speaker, grid.part, grid.table.arm.names[arm_code])
            if baseline_code == ZERO_ERROR_ARM:
                self._set_estimates(comparison, grid.select_arm(arm_index), arm_index, ZERO_ERROR_ARM)
            elif baseline_code in grid.arm_codes:
                baseline_index = int(np.searchsorted(grid.arm_codes, baseline_code))
                self._set_estimates(comparison, grid.pair_arms(arm_index, baseline_index), arm_index, baseline_index)
            else:
                comparison.note = "the baseline has no results for this speaker"
            yield comparison

    def _get_sample(self, observation_mask: BoolArray) -> PairedSample:
        key = observation_mask.tobytes()
        if key not in self._samples_by_mask:
            self._samples_by_mask[key] = PairedSample(self._grid, observation_mask)
        return self._samples_by_mask[key]

    def _set_estimates(self, comparison: Comparison, pairing: ArmPairing, arm_index: int, baseline_index: int) -> None:
        grid = self._grid
        if self._exclude_loops:
            pairing = exclude_looped_prompts(grid, pairing, arm_index, baseline_index)
        if not np.isin(grid.utterance_codes[pairing.arm_mask], grid.utterance_codes[pairing.baseline_mask]).any():
            comparison.note = "the arm and the baseline have no test utterance in common"
            return

        arm_sample = self._get_sample(pairing.arm_mask)
        baseline_sample = self._get_sample(pairing.baseline_mask)
        self._set_sizes(comparison, (arm_sample, baseline_sample), (arm_index, baseline_index))
        if arm_sample.total_words == 0 or baseline_sample.total_words == 0:
            comparison.words = 0
            comparison.note = "the references have no words"
            return

        comparison.wer = arm_sample.compute_error_rate(arm_index)
        comparison.baseline_wer = baseline_sample.compute_error_rate(baseline_index)
        comparison.loops = arm_sample.get_loop_count(arm_index)
        comparison.baseline_loops = baseline_sample.get_loop_count(baseline_index)
        comparison.is_balanced = pairing.is_balanced
        if pairing.is_balanced:
            differences, words = arm_sample.compute_differences(arm_index, baseline_index), arm_sample.words
            comparison.estimate = arm_sample.estimate_difference(arm_index, baseline_index)
        else:
            sample = UnbalancedSample(grid, pairing, (arm_index, baseline_index), self._get_sample)
            differences, words = sample.differences, sample.words
            comparison.estimate = sample.estimate_difference()
            comparison.prompts = sample.count_shared_prompts()
        comparison.delta = differences.sum() / words.sum()

        alpha = self._options["alpha"]
        comparison.has_enough_data = comparison.prompts >= compute_min_sample_size(alpha)
        if comparison.estimate is None:
            comparison.ci_low = -inf
            comparison.ci_high = inf
        elif self._options["method"] == "percentile":
            interval = compute_percentile_interval(differences, words, alpha)
            comparison.ci_low, comparison.ci_high, comparison.p_value = interval
        else:
            self._allow_for_few_runs(comparison, (arm_sample, baseline_sample), (arm_index, baseline_index))
        comparison.note = "; ".join(_iter_notes(comparison, pairing, arm_sample, alpha))

    def _allow_for_few_runs(
        self, comparison: Comparison, samples: tuple[PairedSample, PairedSample], arm_indices: tuple[int, int]
    ) -> None:
        """Add the assumed variances to the estimate, and withhold a verdict that would depend on a single run."""
        grid = self._grid
        arm_index, baseline_index = arm_indices
        comparison.replication = (
            Replication.classify(grid, samples[0], arm_index),
            Replication.classify(grid, samples[1], baseline_index),
        )
        error_rates = (comparison.wer, comparison.baseline_wer)
        assert comparison.estimate is not None
        comparison.estimate = add_assumed_variance(comparison.estimate, comparison.replication, error_rates)
        if baseline_index == ZERO_ERROR_ARM:
            return
        if comparison.has_single_run_on_worse_side(comparison.delta):
            comparison.has_enough_data = False
        is_arm_trained = bool(grid.is_trained[arm_index])
        if is_arm_trained != grid.is_trained[baseline_index]:
            seed_count = samples[0 if is_arm_trained else 1].seed_count
            comparison.estimate = add_run_variance_bound(comparison.estimate, is_arm_trained, seed_count, error_rates)

    def _set_sizes(
        self, comparison: Comparison, samples: tuple[PairedSample, PairedSample], arm_indices: tuple[int, int]
    ) -> None:
        """Set the sample sizes. A seedless arm takes those of the seeded arm that it is compared with."""
        seeded_samples = [
            sample
            for sample, arm_index in zip(samples, arm_indices, strict=True)
            if arm_index != ZERO_ERROR_ARM and not self._grid.is_seedless[arm_index]
        ]
        sample = (seeded_samples or samples)[0]
        comparison.prompts = sample.prompt_count
        comparison.words = round(sample.total_words)
        comparison.runs = sample.run_count
        if seeded_samples:
            comparison.seeds = sample.seed_count
            comparison.baseline_seeds = seeded_samples[-1].seed_count
        comparison.has_independent_runs = self._grid.has_independent_runs


def _iter_notes(comparison: Comparison, pairing: ArmPairing, arm_sample: PairedSample, alpha: float) -> Iterator[str]:
    min_prompt_count = compute_min_sample_size(alpha)
    if comparison.prompts < min_prompt_count:
        yield f"a verdict needs at least {min_prompt_count} prompts"
    if Replication.SINGLE_RUN in comparison.replication:
        is_withheld = not comparison.has_enough_data and comparison.prompts >= min_prompt_count
        consequence = "a verdict needs a second seed" if is_withheld else "a second seed would measure it"
        yield f"one training run: between-run variance is assumed, and {consequence}"
    elif Replication.SINGLE_SEED in comparison.replication:
        yield "one seed: between-seed variance is assumed, and a second seed would measure it"
    if not comparison.is_balanced:
        yield "the arms have different runs, and all are used"
    if comparison.estimate and abs(comparison.estimate.test_set_offset) >= _MIN_NOTED_OFFSET:
        matched_points = 100 * (comparison.delta + comparison.estimate.test_set_offset)
        yield f"their test sets differ, and the difference on matched utterances is {matched_points:+.1f} points"
    if pairing.untested_utterance_count:
        yield f"{format_count(pairing.untested_utterance_count, 'utterance')} that no run tested excluded"
    if arm_sample.empty_reference_count:
        yield f"{format_count(arm_sample.empty_reference_count, 'reference')} with no words"


def _apply_shrinkage(comparisons: Sequence[Comparison]) -> None:
    """Replace each comparison's `estimate` with its shrunk form, across the speakers of the same part and arm."""
    unit = select_replication_unit([comparison.estimate for comparison in comparisons if comparison.estimate])
    estimates_by_arm: dict[tuple[Any, Any], dict[int, DifferenceEstimate]] = defaultdict(dict)
    for index, comparison in enumerate(comparisons):
        if comparison.estimate is not None:
            estimates_by_arm[comparison.part, comparison.arm][index] = comparison.estimate
    for estimates_by_index in estimates_by_arm.values():
        shrunk_estimates = shrink_variances(list(estimates_by_index.values()), unit)
        for index, estimate in zip(estimates_by_index, shrunk_estimates, strict=True):
            comparisons[index].estimate = estimate


def _set_studentized_interval(comparison: Comparison, alpha: float, is_error_rate: bool) -> None:
    if comparison.estimate is None:
        return
    interval = compute_studentized_interval(comparison.estimate, alpha)
    comparison.ci_low, comparison.ci_high, comparison.p_value = interval
    if is_error_rate:
        comparison.ci_high = max(interval.high, compute_korn_graubard_upper_limit(comparison.estimate, alpha))
