"""Training against stock transformers and peft."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from peft import LoraConfig, get_peft_model, get_peft_model_state_dict, set_peft_model_state_dict
from support.engine import (
    ALL_TARGETS,
    compute_loss_and_gradients,
    create_adapter,
    create_random_examples,
    create_random_whisper,
    train_runs,
    train_single,
)
from transformers import WhisperFeatureExtractor, WhisperForConditionalGeneration, WhisperProcessor

from dyssweep import DyssweepError
from dyssweep.engine.base import Example
from dyssweep.engine.features import Features
from dyssweep.engine.whisper.padding_cache import FINAL_STATES, STATE_COUNT, PaddingCache, get_interval_edges

PEFT_PREFIX = "base_model.model."


def create_stock_batch(directory, speech):
    """Build a batch as the usual recipe does: one start token, and no loss on the forced prefix."""
    processor = WhisperProcessor.from_pretrained(directory, language="en", task="transcribe")
    text = processor.tokenizer([f" {text}" for _, text in speech], padding=True, return_tensors="pt")
    labels = text.input_ids.masked_fill(text.attention_mask == 0, -100)[:, 1:]
    labels[:, :3] = -100
    audio = processor.feature_extractor([samples for samples, _ in speech], sampling_rate=16000, return_tensors="pt")
    return {"input_features": audio.input_features, "decoder_input_ids": text.input_ids[:, :-1], "labels": labels}


def create_examples(whisper, speech, dtype=None):
    clips = whisper.extract_features([samples for samples, _ in speech])
    paddings = whisper.compute_padding_caches(clips, dtype) if dtype else [None] * len(clips)
    return list(map(Example, clips, [whisper.tokenizer.encode(text) for _, text in speech], paddings))


def load_stock_model(directory, adapter):
    model = get_peft_model(WhisperForConditionalGeneration.from_pretrained(directory), LoraConfig(**adapter.config))
    set_peft_model_state_dict(model, {PEFT_PREFIX + name: weight for name, weight in adapter.weights.items()})
    return model


def get_window(features):
    return torch.from_numpy(np.pad(features.values, [(0, 0), (0, 3000 - features.values.shape[1])], "edge"))[None]


@pytest.mark.parametrize("length", [1, 159, 160, 161, 16_040, 16_121, 479_700, 480_000])
def test_features_equal_the_stock_extractors(whisper, length):
    samples = np.random.default_rng(0).normal(0, 0.3, length).astype(np.float32)
    stock = WhisperFeatureExtractor()(samples, sampling_rate=16000, return_tensors="pt").input_features
    assert torch.equal(get_window(whisper.extract_features([samples])[0]), stock)


def test_clip_longer_than_window_raises_error(whisper):
    with pytest.raises(DyssweepError, match="30 s window"):
        whisper.extract_features([np.zeros(480_001, np.float32)])


def test_full_window_loss_and_gradients_match_stock(whisper, speech, tiny_model_directory):
    adapter = create_adapter(whisper, ALL_TARGETS, noise=0.01)
    stock = load_stock_model(tiny_model_directory, adapter)
    expected_loss = stock(**create_stock_batch(tiny_model_directory, speech[:2])).loss
    expected_loss.backward()
    loss, gradients = compute_loss_and_gradients(whisper, adapter, create_examples(whisper, speech[:2]))
    assert loss == pytest.approx(expected_loss.item(), rel=1e-4)
    for name, gradient in gradients.items():
        expected = stock.get_parameter(PEFT_PREFIX + name.replace(".weight", ".default.weight")).grad
        assert (gradient - expected).norm() < 2e-3 * expected.norm()


def test_full_window_training_follows_a_stock_loop(whisper, speech, tiny_model_directory):
    initial = create_adapter(whisper)
    stock = load_stock_model(tiny_model_directory, initial)
    optimizer = torch.optim.AdamW(
        [parameter for parameter in stock.parameters() if parameter.requires_grad], lr=1e-3, weight_decay=0
    )
    decay = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, 3)
    expected_losses = []
    for _ in range(3):
        loss = stock(**create_stock_batch(tiny_model_directory, speech[:1])).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(stock.parameters(), 1)
        optimizer.step()
        decay.step()
        optimizer.zero_grad()
        expected_losses.append(loss.item())

    adapter, losses = train_single(whisper, initial, [create_examples(whisper, speech[:1])] * 3, 1e-3)
    assert losses == pytest.approx(expected_losses, rel=1e-3)
    for name, weight in get_peft_model_state_dict(stock, save_embedding_layers=False).items():
        assert (adapter.weights[name.removeprefix(PEFT_PREFIX)] - weight).norm() < 0.02 * weight.norm()


def test_the_compact_window_stays_close_to_the_full_one(whisper, speech):
    (exact_loss, exact), (loss, approximate) = (
        compute_loss_and_gradients(whisper, create_adapter(whisper), create_examples(whisper, speech, dtype))
        for dtype in (None, torch.float32)
    )
    assert loss == pytest.approx(exact_loss, rel=0.03)
    vectors = (torch.cat([gradient.flatten() for gradient in gradients.values()]) for gradients in (exact, approximate))
    assert torch.cosine_similarity(*vectors, dim=0) > 0.97


def test_a_batch_may_mix_compact_and_full_windows(whisper, speech):
    batch = [*create_examples(whisper, speech[:2], torch.float32), *create_examples(whisper, speech[2:3])]
    adapter = create_adapter(whisper)
    separate = [compute_loss_and_gradients(whisper, adapter, [example])[0] for example in batch]
    expected = np.average(separate, weights=[len(example.tokens) + 1 for example in batch])
    assert compute_loss_and_gradients(whisper, adapter, batch)[0] == pytest.approx(expected, rel=1e-4)


@given(st.integers(1, 1500 - STATE_COUNT), st.integers(1, 1300))
def test_padding_cache_covers_every_padding_position_once_in_any_variant(start, position_count):
    edges = get_interval_edges(start)
    assert np.diff(edges).min() >= 1
    assert list(edges[[0, *range(-FINAL_STATES - 1, 0)]]) == [start, *range(1492, 1501)]
    adapted = PaddingCache(start, None, edges).adapt_to(Features(None, position_count * 320))
    assert adapted.start > position_count
    assert adapted.start + adapted.get_weights().sum() == 1500


def test_variant_that_nearly_fills_the_window_gets_no_padding_cache():
    assert PaddingCache(80, None, get_interval_edges(80)).adapt_to(Features(None, 28 * 16000)) is None


def test_cached_states_equal_the_stock_encoders(whisper, speech, tiny_model_directory):
    stock = WhisperForConditionalGeneration.from_pretrained(tiny_model_directory).model.encoder
    [(features, _, padding)] = create_examples(whisper, speech[:1], torch.float32)
    with torch.no_grad():
        *inputs, output = stock(get_window(features), output_hidden_states=True).hidden_states
        expected = [*(layer.self_attn_layer_norm(x) for layer, x in zip(stock.layers, inputs, strict=True)), output]
    middles = (padding.edges[:-1] + padding.edges[1:] - 1) // 2
    torch.testing.assert_close(padding.states, torch.cat(expected)[:, middles], atol=2e-3, rtol=1e-3)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_one_step_updates_every_lora_b(dtype):
    whisper = create_random_whisper("cpu")
    batches = [create_random_examples(whisper, [2], dtype)]
    adapter, _ = train_single(whisper, create_adapter(whisper, ALL_TARGETS), batches, 1e-3, dtype=dtype)
    is_updated = [
        weight.any() and weight.dtype == torch.float32 for name, weight in adapter.weights.items() if "_B" in name
    ]
    assert len(is_updated) == 2 * 6 + 2 * 10
    assert all(is_updated)


def test_packed_training_matches_separate_training(whisper, speech):
    clips = create_examples(whisper, speech, torch.float32)
    runs = [
        (create_adapter(whisper, ALL_TARGETS, seed=0), [clips[:2], clips[2:]], 1e-3),
        (create_adapter(whisper, ALL_TARGETS, seed=1), [clips[2:], clips[1:3]], 3e-3),
        (create_adapter(whisper, ALL_TARGETS, seed=0), [clips[::2], clips[:2]], 1e-4),
    ]
    packed = train_runs(whisper, runs)
    for index, run in enumerate(runs):
        separate, losses = train_single(whisper, *run)
        assert packed.losses[index] == pytest.approx(losses, rel=1e-3)
        weights = packed.pack.get_adapter(index).weights
        for name, weight in separate.weights.items():
            assert (weights[name] - weight).norm() < 0.02 * weight.norm()
