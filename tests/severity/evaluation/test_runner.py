"""One evaluation on Ray Tune and MLflow, with a small random Whisper. Only background noise predicts the class."""

import io
import json
import shutil
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import accuracy_score, f1_score
from support.commands import invoke_cli
from support.severity_data import write_rated_corpus
from support.small_models import write_whisper

from dyssweep import severity
from dyssweep.cli.severity_tables import format_evaluation
from dyssweep.errors import OutputExistsError
from dyssweep.severity.config import DEFAULT_METHOD
from dyssweep.tracking.database import get_sqlite_uri

GRADES = {f"{grade}{index}": grade for grade in ("mild", "profound") for index in range(5)}
NOISE_LEVELS = {"mild": 0.0003, "profound": 0.01}
STEP_COUNT = 15  # with 8, the CNN does not yet separate the noise levels


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    """The outputs of `severity evaluate`, as they are before any test resumes it."""
    directory = tmp_path_factory.mktemp("evaluation")
    manifest_path = write_rated_corpus(directory / "corpus", GRADES, clips=2, noise_levels=NOISE_LEVELS, voice="mild")
    encoder_directory = tmp_path_factory.mktemp("whisper")
    write_whisper(encoder_directory)
    options = ["--trusted", 2, "--ratio", 1, "--seeds", 1, "--folds", 2, "--steps", STEP_COUNT]
    options += ["--encoder", encoder_directory, "--workers", 1]
    process = invoke_cli(directory, "severity", "evaluate", manifest_path, "--out", "out", *options)
    output_directory = directory / "out"
    return SimpleNamespace(
        manifest_path=manifest_path,
        output_directory=output_directory,
        process=process,
        scores=json.loads((output_directory / "summary.json").read_text())["scores"],
        predictions=pd.read_csv(output_directory / "predictions.csv"),
        trial_runs=load_runs(output_directory, role="trial"),
        summary_runs=load_runs(output_directory, role="summary"),
    )


def load_runs(output_directory, role):
    """Return the evaluation's MLflow runs that have `role`, by run ID."""
    from mlflow import MlflowClient

    client = MlflowClient(get_sqlite_uri(output_directory / "mlflow.db"))
    runs = client.search_runs([client.get_experiment_by_name("severity").experiment_id])
    return {run.info.run_id: run for run in runs if run.data.tags.get("dyssweep.role") == role}


def test_output_reports_progress_and_confound(first_run):
    assert "'published' is confounded by recording conditions" in first_run.process.stdout
    assert "Recording conditions predict the class in this corpus" in first_run.process.stdout
    assert "Running trials: 0 of 10" in first_run.process.stderr


def test_scores_match_scikit_learn_on_stored_predictions(first_run):
    predictions_by_group = first_run.predictions.groupby(["method", "labels"])
    assert len(first_run.scores) == 4
    for score in first_run.scores:
        predictions = predictions_by_group.get_group((score["method"], score["labels"]))
        is_rated_high = predictions["rated_class"] == "high"
        is_predicted_high = predictions["p_high_speech"] > 0.5
        assert sorted(predictions["speaker"]) == sorted(GRADES)
        assert score["accuracy"] == pytest.approx(accuracy_score(is_rated_high, is_predicted_high))
        assert score["f1"] == pytest.approx(f1_score(is_rated_high, is_predicted_high))


def test_default_method_is_gain_invariant(first_run):
    predictions = first_run.predictions[first_run.predictions["method"] == DEFAULT_METHOD]
    assert np.allclose(predictions["p_high_louder"], predictions["p_high_quieter"], atol=1e-3)


def test_mlflow_has_run_for_each_trial_and_summary(first_run):
    assert [run.info.status for run in first_run.trial_runs.values()] == ["FINISHED"] * 10
    assert len(first_run.summary_runs) == 4
    for run in first_run.trial_runs.values():
        training_speakers = json.loads(run.data.params["trusted"]) + json.loads(run.data.params["weak"])
        assert set(json.loads(run.data.params["test"])).isdisjoint(training_speakers)
        assert "accuracy_silence" in run.data.metrics


def test_resuming_with_fewer_methods_reuses_results_and_deletes_stale_runs(first_run):
    design = {"methods": "published", "trusted": 2, "ratios": [1], "seeds": 1, "folds": 2, "steps": STEP_COUNT}
    evaluation = severity.evaluate(first_run.manifest_path, out=first_run.output_directory, **design)
    assert evaluation.ran == 0
    assert evaluation.mlflow_behind is None

    trial_runs = load_runs(first_run.output_directory, role="trial")
    assert len(trial_runs) == 6
    assert trial_runs.keys() < first_run.trial_runs.keys()
    scores = pd.read_csv(io.StringIO(format_evaluation(evaluation, "csv", width=None)))
    expected_f1 = [score["f1"] for score in first_run.scores if score["method"] == "published"]
    assert scores["f1"].tolist() == pytest.approx(expected_f1)
    for output_format in ("markdown", "latex", "json"):
        assert "is confounded by recording conditions" in format_evaluation(evaluation, output_format, width=None)


def test_directory_of_evaluation_of_other_speakers_is_rejected(first_run, tmp_path):
    (tmp_path / "out").mkdir()
    shutil.copy(first_run.output_directory / "evaluation.json", tmp_path / "out")
    other_manifest_path = write_rated_corpus(tmp_path / "corpus", {"ann": "mild"}, clips=1)
    with pytest.raises(OutputExistsError, match="evaluation of other speakers"):
        severity.evaluate(other_manifest_path, out=tmp_path / "out")
