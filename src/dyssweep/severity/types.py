"""The data that feature extraction, labelling rules and classifiers exchange."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from dyssweep.severity.config import ABSTAIN, LABELS_BY_CLASS

MEASURE_NAMES = ("energy", "rate", "pauses", "pitch", "confidence", "alignment")
DECISION_THRESHOLD = 0.5
"""The probability of high severity above which the predicted class is high."""

LabelArray = NDArray[np.int64]
"""One label for each recording: a value of `LABELS_BY_CLASS`, or `ABSTAIN`."""
ClassifierWeights = dict[str, NDArray[Any]]
"""A classifier's parameters. The keys are the tensor names in a saved model."""


@dataclass(frozen=True)
class RecordingFeatures:
    """The features of a sequence of recordings.

    Attributes:
        measures: [recording, measure], in the order of `MEASURE_NAMES`. A missing value is NaN.
        embeddings: [recording, channel]: the Whisper encoder's mean output. It has no channels without an encoder.
        chunks: [chunk, frame, coefficient]: MFCCs. It has no chunks unless they were requested.
        chunk_recording_indices: The index of each chunk's recording, in ascending order.
    """

    measures: NDArray[np.float32]
    embeddings: NDArray[np.float32]
    chunks: NDArray[np.float32]
    chunk_recording_indices: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.measures)

    def get_measure(self, name: str) -> NDArray[np.float32]:
        """Return each recording's value of the measure `name`."""
        return self.measures[:, MEASURE_NAMES.index(name)]

    def select_first(self, recording_count: int) -> Self:
        """Return the features of the first `recording_count` recordings."""
        chunk_count = int(np.searchsorted(self.chunk_recording_indices, recording_count))
        return type(self)(
            measures=self.measures[:recording_count],
            embeddings=self.embeddings[:recording_count],
            chunks=self.chunks[:chunk_count],
            chunk_recording_indices=self.chunk_recording_indices[:chunk_count],
        )

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Return the recordings of all `parts`, in order."""
        offsets = np.cumsum([0, *map(len, parts[:-1])])
        indices = [part.chunk_recording_indices + offset for part, offset in zip(parts, offsets, strict=True)]
        return cls(
            measures=np.concatenate([part.measures for part in parts]),
            embeddings=np.concatenate([part.embeddings for part in parts]),
            chunks=np.concatenate([part.chunks for part in parts]),
            chunk_recording_indices=np.concatenate(indices),
        )


@dataclass(frozen=True)
class LabeledFeatures:
    """Recordings' features, with one label for each recording."""

    features: RecordingFeatures
    labels: LabelArray

    @property
    def has_labels(self) -> bool:
        """Whether any label is other than `ABSTAIN`."""
        return bool((self.labels != ABSTAIN).any())

    @classmethod
    def from_class(cls, features: RecordingFeatures, severity: str) -> Self:
        """Label every recording with the class `severity`."""
        return cls(features, np.full(len(features), LABELS_BY_CLASS[severity]))

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Return the recordings of all `parts`, in order."""
        features = RecordingFeatures.concatenate([part.features for part in parts])
        return cls(features, np.concatenate([part.labels for part in parts]))


class LossTerm(NamedTuple):
    """One term of a training loss: `weight` times the class-balanced mean loss on `data`."""

    data: LabeledFeatures
    weight: float


class Prediction(NamedTuple):
    """A classifier's output for one speaker.

    Attributes:
        recording_probabilities: Each recording's probability of high severity.
        recording_logits: Each recording's logit.
        probability: The speaker's probability of high severity.
    """

    recording_probabilities: NDArray[np.float64]
    recording_logits: NDArray[np.float64]
    probability: float

    @property
    def is_high(self) -> bool:
        return self.probability > DECISION_THRESHOLD


class Classifier(Protocol):
    """A trained binary classifier of speakers."""

    @property
    def weights(self) -> ClassifierWeights:
        """The parameters from which the classifier can be restored."""

    def predict(self, features: RecordingFeatures) -> Prediction:
        """Classify the speaker whose recordings have `features`."""


def count_same_labels(labels: LabelArray) -> NDArray[np.intp]:
    """Return, for each element of `labels`, the number of elements that are equal to it."""
    bins = labels + 1  # bincount rejects negative values
    return np.bincount(bins)[bins]
