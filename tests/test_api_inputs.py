"""The forms of input that the Python API accepts, comparing sweeps, and the version."""

import shutil
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from support.builders import write_sweep
from support.plans import plan_sweep
from support.result_tables import build_transcript_table
from typer.testing import CliRunner

import dyssweep
from dyssweep.cli import app
from dyssweep.errors import AnalysisError, ConfigError

STORED_SWEEP = Path(__file__).parent / "golden/stored/format-1/sweep"


def test_version():
    assert dyssweep.__version__ == version("dyssweep")
    assert CliRunner().invoke(app, ["--version"]).stdout == f"dyssweep {version('dyssweep')}\n"


def test_sweep_and_overrides_as_dicts_plan_the_same_trials_as_a_file(tmp_path, monkeypatch, tiny_model_directory):
    sweep_file = write_sweep(tmp_path)
    expected = plan_sweep(sweep_file, "train.learning_rate=1e-4", "seeds=[3, 4]", "speakers=['0007']")
    monkeypatch.chdir(tmp_path)
    settings = yaml.safe_load(sweep_file.read_text()) | {"corpus": {"path": Path("corpus/manifest.csv")}}
    overrides = {"train.learning_rate": 1e-4, "seeds": [np.int64(3), 4], "speakers": ["0007"]}
    actual = dyssweep.plan(settings, overrides=overrides)
    assert actual.manifest.trials == expected.manifest.trials
    assert len(repr(actual)) < 200

    with pytest.raises(ConfigError, match="cannot contain a DataFrame"):
        dyssweep.plan(settings | {"corpus": pd.DataFrame()})


def test_corpus_as_a_dataframe_equals_its_file(tmp_path, monkeypatch):
    write_sweep(tmp_path)
    monkeypatch.chdir(tmp_path / "corpus")
    actual = dyssweep.read_corpus(pd.read_csv("manifest.csv", dtype={"speaker": str}))
    expected = dyssweep.read_corpus("manifest.csv")

    def describe(corpus):
        recordings = [(recording.id, recording.text, recording.digest) for recording in corpus.recordings]
        return recordings, {name: speaker.traits for name, speaker in corpus.speakers.items()}

    assert describe(actual) == describe(expected)
    assert repr(expected).endswith("kind='manifest' speakers=[2] remarks=[0]>")
    assert len(repr(expected.recordings[0])) < 400


def test_results_as_columns_rows_or_a_path_equal_the_dataframe(tmp_path):
    table = build_transcript_table(speaker_count=2, prompt_count=8)
    table.to_csv(tmp_path / "table.csv", index=False)
    expected = dyssweep.significance(table)
    for source in (table.to_dict("list"), table.to_dict("records"), tmp_path / "table.csv"):
        pd.testing.assert_frame_equal(dyssweep.significance(source), expected)


def test_two_sweeps_are_compared_by_their_baselines_and_rescored_alike(tmp_path):
    old_directory = shutil.copytree(STORED_SWEEP, tmp_path / "a=b")
    old = dyssweep.results(old_directory)
    # The new sweep's baseline is perfect, and its stored counts are from another normaliser.
    new = old.assign(raw_hypothesis=old.raw_hypothesis.mask(old.arm == "baseline", old.raw_reference), errors=99)
    new.to_csv(tmp_path / "new.csv", index=False)

    result = CliRunner().invoke(
        app, ["significance", f"old={old_directory}", f"new={tmp_path}/new.csv", "--format=csv"]
    )
    assert result.exit_code == 0, result.output
    comparisons = dyssweep.significance({"old": old_directory, "new": new}).set_index(["arm", "speaker"])
    assert "zero-shot (new)" in result.stdout
    totals = old[old.arm == "baseline"].groupby("speaker")[["errors", "words"]].sum()
    assert dict(comparisons.loc["new", "delta"]) == pytest.approx(dict(-totals.errors / totals.words))
    assert list(comparisons.loc["warm (new)", "wer"]) == list(comparisons.loc["warm (old)", "wer"])


def test_sweeps_in_different_languages_are_not_compared():
    german = dyssweep.results(STORED_SWEEP)
    german.attrs["language"] = "de"
    with pytest.raises(AnalysisError, match="old is in 'en', new is in 'de'"):
        dyssweep.significance({"old": STORED_SWEEP, "new": german})
