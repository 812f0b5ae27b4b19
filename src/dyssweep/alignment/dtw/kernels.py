"""Numba kernels for DTW, which runs in two passes.

The first pass accumulates approximate float32 costs, and records every step that could be optimal given their rounding
error. Those steps bound a narrow band of cells. The second pass finds the optimal path in the band with exact costs.
"""

import numpy as np

from dyssweep.alignment.dtw.distances import Backpointers, Floats, Indices, ScaledSequences, compute_exact_cost, kernel

# The bit flags of a backpointer, for the predecessors (i - 1, j - 1), (i, j - 1) and (i - 1, j).
_DIAGONAL = 1
_LEFT = 2
_UP = 4


@kernel()
def accumulate_block(costs: Floats, tolerance: float, totals: Floats, backpointers: Backpointers) -> None:
    """Run the first pass over one block of rows.

    Args:
        costs: The block's approximate costs.
        tolerance: A predecessor is recorded if its accumulated cost is within this of the lowest.
        totals: The accumulated costs of the row above the block, after one padding column. They are replaced by those
            of the block's last row.
        backpointers: Receives the flags of each cell's recorded predecessors.
    """
    previous_row = totals
    first_row = np.empty_like(totals)
    second_row = np.empty_like(totals)
    # Each cell depends on its left neighbour, so the loop is latency-bound, and two rows take no longer than one.
    for i in range(0, len(costs), 2):
        has_second_row = i + 1 < len(costs)
        first_costs = costs[i]
        second_costs = costs[i + has_second_row]
        first_row[0] = second_row[0] = first_total = second_total = np.inf
        # These views omit the padding column, so that the loop needs no index arithmetic.
        previous_totals = previous_row[1:]
        first_totals = first_row[1:]
        second_totals = second_row[1:]
        for j in range(len(first_costs)):
            second_diagonal = first_total
            first_total = _fast_min(_fast_min(previous_row[j], previous_totals[j]), first_total) + first_costs[j]
            second_total = _fast_min(_fast_min(second_diagonal, first_total), second_total) + second_costs[j]
            first_totals[j] = first_total
            second_totals[j] = second_total
        _record_predecessors(previous_row, first_row, tolerance, backpointers[i])
        if has_second_row:
            _record_predecessors(first_row, second_row, tolerance, backpointers[i + 1])
            previous_row, second_row = second_row, previous_row
        else:
            previous_row, first_row = first_row, previous_row
    for j in range(len(totals)):
        totals[j] = previous_row[j]


@kernel()
def find_exact_path(backpointers: Backpointers, sequences: ScaledSequences) -> tuple[Indices, float]:
    """Run the second pass, which overwrites `backpointers`, and return the optimal path and its cost.

    Ties are broken as in librosa: diagonal, then left, then up.
    """
    first_columns, last_columns = _find_band(backpointers)
    previous_row = np.full(backpointers.shape[1] + 1, np.inf)
    current_row = np.full(backpointers.shape[1] + 1, np.inf)
    previous_row[0] = 0
    previous_first_column = previous_last_column = -1
    for i in range(len(backpointers)):
        for j in range(first_columns[i], last_columns[i] + 1):
            cost = compute_exact_cost(sequences, i, j)
            diagonal = previous_row[j] + cost
            left = current_row[j] + cost
            up = previous_row[j + 1] + cost
            best = min(diagonal, left, up)
            current_row[j + 1] = best
            if diagonal == best:
                backpointers[i, j] = _DIAGONAL
            elif left == best:
                backpointers[i, j] = _LEFT
            else:
                backpointers[i, j] = _UP
        previous_row[previous_first_column + 1 : previous_last_column + 2] = np.inf  # the buffer is reused
        previous_row, current_row = current_row, previous_row
        previous_first_column = first_columns[i]
        previous_last_column = last_columns[i]
    return _backtrack(backpointers), previous_row[-1]


@kernel()
def _record_predecessors(previous_row: Floats, current_row: Floats, tolerance: float, flags: Backpointers) -> None:
    previous_totals = previous_row[1:]
    for j in range(len(flags)):
        diagonal = previous_row[j]
        left = current_row[j]
        up = previous_totals[j]
        threshold = _fast_min(_fast_min(diagonal, left), up) + tolerance
        # The flags are summed as floats, which vectorises better than integers.
        diagonal_flag = float(_DIAGONAL) if diagonal <= threshold else 0.0
        left_flag = float(_LEFT) if left <= threshold else 0.0
        up_flag = float(_UP) if up <= threshold else 0.0
        flags[j] = np.int32(left_flag + up_flag + diagonal_flag)


@kernel()
def _fast_min(first: float, second: float) -> float:
    """Return the smaller argument in one instruction, whereas `min` also checks for NaN."""
    return first if first < second else second


@kernel()
def _find_band(backpointers: Backpointers) -> tuple[Indices, Indices]:
    """Return each row's first and last column that is reachable through `backpointers` from the last cell."""
    first_columns = np.empty(len(backpointers), np.int64)
    last_columns = np.empty(len(backpointers), np.int64)
    first = last = backpointers.shape[1] - 1
    for i in range(len(backpointers) - 1, -1, -1):
        while backpointers[i, first] & _LEFT:
            first -= 1
        first_columns[i] = first
        last_columns[i] = last
        while not backpointers[i, last] & (_DIAGONAL | _UP):
            last -= 1
        if backpointers[i, first] & _DIAGONAL:
            first -= 1
        if not backpointers[i, last] & _UP:
            last -= 1
    return first_columns, last_columns


@kernel()
def _backtrack(backpointers: Backpointers) -> Indices:
    i = backpointers.shape[0] - 1
    j = backpointers.shape[1] - 1
    path = np.empty((i + j + 1, 2), np.int64)  # filled from the end
    start = len(path)
    while i >= 0 and j >= 0:
        start -= 1
        path[start, 0] = i
        path[start, 1] = j
        step = backpointers[i, j]
        if step != _LEFT:
            i -= 1
        if step != _UP:
            j -= 1
    return path[start:]
