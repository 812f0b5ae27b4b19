"""Verdicts when an arm has one training run, or one seed."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from support.result_tables import build_count_table
from support.simulation import DESIGNS, POOLING_DESIGNS, simulate_example

from dyssweep import Analysis, significance

NO_VERDICT = "too little data"


def build_arm(arm, error_rate, seeds, rng):
    errors = rng.binomial(10, error_rate, (len(seeds), 60))
    return build_count_table(**{arm: errors}).assign(seed=np.repeat(seeds, 60))


@pytest.mark.parametrize(
    ("baseline_seeds", "arm_seeds", "baseline_rate", "arm_rate", "expected"),
    [
        ([0], [0], 0.9, 0.1, NO_VERDICT),
        ([0], [1], 0.1, 0.9, NO_VERDICT),
        ([0, 1], [0, 1], 0.4, 0.2, "better"),
        ([None], [None], 0.4, 0.3, "better"),
        # One run counts in its recipe's favour if the difference is beyond any plausible noise, and never against it.
        ([None], [0], 0.9, 0.2, "better"),
        ([None], [0], 0.4, 0.3, "inconclusive"),
        ([None], [0], 0.2, 0.9, NO_VERDICT),
        ([0, 1, 2], [0], 0.6, 0.1, "better"),
        ([0, 1, 2], [0], 0.1, 0.9, NO_VERDICT),
        ([0], [0, 1, 2], 0.9, 0.1, NO_VERDICT),
    ],
)
def test_verdict_depends_on_which_arms_are_replicated(baseline_seeds, arm_seeds, baseline_rate, arm_rate, expected):
    rng = np.random.default_rng(0)
    arms = [build_arm("baseline", baseline_rate, baseline_seeds, rng), build_arm("new", arm_rate, arm_seeds, rng)]
    row = significance(pd.concat(arms)).iloc[0]
    assert row.verdict == expected
    assert ("a verdict needs a second seed" in row.note) == (expected == NO_VERDICT)


@pytest.mark.parametrize(("baseline", "expected"), [("zero-shot", "better"), ("adapted", "worse")])
def test_two_rotating_runs_detect_a_large_gain_over_a_fixed_system(baseline, expected):
    errors = {"zero-shot": [9, 10, 8, 9, 10, 8, 9, 9, 10, 9, 8, 9], "adapted": [0, 1, 2, 1, 0, 2, 4, 3, 5, 2, 4, 3]}
    table = build_count_table(**errors).assign(fold=np.tile(np.repeat([0, 1], 6), 2))
    row = significance(table.assign(seed=table.fold.where(table.arm == "adapted")), baseline).iloc[0]
    assert (row.verdict, row.seeds) == (expected, 2)
    assert row.p_value < 0.001


def test_one_run_adds_the_documented_variance():
    table = build_count_table(words=1000, baseline=[300] * 500, new=[200] * 500)
    row = significance(table.assign(seed=np.where(table.arm == "new", 0, None))).iloc[0]
    assert row.ci_high - row.delta == pytest.approx(1.96 * 0.5 * 0.3 * 0.7, rel=1e-3)


def test_folds_of_one_seed_are_replicates_only_if_seeded_independently():
    table = simulate_example("cross-validation, one seed", speaker_count=4, gain=0.15)
    result = significance(table)
    assert (result.verdict == "better").mean() > 0.5
    assert (result.note == "").all()

    repetition_numbers = table.assign(trial=table.fold)
    for other_table in (table.drop(columns="trial"), repetition_numbers):
        other_result = significance(other_table)
        assert (other_result.ci_high > result.ci_high + 0.03).all()
        assert other_result.note.str.startswith("one seed").all()


def test_speakers_are_replicates_of_one_run_only_if_seeded_independently():
    design = POOLING_DESIGNS["12 speakers of a sweep, one seed"]
    table = simulate_example(design, speaker_count=12, gain=0.15)
    groups = {speaker: "ab"[speaker % 2] for speaker in range(12)}
    analysis = Analysis(table)
    assert (analysis.pooled().verdict[0], analysis.interactions(groups).verdict[0]) == ("better", "inconclusive")

    analysis = Analysis(table.drop(columns="trial"))
    assert (analysis.pooled().verdict[0], analysis.interactions(groups).verdict[0]) == (NO_VERDICT, NO_VERDICT)
    assert "needs a second seed" in analysis.pooled().note[0]


def test_one_run_just_below_the_target_does_not_meet_it():
    table = simulate_example(replace(DESIGNS["fixed test set"], seed_count=1, prompt_count=500), speaker_count=1)
    target = Analysis(table).rates().wer.max() + 0.05
    assert set(Analysis(table.drop(columns=["seed", "fold"]), cap=True).rates(target).verdict) == {"met"}
    assert Analysis(table, cap=True).rates(target).set_index("arm").verdict["baseline"] == "undecided"
