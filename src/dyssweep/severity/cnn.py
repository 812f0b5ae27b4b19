"""The published classifier: three convolutions and two hidden dense layers over chunks of MFCCs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from dyssweep.errors import DivergenceError, format_parameter
from dyssweep.severity.acoustics import CHUNK_FRAME_COUNT, MFCC_COUNT
from dyssweep.severity.types import (
    ClassifierWeights,
    LabeledFeatures,
    LossTerm,
    Prediction,
    RecordingFeatures,
    count_same_labels,
)

_CHANNEL_COUNTS = (1, 16, 32, 64)
_POOLING_FACTOR = 8  # three 2x2 max-pooling layers
_HIDDEN_SIZE = 512
_LEARNING_RATE = 1e-3
_TRAINING_BATCH_SIZE = 16
_INFERENCE_BATCH_SIZE = 64
_SCALING_NAMES = ("mean", "scale")


@dataclass(frozen=True)
class CnnClassifier:
    """One CNN, or an ensemble with one CNN for each loss term. Every network casts one vote for each chunk.

    Attributes:
        weights: `mean` and `scale`, which standardise the MFCCs, and the state dict of a `ModuleList` of networks.
    """

    weights: ClassifierWeights

    @classmethod
    def fit(cls, loss_terms: Sequence[LossTerm], *, is_shared: bool, step_count: int, seed: int) -> Self:
        """Minimise the sum of `loss_terms` with Adam.

        Args:
            loss_terms: Every step draws one batch from each.
            is_shared: Whether one network is trained on all the terms, rather than one on each.
            step_count: The number of optimiser steps.
            seed: The seed of the initial weights and the batches.

        Raises:
            DivergenceError: If the trained weights are not finite.
        """
        scaling = _fit_scaling(loss_terms)
        with torch.random.fork_rng([]):
            torch.manual_seed(seed)
            networks = _create_networks(1 if is_shared else len(loss_terms))
        optimizer = torch.optim.Adam(networks.parameters(), _LEARNING_RATE, fused=True)
        batch_iterators = [
            _iter_balanced_batches(term.data, scaling, np.random.default_rng([seed, index]))
            for index, term in enumerate(loss_terms)
        ]
        for _ in range(step_count):
            optimizer.zero_grad()
            for index, term in enumerate(loss_terms):
                inputs, targets = next(batch_iterators[index])
                network = networks[0 if is_shared else index]
                loss = term.weight * nn.functional.binary_cross_entropy_with_logits(network(inputs)[:, 0], targets)
                loss.backward()
            optimizer.step()

        state = {name: np.ascontiguousarray(tensor.numpy()) for name, tensor in networks.state_dict().items()}
        if not all(np.isfinite(array).all() for array in state.values()):
            raise DivergenceError(
                f"The CNN's weights are not finite. Change {format_parameter('seed')}, "
                f"or lower {format_parameter('weak_weight')}."
            )
        return cls(scaling | state)

    @torch.no_grad()
    def predict(self, features: RecordingFeatures) -> Prediction:
        """Classify one speaker. A recording's probability is the fraction of its votes that are for high severity."""
        networks = self._load_networks()
        batch_logits = []
        for batch in _standardize_chunks(features.chunks, self.weights).split(_INFERENCE_BATCH_SIZE):
            batch_logits.append(torch.cat([network(batch) for network in networks], dim=1))
        logits = torch.cat(batch_logits).numpy()  # [chunk, network]

        recording_indices = features.chunk_recording_indices
        chunk_counts = np.bincount(recording_indices)
        recording_probabilities = np.bincount(recording_indices, (logits > 0).mean(axis=1)) / chunk_counts
        recording_logits = np.bincount(recording_indices, logits.mean(axis=1)) / chunk_counts
        return Prediction(recording_probabilities, recording_logits, float(recording_probabilities.mean()))

    def _load_networks(self) -> nn.ModuleList:
        state = {name: torch.tensor(array) for name, array in self.weights.items() if name not in _SCALING_NAMES}
        network_indices = {name.partition(".")[0] for name in state}
        with torch.device("meta"):  # skips random initialisation
            networks = _create_networks(len(network_indices))
        networks.load_state_dict(state, assign=True)
        return networks


def _create_networks(network_count: int) -> nn.ModuleList:
    return nn.ModuleList(_create_network() for _ in range(network_count))


def _create_network() -> nn.Module:
    layers: list[nn.Module] = []
    for input_channels, output_channels in pairwise(_CHANNEL_COUNTS):
        layers += [nn.Conv2d(input_channels, output_channels, kernel_size=5, padding=2), nn.MaxPool2d(2), nn.ReLU()]
    flattened_size = _CHANNEL_COUNTS[-1] * (CHUNK_FRAME_COUNT // _POOLING_FACTOR) * (MFCC_COUNT // _POOLING_FACTOR)
    layers += [
        nn.Flatten(),
        nn.Linear(flattened_size, _HIDDEN_SIZE),
        nn.ReLU(),
        nn.Linear(_HIDDEN_SIZE, _HIDDEN_SIZE),
        nn.ReLU(),
        nn.Linear(_HIDDEN_SIZE, 1),
    ]
    return nn.Sequential(*layers).to(memory_format=torch.channels_last)  # type: ignore[call-overload]


def _fit_scaling(loss_terms: Sequence[LossTerm]) -> ClassifierWeights:
    """Return each coefficient's mean and standard deviation over all training frames."""
    frames = np.concatenate([term.data.features.chunks for term in loss_terms]).reshape(-1, MFCC_COUNT)
    mean = frames.mean(axis=0, dtype=np.float64)
    scale = frames.std(axis=0, dtype=np.float64) + 1e-6
    return {"mean": mean.astype(np.float32), "scale": scale.astype(np.float32)}


def _standardize_chunks(chunks: np.ndarray, scaling: ClassifierWeights) -> Tensor:
    """Return [chunk, 1, frame, coefficient]."""
    return torch.from_numpy((chunks - scaling["mean"]) / scaling["scale"])[:, None]


def _iter_balanced_batches(
    data: LabeledFeatures, scaling: ClassifierWeights, rng: np.random.Generator
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield inputs and binary targets. The classes are equally probable, although slow speakers have more chunks."""
    chunk_labels = data.labels[data.features.chunk_recording_indices]
    sampling_weights = np.abs(chunk_labels) / count_same_labels(chunk_labels)  # 0 where the rules abstained
    probabilities = sampling_weights / sampling_weights.sum()
    while True:
        indices = rng.choice(len(chunk_labels), _TRAINING_BATCH_SIZE, p=probabilities)
        targets = torch.from_numpy(chunk_labels[indices] > 0).float()
        yield _standardize_chunks(data.features.chunks[indices], scaling), targets
