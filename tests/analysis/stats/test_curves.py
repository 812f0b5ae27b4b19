"""Learning-curve fits and their confidence bands."""

from math import inf

import numpy as np
import pandas as pd
import pytest
from support.curve_simulation import (
    DECREASING_CURVES,
    TRUE_CURVES,
    fit_table,
    measure_curve_coverage,
    simulate_curve_table,
)

from dyssweep.analysis.stats.curves import NoFitReason

MINUTES = (1, 2, 4, 8)


def simulate_power_law(minutes=MINUTES):
    rng = np.random.default_rng(1)
    return simulate_curve_table(TRUE_CURVES["power law"], rng, minutes, prompt_count=40, seed_count=3)


def fit_exact_rates(rates):
    """Fit a table in which every prompt has exactly its size's rate."""
    rows = [(arm, prompt, round(10_000 * rate)) for arm, rate in enumerate(rates) for prompt in range(20)]
    table = pd.DataFrame(rows, columns=["arm", "utterance", "errors"]).assign(speaker="F01", words=10_000)
    return fit_table(table, MINUTES)


@pytest.mark.parametrize("curve_name", DECREASING_CURVES)
def test_band_and_minutes_interval_cover_true_curve(curve_name):
    fractions = measure_curve_coverage(TRUE_CURVES[curve_name], repeat_count=25)
    assert fractions["extrapolated"] > 0.9
    assert fractions["band coverage"] >= 0.92
    assert fractions["minutes coverage"] >= 0.92


def test_flat_curve_is_rarely_extrapolated():
    assert measure_curve_coverage(TRUE_CURVES["flat"], repeat_count=100)["extrapolated"] <= 0.05


@pytest.mark.parametrize("curve_name", DECREASING_CURVES)
def test_exact_rates_give_true_additional_minutes(curve_name):
    true_curve = TRUE_CURVES[curve_name]
    fit = fit_exact_rates(map(true_curve, MINUTES))
    assert fit.minutes[-1] == 32
    assert fit.estimate_additional_minutes(true_curve(20))[0] == pytest.approx(12, rel=0.1)
    assert fit.estimate_additional_minutes(true_curve(64))[0] == inf
    assert fit.estimate_additional_minutes(true_curve(1))[0] == 0


def test_lack_of_fit_widens_band():
    rates = TRUE_CURVES["power law"](np.array(MINUTES))
    exact_fit = fit_exact_rates(rates)
    perturbed_fit = fit_exact_rates(rates + np.array([0, -0.02, 0.02, 0]))
    assert exact_fit.high[-1] - exact_fit.low[-1] < 0.005
    assert perturbed_fit.high[-1] - perturbed_fit.low[-1] > 0.05


def test_fit_is_independent_of_row_order():
    table = simulate_power_law()
    assert fit_table(table[::-1], MINUTES).high == pytest.approx(fit_table(table, MINUTES).high)


def test_two_sizes_are_too_few():
    assert fit_table(simulate_power_law((1, 8)), (1, 8)) is NoFitReason.TOO_FEW_SIZES


@pytest.mark.parametrize("row_filter", ["arm != 3", "arm != 1 or seed != 2"])
def test_missing_size_or_run_is_unfinished(row_filter):
    assert fit_table(simulate_power_law().query(row_filter), MINUTES) is NoFitReason.UNFINISHED


def test_increasing_curve_or_too_few_prompts_give_no_clear_decrease():
    table = simulate_power_law()
    assert fit_table(table.assign(arm=3 - table.arm), MINUTES) is NoFitReason.NO_CLEAR_DECREASE
    five_prompt_table = table.assign(errors=3 - table.arm).query("utterance < 5")
    assert fit_table(five_prompt_table, MINUTES) is NoFitReason.NO_CLEAR_DECREASE


def test_decrease_within_the_noise_of_single_runs_is_not_extrapolated():
    rows = [(arm, prompt, errors) for arm, errors in enumerate([45, 40, 36, 33]) for prompt in range(20)]
    table = pd.DataFrame(rows, columns=["arm", "utterance", "errors"]).assign(speaker="F01", words=100)
    assert fit_table(table, MINUTES) != NoFitReason.NO_CLEAR_DECREASE
    assert fit_table(table.assign(seed=0), MINUTES) == NoFitReason.NO_CLEAR_DECREASE
