"""Merging an adapter into its base model. The engine's contract tests check the merged model's transcripts."""

import json
from unittest.mock import patch

import pytest
from support.small_models import write_ctc, write_whisper

from dyssweep.config.models import AdapterSettings
from dyssweep.engine.adapter import Adapter, AdapterSpec
from dyssweep.engine.registry import load_recognizer
from dyssweep.exporting.inference import write_merged_model
from dyssweep.storage.records import ADAPTER_CARD_FILE, AdapterMetadata


@pytest.mark.parametrize("write_model", [write_whisper, write_ctc], ids=["whisper", "ctc"])
def test_merge_loads_base_weights_once(write_model, tmp_path):
    base_directory = tmp_path / "base"
    base_directory.mkdir()
    write_model(base_directory)
    recognizer = load_recognizer(base_directory, "cpu")
    config = recognizer.create_adapter_config(AdapterSpec(**AdapterSettings().model_dump(exclude={"strength"})))
    metadata = AdapterMetadata(revision="test", language="en", tokens_per_second=8)
    adapter_files = Adapter.create(config, recognizer.weights, 0).to_files()
    adapter_files[ADAPTER_CARD_FILE] = metadata.model_dump_json().encode()

    recognizer_class = type(recognizer)
    with (
        patch.object(recognizer_class, "load") as load,
        patch.object(recognizer_class, "load_pretrained", wraps=recognizer_class.load_pretrained) as load_pretrained,
    ):
        write_merged_model(base_directory, adapter_files, tmp_path / "merged")
    load.assert_not_called()
    load_pretrained.assert_called_once()
    assert (tmp_path / "merged/model.safetensors").is_file()


def test_merged_whisper_keeps_a_generation_config_that_is_marked_as_derived(tmp_path):
    base_directory = write_whisper(tmp_path / "base")
    config_path = base_directory / "generation_config.json"
    config = json.loads(config_path.read_text())
    config_path.write_text(json.dumps(config | {"_from_model_config": True}))
    recognizer = load_recognizer(base_directory, "cpu")
    recognizer.save_pretrained(recognizer.load_pretrained(base_directory), base_directory, tmp_path / "merged", "de")
    merged_config = load_recognizer(tmp_path / "merged", "cpu").generation_config
    for key in ("is_multilingual", "lang_to_id", "task_to_id", "no_timestamps_token_id", "suppress_tokens"):
        assert merged_config[key] == config[key]


def test_merged_whisper_has_the_preprocessor_config_that_faster_whisper_reads(tmp_path):
    recognizer = load_recognizer(write_whisper(tmp_path / "base", num_mel_bins=128), "cpu")
    model = recognizer.load_pretrained(recognizer.directory)
    recognizer.save_pretrained(model, recognizer.directory, tmp_path / "merged", "en")
    assert json.loads((tmp_path / "merged/preprocessor_config.json").read_text())["feature_size"] == 128
