"""One sweep with a near-empty model, against a real Ray head and its Jobs API. CI runs this file."""

import json
import re
import shlex
import signal

import pytest
from hosts.lab import (
    PUBLIC_DASHBOARD,
    TRAINING_PROCESS,
    Lab,
    kill_processes,
    load_results_and_weights,
    wait_for_output,
)
from hosts.network import ADDRESSES, COMMAND_TIMEOUT_SECONDS
from support.builders import write_sweep
from support.commands import get_result_mtimes, run_cli, wait_until
from support.small_models import write_whisper

from dyssweep.cluster.client.unfetched import LIST_JOBS_COMMAND, describe_unfetched_jobs
from dyssweep.cluster.payload import BLOCK_BYTES
from dyssweep.cluster.protocol import CHUNK_BYTES

DASHBOARD_URL = f"http://{ADDRESSES['head']}:8265"
LAUNCH_ARGUMENTS = f"launch sweep.yaml --address {DASHBOARD_URL}"
SEEDS = [0, 3, 6, 9, 12, 15]  # all test the same fold
TRIAL_COUNT = 8  # with the warm start and the zero-shot trial
# Whatever `ray_internals` and the upload assume of the dashboard. It runs on the laptop, and prints JSON.
CONTRACT_PROGRAM = f"""
import json, requests
from dyssweep.cluster.client.rest import DashboardClient
from dyssweep.storage.records import ClusterTarget
jobs = requests.get("{DASHBOARD_URL}/api/jobs/", headers={{"Authorization": "Bearer a-token-for-tests"}}).json()
chunk_jobs = [job for job in jobs if "-chunk-" in (job["submission_id"] or "")]
client = DashboardClient(ClusterTarget(address="{DASHBOARD_URL}"), reconnect_timeout_seconds=0)
client.submit_job(chunk_jobs[0]["submission_id"], "true")  # a duplicate raises no error
print(json.dumps({{
    "missing_file": client.fetch_log_file(chunk_jobs[0]["driver_node_id"], "absent/state.json"),
    "chunks_in_memory": [client.pin_package(job["submission_id"] + ".zip") for job in chunk_jobs],
}}))
"""


@pytest.fixture(scope="module")
def small_project_directory(tmp_path_factory):
    """A project whose sweep ran locally. Its model directory needs two chunks."""
    directory = tmp_path_factory.mktemp("project")
    model_directory = write_whisper(directory / "model")
    padding = "".join(letter * BLOCK_BYTES for letter in "abc")[: CHUNK_BYTES + 1]  # equal blocks would be sent once
    (model_directory / "padding.json").write_text(json.dumps({"padding": padding}))
    write_sweep(
        directory,
        model="./model",
        speakers=["ann"],
        seeds=SEEDS,
        train={"steps": 20, "batch_size": 1},
        resources={"gpus": 0, "max_concurrent": 1},
        arms={"baseline": {"warm_start": {"train": {"steps": 2, "batch_size": 1}}}},
    )
    run_cli(directory, "launch", "sweep.yaml")
    return directory


def count_events_on_head(lab):
    return len(list(lab.head.home.glob(".dyssweep/jobs/*/*.zip")))


def list_unfetched_jobs(lab):
    return describe_unfetched_jobs(lab.head.run(LIST_JOBS_COMMAND).stdout)


def run_worker_until_next_event(lab, worker):
    """Resume the suspended `worker` process, and suspend it again once it has ended a trial."""
    previous_count = count_events_on_head(lab)
    worker.resume()
    wait_until(lambda: count_events_on_head(lab) > previous_count, COMMAND_TIMEOUT_SECONDS)
    worker.suspend()


def test_sweep_survives_detaching_and_a_new_head_with_an_empty_disk(tmp_path, small_project_directory):
    with Lab(tmp_path, small_project_directory) as lab:
        laptop = lab.laptop
        lab.start_head(PUBLIC_DASHBOARD, cpu_count=1)

        # Submit, follow and detach. The only worker is suspended between steps, so the sweep cannot end early.
        with lab.start_command(LAUNCH_ARGUMENTS) as launch:
            wait_for_output(launch, f"{TRIAL_COUNT} to run")
            [worker] = wait_until(lambda: lab.head.find_processes(TRAINING_PROCESS), COMMAND_TIMEOUT_SECONDS)
            run_worker_until_next_event(lab, worker)
            wait_for_output(launch, "warm start: trained")
            kill_processes(laptop.find_processes(f"dyssweep {LAUNCH_ARGUMENTS}"), signal.SIGTERM)
            assert launch.wait(COMMAND_TIMEOUT_SECONDS) == 143
        assert "The sweep continues" in launch.read_output()

        # Pull what has ended since.
        fetched_count = lab.count_results()
        run_worker_until_next_event(lab, worker)
        [description] = list_unfetched_jobs(lab)
        assert description.startswith("laptop:/mnt/home/runs/small: running")
        pull = laptop.run("dyssweep pull")
        assert lab.count_results() > fetched_count
        assert re.search(rf"Fetched {lab.count_results() - fetched_count} results?\. .* still running", pull.stderr)

        # Attach again, and then lose the head and its disk. The new head needs the laptop's warm start.
        with lab.start_command(LAUNCH_ARGUMENTS) as launch:
            wait_for_output(launch, "Attaching")
            fetched_count = lab.count_results()
            run_worker_until_next_event(lab, worker)
            wait_until(lambda: lab.count_results() > fetched_count, COMMAND_TIMEOUT_SECONDS)
            assert "Sending" not in launch.read_output()
            earlier_mtimes = get_result_mtimes(lab.project_directory)
            lab.head.replace_with_empty_host()
            assert lab.count_results() < TRIAL_COUNT
            lab.start_head(PUBLIC_DASHBOARD, cpu_count=1)
            assert launch.wait(COMMAND_TIMEOUT_SECONDS) == 0
        assert launch.read_output().count("files: 0%") == 1
        assert "warm start: trained" not in launch.read_output()
        assert get_result_mtimes(lab.project_directory).items() >= earlier_mtimes.items()
        assert load_results_and_weights(lab.project_directory) == load_results_and_weights(small_project_directory)
        assert lab.get_run_statuses()[0] == "FINISHED"
        wait_until(lambda: not list_unfetched_jobs(lab), COMMAND_TIMEOUT_SECONDS)

        # Another trial on the same recordings, model and warm start uploads none of them.
        with lab.start_command(f"{LAUNCH_ARGUMENTS} --set seeds=[0,18]") as launch:
            assert launch.wait(COMMAND_TIMEOUT_SECONDS) == 0
        assert "Sending" not in launch.read_output()
        assert lab.count_results() == TRIAL_COUNT + 1
        assert re.search(r"Used: +0 GPU-hours and (under )?0\.\d+ CPU-hours\n$", launch.read_output())

        observed = json.loads(laptop.run(f"python -c {shlex.quote(CONTRACT_PROGRAM)}").stdout)
        assert observed == {"missing_file": None, "chunks_in_memory": [False] * 4}  # two requests, and the files
