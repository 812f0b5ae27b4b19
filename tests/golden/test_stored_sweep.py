"""A sweep directory of format 1 must open in every later release."""

import io
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import dyssweep

STORED_SWEEP = Path(__file__).parent / "stored" / "format-1" / "sweep"
DEMO_DIRECTORY = Path(dyssweep.__file__).parent / "corpus" / "demo"


@pytest.fixture
def sweep_directory(tmp_path):
    return shutil.copytree(STORED_SWEEP, tmp_path / "sweep")


def test_results_match_stored_csv(sweep_directory):
    (sweep_directory / "results.csv").unlink()
    actual = pd.read_csv(io.StringIO(dyssweep.results(sweep_directory).to_csv(index=False)))
    assert (actual.pop("token_limit") == 12 + np.ceil(8 * actual.seconds)).all()
    assert actual.pop("audio_digest").isna().all()
    expected = pd.read_csv(io.StringIO(dyssweep.results(STORED_SWEEP / "results.csv").to_csv(index=False)))
    assert list(actual.columns) == list(pd.read_csv(STORED_SWEEP / "results.csv").columns)
    pd.testing.assert_frame_equal(actual, expected)


def test_status_lists_arms_and_failures(sweep_directory, run_command):
    output = run_command("status", sweep_directory)
    [message] = {json.loads(path.read_text())["message"][:30] for path in sweep_directory.glob("failures/*.json")}
    assert message in " ".join(output.split())
    assert "best" in output
    assert "diverging" in output


def test_significance_json(sweep_directory, run_command, assert_golden):
    output = json.loads(run_command("significance", sweep_directory, "--format", "json"))
    for prose_key in ("summary", "caveats"):
        output[prose_key] = type(output[prose_key]).__name__
    assert output["searches"]
    assert output["curves"]
    assert_golden("significance_stored_sweep", output, tolerance=1e-6)


def test_report_names_every_speaker_and_arm(sweep_directory):
    page = dyssweep.write_report(sweep_directory).read_text(encoding="utf-8")
    for name in ("synthetic-moderate", "synthetic-severe", "warm", "best", "fewer[enrolment=2]"):
        assert name in page


def test_exported_adapter_reproduces_stored_transcript(sweep_directory, tmp_path):
    speaker = "synthetic-moderate"
    arm = "best"
    adapter_directory = dyssweep.export(sweep_directory, speaker=speaker, arm=arm, seed=0, to=tmp_path / "adapter")
    table = dyssweep.results(sweep_directory)
    row = table[(table["speaker"] == speaker) & (table["arm"] == arm) & (table["seed"] == 0)].iloc[0]
    stored_weights = sweep_directory / "trials" / row["trial"] / "adapter" / "adapter_model.safetensors"
    assert (adapter_directory / "adapter_model.safetensors").read_bytes() == stored_weights.read_bytes()
    assert (adapter_directory / "README.md").is_file()
    assert list(dyssweep.transcribe(adapter_directory, [DEMO_DIRECTORY / row["utterance"]])) == [row["raw_hypothesis"]]
