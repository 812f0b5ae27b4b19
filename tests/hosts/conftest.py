import os
import shutil

import numpy as np
import pytest
import soundfile
from support.builders import replace_in_file, write_sweep
from support.commands import run_cli

pytest.register_assert_rewrite("hosts.lab", "hosts.network")

from hosts.lab import Lab  # noqa: E402
from hosts.network import REPOSITORY  # noqa: E402


@pytest.fixture(scope="session")
def reference_directory(tmp_path_factory, tiny_model_directory):
    """A project whose sweep ran locally. One arm reads background noises from a directory."""
    directory = tmp_path_factory.mktemp("reference")
    (directory / "noises").mkdir()
    for seed in range(3):
        soundfile.write(directory / f"noises/{seed}.wav", np.random.default_rng(seed).normal(0, 0.1, 16_000), 16_000)
    noisy_arm = {"augment": [{"AddBackgroundNoise": {"sounds_path": "noises"}}]}
    write_sweep(directory, seeds=[0, 1], arms={"baseline": {}, "noisy": noisy_arm}, cluster="lab.yaml")
    shutil.copy(REPOSITORY / "cluster-lab.yaml", directory / "lab.yaml")
    replace_in_file(directory / "lab.yaml", "ssh_user: ubuntu", "ssh_user: root")
    run_cli(directory, "launch", "sweep.yaml", "--local")
    return directory


@pytest.fixture
def lab(tmp_path, reference_directory):
    assert os.geteuid() == 0, "Test hosts need root."
    with Lab(tmp_path, reference_directory) as lab:
        yield lab
