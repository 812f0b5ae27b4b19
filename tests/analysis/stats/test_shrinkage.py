"""Shrinkage of the between-run variance when an arm or a speaker is an outlier."""

import pytest
from support.simulation import SimulationDesign, simulate_example

from dyssweep import significance


def compute_first_interval_width(table):
    row = significance(table).iloc[0]
    return row.ci_high - row.ci_low


def test_unstable_arm_is_neither_shrunk_nor_included_in_other_arms_priors():
    table = simulate_example(SimulationDesign(prompt_count=60, arm_count=5), speaker_count=1)
    extra_errors = table.seed.map({0: 0, 1: 3, 2: 9}).where(table.arm == "arm1", 0)
    unstable_table = table.assign(errors=table.errors + extra_errors)
    lower_limits = significance(unstable_table).ci_low

    without_other_arms = significance(unstable_table[unstable_table.arm.isin(["baseline", "arm1"])])
    assert lower_limits[0] == pytest.approx(without_other_arms.ci_low[0], rel=0.01)
    without_unstable_arm = significance(table[table.arm != "arm1"])
    assert lower_limits[1:].tolist() == pytest.approx(without_unstable_arm.ci_low.tolist())


def test_instability_in_other_speakers_widens_interval():
    table = simulate_example(SimulationDesign(prompt_count=60), speaker_count=4)
    extra_errors = table.seed.where((table.arm == "arm1") & (table.speaker > 0), 0)
    unstable_table = table.assign(errors=table.errors + extra_errors)
    assert significance(unstable_table).delta[0] == significance(table).delta[0]
    assert compute_first_interval_width(unstable_table) > 2 * compute_first_interval_width(table)


def test_one_diverged_run_has_bounded_effect_on_other_speakers():
    table = simulate_example(SimulationDesign(prompt_count=60), speaker_count=8)
    diverged_table = table.copy()
    diverged_table.loc[(table.arm == "arm1") & (table.speaker == 7) & (table.seed == 0), "errors"] += 20
    assert compute_first_interval_width(diverged_table) < 1.4 * compute_first_interval_width(table)
