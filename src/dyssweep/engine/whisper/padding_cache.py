"""The compact window: a clip's audio positions are computed at each step, and its padding is a cached summary."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from dyssweep.engine.features import WINDOW_FRAMES, Features
from dyssweep.engine.layout import Indices, round_up

WINDOW_POSITIONS = WINDOW_FRAMES // 2
MARGIN_POSITIONS = 8
LENGTH_MULTIPLE = 8  # oneDNN compiles a kernel for each shape
SPREAD_STATES = 128
FINAL_STATES = 8  # the window's last positions draw far more attention than the rest, so each is kept
STATE_COUNT = SPREAD_STATES + FINAL_STATES
LEVEL_STEP = 0.25
"""10 dB, in the units of Whisper's features. Variants share a cache if their padding levels round to one step."""


@dataclass(frozen=True)
class PaddingCache:
    """The base encoder's states at `STATE_COUNT` padding positions, each representing an interval of the window."""

    start: int
    """The first padding position. Earlier positions are computed at each step."""
    states: Tensor
    """Each layer's normalised input, then the encoder's output, as [layer + 1, state, width]."""
    edges: Indices
    """The first position of each state's interval, then the end of the last interval."""

    def get_weights(self) -> NDArray[np.int64]:
        """Return the number of padding positions that each state represents."""
        edges = np.maximum(self.edges, self.start)
        return edges[1:] - edges[:-1]

    def adapt_to(self, features: Features) -> Self | None:
        """Reuse the states for an augmented variant of the clip. States that its speech covers get a weight of zero."""
        start = get_padding_start(features)
        if start is None:
            return None
        return self if start <= self.start else replace(self, start=start)


def get_padding_start(features: Features) -> int | None:
    """Return the first cached position, or None if the clip leaves too little padding to summarise."""
    start = round_up(math.ceil(features.frame_count / 2) + MARGIN_POSITIONS, LENGTH_MULTIPLE)
    return start if start + STATE_COUNT <= WINDOW_POSITIONS else None


def get_interval_edges(start: int) -> Indices:
    """Divide the positions from `start` on into `STATE_COUNT` intervals, which are shorter towards both ends."""
    end = WINDOW_POSITIONS - FINAL_STATES
    indices = np.arange(SPREAD_STATES + 1)
    fractions = (1 - np.cos(np.pi * indices / SPREAD_STATES)) / 2
    spread = start + indices + np.round(fractions * (end - start - SPREAD_STATES)).astype(np.int64)
    return np.concatenate([spread, np.arange(end, WINDOW_POSITIONS) + 1])
