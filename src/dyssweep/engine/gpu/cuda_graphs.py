"""Replay of a training step's forward and backward passes as CUDA graphs."""

from collections.abc import Callable, Hashable
from functools import cache
from typing import Any

import torch
from torch import Tensor

GradientFunction = Callable[[Tensor, Tensor, Any], tuple[Tensor, Tensor]]
"""Maps parameters, loss scales and a batch to each adapter's loss and gradient."""


class GraphedGradients:
    """A `GradientFunction` that captures `function` once for each set of shapes, and then replays it.

    `function` must have run eagerly before, and may depend only on the tensors that it is given. The returned tensors
    are overwritten by the next call.
    """

    def __init__(self, function: GradientFunction) -> None:
        self._function = function
        self._buffers: dict[Hashable, Tensor] = {}
        self._graphs: dict[Hashable, torch.cuda.CUDAGraph] = {}
        self._max_row_count = 0

    def __call__(self, parameters: Tensor, loss_scales: Tensor, batch: Any) -> tuple[Tensor, Tensor]:
        self._reserve_pool(batch.row_count)
        tensors = {name: value for name, value in batch._asdict().items() if isinstance(value, Tensor)}
        inputs = (
            self._copy_input("parameters", parameters),
            self._copy_input("loss_scales", loss_scales),
            batch._replace(**{name: self._copy_input(name, tensor) for name, tensor in tensors.items()}),
        )
        losses, gradients = self._get_buffer("losses", loss_scales), self._get_buffer("gradients", parameters)
        shapes = tuple((name, tensor.shape) for name, tensor in tensors.items())
        if shapes not in self._graphs:
            function = self._function

            def run() -> None:
                for buffer, output in zip((losses, gradients), function(*inputs), strict=True):
                    buffer.copy_(output)

            self._graphs[shapes] = self._capture(run)
        self._graphs[shapes].replay()
        return losses, gradients

    def _reserve_pool(self, row_count: int) -> None:
        """Start a new memory pool at each new maximum, since a pool cannot reuse its blocks for larger tensors."""
        if row_count > self._max_row_count:
            torch.cuda.synchronize()
            self._graphs.clear()
            torch.cuda.empty_cache()
            self._pool, self._max_row_count = torch.cuda.graph_pool_handle(), row_count

    def _capture(self, run: Callable[[], None]) -> torch.cuda.CUDAGraph:
        """Unlike `torch.cuda.graph`, this does not wait for the device, which meanwhile runs the earlier steps."""
        graph, stream = torch.cuda.CUDAGraph(), _get_capture_stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            graph.capture_begin(self._pool, capture_error_mode="thread_local")
            try:
                run()
            finally:
                graph.capture_end()
        torch.cuda.current_stream().wait_stream(stream)
        return graph

    def _copy_input(self, name: str, tensor: Tensor) -> Tensor:
        return self._get_buffer(name, tensor).copy_(tensor)

    def _get_buffer(self, name: str, template: Tensor) -> Tensor:
        """Return the static tensor that all graphs use for this name and shape."""
        key = (name, template.shape)
        if key not in self._buffers:
            self._buffers[key] = torch.empty_like(template)
        return self._buffers[key]


@cache
def _get_capture_stream() -> torch.cuda.Stream:
    """cuBLAS keeps a workspace for each stream that it has run on, so all captures share one."""
    return torch.cuda.Stream()
