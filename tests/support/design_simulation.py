"""Simulated sweeps with a manifest, and the actual power of the designs that their advice forecasts."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
from support.simulation import ALPHA, SimulationDesign, simulate_sweep

from dyssweep import significance
from dyssweep.common.hashing import hash_json
from dyssweep.report.data import ReportData
from dyssweep.report.source import ResultSource
from dyssweep.storage.records import LaunchArguments, SpeakerCoverage, SweepManifest, TrialRecord


def simulate_results(design: SimulationDesign, gain: float, rng: np.random.Generator):
    """Simulate a results table that, like a sweep's, has text for speakers and the key of each row's trial."""
    table = simulate_sweep(design, gain, rng).astype({"speaker": str})
    return table.assign(trial=table.groupby(["speaker", "arm", "seed", "fold"], dropna=False).ngroup().map(hash_json))


def simulate_source(design: SimulationDesign, gain: float, rng: np.random.Generator) -> ResultSource:
    """Simulate a finished sweep, whose trials ran one after another for a minute each."""
    results = simulate_results(design, gain, rng)
    runs = results[["speaker", "arm", "seed", "fold", "trial"]].drop_duplicates().rename(columns={"trial": "key"})
    trials = [TrialRecord(**run) for run in runs.to_dict("records")]
    fold_count = 1 if design.split == "fixed" else design.fold_count
    prompt_count = fold_count * design.prompt_count
    coverage = SpeakerCoverage(folds=fold_count, prompts=prompt_count)
    manifest = SweepManifest(
        id="0",
        name="simulated",
        baseline="baseline",
        synthetic=True,
        settings={"split": {"by": "prompt", "folds": fold_count, "cross_validate": design.split == "cross-validated"}},
        tracking_uri=None,
        experiment="simulated",
        arms={trial.arm: {"model": "none"} for trial in trials},
        trials=trials,
        coverage={trial.speaker: coverage for trial in trials},
        launch=LaunchArguments(working_directory="/", sweep_file="missing", overrides=[], local=False, address=None),
    )
    intervals = {trial.key: (60.0 * index, 60.0 * (index + 1)) for index, trial in enumerate(trials)}
    return ResultSource(results, manifest=manifest, intervals=intervals)


def measure_forecast_power(pilot: SimulationDesign, pilot_count: int, seed_counts, seed: int = 0):
    """Simulate the cross-validated designs that each pilot forecasts, with the forecast effect as the true gain.

    Returns:
        The fraction of comparisons that are significant at the Bonferroni level, by the number of seeds and by the
        forecast's key: `detectable`, or `lower_bound` if that differs.
    """
    rng = np.random.default_rng(seed)
    powers = defaultdict(list)
    for _ in range(pilot_count):
        for forecast in ReportData(simulate_source(pilot, 0, rng)).advice[0]["forecasts"]:
            seed_count = len(forecast["seeds"])
            split = "cross-validated" if forecast["cross_validate"] else pilot.split
            if seed_count not in seed_counts or split == "rotating":
                continue
            design = replace(pilot, split=split, seed_count=seed_count)
            for key in ("detectable", "lower_bound")[: 1 + (forecast["lower_bound"] != forecast["detectable"])]:
                result = significance(simulate_results(design, min(forecast[key], 0.99 * pilot.wer_range[0]), rng))
                powers[seed_count, key].append(
                    ((result["p_value"] < ALPHA / len(result)) & (result["delta"] < 0)).mean()
                )
    return {key: np.mean(values) for key, values in powers.items()}


def measure_verdict_power(design: SimulationDesign, gain: float, sweep_count: int, seed: int = 0) -> float:
    """Return the fraction of comparisons with the verdict `better`, when every arm's true gain is `gain`."""
    rng = np.random.default_rng(seed)
    tables = (simulate_results(design, gain, rng) for _ in range(sweep_count))
    return np.mean([significance(table)["verdict"] == "better" for table in tables])
