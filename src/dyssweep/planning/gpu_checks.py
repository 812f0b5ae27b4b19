"""Refusing a sweep whose trials cannot fit the GPUs that would run them, where those are known."""

import logging
import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import yaml
from pydantic import BaseModel, ValidationError

from dyssweep.config.loader import SweepConfig
from dyssweep.config.models import Recipe, ResourceSettings
from dyssweep.corpus.splits import Split
from dyssweep.engine.gpu.detection import MEBIBYTE, Gpu
from dyssweep.errors import ConfigError
from dyssweep.hub import ModelInfo
from dyssweep.runtime.model_memory import estimate_min_gpu_bytes

logger = logging.getLogger(__name__)

_MEBIBYTES_BY_CARD = {
    "T4": 15360,
    "V100": 32768,
    "V100-16G": 16384,
    "A10G": 23028,
    "L4": 23034,
    "L40S": 46068,
    "A100": 81920,
    "A100-40G": 40960,
    "A100-80G": 81920,
    "H100": 95830,
    "H100-80G": 81920,
    "H200": 143771,
}
"""By Ray's accelerator type. A card that is sold in several sizes has the largest."""
_CARDS_BY_INSTANCE_FAMILY = {
    "g4dn": "T4",
    "g5g": "T4",
    "g5": "A10G",
    "g6": "L4",
    "gr6": "L4",
    "g6e": "L40S",
    "p3": "V100-16G",
    "p3dn": "V100",
    "p4d": "A100-40G",
    "p4de": "A100-80G",
    "p5": "H100-80G",
    "p5e": "H200",
    "p5en": "H200",
}
_ACCELERATOR_PREFIX = "accelerator_type:"
_GIBIBYTE = 2**30


class _NodeType(BaseModel):
    max_workers: int | None = None
    resources: dict[str, float] = {}
    node_config: dict[str, Any] = {}


class _ClusterFile(BaseModel):
    head_node_type: str = ""
    available_node_types: dict[str, _NodeType] = {}


def list_cluster_gpus(cluster_file: Path) -> list[Gpu]:
    """Return the card of each node type in `cluster_file` that runs trials, if its instance type or resources name it.

    A malformed file has none. It is reported when the launch looks for the head.
    """
    try:
        cluster = _ClusterFile.model_validate(yaml.safe_load(cluster_file.read_bytes()))
    except (OSError, yaml.YAMLError, ValidationError) as error:
        logger.info("Could not read the node types in %s: %s", cluster_file, error)
        return []
    gpus = []
    for name, node_type in cluster.available_node_types.items():
        resources = node_type.resources
        is_started = node_type.max_workers != 0 or name == cluster.head_node_type
        if not is_started or 0 in (resources.get("CPU"), resources.get("GPU")):
            continue
        instance_family = str(node_type.node_config.get("InstanceType")).partition(".")[0]
        accelerators = (key.removeprefix(_ACCELERATOR_PREFIX) for key in resources if _ACCELERATOR_PREFIX in key)
        card = _CARDS_BY_INSTANCE_FAMILY.get(instance_family) or next(accelerators, "")
        if card in _MEBIBYTES_BY_CARD:
            gpus.append(Gpu(f"{card} of the node type '{name}' in {cluster_file}", _MEBIBYTES_BY_CARD[card] * MEBIBYTE))
    return gpus


def validate_gpu_memory(
    sweep: SweepConfig, models: Mapping[str, ModelInfo], splits: Iterable[Split], gpus: Sequence[Gpu]
) -> None:
    """Raise `ConfigError` if a trial needs more than its share of the smallest of `gpus`, any of which may get it."""
    sizes = [(gpu.memory_bytes, gpu.name) for gpu in gpus if gpu.memory_bytes]
    resources = sweep.settings.resources
    if not sizes or resources.gpus == 0:
        return
    memory_bytes, gpu_name = min(sizes)
    worker_count = _count_workers_per_gpu(resources)
    durations = [fmean(recording.seconds for recording in split.train) for split in splits if split.train]
    mean_seconds = max(durations, default=0)
    for arm in sweep.arms:
        for recipe in list_training_stages(arm.recipes):
            config = models[recipe.model].config
            required_bytes = estimate_min_gpu_bytes(config, recipe, mean_seconds)
            if required_bytes * worker_count <= memory_bytes:
                continue
            sharing = f", which {worker_count} trials share" if worker_count > 1 else ""
            raise ConfigError(
                f"arms.{arm.name}: a trial of {recipe.model} needs at least {required_bytes / _GIBIBYTE:.1f} GiB of "
                f"GPU memory, and the {gpu_name} has {memory_bytes / _GIBIBYTE:.1f} GiB{sharing}. "
                f"{_suggest_fix(config, recipe, mean_seconds, memory_bytes)}"
            )


def list_training_stages(recipes: Sequence[Recipe]) -> list[Recipe]:
    """Return `recipes`, followed by the recipe of each one's warm start."""
    warm_starts = [
        recipe.model_copy(update={"train": recipe.warm_start.train}) for recipe in recipes if recipe.warm_start
    ]
    return [*recipes, *warm_starts]


def _count_workers_per_gpu(resources: ResourceSettings) -> int:
    worker_count = math.floor(1 / (resources.gpus or 1))
    return min(worker_count, resources.max_concurrent or worker_count)


def _suggest_fix(config: Mapping[str, Any], recipe: Recipe, mean_seconds: float, memory_bytes: int) -> str:
    if estimate_min_gpu_bytes(config, recipe, mean_seconds) <= memory_bytes:
        return "Raise resources.gpus."
    smallest_batch = recipe.model_copy(update={"train": recipe.train.model_copy(update={"batch_size": 1})})
    if estimate_min_gpu_bytes(config, smallest_batch, mean_seconds) <= memory_bytes:
        return "Lower train.batch_size, or use a larger GPU."
    alternative = "adapter.method: lora, " if recipe.adapter.method == "full" else ""
    return f"Use {alternative}a smaller model or a larger GPU."
