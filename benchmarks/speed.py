"""Time a whole sweep on the CPU, from process start to the last result: `dyssweep launch` against peer.py.

    python benchmarks/speed.py [CORPUS] [--rows NAME ...] [--whole NAME ...]

Both get the same model, 60 training and 15 test recordings, steps, batch size and precision, and all the cores. The
peer runs both as a loop and under Ray Tune, and the faster counts. In full it takes hours, so its time is projected
from the fastest step of a short run, except in the rows given to --whole.
"""

import argparse
import json
import sys
import tempfile
from functools import cache
from pathlib import Path
from typing import NamedTuple

import joblib
import numpy as np
from harness import DYSSWEEP, SWEEP_DIRECTORY, add_corpus_argument, sample_waveforms, time_command, write_sweep

import dyssweep
from dyssweep.hub import load_model_info
from dyssweep.runtime.environment import create_ray_environment

PEER_SCRIPT = Path(__file__).absolute().with_name("peer.py")
CORE_COUNT = joblib.cpu_count()
PROJECTION_STEPS = 3
ARMS = {"baseline": [], "tempo": ["tempo"], "pitch": ["pitch"], "specaugment": ["specaugment"]}


class Workload(NamedTuple):
    model_size: str
    recording_seconds: int
    arm_count: int
    seed_count: int
    steps: int
    precision: str = "fp32"

    @property
    def model(self):
        return f"openai/whisper-{self.model_size}"

    @property
    def arms(self):
        return list(ARMS)[: self.arm_count]

    @property
    def trial_count(self):
        return self.arm_count * self.seed_count


WORKLOADS = {
    "tiny": Workload("tiny", 3, 4, 1, 60),
    "base": Workload("base", 3, 4, 1, 60),
    "tiny-long": Workload("tiny", 3, 4, 3, 200),
    "base-long": Workload("base", 3, 2, 3, 200),
    "tiny-7s": Workload("tiny", 7, 4, 1, 60),
    "base-7s": Workload("base", 7, 4, 1, 60),
    "tiny-bf16": Workload("tiny", 3, 4, 1, 60, "bf16"),
}


class Measurement(NamedTuple):
    seconds: float
    peak_bytes: int
    trials: list[dict]
    peer_mode: str = ""


def write_workload(directory, corpus, workload):
    return write_sweep(
        directory,
        sample_waveforms(corpus, workload.recording_seconds, 75),
        model=workload.model,
        seeds=list(range(workload.seed_count)),
        split={"folds": 5},
        train={"steps": workload.steps, "precision": workload.precision},
        scoring={"normalizer": "whisper"},
        resources={"gpus": 0},
        arms={arm: {"augment": ARMS[arm]} for arm in workload.arms},
    )


def measure_dyssweep(corpus, workload):
    load_model_info(workload.model).checkpoint.download()
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        timing = time_command([*DYSSWEEP, "launch", write_workload(directory, corpus, workload)], directory)
        totals = dyssweep.results(directory / SWEEP_DIRECTORY).groupby("arm")[["errors", "words"]].sum()
    trials = [{"arm": arm, "wer": errors / words} for arm, errors, words in totals.itertuples()]
    return Measurement(timing.seconds, timing.peak_bytes, trials)


@cache
def measure_peer(corpus, workload, mode):
    with tempfile.TemporaryDirectory(dir="/tmp") as temporary_directory:  # Ray's socket paths must be short
        directory = Path(temporary_directory)
        split = dyssweep.plan(write_workload(directory, corpus, workload), out=directory / "unused").splits[0]
        config = {
            "train": list_manifest_rows(split.train),
            "test": list_manifest_rows(split.test),
            "model": str(load_model_info(workload.model).checkpoint.download()),
            "arms": workload.arms,
            "seeds": list(range(workload.seed_count)),
            "steps": workload.steps,
            "precision": workload.precision,
            "max_new_tokens": 12 + 8 * workload.recording_seconds,
            "core_count": CORE_COUNT,
        }
        (directory / "config.json").write_text(json.dumps(config))
        environment = create_ray_environment(directory) | {"CUDA_VISIBLE_DEVICES": ""}
        timing = time_command([sys.executable, PEER_SCRIPT, mode], directory, environment)
        output = json.loads((directory / "trials.json").read_text())
    return Measurement(output["end_time"] - timing.start_time, timing.peak_bytes, output["trials"], mode)


def list_manifest_rows(recordings):
    return [{"audio": str(recording.source.path), "text": recording.text} for recording in recordings]


def project_peer(corpus, workload, mode):
    """Extrapolate from two short trials, in the peer's favour: its fastest step, no start-up and no idle core."""
    short_run = measure_peer(corpus, workload._replace(arm_count=2, seed_count=1, steps=PROJECTION_STEPS), mode)
    step_seconds = min(trial["step_seconds"] for trial in short_run.trials if trial["arm"] != "zero-shot")
    scoring_seconds = min(trial["scoring_seconds"] for trial in short_run.trials)
    serial_seconds = scoring_seconds + workload.trial_count * (workload.steps * step_seconds + scoring_seconds)
    parallelism = CORE_COUNT if mode == "tune" else 1
    return short_run._replace(seconds=serial_seconds / parallelism, trials=[])


def format_mean_wer(measurement):
    rates = [trial["wer"] for trial in measurement.trials if trial["arm"] != "zero-shot"]
    return f"{np.mean(rates):.1%}" if rates else "-"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add_corpus_argument(parser)
    parser.add_argument("--rows", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--whole", nargs="*", choices=WORKLOADS, default=["tiny"])
    arguments = parser.parse_args()
    corpus = arguments.corpus
    print("| Row | Trials | Peer: loop, Tune | In full | dyssweep | Ratio | Memory: peer, ours | WER: peer, ours |")
    print("| --- |" + " --: |" * 7)
    for name in arguments.rows:
        workload = WORKLOADS[name]
        projections = [project_peer(corpus, workload, mode) for mode in ("loop", "tune")]
        peer = min(projections, key=lambda projection: projection.seconds)
        measurement = measure_dyssweep(corpus, workload)
        if name in arguments.whole:
            peer = measure_peer(corpus, workload, peer.peer_mode)
        cells = (
            name,
            f"{workload.trial_count} of {workload.steps} steps",
            ", ".join(f"{projection.seconds:.0f} s" for projection in projections) + " (projected)",
            f"{peer.seconds:.0f} s" if name in arguments.whole else "-",
            f"{measurement.seconds:.0f} s",
            f"{peer.seconds / measurement.seconds:.1f}",
            f"{peer.peak_bytes / 1e9:.1f} GB, {measurement.peak_bytes / 1e9:.1f} GB",
            f"{format_mean_wer(peer)}, {format_mean_wer(measurement)}",
        )
        print("", *cells, "", sep=" | ", flush=True)


if __name__ == "__main__":
    main()
