"""The verdict of no difference larger than a margin."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support.result_tables import build_count_table

from dyssweep import pooled, significance
from dyssweep.errors import ConfigError

RUN_DIFFERENCES = np.array([-12, 25, 4, 31, 10, -3])


def build_run_table(differences, speaker="F01"):
    """Build a table with only run effects, of `differences` errors per 1,000 words."""
    baseline = np.full((len(differences), 1000), 300)
    return build_count_table(1000, speaker, baseline=baseline, new=baseline + np.array(differences)[:, None])


@pytest.mark.parametrize("sign", [1, -1])
def test_margin_must_contain_the_t_interval(sign):
    _, limit = stats.ttest_1samp(RUN_DIFFERENCES / 1000, 0).confidence_interval()
    table = build_run_table(sign * RUN_DIFFERENCES)
    rows = pd.concat(significance(table, difference=factor * limit) for factor in (0.99, 1.01))
    assert rows.equivalence.tolist() == ["not shown", "equivalent"]
    assert rows.margin.tolist() == [0.99 * limit, 1.01 * limit]


def test_equivalence_is_adjusted_for_the_number_of_rows():
    _, limit = stats.ttest_1samp(RUN_DIFFERENCES / 1000, 0).confidence_interval()
    table = pd.concat(build_run_table(RUN_DIFFERENCES, speaker) for speaker in "abcd")
    assert set(significance(table, difference=1.01 * limit).equivalence) == {"not shown"}


def test_small_significant_difference_is_also_equivalent():
    row = significance(build_run_table([-20, -21, -19])).iloc[0]
    assert (row.verdict, row.equivalence, row.margin) == ("better", "equivalent", 0.05)


@pytest.mark.parametrize(("prompt_count", "expected"), [(5, "too little data"), (40, "not shown"), (80, "equivalent")])
def test_identical_results_are_equivalent_only_if_a_failing_prompt_would_have_been_seen(prompt_count, expected):
    # If one arm failed on 5% of all prompts, 40 prompts would show none 13% of the time, and 80 prompts 2% of the time.
    errors = np.ones(prompt_count)
    assert significance(build_count_table(baseline=errors, new=errors)).equivalence[0] == expected


def test_one_run_shows_no_equivalence():
    table = build_run_table([0]).assign(errors=1)
    assert significance(table).equivalence[0] == "too little data"


def test_pooled_mean_can_be_equivalent_when_no_speaker_is():
    differences = np.tile([-60, 60], 10)
    table = pd.concat(
        build_count_table(1000, speaker, baseline=[300] * 20, new=[300 + difference] * 20)
        for speaker, difference in enumerate(differences)
    )
    _, limit = stats.ttest_1samp(differences / 1000, 0).confidence_interval()
    assert set(significance(table).equivalence) == {"not shown"}
    assert [pooled(table, difference=factor * limit).equivalence[0] for factor in (0.99, 1.01)] == [
        "not shown",
        "equivalent",
    ]


def test_margin_in_points_is_rejected():
    with pytest.raises(ConfigError, match="margin must be a fraction"):
        significance(build_run_table([0, 1]), difference=5)
