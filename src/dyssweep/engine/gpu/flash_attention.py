"""Flash attention (Dao et al., 2022) over concatenated sequences, in Triton, which CUDA builds of torch include.

torch's variable-length attention takes neither a key bias nor a second run of keys, so the padding cache would have to
be interleaved with each layer's keys, in wider heads. These kernels read it in place. They use no atomic additions.

Lengths and flags are run-time arguments, so each kernel is compiled once for a model and dtype.
"""

# Triton parses the annotations of a kernel's parameters, so only its constants have any.
# mypy: disable-error-code="no-untyped-def, untyped-decorator"

import math
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from dyssweep.engine.attention import KeyValues, PaddingKeys
from dyssweep.engine.layout import TILE_SIZE, Segments

TILE = tl.constexpr(TILE_SIZE)
LOG2_E = tl.constexpr(math.log2(math.e))
UNLIMITED = tl.constexpr(2**30)
PRECISION = tl.constexpr("tf32x3")  # applies to fp32 inputs only, and keeps about fp32's accuracy


def attend_flash(queries: Tensor, segments: Segments, context: KeyValues, head_count: int) -> Tensor:
    """The fast GPU kernel. See `attention.AttentionKernel`."""
    padding_keys, padding_values = context.padding[:2] if context.padding else (None, None)
    inputs = (queries, context.keys, context.values, padding_keys, padding_values)
    return _FlashAttention.apply(*inputs, segments, context, head_count)


class _FlashAttention(torch.autograd.Function):
    @staticmethod
    def forward(state: Any, queries: Tensor, *arguments: Any) -> Tensor:
        *key_values, segments, context, head_count = arguments
        output = torch.zeros_like(queries)
        log_sums = queries.new_empty(len(queries), head_count, dtype=torch.float32)
        _compute_output[len(segments.tiles) * head_count,](
            queries, output, log_sums, *_get_arguments(segments, context, log_sums), **_get_sizes(queries, head_count)
        )
        state.save_for_backward(queries, output, log_sums, *key_values)
        state.segments, state.key_segments, state.is_causal = segments, context.segments, context.is_causal
        state.padding_layout = context.padding and (context.padding.segments, context.padding.bias)
        return output

    @staticmethod
    def backward(state: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        queries, output, log_sums, keys, values, padding_keys, padding_values = state.saved_tensors
        padding = state.padding_layout and PaddingKeys(padding_keys, padding_values, *state.padding_layout)
        context = KeyValues(keys, values, state.key_segments, padding, state.is_causal)
        segments, head_count, gradient = state.segments, log_sums.shape[1], gradient.contiguous()
        sizes = _get_sizes(queries, head_count)
        query_gradient, row_sums = torch.zeros_like(queries), torch.empty_like(log_sums)
        arguments = _get_arguments(segments, context, log_sums)
        _compute_query_gradient[len(segments.tiles) * head_count,](
            queries, output, gradient, log_sums, row_sums, query_gradient, *arguments, **sizes
        )

        def compute_key_gradients(run: KeyValues, bias: Tensor | None) -> tuple[Tensor, Tensor]:
            gradients = torch.zeros_like(run.keys), torch.zeros_like(run.values)
            _compute_key_gradients[len(run.segments.tiles) * head_count,](
                *(queries, gradient, log_sums, row_sums, segments.starts, segments.lengths),
                *(run.keys, run.values, *gradients, run.segments.tiles, run.segments.starts, run.segments.lengths),
                *(log_sums if bias is None else bias, int(bias is not None), int(run.is_causal)),
                **sizes,
            )
            return gradients

        padding_gradients: tuple[Tensor | None, ...] = (None, None)
        if padding:
            run = KeyValues(padding.keys, padding.values, padding.segments)
            padding_gradients = compute_key_gradients(run, padding.bias)
        return query_gradient, *compute_key_gradients(context, None), *padding_gradients, None, None, None


def _get_arguments(segments: Segments, context: KeyValues, placeholder: Tensor) -> tuple[Tensor | int, ...]:
    """Return the arguments from `tiles` to `is_causal`. `placeholder` is an fp32 tensor that is never read."""
    padding = context.padding or PaddingKeys(context.keys, context.values, context.segments, placeholder)
    return (
        *(segments.tiles, segments.starts, segments.lengths),
        *(context.keys, context.values, context.segments.starts, context.segments.lengths),
        *(padding.keys, padding.values, padding.bias),
        *(padding.segments.max_length if context.padding else 0, int(context.is_causal)),
    )


def _get_sizes(queries: Tensor, head_count: int) -> dict[str, int]:
    stage_count = 1 if queries.dtype == torch.float32 else 2
    return {"HEADS": head_count, "DIM": queries.shape[1] // head_count, "num_warps": 4, "num_stages": stage_count}


@triton.jit
def _locate_tile(tiles, HEADS: tl.constexpr):
    """Return this program's sequence, first position and head."""
    tile = tl.program_id(0) // HEADS
    return tl.load(tiles + 2 * tile), tl.load(tiles + 2 * tile + 1).to(tl.int32), tl.program_id(0) % HEADS


@triton.jit
def _address_rows(matrix, start, positions, length, head, HEADS: tl.constexpr, DIM: tl.constexpr):
    """Return the pointers to one head of some rows of a sequence, and their mask."""
    columns = tl.arange(0, 16 if DIM <= 16 else 64 if DIM <= 64 else 128)
    offsets = positions[:, None] * (HEADS * DIM) + columns[None, :]
    return matrix + (start * HEADS + head) * DIM + offsets, (positions[:, None] < length) & (columns[None, :] < DIM)


@triton.jit
def _load_rows(matrix, start, positions, length, head, HEADS: tl.constexpr, DIM: tl.constexpr):
    pointers, mask = _address_rows(matrix, start, positions, length, head, HEADS, DIM)
    return tl.load(pointers, mask, other=0.0)


@triton.jit
def _store_rows(rows, matrix, start, positions, length, head, HEADS: tl.constexpr, DIM: tl.constexpr):
    pointers, mask = _address_rows(matrix, start, positions, length, head, HEADS, DIM)
    tl.store(pointers, rows.to(matrix.dtype.element_ty), mask)


@triton.jit
def _multiply(left, right):
    return tl.dot(left.to(right.dtype), right, input_precision=PRECISION)


@triton.jit
def _compute_logits(query, key, key_positions, key_end, bias, HAS_BIAS: tl.constexpr, DIM: tl.constexpr):
    """Return base-2 logits as [query, key]. `key_end` is the number of visible keys, for each query or for all."""
    logits = _multiply(query, tl.trans(key)) * (LOG2_E * DIM**-0.5)
    if HAS_BIAS:
        key_bias = tl.load(bias + key_positions, key_positions < key_end, other=-float("inf"))
        return logits + (key_bias * LOG2_E)[None, :]
    else:  # noqa: RET505  Triton also compiles the statements after a return
        return tl.where(key_positions[None, :] < key_end[:, None], logits, -float("inf"))


@triton.jit
def _accumulate_output(
    output, total, maximum, query, keys, values, start, length, key_end, bias, head,
    HAS_BIAS: tl.constexpr, HEADS: tl.constexpr, DIM: tl.constexpr,
):  # fmt: skip
    """Add one run of keys to an online softmax."""
    for first in range(0, length, TILE):
        positions = first + tl.arange(0, TILE)
        key = _load_rows(keys, start, positions, length, head, HEADS, DIM)
        value = _load_rows(values, start, positions, length, head, HEADS, DIM)
        logits = _compute_logits(query, key, positions, key_end, bias, HAS_BIAS, DIM)
        new_maximum = tl.maximum(maximum, tl.max(logits, 1))
        weights, correction = tl.exp2(logits - new_maximum[:, None]), tl.exp2(maximum - new_maximum)
        output = output * correction[:, None] + _multiply(weights, value)
        total, maximum = total * correction + tl.sum(weights, 1), new_maximum
    return output, total, maximum


@triton.jit(do_not_specialize=["padding_count", "is_causal"])
def _compute_output(
    queries, outputs, log_sums, tiles, starts, lengths, keys, values, key_starts, key_lengths,
    padding_keys, padding_values, bias, padding_count, is_causal, HEADS: tl.constexpr, DIM: tl.constexpr,
):  # fmt: skip
    sequence, first, head = _locate_tile(tiles, HEADS)
    start, length = tl.load(starts + sequence), tl.load(lengths + sequence).to(tl.int32)
    if first >= length:
        return
    key_start, key_length = tl.load(key_starts + sequence), tl.load(key_lengths + sequence).to(tl.int32)
    positions = first + tl.arange(0, TILE)
    key_end = tl.minimum(key_length, positions + 1 + tl.where(is_causal != 0, key_length - length, UNLIMITED))
    query = _load_rows(queries, start, positions, length, head, HEADS, DIM)
    output, total = tl.zeros(query.shape, tl.float32), tl.zeros([TILE], tl.float32)
    maximum = tl.full([TILE], -float("inf"), tl.float32)
    output, total, maximum = _accumulate_output(
        output, total, maximum, query, keys, values, key_start, key_length, key_end, bias, head, False, HEADS, DIM
    )
    padding_start = sequence * padding_count
    output, total, maximum = _accumulate_output(
        output, total, maximum, query, padding_keys, padding_values, padding_start, padding_count, padding_count,
        bias + padding_start, head, True, HEADS, DIM,
    )  # fmt: skip
    _store_rows(output / total[:, None], outputs, start, positions, length, head, HEADS, DIM)
    tl.store(log_sums + (start + positions) * HEADS + head, maximum + tl.log2(total), positions < length)


@triton.jit
def _accumulate_query_gradient(
    result, query, gradient, log_sum, row_sum, keys, values, start, length, key_end, bias, head,
    HAS_BIAS: tl.constexpr, HEADS: tl.constexpr, DIM: tl.constexpr,
):  # fmt: skip
    for first in range(0, length, TILE):
        positions = first + tl.arange(0, TILE)
        key = _load_rows(keys, start, positions, length, head, HEADS, DIM)
        value = _load_rows(values, start, positions, length, head, HEADS, DIM)
        weights = tl.exp2(_compute_logits(query, key, positions, key_end, bias, HAS_BIAS, DIM) - log_sum[:, None])
        result += _multiply(weights * (_multiply(gradient, tl.trans(value)) - row_sum[:, None]), key)
    return result


@triton.jit(do_not_specialize=["padding_count", "is_causal"])
def _compute_query_gradient(
    queries, outputs, gradients, log_sums, row_sums, results, tiles, starts, lengths, keys, values, key_starts,
    key_lengths, padding_keys, padding_values, bias, padding_count, is_causal, HEADS: tl.constexpr, DIM: tl.constexpr,
):  # fmt: skip
    """Also writes `row_sums`, the dot product of each output row with its gradient."""
    sequence, first, head = _locate_tile(tiles, HEADS)
    start, length = tl.load(starts + sequence), tl.load(lengths + sequence).to(tl.int32)
    if first >= length:
        return
    key_start, key_length = tl.load(key_starts + sequence), tl.load(key_lengths + sequence).to(tl.int32)
    positions = first + tl.arange(0, TILE)
    key_end = tl.minimum(key_length, positions + 1 + tl.where(is_causal != 0, key_length - length, UNLIMITED))
    query = _load_rows(queries, start, positions, length, head, HEADS, DIM)
    gradient = _load_rows(gradients, start, positions, length, head, HEADS, DIM)
    output = _load_rows(outputs, start, positions, length, head, HEADS, DIM)
    row_sum = tl.sum(output.to(tl.float32) * gradient.to(tl.float32), 1)
    tl.store(row_sums + (start + positions) * HEADS + head, row_sum, positions < length)
    log_sum = tl.load(log_sums + (start + positions) * HEADS + head, positions < length, other=0.0)
    result = _accumulate_query_gradient(
        tl.zeros(query.shape, tl.float32), query, gradient, log_sum, row_sum, keys, values, key_start, key_length,
        key_end, bias, head, False, HEADS, DIM,
    )  # fmt: skip
    padding_start = sequence * padding_count
    result = _accumulate_query_gradient(
        result, query, gradient, log_sum, row_sum, padding_keys, padding_values, padding_start, padding_count,
        padding_count, bias + padding_start, head, True, HEADS, DIM,
    )  # fmt: skip
    _store_rows(result * DIM**-0.5, results, start, positions, length, head, HEADS, DIM)


@triton.jit(do_not_specialize=["has_bias", "is_causal"])
def _compute_key_gradients(
    queries, gradients, log_sums, row_sums, query_starts, query_lengths, keys, values, key_results, value_results,
    tiles, starts, lengths, bias, has_bias, is_causal, HEADS: tl.constexpr, DIM: tl.constexpr,
):  # fmt: skip
    """One tile of keys, against all of its sequence's queries. Logits are [key, query] here."""
    sequence, first, head = _locate_tile(tiles, HEADS)
    start, length = tl.load(starts + sequence), tl.load(lengths + sequence).to(tl.int32)
    if first >= length:
        return
    query_start, query_length = tl.load(query_starts + sequence), tl.load(query_lengths + sequence).to(tl.int32)
    positions = first + tl.arange(0, TILE)
    first_query = positions - tl.where(is_causal != 0, length - query_length, UNLIMITED)
    key = _load_rows(keys, start, positions, length, head, HEADS, DIM)
    value = _load_rows(values, start, positions, length, head, HEADS, DIM)
    key_bias = tl.load(bias + start + positions, (positions < length) & (has_bias != 0), other=0.0) * LOG2_E
    key_result, value_result = tl.zeros(key.shape, tl.float32), tl.zeros(key.shape, tl.float32)
    for query_first in range(0, query_length, TILE):
        rows = query_first + tl.arange(0, TILE)
        query = _load_rows(queries, query_start, rows, query_length, head, HEADS, DIM)
        gradient = _load_rows(gradients, query_start, rows, query_length, head, HEADS, DIM)
        log_sum = tl.load(log_sums + (query_start + rows) * HEADS + head, rows < query_length, other=float("inf"))
        row_sum = tl.load(row_sums + (query_start + rows) * HEADS + head, rows < query_length, other=0.0)
        logits = _multiply(key, tl.trans(query)) * (LOG2_E * DIM**-0.5) + key_bias[:, None]
        weights = tl.where(rows[None, :] >= first_query[:, None], tl.exp2(logits - log_sum[None, :]), 0.0)
        value_result += _multiply(weights, gradient)
        key_result += _multiply(weights * (_multiply(value, tl.trans(gradient)) - row_sum[None, :]), query)
    _store_rows(key_result * DIM**-0.5, key_results, start, positions, length, head, HEADS, DIM)
    _store_rows(value_result, value_results, start, positions, length, head, HEADS, DIM)
