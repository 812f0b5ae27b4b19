"""Finding the parameters that a sweep varies."""

from support.fake_results import RECIPE
from support.report_sweeps import WARM_START_OVERRIDES

from dyssweep.config.loader import load_sweep
from dyssweep.report.recipes import find_swept_parameters

GRID_SWEEP = """
corpus: {kind: demo}
arms:
  baseline: {}
  placebo: {}
  g: {adapter: {rank: {grid: [64, 4]}}, train: {steps: {grid: [200, 50]}}}
  t: {augment: [{tempo: {rates: {grid: [[0.9, 1.1], [0.8]]}}}]}
"""


def test_series_contains_the_arms_that_differ_in_one_parameter(tmp_path):
    sweep_path = tmp_path / "sweep.yaml"
    sweep_path.write_text(GRID_SWEEP)
    recipes = {arm.name: arm.recipe.model_dump(mode="json") for arm in load_sweep(sweep_path).arms}

    parameters = {parameter["name"]: parameter for parameter in find_swept_parameters(recipes)}
    assert list(parameters) == ["adapter.rank", "train.steps", "augment.tempo.rates"]
    assert parameters["adapter.rank"]["series"] == [
        {
            "label": "train.steps=200",
            "points": [(4, "g[rank=4 steps=200]"), (16, "baseline"), (64, "g[rank=64 steps=200]")],
        },
        {"label": "train.steps=50", "points": [(4, "g[rank=4 steps=50]"), (64, "g[rank=64 steps=50]")]},
    ]
    assert not parameters["augment.tempo.rates"]["is_numeric"]


def test_parameter_that_is_confounded_with_a_warm_start_has_no_series():
    warm_recipe = RECIPE | WARM_START_OVERRIDES | {"adapter": RECIPE["adapter"] | {"rank": 4}}
    assert find_swept_parameters({"baseline": RECIPE, "warm": warm_recipe}) == []
