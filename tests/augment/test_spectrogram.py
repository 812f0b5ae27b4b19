"""The mel filter bank, VTLP and SpecAugment."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.signals import create_chain, generate_tone, measure_peak_frequency
from transformers import WhisperFeatureExtractor

from dyssweep.augment.resynthesis import compute_log_mel, resynthesize_waveform
from dyssweep.augment.spectrogram import apply_masks, create_mel_filters

FREQUENCIES_HZ = [400, 1000, 3000, 6500]


def create_vtlp_chain(factor):
    return create_chain({"vtlp": {"factors": [factor]}})


def compute_warped_frequency(frequency, factor):
    knee = 4800 * min(factor, 1) / factor
    if frequency < knee:
        return factor * frequency
    return 8000 - (8000 - factor * knee) * (8000 - frequency) / (8000 - knee)


def measure_mel_centroid(samples, chain):
    frame_db = compute_log_mel(samples, chain, "hash")[:, 100]
    return np.average(np.arange(80), weights=10 ** (frame_db / 10))


@pytest.mark.parametrize("bin_count", [80, 128])
def test_filter_bank_matches_whisper_and_warping_preserves_a_flat_spectrum(bin_count):
    filters = create_mel_filters(bin_count, ())
    np.testing.assert_allclose(filters, WhisperFeatureExtractor(bin_count).mel_filters, atol=1e-9)
    for factor in (0.7, 1.04, 1.3):
        warped_filters = create_mel_filters(bin_count, create_vtlp_chain(factor))
        np.testing.assert_allclose(warped_filters.sum(axis=0), filters.sum(axis=0))


@pytest.mark.parametrize("factor", [0.8, 0.96, 1.1, 1.25])
@pytest.mark.parametrize("frequency", FREQUENCIES_HZ)
def test_vtlp_moves_a_tone_along_the_piecewise_linear_warp(factor, frequency):
    expected_centroid = measure_mel_centroid(generate_tone(compute_warped_frequency(frequency, factor)), ())
    actual_centroid = measure_mel_centroid(generate_tone(frequency), create_vtlp_chain(factor))
    assert actual_centroid == pytest.approx(expected_centroid, abs=0.15)


@pytest.mark.parametrize("frequency", FREQUENCIES_HZ)
def test_resynthesized_vtlp_has_the_warped_frequency(frequency):
    output = resynthesize_waveform(generate_tone(frequency), create_vtlp_chain(1.1), "hash")
    assert measure_peak_frequency(output) == pytest.approx(compute_warped_frequency(frequency, 1.1), abs=10)


@given(st.integers(1, 300), st.integers(0, 1000))
def test_masks_are_bounded_avoid_the_padding_and_do_not_modify_the_input(frame_count, seed):
    log_mel = np.random.default_rng(0).random((80, 304), dtype=np.float32)
    original = log_mel.copy()
    is_masked = apply_masks(log_mel, frame_count, create_chain("specaugment", seed), "hash") != log_mel
    np.testing.assert_array_equal(log_mel, original)
    assert not is_masked[:, frame_count:].any()
    assert is_masked[:, :frame_count].all(axis=1).sum() <= 2 * 15
    assert is_masked.all(axis=0).sum() <= 2 * 0.1 * frame_count


def test_masks_cover_both_axes_and_depend_on_the_seed():
    log_mel = np.random.default_rng(0).random((80, 300), dtype=np.float32)
    first_mask = apply_masks(log_mel, 300, create_chain("specaugment", seed=0), "hash") != log_mel
    second_mask = apply_masks(log_mel, 300, create_chain("specaugment", seed=1), "hash") != log_mel
    assert first_mask.all(axis=0).any()
    assert first_mask.all(axis=1).any()
    assert (first_mask != second_mask).any()
