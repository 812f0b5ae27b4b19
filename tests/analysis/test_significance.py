"""Invariants and edge cases of the tables that `significance` and `Analysis` return."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from support.result_tables import build_count_table
from support.simulation import simulate_example

from dyssweep import Analysis, significance
from dyssweep.errors import ConfigError


@pytest.mark.parametrize("design", ["fixed test set", "rotating folds", "cross-validation", "zero-shot baseline"])
@pytest.mark.parametrize("method", ["studentised", "percentile"])
def test_results_are_independent_of_row_order_and_input_is_not_modified(design, method):
    table = simulate_example(design)
    original_table = table.copy()
    expected = Analysis(table, method=method)
    actual = Analysis(table.sample(frac=1, random_state=0), method=method)
    for name in ("comparisons", "rates", "pooled", "advice"):
        assert_frame_equal(getattr(actual, name)(), getattr(expected, name)(), check_exact=True)
    assert_frame_equal(table, original_table)


def test_swapping_arm_and_baseline_negates_interval():
    table = simulate_example(speaker_count=1, gain=0.19)
    forward = significance(table).iloc[0]
    reverse = significance(table, baseline="arm1").iloc[-1]
    assert (reverse.ci_low, reverse.ci_high) == pytest.approx((-forward.ci_high, -forward.ci_low), rel=0.05)
    assert (forward.verdict, reverse.verdict) == ("better", "worse")


@pytest.mark.parametrize(("prompt_count", "verdict"), [(1, "too little data"), (5, "too little data"), (6, "better")])
def test_verdict_requires_six_prompts(prompt_count, verdict):
    table = build_count_table(baseline=np.full((3, prompt_count), 10), new=np.zeros((3, prompt_count)))
    assert significance(table).verdict[0] == verdict


def test_table_with_only_baseline_gives_empty_result_with_usual_columns():
    result = significance(build_count_table(baseline=[1, 2]))
    assert result.empty
    assert list(result.columns) == list(significance(simulate_example()).columns)


def test_empty_references_give_nan_rate():
    row = significance(build_count_table(words=0, baseline=np.ones(9), new=np.zeros(9))).iloc[0]
    assert np.isnan(row.wer)
    assert row.verdict == "too little data"


@pytest.mark.parametrize("flag_type", [bool, str, int])
def test_loops_are_counted_in_all_runs(flag_type):
    looped_keys = {("baseline", 0, "a"), ("baseline", 1, "a"), ("baseline", 1, "b"), ("new", 0, "a"), ("new", 0, "b")}
    rows = [
        ("F01", arm, seed, utterance, 1, 5, flag_type((arm, seed, utterance) in looped_keys))
        for arm, seed in [("baseline", 0), ("baseline", 1), ("new", 0)]
        for utterance in "abc"
    ]
    table = pd.DataFrame(rows, columns=["speaker", "arm", "seed", "utterance", "errors", "words", "looped"])
    assert significance(table)[["loops", "baseline_loops"]].to_numpy().tolist() == [[2, 3]]


def test_rates_compare_each_interval_with_target():
    rng = np.random.default_rng(0)
    true_rates = {"baseline": 0.3, "near": 0.1, "under": 0.03}
    errors_by_arm = {arm: rng.binomial(10, rate, (3, 100)) for arm, rate in true_rates.items()}
    analysis = Analysis(build_count_table(**errors_by_arm), cap=True)
    rates = analysis.rates()
    assert rates.verdict.tolist() == ["missed", "undecided", "met"]
    assert rates.wer.tolist() == [errors.sum() / 3000 for errors in errors_by_arm.values()]
    assert analysis.rates(target=0.5).verdict.tolist() == ["met"] * 3
    with pytest.raises(ConfigError, match="fraction"):
        analysis.rates(target=10)


@pytest.mark.parametrize(("prompt_count", "verdict"), [(5, "too little data"), (10, "undecided"), (40, "met")])
def test_zero_errors_meet_target_only_with_enough_prompts(prompt_count, verdict):
    row = Analysis(build_count_table(baseline=np.zeros((3, prompt_count))), cap=True).rates().iloc[0]
    assert (row.wer, row.ci_low, row.verdict) == (0, 0, verdict)


def test_interval_of_rate_above_one_is_not_clipped():
    row = Analysis(build_count_table(words=2, baseline=np.random.default_rng(0).poisson(5, 30))).rates().iloc[0]
    assert 1 < row.ci_low < row.wer < row.ci_high < 4


def test_importing_significance_loads_no_slow_modules():
    slow_modules = {"torch", "ray", "mlflow", "scipy.stats", "jiwer"}
    code = f"import sys; from dyssweep import significance; assert not {slow_modules} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
