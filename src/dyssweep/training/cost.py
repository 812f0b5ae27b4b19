"""The cost of a trial, in floating-point operations, from its model's shape and its recordings' mean duration.

Only matrix products, convolutions and attention are counted, with two operations for each multiply-add.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

from dyssweep.config.models import Recipe
from dyssweep.engine.features import SAMPLE_RATE
from dyssweep.runtime.model_shape import CACHED_POSITIONS, WINDOW_POSITIONS, ModelShape
from dyssweep.training.spec import TrialSpec

_MARGIN_POSITIONS = 12  # the compact window's 8, and the mean of its rounding
_TOKENS_PER_SECOND = 3
_CONTROL_TOKENS = 5


class CostModel(ABC):
    """Counts the operations of trials on one model. Create it with `create_cost_model`."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        self._config = {**config.get("encoder_config", {}), **config}
        self._shape = ModelShape.from_config(config)

    def count_trial_operations(self, spec: TrialSpec, *, is_reused: bool = False) -> int:
        """Return the cost of `spec`, which is only scored if its adapter `is_reused`."""
        step_count = spec.recipe.train.steps if spec.recipe and not is_reused else 0
        scoring_cost = len(spec.scored_recordings) * self.count_scoring_operations(spec)
        return step_count * self.count_step_operations(spec) + scoring_cost

    def count_step_operations(self, spec: TrialSpec) -> int:
        """Return the mean cost of one training step of `spec`, or 0 for a zero-shot trial."""
        if not spec.recipe:
            return 0
        seconds = spec.split.training_seconds / len(spec.split.train)
        return round(spec.recipe.train.batch_size * self.count_training_operations(seconds, spec.recipe))

    def count_scoring_operations(self, spec: TrialSpec) -> int:
        """Return the mean cost of transcribing one of the recordings that `spec` scores."""
        recordings = spec.scored_recordings
        if not recordings:
            return 0
        seconds = sum(recording.seconds for recording in recordings) / len(recordings)
        return round(self.count_decoding_operations(seconds, spec.scoring.decoding.beams))

    @abstractmethod
    def count_training_operations(self, seconds: float, recipe: Recipe) -> float:
        """Return the cost of the forward and backward passes over a recording that lasts `seconds`."""

    @abstractmethod
    def count_decoding_operations(self, seconds: float, beam_count: int) -> float:
        """Return the cost of transcribing a recording that lasts `seconds`."""

    @abstractmethod
    def count_caching_operations(self, seconds: float, recipe: Recipe) -> float:
        """Return the cost that a worker pays once for a training recording, however many trials train on it."""


def create_cost_model(config: Mapping[str, Any]) -> CostModel:
    """Return the cost model for the contents of a checkpoint's config.json."""
    return _WhisperCostModel(config) if config["model_type"] == "whisper" else _CtcCostModel(config)


def _count_encoder_passes(recipe: Recipe) -> int:
    """Return the cost of training in forward passes: one more for the inputs' gradients, and one for the weights'."""
    if recipe.adapter.method == "full":
        return 3
    return 1 if recipe.adapter.part == "decoder" else 2


class _WhisperCostModel(CostModel):
    def count_training_operations(self, seconds: float, recipe: Recipe) -> float:
        positions, cached_positions = float(WINDOW_POSITIONS), 0
        if self._is_compact(recipe):
            cached_positions = CACHED_POSITIONS
            positions = min(
                seconds * self._shape.positions_per_second + _MARGIN_POSITIONS, positions - cached_positions
            )
        encoder = _count_encoder_passes(recipe) * self._count_encoder(positions, cached_positions)
        return encoder + 2 * self._count_decoder(seconds, positions + cached_positions, beam_count=1)

    def count_decoding_operations(self, seconds: float, beam_count: int) -> float:
        return self._count_encoder(WINDOW_POSITIONS) + self._count_decoder(seconds, WINDOW_POSITIONS, beam_count)

    def count_caching_operations(self, seconds: float, recipe: Recipe) -> float:
        return self._count_encoder(WINDOW_POSITIONS) if self._is_compact(recipe) else 0

    @staticmethod
    def _is_compact(recipe: Recipe) -> bool:
        return recipe.adapter.resolve_window(recipe.train.window) == "compact"

    def _count_encoder(self, positions: float, cached_positions: int = 0) -> float:
        """Count a forward pass, in which each cached position needs only its keys and values."""
        config, width = self._config, self._shape.width
        feed_forward = 2 * width * config.get("encoder_ffn_dim", 4 * width)
        attention = 4 * width**2 + 2 * width * (positions + cached_positions)
        layer = positions * (attention + feed_forward) + cached_positions * 2 * width**2
        convolutions = positions * 3 * width * (2 * config["num_mel_bins"] + width)
        return 2 * (self._shape.encoder_layers * layer + convolutions)

    def _count_decoder(self, seconds: float, encoder_positions: float, beam_count: int) -> float:
        """Count a forward pass. The beams share the keys and values of the encoder's output."""
        config, width = self._config, self._shape.width
        token_count = beam_count * (_CONTROL_TOKENS + _TOKENS_PER_SECOND * seconds)
        feed_forward = 2 * width * config.get("decoder_ffn_dim", 4 * width)
        attention = 6 * width**2 + 2 * width * encoder_positions
        layer = token_count * (attention + feed_forward) + encoder_positions * 2 * width**2
        return 2 * (self._shape.decoder_layers * layer + token_count * width * self._shape.vocabulary_size)


class _CtcCostModel(CostModel):
    """Parakeet's subsampling is about 1% of its cost, and is not counted. A beam search runs on the host."""

    def count_training_operations(self, seconds: float, recipe: Recipe) -> float:
        return _count_encoder_passes(recipe) * self._count_encoder(seconds)

    def count_decoding_operations(self, seconds: float, beam_count: int) -> float:
        return self._count_feature_encoder(seconds) + self._count_encoder(seconds)

    def count_caching_operations(self, seconds: float, recipe: Recipe) -> float:
        return self._count_feature_encoder(seconds)

    def _count_encoder(self, seconds: float) -> float:
        config, width = self._config, self._shape.width
        positions = seconds * self._shape.positions_per_second
        feed_forward = 2 * width * config.get("intermediate_size", 4 * width)
        if self._shape.is_conformer:
            # Four attention projections, three for the convolution module, and relative positions in both directions.
            layer = 9 * width**2 + 2 * feed_forward + 4 * width * positions
            position_embedding = 0
        else:
            layer = 4 * width**2 + feed_forward + 2 * width * positions
            kernel_size = config.get("num_conv_pos_embeddings", 128)
            position_embedding = kernel_size * width**2 / config.get("num_conv_pos_embedding_groups", 16)
        head = width * self._shape.vocabulary_size
        return 2 * positions * (self._shape.encoder_layers * layer + position_embedding + head)

    def _count_feature_encoder(self, seconds: float) -> float:
        if self._shape.is_conformer:
            return 0
        config = self._config
        kernel_sizes = config.get("conv_kernel", (10, 3, 3, 3, 3, 2, 2))
        strides = config.get("conv_stride", (5, 2, 2, 2, 2, 2, 2))
        frame_count, input_width, operation_count = seconds * SAMPLE_RATE, 1, 0.0
        for width, kernel_size, stride in zip(config["conv_dim"], kernel_sizes, strides, strict=False):
            frame_count /= stride
            operation_count += 2 * frame_count * kernel_size * input_width * width
            input_width = width
        return operation_count
