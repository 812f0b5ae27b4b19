"""The augmentation preview: audio files, and a page with the spectrograms before and after."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from dyssweep.audio.identity import hash_samples
from dyssweep.audio.io import MIN_SECONDS, SAMPLE_RATE, WINDOW_SECONDS, Samples, load_audio
from dyssweep.augment.config import BUILT_IN_AUGMENTATIONS, ScalarAugmentation
from dyssweep.augment.resynthesis import HOP_LENGTH, MEL_BIN_COUNT, compute_log_mel, resynthesize_waveform
from dyssweep.augment.spectrogram import LogMel
from dyssweep.augment.variants import AugmentationChain, AugmentationOp, list_complete_chains
from dyssweep.augment.waveform import augment_waveform
from dyssweep.common.files import write_file
from dyssweep.common.formatting import format_short_repr
from dyssweep.config.loader import load_augmentation_steps
from dyssweep.errors import ConfigError, CorpusError
from dyssweep.report.html.audio import encode_data_url
from dyssweep.report.html.audio_output import (
    compute_mel_ticks,
    validate_audio_suffix,
    validate_output_path,
    write_audio,
)
from dyssweep.report.html.templates import render_template

_MAX_VARIANTS = 36
_MAX_SECONDS = 2 * WINDOW_SECONDS
_GENERATOR = "dyssweep augment"
_EXAMPLE_STEP = "{tempo: {rates: [0.85]}}"


@dataclass(frozen=True)
class Preview:
    """The files that `preview_augmentation` wrote.

    Attributes:
        clips: A description of the augmentations in each audio file, by path.
        page: The HTML page with the spectrograms.
    """

    clips: dict[Path, str]
    page: Path

    __repr__ = format_short_repr


@dataclass(frozen=True)
class _SpectrogramPanel:
    title: str
    audio_url: str
    decibels: list[list[int]]


def preview_augmentation(source: Path | str, out: Path | str, steps: Any, *, seed: int = 0) -> Preview:
    """Write augmented copies of a recording, and a page that shows their spectrograms.

    Args:
        source: An audio file of at most 60 seconds.
        out: The .wav, .flac or .ogg file for the first variant. Further variants get the suffixes `-2`, `-3` and so
            on, and the page gets the extension .html.
        steps: An `augment` list or one of its items, as YAML text or as Python data. Each variant has every step.
        seed: The seed for augmentations that are sampled on each use.

    Returns:
        The paths of the audio files, as `clips`, and of the `page`.

    Raises:
        DyssweepError: If an argument is invalid, or an output would replace a file that this function did not write.
    """
    source_path = Path(source)
    output_path = Path(out)
    validate_audio_suffix(output_path)
    chains = _list_chains(steps, seed)
    original_samples = _load_source(source_path)
    sample_hash = hash_samples(original_samples)

    audio_paths = [output_path]
    audio_paths += [output_path.with_stem(f"{output_path.stem}-{number}") for number in range(2, len(chains) + 1)]
    page_path = output_path.with_suffix(".html")
    for path in (*audio_paths, page_path):
        validate_output_path(path, _GENERATOR, [source_path])

    original_log_mel = compute_log_mel(original_samples, (), sample_hash)
    panels = [_create_panel(f"Before: {source_path.name}", original_samples, original_log_mel)]
    descriptions = {}
    for path, chain in zip(audio_paths, chains, strict=True):
        waveform = augment_waveform(original_samples, chain, sample_hash)
        playback_samples = resynthesize_waveform(waveform, chain, sample_hash)
        description = ", then ".join(map(_describe_op, chain))
        peak = np.abs(playback_samples).max()
        if peak > 1:
            playback_samples /= peak
            description += f" (attenuated by {20 * np.log10(peak):.1f} dB to avoid clipping)"
        write_audio(path, playback_samples, _GENERATOR)
        descriptions[path] = description
        log_mel = compute_log_mel(waveform, chain, sample_hash)
        panels.append(_create_panel(f"After: {description}", playback_samples, log_mel))

    ticks = compute_mel_ticks(MEL_BIN_COUNT)
    page = render_template("preview.html.j2", panels=panels, ticks=ticks, frame_seconds=HOP_LENGTH / SAMPLE_RATE)
    write_file(page_path, page)
    return Preview(descriptions, page_path)


def _list_chains(steps: Any, seed: int) -> list[AugmentationChain]:
    chains = list_complete_chains(load_augmentation_steps(steps), seed)
    if chains == [()]:
        raise ConfigError(f"These augmentations make no change. Try, for example: {_EXAMPLE_STEP}")
    if len(chains) > _MAX_VARIANTS:
        raise ConfigError(
            f"These augmentations make {len(chains)} variants, and the limit is {_MAX_VARIANTS}. "
            f"Try, for example: {_EXAMPLE_STEP}"
        )
    return chains


def _load_source(path: Path) -> Samples:
    samples = load_audio(path)
    seconds = len(samples) / SAMPLE_RATE
    if not MIN_SECONDS <= seconds <= _MAX_SECONDS:
        raise CorpusError(f"{path} lasts {seconds:.2f} s. Give a recording of {MIN_SECONDS} to {_MAX_SECONDS} s.")
    return samples


def _create_panel(title: str, playback_samples: Samples, log_mel: LogMel) -> _SpectrogramPanel:
    return _SpectrogramPanel(title, encode_data_url(playback_samples), log_mel.round().astype(int).tolist())


def _describe_op(op: AugmentationOp) -> str:
    settings_class = BUILT_IN_AUGMENTATIONS.get(op.name)
    if settings_class and issubclass(settings_class, ScalarAugmentation):
        return f"{op.name} {op.amount:.3g}"
    return op.name
