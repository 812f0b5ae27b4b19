import pickle

import numpy as np
import pytest
import soundfile
from support.builders import write_sweep

import dyssweep


@pytest.fixture(scope="module")
def spec(tmp_path_factory, tiny_model_directory):
    """A trial with a warm start and an augmentation that reads files."""
    directory = tmp_path_factory.mktemp("spec")
    (directory / "noises").mkdir()
    soundfile.write(directory / "noises/hum.wav", np.random.default_rng(0).normal(0, 0.1, 16_000), 16_000)
    arm = {"warm_start": True, "augment": [{"AddBackgroundNoise": {"sounds_path": "noises"}}]}
    plan = dyssweep.plan(write_sweep(directory, speakers=["ann"], arms={"baseline": arm}), out=directory / "out")
    [spec] = [spec for spec in plan.trials.values() if spec.training]
    return spec


def test_dropping_cohort_recordings_keeps_keys(spec):
    reduced = pickle.loads(pickle.dumps(spec.without_cohort_recordings())).with_recipe(spec.recipe)
    assert spec.warm_start.split.train
    assert not reduced.warm_start.split.train
    assert (reduced.key, reduced.warm_start.key) == (spec.key, spec.warm_start.key)


def test_remapping_augmentation_paths_keeps_key(spec):
    remapped = spec.with_remapped_paths(lambda _: "/node/noises")
    assert remapped.recipe.augment[0].paths == {"sounds_path": "/node/noises"}
    assert remapped.key == spec.key
