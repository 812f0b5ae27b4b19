"""Accuracy and F1 of a binary classifier of speakers, with the speaker as the sampling unit.

Equation numbers refer to docs/statistical-method.md.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import betaincinv, ndtri

from dyssweep.analysis.array_types import BoolArray, FloatArray
from dyssweep.analysis.stats.inference import SatterthwaiteTest

# A difference's variance includes this many pseudo-disagreements between the two classifiers. With 3, a significant
# difference needs six speakers, as in a sign test.
_PSEUDO_DISAGREEMENT_COUNT = 3


@dataclass(frozen=True)
class RatioMetric:
    """A metric that is a ratio of two sums over speakers and seeds (equation 36).

    Attributes:
        value: The ratio.
        influence: The [speaker, seed] influence values. To first order, their mean over any resample is that
            resample's ratio minus `value`.
    """

    value: float
    influence: FloatArray

    @classmethod
    def compute_accuracy(cls, labels: BoolArray, predictions: BoolArray) -> Self:
        """Compute the accuracy of [speaker, seed] `predictions` against each speaker's true label."""
        is_correct = predictions == labels[:, None]
        return cls._compute_ratio(is_correct.astype(float), np.ones(predictions.shape))

    @classmethod
    def compute_f1(cls, labels: BoolArray, predictions: BoolArray) -> Self:
        """Compute the positive class's F1 for [speaker, seed] `predictions`. `labels` must contain a positive."""
        is_true_positive = predictions & labels[:, None]
        return cls._compute_ratio(2 * is_true_positive.astype(float), predictions.astype(float) + labels[:, None])

    @classmethod
    def _compute_ratio(cls, numerators: FloatArray, denominators: FloatArray) -> Self:
        value = float(numerators.sum() / denominators.sum())
        return cls(value, (numerators - value * denominators) / denominators.mean())

    def compute_interval(self, alpha: float) -> tuple[float, float]:
        """Return the Clopper-Pearson interval at level `1 - alpha` on the effective number of speakers (equation 38).

        The effective number is capped at the actual number.
        """
        effective_speakers = float(len(self.influence))
        bernoulli_variance = self.value * (1 - self.value)
        if bernoulli_variance:
            margin = _build_two_way_test(self.influence, added_variance=1e-12).compute_margin_of_error(alpha)
            effective_speakers = min(effective_speakers, bernoulli_variance * (ndtri(alpha / 2) / margin) ** 2)
        successes = effective_speakers * self.value
        failures = effective_speakers * (1 - self.value)
        low = betaincinv(successes, failures + 1, alpha / 2) if successes else 0
        high = betaincinv(successes + 1, failures, 1 - alpha / 2) if failures else 1
        return float(low), float(high)

    def compare_with(self, other: Self, alpha: float) -> tuple[float, float, float, float]:
        """Test this metric minus `other`, which must be of the same speakers and seeds.

        Returns:
            The difference, its lower and upper limits at level `1 - alpha`, and its two-sided p-value.
        """
        delta = self.value - other.value
        added_variance = _PSEUDO_DISAGREEMENT_COUNT / len(self.influence) ** 2
        test = _build_two_way_test(self.influence - other.influence, added_variance)
        margin = float(test.compute_margin_of_error(alpha))
        return delta, max(delta - margin, -1), min(delta + margin, 1), float(test.compute_p_value(abs(delta)))


def _build_two_way_test(influence: FloatArray, added_variance: float) -> SatterthwaiteTest:
    """Build the test of the mean of `influence`, by a speaker-by-seed analysis of variance (equation 37).

    A seed selects the labelled training speakers, so its effect is shared by all test speakers.
    """
    speaker_count, seed_count = influence.shape
    between_speaker = influence.mean(axis=1).var(ddof=1) / speaker_count + added_variance
    if seed_count == 1:
        return SatterthwaiteTest(between_speaker, speaker_count - 1, between_run=0, excess=0, run_df=np.inf)
    between_seed = influence.mean(axis=0).var(ddof=1) / seed_count
    interactions = influence - influence.mean(axis=0) - influence.mean(axis=1, keepdims=True) + influence.mean()
    residual = np.square(interactions).sum() / ((speaker_count - 1) * (seed_count - 1)) / influence.size
    return SatterthwaiteTest(
        between_speaker,
        speaker_count - 1,
        between_run=between_seed,
        excess=between_seed - residual,
        run_df=seed_count - 1,
    )
