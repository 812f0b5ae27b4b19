"""Attention over concatenated sequences, in plain torch. `flash_attention` has the GPU kernel."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from dyssweep.engine.kernels import compute_softmax_gradient, get_onednn_dtypes, multiply_onednn, multiply_transposed
from dyssweep.engine.layout import Segments

_MIN_QUERIES_PER_HEAD_CALL = 64  # below this, a call for each head costs more than it saves
_MAX_CACHED_WEIGHTS = 2**18  # for one head; up to this, all heads' attention weights stay in the processor's cache


class PaddingKeys(NamedTuple):
    """The keys and values of cached padding states. Each sequence has the same number, after its real keys."""

    keys: Tensor
    values: Tensor
    segments: Segments
    bias: Tensor
    """Added to every query's logits, as [sequence, key] in fp32. It is -inf for a key that is masked."""


class KeyValues(NamedTuple):
    """The context that queries attend to. `keys` and `values` are [row, width]."""

    keys: Tensor
    values: Tensor
    segments: Segments
    padding: PaddingKeys | None = None
    is_causal: bool = False
    """Whether each query sees keys only up to its own position. The last query is aligned with the last key."""


AttentionKernel = Callable[[Tensor, Segments, KeyValues, int], Tensor]
"""Takes queries as [row, width], their segments, the keys and the head count. Unused rows of the output are zero."""


def attend_per_sequence(queries: Tensor, segments: Segments, context: KeyValues, head_count: int) -> Tensor:
    """The CPU kernel: one sequence at a time, so that no arithmetic is spent on padding."""
    query_parts = _split_rows(queries, segments)
    keys, values = (_split_rows(rows, context.segments)[1::2] for rows in (context.keys, context.values))
    biases: list[Tensor | None] = [None] * len(keys)
    padding = context.padding
    if padding:
        biases = [functional.pad(bias, (len(rows), 0)) for rows, bias in zip(keys, padding.bias, strict=True)]
        keys = [torch.cat(pair) for pair in zip(keys, padding.keys.chunk(len(keys)), strict=True)]
        values = [torch.cat(pair) for pair in zip(values, padding.values.chunk(len(values)), strict=True)]
    outputs = [torch.zeros_like(query_parts[0])]
    for *inputs, bias, unused in zip(query_parts[1::2], keys, values, biases, query_parts[2::2], strict=True):
        if len(inputs[0]):
            query, key, value = (rows.unflatten(1, (head_count, -1)).transpose(0, 1) for rows in inputs)
            outputs.append(_attend_sequence(query, key, value, bias, context.is_causal).transpose(0, 1).flatten(1))
        if len(unused):
            outputs.append(torch.zeros_like(unused))
    return torch.cat(outputs)


def attend_padded(queries: Tensor, segments: Segments, context: KeyValues, head_count: int) -> Tensor:
    """The plain GPU kernel: all sequences in one masked call, padded to `max_length`."""
    keys, values = (_pad_rows(rows, context.segments) for rows in (context.keys, context.values))
    is_visible = context.segments.is_used[:, None]
    if context.is_causal:
        last_keys = torch.arange(segments.max_length, device=queries.device)[:, None]
        last_keys = last_keys + (context.segments.lengths - segments.lengths)[:, None, None]
        is_visible = is_visible & (torch.arange(keys.shape[1], device=queries.device) <= last_keys)
    bias = is_visible.log()
    padding = context.padding
    if padding:
        keys = torch.cat([keys, padding.keys.unflatten(0, padding.bias.shape)], 1)
        values = torch.cat([values, padding.values.unflatten(0, padding.bias.shape)], 1)
        bias = torch.cat([bias, padding.bias[:, None]], 2)
    query, key, value = (
        rows.unflatten(2, (head_count, -1)).transpose(1, 2) for rows in (_pad_rows(queries, segments), keys, values)
    )
    # cuDNN's attention would build a new plan for each `max_length`.
    with sdpa_kernel([SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]):
        padded = functional.scaled_dot_product_attention(query, key, value, bias.to(queries.dtype)[:, None])
    output = queries.new_zeros(len(queries) + 1, queries.shape[1])
    return output.index_copy_(0, segments.target_rows, padded.transpose(1, 2).reshape(-1, queries.shape[1]))[:-1]


def _split_rows(rows: Tensor, segments: Segments) -> list[Tensor]:
    """Split `rows` into unused runs at the even indices and sequences at the odd ones."""
    bounds = torch.stack([segments.starts, segments.starts + segments.lengths], 1).flatten()
    return list(rows.split(functional.pad(bounds, (1, 0)).diff(append=torch.tensor([len(rows)])).tolist()))


def _pad_rows(rows: Tensor, segments: Segments) -> Tensor:
    """Return [sequence, position, width]."""
    padded = rows if segments.is_strided else rows.index_select(0, segments.source_rows)
    return padded.unflatten(0, (-1, segments.max_length))


def _attend_sequence(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, is_causal: bool) -> Tensor:
    """`query`, `key` and `value` are [head, position, head_dim], and `bias` is [key]."""
    query_count, key_count = query.shape[1], key.shape[1]
    if is_causal:
        bias = torch.full((query_count, key_count), -torch.inf).triu(key_count - query_count + 1)
    bias = None if bias is None else bias.to(query.dtype)
    if query.dtype not in get_onednn_dtypes():
        mask = None if bias is None else bias.expand(query_count, key_count)
        return functional.scaled_dot_product_attention(query[None], key[None], value[None], mask)[0]
    query = query * query.shape[2] ** -0.5
    fits_cache = query.dtype == torch.bfloat16 and query_count * key_count <= _MAX_CACHED_WEIGHTS
    if is_causal or fits_cache or query_count < _MIN_QUERIES_PER_HEAD_CALL:
        logits = query @ key.mT
        return (logits if bias is None else logits.add_(bias)).softmax(-1) @ value
    return _PerHeadAttention.apply(query.contiguous(), key.contiguous(), value.contiguous(), bias)


class _PerHeadAttention(torch.autograd.Function):
    """One sequence on oneDNN. The backward pass recomputes the attention weights, so memory is linear in length."""

    @staticmethod
    def forward(context: Any, queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(queries, keys, values, bias)
        outputs = [
            multiply_onednn(multiply_onednn(query, key, bias).softmax(-1), value.T)
            for query, key, value in zip(queries, keys, values, strict=True)
        ]
        return torch.stack(outputs)

    @staticmethod
    def backward(context: Any, gradients: Tensor) -> tuple[Tensor | None, ...]:
        *inputs, bias = context.saved_tensors
        heads = []
        for query, key, value, gradient in zip(*inputs, gradients.contiguous(), strict=True):
            weights = multiply_onednn(query, key, bias).softmax(-1)
            logit_gradient = compute_softmax_gradient(multiply_onednn(gradient, value), weights)
            query_gradient = multiply_onednn(logit_gradient, key.T)
            key_gradient = multiply_transposed(logit_gradient, query)
            heads.append((query_gradient, key_gradient, multiply_transposed(weights, gradient)))
        return *map(torch.stack, zip(*heads, strict=True)), None
