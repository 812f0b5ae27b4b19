"""The copies of augmentation audio that a worker node receives."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
import soundfile
from support.builders import write_sweep
from support.commands import requires_program
from support.nodes import create_node_environment
from support.plans import get_trial_spec, plan_sweep

from dyssweep.augment.external import apply_transform
from dyssweep.cluster.payload import JobPayload
from dyssweep.common.files import read_directory
from dyssweep.errors import ClusterError, ConfigError
from dyssweep.planning.resume import PendingWork

TONE = 0.3 * np.sin(2 * np.pi * 440 * np.arange(32_000) / 16_000)


@pytest.fixture
def noise_directory(tmp_path, tiny_model_directory):
    directory = tmp_path / "noises"
    directory.mkdir()
    soundfile.write(directory / "tone.wav", TONE, 16_000)
    return directory


def create_payload(project_directory):
    """Return the payload of a trial that reads the directory `noises`, and the trial."""
    arms = {"baseline": {"augment": [{"AddBackgroundNoise": {"sounds_path": "noises"}}]}}
    plan = plan_sweep(write_sweep(project_directory, arms=arms))
    spec = get_trial_spec(plan, "baseline")
    return JobPayload(PendingWork([spec]), plan.resource_request), spec


def get_node_copy(monkeypatch, home_directory, payload, spec):
    """Return the noise directory that a new worker process on the node uses."""
    local_spec = create_node_environment(monkeypatch, home_directory, payload).localize_paths(spec)
    [path] = local_spec.recipe.augmentation_paths
    return Path(path)


@requires_program("ffmpeg")
def test_node_without_ffmpeg_mixes_in_an_m4a_noise(noise_directory, tmp_path, monkeypatch):
    subprocess.run(["ffmpeg", "-v", "error", "-i", "tone.wav", "tone.m4a"], cwd=noise_directory, check=True)
    (noise_directory / "tone.wav").rename(tmp_path / "tone.wav")
    (noise_directory / "._tone.wav").write_bytes(b"\x00\x05\x16\x07\x00\x02\x00\x00Mac OS X")
    directory = get_node_copy(monkeypatch, tmp_path, *create_payload(tmp_path))
    assert [path.name for path in directory.iterdir()] == ["000000000.wav"]

    monkeypatch.setenv("PATH", "")
    speech = np.random.default_rng(0).normal(0, 0.1, 16_000).astype(np.float32)
    mixture = apply_transform("AddBackgroundNoise", {"sounds_path": str(directory)}, speech, np.random.default_rng(0))
    power = np.abs(np.fft.rfft(mixture - speech)) ** 2
    assert power[435:446].sum() > 0.95 * power.sum()


@pytest.mark.parametrize("content", [b"", b"not audio"])
def test_planning_names_any_noise_file_that_is_not_audio(noise_directory, tmp_path, content):
    for index in range(10):
        soundfile.write(noise_directory / f"{index}.wav", TONE[:1600], 16_000)
    (noise_directory / "5.wav").write_bytes(content)
    with pytest.raises(ConfigError, match=r"sounds_path: .*/noises/5\.wav (has no audio|cannot be read)"):
        create_payload(tmp_path)


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.write_bytes(path.read_bytes()[:-1] + b"\x55"),
        lambda path: path.write_bytes(b""),
        lambda path: path.unlink(),
        lambda path: path.with_name("stray.wav").write_bytes(path.read_bytes()),
    ],
    ids=["changed", "truncated", "deleted", "added"],
)
def test_damaged_copy_on_a_node_is_replaced(noise_directory, tmp_path, monkeypatch, damage):
    payload, spec = create_payload(tmp_path)
    directory = get_node_copy(monkeypatch, tmp_path, payload, spec)
    inode = (directory / "000000000.wav").stat().st_ino
    assert (get_node_copy(monkeypatch, tmp_path, payload, spec) / "000000000.wav").stat().st_ino == inode

    damage(directory / "000000000.wav")
    actual = read_directory(get_node_copy(monkeypatch, tmp_path, payload, spec))
    assert actual == {"000000000.wav": (noise_directory / "tone.wav").read_bytes()}


def test_damaged_block_on_the_head_is_deleted_and_not_sent(noise_directory, tmp_path, monkeypatch):
    payload, _ = create_payload(tmp_path)
    [[block]] = payload.request.bundles.values()
    store_directory = tmp_path / ".dyssweep/store"
    store_directory.mkdir(parents=True)
    (store_directory / block.digest).write_bytes(b"damaged")
    with pytest.raises(ClusterError, match="Launch again"):
        create_node_environment(monkeypatch, tmp_path, payload, lambda digest: (store_directory / digest).read_bytes())
    assert not list(store_directory.iterdir())


def test_noise_that_changes_after_planning_is_not_sent(noise_directory, tmp_path):
    payload, spec = create_payload(tmp_path)
    soundfile.write(noise_directory / "tone.wav", -TONE, 16_000)
    with pytest.raises(ClusterError, match="has changed since the launch began"):
        JobPayload(PendingWork([spec]), payload.request.resource_request)
