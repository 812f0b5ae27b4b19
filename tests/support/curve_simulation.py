"""Simulated learning curves with a known true curve, and the coverage of the fitted bands."""

import numpy as np
import pandas as pd

from dyssweep.analysis.options import DEFAULT_OPTIONS
from dyssweep.analysis.stats.curves import MAX_EXTRAPOLATION_FACTOR, CurveFit, fit_curve
from dyssweep.analysis.table.encoding import encode_results
from dyssweep.analysis.table.pairing import iter_speaker_grids

TRUE_CURVES = {
    "power law": lambda minutes: 0.6 * minutes**-0.4,
    "with a floor": lambda minutes: 0.2 + 0.45 * minutes**-0.8,
    "with an offset": lambda minutes: 0.6 / (1 + minutes / 4),
    "flat": lambda minutes: 0.35 + 0 * minutes,
}
DECREASING_CURVES = ["power law", "with a floor", "with an offset"]

# Relative standard deviations of the error rate. The size effect moves all runs of one training size off the curve,
# as the particular recordings that the size adds do.
_SIZE_SD = 0.04
_RUN_SD = 0.06
_SEED_SD = 0.03


def simulate_curve_table(true_curve, rng, minutes, prompt_count, seed_count):
    """Simulate one speaker's results on a fixed test set. Arm `i` is trained on `minutes[i]` minutes of audio."""
    sizes, seeds, prompts = np.indices((len(minutes), seed_count, prompt_count))
    words = rng.integers(4, 13, prompt_count)[prompts]
    rates = (true_curve(np.array(minutes, float)) * rng.normal(1, _SIZE_SD, len(minutes)))[sizes]
    rates *= rng.normal(1, _RUN_SD, (len(minutes), seed_count))[sizes, seeds]
    rates *= rng.normal(1, _SEED_SD, seed_count)[seeds]
    # Prompt difficulty, and its interaction with the size. Both have a mean of 1.
    rates *= rng.gamma(4, 1 / 4, prompt_count)[prompts]
    rates *= rng.gamma(16, 1 / 16, (len(minutes), prompt_count))[sizes, prompts]
    columns = {"arm": sizes, "seed": seeds, "utterance": prompts, "words": words, "errors": rng.poisson(rates * words)}
    return pd.DataFrame({name: column.ravel() for name, column in columns.items()}).assign(speaker="F01")


def fit_table(table, minutes):
    """Fit a learning curve to a table whose arms are named as in `simulate_curve_table`."""
    [grid] = iter_speaker_grids(encode_results(table, DEFAULT_OPTIONS))
    return fit_curve(grid, [str(index) for index in range(len(minutes))], minutes, alpha=0.05)


def measure_curve_coverage(true_curve, repeat_count, minutes=(1, 2, 4, 8), prompt_count=40, seed_count=3):
    """Fit `repeat_count` simulated speakers.

    Returns:
        A mapping of three fractions. `extrapolated` is of all speakers, and the others are of those extrapolated.
        `band coverage` is at the band's far end. `minutes coverage` is for a target that needs twice the largest size.
    """
    rng = np.random.default_rng(0)
    max_minutes = minutes[-1]
    fit_count = 0
    band_covered_count = 0
    minutes_covered_count = 0
    for _ in range(repeat_count):
        fit = fit_table(simulate_curve_table(true_curve, rng, minutes, prompt_count, seed_count), minutes)
        if isinstance(fit, CurveFit):
            fit_count += 1
            band_covered_count += fit.low[-1] <= true_curve(MAX_EXTRAPOLATION_FACTOR * max_minutes) <= fit.high[-1]
            _, low, high = fit.estimate_additional_minutes(true_curve(2 * max_minutes))
            minutes_covered_count += low <= max_minutes <= high
    return {
        "extrapolated": fit_count / repeat_count,
        "band coverage": band_covered_count / max(fit_count, 1),
        "minutes coverage": minutes_covered_count / max(fit_count, 1),
    }
