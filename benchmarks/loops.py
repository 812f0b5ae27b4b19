"""Measure how often rare decoder loops make the verdict `met` false, and how many prompts a true `met` needs.

PYTHONPATH=tests python benchmarks/loops.py [false] [power] [--replicates 4000]
"""

import argparse
from dataclasses import replace
from math import ceil
from multiprocessing import Pool

from calibration import SEED, print_table
from support.loop_simulation import TARGET, LoopDesign, measure_met_rate

# A false `met` is likeliest when the true rate is only just above the target.
TRUE_RATE = TARGET + 1e-4
# The expected numbers of looped prompts in a test set. The last two are the worst cases: just enough prompts for `met`
# with no loop, or with one.
EXPECTED_LOOP_COUNTS = (1, 3.2, 4.9)
FALSE_MET_DESIGNS = {
    "uncapped, 444 words": LoopDesign("uncapped", 0, 0.01),
    "uncapped, 444 words, independent seeds": LoopDesign("uncapped", 0, 0.01, is_shared=False),
    "uncapped, 30 words": LoopDesign("uncapped", 0, 0.05, loop_tokens=30),
    "token limit of 44": LoopDesign("token limit", 0, 0.01, loop_tokens=44),
    "token limit of 44, 7% base rate": LoopDesign("token limit", 0, 0.07, loop_tokens=44),
    "token limit of 28, single words": LoopDesign("token limit", 0, 0.01, loop_tokens=28, prompt_lengths=(1, 1)),
    "capped": LoopDesign("capped", 0, 0.01),
    "capped, 8% base rate, noisy training": LoopDesign("capped", 0, 0.08, run_deviation=0.1),
    "SAP, 4 to 12 words": LoopDesign("SAP", 0, 0.05, prompt_lengths=(4, 12)),
    "uncapped characters, 444 tokens": LoopDesign("characters", 0, 0.01),
    "capped characters": LoopDesign("capped characters", 0, 0.05),
}
POWER_PROMPT_COUNTS = (50, 100, 200, 400, 800, 2400)
POWER_DESIGNS = {
    f"{scoring}, {rate:.0%}": LoopDesign(scoring, 0, rate, loop_tokens=44)
    for scoring in ("capped", "token limit", "uncapped")
    for rate in (0.02, 0.05)
}


def size_design(design, expected_loop_count):
    """Return `design` at `TRUE_RATE`, with as many prompts as give `expected_loop_count` looped ones."""
    design = design.with_true_rate(TRUE_RATE)
    return replace(design, prompt_count=ceil(expected_loop_count / design.loop_rate))


def run_false_met(pool, replicate_count):
    rows = {}
    for index, (name, design) in enumerate(FALSE_MET_DESIGNS.items()):
        designs = [size_design(design, count) for count in EXPECTED_LOOP_COUNTS]
        results = pool.starmap(measure_met_rate, [(sized, replicate_count, SEED + index) for sized in designs], 1)
        sizes = f"{designs[0].prompt_count:,} to {designs[-1].prompt_count:,}"
        interval_rate = max(result["interval"] for result in results)
        rows[name] = [f"{designs[0].loop_rate:.2%}", sizes, interval_rate, *(result["met"] for result in results)]
    headings = [f"{count} expected" for count in EXPECTED_LOOP_COUNTS]
    print_table(["Scoring and loops", "Loop rate", "Prompts", "Interval alone, at worst", *headings], rows)


def run_power(pool, replicate_count):
    rows = {}
    for name, design in POWER_DESIGNS.items():
        arguments = [
            (replace(design, prompt_count=count), replicate_count // 10, SEED) for count in POWER_PROMPT_COUNTS
        ]
        rows[name] = [f"{result['met']:.0%}" for result in pool.starmap(measure_met_rate, arguments, chunksize=1)]
    print_table(["Scoring and true WER", *(f"{count:,}" for count in POWER_PROMPT_COUNTS)], rows)


BENCHMARKS = {"false": run_false_met, "power": run_power}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("benchmarks", nargs="*", help="default: all")
    parser.add_argument("--replicates", type=int, default=4000, help="the number of test sets for each design")
    parser.add_argument("--processes", type=int, help="default: one for each core")
    arguments = parser.parse_args()
    with Pool(arguments.processes) as pool:
        for name in arguments.benchmarks or BENCHMARKS:
            BENCHMARKS[name](pool, arguments.replicates)


if __name__ == "__main__":
    main()
