"""The prompt sampling variance and the studentised bootstrap."""

import numpy as np
import pytest
from scipy import stats
from support.result_tables import build_count_table

from dyssweep import significance
from dyssweep.analysis.stats.bootstrap import estimate_prompt_variance


def estimate_ratio(differences, words):
    """Return the ratio of sums and its linearised standard error."""
    ratio = differences.sum() / words.sum()
    return ratio, np.std(differences - ratio * words, ddof=1) * np.sqrt(len(words)) / words.sum()


@pytest.mark.parametrize("prompt_count", [40, 1200])
def test_scale_factors_match_naive_studentized_bootstrap_on_skewed_data(prompt_count):
    rng = np.random.default_rng(2)
    words = rng.integers(3, 12, prompt_count).astype(float)
    differences = np.round(rng.lognormal(2, 1.2, prompt_count))
    delta, standard_error = estimate_ratio(differences, words)
    t_statistics = []
    for indices in rng.integers(prompt_count, size=(5000, prompt_count)):
        resampled_delta, resampled_error = estimate_ratio(differences[indices], words[indices])
        t_statistics.append((resampled_delta - delta) / resampled_error)
    lower_quantile, upper_quantile = np.quantile(t_statistics, [0.025, 0.975])

    actual = estimate_prompt_variance(differences, words, observation_count=prompt_count)
    critical_values = np.sqrt([actual.lower_scale, actual.upper_scale]) * stats.t.ppf(0.975, prompt_count - 1)
    assert actual.variance == pytest.approx(standard_error**2)
    assert critical_values == pytest.approx([upper_quantile, -lower_quantile], rel=0.1)
    assert actual.upper_scale > actual.lower_scale


def test_identical_results_give_rule_of_three_interval():
    row = significance(build_count_table(words=1, baseline=np.zeros((3, 100)), new=np.zeros((3, 100)))).iloc[0]
    assert (row.ci_low, row.ci_high) == pytest.approx((-0.03, 0.03), rel=0.2)
    assert (row.p_value, row.verdict) == (1, "inconclusive")
