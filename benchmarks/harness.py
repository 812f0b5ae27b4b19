"""Helpers shared by the benchmarks: generated corpora and sweep files, and timing a process tree."""

import csv
import sys
import time
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
import soundfile
import yaml

from dyssweep import read_corpus
from dyssweep.audio.io import SAMPLE_RATE, decode_audio
from dyssweep.common.text import format_training_text
from dyssweep.corpus.config import DEMO_MANIFEST
from dyssweep.hub import load_model_info
from dyssweep.storage.results import iter_completed_trials
from dyssweep.storage.sweep_store import SweepStore

DYSSWEEP = [sys.executable, "-m", "dyssweep"]
TINY_MODEL = "openai/whisper-tiny"
SWEEP_DIRECTORY = Path("runs/timed")
"""Where a sweep from `write_sweep` stores its results, relative to the working directory."""
_MAX_ATTEMPTS = 100_000


def add_corpus_argument(parser):
    parser.add_argument("corpus", nargs="?", default=DEMO_MANIFEST, help="default: the synthetic demo corpus")


def sample_waveforms(corpus, seconds, count):
    """Return `count` waveforms by text. Each concatenates recordings of `corpus` to within 25% of `seconds`."""
    recordings = read_corpus(corpus).recordings
    rng = np.random.default_rng(0)
    waveforms = {}
    for _ in range(_MAX_ATTEMPTS):
        parts, duration = [], 0
        while duration < 0.75 * seconds:
            parts.append(recordings[rng.integers(len(recordings))])
            duration += parts[-1].seconds
        if duration <= 1.25 * seconds:
            text = " ".join(format_training_text(part.text, "en") for part in parts)
            waveforms[text] = np.concatenate([decode_audio(part.read_bytes(), part.source) for part in parts])
        if len(waveforms) == count:
            return waveforms
    raise SystemExit(f"{corpus} does not yield {count} waveforms of about {seconds} s. Use another corpus.")


def save_small_model(directory):
    """Save a Whisper with random weights and negligible compute cost to `directory`, and return its path."""
    from transformers import GenerationConfig, WhisperConfig, WhisperForConditionalGeneration, WhisperProcessor

    tiny_directory = load_model_info(TINY_MODEL).checkpoint.download()
    stack_sizes = {"layers": 1, "attention_heads": 1, "ffn_dim": 8}
    sizes = {f"{stack}_{name}": size for stack in ("encoder", "decoder") for name, size in stack_sizes.items()}
    config = WhisperConfig.from_pretrained(tiny_directory, d_model=8, **sizes)
    WhisperForConditionalGeneration(config).save_pretrained(directory)
    GenerationConfig.from_pretrained(tiny_directory).save_pretrained(directory)
    WhisperProcessor.from_pretrained(tiny_directory).save_pretrained(directory)
    return str(directory)


def write_sweep(directory, waveforms, speaker_count=1, **settings):
    """Write a corpus and a sweep file with `settings` to `directory`, and return the sweep file's path.

    Every speaker has all of `waveforms`, at a different gain so that they are not excluded as duplicates.
    """
    with (directory / "manifest.csv").open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["audio", "speaker", "text"])
        for index, (speaker_index, (text, samples)) in enumerate(product(range(speaker_count), waveforms.items())):
            gain = 1 - speaker_index / speaker_count / 2
            soundfile.write(directory / f"{index}.wav", samples * gain, SAMPLE_RATE)
            writer.writerow([f"{index}.wav", f"speaker{speaker_index or ''}", text])
    sweep = {"name": SWEEP_DIRECTORY.name, "corpus": {"path": "manifest.csv", "twin_overlap": 1}, **settings}
    (directory / "sweep.yaml").write_text(yaml.safe_dump(sweep, sort_keys=False))
    return directory / "sweep.yaml"


def load_trial_results(directory):
    """Return the results of the sweep that was launched in `directory`, in order of completion."""
    store = SweepStore.open(directory / SWEEP_DIRECTORY)
    results = [result for _, result in iter_completed_trials(store, store.load_manifest())]
    return sorted(results, key=lambda result: result.finished)


class Timing(NamedTuple):
    start_time: float
    seconds: float
    memory_samples: list[tuple[float, int]]
    """Pairs of a time and the resident bytes of the largest process."""

    @property
    def peak_bytes(self):
        return max(size for _, size in self.memory_samples)


def time_command(command, cwd, environment=None, poll_seconds=0.25):
    """Run `command`, sampling the memory of its process tree every `poll_seconds`. Exit if it fails."""
    start_time = time.time()
    memory_samples, processes = [], []
    with (cwd / "output.log").open("w") as log:
        process = psutil.Popen(command, cwd=cwd, env=environment, stdout=log, stderr=log)
        try:
            while process.poll() is None:
                with suppress(psutil.NoSuchProcess):
                    processes = [process, *process.children(recursive=True)]
                    memory_samples.append((time.time(), max(member.memory_info().rss for member in processes)))
                with suppress(psutil.TimeoutExpired):
                    process.wait(poll_seconds)
            seconds = time.time() - start_time
        finally:
            for member in processes:
                with suppress(psutil.NoSuchProcess):
                    member.kill()
    if process.returncode:
        raise SystemExit(f"{command} failed:\n{(cwd / 'output.log').read_text()[-3000:]}")
    return Timing(start_time, seconds, memory_samples)
