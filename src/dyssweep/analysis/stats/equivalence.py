"""Equivalence verdicts: two one-sided tests that a difference is no larger than a margin, in either direction.

Equation numbers refer to docs/statistical-method.md.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from dyssweep.analysis.array_types import FloatArray
from dyssweep.analysis.stats.comparison import Comparison
from dyssweep.analysis.stats.inference import TOO_LITTLE_DATA, apply_holm_adjustment, build_limit_tests

EQUIVALENT = "equivalent"
EQUIVALENCE_NOT_SHOWN = "not shown"

# With this many additional prompts' worth of difference as a standard error, identical results on n prompts give an
# interval of about 3 / n, the rule of three for prompts that only one of the arms would get entirely wrong.
_UNOBSERVED_PROMPT_COUNT = 1.5


def compute_equivalence_p_value(comparison: Comparison, margin: float) -> float:
    """Return the p-value for the true difference being `margin` or more in either direction (equation 42)."""
    estimate = comparison.estimate
    if estimate is None:
        return 1.0
    low_value, high_value = estimate.value_range
    distances = (margin + low_value, margin - high_value)
    if min(distances) <= 0:
        return 1.0
    unobserved_variance = (_UNOBSERVED_PROMPT_COUNT / comparison.prompts) ** 2
    tests = build_limit_tests(replace(estimate, assumed_variance=estimate.assumed_variance + unobserved_variance))
    return max(test.compute_p_value(distance) for test, distance in zip(tests, distances, strict=True)) / 2


def assign_equivalence_verdicts(
    table: pd.DataFrame, p_values: FloatArray, has_enough_data: ArrayLike, margin: float, alpha: float
) -> pd.DataFrame:
    """Return `table` with the columns `equivalence` and `margin`.

    Args:
        table: Has the columns `ci_low` and `ci_high`. A row is `EQUIVALENT` only if both are within `margin`.
        p_values: Each row's p-value for non-equivalence. Those of the rows with enough data form one Holm family.
        has_enough_data: One flag for each row. Where it is false, the verdict is `TOO_LITTLE_DATA`.
        margin: The largest difference in error rate that counts as equivalent, as a fraction.
        alpha: The family-wise error rate.
    """
    is_testable = np.asarray(has_enough_data, bool)
    is_equivalent = np.zeros(len(table), bool)
    is_equivalent[is_testable] = apply_holm_adjustment(p_values[is_testable]) < alpha
    is_equivalent &= (table["ci_low"] > -margin).to_numpy(bool) & (table["ci_high"] < margin).to_numpy(bool)
    verdicts = np.select([~is_testable, is_equivalent], [TOO_LITTLE_DATA, EQUIVALENT], EQUIVALENCE_NOT_SHOWN)
    return table.assign(equivalence=verdicts, margin=margin)
