"""Behaviour specific to Parakeet, from planning to the result. `test_contract` compares it with transformers."""

import json

import numpy as np
import pytest
import torch
from support.builders import write_sweep
from support.small_models import write_parakeet
from transformers import AutoProcessor, ParakeetCTCConfig, ParakeetForCTC

import dyssweep
from dyssweep import DyssweepError
from dyssweep.augment.spectrogram import create_mel_filters
from dyssweep.config.models import Recipe
from dyssweep.engine.base import Example, TargetText
from dyssweep.engine.ctc.labels import count_frames
from dyssweep.engine.decode_options import DecodeOptions
from dyssweep.engine.registry import load_recognizer
from dyssweep.hub import load_model_info
from dyssweep.runtime.resources import estimate_worker_bytes
from dyssweep.storage.records import TrialResult
from dyssweep.training.worker import Worker

NOISE = np.random.default_rng(0).normal(0, 0.1, 16000).astype(np.float32)


@pytest.fixture(scope="module")
def parakeet(tmp_path_factory):
    return load_recognizer(write_parakeet(tmp_path_factory.mktemp("parakeet")), "cpu")


@torch.no_grad()
def test_frame_count_equals_stock(parakeet):
    stock, processor = (
        ParakeetForCTC.from_pretrained(parakeet.directory),
        AutoProcessor.from_pretrained(parakeet.directory),
    )
    for sample_count in (320, 1279, 1280, 1439, 1440, 2560, 2720, 16000):
        output = stock.encoder(**processor(NOISE[:sample_count], sampling_rate=16000))
        assert count_frames(parakeet.config, sample_count) == output.attention_mask.sum()


def test_can_align_matches_finite_loss(parakeet):
    labels = parakeet.encode_text(TargetText("", "it it"), "en")  # one token twice, so three frames
    clips = parakeet.extract_features([NOISE[:2720], NOISE[:2719]])
    assert [parakeet.can_align(clip, labels) for clip in clips] == [True, False]
    batch = parakeet.collate([[Example(clip, labels)] for clip in clips], "en", block_size=64)
    assert parakeet.compute_losses(parakeet.get_network(torch.float32), batch).isfinite().tolist() == [True, False]


def test_shortest_and_silent_recordings_have_finite_output(parakeet):
    recordings = [(clips, 0) for clips in parakeet.extract_recording_features([NOISE[:10], NOISE[:200], 0 * NOISE])]
    assert all(transcript.is_finite for transcript in parakeet.transcribe(recordings, None, "en", DecodeOptions()))


def test_unwarped_filter_bank_gives_the_stock_features(parakeet):
    filters = create_mel_filters(80, (), parakeet.config["n_fft"])
    unwarped, flipped, default = parakeet.extract_features([NOISE] * 3, [filters, filters[:, ::-1].copy(), None])
    np.testing.assert_allclose(unwarped.values, default.values, atol=1e-4)
    np.testing.assert_allclose(flipped.values, default.values[::-1], atol=1e-4)


def test_spectrogram_augmentations_change_training(parakeet, tmp_path):
    arms = {
        "baseline": {},
        "masked": {"augment": ["specaugment"]},
        "warped": {"augment": [{"vtlp": {"range": [0.8, 0.9]}}]},
    }
    sweep_file = write_sweep(tmp_path, model=str(parakeet.directory), speakers=["ann"], seeds=[0], arms=arms)
    worker, first_losses = Worker(parakeet.directory, "cpu"), set()
    for spec in dyssweep.plan(sweep_file, out=tmp_path / "out").trials.values():
        if spec.training:
            [(_, files)] = worker.run([spec], {item.digest: item.read_bytes() for item in spec.speaker_recordings})
            first_losses.add(TrialResult.model_validate_json(files["result.json"]).losses[0])
    assert len(first_losses) == 3


def test_memory_estimate_covers_the_weights_of_the_published_size():
    config = ParakeetCTCConfig(encoder_config={})
    with torch.device("meta"):
        weight_bytes = 4 * ParakeetForCTC(config).num_parameters()
    assert 2 * weight_bytes < estimate_worker_bytes(config.to_dict(), Recipe(), 100, 1, 5) < 4 * weight_bytes


@pytest.mark.parametrize(
    ("file_name", "key", "update", "message"),
    [
        ("config.json", None, {"model_type": "parakeet_tdt"}, "is a parakeet_tdt model.*nvidia/parakeet-ctc-0.6b"),
        ("config.json", None, {"encoder_config": None}, "missing or invalid: encoder_config"),
        ("config.json", "encoder_config", {"num_key_value_heads": 1}, "grouped-query attention"),
        ("processor_config.json", "feature_extractor", {"hop_length": 320}, "hop_length of 320"),
        ("tokenizer.json", "model", {"vocab": None}, r"Cannot read .*tokenizer\.json"),
        ("tokenizer.json", None, None, r"has no tokenizer\.json"),
    ],
)
def test_invalid_checkpoint_error_names_cause(tmp_path, file_name, key, update, message):
    path = write_parakeet(tmp_path) / file_name
    if update:
        content = json.loads(path.read_text())
        (content[key] if key else content).update(update)
        path.write_text(json.dumps(content))
    else:
        path.unlink()
    with pytest.raises(DyssweepError, match=message):
        load_recognizer(load_model_info(str(tmp_path)).checkpoint.download(), "cpu")
