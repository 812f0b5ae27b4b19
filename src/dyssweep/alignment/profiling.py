"""Profiling every speaker of a corpus against its control speakers."""

import datetime
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from statistics import fmean

import numpy as np

from dyssweep.alignment.feature_spec import FeatureKind, FeatureSpec, resolve_feature_spec
from dyssweep.alignment.features import MAX_RECORDING_SECONDS
from dyssweep.alignment.measurement import RecordingMeasurement, group_by_text, measure_groups
from dyssweep.alignment.profiles import CorpusProfile, SpeakerProfile
from dyssweep.audio.source import AUDIO_SUFFIXES
from dyssweep.common.formatting import format_items
from dyssweep.common.progress import ProgressCallback, ignore_progress
from dyssweep.common.validation import validate_config
from dyssweep.corpus.config import CorpusSettings
from dyssweep.corpus.loader import CorpusLoader, Speaker
from dyssweep.corpus.types import CONTROL, is_synthetic
from dyssweep.errors import ConfigError, CorpusError, format_parameter
from dyssweep.storage.sweep_store import MANIFEST_FILE, SweepStore

_MAX_HARDEST_TEXTS = 5
_MIN_RECORDINGS_FOR_PERCENTILES = 5
_RATE_STEP = 0.05
_MIN_RATE = 0.5
_MAX_RATE = 2


def align_corpus(
    source: Path | str | None = None,
    *,
    controls: Iterable[str] = (),
    speakers: Iterable[str] = (),
    features: FeatureKind = "mfcc",
    model: Path | str | None = None,
    layer: int | None = None,
    workers: int | None = None,
    progress: ProgressCallback = ignore_progress,
) -> CorpusProfile:
    """Align each speaker's recordings with the control speakers' recordings of the same texts, and summarise them.

    Args:
        source: A corpus, or a sweep directory, which stores the result for its report. The default is the newest sweep.
        controls: The control speakers. By default, those whose severity is `control`.
        speakers: The speakers of a corpus to profile. By default, all of them.
        features: `mfcc`, `whisper` or `encodec`.
        model: The hub name or directory of the Whisper or EnCodec model.
        layer: The Whisper encoder layer, from 1. The default is at three quarters of the encoder's depth.
        workers: The process count. By default it is the core count for over about 30 s of work, and otherwise 1.
        progress: Receives the progress of checking and then aligning the recordings.

    Raises:
        ConfigError: If an argument is invalid.
        CorpusError: If the corpus is unreadable, has no controls, or has no text in common with them.
        ModelError: If `model` cannot be used.
    """
    speaker_names = _to_name_list(speakers)
    if source is None or is_sweep_directory(Path(source)):
        if speaker_names:
            raise ConfigError(
                f"A sweep's report shows all of its speakers. Omit {format_parameter('speakers')}, or name a corpus."
            )
        store = SweepStore.open(source)
        manifest = store.load_manifest()
        corpus_section = manifest.corpus_section
        language = manifest.settings["language"]
        speaker_names = sorted({trial.speaker for trial in manifest.trials})
    elif Path(source).suffix.lower() in AUDIO_SUFFIXES:
        raise ConfigError(f"{source} is one recording. Give a reference and a sample, or else a corpus.")
    else:
        store = None
        corpus_section = {"path": Path(source).expanduser()}
        language = "en"

    profile = _profile_corpus(
        validate_config(CorpusSettings, corpus_section, ("corpus",)),
        resolve_feature_spec(features, model, layer),
        speakers=speaker_names,
        controls=_to_name_list(controls),
        language=language,
        workers=workers,
        progress=progress,
    )
    if store is not None:
        profile.save(store)
    return profile


def is_sweep_directory(path: Path) -> bool:
    """Return whether `align_corpus` treats `path` as a sweep directory, instead of a corpus."""
    return (path / MANIFEST_FILE).is_file()


def _to_name_list(names: Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _profile_corpus(
    settings: CorpusSettings,
    feature_spec: FeatureSpec,
    *,
    speakers: list[str],
    controls: list[str],
    language: str,
    workers: int | None,
    progress: ProgressCallback,
) -> CorpusProfile:
    loader = CorpusLoader(settings, language)
    control_names = loader.resolve_speakers(controls) or _find_controls(loader, settings)
    selected_names = loader.resolve_speakers(speakers) or loader.speaker_names
    subject_names = [name for name in selected_names if name not in control_names]
    corpus = loader.load_speakers([*subject_names, *control_names], progress=progress)

    groups = group_by_text(corpus.recordings, control_names, language)
    if not groups:
        raise CorpusError(
            f"In {settings.location}, no other speaker has a usable recording, of up to {MAX_RECORDING_SECONDS} s, of "
            f"a text that {format_items(control_names, ' or ')} read. Name controls who read the same prompts."
        )
    measurements_by_speaker = defaultdict(list)
    for measurement in measure_groups(groups, feature_spec, workers, progress):
        measurements_by_speaker[measurement.speaker].append(measurement)
    control_costs = _average_costs_by_text(
        measurement for name in control_names for measurement in measurements_by_speaker[name]
    )

    # A single control has no other control to be compared with.
    profiled_names = subject_names + control_names if len(control_names) > 1 else subject_names
    return CorpusProfile(
        corpus=str(settings.location.absolute()),
        date=datetime.date.today(),
        features=feature_spec.name,
        synthetic=is_synthetic(corpus.speakers),
        controls=control_names,
        speakers=[
            _profile_speaker(corpus.speakers[name], name in control_names, measurements_by_speaker[name], control_costs)
            for name in profiled_names
        ],
    )


def _find_controls(loader: CorpusLoader, settings: CorpusSettings) -> list[str]:
    names = [name for name in loader.speaker_names if loader.get_traits(name).get("severity") == CONTROL]
    if not names:
        raise CorpusError(
            f"No speaker in {settings.location} has the severity '{CONTROL}'. "
            f"Name one or more with {format_parameter('controls')}: {format_items(loader.speaker_names)}."
        )
    return names


def _profile_speaker(
    speaker: Speaker, is_control: bool, measurements: Sequence[RecordingMeasurement], control_costs: Mapping[str, float]
) -> SpeakerProfile:
    unpaired_count = len(speaker.recordings) - len(measurements)
    if not measurements:
        return SpeakerProfile(speaker=speaker.name, control=is_control, takes=0, unpaired=unpaired_count)

    tempos, costs, dropped_shares, missing_shares = zip(*(item.metrics for item in measurements), strict=True)
    sample_durations = [measurement.speech_seconds for measurement in measurements]
    reference_durations = [seconds * tempo for seconds, tempo in zip(sample_durations, tempos, strict=True)]
    low_tempo, median_tempo, high_tempo = np.exp(np.quantile(np.log(tempos), [0.1, 0.5, 0.9]))
    has_percentiles = len(measurements) >= _MIN_RECORDINGS_FOR_PERCENTILES

    rates = [1 / median_tempo]
    if has_percentiles:
        rates += [low_tempo / median_tempo, high_tempo / median_tempo]
    words = [measurement for measurement in measurements if not measurement.is_sentence]
    sentences = [measurement for measurement in measurements if measurement.is_sentence]
    return SpeakerProfile(
        speaker=speaker.name,
        control=is_control,
        takes=len(measurements),
        unpaired=unpaired_count,
        tempo=median_tempo,
        tempo_low=low_tempo if has_percentiles else None,
        tempo_high=high_tempo if has_percentiles else None,
        cost=fmean(costs),
        dropped_share=fmean(dropped_shares, weights=sample_durations),
        missing_share=fmean(missing_shares, weights=reference_durations),
        hardest_words=_find_hardest_texts(words, control_costs),
        hardest_sentences=_find_hardest_texts(sentences, control_costs),
        suggested_rates=[] if is_control else _quantize_rates(rates),
    )


def _average_costs_by_text(measurements: Iterable[RecordingMeasurement]) -> dict[str, float]:
    costs_by_text = defaultdict(list)
    for measurement in measurements:
        costs_by_text[measurement.text].append(measurement.metrics.cost)
    return {text: fmean(costs) for text, costs in costs_by_text.items()}


def _find_hardest_texts(measurements: Sequence[RecordingMeasurement], control_costs: Mapping[str, float]) -> list[str]:
    """Rank texts by their cost minus the cost between controls, since some texts vary between any two speakers.

    At most the top half is returned.
    """
    default_cost = fmean(control_costs.values()) if control_costs else 0.0
    excess_costs = {
        text: cost - control_costs.get(text, default_cost)
        for text, cost in _average_costs_by_text(measurements).items()
    }
    ranked_texts = sorted(excess_costs, key=lambda text: -excess_costs[text])
    return ranked_texts[: min(_MAX_HARDEST_TEXTS, len(ranked_texts) // 2)]


def _quantize_rates(rates: Sequence[float]) -> list[float]:
    """Clip `rates` and round them to multiples of `_RATE_STEP`. Duplicates and the identity rate are removed."""
    step_counts = np.round(np.clip(rates, _MIN_RATE, _MAX_RATE) / _RATE_STEP)
    return sorted({round(step_count * _RATE_STEP, 2) for step_count in step_counts.tolist()} - {1})
