"""The result of aligning two recordings."""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from dyssweep.alignment.path import SIDES, FrameAlignment, Side
from dyssweep.alignment.segments import Segment, find_segments
from dyssweep.alignment.wsola import retime_samples
from dyssweep.audio.io import Samples
from dyssweep.common.formatting import format_short_repr

_JSON_DECIMALS = 6


@dataclass(frozen=True)
class RecordingAlignment(FrameAlignment):
    """The alignment of two recordings, with the audio and the options that produced it.

    Attributes:
        audio: The mono 16 kHz samples of `reference` and `sample`.
        names: The display name of each.
        features: A description of the features, such as "MFCC".
        may_drop: Whether Drop-DTW was used.
    """

    audio: dict[Side, Samples]
    names: dict[Side, str]
    features: str
    may_drop: bool

    __repr__ = format_short_repr

    @cached_property
    def stretches(self) -> list[Segment]:
        """The segments in which the sample differs markedly from the reference, ordered by their time in the sample."""
        return find_segments(self)

    def retimed(self) -> Samples:
        """Return the sample's audio warped to the reference's timing, at 16 kHz."""
        return retime_samples(self, self.audio["sample"])

    def as_dict(self) -> dict[str, Any]:
        """Return the data that `dyssweep align --format json` prints."""
        measurements = {
            "cost": self.cost,
            "tempo": self.tempo,
            "dropped": self.dropped,
            "dropped_share": {side: self.dropped_share(side) for side in SIDES},
            "speech": {side: self.get_frames(side).speech for side in SIDES},
            "stretches": [asdict(segment) for segment in self.stretches],
            "path": self.path.tolist(),
            "local_tempo": np.column_stack([self.match_times[:, 1], self.local_tempo]).tolist(),
        }
        return {**self.names, "features": self.features, **_round_floats(measurements)}


def _round_floats(value: Any) -> Any:
    """Return a copy of the nested `value` in which floats are rounded and tuples are lists."""
    if isinstance(value, dict):
        return {key: _round_floats(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_round_floats(item) for item in value]
    return round(value, _JSON_DECIMALS) if isinstance(value, float) else value
