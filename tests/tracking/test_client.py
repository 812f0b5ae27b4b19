import os
from contextlib import contextmanager
from multiprocessing import Pipe

import pytest
from support.fake_results import add_search, create_candidate, write_fake_sweep

from dyssweep.tracking import client
from dyssweep.tracking.protocol import StartSweepSync, SyncFinished, SyncTrial


class FakeSyncProcess:
    """Replaces the synchronisation process. A test acts as the process through `connection`."""

    def __init__(self):
        self.start_count = 0
        self.connection = None

    @contextmanager
    def start(self, module, environment, log_path, cwd):
        self.start_count += 1
        self.environment = environment
        tracker_end, self.connection = Pipe()
        with tracker_end:
            yield tracker_end


@pytest.fixture
def sync_process(monkeypatch):
    process = FakeSyncProcess()
    monkeypatch.setattr(client, "start_child_process", process.start)
    return process


@pytest.fixture
def store(tmp_path):
    return write_fake_sweep(tmp_path, {"baseline": (0.3, {})}, seed_count=1)


def run_idle_launch(store, sync_process, error_message=None):
    """Track a launch that has no trial to run, and return whether it started the synchronisation process."""
    previous_start_count = sync_process.start_count
    with client.open_sweep_tracker(store, store.load_manifest(), idle=True) as tracker:
        tracker.start_sync_process()
        has_started = sync_process.start_count > previous_start_count
        if has_started:
            sync_process.connection.send(SyncFinished(error_message))
        assert tracker.finish("FINISHED", idle_timeout_seconds=5) == error_message
    return has_started


def test_sync_process_starts_once_and_on_demand(store, sync_process):
    with client.open_sweep_tracker(store, store.load_manifest(), idle=False) as tracker:
        assert sync_process.start_count == 0
        tracker.sync_trial("key")
        tracker.start_sync_process()
    assert sync_process.start_count == 1
    assert sync_process.connection.recv() == StartSweepSync()
    assert sync_process.connection.recv() == SyncTrial("key")


@pytest.mark.parametrize(("user_timeout", "expected"), [(None, ("15", "100")), ("600", ("600", "600"))])
def test_users_mlflow_variables_override_the_defaults(store, sync_process, monkeypatch, user_timeout, expected):
    monkeypatch.delenv("MLFLOW_HTTP_REQUEST_TIMEOUT", raising=False)
    if user_timeout:
        monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", user_timeout)
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "4")
    with client.open_sweep_tracker(store, store.load_manifest(), idle=False) as tracker:
        tracker.start_sync_process()
    environment = sync_process.environment
    assert (environment["MLFLOW_HTTP_REQUEST_TIMEOUT"], environment["DYSSWEEP_MLFLOW_UPLOAD_TIMEOUT"]) == expected
    assert environment["MLFLOW_HTTP_REQUEST_MAX_RETRIES"] == "4"


def test_finish_reports_that_the_sync_process_has_exited(store, sync_process):
    with client.open_sweep_tracker(store, store.load_manifest(), idle=False) as tracker:
        tracker.start_sync_process()
        sync_process.connection.close()
        tracker.sync_trial("key")
        assert tracker.finish("FINISHED", idle_timeout_seconds=5) == "the MLflow client process exited"


def test_idle_launch_syncs_again_after_a_failed_sync(store, sync_process):
    assert run_idle_launch(store, sync_process, error_message="outage")
    assert run_idle_launch(store, sync_process)
    assert not run_idle_launch(store, sync_process)


@pytest.mark.parametrize("change", ["database", "artifacts", "manifest", "results", "candidate"])
def test_idle_launch_syncs_only_after_a_change(store, sync_process, change):
    study = add_search(store, "baseline", ["ann"], ["running"])
    artifact_path = store.mlflow_artifact_directory / "run" / "artifacts" / "transcripts.csv"
    artifact_path.parent.mkdir(parents=True)
    artifact_path.touch()
    os.utime(artifact_path.parent, (0, 0))  # so that the deletion changes it at any timestamp resolution
    assert run_idle_launch(store, sync_process)
    assert not run_idle_launch(store, sync_process)

    apply_change = {
        "database": lambda: store.mlflow_database_path.write_text("changed"),
        "artifacts": artifact_path.unlink,
        "manifest": lambda: store.save_manifest(store.load_manifest().model_copy(update={"trials": []})),
        "results": lambda: store.results_path.write_text("changed"),
        "candidate": lambda: store.save_candidate(study.key, create_candidate(1, "scored")),
    }[change]
    apply_change()
    assert run_idle_launch(store, sync_process)
