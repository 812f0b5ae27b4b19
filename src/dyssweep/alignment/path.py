"""The warping path between two recordings' frames, and the measurements in seconds that are derived from it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
from scipy.ndimage import gaussian_filter1d

from dyssweep.alignment.drop_costs import CostScale, DropCosts, estimate_cost_scale, estimate_drop_costs
from dyssweep.alignment.dtw.core import solve_drop_dtw, solve_dtw
from dyssweep.alignment.dtw.costs import CostMatrix
from dyssweep.alignment.dtw.distances import Floats, Indices
from dyssweep.alignment.features import Frames
from dyssweep.audio.source import Seconds
from dyssweep.audio.vad import FrameMask, find_true_spans
from dyssweep.errors import ConfigError, format_parameter

Side = Literal["reference", "sample"]
SIDES: tuple[Side, Side] = ("reference", "sample")
Span = tuple[Seconds, Seconds]

_TEMPO_SMOOTHING_SECONDS = 0.06
_MAX_TEMPO_RATIO = 8


@dataclass(frozen=True)
class FrameAlignment:
    """An alignment of two recordings' frames.

    Attributes:
        reference: The reference's frames.
        sample: The sample's frames.
        costs: The cosine distances between them.
        matches: The warping path, as rows of a reference frame's index and a sample frame's.
    """

    reference: Frames
    sample: Frames
    costs: CostMatrix
    matches: Indices

    @cached_property
    def match_costs(self) -> Floats:
        """The cosine distance of each match."""
        return self.costs.compute_path_costs(self.matches)

    @property
    def cost(self) -> float:
        """The mean cosine distance between matched frames: 0 for identical audio, and about 1 by chance."""
        return float(self.match_costs.mean())

    @cached_property
    def cost_scale(self) -> CostScale:
        """The typical and the chance match cost of this pair."""
        return estimate_cost_scale(self.costs, self.matches, self.sample)

    @property
    def tempo(self) -> float:
        """The reference's speech duration divided by the sample's, including pauses. Under 1, the sample is slower."""
        return self.reference.speech_seconds / self.sample.speech_seconds

    @cached_property
    def local_tempo(self) -> Floats:
        """The sample's tempo at each match, which is the slope of the smoothed path."""
        if len(self.matches) == 1:
            return np.ones(1)
        reference_positions, sample_positions = self.smooth_path(_TEMPO_SMOOTHING_SECONDS)
        reference_slopes = np.maximum(np.gradient(reference_positions), 1e-6)
        sample_slopes = np.maximum(np.gradient(sample_positions), 1e-6)
        tempos = np.clip(reference_slopes / sample_slopes, 1 / _MAX_TEMPO_RATIO, _MAX_TEMPO_RATIO)
        return tempos[self.compact_matches.sum(axis=1)]

    @property
    def match_times(self) -> Floats:
        """`matches` in seconds."""
        reference_times = self.reference.get_times(self.matches[:, 0])
        sample_times = self.sample.get_times(self.matches[:, 1])
        return np.column_stack([reference_times, sample_times])

    @property
    def path(self) -> Floats:
        """`match_times`, extended linearly through the leading and trailing silence."""
        rate = self.sample.rate
        sides = (self.reference, self.sample)
        first_frame_times = np.array([frames.start for frames in sides])
        last_frame_times = np.array([frames.get_times(len(frames.values) - 1) for frames in sides])
        end_times = np.maximum([frames.seconds - 1 / rate for frames in sides], last_frame_times)

        leading_count = round(first_frame_times.max() * rate)
        trailing_count = round((end_times - last_frame_times).max() * rate)
        leading = np.linspace(0, first_frame_times, leading_count, endpoint=False)
        trailing = np.linspace(last_frame_times, end_times, trailing_count + 1)[1:]
        return np.concatenate([leading, self.match_times, trailing])

    @cached_property
    def dropped(self) -> dict[Side, list[Span]]:
        """The dropped spans: under `reference` those that the sample omits, and under `sample` those that it adds."""
        spans = {}
        for side in SIDES:
            frame_spans = find_true_spans(self.get_dropped_mask(side))
            spans[side] = [self.get_time_span(side, start, end) for start, end in frame_spans]
        return spans

    @property
    def discontinuities(self) -> Indices:
        """The indices of the matches that directly follow a drop."""
        return np.flatnonzero((np.diff(self.matches, axis=0) > 1).any(axis=1)) + 1

    @cached_property
    def compact_matches(self) -> Indices:
        """`matches`, with the frames renumbered as if the dropped ones had been removed."""
        return np.cumsum(np.diff(self.matches, axis=0, prepend=self.matches[:1]) > 0, axis=0)

    def get_frames(self, side: Side) -> Frames:
        """Return `reference` or `sample`."""
        return self.reference if side == "reference" else self.sample

    def get_dropped_mask(self, side: Side) -> FrameMask:
        """Return whether each frame of `side` is unmatched."""
        axis = SIDES.index(side)
        mask = np.ones(self.costs.shape[axis], bool)
        mask[self.matches[:, axis]] = False
        return mask

    def get_time_span(self, side: Side, start_frame: int, end_frame: int) -> Span:
        """Return the start and end times of the frames of `side` in the range `[start_frame, end_frame)`."""
        start, end = self.get_frames(side).get_times([start_frame, end_frame]).tolist()
        return start, end

    def dropped_share(self, side: Side) -> float:
        """Return the fraction of the speech duration of `side` that was dropped."""
        frames = self.get_frames(side)
        speech_start, speech_end = frames.speech
        overlaps = [min(end, speech_end) - max(start, speech_start) for start, end in self.dropped[side]]
        return sum(max(overlap, 0) for overlap in overlaps) / frames.speech_seconds

    def smooth_path(self, sigma_seconds: Seconds) -> tuple[Floats, Floats]:
        """Smooth `compact_matches` into a curve with no horizontal or vertical part.

        The path is rotated by 45 degrees, so that it is a function, and its slope is filtered with a Gaussian.

        Returns:
            The fractional reference and sample frame indices, at each integer value of their sum.
        """
        index_sums = self.compact_matches.sum(axis=1)
        index_differences = self.compact_matches[:, 1] - self.compact_matches[:, 0]
        grid = np.arange(index_sums[-1] + 1)
        slopes = np.diff(np.interp(grid, index_sums, index_differences))
        smoothed_slopes = gaussian_filter1d(slopes, 2 * sigma_seconds * self.sample.rate)
        smoothed_differences = np.concatenate([[0], smoothed_slopes.cumsum()])
        return (grid - smoothed_differences) / 2, (grid + smoothed_differences) / 2


def align_frames(reference: Frames, sample: Frames) -> FrameAlignment:
    """Align two recordings' frames with plain DTW on the cosine distance."""
    cost_matrix = CostMatrix(reference.values, sample.values, "cosine")
    return FrameAlignment(reference, sample, cost_matrix, solve_dtw(cost_matrix).path)


def realign_with_drops(
    alignment: FrameAlignment, *, one_sided: bool = False, price: float | None = None
) -> FrameAlignment:
    """Align the same frames again with Drop-DTW.

    Args:
        alignment: The result of `align_frames`.
        one_sided: Whether only the sample's frames may be dropped.
        price: One drop cost for every frame, as in the Drop-DTW paper. By default, drop costs are estimated from
            `alignment`.

    Raises:
        ConfigError: If `price` is so low that every frame is dropped.
    """
    if price is None:
        drop_costs = estimate_drop_costs(alignment.reference, alignment.sample, alignment.matches, alignment.cost_scale)
    else:
        drop_costs = DropCosts(price, price)
    reference_costs = np.inf if one_sided else drop_costs.reference
    path = solve_drop_dtw(alignment.costs, reference_costs, drop_costs.sample, drop_costs.opening).path
    if not len(path):
        raise ConfigError(f"With {format_parameter('price')} at {price}, every frame is dropped. Raise it, or omit it.")
    return replace(alignment, matches=path)
