"""wav2vec2 or HuBERT with a CTC head, as a `Recognizer`.

The convolutions over the waveform are never trained, so their output is a clip's features. They see each clip alone,
because their group norm would include any padding.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from transformers import AutoModelForCTC, Wav2Vec2CTCTokenizer, Wav2Vec2FeatureExtractor, Wav2Vec2Processor

from dyssweep.engine.adapter import AdapterSpec, PeftConfig
from dyssweep.engine.attention import KeyValues
from dyssweep.engine.base import get_activation
from dyssweep.engine.ctc.labels import CharacterEncoder
from dyssweep.engine.ctc.model import CtcBatch, CtcModel
from dyssweep.engine.device import copy_to_device
from dyssweep.engine.features import SAMPLE_RATE, Features, MelFilters, Samples
from dyssweep.engine.network import Network
from dyssweep.engine.pretrained import load_pretrained

_MLP_MODULES = {"fc1": "intermediate_dense", "fc2": "output_dense"}


class Wav2Vec2(CtcModel):
    """The checkpoint in `directory`, loaded onto `device`."""

    def __init__(self, directory: Path, device: str) -> None:
        model, processor = self.load_pretrained(directory).to(device), _load_processor(directory)
        token_ids, word_delimiter = processor.tokenizer.get_vocab(), processor.tokenizer.word_delimiter_token
        label_encoder = CharacterEncoder(token_ids, word_delimiter, model.config.vocab_size)
        super().__init__(directory, model, processor, label_encoder)
        self._convolutions, self._prefix = model.base_model.feature_extractor, model.base_model_prefix
        self._min_samples = 1
        for kernel, stride in zip(model.config.conv_kernel[::-1], model.config.conv_stride[::-1], strict=True):
            self._min_samples = (self._min_samples - 1) * stride + kernel

    @classmethod
    def load(cls, directory: Path, device: str) -> Self:
        return cls(directory, device)

    def create_adapter_config(self, spec: AdapterSpec) -> PeftConfig:
        """The head stays frozen, like the decoder of a fully tuned Whisper."""
        spec = replace(spec, targets=[_MLP_MODULES.get(name, name) for name in spec.targets])
        return spec.create_config(encoder_modules=["feature_projection", "encoder"])

    @torch.no_grad()
    def extract_features(
        self, clips: Sequence[Samples], filters: Sequence[MelFilters | None] | None = None
    ) -> list[Features]:
        if any(bank is not None for bank in filters or ()):
            raise ValueError("A waveform model has no filter bank.")
        features = []
        for samples in clips:
            padded = np.pad(samples, (0, max(0, self._min_samples - len(samples))))
            waveform = self._extractor(padded, sampling_rate=SAMPLE_RATE, return_tensors="pt").input_values
            with torch.backends.cudnn.flags(enabled=False):  # cuDNN would compute in TF32
                values = self._convolutions(waveform.to(self.device))[0]
            features.append(Features(values.cpu().numpy(), len(samples)))
        return features

    def estimate_activation_count(self, seconds: float, is_compact: bool) -> int:
        return int(50 * seconds * 20 * self.config["num_hidden_layers"] * self.config["hidden_size"])

    @staticmethod
    def load_pretrained(directory: Path) -> Any:
        return load_pretrained(AutoModelForCTC, directory, optional_suffixes=(".masked_spec_embed",))

    @staticmethod
    def save_pretrained(model: Any, base_directory: Path, output_directory: Path, language: str) -> None:
        model.save_pretrained(output_directory)
        _load_processor(base_directory).save_pretrained(output_directory)

    @property
    def _gap_size(self) -> int:
        return self.config["num_conv_pos_embeddings"] // 2

    def _concatenate_frames(self, clips: Sequence[Features]) -> Tensor:
        return copy_to_device(np.concatenate([clip.values.T for clip in clips]), self.device)

    def _compute_logits(self, network: Network, batch: CtcBatch) -> Tensor:
        network, encoder = network.select_adapters(batch.block_adapters), f"{self._prefix}.encoder"
        is_pre_norm = self.config["do_stable_layer_norm"]

        def add_and_normalize(module: str, hidden: Tensor, update: Tensor) -> tuple[Tensor, Tensor]:
            """A post-norm model's residual stream is the layer norm's output, in fp32."""
            hidden, normed = network.add_and_normalize(module, hidden, update if is_pre_norm else update.float())
            return hidden if is_pre_norm else normed, normed.to(network.dtype)

        # The same sequence of layer norms serves both orders: one before each sublayer, and one at the end.
        layers = [f"{encoder}.layers.{index}" for index in range(self.config["num_hidden_layers"])]
        norms = [f"{layer}.{name}" for layer in layers for name in ("layer_norm", "final_layer_norm")]
        norms.insert(len(norms) if is_pre_norm else 0, f"{encoder}.layer_norm")
        hidden, update = self._embed(network, batch)
        for layer, attention_norm, mlp_norm in zip(layers, norms[:-1:2], norms[1::2], strict=True):
            hidden, normed = add_and_normalize(attention_norm, hidden, update)
            context = KeyValues(*network.project_keys(f"{layer}.attention", normed), batch.segments)
            head_count = self.config["num_attention_heads"]
            update = network.attend(f"{layer}.attention", normed, batch.segments, context, head_count)
            hidden, normed = add_and_normalize(mlp_norm, hidden, update)
            intermediate = network.activation(network.project(f"{layer}.feed_forward.intermediate_dense", normed))
            update = network.project(f"{layer}.feed_forward.output_dense", intermediate)
        return network.project("lm_head", add_and_normalize(norms[-1], hidden, update)[1])

    def _embed(self, network: Network, batch: CtcBatch) -> tuple[Tensor, Tensor]:
        """Return the projected features in fp32, and their positional convolution."""
        projection, features = f"{self._prefix}.feature_projection", batch.features
        if f"{projection}.layer_norm.weight" in network.weights:  # HuBERT may have none
            _, features = network.add_and_normalize(f"{projection}.layer_norm", features, torch.zeros_like(features))
        hidden = network.project(f"{projection}.projection", features.to(network.dtype))

        convolution = f"{self._prefix}.encoder.pos_conv_embed.conv"
        magnitude, direction = (network.weights[f"{convolution}.parametrizations.weight.original{i}"] for i in (0, 1))
        weight = direction * (magnitude / direction.norm(dim=(0, 1), keepdim=True))
        convolved = self._convolve(network, batch, hidden, weight, network.weights[f"{convolution}.bias"])
        return hidden.float(), get_activation(self.config["feat_extract_activation"])(convolved)


def _load_processor(directory: Path) -> Any:
    extractor = Wav2Vec2FeatureExtractor.from_pretrained(directory, local_files_only=True)
    return Wav2Vec2Processor(extractor, Wav2Vec2CTCTokenizer.from_pretrained(directory, local_files_only=True))
