"""Builders for the engine's tests. They import nothing of dyssweep but the engine."""

from pathlib import Path

import numpy as np
import torch
from transformers import WhisperConfig, WhisperForConditionalGeneration

from dyssweep.engine.adapter import Adapter, AdapterSpec
from dyssweep.engine.base import Example
from dyssweep.engine.gpu.fast_path import PLAIN
from dyssweep.engine.optimizer import Schedule
from dyssweep.engine.trainer import AdapterRun, Trainer
from dyssweep.engine.whisper.model import Whisper

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
ALL_TARGETS = ("q_proj", "k_proj", "v_proj", "out_proj", "fc1", "fc2")


def create_random_whisper(device, layer_count=2):
    """A small Whisper with 128 mel bins, 40 tokens and no tokenizer."""
    sizes = {"layers": layer_count, "attention_heads": 2, "ffn_dim": 64}
    sizes = {f"{part}_{name}": size for part in ("encoder", "decoder") for name, size in sizes.items()}
    ids = {"pad_token_id": 0, "bos_token_id": 30, "eos_token_id": 30, "decoder_start_token_id": 31}
    config = WhisperConfig(**sizes, **ids, d_model=128, num_mel_bins=128, vocab_size=40, init_std=0.1)
    torch.manual_seed(0)
    weights = {name: weight.to(device) for name, weight in WhisperForConditionalGeneration(config).state_dict().items()}
    generation_config = ids | {
        "is_multilingual": True,
        "lang_to_id": {"<|en|>": 33},
        "task_to_id": {"transcribe": 35},
        "no_timestamps_token_id": 39,
        "begin_suppress_tokens": [30],
    }
    return Whisper(Path(), config.to_dict(), weights, generation_config)


def create_random_examples(whisper, durations, dtype):
    """Noise that grows louder, with one token for each half second."""
    rng = np.random.default_rng(0)
    sample_counts = [int(seconds * 16000) for seconds in durations]
    waveforms = [(rng.normal(0, 1, count) * np.geomspace(1e-3, 0.3, count)).astype("f4") for count in sample_counts]
    clips = whisper.extract_features(waveforms)
    tokens = [rng.permutation(30)[: 2 + int(2 * seconds)].tolist() for seconds in durations]
    return list(map(Example, clips, tokens, whisper.compute_padding_caches(clips, dtype)))


def create_adapter(recognizer, targets=("q_proj", "v_proj"), seed=0, noise=0.0, rank=4):
    """`noise` moves `lora_B` away from zero, where half of the gradients vanish."""
    spec = AdapterSpec(method="lora", part="both", rank=rank, alpha=8, dropout=0, targets=targets)
    adapter = Adapter.create(recognizer.create_adapter_config(spec), recognizer.weights, seed)
    generator = torch.Generator().manual_seed(seed)
    for weight in adapter.weights.values():
        weight += noise * torch.randn(weight.shape, generator=generator)
    return adapter


def create_trainer(recognizer, runs, language="en", dtype=torch.float32):
    """Each of `runs` is an initial adapter, its batches and its learning rate."""
    adapter_runs = [
        AdapterRun(adapter, Schedule(steps=len(batches), learning_rate=learning_rate, warmup_fraction=0))
        for adapter, batches, learning_rate in runs
    ]
    return Trainer(recognizer, adapter_runs, language, dtype)


def train_runs(recognizer, runs, language="en", dtype=torch.float32, **options):
    steps = zip(*(batches for _, batches, _ in runs), strict=True)
    return create_trainer(recognizer, runs, language, dtype).train(steps, **options)


def train_single(recognizer, adapter, batches, learning_rate, language="en", dtype=torch.float32):
    """Return the trained adapter and its losses."""
    result = train_runs(recognizer, [(adapter, batches, learning_rate)], language, dtype)
    assert result.divergences == [None]
    return result.pack.get_adapter(0), result.losses[0]


def compute_loss_and_gradients(recognizer, adapter, batch, language="en"):
    """Return the loss, and the gradients by the names of the adapter's weights."""
    trainer = create_trainer(recognizer, [(adapter, [batch], 0)], language)
    compute_gradients = trainer.create_gradient_function(PLAIN)
    scales = torch.ones(1, device=recognizer.device)
    loss, trainer.pack.parameters = compute_gradients(trainer.pack.parameters, scales, trainer.collate([batch]))
    return loss.item(), trainer.pack.get_adapter(0).weights
