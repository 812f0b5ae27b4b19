"""Measure the scheduling overhead of a trial, and whether it or a worker's memory grows during a sweep.

    python benchmarks/overhead.py [--trials 1000] [--memory-trials 200]

Overhead is timed with a Whisper of negligible compute cost. Memory is sampled over short trials of whisper-tiny on one
worker.
"""

import argparse
import tempfile
from itertools import pairwise
from pathlib import Path

import numpy as np
from harness import (
    DYSSWEEP,
    TINY_MODEL,
    load_trial_results,
    sample_waveforms,
    save_small_model,
    time_command,
    write_sweep,
)

from dyssweep.corpus.config import DEMO_MANIFEST

ONE_WORKER = {"gpus": 0, "max_concurrent": 1}


def launch_trials(directory, waveforms, trial_count, **settings):
    """Return the launch's timing and its results in order of completion. Each trial scores one recording."""
    seeds, split = list(range(trial_count)), {"folds": len(waveforms)}
    sweep_file = write_sweep(directory, waveforms, seeds=seeds, split=split, resources=ONE_WORKER, **settings)
    timing = time_command([*DYSSWEEP, "launch", sweep_file], directory)
    return timing, load_trial_results(directory)


def measure_overhead(directory, trial_count):
    timing, results = launch_trials(
        directory,
        sample_waveforms(DEMO_MANIFEST, 1.5, 6),
        trial_count,
        model=save_small_model(directory / "model"),
        train={"steps": 1, "batch_size": 1},
        scoring={"tokens_per_second": 1},
    )
    durations = np.array([result.finished - result.started for result in results])
    gaps = np.diff([result.finished for result in results]) - durations[1:]
    tenth = len(gaps) // 10
    print(f"{len(results)} trials on one worker: {timing.seconds / len(results):.3f} s each, from start to exit")
    print(f"  of which overhead: {(timing.seconds - durations.sum()) / len(results):.3f} s")
    print(f"  between trials, first and last tenth: {gaps[:tenth].mean():.3f} s, {gaps[-tenth:].mean():.3f} s")
    for name, arguments in {"--help": ["--help"], "A launch with nothing to run": ["launch", "sweep.yaml"]}.items():
        timings = [time_command([*DYSSWEEP, *arguments], directory, poll_seconds=10) for _ in range(3)]
        print(f"{name}: {min(timing.seconds for timing in timings):.2f} s")


def measure_memory(directory, trial_count):
    timing, results = launch_trials(
        directory,
        sample_waveforms(DEMO_MANIFEST, 3, 12),
        trial_count,
        model=TINY_MODEL,
        train={"steps": 2, "batch_size": 4},
        arms={"baseline": {"augment": [{"tempo": {"range": [0.8, 1.2]}}]}},
    )
    end_times = [fifth[-1] for fifth in np.array_split([result.finished for result in results], 5)]
    peaks = []
    for start_time, end_time in pairwise([0, *end_times]):
        peak_bytes = max(size for timestamp, size in timing.memory_samples if start_time < timestamp <= end_time)
        peaks.append(f"{peak_bytes / 1e9:.2f} GB")
    print(f"A worker's peak memory in each fifth of {len(results)} trials:", *peaks)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--trials", type=int, default=1000, help="0 skips the overhead measurement")
    parser.add_argument("--memory-trials", type=int, default=200, help="0 skips the memory measurement")
    arguments = parser.parse_args()
    for measure, trial_count in ((measure_overhead, arguments.trials), (measure_memory, arguments.memory_trials)):
        if trial_count:
            with tempfile.TemporaryDirectory() as directory:
                measure(Path(directory), trial_count)


if __name__ == "__main__":
    main()
