"""Fixed copies, sampled operations, reproducibility, and audiomentations transforms."""

import hashlib
import random
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support.corpora import generate_noise, write_test_file

from dyssweep.augment.config import BUILT_IN_AUGMENTATIONS, ScalarAugmentation
from dyssweep.augment.external import list_transform_names
from dyssweep.augment.variants import list_variants, sample_chain
from dyssweep.augment.waveform import augment_waveform
from dyssweep.config.loader import load_augmentation_steps
from dyssweep.errors import ConfigError

SAMPLES = (generate_noise(0) / 2**15).astype(np.float32)
SAMPLED_STEPS = """[{tempo: {range: [0.5, 1.2]}}, {pitch: {range: [-2, 2]}}, {speed: {range: [0.9, 1.1]}},
    {formant: {range: [-0.1, 0.1]}}, {reverb: {range: [0.2, 0.4]}}, {noise: {range: [10, 30]}},
    {gain: {range: [-6, 6]}}, {AddGaussianSNR: {}}, {LowPassFilter: {min_cutoff_freq: 2e3}}]"""
SCALAR_AUGMENTATIONS = [name for name, cls in BUILT_IN_AUGMENTATIONS.items() if issubclass(cls, ScalarAugmentation)]


def load_variants(steps):
    return list_variants(load_augmentation_steps(steps))


def summarize_chain(chain):
    return [(op.name, op.amount) for op in chain]


def hash_augmented_audio(seed):
    [template] = load_variants(SAMPLED_STEPS)
    chain = sample_chain(template, np.random.default_rng(seed))
    return hashlib.sha256(augment_waveform(SAMPLES, chain, "hash")).hexdigest()


def get_global_rng_states():
    return random.getstate(), np.random.get_state()[1].tolist()


def test_fixed_steps_form_a_cartesian_product_that_includes_the_original():
    variants = load_variants("[{tempo: {rates: [0.9, 1]}}, {specaugment: {copies: 1}}]")
    assert [summarize_chain(variant) for variant in variants] == [
        [],
        [("specaugment", 1)],
        [("tempo", 0.9)],
        [("tempo", 0.9), ("specaugment", 1)],
    ]


@pytest.mark.parametrize("name", SCALAR_AUGMENTATIONS)
def test_range_is_sampled_uniformly_with_its_probability_and_in_list_order(name):
    default_amounts = BUILT_IN_AUGMENTATIONS[name].DEFAULT_AMOUNTS
    low = min(default_amounts)
    high = max(default_amounts)
    _, template = load_variants([{name: {"range": [low, high], "probability": 0.3}}, {"gain": {"db": [3]}}])
    rng = np.random.default_rng(0)
    chains = [sample_chain(template, rng) for _ in range(1000)]
    assert {summarize_chain(chain)[-1] for chain in chains} == {("gain", 3)}
    scaled_amounts = [(chain[0].amount - low) / (high - low) for chain in chains if len(chain) == 2]
    assert len(scaled_amounts) == pytest.approx(300, abs=40)
    np.testing.assert_allclose(np.quantile(scaled_amounts, [0, 0.5, 1]), [0, 0.5, 1], atol=0.08)


def test_seed_reproduces_audio_in_another_process_and_preserves_global_rng_state():
    hash_augmented_audio(0)  # the lazy imports may use the global generators
    initial_states = get_global_rng_states()
    code = "from augment.test_variants import hash_augmented_audio; print(hash_augmented_audio(1))"
    subprocess_hash = subprocess.check_output([sys.executable, "-c", code], cwd=Path(__file__).parents[1], text=True)
    assert hash_augmented_audio(1) == subprocess_hash.strip() != hash_augmented_audio(2)
    assert get_global_rng_states() == initial_states


@pytest.mark.parametrize("step", ["{noise: {snr_db: [10, 11]}}", "{AddGaussianNoise: {copies: 2}}"])
def test_fixed_noise_depends_only_on_the_copy_and_the_recording(step):
    def get_noise(chain, sample_hash):
        return augment_waveform(SAMPLES, chain, sample_hash) - SAMPLES

    _, first_copy, second_copy = load_variants(step)
    noises = [get_noise(first_copy, "a"), get_noise(second_copy, "a"), get_noise(first_copy, "b")]
    np.testing.assert_allclose(np.corrcoef(noises), np.eye(3), atol=0.05)
    np.testing.assert_array_equal(get_noise(first_copy, "a"), noises[0])


def test_every_external_transform_runs_or_names_its_missing_package(tmp_path):
    audio_directory = str(write_test_file(tmp_path / "noise/a.wav").parent)
    required_arguments = {
        "AddBackgroundNoise": {"sounds_path": audio_directory},
        "AddShortNoises": {"sounds_path": audio_directory},
        "ApplyImpulseResponse": {"ir_path": audio_directory},
        "AdjustDuration": {"duration_seconds": 2},
    }
    assert len(list_transform_names()) > 30
    error_messages = []
    for name in set(list_transform_names()) - {"Resample"}:
        try:
            [template] = load_variants({name: required_arguments.get(name, {})})
        except ConfigError as error:
            error_messages.append(str(error))
        else:
            assert len(augment_waveform(SAMPLES, sample_chain(template, np.random.default_rng(0)), "hash")) > 0
    for message in error_messages:
        assert re.search("(Limiter|LoudnessNormalization|Mp3Compression|RoomSimulator): it needs the package", message)


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ("{tempo: {rates: [0.9], range: [0.8, 1]}}", "augment.0.tempo: 'rates' makes fixed copies"),
        ("{tempo: {probability: 0.5}}", "no 'probability'"),
        ("{pitch: {range: [2, -2]}}", "augment.0.pitch.range: give the lowest"),
        ("{formant: {range: [0, 0.5]}}", "augment.0.formant.range.1: should be less"),
        ("{LowpassFilter: {}}", r"Did you mean 'LowPassFilter'\?"),
        ("{Gain: {min_gain: 3}}", r"Did you mean 'min_gain_db'\? .*probability\.$"),
        ("{Gain: {min_gain_db: 3, max_gain_db: 1}}", "augment.0.Gain: audiomentations rejects"),
        ("{Gain: {p: 2}}", "augment.0.Gain.probability: should be less"),
        ("{TimeStretch: {min_rate: 0.3}}", "not reproducible"),
        ("{AddBackgroundNoise: {sounds_path: nowhere}}", "there is no audio at /.*nowhere"),
        ("{AddBackgroundNoise: {sounds_path: }}", "give a directory"),
        ("Resample", "accepts only 16 kHz audio"),
        ("{Lambda: {}}", "no such augmentation"),
    ],
)
def test_invalid_steps_are_rejected(steps, message):
    with pytest.raises(ConfigError, match=message):
        load_augmentation_steps(steps)
