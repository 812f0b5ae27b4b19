"""The acoustic effect of each waveform augmentation."""

import librosa
import numpy as np
import pytest
from scipy.signal import lfilter, welch
from support.builders import load_demo_utterances
from support.signals import SAMPLE_RATE, TIMES, create_chain, generate_tone, measure_peak_frequency

from dyssweep.audio.io import load_audio
from dyssweep.augment.waveform import augment_waveform

# A 200 Hz tone and then a brief 600 Hz tone, which reveals whether the end of a recording is cropped.
TWO_TONES = generate_tone(np.where(TIMES < 1.8, 200, 600))
VOWEL_FORMANTS_HZ = (500, 1500, 2500)
VOWEL_PITCH_HZ = 100


def apply_step(samples, **step):
    return augment_waveform(samples, create_chain(step), "hash")


def measure_level_db(samples, reference):
    return 20 * np.log10(np.linalg.norm(samples) / np.linalg.norm(reference))


def generate_vowel():
    """Return an impulse train at `VOWEL_PITCH_HZ`, filtered by resonances at `VOWEL_FORMANTS_HZ`."""
    poles = [
        np.exp((-np.pi * 80 + sign * 2j * np.pi * frequency) / SAMPLE_RATE)
        for frequency in VOWEL_FORMANTS_HZ
        for sign in (1, -1)
    ]
    impulses = np.arange(len(TIMES)) % (SAMPLE_RATE // VOWEL_PITCH_HZ) == 0
    samples = lfilter([1], np.poly(poles).real, impulses)
    return (0.3 * samples / np.abs(samples).max()).astype(np.float32)


def measure_formants(samples):
    """Return the frequencies of the three lowest narrow-band LPC poles."""
    steady_part = samples[4000:-4000].astype(float)
    roots = np.roots(librosa.lpc(steady_part * np.hanning(len(steady_part)), order=10))
    narrow_roots = roots[(roots.imag > 0) & (np.abs(roots) > 0.93)]
    return np.sort(np.angle(narrow_roots))[:3] * SAMPLE_RATE / (2 * np.pi)


@pytest.mark.parametrize("rate", [0.5, 0.85, 1.15, 2])
@pytest.mark.parametrize("name", ["tempo", "speed", "TimeStretch"])
def test_rate_changes_preserve_the_ending_and_only_speed_shifts_the_pitch(name, rate):
    settings = {"min_rate": rate, "max_rate": rate} if name == "TimeStretch" else {"range": [rate, rate]}
    output = apply_step(TWO_TONES, **{name: settings})
    pitch_factor = rate if name == "speed" else 1
    assert len(output) == pytest.approx(len(TWO_TONES) / rate, abs=2)
    assert measure_peak_frequency(output[: len(output) // 2]) == pytest.approx(200 * pitch_factor, rel=0.01)
    ending = output[int(0.92 * len(output)) : int(0.98 * len(output))]
    assert measure_peak_frequency(ending) == pytest.approx(600 * pitch_factor, rel=0.01)
    assert ending.std() > 0.5 * TWO_TONES.std()


@pytest.mark.parametrize("semitones", [-12, -2, 1, 12])
def test_pitch_shifts_the_frequency_and_preserves_the_length(semitones):
    output = apply_step(TWO_TONES, pitch={"semitones": [semitones]})
    assert len(output) == len(TWO_TONES)
    assert measure_peak_frequency(output[:SAMPLE_RATE]) == pytest.approx(200 * 2 ** (semitones / 12), rel=0.02)


@pytest.mark.parametrize(
    ("alpha", "expected_formants"),
    [(-0.1, (610, 1808, 2947)), (-0.05, (552, 1648, 2718)), (0.05, (453, 1364, 2294)), (0.1, (409, 1239, 2099))],
)
def test_formant_shift_preserves_pitch_length_and_level(alpha, expected_formants):
    vowel = generate_vowel()
    np.testing.assert_allclose(measure_formants(vowel), VOWEL_FORMANTS_HZ, rtol=0.02)
    output = apply_step(vowel, formant={"alphas": [alpha]})
    np.testing.assert_allclose(measure_formants(output), expected_formants, rtol=0.03)
    pitch = np.median(librosa.yin(output, fmin=60, fmax=300, sr=SAMPLE_RATE))
    assert pitch == pytest.approx(VOWEL_PITCH_HZ, rel=0.01)
    assert len(output) == len(vowel)
    assert measure_level_db(output, vowel) == pytest.approx(0, abs=0.01)


def test_formant_shift_adds_no_spectral_tilt():
    white_noise = np.random.default_rng(0).normal(0, 0.1, len(TIMES)).astype(np.float32)
    _, power = welch(apply_step(white_noise, formant={"alphas": [-0.1]}), nperseg=64)
    assert np.ptp(10 * np.log10(power[4:-1])) < 4


def test_formant_shift_approaches_the_identity_at_zero():
    speech = load_audio(load_demo_utterances("synthetic-mild", 1)[0].path)
    assert measure_level_db(apply_step(speech, formant={"alphas": [1e-6]}) - speech, speech) < -60


@pytest.mark.parametrize(("color", "db_per_octave"), [("white", 0), ("pink", -3), ("brown", -6)])
def test_noise_has_the_requested_snr_and_spectral_slope(color, db_per_octave):
    noise = apply_step(TWO_TONES, noise={"snr_db": [15], "color": color}) - TWO_TONES
    assert measure_level_db(TWO_TONES, noise) == pytest.approx(15, abs=0.01)
    frequencies, power = welch(noise, SAMPLE_RATE, nperseg=512)
    slope, _ = np.polyfit(np.log2(frequencies[8:-1]), 10 * np.log10(power[8:-1]), 1)
    assert slope == pytest.approx(db_per_octave, abs=0.3)


def test_gain_does_not_clip():
    np.testing.assert_allclose(apply_step(TWO_TONES, gain={"db": [20]}), 10 * TWO_TONES, rtol=1e-6)


@pytest.mark.parametrize("rt60", [0.2, 0.8])
def test_reverb_has_the_requested_decay_time_and_direct_level(rt60):
    impulse = (TIMES == 0).astype(np.float32)
    response = apply_step(impulse, reverb={"rt60": [rt60], "direct_db": 6})
    # Schroeder's backward integration. The fall from -5 dB to -35 dB takes half of RT60.
    remaining_energy = np.cumsum(response[:0:-1].astype(float) ** 2)[::-1]
    decay_db = 10 * np.log10(np.maximum(remaining_energy / remaining_energy[0], 1e-30))
    decay_sample_count = np.argmax(decay_db < -35) - np.argmax(decay_db < -5)
    assert 2 * decay_sample_count / SAMPLE_RATE == pytest.approx(rt60, rel=0.08)
    assert measure_level_db(response[:1], response[1:]) == pytest.approx(6, abs=0.01)


@pytest.mark.parametrize("name", ["tempo", "pitch", "speed", "formant", "noise", "gain", "reverb"])
def test_level_is_stable_on_silence_a_pure_tone_and_the_shortest_recording(name):
    tone = generate_tone(440)
    for samples in (np.zeros(SAMPLE_RATE, np.float32), np.pad(tone, 4000), tone[:1600]):
        output = apply_step(samples, **{name: {}})
        assert output.dtype == np.float32
        assert 0.2 * samples.std() <= output.std() <= 2 * samples.std()
