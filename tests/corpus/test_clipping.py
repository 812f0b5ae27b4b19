"""Detecting clipped recordings, and reporting them for each speaker and microphone."""

import csv
import json

import numpy as np
import pytest
import soundfile
import soxr
from support.builders import load_demo_utterances
from support.corpora import load_recordings, write_test_file

from dyssweep import read_corpus
from dyssweep.audio.io import load_audio
from dyssweep.report.tables.corpus import render_corpus_summary


@pytest.fixture(scope="module")
def waveforms():
    """Peak-normalised synthetic speech."""
    waveforms = [load_audio(utterance.path) for utterance in load_demo_utterances("synthetic-moderate", 4)]
    return [samples / np.abs(samples).max() for samples in waveforms]


def list_clipping_flags(directory, waveforms, suffix="wav", subtype=None, sample_rate=16000):
    for index, samples in enumerate(waveforms):
        soundfile.write(directory / f"{index}.{suffix}", samples, sample_rate, subtype=subtype)
    rows = "".join(f"{index}.{suffix},ann,hello\n" for index in range(len(waveforms)))
    recordings = load_recordings(write_test_file(directory / "manifest.csv", f"audio,speaker,text\n{rows}"))
    return [recording.is_clipped for recording in recordings.values()]


@pytest.mark.parametrize(("suffix", "subtype"), [("wav", None), ("wav", "FLOAT"), ("wav", "ULAW"), ("ogg", "VORBIS")])
def test_only_clipped_speech_is_flagged(tmp_path, waveforms, suffix, subtype):
    clipped = [np.clip(6 * samples, -1, 1) for samples in waveforms]
    assert list_clipping_flags(tmp_path, [*waveforms, *clipped], suffix, subtype) == [False] * 4 + [True] * 4


def test_clipping_is_found_after_attenuation_on_one_side_or_in_one_channel(tmp_path, waveforms):
    clean = waveforms[0]
    clipped = np.clip(4 * clean, -1, 1)
    assert list_clipping_flags(tmp_path, [clipped / 5, np.maximum(clean, -0.2), np.c_[clean, clipped]]) == [True] * 3


def test_smooth_peaks_at_a_high_sample_rate_are_not_flagged(tmp_path, waveforms):
    upsampled = [soxr.resample(samples, 16000, 48000) for samples in waveforms]
    tone = np.sin(2 * np.pi * 101 * np.arange(48000) / 48000)
    signals = [samples / np.abs(samples).max() for samples in (*upsampled, tone)]
    assert list_clipping_flags(tmp_path, signals, sample_rate=48000) == [False] * 5


def test_every_format_counts_clipping_for_each_microphone(tmp_path, waveforms):
    session = tmp_path / "M/M05/Session1"
    for number, samples in enumerate(waveforms):
        write_test_file(session / f"prompts/{number:04}.txt", "hello")
        write_test_file(session / f"wav_headMic/{number:04}.wav", np.clip(samples * (4 if number else 1), -1, 1))
        write_test_file(session / f"wav_arrayMic/{number:04}.wav", samples / 2)
    corpus = read_corpus(tmp_path)

    assert json.loads(render_corpus_summary(corpus, "json"))["clipping"] == [
        {"speaker": "M05", "microphone": "array", "clipped": 0, "checked": 4},
        {"speaker": "M05", "microphone": "head", "clipped": 3, "checked": 4},
    ]
    [row] = csv.DictReader(render_corpus_summary(corpus, "csv").splitlines())
    assert (row["clipped"], row["clipping"]) == ("3", "array 0 of 4, head 3 of 4")
    assert ["M05", "head", "3", "4", "75%"] in map(str.split, render_corpus_summary(corpus, "table").splitlines())
