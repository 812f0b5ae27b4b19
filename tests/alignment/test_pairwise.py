"""`align` on MFCCs, with samples made by known edits of the reference."""

import itertools

import librosa
import numpy as np
import pytest
from support.splices import change_tempo, compute_iou, generate_self_pairs

from dyssweep import align
from dyssweep.audio import vad
from dyssweep.audio.io import SAMPLE_RATE
from dyssweep.errors import ConfigError, CorpusError

NO_DROPS = {"reference": [], "sample": []}


def apply_tempo(samples, rate):
    return change_tempo(samples, rate, np.random.default_rng(0))


def slice_seconds(start, end):
    return slice(round(start * SAMPLE_RATE), round(end * SAMPLE_RATE))


def synthesize_vowels(pitch_hz, vowels):
    """Return harmonic tones at `pitch_hz`, with one formant for each (frequency in Hz, seconds) of `vowels`."""
    harmonics = np.arange(pitch_hz, 4000, pitch_hz)
    tones = []
    for formant_hz, seconds in vowels:
        times = np.arange(seconds * SAMPLE_RATE) / SAMPLE_RATE
        amplitudes = np.exp(-np.square((harmonics - formant_hz) / 400))
        tones.append(amplitudes @ np.sin(2 * np.pi * np.outer(harmonics, times)))
    return np.concatenate(tones) / 10


def compute_spectrum(samples):
    """Return the magnitude spectrum of up to the first second of `samples`, indexed by frequency in Hz."""
    return np.abs(np.fft.rfft(samples, SAMPLE_RATE))


def compute_envelope(samples):
    return np.abs(samples).reshape(-1, 320).mean(axis=1)


@pytest.fixture(scope="module")
def spliced_alignments(sentences):
    """Nine (pair, Drop-DTW alignment) tuples for each edit, by edit."""
    waveforms = {"a": {"": sentences[0::2]}, "b": {"": sentences[1::2]}}
    alignments = {}
    for pair in generate_self_pairs(waveforms, 9, np.random.default_rng(0)):
        alignments.setdefault(pair.edit, []).append((pair, align(pair.reference, pair.sample, drop=True)))
    return alignments


def test_mel_power_equals_librosa(sentences):
    samples = sentences[0] - sentences[0].mean()
    spectrum = np.abs(librosa.stft(np.pad(samples, (120, 400)), n_fft=400, hop_length=160, center=False)) ** 2
    expected = (librosa.filters.mel(sr=SAMPLE_RATE, n_fft=400, n_mels=40) @ spectrum).T
    actual = vad.compute_mel_power(samples)
    assert len(actual) == np.ceil(len(samples) / 160)
    np.testing.assert_allclose(actual, expected[: len(actual)], rtol=1e-3, atol=1e-9)


def test_alignment_is_invariant_to_gain_and_dc_offset(sentences):
    alignment = align(sentences[0], sentences[0] / 50 + 0.01, drop=True)
    assert (alignment.cost, alignment.tempo) == pytest.approx((0, 1), abs=1e-6)
    np.testing.assert_allclose(alignment.path[:, 0], alignment.path[:, 1])
    assert alignment.dropped == NO_DROPS
    assert alignment.stretches == []


def test_int16_samples_are_accepted(sentences):
    assert align(sentences[0], (sentences[0] * 2**15).astype(np.int16)).cost < 1e-4


@pytest.mark.parametrize("rate", [0.5, 0.8, 1.4])
def test_path_and_tempo_recover_a_known_rate(sentences, rate):
    alignment = align(sentences[1], apply_tempo(sentences[1], rate))
    assert alignment.tempo == pytest.approx(rate, rel=0.04)
    assert np.median(alignment.local_tempo) == pytest.approx(rate, rel=0.04)
    assert np.median(np.abs(alignment.path[:, 0] - rate * alignment.path[:, 1])) < 0.02
    assert alignment.cost < align(sentences[1], sentences[2]).cost / 4


def test_surrounding_silence_only_shifts_the_times(sentences):
    reference = sentences[2]
    sample = apply_tempo(reference, 0.8)
    padded_sample = np.pad(sample, (3 * SAMPLE_RATE, SAMPLE_RATE))
    padded_sample = padded_sample + np.random.default_rng(0).normal(0, 1e-3, len(padded_sample))
    padded_sample[4000] = 1  # a click in the leading silence

    expected = align(reference, sample, drop=True)
    actual = align(reference, padded_sample, drop=True)
    assert actual.tempo == pytest.approx(expected.tempo, rel=0.02)
    assert actual.sample.speech == pytest.approx(np.add(expected.sample.speech, 3), abs=0.03)
    assert actual.dropped == NO_DROPS
    assert (np.diff(actual.path, axis=0) >= 0).all()
    assert actual.path[0].tolist() == [0, 0]
    assert actual.path[-1] == pytest.approx([len(reference) / SAMPLE_RATE, len(padded_sample) / SAMPLE_RATE], abs=0.011)


@pytest.mark.parametrize(("kind", "rate"), [("drawn out", 0.5), ("rushed", 2)])
def test_local_tempo_change_is_located(sentences, kind, rate):
    reference = sentences[3]
    span = slice_seconds(0.4, 1)
    sample = np.concatenate([reference[: span.start], apply_tempo(reference[span], rate), reference[span.stop :]])
    [segment] = [segment for segment in align(reference, sample).stretches if segment.kind == kind]
    assert compute_iou([segment.reference], (0.4, 1)) > 0.7
    assert compute_iou([segment.sample], (0.4, 0.4 + 0.6 / rate)) > 0.7
    assert segment.tempo == pytest.approx(rate, rel=0.2)


def test_substituted_audio_is_reported_as_unlike(sentences):
    sample = sentences[3].copy()
    sample[slice_seconds(0.5, 0.8)] = np.random.default_rng(0).normal(0, 0.1, round(0.3 * SAMPLE_RATE))
    spans = [segment.sample for segment in align(sentences[3], sample).stretches if segment.kind == "unlike"]
    assert compute_iou(spans, (0.5, 0.8)) > 0.5


@pytest.mark.parametrize(
    ("edit", "side", "kind"),
    [
        ("repeat", "sample", "repeat"),
        ("foreign", "sample", "extra"),
        ("pause", "sample", "pause"),
        ("missing", "reference", "missing"),
    ],
)
def test_estimated_drop_costs_locate_and_classify_an_edit(spliced_alignments, edit, side, kind):
    ious = []
    is_classified = []
    for pair, alignment in spliced_alignments[edit]:
        ious.append(compute_iou(alignment.dropped[side], pair.span))
        is_classified.append(any(segment.kind == kind for segment in alignment.stretches))
    assert np.median(ious) >= 0.7
    assert np.mean(is_classified) > 0.6


def test_nothing_is_dropped_from_clean_pairs(spliced_alignments):
    for _, alignment in spliced_alignments["clean"]:
        assert alignment.dropped == NO_DROPS


def test_drop_options_control_which_frames_are_dropped(sentences):
    complete = sentences[4]
    shortened = np.delete(complete, slice_seconds(0.4, 0.8))
    assert compute_iou(align(complete, shortened, drop=True).dropped["reference"], (0.4, 0.8)) > 0.7
    assert compute_iou(align(complete, shortened, drop=True, price=0.05).dropped["reference"], (0.4, 0.8)) > 0.7
    assert align(complete, shortened, drop=True, one_sided=True).dropped["reference"] == []
    assert align(shortened, complete).dropped == NO_DROPS


def test_price_that_drops_every_frame_is_rejected(sentences):
    with pytest.raises(ConfigError, match="every frame is dropped"):
        align(sentences[4], sentences[5], drop=True, price=1e-6)


def test_retiming_to_the_same_recording_is_the_identity(sentences):
    alignment = align(sentences[0], sentences[0])
    unfaded_span = slice_seconds(alignment.sample.start + 0.01, alignment.sample.end - 0.01)
    np.testing.assert_allclose(alignment.retimed()[unfaded_span], sentences[0][unfaded_span], atol=1e-5)


def test_retimed_audio_has_the_reference_timing_and_the_sample_pitch():
    sample_pitch_hz = 130
    reference = synthesize_vowels(200, [(500, 0.4), (1500, 0.2), (2500, 0.5)])
    sample = synthesize_vowels(sample_pitch_hz, [(500, 0.2), (1500, 0.6), (2500, 0.7)])
    retimed = align(reference, sample).retimed()
    assert len(retimed) == len(reference)
    for formant_hz, start, end in [(500, 0.05, 0.33), (1500, 0.45, 0.55), (2500, 0.67, 1.05)]:
        vowel = retimed[slice_seconds(start, end)]
        nearest_harmonic_hz = sample_pitch_hz * round(formant_hz / sample_pitch_hz)
        assert compute_spectrum(vowel * np.hanning(len(vowel))).argmax() == pytest.approx(nearest_harmonic_hz, abs=3)


def test_retiming_removes_insertions_and_leaves_omissions_silent(sentences):
    reference = sentences[6]
    beep_hz = 6000
    beep = 0.3 * np.sin(np.arange(6000) * 2 * np.pi * beep_hz / SAMPLE_RATE)
    sample = np.insert(np.delete(reference, slice_seconds(1.8, 2.2)), 8000, beep)
    retimed = align(reference, sample, drop=True).retimed()
    assert compute_spectrum(retimed)[beep_hz] < compute_spectrum(sample)[beep_hz] / 20
    assert not retimed[slice_seconds(1.9, 2.1)].any()
    span = slice_seconds(0, 1.7)
    assert np.corrcoef(compute_envelope(retimed[span]), compute_envelope(reference[span]))[0, 1] > 0.95


def test_degenerate_recordings_give_finite_results(sentences):
    impulse = np.zeros(8000)
    impulse[4000] = 1
    sine = np.sin(np.arange(8000) * np.pi / 8)
    noise = np.random.default_rng(0).normal(size=1600)
    clipped_speech = np.sign(sentences[0])
    short_speech = sentences[0][3000:4700]
    for reference, sample in itertools.product([impulse, sine, noise, clipped_speech, short_speech], repeat=2):
        alignment = align(reference, sample, drop=True)
        assert "nan" not in str(alignment.as_dict())
        retimed = alignment.retimed()
        assert np.isfinite(retimed).all()
        assert len(retimed) == len(reference)


@pytest.mark.parametrize(
    ("sample", "error_type", "message"),
    [
        (np.zeros(16_000), CorpusError, "The sample is silent"),
        (np.zeros(0), CorpusError, "0.000 s"),
        (np.arange(181 * SAMPLE_RATE) % 2.0, CorpusError, "the limit is 180 s"),
        ("nowhere.wav", CorpusError, "nowhere.wav"),
        (np.ones((100, 13)), ConfigError, "use dyssweep.dtw"),
        (np.full(16_000, np.nan), ConfigError, "finite mono samples"),
    ],
)
def test_invalid_sample_is_rejected(sentences, sample, error_type, message):
    with pytest.raises(error_type, match=message):
        align(sentences[0], sample)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"price": 0.3}, "Add `drop`"),
        ({"drop": True, "price": np.nan}, "not a cosine distance"),
        ({"layer": 2}, "`layer` requires `features` to be whisper"),
        ({"model": "openai/whisper-tiny"}, "`model` requires `features` to be whisper or encodec"),
        ({"features": "wisper"}, "Did you mean 'whisper'"),
    ],
)
def test_invalid_options_are_rejected(sentences, options, message):
    with pytest.raises(ConfigError, match=message):
        align(sentences[0], sentences[1], **options)
