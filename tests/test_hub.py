import json

import huggingface_hub
import pytest

from dyssweep.errors import ModelError
from dyssweep.hub import load_model_info, resolve_checkpoint, validate_model_directory


@pytest.fixture(autouse=True)
def fail_downloads(monkeypatch):
    def raise_not_found(*arguments):
        raise OSError("Repository not found")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", raise_not_found)


def test_unknown_recognizer_error_suggests_common_models():
    message = "Repository not found.*Did you mean 'openai/whisper-small'\\? Common choices are: openai/whisper-tiny"
    with pytest.raises(ModelError, match=message):
        load_model_info("openai/whisper-smal")


def test_unknown_model_of_another_kind_gets_no_recognizer_suggestion():
    with pytest.raises(ModelError, match=r"Check the name and the connection\.$"):
        resolve_checkpoint("example/codec")


def download_model(directory):
    return load_model_info(str(directory)).checkpoint.download()


@pytest.fixture
def model_directory(tmp_path):
    """A Whisper checkpoint with valid JSON files and empty weights."""
    generation_config = {
        **dict.fromkeys(("no_timestamps_token_id", "decoder_start_token_id", "eos_token_id"), 1),
        "is_multilingual": True,
        "lang_to_id": {"<|de|>": 2},
        "task_to_id": {"transcribe": 3},
    }
    sizes = ("d_model", "max_target_positions", "num_mel_bins", "vocab_size")
    part_sizes = (f"{part}_{size}" for part in ("encoder", "decoder") for size in ("layers", "attention_heads"))
    contents = {
        "config.json": {"model_type": "whisper", **dict.fromkeys((*sizes, *part_sizes), 2)},
        "generation_config.json": generation_config,
        "tokenizer.json": {"model": {}, "added_tokens": []},
        "tokenizer_config.json": {},
        "model.safetensors.index.json": {"weight_map": {"weight": "model.safetensors"}},
        "model.safetensors": {},
    }
    for name, content in contents.items():
        (tmp_path / name).write_text(json.dumps(content))
    assert load_model_info(str(tmp_path)).languages == ["de"]
    return tmp_path


@pytest.mark.parametrize(
    "name", ["config.json", "generation_config.json", "tokenizer.json", "model.safetensors.index.json"]
)
def test_missing_or_invalid_key_is_named(model_directory, name):
    path = model_directory / name
    content = json.loads(path.read_text())
    for key in content:
        without_key = {other_key: value for other_key, value in content.items() if other_key != key}
        for damaged_content in (without_key, content | {key: None}, content | {key: 1.5}):
            path.write_text(json.dumps(damaged_content))
            for load in (download_model, validate_model_directory):
                with pytest.raises(ModelError, match=f"incomplete {name}.*: {key}\\."):
                    load(model_directory)


@pytest.mark.parametrize("text", ["", '{"a": ', "[]", "null"])
def test_file_that_is_not_a_json_object_is_named(model_directory, text):
    for path in model_directory.glob("*.json"):
        original_text = path.read_text()
        path.write_text(text)
        with pytest.raises(ModelError, match=f"Cannot read .*/{path.name}"):
            download_model(model_directory)
        path.write_text(original_text)
