"""The sample sizes that the power analysis advises."""

import numpy as np
import pandas as pd
from support.simulation import SimulationDesign, simulate_sweep

from dyssweep import Analysis


def analyze_pilot(**design_fields):
    return Analysis(simulate_sweep(SimulationDesign(**design_fields), gain=0, rng=np.random.default_rng(0)))


def test_current_design_suffices_for_detectable_effect_and_smaller_effects_need_more():
    analysis = analyze_pilot()
    detectable = analysis.comparisons().detectable[0]
    current, half, quarter = (analysis.advice(detectable * fraction).iloc[0] for fraction in (1.001, 0.5, 0.25))
    assert current[["prompts_needed", "seeds_needed", "joint_prompts", "joint_seeds"]].tolist() == [20, 3, 20, 3]
    assert 20 < half.joint_prompts < quarter.joint_prompts


def test_prompts_alone_are_not_advised_when_run_variance_dominates():
    advice = analyze_pilot(prompt_count=100, run_sd=0.3).advice(0.15)
    assert advice.prompts_needed.isna().all()
    assert advice.seeds_needed.notna().mean() > 0.5


def test_single_run_is_advised_only_plans_with_more_seeds():
    advice = analyze_pilot(seed_count=1).advice(0.15)
    assert (advice.detectable == np.inf).all()
    assert advice.prompts_needed.isna().all()
    assert (advice.joint_seeds >= 2).all()


def test_fixed_systems_are_advised_only_more_prompts():
    table = simulate_sweep(SimulationDesign(seed_count=1), gain=0, rng=np.random.default_rng(0))
    advice = Analysis(table.drop(columns="seed")).advice(0.1)
    assert (advice.prompts_needed > 20).all()
    assert advice.joint_prompts.equals(advice.prompts_needed)
    assert advice.seeds_needed.isna().all()


def test_no_plan_exceeds_a_thousand_prompts_or_twenty_seeds():
    analysis = analyze_pilot(split="rotating", seed_count=2)
    advice = pd.concat(analysis.advice(difference, rotating_folds=5) for difference in (0.01, 0.03, 0.05))
    assert advice[["prompts_needed", "joint_prompts"]].max(axis=None) <= 1000
    assert advice[["seeds_needed", "joint_seeds"]].max(axis=None) <= 20


def test_advice_includes_prompts_of_additional_rotating_folds():
    advice = analyze_pilot(split="rotating", fold_count=10).advice(0.1, rotating_folds=10)
    assert (advice.joint_prompts >= 20 * advice.joint_seeds.clip(upper=10)).all()


def test_detectable_effect_is_infinite_below_minimum_prompt_count():
    row = analyze_pilot(prompt_count=4).advice(0.5).iloc[0]
    assert row.detectable == np.inf
    assert pd.isna(row.seeds_needed)
    assert row.joint_prompts >= 6
