"""Whisper's decoding over the exact 30 s window, for all the adapters of a pack together.

A GPU decodes in fp16. A clip whose two best logits were ever closer than `MIN_FP16_MARGIN` is decoded again in fp32,
since that is where fp16 can rank them differently from stock `generate`. A beam search has many such near ties,
so it always runs in fp32.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from dyssweep.engine.attention import KeyValues
from dyssweep.engine.base import DecodeRequest
from dyssweep.engine.decode_options import compute_token_limit
from dyssweep.engine.device import copy_to_device, get_free_bytes, get_inference_batch_size
from dyssweep.engine.gpu.fast_path import PLAIN, ExecutionMode, MismatchError
from dyssweep.engine.kernels import apply_linear
from dyssweep.engine.layout import Segments
from dyssweep.engine.network import Network
from dyssweep.engine.pack import AdapterPack
from dyssweep.engine.vocabulary import Vocabulary, VocabularyState
from dyssweep.engine.whisper.batch import collate_windows
from dyssweep.engine.whisper.beam_search import BeamSearch, DecodedTokens
from dyssweep.engine.whisper.forward import DECODER, encode_windows, reads_audio, run_decoder
from dyssweep.engine.whisper.padding_cache import WINDOW_POSITIONS
from dyssweep.engine.whisper.tokenizer import get_end_token

if TYPE_CHECKING:
    from dyssweep.engine.whisper.model import Whisper

MIN_FP16_MARGIN = 0.02
"""The smallest gap between the two best logits that fp16 is trusted to rank."""
_MAX_OUTPUT_ERROR = 0.02
_CPU_BATCH_SIZE, _MAX_GPU_BATCH_SIZE = 8, 1024
_MEMORY_FRACTION = 0.6


def get_token_limit(max_positions: int, seconds: float, prefix: Sequence[int], tokens_per_second: float) -> int:
    """Return `max_new_tokens` for a clip, which keeps one decoder loop from outweighing a test set."""
    return min(compute_token_limit(seconds, tokens_per_second), max_positions - len(prefix))


@dataclass(frozen=True)
class WhisperDecoder:
    """Decodes with `model` and the adapters in `pack`, after `prefix` and within `get_token_limit`."""

    model: "Whisper"
    pack: AdapterPack | None
    prefix: Sequence[int]
    tokens_per_second: float
    beam_count: int = 1
    vocabulary: Vocabulary | None = None

    def decode(self, requests: Iterable[DecodeRequest]) -> Iterator[DecodedTokens]:
        """Yield each request's tokens, in order."""
        requests = iter(requests)
        first = list(islice(requests, 2))
        if not first:
            return
        candidates = [ExecutionMode(flash=True, fp16=True)] if self.beam_count == 1 else []
        mode = self.model.fast_path.select_mode("decoding", candidates, lambda mode: self._verify_mode(mode, first))
        requests = chain(first, requests)
        if mode == PLAIN:
            yield from self.decode_in_mode(requests, PLAIN)
            return
        while chunk := list(islice(requests, _MAX_GPU_BATCH_SIZE)):
            results = list(self.decode_in_mode(chunk, mode))
            uncertain = [i for i, result in enumerate(results) if not MIN_FP16_MARGIN <= result.min_margin < math.inf]
            for index, result in zip(uncertain, self.decode_in_mode((chunk[i] for i in uncertain), PLAIN), strict=True):
                results[index] = result
            yield from results

    def decode_in_mode(self, requests: Iterable[DecodeRequest], mode: ExecutionMode) -> Iterator[DecodedTokens]:
        """Decode in `mode` alone. Running out of memory halves the batch size."""
        network = self._get_base_network(mode)
        if self.pack:
            network = self.pack.bind(network, self.pack.parameters)
        requests, batch_size = iter(requests), self._get_batch_size(network)
        while batch := list(islice(requests, batch_size)):
            try:
                results = self._decode_batch(network, batch)
            except torch.OutOfMemoryError:
                if len(batch) == 1:
                    raise
                requests, batch_size = chain(batch, requests), len(batch) // 2
            else:
                yield from results

    def _get_base_network(self, mode: ExecutionMode) -> Network:
        if mode.fp16:
            torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
        dtype = torch.float16 if mode.fp16 else torch.float32
        return self.model.get_network(dtype, mode.load_kernels(self.model.device))

    @torch.no_grad()
    def _verify_mode(self, mode: ExecutionMode, requests: Sequence[DecodeRequest]) -> None:
        """Compare the base model's output with the plain path's, after the prefix and after one more token."""
        prefixes = torch.tensor([self.prefix] * len(requests), device=self.model.device)
        is_active = torch.ones(len(requests), dtype=torch.bool, device=self.model.device)

        def compute_outputs(network: Network) -> Tensor:
            state = _DecoderState(self.model.config, network, self._encode(network, requests), len(self.prefix) + 1)
            return torch.cat([state.advance(tokens, is_active) for tokens in (prefixes, prefixes[:, -1:])]).float()

        actual = compute_outputs(self._get_base_network(mode))
        expected = compute_outputs(self._get_base_network(PLAIN))
        error = float(((actual - expected).norm(dim=1) / expected.norm(dim=1)).max())
        if not error <= _MAX_OUTPUT_ERROR:
            raise MismatchError(f"the decoder's output differs by {error:.2%}")

    def _get_batch_size(self, network: Network) -> int:
        if self.model.device.type != "cuda":
            return _CPU_BATCH_SIZE
        config = self.model.config
        cached_rows = (
            2 * config["decoder_layers"] * (WINDOW_POSITIONS + self.beam_count * config["max_target_positions"])
        )
        clip_bytes = cached_rows * config["d_model"] * network.dtype.itemsize
        free_bytes = get_free_bytes(self.model.device, self.model.device_share)
        return max(1, min(_MAX_GPU_BATCH_SIZE // self.beam_count, int(_MEMORY_FRACTION * free_bytes / clip_bytes)))

    def _select_adapters(self, network: Network, requests: Sequence[DecodeRequest], is_audio: bool) -> Network:
        if not self.pack or len(self.pack) == 1:
            return network
        indices = copy_to_device(np.array([request.adapter_index for request in requests]), self.model.device)
        return network.select_adapters(indices, lambda module: reads_audio(module) == is_audio)

    def _encode(self, network: Network, requests: Sequence[DecodeRequest]) -> Tensor:
        """Return the cross-attention keys and values, as [layer, 2, clip * position, width]."""
        config, device = self.model.config, self.model.device
        shape = (config["decoder_layers"], 2, len(requests) * WINDOW_POSITIONS, config["d_model"])
        cache = torch.empty(shape, dtype=network.dtype, device=device)
        batch_size = get_inference_batch_size(device)
        for start in range(0, len(requests), batch_size):
            batch = requests[start : start + batch_size]
            batch_network = self._select_adapters(network, batch, is_audio=True)
            audio = collate_windows([request.features for request in batch], WINDOW_POSITIONS, device)
            states = encode_windows(config, batch_network, audio)
            rows = slice(start * WINDOW_POSITIONS, (start + len(batch)) * WINDOW_POSITIONS)
            for index, (keys, values) in enumerate(cache):
                keys[rows], values[rows] = batch_network.project_keys(f"{DECODER}.layers.{index}.encoder_attn", states)
        return cache

    @torch.no_grad()
    def _decode_batch(self, network: Network, requests: Sequence[DecodeRequest]) -> list[DecodedTokens]:
        device, beam_count = self.model.device, self.beam_count
        limits = [self._get_token_limit(request) for request in requests]
        audio_cache = self._encode(network, requests)
        network = self._select_adapters(network, requests, is_audio=False)
        state = _DecoderState(self.model.config, network, audio_cache, len(self.prefix) + max(limits), beam_count)
        search = BeamSearch(limits, beam_count, get_end_token(self.model.generation_config), self.vocabulary)
        suppression, later_suppression = self._create_suppression_biases()
        inputs = np.array([self.prefix] * len(requests) * beam_count)
        while search.is_active.any():
            hidden = state.advance(copy_to_device(inputs, device), copy_to_device(search.is_active, device))
            logits = apply_linear(hidden.float(), self.model.weights["proj_out.weight"])
            scores = logits.add_(self.model.weights["proj_out.bias"]).log_softmax(1).add_(suppression)
            if self.vocabulary:
                scores += _compute_vocabulary_biases(self.vocabulary, search.states, device)
            best_scores, best_tokens = scores.topk(search.candidate_count)
            rows, tokens = search.advance(best_scores.cpu().numpy(), best_tokens.cpu().numpy())
            if beam_count > 1:
                state.select_rows(copy_to_device(rows, device))
            inputs, suppression = tokens[:, None], later_suppression
        return search.get_results()

    def _get_token_limit(self, request: DecodeRequest) -> int:
        if self.vocabulary and self.vocabulary.mode == "phrases":
            return self.vocabulary.max_token_count + 1
        max_positions = self.model.config["max_target_positions"]
        return get_token_limit(max_positions, request.features.seconds, self.prefix, self.tokens_per_second)

    def _create_suppression_biases(self) -> Tensor:
        """Return the bias for the first token and for the later ones: -inf for each suppressed token.

        A constraint suppresses nothing, since an entry may need any token.
        """
        config, output_bias = self.model.generation_config, self.model.weights["proj_out.bias"]
        biases = output_bias.new_zeros(2, len(output_bias))
        if not self.vocabulary or self.vocabulary.mode == "bias":
            biases[:, list(config.get("suppress_tokens") or ())] = -torch.inf
            biases[0, list(config.get("begin_suppress_tokens") or ())] = -torch.inf
        return biases


def _compute_vocabulary_biases(
    vocabulary: Vocabulary, states: Sequence[VocabularyState], device: torch.device
) -> Tensor:
    """Return the biases of `states` as [row, token], and compute each distinct state's only once."""
    indices = {state: index for index, state in enumerate(dict.fromkeys(states))}
    biases = copy_to_device(np.stack([vocabulary.compute_biases(state) for state in indices]), device)
    return biases[[indices[state] for state in states]]


class _DecoderState:
    """The key-value caches of a batch of clips, each with `beam_count` sequences of up to `capacity` tokens."""

    def __init__(
        self, config: dict[str, int], network: Network, audio_cache: Tensor, capacity: int, beam_count: int = 1
    ) -> None:
        self._config, self._network, self._audio_cache, self._capacity = config, network, audio_cache, capacity
        layer_count, _, row_count, width = audio_cache.shape
        clip_count = row_count // WINDOW_POSITIONS
        self._windows = Segments.create_strided(clip_count, WINDOW_POSITIONS, audio_cache.device)
        self._token_cache = audio_cache.new_zeros(layer_count, 2, clip_count * beam_count, capacity, width)
        self._beam_count, self._length = beam_count, 0

    def advance(self, tokens: Tensor, is_active: Tensor) -> Tensor:
        """Append `tokens`, as [clip * beam, token], and return the decoder's output for each sequence's last one.

        Attention skips the clips that are not active.
        """
        (sequence_count, token_count), device = tokens.shape, tokens.device
        start, end = self._length, self._length + token_count
        self._length = end
        query_counts = is_active.repeat_interleave(self._beam_count) * token_count
        clip_row_count = self._beam_count * token_count
        queries = Segments.create_strided(sequence_count, token_count, device, query_counts)
        clips = Segments.create_strided(len(is_active), clip_row_count, device, is_active * clip_row_count)
        keys = Segments.create_strided(sequence_count, self._capacity, device, torch.full_like(query_counts, end))

        def get_self_context(module: str, rows: Tensor, layer_index: int) -> KeyValues:
            cache = self._token_cache[layer_index]
            for stored, projected in zip(cache, self._network.project_keys(module, rows), strict=True):
                stored[:, start:end] = projected.unflatten(0, tokens.shape)
            return KeyValues(cache[0].flatten(0, 1), cache[1].flatten(0, 1), keys, is_causal=True)

        def get_cross_context(module: str, rows: Tensor, layer_index: int) -> KeyValues:
            return KeyValues(self._audio_cache[layer_index, 0], self._audio_cache[layer_index, 1], self._windows)

        positions = torch.arange(start, end, device=device).repeat(sequence_count)
        hidden = run_decoder(
            self._config,
            self._network,
            tokens.flatten(),
            positions,
            queries,
            get_self_context,
            get_cross_context,
            clips,
        )
        return hidden.unflatten(0, tokens.shape)[:, -1].contiguous()

    def select_rows(self, rows: Tensor) -> None:
        """Make sequence `i` a copy of the sequence `rows[i]`."""
        for cache in self._token_cache:
            cache[:, :, : self._length] = cache[:, rows, : self._length]
