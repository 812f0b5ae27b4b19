"""Refusing trials that cannot fit a GPU, with a model that has the dimensions of whisper-large-v3."""

import re
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch
import yaml
from support.builders import write_sweep
from support.fake_executor import FakeExecutor, create_result
from support.fake_gpu import install_nvidia_smi
from support.plans import plan_sweep

from dyssweep.errors import ConfigError, DependencyError
from dyssweep.planning import planner
from dyssweep.planning.gpu_checks import list_cluster_gpus

LARGE_V3 = {"d_model": 1280, "encoder_layers": 32, "decoder_layers": 32}
G5 = {"node_config": {"InstanceType": "g5.2xlarge"}}
FULL_TUNING = "adapter.method=full"


@pytest.fixture
def sweep_file(tmp_path, monkeypatch, tiny_model_directory):
    tiny_model = planner.load_model_info("openai/whisper-tiny")
    monkeypatch.setattr(planner, "load_model_info", lambda _: replace(tiny_model, config=tiny_model.config | LARGE_V3))
    monkeypatch.setattr(planner, "validate_model_loads", lambda _: None)
    return write_sweep(tmp_path, resources={}, arms={"baseline": {}}, cluster="cluster.yaml")


def write_cluster_file(directory, **node_types):
    head = {"resources": {"CPU": 0}, "node_config": {"InstanceType": "g4dn.xlarge"}}
    content = {"head_node_type": "head", "available_node_types": {"head": head, **node_types}}
    (directory / "cluster.yaml").write_text(yaml.safe_dump(content))
    return directory / "cluster.yaml"


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ([FULL_TUNING], "22.5 GiB. Use adapter.method: lora, a smaller model or a larger GPU."),
        (["train.window=full", "train.batch_size=16"], "22.5 GiB. Lower train.batch_size"),
        (["resources.gpus=0.25"], "22.5 GiB, which 4 trials share. Raise resources.gpus."),
        (["warm_start={train: {window: full, batch_size: 16}}"], "Lower train.batch_size"),
    ],
)
def test_trial_that_cannot_fit_the_clusters_smallest_card_is_refused(sweep_file, overrides, message):
    write_cluster_file(sweep_file.parent, small=G5, large={"node_config": {"InstanceType": "p5.48xlarge"}})
    with pytest.raises(ConfigError, match=f"arms.baseline: .* A10G of the node type 'small' .*{re.escape(message)}"):
        plan_sweep(sweep_file, *overrides)


@pytest.mark.parametrize(
    ("node_type", "overrides"),
    [
        (G5, []),
        (G5, ["resources={gpus: 0.25, max_concurrent: 1}"]),
        (G5, [FULL_TUNING, "resources.gpus=0"]),
        ({"node_config": {"InstanceType": "g6e.xlarge"}}, [FULL_TUNING]),
        ({"node_config": {"InstanceType": "z9.future"}}, [FULL_TUNING]),
    ],
)
def test_trial_that_may_fit_is_accepted(sweep_file, node_type, overrides):
    write_cluster_file(sweep_file.parent, gpu=node_type)
    assert plan_sweep(sweep_file, *overrides).trials


def test_local_card_is_the_one_that_cuda_selects(sweep_file, monkeypatch):
    """CUDA numbers the fastest card 0, and nvidia-smi the first on the PCI bus."""
    install_nvidia_smi(
        monkeypatch, sweep_file.parent, "0, GPU-a, GT 1030, 580.1, 2048 MiB\n1, GPU-b, T4, 580.1, 16384 MiB"
    )
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    monkeypatch.setattr(torch.cuda, "init", lambda: None)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(name="T4", total_memory=2**34))
    assert plan_sweep(sweep_file, "cluster=null").target.gpus == 1
    with pytest.raises(ConfigError, match=r"the T4 has 16\.0 GiB"):
        plan_sweep(sweep_file, "cluster=null", FULL_TUNING)


def test_finished_sweep_is_accepted_whatever_the_gpu(sweep_file, monkeypatch):
    FakeExecutor(lambda spec: create_result(spec, 0.5)).launch(
        plan_sweep(sweep_file, "cluster=null", "resources.gpus=0")
    )
    write_cluster_file(sweep_file.parent, gpu=G5)
    assert plan_sweep(sweep_file, "resources.gpus=0.25").trials
    install_nvidia_smi(monkeypatch, sweep_file.parent)
    monkeypatch.setattr(torch.cuda, "init", Mock(side_effect=RuntimeError("The driver is too old")))
    assert plan_sweep(sweep_file, "cluster=null").trials
    with pytest.raises(DependencyError, match="The driver is too old"):
        plan_sweep(sweep_file, "cluster=null", "seeds=[7]")


def test_card_is_read_from_the_accelerator_resource_of_node_types_that_can_start(tmp_path):
    path = write_cluster_file(tmp_path, gpu={"resources": {"accelerator_type:L40S": 1}}, off=G5 | {"max_workers": 0})
    [gpu] = list_cluster_gpus(path)
    assert gpu.name.startswith("L40S of the node type 'gpu'")
    assert gpu.memory_bytes == pytest.approx(48e9, rel=0.01)


@pytest.mark.parametrize("text", ["", "[", "available_node_types: [1]", "provider: {type: local}"])
def test_cluster_file_without_node_types_has_no_known_card(tmp_path, text):
    (tmp_path / "cluster.yaml").write_text(text)
    assert list_cluster_gpus(tmp_path / "cluster.yaml") == []
