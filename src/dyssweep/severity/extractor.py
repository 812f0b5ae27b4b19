"""Extracting features from recordings, as recorded or under a control condition."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from dyssweep.alignment.features import Frames, MfccExtractor
from dyssweep.alignment.path import align_frames
from dyssweep.audio.io import Samples, decode_audio, load_audio
from dyssweep.common.progress import ProgressCallback, StageCounter
from dyssweep.common.tables import read_table_rows
from dyssweep.common.text import normalize_text
from dyssweep.corpus.config import DEMO_MANIFEST
from dyssweep.corpus.recordings import Recording
from dyssweep.errors import ModelError, error_context, format_parameter
from dyssweep.hub import Checkpoint, load_model_info
from dyssweep.severity.acoustics import (
    CHUNK_FRAME_COUNT,
    MFCC_COUNT,
    NormalizedAudio,
    compute_energy,
    compute_mfcc_chunks,
    extract_silence,
    replace_speech,
)
from dyssweep.severity.config import CONTROL, GAIN_CHANGE_DB, LOUDER, QUIETER, SILENCE, SPEECH, STAND_IN
from dyssweep.severity.types import MEASURE_NAMES, RecordingFeatures

if TYPE_CHECKING:
    from dyssweep.severity.encoder import WhisperFeatureModel

EXTRACTION_STAGE = "Extracting features"
_MAX_ALIGNMENT_REFERENCES = 3
_REFERENCE_CACHE_SIZE = 1000


def resolve_encoder(name: str, language: str) -> Checkpoint:
    """Return the pinned Whisper checkpoint for `name`, which is a model on the hub or a local directory.

    Raises:
        ModelError: If the model is not a Whisper, or does not support `language`.
    """
    directory = Path(name).expanduser()
    model_info = load_model_info(str(directory.resolve()) if directory.is_dir() else name)
    if model_info.languages is None:
        raise ModelError(
            f"{format_parameter('encoder')}: {name} is a CTC model. Use a Whisper model, such as openai/whisper-tiny."
        )
    if language not in model_info.languages:
        raise ModelError(
            f"{format_parameter('language')}: {name} does not support '{language}'. Use a code such as en."
        )
    return model_info.checkpoint


class FeatureExtractor:
    """Extracts each recording's features independently, so that only `control_recordings` affect other speakers.

    Args:
        whisper: The frozen Whisper. With None, no embedding is computed, and energy is the only measure.
        language: The language of the texts.
        with_chunks: Whether to compute MFCC chunks.
        control_recordings: Recordings of control speakers, which are the references for the alignment cost.
    """

    def __init__(
        self,
        whisper: Checkpoint | None,
        language: str,
        *,
        with_chunks: bool,
        control_recordings: Iterable[Recording] = (),
    ) -> None:
        self._with_chunks = with_chunks
        self._whisper: WhisperFeatureModel | None = None
        if whisper:
            from dyssweep.severity import encoder

            self._whisper = encoder.WhisperFeatureModel(whisper.download(), language)
        self._references_by_text: dict[str, list[Recording]] = defaultdict(list)
        for recording in control_recordings:
            self._references_by_text[recording.normalized_text].append(recording)
        self._mfcc_extractor = MfccExtractor()
        self._get_reference_frames = lru_cache(_REFERENCE_CACHE_SIZE)(self._extract_reference_frames)

    def extract_by_speaker(
        self, recordings_by_speaker: Mapping[str, Sequence[Recording]], progress: ProgressCallback
    ) -> dict[str, RecordingFeatures]:
        """Return the features of each speaker's unmodified recordings."""
        counter = StageCounter(progress, EXTRACTION_STAGE, sum(map(len, recordings_by_speaker.values())))
        features_by_speaker = {}
        for speaker, recordings in recordings_by_speaker.items():
            features = self.extract_features(recordings, SPEECH, counter.advance)
            if features is not None:
                features_by_speaker[speaker] = features
        return features_by_speaker

    def extract_features(
        self, recordings: Sequence[Recording], condition: str, on_recording: Callable[[], object]
    ) -> RecordingFeatures | None:
        """Return the features of `recordings` under `condition`.

        Args:
            recordings: One speaker's recordings. If `condition` needs silence, those without any are skipped.
            condition: One of `CONDITIONS`.
            on_recording: Called after each recording.

        Returns:
            The features, or None if every recording was skipped.
        """
        rows = []
        with threadpool_limits(1, "blas"):  # numpy's idle threads spin, which would halve torch's speed
            for recording in recordings:
                samples = _apply_condition(_decode_recording(recording), condition)
                if samples is not None:
                    with error_context(recording.source):
                        rows.append(self._extract_row(samples, recording, condition))
                on_recording()
        return RecordingFeatures.concatenate(rows) if rows else None

    def _extract_row(self, samples: Samples, recording: Recording, condition: str) -> RecordingFeatures:
        """Return the features of `samples`, which are the audio of `recording` under `condition`."""
        measures = {"energy": float(np.log10(1 + compute_energy(samples)))}
        embedding = np.empty(0, np.float32)
        if self._whisper:
            audio = NormalizedAudio(samples)
            text, normalized_text = _get_texts(recording, condition)
            embedding, measures["confidence"] = self._whisper.compute_features(audio, text)
            measures["rate"] = audio.compute_log_rate(normalized_text)
            measures["pauses"] = audio.compute_pause_fraction()
            measures["pitch"] = audio.compute_pitch_iqr()
            if condition == SPEECH:  # only the labelling rules use this measure, and only on unmodified speech
                measures["alignment"] = self._compute_alignment_cost(samples, normalized_text)
        if self._with_chunks:
            chunks = compute_mfcc_chunks(samples)
        else:
            chunks = np.empty((0, CHUNK_FRAME_COUNT, MFCC_COUNT), np.float32)
        return RecordingFeatures(
            measures=np.array([[measures.get(name, np.nan) for name in MEASURE_NAMES]], np.float32),
            embeddings=embedding[None],
            chunks=chunks,
            chunk_recording_indices=np.zeros(len(chunks), np.int64),
        )

    def _compute_alignment_cost(self, samples: Samples, normalized_text: str) -> float:
        """Return the mean DTW cost against control recordings of the same text, or NaN if there are none."""
        references = self._references_by_text.get(normalized_text, [])[:_MAX_ALIGNMENT_REFERENCES]
        if not references:
            return np.nan
        frames = self._mfcc_extractor.extract_frames(samples)
        costs = [align_frames(self._get_reference_frames(reference), frames).cost for reference in references]
        return float(np.mean(costs))

    def _extract_reference_frames(self, recording: Recording) -> Frames:
        return self._mfcc_extractor.extract_frames(_decode_recording(recording))


class _StandInSentence(NamedTuple):
    samples: Samples
    text: str


@cache
def _load_stand_in_sentence() -> _StandInSentence:
    """Load the synthetic sentence that replaces every speaker's speech under the `STAND_IN` condition."""
    rows = (row for _, row in read_table_rows(DEMO_MANIFEST, ("audio", "text")))
    control_row = next(row for row in rows if row["severity"] == CONTROL)
    return _StandInSentence(load_audio(DEMO_MANIFEST.parent / control_row["audio"]), control_row["text"])


def _apply_condition(samples: Samples, condition: str) -> Samples | None:
    """Return `samples` as modified by `condition`, or None if it needs silence and they contain none."""
    if condition == LOUDER:
        return samples * np.float32(10 ** (GAIN_CHANGE_DB / 20))
    if condition == QUIETER:
        return samples * np.float32(10 ** (-GAIN_CHANGE_DB / 20))
    if condition == SILENCE:
        return extract_silence(samples)
    if condition == STAND_IN:
        return replace_speech(samples, _load_stand_in_sentence().samples)
    return samples


def _get_texts(recording: Recording, condition: str) -> tuple[str, str]:
    """Return the text that is spoken in `recording` under `condition`, and its normalised form."""
    if condition == SILENCE:
        return "", ""
    if condition == STAND_IN:
        text = _load_stand_in_sentence().text
        return text, normalize_text(text)
    return recording.text, recording.normalized_text


def _decode_recording(recording: Recording) -> Samples:
    return decode_audio(recording.read_bytes(), recording.source)
