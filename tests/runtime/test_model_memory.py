"""The estimate of GPU memory, against the allocations of a real training step on the CPU."""

from itertools import accumulate
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers
from support.engine import create_trainer

from dyssweep.config.models import Recipe
from dyssweep.engine.adapter import Adapter
from dyssweep.engine.base import Example
from dyssweep.engine.device import DTYPES
from dyssweep.engine.gpu.fast_path import PLAIN
from dyssweep.engine.whisper.model import Whisper
from dyssweep.runtime.model_memory import CUDA_CONTEXT_BYTES, estimate_min_gpu_bytes
from dyssweep.runtime.model_shape import ModelShape
from dyssweep.training.dataset import create_cache
from dyssweep.training.runner import create_adapter_config, is_compact

CLIP_SECONDS = 4
TOKEN_IDS = {"pad_token_id": 0, "bos_token_id": 30, "eos_token_id": 30, "decoder_start_token_id": 31}
SIZES = {"layers": 3, "attention_heads": 1, "ffn_dim": 256}
CONFIG = transformers.WhisperConfig(
    **{f"{part}_{name}": size for part in ("encoder", "decoder") for name, size in SIZES.items()},
    **TOKEN_IDS,
    d_model=64,
    vocab_size=64,
)


def measure_peak_bytes(recipe):
    """Return the size of the weights, plus the peak of what creating a trainer and running one step allocate."""
    weights = dict(transformers.WhisperForConditionalGeneration(CONFIG).state_dict())
    generation_config = TOKEN_IDS | {"is_multilingual": False, "no_timestamps_token_id": 39}
    whisper = Whisper(Path(), CONFIG.to_dict(), weights, generation_config)
    dtype = DTYPES[recipe.train.precision]
    adapter = Adapter.create(create_adapter_config(whisper, recipe), whisper.weights, 0)
    [clip] = whisper.extract_features([np.random.default_rng(0).normal(0, 0.1, 16_000 * CLIP_SECONDS).astype("f4")])
    [padding] = whisper.compute_padding_caches([clip], dtype) if is_compact(recipe) else [None]
    batch = [Example(clip, [5, 6, 7], padding)] * recipe.train.batch_size
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True) as profiler:
        trainer = create_trainer(whisper, [(adapter, [batch], 1e-3)], dtype=dtype)
        trainer.run_step(0, trainer.collate([batch]), trainer.create_gradient_function(PLAIN))
    events = [event for event in profiler.profiler.kineto_results.events() if event.name() == "[memory]"]
    changes = [event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())]
    return sum(weight.nbytes for weight in weights.values()) + max(accumulate(changes))


@pytest.mark.parametrize(
    ("adapter", "train"),
    [
        ({}, {"batch_size": 8}),
        ({}, {"batch_size": 8, "precision": "bf16"}),
        ({}, {"batch_size": 1, "window": "full"}),
        ({"method": "full"}, {"batch_size": 1}),
        ({"rank": 256, "targets": ["attention", "mlp"]}, {"batch_size": 1}),
    ],
)
def test_estimate_is_a_lower_bound_on_a_training_step(adapter, train):
    recipe = Recipe.model_validate({"adapter": adapter, "train": {"precision": "fp32"} | train})
    estimate = estimate_min_gpu_bytes(CONFIG.to_dict(), recipe, CLIP_SECONDS) - CUDA_CONTEXT_BYTES
    assert 0.4 < estimate / measure_peak_bytes(recipe) <= 1


def test_parameter_count_of_large_v3_is_near_the_published_one():
    config = {"model_type": "whisper", "d_model": 1280, "encoder_layers": 32, "decoder_layers": 32, "vocab_size": 51866}
    assert 0.99 < ModelShape.from_config(config).parameter_count / 1_543_490_560 <= 1


@pytest.mark.parametrize(("share", "expected_gibibytes"), [(1, 3), (0.25, 0.75)])
def test_worker_cache_takes_an_eighth_of_its_share_of_a_gpu(monkeypatch, share, expected_gibibytes):
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(total_memory=24 * 2**30))
    assert create_cache(torch.device("cuda"), share).maxsize == expected_gibibytes * 2**30
