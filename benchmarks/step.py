"""What one training step costs: its operator calls, its padding, and its share of one CPU thread's peak.

python benchmarks/step.py [CORPUS] [--model openai/whisper-tiny] [--sweep SWEEP.yaml [--set key=value ...]]

With --sweep, it also counts the rows that a GPU would compute for that sweep's packs.
"""

import argparse
import sys
import tempfile
import time
from dataclasses import replace
from itertools import islice
from pathlib import Path

import gpu_workload
import numpy as np
import torch
from gpu import SPEC, create_whisper
from harness import add_corpus_argument, sample_waveforms
from torch.utils.flop_counter import FlopCounterMode

import dyssweep
from dyssweep.engine.adapter import Adapter
from dyssweep.engine.base import Example
from dyssweep.engine.device import DTYPES, resolve_precision
from dyssweep.engine.features import Features
from dyssweep.engine.gpu.fast_path import PLAIN
from dyssweep.engine.kernels import apply_linear
from dyssweep.engine.layout import plan_blocks
from dyssweep.engine.optimizer import Schedule
from dyssweep.engine.trainer import AdapterRun, Trainer
from dyssweep.engine.whisper.model import Whisper
from dyssweep.engine.whisper.padding_cache import WINDOW_POSITIONS, get_padding_start
from dyssweep.execution.queues import create_packs
from dyssweep.hub import load_model_info
from dyssweep.training.sampler import RandomGenerators, iter_batches

sys.path.append(str(Path(__file__).absolute().parents[1] / "tests"))
from support.operator_count import count_operator_calls

PACK_SIZE, TIMED_STEPS, BLOCK_SIZE = 12, 10, 64


def create_trainer(whisper, adapter_count, dtype):
    adapter = Adapter.create(whisper.create_adapter_config(SPEC), whisper.weights, seed=0)
    return Trainer(whisper, [AdapterRun(adapter, Schedule(steps=1, learning_rate=1e-3))] * adapter_count, "en", dtype)


def report_operator_calls():
    """On the meta device, which takes a GPU's plain path and raises on any read back to the host."""
    whisper, clip = create_whisper("small", "meta"), Features(np.zeros((80, 304), np.float32), 48_000)
    [padding] = whisper.compute_padding_caches([clip], torch.bfloat16)
    trainer = create_trainer(whisper, PACK_SIZE, torch.bfloat16)
    batch = trainer.collate([[Example(clip, [1, 2, 3], padding)] * gpu_workload.BATCH_SIZE] * PACK_SIZE)
    count = count_operator_calls(lambda: trainer.run_step(0, batch, trainer.create_gradient_function(PLAIN)))
    print(f"whisper-small's shape, a pack of {PACK_SIZE}: {count} operator calls a step, {count / PACK_SIZE:.0f} each")


def report_row_ratio(sweep, overrides):
    with tempfile.TemporaryDirectory() as temporary_directory:
        specs = dyssweep.plan(sweep, out=temporary_directory, overrides=overrides, local=True).trials.values()

    def count_rows(recording, chain):
        """Return a recording's real and computed row counts, given the tempo and speed operations in `chain`."""
        original = Features(None, round(16000 * recording.seconds))
        rate = np.prod([op.amount for op in chain if op.name in ("tempo", "speed")])
        variant = replace(original, sample_count=round(original.sample_count / rate))
        return variant.frame_count / 2, max(get_padding_start(clip) or WINDOW_POSITIONS for clip in (original, variant))

    real_count = computed_count = 0
    for pack in create_packs([spec for spec in specs if spec.training], 16, 1):
        generators = [
            RandomGenerators.create(spec.split.speaker, spec.training.seed, spec.split.fold, 0) for spec in pack
        ]
        draws = [
            iter_batches(spec.split.train, spec.training, trial_generators)
            for spec, trial_generators in zip(pack, generators, strict=True)
        ]
        for step in zip(*draws, strict=True):
            rows = np.array([[count_rows(*draw) for draw in batch] for batch in step])
            real_count += rows[..., 0].sum()
            computed_count += plan_blocks(rows[..., 1], BLOCK_SIZE, is_static=True).row_count
    print(f"{sweep}: {computed_count / real_count:.3f} rows computed for each real row")


def measure_peak(dtype):
    """Return the rate of a large product, in operations a second."""
    rows, weight, durations = torch.randn(1536, 512, dtype=dtype), torch.randn(2048, 512, dtype=dtype), []
    for _ in range(40):
        start = time.perf_counter()
        apply_linear(rows, weight)
        durations.append(time.perf_counter() - start)
    return 2 * rows.numel() * len(weight) / np.median(durations)


def report_efficiency(whisper, samples_by_text, dtype):
    clips = whisper.extract_features(list(samples_by_text.values()))
    tokens = map(whisper.tokenizer.encode, samples_by_text)
    examples = list(map(Example, clips, tokens, whisper.compute_padding_caches(clips, dtype)))
    rng, trainer = np.random.default_rng(0), create_trainer(whisper, 1, dtype)
    orders = [rng.permutation(len(examples)) for _ in range(TIMED_STEPS)]
    batches = [[examples[index] for index in islice(order, gpu_workload.BATCH_SIZE)] for order in orders]

    def run_steps():
        for batch in batches:
            trainer.run_step(0, trainer.collate([batch]), trainer.create_gradient_function(PLAIN))

    attention = "_scaled_dot_product_flash_attention_for_cpu"
    formulas = {  # they take shapes
        torch.ops.mkldnn._linear_pointwise: lambda rows, weight, *_, **__: 2 * rows.numel() * weight[0],
        getattr(torch.ops.aten, attention): lambda query, key, *_, **__: 4 * query.numel() * key[2],
        getattr(torch.ops.aten, f"{attention}_backward"): lambda _, query, key, *__, **___: 10 * query.numel() * key[2],
    }
    with FlopCounterMode(display=False, custom_mapping=formulas) as counter:
        run_steps()
    start = time.perf_counter()
    run_steps()
    seconds = time.perf_counter() - start
    rate, peak = counter.get_total_flops() / seconds, measure_peak(dtype)
    print(f"{dtype}: {seconds / TIMED_STEPS:.2f} s a step, {rate / 1e9:.0f} of {peak / 1e9:.0f} GFLOP/s")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add_corpus_argument(parser)
    parser.add_argument("--model", default="openai/whisper-tiny")
    parser.add_argument("--sweep")
    parser.add_argument("--set", action="append", default=[])
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    report_operator_calls()
    if arguments.sweep:
        report_row_ratio(arguments.sweep, arguments.set)
    whisper = Whisper.load(load_model_info(arguments.model).checkpoint.download(), "cpu")
    dtype = DTYPES[resolve_precision("auto", whisper.device)]
    report_efficiency(whisper, sample_waveforms(arguments.corpus, 3, 20), dtype)


if __name__ == "__main__":
    main()
