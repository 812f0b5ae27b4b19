"""The offsets and lengths of the sequences in a batch whose rows are concatenated."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Indices = NDArray[np.int64]
TILE_SIZE = 64
_CAPACITY_BITS = 5
"""Significant bits in a static capacity: consecutive capacities differ by 3 to 6%."""


@dataclass(frozen=True)
class Segments:
    """Sequence `i` occupies `lengths[i]` rows from `starts[i]`. Rows outside every segment are unused."""

    starts: Tensor
    lengths: Tensor
    row_count: int
    max_length: int
    """An upper bound on `lengths`."""
    is_strided: bool = False
    """Whether `starts[i]` is `i * max_length`."""

    @classmethod
    def create_strided(cls, count: int, stride: int, device: torch.device, lengths: Tensor | None = None) -> Self:
        """Create `count` segments, `stride` rows apart. `lengths` defaults to `stride`."""
        starts = torch.arange(count, device=device) * stride
        lengths = torch.full_like(starts, stride) if lengths is None else lengths
        return cls(starts, lengths, count * stride, stride, is_strided=True)

    @cached_property
    def is_used(self) -> Tensor:
        """[sequence, position]: whether the position is within the sequence, when padded to `max_length`."""
        return torch.arange(self.max_length, device=self.starts.device) < self.lengths[:, None]

    @cached_property
    def source_rows(self) -> Tensor:
        """The row of each padded position. Padding repeats its sequence's first row, so a NaN stays in its sequence."""
        return (
            self.starts[:, None] + torch.arange(self.max_length, device=self.starts.device) * self.is_used
        ).flatten()

    @cached_property
    def target_rows(self) -> Tensor:
        """Like `source_rows`, but padding maps to the extra row `row_count`."""
        return torch.where(self.is_used.flatten(), self.source_rows, self.row_count)

    @cached_property
    def tiles(self) -> Tensor:
        """The sequence and first position of each tile of `TILE_SIZE` rows, as [tile, 2].

        The tile count depends on the shapes alone. Surplus tiles start past the end of the last sequence.
        """
        counts = (self.lengths + (TILE_SIZE - 1)) // TILE_SIZE
        ends = counts.cumsum(0)
        indices = torch.arange(self.row_count // TILE_SIZE + len(counts), device=counts.device)
        sequences = torch.searchsorted(ends, indices, right=True).clamp(max=len(counts) - 1)
        return torch.stack([sequences, (indices - (ends - counts)[sequences]) * TILE_SIZE], 1)


class RowLayout(NamedTuple):
    """The host's plan for one step's rows."""

    starts: Indices
    lengths: Indices
    row_count: int
    block_adapters: Indices | None = None
    """The adapter of each block of rows. None if the adapters have equal shares of the rows."""

    def get_rows(self) -> tuple[Indices, Indices]:
        """Return the row index, and the position within its sequence, of each used row."""
        positions = np.arange(self.lengths.sum()) - np.repeat(self.lengths.cumsum() - self.lengths, self.lengths)
        return np.repeat(self.starts, self.lengths) + positions, positions


def round_up(value: int, multiple: int) -> int:
    """Return the smallest multiple of `multiple` that is at least `value`."""
    return (value + multiple - 1) // multiple * multiple


def plan_blocks(lengths: Sequence[Sequence[int]], block_size: int, is_static: bool) -> RowLayout:
    """Concatenate all sequences, with each adapter's rows rounded up to whole blocks.

    Args:
        lengths: Sequence lengths, as [adapter, sequence].
        block_size: Rows in a block. A single adapter needs no blocks, so its rows are rounded only if `is_static`.
        is_static: Whether to round the block count up to one of a few capacities, so that shapes recur.
    """
    table = np.array(lengths, np.int64)
    block_size = block_size if is_static or len(table) > 1 else 1
    block_counts = (table.sum(1) + block_size - 1) // block_size
    starts = _get_starts(table, (block_counts.cumsum() - block_counts) * block_size)
    if is_static:
        total = int(block_counts.sum())
        block_counts[-1] += round_up(total, 1 << max(0, total.bit_length() - _CAPACITY_BITS)) - total
    block_adapters = np.repeat(np.arange(len(table)), block_counts) if len(table) > 1 else None
    return RowLayout(starts, table.flatten(), int(block_counts.sum()) * block_size, block_adapters)


def plan_equal_shares(lengths: Sequence[Sequence[int]], multiple: int) -> RowLayout:
    """Concatenate each adapter's sequences, given as [adapter, sequence], in equal shares of `multiple` rows."""
    table = np.array(lengths, np.int64)
    share = round_up(int(table.sum(1).max()), multiple)
    return RowLayout(_get_starts(table, np.arange(len(table)) * share), table.flatten(), len(table) * share)


def _get_starts(lengths: Indices, adapter_starts: Indices) -> Indices:
    return (adapter_starts[:, None] + lengths.cumsum(1) - lengths).flatten()
