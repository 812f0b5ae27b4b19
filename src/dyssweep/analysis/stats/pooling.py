"""Effects pooled over speakers, and arm-by-group interactions, with the speaker as a random effect.

Equation numbers refer to docs/statistical-method.md.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from math import comb, inf, sqrt
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from dyssweep.analysis.array_types import FloatArray
from dyssweep.analysis.stats.comparison import Comparison
from dyssweep.analysis.stats.equivalence import assign_equivalence_verdicts
from dyssweep.analysis.stats.inference import (
    BETTER,
    GAINS_LESS,
    GAINS_MORE,
    TOO_LITTLE_DATA,
    WORSE,
    SatterthwaiteTest,
    apply_holm_adjustment,
    assign_verdicts,
)
from dyssweep.analysis.stats.replication import Replication
from dyssweep.analysis.stats.shrinkage import estimate_seed_covariance
from dyssweep.analysis.stats.variance import VarianceComponents

_ALL_SPEAKERS = ""
_SINGLE_RUN_NOTE = "the speakers may share one trained model, so a verdict needs a second seed"
# With a smaller group, Welch's degrees of freedom are too large whenever its speakers agree by chance.
_MIN_GROUP_SIZE_FOR_WELCH = 4
# The seed effect shared by speakers is added to the variance when the p-value for independence is below this.
_SEED_COVARIANCE_P_VALUE = 0.2

# `least_p` is the smallest p-value that an exact test could give.
_TEST_COLUMNS = ("delta", "ci_low", "ci_high", "p_value", "least_p")
_POOLED_COLUMNS = ("part", "arm", "group", "speakers", "improved", "wer", "baseline_wer", *_TEST_COLUMNS)
_INTERACTION_COLUMNS = ("part", "arm", "group", "other_group", "speakers", "other_speakers", *_TEST_COLUMNS)


@dataclass(frozen=True)
class _SpeakerGroup:
    """One arm's comparison with the baseline, for each speaker in a group."""

    comparisons: Sequence[Comparison]

    def __len__(self) -> int:
        return len(self.comparisons)

    @property
    def mean_delta(self) -> float:
        return float(np.mean([comparison.delta for comparison in self.comparisons]))

    @property
    def between_speaker_variance(self) -> float:
        """The variance of `mean_delta`, estimated from the sample variance of the speakers (equation 27)."""
        if len(self) < 2:
            return inf
        return float(np.var([comparison.delta for comparison in self.comparisons], ddof=1)) / len(self)

    @property
    def within_speaker_variance(self) -> float:
        """The variance of `mean_delta` that the speakers' prompts and runs alone imply (equation 29)."""
        estimates = [comparison.estimate for comparison in self.comparisons if comparison.estimate]
        variances = [estimate.prompt_variance.variance + max(estimate.components.excess, 0) for estimate in estimates]
        return sum(variances) / len(self) ** 2

    @property
    def test_set_offset(self) -> float:
        """The mean of the speakers' offsets. Speakers who lack the same fold share one, so it need not average out."""
        offsets = [comparison.estimate.test_set_offset for comparison in self.comparisons if comparison.estimate]
        return sum(offsets) / len(self)

    @property
    def dependent_comparisons(self) -> list[Comparison]:
        """The comparisons that may all have tested the same trained models, so that their noise is shared."""
        return [comparison for comparison in self.comparisons if not comparison.has_independent_runs]

    @property
    def assumed_variance(self) -> float:
        """The variance of `mean_delta` if the unmeasured noise of `dependent_comparisons` is perfectly correlated."""
        estimates = [comparison.estimate for comparison in self.dependent_comparisons if comparison.estimate]
        return (sum(sqrt(estimate.assumed_variance) for estimate in estimates) / len(self)) ** 2

    @property
    def has_single_run(self) -> bool:
        """Whether most speakers may have tested the same single run of either arm."""
        count = sum(Replication.SINGLE_RUN in comparison.replication for comparison in self.dependent_comparisons)
        return 2 * count > len(self)

    @property
    def has_single_run_on_worse_side(self) -> bool:
        """Whether most speakers may have tested the same single run of the arm that is worse on average."""
        delta = self.mean_delta
        count = sum(comparison.has_single_run_on_worse_side(delta) for comparison in self.dependent_comparisons)
        return 2 * count > len(self)


class _Contrast:
    """A signed sum of group means, tested by the most conservative of a t-test, a z-test and `min_p_value`.

    Args:
        terms: One or two groups, each with its sign.
        min_p_value: The smallest p-value that an exact test on this many speakers could give.
    """

    def __init__(self, terms: Sequence[tuple[_SpeakerGroup, int]], min_p_value: float) -> None:
        groups = [group for group, _ in terms]
        self._min_p_value = min_p_value
        self._delta = sum(sign * group.mean_delta for group, sign in terms)
        offset = sum(sign * group.test_set_offset for group, sign in terms)
        self._low_value, self._high_value = sorted([self._delta, self._delta + offset])
        self._within_error = sqrt(sum(group.within_speaker_variance + group.assumed_variance for group in groups))
        between_variance = sum(group.between_speaker_variance for group in groups)
        self._is_estimable = between_variance < inf and bool(between_variance or self._within_error)
        self._t_test = None
        seed_effect = _estimate_shared_seed_effect(terms)
        if self._is_estimable and (between_variance or seed_effect.excess > 0):
            self._t_test = SatterthwaiteTest(
                between_variance,
                _compute_speaker_df(groups, between_variance),
                seed_effect.between_run,
                seed_effect.excess,
                seed_effect.df,
                known_variance=sum(group.assumed_variance for group in groups) if between_variance else 0,
            )

    def compute_test_columns(self, alpha: float) -> tuple[float, ...]:
        """Return the values of `_TEST_COLUMNS`, with the confidence interval at level `1 - alpha`."""
        margin = inf
        if self._is_estimable and self._min_p_value < alpha:
            t_margin = self._t_test.compute_margin_of_error(alpha) if self._t_test else 0
            margin = max(t_margin, -ndtri(alpha / 2) * self._within_error)
        p_value = self._compute_p_value(max(self._low_value, -self._high_value))
        return self._delta, self._low_value - margin, self._high_value + margin, p_value, self._min_p_value

    def compute_equivalence_p_value(self, margin: float) -> float:
        """Return the p-value for the true contrast being `margin` or more in either direction."""
        distance = margin - max(-self._low_value, self._high_value)
        return self._compute_p_value(distance) / 2 if distance > 0 else 1.0

    def _compute_p_value(self, distance: float) -> float:
        """Return the two-sided p-value of an estimate that is `distance` from its hypothesised value."""
        if not self._is_estimable or distance <= 0:
            return 1.0
        t_p_value = self._t_test.compute_p_value(distance) if self._t_test else 0
        z_p_value = 2 * ndtr(-distance / self._within_error) if self._within_error else 0
        return max(self._min_p_value, t_p_value, z_p_value)


def estimate_pooled_effects(
    comparisons: Iterable[Comparison], groups: Mapping[Any, str], alpha: float, margin: float
) -> pd.DataFrame:
    """Test each arm's mean difference over all speakers, and within each group, by a one-sample t-test.

    Args:
        comparisons: The result of `compare_arms`.
        groups: The group of each speaker who has one.
        alpha: One minus the confidence level, and the family-wise error rate.
        margin: The margin of the equivalence test, as a fraction.

    Returns:
        The rows over all speakers, whose `group` is empty, then the rows by group. Each set is one Holm family.
    """
    overall_groups: dict[tuple[Any, Any, str], _SpeakerGroup] = {}
    named_groups: dict[tuple[Any, Any, str], _SpeakerGroup] = {}
    for part, arm, speaker_groups in _iter_speaker_groups(comparisons, groups):
        for name, group in speaker_groups.items():
            family = overall_groups if name == _ALL_SPEAKERS else named_groups
            family[part, arm, name] = group
    overall_table = _tabulate_pooled_family(overall_groups, alpha, margin)
    if not named_groups:
        return overall_table
    return pd.concat([overall_table, _tabulate_pooled_family(named_groups, alpha, margin)], ignore_index=True)


def estimate_interactions(comparisons: Iterable[Comparison], groups: Mapping[Any, str], alpha: float) -> pd.DataFrame:
    """Test one group's mean difference minus another's by Welch's t-test, for each arm and pair of groups.

    The arguments are those of `estimate_pooled_effects`. All rows form one Holm family.
    """
    rows = []
    is_withheld = []
    for part, arm, speaker_groups in _iter_speaker_groups(comparisons, groups):
        names = [name for name in speaker_groups if name != _ALL_SPEAKERS]
        for name, other_name in combinations(names, 2):
            group = speaker_groups[name]
            other_group = speaker_groups[other_name]
            min_p_value = _compute_min_permutation_p_value(len(group), len(other_group))
            result = _Contrast([(group, 1), (other_group, -1)], min_p_value).compute_test_columns(alpha)
            rows.append((part, arm, name, other_name, len(group), len(other_group), *result))
            is_withheld.append(group.has_single_run or other_group.has_single_run)
    table = pd.DataFrame(rows, columns=_INTERACTION_COLUMNS)
    return _add_verdicts(table, is_withheld, alpha, GAINS_MORE, GAINS_LESS)


def _tabulate_pooled_family(
    groups: Mapping[tuple[Any, Any, str], _SpeakerGroup], alpha: float, margin: float
) -> pd.DataFrame:
    """Return the rows of one Holm family. `groups` is keyed by part, arm and group name."""
    rows = []
    equivalence_p_values = []
    for key, group in groups.items():
        improved_count = sum(comparison.delta < 0 for comparison in group.comparisons)
        mean_wer = float(np.mean([comparison.wer for comparison in group.comparisons]))
        mean_baseline_wer = float(np.mean([comparison.baseline_wer for comparison in group.comparisons]))
        contrast = _Contrast([(group, 1)], min_p_value=0.5 ** (len(group) - 1))
        result = contrast.compute_test_columns(alpha)
        rows.append((*key, len(group), improved_count, mean_wer, mean_baseline_wer, *result))
        equivalence_p_values.append(contrast.compute_equivalence_p_value(margin))

    is_withheld = [group.has_single_run_on_worse_side for group in groups.values()]
    table = _add_verdicts(pd.DataFrame(rows, columns=_POOLED_COLUMNS), is_withheld, alpha)
    has_single_run = np.array([group.has_single_run for group in groups.values()], bool)
    has_enough_data = (table["verdict"] != TOO_LITTLE_DATA).to_numpy(bool) & ~has_single_run
    return assign_equivalence_verdicts(table, np.array(equivalence_p_values), has_enough_data, margin, alpha)


def _iter_speaker_groups(
    comparisons: Iterable[Comparison], groups: Mapping[Any, str]
) -> Iterator[tuple[Any, Any, dict[str, _SpeakerGroup]]]:
    """Yield each part and arm, in sorted order, with its groups by name. `_ALL_SPEAKERS` is the first group."""
    members: dict[tuple[Any, Any], dict[str, list[Comparison]]] = defaultdict(lambda: defaultdict(list))
    for comparison in comparisons:
        if comparison.words:
            for name in {_ALL_SPEAKERS, groups.get(comparison.speaker, _ALL_SPEAKERS)}:
                members[comparison.part, comparison.arm][name].append(comparison)
    for part, arm in sorted(members, key=lambda key: tuple(map(str, key))):
        members_by_group = members[part, arm]
        yield part, arm, {name: _SpeakerGroup(members_by_group[name]) for name in sorted(members_by_group)}


def _compute_min_permutation_p_value(group_size: int, other_group_size: int) -> float:
    """Return the smallest p-value of an exact two-sample permutation test (equation 30), or 1 for a group of one."""
    if min(group_size, other_group_size) < 2:
        return 1
    return 2 / comb(group_size + other_group_size, group_size)


def _compute_speaker_df(groups: Sequence[_SpeakerGroup], between_variance: float) -> float:
    """Return the Welch-Satterthwaite degrees of freedom, or the smallest group's if that is small (equation 28)."""
    min_group_size = min(len(group) for group in groups)
    if between_variance == 0 or min_group_size < _MIN_GROUP_SIZE_FOR_WELCH:
        return min_group_size - 1.0
    return between_variance**2 / sum(group.between_speaker_variance**2 / (len(group) - 1) for group in groups)


def _estimate_shared_seed_effect(terms: Sequence[tuple[_SpeakerGroup, int]]) -> VarianceComponents:
    """Return the variance that a seed effect shared by speakers adds to the contrast, or zero if it is not evident."""
    estimates = []
    weights = []
    for group, sign in terms:
        for comparison in group.comparisons:
            if comparison.estimate is not None:
                estimates.append(comparison.estimate)
                weights.append(sign / len(group))
    covariance = estimate_seed_covariance(estimates, weights)
    return covariance.components if covariance.p_value < _SEED_COVARIANCE_P_VALUE else VarianceComponents()


def _add_verdicts(
    table: pd.DataFrame,
    is_withheld: Sequence[bool],
    alpha: float,
    negative_verdict: str = BETTER,
    positive_verdict: str = WORSE,
) -> pd.DataFrame:
    """Insert the columns `p_adjusted` and `verdict` before `least_p`, and append the column `note`.

    A row with `least_p >= alpha` cannot be a false positive, so it is excluded from the Holm family. A row for which
    `is_withheld` is true depends on one training run, and gets no verdict.
    """
    is_testable = (table["least_p"] < alpha).to_numpy()

    def adjust_column(column: str) -> FloatArray:
        adjusted = np.ones(len(table))
        adjusted[is_testable] = apply_holm_adjustment(table[column].to_numpy(float)[is_testable])
        return adjusted

    table.insert(len(table.columns) - 1, "p_adjusted", adjust_column("p_value"))
    has_enough_speakers = adjust_column("least_p") < alpha
    needs_second_seed = has_enough_speakers & np.array(is_withheld, bool)
    verdicts = assign_verdicts(
        table, has_enough_speakers & ~needs_second_seed, alpha, negative_verdict, positive_verdict
    )
    table.insert(len(table.columns) - 1, "verdict", verdicts)
    return table.assign(note=np.where(needs_second_seed, _SINGLE_RUN_NOTE, ""))
