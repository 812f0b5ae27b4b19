"""What all models with a CTC head share: their batches, their loss and their decoding.

A checkpoint's own masking, layer drop and dropout are not used, and its batch norm statistics never change.
"""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from dyssweep.engine.base import DecodeRequest, Example, Recognizer, StepExamples, TargetText, Transcript
from dyssweep.engine.ctc.decoding import CtcDecoder
from dyssweep.engine.ctc.labels import LabelEncoder, count_frames, count_required_frames
from dyssweep.engine.decode_options import DecodeOptions
from dyssweep.engine.device import copy_to_device, get_inference_batch_size
from dyssweep.engine.features import SAMPLE_RATE, Features
from dyssweep.engine.layout import Segments, plan_blocks
from dyssweep.engine.network import Network
from dyssweep.engine.pack import AdapterPack
from dyssweep.engine.vocabulary import Vocabulary
from dyssweep.errors import CorpusError, ModelError


class CtcBatch(NamedTuple):
    """One step's inputs, with the frames of all clips concatenated into rows."""

    features: Tensor
    """[row, channel]."""
    segments: Segments
    block_adapters: Tensor | None
    spaced_rows: Tensor
    """Each row's index in a copy that separates the clips by the padding of `CtcModel._convolve`."""
    padded_rows: Tensor
    """[frame, clip]: the row of each frame. A clip's last frame repeats."""
    frame_counts: list[int]
    labels: Tensor
    label_counts: list[int]
    adapter_label_counts: Tensor


class CtcModel(Recognizer):
    """An encoder with a CTC head.

    Args:
        directory: The checkpoint's directory.
        model: The checkpoint as a transformers model, on its device.
        processor: Its feature extractor and tokenizer.
        label_encoder: Spells text in its tokens.
    """

    supports_graphs = False  # torch's CTC loss takes its lengths on the host

    def __init__(self, directory: Path, model: Any, processor: Any, label_encoder: LabelEncoder) -> None:
        config = model.config.to_dict()
        super().__init__(directory, config.get("encoder_config", {}) | config, dict(model.state_dict()))
        self._extractor, self._label_encoder = processor.feature_extractor, label_encoder
        self._blank_id = model.config.pad_token_id
        sample_rate = self._extractor.sampling_rate
        if sample_rate != SAMPLE_RATE:
            raise ModelError(f"The model in {directory} takes audio at {sample_rate} Hz. Use a 16 kHz model.")
        if processor.tokenizer.pad_token_id != self._blank_id:
            raise ModelError(
                f"The model in {directory} has the blank token {self._blank_id}, and its tokenizer has "
                f"{processor.tokenizer.pad_token_id}. "
                "Correct pad_token_id in config.json, or the tokenizer's pad_token."
            )
        self._decoder = CtcDecoder(processor.tokenizer, label_encoder, model.config.vocab_size)

    def get_attention_shape(self) -> tuple[int, int]:
        return self.config["num_attention_heads"], self.config["hidden_size"]

    def encode_text(self, text: TargetText, language: str) -> list[int]:
        missing = self._label_encoder.find_missing_letters(text.spoken)
        if missing:
            raise CorpusError(
                f"the model's vocabulary has no {', '.join(map(repr, missing))}, so it cannot learn to write "
                f"{text.spoken!r}. Respell the text, or use a model for the language '{language}'."
            )
        return self._label_encoder.encode(text.spoken)

    def can_align(self, features: Features, tokens: Sequence[int]) -> bool:
        return count_required_frames(tokens) <= self._count_frames(features)

    def collate(self, examples: StepExamples, language: str, block_size: int) -> CtcBatch:
        flat = [example for batch in examples for example in batch]
        lengths = [[self._count_frames(example.features) for example in batch] for batch in examples]
        layout = plan_blocks(lengths, block_size, is_static=self.device.type != "cpu")
        frames = self._concatenate_frames([example.features for example in flat])
        rows, _ = layout.get_rows()
        # Unused rows count as a clip of their own, so that the convolution keeps them apart from the real ones.
        is_boundary = np.isin(np.arange(layout.row_count), [layout.starts, layout.starts + layout.lengths])
        spaced_rows = np.arange(layout.row_count) + self._gap_size * is_boundary.cumsum()
        max_length = int(layout.lengths.max())
        padded_rows = layout.starts + np.minimum(np.arange(max_length)[:, None], layout.lengths - 1)
        label_counts = np.array([[len(example.tokens) for example in batch] for batch in examples])

        def copy(array: Any) -> Tensor:
            return copy_to_device(array, self.device)

        return CtcBatch(
            frames.new_zeros(layout.row_count, frames.shape[1]).index_copy_(0, copy(rows), frames),
            Segments(copy(layout.starts), copy(layout.lengths), layout.row_count, max_length),
            None if layout.block_adapters is None else copy(layout.block_adapters),
            copy(spaced_rows),
            copy(padded_rows),
            layout.lengths.tolist(),
            copy(np.array([token for example in flat for token in example.tokens], np.int64)),
            label_counts.flatten().tolist(),
            copy(label_counts.sum(1).clip(min=1)),
        )

    def compute_losses(self, network: Network, batch: CtcBatch) -> Tensor:
        log_probabilities = self._compute_logits(network, batch).float().log_softmax(-1)[batch.padded_rows]
        losses = functional.ctc_loss(
            log_probabilities,
            batch.labels,
            batch.frame_counts,  # type: ignore[arg-type]
            batch.label_counts,  # type: ignore[arg-type]
            blank=self._blank_id,
            reduction="none",
        )
        return losses.view(len(batch.adapter_label_counts), -1).sum(1) / batch.adapter_label_counts

    @torch.no_grad()
    def decode(
        self, requests: Iterable[DecodeRequest], pack: AdapterPack | None, language: str, options: DecodeOptions
    ) -> Iterator[Transcript]:
        requests, vocabulary = iter(requests), self.get_vocabulary(options, language)
        decode_logits = self._decoder.bind(options, vocabulary)
        while chunk := list(islice(requests, get_inference_batch_size(self.device))):
            network, examples = self.get_network(torch.float32), [Example(request.features, ()) for request in chunk]
            groups = [examples]
            if pack:
                parameters = pack.parameters
                if len(pack) > 1:  # each clip becomes a group of rows, with a copy of its adapter
                    groups = [[example] for example in examples]
                    parameters = parameters[[request.adapter_index for request in chunk]]
                network = pack.bind(network, parameters)
            batch = self.collate(groups, language, pack.block_size if pack else 1)
            with torch.backends.cudnn.flags(enabled=False):
                logits = self._compute_logits(network, batch)[batch.padded_rows].cpu()
            for clip_logits, frame_count in zip(logits.unbind(1), batch.frame_counts, strict=True):
                if clip_logits.isfinite().all():
                    yield Transcript(decode_logits(clip_logits[:frame_count]))
                else:
                    yield Transcript("", is_finite=False)

    def _create_vocabulary(self, options: DecodeOptions, language: str) -> Vocabulary:
        return self._decoder.create_vocabulary(options)

    def _count_frames(self, features: Features) -> int:
        return max(1, count_frames(self.config, features.sample_count))  # a shorter clip is padded to one frame

    def _convolve(self, network: Network, batch: CtcBatch, rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        """Apply a grouped convolution over time to [row, channel], as if each clip were alone and padded with zeros."""
        spaced_count = len(rows) + 2 * self._gap_size * len(batch.frame_counts)
        spaced = rows.new_zeros(spaced_count, rows.shape[1]).index_copy(0, batch.spaced_rows, rows)
        convolved = functional.conv1d(
            spaced.T,
            weight.to(network.dtype),
            None if bias is None else bias.to(network.dtype),
            padding=self._gap_size,
            groups=rows.shape[1] // weight.shape[1],
        )
        return convolved.T[batch.spaced_rows]

    @property
    @abstractmethod
    def _gap_size(self) -> int:
        """The padding of `_convolve`, in frames."""

    @abstractmethod
    def _concatenate_frames(self, clips: Sequence[Features]) -> Tensor:
        """Return the output of the layers that are never trained, as [frame, channel] in fp32 on the device."""

    @abstractmethod
    def _compute_logits(self, network: Network, batch: CtcBatch) -> Tensor:
        """Return [row, token]."""
