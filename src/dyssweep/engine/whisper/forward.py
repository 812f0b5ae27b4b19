"""Whisper's encoder, decoder and training loss, on concatenated clips."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from dyssweep.engine.attention import KeyValues, PaddingKeys
from dyssweep.engine.kernels import apply_linear
from dyssweep.engine.layout import Segments
from dyssweep.engine.network import Network
from dyssweep.engine.whisper.batch import IGNORED_LABEL, AudioRows, TrainingBatch
from dyssweep.engine.whisper.padding_cache import STATE_COUNT, WINDOW_POSITIONS

ENCODER, DECODER = "model.encoder", "model.decoder"
Config = Mapping[str, Any]
"""The contents of config.json."""
ContextFunction = Callable[[str, Tensor, int], KeyValues]
"""Maps an attention module's name, its normalised input rows and its layer index to its keys and values."""


def reads_audio(module: str) -> bool:
    """Whether the linear layer `module` takes the encoder's rows, as opposed to token rows."""
    return module.startswith(ENCODER) or module.endswith(("encoder_attn.k_proj", "encoder_attn.v_proj"))


def compute_losses(config: Config, network: Network, batch: TrainingBatch) -> Tensor:
    """Return each adapter's mean cross-entropy over its transcripts' tokens and their end-of-text tokens."""
    return compute_decoder_losses(config, network, batch, *encode_batch(config, network, batch))


def compute_decoder_losses(
    config: Config, network: Network, batch: TrainingBatch, states: Tensor, get_context: ContextFunction
) -> Tensor:
    """Finish `compute_losses`, given the results of `encode_batch`."""
    segments = Segments(batch.token_starts, batch.token_lengths, len(batch.tokens), batch.max_token_length)
    hidden = run_decoder(
        config,
        network,
        batch.tokens,
        batch.token_positions,
        segments,
        lambda module, rows, _: KeyValues(*network.project_keys(module, rows), segments, is_causal=True),
        lambda module, *_: get_context(module, states, config["encoder_layers"]),
    )
    logits = network.project("proj_out", hidden.index_select(0, batch.label_rows.flatten()))
    losses = functional.cross_entropy(logits.float(), batch.labels.flatten(), reduction="none")
    return losses.view_as(batch.labels).sum(1) / (batch.labels != IGNORED_LABEL).sum(1)


def encode_batch(config: Config, network: Network, batch: TrainingBatch) -> tuple[Tensor, ContextFunction]:
    """Return the encoder's output rows, and the function that adds each clip's padding cache to keys and values."""
    audio_network = network.select_adapters(batch.block_adapters, reads_audio)
    segments = Segments(batch.audio_starts, batch.audio_lengths, batch.row_count, batch.max_audio_length)
    padding_segments = Segments.create_strided(len(batch.audio_starts), STATE_COUNT, batch.frames.device)

    def get_context(module: str, rows: Tensor, layer_index: int) -> KeyValues:
        padding = None
        if batch.padding_states is not None and batch.padding_bias is not None:
            keys, values = network.project_keys(module, batch.padding_states[layer_index])
            padding = PaddingKeys(keys, values, padding_segments, batch.padding_bias)
        return KeyValues(*audio_network.project_keys(module, rows), segments, padding)

    audio = AudioRows(batch.frames, batch.frame_indices, batch.positions)
    hidden, update = _run_encoder_layers(config, audio_network, audio, segments, get_context, config["encoder_layers"])
    return audio_network.add_and_normalize(f"{ENCODER}.layer_norm", hidden, update)[1], get_context


def encode_windows(config: Config, network: Network, audio: AudioRows) -> Tensor:
    """Return the encoder's output for whole 30 s windows."""
    hidden, update = run_encoder_prefix(config, network, audio, WINDOW_POSITIONS, config["encoder_layers"])
    return network.add_and_normalize(f"{ENCODER}.layer_norm", hidden, update)[1]


def run_encoder_prefix(
    config: Config,
    network: Network,
    audio: AudioRows,
    length: int,
    layer_count: int,
    on_layer_input: Callable[[Tensor], object] = lambda _: None,
) -> tuple[Tensor, Tensor]:
    """Run the first `layer_count` layers on clips of `length` rows each. The two results sum to the hidden state."""
    segments = Segments.create_strided(len(audio.positions) // length, length, audio.frames.device)

    def get_context(module: str, rows: Tensor, _: int) -> KeyValues:
        on_layer_input(rows)
        return KeyValues(*network.project_keys(module, rows), segments)

    return _run_encoder_layers(config, network, audio, segments, get_context, layer_count)


def compute_padding_states(config: Config, network: Network, audio: AudioRows, rows: Tensor) -> Tensor:
    """Return each layer's normalised input, then the encoder's output, at `rows`, which is [clip, state].

    The result is [clip, layer + 1, state, width]. The last layer computes only those rows.
    """
    states, indices, last_index = [], rows.flatten(), config["encoder_layers"] - 1
    hidden, update = run_encoder_prefix(
        config, network, audio, WINDOW_POSITIONS, last_index, lambda normed: states.append(normed[indices])
    )
    layer = f"{ENCODER}.layers.{last_index}"
    hidden, normed = network.add_and_normalize(f"{layer}.self_attn_layer_norm", hidden, update)
    states.append(normed[indices])
    windows = Segments.create_strided(len(rows), WINDOW_POSITIONS, rows.device)
    context = KeyValues(*network.project_keys(f"{layer}.self_attn", normed), windows)
    segments = Segments.create_strided(len(rows), rows.shape[1], rows.device)
    update = network.attend(f"{layer}.self_attn", states[-1], segments, context, config["encoder_attention_heads"])
    hidden, update = _run_mlp(network, layer, hidden[indices], update)
    states.append(network.add_and_normalize(f"{ENCODER}.layer_norm", hidden, update)[1])
    return torch.stack([state.unflatten(0, rows.shape) for state in states], 1)


def run_decoder(
    config: Config,
    network: Network,
    tokens: Tensor,
    positions: Tensor,
    segments: Segments,
    get_self_context: ContextFunction,
    get_cross_context: ContextFunction,
    clip_segments: Segments | None = None,
) -> Tensor:
    """Return the decoder's normalised output for the token rows that `segments` describes.

    `clip_segments` groups the rows for cross-attention, where several sequences share one clip's keys.
    """
    attentions = (
        ("self_attn", get_self_context, segments),
        ("encoder_attn", get_cross_context, clip_segments or segments),
    )
    hidden = network.weights[f"{DECODER}.embed_tokens.weight"][tokens]
    hidden = hidden + network.weights[f"{DECODER}.embed_positions.weight"][positions]
    update = torch.zeros_like(hidden, dtype=network.dtype)
    for layer_index in range(config["decoder_layers"]):
        layer = f"{DECODER}.layers.{layer_index}"
        for name, get_context, query_segments in attentions:
            module = f"{layer}.{name}"
            hidden, normed = network.add_and_normalize(f"{module}_layer_norm", hidden, update)
            context = get_context(module, normed, layer_index)
            update = network.attend(module, normed, query_segments, context, config["decoder_attention_heads"])
        hidden, update = _run_mlp(network, layer, hidden, update)
    return network.add_and_normalize(f"{DECODER}.layer_norm", hidden, update)[1]


def _run_encoder_layers(
    config: Config,
    network: Network,
    audio: AudioRows,
    segments: Segments,
    get_context: ContextFunction,
    layer_count: int,
) -> tuple[Tensor, Tensor]:
    hidden = network.weights[f"{ENCODER}.embed_positions.weight"][audio.positions]
    update = _run_convolutions(network, audio)
    for layer_index in range(layer_count):
        layer = f"{ENCODER}.layers.{layer_index}"
        hidden, normed = network.add_and_normalize(f"{layer}.self_attn_layer_norm", hidden, update)
        context = get_context(f"{layer}.self_attn", normed, layer_index)
        update = network.attend(f"{layer}.self_attn", normed, segments, context, config["encoder_attention_heads"])
        hidden, update = _run_mlp(network, layer, hidden, update)
    return hidden, update


def _run_mlp(network: Network, layer: str, hidden: Tensor, update: Tensor) -> tuple[Tensor, Tensor]:
    hidden, normed = network.add_and_normalize(f"{layer}.final_layer_norm", hidden, update)
    return hidden, network.project(f"{layer}.fc2", network.activation(network.project(f"{layer}.fc1", normed)))


def _run_convolutions(network: Network, audio: AudioRows) -> Tensor:
    """Compute both convolutions as matrix products on each row's five frames, so that clips need no gaps."""

    def convolve(module: str, patches: Tensor) -> Tensor:
        weight = network.weights[f"{module}.weight"].mT.flatten(1)
        return functional.gelu(apply_linear(patches, weight, network.weights[f"{module}.bias"]))

    frames = audio.frames.T.to(network.dtype).contiguous()
    patches = frames.index_select(0, audio.frame_indices.unfold(1, 3, 1).flatten()).view(-1, 3 * frames.shape[1])
    outputs = convolve(f"{ENCODER}.conv1", patches).unflatten(0, (-1, 3))
    outputs[:, 0] *= (audio.positions > 0)[:, None]  # the second convolution's zero padding
    return convolve(f"{ENCODER}.conv2", outputs.flatten(1))
