"""Exporting the adapters of a real launch, and transcribing with them."""

import math

import pytest
from peft import PeftModel
from support.builders import TINY_MODEL
from support.commands import SWEEP_DIRECTORY, invoke_cli, run_cli
from transformers import WhisperForConditionalGeneration, WhisperProcessor

import dyssweep
from dyssweep import DyssweepError
from dyssweep.audio.io import load_audio
from dyssweep.errors import OutputExistsError

SAMPLE_RATE = 16_000
TRIAL = {"speaker": "0007", "arm": "varied", "seed": 0}


@pytest.fixture
def sweep_directory(reference_run):
    return reference_run.directory / SWEEP_DIRECTORY


def test_exported_adapter_reproduces_the_scored_hypotheses_in_transformers(reference_run, sweep_directory, tmp_path):
    invoke_cli(
        tmp_path, "export", sweep_directory, "--speaker", "0007", "--arm", "varied", "--seed", 0, "--to", "adapter"
    )
    results = dyssweep.results(sweep_directory).query("speaker == '0007'")
    rows = results.query("arm == 'varied'")
    assert list(rows["raw_hypothesis"]) != list(results.query("arm == 'zero-shot'")["raw_hypothesis"])
    audio_paths = [reference_run.directory / "corpus" / utterance for utterance in rows["utterance"]]
    expected_by_path = dict(zip(audio_paths, rows["raw_hypothesis"], strict=True))

    model = PeftModel.from_pretrained(WhisperForConditionalGeneration.from_pretrained(TINY_MODEL), tmp_path / "adapter")
    processor = WhisperProcessor.from_pretrained(TINY_MODEL)
    for path, expected in expected_by_path.items():
        samples = load_audio(path)
        inputs = processor(samples, sampling_rate=SAMPLE_RATE, return_tensors="pt")
        max_new_tokens = 12 + math.ceil(8 * len(samples) / SAMPLE_RATE)
        tokens = model.generate(**inputs, language="en", max_new_tokens=max_new_tokens)
        assert processor.decode(tokens[0], skip_special_tokens=True).strip() == expected

    process = run_cli(tmp_path, "transcribe", "adapter", *audio_paths)  # a subprocess, to catch libraries' warnings
    assert process.stdout.splitlines() == [f"{path}\t{text}" for path, text in expected_by_path.items()]
    assert process.stderr == ""


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"speaker": "anne"}, "Did you mean 'ann'"),
        ({"arm": "zero-shot"}, "no adapter for arm"),
        ({"seed": 9}, "seed '9'"),
    ],
)
def test_export_rejects_an_unknown_trial(sweep_directory, tmp_path, change, message):
    with pytest.raises(DyssweepError, match=message):
        dyssweep.export(sweep_directory, to=tmp_path, **TRIAL | change)


def test_export_rejects_a_non_empty_directory(sweep_directory, tmp_path):
    (tmp_path / "notes.txt").write_text("the user's file")
    with pytest.raises(OutputExistsError, match="already exists"):
        dyssweep.export(sweep_directory, to=tmp_path, **TRIAL)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_transcribe_errors_name_the_unusable_input(sweep_directory, tmp_path):
    with pytest.raises(DyssweepError, match=r"config\.json"):
        dyssweep.transcribe(tmp_path, [])
    adapter_directory = dyssweep.export(sweep_directory, to=tmp_path, **TRIAL)
    with pytest.raises(DyssweepError, match=r"missing\.wav"):
        dyssweep.transcribe(adapter_directory, [tmp_path / "missing.wav"])
    (adapter_directory / "adapter_model.safetensors").write_bytes(b"truncated")
    with pytest.raises(DyssweepError, match="Export it again"):
        dyssweep.transcribe(adapter_directory, [])
