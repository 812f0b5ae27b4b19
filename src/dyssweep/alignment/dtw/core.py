"""The entry points for DTW and Drop-DTW."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from dyssweep.alignment.dtw import drop_kernels, kernels
from dyssweep.alignment.dtw.costs import CostMatrix, Metric
from dyssweep.alignment.dtw.distances import Floats, Indices
from dyssweep.common.formatting import format_short_repr
from dyssweep.errors import ConfigError


@dataclass(frozen=True)
class DtwResult:
    """An optimal warping path.

    Attributes:
        path: The matched frames in order, as rows of the reference's index and the sample's.
        cost: The total cost of the matches and of any drops.
        shape: The frame counts of the reference and the sample.
    """

    path: Indices
    cost: float
    shape: tuple[int, int]

    __repr__ = format_short_repr

    @property
    def dropped_reference(self) -> Indices:
        """The indices of the reference's unmatched frames."""
        return np.setdiff1d(np.arange(self.shape[0]), self.path[:, 0])

    @property
    def dropped_sample(self) -> Indices:
        """The indices of the sample's unmatched frames."""
        return np.setdiff1d(np.arange(self.shape[1]), self.path[:, 1])


def dtw(reference: ArrayLike, sample: ArrayLike, *, metric: Metric = "euclidean") -> DtwResult:
    """Find the minimum-cost monotonic path that matches every frame of two sequences.

    Args:
        reference: A sequence of numbers, or an array with a row for each frame.
        sample: A sequence with the same number of dimensions per frame.
        metric: The cost of matching two frames: `euclidean`, `sqeuclidean` or `cosine`.

    Raises:
        ConfigError: If an argument is invalid, or there are over 400 million pairs of frames.
    """
    return solve_dtw(CostMatrix(reference, sample, metric))


def drop_dtw(
    reference: ArrayLike,
    sample: ArrayLike,
    *,
    sample_price: ArrayLike,
    reference_price: ArrayLike = np.inf,
    opening_price: float = 0.0,
    metric: Metric = "euclidean",
) -> DtwResult:
    """Find the minimum-cost monotonic path that either matches or drops each frame of two sequences.

    Args:
        reference: A sequence of numbers, or an array with a row for each frame.
        sample: A sequence with the same number of dimensions per frame.
        sample_price: The cost of dropping a frame of the sample: one number, or one for each frame. A frame whose
            cost is infinite is always matched.
        reference_price: The same for the reference. By default none of its frames is dropped.
        opening_price: The additional cost of each contiguous span of dropped frames.
        metric: The cost of matching two frames: `euclidean`, `sqeuclidean` or `cosine`.

    Raises:
        ConfigError: If an argument is invalid, or there are over 400 million pairs of frames.
    """
    return solve_drop_dtw(CostMatrix(reference, sample, metric), reference_price, sample_price, opening_price)


def solve_dtw(cost_matrix: CostMatrix) -> DtwResult:
    """Run `dtw` on an existing `cost_matrix`."""
    column_count = cost_matrix.shape[1]
    backpointers = np.empty(cost_matrix.shape, np.uint8)
    totals = np.full(column_count + 1, np.inf)
    totals[0] = 0
    max_error = 0.0
    for block in cost_matrix.iter_approximate_blocks():
        max_error = max(max_error, block.max_error)
        # Each of two competing paths can be wrong by `max_error` in every one of its cells.
        max_path_length = block.rows.stop + column_count
        kernels.accumulate_block(block.costs, 2 * max_error * max_path_length, totals, backpointers[block.rows])
    path, cost = kernels.find_exact_path(backpointers, cost_matrix.sequences)
    return DtwResult(path, cost, cost_matrix.shape)


def solve_drop_dtw(
    cost_matrix: CostMatrix, reference_price: ArrayLike, sample_price: ArrayLike, opening_price: float
) -> DtwResult:
    """Run `drop_dtw`, which documents the prices, on an existing `cost_matrix`."""
    row_count, column_count = cost_matrix.shape
    row_drop_costs = _broadcast_drop_costs(reference_price, row_count, "reference_price")
    column_drop_costs = _broadcast_drop_costs(sample_price, column_count, "sample_price")
    [opening_cost] = _broadcast_drop_costs(opening_price, 1, "opening_price")

    backpointers = np.empty(cost_matrix.shape, np.uint8)
    totals = np.full((column_count + 1, drop_kernels.STATE_COUNT), np.inf)
    totals[0, drop_kernels.MATCHED] = 0
    totals[1:, drop_kernels.COLUMN_DROPPED] = opening_cost + column_drop_costs.cumsum()
    for rows, costs, _ in cost_matrix.iter_blocks():
        drop_kernels.accumulate_block(
            costs, row_drop_costs[rows], column_drop_costs, opening_cost, totals, backpointers[rows]
        )
    path = drop_kernels.backtrack(backpointers, int(totals[-1].argmin()))

    drop_cost = _sum_drop_costs(row_drop_costs, opening_cost, path[:, 0])
    drop_cost += _sum_drop_costs(column_drop_costs, opening_cost, path[:, 1])
    return DtwResult(path, float(cost_matrix.compute_path_costs(path).sum() + drop_cost), cost_matrix.shape)


def _sum_drop_costs(drop_costs: Floats, opening_cost: float, matched_indices: Indices) -> float:
    """Return the cost of dropping every frame of one sequence that is not in `matched_indices`."""
    span_count = np.count_nonzero(np.diff(matched_indices, prepend=-1, append=len(drop_costs)) > 1)
    if not span_count:  # `opening_cost` may be infinite
        return 0.0
    return np.delete(drop_costs, matched_indices).sum() + opening_cost * span_count


def _broadcast_drop_costs(price: ArrayLike, frame_count: int, parameter: str) -> Floats:
    try:
        drop_costs = np.full(frame_count, price, np.float64)
    except (TypeError, ValueError):
        raise ConfigError(f"{parameter} must be one number, or one for each of the {frame_count:,} frames.") from None
    is_valid = drop_costs > -np.inf
    if not is_valid.all():
        raise ConfigError(
            f"{parameter} has the value {drop_costs[is_valid.argmin()]}. Give a number, or inf to keep a frame."
        )
    return drop_costs
