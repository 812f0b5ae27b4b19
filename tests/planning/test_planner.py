import json
import shutil
from collections import Counter
from pathlib import Path

import pytest
from support.builders import TINY_MODEL, load_demo_utterances, replace_in_file, write_sweep
from support.corpora import write_synthetic_torgo
from support.plans import plan_sweep

import dyssweep
from dyssweep.errors import DyssweepError, ModelError, OutputExistsError
from dyssweep.hub import load_model_info

EXAMPLE_SWEEPS = Path(__file__).parents[2] / "sweeps"


@pytest.fixture(scope="module")
def sweep_file(tmp_path_factory):
    """A sweep that the tests share, and must not modify."""
    return write_sweep(tmp_path_factory.mktemp("planner"))


@pytest.fixture(scope="module")
def original_keys(sweep_file):
    return compute_keys(sweep_file)


def compute_keys(sweep_file, *overrides):
    """Return the trial keys, by the trials' labels."""
    return {str(trial): trial.key for trial in plan_sweep(sweep_file, *overrides).manifest.trials}


def list_new_trials(previous_keys, keys):
    return sorted(label for label, key in keys.items() if key not in previous_keys.values())


def test_seeds_rotate_through_folds_and_zero_shot_scores_each_recording_once(sweep_file):
    plan = plan_sweep(sweep_file, "seeds=[0, 4, 3]")
    trials = [trial for trial in plan.manifest.trials if trial.speaker == "0007"]
    assert {(trial.seed, trial.fold) for trial in trials if trial.arm == "varied"} == {(0, 0), (4, 1), (3, 0)}

    def list_tested_ids(arm):
        splits = [plan.trials[trial.key].split for trial in trials if trial.arm == arm]
        return [recording.id for split in splits for recording in split.test]

    assert sorted(list_tested_ids("zero-shot")) == sorted(set(list_tested_ids("baseline")))
    assert not plan.store.path.exists()


def test_cross_validation_tests_every_recording_with_every_seed(sweep_file):
    plan = plan_sweep(sweep_file, "seeds=[0, 1]", "split.cross_validate=true")
    splits = [plan.trials[trial.key].split for trial in plan.manifest.trials if trial.arm == "baseline"]
    test_counts = Counter(recording.id for split in splits for recording in split.test)
    assert list(test_counts.values()) == [2] * 12
    for split in splits:
        test_prompts = {recording.prompt for recording in split.test}
        assert test_prompts.isdisjoint(recording.prompt for recording in split.train)


@pytest.mark.parametrize(
    ("override", "expected"),
    [
        ("seeds=[3, 0]", ["ann baseline seed 3 fold 0", "ann varied seed 3 fold 0"]),
        ("arms.large.adapter.rank=32", ["ann large seed 0 fold 0"]),
    ],
)
def test_adding_a_seed_or_an_arm_adds_only_its_trials(sweep_file, original_keys, override, expected):
    assert list_new_trials(original_keys, compute_keys(sweep_file, "speakers=ann", override)) == expected


@pytest.mark.parametrize(
    "override",
    [
        "adapter.rank=8",
        "adapter.alpha=8",
        "adapter.dropout=0.1",
        "adapter.targets=[fc1]",
        "train.steps=5",
        "train.batch_size=3",
        "train.learning_rate=1e-4",
        "train.warmup_fraction=0",
        "train.weight_decay=0.1",
        "train.precision=fp32",
        "train.window=full",
        "split.enrolment=3",
    ],
)
def test_recipe_change_invalidates_only_the_trained_trials(sweep_file, original_keys, override):
    trained = sorted(label for label in original_keys if "zero-shot" not in label)
    assert list_new_trials(original_keys, compute_keys(sweep_file, override)) == trained


@pytest.mark.parametrize(
    "override", ["language=de", "scoring.normalizer=whisper", "scoring.tokens_per_second=9", "split.folds=2"]
)
def test_scoring_or_split_change_invalidates_every_trial(sweep_file, original_keys, override):
    assert len(list_new_trials(original_keys, compute_keys(sweep_file, override))) == 6


@pytest.mark.parametrize("subset", ["train", "test"])
@pytest.mark.parametrize("edit", ["audio", "text"])
def test_editing_a_recording_invalidates_the_trials_that_use_it(tmp_path, original_keys, subset, edit):
    sweep_file = write_sweep(tmp_path)
    [split] = plan_sweep(sweep_file, "speakers=ann").splits
    recording = getattr(split, subset)[0]
    if edit == "audio":
        shutil.copy(load_demo_utterances("synthetic-mild", 1)[0].path, recording.source.path)
    else:
        replace_in_file(tmp_path / "corpus/manifest.csv", recording.text, recording.text.upper())
    expected = ["ann baseline seed 0 fold 0", "ann varied seed 0 fold 0"]
    if subset == "test":
        expected.append("ann zero-shot fold 0")
    assert list_new_trials(original_keys, compute_keys(sweep_file)) == expected


def test_keys_ignore_paths_row_order_arm_names_and_equivalent_settings(sweep_file, original_keys, tmp_path):
    directory = shutil.copytree(sweep_file.parent, tmp_path / "moved")
    manifest_path = directory / "corpus/manifest.csv"
    header, *rows = manifest_path.read_text().splitlines()
    manifest_path.write_text("\n".join([header, *reversed(rows)]))
    replace_in_file(directory / "sweep.yaml", "varied:", "renamed:")
    overrides = ["adapter.targets=[v_proj, q_proj]", "adapter.alpha=32.0", "resources.max_concurrent=1", "arms.copy={}"]
    assert list_new_trials(original_keys, compute_keys(directory / "sweep.yaml", *overrides)) == []


def test_local_model_is_identified_by_its_contents(sweep_file, tmp_path, monkeypatch):
    monkeypatch.setattr("dyssweep.planning.planner.validate_model_loads", lambda model: None)
    directory = tmp_path / "model"
    directory.mkdir()
    (directory / "config.json").write_text(json.dumps(load_model_info(TINY_MODEL).config))
    (directory / "generation_config.json").write_text('{"no_timestamps_token_id": 0, "is_multilingual": false}')
    for filename in ("model.safetensors", "tokenizer.json"):
        (directory / filename).write_text("planning only hashes this file")
    keys = compute_keys(sweep_file, f"model={directory}")

    directory = directory.rename(tmp_path / "moved")
    assert list_new_trials(keys, compute_keys(sweep_file, f"model={directory}")) == []
    assert "ann zero-shot[model=moved] fold 0" in compute_keys(sweep_file, f"arms.varied.model={directory}")

    (directory / "model.safetensors").write_text("planning only hashes this filE")
    assert len(list_new_trials(keys, compute_keys(sweep_file, f"model={directory}"))) == 6

    (directory / "tokenizer.json").unlink()
    with pytest.raises(ModelError, match=r"has no vocab\.json"):
        plan_sweep(sweep_file, f"model={directory}")


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("speakers=[Anne]", r"speakers: 'Anne' is not in .*manifest.csv. Did you mean 'ann'\?"),
        ("speakers=[7]", r"Did you mean '0007'\?"),
        ("resources.cpus=9999", r"resources.cpus: .*The nearest valid choice is \d+"),
        ("split.folds=7", "split: 0007 has 6 prompts, and 7 folds.*\n.*ann has 6 prompts"),
        ("language=english", r"language: .*Did you mean 'en'\?"),
        ("train.precision=fp16", "fp16 needs a GPU"),
        ("model=./missing", "model: Cannot read .*missing"),
        ("cluster=missing.yaml", "there is no file .*missing.yaml. Check the path, or add `local`"),
    ],
)
def test_errors_name_the_sweep_file_and_the_key(sweep_file, override, message):
    with pytest.raises(DyssweepError, match=f"sweep.yaml: .*{message}"):
        plan_sweep(sweep_file, override)


def test_directory_with_foreign_files_is_rejected(sweep_file, tmp_path):
    (tmp_path / "results.csv").write_text("a user's table")
    with pytest.raises(OutputExistsError, match="would be overwritten"):
        dyssweep.plan(sweep_file, out=tmp_path)


def test_directory_of_another_sweep_is_rejected(sweep_file, tmp_path):
    plan = dyssweep.plan(sweep_file, out=tmp_path)
    plan.store.save_manifest(plan.manifest)
    with pytest.raises(OutputExistsError, match="holds the sweep 'small', not 'large'"):
        dyssweep.plan(sweep_file, out=tmp_path, overrides=["name=large"])


def test_augmentation_parameters_accept_grids(sweep_file):
    noise = "{noise: {range: {grid: [[5, 9], [10, 20]]}, color: {grid: [pink, white]}}}"
    gain = "{Gain: {p: {grid: [0.5, 1]}}}"
    arms = plan_sweep(sweep_file, f"arms.varied={{augment: [{noise}, {gain}]}}").manifest.arms
    assert len(arms) == 2 + 8
    assert arms["varied[range=5,9 color=pink p=0.5]"]["augment"] == [
        {"noise": {"probability": 1, "range": [5, 9], "color": "pink"}},
        {"Gain": {"probability": 0.5}},
    ]


def test_example_sweeps_plan_on_the_torgo_layout(tmp_path):
    overrides = [f"corpus.path={write_synthetic_torgo(tmp_path / 'torgo', 20)}", f"model={TINY_MODEL}"]
    out = tmp_path / "out"
    plan = dyssweep.plan(EXAMPLE_SWEEPS / "aug.yaml", out=out, overrides=[*overrides, "split.enrolment=12"])
    assert sum(trial.seed is not None for trial in plan.manifest.trials) == 48
    assert {len(split.train) for split in plan.splits} == {12}
    assert plan.manifest.severities["F01"] == "severe"

    plan = dyssweep.plan(EXAMPLE_SWEEPS / "methods.yaml", out=out, overrides=[*overrides, "speakers=F01"])
    assert len({trial.key for trial in plan.manifest.trials if trial.seed == 0}) == 17
    expected_texts = {utterance.text for utterance in load_demo_utterances("synthetic-mild", 20)}
    assert {recording.text for recording in plan.speakers[0].recordings} == expected_texts
