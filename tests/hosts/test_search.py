import signal

from hosts.lab import (
    DRIVER_PROCESS,
    LAUNCH_ARGUMENTS,
    kill_processes,
    wait_for_output,
)
from hosts.network import COMMAND_TIMEOUT_SECONDS
from support.builders import write_sweep
from support.commands import run_cli, wait_until

from dyssweep import results
from dyssweep.storage.sweep_store import SweepStore

NOISY = [{"AddBackgroundNoise": {"sounds_path": "noises"}}]
ARMS = {
    "baseline": {
        "search": {"candidates": 10},
        "warm_start": True,
        "augment": {"choice": [[], NOISY]},
        "train": {"steps": 2, "learning_rate": {"loguniform": [1e-4, 1e-2]}},
    }
}


def load_candidate_history(sweep_directory):
    store = SweepStore(sweep_directory)
    [study] = store.load_manifest().searches
    return [
        (candidate.values["train.learning_rate"], candidate.stages, candidate.trials)
        for candidate in store.load_candidates(study)
    ]


def test_study_with_warm_start_survives_loss_of_driver_and_launcher(lab):
    write_sweep(lab.project_directory, speakers=["ann"], arms=ARMS, cluster="lab.yaml")
    lab.start_head()
    for host in (lab.worker1, lab.worker2):
        lab.start_worker(host)
    with lab.start_command(LAUNCH_ARGUMENTS) as launch:
        wait_for_output(launch, "candidate 2 of 10")
        kill_processes(lab.head.find_processes(DRIVER_PROCESS))
        wait_for_output(launch, "Resubmitting")
        lab.wait_for_next_result()
        kill_processes(lab.laptop.find_processes(f"dyssweep {LAUNCH_ARGUMENTS}"), signal.SIGTERM)
        assert launch.wait(COMMAND_TIMEOUT_SECONDS) == 143
    assert launch.read_output().count("warm start: trained") == 1
    assert SweepStore(lab.sweep_directory).load_manifest().searches[0].choice is None
    wait_until(lambda: not lab.head.find_processes(DRIVER_PROCESS), COMMAND_TIMEOUT_SECONDS)
    assert "2 done, 0 to run" in lab.laptop.run("dyssweep pull").stdout

    run_cli(lab.project_directory, "launch", "sweep.yaml", "--local", "--out", "local")
    local_directory = lab.project_directory / "local"
    assert results(lab.sweep_directory).equals(results(local_directory))
    assert load_candidate_history(lab.sweep_directory) == load_candidate_history(local_directory)
