"""Matrix products by the fastest library on each device.

On x86, torch sends fp32 products and all attention to MKL. That is the faster library on Intel processors, but it
runs at under half of an AMD core's peak, which oneDNN reaches.

Every call to a private torch operator is in this module.
"""

import logging
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

logger = logging.getLogger(__name__)

_CPU_INFO = Path("/proc/cpuinfo")


@cache
def get_onednn_dtypes() -> list[torch.dtype]:
    """Return the dtypes for which oneDNN replaces MKL."""
    is_amd = _CPU_INFO.exists() and "AuthenticAMD" in _CPU_INFO.read_text()
    return probe_onednn_dtypes() if is_amd else []


def probe_onednn_dtypes() -> list[torch.dtype]:
    """Return the dtypes that the oneDNN kernels support, or none if this version of torch lacks their operators."""
    if not (torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()):
        return []
    matrix = torch.ones(2, 2, device="cpu")
    try:
        multiply_onednn(matrix, matrix)
        compute_softmax_gradient(matrix, matrix)
        supports_bf16 = torch.ops.mkldnn._is_mkldnn_bf16_supported()
    except (AttributeError, RuntimeError, TypeError) as error:
        logger.warning("Using MKL, because torch %s lacks the oneDNN operators: %s", torch.__version__, error)
        return []
    return [torch.float32, torch.bfloat16] if supports_bf16 else [torch.float32]


def has_native_cpu_bf16() -> bool:
    """Return whether the processor has AVX-512 bf16 instructions."""
    if hasattr(torch.cpu, "get_capabilities"):  # older versions of torch have only the private function
        return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return torch.cpu._is_avx512_bf16_supported()


def compute_softmax_gradient(output_gradient: Tensor, output: Tensor) -> Tensor:
    """Return the gradient of a softmax over the last dimension with respect to its input."""
    return torch._softmax_backward_data(output_gradient, output, -1, output.dtype)


def apply_linear(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Compute `rows @ weight.T + bias` for two-dimensional `rows`, with gradients."""
    if rows.is_cpu and rows.dtype == torch.float32 and rows.dtype in get_onednn_dtypes():
        return _OneDnnLinear.apply(rows, weight, bias)
    return functional.linear(rows, weight, bias)


def multiply_onednn(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Compute `rows @ weight.T + bias` on a CPU, without gradients."""
    return torch.ops.mkldnn._linear_pointwise.default(rows, weight, bias, "none", [], "")


def multiply_transposed(left: Tensor, right: Tensor) -> Tensor:
    """Compute `left.T @ right`. oneDNN copies its first operand into row order, so that is the narrower one."""
    if left.shape[1] <= right.shape[1]:
        return multiply_onednn(left.T, right.T)
    return multiply_onednn(right.T, left.T).T


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(rows if weight.requires_grad else None, weight)
        return multiply_onednn(rows, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        rows, weight = context.saved_tensors
        needs_rows, needs_weight, needs_bias = context.needs_input_grad
        return (
            multiply_onednn(gradient, weight.T) if needs_rows else None,
            multiply_transposed(gradient, rows) if needs_weight else None,
            gradient.sum(0) if needs_bias else None,
        )
