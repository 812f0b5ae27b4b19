"""Finding the segments of an alignment in which the sample differs markedly from the reference."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.ndimage import uniform_filter1d

from dyssweep.alignment.drop_costs import compute_repeat_costs
from dyssweep.alignment.path import SIDES, FrameAlignment, Side, Span
from dyssweep.audio.vad import FrameMask, find_true_spans

SegmentKind = Literal["drawn out", "rushed", "unlike", "pause", "repeat", "extra", "missing"]

TEMPO_RATIO_THRESHOLD = 1.5
"""The factor by which a `drawn out` or `rushed` segment's tempo differs from the sample's median."""

_MIN_TEMPO_SEGMENT_SECONDS = 0.15
_MAX_MISMATCH_COUNT = 3
_MISMATCH_WINDOW_SECONDS = 0.1
# Arguments of `CostScale.interpolate`.
_MISMATCH_COST_FRACTION = 0.3
_REPEAT_COST_FRACTION = 0.2

_MAX_PAUSE_ACTIVITY = 0.2
_MIN_REPEATED_FRACTION = 0.5


@dataclass(frozen=True)
class Segment:
    """A span of an alignment.

    Attributes:
        kind: `drawn out` or `rushed` for a tempo deviation, `unlike` for a high match cost, `missing` for a span
            dropped from the reference, and `pause`, `repeat` or `extra` for one dropped from the sample.
        reference: The start and end in the reference, in seconds.
        sample: The same in the sample. A dropped segment has zero length in the other recording.
        tempo: The segment's tempo, unless it was dropped.
        cost: The mean match cost, unless it was dropped.
    """

    kind: SegmentKind
    reference: Span
    sample: Span
    tempo: float | None = None
    cost: float | None = None


def find_segments(alignment: FrameAlignment) -> list[Segment]:
    """Return the segments of every kind, ordered by their time in the sample."""
    segments = [
        *_find_tempo_segments(alignment),
        *_find_mismatched_segments(alignment),
        *_find_missing_segments(alignment),
        *_find_inserted_segments(alignment),
    ]
    return sorted(segments, key=lambda segment: segment.sample)


def _find_tempo_segments(alignment: FrameAlignment) -> Iterator[Segment]:
    reference_indices, sample_indices = alignment.matches.T
    is_active = alignment.reference.is_active[reference_indices] | alignment.sample.is_active[sample_indices]
    # Only matches between the first and the last active one are eligible, and no segment spans a drop.
    is_eligible = np.maximum.accumulate(is_active) & np.maximum.accumulate(is_active[::-1])[::-1]
    is_eligible[alignment.discontinuities] = False

    relative_tempo = alignment.local_tempo / np.median(alignment.local_tempo)
    masks: dict[SegmentKind, FrameMask] = {
        "drawn out": relative_tempo < 1 / TEMPO_RATIO_THRESHOLD,
        "rushed": relative_tempo > TEMPO_RATIO_THRESHOLD,
    }
    for kind, mask in masks.items():
        for start, end in find_true_spans(mask & is_eligible):
            if end - start >= _MIN_TEMPO_SEGMENT_SECONDS * alignment.sample.rate:
                yield _build_matched_segment(alignment, kind, start, end)


def _find_mismatched_segments(alignment: FrameAlignment) -> list[Segment]:
    """Return the few spans whose smoothed match cost exceeds a threshold by the greatest total."""
    window = round(_MISMATCH_WINDOW_SECONDS * alignment.sample.rate)
    threshold = alignment.cost_scale.interpolate(_MISMATCH_COST_FRACTION)
    excess_costs = uniform_filter1d(alignment.match_costs, window) - threshold
    excess_costs[alignment.discontinuities] = 0
    spans = [(start, end) for start, end in find_true_spans(excess_costs > 0) if end - start >= window]
    spans.sort(key=lambda span: -excess_costs[span[0] : span[1]].sum())
    return [_build_matched_segment(alignment, "unlike", start, end) for start, end in spans[:_MAX_MISMATCH_COUNT]]


def _build_matched_segment(alignment: FrameAlignment, kind: SegmentKind, start: int, end: int) -> Segment:
    """Return the segment that covers `alignment.matches[start:end]`."""
    reference_start, sample_start = alignment.matches[start]
    reference_end, sample_end = alignment.matches[end - 1] + 1
    reference_length, sample_length = alignment.compact_matches[end - 1] - alignment.compact_matches[start] + 1
    return Segment(
        kind=kind,
        reference=alignment.get_time_span("reference", reference_start, reference_end),
        sample=alignment.get_time_span("sample", sample_start, sample_end),
        tempo=float(reference_length / sample_length),
        cost=float(alignment.match_costs[start:end].mean()),
    )


def _find_missing_segments(alignment: FrameAlignment) -> Iterator[Segment]:
    for start, end in find_true_spans(alignment.get_dropped_mask("reference")):
        reference_span = alignment.get_time_span("reference", start, end)
        yield Segment("missing", reference_span, _locate_on_other_side(alignment, "reference", start))


def _find_inserted_segments(alignment: FrameAlignment) -> Iterator[Segment]:
    spans = find_true_spans(alignment.get_dropped_mask("sample"))
    if not spans:
        return
    is_repeated = compute_repeat_costs(alignment.sample) < alignment.cost_scale.interpolate(_REPEAT_COST_FRACTION)
    for start, end in spans:
        kind = _classify_insertion(alignment.sample.is_active[start:end], is_repeated[start:end])
        sample_span = alignment.get_time_span("sample", start, end)
        yield Segment(kind, _locate_on_other_side(alignment, "sample", start), sample_span)


def _classify_insertion(is_active: FrameMask, is_repeated: FrameMask) -> SegmentKind:
    if is_active.mean() < _MAX_PAUSE_ACTIVITY:
        return "pause"
    if is_repeated[is_active].mean() > _MIN_REPEATED_FRACTION:
        return "repeat"
    return "extra"


def _locate_on_other_side(alignment: FrameAlignment, side: Side, dropped_frame: int) -> Span:
    """Return the zero-length span in the other recording at which `dropped_frame` of `side` would occur."""
    axis = SIDES.index(side)
    other_axis = 1 - axis
    preceding_match_count = np.searchsorted(alignment.matches[:, axis], dropped_frame)
    other_frame = alignment.matches[preceding_match_count - 1, other_axis] + 1 if preceding_match_count else 0
    return alignment.get_time_span(SIDES[other_axis], other_frame, other_frame)
