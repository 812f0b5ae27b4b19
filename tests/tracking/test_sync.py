"""Synchronising runs with a real SQLite store, in this process."""

import json
import logging
import os
import shutil
from pathlib import Path

import pytest
from mlflow import MlflowClient
from support.fake_results import SEARCH_OVERRIDES, add_search, complete_search, create_candidate, write_fake_sweep

from dyssweep.storage.records import FailureRecord
from dyssweep.storage.sweep_store import SweepStore
from dyssweep.tracking import sync
from dyssweep.tracking.database import get_sqlite_uri
from dyssweep.tracking.protocol import (
    REQUEST_TIMEOUT_VARIABLE,
    UPLOAD_TIMEOUT_VARIABLE,
    FinishSync,
    LogArtifact,
    LogRun,
    StartSweepSync,
    SyncStudy,
    SyncTrial,
)
from dyssweep.tracking.run_specs import LoggedValue, RunSpec
from dyssweep.tracking.sources import SubmittedRunSource, SweepRunSource
from dyssweep.tracking.writer import RunSynchronizer

ARMS = {"baseline": (0.3, {}), "tuned": (None, SEARCH_OVERRIDES)}
PARENT_RUN = "small"
STUDY_RUN = "search tuned for ann"
BASELINE_RUN = "ann baseline seed 0 fold 0"
ZERO_SHOT_RUN = "ann zero-shot fold 0"
TUNED_RUN = "ann tuned seed 0 fold 0"
STORED_SWEEP = Path(__file__).parents[1] / "golden" / "stored" / "format-1" / "sweep"


@pytest.fixture(scope="module")
def empty_database_path(tmp_path_factory):
    """A migrated database to copy, since creating one takes seconds."""
    path = tmp_path_factory.mktemp("database") / "mlflow.db"
    MlflowClient(get_sqlite_uri(path)).search_experiments()
    return path


@pytest.fixture
def store(tmp_path, empty_database_path):
    store = write_fake_sweep(tmp_path, ARMS, seed_count=1)
    shutil.copy(empty_database_path, store.mlflow_database_path)
    return store


def create_session(store, source=None):
    source = source or SweepRunSource(store)
    return sync.SyncSession(source, lambda: RunSynchronizer(store, source.load_experiment_ref()))


def finish_session(session, status="FINISHED"):
    assert session.handle_request(FinishSync(status)).error_message is None


def sync_sweep(store):
    finish_session(create_session(store))


def create_client(store):
    return MlflowClient(get_sqlite_uri(store.mlflow_database_path))


def load_runs(store):
    """Return the active runs by name, and check that no name is duplicated."""
    client = create_client(store)
    experiment = client.get_experiment_by_name(store.load_experiment_ref().experiment)
    runs = client.search_runs([experiment.experiment_id])
    runs_by_name = {run.info.run_name: run for run in runs}
    assert len(runs_by_name) == len(runs)
    return runs_by_name


def get_run_ids(runs):
    return {name: run.info.run_id for name, run in runs.items()}


def get_child_names(runs, parent_name):
    parent_id = runs[parent_name].info.run_id
    return {name for name, run in runs.items() if run.data.tags.get("mlflow.parentRunId") == parent_id}


def load_best_wer_history(store, study_run):
    points = create_client(store).get_metric_history(study_run.info.run_id, "best_search_development_wer")
    return sorted((point.step, point.value) for point in points)


def get_trial(store, arm):
    [trial] = [trial for trial in store.load_manifest().trials if trial.arm == arm]
    return trial


def test_sync_does_not_read_results_that_already_have_a_run(store, monkeypatch):
    sync_sweep(store)
    run_ids = get_run_ids(load_runs(store))
    monkeypatch.delattr("dyssweep.tracking.sources.load_trial_spec")
    sync_sweep(store)
    assert get_run_ids(load_runs(store)) == run_ids


def test_study_that_ends_during_a_session_is_updated_in_place(store):
    study = add_search(store, "tuned", ["ann"], ["scored", "failed", "stopped", *["scored"] * 5, "running"])
    session = create_session(store)
    finish_session(session, "RUNNING")
    initial_runs = load_runs(store)
    assert initial_runs[STUDY_RUN].info.status == "RUNNING"
    assert "candidate 9 of tuned for ann" not in initial_runs

    store.save_candidate(study.key, create_candidate(9, "scored"))
    complete_search(store, study.key)
    session.handle_request(SyncStudy(study.key))
    runs = load_runs(store)

    study_run = runs[STUDY_RUN]
    assert study_run.info.run_id == initial_runs[STUDY_RUN].info.run_id
    assert study_run.info.status == "FINISHED"
    assert STUDY_RUN in get_child_names(runs, PARENT_RUN)
    assert study_run.data.params["range.train.learning_rate"] == "loguniform(0.0001, 0.003)"
    assert study_run.data.params["winner"] == "6"
    assert study_run.data.params["winner.train.learning_rate"] == "0.001"
    assert study_run.data.metrics["importance.train.learning_rate"] > 0.5
    assert study_run.data.metrics["search_trials"] == 30
    assert study_run.data.metrics["search_trials_unstopped"] == 33
    assert load_best_wer_history(store, study_run) == [(step, 0.43 if step < 6 else 0.41) for step in range(1, 10)]

    assert len(get_child_names(runs, STUDY_RUN)) == 9
    scored, failed, stopped = (runs[f"candidate {number} of tuned for ann"] for number in (1, 2, 3))
    assert [run.info.status for run in (scored, failed, stopped)] == ["FINISHED", "FAILED", "KILLED"]
    assert scored.data.metrics["search_development_wer"] == 0.43
    assert scored.data.params["train.learning_rate"] == "0.0008"
    assert stopped.data.metrics == {"search_development_wer_stage_1": 0.2, "search_trials": 1}
    assert failed.data.tags["dyssweep.error"] == "the loss is not finite"

    assert runs[TUNED_RUN].data.params["train.learning_rate"] == "0.001"
    assert runs[TUNED_RUN].data.params["augment"] == "none"


def test_sync_deletes_only_stale_runs(store):
    study = add_search(store, "tuned", ["ann"], ["scored", "scored", "failed", "running"])
    sync_sweep(store)
    initial_runs = load_runs(store)
    assert initial_runs[STUDY_RUN].info.status == "KILLED"

    store.save_candidate(study.key, create_candidate(3, "scored"))
    sync_sweep(store)
    runs = load_runs(store)
    replaced_runs = dict(get_run_ids(runs).items() - get_run_ids(initial_runs).items())
    assert replaced_runs.keys() == {STUDY_RUN, "candidate 3 of tuned for ann"}
    assert len(get_child_names(runs, STUDY_RUN)) == 3
    assert load_best_wer_history(store, runs[STUDY_RUN]) == [(1, 0.43), (2, 0.43), (3, 0.4)]

    store.save_manifest(store.load_manifest().model_copy(update={"searches": []}))
    sync_sweep(store)
    assert load_runs(store).keys() == {PARENT_RUN, BASELINE_RUN, ZERO_SHOT_RUN}


@pytest.mark.parametrize("failing_method", ["log_batch", "log_text", "set_terminated", "set_tag"])
def test_interrupted_sync_is_completed_without_duplicates(store, monkeypatch, failing_method):
    complete_search(store, add_search(store, "tuned", ["ann"], ["scored", "stopped"]).key)
    session = create_session(store)
    with monkeypatch.context() as patch:
        patch.delattr(MlflowClient, failing_method)
        assert failing_method in session.handle_request(FinishSync("FINISHED")).error_message
    finish_session(session)
    runs = load_runs(store)
    assert len(runs) == 7  # the parent, three trials, the study and two candidates
    assert [name for name, run in runs.items() if run.info.status != "FINISHED"] == ["candidate 2 of tuned for ann"]
    assert load_best_wer_history(store, runs[STUDY_RUN]) == [(1, 0.43), (2, 0.43)]

    monkeypatch.delattr(MlflowClient, "log_batch")  # any further write would fail
    sync_sweep(store)
    assert load_runs(store)[STUDY_RUN].to_dictionary() == runs[STUDY_RUN].to_dictionary()


def list_artifact_names(store, run):
    return sorted(artifact.path for artifact in create_client(store).list_artifacts(run.info.run_id))


def test_failing_upload_blocks_no_metrics_and_no_other_upload_and_is_retried(store, monkeypatch):
    complete_search(store, add_search(store, "tuned", ["ann"], ["scored"]).key)
    log_artifacts = MlflowClient.log_artifacts
    observed_timeouts = []

    def fail_for_baseline(client, run_id, *arguments):
        assert all("wer" in load_runs(store)[name].data.metrics for name in (BASELINE_RUN, ZERO_SHOT_RUN, TUNED_RUN))
        observed_timeouts.append(os.environ[REQUEST_TIMEOUT_VARIABLE])
        if client.get_run(run_id).info.run_name == BASELINE_RUN:
            raise TimeoutError("The write operation timed out")
        log_artifacts(client, run_id, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(MlflowClient, "log_artifacts", fail_for_baseline)
        patch.setenv(REQUEST_TIMEOUT_VARIABLE, "15")
        patch.setenv(UPLOAD_TIMEOUT_VARIABLE, "100")
        reply = create_session(store).handle_request(FinishSync("FINISHED"))
        assert os.environ[REQUEST_TIMEOUT_VARIABLE] == "15"
    assert reply.error_message == "The write operation timed out"
    assert observed_timeouts == ["100", "100"]
    runs = load_runs(store)
    assert {run.info.status for run in runs.values()} == {"FINISHED"}
    assert list_artifact_names(store, runs[TUNED_RUN]) == ["adapter", "transcripts.csv"]
    assert list_artifact_names(store, runs[BASELINE_RUN]) == ["transcripts.csv"]
    assert "results.csv" in list_artifact_names(store, runs[PARENT_RUN])

    sync_sweep(store)
    assert get_run_ids(load_runs(store)) == get_run_ids(runs)
    assert list_artifact_names(store, runs[BASELINE_RUN]) == ["adapter", "transcripts.csv"]
    assert not any("dyssweep.uploading" in run.data.tags for run in load_runs(store).values())


def test_run_that_the_server_rejects_blocks_no_later_run(store):
    session = create_session(store, SubmittedRunSource(store.load_experiment_ref()))
    for name, metric_name in (("rejected", "a+b"), ("accepted", "f1")):
        session.handle_request(LogRun(RunSpec(name, name, [LoggedValue("metric", metric_name, 0.5)], {}, "FINISHED")))
    assert "a+b" in session.handle_request(FinishSync("FINISHED")).error_message
    runs = load_runs(store)
    assert runs["accepted"].data.metrics == {"f1": 0.5}
    assert runs[PARENT_RUN].info.status == "FINISHED"


def test_session_logs_an_error_and_waits_before_reconnecting(store, monkeypatch, caplog):
    session = create_session(store)
    with monkeypatch.context() as patch, caplog.at_level(logging.INFO, logger=sync.__name__):
        patch.delattr(MlflowClient, "log_batch")
        session.handle_request(StartSweepSync())
    assert "Could not update MLflow" in caplog.text

    session.handle_request(SyncTrial(get_trial(store, "zero-shot").key))
    assert ZERO_SHOT_RUN not in load_runs(store)
    finish_session(session)
    assert ZERO_SHOT_RUN in load_runs(store)


def test_deleted_trial_run_is_restored_when_its_candidate_wins_again(store, monkeypatch):
    study = add_search(store, "tuned", ["ann"], ["scored"])
    undecided_manifest = store.load_manifest()
    complete_search(store, study.key)
    decided_manifest = store.load_manifest()
    sync_sweep(store)
    run_id = load_runs(store)[TUNED_RUN].info.run_id

    store.save_manifest(undecided_manifest)
    session = create_session(store)
    session.handle_request(StartSweepSync())
    assert TUNED_RUN not in load_runs(store)

    monkeypatch.delattr(MlflowClient, "log_text")  # writing the trial's run again would fail
    store.save_manifest(decided_manifest)
    session.handle_request(SyncStudy(study.key))
    finish_session(session)
    assert load_runs(store)[TUNED_RUN].info.run_id == run_id


def test_study_with_no_scored_candidate_fails_with_its_trials(store):
    add_search(store, "tuned", ["ann"], ["failed"])
    store.save_failure(get_trial(store, "tuned").key, FailureRecord(finished=1, message="No candidate was scored."))
    sync_sweep(store)
    runs = load_runs(store)
    assert runs[STUDY_RUN].info.status == runs[TUNED_RUN].info.status == "FAILED"
    assert runs[TUNED_RUN].data.params["augment"] == SEARCH_OVERRIDES["augment"]


def test_successful_retry_reuses_the_failed_run(store):
    key = get_trial(store, "tuned").key
    store.save_failure(key, FailureRecord(finished=1, message="Out of memory."))
    session = create_session(store)
    session.handle_request(StartSweepSync())
    failed_run = load_runs(store)[TUNED_RUN]
    assert failed_run.data.tags["dyssweep.error"] == "Out of memory."

    shutil.copytree(store.get_trial_directory(get_trial(store, "baseline").key), store.get_trial_directory(key))
    session.handle_request(SyncTrial(key))
    run = load_runs(store)[TUNED_RUN]
    assert run.info.run_id == failed_run.info.run_id
    assert run.info.status == "FINISHED"
    assert "dyssweep.error" not in run.data.tags


def test_submitted_runs_replace_earlier_ones_unless_interrupted(store):
    def submit_runs(scores, status):
        session = create_session(store, SubmittedRunSource(store.load_experiment_ref()))
        for name, score in scores.items():
            session.handle_request(LogRun(RunSpec(name, name, [LoggedValue("metric", "f1", score)], {}, "FINISHED")))
        session.handle_request(LogArtifact(store.results_path))
        finish_session(session, status)
        return load_runs(store)

    initial_runs = submit_runs({"unchanged": 0.1, "changed": 0.2, "removed": 0.3}, "FINISHED")
    assert submit_runs({}, "KILLED").keys() == initial_runs.keys()

    runs = submit_runs({"unchanged": 0.1, "changed": 0.4}, "FINISHED")
    assert get_child_names(runs, PARENT_RUN) == {"unchanged", "changed"}
    assert runs["unchanged"].info.run_id == initial_runs["unchanged"].info.run_id
    assert runs["changed"].data.metrics == {"f1": 0.4}
    [artifact] = create_client(store).list_artifacts(runs[PARENT_RUN].info.run_id)
    assert artifact.path == "results.csv"


def test_runs_have_the_identifying_tags_of_format_1(tmp_path, empty_database_path):
    """The expected tags are those that commit 8893cf3 wrote. If they change, existing stores get duplicate runs."""
    store = SweepStore(shutil.copytree(STORED_SWEEP, tmp_path / "sweep"))
    shutil.copy(empty_database_path, store.mlflow_database_path)
    sync_sweep(store)
    runs = load_runs(store)
    expected_tags = json.loads(Path(__file__).with_name("format_1_tags.json").read_text())
    assert runs.keys() == expected_tags.keys()
    for name, tags in expected_tags.items():
        assert tags.items() <= runs[name].data.tags.items()
