"""The comparison of a training mode's losses and gradients with the plain path's."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dyssweep.engine.attention import AttentionKernel, KeyValues, PaddingKeys, attend_padded
from dyssweep.engine.base import Example, StepExamples
from dyssweep.engine.gpu.cuda_graphs import GradientFunction
from dyssweep.engine.gpu.fast_path import PLAIN, ExecutionMode, MismatchError
from dyssweep.engine.layout import Segments

TOLERANCES = {torch.float32: 0.005, torch.float16: 0.05, torch.bfloat16: 0.2}
"""The limit on a gradient's relative error. A loss may differ by a quarter of this, and attention by a tenth."""
_PARAMETER_NOISE = 1e-3
_LOSS_SCALE = 16.0  # low enough that fp16 does not overflow, which would leave nothing to compare


def verify_training_mode(
    mode: ExecutionMode,
    create_gradient_function: Callable[[ExecutionMode], GradientFunction],
    collate: Callable[[StepExamples], Any],
    parameters: Tensor,
    examples: StepExamples,
    dtype: torch.dtype,
) -> None:
    """Raise `MismatchError` unless `mode` on the whole pack agrees with the plain path on single adapters.

    The first and the last adapter are compared, on two batches. These have the same shapes, so the second replays the
    first one's graph, and they differ in their inputs and parameters.

    Args:
        mode: The mode to verify.
        create_gradient_function: Creates a mode's function, without dropout.
        collate: Puts a step's examples on the device.
        parameters: The pack's parameters. Copies are perturbed, since half of the gradients are zero while `lora_B` is.
        examples: The first batch, from which the second is derived.
        dtype: The training precision.
    """
    generator = torch.Generator(parameters.device).manual_seed(0)
    scales = torch.full([len(parameters)], _LOSS_SCALE, device=parameters.device)
    probes = [examples, [list(map(_reverse_example, batch[::-1])) for batch in examples]]
    perturbed = [
        parameters + _PARAMETER_NOISE * torch.randn(parameters.shape, generator=generator, device=parameters.device)
        for _ in probes
    ]
    rows = [slice(index, index + 1) for index in {0, len(examples) - 1}]
    # The plain path runs first, since it could not use the memory that a graph holds.
    compute_plain = create_gradient_function(PLAIN)
    expected = [
        [compute_plain(values[row], scales[row], collate(probe[row])) for row in rows]
        for probe, values in zip(probes, perturbed, strict=True)
    ]
    if mode.graph:  # compile and load the kernels before any capture
        create_gradient_function(mode._replace(graph=False))(parameters, scales, collate(examples))
    compute_fast = create_gradient_function(mode)
    for probe, values, references in zip(probes, perturbed, expected, strict=True):
        losses, gradients = compute_fast(values, scales, collate(probe))
        for row, (expected_loss, expected_gradient) in zip(rows, references, strict=True):
            loss_error = float((losses[row] - expected_loss).abs() / expected_loss.clamp(min=1))
            gradient_error = _compute_relative_error(gradients[row], expected_gradient)
            if not (loss_error <= TOLERANCES[dtype] / 4 and gradient_error <= TOLERANCES[dtype]):
                raise MismatchError(f"the loss differs by {loss_error:.2%} and the gradient by {gradient_error:.2%}")


def verify_attention(
    kernel: AttentionKernel, head_count: int, width: int, dtype: torch.dtype, device: torch.device
) -> None:
    """Raise `MismatchError` unless `kernel` agrees with the plain fp32 kernel on random rows, output and gradients.

    Rounding accumulates over a whole model, so a single call allows a much tighter tolerance.
    """
    generator = torch.Generator(device).manual_seed(0)
    segments = Segments.create_strided(3, 200, device, torch.tensor([200, 9, 77], device=device))
    padding_segments = Segments.create_strided(3, 136, device)
    bias = torch.randint(4, (3, 136), generator=generator, device=device).log()
    row_counts = [segments.row_count] * 4 + [padding_segments.row_count] * 2
    rows = [torch.randn(count, width, generator=generator, device=device).to(dtype) for count in row_counts]

    def compute_results(attend: AttentionKernel, dtype: torch.dtype, is_causal: bool) -> list[Tensor]:
        upstream, *inputs = (tensor.to(dtype, copy=True).requires_grad_() for tensor in rows[: 4 if is_causal else 6])
        padding = None if is_causal else PaddingKeys(inputs[3], inputs[4], padding_segments, bias)
        output = attend(inputs[0], segments, KeyValues(inputs[1], inputs[2], segments, padding, is_causal), head_count)
        return [output.detach(), *torch.autograd.grad(output, inputs, upstream)]

    for is_causal in (False, True):
        actual = compute_results(kernel, dtype, is_causal)
        expected = compute_results(attend_padded, torch.float32, is_causal)
        for error in map(_compute_relative_error, actual, expected):
            if not error <= TOLERANCES[dtype] / 10:
                raise MismatchError(f"attention or one of its gradients differs by {error:.2%}")


def _compute_relative_error(actual: Tensor, expected: Tensor) -> float:
    return float((actual - expected).norm() / expected.norm())


def _reverse_example(example: Example) -> Example:
    """Reverse the speech in time, and the order of the tokens."""
    values = example.features.values
    reversed_values = np.concatenate([values[:, -2::-1], values[:, -1:]], 1)  # the last frame is Whisper's padding
    return example._replace(features=replace(example.features, values=reversed_values), tokens=example.tokens[::-1])
