"""The device check, with faults injected into a CPU and a fake nvidia-smi."""

import resource
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from support.builders import write_sweep
from support.fake_gpu import V100_ROW, install_nvidia_smi
from support.plans import plan_sweep
from support.small_models import write_whisper
from torch.nn import functional

import dyssweep
from dyssweep.engine.gpu import detection
from dyssweep.engine.gpu.detection import Gpu, list_gpus
from dyssweep.engine.gpu.device_check import check_device, check_device_in_subprocess
from dyssweep.errors import DependencyError
from dyssweep.storage.sweep_store import SweepStore

CARD_AND_DRIVER = r"Tesla V100-SXM2-16GB \(driver 535\.104\.05\)"
requires_no_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="torch must be unable to use the fake GPU")


@pytest.fixture(autouse=True)
def fake_gpu(monkeypatch, tmp_path):
    install_nvidia_smi(monkeypatch, tmp_path)
    check_device.cache_clear()
    check_device_in_subprocess.cache_clear()


def test_working_device_passes_without_gradient_mode_and_draws_no_global_random_numbers():
    state = torch.get_rng_state()
    with torch.inference_mode():
        check_device("cpu", "")
    assert torch.equal(torch.get_rng_state(), state)


def raise_missing_kernel(output):
    raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nCompile with DSA.")


def corrupt_gradient(output):
    output.register_hook(lambda gradient: gradient * 1.5)
    return output


@pytest.mark.parametrize(
    ("module", "name"), [(torch, "matmul"), (functional, "conv1d"), (functional, "scaled_dot_product_attention")]
)
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (raise_missing_kernel, "failed: CUDA error: no kernel image is available for execution on the device. "),
        (corrupt_gradient, "in torch.float16 differs from the CPU's result by 50%"),
        (lambda output: output * torch.nan, "in torch.float16 differs from the CPU's result by nan%"),
    ],
)
def test_faulty_operation_is_named_with_the_card_and_driver(monkeypatch, module, name, fault, message):
    operation = getattr(module, name)

    def fail_in_fp16(*inputs):
        output = operation(*inputs)
        return fault(output) if output.dtype == torch.float16 else output

    monkeypatch.setattr(module, name, fail_in_fp16)
    with pytest.raises(DependencyError, match=f"{CARD_AND_DRIVER}: {name} {message}.*To use the CPU, set it.$"):
        check_device("cpu", "set it")


def test_library_that_aborts_the_process_is_reported(monkeypatch, tmp_path):
    (tmp_path / "torch.py").write_text(
        f"import os, resource, sys\nresource.setrlimit({resource.RLIMIT_CORE}, (0, 0))\n"
        "print('Cannot load symbol cudnnGetVersion', file=sys.stderr)\nos.abort()\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(DependencyError, match=f"{CARD_AND_DRIVER}: .*status -6: Cannot load symbol cudnnGetVersion"):
        check_device_in_subprocess("cuda", "")


@pytest.mark.slow
@requires_no_gpu
def test_subprocess_gives_the_verdict_of_the_check():
    check_device_in_subprocess("cpu", "")
    with pytest.raises(DependencyError, match=f"{CARD_AND_DRIVER}: matmul failed: "):
        check_device_in_subprocess("cuda", "")


@requires_no_gpu
def test_local_launch_refuses_an_unusable_gpu_unless_the_cpu_is_requested(tmp_path, monkeypatch, tiny_model_directory):
    sweep_file = write_sweep(tmp_path, resources={})
    with pytest.raises(DependencyError, match=f"{CARD_AND_DRIVER}.*set resources.gpus to 0"):
        plan_sweep(sweep_file)
    assert plan_sweep(sweep_file, "resources.gpus=0").target.gpus == 0
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    assert plan_sweep(sweep_file).target.gpus == 0


@requires_no_gpu
def test_transcribe_refuses_an_unusable_gpu_unless_the_cpu_is_requested(tmp_path):
    directory, silence = write_whisper(tmp_path / "model"), np.zeros(16_000)
    for device in ("auto", "cuda"):
        with pytest.raises(DependencyError, match=f"{CARD_AND_DRIVER}.*set `device` to cpu"):
            dyssweep.transcribe(directory, silence, device=device)
    assert dyssweep.transcribe(directory, silence, device="cpu") == [""]


@requires_no_gpu
def test_retraining_refuses_an_unusable_gpu(tmp_path):
    sweep_directory = shutil.copytree(Path(__file__).parents[1] / "golden/stored/format-1/sweep", tmp_path / "sweep")
    trial = next(trial for trial in SweepStore(sweep_directory).load_manifest().trials if trial.seed is not None)
    selection = trial.model_dump(include={"speaker", "arm", "seed"})
    with pytest.raises(DependencyError, match=f"{CARD_AND_DRIVER}.*set CUDA_VISIBLE_DEVICES to -1"):
        dyssweep.export(sweep_directory, **selection, to=tmp_path / "export", retrain=True)


@pytest.mark.parametrize(
    ("selection", "expected_indices"), [(None, [0, 1]), ("1", [1]), ("GPU-aa", [0]), ("1, 0", [0, 1]), ("", [])]
)
def test_only_visible_gpus_are_listed(monkeypatch, tmp_path, selection, expected_indices):
    install_nvidia_smi(monkeypatch, tmp_path, f"{V100_ROW}\n1, GPU-bbbb, NVIDIA GB10, 580.1, [N/A]\nWARNING: infoROM")
    if selection is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", selection)
    gpus = [Gpu("Tesla V100-SXM2-16GB", 16 * 2**30, "535.104.05"), Gpu("NVIDIA GB10", None, "580.1")]
    assert list_gpus() == [gpus[index] for index in expected_indices]


@pytest.mark.parametrize(("vendor", "exit_code", "gpu_count"), [("0x10de", 18, 1), ("0x8086", 9, 0), ("0x10de", 6, 0)])
def test_failing_driver_counts_as_a_gpu_only_if_there_is_a_card(monkeypatch, tmp_path, vendor, exit_code, gpu_count):
    install_nvidia_smi(monkeypatch, tmp_path, "Driver/library version mismatch", exit_code)
    (tmp_path / "0000:00:1e.0").mkdir()
    (tmp_path / "0000:00:1e.0/vendor").write_text(f"{vendor}\n")
    monkeypatch.setattr(detection, "_PCI_DEVICES_DIRECTORY", tmp_path)
    assert list_gpus() == [Gpu("NVIDIA GPU", None, "not working: Driver/library version mismatch")] * gpu_count
