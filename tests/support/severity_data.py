"""Test data for severity: rated corpora built from the demo audio, and simulated features."""

import csv

import numpy as np
import soundfile
from support.builders import load_demo_utterances

from dyssweep.audio.io import SAMPLE_RATE, load_audio
from dyssweep.severity.acoustics import CHUNK_FRAME_COUNT, MFCC_COUNT
from dyssweep.severity.config import BACKGROUND_CONDITIONS, HIGH, LOUDER, LOW, QUIETER, SPEECH
from dyssweep.severity.types import MEASURE_NAMES, RecordingFeatures

_DEFAULT_NOISE_LEVEL = 0.002
_UTTERANCES_PER_DEMO_SPEAKER = 60
_MEASURE_SLOPES = {"energy": 1, "rate": -1, "pauses": 1, "pitch": 0, "confidence": -1, "alignment": 1}
"""The change in each simulated measure per unit of impairment."""


def add_background_noise(speech, noise_level, rng):
    """Pad `speech` with 250 ms of silence on each side, and add white noise of standard deviation `noise_level`."""
    padded = np.pad(speech, SAMPLE_RATE // 4)
    return (padded + noise_level * rng.normal(size=len(padded))).astype(np.float32)


def write_rated_corpus(directory, grades, *, clips=3, noise_levels=None, voice=None, gain=0.2):
    """Write a corpus in which every speaker reads the same texts, and return the path of its manifest.

    Args:
        directory: The directory to create.
        grades: Each speaker's rating: "mild", "profound" or "control".
        clips: The number of recordings of each speaker.
        noise_levels: The level of background noise for each grade.
        voice: The grade whose demo voice every speaker has. By default, each has the voice of their own grade.
        gain: The factor by which all audio is scaled.
    """
    rng = np.random.default_rng(0)
    directory.mkdir(parents=True)
    texts = [utterance.text for utterance in load_demo_utterances("synthetic-control", clips)]
    rows = [("audio", "speaker", "text", "severity")]
    for speaker_index, (speaker, grade) in enumerate(grades.items()):
        noise_level = (noise_levels or {}).get(grade, _DEFAULT_NOISE_LEVEL)
        for utterance in load_demo_utterances(f"synthetic-{voice or grade}", _UTTERANCES_PER_DEMO_SPEAKER):
            if utterance.text in texts:
                file_name = f"{speaker_index}-{utterance.path.stem}.wav"
                samples = add_background_noise(load_audio(utterance.path), noise_level, rng)
                soundfile.write(directory / file_name, gain * samples, SAMPLE_RATE)
                rows.append((file_name, speaker, utterance.text, grade))
    manifest_path = directory / "manifest.csv"
    with manifest_path.open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return manifest_path


def create_classes(low_count, high_count):
    """Return the classes of the speakers l0, l1, ... (low) and h0, h1, ... (high)."""
    low_classes = {f"l{index}": LOW for index in range(low_count)}
    return low_classes | {f"h{index}": HIGH for index in range(high_count)}


def create_features(recording_count=1, **measures):
    """Return features that have only the specified `measures`, each a scalar or one value for each recording."""
    columns = [np.broadcast_to(measures.get(name, np.nan), recording_count) for name in MEASURE_NAMES]
    return RecordingFeatures(
        measures=np.stack(columns, axis=1).astype(np.float32),
        embeddings=np.empty((recording_count, 0), np.float32),
        chunks=np.empty((0, CHUNK_FRAME_COUNT, MFCC_COUNT), np.float32),
        chunk_recording_indices=np.empty(0, int),
    )


def simulate_speaker(impairment, rng, recording_count=6, background=None):
    """Return a simulated speaker's features under each condition.

    Args:
        impairment: Shifts the measures and the first channel of the embeddings, except under background conditions.
        rng: The random generator.
        recording_count: The number of recordings.
        background: Shifts the MFCCs and the second channel of the embeddings. It is random by default.
    """
    if background is None:
        background = rng.normal()
    speech_features = _simulate_features(impairment, background, recording_count, rng)
    background_features = _simulate_features(0.5, background, recording_count, rng)
    features = dict.fromkeys((SPEECH, LOUDER, QUIETER), speech_features)
    return features | dict.fromkeys(BACKGROUND_CONDITIONS, background_features)


def _simulate_features(impairment, background, recording_count, rng):
    slopes = np.array([_MEASURE_SLOPES[name] for name in MEASURE_NAMES])
    measures = slopes * impairment + rng.normal(0, 0.1, (len(MEASURE_NAMES), recording_count)).T
    embeddings = np.array([impairment, background]) + rng.normal(0, 0.1, (recording_count, 2))
    chunks = background + rng.normal(0, 1, (recording_count, CHUNK_FRAME_COUNT, MFCC_COUNT))
    return RecordingFeatures(
        measures=measures.astype(np.float32),
        embeddings=embeddings.astype(np.float32),
        chunks=chunks.astype(np.float32),
        chunk_recording_indices=np.arange(recording_count),
    )
