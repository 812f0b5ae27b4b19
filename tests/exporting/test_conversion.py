"""Exports for faster-whisper and whisper.cpp, run by those programs.

The whisper.cpp test needs `whisper-cli` on the PATH, and the path of convert-h5-to-ggml.py in WHISPER_CPP_CONVERTER.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import faster_whisper
import numpy as np
import pandas as pd
import pytest
import soundfile
from support.engine import create_adapter
from support.small_models import write_whisper
from transformers import WhisperFeatureExtractor

import dyssweep
from dyssweep.audio.io import load_audio
from dyssweep.common.text import normalize_text
from dyssweep.engine.registry import load_recognizer
from dyssweep.errors import ConfigError
from dyssweep.exporting.inference import write_converted_model, write_merged_model
from dyssweep.storage.records import ADAPTER_CARD_FILE, AdapterMetadata

STORED_SWEEP = Path(__file__).parents[1] / "golden/stored/format-1/sweep"
DEMO_DIRECTORY = Path(dyssweep.__file__).parent / "corpus/demo"
CLEAR_RECORDING = DEMO_DIRECTORY / "synthetic-control/001.ogg"
TRIAL = {"speaker": "synthetic-moderate", "arm": "best", "seed": 0}


@pytest.fixture(scope="module")
def converted_directory(tmp_path_factory, tiny_model_directory):
    return dyssweep.export(STORED_SWEEP, to=tmp_path_factory.mktemp("export") / "model", format="ctranslate2", **TRIAL)


def get_clear_text():
    manifest = pd.read_csv(DEMO_DIRECTORY / "manifest.csv").set_index("audio")
    return normalize_text(manifest.text["synthetic-control/001.ogg"])


def test_converted_model_gives_the_transcripts_that_the_sweep_scored(converted_directory):
    rows = dyssweep.results(STORED_SWEEP).query("speaker == 'synthetic-moderate' and arm == 'best' and seed == 0")
    rows = rows[~rows.looped].head(3)
    manifest = pd.DataFrame(
        {
            "audio": [DEMO_DIRECTORY / name for name in rows.utterance],
            "speaker": "ann",
            "text": list(rows.raw_reference),
        }
    )
    assert dyssweep.transcribe(converted_directory, manifest.audio) == list(rows.raw_hypothesis)
    assert dyssweep.evaluate(converted_directory, manifest).results.errors.sum() == rows.errors.sum()
    assert [path.name for path in converted_directory.parent.iterdir()] == ["model"]
    with pytest.raises(ConfigError, match="cannot decode with a vocabulary"):
        dyssweep.transcribe(converted_directory, CLEAR_RECORDING, vocabulary=["water"])


def test_faster_whisper_runs_an_int8_export(converted_directory, tmp_path):
    directory = dyssweep.export(STORED_SWEEP, to=tmp_path / "model", format="ctranslate2", int8=True, **TRIAL)
    assert (directory / "model.bin").stat().st_size < 0.3 * (converted_directory / "model.bin").stat().st_size
    model = faster_whisper.WhisperModel(str(directory), device="cpu", local_files_only=True)
    segments, _ = model.transcribe(load_audio(CLEAR_RECORDING), language="en", beam_size=1, without_timestamps=True)
    assert normalize_text(" ".join(segment.text for segment in segments)) == get_clear_text()


def test_both_converters_find_their_files_with_128_mel_bins(tmp_path):
    recognizer = load_recognizer(write_whisper(tmp_path / "base", num_mel_bins=128), "cpu")
    metadata = AdapterMetadata(revision="test", language="en", tokens_per_second=8)
    files = create_adapter(recognizer, noise=0.1).to_files() | {ADAPTER_CARD_FILE: metadata.model_dump_json().encode()}
    write_merged_model(recognizer.directory, files, tmp_path / "merged")
    text_tokens, added_tokens = (
        json.loads((tmp_path / "merged" / name).read_text()) for name in ("vocab.json", "added_tokens.json")
    )
    assert list(text_tokens.values()) == list(range(256))
    assert min(added_tokens.values()) == 256

    write_converted_model(recognizer.directory, files, tmp_path / "converted", int8=False)
    model = faster_whisper.WhisperModel(str(tmp_path / "converted"), device="cpu", local_files_only=True)
    features = model.feature_extractor(np.zeros(480_000, np.float32))[:, :3000]
    assert model.encode(features).shape == [1, 1500, recognizer.config["d_model"]]


def test_int8_needs_the_converted_format(tmp_path):
    with pytest.raises(ConfigError, match="`int8` needs `format`"):
        dyssweep.export(STORED_SWEEP, to=tmp_path, int8=True, **TRIAL)


@pytest.mark.skipif(
    not (shutil.which("whisper-cli") and os.environ.get("WHISPER_CPP_CONVERTER")), reason="needs whisper.cpp"
)
def test_whisper_cpp_converts_and_runs_a_merged_export(tmp_path, tiny_model_directory):
    directory = dyssweep.export(STORED_SWEEP, to=tmp_path / "model", merge=True, **TRIAL)
    assets_directory = tmp_path / "whisper/assets"
    assets_directory.mkdir(parents=True)
    np.savez(assets_directory / "mel_filters.npz", mel_80=WhisperFeatureExtractor().mel_filters.T.astype(np.float32))
    converter = [sys.executable, os.environ["WHISPER_CPP_CONVERTER"], directory, tmp_path, tmp_path]
    subprocess.run(converter, check=True, capture_output=True)
    soundfile.write(tmp_path / "clip.wav", load_audio(CLEAR_RECORDING), 16_000)
    command = ["whisper-cli", "-m", tmp_path / "ggml-model.bin", "-f", tmp_path / "clip.wav", "-nt", "-t", "1"]
    process = subprocess.run(command, check=True, capture_output=True, text=True)
    assert normalize_text(process.stdout) == get_clear_text()
