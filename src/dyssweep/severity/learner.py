"""Fitting the labelling rules and the classifier of a method."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from dyssweep.severity.config import DEFAULT_STEP_COUNT, METHODS, get_method_spec, validate_range
from dyssweep.severity.labeling import EnergyLabeler, Labeler, WeightedVoteLabeler
from dyssweep.severity.linear import LinearClassifier
from dyssweep.severity.types import Classifier, ClassifierWeights, LabeledFeatures, LossTerm

_MAX_WEAK_WEIGHT = 100
_MAX_STEP_COUNT = 100_000


@dataclass(frozen=True)
class Learner:
    """A method and its hyperparameters. The field names are part of trial keys, and are MLflow params.

    Attributes:
        method: A key of `METHODS`, or `SILENCE_CONTROL_METHOD`.
        weak_weight: The weight of the loss on weak labels, relative to the loss on trusted labels.
        steps: The number of the CNN's training steps. It is 0 for a linear classifier.
    """

    method: str
    weak_weight: float
    steps: int = 0

    @classmethod
    def create(cls, method: str, weak_weight: float | None = None, steps: int = DEFAULT_STEP_COUNT) -> Self:
        """Validate a user's arguments. `weak_weight` defaults to the method's. Raises `ConfigError`."""
        spec = get_method_spec(method)
        if weak_weight is None:
            weak_weight = spec.weak_weight
        validate_range("weak_weight", weak_weight, 0, _MAX_WEAK_WEIGHT)
        validate_range("steps", steps, 1, _MAX_STEP_COUNT)
        return cls(method, float(weak_weight), steps if spec.is_published else 0)

    @property
    def is_published(self) -> bool:
        """Whether the method uses the energy rule and the CNN."""
        return self.method in METHODS and METHODS[self.method].is_published

    def fit_labeler(self, trusted: Sequence[LabeledFeatures]) -> Labeler:
        """Fit the labelling rules on `trusted`, which has one element for each trusted speaker."""
        return EnergyLabeler.fit(trusted) if self.is_published else WeightedVoteLabeler.fit(trusted)

    def fit_classifier(
        self, trusted: Sequence[LabeledFeatures], weak: Sequence[LabeledFeatures], seed: int
    ) -> Classifier:
        """Train the classifier.

        Args:
            trusted: One element for each trusted speaker.
            weak: One element for each weakly labelled speaker. Speakers on whom the rules abstained are ignored.
            seed: The seed of the CNN's initial weights and batches.
        """
        loss_terms = [LossTerm(LabeledFeatures.concatenate(trusted), weight=1.0)]
        labeled_weak = [speaker for speaker in weak if speaker.has_labels]
        if self.weak_weight and labeled_weak:
            loss_terms.append(LossTerm(LabeledFeatures.concatenate(labeled_weak), self.weak_weight))
        if not self.is_published:
            return LinearClassifier.fit(self.method, loss_terms)
        from dyssweep.severity.cnn import CnnClassifier

        return CnnClassifier.fit(loss_terms, is_shared=self.method == "published", step_count=self.steps, seed=seed)


def restore_classifier(method: str, weights: ClassifierWeights) -> Classifier:
    """Return the classifier of `method` that has the saved `weights`."""
    if not get_method_spec(method).is_published:
        return LinearClassifier(method, weights)
    from dyssweep.severity.cnn import CnnClassifier

    return CnnClassifier(weights)
