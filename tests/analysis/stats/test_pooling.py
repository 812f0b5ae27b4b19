"""Pooled effects and interactions, checked against SciPy's t-tests."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support.result_tables import build_count_table

from dyssweep import Analysis, pooled
from dyssweep.analysis.stats.comparison import Comparison
from dyssweep.analysis.stats.pooling import estimate_interactions

# Each speaker's difference from the baseline, in errors per 1,000 words.
MILD_DIFFERENCES = [-10, -25, 12, -18, 5, -30, -2]
SEVERE_DIFFERENCES = [-150, -90, -210, -120, -175, -60]


def build_group_table(arms=("new",), **differences_by_group):
    """Build a table of speakers with unequal numbers of prompts, and negligible within-speaker variance."""
    tables = []
    for group, differences in differences_by_group.items():
        for index, difference in enumerate(differences):
            baseline_errors = np.full(8 + index, 300)
            errors_by_arm = dict.fromkeys(arms, baseline_errors + difference)
            table = build_count_table(words=1000, speaker=f"{group}{index}", baseline=baseline_errors, **errors_by_arm)
            tables.append(table.assign(severity=group))
    return pd.concat(tables)


def assert_matches_t_test(row, expected):
    assert (row.ci_low, row.ci_high, row.p_value) == pytest.approx((*expected.confidence_interval(), expected.pvalue))


def test_pooled_effect_matches_unweighted_one_sample_t_test():
    result = pooled(build_group_table(mild=MILD_DIFFERENCES, severe=SEVERE_DIFFERENCES)).set_index("group")
    for group, differences in {"": MILD_DIFFERENCES + SEVERE_DIFFERENCES, "mild": MILD_DIFFERENCES}.items():
        assert_matches_t_test(result.loc[group], stats.ttest_1samp(np.array(differences) / 1000, 0))
    assert result.verdict.tolist() == ["better", "inconclusive", "inconclusive"]
    assert result.improved.tolist() == [11, 5, 6]


def test_interaction_matches_welch_t_test():
    row = Analysis(build_group_table(mild=MILD_DIFFERENCES, severe=SEVERE_DIFFERENCES)).interactions().iloc[0]
    expected = stats.ttest_ind(np.array(MILD_DIFFERENCES) / 1000, np.array(SEVERE_DIFFERENCES) / 1000, equal_var=False)
    assert_matches_t_test(row, expected)
    assert (row.group, row.other_group, row.verdict) == ("mild", "severe", "gains less")


@pytest.mark.parametrize(
    ("speaker_count", "arms", "p_value", "verdict"),
    [
        (1, ["a"], 1, "too little data"),
        (4, ["a"], 0.125, "too little data"),
        (6, ["a"], 1 / 32, "better"),
        (6, ["a", "b"], 1 / 32, "too little data"),
        (7, ["a", "b"], 1 / 64, "better"),
    ],
)
def test_p_value_is_bounded_by_exact_sign_flip_test(speaker_count, arms, p_value, verdict):
    row = pooled(build_group_table(arms, mild=range(-200, -200 + speaker_count))).iloc[0]
    assert (row.p_value, row.verdict) == (p_value, verdict)
    assert np.isfinite(row.ci_high) == (speaker_count > 5)


@pytest.mark.parametrize(
    ("size", "other_size", "verdict"), [(3, 3, "too little data"), (1, 50, "too little data"), (4, 4, "gains more")]
)
def test_interaction_verdict_requires_enough_speakers_in_both_groups(size, other_size, verdict):
    table = build_group_table(a=range(-200, -200 + size), b=range(other_size))
    assert Analysis(table).interactions().verdict[0] == verdict


def test_within_speaker_variance_bounds_interval_when_speakers_agree_exactly():
    tables = [build_count_table(words=1, speaker=index, baseline=np.zeros(10), new=np.zeros(10)) for index in range(8)]
    row = pooled(pd.concat(tables)).iloc[0]
    assert row.ci_low < -0.05
    assert (row.p_value, row.verdict) == (1, "inconclusive")


@pytest.mark.parametrize(("size", "other_size", "sd_ratio"), [(4, 4, 1), (3, 12, 4), (2, 9, 3), (4, 20, 4)])
def test_interaction_type_i_error_holds_for_unequal_groups(size, other_size, sd_ratio):
    rng = np.random.default_rng(0)
    groups = dict(enumerate(["a"] * size + ["b"] * other_size))
    sd_by_group = {"a": sd_ratio, "b": 1}
    # Each arm is an independent replicate.
    comparisons = [
        Comparison(speaker, "", arm, delta=sd_by_group[group] * rng.normal(), words=1)
        for arm in range(1000)
        for speaker, group in groups.items()
    ]
    assert (estimate_interactions(comparisons, groups, alpha=0.05).p_value < 0.05).mean() <= 0.07
