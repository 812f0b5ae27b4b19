import json
import weakref
from dataclasses import replace
from importlib.metadata import version
from unittest.mock import Mock, patch

import joblib
import numpy as np
import pytest
import safetensors.torch
import soundfile
import torch
from cachetools import LRUCache
from support.builders import replace_in_file, write_sweep
from support.small_models import write_whisper

import dyssweep
from dyssweep.audio.io import load_audio
from dyssweep.config.models import WarmStart
from dyssweep.engine.adapter import Adapter
from dyssweep.engine.trainer import Trainer
from dyssweep.engine.whisper.model import Whisper
from dyssweep.errors import CorpusError, DivergenceError, ExecutionError
from dyssweep.storage.records import TrialResult
from dyssweep.training import dataset
from dyssweep.training.reuse import extract_adapter_files
from dyssweep.training.worker import Worker

ARMS = {
    "baseline": {},
    "pitch": {"augment": [{"pitch": {"semitones": [2]}}]},
    "slow": {"augment": [{"tempo": {"rates": [0.9]}}]},
    "masked": {"augment": ["specaugment"]},
    "warped": {"augment": [{"vtlp": {}}]},
    "sampled": {"augment": [{"formant": {}}, {"speed": {"range": [0.9, 1.1]}}, {"AddGaussianSNR": {"p": 0.5}}]},
    "other": {"adapter": {"rank": 2, "dropout": 0.1, "targets": ["fc1"]}, "train": {"precision": "fp32"}},
    "placebo": {},
    "diverging": {"train": {"learning_rate": 1e30}},
}


def write_small_sweep(directory, model_directory, **settings):
    """The small model has one token for each byte, so it needs a higher token limit."""
    return write_sweep(directory, model=str(model_directory), scoring={"tokens_per_second": 20}, **settings)


def plan_specs(sweep_file, *overrides):
    plan = dyssweep.plan(
        sweep_file, out=sweep_file.parent / "out", overrides=["speakers=ann", "split.folds=6", *overrides]
    )
    return {trial.arm: plan.trials[trial.key] for trial in plan.manifest.trials}


def run_pack(worker, specs, dependencies=()):
    audio = {recording.digest: recording.read_bytes() for spec in specs for recording in spec.speaker_recordings}
    outputs = {spec.key: output for spec, output in worker.run(specs, audio, dependencies=dict(dependencies))}
    return [outputs[spec.key] for spec in specs]


def get_losses(files):
    return TrialResult.model_validate_json(files["result.json"]).losses


def run_trial(worker, spec):
    """Return the result without its timestamps, and the other files."""
    [files] = run_pack(worker, [spec])
    if isinstance(files, Exception):
        raise files
    result = TrialResult.model_validate_json(files.pop("result.json"))
    return result.model_copy(update={"started": 0, "finished": 0}), files


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    return write_whisper(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def specs(tmp_path_factory, model_directory):
    return plan_specs(write_small_sweep(tmp_path_factory.mktemp("worker"), model_directory, arms=ARMS))


@pytest.fixture(scope="module")
def shared_worker(model_directory):
    return Worker(model_directory, "cpu")


@pytest.fixture(scope="module")
def sequential_outputs(shared_worker, specs):
    with pytest.raises(DivergenceError, match="diverged"):
        run_trial(shared_worker, specs["diverging"])
    arms = ("masked", "other", "pitch", "warped", "slow", "sampled", "baseline", "zero-shot")
    return {arm: run_trial(shared_worker, specs[arm]) for arm in arms}


@pytest.mark.parametrize("arm", ["other", "sampled", "zero-shot"])
def test_result_does_not_depend_on_earlier_trials(model_directory, specs, sequential_outputs, arm):
    assert run_trial(Worker(model_directory, "cpu"), specs[arm]) == sequential_outputs[arm]


@pytest.mark.parametrize("method", ["lora", "dora"])
def test_strength_scales_the_stored_and_scored_update(tmp_path, model_directory, shared_worker, method):
    arms = {"baseline": {}, "quarter": {"adapter": {"strength": 0.25}}}
    sweep_file = write_small_sweep(tmp_path, model_directory, adapter={"method": method}, arms=arms)
    specs = plan_specs(sweep_file, "train.learning_rate=0.05")
    with patch.object(Whisper, "decode", autospec=True, side_effect=Whisper.decode) as decode:
        outputs = [run_trial(shared_worker, specs[arm])[1] for arm in arms]
    unscaled, scaled = (Adapter.from_files(extract_adapter_files(files)).weights for files in outputs)
    for name, weight in unscaled.items():
        module, _, kind = name.partition(".lora_")
        base_norms = shared_worker.recognizer.weights[f"{module}.weight"].norm(dim=1)
        origin = {"A.weight": weight, "B.weight": 0, "magnitude_vector": base_norms}[kind]
        torch.testing.assert_close(scaled[name], origin + (weight - origin) / 4)
        assert torch.equal(scaled[name], weight) == (kind == "A.weight")
    decoded_pack = decode.call_args.args[2]
    torch.testing.assert_close(decoded_pack.get_adapter(0).weights, scaled, rtol=0, atol=0)


def test_warm_start_is_unscaled_and_shared_between_strengths(tmp_path, model_directory):
    arms = {"baseline": {}, "quarter": {"adapter": {"strength": 0.25}}}
    specs = plan_specs(write_small_sweep(tmp_path, model_directory, warm_start=True, arms=arms))
    assert specs["baseline"].key != specs["quarter"].key
    assert specs["baseline"].warm_start.key == specs["quarter"].warm_start.key
    assert specs["quarter"].warm_start.recipe.adapter.strength == 1


def test_augmentations_change_losses_but_not_step_count(sequential_outputs):
    curves = [
        tuple(sequential_outputs[arm][0].losses) for arm in ("baseline", "pitch", "slow", "masked", "warped", "sampled")
    ]
    assert [len(curve) for curve in set(curves)] == [4] * 6


def test_placebo_has_same_split_and_different_random_draws(shared_worker, specs, sequential_outputs):
    placebo, files = run_trial(shared_worker, specs["placebo"])
    baseline, baseline_files = sequential_outputs["baseline"]
    assert specs["placebo"].split == specs["baseline"].split
    assert placebo.losses != baseline.losses
    assert [name for name in files if files[name] != baseline_files[name]] == ["adapter/adapter_model.safetensors"]


@pytest.mark.parametrize("package", ["torch", "transformers", "audiomentations", "python-stretch", "soxr", "num2words"])
def test_result_records_versions_of_packages_that_can_alter_it(sequential_outputs, package):
    result, _ = sequential_outputs["baseline"]
    assert result.environment[package] == version(package)


def test_features_are_computed_once(shared_worker, specs, sequential_outputs, monkeypatch):
    monkeypatch.setattr(Whisper, "compute_padding_caches", None)
    monkeypatch.delattr(dataset, "decode_audio")
    assert run_trial(shared_worker, specs["slow"]) == sequential_outputs["slow"]


def test_sampled_variants_are_not_cached_and_only_training_audio_is_augmented(
    shared_worker, specs, sequential_outputs, monkeypatch
):
    cache_keys = set(shared_worker.cache)
    augment_waveform = Mock(wraps=dataset.augment_waveform)
    monkeypatch.setattr(dataset, "augment_waveform", augment_waveform)
    assert run_trial(shared_worker, specs["sampled"]) == sequential_outputs["sampled"]
    assert set(shared_worker.cache) == cache_keys
    augmented_hashes = {call.args[2] for call in augment_waveform.call_args_list}
    assert augmented_hashes == {recording.sample_hash for recording in specs["sampled"].split.train}


def test_augmentation_in_other_processes_gives_the_same_result(model_directory, specs, sequential_outputs, monkeypatch):
    worker = Worker(model_directory, "cpu", process_count=1)
    monkeypatch.setattr(dataset, "LOOKAHEAD_STEPS", 2)
    for arm in ("slow", "warped", "sampled"):
        assert run_trial(worker, specs[arm]) == sequential_outputs[arm]
    assert joblib.Parallel(2)(joblib.delayed(abs)(value) for value in (-1, -2)) == [1, 2]  # joblib remains usable


def test_cache_eviction_does_not_change_result(model_directory, specs, sequential_outputs):
    worker = Worker(model_directory, "cpu")
    worker.cache = LRUCache(2)
    assert run_trial(worker, specs["slow"]) == sequential_outputs["slow"]


@pytest.fixture(scope="module")
def fp32_specs(tmp_path_factory, model_directory):
    """Trials in fp32, where the rounding differences of packing are too small to hide a bug."""
    arms = {arm: ARMS[arm] for arm in ("baseline", "sampled", "placebo", "diverging")}
    return plan_specs(
        write_small_sweep(tmp_path_factory.mktemp("packs"), model_directory, arms=arms), "train.precision=fp32"
    )


@pytest.fixture
def pack_sizes(monkeypatch):
    """The size of each pack that starts training, on a device that runs out of memory above three."""
    sizes, train = [], Trainer.train

    def train_in_limited_memory(trainer, steps, **options):
        sizes.append(len(trainer.pack))
        if len(trainer.pack) > 3:
            raise torch.OutOfMemoryError
        return train(trainer, steps, **options)

    monkeypatch.setattr(Trainer, "train", train_in_limited_memory)
    return sizes


def test_pack_is_halved_on_out_of_memory_but_not_on_divergence(shared_worker, fp32_specs, pack_sizes):
    specs = [fp32_specs[arm] for arm in ("baseline", "sampled", "placebo", "diverging")]
    *finished, diverged = run_pack(shared_worker, specs)
    assert pack_sizes == [4, 2, 2]
    assert "Training diverged" in str(diverged)
    run_pack(shared_worker, [fp32_specs["diverging"]] * 4)
    assert pack_sizes[3:] == [2, 2]
    for spec, files in zip(specs, finished, strict=False):
        expected, _ = run_trial(shared_worker, spec)
        assert get_losses(files) == pytest.approx(expected.losses, rel=0.01)
        assert TrialResult.model_validate_json(files["result.json"]).rows == expected.rows


def modify_spec(spec, *, split=None, **training):
    """Replace fields of `spec.training` and `spec.split`. No recording is scored unless `split` lists it."""
    unscored = replace(spec.split, **{"test": (), "development": ()} | (split or {}))
    return replace(spec, split=unscored, training=replace(spec.training, **training))


@pytest.mark.parametrize(
    ("setting", "sizes"),
    [("dropout=0.1", [1, 1]), ("method=dora", [2]), ("method=full", [1, 1]), ("method=rslora", [2])],
)
def test_full_tuning_and_dropout_train_one_at_a_time(
    tmp_path, model_directory, shared_worker, pack_sizes, setting, sizes
):
    spec = plan_specs(
        write_small_sweep(tmp_path, model_directory), f"adapter.{setting}", "train.steps=1", "train.batch_size=1"
    )["baseline"]
    assert all(map(get_losses, run_pack(shared_worker, [modify_spec(spec, seed=seed) for seed in (0, 1)])))
    assert pack_sizes == sizes


def test_invalid_text_fails_only_its_own_trial(shared_worker, fp32_specs):
    valid = modify_spec(fp32_specs["baseline"])
    recording = valid.split.train[0]
    too_long = replace(recording, utterance=replace(recording.utterance, text="word " * 500))
    files, error = run_pack(shared_worker, [valid, modify_spec(valid, split={"train": (too_long,)}, seed=1)])
    assert len(get_losses(files)) == 4
    assert f"{recording.id}: its text takes over" in str(error)


def test_full_fine_tuning_always_uses_full_window(tmp_path, model_directory):
    sweep_file = write_small_sweep(tmp_path, model_directory, adapter={"method": "full"})
    worker = Worker(model_directory, "cpu")
    specs = [
        modify_spec(plan_specs(sweep_file, f"train.window={window}")["baseline"]) for window in ("compact", "full")
    ]
    assert run_trial(worker, specs[0]) == run_trial(worker, specs[1])


def test_warm_start_initializes_only_its_own_trial_in_pack(shared_worker, fp32_specs, pack_sizes):
    cold = fp32_specs["baseline"]
    frozen_training = cold.recipe.train.model_copy(update={"steps": 1, "learning_rate": 1e-30})
    recipe = cold.recipe.model_copy(update={"train": frozen_training, "warm_start": WarmStart(train={"steps": 1})})
    warm = modify_spec(cold, recipe=recipe, cohort=modify_spec(cold).split)
    [warm_start_files] = run_pack(shared_worker, [warm.warm_start])
    outputs = run_pack(shared_worker, [warm, modify_spec(warm, cohort=None)], {warm.warm_start.key: warm_start_files})
    assert pack_sizes == [1, 2]
    initial_weights = safetensors.torch.load(warm_start_files["adapter/adapter_model.safetensors"])
    warm_weights, cold_weights = (
        safetensors.torch.load(output["adapter/adapter_model.safetensors"]) for output in outputs
    )
    torch.testing.assert_close(warm_weights, initial_weights, rtol=0, atol=1e-20)
    assert all(
        cold_weights[name].abs().max() < 1e-20 < initial_weights[name].abs().max()
        for name in initial_weights
        if "lora_B" in name
    )


def test_search_trial_stores_development_rows_or_divergence_and_keeps_cache(shared_worker, fp32_specs):
    split = {"development": fp32_specs["baseline"].split.test, "speaker": "another"}
    specs = [modify_spec(fp32_specs[arm], split=split, purpose="search") for arm in ("baseline", "diverging")]
    shared_worker.cache["earlier",] = None
    outputs = run_pack(shared_worker, specs)
    assert [list(files) for files in outputs] == [["result.json"]] * 2
    scored, diverged = (TrialResult.model_validate_json(files["result.json"]) for files in outputs)
    assert (scored.diverged, scored.rows, len(scored.development_rows)) == ("", [], 1)
    assert "Training diverged" in diverged.diverged
    assert diverged.rows == diverged.development_rows == []
    assert ("earlier",) in shared_worker.cache


def test_out_of_memory_error_of_single_trial_names_batch_size(shared_worker, specs, monkeypatch):
    monkeypatch.setattr(Trainer, "train", Mock(side_effect=torch.OutOfMemoryError))
    with pytest.raises(ExecutionError, match=r"ran out of memory\. Lower train\.batch_size"):
        run_trial(shared_worker, specs["baseline"])


def test_failed_trial_releases_its_trainer_without_garbage_collection(shared_worker, specs, monkeypatch):
    references = []

    def fail(trainer, *_, **__):
        references.append(weakref.ref(trainer))
        raise CorpusError("unusable text")

    monkeypatch.setattr(Trainer, "train", fail)
    [error] = run_pack(shared_worker, [specs["baseline"]])
    assert (str(error), references[0]()) == ("unusable text", None)


def test_test_audio_and_text_never_reach_training(tmp_path, model_directory, specs, sequential_outputs):
    sweep_file = write_small_sweep(tmp_path, model_directory, arms=ARMS)
    [held_out] = plan_specs(sweep_file)["slow"].split.test
    soundfile.write(held_out.source.path, load_audio(held_out.source.path)[::-1], 16000, format="WAV")
    replace_in_file(tmp_path / "corpus/manifest.csv", held_out.text, held_out.text.upper())
    result, adapter = run_trial(Worker(model_directory, "cpu"), plan_specs(sweep_file)["slow"])
    assert adapter == sequential_outputs["slow"][1]
    assert result.rows[0].hypothesis != sequential_outputs["slow"][0].rows[0].hypothesis


def test_variant_longer_than_window_is_skipped_and_counted(tmp_path, model_directory):
    sweep_file = write_small_sweep(tmp_path, model_directory, arms=ARMS)
    recording = plan_specs(sweep_file)["slow"].split.train[0]
    soundfile.write(
        recording.source.path, np.resize(load_audio(recording.source.path), 29 * 16000), 16000, format="WAV"
    )
    result, _ = run_trial(Worker(model_directory, "cpu"), plan_specs(sweep_file, "train.steps=5")["slow"])
    assert result.copies_left_out == 1


def test_token_limit_is_raised_until_the_reference_fits(tmp_path, model_directory, shared_worker):
    sweep_file = write_small_sweep(tmp_path, model_directory, arms=ARMS)
    [held_out] = plan_specs(sweep_file)["slow"].split.test
    replace_in_file(tmp_path / "corpus/manifest.csv", held_out.text, "word " * 12)
    spec = plan_specs(sweep_file, "scoring.tokens_per_second=0.1")["baseline"]
    with patch.object(shared_worker.recognizer, "transcribe", wraps=shared_worker.recognizer.transcribe) as transcribe:
        [output] = run_pack(shared_worker, [spec])
    rate = transcribe.call_args.args[-1].tokens_per_second
    assert 62 <= 12 + rate * held_out.seconds <= 3 * 62  # the reference takes 62 tokens
    assert json.loads(output["adapter/dyssweep.json"])["tokens_per_second"] >= rate
