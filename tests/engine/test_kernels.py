"""Each kernel against torch's own operators in double precision. Flash attention runs where there is a GPU."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.nn import functional

from dyssweep.engine import attention, kernels
from dyssweep.engine.attention import KeyValues, PaddingKeys, attend_padded, attend_per_sequence
from dyssweep.engine.kernels import apply_linear
from dyssweep.engine.layout import Segments

HEAD_COUNT, PADDING_COUNT = 2, 136
# Query lengths, key lengths, whether there are padding keys, and whether attention is causal.
CASES = {
    "encoder": ([72, 5, 520], [72, 5, 520], True, False),
    "full window": ([130, 64], [130, 64], False, False),
    "cross": ([7, 70, 1], [72, 200, 16], True, False),
    "causal": ([7, 70, 1], [7, 70, 1], False, True),
    "decoding": ([1, 0, 4], [9, 9, 9], False, True),
}


def assert_same_with_gradients(function, reference, inputs, tolerance):
    exact_inputs = [tensor.detach().cpu().double().requires_grad_() for tensor in inputs]
    actual, expected = function(*inputs), reference(*exact_inputs)
    upstream = torch.randn_like(actual)
    gradients = torch.autograd.grad(actual, inputs, upstream)
    expected_gradients = torch.autograd.grad(expected, exact_inputs, upstream.cpu().double())
    for result, expected_result in zip([actual, *gradients], [expected, *expected_gradients], strict=True):
        assert (result.cpu() - expected_result).norm() < tolerance * expected_result.norm()


def create_segments(lengths, device):
    """Three unused rows follow each sequence."""
    spans = torch.tensor(lengths, device=device) + 3
    return Segments(spans.cumsum(0) - spans, spans - 3, int(spans.sum()), max(lengths))


def select_cpu_library(monkeypatch, use_onednn):
    """Both libraries are tested on any x86 processor."""
    dtypes = kernels.probe_onednn_dtypes() if use_onednn else []
    for module in (attention, kernels):
        monkeypatch.setattr(module, "get_onednn_dtypes", lambda: dtypes)


def load_kernel(name):
    """Return the kernel and its device."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    if name.startswith("per sequence"):
        return attend_per_sequence, "cpu"
    if name == "padded":
        return attend_padded, device
    if device == "cpu" and not os.environ.get("TRITON_INTERPRET"):
        pytest.skip("needs a GPU, or Triton with TRITON_INTERPRET=1")
    from dyssweep.engine.gpu.flash_attention import attend_flash

    return attend_flash, device


@pytest.mark.parametrize("kernel_name", ["per sequence", "per sequence on oneDNN", "padded", "flash"])
@pytest.mark.parametrize(
    ("dtype", "head_dim", "tolerance"),
    [(torch.float32, 8, 1e-5), (torch.float16, 64, 0.003), (torch.bfloat16, 64, 0.02)],
)
@pytest.mark.parametrize("case", CASES)
def test_attention(kernel_name, dtype, head_dim, tolerance, case, monkeypatch):
    select_cpu_library(monkeypatch, kernel_name.endswith("oneDNN"))
    kernel, device = load_kernel(kernel_name)
    if (kernel_name, device, dtype) == ("flash", "cpu", torch.bfloat16):
        pytest.skip("Triton's interpreter has no bf16")
    query_lengths, key_lengths, has_padding, is_causal = CASES[case]
    segments, key_segments = create_segments(query_lengths, device), create_segments(key_lengths, device)
    padding_segments = Segments.create_strided(len(key_lengths), PADDING_COUNT, device)
    torch.manual_seed(0)
    bias = torch.randint(4, (len(key_lengths), PADDING_COUNT), device=device).log()
    bias[0] = -torch.inf
    row_counts = [segments.row_count] + [key_segments.row_count] * 2 + [padding_segments.row_count] * 2 * has_padding
    inputs = [
        torch.randn(count, HEAD_COUNT * head_dim, dtype=dtype, device=device, requires_grad=True)
        for count in row_counts
    ]

    def attend(queries, keys, values, *padding):
        padding = PaddingKeys(*padding, padding_segments, bias) if padding else None
        return kernel(queries, segments, KeyValues(keys, values, key_segments, padding, is_causal), HEAD_COUNT)

    def attend_reference(queries, keys, values, *padding):
        """One call over all rows, with a mask for which query may see which key."""
        mask = torch.full((len(queries), len(keys) + padding_segments.row_count * has_padding), -torch.inf).double()
        for index, (query_length, key_length) in enumerate(zip(query_lengths, key_lengths, strict=True)):
            for position in range(query_length):
                row, start = mask[segments.starts[index].item() + position], key_segments.starts[index].item()
                row[start : start + key_length - (query_length - 1 - position) * is_causal] = 0
                if has_padding:
                    row[len(keys) :].view(bias.shape)[index] = bias[index].cpu()
        inputs = queries, torch.cat([keys, *padding[:1]]), torch.cat([values, *padding[1:]])
        heads = (rows.unflatten(1, (HEAD_COUNT, -1)).transpose(0, 1) for rows in inputs)
        return functional.scaled_dot_product_attention(*heads, mask).transpose(0, 1).flatten(1)

    assert_same_with_gradients(attend, attend_reference, inputs, tolerance)


@pytest.mark.skipif(not torch.backends.mkl.is_available(), reason="needs an x86 build of torch")
def test_onednn_is_disabled_if_torch_lacks_a_private_operator(monkeypatch):
    assert torch.float32 in kernels.probe_onednn_dtypes()
    monkeypatch.delattr(torch, "_softmax_backward_data")
    assert kernels.probe_onednn_dtypes() == []


def test_native_bf16_detection_matches_cpuinfo():
    assert kernels.has_native_cpu_bf16() == ("avx512_bf16" in Path("/proc/cpuinfo").read_text())


def test_bf16_attention_runs_on_a_processor_without_bf16():
    code = (
        "import torch; from dyssweep.engine import kernels; kernels.get_onednn_dtypes = kernels.probe_onednn_dtypes; "
        "from dyssweep.engine.attention import *; rows = torch.ones(600, 64).bfloat16(); "
        "segments = Segments.create_strided(1, 600, 'cpu'); "
        "assert attend_per_sequence(rows, segments, KeyValues(rows, rows, segments), 1).allclose(rows, 0.01)"
    )
    subprocess.run([sys.executable, "-c", code], env=os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}, check=True)


@pytest.mark.parametrize(("row_count", "input_size", "output_size"), [(1, 8, 8), (70, 96, 4), (15, 4, 96)])
def test_onednn_linear_layers(row_count, input_size, output_size, monkeypatch):
    select_cpu_library(monkeypatch, use_onednn=True)
    torch.manual_seed(0)
    layer = torch.nn.Linear(input_size, output_size)
    inputs = [torch.randn(row_count, input_size, requires_grad=True), layer.weight, layer.bias]
    assert_same_with_gradients(apply_linear, functional.linear, inputs, 1e-5)
