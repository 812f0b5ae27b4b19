"""Whisper's inputs, concatenated on the host and copied to the device."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dyssweep.engine.base import StepExamples
from dyssweep.engine.device import copy_to_device
from dyssweep.engine.features import WINDOW_FRAMES, Features
from dyssweep.engine.layout import Indices, RowLayout, plan_blocks, plan_equal_shares
from dyssweep.engine.whisper.padding_cache import STATE_COUNT, WINDOW_POSITIONS

IGNORED_LABEL = -100
_STATIC_TOKEN_MULTIPLE = 32


class AudioRows(NamedTuple):
    """The encoder's input."""

    frames: Tensor
    """[mel bin, frame]: one frame of zeros, then each clip's spectrogram."""
    frame_indices: Tensor
    """[row, 5]: the frames in each row's receptive field."""
    positions: Tensor
    """[row]: each row's position in its window."""


class TrainingBatch(NamedTuple):
    """One step's inputs. The integers only size the plain attention kernel, which no CUDA graph contains."""

    frames: Tensor
    frame_indices: Tensor
    positions: Tensor
    audio_starts: Tensor
    audio_lengths: Tensor
    block_adapters: Tensor | None
    padding_states: Tensor | None
    """[layer + 1, clip * state, width]."""
    padding_bias: Tensor | None
    """[clip, state]: the logarithm of each state's weight."""
    tokens: Tensor
    token_positions: Tensor
    token_starts: Tensor
    token_lengths: Tensor
    label_rows: Tensor
    """[adapter, label]: the token row that predicts each label."""
    labels: Tensor
    max_audio_length: int
    max_token_length: int

    @property
    def row_count(self) -> int:
        return len(self.positions)


def collate_audio(
    clips: Sequence[Features], layout: RowLayout, device: torch.device, is_static: bool = False
) -> AudioRows:
    """Lay out the first `layout.lengths[i]` positions of each clip. If `is_static`, `row_count` fixes the shapes."""
    frame_counts = np.array([clip.values.shape[1] for clip in clips])
    frame_total = 1 + frame_counts.sum()
    frames = np.zeros((len(clips[0].values), 1 + 2 * layout.row_count if is_static else frame_total), np.float32)
    np.concatenate([clip.values for clip in clips], 1, out=frames[:, 1:frame_total])
    rows, row_positions = layout.get_rows()
    window_frames = 2 * row_positions[:, None] + np.arange(-2, 3)
    first_frames = np.repeat(1 + frame_counts.cumsum() - frame_counts, layout.lengths)[:, None]
    indices = first_frames + np.minimum(window_frames, np.repeat(frame_counts - 1, layout.lengths)[:, None])
    frame_indices, positions = np.zeros((layout.row_count, 5), np.int64), np.zeros(layout.row_count, np.int64)
    frame_indices[rows] = np.where((window_frames >= 0) & (window_frames < WINDOW_FRAMES), indices, 0)
    positions[rows] = row_positions
    return AudioRows(*(copy_to_device(array, device) for array in (frames, frame_indices, positions)))


def collate_windows(clips: Sequence[Features], length: int, device: torch.device) -> AudioRows:
    """Lay out the first `length` positions of each clip."""
    return collate_audio(clips, plan_equal_shares([[length]] * len(clips), 1), device)


def collate_examples(
    examples: StepExamples, prefix: Sequence[int], end_token: int, block_size: int, device: torch.device
) -> TrainingBatch:
    """Concatenate a step's examples. Except on a CPU, sizes are rounded up so that few distinct shapes occur."""
    is_static = device.type != "cpu"
    flat = [example for batch in examples for example in batch]
    audio_lengths = [
        [example.padding.start if example.padding else WINDOW_POSITIONS for example in batch] for batch in examples
    ]
    audio = plan_blocks(audio_lengths, block_size, is_static)
    token_lengths = [[len(prefix) + len(example.tokens) for example in batch] for batch in examples]
    text = plan_equal_shares(token_lengths, _STATIC_TOKEN_MULTIPLE if is_static else 1)

    rows, row_positions = text.get_rows()
    tokens, token_positions = np.zeros((2, text.row_count), np.int64)
    tokens[rows] = [token for example in flat for token in (*prefix, *example.tokens)]
    token_positions[rows] = row_positions

    # The prefix is given, so only its last token predicts a label.
    label_capacity = text.row_count // len(examples) - len(examples[0]) * (len(prefix) - 1)
    label_slots, _ = plan_equal_shares(np.subtract(token_lengths, len(prefix) - 1).tolist(), label_capacity).get_rows()
    label_rows = np.repeat(text.starts[:: len(examples[0]), None], label_capacity, 1)
    labels = np.full_like(label_rows, IGNORED_LABEL)
    label_rows.flat[label_slots] = rows[row_positions >= len(prefix) - 1]
    labels.flat[label_slots] = [token for example in flat for token in (*example.tokens, end_token)]

    def copy(array: Indices) -> Tensor:
        return copy_to_device(array, device)

    padding_states, padding_bias = _collate_padding(examples, device)
    return TrainingBatch(
        *collate_audio([example.features for example in flat], audio, device, is_static),
        audio_starts=copy(audio.starts),
        audio_lengths=copy(audio.lengths),
        block_adapters=None if audio.block_adapters is None else copy(audio.block_adapters),
        padding_states=padding_states,
        padding_bias=padding_bias,
        tokens=copy(tokens),
        token_positions=copy(token_positions),
        token_starts=copy(text.starts),
        token_lengths=copy(text.lengths),
        label_rows=copy(label_rows),
        labels=copy(labels),
        max_audio_length=int(audio.lengths.max()),
        max_token_length=int(text.lengths.max()),
    )


def _collate_padding(examples: StepExamples, device: torch.device) -> tuple[Tensor | None, Tensor | None]:
    """A full-window clip among compact ones gets another clip's states, with weights of zero."""
    caches = [example.padding for batch in examples for example in batch]
    placeholder = next(filter(None, caches), None)
    if placeholder is None:
        return None, None
    weights = np.array([cache.get_weights() if cache else np.zeros(STATE_COUNT) for cache in caches], np.float32)
    return torch.cat([(cache or placeholder).states for cache in caches], 1), copy_to_device(weights, device).log()
