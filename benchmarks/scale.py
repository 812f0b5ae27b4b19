"""Measure the throughput and memory of a cluster's driver and of the launcher over many trials of negligible cost.

    python benchmarks/scale.py [--speakers 500]

Each speaker has 4 arms with 5 seeds, and 5 zero-shot trials. The cluster is a private Ray on this machine, reached by
--address like any other.
"""

import argparse
import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil
from harness import DYSSWEEP, load_trial_results, sample_waveforms, save_small_model, write_sweep

from dyssweep.corpus.config import DEMO_MANIFEST
from dyssweep.runtime.environment import create_ray_environment

HEAD_PROGRAM = """import ray, sys
ray.init(address="local", include_dashboard=True, dashboard_port=int(sys.argv[1]), _temp_dir=sys.argv[2])
print(flush=True)
input()"""
# Each process is identified by one argument of its command line.
PROCESS_ARGUMENTS = {
    "The driver": "dyssweep.cluster.head.entrypoint",
    "The launcher": "launch",
    "Ray's GCS": "--gcs_server_port",
}


@contextmanager
def start_private_cluster(directory):
    """Yield the dashboard address of a Ray head that listens on loopback only."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    environment = create_ray_environment(directory) | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "RAY_AUTH_TOKEN": os.environ["RAY_AUTH_TOKEN"],
    }
    command = [sys.executable, "-c", HEAD_PROGRAM, str(port), directory / "ray"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with psutil.Popen(command, env=environment, **pipes) as head:
        try:
            head.stdout.readline()
            yield f"http://127.0.0.1:{port}"
        finally:
            for process in [*head.children(recursive=True), head]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()


def sample_memory():
    """Return the private bytes of each process in `PROCESS_ARGUMENTS`, which exclude the object store."""
    sizes = dict.fromkeys(PROCESS_ARGUMENTS, 0)
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            arguments = [argument.partition("=")[0] for argument in process.cmdline()]
            memory = process.memory_info()
            for name, argument in PROCESS_ARGUMENTS.items():
                if argument in arguments:
                    sizes[name] = max(sizes[name], memory.rss - memory.shared)
    return sizes


def launch_and_sample_memory(directory, sweep_file):
    """Return the memory samples by time, one a second until the launch ends."""
    samples = {}
    with start_private_cluster(directory) as address, (directory / "output.log").open("w") as log:
        command = [*DYSSWEEP, "launch", sweep_file, "--address", address]
        launcher = subprocess.Popen(command, cwd=directory, stdout=log, stderr=log)
        while launcher.poll() is None:
            samples[time.time()] = sample_memory()
            time.sleep(1)
    if launcher.returncode:
        raise SystemExit((directory / "output.log").read_text()[-3000:])
    return samples


def measure_scaling(directory, speaker_count):
    sweep_file = write_sweep(
        directory,
        sample_waveforms(DEMO_MANIFEST, 1.5, 5),
        speaker_count,
        model=save_small_model(directory / "model"),
        seeds=list(range(5)),
        train={"steps": 1, "batch_size": 1},
        scoring={"tokens_per_second": 1},
        resources={"gpus": 0},
        arms={"baseline": {}} | {f"rank{rank}": {"adapter": {"rank": rank}} for rank in (1, 2, 4)},
    )
    start_time = time.time()
    samples = launch_and_sample_memory(directory, sweep_file)
    end_times = np.array([result.finished for result in load_trial_results(directory)])
    print(
        f"{len(end_times)} trials: the first ended after {end_times[0] - start_time:.0f} s, the last after "
        f"{end_times[-1] - start_time:.0f} s, and the launch after {max(samples) - start_time:.0f} s. In each fifth:"
    )
    fifths = np.array_split(end_times, 5)
    print("Seconds a trial:", *(f"{np.diff(fifth).mean():.3f}" for fifth in fifths))
    for name in PROCESS_ARGUMENTS:
        megabytes = {timestamp: sizes[name] / 1e6 for timestamp, sizes in samples.items()}
        peaks = [
            max(size for timestamp, size in megabytes.items() if fifth[0] <= timestamp <= fifth[-1]) for fifth in fifths
        ]
        print(f"{name}, MB:", *(f"{peak:.0f}" for peak in peaks), f"(peak {max(megabytes.values()):.0f})")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--speakers", type=int, default=500)
    speaker_count = parser.parse_args().speakers
    os.environ["RAY_AUTH_TOKEN"] = os.urandom(16).hex()
    with tempfile.TemporaryDirectory(dir="/tmp") as directory:  # Ray's socket paths must be short
        measure_scaling(Path(directory), speaker_count)


if __name__ == "__main__":
    main()
