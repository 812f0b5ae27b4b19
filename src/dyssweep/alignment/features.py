"""Feature frames of a recording's speech, standardised so that they compare across speakers and microphones."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.fft import dct

from dyssweep.audio import vad
from dyssweep.audio.io import SAMPLE_RATE, Samples, validate_audible
from dyssweep.audio.source import Seconds
from dyssweep.audio.vad import FloatArray, FrameMask
from dyssweep.errors import CorpusError

MAX_RECORDING_SECONDS = 180

_MARGIN_FRAMES = 10  # includes a quiet first or last phone that the voice activity detector misses
_MFCC_COUNT = 13
_POWER_FLOOR_DB = 40  # below the mean speech power, so that silence has the same MFCCs at any noise level
_BIAS_FEATURE = 0.3  # appended to every frame, because the direction of a frame near the mean is otherwise unstable


@dataclass(frozen=True)
class Frames:
    """The features of a recording's speech and a short margin.

    Leading and trailing silence has no frames, because it would attract the warping path to any pause.

    Attributes:
        values: The features, as [frame, dimension].
        rate: Frames per second.
        is_active: Whether each frame has voice activity.
        start: The time at which the first frame starts.
        end: The time at which the last frame ends.
        speech: The start and end times of the speech, without the margin.
        seconds: The duration of the entire recording.
    """

    values: FloatArray
    rate: float
    is_active: FrameMask
    start: Seconds
    end: Seconds
    speech: tuple[Seconds, Seconds]
    seconds: Seconds

    @property
    def speech_seconds(self) -> Seconds:
        """The duration of the speech, including its pauses."""
        return self.speech[1] - self.speech[0]

    def get_times(self, frame_indices: ArrayLike) -> NDArray[np.float64]:
        """Return the time in the recording at which each of `frame_indices` starts."""
        return np.minimum(self.start + np.asarray(frame_indices) / self.rate, self.end)


class FrameExtractor(ABC):
    """Computes `Frames` of one kind of features.

    Attributes:
        rate: Frames per second.
        whitening_exponent: Each dimension is divided by its standard deviation raised to this power.
    """

    rate: float
    whitening_exponent = 1.0

    def extract_frames(self, samples: Samples, name: object = "The recording") -> Frames:
        """Return the frames of the speech in `samples`, which are mono at 16 kHz.

        Raises:
            CorpusError: If the recording is silent, too short or too long. The message refers to it as `name`.
        """
        validate_samples(samples, name)
        mel_power = vad.compute_mel_power(samples)
        is_active = vad.detect_active_frames(mel_power)
        speech_start, speech_end = vad.find_speech_span(is_active)
        start = max(speech_start - _MARGIN_FRAMES, 0)
        end = min(speech_end + _MARGIN_FRAMES, len(is_active))

        trimmed_samples = samples[start * vad.HOP_LENGTH : end * vad.HOP_LENGTH]
        values = self.compute_features(trimmed_samples, mel_power[start:end], is_active[start:end])
        is_active = self._resample_mask(is_active[start:end], len(values))

        duration = len(samples) / SAMPLE_RATE

        def to_seconds(vad_frame: int) -> Seconds:
            return min(vad_frame / vad.FRAME_RATE, duration)

        return Frames(
            values=self._standardize(values, is_active),
            rate=self.rate,
            is_active=is_active,
            start=to_seconds(start),
            end=to_seconds(end),
            speech=(to_seconds(speech_start), to_seconds(speech_end)),
            seconds=duration,
        )

    @abstractmethod
    def compute_features(self, samples: Samples, mel_power: FloatArray, is_active: FrameMask) -> FloatArray:
        """Return the raw features of `samples`, as [frame, dimension].

        Args:
            samples: The trimmed audio.
            mel_power: Its mel spectrogram, at `vad.FRAME_RATE`.
            is_active: Its voice activity, at `vad.FRAME_RATE`.
        """

    def _resample_mask(self, vad_mask: FrameMask, frame_count: int) -> FrameMask:
        """Return the value of `vad_mask` at the centre of each of this extractor's frames."""
        centers = (np.arange(frame_count) + 0.5) * vad.FRAME_RATE / self.rate
        return vad_mask[np.minimum(centers.astype(int), len(vad_mask) - 1)]

    def _standardize(self, values: FloatArray, is_active: FrameMask) -> FloatArray:
        """Normalise by the active frames' mean and variance, which removes much of the speaker and channel effects."""
        active_values = values[is_active] if is_active.sum() > 1 else values
        std = active_values.std(axis=0)
        std = np.maximum(std, 1e-3 * std.max() + 1e-6)
        scale = std**self.whitening_exponent * np.linalg.norm(std ** (1 - self.whitening_exponent))
        standardized = (values - active_values.mean(axis=0)) / scale
        return np.column_stack([standardized, np.full(len(values), _BIAS_FEATURE, values.dtype)])


class MfccExtractor(FrameExtractor):
    """Extracts mel-frequency cepstral coefficients."""

    rate = vad.FRAME_RATE
    whitening_exponent = 0.5

    def compute_features(self, samples: Samples, mel_power: FloatArray, is_active: FrameMask) -> FloatArray:
        power_floor = mel_power[is_active].mean() * 10 ** (-_POWER_FLOOR_DB / 10)
        return dct(10 * np.log10(mel_power + power_floor), norm="ortho")[:, :_MFCC_COUNT]


def validate_samples(samples: Samples, name: object) -> None:
    """Raise a `CorpusError` that starts with `name` if `samples` are silent, too short or too long to align."""
    seconds = len(samples) / SAMPLE_RATE
    validate_audible(samples, seconds, name)
    if seconds > MAX_RECORDING_SECONDS:
        raise CorpusError(
            f"{name} lasts {seconds:.1f} s, and the limit is {MAX_RECORDING_SECONDS} s. Align one prompt at a time."
        )
