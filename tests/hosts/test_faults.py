import re
import shlex
import shutil
import signal

from hosts.lab import (
    DRIVER_PROCESS,
    LAUNCH_ARGUMENTS,
    RAYLET_PROCESS,
    TOKEN_AUTH,
    TRAINING_PROCESS,
    kill_processes,
    wait_for_output,
)
from hosts.network import ADDRESSES, COMMAND_TIMEOUT_SECONDS
from support.commands import get_result_mtimes, wait_until

from dyssweep.runtime.environment import get_mlflow_environment
from dyssweep.tracking.database import get_sqlite_uri


def test_launch_recovers_from_loss_of_tunnel_worker_driver_and_head(lab):
    lab.start_head()
    lab.start_worker(lab.worker1)
    with lab.start_command(LAUNCH_ARGUMENTS) as launch:
        lab.wait_for_next_result()
        kill_processes(lab.laptop.find_processes("ssh -T"))
        wait_for_output(launch, "Reconnecting")

        wait_until(lambda: lab.worker1.find_processes(TRAINING_PROCESS))
        lab.worker1.power_off()
        wait_for_output(launch, "Waiting for a node to join")
        lab.start_worker(lab.worker2)
        lab.wait_for_next_result()

        earlier_mtimes = get_result_mtimes(lab.project_directory)
        kill_processes(lab.head.find_processes(DRIVER_PROCESS))
        wait_for_output(launch, "Resubmitting")
        lab.wait_for_next_result()

        for host in (lab.head, lab.worker2):
            host.power_off()
        assert lab.count_results() < 12
        for host in (lab.head, lab.worker1):
            host.boot()
        lab.start_head()
        lab.start_worker(lab.worker1)
        assert launch.wait(COMMAND_TIMEOUT_SECONDS) == 0
    assert re.findall(r"^\[(\d+)/12\] .*WER", launch.read_output(), re.M) == [str(count) for count in range(1, 13)]
    assert launch.read_output().count("files: 0%") == 1
    assert get_result_mtimes(lab.project_directory).items() >= earlier_mtimes.items()
    lab.assert_matches_reference_run()
    assert lab.get_run_statuses() == ("FINISHED", ["FINISHED"] * 12)


def test_detached_sweep_supports_status_stop_reattach_and_pull(lab):
    laptop = lab.laptop

    def count_results_on_head():
        return len(list(lab.head.home.glob(".dyssweep/jobs/*/*.zip")))

    lab.start_head()
    lab.start_worker(lab.worker1)
    with lab.start_command(LAUNCH_ARGUMENTS) as launch:
        wait_for_output(launch, "12 to run")
        kill_processes(laptop.find_processes(f"dyssweep {LAUNCH_ARGUMENTS}"), signal.SIGTERM)
        assert launch.wait(COMMAND_TIMEOUT_SECONDS) == 143
    assert "The sweep continues" in launch.read_output()
    assert "is still running" in laptop.run(f"dyssweep {LAUNCH_ARGUMENTS} --set seeds=[0]", exit_code=1).stderr
    laptop.power_off()
    wait_until(count_results_on_head)
    laptop.boot()
    assert re.search(r"running, with \d+ of 12 trials ended[^$]*pull", laptop.run("dyssweep status").stdout)
    assert "Stopped" in laptop.run("dyssweep stop").stderr
    wait_until(lambda: not lab.worker1.find_processes("ray::ImplicitFunc"))
    fetched_count = lab.count_results()
    assert 0 < fetched_count < 12
    assert lab.get_run_statuses() == ("KILLED", ["FINISHED"] * fetched_count)

    with lab.start_command(LAUNCH_ARGUMENTS) as launch:
        wait_for_output(launch, f"{fetched_count} done")
    assert "Sending" not in launch.read_output()
    with lab.start_command(LAUNCH_ARGUMENTS) as launch:
        wait_for_output(launch, "Attaching")
        lab.start_worker(lab.worker2)
        wait_until(lambda: lab.worker2.find_processes(TRAINING_PROCESS))
        [raylet] = lab.worker2.find_processes(RAYLET_PROCESS)
        [node_id] = re.findall(r"--node_id=(\w+)", " ".join(raylet.cmdline()))
        drain_options = f"--node-id {node_id} --reason DRAIN_NODE_REASON_PREEMPTION --reason-message spot"
        lab.head.run(f"{TOKEN_AUTH} ray drain-node --address {ADDRESSES['head']}:6379 {drain_options}")
        raylet.terminate()
    with lab.start_command("ui"):
        wait_until(
            lambda: not (lab.sweep_directory / "cluster.json").exists() and lab.get_run_statuses()[0] == "FINISHED"
        )
    lab.assert_matches_reference_run()
    assert lab.get_run_statuses() == ("FINISHED", ["FINISHED"] * 12)
    wait_until(lambda: not count_results_on_head())


def test_full_disks_and_tracking_outage_are_reported_and_resumable(lab, tiny_model_directory):
    laptop = lab.laptop
    shutil.copytree(tiny_model_directory, lab.project_directory / "model")
    launch = f"dyssweep {LAUNCH_ARGUMENTS} --set model=./model --set tracking.uri=http://127.0.0.1:5000"
    lab.start_head()
    for host in (lab.worker1, lab.worker2):
        lab.start_worker(host)

    lab.head.run("mkdir .dyssweep && mount -t tmpfs -o size=50m none .dyssweep")
    assert "The head's disk is full" in laptop.run(launch, exit_code=1).stderr
    lab.head.run("mount -o remount,size=1g .dyssweep")

    lab.worker1.run("mkdir .dyssweep && mount -t tmpfs -o size=1m none .dyssweep")
    assert re.search("The worker worker1 cannot run trials.*No space left", laptop.run(launch, exit_code=1).stderr)
    lab.worker1.run("umount .dyssweep")

    laptop.run("cp -a runs/small/trials backup && mount -t tmpfs -o size=1m none runs/small/trials")
    assert re.search("runs/small/trials/.*No space left.*no result is lost", laptop.run(launch, exit_code=1).stderr)
    laptop.run("cp -a runs/small/trials/. backup && umount runs/small/trials && cp -a backup/. runs/small/trials")

    # Ray stops on the head while its disk holds unfetched results.
    wait_until(lambda: not lab.head.find_processes(DRIVER_PROCESS))
    lab.head.run("ray stop --force")
    assert "can be pulled once it is up" in laptop.run("dyssweep stop", exit_code=3).stderr
    lab.start_head()
    assert "MLflow is behind" in laptop.run("dyssweep pull", exit_code=3).stderr
    lab.assert_matches_reference_run()

    server = "mlflow server --backend-store-uri sqlite:///tracking.db --workers 1"
    laptop.start(
        f"exec env {shlex.join(f'{name}={value}' for name, value in get_mlflow_environment({}).items())} {server}"
    )
    wait_until(lambda: not laptop.run("exec 3<>/dev/tcp/127.0.0.1/5000", exit_code=None).returncode)
    laptop.run(launch)
    assert lab.get_run_statuses(get_sqlite_uri(lab.project_directory / "tracking.db")) == (
        "FINISHED",
        ["FINISHED"] * 12,
    )
