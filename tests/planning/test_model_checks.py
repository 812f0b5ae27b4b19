"""Checkpoints that are faulty, gated or in PyTorch's format, on a mock hub and in directories."""

import io
import json
import os
import time

import pytest
import safetensors.torch
import torch
from support.builders import write_sweep
from support.mock_hub import MODEL_NAME, TOKEN, serve_mock_hub
from support.nodes import create_node_environment
from support.plans import plan_sweep
from support.small_models import write_ctc, write_parakeet, write_whisper

from dyssweep.cluster.head import node_cache
from dyssweep.cluster.payload import JobPayload
from dyssweep.common.files import read_directory, write_directory
from dyssweep.engine.registry import load_recognizer
from dyssweep.errors import ModelError
from dyssweep.hub import hash_model_directory, load_model_info
from dyssweep.planning.model_checks import validate_model_loads
from dyssweep.planning.resume import PendingWork


@pytest.fixture(scope="module")
def whisper_directory(tmp_path_factory):
    return write_whisper(tmp_path_factory.mktemp("whisper"))


@pytest.fixture
def hub(monkeypatch, tmp_path, whisper_directory):
    with serve_mock_hub(monkeypatch, tmp_path) as hub:
        hub.files = read_directory(whisper_directory)
        yield hub


def serialize_with_torch(value):
    buffer = io.BytesIO()
    torch.save(value, buffer)
    return buffer.getvalue()


def convert_to_pytorch(files, is_sharded=False):
    weights = safetensors.torch.load(files.pop("model.safetensors"))
    if not is_sharded:
        files["pytorch_model.bin"] = serialize_with_torch(weights)
        return
    weight_map = {name: f"pytorch_model-{index % 2}.bin" for index, name in enumerate(weights)}
    files["pytorch_model.bin.index.json"] = json.dumps({"metadata": {}, "weight_map": weight_map}).encode()
    for shard in set(weight_map.values()):
        files[shard] = serialize_with_torch({name: weights[name] for name in weights if weight_map[name] == shard})


def remove_a_weight(files):
    weights = safetensors.torch.load(files["model.safetensors"])
    del weights["model.decoder.layers.1.fc2.bias"]
    files["model.safetensors"] = safetensors.torch.save(weights)


def remove_a_shard(files):
    convert_to_pytorch(files, is_sharded=True)
    del files["pytorch_model-1.bin"]


def remove_the_end_token(files):
    config = json.loads(files["generation_config.json"])
    files["generation_config.json"] = json.dumps(config | {"eos_token_id": None}).encode()


@pytest.mark.parametrize("is_on_hub", [True, False], ids=["hub", "directory"])
@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda files: files.pop("tokenizer.json"), "has no vocab.json"),
        (lambda files: files.pop("model.safetensors"), "has no model.safetensors"),
        (lambda files: files.pop("generation_config.json"), "generation_config.json"),
        (lambda files: files.update({"model.safetensors": b"version https://git-lfs"}), "weights .* are damaged"),
        (remove_a_weight, "has no weights for model.decoder.layers.1.fc2.bias"),
        (remove_a_shard, "has no pytorch_model-1.bin"),
        (remove_the_end_token, "missing or invalid: eos_token_id"),
    ],
)
def test_planning_refuses_a_model_that_cannot_load(hub, tmp_path, damage, message, is_on_hub):
    damage(hub.files)
    write_directory(tmp_path / "model", hub.files)
    with pytest.raises(ModelError, match=f"sweep.yaml: model: .*{message}") as error:
        plan_sweep(write_sweep(tmp_path, model=MODEL_NAME if is_on_hub else "./model"))
    assert "Check the name" not in str(error.value)
    assert all(name.endswith(".json") for name in hub.downloads)


@pytest.mark.parametrize("is_sharded", [False, True])
@pytest.mark.parametrize("family", ["whisper", "ctc"])
def test_pytorch_weights_load_as_the_same_model(hub, tmp_path, whisper_directory, family, is_sharded):
    original_directory = whisper_directory if family == "whisper" else write_ctc(tmp_path)
    hub.files = read_directory(original_directory)
    convert_to_pytorch(hub.files, is_sharded)
    model = load_model_info(MODEL_NAME)
    validate_model_loads(model)
    directory = model.checkpoint.download()
    assert model.checkpoint.find_cached_directory() == directory
    validate_model_loads(model)
    expected = load_recognizer(original_directory, "cpu").weights
    torch.testing.assert_close(load_recognizer(directory, "cpu").weights, expected, rtol=0, atol=0)


@pytest.mark.parametrize("write_model", [write_ctc, write_parakeet])
def test_ctc_model_without_its_head_is_refused(tmp_path, write_model):
    path = write_model(tmp_path) / "model.safetensors"
    validate_model_loads(load_model_info(str(tmp_path)))
    weights = safetensors.torch.load(path.read_bytes())
    safetensors.torch.save_file({name: weights[name] for name in weights if "_head." not in name}, path)
    with pytest.raises(ModelError, match=r"has no weights for (lm|ctc)_head\.weight"):
        validate_model_loads(load_model_info(str(tmp_path)))


def test_pytorch_weights_beside_safetensors_are_neither_downloaded_nor_hashed(hub, tmp_path, whisper_directory):
    hub.files["pytorch_model.bin"] = b"unused"
    load_model_info(MODEL_NAME).checkpoint.download()
    assert "pytorch_model.bin" not in hub.downloads
    write_directory(tmp_path / "model", hub.files)
    assert hash_model_directory(tmp_path / "model") == hash_model_directory(whisper_directory)


def test_pytorch_file_is_never_executed(whisper_directory, tmp_path):
    class CreatesDirectory:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "executed"),)

    files = read_directory(whisper_directory)
    del files["model.safetensors"]
    directory = tmp_path / "model"
    write_directory(directory, files | {"pytorch_model.bin": serialize_with_torch(CreatesDirectory())})
    recognizer_class = type(load_recognizer(whisper_directory, "cpu"))
    for load in (lambda path: validate_model_loads(load_model_info(str(path))), recognizer_class.load_pretrained):
        with pytest.raises(ModelError, match="not a plain dictionary of tensors"):
            load(directory)
    assert not (tmp_path / "executed").exists()


def test_gated_and_unknown_models_get_their_own_advice(hub):
    hub.is_gated = True
    with pytest.raises(ModelError, match=f"is a gated model. Request access at http.*/{MODEL_NAME}, then run 'hf auth"):
        load_model_info(MODEL_NAME)
    with pytest.raises(ModelError, match=r"Check the name\. If the model is private, run 'hf auth login'"):
        load_model_info("example/absent")


@pytest.mark.parametrize("is_gated", [True, False])
def test_only_a_gated_model_is_sent_to_nodes_which_need_no_token(hub, tmp_path, monkeypatch, is_gated):
    hub.is_gated = is_gated
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    plan = plan_sweep(write_sweep(tmp_path, model=MODEL_NAME))
    spec = next(iter(plan.trials.values()))
    payload = JobPayload(PendingWork([spec]), plan.resource_request)
    assert len(payload.request.bundles) == is_gated
    assert ("model.safetensors" in hub.downloads) == is_gated

    monkeypatch.delenv("HF_TOKEN")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "node-cache"))
    environment = create_node_environment(monkeypatch, tmp_path, payload)
    node_cache._download_checkpoint.cache_clear()
    assert read_directory(environment.get_model_directory(spec.checkpoint)) == hub.files


def test_dropped_download_is_a_model_error_and_can_be_repeated(hub, monkeypatch):
    checkpoint = load_model_info(MODEL_NAME).checkpoint
    hub.dropped_file = "model.safetensors"
    monkeypatch.setattr(time, "sleep", lambda seconds: None)  # between the client's retries
    with pytest.raises(ModelError, match=f"The download of {MODEL_NAME} .* failed .*run the command again"):
        checkpoint.download()
    hub.dropped_file = None
    assert read_directory(checkpoint.download()) == hub.files


def test_model_whose_metadata_is_cached_is_planned_offline(hub, monkeypatch):
    model = load_model_info(MODEL_NAME)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    validate_model_loads(model)
