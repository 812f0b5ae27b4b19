"""Rules that assign weak labels to unrated speakers. Every threshold and weight is fitted on trusted speakers alone."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, Self

import numpy as np
from scipy.stats import trim_mean

from dyssweep.severity.config import ABSTAIN, HIGH, LABELS_BY_CLASS, LOW
from dyssweep.severity.types import LabelArray, LabeledFeatures, RecordingFeatures

ENERGY_RULE = "energy"
COMBINED_RULE = "combined"
_LOW_LABEL = LABELS_BY_CLASS[LOW]
_HIGH_LABEL = LABELS_BY_CLASS[HIGH]
_EXPECTED_DIRECTIONS = {"rate": -1, "pauses": 1, "pitch": None, "confidence": -1, "alignment": 1}
"""The sign of each measure's change as severity rises. Pitch may be monotone or unsteady, so its sign is fitted."""
_TRIM_FRACTION = 0.1
_MARGIN_FRACTION = 0.15
"""The half-width of the interval in which a rule abstains, as a fraction of the distance between the class means."""
_MIN_VOTE_LEAD = 1 / 3
"""The fraction of the non-abstaining weight by which one class must lead the weighted vote."""


class Labeler(Protocol):
    """A set of fitted labelling rules."""

    @property
    def output_rule(self) -> str:
        """The name of the rule whose labels are the weak labels."""

    def apply_rules(self, features: RecordingFeatures) -> dict[str, LabelArray]:
        """Return each rule's labels for one speaker's recordings."""

    def describe_thresholds(self) -> dict[str, str]:
        """Return a description of each rule's thresholds."""


@dataclass(frozen=True)
class EnergyLabeler:
    """The published rule, which labels each recording independently and never abstains.

    Attributes:
        threshold: The base-10 log energy from which a recording is labelled high.
    """

    threshold: float
    output_rule = ENERGY_RULE

    @classmethod
    def fit(cls, trusted: Sequence[LabeledFeatures]) -> Self:
        """Select the threshold with the highest balanced accuracy on the recordings of the `trusted` speakers."""
        energies = np.concatenate([speaker.features.get_measure("energy") for speaker in trusted]).astype(float)
        labels = np.concatenate([speaker.labels for speaker in trusted])
        candidates = np.unique(energies)
        if len(candidates) > 1:
            candidates = (candidates[1:] + candidates[:-1]) / 2

        def compute_fractions_below(label: int) -> np.ndarray:
            class_energies = np.sort(energies[labels == label])
            return np.searchsorted(class_energies, candidates) / len(class_energies)

        youden_indices = compute_fractions_below(_LOW_LABEL) - compute_fractions_below(_HIGH_LABEL)
        return cls(float(candidates[np.argmax(youden_indices)]))

    def apply_rules(self, features: RecordingFeatures) -> dict[str, LabelArray]:
        return {ENERGY_RULE: np.where(features.get_measure("energy") < self.threshold, _LOW_LABEL, _HIGH_LABEL)}

    def describe_thresholds(self) -> dict[str, str]:
        return {ENERGY_RULE: f"high above {10**self.threshold:.3g}"}


@dataclass(frozen=True)
class ThresholdRule:
    """Labels a speaker by the trimmed mean of one measure, since severity is constant across a speaker's recordings.

    Attributes:
        measure: One of `MEASURE_NAMES`.
        direction: 1 if high severity lies above `threshold`, and -1 if it lies below.
        threshold: The midpoint between the two class means.
        margin: The rule abstains within this distance of `threshold`.
        weight: The log-odds that the rule is correct on a trusted recording. With 0, the rule always abstains.
    """

    measure: str
    direction: int = 0
    threshold: float = 0
    margin: float = 0
    weight: float = 0

    @classmethod
    def fit(cls, measure: str, trusted: Sequence[LabeledFeatures]) -> Self:
        """Fit the rule. Its weight is 0 if a class lacks `measure`, or the classes differ in the wrong direction."""
        low_values = _collect_speaker_values(measure, trusted, _LOW_LABEL)
        high_values = _collect_speaker_values(measure, trusted, _HIGH_LABEL)
        if not (low_values and high_values):
            return cls(measure)
        low_mean = np.mean([compute_trimmed_mean(values) for values in low_values])
        high_mean = np.mean([compute_trimmed_mean(values) for values in high_values])
        difference = high_mean - low_mean
        direction = _EXPECTED_DIRECTIONS[measure] or int(np.sign(difference))
        if direction * difference <= 0:
            return cls(measure)

        threshold = (high_mean + low_mean) / 2
        is_low_correct = direction * (np.concatenate(low_values) - threshold) < 0
        is_high_correct = direction * (np.concatenate(high_values) - threshold) > 0
        is_correct = np.concatenate([is_low_correct, is_high_correct])
        log_odds = np.log((is_correct.sum() + 1) / ((~is_correct).sum() + 1))  # with Laplace smoothing
        margin = _MARGIN_FRACTION * abs(difference)
        return cls(measure, direction, float(threshold), float(margin), weight=max(float(log_odds), 0))

    def label_speaker(self, features: RecordingFeatures) -> int:
        """Return the label of the speaker whose recordings have `features`, or `ABSTAIN`."""
        speaker_value = compute_trimmed_mean(features.get_measure(self.measure))
        signed_distance = self.direction * (speaker_value - self.threshold)
        if self.weight and abs(signed_distance) > self.margin:
            return _HIGH_LABEL if signed_distance > 0 else _LOW_LABEL
        return ABSTAIN

    def describe_thresholds(self) -> str:
        if not self.weight:
            return "unused"
        high_boundary = self.threshold + self.direction * self.margin
        low_boundary = self.threshold - self.direction * self.margin
        if self.measure == "rate":  # stored as a logarithm
            high_boundary = np.exp(high_boundary)
            low_boundary = np.exp(low_boundary)
        high_side, low_side = ("above", "below") if self.direction > 0 else ("below", "above")
        return f"high {high_side} {high_boundary:.3g}, low {low_side} {low_boundary:.3g}, weight {self.weight:.2f}"


@dataclass(frozen=True)
class WeightedVoteLabeler:
    """A weighted majority vote of one `ThresholdRule` for each gain-invariant measure."""

    rules: tuple[ThresholdRule, ...]
    output_rule = COMBINED_RULE

    @classmethod
    def fit(cls, trusted: Sequence[LabeledFeatures]) -> Self:
        """Fit every rule on the `trusted` speakers."""
        return cls(tuple(ThresholdRule.fit(measure, trusted) for measure in _EXPECTED_DIRECTIONS))

    def apply_rules(self, features: RecordingFeatures) -> dict[str, LabelArray]:
        labels = {rule.measure: rule.label_speaker(features) for rule in self.rules}
        votes = np.array([rule.weight * labels[rule.measure] for rule in self.rules])
        has_majority = abs(votes.sum()) > _MIN_VOTE_LEAD * np.abs(votes).sum()
        labels[COMBINED_RULE] = int(np.sign(votes.sum())) if has_majority else ABSTAIN
        return {rule_name: np.full(len(features), label) for rule_name, label in labels.items()}

    def describe_thresholds(self) -> dict[str, str]:
        return {rule.measure: rule.describe_thresholds() for rule in self.rules} | {COMBINED_RULE: ""}


class RuleScore(NamedTuple):
    """One rule's performance on one speaker, as fractions of all the speaker's recordings."""

    labeled_fraction: float
    correct_fraction: float


def assign_weak_labels(labeler: Labeler, features: RecordingFeatures) -> LabeledFeatures:
    """Label one speaker's recordings with the output rule of `labeler`."""
    return LabeledFeatures(features, labeler.apply_rules(features)[labeler.output_rule])


def score_rules(labeler: Labeler, features: RecordingFeatures, severity: str) -> dict[str, RuleScore]:
    """Score each rule of `labeler` on one speaker, whose true class is `severity`."""
    true_label = LABELS_BY_CLASS[severity]
    return {
        rule_name: RuleScore(compute_coverage(labels), float((labels == true_label).mean()))
        for rule_name, labels in labeler.apply_rules(features).items()
    }


def compute_coverage(labels: LabelArray) -> float:
    """Return the fraction of `labels` that are not `ABSTAIN`."""
    return float((labels != ABSTAIN).mean())


def compute_rule_accuracy(speaker_scores: Iterable[RuleScore]) -> float | None:
    """Return the fraction of a rule's labels that are correct, weighting speakers equally. None if it has no labels."""
    labeled_total, correct_total = np.reshape(list(speaker_scores), (-1, 2)).sum(axis=0)
    return float(correct_total / labeled_total) if labeled_total else None


def compute_trimmed_mean(values: np.ndarray) -> float:
    """Return the 10% trimmed mean of the finite `values`, or NaN if there are none."""
    finite_values = values[np.isfinite(values)]
    return float(trim_mean(finite_values, _TRIM_FRACTION)) if len(finite_values) else np.nan


def _collect_speaker_values(measure: str, speakers: Sequence[LabeledFeatures], label: int) -> list[np.ndarray]:
    """Return the finite values of `measure` for each speaker who has `label` and any such value."""
    speaker_values = []
    for speaker in speakers:
        values = speaker.features.get_measure(measure)
        finite_values = values[np.isfinite(values)]
        if speaker.labels[0] == label and len(finite_values):
            speaker_values.append(finite_values)
    return speaker_values
