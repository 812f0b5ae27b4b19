"""A model's input for one clip, and the splitting of a recording into clips."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

SAMPLE_RATE = 16_000
SAMPLES_PER_FRAME = 160
WINDOW_FRAMES = 3000
WINDOW_SAMPLES = WINDOW_FRAMES * SAMPLES_PER_FRAME
_PAUSE_FRAMES = 30
_MIN_CLIP_FRACTION = 0.4  # of the window. The model hallucinates words on a very short clip
Samples = NDArray[np.float32]
MelFilters = NDArray[np.floating[Any]]
"""A filter bank, as [frequency, mel bin]."""


@dataclass(frozen=True)
class Features:
    """The model input for one clip: a recording, or a part of one, of at most 30 s."""

    values: NDArray[np.float32]
    """[channel, frame]. For Whisper, a log-mel spectrogram whose last frame repeats to the end of the window."""
    sample_count: int

    @property
    def frame_count(self) -> int:
        """The number of spectrogram frames that hold the clip itself."""
        return math.ceil(self.sample_count / SAMPLES_PER_FRAME)

    @property
    def seconds(self) -> float:
        return self.sample_count / SAMPLE_RATE

    @property
    def padding_level(self) -> float:
        """The value that fills the rest of Whisper's window. It follows the spectrogram's maximum."""
        return float(self.values[0, -1])


def split_at_pauses(samples: Samples, max_samples: int = WINDOW_SAMPLES) -> list[Samples]:
    """Split a recording at its quietest points into clips of at most `max_samples`, keeping every sample."""
    if len(samples) <= max_samples:
        return [samples]
    power = np.add.reduceat(np.square(samples, dtype=np.float64), np.arange(0, len(samples), SAMPLES_PER_FRAME))
    smoothed_power = np.convolve(power, np.hanning(_PAUSE_FRAMES), "same")
    min_samples, cuts = int(_MIN_CLIP_FRACTION * max_samples), [0]
    while len(samples) - cuts[-1] > max_samples:
        first = (cuts[-1] + min_samples) // SAMPLES_PER_FRAME
        last = min(cuts[-1] + max_samples, len(samples) - min_samples // 4) // SAMPLES_PER_FRAME
        cuts.append(SAMPLES_PER_FRAME * (last - int(smoothed_power[last:first:-1].argmin())))
    return np.split(samples, cuts[1:])
