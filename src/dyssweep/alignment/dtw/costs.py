"""The matrix of match costs between two sequences, computed in blocks of rows."""

import math
from collections.abc import Iterator
from typing import Literal, NamedTuple, get_args

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from dyssweep.alignment.dtw import distances
from dyssweep.alignment.dtw.distances import Floats, Indices, ScaledSequences
from dyssweep.common.formatting import suggest_choice
from dyssweep.errors import ConfigError

Metric = Literal["euclidean", "sqeuclidean", "cosine"]

_METRICS = get_args(Metric)
_MAX_CELLS = 400_000_000
_BLOCK_CELLS = 100_000  # fits in the CPU cache
_MAX_BLOCK_CELLS = 4_000_000
_FLOAT32_ROUNDOFF = 2.0**-24
_SHAPE_HINT = "Give a sequence of numbers, or an array with a row for each frame."


class CostBlock(NamedTuple):
    """Consecutive rows of a cost matrix.

    Attributes:
        rows: The rows' range in the matrix.
        costs: Their costs, in a buffer that the next block overwrites.
        max_error: A bound on the rounding error of any of `costs`, if they are in float32.
    """

    rows: slice
    costs: Floats
    max_error: float


class CostMatrix:
    """The cost of matching each reference frame (row) with each sample frame (column). It is never stored in full.

    Args:
        reference: Numbers, or an array of [frame, dimension].
        sample: The same, with an equal number of dimensions.
        metric: The distance between two frames.

    Attributes:
        shape: The frame counts of the reference and the sample.
        sequences: The validated frames.

    Raises:
        ConfigError: If `metric` or either sequence is invalid, or the matrix is too large.
    """

    def __init__(self, reference: ArrayLike, sample: ArrayLike, metric: Metric) -> None:
        if metric not in _METRICS:
            raise ConfigError(f"There is no metric {metric!r}. {suggest_choice(metric, _METRICS)}")
        x = _convert_to_frames(reference, "reference")
        x_scales, x_max_norm = _compute_scales(x, "reference", metric)
        y = _convert_to_frames(sample, "sample")
        y_scales, y_max_norm = _compute_scales(y, "sample", metric)
        if x.shape[1] != y.shape[1]:
            raise ConfigError(
                f"The reference's frames have {x.shape[1]} dimensions, and the sample's have {y.shape[1]}. "
                "Give both the same features, with a row for each frame."
            )
        if len(x) * len(y) > _MAX_CELLS:
            raise ConfigError(
                f"{len(x):,} by {len(y):,} frames is over the limit of {_MAX_CELLS:,} pairs. Align shorter sequences."
            )
        if x.dtype != y.dtype:
            x = x.astype(np.float64)
            y = y.astype(np.float64)
        self.shape = (len(x), len(y))
        self.sequences = ScaledSequences(x, y, x_scales, y_scales, metric == "euclidean")
        self._max_norm = max(x_max_norm, y_max_norm) or 1.0

    def iter_blocks(self) -> Iterator[CostBlock]:
        """Yield the rows in order, in float64."""
        return _iter_cost_blocks(self.sequences, np.float64, 1.0)

    def iter_approximate_blocks(self) -> Iterator[CostBlock]:
        """Yield the rows in order, in float32 and multiplied by a constant that keeps them within its range."""
        return _iter_cost_blocks(self.sequences, np.float32, 1 / self._max_norm)

    def subsample(self, max_size: int) -> tuple[Floats, tuple[int, int]]:
        """Return the float32 costs of at most `max_size` evenly spaced rows and columns, and the stride of each."""
        row_stride = math.ceil(self.shape[0] / max_size)
        column_stride = math.ceil(self.shape[1] / max_size)
        sequences = self.sequences._replace(
            x=self.sequences.x[::row_stride].copy(),
            y=self.sequences.y[::column_stride].copy(),
            x_scales=self.sequences.x_scales[::row_stride].copy(),
            y_scales=self.sequences.y_scales[::column_stride].copy(),
        )
        [block] = _iter_cost_blocks(sequences, np.float32, 1.0, block_cells=max_size * max_size)
        return block.costs, (row_stride, column_stride)

    def compute_path_costs(self, path: Indices) -> Floats:
        """Return the exact cost of each `(row, column)` pair in `path`."""
        return distances.compute_path_costs(self.sequences, path)


def _iter_cost_blocks(
    sequences: ScaledSequences, dtype: DTypeLike, factor: float, block_cells: int = _BLOCK_CELLS
) -> Iterator[CostBlock]:
    """Compute the costs by matrix multiplication, from frames that are centred and multiplied by `factor`."""
    x = np.empty(sequences.x.shape, dtype)
    y = np.empty(sequences.y.shape, dtype)
    x_squared_norms = np.empty(len(x), dtype)
    y_squared_norms = np.empty(len(y), dtype)
    max_norm_sum = distances.center_frames(sequences, factor, x, y, x_squared_norms, y_squared_norms)
    # Several times the largest float32 error that a squared distance has in practice.
    squared_error = _FLOAT32_ROUNDOFF * (4 + math.sqrt(sequences.x.shape[1])) * max_norm_sum + 1e-30

    # Each product reads all of `y`, so high-dimensional frames need more rows per block to amortise that.
    block_cells = max(block_cells, min(y.size, _MAX_BLOCK_CELLS))
    rows_per_block = max(block_cells // len(y), 1)
    buffer = np.empty((min(rows_per_block, len(x)), len(y)), dtype)
    for start in range(0, len(x), rows_per_block):
        rows = slice(start, min(start + rows_per_block, len(x)))
        costs = np.matmul(x[rows], y.T, out=buffer[: rows.stop - start])
        distances.convert_products_to_costs(costs, x_squared_norms[rows], y_squared_norms, sequences.take_root)
        max_error = squared_error
        if sequences.take_root:  # the square root amplifies the error of the smallest distance most
            max_error /= max(float(costs.min()), math.sqrt(squared_error))
        yield CostBlock(rows, costs, max_error)


def _convert_to_frames(sequence: ArrayLike, name: str) -> Floats:
    """Return `sequence` as a writable, contiguous [frame, dimension] array of float32 or float64."""
    try:
        frames = np.asarray(sequence)
        dtype = np.float32 if frames.dtype == np.float32 else np.float64
        frames = frames.astype(dtype, order="C", casting="same_kind", copy=not frames.flags.writeable)
    except (TypeError, ValueError):
        raise ConfigError(f"The {name} is not an array of real numbers. {_SHAPE_HINT}") from None
    if not frames.size:
        raise ConfigError(f"The {name} is empty, with the shape {frames.shape}. {_SHAPE_HINT}")
    if frames.ndim not in (1, 2):
        raise ConfigError(f"The {name} has the shape {frames.shape}. {_SHAPE_HINT}")
    return frames.reshape(len(frames), -1)


def _compute_scales(frames: Floats, name: str, metric: Metric) -> tuple[Floats, float]:
    """Validate `frames` for `metric`, and return each frame's scale factor and a bound on the scaled norms."""
    is_cosine = metric == "cosine"
    if is_cosine and frames.shape[1] == 1:
        raise ConfigError("The cosine distance needs frames of two or more dimensions. Use the metric 'euclidean'.")
    scales, max_norm, invalid_index = distances.compute_frame_scales(frames, is_cosine)
    if invalid_index < 0:
        return scales, max_norm
    if frames[invalid_index].any():
        raise ConfigError(f"Frame {invalid_index} of the {name} is NaN, infinite or too large. Correct or remove it.")
    raise ConfigError(
        f"Frame {invalid_index} of the {name} is 0, so its cosine distance is undefined. Use the metric 'euclidean'."
    )
