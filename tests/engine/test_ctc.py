"""Behaviour specific to CTC models, from planning to the result."""

import json
from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import torch
from support.builders import write_sweep
from support.small_models import LETTERS, write_ctc

import dyssweep
from dyssweep import DyssweepError
from dyssweep.config.models import Recipe
from dyssweep.engine.base import DecodeRequest, Example, TargetText
from dyssweep.engine.decode_options import DecodeOptions
from dyssweep.engine.registry import load_recognizer
from dyssweep.hub import load_model_info
from dyssweep.storage.records import TrialResult
from dyssweep.training.worker import Worker


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    return write_ctc(tmp_path_factory.mktemp("ctc"))


@pytest.fixture(scope="module")
def ctc(model_directory):
    return load_recognizer(model_directory, "cpu")


@pytest.fixture
def sweep_file(tmp_path, model_directory):
    return write_sweep(tmp_path, model=str(model_directory), speakers=["ann"], arms={"baseline": {}})


def plan_spec(sweep_file, *overrides):
    plan = dyssweep.plan(sweep_file, out=sweep_file.parent / "out", overrides=overrides)
    return plan.trials[plan.manifest.trials[-1].key]


def run_trial(spec):
    worker = Worker(spec.checkpoint.download(), "cpu")
    [(_, output)] = worker.run(
        [spec], {recording.digest: recording.read_bytes() for recording in spec.speaker_recordings}
    )
    if isinstance(output, Exception):
        raise output
    return TrialResult.model_validate_json(output["result.json"])


def create_noise(sample_count):
    return np.random.default_rng(0).normal(0, 0.1, sample_count).astype(np.float32)


def with_training_text(spec, text):
    """Return `spec` with one training recording, whose text is `text`."""
    recording = spec.split.train[0]
    recording = replace(recording, utterance=replace(recording.utterance, text=text))
    return replace(spec, split=replace(spec.split, train=(recording,)))


def test_training_text_is_normalized(sweep_file):
    spec = plan_spec(sweep_file)
    assert (
        run_trial(with_training_text(spec, "Room 21 - it's X-ray!")).losses
        == run_trial(with_training_text(spec, "room twenty one it's x ray")).losses
    )


def test_character_outside_vocabulary_raises_error(sweep_file):
    spec = with_training_text(plan_spec(sweep_file), "café")
    with pytest.raises(DyssweepError, match=rf"{spec.split.train[0].id}: the model's vocabulary has no 'é'.*Respell"):
        run_trial(spec)


def test_encoding_ignores_vocabulary_case(ctc, tmp_path):
    lowercase_model = load_recognizer(write_ctc(tmp_path, letters=LETTERS), "cpu")
    assert (
        lowercase_model.encode_text(TargetText("", "tea too"), "en")
        == ctc.encode_text(TargetText("", "tea too"), "en")
        == [6, 5, 7, 4, 6, 8, 8]
    )


def test_can_align_matches_finite_loss(ctc):
    labels = ctc.encode_text(TargetText("", "too"), "en")
    clips = ctc.extract_features([create_noise(400 + 320 * (frame_count - 1)) for frame_count in (4, 3)])
    assert [ctc.can_align(clip, labels) for clip in clips] == [True, False]
    batch = ctc.collate([[Example(clip, labels)] for clip in clips], "en", block_size=64)
    losses = ctc.compute_losses(ctc.get_network(torch.float32), batch)
    assert losses.isfinite().tolist() == [True, False]


def test_too_short_variant_is_skipped_and_too_short_original_raises_error(sweep_file):
    spec = plan_spec(sweep_file, "augment=[{speed: {factors: [1.5]}}]")
    recording = spec.split.train[0]
    result = run_trial(with_training_text(spec, "ab" * int(20 * recording.seconds)))
    assert result.copies_left_out == 1
    assert np.isfinite(result.losses).all()
    with pytest.raises(DyssweepError, match=rf"{recording.id}: .* too short for the model to write its text"):
        run_trial(with_training_text(spec, "ab" * int(30 * recording.seconds)))


def test_recordings_of_any_length_are_transcribed(ctc):
    short, long = ctc.extract_recording_features([create_noise(10), create_noise(31 * 16000)])
    assert [clip.values.shape[1] for clip in short] == [1]
    assert len(long) == 2
    _, transcript = ctc.transcribe([(short, 0), (long, 0)], None, "en", DecodeOptions())
    assert transcript.text == " ".join(
        part.text for part in ctc.decode(map(DecodeRequest, long), None, "en", DecodeOptions())
    )


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("adapter.part=decoder", r"adapter\.part: .* has no decoder"),
        ("augment=[specaugment]", "augment: specaugment changes a spectrogram.*TimeMask"),
        ("arms.warped.augment=[vtlp]", "augment: vtlp changes a spectrogram.*formant"),
        ("scoring.normalizer=whisper", r"scoring\.normalizer: .* Use the normalizer 'words'"),
        ("language=english", "language: 'english'"),
    ],
)
def test_plan_rejects_unsupported_settings(sweep_file, override, message):
    with pytest.raises(DyssweepError, match=message):
        plan_spec(sweep_file, override)


def test_worker_rejects_unsupported_recipe(sweep_file):
    with pytest.raises(DyssweepError, match="specaugment changes a spectrogram"):
        run_trial(plan_spec(sweep_file).with_recipe(Recipe(augment=["specaugment"])))


@pytest.mark.parametrize(
    ("file_name", "config_update", "message"),
    [
        ("config.json", {"model_type": "wavlm"}, "is a wavlm model"),
        ("config.json", {"architectures": ["Wav2Vec2ForPreTraining"]}, "has no CTC head"),
        ("config.json", {"model_type": "whisper", "max_source_positions": 500}, "window other than 30 s"),
        ("config.json", {"adapter_attn_dim": 16}, "sets adapter_attn_dim"),
        ("config.json", {"pad_token_id": 1}, "has the blank token 1"),
        ("tokenizer_config.json", {"tokenizer_class": "Wav2Vec2PhonemeCTCTokenizer"}, "not a character tokenizer"),
        ("processor_config.json", {"feature_extractor": {"sampling_rate": 8000}}, "at 8000 Hz"),
        ("processor_config.json", None, "has no preprocessor_config.json"),
        ("vocab.json", None, "has no vocab.json"),
    ],
)
def test_invalid_checkpoint_error_names_cause(tmp_path, file_name, config_update, message):
    path = write_ctc(tmp_path) / file_name
    if config_update:
        path.write_text(json.dumps(json.loads(path.read_text()) | config_update))
    else:
        path.unlink()
    with pytest.raises(DyssweepError, match=message):
        load_recognizer(load_model_info(str(tmp_path)).checkpoint.download(), "cpu")


def test_only_unused_weight_may_be_missing(ctc, tmp_path):
    path = write_ctc(tmp_path) / "model.safetensors"
    weights = safetensors.torch.load(path.read_bytes())
    del weights["wav2vec2.masked_spec_embed"]
    safetensors.torch.save_file(weights, path)
    assert torch.equal(load_recognizer(tmp_path, "cpu").weights["lm_head.weight"], ctc.weights["lm_head.weight"])
    del weights["lm_head.weight"]
    safetensors.torch.save_file(weights, path)
    with pytest.raises(DyssweepError, match=r"no weights for lm_head\.weight"):
        load_recognizer(tmp_path, "cpu")
