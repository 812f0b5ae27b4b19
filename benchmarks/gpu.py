"""The GPU's checks, then 48 trials of 200 steps on one GPU against Seq2SeqTrainer + peft + `generate`.

    PYTHONPATH=src python benchmarks/gpu.py [--shapes small turbo] [--skip-checks]

It needs torch, transformers, peft, pytest and 80 GB on the GPU, and no download. The engine runs every trial in full,
on the compact window, in a new process with empty compiler caches. Its time includes compilation, self-checks,
features, padding caches, scoring and the adapters' serialisation. The peer trains on the full window, and decodes in
fp16. Neither side's time includes imports, loading the model, or changing waveforms and masking spectrograms.
"""

import argparse
import multiprocessing
import os
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from pathlib import Path
from typing import ClassVar

import gpu_workload as workload
import numpy as np
import torch
from gpu_peer import measure_peer, project_seconds
from stock import read_clock

from dyssweep.engine.adapter import Adapter, AdapterSpec
from dyssweep.engine.base import DecodeRequest, Example
from dyssweep.engine.optimizer import Schedule
from dyssweep.engine.sampler import iter_stratified_batches
from dyssweep.engine.trainer import AdapterRun, Trainer
from dyssweep.engine.whisper.decoding import WhisperDecoder
from dyssweep.engine.whisper.model import Whisper

ROOT = Path(__file__).absolute().parent.parent
CHECKS = ["tests/engine/test_kernels.py", "tests/engine/test_fast_path.py"]
PEER_PROCESS_COUNTS = {"small": 4, "turbo": 2, "toy": 2}
"""Turbo's activations leave room for two processes in 80 GB."""
COPY_RATES = {"tempo": (0.85, 0.9, 1.1, 1.15), "pitch": (1, 1, 1, 1)}
SPEC = AdapterSpec(method="lora", part="both", rank=16, alpha=32, dropout=0, targets=("q_proj", "v_proj"))


class CountingDecoder(WhisperDecoder):
    clip_counts: ClassVar[Counter] = Counter()

    def decode_in_mode(self, requests, mode):
        requests = list(requests)
        self.clip_counts[str(mode)] += len(requests)
        return super().decode_in_mode(requests, mode)


def create_whisper(shape, device):
    model = workload.create_model(shape, device)
    return Whisper(Path(), model.config.to_dict(), dict(model.state_dict()), vars(model.generation_config))


def create_speaker(rng):
    """Return the training clips, their tokens, each arm's copies of them, and each seed's test clips."""
    originals = workload.create_waveforms(workload.POOL_SIZE, rng)
    tokens = [workload.create_tokens(waveform, rng) for waveform in originals]
    copies = {
        arm: [[np.resize(waveform, int(len(waveform) / rate)) for waveform in originals] for rate in rates]
        for arm, rates in COPY_RATES.items()
    }
    tests = [workload.create_waveforms(workload.TEST_SIZE, rng) for _ in range(workload.SEED_COUNT)]
    return originals, tokens, copies, tests


def load_steps(whisper, originals, tokens, copies):
    """Return the steps of one speaker's pack, whose trials are in the order of `product(seeds, arms)`."""
    clips = whisper.extract_features(originals)
    paddings = whisper.compute_padding_caches(clips, torch.bfloat16)
    copy_clips = {arm: list(map(whisper.extract_features, waveforms)) for arm, waveforms in copies.items()}
    indices = {id(clip): index for index, clip in enumerate(clips)}

    def iter_batches(seed, arm):
        order_rng, copy_rng = np.random.default_rng(seed).spawn(2)
        variants = [clips, *copy_clips.get(arm, ())]
        enrolment = [clips[index] for index in order_rng.permutation(len(clips))[: workload.TRAIN_SIZE]]
        batches = iter_stratified_batches(enrolment, workload.BATCH_SIZE, order_rng)
        for _ in range(workload.STEP_COUNT):
            chosen = [(indices[id(clip)], variants[copy_rng.integers(len(variants))]) for clip in next(batches)]
            yield [Example(variant[i], tokens[i], paddings[i].adapt_to(variant[i])) for i, variant in chosen]

    trials = product(range(workload.SEED_COUNT), workload.ARMS)
    return zip(*(iter_batches(*trial) for trial in trials), strict=True)


def measure_engine(shape, device, speaker_count):
    """Return the seconds of each stage, and a description of the run."""
    torch.set_num_threads(1)  # as in a worker
    whisper, rng = create_whisper(shape, device), np.random.default_rng(0)
    speakers = [create_speaker(rng) for _ in range(speaker_count)]
    config, schedule = whisper.create_adapter_config(SPEC), Schedule(steps=workload.STEP_COUNT, learning_rate=1e-3)
    seeds = [seed for seed, _ in product(range(workload.SEED_COUNT), workload.ARMS)]
    seconds, last_time = Counter(), read_clock()

    def end_stage(name):
        nonlocal last_time
        seconds[name] += read_clock() - last_time
        last_time = read_clock()

    for *training_data, tests in speakers:
        steps = load_steps(whisper, *training_data)
        test_clips = list(map(whisper.extract_features, tests))
        end_stage("inputs")
        adapters = {seed: Adapter.create(config, whisper.weights, seed) for seed in set(seeds)}
        trainer = Trainer(whisper, [AdapterRun(adapters[seed], schedule) for seed in seeds], "en", torch.bfloat16)
        trained = trainer.train(steps, planned_steps=workload.TRIAL_COUNT * workload.STEP_COUNT)
        if any(trained.divergences):
            raise SystemExit(f"The benchmark's training failed: {trained.divergences}")
        end_stage("training")
        requests = [DecodeRequest(clip, index) for index, seed in enumerate(seeds) for clip in test_clips[seed]]
        requests.sort(key=lambda request: request.features.seconds)
        decoder = CountingDecoder(whisper, trained.pack, workload.PREFIX, workload.TOKENS_PER_SECOND)
        list(decoder.decode(requests))
        end_stage("scoring")
        for index in range(len(seeds)):
            trained.pack.get_adapter(index).to_files()
        end_stage("export")
    peak_bytes = torch.cuda.max_memory_reserved() if device == "cuda" else 0
    return seconds, f"{trained.mode}, {peak_bytes / 2**30:.0f} GiB, clips decoded {dict(CountingDecoder.clip_counts)}"


def run_with_empty_caches(function, *arguments):
    with tempfile.TemporaryDirectory() as directory:
        os.environ.update(TRITON_CACHE_DIR=f"{directory}/triton", TORCHINDUCTOR_CACHE_DIR=f"{directory}/inductor")
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
            return executor.submit(function, *arguments).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--shapes", nargs="+", choices=workload.SHAPES, default=["small", "turbo"])
    parser.add_argument("--skip-checks", action="store_true")
    arguments = parser.parse_args()
    os.environ["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    device = "cuda" if torch.cuda.is_available() else "cpu"
    if device == "cpu" and arguments.shapes != ["toy"]:
        raise SystemExit("There is no GPU here. --shapes toy checks the script without one.")
    print(torch.cuda.get_device_name() if device == "cuda" else "No GPU", f"with torch {torch.__version__}", flush=True)
    if not arguments.skip_checks:
        subprocess.run([sys.executable, "-m", "pytest", "--noconftest", "-q", *CHECKS], cwd=ROOT, check=True)
    for shape in arguments.shapes:
        timings = measure_peer(shape, device, PEER_PROCESS_COUNTS[shape])
        for count, step, scoring in timings:
            print(f"{shape}: peer in {count} processes: {1000 * step:.1f} ms a step, {scoring:.2f} s to score a trial")
        peer_seconds = project_seconds(timings)
        seconds, description = run_with_empty_caches(measure_engine, shape, device, workload.SPEAKER_COUNT)
        print(f"{shape}: engine:", *(f"{name} {value:.1f} s," for name, value in seconds.items()), description)
        ratio = peer_seconds / seconds.total()
        print(
            f"{shape}: peer {peer_seconds:.0f} s (projected), engine {seconds.total():.1f} s: {ratio:.1f}x", flush=True
        )


if __name__ == "__main__":
    main()
