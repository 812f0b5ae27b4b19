"""The fast path and its self-check. Without a GPU, its kernel and its graphs are replaced by equivalents."""

import sys
from functools import partial
from itertools import count
from types import SimpleNamespace

import pytest
import torch
from support.engine import (
    ALL_TARGETS,
    DEVICE,
    create_adapter,
    create_random_examples,
    create_random_whisper,
    train_runs,
)

from dyssweep.engine import trainer
from dyssweep.engine.attention import attend_padded
from dyssweep.engine.base import DecodeRequest
from dyssweep.engine.gpu import cuda_graphs
from dyssweep.engine.gpu.fast_path import PLAIN, ExecutionMode, MismatchError
from dyssweep.engine.gpu.self_check import verify_attention
from dyssweep.engine.pack import AdapterPack
from dyssweep.engine.whisper import decoding
from dyssweep.engine.whisper.decoding import WhisperDecoder

PREFIX = [31, 33, 35, 39]
FAST = ExecutionMode(flash=True, graph=True)
needs_cuda = pytest.mark.skipif(DEVICE != "cuda", reason="needs a GPU")


class EagerGradients(cuda_graphs.GraphedGradients):
    """Has the real static buffers, and runs the function on them instead of replaying a graph."""

    def _reserve_pool(self, row_count):
        pass

    def _capture(self, run):
        return SimpleNamespace(replay=run)


@pytest.fixture
def whisper(monkeypatch):
    model = create_random_whisper(DEVICE)
    if DEVICE == "cpu":
        model.fast_path.is_available = True
        monkeypatch.setattr(trainer, "GraphedGradients", EagerGradients)
        monkeypatch.setitem(
            sys.modules, "dyssweep.engine.gpu.flash_attention", SimpleNamespace(attend_flash=attend_padded)
        )
    return model


def create_runs(whisper, dtype=torch.float32):
    """Three adapters, on batches whose shapes change, recur and reach new maxima."""
    examples = create_random_examples(whisper, [0.5, 1, 2, 0.7, 4, 3], dtype)
    batches = [examples[index : index + 2] for index in (0, 2, 0, 4, 1, 2, 0, 4)]
    return [(create_adapter(whisper, seed=seed), batches[seed : seed + 6], 1e-3) for seed in range(3)]


def train_plain(whisper, runs, dtype=torch.float32):
    whisper.fast_path.is_available = False
    return train_runs(whisper, runs, dtype=dtype)


def replace_flash_kernel(monkeypatch, kernel):
    monkeypatch.setitem(sys.modules, "dyssweep.engine.gpu.flash_attention", SimpleNamespace(attend_flash=kernel))


def assert_same_losses(actual, expected, tolerance):
    torch.testing.assert_close(torch.tensor(actual.losses), torch.tensor(expected.losses), rtol=tolerance, atol=0)


@pytest.mark.parametrize(
    ("dtype", "tolerance"),
    [
        (torch.float32, 1e-3),
        pytest.param(torch.float16, 0.01, marks=needs_cuda),
        pytest.param(torch.bfloat16, 0.03, marks=needs_cuda),
    ],
)
def test_fast_path_passes_and_trains_as_the_plain_path_does(whisper, dtype, tolerance):
    runs = create_runs(whisper, dtype)
    fast = train_runs(whisper, runs, dtype=dtype)
    assert fast.mode == FAST
    assert_same_losses(fast, train_plain(whisper, runs, dtype), tolerance)


def test_long_sweep_is_compiled(whisper, monkeypatch):
    if DEVICE == "cpu":  # traces both passes, without the minute that a C++ compiler would take
        monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="aot_eager"))
    runs = create_runs(whisper)
    compiled = train_runs(whisper, runs, planned_steps=10**12)
    assert compiled.mode == FAST._replace(compiled=True)
    assert_same_losses(compiled, train_plain(whisper, runs), 1e-3)


@pytest.mark.parametrize("stale_name", ["frames", "padding_states", "audio_lengths", "tokens", "labels", "parameters"])
def test_stale_input_fails_the_self_check(whisper, monkeypatch, caplog, stale_name):
    copy_input, first_values = cuda_graphs.GraphedGradients._copy_input, {}

    def copy_stale_input(self, name, tensor):
        return copy_input(self, name, first_values.setdefault(name, tensor) if name == stale_name else tensor)

    monkeypatch.setattr(cuda_graphs.GraphedGradients, "_copy_input", copy_stale_input)
    runs = create_runs(whisper)
    result = train_runs(whisper, runs)
    assert result.mode == ExecutionMode(flash=True)
    assert "flash+graph is disabled" in caplog.text
    assert "MismatchError" in caplog.text
    assert_same_losses(result, train_plain(whisper, runs), 1e-3)


def test_kernel_error_is_logged_and_the_plain_path_is_used(whisper, monkeypatch, caplog):
    def fail(*_):
        raise RuntimeError("no kernel image is available")

    replace_flash_kernel(monkeypatch, fail)
    assert [train_runs(whisper, create_runs(whisper)).mode for _ in range(2)] == [PLAIN] * 2
    assert ["no kernel image" in record.message for record in caplog.records] == [
        True,
        True,
    ]  # with a graph, and without


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_attention_check_accepts_rounding_and_finds_a_small_error_in_one_gradient(dtype):
    def attend_with_error(queries, *arguments):
        queries.register_hook(lambda gradient: 1.05 * gradient)
        return attend_padded(queries, *arguments)

    verify_attention(attend_padded, 2, 128, dtype, torch.device(DEVICE))
    with pytest.raises(MismatchError, match="differs by"):
        verify_attention(attend_with_error, 2, 128, dtype, torch.device(DEVICE))


def test_error_after_the_self_check_continues_on_the_plain_path(whisper, monkeypatch, caplog):
    reserve_pool, calls = trainer.GraphedGradients._reserve_pool, count()

    def fail_at_third_step(self, row_count):
        if next(calls) == 2 + 2:  # after the self-check's two batches
            raise RuntimeError("operation not permitted when stream is capturing")
        reserve_pool(self, row_count)

    monkeypatch.setattr(trainer.GraphedGradients, "_reserve_pool", fail_at_third_step)
    runs = create_runs(whisper)
    result = train_runs(whisper, runs)
    assert result.mode == PLAIN
    assert not train_runs(whisper, runs).mode.graph
    assert "stream is capturing" in caplog.text
    assert_same_losses(result, train_plain(whisper, runs), 1e-3)


def test_out_of_memory_does_not_disable_fast_path(whisper, monkeypatch):
    def run_out_of_memory(*_):
        raise torch.OutOfMemoryError

    with monkeypatch.context() as patch:
        replace_flash_kernel(patch, run_out_of_memory)
        with pytest.raises(torch.OutOfMemoryError):
            train_runs(whisper, create_runs(whisper))
    assert train_runs(whisper, create_runs(whisper)).mode == FAST


def decode_pack(whisper):
    """Return the tokens from the default path and from the plain one, for two adapters on three clips."""
    adapters = [create_adapter(whisper, ALL_TARGETS, seed, noise=0.05) for seed in range(2)]
    decoder = WhisperDecoder(whisper, AdapterPack(adapters, whisper.weights), PREFIX, 1)
    examples = create_random_examples(whisper, [0.5, 1, 2], torch.float32)
    requests = [DecodeRequest(example.features, index) for example in examples for index in (1, 0)]
    return list(decoder.decode(requests)), list(decoder.decode_in_mode(requests, PLAIN))


@needs_cuda
def test_fp16_decoding_gives_the_fp32_tokens(whisper, caplog):
    actual, expected = decode_pack(whisper)
    assert [result.tokens for result in actual] == [result.tokens for result in expected]
    assert actual != expected  # the margins come from fp16
    assert not caplog.records


def test_transcripts_with_a_small_margin_are_decoded_again_in_fp32(whisper, monkeypatch):
    margins = [0.5, decoding.MIN_FP16_MARGIN / 2, float("nan"), 3]

    def decode_in_mode(self, requests, mode):
        for request in requests:
            yield decoding.DecodedTokens([request.adapter_index, mode.fp16], False, margins[request.adapter_index])

    monkeypatch.setattr(WhisperDecoder, "decode_in_mode", decode_in_mode)
    monkeypatch.setattr(WhisperDecoder, "_verify_mode", lambda *_: None)
    results = WhisperDecoder(whisper, None, PREFIX, 1).decode(DecodeRequest(None, index) for index in range(4))
    assert [result.tokens for result in results] == [[0, True], [1, False], [2, False], [3, True]]


def test_wrong_kernel_is_not_used_for_decoding(whisper, monkeypatch, caplog):
    replace_flash_kernel(monkeypatch, lambda queries, *_: torch.zeros_like(queries))
    actual, expected = decode_pack(whisper)
    assert actual == expected
    assert "flash+fp16 is disabled" in caplog.text


@pytest.mark.parametrize(
    "dtype", [torch.float32, *(pytest.param(t, marks=needs_cuda) for t in (torch.half, torch.bfloat16))]
)
def test_pack_learns_a_different_text_for_each_adapter(whisper, dtype):
    whisper.fast_path.is_available = DEVICE == "cuda"
    [example], texts = create_random_examples(whisper, [0.5], dtype), [[5, 6, 7], [9, 8]]
    runs = [(create_adapter(whisper, ALL_TARGETS), [[example._replace(tokens=text)]] * 60, 1e-2) for text in texts]
    decoder = WhisperDecoder(whisper, train_runs(whisper, runs, dtype=dtype).pack, PREFIX, 8)
    requests = [DecodeRequest(example.features, index) for index in range(2)]
    assert [result.tokens for result in decoder.decode(requests)] == texts
