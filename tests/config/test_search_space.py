import pytest
from support.plans import DEMO_CORPUS, load_arm, load_sweep_text

from dyssweep.config.loader import load_augmentation_steps
from dyssweep.errors import ConfigError


def test_described_recipe_has_ranges_as_text(tmp_path):
    arm_text = """
      train: {learning_rate: {loguniform: [1e-4, 3e-3]}}
      adapter: {targets: [{choice: [attention, mlp]}]}
      augment: [specaugment, {AddGaussianNoise: {p: {uniform: [0.1, 1]}, max_amplitude: 0.1}}]
      warm_start: {choice: [false, {speakers: [0007]}]}"""
    arm = load_arm(tmp_path, arm_text)
    described = arm.space.describe_recipe()
    assert described["train"]["learning_rate"] == "loguniform(0.0001, 0.003)"
    assert described["adapter"]["targets"] == ["choice(attention, mlp)"]
    assert described["adapter"]["alpha"] == 32
    assert described["augment"] == [
        {"specaugment": {}},
        {"AddGaussianNoise": {"p": "uniform(0.1, 1)", "max_amplitude": 0.1}},
    ]
    assert arm.recipe.warm_start.speakers == ("0007",)


def test_grid_beside_a_range_makes_one_search_for_each_point(tmp_path):
    text = """search: {candidates: 5}
arms: {baseline: {}, a: {adapter: {rank: {grid: [4, 8]}, dropout: {uniform: [0, 0.2]}}}}"""
    sweep = load_sweep_text(tmp_path, DEMO_CORPUS + text)
    searches = [(arm.name, arm.recipe.adapter.rank, arm.search.candidates) for arm in sweep.arms if arm.space]
    assert searches == [("a[rank=4]", 4, 5), ("a[rank=8]", 8, 5)]


@pytest.mark.parametrize(
    ("arm", "message"),
    [
        ("{train: {learning_rate: {loguniform: [0, 1e-3]}}}", "learning_rate: loguniform needs both bounds above 0"),
        ("{train: {learning_rate: {uniform: [1e-3, 1e-4]}}}", "a number and then a higher one"),
        ("{train: {learning_rate: {uniform: [nan, inf]}}}", "a number and then a higher one"),
        ("{train: {learning_rate: {uniform: 3}}}", "a number and then a higher one"),
        ("{train: {learning_rate: {uniform: [1, 2], int: [1, 2]}}}", "no other key"),
        ("{train: {learning_rat: {uniform: [1, 2]}}}", "Did you mean 'learning_rate'"),
        ("{train: {steps: {int: [1.5, 3]}}}", "an integer and then"),
        ("{train: {steps: {uniform: [10, 200]}}}", "arms.a.train.steps: it takes integers"),
        ("{adapter: {rank: {int: [4, 4096]}}}", "arms.a.adapter.rank: should be less than or equal to 1024"),
        ("{adapter: {part: {choice: [both, middle]}}}", "'middle' is not allowed"),
        ("{adapter: {rank: {choice: []}}}", "each once"),
        ("{adapter: {rank: {choice: [4, 4.0]}}}", "each once"),
        ("{adapter: {choice: [{rank: {int: [1, 4]}}]}}", "cannot hold another range"),
        ("{model: {choice: [a, b]}}", "arms.a.model: only the values under"),
        ("{split: {enrolment: {int: [4, 8]}}}", "Use {grid"),
        ("{choice: [{}, {}]}", "each once"),
        ("{warm_start: {speakers: {choice: [[a], [b]]}}}", "cannot be searched"),
        ("{search: {candidates: 5}}", "no range to search"),
        ("{split: {folds: 3}}", "an arm can set only 'enrolment'"),
        ("{enrolment: 4}", "It belongs under 'split'"),
        ("{split: {enrollment: 4}}", "Did you mean 'enrolment'"),
        ("{warm_start: {steps: 4}}", "It belongs under 'train'"),
        ("{train: {steps: {randint: [1, 4]}}}", "the kinds of range are uniform, loguniform, int, choice"),
        ("{warm_start: maybe}", "write true, false, or its keys"),
    ],
)
def test_invalid_arm_is_rejected_on_load(tmp_path, arm, message):
    with pytest.raises(ConfigError) as exception_info:
        load_arm(tmp_path, arm)
    assert message in str(exception_info.value)


def test_range_outside_an_arm_is_rejected(tmp_path):
    with pytest.raises(ConfigError, match=r"train\.steps: a range makes a search"):
        load_arm(tmp_path, "{}", "train: {steps: {int: [1, 4]}}")
    with pytest.raises(ConfigError, match="a range makes a search"):
        load_augmentation_steps("{tempo: {rates: {uniform: [0.8, 0.9]}}}")
