"""Fault injection: signals, stop requests and killed workers during real launches."""

import os
import shutil
import signal
import tempfile
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil
import pytest
from support.commands import (
    SWEEP_DIRECTORY,
    get_descendants,
    get_result_mtimes,
    have_exited,
    invoke_cli,
    load_mlflow_runs,
    start_cli,
    wait_until,
)

pytestmark = pytest.mark.slow


def read_outputs(project_directory):
    """Return the contents of the results table and of every adapter file, by relative path."""
    sweep_directory = project_directory / SWEEP_DIRECTORY
    paths = [sweep_directory / "results.csv", *sweep_directory.glob("trials/*/adapter/*")]
    return {path.relative_to(sweep_directory): path.read_bytes() for path in paths}


def assert_matches_reference(project_directory, reference_run):
    assert read_outputs(project_directory) == read_outputs(reference_run.directory)
    client, parent, children = load_mlflow_runs(project_directory)
    assert [run.info.status for run in (parent, *children.values())] == ["FINISHED"] * 7
    assert len(client.get_metric_history(children["ann baseline seed 0 fold 0"].info.run_id, "loss")) == 4


def get_parent_run_status(project_directory):
    _, parent, _ = load_mlflow_runs(project_directory)
    return parent.info.status


def find_busy_worker(launch):
    for process in get_descendants(launch):
        with suppress(psutil.NoSuchProcess):
            if "ray::ImplicitFunc.train" in " ".join(process.cmdline()):
                return process
    return None


def test_resuming_after_each_signal_matches_an_uninterrupted_launch(project_directory, reference_run, monkeypatch):
    sweep_directory = project_directory / SWEEP_DIRECTORY
    shutil.rmtree(sweep_directory)
    previous_mtimes = {}

    def is_mlflow_migrating():
        return any(sweep_directory.glob(".mlflow.db.*"))

    def has_new_result():
        return len(get_result_mtimes(project_directory)) > len(previous_mtimes)

    interruptions = [
        (is_mlflow_migrating, signal.SIGKILL, -9),
        (has_new_result, signal.SIGINT, 130),
        (has_new_result, signal.SIGTERM, 143),
        (has_new_result, signal.SIGKILL, -9),
    ]
    with tempfile.TemporaryDirectory() as temporary_root:
        monkeypatch.setenv("TMPDIR", temporary_root)
        for condition, signal_number, exit_code in interruptions:
            with start_cli(project_directory, "launch", "sweep.yaml", "--set=resources.max_concurrent=1") as launch:
                wait_until(condition)
                descendants = get_descendants(launch)
                os.killpg(launch.pid, signal_number)
                _, stderr = launch.communicate(timeout=60)
            assert launch.returncode == exit_code
            assert "Traceback" not in stderr
            wait_until(partial(have_exited, descendants), 20)
            assert get_result_mtimes(project_directory).items() >= previous_mtimes.items()
            previous_mtimes = get_result_mtimes(project_directory)
            if signal_number != signal.SIGKILL:
                assert "the same command runs the rest" in stderr
                assert get_parent_run_status(project_directory) == "KILLED"
                results_csv = (sweep_directory / "results.csv").read_text()
                assert all(key in results_csv for key in previous_mtimes)
        assert not list(Path(temporary_root).glob("dyssweep-*"))
        assert not [link for link in Path("/tmp").glob("dyssweep-*") if link.resolve().is_relative_to(temporary_root)]
        monkeypatch.undo()

    stderr = invoke_cli(project_directory, "launch", "sweep.yaml").stderr
    assert f"{len(previous_mtimes)} done, {6 - len(previous_mtimes)} to run" in stderr
    assert get_result_mtimes(project_directory).items() > previous_mtimes.items()
    assert_matches_reference(project_directory, reference_run)
    assert not list(sweep_directory.rglob("*.draft*"))


def test_stop_ends_a_local_launch_and_keeps_its_results(project_directory):
    assert "Nothing was running" in invoke_cli(project_directory, "stop").stderr
    with start_cli(project_directory, "launch", "sweep.yaml", "--set=train.steps=100000") as launch:
        wait_until(lambda: find_busy_worker(launch))
        descendants = get_descendants(launch)
        assert "2 done, 4 to run. No launch is running" in invoke_cli(project_directory, "stop").stdout
        _, stderr = launch.communicate(timeout=60)
    assert "stopped on request" in stderr
    wait_until(lambda: have_exited(descendants), 20)
    assert get_parent_run_status(project_directory) == "KILLED"


def test_trials_of_a_crashed_pack_are_retried_separately(project_directory):
    overrides = ["speakers=ann", "train.steps=5", "resources.pack=2", "resources.max_concurrent=1"]
    options = [f"--set={override}" for override in overrides]
    with start_cli(project_directory, "launch", "sweep.yaml", *options) as launch:
        worker = wait_until(lambda: find_busy_worker(launch))
        # If the worker died before its first report, the pack would count as not started, and be retried as a pack.
        start_seconds = worker.cpu_times().user
        wait_until(lambda: worker.cpu_times().user > start_seconds + 2)
        worker.kill()
        assert launch.wait(240) == 0
    _, _, children = load_mlflow_runs(project_directory)
    assert [run.data.tags["dyssweep.pack"] for name, run in children.items() if "seed" in name] == ["1", "1"]


def test_second_launch_is_rejected_and_a_killed_worker_is_replaced(project_directory, reference_run):
    shutil.rmtree(project_directory / SWEEP_DIRECTORY)
    with start_cli(project_directory, "launch", "sweep.yaml") as launch:
        wait_until(lambda: find_busy_worker(launch)).kill()
        assert "Another launch is running" in invoke_cli(project_directory, "launch", "sweep.yaml", exit_code=1).stderr
        assert "A launch is running" in invoke_cli(project_directory, "status").stdout
        assert launch.wait(240) == 0
    assert_matches_reference(project_directory, reference_run)
