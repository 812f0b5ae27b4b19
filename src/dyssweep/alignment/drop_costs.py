"""Drop-DTW's drop costs, estimated from the pair of recordings so that they need no tuning."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import minimum_filter1d, uniform_filter1d

from dyssweep.alignment.dtw.costs import CostMatrix
from dyssweep.alignment.dtw.distances import Floats, Indices
from dyssweep.alignment.features import Frames
from dyssweep.audio.vad import FrameMask, find_true_spans

# Arguments of `CostScale.interpolate`.
_SAMPLE_DROP_FRACTION = 0.1
_REFERENCE_DROP_FRACTION = 0.02

_OPENING_SECONDS = 0.06  # a drop must save the excess cost of this duration of chance matches
_MIN_COST_GAP = 0.1
_CHANCE_SUBSAMPLE_SIZE = 100

_REPEAT_WINDOW_SECONDS = 0.15
_MIN_REPEAT_LAG_SECONDS = 0.1
_MAX_REPEAT_LAG_SECONDS = 1.0
_MIN_REPEAT_CONTRAST = 0.25  # the distance must first rise by this much, or the audio is one sustained sound
_REPEAT_COST_WEIGHT = 1.5
_REPEAT_COST_DISCOUNT = 0.02

_MIN_PAUSE_SECONDS = 0.2
_PAUSE_DROP_COST = -1.0  # negative, so that the pause is always dropped


@dataclass(frozen=True)
class CostScale:
    """The range of match costs in one pair. No fixed scale would suit both one speaker's recordings and two speakers'.

    Attributes:
        typical: The median cost on the plain DTW path.
        gap: The chance cost, which is the median over all pairs of frames, minus `typical`.
    """

    typical: float
    gap: float

    def interpolate(self, fraction: float) -> float:
        """Return the cost at `fraction` of the interval from the typical cost (0) to the chance cost (1)."""
        return self.typical + fraction * self.gap


@dataclass(frozen=True)
class DropCosts:
    """The costs of dropping frames.

    Attributes:
        reference: The cost of dropping a reference frame: one number, or one for each frame.
        sample: The same for the sample.
        opening: The additional cost of each contiguous span of dropped frames.
    """

    reference: Floats | float
    sample: Floats | float
    opening: float = 0.0


def estimate_cost_scale(cost_matrix: CostMatrix, path: Indices, sample: Frames) -> CostScale:
    """Estimate a pair's cost scale from the matches on `path` in which `sample` has voice activity."""
    active_matches = path[sample.is_active[path[:, 1]]]
    if not len(active_matches):
        active_matches = path
    typical_cost = float(np.median(cost_matrix.compute_path_costs(active_matches)))
    subsampled_costs, _ = cost_matrix.subsample(_CHANCE_SUBSAMPLE_SIZE)
    chance_cost = float(np.median(subsampled_costs))
    return CostScale(typical_cost, max(chance_cost - typical_cost, _MIN_COST_GAP))


def estimate_drop_costs(reference: Frames, sample: Frames, path: Indices, cost_scale: CostScale) -> DropCosts:
    """Return drop costs near the typical match cost, and lower for the sample's repetitions and added pauses.

    Args:
        reference: The reference's frames.
        sample: The sample's frames.
        path: Their plain DTW path.
        cost_scale: The cost scale of that path.
    """
    duration_ratio = sample.is_active.sum() / max(reference.is_active.sum(), 1)
    sample_costs = np.minimum(cost_scale.interpolate(_SAMPLE_DROP_FRACTION), compute_repeat_costs(sample))
    sample_costs[_detect_added_pauses(reference, sample, path, duration_ratio)] = _PAUSE_DROP_COST
    # A slow sample has surplus frames throughout, so a drop must save more to be significant.
    opening_cost = _OPENING_SECONDS * sample.rate * cost_scale.gap * max(duration_ratio, 1)
    return DropCosts(cost_scale.interpolate(_REFERENCE_DROP_FRACTION), sample_costs, opening_cost)


def compute_repeat_costs(frames: Frames) -> Floats:
    """Return a drop cost for each frame that is low if its sound recurs within a second, and otherwise high or inf.

    Only the earlier occurrence gets the low cost.
    """
    unit_vectors = frames.values / np.linalg.norm(frames.values, axis=1, keepdims=True)
    min_lag = round(_MIN_REPEAT_LAG_SECONDS * frames.rate)
    max_lag = round(_MAX_REPEAT_LAG_SECONDS * frames.rate)

    # distances[lag - 1, t] is the cosine distance between frames t and t + lag.
    distances = np.ones((max_lag, len(unit_vectors)))
    for lag in range(1, min(max_lag, len(unit_vectors) - 1) + 1):
        distances[lag - 1, :-lag] -= np.einsum("ij,ij->i", unit_vectors[:-lag], unit_vectors[lag:])
    window = round(_REPEAT_WINDOW_SECONDS * frames.rate) | 1  # odd, so that it is centred
    distances = uniform_filter1d(minimum_filter1d(distances, 3, axis=0), window, axis=1)

    is_recurrence = np.maximum.accumulate(distances) - distances > _MIN_REPEAT_CONTRAST
    repeat_distances = np.min(distances[min_lag:], axis=0, where=is_recurrence[min_lag:], initial=np.inf)
    return _REPEAT_COST_WEIGHT * minimum_filter1d(repeat_distances, window) - _REPEAT_COST_DISCOUNT


def _detect_added_pauses(reference: Frames, sample: Frames, path: Indices, duration_ratio: float) -> FrameMask:
    """Return the sample's silent frames that are well in excess of the aligned silence in the reference.

    Match costs cannot reveal these, because one silent reference frame matches any number of them at no cost.
    """
    is_added = np.zeros_like(sample.is_active)
    for start, end in find_true_spans(~sample.is_active):
        if start == 0 or end == len(is_added):  # the margin around the speech
            continue
        first_match, end_match = np.searchsorted(path[:, 1], [start, end])
        reference_activity = reference.is_active[path[first_match, 0] : path[end_match - 1, 0] + 1]
        expected_length = int(duration_ratio * np.sum(~reference_activity))
        excess_length = end - start - expected_length
        if excess_length > max(expected_length, _MIN_PAUSE_SECONDS * sample.rate):
            is_added[start + expected_length // 2 : end - expected_length // 2] = True
    return is_added
