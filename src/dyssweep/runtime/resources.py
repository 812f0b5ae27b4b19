"""The resources that a worker needs, and how many workers this machine can run concurrently."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import joblib
import psutil

from dyssweep.config.models import Recipe, ResourceSettings
from dyssweep.engine.gpu.detection import list_gpus
from dyssweep.errors import ConfigError
from dyssweep.runtime.model_shape import CACHED_POSITIONS, POSITIONS_PER_SECOND, WINDOW_POSITIONS, ModelShape

FEATURE_CACHE_BYTES = 4 * 2**30
"""The size limit of a worker's cache of one speaker's features, which persists between trials."""
CPU_ADVICE = "set resources.gpus to 0"
"""Completes the message of a failed device check in a sweep."""

_MAX_SPARE_CORES = 8
_AUTO_PACK_SIZE = 16  # a worker splits a pack that does not fit in its GPU's memory

_BASE_WORKER_BYTES = 1.5 * 2**30
_FLOAT_BYTES = 4
_CONFORMER_ACTIVATION_RATIO = 5  # twice the positions before subsampling, and 2.5 times the activations for each


@dataclass(frozen=True)
class MachineResources:
    """A machine's CPU count, visible GPU count and available memory."""

    cpus: int
    gpus: int
    free_bytes: int


@dataclass(frozen=True)
class ResourceRequest:
    """What each worker of a sweep requires, before it is matched with a machine or a cluster.

    Attributes:
        settings: The sweep file's `resources` section.
        worker_bytes: The estimated memory of a worker that trains one trial.
        needs_gpu: Whether any recipe trains in fp16, which a CPU does not support.
    """

    settings: ResourceSettings
    worker_bytes: int
    needs_gpu: bool = False

    def resolve_gpus(self, has_gpu: bool) -> float:
        """Return each worker's fraction of a GPU: `settings.gpus`, or by default 1 if `has_gpu` and otherwise 0.

        Raises:
            ConfigError: If the fraction is 0 and `needs_gpu` is set.
        """
        gpus = float(has_gpu) if self.settings.gpus is None else self.settings.gpus
        if self.needs_gpu and not gpus:
            raise ConfigError("train.precision: fp16 needs a GPU. The nearest valid choice is bf16.")
        return gpus

    def resolve_pack_size(self, gpus: float) -> int:
        """Return the maximum number of trials in a pack, for a worker with the GPU fraction `gpus`."""
        if self.settings.pack != "auto":
            return self.settings.pack
        return _AUTO_PACK_SIZE if gpus else 1

    def estimate_memory_bytes(self, gpus: float) -> int:
        """Return the host memory of a worker with the GPU fraction `gpus`. On a CPU it grows with the pack size."""
        if gpus:
            return self.worker_bytes
        return self.worker_bytes * self.resolve_pack_size(gpus)


@dataclass(frozen=True)
class Allocation:
    """The number of workers and the resources of each. A cluster job stores these field names in its state file.

    Attributes:
        workers: The number of concurrent workers.
        cpus: Each worker's CPU count.
        gpus: Each worker's fraction of a GPU.
        pack: The maximum number of trials that a worker trains together.
        memory: The bytes that Ray reserves for each worker.
    """

    workers: int
    cpus: int
    gpus: float
    pack: int = 1
    memory: int = 0

    def __str__(self) -> str:
        gpus = f"{self.gpus:g} GPU" if self.gpus else "no GPU"
        packs = f", in packs of up to {self.pack}" if self.pack > 1 else ""
        return f"{self.workers} at a time with {self.cpus} CPU and {gpus} each{packs}"


def detect_machine_resources() -> MachineResources:
    """Return the resources of this machine."""
    return MachineResources(joblib.cpu_count(), len(list_gpus()), psutil.virtual_memory().available)


def allocate_workers(request: ResourceRequest, machine: MachineResources) -> Allocation:
    """Return the allocation with the most workers that fit on `machine`.

    A worker's thread count never depends on the number of pending trials, since it can change a result's last digits.

    Raises:
        ConfigError: If `machine` lacks the CPUs or the GPU for one worker.
    """
    settings = request.settings
    gpus = request.resolve_gpus(machine.gpus > 0)
    if settings.cpus > machine.cpus:
        raise ConfigError(
            f"resources.cpus: each trial asks for {settings.cpus} cores, and this machine has {machine.cpus}. "
            f"The nearest valid choice is {machine.cpus}."
        )
    if gpus and not machine.gpus:
        raise ConfigError(
            f"resources.gpus: each trial asks for {gpus:g}, and nvidia-smi lists no visible GPU on this machine. "
            "The nearest valid choice is 0."
        )
    worker_limits = [machine.cpus // settings.cpus]
    if settings.max_concurrent:
        worker_limits.append(settings.max_concurrent)
    else:
        worker_limits.append(max(1, machine.free_bytes // request.estimate_memory_bytes(gpus)))
    if gpus:
        worker_limits.append(count_gpu_workers(machine.gpus, gpus))
    return Allocation(min(worker_limits), settings.cpus, gpus, request.resolve_pack_size(gpus))


def count_gpu_workers(gpu_count: float, gpu_fraction: float) -> int:
    """Return how many workers fit on `gpu_count` GPUs. A worker's `gpu_fraction` cannot span two GPUs."""
    return math.floor(gpu_count) * math.floor(1 / gpu_fraction)


def count_spare_cores(allocation: Allocation, core_count: int, gpu_count: float) -> int:
    """Return how many cores each GPU worker can use for augmentation, besides the one that it runs on.

    Args:
        allocation: The workers' resources.
        core_count: The node's CPU count.
        gpu_count: The node's GPU count.
    """
    cores_per_worker = core_count // count_gpu_workers(gpu_count, allocation.gpus)
    return min(max(cores_per_worker, allocation.cpus) - 1, _MAX_SPARE_CORES)


def estimate_worker_bytes(
    config: Mapping[str, Any], recipe: Recipe, recording_count: int, variant_count: int, longest_seconds: float
) -> int:
    """Return a conservative estimate of the peak memory of a worker that trains one trial on a CPU.

    Args:
        config: The contents of the model's `config.json`.
        recipe: The trial's recipe.
        recording_count: The number of recordings whose features the worker caches.
        variant_count: The number of augmented variants of each recording, including the original.
        longest_seconds: The duration of the longest recording.
    """
    shape = ModelShape.from_config(config)
    is_whisper, is_conformer = shape.is_whisper, shape.is_conformer
    width, encoder_layers, decoder_layers = shape.width, shape.encoder_layers, shape.decoder_layers
    config = {**config.get("encoder_config", {}), **config}

    weight_bytes = 6 * shape.parameter_count
    if recipe.adapter.method == "full":
        weight_bytes += 28 * shape.encoder_parameter_count  # copies, gradients and AdamW's state

    position_count = min(WINDOW_POSITIONS, POSITIONS_PER_SECOND * longest_seconds + 100)
    if is_whisper and recipe.adapter.resolve_window(recipe.train.window) == "full":
        position_count = WINDOW_POSITIONS
    elif is_conformer:
        position_count *= _CONFORMER_ACTIVATION_RATIO / config["subsampling_factor"]
    activation_bytes = recipe.train.batch_size * position_count * width * encoder_layers * 80

    variant_seconds = variant_count * longest_seconds
    if is_whisper:
        decoding_bytes = 8 * WINDOW_POSITIONS * width * decoder_layers * 16
        recording_bytes = CACHED_POSITIONS * (encoder_layers + 1) * width * _FLOAT_BYTES + variant_seconds * 52_000
    elif is_conformer:
        decoding_bytes = 3 * WINDOW_POSITIONS * 40 * 256 * _FLOAT_BYTES  # the first convolution's output for 30 s
        recording_bytes = variant_seconds * 2 * POSITIONS_PER_SECOND * config["num_mel_bins"] * _FLOAT_BYTES
    else:
        decoding_bytes = 3 * 96_000 * config["conv_dim"][0] * _FLOAT_BYTES  # the first convolution's output for 30 s
        recording_bytes = variant_seconds * POSITIONS_PER_SECOND * config["conv_dim"][-1] * _FLOAT_BYTES
    cache_bytes = min(FEATURE_CACHE_BYTES, recording_count * recording_bytes)
    return int(_BASE_WORKER_BYTES + weight_bytes + activation_bytes + decoding_bytes + cache_bytes)
