"""Acoustic measures on synthetic tones, and Whisper's features on demo speech."""

import numpy as np
import pytest
import torch
from scipy.signal import get_window
from support.builders import load_demo_utterances
from support.severity_data import add_background_noise

from dyssweep.audio.io import SAMPLE_RATE, load_audio
from dyssweep.severity.acoustics import (
    NormalizedAudio,
    compute_energy,
    compute_mfcc_chunks,
    extract_silence,
    replace_speech,
)
from dyssweep.severity.encoder import WhisperFeatureModel

PAUSE = 0


def synthesize_tones(*segments, noise_level=0.001):
    """Concatenate harmonic tones. Each segment is a duration in seconds and a frequency in hertz, or `PAUSE`."""
    hertz = np.concatenate([np.full(round(seconds * SAMPLE_RATE), frequency) for seconds, frequency in segments])
    phase = 2 * np.pi * np.cumsum(hertz) / SAMPLE_RATE
    tones = np.where(hertz == PAUSE, 0, 0.3 * (np.sin(phase) + np.sin(2 * phase) / 2))
    return add_background_noise(tones, noise_level, np.random.default_rng(0))


@pytest.fixture(scope="module")
def whisper(tiny_model_directory):
    return WhisperFeatureModel(tiny_model_directory, "en")


@pytest.fixture(scope="module")
def demo_sentence():
    """The samples and the text of one recording."""
    [utterance] = load_demo_utterances("synthetic-control", 1)
    return add_background_noise(load_audio(utterance.path), 0.002, np.random.default_rng(0)), utterance.text


def test_rate_and_pauses_exclude_leading_and_trailing_silence():
    two_seconds_of_speech = [(0.7, 150), (0.5, PAUSE), (0.4, 150), (0.1, PAUSE), (0.3, 150)]
    audio = NormalizedAudio(synthesize_tones((1, PAUSE), *two_seconds_of_speech, (2, PAUSE)))
    assert np.exp(audio.compute_log_rate("ten little pigs")) == pytest.approx(13 / 2, rel=0.03)
    assert audio.compute_pause_fraction() == pytest.approx(0.5 / 2, abs=0.02)


@pytest.mark.parametrize(("second_hertz", "expected_semitones"), [(120, 0), (180, 7.02)])
def test_pitch_iqr_is_in_semitones(second_hertz, expected_semitones):
    audio = NormalizedAudio(synthesize_tones((0.5, 120), (0.5, second_hertz)))
    assert audio.compute_pitch_iqr() == pytest.approx(expected_semitones, abs=0.1)


@pytest.mark.parametrize("pause_seconds", [0.2, 3])
def test_extracted_silence_has_background_level_and_fixed_length(pause_seconds):
    silence = extract_silence(synthesize_tones((0.5, 150), (pause_seconds, PAUSE), (0.5, 150), noise_level=0.004))
    assert len(silence) == SAMPLE_RATE
    assert silence.std() == pytest.approx(0.004, rel=0.1)


def test_trimmed_recording_has_no_silence():
    trim_count = SAMPLE_RATE // 5
    assert extract_silence(synthesize_tones((1, 150))[trim_count:-trim_count]) is None


def test_replace_speech_preserves_only_speech_level_and_background():
    replacement = synthesize_tones((1, 150), noise_level=0)
    from_short = replace_speech(0.1 * synthesize_tones((0.5, 150), noise_level=0.004), replacement)
    from_long = replace_speech(0.1 * synthesize_tones((3, 150), noise_level=0.004), replacement)
    assert len(from_short) == len(from_long)
    for samples in (from_short, from_long):
        assert samples[:4000].std() == pytest.approx(0.0004, rel=0.1)
        assert samples[10_000:20_000].std() == pytest.approx(0.0237, rel=0.1)


def test_energy_matches_published_definition():
    samples = synthesize_tones((0.33, 150))
    window = get_window("hamming", 400, fftbins=False)
    expected = 0
    for start in range(0, len(samples) - 399, 400):
        frame = samples[start : start + 400].astype(float)
        expected += ((32768 * frame * window) ** 2).sum()
    assert compute_energy(samples) == pytest.approx(expected)


@pytest.mark.parametrize(("sample_count", "chunk_count"), [(1600, 1), (16_000, 1), (50_000, 3)])
def test_chunks_have_100_frames_of_40_mfccs(sample_count, chunk_count):
    samples = synthesize_tones((4, 150))[:sample_count]
    assert compute_mfcc_chunks(samples).shape == (chunk_count, 100, 40)


def test_measures_and_embedding_are_gain_invariant(whisper, demo_sentence):
    samples, text = demo_sentence

    def compute_values(gain):
        audio = NormalizedAudio(samples * np.float32(gain))
        embedding, confidence = whisper.compute_features(audio, text)
        measures = [audio.compute_log_rate(text), audio.compute_pause_fraction(), audio.compute_pitch_iqr()]
        return [*measures, confidence, *embedding]

    assert compute_values(gain=0.003) == pytest.approx(compute_values(gain=1), abs=1e-3)


def test_confidence_matches_transformers_and_is_lower_for_wrong_text(whisper, demo_sentence, tiny_model_directory):
    from transformers import WhisperForConditionalGeneration, WhisperProcessor

    samples, text = demo_sentence
    processor = WhisperProcessor.from_pretrained(tiny_model_directory, language="en", task="transcribe")
    tokens = processor.tokenizer(f" {text}", return_tensors="pt").input_ids
    features = processor(samples, sampling_rate=SAMPLE_RATE, return_tensors="pt").input_features
    with torch.no_grad():
        logits = WhisperForConditionalGeneration.from_pretrained(tiny_model_directory)(
            features, decoder_input_ids=tokens
        ).logits
    prefix_length = 4
    expected = -torch.nn.functional.cross_entropy(logits[0, prefix_length - 1 : -1], tokens[0, prefix_length:]).item()

    audio = NormalizedAudio(samples)
    assert whisper.compute_features(audio, text).confidence == pytest.approx(expected, abs=0.15)
    assert whisper.compute_features(audio, "Purple monkeys dance.").confidence < expected - 2


@pytest.mark.parametrize(
    "samples", [np.zeros(SAMPLE_RATE, np.float32), synthesize_tones((29.5, 150))], ids=["zeros", "30 s"]
)
def test_features_are_finite_for_extreme_audio(whisper, samples):
    assert np.isfinite(whisper.compute_features(NormalizedAudio(samples), "").embedding).all()
    assert np.isfinite(compute_mfcc_chunks(samples)).all()
