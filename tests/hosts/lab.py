"""A Ray cluster of test hosts, with a sweep on its laptop, and helpers that inject faults and wait for recovery."""

import shutil
import signal
from contextlib import contextmanager

from hosts.network import ADDRESSES, COMMAND_TIMEOUT_SECONDS, Network
from support.commands import SWEEP_DIRECTORY, get_result_mtimes, load_mlflow_runs, wait_until

from dyssweep import results

TRIAL_COUNT = 12
LAUNCH_ARGUMENTS = "launch sweep.yaml"
PUBLIC_DASHBOARD = "--dashboard-host=0.0.0.0"
TOKEN_AUTH = "RAY_AUTH_MODE=token"
TRAINING_PROCESS = "ray::ImplicitFunc.train"
DRIVER_PROCESS = "dyssweep.cluster.head.entrypoint"
RAYLET_PROCESS = "raylet --raylet_socket_name"


def kill_processes(processes, signal_number=signal.SIGKILL):
    assert processes
    for process in processes:
        process.send_signal(signal_number)


def start_ray(host, options, environment):
    """Try up to three times. A raylet has a fixed timeout for its agent's start, which a loaded machine can exceed."""
    command = f"{TOKEN_AUTH} RAY_worker_register_timeout_seconds=300 {environment} ray start {options}"
    host.run(f"for attempt in 1 2 3; do {command} && exit; ray stop --force; done; exit 1")


def wait_for_output(process, text):
    """Wait until a process from `Lab.start_command` prints `text`. Fail if it exits first."""
    wait_until(lambda: text in process.read_output() or process.poll() is not None, COMMAND_TIMEOUT_SECONDS)
    assert text in process.read_output()


def load_results_and_weights(project_directory):
    """Return the results without their trial keys, which differ between a hub model and a local copy of it."""
    sweep_directory = project_directory / SWEEP_DIRECTORY
    table = results(sweep_directory)
    paths = [sweep_directory / "trials" / key / "adapter/adapter_model.safetensors" for key in table.pop("trial")]
    return table.to_csv(), [path.read_bytes() for path in paths if path.exists()]


class Lab(Network):
    """A network whose laptop has a copy of `reference_directory`, without its results, as its home directory."""

    def __init__(self, directory, reference_directory):
        super().__init__(directory)
        self.project_directory = self.laptop.home
        self.sweep_directory = self.project_directory / SWEEP_DIRECTORY
        self._reference_directory = reference_directory
        ignore = shutil.ignore_patterns("runs")
        shutil.copytree(reference_directory, self.project_directory, dirs_exist_ok=True, ignore=ignore)

    def start_head(self, options="", environment="", cpu_count=0):
        for host in (self.laptop, self.head, self.worker1, self.worker2):
            (host.home / ".ray").mkdir(0o700, exist_ok=True)
            (host.home / ".ray/auth_token").write_text("a-token-for-tests")
        start_ray(self.head, f"--head --num-cpus={cpu_count} --port=6379 {options}", environment)

    def start_worker(self, host, options="--num-cpus=1", environment=""):
        start_ray(host, f"--address={ADDRESSES['head']}:6379 {options}", environment)

    @contextmanager
    def start_command(self, arguments):
        """Run `dyssweep arguments` on the laptop, and yield its process with a `read_output` method."""
        log_path = self.laptop.disk / f"{arguments.split()[0]}.log"
        with (
            log_path.open("w") as log,
            self.laptop.start(f"exec dyssweep {arguments}", stdout=log, stderr=log) as process,
        ):
            process.read_output = log_path.read_text
            try:
                yield process
            finally:
                for remaining_process in self.laptop.find_processes(f"dyssweep {arguments}"):
                    remaining_process.kill()
                print(log_path.read_text())
        assert "Traceback" not in log_path.read_text()

    def count_results(self):
        return len(get_result_mtimes(self.project_directory))

    def wait_for_next_result(self):
        previous_count = self.count_results()
        wait_until(lambda: self.count_results() > previous_count, COMMAND_TIMEOUT_SECONDS)

    def get_run_statuses(self, tracking_uri=None):
        """Return the MLflow status of the parent run, and those of its children."""
        _, parent, children = load_mlflow_runs(self.project_directory, tracking_uri)
        return parent.info.status, [run.info.status for run in children.values()]

    def assert_matches_reference_run(self):
        assert load_results_and_weights(self.project_directory) == load_results_and_weights(self._reference_directory)
        assert self.count_results() == TRIAL_COUNT
        assert not (self.sweep_directory / "cluster.json").exists()
