"""A pack: adapters of one configuration, whose weights are the rows of one [adapter, parameter] tensor."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from dyssweep.engine.adapter import (
    LORA_A,
    LORA_B,
    MAGNITUDE,
    Adapter,
    PeftConfig,
    Weights,
    get_lora_scale,
    is_full_tuning,
)
from dyssweep.engine.network import Network

_MIN_BLOCK_SIZE = 64


def supports_packing(config: PeftConfig) -> bool:
    """Full tuning has no frozen weights to share, and dropout draws from one generator for the whole batch."""
    return not (is_full_tuning(config) or config.get("lora_dropout"))


class AdapterPack:
    """Holds `adapters` on the device of `base_weights`, which are the base model's weights in fp32."""

    def __init__(self, adapters: Sequence[Adapter], base_weights: Weights) -> None:
        self.config = adapters[0].config
        if len(adapters) > 1 and not supports_packing(self.config):
            raise ValueError("Adapters with full tuning or dropout must be in packs of one.")
        for adapter in adapters:
            adapter.validate(base_weights)
        self._base_weights = base_weights
        self._shapes = {name: _transpose(name, weight).shape for name, weight in sorted(adapters[0].weights.items())}
        device = next(iter(base_weights.values())).device
        rows = [
            torch.cat([_transpose(name, adapter.weights[name]).flatten() for name in self._shapes]).to(device)
            for adapter in adapters
        ]
        self.parameters = torch.stack(rows)
        if not is_full_tuning(self.config):
            scale = get_lora_scale(self.config)
            scales = [
                torch.full([shape.numel()], scale if name.endswith(LORA_B) else 1.0)
                for name, shape in self._shapes.items()
            ]
            self._scales = torch.cat(scales).to(device)

    def __len__(self) -> int:
        return len(self.parameters)

    @property
    def block_size(self) -> int:
        """Rows that share one copy of an adapter's matrices. It keeps the copies smaller than the activations."""
        return max(_MIN_BLOCK_SIZE, 4 * self.config.get("r", 0))

    def get_adapter(self, index: int) -> Adapter:
        """Return a copy, on the CPU, of the adapter in row `index`."""
        weights = self._split(self.parameters[index : index + 1].cpu())
        copies = {
            name: _transpose(name, weight[0]).clone(memory_format=torch.contiguous_format)
            for name, weight in weights.items()
        }
        return Adapter(self.config, copies)

    def bind(self, network: Network, parameters: Tensor) -> Network:
        """Return `network` with one group of rows for each row of `parameters`, differentiable in `parameters`."""
        if is_full_tuning(self.config):
            tuned = {
                name: weight[0].to(network.weights[name].dtype) for name, weight in self._split(parameters).items()
            }
            return replace(network, weights={**network.weights, **tuned})
        scaled = parameters * self._scales
        matrices = self._split(scaled.to(network.dtype))
        modules = [name.removesuffix(LORA_A) for name in matrices if name.endswith(LORA_A)]
        updates: dict[str, tuple[Tensor, ...]] = {
            module: (matrices[module + LORA_A], matrices[module + LORA_B]) for module in modules
        }
        if self.config.get("use_dora"):
            fp32_weights = self._split(scaled)
            for module in modules:
                updates[module] += (self._compute_magnitude_change(module, fp32_weights).to(network.dtype),)
        return replace(network, updates=updates)

    def _split(self, parameters: Tensor) -> Weights:
        parts = parameters.split([shape.numel() for shape in self._shapes.values()], 1)
        return {name: part.unflatten(1, shape) for (name, shape), part in zip(self._shapes.items(), parts, strict=True)}

    def _compute_magnitude_change(self, module: str, weights: Weights) -> Tensor:
        """Return DoRA's `m / |W + BA| - 1`, with the norm as a constant and without forming `BA`."""
        base = self._base_weights[f"{module}.weight"]
        lora_a, lora_b = weights[module + LORA_A].detach(), weights[module + LORA_B].detach()
        cross_terms = (2 * lora_a.mT @ base.T + lora_a.mT @ lora_a @ lora_b) * lora_b
        norms = (base.norm(dim=1).square() + cross_terms.sum(1)).sqrt()
        return (weights[module + MAGNITUDE] / norms - 1)[:, None]


def _transpose(name: str, weight: Tensor) -> Tensor:
    """Convert between PEFT's layout and the pack's, in which the gradients of LoRA's products are contiguous."""
    return weight.T if name.endswith((LORA_A, LORA_B)) else weight
