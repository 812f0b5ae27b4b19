"""Checking that torch computes correctly on a GPU, before any model is loaded onto it.

`torch.cuda.is_available()` is not enough. It is true for a card that torch's build has no kernels for, and with a
mismatched cuDNN, where the first convolution fails.
"""

import os
import subprocess
import sys
from collections.abc import Callable, Sequence
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional

from dyssweep.engine.gpu.detection import Gpu, list_gpus
from dyssweep.errors import DependencyError

_MAX_RELATIVE_ERROR = 0.02  # fp16 and TF32 round to about 0.001
_SUBPROCESS_TIMEOUT_SECONDS = 300
_INPUT_SHAPES: dict[str, list[tuple[int, ...]]] = {
    "matmul": [(64, 128), (128, 64)],
    "conv1d": [(2, 80, 100), (64, 80, 3)],
    "scaled_dot_product_attention": [(2, 2, 64, 64)] * 3,
}


def list_cuda_gpus(advice: str) -> list[Gpu]:
    """Return the cards that CUDA selects, without allocating GPU memory. nvidia-smi may number them differently.

    Raises:
        DependencyError: If CUDA does not initialise. See `check_device` for `advice`, and for the full check.
    """
    try:
        torch.cuda.init()
        cards = [torch.cuda.get_device_properties(index) for index in range(torch.cuda.device_count())]
    except Exception as error:
        raise _create_device_error(_format_cause(error), advice) from None
    return [Gpu(card.name, card.total_memory) for card in cards]


@cache
def check_device(device: str, advice: str) -> None:
    """Compare a matrix product, a convolution and attention on `device`, and their gradients, with the CPU's.

    Args:
        device: A torch device's name.
        advice: How the user selects the CPU instead, as a phrase for the error message.

    Raises:
        DependencyError: If an operation fails or gives a wrong result. The message names the card and its driver.
    """
    cause = _find_failure(device)
    if cause:
        raise _create_device_error(cause, advice)


@cache
def check_device_in_subprocess(device: str, advice: str) -> None:
    """Run `check_device` in another process, to also report a library that aborts and a card that hangs."""
    command = [sys.executable, "-P", "-m", __name__, device]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    try:
        process = subprocess.run(
            command, env=environment, capture_output=True, errors="replace", timeout=_SUBPROCESS_TIMEOUT_SECONDS
        )
    except subprocess.TimeoutExpired:
        raise _create_device_error(f"the check timed out after {_SUBPROCESS_TIMEOUT_SECONDS} s", advice) from None
    if process.returncode:
        last_line = (process.stderr.strip() or process.stdout.strip()).rpartition("\n")[2].rstrip(".")
        if process.returncode != 1:
            last_line = f"the check crashed with exit status {process.returncode}: {last_line or 'no output'}"
        raise _create_device_error(last_line, advice)


def _find_failure(device: str) -> str | None:
    """Return how the first failing operation fails on `device`, or None if all pass."""
    generator = torch.Generator().manual_seed(0)
    for name, shapes in _INPUT_SHAPES.items():
        operation = getattr(torch if name == "matmul" else functional, name)
        inputs = [torch.randn(shape, generator=generator) for shape in shapes]
        expected_values = _run_forward_and_backward(operation, inputs, "cpu", torch.float64)
        for dtype in (torch.float32, torch.float16):
            try:
                actual_values = _run_forward_and_backward(operation, inputs, device, dtype)
            except Exception as error:
                return f"{name} failed: {_format_cause(error)}"
            for actual, expected in zip(actual_values, expected_values, strict=True):
                relative_error = float((actual - expected).norm() / expected.norm())
                if not relative_error <= _MAX_RELATIVE_ERROR:
                    return f"{name} in {dtype} differs from the CPU's result by {relative_error:.0%}"
    return None


@torch.inference_mode(False)  # which also enables gradients
def _run_forward_and_backward(
    operation: Callable[..., Tensor], inputs: Sequence[Tensor], device: str, dtype: torch.dtype
) -> list[Tensor]:
    """Return the output and the gradient of each input, in fp64 on the CPU."""
    leaves = [value.to(device, dtype, copy=True).requires_grad_() for value in inputs]
    output = operation(*leaves)
    gradients = torch.autograd.grad(output, leaves, output.detach())
    return [value.detach().cpu().double() for value in (output, *gradients)]


def _format_cause(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__


def _create_device_error(cause: str, advice: str) -> DependencyError:
    cards = ", ".join(sorted({f"{gpu.name} (driver {gpu.driver})" for gpu in list_gpus()}))
    build = f"CUDA {torch.version.cuda}" if torch.version.cuda else "no CUDA"
    fix = "Install a driver and a build of torch that support this card and each other"
    if os.environ.get("LD_LIBRARY_PATH"):
        fix += ", and remove any CUDA toolkit from LD_LIBRARY_PATH"
    return DependencyError(
        f"torch {torch.__version__} ({build}) cannot compute on the {cards or 'GPU, which nvidia-smi does not list'}: "
        f"{cause}. {fix}. To use the CPU, {advice}."
    )


if __name__ == "__main__":
    sys.exit(_find_failure(sys.argv[1]))
