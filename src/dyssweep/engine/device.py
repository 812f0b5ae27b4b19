"""Device-dependent settings and operations: precision, free memory and host-to-device copies."""

from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from dyssweep.engine.kernels import has_native_cpu_bf16

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
_GPU_BATCH_SIZE = 32


def resolve_precision(precision: str, device: torch.device) -> str:
    """Resolve `auto` to bf16 where the device supports it natively, else to fp16 on CUDA and fp32 on a CPU."""
    if precision != "auto":
        return precision
    if device.type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    return "bf16" if has_native_cpu_bf16() else "fp32"


def get_inference_batch_size(device: torch.device) -> int:
    """Return the number of clips in one feature extraction or one full-window encoder pass.

    A CPU gains nothing from batching these, and with one clip at a time its rounding does not depend on which other
    clips were missing from the worker's cache.
    """
    return 1 if device.type == "cpu" else _GPU_BATCH_SIZE


def get_free_bytes(device: torch.device, share: float) -> int:
    """Return the memory that this process can still allocate on a CUDA device, within its `share` of the total."""
    free_bytes, total_bytes = torch.cuda.mem_get_info(device)
    limit = min(free_bytes + torch.cuda.memory_reserved(device), int(share * total_bytes))
    return limit - torch.cuda.memory_allocated(device)


def copy_to_device(array: NDArray[Any], device: torch.device) -> Tensor:
    """Queue a copy of `array` to `device`, without waiting for the work that is already queued there.

    A CPU gets a copy too, since MKL's rounding can depend on alignment, which only torch's allocator fixes.
    """
    tensor = torch.from_numpy(array)
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True, copy=True)
