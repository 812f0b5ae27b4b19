"""The properties of a packed step: its layout, its operator count, its optimiser and its independence of the host."""

from collections import Counter, namedtuple
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support.engine import create_adapter, create_random_examples, create_random_whisper, create_trainer, train_runs
from support.operator_count import count_operator_calls

from dyssweep.engine import trainer
from dyssweep.engine.gpu.fast_path import PLAIN
from dyssweep.engine.layout import plan_blocks
from dyssweep.engine.optimizer import PackedAdamW, Schedule
from dyssweep.engine.sampler import iter_stratified_batches

Clip = namedtuple("Clip", "index seconds")


def test_step_runs_on_the_meta_device_with_a_fixed_operator_count():
    """A meta tensor has no values, so any read back to the host would raise."""
    whisper = create_random_whisper("meta", layer_count=12)
    examples = [
        example._replace(padding=replace(example.padding, states=torch.empty(13, 136, 128, device="meta")))
        for example in create_random_examples(create_random_whisper("cpu", 1), [1, 2], torch.float32)
    ]

    def count_calls(adapter_count):
        runs = [(create_adapter(whisper), [examples], 1e-3)] * adapter_count
        pack_trainer = create_trainer(whisper, runs)
        batch, function = pack_trainer.collate([examples] * adapter_count), pack_trainer.create_gradient_function(PLAIN)
        return count_operator_calls(lambda: pack_trainer.run_step(0, batch, function))

    assert count_calls(2) == count_calls(12) <= 12 * 300


@given(
    st.lists(st.lists(st.integers(1, 1500), min_size=3, max_size=3), min_size=2, max_size=16),
    st.sampled_from([64, 256]),
    st.booleans(),
)
def test_blocks_hold_each_sequence_once_under_its_own_adapter(lengths, block_size, is_static):
    layout = plan_blocks(lengths, block_size, is_static)
    rows, _ = layout.get_rows()
    assert len(set(rows)) == np.sum(lengths)
    assert len(layout.block_adapters) * block_size == layout.row_count
    expected_adapters = np.repeat(np.arange(len(lengths)), np.sum(lengths, 1))
    np.testing.assert_array_equal(layout.block_adapters[rows // block_size], expected_adapters)
    assert layout.row_count <= (np.sum(lengths) + len(lengths) * block_size) * 17 / 16


@given(st.integers(1, 200), st.integers(1, 12))
def test_stratified_batches_use_every_clip_equally(clip_count, batch_size):
    clips = [Clip(index, index % 7) for index in range(clip_count)]
    step_count = 5 * min(max(clip_count // batch_size, 1), 16)
    batches = list(islice(iter_stratified_batches(clips, batch_size, np.random.default_rng(0)), step_count))
    assert {len(batch) for batch in batches} == {batch_size}
    counts = Counter(clip for batch in batches for clip in batch)
    assert np.ptp([counts[clip] for clip in clips]) <= 1


def test_stratified_batches_vary_in_content_but_little_in_duration():
    rng = np.random.default_rng(0)
    clips = [Clip(*pair) for pair in enumerate(rng.lognormal(1, 0.7, 64))]
    batches = list(islice(iter_stratified_batches(clips, 8, rng), 200))
    durations = [sum(clip.seconds for clip in batch) for batch in batches]
    assert np.std(durations) < 0.6 * np.std([clip.seconds for clip in clips]) * 8**0.5
    assert len(set(map(frozenset, batches))) == 200


def test_packed_adamw_equals_torchs_for_each_row():
    torch.manual_seed(0)
    schedules = [Schedule(steps=5, learning_rate=0.1, weight_decay=0.5), Schedule(steps=5, learning_rate=0.01)]
    parameters, gradients = torch.randn(2, 30), torch.randn(5, 2, 30) * torch.tensor([[10], [0.01]])
    expected = [row.clone().requires_grad_() for row in parameters]
    for index, (row, schedule) in enumerate(zip(expected, schedules, strict=True)):
        optimizer = torch.optim.AdamW([row], weight_decay=schedule.weight_decay)
        for step in range(5):
            row.grad, optimizer.param_groups[0]["lr"] = gradients[step, index].clone(), schedule.get_learning_rate(step)
            torch.nn.utils.clip_grad_norm_([row], 1)
            optimizer.step()
    optimizer = PackedAdamW(parameters, schedules)
    for step in range(5):
        overflowed = gradients[step] * torch.tensor([[torch.inf], [1]])
        assert optimizer.update(step, overflowed, torch.tensor([True, True])).tolist() == [False, True]
        assert optimizer.update(step, gradients[step], torch.tensor([True, False])).tolist() == [True, False]
    torch.testing.assert_close(parameters, torch.stack(expected))


def test_the_learning_rate_rises_then_falls_and_is_never_zero():
    schedule = Schedule(steps=6, learning_rate=12, warmup_fraction=1 / 3)
    assert [schedule.get_learning_rate(step) for step in range(6)] == pytest.approx([4, 8, 12, 9, 6, 3])


def test_fp16_overflow_repeats_the_step(monkeypatch):
    whisper = create_random_whisper("cpu", layer_count=1)
    examples = create_random_examples(whisper, [0.5], torch.float16)
    runs = [(create_adapter(whisper, seed=seed), [examples] * 3, 1e-2) for seed in range(2)]
    expected = train_runs(whisper, runs, dtype=torch.float16)
    monkeypatch.setattr(trainer, "INITIAL_LOSS_SCALE", 2.0**24)
    actual = train_runs(whisper, runs, dtype=torch.float16)
    torch.testing.assert_close(torch.tensor(actual.losses), torch.tensor(expected.losses), rtol=0.01, atol=0)


def test_training_stops_once_every_adapter_has_diverged():
    whisper = create_random_whisper("cpu", layer_count=1)
    examples = create_random_examples(whisper, [0.5], torch.float32)
    result = train_runs(whisper, [(create_adapter(whisper), [examples] * 50, 1e30)])
    assert len(result.losses[0]) == 2
    assert "diverged" in result.divergences[0]
