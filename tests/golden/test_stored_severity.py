"""A severity model and a severity evaluation of format 1 must open in every later release."""

import csv
import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import dyssweep
from dyssweep import severity

STORED_DIRECTORY = Path(__file__).parent / "stored" / "format-1"
DEMO_DIRECTORY = Path(dyssweep.__file__).parent / "corpus" / "demo"
EVALUATION_ARGUMENTS = {
    "methods": ["measures", "published"],
    "trusted": 2,
    "ratios": [1],
    "seeds": 1,
    "folds": 2,
    "steps": 2,
}


def write_cohort(directory):
    """Write a corpus in which each synthetic voice is two speakers of two recordings each."""
    with (DEMO_DIRECTORY / "manifest.csv").open() as file:
        demo_rows = list(csv.DictReader(file))
    directory.mkdir()
    rows = [("audio", "speaker", "text", "severity")]
    for grade in ("mild", "moderate", "severe", "profound"):
        voice_rows = [row for row in demo_rows if row["severity"] == grade]
        for index, row in enumerate(voice_rows[:4]):
            name = f"{grade}-{index}.ogg"
            shutil.copy(DEMO_DIRECTORY / row["audio"], directory / name)
            rows.append((name, f"synthetic-{grade}-{index // 2}", row["text"], grade))
    with (directory / "manifest.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return directory / "manifest.csv"


@pytest.fixture
def manifest_path(tmp_path):
    return write_cohort(tmp_path / "cohort")


def test_stored_model_predicts_as_when_stored(manifest_path):
    """The model was written by `severity.train(manifest_path, to=...)`, with the default arguments."""
    actual = severity.predict(STORED_DIRECTORY / "severity-model", manifest_path)
    expected = pd.read_csv(STORED_DIRECTORY / "severity-predictions.csv")
    assert list(actual.columns) == list(expected.columns)
    for column in ("speaker", "severity", "source", "clips", "rating"):
        assert actual[column].tolist() == expected[column].tolist()
    assert actual["probability"].tolist() == pytest.approx(expected["probability"].tolist(), abs=0.01)


def test_stored_evaluation_is_reused_without_running_a_trial(manifest_path, tmp_path):
    """No trial runs only if every trial key is unchanged."""
    stored_directory = STORED_DIRECTORY / "severity-evaluation"
    output_directory = shutil.copytree(stored_directory, tmp_path / "evaluation")
    evaluation = severity.evaluate(manifest_path, out=output_directory, **EVALUATION_ARGUMENTS)
    assert evaluation.ran == 0
    actual = json.loads((output_directory / "summary.json").read_text())
    expected = json.loads((stored_directory / "summary.json").read_text())
    assert actual.keys() == expected.keys()
    for table in ("scores", "comparisons", "rules", "silence", "gain"):
        pd.testing.assert_frame_equal(pd.DataFrame(actual[table]), pd.DataFrame(expected[table]))
    pd.testing.assert_frame_equal(
        pd.read_csv(output_directory / "predictions.csv"), pd.read_csv(stored_directory / "predictions.csv")
    )
