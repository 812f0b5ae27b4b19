"""Intervals, p-values and Holm's adjustment, checked against the t-tests that they reduce to."""

import numpy as np
import pytest
from scipy import stats
from support.result_tables import build_count_table
from support.simulation import SimulationDesign, simulate_example

from dyssweep import significance
from dyssweep.analysis.stats.inference import apply_holm_adjustment


def test_fixed_systems_with_normal_differences_match_paired_t_test():
    differences = np.round(8 + 50 * stats.norm.ppf((np.arange(200) + 0.5) / 200))
    row = significance(build_count_table(words=2000, baseline=np.full(200, 1000), new=1000 + differences)).iloc[0]
    expected = stats.ttest_1samp(differences / 2000, 0)
    low, high = expected.confidence_interval()
    assert row.ci_high - row.ci_low == pytest.approx(high - low, rel=0.05)
    assert row.p_value == pytest.approx(expected.pvalue, abs=0.01)
    assert row.note == ""


def test_pure_run_effects_match_t_test_on_runs():
    run_effects = np.array([100, 250, 420, 300])
    baseline_errors = np.full((4, 50), 100)
    table = build_count_table(words=1000, baseline=baseline_errors, new=baseline_errors + run_effects[:, None])
    row = significance(table).iloc[0]
    expected = stats.ttest_1samp(run_effects / 1000, 0)
    assert (row.ci_low, row.ci_high) == pytest.approx(expected.confidence_interval(), rel=1e-4)
    assert row.p_value == pytest.approx(expected.pvalue, rel=1e-4)


@pytest.mark.parametrize("alpha", [0.01, 0.05, 0.6])
def test_interval_p_value_and_verdict_are_consistent(alpha):
    table = simulate_example("rotating folds", speaker_count=12, gain=0.1)
    result = significance(table, alpha=alpha)
    excludes_zero = (result.ci_low > 0) | (result.ci_high < 0)
    assert ((result.p_value < alpha) == excludes_zero).all()
    assert ((result.p_adjusted < alpha) == (result.verdict == "better")).all()
    assert significance(table, alpha=result.p_value[0]).ci_high[0] == pytest.approx(0, abs=1e-8)


def test_p_value_is_not_limited_by_resample_count():
    design = SimulationDesign(prompt_count=80, seed_count=5, wer_range=(0.6, 0.6))
    assert significance(simulate_example(design, speaker_count=1, gain=0.4)).p_value[0] < 1e-7


def test_holm_adjustment_matches_worked_example():
    adjusted = apply_holm_adjustment(np.array([0.04, 0.01, 0.03, 0.005, 0.6, 0.9]))
    assert adjusted == pytest.approx([0.12, 0.05, 0.12, 0.03, 1, 1])
