"""The inputs that `transcribe` takes, and what it returns for audio without speech."""

import shutil

import numpy as np
import pandas as pd
import pytest
import soundfile
import soxr
from scipy.signal import lfilter
from support.builders import load_demo_utterances

import dyssweep
from dyssweep.audio.io import load_audio
from dyssweep.audio.vad import has_speech
from dyssweep.errors import ConfigError, InputFileError
from dyssweep.exporting.audio_inputs import expand_audio_inputs

UTTERANCES = load_demo_utterances("synthetic-mild", 2)


def generate_room_noise(seconds, seed=0):
    """Return low-pass noise with mains hum and a click."""
    noise = lfilter([0.001], [1, -0.95], np.random.default_rng(seed).normal(size=int(16_000 * seconds)))
    noise += 0.01 * np.sin(2 * np.pi * 50 * np.arange(len(noise)) / 16_000)
    noise[5000:5040] += 0.3
    return noise.astype(np.float32)


def test_every_form_of_input_gives_the_samples_of_its_file(tmp_path):
    paths = [
        shutil.copy(utterance.path, tmp_path / name)
        for utterance, name in zip(UTTERANCES, ["a.ogg", "b.OGG"], strict=True)
    ]
    (tmp_path / "._a.ogg").write_bytes(b"metadata")
    (tmp_path / "list.csv").write_text("audio\na.ogg\nb.OGG\n")
    expected = [load_audio(path) for path in paths]
    for audio in (tmp_path, str(tmp_path / "list.csv"), paths, pd.Series(map(str, paths)), expected):
        recordings = expand_audio_inputs(audio, 16_000)
        for recording, samples in zip(recordings, expected, strict=True):
            np.testing.assert_array_equal(recording.load(), samples)
    assert [recording.name for recording in expand_audio_inputs(tmp_path / "list.csv", 16_000)] == ["a.ogg", "b.OGG"]

    stereo = np.stack([soxr.resample(expected[0], 16_000, 48_000)] * 2)
    [recording] = expand_audio_inputs((stereo * 32768).astype(np.int16), 48_000)
    np.testing.assert_allclose(recording.load(), soxr.resample(stereo[0], 48_000, 16_000), atol=1e-4)


def test_unusable_inputs_are_named(tmp_path):
    with pytest.raises(InputFileError, match="has no file that ends in"):
        expand_audio_inputs(tmp_path, 16_000)
    with pytest.raises(ConfigError, match=r"array 0 has the shape \(100, 20\)"):
        expand_audio_inputs(np.zeros((20, 100)), 16_000)[0].load()


@pytest.mark.parametrize("seed", range(3))
def test_quiet_speech_in_noise_is_speech_and_the_noise_alone_is_not(seed):
    noise = generate_room_noise(20, seed)
    speech = load_audio(load_demo_utterances("synthetic-profound", 3)[seed].path)
    assert not has_speech(noise)
    noise[100_000 : 100_000 + len(speech)] += 0.01 * speech / speech.std()
    assert has_speech(noise)
    assert has_speech(1e-3 * noise)


def test_silence_and_room_noise_have_empty_transcripts(tmp_path, tiny_model_directory):
    soundfile.write(tmp_path / "silence.wav", np.zeros(16_000), 16_000)
    audio = [tmp_path / "silence.wav", UTTERANCES[0].path, generate_room_noise(2)]
    transcripts = dyssweep.transcribe(tiny_model_directory, audio)
    assert [bool(transcript) for transcript in transcripts] == [False, True, False]
    assert transcripts.names == [str(audio[0]), str(audio[1]), "array 2"]
