"""The public interface of the statistics: `significance`, `pooled` and `Analysis`."""

from collections.abc import Callable, Mapping
from typing import Any, Unpack

import numpy as np
import pandas as pd

from dyssweep.analysis.loops.sensitivity import annotate_comparisons, annotate_contrasts, annotate_rates
from dyssweep.analysis.loops.target import apply_loop_bound
from dyssweep.analysis.options import (
    DEFAULT_DIFFERENCE,
    DEFAULT_TARGET_RATE,
    AnalysisOptions,
    resolve_options,
    validate_rate,
)
from dyssweep.analysis.stats.comparison import Comparison, compare_arms
from dyssweep.analysis.stats.equivalence import assign_equivalence_verdicts, compute_equivalence_p_value
from dyssweep.analysis.stats.estimation import ZERO_ERROR_ARM
from dyssweep.analysis.stats.inference import (
    TARGET_MET,
    TARGET_MISSED,
    TARGET_UNDECIDED,
    TOO_LITTLE_DATA,
    apply_holm_adjustment,
    assign_verdicts,
)
from dyssweep.analysis.stats.pooling import estimate_interactions, estimate_pooled_effects
from dyssweep.analysis.stats.power import PowerTable
from dyssweep.analysis.stats.replication import Replication
from dyssweep.analysis.table.encoding import encode_results
from dyssweep.analysis.table.groups import GroupSource, resolve_speaker_groups
from dyssweep.analysis.table.pairing import iter_speaker_grids
from dyssweep.common.formatting import format_short_repr, suggest_choice
from dyssweep.errors import ConfigError

_KEY_COLUMNS = ["speaker", "part", "arm"]
_SIZE_COLUMNS = ["prompts", "words", "seeds"]
_TEST_COLUMNS = ["wer", "baseline_wer", "delta", "ci_low", "ci_high", "p_value", "p_adjusted", "verdict"]
_COMPARISON_COLUMNS = [*_KEY_COLUMNS, *_TEST_COLUMNS, *_SIZE_COLUMNS, "detectable", "loops", "baseline_loops", "note"]
_COMPARISON_COLUMNS += ["baseline_seeds", "equivalence", "margin"]
_RATE_COLUMNS = [*_KEY_COLUMNS, "wer", "ci_low", "ci_high", "target", "verdict", *_SIZE_COLUMNS, "loops", "note"]


class Analysis:
    """Validates and scores a results table once, and computes each table of statistics from it.

    Args:
        table: A DataFrame, as for `significance`.
        baseline: The arm that the others are compared with.
        **options: Any of the following.

            - `alpha` (0.05): one minus the confidence level, and the family-wise error rate of a table's verdicts.
            - `metric` ("wer"): "cer" counts characters.
            - `method` ("studentised"): "percentile" is the percentile bootstrap over rows, which is anti-conservative.
            - `cap` (False): limit each utterance's error count to the length of its reference.
            - `sap` (False): score as the SAP challenge does, against the better of two references.
            - `normalize` (True): False scores the texts exactly as written.
            - `apart` (None): a column whose values are analysed separately, or "kind" for words and sentences.
            - `language` (None): a tag such as "de", for casing and numerals. Default: a sweep's own, or English.

    Raises:
        DyssweepError: If `table` or an option is invalid, or `baseline` is not an arm in `table`.
    """

    __repr__ = format_short_repr

    def __init__(self, table: pd.DataFrame, baseline: str = "baseline", **options: Unpack[AnalysisOptions]) -> None:
        self.options = resolve_options(options)
        self.table = encode_results(table, self.options)
        self.baseline = str(baseline)
        arm_names = [str(name) for name in self.table.arm.names]
        if self.baseline not in arm_names:
            suggestion = suggest_choice(baseline, arm_names)
            raise ConfigError(f"The baseline '{baseline}' is not an arm in the results. {suggestion}")
        self.baseline_code = arm_names.index(self.baseline)
        self.grids = list(iter_speaker_grids(self.table))
        self._alpha = self.options["alpha"]
        self._cached_comparisons: dict[tuple[int, bool], list[Comparison]] = {}
        self._comparisons = self._compare_arms(self.baseline_code)
        self.power = PowerTable(self._comparisons, self.options)

    @property
    def has_unpaired_runs(self) -> bool:
        """Whether the two arms of any comparison have different runs."""
        return not all(comparison.is_balanced for comparison in self._comparisons)

    @property
    def has_assumed_variance(self) -> bool:
        """Whether any comparison has too few runs or seeds to estimate the between-run variance."""
        replications = {value for comparison in self._comparisons for value in comparison.replication}
        return bool(replications - {Replication.SUFFICIENT})

    def comparisons(self, difference: float = DEFAULT_DIFFERENCE) -> pd.DataFrame:
        """Return each arm's difference from the baseline, for each speaker, as `significance` does.

        Args:
            difference: The margin of the equivalence test, as a fraction.
        """
        validate_rate("The equivalence margin", difference)
        result, loop_free = self._tabulate_with_and_without_loops(
            self.baseline_code, lambda rows: self._tabulate_comparisons(rows, difference)
        )
        result["detectable"] = self.power.detectable_effects
        result = annotate_comparisons(result[_COMPARISON_COLUMNS], loop_free, self.grids, self.baseline_code)
        return self._finalize_columns(result)

    def rates(self, target: float = DEFAULT_TARGET_RATE) -> pd.DataFrame:
        """Return each speaker's error rate with each arm, over all of its runs, with a confidence interval.

        Args:
            target: An error rate, as a fraction. The verdict is `met` if `upper_bound` is below it, and `missed` if
                the interval is entirely above it. `upper_bound` is at least `ci_high`, and allows for decoder loops
                that are too rare to be in the test set.
        """
        validate_rate("The target", target)
        result, loop_free = self._tabulate_with_and_without_loops(
            ZERO_ERROR_ARM, lambda rows: self._tabulate_rates(rows, target)
        )
        result = apply_loop_bound(result, self._compare_arms(ZERO_ERROR_ARM), self.grids, self.options)
        return self._finalize_columns(annotate_rates(result, loop_free))

    def pooled(self, groups: GroupSource = None, difference: float = DEFAULT_DIFFERENCE) -> pd.DataFrame:
        """Return each arm's mean effect over all speakers, where `group` is empty, and in each group.

        Args:
            groups: As for `Analysis.groups`.
            difference: The margin of the equivalence test, as a fraction.
        """
        validate_rate("The equivalence margin", difference)
        speaker_groups = self.groups(groups)
        tables = self._tabulate_with_and_without_loops(
            self.baseline_code, lambda rows: estimate_pooled_effects(rows, speaker_groups, self._alpha, difference)
        )
        return self._finalize_columns(annotate_contrasts(*tables))

    def interactions(self, groups: GroupSource = None) -> pd.DataFrame:
        """Return one group's mean effect minus another's, for each arm and pair of groups.

        Args:
            groups: As for `Analysis.groups`.
        """
        speaker_groups = self.groups(groups)
        tables = self._tabulate_with_and_without_loops(
            self.baseline_code, lambda rows: estimate_interactions(rows, speaker_groups, self._alpha)
        )
        return self._finalize_columns(annotate_contrasts(*tables))

    def advice(self, difference: float = DEFAULT_DIFFERENCE, *, rotating_folds: int | None = None) -> pd.DataFrame:
        """Return the numbers of test prompts, of seeds, and of both, that detect `difference` with 80% power.

        Args:
            difference: The true difference in error rate to detect, as a fraction.
            rotating_folds: The number of folds if seed k tests fold k, so that additional seeds also add test prompts.
        """
        validate_rate("The difference to detect", difference)
        result = _build_comparison_frame(self._comparisons)[[*_KEY_COLUMNS, "prompts", "seeds"]]
        return self._finalize_columns(result.join(self.power.tabulate_sample_sizes(difference, rotating_folds)))

    def groups(self, groups: GroupSource = None) -> Mapping[Any, str]:
        """Return the group of each speaker who has one.

        Args:
            groups: A column's name, a mapping from speaker to group, or a table of groups as a DataFrame or a `Path`,
                such as the output of `dyssweep.severity.predict`. Default: the column `severity`, if there is one.
        """
        return resolve_speaker_groups(self.table, groups)

    def _compare_arms(self, baseline_code: int, exclude_loops: bool = False) -> list[Comparison]:
        key = (baseline_code, exclude_loops)
        if key not in self._cached_comparisons:
            self._cached_comparisons[key] = compare_arms(self.grids, baseline_code, self.options, exclude_loops)
        return self._cached_comparisons[key]

    def _tabulate_with_and_without_loops(
        self, baseline_code: int, tabulate: Callable[[list[Comparison]], pd.DataFrame]
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Return a table for all prompts, and the same table without each comparison's looped prompts."""
        result = tabulate(self._compare_arms(baseline_code))
        if not self.table.is_looped.any():
            return result, result
        return result, tabulate(self._compare_arms(baseline_code, exclude_loops=True))

    def _tabulate_rates(self, rates: list[Comparison], target: float) -> pd.DataFrame:
        """Return the error rates, with the verdicts that their confidence intervals alone give."""
        result = _build_comparison_frame(rates)
        result["ci_low"] = result["ci_low"].clip(lower=0)
        result["ci_high"] = result["ci_high"].clip(upper=1 if self.options["cap"] else None)
        result["target"] = target
        conditions = [~result["has_enough_data"], result["ci_high"] < target, result["ci_low"] > target]
        result["verdict"] = np.select(conditions, [TOO_LITTLE_DATA, TARGET_MET, TARGET_MISSED], TARGET_UNDECIDED)
        return result[_RATE_COLUMNS]

    def _tabulate_comparisons(self, comparisons: list[Comparison], margin: float) -> pd.DataFrame:
        """Return one Holm family of comparisons, with their verdicts and their equivalence verdicts at `margin`."""
        result = _build_comparison_frame(comparisons)
        result["p_adjusted"] = apply_holm_adjustment(result["p_value"].to_numpy())
        result["verdict"] = assign_verdicts(result, result["has_enough_data"], self._alpha)
        p_values = np.array([compute_equivalence_p_value(comparison, margin) for comparison in comparisons])
        has_enough_data = [
            comparison.has_enough_data and Replication.SINGLE_RUN not in comparison.replication
            for comparison in comparisons
        ]
        return assign_equivalence_verdicts(result, p_values, has_enough_data, margin, self._alpha)

    def _finalize_columns(self, result: pd.DataFrame) -> pd.DataFrame:
        """Add the column `metric`, and drop the column `part` if the test sets are not partitioned."""
        result = result.assign(metric=self.table.metric)
        return result.drop(columns="part") if self.table.part.is_blank else result


def _build_comparison_frame(comparisons: list[Comparison]) -> pd.DataFrame:
    if not comparisons:
        # Slice off a placeholder row, so that the empty frame has the usual columns and dtypes.
        return pd.DataFrame([vars(Comparison("", "", ""))])[:0]
    return pd.DataFrame([vars(comparison) for comparison in comparisons])
