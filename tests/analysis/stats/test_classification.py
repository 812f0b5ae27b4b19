"""Accuracy and F1, and their intervals over speakers and seeds."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest, norm
from sklearn.metrics import accuracy_score, f1_score

from dyssweep.analysis.stats.classification import RatioMetric

ALPHA = 0.05


@pytest.mark.parametrize(
    ("compute_metric", "sklearn_metric"),
    [(RatioMetric.compute_accuracy, accuracy_score), (RatioMetric.compute_f1, f1_score)],
)
@given(rng_seed=st.integers(0, 999), speaker_count=st.integers(2, 12), seed_count=st.integers(1, 4))
def test_metric_matches_scikit_learn(compute_metric, sklearn_metric, rng_seed, speaker_count, seed_count):
    rng = np.random.default_rng(rng_seed)
    labels = np.append(rng.random(speaker_count - 1) < 0.5, True)
    predictions = rng.random((speaker_count, seed_count)) < 0.5
    metric = compute_metric(labels, predictions)
    low, high = metric.compute_interval(ALPHA)
    assert metric.value == pytest.approx(sklearn_metric(labels.repeat(seed_count), predictions.ravel()))
    assert 0 <= low <= metric.value <= high <= 1


def test_perfect_accuracy_has_binomial_interval_on_speakers_regardless_of_seed_count():
    labels = np.arange(10) < 5
    accuracy = RatioMetric.compute_accuracy(labels, np.tile(labels[:, None], 50))
    assert accuracy.compute_interval(ALPHA) == pytest.approx(tuple(binomtest(10, 10).proportion_ci()))
    delta, low, high, p_value = accuracy.compare_with(accuracy, ALPHA)
    assert (delta, p_value) == (0, 1)
    assert low < -0.3
    assert high > 0.3


def test_intervals_cover_when_seed_effect_is_shared_by_speakers():
    rng = np.random.default_rng(0)
    labels = np.arange(48) < 24
    speaker_sd = 0.6
    seed_sd = 0.5
    residual_sds = (0.7, 1.5)
    true_accuracy, other_true_accuracy = norm.cdf(1 / np.hypot(np.hypot(speaker_sd, seed_sd), residual_sds))

    def simulate_accuracy(speaker_margins, residual_sd):
        is_correct = speaker_margins + rng.normal(0, seed_sd, 5) + rng.normal(0, residual_sd, (48, 5)) > 0
        return RatioMetric.compute_accuracy(labels, is_correct == labels[:, None])

    is_accuracy_covered = []
    is_difference_covered = []
    p_values = []
    for _ in range(300):
        speaker_margins = 1 + rng.normal(0, speaker_sd, (48, 1))
        accuracy, other_accuracy = (simulate_accuracy(speaker_margins, residual_sd) for residual_sd in residual_sds)
        low, high = accuracy.compute_interval(ALPHA)
        is_accuracy_covered.append(low <= true_accuracy <= high)
        _, low, high, p_value = accuracy.compare_with(other_accuracy, ALPHA)
        is_difference_covered.append(low <= true_accuracy - other_true_accuracy <= high)
        assert (p_value < ALPHA) == (low > 0 or high < 0)
        p_values.append(p_value)
    assert np.mean(is_accuracy_covered) > 0.92
    assert np.mean(is_difference_covered) > 0.92
    assert min(p_values) < ALPHA
