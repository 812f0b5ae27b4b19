"""Point estimates and variance estimates from one speaker's paired observations.

Equation numbers refer to docs/statistical-method.md.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from dyssweep.analysis.array_types import BoolArray, FloatArray, IntArray
from dyssweep.analysis.stats.bootstrap import PromptVariance, estimate_prompt_variance
from dyssweep.analysis.stats.variance import RunVariance, VarianceComponentModel, VarianceComponents
from dyssweep.analysis.table.columns import renumber_codes
from dyssweep.analysis.table.pairing import SpeakerGrid

ZERO_ERROR_ARM = -1
"""The index of a virtual untrained arm that makes no errors. An arm's difference from it is that arm's error rate."""

ReplicationUnit = Literal["run", "seed", "fold"]
"""The level at which training effects are independent: each run, all runs of a seed, or all runs of a fold."""


@dataclass(frozen=True)
class DifferenceEstimate:
    """A difference in error rate between two arms, with its variance estimates.

    Attributes:
        value: The arm's error rate minus the baseline's (equation 1).
        prompt_variance: The prompt sampling variance.
        components: The between-run variance components used for inference. `shrink_variances` replaces them.
        run_variances: The components before shrinkage, for each replication unit that the design can estimate.
        values_by_seed: The difference under each seed, keyed by the seed's code.
        assumed_variance: The between-run variance that too few runs or seeds leave unmeasured (equation 41).
        test_set_offset: The difference on the utterances that both arms scored, minus `value` (equation 40).
        run_variance_bounds: An assumed upper bound on the between-run variance, or None, for the lower and for the
            upper confidence limit (equation 41a).
    """

    value: float
    prompt_variance: PromptVariance
    components: VarianceComponents
    run_variances: dict[ReplicationUnit, RunVariance]
    values_by_seed: dict[int, float]
    assumed_variance: float = 0.0
    test_set_offset: float = 0.0
    run_variance_bounds: tuple[float | None, float | None] = (None, None)

    @property
    def value_range(self) -> tuple[float, float]:
        """`value` and the difference on the shared utterances, in increasing order. An interval extends from both."""
        return self.value + min(self.test_set_offset, 0), self.value + max(self.test_set_offset, 0)

    def get_run_variance(self, unit: ReplicationUnit) -> RunVariance:
        """Return the components for `unit`, or those for `run` if the design cannot estimate `unit`."""
        return self.run_variances.get(unit, self.run_variances["run"])


class PairedSample:
    """The error counts of every arm that has a result for all of a set of observations.

    Methods take an arm's index in `grid.arm_codes`, or `ZERO_ERROR_ARM`.

    Args:
        grid: One speaker's results.
        observation_mask: The observations of `grid` to include.

    Attributes:
        words: The number of reference words in each observation.
        prompt_codes: Each observation's prompt, numbered from 0.
        total_words: The sum of `words`.
        prompt_count: The number of distinct prompts.
        run_count: The number of distinct runs.
        seed_count: The number of distinct seeds, not counting a missing one.
        empty_reference_count: The number of distinct utterances whose reference has no words.
    """

    def __init__(self, grid: SpeakerGrid, observation_mask: BoolArray) -> None:
        table = grid.table
        arm_indices = grid.find_complete_arms(observation_mask)
        row_indices = grid.row_lookup[arm_indices][:, observation_mask]
        errors, self.words = equalize_word_counts(table.errors[row_indices], table.words[row_indices])

        # Per-arm arrays have one position for each of `arm_indices`, and a last one for the zero-error arm.
        self._positions = {arm: position for position, arm in enumerate([*arm_indices.tolist(), ZERO_ERROR_ARM])}
        self._is_trained = np.append(grid.is_trained[arm_indices], False)
        self._errors = np.vstack([errors, np.zeros(row_indices.shape[1])])
        self._loop_counts = np.append(table.is_looped[row_indices].sum(axis=1), 0)

        self.prompt_codes = renumber_codes(table.prompt_codes[row_indices[0]])
        self._seed_codes = grid.seed_codes[observation_mask]
        self._unit_codes: dict[ReplicationUnit, IntArray] = {
            "run": renumber_codes(grid.run_codes[observation_mask]),
            "seed": renumber_codes(self._seed_codes),
            "fold": renumber_codes(grid.fold_codes[observation_mask]),
        }

        # Every unbalanced comparison of a speaker needs the baseline's error rate.
        self._estimates_by_pair: dict[tuple[int, int], DifferenceEstimate] = {}

        self.total_words = float(self.words.sum())
        self.prompt_count = int(self.prompt_codes.max()) + 1
        self.run_count = int(self._unit_codes["run"].max()) + 1
        self.seed_count = len(np.unique(grid.seed_codes[observation_mask & grid.has_seed]))
        self.empty_reference_count = len(np.unique(grid.utterance_codes[observation_mask][self.words == 0]))

    def get_errors(self, arm_index: int) -> FloatArray:
        """Return the arm's error count in each observation."""
        return self._errors[self._positions[arm_index]]

    def get_loop_count(self, arm_index: int) -> int:
        """Return the number of the arm's hypotheses that are decoder loops."""
        return int(self._loop_counts[self._positions[arm_index]])

    def compute_error_rate(self, arm_index: int) -> float:
        """Return the arm's summed errors divided by the summed words."""
        return self.get_errors(arm_index).sum() / self.total_words

    def compute_differences(self, arm_index: int, baseline_index: int) -> FloatArray:
        """Return the arm's errors minus the baseline's, for each observation."""
        return self.get_errors(arm_index) - self.get_errors(baseline_index)

    def estimate_difference(self, arm_index: int, baseline_index: int) -> DifferenceEstimate | None:
        """Estimate the arm's error rate minus the baseline's. Return None with under two prompts, or no words."""
        if self.prompt_count < 2 or self.total_words == 0:
            return None
        pair = (arm_index, baseline_index)
        if pair not in self._estimates_by_pair:
            self._estimates_by_pair[pair] = self._compute_estimate(*pair)
        return self._estimates_by_pair[pair]

    def _compute_estimate(self, arm_index: int, baseline_index: int) -> DifferenceEstimate:
        differences = self.compute_differences(arm_index, baseline_index)
        prompt_differences = _sum_by_code(self.prompt_codes, differences)
        prompt_words = _sum_by_code(self.prompt_codes, self.words)
        run_variances = {
            unit: model.estimate_pair(self._positions[arm_index], self._positions[baseline_index])
            for unit, model in self._models.items()
        }
        seed_differences = _sum_by_code(self._seed_codes, differences)
        seed_words = _sum_by_code(self._seed_codes, self.words)
        values_by_seed = {seed: seed_differences[seed] / words for seed, words in enumerate(seed_words) if words}
        return DifferenceEstimate(
            value=prompt_differences.sum() / self.total_words,
            prompt_variance=estimate_prompt_variance(prompt_differences, prompt_words, len(self.words)),
            components=run_variances["run"].components,
            run_variances=run_variances,
            values_by_seed=values_by_seed,
        )

    @cached_property
    def _models(self) -> dict[ReplicationUnit, VarianceComponentModel]:
        """A model by run, and also by seed or by fold where that is a coarser grouping with several levels."""
        models = {}
        for unit, unit_codes in self._unit_codes.items():
            level_count = unit_codes.max() + 1
            if unit == "run" or 1 < level_count < self.run_count:
                models[unit] = fit_variance_model(
                    self._errors, self.words, unit_codes, self.prompt_codes, self._is_trained
                )
        return models


def fit_variance_model(
    errors: FloatArray, words: FloatArray, unit_codes: IntArray, prompt_codes: IntArray, is_trained: BoolArray
) -> VarianceComponentModel:
    """Sum [arm, observation] `errors` into cells of one replication unit and one prompt, and fit the model to them."""
    cell_keys = unit_codes * (prompt_codes.max() + 1) + prompt_codes
    _, first_indices, cell_codes = np.unique(cell_keys, return_index=True, return_inverse=True)
    return VarianceComponentModel(
        errors=np.array([_sum_by_code(cell_codes, arm_errors) for arm_errors in errors]),
        words=_sum_by_code(cell_codes, words),
        run_codes=unit_codes[first_indices],
        prompt_codes=prompt_codes[first_indices],
        is_trained=is_trained,
    )


def equalize_word_counts(errors: FloatArray, words: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Restate [arm, observation] errors on the arms' mean word counts (equation 26).

    Word counts differ between arms under two-reference scoring, and when they are summed over different runs. The
    restatement preserves each arm's error rate exactly, and each observation's influence on it to first order, which is
    all that the variance estimates use.

    Returns:
        The [arm, observation] errors, and one word count for each observation.
    """
    if (words == words[0]).all():
        return errors, words[0]
    mean_words = words.mean(axis=0)
    arm_totals = np.maximum(words.sum(axis=1, keepdims=True), 0.5)
    rates = errors.sum(axis=1, keepdims=True) / arm_totals
    return rates * mean_words + (errors - rates * words) * mean_words.sum() / arm_totals, mean_words


def _sum_by_code(codes: IntArray, values: FloatArray) -> FloatArray:
    return np.bincount(codes, values).astype(float)
