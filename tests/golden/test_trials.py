"""Trial keys, splits and losses. This is the only golden test file that uses internal names."""

import csv
import json
import shutil
from pathlib import Path
from unittest.mock import patch

import pytest

import dyssweep
from dyssweep.training.worker import Worker

INPUTS = Path(__file__).parent / "inputs"
DEMO_DIRECTORY = Path(dyssweep.__file__).parent / "corpus" / "demo"
STUB_CHECKPOINT_FILES = {
    "config.json": {
        "model_type": "whisper",
        "d_model": 16,
        "vocab_size": 300,
        "num_mel_bins": 80,
        **{f"{part}_layers": 1 for part in ("encoder", "decoder")},
        **{f"{part}_ffn_dim": 32 for part in ("encoder", "decoder")},
        **{f"{part}_attention_heads": 1 for part in ("encoder", "decoder")},
    },
    "generation_config.json": {"no_timestamps_token_id": 1, "is_multilingual": False},
    "tokenizer.json": {},
    "model.safetensors": {},
}


@pytest.fixture(scope="module")
def input_directory(tmp_path_factory):
    """Copy the sweep files, and add the extra audio, noise and local checkpoint that they name."""
    directory = shutil.copytree(INPUTS, tmp_path_factory.mktemp("golden") / "inputs")
    for name in ("extra", "noises", "checkpoint"):
        (directory / name).mkdir()
    with (directory / "extra" / "manifest.csv").open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["audio", "speaker", "text"])
        for name, text in {"001.ogg": "an unrelated sentence", "004.ogg": "some other words"}.items():
            shutil.copy(DEMO_DIRECTORY / "synthetic-control" / name, directory / "extra")
            writer.writerow([name, "synthetic-voice", text])
    shutil.copy(DEMO_DIRECTORY / "synthetic-control" / "007.ogg", directory / "noises")
    for name, content in STUB_CHECKPOINT_FILES.items():
        (directory / "checkpoint" / name).write_text(json.dumps(content))
    return directory


def plan_sweep(sweep_path, *overrides):
    with patch("dyssweep.planning.planner.validate_model_loads"):  # the stub checkpoint's bytes are in the golden keys
        return dyssweep.plan(sweep_path, out=sweep_path.parent / "out", overrides=overrides)


def plan_baseline(directory, *overrides):
    sweep_path = directory / "baseline.yaml"
    sweep_path.write_text(
        "corpus: {kind: demo}\nspeakers: [synthetic-severe]\nseeds: [0]\nmodel: openai/whisper-tiny\n"
        "resources: {gpus: 0, max_concurrent: 1}\n"
    )
    return plan_sweep(sweep_path, *overrides)


def list_trial_keys(plan):
    return {f"{trial.arm} seed={trial.seed} fold={trial.fold}": trial.key for trial in plan.manifest.trials}


def format_recordings(recordings):
    return " ".join(Path(recording.id).stem for recording in recordings)


def test_trial_keys_of_each_recipe(input_directory, assert_golden):
    plan = plan_sweep(input_directory / "recipes.yaml")
    values_by_arm = {
        "search": {
            "train.learning_rate": 0.001,
            "train.steps": 60,
            "adapter.part": "encoder",
            "augment.0.tempo.rates": 0.9,
        },
        "shared-search": {"adapter.rank": 4},
    }
    studies = {}
    for study in plan.studies:
        values = values_by_arm[study.record.arm]
        studies[study.record.arm] = {
            "study": study.record.key,
            "development": [spec.key for spec in study.build_development_trials(values)],
            "test": [spec.key for spec in study.build_test_trials(values)],
        }
    warm_starts = sorted(spec.warm_start.key for spec in plan.trials.values() if spec.warm_start)
    assert_golden("trial_keys", {"trials": list_trial_keys(plan), "warm_starts": warm_starts, "studies": studies})


def test_trial_keys_of_each_sweep_setting(input_directory, assert_golden):
    overrides = ["seeds=[0, 7]", "language=de", "scoring.normalizer=whisper", "scoring.tokens_per_second=12"]
    keys = {override: list_trial_keys(plan_baseline(input_directory, override)) for override in overrides}
    assert_golden("trial_keys_by_setting", keys)


def test_splits(input_directory, assert_golden):
    splits = {}
    for settings in (
        "{folds: 5}",
        "{folds: 3, cross_validate: true}",
        "{folds: 5, enrolment: 8}",
        "{folds: 5, development: 0.2}",
        "{by: recording, folds: 4, development: 0.1, enrolment: 12}",
    ):
        plan = plan_baseline(input_directory, "seeds=[0, 1]", f"split={settings}")
        splits[settings] = {}
        for trial in plan.manifest.trials:
            if trial.arm == "baseline":
                split = plan.trials[trial.key].split
                splits[settings][f"seed={trial.seed} fold={trial.fold}"] = {
                    "train": format_recordings(split.train),
                    "test": format_recordings(split.test),
                    "development": format_recordings(split.development),
                }
    assert_golden("splits", splits)


def test_losses(input_directory, assert_golden):
    plan = plan_sweep(input_directory / "losses.yaml")
    checkpoint = next(iter(plan.trials.values())).checkpoint
    worker = Worker(checkpoint.download(), "cpu")
    losses = {}
    for trial in plan.manifest.trials:
        if trial.arm == "zero-shot":
            continue
        spec = plan.trials[trial.key]
        recordings = (*spec.speaker_recordings, *spec.extra_recordings)
        audio = {recording.digest: recording.read_bytes() for recording in recordings}
        [(_, files)] = worker.run([spec], audio)
        losses[trial.arm] = json.loads(files["result.json"])["losses"]
    # Other CPUs round differently. A different random draw changes a loss by far more than this.
    assert_golden("losses", losses, tolerance=1e-3)
