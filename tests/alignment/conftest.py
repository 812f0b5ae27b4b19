import csv

import numpy as np
import pytest
import soundfile
from support.builders import load_demo_utterances
from support.splices import change_tempo

from dyssweep.audio.io import SAMPLE_RATE, load_audio
from dyssweep.corpus.config import DEMO_MANIFEST


@pytest.fixture(scope="session")
def sentences():
    """Eight waveforms of about 2.5 s, each of which joins two demo recordings."""
    waveforms = [load_audio(DEMO_MANIFEST.parent / f"synthetic-mild/{number:03}.ogg") for number in range(1, 17)]
    return [np.concatenate(pair) for pair in zip(waveforms[::2], waveforms[1::2], strict=True)]


@pytest.fixture(scope="session")
def pausing_speaker():
    """A speaker name that needs escaping in both HTML and CSV."""
    return "=<b>pauses</b>"


@pytest.fixture(scope="session")
def manifest_path(tmp_path_factory, pausing_speaker):
    """A corpus whose speakers are all edits of one voice. Its audio files are numbered from 1.wav in row order.

    For each of eight texts, the rows are:
        c1, c2: controls, at tempos 0.95 and 1 / 0.95.
        slow: at tempo 0.7. This speaker also has a ninth text, which no control read.
        `pausing_speaker`: with a pause from 0.625 to 1.25 s, and with the wrong audio for "charlie".

    The last speaker, `unpaired`, has no text in common with any other.
    """
    directory = tmp_path_factory.mktemp("corpus")
    rng = np.random.default_rng(0)
    rows = [("audio", "speaker", "text", "severity")]

    def add_recording(speaker, text, samples, severity="mild"):
        file_name = f"{len(rows)}.wav"
        soundfile.write(directory / file_name, samples, SAMPLE_RATE)
        rows.append((file_name, speaker, text, severity))

    *utterances, extra_utterance = load_demo_utterances("synthetic-mild", 9)
    extra_samples = load_audio(extra_utterance.path)
    texts = ["alpha", "bravo", "charlie", "delta", *(utterance.text for utterance in utterances[4:])]
    for utterance, text in zip(utterances, texts, strict=True):
        samples = load_audio(utterance.path)
        add_recording("c1", text, change_tempo(samples, 0.95, rng), "Control")
        add_recording("c2", text.upper(), change_tempo(samples, 1 / 0.95, rng), "Control")
        add_recording("slow", text, change_tempo(samples, 0.7, rng))
        unpaused_samples = extra_samples if text == "charlie" else samples
        add_recording(pausing_speaker, text, np.insert(unpaused_samples, 10_000, np.zeros(10_000)))
    add_recording("slow", extra_utterance.text, extra_samples)
    add_recording("unpaired", "nobody else says this", extra_samples[::-1])

    path = directory / "manifest.csv"
    with path.open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return path
