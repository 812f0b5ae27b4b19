"""A trial whose files are missing, truncated or altered is detected, never exported, and rerun."""

import os
import shutil
from pathlib import Path

import pytest
from support.builders import write_sweep
from support.fake_executor import FakeExecutor
from support.plans import plan_sweep, use_fast_io

import dyssweep
from dyssweep.cli.summaries import format_status
from dyssweep.errors import DamagedFileError, StorageError
from dyssweep.storage.sweep_store import SweepStore

FORMAT_1_SWEEP = Path(__file__).parents[1] / "golden/stored/format-1/sweep"
WEIGHTS = "adapter/adapter_model.safetensors"
TRIAL_FILES = [WEIGHTS, "adapter/adapter_config.json", "adapter/dyssweep.json", "result.json"]


def truncate(fraction):
    return lambda path: os.truncate(path, int(fraction * path.stat().st_size))


def zero_last_bytes(path):
    """Keep the size, as an interrupted copy into a preallocated file does."""
    path.write_bytes(path.read_bytes()[:-4] + bytes(4))
    later = path.stat().st_mtime + 1
    os.utime(path, (later, later))


DAMAGES = {"deleted": Path.unlink, "empty": truncate(0), "half": truncate(0.5), "almost": truncate(0.999)}


@pytest.fixture(scope="module")
def finished_directory(tmp_path_factory, tiny_model_directory):
    directory = tmp_path_factory.mktemp("integrity")
    with use_fast_io():
        FakeExecutor(lambda spec: 0.5).launch(plan_sweep(write_sweep(directory, speakers=["ann"])))
    return directory


@pytest.fixture
def plan(finished_directory, tmp_path):
    shutil.copytree(finished_directory / "out", tmp_path / "out")
    with use_fast_io():
        yield dyssweep.plan(finished_directory / "sweep.yaml", out=tmp_path / "out")


def get_baseline_trial(store):
    return next(trial for trial in store.load_manifest().trials if trial.arm == "baseline")


@pytest.mark.parametrize(
    ("name", "damage"),
    [*((name, damage) for name in TRIAL_FILES for damage in DAMAGES.values()), (WEIGHTS, zero_last_bytes)],
)
def test_damaged_trial_is_named_refused_and_rerun_alone(plan, tmp_path, name, damage):
    trial = get_baseline_trial(plan.store)
    assert not plan.load_resume_state().pending
    path = plan.store.get_trial_directory(trial.key) / name
    damage(path)

    assert f"{trial} is damaged: {path} is " in format_status(plan.store)
    with pytest.raises(DamagedFileError, match=path.name):
        dyssweep.export(plan.store.path, speaker="ann", arm="baseline", to=tmp_path / "export")
    assert not (tmp_path / "export").exists()
    assert ("baseline" in set(dyssweep.results(plan.store.path)["arm"])) == (name != "result.json")

    assert [spec.key for spec in FakeExecutor(lambda spec: 0.5).launch(plan).executed_specs] == [trial.key]
    assert plan.store.get_trial_status(trial.key) == "done"


def test_export_hashes_weights_whatever_their_modification_time(plan, tmp_path):
    path = plan.store.get_trial_directory(get_baseline_trial(plan.store).key) / WEIGHTS
    zero_last_bytes(path)
    os.utime(path, (0, 0))
    with pytest.raises(DamagedFileError, match="truncated or altered"):
        dyssweep.export(plan.store.path, speaker="ann", arm="baseline", to=tmp_path / "export")


def test_result_of_a_later_format_is_not_treated_as_damaged(plan):
    path = plan.store.get_trial_directory(get_baseline_trial(plan.store).key) / "result.json"
    path.write_text(path.read_text().replace('"format":1', '"format":2'))
    with pytest.raises(StorageError, match="Upgrade dyssweep"):
        plan.load_resume_state()


@pytest.mark.parametrize("damage", DAMAGES.values(), ids=DAMAGES)
def test_damage_is_detected_in_format_1_which_has_no_digests(tmp_path, damage):
    store = SweepStore(shutil.copytree(FORMAT_1_SWEEP, tmp_path / "sweep"))
    assert {store.get_trial_status(key) for key in store.list_trial_keys()} == {"done"}
    key = get_baseline_trial(store).key
    damage(store.get_trial_directory(key) / WEIGHTS)
    assert [key for key in store.list_trial_keys() if store.get_trial_status(key) == "damaged"] == [key]
