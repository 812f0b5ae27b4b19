"""One adapter's configuration and weights, in PEFT's file format."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import safetensors.torch
import torch
from torch import Tensor

from dyssweep.errors import ModelError

CONFIG_FILE = "adapter_config.json"
WEIGHTS_FILE = "adapter_model.safetensors"
LORA_A, LORA_B, MAGNITUDE = ".lora_A.weight", ".lora_B.weight", ".lora_magnitude_vector"
_FILE_PREFIX = "base_model.model."
_NO_TARGET_MODULES = "dummy-target-modules"  # PEFT's marker for an adapter without LoRA layers
Weights = dict[str, Tensor]
PeftConfig = Mapping[str, Any]
"""The arguments of `peft.LoraConfig`."""


@dataclass(frozen=True, kw_only=True)
class AdapterSpec:
    """The sweep file's `adapter` settings that apply during training, independent of the model family."""

    method: str
    part: str
    rank: int
    alpha: float
    dropout: float
    targets: Sequence[str]

    def create_config(self, *, encoder_modules: Sequence[str], excluded_pattern: str | None = None) -> PeftConfig:
        """Create the PEFT configuration.

        Args:
            encoder_modules: The modules that `method="full"` trains.
            excluded_pattern: A regular expression for the modules that get no LoRA layer.
        """
        if self.method == "full":
            return {"peft_type": "LORA", "target_modules": _NO_TARGET_MODULES, "modules_to_save": list(encoder_modules)}
        return {
            "peft_type": "LORA",
            "r": self.rank,
            "lora_alpha": self.alpha,
            "lora_dropout": self.dropout,
            "target_modules": sorted(self.targets),
            "exclude_modules": excluded_pattern,
            "use_rslora": self.method == "rslora",
            "use_dora": self.method == "dora",
        }


@dataclass(frozen=True)
class Adapter:
    """One adapter's configuration and weights."""

    config: PeftConfig
    weights: Weights
    """In fp32, by their names within the base model."""

    @classmethod
    def create(cls, config: PeftConfig, base_weights: Weights, seed: int) -> Self:
        """Create an adapter that leaves the model unchanged. `lora_A` is drawn from PEFT's default distribution."""
        generator = torch.Generator().manual_seed(seed)
        weights = {}
        for name, shape in _get_shapes(config, base_weights).items():
            if name.endswith(LORA_A):
                weights[name] = torch.empty(shape).uniform_(-(shape[1] ** -0.5), shape[1] ** -0.5, generator=generator)
            elif name.endswith(LORA_B):
                weights[name] = torch.zeros(shape)
            elif name.endswith(MAGNITUDE):
                weights[name] = base_weights[f"{name.removesuffix(MAGNITUDE)}.weight"].norm(dim=1).cpu()
            else:
                weights[name] = base_weights[name].cpu()
        return cls(config, weights)

    @classmethod
    def from_files(cls, files: Mapping[str, bytes]) -> Self:
        weights = safetensors.torch.load(files[WEIGHTS_FILE])
        config = json.loads(files[CONFIG_FILE])
        return cls(config, {name.removeprefix(_FILE_PREFIX): weight.float() for name, weight in weights.items()})

    def to_files(self) -> dict[str, bytes]:
        config = json.dumps({**self.config, "inference_mode": True}, indent=2, sort_keys=True)
        weights = {_FILE_PREFIX + name: weight for name, weight in self.weights.items()}
        return {CONFIG_FILE: config.encode(), WEIGHTS_FILE: safetensors.torch.save(weights, metadata={"format": "pt"})}

    def scale_update(self, strength: float, base_weights: Weights) -> Self:
        """Interpolate between the base model, at `strength` 0, and this adapter, at 1. `lora_A` is unchanged."""
        neutral = self.create(self.config, base_weights, seed=0).weights
        weights = {
            name: weight if name.endswith(LORA_A) else neutral[name].lerp(weight, strength)
            for name, weight in self.weights.items()
        }
        return replace(self, weights=weights)

    def validate(self, base_weights: Weights) -> None:
        """Raise `ModelError` unless the weights are exactly those that `config` implies for this base model."""
        shapes = {name: tuple(weight.shape) for name, weight in self.weights.items()}
        if self.config.get("alpha_pattern") or shapes != _get_shapes(self.config, base_weights):
            raise ModelError("The adapter's weights do not fit its configuration and base model. Export it again.")


def get_lora_scale(config: PeftConfig) -> float:
    """Return the factor on the LoRA update: alpha / rank, or alpha / sqrt(rank) for rsLoRA."""
    return config["lora_alpha"] / (math.sqrt(config["r"]) if config.get("use_rslora") else config["r"])


def is_full_tuning(config: PeftConfig) -> bool:
    """Return whether `config` trains whole modules instead of LoRA layers."""
    return bool(config.get("modules_to_save"))


def _get_shapes(config: PeftConfig, base_weights: Weights) -> dict[str, tuple[int, ...]]:
    """Return the shape of each of the adapter's weights."""
    if is_full_tuning(config):
        infixes = [f".{module}." for module in config["modules_to_save"]]
        return {
            name: tuple(weight.shape)
            for name, weight in base_weights.items()
            if any(infix in name for infix in infixes)
        }
    suffixes = tuple(f".{target}.weight" for target in config["target_modules"])
    shapes: dict[str, tuple[int, ...]] = {}
    for name in sorted(base_weights):
        module = name.removesuffix(".weight")
        if name.endswith(suffixes) and not re.fullmatch(config.get("exclude_modules") or "", module):
            output_size, input_size = base_weights[name].shape
            shapes[module + LORA_A] = (config["r"], input_size)
            shapes[module + LORA_B] = (output_size, config["r"])
            if config.get("use_dora"):
                shapes[module + MAGNITUDE] = (output_size,)
    return shapes
