"""Time DTW from features to path against librosa, dtaidistance and torchdtw. The last two must be installed first."""

import argparse
import time
from functools import partial
from itertools import product

import librosa
import numpy as np
import torch

import dyssweep

COOLDOWN_SECONDS = 0.3  # each library's threads busy-wait for a while after a call


def create_solvers(x, y):
    """Return a function for each library that computes the path. torchdtw works in float32, the others in float64."""
    import torchdtw
    from dtaidistance import dtw_ndim

    float64_arrays = [x.astype(np.float64), y.astype(np.float64)]
    tensors = [torch.from_numpy(x), torch.from_numpy(y)]
    return {
        "dyssweep": lambda: dyssweep.dtw(x, y).path,
        "librosa": lambda: librosa.sequence.dtw(x.T, y.T)[1][::-1],
        "dtaidistance": lambda: dtw_ndim.warping_path(*float64_arrays, use_c=True),
        "torchdtw": lambda: torchdtw.dtw_path(torch.cdist(*tensors)),
    }


def measure_min_seconds(function, budget_seconds):
    """Call `function` repeatedly for `budget_seconds`, and return the duration of the fastest call."""
    time.sleep(COOLDOWN_SECONDS)
    durations = []
    while sum(durations) < budget_seconds:
        start_time = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start_time)
    return min(durations)


def generate_sequences(rng, frame_count, dimension_count):
    return rng.normal(size=(2, frame_count, dimension_count)).astype(np.float32)


def compile_solvers(rng):
    """Call each solver once, so that no timing includes JIT compilation."""
    for solve in create_solvers(*generate_sequences(rng, 30, 4)).values():
        solve()
    dyssweep.drop_dtw(*generate_sequences(rng, 30, 4), sample_price=1)


def benchmark_sequences(x, y, budget_seconds):
    """Return the table row for `x` and `y`, with each other library's time as a multiple of dyssweep's."""
    frame_count, dimension_count = x.shape
    solvers = create_solvers(x, y)
    if not np.array_equal(solvers["dyssweep"](), solvers["librosa"]()):
        raise SystemExit(f"The path differs from librosa's at {frame_count} frames of {dimension_count} dimensions.")
    durations = {name: measure_min_seconds(solve, budget_seconds) for name, solve in solvers.items()}
    dtw_seconds = durations.pop("dyssweep")
    ratios = " | ".join(f"{seconds / dtw_seconds:.1f}x" for seconds in durations.values())

    drop_cost = np.sqrt(2 * dimension_count)  # about the mean distance between two random frames
    solve_with_drops = partial(dyssweep.drop_dtw, x, y, sample_price=drop_cost, reference_price=drop_cost)
    drop_seconds = measure_min_seconds(solve_with_drops, budget_seconds)
    return f"| {frame_count:,} | {dimension_count} | {1000 * dtw_seconds:.3g} | {ratios} | {1000 * drop_seconds:.3g} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, nargs="+", default=[100, 500, 3000], help="the sequence lengths")
    parser.add_argument("--widths", type=int, nargs="+", default=[13, 128, 768], help="the dimensions per frame")
    parser.add_argument("--seconds", type=float, default=0.6, help="the time budget for each table cell")
    arguments = parser.parse_args()

    rng = np.random.default_rng(0)
    compile_solvers(rng)
    print("| Frames | Dimensions | dyssweep (ms) | librosa | dtaidistance | torchdtw | Drop-DTW (ms) |")
    print("| --: " * 7 + "|")
    for frame_count, dimension_count in product(arguments.frames, arguments.widths):
        x, y = generate_sequences(rng, frame_count, dimension_count)
        print(benchmark_sequences(x, y, arguments.seconds), flush=True)


if __name__ == "__main__":
    main()
