"""The stock recipe's time for the GPU benchmark, projected from a short run in one process and in several."""

import math
import multiprocessing
import time
from typing import NamedTuple

import gpu_workload as workload
import numpy as np
import stock
import torch
from transformers import WhisperFeatureExtractor

WARMUP_STEPS, TIMED_STEPS, DECODE_BATCH_SIZE = 4, 25, 16
_TIMEOUT_SECONDS = 240


class PeerTiming(NamedTuple):
    """Seconds of the GPU, over all the processes that share it."""

    process_count: int
    step: float
    scoring: float


def measure_peer(shape, device, process_count):
    """Return the timings of one process alone, and of `process_count` at once."""
    context = multiprocessing.get_context("spawn")
    barrier, queue = context.Barrier(process_count, timeout=_TIMEOUT_SECONDS), context.Queue()
    arguments = [(shape, device, index, barrier, queue) for index in range(process_count)]
    processes = [context.Process(target=_run_process, args=each, daemon=True) for each in arguments]
    for process in processes:
        process.start()
    alone, *together = (queue.get(timeout=_TIMEOUT_SECONDS) for _ in range(1 + process_count))
    for process in processes:
        process.join()
    return PeerTiming(1, *alone), PeerTiming(process_count, *np.mean(together, 0) / process_count)


def project_seconds(timings):
    """In the peer's favour: its best process count for each stage, with no start-up and no feature extraction."""
    step, scoring = min(timing.step for timing in timings), min(timing.scoring for timing in timings)
    return workload.TRIAL_COUNT * (workload.STEP_COUNT * step + scoring)


def _run_process(shape, device, index, barrier, queue):
    torch.set_num_threads(2)
    rng, extractor = np.random.default_rng(0), WhisperFeatureExtractor(feature_size=workload.SHAPES[shape][-1])
    waveforms = sorted(workload.create_waveforms(workload.TEST_SIZE, rng), key=len)
    features = [extractor(waveform, sampling_rate=16000).input_features[0] for waveform in waveforms]
    labels = [
        [*workload.PREFIX[1:], *workload.create_tokens(waveform, rng), workload.END_TOKEN] for waveform in waveforms
    ]
    rows = [{"input_features": values, "labels": tokens} for values, tokens in zip(features, labels, strict=True)]

    def score(model, clip_count):
        start = time.perf_counter()
        for first in range(0, clip_count, DECODE_BATCH_SIZE):
            batch = slice(first, first + DECODE_BATCH_SIZE)
            limit = 12 + math.ceil(workload.TOKENS_PER_SECOND * len(waveforms[batch][-1]) / 16000)
            stock.transcribe(model, features[batch], limit, DECODE_BATCH_SIZE, language="en", task="transcribe")
        return time.perf_counter() - start

    def measure(wait_for_others):
        times = []

        def on_step(step):
            if step in (WARMUP_STEPS, WARMUP_STEPS + TIMED_STEPS):
                if step == WARMUP_STEPS:
                    wait_for_others()
                times.append(stock.read_clock())

        model = workload.create_model(shape, device)
        model = stock.fine_tune(
            model, rows, steps=WARMUP_STEPS + TIMED_STEPS, precision="bf16", seed=0, on_step=on_step
        )
        model = model.half() if device == "cuda" else model
        score(model, DECODE_BATCH_SIZE)
        wait_for_others()
        return (times[1] - times[0]) / TIMED_STEPS, score(model, workload.TEST_SIZE)

    barrier.wait()
    if index == 0:
        queue.put(measure(lambda: None))
    barrier.wait()
    queue.put(measure(barrier.wait))
