from pathlib import Path

import pytest
from support.plans import DEMO_CORPUS, load_arm, load_sweep_text

from dyssweep.config.loader import load_sweep
from dyssweep.errors import ConfigError


def test_scalars_are_converted_by_the_schema_not_by_yaml(tmp_path):
    sweep = load_sweep_text(
        tmp_path,
        "\ufeff" + DEMO_CORPUS + "speakers: [0001, no, 1e3, 1.10]\r\nlanguage: no\nseeds: [010]\n"
        "train: {learning_rate: 1e-3}\nsplit: {cross_validate: true}\nbaseline: off\narms:\n  off:\n  null: {}\n",
    )
    assert sweep.settings.name == "study"
    assert sweep.settings.speakers == ("0001", "no", "1e3", "1.10")
    assert (sweep.settings.language, sweep.settings.seeds) == ("no", (10,))
    assert sweep.settings.split.cross_validate is True
    assert [(arm.name, arm.recipe.train.learning_rate) for arm in sweep.arms] == [("off", 0.001), ("null", 0.001)]


def test_seed_count_is_rejected(tmp_path):
    with pytest.raises(ConfigError, match=r"seeds: list the seeds themselves, as in \[0, 1, 2\]"):
        load_sweep_text(tmp_path, DEMO_CORPUS + "seeds: 3")
    assert load_sweep_text(tmp_path, DEMO_CORPUS + "seeds: [3]").settings.seeds == (3,)


def test_placebo_differs_from_the_baseline_only_in_reroll(tmp_path):
    baseline, placebo = load_sweep_text(
        tmp_path, DEMO_CORPUS + "baseline: big\narms: {placebo: {}, big: {adapter: {rank: 32}}}"
    ).arms
    assert (placebo.name, placebo.recipe.adapter.rank, placebo.recipe.train.reroll) == ("placebo", 32, 1)
    assert placebo.recipe.model_copy(update={"train": baseline.recipe.train}) == baseline.recipe


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("arms: {baseline: {}, placebo: {adapter: {rank: 2}}}", "write 'placebo: {}'"),
        ("baseline: zero-shot\narms: {a: {}, placebo: {}}", "must name a trained arm"),
        ("baseline: placebo\narms: {a: {}, placebo: {}}", "must name a trained arm"),
    ],
)
def test_invalid_placebo_is_rejected(tmp_path, text, message):
    with pytest.raises(ConfigError, match=message):
        load_sweep_text(tmp_path, DEMO_CORPUS + text)


def test_arm_inherits_the_keys_that_it_does_not_override(tmp_path):
    baseline, larger = load_sweep_text(
        tmp_path,
        DEMO_CORPUS + "adapter: {alpha: 8}\naugment: [specaugment]\n"
        "arms: {baseline: {augment: []}, larger: {adapter: {rank: 32}}}",
    ).arms
    assert (larger.recipe.adapter.rank, larger.recipe.adapter.alpha) == (32, 8)
    assert larger.recipe.augment[0].settings.time_masks == 2
    assert larger.recipe.train == baseline.recipe.train
    assert baseline.recipe.augment == ()


def test_grids_expand_to_one_arm_for_each_point(tmp_path):
    arms = load_sweep_text(
        tmp_path,
        DEMO_CORPUS + "arms:\n  baseline:\n  speed:\n"
        "    augment: [{tempo: {rates: {grid: [[0.9, 1.1], [0.8]]}}}]\n    adapter: {rank: {grid: [4, 8]}}",
    ).arms[1:]
    assert [(arm.name, arm.recipe.augment[0].settings.rates, arm.recipe.adapter.rank) for arm in arms] == [
        ("speed[rates=0.9,1.1 rank=4]", (0.9, 1.1), 4),
        ("speed[rates=0.9,1.1 rank=8]", (0.9, 1.1), 8),
        ("speed[rates=0.8 rank=4]", (0.8,), 4),
        ("speed[rates=0.8 rank=8]", (0.8,), 8),
    ]


def test_override_changes_only_its_key_even_through_an_alias(tmp_path):
    sweep = load_sweep_text(
        tmp_path,
        DEMO_CORPUS + "arms:\n  baseline:\n  a: &slow {augment: [{tempo: {rates: [0.9]}}]}\n  b: *slow\n  c: {}",
        "train.steps=7",
        "speakers=0001",
        "arms.a.augment.0.tempo.rates=[0.8]",
        "arms.baseline.adapter.rank=2",
        "arms.c=null",
    )
    baseline, overridden, aliased = (arm.recipe for arm in sweep.arms)
    assert (baseline.train.steps, baseline.adapter.rank, sweep.settings.speakers) == (7, 2, ("0001",))
    assert overridden.augment[0].settings.rates == (0.8,)
    assert aliased.augment[0].settings.rates == (0.9,)


def test_paths_resolve_against_the_file_and_overrides_against_the_working_directory(tmp_path):
    (tmp_path / "tuned").mkdir()
    text = "corpus: {path: data/m.csv}\narms: {baseline: {}, other: {model: {grid: [tuned, openai/whisper-base]}}}"
    sweep = load_sweep_text(tmp_path, text)
    assert sweep.settings.corpus.path == tmp_path / "data/m.csv"
    assert [arm.recipe.model for arm in sweep.arms[1:]] == [str(tmp_path / "tuned"), "openai/whisper-base"]
    assert sweep.arms[1].name == "other[model=tuned]"
    assert load_sweep_text(tmp_path, text, "corpus.path=m.csv").settings.corpus.path == Path.cwd() / "m.csv"
    assert load_sweep_text(tmp_path, text, "corpus.path=~/m.csv").settings.corpus.path == Path.home() / "m.csv"


@pytest.mark.parametrize(
    ("top_level", "arm", "expected_rates"),
    [
        ("train: {learning_rate: 2e-3}\nwarm_start: true", "{adapter: {method: full}}", (5e-5, 5e-5)),
        (
            "warm_start: {train: {learning_rate: 2e-3}}",
            "{adapter: {method: full}, train: {learning_rate: 1e-4}}",
            (1e-4, 5e-5),
        ),
        ("adapter: {method: full}", "{warm_start: true}", (5e-5, 5e-5)),
        ("adapter: {method: full}\ntrain: {learning_rate: 1e-5}", "{warm_start: true}", (1e-5, 1e-5)),
        ("train: {learning_rate: 2e-3}", "{adapter: {method: dora}, warm_start: true}", (2e-3, 2e-3)),
    ],
)
def test_full_tuning_never_inherits_a_lora_learning_rate(tmp_path, top_level, arm, expected_rates):
    recipe = load_arm(tmp_path, arm, top_level).recipe
    assert (recipe.train.learning_rate, recipe.warm_start.train.learning_rate) == expected_rates


def test_lora_arm_under_top_level_full_tuning_inherits_the_lora_settings(tmp_path):
    actual = load_arm(tmp_path, "{adapter: {method: lora}}", "adapter: {method: full, rank: 4}").recipe
    assert actual == load_arm(tmp_path, "{}", "adapter: {rank: 4}").recipe


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed: [0]", r"seed: unknown key. Did you mean 'seeds'\?"),
        ("train: {step: 3}", r"train.step: unknown key. Did you mean 'steps'\?"),
        ("arms: {baseline: {augment: [{temp: {}}]}}", r"arms.baseline.augment.0.temp: .*'tempo'\?"),
        ("arms: {baseline: {augment: [{tempo: {rate: [1]}}]}}", r"augment.0.tempo.rate: .*'rates'\?"),
        ("arms: {baseline: {seeds: [1]}}", "arms.baseline.seeds: unknown key"),
        ("augment: [{tempo: {}, pitch: {}}]", "augment.0: each item names one augmentation"),
        ("augment: [{tempo: {rates: [0.2]}}]", "rates.0: should be greater than or equal to 0.5, not '0.2'"),
        ("augment: [{tempo: {range: 0.9}}]", "range: should be a list"),
        ("adapter: {targets: [qproj]}", r"adapter.targets.0: 'qproj' is not allowed. Did you mean 'q_proj'\?"),
        ("train: {steps: 2.5}", "train.steps: should be a valid integer"),
        ("train: {learning_rate: nan}", "train.learning_rate: should be a finite number"),
        ("train: {learning_rate: 0,001}", "train.001: unknown key"),
        ("train: 5", "train: should be keys and values"),
        ("train: {steps: {grid: [1, 2]}}", "train.steps: a grid makes arms"),
        ("arms: {baseline: {adapter: {rank: {grid: []}}}}", "arms.baseline.adapter.rank: a grid is a list"),
        ("arms: {baseline: {}, a: {adapter: {rank: {grid: [4, 4]}}}}", "two arms would be called"),
        ("arms: {base: {}}", r"baseline: there is no arm 'baseline'. Did you mean 'base'\?"),
        ("arms: {baseline: {}, zero-shot: {}}", "is the unadapted model"),
        ("arms: {baseline: {augment: null}}", r"arms.baseline.augment: this is empty.*\[\] for none"),
        ("seeds: [1, 1]", "seeds: 1 is listed twice"),
        ("speakers: []", "speakers: the list is empty"),
        ("name: ../up", "name: it names the sweep directory"),
        ("tracking: {uri: 'http://me:secret@host'}", "MLFLOW_TRACKING_USERNAME"),
        ("seeds: [0]\nseeds: [1]", "line 3: 'seeds' is given twice"),
        ("train:\n\tsteps: 3", "line 3: .*spaces rather than tabs"),
        ('name: "C:\\data"', "line 2: .*a backslash starts an escape sequence"),
        ('name: "C:\\Users"', "line 2: .*a backslash starts an escape sequence"),
        ("arms: {baseline: {grid: [1, 2]}}", "arms.baseline: .*should be keys and values"),
        ("arms: {baseline: 5}", "arms.baseline: should be keys and values"),
        ("arms: &a {baseline: *a}", "not a usable YAML document"),
    ],
)
def test_errors_name_the_file_the_key_and_the_fix(tmp_path, text, message):
    with pytest.raises(ConfigError, match=f"study.yaml.*{message}"):
        load_sweep_text(tmp_path, DEMO_CORPUS + text)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.steps", "write key=value"),
        ("trian.steps=3", r"Did you mean 'train'\?"),
        ("arms.baselin.train.steps=3", r"Did you mean 'baseline'\?"),
        ("seeds.4=1", "not a zero-based index"),
        ("corpus.kind.x=1", "single value"),
        ("arms.nothing=null", "no 'nothing' there to remove"),
    ],
)
def test_invalid_override_is_rejected(tmp_path, override, message):
    with pytest.raises(ConfigError, match=message):
        load_sweep_text(tmp_path, DEMO_CORPUS + "seeds: [0]\narms: {baseline: {}}", override)


@pytest.mark.parametrize("text", ["", "just words", "[1, 2]"])
def test_document_that_is_not_a_mapping_is_rejected(tmp_path, text):
    with pytest.raises(ConfigError, match="is not a sweep file"):
        load_sweep_text(tmp_path, text)


@pytest.mark.parametrize("path", sorted(Path(__file__).parents[2].glob("sweeps/*.yaml")), ids=lambda path: path.name)
def test_example_sweeps_are_valid(path):
    assert len(load_sweep(path).arms) > 1
