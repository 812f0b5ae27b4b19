"""Type I error, coverage and power on simulated sweeps. benchmarks/calibration.py runs more designs and sweeps."""

from dataclasses import replace

import numpy as np
import pytest
from support.simulation import (
    DESIGNS,
    POOLING_DESIGNS,
    POWER_DESIGNS,
    REPLICATION_DESIGNS,
    SimulationDesign,
    measure_advised_power,
    measure_calibration,
    measure_pooled_type_i_errors,
    measure_rate_noncoverage,
)


# A design needs more sweeps if few of its rows are evaluated, or if its rows are correlated.
@pytest.mark.parametrize(
    ("design", "sweep_count", "min_power"),
    [
        ("fixed test set", 50, 0.40),
        ("new split for each seed", 50, 0.50),
        ("rotating folds", 50, 0.50),
        ("cross-validation", 50, 0.74),
        ("cross-validation, seed effect", 50, 0.40),
        ("two seeds", 50, 0.35),
        ("zero-shot baseline", 100, 0.68),
        ("one arm with 8x run SD", 100, 0.12),
        pytest.param("two checkpoints, each decoded four ways", 250, 0.15, marks=pytest.mark.slow),
        ("disjoint seeds", 30, 0.15),
    ],
)
def test_error_rates_coverage_and_power_are_within_limits(design, sweep_count, min_power):
    rates = measure_calibration((DESIGNS | REPLICATION_DESIGNS)[design], sweep_count)
    assert rates["type I error"] <= 0.07
    assert rates["family-wise error"] <= 0.08
    assert rates["coverage"] >= 0.92
    assert rates["power"] > min_power


@pytest.mark.parametrize(
    "design", [DESIGNS["run effect shared by arms"], SimulationDesign(wer_range=(0.1, 0.1), prompt_count=10)]
)
def test_rate_intervals_cover_true_wer(design):
    noncoverage = measure_rate_noncoverage(design, sweep_count=25)
    assert noncoverage["above"] < 0.04
    assert noncoverage["above"] + noncoverage["below"] <= 0.08


@pytest.mark.parametrize("design", ["fixed test set", "rotating folds"])
def test_advised_designs_have_about_80_percent_power(design):
    powers = measure_advised_power(replace(POWER_DESIGNS[design], arm_count=3), pilot_count=20, difference=0.1)
    assert 0.7 < np.mean(powers["detectable"]) < 0.9
    assert 0.75 < np.mean(powers["both"]) < 0.97


def test_pooled_type_i_error_holds_when_speakers_share_one_model():
    design = replace(POOLING_DESIGNS["one model, high run variance"], speaker_count=8, seed_count=5, prompt_count=20)
    error_rates = measure_pooled_type_i_errors(design, sweep_count=100, rng=np.random.default_rng(0))
    assert error_rates["pooled"] <= 0.07
    assert error_rates["interaction"] <= 0.07
