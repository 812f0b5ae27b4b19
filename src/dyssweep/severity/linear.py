"""Logistic regression on a recording's gain-invariant measures, or on its Whisper embedding."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from dyssweep.severity.config import ABSTAIN, SILENCE_CONTROL_METHOD
from dyssweep.severity.labeling import compute_trimmed_mean
from dyssweep.severity.types import ClassifierWeights, LossTerm, Prediction, RecordingFeatures, count_same_labels

INVERSE_REGULARIZATION = {"measures": 100.0, "whisper": 1.0, SILENCE_CONTROL_METHOD: 1.0}
"""scikit-learn's `C` for each method."""
_INPUT_MEASURES = ("rate", "pauses", "pitch", "confidence")
"""The alignment cost is omitted, because a saved model would then have to contain the control recordings."""
_MIN_STANDARD_DEVIATION = 1e-6


@dataclass(frozen=True)
class LinearClassifier:
    """L2-regularised logistic regression on standardised inputs.

    Attributes:
        method: The method, which selects the inputs.
        weights: `mean` and `scale`, which standardise the inputs, and the regression's `slopes` and `intercept`.
    """

    method: str
    weights: ClassifierWeights

    @classmethod
    def fit(cls, method: str, loss_terms: Sequence[LossTerm]) -> Self:
        """Minimise the sum of `loss_terms`. Within each term, the two classes have equal weight."""
        from sklearn.linear_model import LogisticRegression

        inputs = np.concatenate([_select_inputs(method, term.data.features) for term in loss_terms]).astype(float)
        labels = np.concatenate([term.data.labels for term in loss_terms])
        sample_weights = np.concatenate([term.weight / 2 / count_same_labels(term.data.labels) for term in loss_terms])
        scaling = _fit_scaling(inputs)
        is_labeled = labels != ABSTAIN
        regression = LogisticRegression(C=INVERSE_REGULARIZATION[method], max_iter=1000)
        regression.fit(_standardize_inputs(inputs, scaling)[is_labeled], labels[is_labeled], sample_weights[is_labeled])
        return cls(method, scaling | {"slopes": regression.coef_[0].copy(), "intercept": regression.intercept_})

    def predict(self, features: RecordingFeatures) -> Prediction:
        """Classify one speaker by the trimmed mean of their recordings' logits."""
        inputs = _standardize_inputs(_select_inputs(self.method, features), self.weights)
        logits = inputs @ self.weights["slopes"] + self.weights["intercept"]
        return Prediction(expit(logits), logits, float(expit(compute_trimmed_mean(logits))))


def _select_inputs(method: str, features: RecordingFeatures) -> NDArray[np.float32]:
    """Return [recording, input]."""
    if method == "whisper":
        return features.embeddings
    if method == SILENCE_CONTROL_METHOD:
        return features.chunks.mean(axis=1)  # each recording's silence is exactly one chunk
    return np.stack([features.get_measure(name) for name in _INPUT_MEASURES], axis=1)


def _fit_scaling(inputs: np.ndarray) -> ClassifierWeights:
    """Return each column's mean and standard deviation, ignoring missing values. A constant column has scale 1."""
    masked_inputs = np.ma.masked_invalid(inputs)
    standard_deviations = masked_inputs.std(axis=0).filled(0)
    return {
        "mean": masked_inputs.mean(axis=0).filled(0),
        "scale": np.where(standard_deviations > _MIN_STANDARD_DEVIATION, standard_deviations, 1),
    }


def _standardize_inputs(inputs: np.ndarray, scaling: ClassifierWeights) -> np.ndarray:
    """Standardise `inputs`, and impute missing values with the training mean."""
    return np.nan_to_num((inputs - scaling["mean"]) / scaling["scale"])
