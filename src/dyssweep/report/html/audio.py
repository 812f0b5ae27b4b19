"""Embedding recordings in a page as data URLs."""

import base64
import io
from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd
import soundfile

from dyssweep.audio.io import SAMPLE_RATE, Samples, decode_audio
from dyssweep.common.formatting import format_items
from dyssweep.corpus.config import CorpusSettings
from dyssweep.corpus.loader import CorpusLoader
from dyssweep.corpus.recordings import Recording
from dyssweep.errors import CorpusError, format_parameter
from dyssweep.storage.records import AUDIO_DIGEST_LENGTH

RecordingKey = tuple[str, str]
"""A speaker's name and an utterance ID."""

_MAX_EMBEDDED_HOURS = 5
_SECONDS_PER_HOUR = 3600
_DURATION_TOLERANCE_SECONDS = 0.001


def encode_recordings(
    settings: CorpusSettings, keys: Iterable[RecordingKey], results: pd.DataFrame
) -> dict[RecordingKey, str]:
    """Load recordings from a corpus, and return their data URLs by key.

    Args:
        settings: The corpus.
        keys: The recordings to encode. A recording counts towards the size limit once for each occurrence.
        results: The results table, against which each recording's identity is checked.

    Raises:
        CorpusError: If the corpus or a recording is missing, a recording is not the one that was scored, or the
            total exceeds `_MAX_EMBEDDED_HOURS`.
    """
    keys = list(keys)
    recordings = _load_recordings(settings, keys)
    _validate_identities({key: recordings[key] for key in keys}, results, settings)
    hours = sum(recordings[key].seconds for key in keys) / _SECONDS_PER_HOUR
    if hours > _MAX_EMBEDDED_HOURS:
        raise CorpusError(
            f"The report would contain {hours:.1f} hours of audio, and the limit is {_MAX_EMBEDDED_HOURS}. "
            "Report on fewer speakers."
        )
    urls = {}
    for key in sorted(set(keys), key=lambda key: recordings[key].source.read_order):
        recording = recordings[key]
        urls[key] = encode_data_url(decode_audio(recording.read_bytes(), recording.source))
    return urls


def encode_data_url(samples: Samples) -> str:
    """Encode mono samples at `SAMPLE_RATE` as an MP3 data URL. Re-encoding drops the source file's metadata."""
    buffer = io.BytesIO()
    soundfile.write(buffer, np.clip(samples, -1, 1), SAMPLE_RATE, format="MP3")
    return f"data:audio/mpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"


def _load_recordings(settings: CorpusSettings, keys: list[RecordingKey]) -> dict[RecordingKey, Recording]:
    """Load every recording of the speakers in `keys`, and check that each of `keys` is among them."""
    path = settings.location
    hint = f"Pass the corpus manifest of these results as {format_parameter('manifest')}."
    if not path.exists():
        raise CorpusError(f"Cannot embed the audio, because {path} does not exist. {hint}")

    loader = CorpusLoader(settings)
    requested_keys = set(keys)
    speakers = {speaker for speaker, _ in keys}.intersection(loader.speaker_names)
    corpus = loader.load_speakers(speakers, is_preferred_copy=lambda recording: _get_key(recording) in requested_keys)
    recordings = {_get_key(recording): recording for recording in corpus.recordings}

    missing_keys = [key for key in keys if key not in recordings]
    if missing_keys:
        labels = [f"{utterance_id} of {speaker}" for speaker, utterance_id in missing_keys]
        raise CorpusError(f"{path} has no usable audio for {format_items(labels)}. {hint}")
    return recordings


def _validate_identities(
    recordings: Mapping[RecordingKey, Recording], results: pd.DataFrame, settings: CorpusSettings
) -> None:
    """Compare each recording with its rows: by `audio_digest`, or by `seconds` in a sweep's row that has no digest.

    Only a sweep's table has `raw_hypothesis`. Another table's `seconds` may be rounded, or measure something else.
    """
    rows = results.reindex(columns=["speaker", "utterance", "audio_digest", "seconds"]).drop_duplicates()
    durations = pd.to_numeric(rows.pop("seconds"), errors="coerce")
    changed_labels = []
    for (speaker, utterance_id, digest), seconds in zip(rows.itertuples(index=False), durations, strict=True):
        recording = recordings.get((str(speaker), str(utterance_id)))
        if recording is None:
            continue
        if isinstance(digest, str) and digest:
            is_changed = digest != recording.digest[:AUDIO_DIGEST_LENGTH]
        else:
            is_changed = "raw_hypothesis" in results and abs(seconds - recording.seconds) > _DURATION_TOLERANCE_SECONDS
        if is_changed:
            changed_labels.append(f"{utterance_id} of {speaker}")
    if changed_labels:
        labels = format_items(dict.fromkeys(changed_labels))
        raise CorpusError(
            f"In {settings.location}, the audio is not what was scored for {labels}. "
            "Restore those recordings, or launch again to score the current ones."
        )


def _get_key(recording: Recording) -> RecordingKey:
    return recording.utterance.speaker, recording.id
