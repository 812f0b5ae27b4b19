"""The transformer operations of every model family, on concatenated rows and with a pack's adapters applied."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import functional

from dyssweep.engine.attention import AttentionKernel, KeyValues, attend_padded, attend_per_sequence
from dyssweep.engine.kernels import apply_linear
from dyssweep.engine.layout import Segments


def add_and_normalize(
    hidden: Tensor, update: Tensor, weight: Tensor, bias: Tensor, epsilon: float
) -> tuple[Tensor, Tensor]:
    """Add `update` to the fp32 residual stream. Return the sum, and its layer norm in the dtype of `update`."""
    hidden = hidden + update
    return hidden, functional.layer_norm(hidden, weight.shape, weight, bias, epsilon).to(update.dtype)


class Kernels(NamedTuple):
    """The operations that have more than one implementation."""

    attend: AttentionKernel
    add_and_normalize: Callable[[Tensor, Tensor, Tensor, Tensor, float], tuple[Tensor, Tensor]] = add_and_normalize


def get_plain_kernels(device: torch.device) -> Kernels:
    """Return the kernels for `device` that use only standard torch operators."""
    return Kernels(attend_per_sequence if device.type == "cpu" else attend_padded)


@dataclass(frozen=True)
class Network:
    """A base model's weights in one dtype. Its rows fall into equal groups, and each group has its own adapter."""

    weights: Mapping[str, Tensor]
    dtype: torch.dtype
    kernels: Kernels
    activation: Callable[[Tensor], Tensor]
    epsilon: float
    updates: Mapping[str, tuple[Tensor, ...]] = field(default_factory=dict)
    """By module: A as [group, input, rank], scaled B as [group, rank, output], and for DoRA the relative change in
    each output's magnitude as [group, 1, output]."""
    dropout: float = 0.0

    def select_adapters(self, indices: Tensor | None, is_used: Callable[[str], bool] = lambda _: True) -> Self:
        """Regroup the rows, so that group `i` has the adapter `indices[i]`. None keeps the present groups.

        `indices` must be sorted where gradients are needed. Only the modules that satisfy `is_used` may then be run.
        """
        if indices is None:
            return self
        updates = {name: update for name, update in self.updates.items() if is_used(name)}
        matrices = [matrix for update in updates.values() for matrix in update]
        if not matrices:
            return replace(self, updates={})
        gathered = _GatherRows.apply(torch.cat([matrix.flatten(1) for matrix in matrices], 1), indices)
        parts = iter(gathered.split([matrix.shape[1:].numel() for matrix in matrices], 1))
        selected = {
            name: tuple(next(parts).unflatten(1, matrix.shape[1:]) for matrix in update)
            for name, update in updates.items()
        }
        return replace(self, updates=selected)

    def project(self, module: str, rows: Tensor) -> Tensor:
        """Apply the linear layer `module`, and its adapters, to [row, width]."""
        weight, bias = self.weights[f"{module}.weight"], self.weights.get(f"{module}.bias")
        output = apply_linear(rows, weight, bias)
        if module not in self.updates:
            return output
        lora_a, lora_b, *magnitude_changes = self.updates[module]
        groups = (len(lora_a), -1)
        inputs = functional.dropout(rows, self.dropout) if self.dropout else rows
        low_rank = torch.bmm(inputs.unflatten(0, groups), lora_a)
        adapted = torch.baddbmm(output.unflatten(0, groups), low_rank, lora_b)
        if magnitude_changes:
            # DoRA rescales the product without its bias, and PEFT computes that product from the dropped-out input.
            if self.dropout:
                product = torch.baddbmm(apply_linear(inputs, weight).unflatten(0, groups), low_rank, lora_b)
            else:
                product = adapted if bias is None else adapted - bias
            adapted = torch.addcmul(adapted, product, magnitude_changes[0])
        return adapted.flatten(0, 1)

    def add_and_normalize(self, module: str, hidden: Tensor, update: Tensor) -> tuple[Tensor, Tensor]:
        """Return `hidden + update`, and the layer norm `module` of that sum."""
        weight, bias = self.weights[f"{module}.weight"], self.weights[f"{module}.bias"]
        return self.kernels.add_and_normalize(hidden, update, weight, bias, self.epsilon)

    def project_keys(self, module: str, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Return the keys and values of the attention layer `module`."""
        return self.project(f"{module}.k_proj", rows), self.project(f"{module}.v_proj", rows)

    def attend(self, module: str, rows: Tensor, segments: Segments, context: KeyValues, head_count: int) -> Tensor:
        """Apply the attention layer `module`, with queries from `rows`."""
        mixed = self.kernels.attend(self.project(f"{module}.q_proj", rows), segments, context, head_count)
        return self.project(f"{module}.out_proj", mixed)


class _GatherRows(torch.autograd.Function):
    """`table[indices]` for sorted `indices`. The gradient is a segmented sum, so a NaN stays with its own adapter."""

    @staticmethod
    def forward(context: Any, table: Tensor, indices: Tensor) -> Tensor:
        context.save_for_backward(indices)
        context.row_count = len(table)
        return table.index_select(0, indices)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        [indices] = context.saved_tensors
        offsets = torch.searchsorted(indices, torch.arange(context.row_count, device=indices.device))
        rows = torch.arange(len(indices), device=indices.device)
        return functional.embedding_bag(rows, gradient.contiguous(), offsets, mode="sum"), None
