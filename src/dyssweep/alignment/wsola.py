"""Retiming the sample to the reference with waveform-similarity overlap-add (WSOLA), which preserves pitch."""

import numpy as np

from dyssweep.alignment.dtw.distances import Floats
from dyssweep.alignment.path import FrameAlignment, Side
from dyssweep.audio.io import SAMPLE_RATE, Samples
from dyssweep.audio.vad import find_true_spans

_PATH_SMOOTHING_SECONDS = 0.03
# Lengths in samples.
_WINDOW_LENGTH = 512
_HOP_LENGTH = _WINDOW_LENGTH // 2
_MAX_SHIFT = 128  # in each direction, which covers one pitch period down to 63 Hz
_PADDING = 2 * _WINDOW_LENGTH
_FADE_LENGTH = 48


def retime_samples(alignment: FrameAlignment, samples: Samples) -> Samples:
    """Warp the sample's audio along the path of `alignment`.

    Args:
        alignment: The alignment of the sample with the reference.
        samples: The sample's audio.

    Returns:
        Audio with the reference's length. Spans dropped from the sample are removed, and spans dropped from the
        reference are silent.
    """
    source = np.concatenate([_apply_fade(samples[span]) for span in _get_matched_slices(alignment, "sample")])
    target_slices = _get_matched_slices(alignment, "reference")
    target_ends = np.cumsum([span.stop - span.start for span in target_slices])
    target_length = target_ends[-1]

    reference_curve, sample_curve = alignment.smooth_path(_PATH_SMOOTHING_SECONDS)
    source_centers = np.interp(
        np.arange(0, target_length + _HOP_LENGTH, _HOP_LENGTH),
        _convert_to_sample_positions(reference_curve, target_length),
        _convert_to_sample_positions(sample_curve, len(source)),
    )
    warped = _overlap_add(source, source_centers)

    output = np.zeros(round(alignment.reference.seconds * SAMPLE_RATE), np.float32)
    for target_slice, chunk in zip(target_slices, np.split(warped, target_ends)[:-1], strict=True):
        output[target_slice] = _apply_fade(chunk)
    return output


def _get_matched_slices(alignment: FrameAlignment, side: Side) -> list[slice]:
    """Return the audio sample range of each contiguous span of matched frames of `side`."""
    slices = []
    for start_frame, end_frame in find_true_spans(~alignment.get_dropped_mask(side)):
        start, end = alignment.get_time_span(side, start_frame, end_frame)
        slices.append(slice(round(start * SAMPLE_RATE), round(end * SAMPLE_RATE)))
    return slices


def _convert_to_sample_positions(frame_positions: Floats, sample_count: int) -> Floats:
    """Map frame centres onto `sample_count` audio samples, and add both ends of that range."""
    centers = (frame_positions + 0.5) * sample_count / (frame_positions[-1] + 1)
    return np.concatenate([[0], centers, [sample_count]])


def _overlap_add(samples: Samples, centers: Floats) -> Samples:
    """Overlap-add one window from near each of `centers`, shifted to best continue the previous window."""
    padded = np.pad(samples, _PADDING)
    window = np.hanning(_WINDOW_LENGTH + 1)[:-1]
    output = np.zeros((len(centers) + 1) * _HOP_LENGTH, np.float32)
    start = _PADDING - 2 * _HOP_LENGTH
    for index, center in enumerate(centers):
        search_start = _PADDING + round(center) - _HOP_LENGTH - _MAX_SHIFT
        start = _find_best_start(padded, window, search_start, natural_start=start + _HOP_LENGTH)
        output_start = index * _HOP_LENGTH
        output[output_start : output_start + _WINDOW_LENGTH] += padded[start : start + _WINDOW_LENGTH] * window
    return output[_HOP_LENGTH:]


def _find_best_start(samples: Samples, window: Floats, search_start: int, natural_start: int) -> int:
    """Return the start in the search range with the highest normalised cross-correlation to `natural_start`."""
    search_end = search_start + 2 * _MAX_SHIFT
    if search_start <= natural_start <= search_end:
        return natural_start
    search_region = samples[search_start : search_end + _WINDOW_LENGTH]
    template = samples[natural_start : natural_start + _WINDOW_LENGTH] * window
    energies = np.correlate(np.square(search_region), window) + 1e-20
    similarities = np.correlate(search_region, template) / np.sqrt(energies)
    return search_start + int(similarities.argmax())


def _apply_fade(samples: Samples) -> Samples:
    """Apply a linear fade of `_FADE_LENGTH` samples to both ends, which prevents a click at a cut."""
    positions = np.arange(len(samples), dtype=np.float32) + 0.5
    distances_to_edge = np.minimum(positions, positions[::-1])
    return samples * np.minimum(distances_to_edge / _FADE_LENGTH, 1)
