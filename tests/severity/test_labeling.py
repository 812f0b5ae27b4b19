"""The rules that assign weak labels."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.severity_data import create_features

from dyssweep.severity.config import ABSTAIN, HIGH, LABELS_BY_CLASS, LOW
from dyssweep.severity.labeling import EnergyLabeler, ThresholdRule, WeightedVoteLabeler, assign_weak_labels
from dyssweep.severity.types import LabeledFeatures

LOW_LABEL = LABELS_BY_CLASS[LOW]
HIGH_LABEL = LABELS_BY_CLASS[HIGH]
ENERGIES = st.lists(st.integers(0, 20), min_size=1, max_size=8)


def create_trusted_speakers(low_measures, high_measures):
    """Return one speaker of each class, each with five identical recordings."""
    return [
        LabeledFeatures.from_class(create_features(5, **low_measures), LOW),
        LabeledFeatures.from_class(create_features(5, **high_measures), HIGH),
    ]


@given(ENERGIES, ENERGIES)
def test_energy_threshold_maximizes_balanced_accuracy(low_energies, high_energies):
    def compute_balanced_accuracy(threshold):
        return (np.mean(np.array(low_energies) < threshold) + np.mean(np.array(high_energies) >= threshold)) / 2

    trusted = [
        LabeledFeatures.from_class(create_features(len(low_energies), energy=low_energies), LOW),
        LabeledFeatures.from_class(create_features(len(high_energies), energy=high_energies), HIGH),
    ]
    candidates = sorted({*low_energies, *high_energies})[1:] or low_energies
    expected = max(map(compute_balanced_accuracy, candidates))
    assert compute_balanced_accuracy(EnergyLabeler.fit(trusted).threshold) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("rate", "expected"),
    [(0, HIGH_LABEL), (1.5, HIGH_LABEL), (1.9, ABSTAIN), (2.1, ABSTAIN), (2.5, LOW_LABEL), (np.nan, ABSTAIN)],
)
def test_rule_abstains_near_threshold_and_on_missing_measure(rate, expected):
    rule = ThresholdRule.fit("rate", create_trusted_speakers({"rate": 3}, {"rate": 1}))
    assert rule.label_speaker(create_features(rate=rate)) == expected


@pytest.mark.parametrize("rate", [-9, 9])
def test_rule_abstains_if_trusted_speakers_contradict_its_direction(rate):
    rule = ThresholdRule.fit("rate", create_trusted_speakers({"rate": 1}, {"rate": 3}))
    assert rule.label_speaker(create_features(rate=rate)) == ABSTAIN


@pytest.mark.parametrize(
    ("measures", "expected"),
    [
        ({"rate": 0, "confidence": 0}, HIGH_LABEL),
        ({"rate": 1}, LOW_LABEL),
        ({"rate": 0, "confidence": 1}, ABSTAIN),
        ({}, ABSTAIN),
    ],
)
def test_weighted_vote_follows_majority_and_abstains_on_tie(measures, expected):
    low_measures = {"rate": 1, "confidence": 1, "alignment": 0}
    high_measures = {"rate": 0, "confidence": 0, "alignment": 1}
    labeler = WeightedVoteLabeler.fit(create_trusted_speakers(low_measures, high_measures))
    assert assign_weak_labels(labeler, create_features(**measures)).labels.tolist() == [expected]
