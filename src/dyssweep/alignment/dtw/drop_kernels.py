"""Numba kernels for two-sided Drop-DTW with an affine drop cost.

Each cell has four states, according to whether its row and its column are matched or dropped. The cell's backpointer
is one byte, which holds the predecessor of every state:

    bits 0-2   MATCHED          0-3: that state of the diagonal cell
                                4, 5: MATCHED or ROW_DROPPED of the cell above
                                6, 7: MATCHED or COLUMN_DROPPED of the cell to the left
    bit 3      COLUMN_DROPPED   0, 1: MATCHED or COLUMN_DROPPED of the cell to the left
    bit 4      ROW_DROPPED      0, 1: MATCHED or ROW_DROPPED of the cell above
    bits 5-6   BOTH_DROPPED     0, 1: ROW_DROPPED or BOTH_DROPPED of the cell to the left
                                2, 3: COLUMN_DROPPED or BOTH_DROPPED of the cell above
"""

import numpy as np
from numba import njit

from dyssweep.alignment.dtw.distances import Backpointers, Floats, Indices, kernel

STATE_COUNT = 4
MATCHED, COLUMN_DROPPED, ROW_DROPPED, BOTH_DROPPED = range(STATE_COUNT)

_MATCHED_PREDECESSORS = (*range(STATE_COUNT), MATCHED, ROW_DROPPED, MATCHED, COLUMN_DROPPED)
_BOTH_DROPPED_PREDECESSORS = (ROW_DROPPED, BOTH_DROPPED, COLUMN_DROPPED, BOTH_DROPPED)


@kernel()
def accumulate_block(
    costs: Floats,
    row_drop_costs: Floats,
    column_drop_costs: Floats,
    opening_cost: float,
    totals: Floats,
    backpointers: Backpointers,
) -> None:
    """Accumulate the costs of one block of rows.

    Args:
        costs: The block's match costs.
        row_drop_costs: The cost of dropping each of the block's rows.
        column_drop_costs: The cost of dropping each column.
        opening_cost: The additional cost of each contiguous span of dropped frames.
        totals: The accumulated costs of the row above the block, as [column, state] after one padding column. They are
            replaced by those of the block's last row.
        backpointers: Receives each cell's predecessors.
    """
    for i in range(len(costs)):
        row_drop_cost = row_drop_costs[i]
        diagonal = _get_states(totals, 0)
        # These four hold the totals of the cell to the left, which is at first the padding column.
        matched = column_dropped = both_dropped = np.inf
        row_dropped = min(diagonal[ROW_DROPPED], diagonal[MATCHED] + opening_cost) + row_drop_cost
        totals[0, MATCHED] = matched
        totals[0, ROW_DROPPED] = row_dropped
        for j in range(costs.shape[1]):
            column_drop_cost = column_drop_costs[j]
            up = _get_states(totals, j + 1)
            best_total, matched_source = _find_min((*diagonal, up[MATCHED], up[ROW_DROPPED], matched, column_dropped))
            column_dropped, column_source = _find_min((matched + opening_cost, column_dropped))
            both_dropped, both_source = _find_min(
                (
                    row_dropped + opening_cost + column_drop_cost,
                    both_dropped + column_drop_cost,
                    up[COLUMN_DROPPED] + opening_cost + row_drop_cost,
                    up[BOTH_DROPPED] + row_drop_cost,
                )
            )
            row_dropped, row_source = _find_min((up[MATCHED] + opening_cost, up[ROW_DROPPED]))
            matched = best_total + costs[i, j]
            column_dropped += column_drop_cost
            row_dropped += row_drop_cost

            totals[j + 1, MATCHED] = matched
            totals[j + 1, COLUMN_DROPPED] = column_dropped
            totals[j + 1, ROW_DROPPED] = row_dropped
            totals[j + 1, BOTH_DROPPED] = both_dropped
            backpointers[i, j] = matched_source | column_source << 3 | row_source << 4 | both_source << 5
            diagonal = up


@kernel()
def backtrack(backpointers: Backpointers, state: int) -> Indices:
    """Return the matched `(i, j)` cells of the path that ends in `state` of the last cell."""
    i = backpointers.shape[0] - 1
    j = backpointers.shape[1] - 1
    path = np.empty((i + j + 1, 2), np.int64)  # filled from the end
    start = len(path)
    while i >= 0 and j >= 0:
        backpointer = backpointers[i, j]
        if state == MATCHED:
            start -= 1
            path[start, 0] = i
            path[start, 1] = j
            source = backpointer & 0b111
            state = _MATCHED_PREDECESSORS[source]
            if source < 6:  # diagonal or above
                i -= 1
            if source < 4 or source >= 6:  # diagonal or left
                j -= 1
        elif state == COLUMN_DROPPED:
            state = COLUMN_DROPPED if backpointer & (1 << 3) else MATCHED
            j -= 1
        elif state == ROW_DROPPED:
            state = ROW_DROPPED if backpointer & (1 << 4) else MATCHED
            i -= 1
        else:
            source = backpointer >> 5
            state = _BOTH_DROPPED_PREDECESSORS[source]
            if source < 2:
                j -= 1
            else:
                i -= 1
    return path[start:]


@njit(inline="always")
def _get_states(totals: Floats, column: int) -> tuple[float, float, float, float]:
    """Return `totals[column]` as a tuple, which stays in registers."""
    return totals[column, 0], totals[column, 1], totals[column, 2], totals[column, 3]


@njit(inline="always")
def _find_min(values: tuple[float, ...]) -> tuple[float, int]:
    """Return the minimum of `values` and its first index."""
    min_value = values[0]
    min_index = 0
    for index in range(1, len(values)):
        min_index = index if values[index] < min_value else min_index
        min_value = min(min_value, values[index])
    return min_value, min_index
