"""One real launch with a study, a warm start and an enrolment limit, and exporting its winner."""

import json
from types import SimpleNamespace

import pytest
from safetensors.torch import load_file
from support.builders import TINY_MODEL, write_sweep
from support.commands import SWEEP_DIRECTORY, get_result_mtimes, invoke_cli, load_mlflow_runs
from transformers import pipeline

import dyssweep
from dyssweep import DyssweepError
from dyssweep.audio.io import load_audio
from dyssweep.storage.sweep_store import SweepStore

ARMS = {
    "baseline": {"split": {"enrolment": 1}},
    "best": {
        "search": {"candidates": 3},
        "warm_start": True,
        "train": {"steps": 1, "learning_rate": {"choice": [1e-9, 1e30, 2e-9]}},
    },
}


@pytest.fixture(scope="module")
def study_run(tmp_path_factory, tiny_model_directory):
    directory = tmp_path_factory.mktemp("study")
    write_sweep(directory, speakers=["ann"], arms=ARMS)
    process = invoke_cli(directory, "launch", "sweep.yaml")
    return SimpleNamespace(directory=directory, process=process, store=SweepStore(directory / SWEEP_DIRECTORY))


def test_diverging_candidate_is_eliminated_without_failing_the_launch(study_run):
    [study] = study_run.store.load_manifest().searches
    candidates = study_run.store.load_candidates(study)
    states = {float(candidate.values["train.learning_rate"]): candidate.state for candidate in candidates}
    assert states == {1e-9: "scored", 2e-9: "scored", 1e30: "failed"}
    assert "[7/7]" in study_run.process.stderr
    assert set(dyssweep.results(study_run.store.path)["arm"]) == {"zero-shot", "baseline", "best"}
    assert f"Candidate {study.choice.number} won." in invoke_cli(study_run.directory, "status").stdout
    _, _, children = load_mlflow_runs(study_run.directory)
    assert children["ann best seed 0 fold 0"].data.params["train.learning_rate"] in ("1e-09", "2e-09")


def test_winner_is_trained_from_its_warm_start(study_run):
    store = study_run.store
    trials = store.load_manifest().trials
    [winner_key] = [trial.key for trial in trials if trial.arm == "best"]
    adapter_keys = {path.parent.name for path in store.path.glob("trials/*/adapter")}
    [warm_start_key] = adapter_keys - {trial.key for trial in trials}
    initial_weights = load_file(store.get_adapter_directory(warm_start_key) / "adapter_model.safetensors")
    final_weights = load_file(store.get_adapter_directory(winner_key) / "adapter_model.safetensors")
    for name, initial in initial_weights.items():
        assert initial.abs().max() > 1e-3
        assert (initial - final_weights[name]).abs().max() < 1e-7


def test_completed_study_runs_nothing_again(study_run, no_child_processes):
    original_mtimes = get_result_mtimes(study_run.directory)
    assert "nothing to run" in invoke_cli(study_run.directory, "launch", "sweep.yaml").stderr
    assert get_result_mtimes(study_run.directory) == original_mtimes


def test_winning_recipe_is_retrained_on_all_recordings_and_merged(study_run, tmp_path):
    sweep_directory = study_run.store.path
    model_directory = dyssweep.export(
        sweep_directory, speaker="ann", arm="best", to=tmp_path / "model", retrain=True, merge=True
    )
    model_card = (model_directory / "README.md").read_text()
    wer = dyssweep.Analysis(dyssweep.results(sweep_directory)).rates().query("arm == 'best'")["wer"].iloc[0]
    assert f"| best | {100 * wer:.1f} |" in model_card
    assert f"base_model: {TINY_MODEL}" in model_card
    assert "all the speaker's 6 usable recordings" in model_card
    assert "warm_start:" in model_card
    assert "have not been tested" in model_card
    assert " ann" not in model_card
    for path in model_directory.glob("*.json"):
        assert str(tmp_path.parents[1]) not in path.read_text()
    assert json.loads((model_directory / "config.json").read_text())["model_type"] == "whisper"

    audio_path = next((study_run.directory / "corpus/ann").iterdir())
    recognizer = pipeline("automatic-speech-recognition", model_directory, device="cpu")
    expected = recognizer(load_audio(audio_path), generate_kwargs={"num_beams": 1})["text"].strip()
    assert dyssweep.transcribe(model_directory, [audio_path]) == [expected]


def test_retraining_rejects_a_fold_and_an_arm_without_results(study_run, tmp_path):
    options = {"speaker": "ann", "arm": "best", "to": tmp_path / "adapter", "retrain": True}
    with pytest.raises(DyssweepError, match="Omit `fold`"):
        dyssweep.export(study_run.store.path, fold=0, **options)
    plan = dyssweep.plan(study_run.directory / "sweep.yaml", out=tmp_path / "unfinished")
    plan.store.save_manifest(plan.manifest)
    with pytest.raises(DyssweepError, match="lacks 1 intact result"):
        dyssweep.export(plan.store.path, **options)
    assert not (tmp_path / "adapter").exists()
