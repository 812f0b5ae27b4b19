"""Variance components, checked against the textbook analysis of variance."""

import numpy as np
import pytest

from dyssweep.analysis.stats.variance import VarianceComponentModel

RUN_COUNT = 4
PROMPTS_PER_RUN = 9
CELL_COUNT = RUN_COUNT * PROMPTS_PER_RUN


@pytest.mark.parametrize("design", ["crossed", "nested"])
def test_excess_matches_anova_run_variance(design):
    rng = np.random.default_rng(3)
    differences = rng.normal(size=(RUN_COUNT, PROMPTS_PER_RUN)) + rng.normal(size=(RUN_COUNT, 1))
    run_codes, prompt_codes = np.indices(differences.shape).reshape(2, -1)
    residuals = differences - differences.mean(axis=1, keepdims=True)
    if design == "crossed":
        residuals -= residuals.mean(axis=0)
        residual_df = (RUN_COUNT - 1) * (PROMPTS_PER_RUN - 1)
        captured_by_prompts = 0
    else:
        prompt_codes = np.arange(CELL_COUNT)
        residual_df = RUN_COUNT * (PROMPTS_PER_RUN - 1)
        captured_by_prompts = (1 - 1 / RUN_COUNT) / (CELL_COUNT - 1)
    residual_variance = (residuals**2).sum() / residual_df
    run_variance = differences.mean(axis=1).var(ddof=1) - residual_variance / PROMPTS_PER_RUN

    model = VarianceComponentModel(
        errors=np.array([np.zeros(CELL_COUNT), differences.ravel()]),
        words=np.ones(CELL_COUNT),
        run_codes=run_codes,
        prompt_codes=prompt_codes,
        is_trained=np.array([True, True]),
    )
    components = model.estimate_pair(arm_index=1, baseline_index=0).components
    assert components.excess == pytest.approx(run_variance * (1 / RUN_COUNT - captured_by_prompts))
