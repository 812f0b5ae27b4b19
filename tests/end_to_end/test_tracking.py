"""MLflow tracking through the command line, with the real synchronisation process and server."""

import io
import shutil
import signal
import socket
import subprocess
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit
from urllib.request import urlopen

import pandas as pd
import psutil
import pytest
from support.browser import launch_browser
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

import dyssweep

TRAINED_RUN = "ann varied seed 0 fold 0"
TRIAL_COUNT = 6


class UiCommand(NamedTuple):
    process: subprocess.Popen
    url: str
    page_url: str
    project_directory: Path


@pytest.fixture(scope="module")
def ui_command(reference_run, tmp_path_factory):
    """`dyssweep ui` on a copy of the reference run. It also serves as a remote tracking server."""
    directory = shutil.copytree(reference_run.directory, tmp_path_factory.mktemp("ui") / "copy #2 100%25 é?")
    with start_cli(directory, "ui") as process:
        page_url = process.stdout.readline().strip()
        yield UiCommand(process, f"http://{urlsplit(page_url).netloc}", page_url, directory)


def launch_sweep(project_directory, *overrides, exit_code=0):
    options = [f"--set={override}" for override in overrides]
    return invoke_cli(project_directory, "launch", "sweep.yaml", *options, exit_code=exit_code)


def list_artifact_names(client, run):
    return {artifact.path for artifact in client.list_artifacts(run.info.run_id)}


def test_each_trial_has_one_child_run_with_its_metrics_and_artifacts(reference_run, tmp_path):
    sweep_directory = reference_run.directory / SWEEP_DIRECTORY
    client, parent, children = load_mlflow_runs(reference_run.directory)
    assert [run.info.status for run in (parent, *children.values())] == ["FINISHED"] * (TRIAL_COUNT + 1)
    assert list_artifact_names(client, parent) == {"results.csv", "report.html"}

    query = "params.speaker = 'ann' and params.`augment.tempo.rates` = '[0.9]' and params.`adapter.rank` = '16'"
    [run] = client.search_runs([parent.info.experiment_id], query)
    assert run.info.run_name == TRAINED_RUN
    rows = dyssweep.results(sweep_directory).query("speaker == 'ann' and arm == 'varied'")
    assert run.data.metrics["wer"] == rows["errors"].sum() / rows["words"].sum()
    assert run.data.metrics["cer"] == rows["character_errors"].sum() / rows["characters"].sum()
    for column in ("substitutions", "deletions", "insertions"):
        assert run.data.metrics[column] == rows[column].sum()
    assert sorted(point.step for point in client.get_metric_history(run.info.run_id, "loss")) == [1, 2, 3, 4]

    artifact_directory = Path(client.download_artifacts(run.info.run_id, "", str(tmp_path)))
    assert list(pd.read_csv(artifact_directory / "transcripts.csv")["hypothesis"]) == list(rows["hypothesis"])
    weights_file = "adapter/adapter_model.safetensors"
    trial_directory = sweep_directory / "trials" / rows["trial"].iloc[0]
    assert (artifact_directory / weights_file).read_bytes() == (trial_directory / weights_file).read_bytes()


def test_launch_completes_partial_runs_and_then_skips_mlflow(project_directory):
    sweep_directory = project_directory / SWEEP_DIRECTORY
    client, _, children = load_mlflow_runs(project_directory)
    run_id = children[TRAINED_RUN].info.run_id
    client.update_run(run_id, status="RUNNING")
    shutil.rmtree(sweep_directory / "mlartifacts" / children["ann zero-shot fold 0"].info.run_id)
    (sweep_directory / "sweep.json").unlink()  # the sweep gets a new ID, and must still find its parent run

    launch_sweep(project_directory)
    assert client.get_run(run_id).info.status == "FINISHED"
    assert len(client.get_metric_history(run_id, "loss")) == 4
    assert len(list(sweep_directory.glob("mlartifacts/*/artifacts/transcripts.csv"))) == TRIAL_COUNT

    log_path = sweep_directory / "logs" / "mlflow.log"
    log_path.unlink()
    launch_sweep(project_directory)
    assert not log_path.exists()


def test_launch_rebuilds_a_deleted_store(project_directory, reference_run):
    (project_directory / SWEEP_DIRECTORY / "mlflow.db").unlink()
    shutil.rmtree(project_directory / SWEEP_DIRECTORY / "mlartifacts")
    launch_sweep(project_directory)
    _, _, rebuilt_runs = load_mlflow_runs(project_directory)
    _, _, original_runs = load_mlflow_runs(reference_run.directory)
    assert rebuilt_runs.keys() == original_runs.keys()
    for name, run in rebuilt_runs.items():
        assert run.data.metrics == original_runs[name].data.metrics


def test_damaged_database_error_names_the_fix(project_directory):
    (project_directory / SWEEP_DIRECTORY / "mlflow.db").write_text("not a database" * 100)
    assert "If the file is damaged, delete it" in invoke_cli(project_directory, "ui", exit_code=1).stderr
    assert "If the file is damaged, delete it" in launch_sweep(project_directory, exit_code=3).stderr


@pytest.mark.parametrize("outage", ["connection refused", pytest.param("no response", marks=pytest.mark.slow)])
def test_outage_loses_no_result_and_the_next_launch_catches_up(project_directory, ui_command, outage):
    overrides = [f"tracking.experiment={outage}"]
    trial_count = TRIAL_COUNT
    with socket.socket() as unresponsive_socket:
        unresponsive_socket.bind(("127.0.0.1", 0))
        if outage == "no response":
            unresponsive_socket.listen()
            overrides.append("arms.large.adapter.rank=32")  # so that trials run while a request hangs
            trial_count += 2
        _, port = unresponsive_socket.getsockname()
        process = launch_sweep(project_directory, *overrides, f"tracking.uri=http://127.0.0.1:{port}", exit_code=3)
    assert "MLflow is behind" in process.stderr
    result_mtimes = get_result_mtimes(project_directory)
    assert len(result_mtimes) == trial_count

    for _ in range(2):  # the second launch must not duplicate any run
        launch_sweep(project_directory, *overrides, f"tracking.uri={ui_command.url}")
    client, parent, children = load_mlflow_runs(uri=ui_command.url, experiment=outage)
    assert [run.info.status for run in (parent, *children.values())] == ["FINISHED"] * (trial_count + 1)
    assert list_artifact_names(client, children[TRAINED_RUN]) == {"adapter", "transcripts.csv"}
    assert get_result_mtimes(project_directory) == result_mtimes


def test_ui_serves_the_artifacts_of_a_moved_directory(ui_command):
    _, _, children = load_mlflow_runs(ui_command.project_directory)
    run_id = children[TRAINED_RUN].info.run_id
    artifact_directory = ui_command.project_directory / SWEEP_DIRECTORY / "mlartifacts" / run_id / "artifacts"
    (artifact_directory / "transcripts.csv").write_text("only,in\nthe,copy\n")
    with urlopen(f"{ui_command.url}/get-artifact?run_uuid={run_id}&path=transcripts.csv") as response:
        assert list(pd.read_csv(io.BytesIO(response.read()))) == ["only", "in"]


def test_ui_opens_on_the_trials_with_their_wer(ui_command):
    _, _, children = load_mlflow_runs(ui_command.project_directory)
    with launch_browser() as browser, browser.new_page(viewport={"width": 1600, "height": 900}) as page:
        page.goto(ui_command.page_url)
        page.get_by_text(TRAINED_RUN).wait_for(timeout=120_000)
        cells = page.locator(".ag-cell[col-id*='wer']").all_inner_texts()
    expected = sorted(run.data.metrics["wer"] for run in children.values())
    assert sorted(map(float, cells)) == pytest.approx(expected, abs=0.001)


def test_ui_listens_on_loopback_and_exits_with_its_command(ui_command):
    """This stops the shared server, so it must be the last test in the module."""
    server_processes = get_descendants(ui_command.process)
    connections = [connection for process in server_processes for connection in process.net_connections()]
    listening_ips = {connection.laddr.ip for connection in connections if connection.status == psutil.CONN_LISTEN}
    assert listening_ips == {"127.0.0.1"}

    ui_command.process.send_signal(signal.SIGTERM)
    assert ui_command.process.wait(30) == 128 + signal.SIGTERM
    wait_until(lambda: have_exited(server_processes), timeout_seconds=20)
