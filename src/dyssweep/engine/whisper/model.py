"""Whisper as a `Recognizer`."""

import json
import math
import shutil
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from operator import itemgetter
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from dyssweep.common import model_weights
from dyssweep.engine.adapter import AdapterSpec, PeftConfig, Weights
from dyssweep.engine.base import DecodeRequest, Recognizer, StepExamples, TargetText, Transcript
from dyssweep.engine.decode_options import DecodeOptions, compute_token_limit
from dyssweep.engine.device import copy_to_device, get_inference_batch_size
from dyssweep.engine.features import Features, MelFilters, Samples
from dyssweep.engine.network import Network
from dyssweep.engine.pack import AdapterPack
from dyssweep.engine.pretrained import load_pretrained, load_weight_file
from dyssweep.engine.vocabulary import Vocabulary
from dyssweep.engine.whisper import forward
from dyssweep.engine.whisper.batch import TrainingBatch, collate_examples, collate_windows
from dyssweep.engine.whisper.beam_search import DecodedTokens
from dyssweep.engine.whisper.decoding import WhisperDecoder
from dyssweep.engine.whisper.forward import DECODER
from dyssweep.engine.whisper.normalizer import SPELLINGS_FILE
from dyssweep.engine.whisper.padding_cache import (
    MARGIN_POSITIONS,
    STATE_COUNT,
    WINDOW_POSITIONS,
    PaddingCache,
    get_interval_edges,
    get_padding_start,
)
from dyssweep.engine.whisper.repetition import remove_loop
from dyssweep.engine.whisper.spectrogram import compute_spectrograms, get_mel_filters
from dyssweep.engine.whisper.spelling import create_vocabulary
from dyssweep.engine.whisper.tokenizer import GenerationConfig, Tokenizer, get_end_token, get_prefix
from dyssweep.errors import ConfigError, CorpusError

MIN_PHRASE_BEAMS = 5
"""Greedy decoding would commit to a phrase at its first token, and could not correct that choice."""
_RAISED_LIMIT_MARGIN = 1.25  # a hypothesis may take more tokens than its reference
_VOCABULARY_MULTIPLE = 64  # cuBLAS's fast kernels need an aligned size, and Whisper has 51,865 tokens


class Whisper(Recognizer):
    """`weights` has the names of `WhisperForConditionalGeneration`. Without `proj_out.weight`, the output is tied."""

    supports_graphs = True

    def __init__(
        self, directory: Path, config: dict[str, Any], weights: Weights, generation_config: GenerationConfig
    ) -> None:
        embedding_name = f"{DECODER}.embed_tokens.weight"
        output = weights.get("proj_out.weight", weights[embedding_name])
        extra_count = -len(output) % _VOCABULARY_MULTIPLE
        padded = {
            "proj_out.weight": functional.pad(output, (0, 0, 0, extra_count)),
            "proj_out.bias": functional.pad(output.new_zeros(len(output)), (0, extra_count), value=-math.inf),
        }
        if "proj_out.weight" not in weights:
            padded[embedding_name] = padded["proj_out.weight"]
        super().__init__(directory, config, weights | padded)
        self.generation_config = generation_config

    @classmethod
    def load(cls, directory: Path, device: str) -> Self:
        """Read the weight files directly, so that workers need not import transformers' model classes."""
        config = json.loads((directory / "config.json").read_bytes())
        generation_config = json.loads((directory / "generation_config.json").read_bytes())
        weights = {}
        for path in model_weights.list_weight_files(directory):
            for name, weight in load_weight_file(path).items():
                weights[model_weights.qualify_whisper_weight_name(name)] = weight.to(device).float()
        model_weights.validate_whisper_weight_names(directory, config, weights)
        return cls(directory, config, weights, generation_config)

    @cached_property
    def tokenizer(self) -> Tokenizer:
        return Tokenizer(self.directory)

    def create_adapter_config(self, spec: AdapterSpec) -> PeftConfig:
        """Cross-attention is part of the decoder. The encoder's sinusoidal positions are never trained."""
        layers = [f"layers.{index}" for index in range(self.config["encoder_layers"])]
        excluded_part = {"encoder": "decoder", "decoder": "encoder"}.get(spec.part)
        return spec.create_config(
            encoder_modules=[f"encoder.{name}" for name in ("conv1", "conv2", *layers, "layer_norm")],
            excluded_pattern=rf"model\.{excluded_part}\..*" if excluded_part else None,
        )

    def get_attention_shape(self) -> tuple[int, int]:
        return self.config["encoder_attention_heads"], self.config["d_model"]

    def extract_features(
        self, clips: Sequence[Samples], filters: Sequence[MelFilters | None] | None = None
    ) -> list[Features]:
        default = get_mel_filters(self.config["num_mel_bins"])
        banks = [default if bank is None else bank for bank in filters or [None] * len(clips)]
        size = get_inference_batch_size(self.device)
        return [
            features
            for start in range(0, len(clips), size)
            for features in compute_spectrograms(clips[start : start + size], banks[start : start + size], self.device)
        ]

    def encode_text(self, text: TargetText, language: str) -> list[int]:
        tokens = self.tokenizer.encode(text.written)
        max_tokens = self.config["max_target_positions"] - len(get_prefix(self.generation_config, language))
        if len(tokens) >= max_tokens:
            raise CorpusError(f"its text takes over the model's {max_tokens} tokens. Split the recording.")
        return tokens

    @torch.no_grad()
    def compute_padding_caches(self, clips: Sequence[Features], dtype: torch.dtype) -> list[PaddingCache | None]:
        """Compute each clip's cache, with one pass of the base encoder over the full window, on the plain path."""
        starts = [get_padding_start(clip) or 0 for clip in clips]
        indices = [index for index, start in enumerate(starts) if start]
        size = get_inference_batch_size(self.device)
        caches: list[PaddingCache | None] = [None] * len(clips)
        for batch in (indices[first : first + size] for first in range(0, len(indices), size)):
            edges = np.array([get_interval_edges(starts[index]) for index in batch])
            rows = (edges[:, :-1] + edges[:, 1:] - 1) // 2 + WINDOW_POSITIONS * np.arange(len(batch))[:, None]
            audio = collate_windows([clips[index] for index in batch], WINDOW_POSITIONS, self.device)
            states = forward.compute_padding_states(
                self.config, self.get_network(dtype), audio, copy_to_device(rows, self.device)
            )
            for index, clip_states, clip_edges in zip(batch, states, edges, strict=True):
                caches[index] = PaddingCache(starts[index], clip_states.clone(), clip_edges)
        return caches

    def compute_hidden_states(self, clip: Features, layer_count: int) -> Tensor:
        """Return the output of the encoder's first `layer_count` layers at the clip's positions, with no padding."""
        position_count = math.ceil(clip.frame_count / 2)
        length = min(position_count + MARGIN_POSITIONS, WINDOW_POSITIONS)
        audio, network = collate_windows([clip], length, self.device), self.get_network(torch.float32)
        hidden, update = forward.run_encoder_prefix(self.config, network, audio, length, layer_count)
        return (hidden + update)[:position_count]

    def estimate_activation_count(self, seconds: float, is_compact: bool) -> int:
        row_count = min(WINDOW_POSITIONS, 50 * seconds + STATE_COUNT / 3) if is_compact else WINDOW_POSITIONS
        widths_per_row = 18 * self.config["encoder_layers"] + 5 * self.config["decoder_layers"]
        return int(row_count * widths_per_row * self.config["d_model"])

    def collate(self, examples: StepExamples, language: str, block_size: int) -> TrainingBatch:
        prefix, end_token = get_prefix(self.generation_config, language), get_end_token(self.generation_config)
        return collate_examples(examples, prefix, end_token, block_size, self.device)

    def compute_losses(self, network: Network, batch: TrainingBatch) -> Tensor:
        return forward.compute_losses(self.config, network, batch)

    def fit_decode_options(self, options: DecodeOptions, text: TargetText, seconds: float) -> DecodeOptions:
        """The rate rises by a power of two, so that recordings still share a few batches."""
        token_count, rate = len(self.tokenizer.encode(text.written)) + 1, options.tokens_per_second
        if token_count <= compute_token_limit(seconds, rate):
            return options
        while compute_token_limit(seconds, rate) < _RAISED_LIMIT_MARGIN * token_count:
            rate *= 2
        return replace(options, tokens_per_second=rate)

    def decode(
        self, requests: Iterable[DecodeRequest], pack: AdapterPack | None, language: str, options: DecodeOptions
    ) -> Iterator[Transcript]:
        prefix, vocabulary = get_prefix(self.generation_config, language), self.get_vocabulary(options, language)
        beam_count = max(options.beams, MIN_PHRASE_BEAMS) if options.selects_phrase else options.beams
        decoder = WhisperDecoder(self, pack, prefix, options.tokens_per_second, beam_count, vocabulary)
        for decoded in decoder.decode(requests):
            if math.isfinite(decoded.min_margin):
                yield Transcript(self._format_text(decoded, vocabulary), decoded.looped)
            else:
                yield Transcript("", is_finite=False)

    def _create_vocabulary(self, options: DecodeOptions, language: str) -> Vocabulary:
        end_token, token_count = get_end_token(self.generation_config), len(self.weights["proj_out.bias"])
        vocabulary = create_vocabulary(self.tokenizer, options, language, end_token, token_count)
        max_tokens = self.config["max_target_positions"] - len(get_prefix(self.generation_config, language))
        if vocabulary.max_token_count >= max_tokens:
            raise ConfigError(f"The vocabulary's longest entry takes over the model's {max_tokens} tokens. Shorten it.")
        return vocabulary

    def _format_text(self, decoded: DecodedTokens, vocabulary: Vocabulary | None) -> str:
        """Return the text without a loop. Under a constraint, it ends with a whole entry."""
        tokens = decoded.tokens
        if vocabulary and vocabulary.mode == "phrases":
            return vocabulary.find_entry(tokens, vocabulary.start_state)[1]
        text = self.tokenizer.decode(tokens)
        if not decoded.looped:
            return text
        text = remove_loop(text)
        if not vocabulary or vocabulary.mode == "bias":
            return text
        # The first entry that ends at or after the cut is kept whole. One that the token limit cut off is dropped.
        ends = {vocabulary.find_entry(tokens[:length], vocabulary.start_state)[0] for length in range(len(tokens) + 1)}
        texts = [self.tokenizer.decode(tokens[:end]) for end in sorted(ends)]
        return next((candidate for candidate in texts if len(candidate) >= len(text)), texts[-1])

    @staticmethod
    def load_pretrained(directory: Path) -> Any:
        from transformers import WhisperForConditionalGeneration

        return load_pretrained(WhisperForConditionalGeneration, directory)

    @staticmethod
    def save_pretrained(model: Any, base_directory: Path, output_directory: Path, language: str) -> None:
        from transformers import WhisperFeatureExtractor, WhisperProcessor

        generation = model.generation_config
        generation.num_beams = 1  # the pipeline's own default is a beam search
        generation.forced_decoder_ids = model.config.forced_decoder_ids = None  # the older way to set a language
        if generation.is_multilingual:
            generation.language, generation.task = f"<|{language}|>", "transcribe"
        model.save_pretrained(output_directory)
        extractor = WhisperFeatureExtractor(feature_size=model.config.num_mel_bins)
        tokenizer = Tokenizer(base_directory).pretrained
        WhisperProcessor(extractor, tokenizer).save_pretrained(output_directory)
        # whisper.cpp's converter reads the vocabulary from these two files.
        added_tokens = tokenizer.get_added_vocab()
        text_tokens = {token: index for token, index in tokenizer.get_vocab().items() if token not in added_tokens}
        for name, tokens in (("vocab.json", text_tokens), ("added_tokens.json", added_tokens)):
            (output_directory / name).write_text(json.dumps(dict(sorted(tokens.items(), key=itemgetter(1)))))
        extractor.save_pretrained(output_directory)  # faster-whisper reads the mel bin count from this file alone
        if (base_directory / SPELLINGS_FILE).exists():
            shutil.copyfile(base_directory / SPELLINGS_FILE, output_directory / SPELLINGS_FILE)
