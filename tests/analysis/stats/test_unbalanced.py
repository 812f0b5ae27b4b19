"""Comparisons of arms that have different runs, checked against SciPy's t-tests."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from scipy import stats
from support.result_tables import build_count_table
from support.simulation import SimulationDesign, simulate_example

from dyssweep import Analysis, significance

PROMPT_COUNT = 50


def build_run_table(**errors_by_arm):
    """Build a table with only run effects. Each arm maps its seeds to the errors per 1,000 words of every prompt."""
    tables = [
        build_count_table(words=1000, **{arm: [errors] * PROMPT_COUNT}).assign(seed=seed)
        for arm, errors_by_seed in errors_by_arm.items()
        for seed, errors in errors_by_seed.items()
    ]
    return pd.concat(tables)


def test_disjoint_seeds_match_welch_t_test_on_runs():
    baseline, new = {0: 400, 1: 460, 2: 380}, {3: 250, 4: 330, 5: 180, 6: 300}
    analysis = Analysis(build_run_table(baseline=baseline, new=new))
    row = analysis.comparisons().iloc[0]
    expected = stats.ttest_ind(*(np.array([*runs.values()]) / 1000 for runs in (new, baseline)), equal_var=False)
    assert (row.ci_low, row.ci_high) == pytest.approx(expected.confidence_interval(), rel=1e-3)
    assert (row.wer, row.baseline_wer) == pytest.approx((0.265, 1.24 / 3))
    assert (row.seeds, row.baseline_seeds, row.verdict) == (4, 3, "better")
    assert analysis.has_unpaired_runs


def test_disjoint_seeds_are_paired_by_prompt():
    difficulties = np.random.default_rng(0).integers(2, 100, 20)
    noise = np.random.default_rng(1).integers(0, 2, (2, 3, 20))
    table = build_count_table(words=100, baseline=difficulties + noise[0], new=difficulties - 2 + noise[1])
    row = significance(table.assign(seed=table.seed + 3 * (table.arm == "new"))).iloc[0]
    assert -0.03 < row.ci_low < row.ci_high < -0.01


def test_disjoint_seeds_on_the_same_rotating_folds_are_paired_by_fold():
    table = simulate_example(SimulationDesign("rotating", arm_count=2, run_sd=0.2), speaker_count=1)
    relabelled_table = table.assign(seed=table.seed + 5 * (table.arm == "baseline"))
    columns = ["delta", "ci_low", "ci_high", "p_value"]
    assert_frame_equal(significance(relabelled_table)[columns], significance(table)[columns])


def test_common_runs_cancel_a_run_effect_that_the_arms_share():
    baseline = dict(enumerate(np.tile([300, 500], 10)))
    new = {seed: errors - 50 + seed % 3 for seed, errors in baseline.items() if seed}
    assert significance(build_run_table(baseline=baseline, new=new)).verdict[0] == "better"
    unpaired = {seed + 100: errors for seed, errors in new.items()}
    assert significance(build_run_table(baseline=baseline, new=unpaired)).verdict[0] == "inconclusive"


@pytest.mark.parametrize("baseline", [{0: 410}, {0: 410, 1: 400}, {0: 410, 1: 400, 2: 420}])
def test_runs_that_only_one_arm_has_move_the_estimate_and_widen_the_interval(baseline):
    new = {0: 200, 1: 205, 2: 210, 3: 950, 4: 900}
    row = significance(build_run_table(baseline=baseline, new=new)).iloc[0]
    assert row.delta == pytest.approx(0.493 - np.mean([*baseline.values()]) / 1000)
    assert row.ci_high - row.delta > 2 * stats.sem([*new.values()]) / 1000
    assert row.verdict == "inconclusive"


def test_difficult_fold_that_only_one_arm_tested_gives_no_verdict():
    rng = np.random.default_rng(0)
    tables = [
        build_count_table(speaker=speaker, **{arm: rng.binomial(10, rate, 30)}).assign(seed=fold, fold=fold)
        for speaker in range(6)
        for arm, rates in {"baseline": [0.1] * 6, "new": [0.1] * 6 + [0.9] * 6}.items()
        for fold, rate in enumerate(rates)
    ]
    table = pd.concat(tables)
    analysis = Analysis(table.assign(utterance=table.utterance + "-" + table.fold.astype(str)))
    result = analysis.comparisons()
    assert (result.delta > 0.35).all()
    assert {*result.verdict, *analysis.pooled().verdict} == {"inconclusive"}
    assert result.prompts[0] == 180
    assert "the difference on matched utterances is" in result.note[0]
