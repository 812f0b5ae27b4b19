"""Numba kernels that compute distances between frames."""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Indices = NDArray[np.int64]
Backpointers = NDArray[np.uint8]

kernel = partial(njit, cache=True, nogil=True, error_model="numpy")
"""`numba.njit` with the options that every kernel in this package uses."""

_MAX_SQUARED_NORM = 1e280  # low enough that the sum over a path cannot overflow
_REASSOCIATE = {"reassoc"}  # lets LLVM vectorise a sum


class ScaledSequences(NamedTuple):
    """Two sequences, with what is needed to compute the exact cost of a pair of their frames.

    Attributes:
        x: The reference, as [frame, dimension].
        y: The sample, as [frame, dimension].
        x_scales: The factor that each frame of `x` is multiplied by.
        y_scales: The factor that each frame of `y` is multiplied by.
        take_root: Whether the cost is the Euclidean distance, instead of its square.
    """

    x: Floats
    y: Floats
    x_scales: Floats
    y_scales: Floats
    take_root: bool


@kernel(fastmath=_REASSOCIATE)
def compute_exact_cost(sequences: ScaledSequences, i: int, j: int) -> float:
    """Return the cost of matching reference frame `i` with sample frame `j`, in float64."""
    x_frame = sequences.x[i]
    y_frame = sequences.y[j]
    x_scale = sequences.x_scales[i]
    y_scale = sequences.y_scales[j]
    total = 0.0
    for k in range(len(x_frame)):
        total += (x_frame[k] * x_scale - y_frame[k] * y_scale) ** 2
    return math.sqrt(total) if sequences.take_root else total


@kernel()
def compute_path_costs(sequences: ScaledSequences, path: Indices) -> Floats:
    """Return the exact cost of each `(i, j)` row of `path`."""
    return np.array([compute_exact_cost(sequences, i, j) for i, j in path])


@kernel()
def compute_frame_scales(frames: Floats, is_cosine: bool) -> tuple[Floats, float, int]:
    """Return the factors that reduce the metric to a squared Euclidean distance.

    The cosine distance is half the squared distance between unit vectors. For other metrics every factor is 1.

    Returns:
        The factor for each frame, an upper bound on the scaled frames' norms, and the index of the first invalid frame
        or -1. A frame is invalid if its norm is NaN or too large, or is zero and `is_cosine` is set.
    """
    scales = np.ones(len(frames))
    max_squared_norm = 0.0
    for i in range(len(frames)):
        squared_norm = _compute_squared_norm(frames[i])
        if not squared_norm < _MAX_SQUARED_NORM or (is_cosine and squared_norm == 0):
            return scales, 0, i
        if is_cosine:
            scales[i] = 1 / math.sqrt(2 * squared_norm)
            max_squared_norm = 1.0
        else:
            max_squared_norm = max(max_squared_norm, squared_norm)
    return scales, math.sqrt(max_squared_norm), -1


@kernel()
def center_frames(
    sequences: ScaledSequences, factor: float, x: Floats, y: Floats, x_squared_norms: Floats, y_squared_norms: Floats
) -> float:
    """Centre both sequences near the origin, which limits cancellation in `|x|^2 + |y|^2 - 2 x.y`.

    Args:
        sequences: The input frames.
        factor: Multiplies every centred frame, so that it fits the range of the output's dtype.
        x: Receives the centred reference.
        y: Receives the centred sample.
        x_squared_norms: Receives the squared norm of each frame of `x`.
        y_squared_norms: Receives the squared norm of each frame of `y`.

    Returns:
        The maximum of `|x[i]|^2 + |y[j]|^2`.
    """
    center = np.zeros(y.shape[1])
    subsample = range(0, len(y), len(y) // 8 + 1)  # any point near the mean is enough
    for j in subsample:
        for k in range(len(center)):
            center[k] += sequences.y[j, k] * sequences.y_scales[j] / len(subsample)
    for frames, scales, output, squared_norms in (
        (sequences.x, sequences.x_scales, x, x_squared_norms),
        (sequences.y, sequences.y_scales, y, y_squared_norms),
    ):
        for i in range(len(output)):
            frame = frames[i]
            scale = scales[i]
            output_frame = output[i]
            for k in range(len(frame)):
                output_frame[k] = (frame[k] * scale - center[k]) * factor
            squared_norms[i] = _compute_squared_norm(output_frame)
    return x_squared_norms.max() + y_squared_norms.max()


@kernel()
def convert_products_to_costs(
    products: Floats, x_squared_norms: Floats, y_squared_norms: Floats, take_root: bool
) -> None:
    """Convert `products`, which is `x @ y.T`, in place to squared distances, or with `take_root` to distances."""
    for i in range(len(products)):
        row = products[i]
        x_squared_norm = x_squared_norms[i]
        for j in range(len(row)):
            # Rounding can make the difference negative.
            squared_distance = abs(x_squared_norm + y_squared_norms[j] - (row[j] + row[j]))
            row[j] = np.sqrt(squared_distance) if take_root else squared_distance


@kernel(fastmath=_REASSOCIATE)
def _compute_squared_norm(frame: Floats) -> float:
    total = 0.0
    for k in range(len(frame)):
        total += np.float64(frame[k]) ** 2
    return total
