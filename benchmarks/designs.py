"""Measure the power of small designs, and of the designs that the advice forecasts, on simulated sweeps.

PYTHONPATH=tests python benchmarks/designs.py [--sweeps 100]
"""

import argparse
from dataclasses import replace

from calibration import SEED, print_table
from support.design_simulation import measure_forecast_power, measure_verdict_power
from support.simulation import SimulationDesign

RECORDED_PROMPT_COUNT = 30
# The split, the number of seeds and the number of folds.
SMALL_DESIGNS = [("rotating", 2, 5), ("rotating", 3, 5), ("cross-validated", 2, 3), ("cross-validated", 3, 3)]
PILOT = SimulationDesign("rotating", prompt_count=12, speaker_count=2, arm_count=3, run_sd=0.1, wer_range=(0.5, 0.6))
PILOTS = {
    "one run": replace(PILOT, seed_count=1),
    "two seeds, rotating folds": replace(PILOT, seed_count=2),
    "three seeds, rotating folds": PILOT,
    "three seeds, rotating folds, high run variance": replace(PILOT, run_sd=0.25),
    "two seeds, cross-validated": replace(PILOT, split="cross-validated", seed_count=2),
    "two seeds, cross-validated, seed effect": replace(PILOT, split="cross-validated", seed_count=2, seed_sd=0.12),
    "two seeds, fixed test set": replace(PILOT, split="fixed", seed_count=2, prompt_count=40),
}
FORECAST_SEED_COUNTS = (3, 10)


def run_small_designs(sweep_count):
    rows = {}
    for split, seed_count, fold_count in SMALL_DESIGNS:
        design = SimulationDesign(split, RECORDED_PROMPT_COUNT // fold_count, seed_count, fold_count, 2, run_sd=0.15)
        adaptation = replace(design, wer_range=(0.9, 0.9), has_untrained_baseline=True)
        rows[f"{split}, {seed_count} seeds, {fold_count} folds"] = [
            measure_verdict_power(replace(adaptation, prompt_lengths=(1,)), 0.7, sweep_count, SEED),
            measure_verdict_power(adaptation, 0.7, sweep_count, SEED),
            measure_verdict_power(replace(design, wer_range=(0.5, 0.5)), 0.15, sweep_count, SEED),
        ]
    print_table(["Design", "90% to 20%, words", "90% to 20%, sentences", "50% to 35%, sentences"], rows)


def run_forecasts(sweep_count):
    keys = [(seed_count, key) for seed_count in FORECAST_SEED_COUNTS for key in ("detectable", "lower_bound")]
    rows = {}
    for name, pilot in PILOTS.items():
        powers = measure_forecast_power(pilot, sweep_count, FORECAST_SEED_COUNTS, SEED)
        rows[name] = [powers.get(key, "") for key in keys]
    print_table(["Pilot", *(f"{seed_count} seeds, {key}" for seed_count, key in keys)], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--sweeps", type=int, default=100, help="the number of sweeps for each figure")
    sweep_count = parser.parse_args().sweeps
    run_small_designs(sweep_count)
    run_forecasts(sweep_count)


if __name__ == "__main__":
    main()
