"""The GPU's fast path: flash attention, CUDA graphs and compiled code, each verified against the plain path."""

import logging
from collections.abc import Callable, Hashable, Sequence
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from dyssweep.engine.network import Kernels, add_and_normalize, get_plain_kernels

logger = logging.getLogger(__name__)


class MismatchError(Exception):
    """The fast path's result differs from the plain path's by more than rounding."""


class ExecutionMode(NamedTuple):
    flash: bool = False
    graph: bool = False
    compiled: bool = False
    fp16: bool = False
    """For decoding, which is otherwise in fp32."""

    def __str__(self) -> str:
        return "+".join(name for name, is_enabled in self._asdict().items() if is_enabled) or "plain"

    def load_kernels(self, device: torch.device) -> Kernels:
        kernels = get_plain_kernels(device)
        if self.flash:
            from dyssweep.engine.gpu.flash_attention import attend_flash

            kernels = kernels._replace(attend=attend_flash)
        return kernels._replace(add_and_normalize=_add_and_normalize_compiled) if self.compiled else kernels


PLAIN = ExecutionMode()


class FastPath:
    """Remembers which modes have passed their self-check on `device`."""

    def __init__(self, device: torch.device) -> None:
        self.is_available = device.type == "cuda"
        self._verified: set[Hashable] = set()
        self._disabled: set[ExecutionMode] = set()

    def select_mode(
        self, task: Hashable, candidates: Sequence[ExecutionMode], verify: Callable[[ExecutionMode], None]
    ) -> ExecutionMode:
        """Return the first of `candidates` that passes `verify`, or else `PLAIN`.

        Args:
            task: Identifies the computation. A mode is verified once for each task.
            candidates: The modes to try, fastest first.
            verify: Raises if a mode fails or disagrees with the plain path. Running out of memory is no verdict on
                the mode, so that error propagates.
        """
        for mode in candidates if self.is_available else ():
            if mode not in self._disabled and (task, mode) not in self._verified:
                try:
                    verify(mode)
                except torch.OutOfMemoryError:
                    raise
                except Exception as error:
                    self.disable(mode, error)
                self._verified.add((task, mode))
            if mode not in self._disabled:
                return mode
        return PLAIN

    def disable(self, mode: ExecutionMode, error: Exception) -> None:
        """Log `error`, and never select `mode` again."""
        logger.warning("The mode %s is disabled on this worker after %s", mode, repr(error), exc_info=error)
        self._disabled.add(mode)


def _add_and_normalize_compiled(
    hidden: Tensor, update: Tensor, weight: Tensor, bias: Tensor, epsilon: float
) -> tuple[Tensor, Tensor]:
    """The first layer's inputs need no gradient, which would cost another compilation, so they run eagerly."""
    if not (hidden.requires_grad and update.requires_grad):
        return add_and_normalize(hidden, update, weight, bias, epsilon)
    from torch._dynamo import maybe_mark_dynamic  # slow to import

    for rows in (hidden, update):
        maybe_mark_dynamic(rows, 0)  # one compilation for all row counts
    return _compile()(hidden, update, weight, bias, epsilon)


@cache
def _compile() -> Callable[..., tuple[Tensor, Tensor]]:
    return torch.compile(add_and_normalize, fullgraph=True)
