"""Aligning each recording of a corpus with the control speakers' recordings of the same text."""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from dataclasses import dataclass
from functools import cache
from statistics import fmean, geometric_mean
from typing import NamedTuple

import joblib

from dyssweep.alignment.feature_spec import FeatureSpec
from dyssweep.alignment.features import MAX_RECORDING_SECONDS, FrameExtractor, Frames
from dyssweep.alignment.path import align_frames, realign_with_drops
from dyssweep.audio.io import decode_audio
from dyssweep.audio.source import Seconds
from dyssweep.common.progress import ProgressCallback
from dyssweep.common.text import normalize_text
from dyssweep.corpus.recordings import Recording
from dyssweep.errors import ConfigError, ExecutionError, format_parameter
from dyssweep.runtime.resources import detect_machine_resources

_MAX_REFERENCES_PER_CONTROL = 3
_MAX_PAIR_COUNT = 5_000_000
_PROGRESS_STAGE = "Aligning"

_MIN_PARALLEL_SECONDS = 30  # less work than this runs in the calling process by default
_WORKER_BYTES = 2**30
_WORKER_IDLE_TIMEOUT_SECONDS = 10  # joblib would otherwise keep the workers, and their models, for five minutes

# The coefficients of a rough model of CPU time.
_SECONDS_PER_PAIR = 0.002
_SECONDS_PER_DURATION_PRODUCT = 0.0003
_MFCC_REAL_TIME_FACTOR = 0.002
_ENCODER_REAL_TIME_FACTOR = 0.01


class PairMetrics(NamedTuple):
    """The metrics of one alignment, or their average over several.

    Attributes:
        tempo: The sample's tempo relative to the reference's.
        cost: The mean match cost of plain DTW.
        dropped_share: The fraction of the sample's speech that Drop-DTW drops.
        missing_share: The fraction of the reference's speech that Drop-DTW drops.
    """

    tempo: float
    cost: float
    dropped_share: float
    missing_share: float


@dataclass(frozen=True)
class RecordingMeasurement:
    """One recording's `metrics`, averaged over each control's references and then over the controls."""

    speaker: str
    text: str
    is_sentence: bool
    speech_seconds: Seconds
    metrics: PairMetrics


@dataclass(frozen=True)
class TextGroup:
    """The recordings of one exact text.

    Near-duplicate texts are separate groups, because their differing words would be attributed to the speaker.

    Attributes:
        text: The normalised text.
        recordings: The recordings to measure.
        references: The control speakers' recordings that they are aligned with.
    """

    text: str
    recordings: list[Recording]
    references: list[Recording]

    def get_references(self, recording: Recording) -> list[Recording]:
        """Return the references for `recording`, which exclude its speaker's and any copy of its audio."""
        return [
            reference
            for reference in self.references
            if reference.utterance.speaker != recording.utterance.speaker
            and reference.decoded_hash != recording.decoded_hash
        ]


def group_by_text(recordings: Iterable[Recording], controls: Container[str], language: str) -> list[TextGroup]:
    """Group the recordings that can be aligned with a control's, and sort the groups by text.

    Args:
        recordings: The recordings of all speakers, including the controls.
        controls: The control speakers' names.
        language: The language code for normalising the texts.
    """
    recordings_by_text = defaultdict(list)
    for recording in recordings:
        if recording.seconds <= MAX_RECORDING_SECONDS:
            text = normalize_text(recording.utterance.prompt, language) or recording.normalized_text
            recordings_by_text[text].append(recording)
    groups = []
    for text, text_recordings in sorted(recordings_by_text.items()):
        group = TextGroup(text, text_recordings, _select_references(text_recordings, controls))
        paired_recordings = [recording for recording in text_recordings if group.get_references(recording)]
        if paired_recordings:
            groups.append(TextGroup(text, paired_recordings, group.references))
    return groups


def measure_groups(
    groups: Sequence[TextGroup], feature_spec: FeatureSpec, workers: int | None, progress: ProgressCallback
) -> list[RecordingMeasurement]:
    """Measure every recording of `groups`. The order of the results does not depend on `workers`.

    Args:
        groups: The result of `group_by_text`.
        feature_spec: The features to align on.
        workers: The process count. By default it is the core count for over about 30 s of work, and otherwise 1.
        progress: Receives the number of recordings measured.

    Raises:
        ConfigError: If `workers` is under 1, or there are too many pairs of recordings.
        ExecutionError: If a worker process dies.
    """
    if workers is not None and workers < 1:
        raise ConfigError(f"{format_parameter('workers')} is {workers}. Give 1 or more.")
    pair_count = sum(len(group.recordings) * len(group.references) for group in groups)
    if pair_count > _MAX_PAIR_COUNT:
        raise ConfigError(
            f"There are {pair_count:,} pairs of recordings, and the limit is {_MAX_PAIR_COUNT:,}. "
            f"Select fewer speakers with {format_parameter('speakers')}."
        )
    worker_count = min(workers or _choose_worker_count(groups, feature_spec), len(groups))
    recording_count = sum(len(group.recordings) for group in groups)
    progress(_PROGRESS_STAGE, 0, recording_count)

    if worker_count > 1:
        results = _measure_in_parallel(groups, feature_spec, worker_count)
    else:
        extractor = feature_spec.load_extractor()
        results = (_measure_group(group, extractor) for group in groups)
    measurements = []
    for group_measurements in results:
        measurements += group_measurements
        progress(_PROGRESS_STAGE, len(measurements), recording_count)
    return measurements


def _select_references(recordings: Iterable[Recording], controls: Container[str]) -> list[Recording]:
    recordings_by_control = defaultdict(list)
    for recording in recordings:
        if recording.utterance.speaker in controls:
            recordings_by_control[recording.utterance.speaker].append(recording)
    references = []
    for control_recordings in recordings_by_control.values():
        references += control_recordings[:_MAX_REFERENCES_PER_CONTROL]
    return references


def _choose_worker_count(groups: Sequence[TextGroup], feature_spec: FeatureSpec) -> int:
    if sum(_estimate_cpu_seconds(group, feature_spec) for group in groups) <= _MIN_PARALLEL_SECONDS:
        return 1
    machine = detect_machine_resources()
    return max(1, min(machine.cpus, machine.free_bytes // _WORKER_BYTES))


def _estimate_cpu_seconds(group: TextGroup, feature_spec: FeatureSpec) -> float:
    recording_seconds = sum(recording.seconds for recording in group.recordings)
    reference_seconds = sum(reference.seconds for reference in group.references)
    real_time_factor = _MFCC_REAL_TIME_FACTOR if feature_spec.kind == "mfcc" else _ENCODER_REAL_TIME_FACTOR
    return (
        _SECONDS_PER_PAIR * len(group.recordings) * len(group.references)
        + _SECONDS_PER_DURATION_PRODUCT * recording_seconds * reference_seconds
        + real_time_factor * recording_seconds
    )


def _measure_in_parallel(
    groups: Sequence[TextGroup], feature_spec: FeatureSpec, worker_count: int
) -> Iterator[list[RecordingMeasurement]]:
    """Yield the measurements of each group in order, from `worker_count` single-threaded processes."""
    with joblib.parallel_config("loky", inner_max_num_threads=1, idle_worker_timeout=_WORKER_IDLE_TIMEOUT_SECONDS):
        parallel = joblib.Parallel(worker_count, return_as="generator")
    try:
        yield from parallel(joblib.delayed(_measure_group_in_worker)(group, feature_spec) for group in groups)
    except BrokenExecutor:
        raise ExecutionError(
            f"An alignment worker died, possibly for lack of memory. Lower {format_parameter('workers')}."
        ) from None


def _measure_group_in_worker(group: TextGroup, feature_spec: FeatureSpec) -> list[RecordingMeasurement]:
    return _measure_group(group, _load_cached_extractor(feature_spec))


@cache
def _load_cached_extractor(feature_spec: FeatureSpec) -> FrameExtractor:
    return feature_spec.load_extractor()


def _measure_group(group: TextGroup, extractor: FrameExtractor) -> list[RecordingMeasurement]:
    reference_frames = {id(reference): _extract_frames(reference, extractor) for reference in group.references}
    measurements = []
    for recording in group.recordings:
        frames = reference_frames.get(id(recording)) or _extract_frames(recording, extractor)
        metrics_by_control = defaultdict(list)
        for reference in group.get_references(recording):
            pair_metrics = _measure_pair(reference_frames[id(reference)], frames)
            metrics_by_control[reference.utterance.speaker].append(pair_metrics)
        control_averages = [_average_metrics(metrics) for metrics in metrics_by_control.values()]
        measurements.append(
            RecordingMeasurement(
                speaker=recording.utterance.speaker,
                text=group.text,
                is_sentence=recording.is_sentence,
                speech_seconds=frames.speech_seconds,
                metrics=_average_metrics(control_averages),
            )
        )
    return measurements


def _extract_frames(recording: Recording, extractor: FrameExtractor) -> Frames:
    return extractor.extract_frames(decode_audio(recording.read_bytes(), recording.source), recording.source)


def _measure_pair(reference: Frames, sample: Frames) -> PairMetrics:
    alignment = align_frames(reference, sample)
    drop_alignment = realign_with_drops(alignment)
    return PairMetrics(
        tempo=alignment.tempo,
        cost=alignment.cost,
        dropped_share=drop_alignment.dropped_share("sample"),
        missing_share=drop_alignment.dropped_share("reference"),
    )


def _average_metrics(metrics: Sequence[PairMetrics]) -> PairMetrics:
    """Return the geometric mean of the tempos, which are ratios, and the arithmetic mean of the other metrics."""
    tempos, costs, dropped_shares, missing_shares = zip(*metrics, strict=True)
    return PairMetrics(geometric_mean(tempos), fmean(costs), fmean(dropped_shares), fmean(missing_shares))
