"""`launch`, `status`, `pull` and `stop` on a cluster, against a fake dashboard."""

import json
import logging
import socket
import subprocess
import zipfile
from contextlib import closing

import pytest
from support.builders import write_sweep
from support.commands import invoke_cli
from support.fake_executor import create_result

import dyssweep
from dyssweep import api
from dyssweep.cluster import protocol
from dyssweep.cluster.client.control import ClusterConnection, fetch_job_status
from dyssweep.cluster.client.executor import ClusterExecutor
from dyssweep.cluster.client.unfetched import LIST_JOBS_COMMAND, describe_unfetched_jobs
from dyssweep.common.hashing import hash_json
from dyssweep.errors import ClusterError
from dyssweep.runtime.resources import Allocation

JOB_ID = "dyssweep-0"
pytestmark = pytest.mark.usefixtures("tracker", "write_report")


class StageRecorder(dyssweep.Watcher):
    def __init__(self):
        self.stages = []

    def stage(self, description):
        self.stages.append(description)

    def count_stages(self, text):
        return sum(text in stage for stage in self.stages)


@pytest.fixture(scope="module")
def sweep_file(tmp_path_factory, tiny_model_directory):
    directory = tmp_path_factory.mktemp("cluster")
    (directory / "cluster.yaml").touch()
    return write_sweep(directory, cluster="cluster.yaml")


@pytest.fixture
def plan(sweep_file, tmp_path):
    return dyssweep.plan(sweep_file, out=tmp_path / "out")


@pytest.fixture
def store(plan, dashboard):
    """A sweep whose job is running and has one result. The files are spelt out as the first release wrote them."""
    spec = next(iter(plan.trials.values()))
    plan.store.save_manifest(plan.manifest)
    work_hash = hash_json([sorted(plan.trials), plan.resource_request.settings.model_dump()])
    cluster = {"file": str(plan.target.file), "address": ""}
    record = {"format": 1, "cluster": cluster, "job": JOB_ID, "work": work_hash, "fetched": 0, "of_searches": 0}
    (plan.store.path / "cluster.json").write_text(json.dumps(record))

    job_directory = dashboard.get_job_directory(JOB_ID)
    job_directory.mkdir(parents=True)
    (job_directory / "state.json").write_text(
        '{"parcels":2,"loaded":true,"allocation":{"workers":2,"cpus":1,"gpus":0.0,"pack":1,"memory":0},"waiting":"",'
        '"running":{"0f":["training",0.5]},"total":6,"ended":1,"failed":0,"outcomes":1,"is_over":false}'
    )
    with zipfile.ZipFile(job_directory / "0.zip", "w") as archive:
        archive.writestr(f"{spec.key}/result.json", create_result(spec, 0.5).model_dump_json())
    dashboard.statuses[JOB_ID] = "RUNNING"
    return plan.store


def launch_on_cluster(plan, watcher):
    with closing(ClusterExecutor(plan, plan.target, watcher)) as executor:
        return api.run_plan(plan, executor, watcher)


def test_killed_job_is_resubmitted_without_repeating_trials_or_uploads(dashboard, plan):
    dashboard.event_limits = [2]
    watcher = StageRecorder()
    outcome = launch_on_cluster(plan, watcher)
    assert sorted(trial.key for trial in outcome.ran) == sorted(plan.trials)
    assert len(dashboard.statuses) == 2
    assert watcher.count_stages("Resubmitting") == 1
    assert watcher.count_stages("files: 0%") == 1
    assert plan.store.load_cluster_job() is None
    assert dashboard.tunnels_open == [False]


def test_launch_fails_after_two_jobs_without_a_result(dashboard, plan, tracker):
    dashboard.event_limits = [0, 0, 0]
    with pytest.raises(ClusterError, match="died 2 times before any trial ended"):
        launch_on_cluster(plan, dyssweep.Watcher())
    assert len(dashboard.statuses) == 2
    assert tracker.finish.call_args.args == ("FAILED",)


def test_impossible_resource_request_is_rejected_before_audio_is_sent(dashboard, sweep_file, tmp_path):
    plan = dyssweep.plan(sweep_file, out=tmp_path / "out", overrides=["resources.cpus=3"])
    with pytest.raises(ClusterError, match="no node type in this cluster"):
        launch_on_cluster(plan, dyssweep.Watcher())
    assert len(dashboard.statuses) == 1
    assert not list(dashboard.root.glob("store/*"))


def test_upload_of_many_chunks_leaves_only_the_content_store(dashboard, plan, monkeypatch):
    monkeypatch.setattr(protocol, "CHUNK_BYTES", 8000)
    assert len(launch_on_cluster(plan, dyssweep.Watcher()).ran) == 6  # the fake compares every recording's bytes
    assert sum("-chunk-" in job_id for job_id in dashboard.shell_jobs) > 5
    head_files = [path for path in dashboard.root.parent.rglob("*") if path.is_file()]
    assert {path.parent for path in head_files} == {dashboard.root / "store"}


def test_chunk_that_cannot_be_stored_fails_the_launch_with_the_cause(dashboard, plan, monkeypatch):
    def fail_chunk_job(job_id, command, package_uri):
        if "-chunk-" in job_id:
            dashboard.shell_jobs[job_id] = {"status": "FAILED", "message": "mv: No space left on device"}
        else:
            type(dashboard).submit_job(dashboard, job_id, command, package_uri)

    monkeypatch.setattr(dashboard, "submit_job", fail_chunk_job)
    with pytest.raises(ClusterError, match=r"The upload to .* failed\. The head's disk is full"):
        launch_on_cluster(plan, dyssweep.Watcher())
    assert plan.store.load_cluster_job() is None


def test_ingress_body_limit_is_reported_with_its_fix(dashboard, plan):
    dashboard.max_body_bytes = 100_000
    with pytest.raises(ClusterError, match=r"ingress .*HTTP 413.*proxy-body-size to 100m"):
        launch_on_cluster(plan, dyssweep.Watcher())
    assert plan.store.load_cluster_job() is None


def test_head_lists_a_job_until_it_has_ended_and_been_fetched(dashboard, store):
    def list_unfetched_jobs():
        environment = {"HOME": str(dashboard.root.parent), "PATH": "/usr/bin:/bin"}
        output = subprocess.check_output(f"printf Welcome; {LIST_JOBS_COMMAND}", shell=True, env=environment, text=True)
        return describe_unfetched_jobs(output)

    assert list_unfetched_jobs() == ["A sweep: running or interrupted, with 1 of 6 trials ended"]
    dyssweep.stop(store.path)
    assert list_unfetched_jobs() == []


def test_server_errors_are_retried_and_logged(dashboard, plan, caplog):
    dashboard.failing_request_count = 2
    watcher = StageRecorder()
    with caplog.at_level(logging.INFO, "dyssweep"):
        assert len(launch_on_cluster(plan, watcher).ran) == 6
    assert watcher.count_stages("(503: overloaded). Reconnecting") == 1
    assert sum("Reconnecting" in message for message in caplog.messages) == 2


def test_launch_attaches_to_a_running_job(dashboard, plan, store):
    class JobKiller(StageRecorder):
        def stage(self, description):
            super().stage(description)
            if "Attaching" in description:
                dashboard.statuses[JOB_ID] = "FAILED"

    watcher = JobKiller()
    assert len(launch_on_cluster(plan, watcher).ran) == 5
    assert watcher.count_stages("Attaching") == 1


def test_changed_sweep_cannot_attach_to_a_running_job(store, sweep_file):
    plan = dyssweep.plan(sweep_file, out=store.path, overrides=["seeds=[1]"])
    with pytest.raises(ClusterError, match="is still running"):
        launch_on_cluster(plan, dyssweep.Watcher())


def test_job_state_of_the_first_release_is_readable(store):
    state = fetch_job_status(store, store.load_cluster_job()).state
    assert (state.chunk_count, state.is_loaded, state.allocation) == (2, True, Allocation(2, 1, 0))
    assert (state.max_trial_count, state.ended_count, state.event_count) == (6, 1, 1)
    assert state.running_trials == {"0f": ("training", 0.5)}


def test_pull_fetches_each_result_once_and_leaves_the_job_running(store, tracker, write_report):
    assert dyssweep.pull(store.path) == dyssweep.Pulled(store.path, fetched=1, running=True)
    assert dyssweep.pull(store.path).fetched == 0
    assert len(dyssweep.results(store.results_path)) == 2
    assert tracker.finish.call_args.args == ("RUNNING",)
    write_report.assert_not_called()


def test_stop_ends_the_job_and_pulls_through_one_tunnel(dashboard, store, tracker, write_report):
    assert dyssweep.stop(store.path) == dyssweep.Pulled(store.path, fetched=1, running=False)
    assert dashboard.statuses[JOB_ID] == "STOPPED"
    assert dashboard.tunnels_open == [False]
    assert store.load_cluster_job() is None
    assert tracker.finish.call_args.args == ("KILLED",)
    write_report.assert_called_once_with(store)


def test_report_error_after_a_pull_ends_the_mlflow_run(store, tracker, write_report):
    write_report.side_effect = RuntimeError("broken template")
    with pytest.raises(RuntimeError, match="broken template"):
        dyssweep.stop(store.path)
    assert tracker.finish.call_args.args == ("FAILED",)


def test_polling_keeps_one_tunnel_until_the_job_has_been_fetched(dashboard, store, write_report):
    with closing(ClusterConnection(store)) as connection:
        assert [api.poll_cluster(connection) for _ in range(2)] == [None, None]
        assert dashboard.tunnels_open == [True]
        write_report.assert_not_called()

        dashboard.statuses[JOB_ID] = "SUCCEEDED"
        assert [api.poll_cluster(connection) for _ in range(2)] == [None, None]
        assert dashboard.tunnels_open == [False]
    assert store.load_cluster_job() is None
    write_report.assert_called_once_with(store)


@pytest.mark.parametrize("address", ["ray://head:10001", "http://ann:secret@head", "", "http://", "a b"])
def test_invalid_dashboard_address_is_rejected(sweep_file, address):
    with pytest.raises(dyssweep.DyssweepError, match=r"`address` .*dashboard"):
        dyssweep.plan(sweep_file, address=address)


def test_unreachable_cluster_writes_nothing(sweep_file, tmp_path):
    with socket.socket() as closed_socket:
        closed_socket.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed_socket.getsockname()[1]}"
        process = invoke_cli(tmp_path, "launch", sweep_file, "--address", address, exit_code=1)
    assert "If it is not up, start it" in process.stderr
    assert "--local" in process.stderr
    assert not list(tmp_path.glob("runs/small/[!.]*"))
