"""Parakeet, a FastConformer encoder with a CTC head, as a `Recognizer`.

A clip's features are its normalised log-mel spectrogram, so that spectrogram augmentations apply. The subsampling
convolutions are never trained, and see each clip alone.
"""

import copy
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from transformers import ParakeetFeatureExtractor, ParakeetForCTC, ParakeetProcessor, ParakeetTokenizer

from dyssweep.engine.adapter import AdapterSpec, PeftConfig
from dyssweep.engine.ctc.labels import SubwordEncoder, count_frames
from dyssweep.engine.ctc.model import CtcBatch, CtcModel
from dyssweep.engine.device import copy_to_device
from dyssweep.engine.features import SAMPLE_RATE, SAMPLES_PER_FRAME, Features, MelFilters, Samples
from dyssweep.engine.kernels import apply_linear
from dyssweep.engine.layout import Segments
from dyssweep.engine.network import Network
from dyssweep.engine.pretrained import load_pretrained
from dyssweep.errors import ModelError

_TARGET_MODULES = {"out_proj": "o_proj", "fc1": "linear1", "fc2": "linear2"}
_FULL_TUNING_MODULES = (
    *("q_proj", "k_proj", "v_proj", "o_proj", "relative_k_proj", "linear1", "linear2"),
    *("pointwise_conv1", "depthwise_conv", "pointwise_conv2"),
    *("norm_feed_forward1", "norm_self_att", "norm_conv", "norm_feed_forward2", "norm_out"),
)
_MIN_SAMPLES = 2 * SAMPLES_PER_FRAME  # normalisation divides by the standard deviation over frames


class Parakeet(CtcModel):
    """The checkpoint in `directory`, loaded onto `device`."""

    def __init__(self, directory: Path, device: str) -> None:
        model = self.load_pretrained(directory).to(device)
        label_encoder = SubwordEncoder(directory / "tokenizer.json", model.config.vocab_size)
        super().__init__(directory, model, _load_processor(directory), label_encoder)
        self._subsampling, self._encode_positions = model.encoder.subsampling, model.encoder.encode_positions
        self._input_scale = model.encoder.input_scale
        self.config["n_fft"] = self._extractor.n_fft
        if self._extractor.hop_length != SAMPLES_PER_FRAME:
            raise ModelError(
                f"The model in {directory} has a hop_length of {self._extractor.hop_length} samples. "
                f"Use a model with {SAMPLES_PER_FRAME}."
            )

    @classmethod
    def load(cls, directory: Path, device: str) -> Self:
        return cls(directory, device)

    def create_adapter_config(self, spec: AdapterSpec) -> PeftConfig:
        """Full tuning trains the conformer blocks, except for their batch norms and their attention's two biases."""
        spec = replace(spec, targets=[_TARGET_MODULES.get(name, name) for name in spec.targets])
        return spec.create_config(encoder_modules=_FULL_TUNING_MODULES)

    def extract_features(
        self, clips: Sequence[Samples], filters: Sequence[MelFilters | None] | None = None
    ) -> list[Features]:
        features = []
        for samples, bank in zip(clips, filters or [None] * len(clips), strict=True):
            extractor = copy.copy(self._extractor)
            if bank is not None:
                extractor.mel_filters = torch.from_numpy(bank.T).float()
            padded = np.pad(samples, (0, max(0, _MIN_SAMPLES - len(samples))))
            [values] = extractor(padded, sampling_rate=SAMPLE_RATE, return_tensors="pt").input_features
            features.append(Features(values[: len(padded) // SAMPLES_PER_FRAME].T.numpy(), len(samples)))
        return features

    def estimate_activation_count(self, seconds: float, is_compact: bool) -> int:
        frame_count = count_frames(self.config, int(seconds * SAMPLE_RATE))
        row_size = 45 * self.config["hidden_size"] + 5 * self.config["num_attention_heads"] * frame_count
        return frame_count * row_size * self.config["num_hidden_layers"]

    @staticmethod
    def load_pretrained(directory: Path) -> Any:
        return load_pretrained(ParakeetForCTC, directory)

    @staticmethod
    def save_pretrained(model: Any, base_directory: Path, output_directory: Path, language: str) -> None:
        model.save_pretrained(output_directory)
        _load_processor(base_directory).save_pretrained(output_directory)

    @property
    def _gap_size(self) -> int:
        return self.config["conv_kernel_size"] // 2

    @torch.no_grad()
    def _concatenate_frames(self, clips: Sequence[Features]) -> Tensor:
        with torch.backends.cudnn.flags(enabled=False):  # cuDNN would compute in TF32
            frames = [self._subsampling(copy_to_device(clip.values, self.device).T[None])[0] for clip in clips]
        return self._input_scale * torch.cat(frames)

    def _compute_logits(self, network: Network, batch: CtcBatch) -> Tensor:
        network, hidden = network.select_adapters(batch.block_adapters), batch.features
        positions = self._encode_positions(hidden.new_empty(1, batch.segments.max_length))[0].to(network.dtype)
        no_update = torch.zeros_like(hidden, dtype=network.dtype)
        for index in range(self.config["num_hidden_layers"]):
            layer = f"encoder.layers.{index}"
            hidden, normed = network.add_and_normalize(f"{layer}.norm_feed_forward1", hidden, no_update)
            update = _apply_feed_forward(network, f"{layer}.feed_forward1", normed)
            hidden, normed = network.add_and_normalize(f"{layer}.norm_self_att", hidden, update)
            update = _attend(network, f"{layer}.self_attn", normed, batch.segments, positions)
            hidden, normed = network.add_and_normalize(f"{layer}.norm_conv", hidden, update)
            update = self._apply_convolution_module(network, f"{layer}.conv", normed, batch)
            hidden, normed = network.add_and_normalize(f"{layer}.norm_feed_forward2", hidden, update)
            update = _apply_feed_forward(network, f"{layer}.feed_forward2", normed)
            _, hidden = network.add_and_normalize(f"{layer}.norm_out", hidden, update.float())
        return _apply_pointwise(network, "ctc_head", hidden.to(network.dtype))

    def _apply_convolution_module(self, network: Network, module: str, rows: Tensor, batch: CtcBatch) -> Tensor:
        weights = network.weights
        gated = functional.glu(_apply_pointwise(network, f"{module}.pointwise_conv1", rows))
        weight, bias = weights[f"{module}.depthwise_conv.weight"], weights.get(f"{module}.depthwise_conv.bias")
        convolved = self._convolve(network, batch, gated, weight, bias)
        mean, variance, scale, shift = (
            weights[f"{module}.norm.{name}"] for name in ("running_mean", "running_var", "weight", "bias")
        )
        normed = functional.batch_norm(convolved.float(), mean, variance, scale, shift).to(network.dtype)
        return _apply_pointwise(network, f"{module}.pointwise_conv2", network.activation(normed))


def _apply_feed_forward(network: Network, module: str, rows: Tensor) -> Tensor:
    """Return the update of one of a block's two feed-forward modules, each of which has half weight."""
    return 0.5 * network.project(f"{module}.linear2", network.activation(network.project(f"{module}.linear1", rows)))


def _apply_pointwise(network: Network, module: str, rows: Tensor) -> Tensor:
    """Apply a convolution with a kernel size of 1 to [row, channel]."""
    return apply_linear(rows, network.weights[f"{module}.weight"].squeeze(2), network.weights.get(f"{module}.bias"))


def _attend(network: Network, module: str, rows: Tensor, segments: Segments, positions: Tensor) -> Tensor:
    """Apply Transformer-XL attention. `positions` encodes each offset from `segments.max_length - 1` downwards."""
    content_bias, position_bias = (network.weights[f"{module}.bias_{name}"][:, None] for name in "uv")
    length, head_size = segments.max_length, content_bias.shape[2]

    def split_heads(values: Tensor) -> Tensor:
        """Return [clip, head, position, channel]."""
        return values[segments.source_rows].view(len(segments.starts), length, -1, head_size).transpose(1, 2)

    queries, keys, values = (split_heads(network.project(f"{module}.{name}_proj", rows)) for name in "qkv")
    position_keys = network.project(f"{module}.relative_k_proj", positions).unflatten(1, (-1, head_size))
    offset_scores = (queries + position_bias) @ position_keys.permute(1, 2, 0) * head_size**-0.5
    indices = torch.arange(length, device=rows.device)
    offset_indices = (length - 1 - indices[:, None] + indices).expand(*offset_scores.shape[:2], -1, -1)
    bias = offset_scores.gather(3, offset_indices).masked_fill(~segments.is_used[:, None, None], -torch.inf)
    scores = (queries + content_bias) * head_size**-0.5 @ keys.mT + bias
    padded = (scores.softmax(-1) @ values).transpose(1, 2).reshape(-1, rows.shape[1])
    mixed = rows.new_zeros(len(rows) + 1, rows.shape[1]).index_copy(0, segments.target_rows, padded)[:-1]
    return network.project(f"{module}.o_proj", mixed)


def _load_processor(directory: Path) -> Any:
    extractor = ParakeetFeatureExtractor.from_pretrained(directory, local_files_only=True)
    return ParakeetProcessor(extractor, ParakeetTokenizer.from_pretrained(directory, local_files_only=True))
