"""Measure the error rates of the statistics on simulated sweeps, and print them as Markdown tables.

PYTHONPATH=tests python benchmarks/calibration.py [named] [replication] [equivalence] [random] [rates] [pooling] ...
"""

import argparse
from functools import partial
from itertools import product
from multiprocessing import Pool

import numpy as np
import pandas as pd
from support.curve_simulation import TRUE_CURVES, measure_curve_coverage
from support.simulation import (
    DESIGNS,
    EQUIVALENCE_DESIGNS,
    POOLING_DESIGNS,
    POWER_DESIGNS,
    REPLICATION_DESIGNS,
    SimulationDesign,
    draw_random_design,
    measure_advised_power,
    measure_calibration,
    measure_equivalence,
    measure_pooled_power,
    measure_pooled_type_i_errors,
    measure_rate_noncoverage,
)

SEED = 2027
RANDOM_DESIGN_COUNT = 60
# Each design is the training sizes in minutes, the number of prompts, and the number of seeds.
CURVE_DESIGNS = [((1, 2, 4), 20, 3), ((1, 2, 4, 8), 40, 3), ((1, 2, 4, 8), 40, 1), ((1, 2, 4, 8, 16), 200, 5)]


def print_table(headings, cells_by_name):
    """Print one row for each name. A cell that is not a string is formatted as a percentage."""
    print("| " + " | ".join(headings) + " |")
    print("|---|" + "--:|" * (len(headings) - 1))
    for name, cells in cells_by_name.items():
        texts = [cell if isinstance(cell, str) else f"{cell:.1%}" for cell in cells]
        print("| " + " | ".join([name, *texts]) + " |")
    print(flush=True)


def print_design_table(headings, names, results):
    """Print one row for each design name, from the values of its mapping in `results`."""
    print_table(["Design", *headings], {name: rates.values() for name, rates in zip(names, results, strict=True)})


def run_designs(pool, designs):
    results = pool.starmap(measure_calibration, [(design, 500, SEED) for design in designs.values()], chunksize=1)
    print_design_table(["Type I error", "Family-wise error", "Coverage", "Power"], designs, results)


def run_equivalence(pool):
    arguments = [(design, 300, SEED) for design in EQUIVALENCE_DESIGNS.values()]
    results = pool.starmap(measure_equivalence, arguments, chunksize=1)
    headings = ["Family-wise error", "Power", "Family-wise error, pooled", "Power, pooled"]
    print_design_table(headings, EQUIVALENCE_DESIGNS, results)


def run_random_designs(pool):
    rng = np.random.default_rng(SEED)
    designs = [draw_random_design(rng) for _ in range(RANDOM_DESIGN_COUNT)]
    arguments = []
    for seed, design in enumerate(designs):
        comparisons_per_sweep = design.speaker_count * (design.arm_count - 1)
        arguments.append((design, max(250, 1500 // comparisons_per_sweep), seed))
    results = pd.DataFrame(pool.starmap(measure_calibration, arguments, chunksize=1))

    is_past_limit = pd.DataFrame(
        {
            "type I error": results["type I error"] > 0.07,
            "family-wise error": results["family-wise error"] > 0.08,
            "coverage": results["coverage"] < 0.92,
        }
    )
    rows = {name: [*results[name].quantile([0, 0.5, 1]), str(is_past_limit[name].sum())] for name in is_past_limit}
    print_table(["", "Lowest", "Median", "Highest", "Designs past the limit"], rows)
    for index in np.flatnonzero(is_past_limit.any(axis=1)):
        print(results.iloc[index].round(3).to_dict(), designs[index])


def run_rate_intervals(pool):
    names = ("fixed test set", "six prompts", "rotating folds", "run effect shared by arms", "decoder loops")
    designs = {name: DESIGNS[name] for name in names}
    designs["10% WER on ten prompts"] = SimulationDesign(wer_range=(0.1, 0.1), prompt_count=10)
    results = pool.starmap(measure_rate_noncoverage, [(design, 300, SEED) for design in designs.values()], chunksize=1)
    print_design_table(["True WER above the interval", "Below it"], designs, results)


def measure_pooling(design):
    rng = np.random.default_rng(SEED)
    error_rates = measure_pooled_type_i_errors(design, 500, rng)
    return {**error_rates, "power": measure_pooled_power(design, 500, rng)}


def run_pooling(pool):
    results = pool.map(measure_pooling, POOLING_DESIGNS.values(), chunksize=1)
    print_design_table(["Type I error, pooled", "Type I error, interaction", "Power"], POOLING_DESIGNS, results)


def format_power(powers):
    """Format the mean power, with the number of pilots that were offered the plan."""
    return f"{np.mean(powers):.0%} ({len(powers)})" if powers else ""


def run_advice(pool):
    plans = ("detectable", "both", "prompts alone", "seeds alone")
    arguments = [(design, 200, 0.1, SEED) for design in POWER_DESIGNS.values()]
    results = pool.starmap(measure_advised_power, arguments, chunksize=1)
    rows = {}
    for name, powers_by_plan in zip(POWER_DESIGNS, results, strict=True):
        rows[name] = [format_power(powers_by_plan[plan]) for plan in plans]
    print_table(["Design", *map(str.capitalize, plans)], rows)


def measure_curve(design, curve_name):
    return measure_curve_coverage(TRUE_CURVES[curve_name], 1000, *design)


def run_curves(pool):
    cases = list(product(CURVE_DESIGNS, TRUE_CURVES))
    results = pool.starmap(measure_curve, cases, chunksize=1)
    names = [
        f"{minutes} minutes, prompts: {prompt_count}, seeds: {seed_count}, {curve_name}"
        for (minutes, prompt_count, seed_count), curve_name in cases
    ]
    print_design_table(["Extrapolated", "Band coverage", "Minutes coverage"], names, results)


BENCHMARKS = {
    "named": partial(run_designs, designs=DESIGNS),
    "replication": partial(run_designs, designs=REPLICATION_DESIGNS),
    "equivalence": run_equivalence,
    "random": run_random_designs,
    "rates": run_rate_intervals,
    "pooling": run_pooling,
    "advice": run_advice,
    "curves": run_curves,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("benchmarks", nargs="*", help="default: all")
    names = parser.parse_args().benchmarks or BENCHMARKS
    with Pool() as pool:
        for name in names:
            BENCHMARKS[name](pool)


if __name__ == "__main__":
    main()
