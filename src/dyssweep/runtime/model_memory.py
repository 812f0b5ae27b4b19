"""The least GPU memory that training a model takes, from its config.json alone."""

from collections.abc import Mapping
from typing import Any

from dyssweep.config.models import Recipe
from dyssweep.runtime.model_shape import POSITIONS_PER_SECOND, WINDOW_POSITIONS, ModelShape

CUDA_CONTEXT_BYTES = 300 * 2**20

# How many vectors of the model's width a layer stores for each position until the backward pass, rounded down.
_FROZEN_LAYER_VECTORS = 11
_TUNED_LAYER_VECTORS = 20
_CONFORMER_LAYER_VECTORS = 26
_CROSS_ATTENTION_VECTORS = 2


def estimate_min_gpu_bytes(config: Mapping[str, Any], recipe: Recipe, mean_seconds: float) -> int:
    """Return a lower bound on the peak GPU memory of one trial. Caches are left out, and so are CUDA graphs.

    Args:
        config: The contents of the model's config.json.
        recipe: The trial's recipe.
        mean_seconds: The mean duration of its training recordings.
    """
    shape = ModelShape.from_config(config)
    if not recipe.train.steps:
        return CUDA_CONTEXT_BYTES + 4 * shape.parameter_count
    value_bytes = 4 if recipe.train.precision == "fp32" else 2
    weight_bytes = (4 if value_bytes == 4 else 6) * shape.parameter_count  # fp32, and a 16-bit copy
    trained_bytes = 4 * shape.count_trained_parameters(recipe.adapter)
    activation_bytes = recipe.train.batch_size * value_bytes * _count_activations(shape, recipe, mean_seconds)
    # The parameters and AdamW's two moments persist. The update, which follows the backward pass, adds the gradient
    # and two temporaries.
    peak_bytes = 3 * trained_bytes + max(activation_bytes, 3 * trained_bytes)
    return int(CUDA_CONTEXT_BYTES + weight_bytes + peak_bytes)


def _count_activations(shape: ModelShape, recipe: Recipe, seconds: float) -> float:
    """Return a lower bound on the values that one clip of `seconds` stores for the backward pass."""
    adapter = recipe.adapter
    position_count = shape.positions_per_second * min(seconds, WINDOW_POSITIONS / POSITIONS_PER_SECOND)
    layer_vectors = _TUNED_LAYER_VECTORS if adapter.method == "full" else _FROZEN_LAYER_VECTORS
    if shape.is_conformer:
        layer_vectors = _CONFORMER_LAYER_VECTORS
    elif shape.is_whisper and adapter.resolve_window(recipe.train.window) == "full":
        position_count = WINDOW_POSITIONS
    encoder_vectors = 0 if adapter.part == "decoder" else layer_vectors * shape.encoder_layers
    return position_count * shape.width * (encoder_vectors + _CROSS_ATTENTION_VECTORS * shape.decoder_layers)
