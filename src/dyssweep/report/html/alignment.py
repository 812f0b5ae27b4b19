"""Writing the alignment of two recordings as a self-contained HTML page, and the retimed sample as audio."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dyssweep.alignment.dtw.distances import Floats, Indices
from dyssweep.alignment.path import SIDES
from dyssweep.alignment.result import RecordingAlignment
from dyssweep.audio import vad
from dyssweep.audio.io import SAMPLE_RATE, Samples
from dyssweep.common.files import write_file
from dyssweep.errors import ConfigError
from dyssweep.report.html.audio import encode_data_url
from dyssweep.report.html.audio_output import (
    compute_mel_ticks,
    validate_audio_suffix,
    validate_output_path,
    write_audio,
)
from dyssweep.report.html.templates import render_template
from dyssweep.report.tables.alignment import build_segment_table, summarize_alignment

_GENERATOR = "dyssweep align"  # stored in each output, so that a later run may overwrite it
_MAX_MATRIX_SIZE = 400
_MAX_PLOT_COLUMNS = 1500
_DYNAMIC_RANGE_DB = 70
_CONNECTOR_COUNT = 50


def validate_output_paths(page_path: Path | None, audio_path: Path | None, input_paths: Sequence[Path] = ()) -> None:
    """Check the paths for `write_alignment`, so that a command can fail before it aligns anything.

    Args:
        page_path: The HTML page, if any.
        audio_path: The retimed audio, if any.
        input_paths: The recordings, which are never overwritten.

    Raises:
        ConfigError: If the two paths are the same, or `audio_path` has an unsupported suffix.
        OutputExistsError: If either path holds a file that `write_alignment` did not write.
    """
    if audio_path:
        validate_audio_suffix(audio_path)
    if page_path and audio_path and page_path.resolve() == audio_path.resolve():
        raise ConfigError(f"{page_path} cannot be both the page and the audio. Give them different paths.")
    for path in (page_path, audio_path):
        if path:
            validate_output_path(path, _GENERATOR, input_paths)


def write_alignment(
    aligned: RecordingAlignment, to: Path | str | None = None, *, retimed: Path | str | None = None
) -> None:
    """Write an alignment's HTML page, its retimed audio, or both.

    Args:
        aligned: The result of `align`.
        to: The path of the page, which embeds the plots and both recordings.
        retimed: The path of the sample's audio warped to the reference's timing: a WAV, FLAC or Ogg file.

    Raises:
        ConfigError: If the two paths are the same, or `retimed` has an unsupported suffix.
        OutputExistsError: If either path holds a file that this function did not write.
    """
    page_path = Path(to) if to else None
    audio_path = Path(retimed) if retimed else None
    validate_output_paths(page_path, audio_path)
    if not (page_path or audio_path):
        return
    retimed_samples = aligned.retimed()
    retimed_samples /= max(np.abs(retimed_samples).max(), 1)  # prevents clipping
    if audio_path:
        write_audio(audio_path, retimed_samples, _GENERATOR)
    if page_path:
        write_file(page_path, _render_page(aligned, retimed_samples))


def _render_page(alignment: RecordingAlignment, retimed_samples: Samples) -> str:
    audio_urls: dict[str, str] = {side: encode_data_url(alignment.audio[side]) for side in SIDES}
    audio_urls["retimed"] = encode_data_url(retimed_samples)
    return render_template(
        "alignment.html.j2",
        generator=_GENERATOR,
        names=alignment.names,
        audio_urls=audio_urls,
        summary=summarize_alignment(alignment),
        segment_table=build_segment_table(alignment),
        charts=_build_chart_data(alignment),
    )


def _build_chart_data(alignment: RecordingAlignment) -> dict[str, Any]:
    """Return the JSON data that `alignment.js` plots."""
    costs, strides = alignment.costs.subsample(_MAX_MATRIX_SIZE)
    match_times = alignment.match_times
    discontinuities = alignment.discontinuities
    reference_times = match_times[:, 0]
    connector_times = np.linspace(reference_times[0], reference_times[-1], _CONNECTOR_COUNT)
    connector_indices = np.unique(np.searchsorted(reference_times, connector_times))
    return {
        "recordings": {
            side: _build_recording_data(alignment.audio[side], alignment.get_frames(side).start) for side in SIDES
        },
        "cost_percents": (100 * costs).round().astype(int).tolist(),
        "cell_seconds": {side: stride / alignment.sample.rate for side, stride in zip(SIDES, strides, strict=True)},
        "path": {side: _insert_gaps(times, discontinuities) for side, times in zip(SIDES, match_times.T, strict=True)},
        "local_tempo": _insert_gaps(alignment.local_tempo, discontinuities),
        "median_tempo": float(np.median(alignment.local_tempo)),
        "connectors": match_times[connector_indices].round(3).tolist(),
        "segments": alignment.as_dict()["stretches"],
        "mel_ticks": compute_mel_ticks(vad.MEL_BAND_COUNT),
    }


def _insert_gaps(values: Floats, gap_indices: Indices) -> list[float | None]:
    """Return `values` with None before each of `gap_indices` and at the end. Plotly breaks a line at None."""
    points: list[float | None] = []
    for part in np.split(values.round(3), gap_indices):
        points += [*part.tolist(), None]
    return points


def _build_recording_data(samples: Samples, first_frame_seconds: float) -> dict[str, Any]:
    """Return a recording's spectrogram and waveform envelope, each downsampled to `_MAX_PLOT_COLUMNS`."""
    mel_power = vad.compute_mel_power(samples)
    frames_per_column = math.ceil(len(mel_power) / _MAX_PLOT_COLUMNS)
    mel_power = np.maximum.reduceat(mel_power, np.arange(0, len(mel_power), frames_per_column))
    decibels = 10 * np.log10(np.maximum(mel_power / mel_power.max(), 10 ** (-_DYNAMIC_RANGE_DB / 10)))

    samples_per_column = math.ceil(len(samples) / _MAX_PLOT_COLUMNS)
    column_starts = np.arange(0, len(samples), samples_per_column)
    waveform = samples / np.abs(samples).max()
    minima = np.minimum.reduceat(waveform, column_starts)
    maxima = np.maximum.reduceat(waveform, column_starts)
    return {
        "seconds": len(samples) / SAMPLE_RATE,
        "first_frame_seconds": first_frame_seconds,
        "spectrogram_db": decibels.T.round().astype(int).tolist(),
        "spectrogram_step_seconds": frames_per_column / vad.FRAME_RATE,
        "envelope": np.column_stack([minima, maxima]).ravel().astype(float).round(2).tolist(),
        "envelope_step_seconds": samples_per_column / SAMPLE_RATE / 2,
    }
