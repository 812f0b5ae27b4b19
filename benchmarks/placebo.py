"""Measure the false positive rate on real training, with an arm that differs from the baseline only by chance.

    dyssweep launch benchmarks/placebo.yaml
    python benchmarks/placebo.py runs/placebo [--shuffles 300]

Each fold has six runs that differ only in their random draws, so they are exchangeable between arms and seeds.
Permuting them simulates many sweeps of several designs, all with real transcripts and no true difference.
"""

import argparse

import numpy as np
import pandas as pd

import dyssweep

FOLD_COUNT = 5
RUNS_PER_FOLD = 6
# The number of arms, and the seeds that test each fold.
DESIGNS = {
    "cross-validation, 2 arms, 3 seeds": (2, [[0, 1, 2]] * FOLD_COUNT),
    "cross-validation, 4 arms, 1 seed": (4, [[0]] * FOLD_COUNT),
    "rotating folds, 4 arms, 3 seeds": (4, [[0], [1], [2]]),
    "fixed test set, 2 arms, 3 seeds": (2, [[0, 1, 2]]),
}


def permute_runs(table, arm_count, seeds_by_fold, rng):
    """Return a results table in which randomly chosen runs of `table` are assigned to the design's arms and seeds."""
    folds = list(zip(rng.permutation(FOLD_COUNT), seeds_by_fold, strict=False))
    assignments = []
    for speaker in table["speaker"].unique():
        for fold, seeds in folds:
            runs = rng.permutation(RUNS_PER_FOLD)[: arm_count * len(seeds)]
            for index, run in enumerate(runs):
                seed_index, arm_index = divmod(index, arm_count)
                assignments.append((speaker, fold, run, f"arm{arm_index}", seeds[seed_index]))
    return table.merge(pd.DataFrame(assignments, columns=["speaker", "fold", "run", "arm", "seed"]))


def compute_error_rates(sweeps, method):
    """Return the per-comparison false positive rate, and the family-wise error rate of the verdicts."""
    tables = [dyssweep.significance(sweep, "arm0", method=method) for sweep in sweeps]
    false_positive_rate = np.mean([(table["p_value"] < 0.05).mean() for table in tables])
    family_wise_rate = np.mean([table["verdict"].isin(["better", "worse"]).any() for table in tables])
    return false_positive_rate, family_wise_rate


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directory")
    parser.add_argument("--shuffles", type=int, default=300)
    arguments = parser.parse_args()
    table = dyssweep.results(arguments.directory).query("arm != 'zero-shot'")
    print(dyssweep.significance(table)[["speaker", "wer", "baseline_wer", "p_value", "verdict"]], end="\n\n")

    table = table.assign(run=2 * table["seed"] + (table["arm"] == "placebo"))
    table = table[["speaker", "fold", "run", "utterance", "prompt", "errors", "words"]]
    print("| Design | False positives | Family-wise error | False positives, percentile |\n|---|--:|--:|--:|")
    for name, design in DESIGNS.items():
        rng = np.random.default_rng(0)
        sweeps = [permute_runs(table, *design, rng) for _ in range(arguments.shuffles)]
        percentile_rate, _ = compute_error_rates(sweeps, "percentile")
        rates = (*compute_error_rates(sweeps, "studentised"), percentile_rate)
        print(f"| {name} |", *(f"{rate:.1%} |" for rate in rates), flush=True)


if __name__ == "__main__":
    main()
