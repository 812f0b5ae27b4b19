"""Time each augmentation on one thread: alone, and as part of a trial.

python benchmarks/augmentation.py [CORPUS]
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import torch

import dyssweep
from dyssweep.audio.io import decode_audio
from dyssweep.augment.spectrogram import create_mel_filters
from dyssweep.augment.variants import list_complete_chains
from dyssweep.augment.waveform import augment_waveform
from dyssweep.config.loader import load_augmentation_steps
from dyssweep.corpus.config import DEMO_MANIFEST
from dyssweep.training.worker import Worker

RANGES = {
    "tempo": [0.85, 1.15],
    "pitch": [-2, 2],
    "speed": [0.9, 1.1],
    "formant": [-0.1, -0.05],
    "vtlp": [0.9, 1.1],
    "noise": [10, 30],
    "gain": [-6, 6],
    "reverb": [0.3, 0.6],
}
ARMS = {
    "baseline": [],
    "specaugment": ["specaugment"],
    "four tempo copies": ["tempo"],
    **{f"random {name}": [{name: {"range": bounds}}] for name, bounds in RANGES.items()},
}


def apply_augmentation(name, chain, samples):
    if name == "vtlp":  # it warps the filter bank rather than the waveform
        return create_mel_filters(80, chain)
    return augment_waveform(samples, chain, "")


def time_augmentations(recordings):
    waveforms = [decode_audio(recording.read_bytes(), recording.source) for recording in recordings]
    mean_seconds = sum(recording.seconds for recording in recordings) / len(recordings)
    print(f"{len(recordings)} recordings of {mean_seconds:.1f} s")
    for name in RANGES:
        chain = list_complete_chains(load_augmentation_steps(name), 0)[0]
        apply_augmentation(name, chain, waveforms[0])  # excludes imports and compilation from the timing
        start_time = time.perf_counter()
        for samples in waveforms:
            apply_augmentation(name, chain, samples)
        print(f"{name}: {1000 * (time.perf_counter() - start_time) / len(waveforms):.1f} ms a recording")


def time_trials(corpus, speaker):
    sweep = {
        "corpus": {"path": str(corpus)},
        "speakers": [speaker.name],
        "seeds": [0],
        "model": "openai/whisper-tiny",
        "train": {"steps": 20},
        "arms": {name: {"augment": steps} for name, steps in ARMS.items()},
    }
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "sweep.yaml").write_text(json.dumps(sweep))
        plan = dyssweep.plan(Path(directory, "sweep.yaml"), out=Path(directory, "out"))
    audio = {recording.digest: recording.read_bytes() for recording in speaker.recordings}
    specs = {trial.arm: plan.trials[trial.key] for trial in plan.manifest.trials}
    worker = Worker(specs["baseline"].checkpoint.download(), "cpu")
    for label, arm in [("baseline, with empty caches", "baseline"), *zip(ARMS, ARMS, strict=True)]:
        start_time = time.perf_counter()
        [(_, output)] = worker.run([specs[arm]], audio)
        if isinstance(output, Exception):
            raise output
        print(f"{label}: {time.perf_counter() - start_time:.1f} s", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", nargs="?", type=Path, default=DEMO_MANIFEST, help="its first speaker is used")
    corpus = parser.parse_args().corpus.absolute()
    torch.set_num_threads(1)
    speaker = next(iter(dyssweep.read_corpus(corpus).speakers.values()))
    time_augmentations(speaker.recordings)
    time_trials(corpus, speaker)


if __name__ == "__main__":
    main()
