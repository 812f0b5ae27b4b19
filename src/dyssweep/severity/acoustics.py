"""Signal processing: gain-invariant speech measures, the published method's features, and background silence."""

import librosa
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from dyssweep.audio.io import SAMPLE_RATE, Samples
from dyssweep.audio.vad import (
    FRAME_RATE,
    HOP_LENGTH,
    compute_mel_power,
    detect_active_frames,
    find_speech_span,
    find_true_spans,
)

CHUNK_FRAME_COUNT = 100
MFCC_COUNT = 40
_WINDOW_SAMPLES = 400  # 25 ms
_MFCC_HOP_SAMPLES = 160  # 10 ms
_INT16_SCALE = 2**15

_MIN_PAUSE_FRAMES = 15
_SILENCE_FRAMES = 15
_MIN_VOWEL_POWER = 0.1  # relative to the loudest frame
_MIN_VOWEL_FRAMES = 5
_POWER_FLOOR = 1e-12  # digital silence has zero power


class NormalizedAudio:
    """A recording with zero mean and a peak amplitude of 1, so that its measures do not depend on gain.

    Attributes:
        samples: The normalised samples.
        is_active: For each frame, whether it contains speech.
        speech_level: The RMS level of the active frames before normalisation, up to a constant factor.
    """

    def __init__(self, samples: Samples) -> None:
        centered = samples - samples.mean()
        peak = np.abs(centered).max()
        if peak == 0:
            peak = np.float32(1)
        self.samples = centered / peak
        mel_power = compute_mel_power(self.samples) + _POWER_FLOOR
        self._frame_power = mel_power.sum(axis=1)
        self.is_active = detect_active_frames(mel_power)
        self.speech_level = float(peak * np.sqrt(self._frame_power[self.is_active].mean()))
        span_start, span_end = find_speech_span(self.is_active)
        self._is_active_in_span = self.is_active[span_start:span_end]

    def compute_log_rate(self, normalized_text: str) -> float:
        """Return the log of the letters per second from the first active frame to the last, or NaN without a text."""
        letter_count = len(normalized_text.replace(" ", ""))
        if not letter_count:
            return np.nan
        return float(np.log(letter_count * FRAME_RATE / len(self._is_active_in_span)))

    def compute_pause_fraction(self) -> float:
        """Return the fraction of the time from the first active frame to the last that is in gaps of 150 ms or more."""
        gap_lengths = [end - start for start, end in find_true_spans(~self._is_active_in_span)]
        pause_frame_count = sum(length for length in gap_lengths if length >= _MIN_PAUSE_FRAMES)
        return pause_frame_count / len(self._is_active_in_span)

    def compute_pitch_iqr(self) -> float:
        """Return the interquartile range of F0 in semitones, over frames loud enough to be vowels, or NaN."""
        vowel_frames = np.flatnonzero(self._frame_power > _MIN_VOWEL_POWER * self._frame_power.max())
        if len(vowel_frames) < _MIN_VOWEL_FRAMES:
            return np.nan
        f0_hertz = librosa.yin(
            self.samples, fmin=60, fmax=500, sr=SAMPLE_RATE, frame_length=1024, hop_length=HOP_LENGTH
        )
        upper_quartile, lower_quartile = np.percentile(12 * np.log2(f0_hertz[vowel_frames]), [75, 25])
        return float(upper_quartile - lower_quartile)

    def find_silence(self) -> slice | None:
        """Return the sample range of the quietest 150 ms, or None if it may contain speech."""
        complete_frame_power = self._frame_power[: len(self.samples) // HOP_LENGTH]
        if len(complete_frame_power) < _SILENCE_FRAMES:
            return None
        start = int(sliding_window_view(complete_frame_power, _SILENCE_FRAMES).max(axis=1).argmin())
        end = start + _SILENCE_FRAMES
        if self.is_active[start:end].any():
            return None
        return slice(start * HOP_LENGTH, end * HOP_LENGTH)


def extract_silence(samples: Samples, sample_count: int = SAMPLE_RATE) -> Samples | None:
    """Return a recording's background silence at its original level, or None if it has none.

    The silence is extended to `sample_count` by reflection. Its length is fixed because pause duration is a property
    of the speech, and not of the recording conditions.
    """
    silence_range = NormalizedAudio(samples).find_silence()
    if silence_range is None:
        return None
    silence = samples[silence_range]
    return np.pad(silence, (0, sample_count - len(silence)), mode="reflect")


def replace_speech(samples: Samples, replacement: Samples) -> Samples | None:
    """Return `replacement` at the speech level of `samples`, mixed with their silence, or None if they have none."""
    padded_replacement = np.pad(replacement, SAMPLE_RATE // 4)
    silence = extract_silence(samples, len(padded_replacement))
    if silence is None:
        return None
    gain = NormalizedAudio(samples).speech_level / NormalizedAudio(replacement).speech_level
    return silence + padded_replacement * np.float32(gain)


def compute_energy(samples: Samples) -> float:
    """Return the published method's energy, which depends on gain.

    It is the sum of squares over non-overlapping Hamming-windowed frames, on the 16-bit scale.
    """
    frame_count = len(samples) // _WINDOW_SAMPLES
    frames = samples[: frame_count * _WINDOW_SAMPLES].reshape(-1, _WINDOW_SAMPLES)
    return float(np.square(frames * _INT16_SCALE * np.hamming(_WINDOW_SAMPLES)).sum())


def compute_mfcc_chunks(samples: Samples) -> NDArray[np.float32]:
    """Return the input of the published CNN as [chunk, frame, coefficient]. It depends on gain.

    The chunks are evenly spaced over the recording. A recording shorter than one chunk is repeated.
    """
    mel_power = librosa.feature.melspectrogram(
        y=samples,
        sr=SAMPLE_RATE,
        n_fft=512,
        win_length=_WINDOW_SAMPLES,
        hop_length=_MFCC_HOP_SAMPLES,
        n_mels=MFCC_COUNT,
    )
    mfccs = librosa.feature.mfcc(S=librosa.power_to_db(mel_power, top_db=None), n_mfcc=MFCC_COUNT).T
    frame_count = len(mfccs)
    chunk_count = max(round(frame_count / CHUNK_FRAME_COUNT), 1)
    last_start = max(frame_count - CHUNK_FRAME_COUNT, 0)
    starts = np.linspace(0, last_start, chunk_count).astype(int)
    frame_indices = (starts[:, None] + np.arange(CHUNK_FRAME_COUNT)) % frame_count
    return mfccs[frame_indices].astype(np.float32)
