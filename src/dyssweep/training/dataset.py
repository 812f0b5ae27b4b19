"""Recordings as the model's inputs, computed in batches. What does not depend on a trial's draws is cached."""

from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from itertools import islice, takewhile
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from cachetools import LRUCache

from dyssweep.audio.io import EncodedAudio, Samples, decode_audio
from dyssweep.augment.spectrogram import FFT_SIZE, SPECAUGMENT, VTLP, apply_masks, create_mel_filters
from dyssweep.augment.variants import AugmentationChain
from dyssweep.augment.waveform import augment_waveform
from dyssweep.corpus.recordings import Recording
from dyssweep.engine.base import Example, Recognizer
from dyssweep.engine.features import WINDOW_SAMPLES, Features, MelFilters
from dyssweep.engine.whisper.padding_cache import LEVEL_STEP, PaddingCache
from dyssweep.errors import CorpusError
from dyssweep.runtime.resources import FEATURE_CACHE_BYTES

LOOKAHEAD_STEPS = 16
"""How far augmentation in other processes runs ahead of training."""
_Value = TypeVar("_Value")
_Item = TypeVar("_Item")
Cache = LRUCache[Hashable, Any]
StepDraws = Sequence[Sequence[tuple[Recording, AugmentationChain]]]
"""One step's recordings and their augmentations, as [trial, clip]."""


class _Variant(NamedTuple):
    """A recording with the augmentations that precede SpecAugment's masks."""

    digest: str
    chain: AugmentationChain

    @classmethod
    def create(cls, recording: Recording, chain: AugmentationChain) -> "_Variant":
        return cls(recording.digest, tuple(op for op in chain if op.name != SPECAUGMENT))

    @property
    def is_cacheable(self) -> bool:
        return not any(op.is_sampled for op in self.chain)


class _Rendering(NamedTuple):
    """Functions that wait for a variant's samples and filter bank, or compute them if there is no executor."""

    get_samples: Callable[[], Samples]
    get_filters: Callable[[], MelFilters | None]


def create_cache(device: torch.device, device_share: float = 1.0) -> Cache:
    """Padding caches stay on the device, where they may take an eighth of the worker's `device_share` of a GPU."""
    limit = FEATURE_CACHE_BYTES
    if device.type == "cuda":
        limit = int(device_share * torch.cuda.get_device_properties(device).total_memory) // 8
    return LRUCache(min(FEATURE_CACHE_BYTES, limit), _count_bytes)


class ExampleLoader:
    """Loads one pack's inputs.

    Args:
        recognizer: The model that defines the features.
        cache: The worker's cache, which outlives the pack.
        audio: The contents of the audio files, by digest.
        executor: Runs augmentation ahead of training. Without one, it runs in this process when it is needed.
    """

    def __init__(
        self, recognizer: Recognizer, cache: Cache, audio: Mapping[str, EncodedAudio], executor: Executor | None = None
    ) -> None:
        self._recognizer, self._cache, self._audio, self._executor = recognizer, cache, audio, executor
        self._renderings: dict[_Variant, _Rendering] = {}
        self.skipped_variants: dict[int, set[_Variant]] = {}
        """By trial index, the variants too long for the window or too short for their text. The original is used."""

    def load_clips(self, recordings: Sequence[Recording]) -> list[list[Features]]:
        """Return the features of each unaugmented recording, as one clip or, beyond 30 s, several."""

        def compute(missing: list[Recording]) -> list[list[Features]]:
            return self._recognizer.extract_recording_features(list(map(self._decode_audio, missing)))

        return self._get_or_compute([(("clips", recording.digest), recording) for recording in recordings], compute)

    def iter_steps(
        self, draws: Iterable[StepDraws], get_tokens: Callable[[Recording], list[int]], dtype: torch.dtype | None
    ) -> Iterator[list[list[Example]]]:
        """Yield each step's examples. `dtype` is that of the padding caches, or None to train on the full window."""
        queued: deque[StepDraws] = deque()
        for step in draws:
            queued.append(step)
            for recording, chain in (draw for batch in step for draw in batch):
                self._request_rendering(recording, _Variant.create(recording, chain))
            if len(queued) > (LOOKAHEAD_STEPS if self._executor else 0):
                yield self._load_step(queued.popleft(), get_tokens, dtype)
        yield from (self._load_step(step, get_tokens, dtype) for step in queued)

    def _load_step(
        self, step: StepDraws, get_tokens: Callable[[Recording], list[int]], dtype: torch.dtype | None
    ) -> list[list[Example]]:
        draws = [draw for batch in step for draw in batch]
        recordings, batch_size = [recording for recording, _ in draws], len(step[0])
        originals = [clip for [clip] in self.load_clips(recordings)]
        variants = [_Variant.create(*draw) for draw in draws]
        augmented = {
            variant: recording for variant, recording in zip(variants, recordings, strict=True) if variant.chain
        }
        augmented_features = dict(zip(augmented, self._load_variants(augmented), strict=True))
        clips = []
        for index, (recording, variant, original) in enumerate(zip(recordings, variants, originals, strict=True)):
            features, tokens = augmented_features.get(variant, original), get_tokens(recording)
            if not (features and self._recognizer.can_align(features, tokens)):
                if not self._recognizer.can_align(original, tokens):
                    raise CorpusError(
                        f"{recording.id}: its {recording.seconds:.2f} s are too short for the model to write its "
                        "text. Check that the audio is not truncated, or exclude the recording."
                    )
                self.skipped_variants.setdefault(index // batch_size, set()).add(variant)
                features = original
            clips.append(features)
        paddings = self._load_paddings(recordings, originals, clips, dtype) if dtype else [None] * len(clips)
        examples = (
            Example(
                Features(apply_masks(clip.values, clip.frame_count, chain, recording.sample_hash), clip.sample_count),
                get_tokens(recording),
                padding.adapt_to(clip) if padding else None,
            )
            for (recording, chain), clip, padding in zip(draws, clips, paddings, strict=True)
        )
        return [list(islice(examples, batch_size)) for _ in step]

    def _load_paddings(
        self,
        recordings: Sequence[Recording],
        originals: Sequence[Features],
        clips: Sequence[Features],
        dtype: torch.dtype,
    ) -> list[PaddingCache | None]:
        """Padding states depend on the padding's level and hardly on the speech, so variants use their original's."""

        def compute(missing: list[tuple[Features, int]]) -> list[PaddingCache | None]:
            shifted = [replace(original, values=original.values + level * LEVEL_STEP) for original, level in missing]
            return self._recognizer.compute_padding_caches(shifted, dtype)

        items = []
        for recording, original, clip in zip(recordings, originals, clips, strict=True):
            level = round((clip.padding_level - original.padding_level) / LEVEL_STEP)
            items.append((("padding", recording.digest, dtype, level), (original, level)))
        return self._get_or_compute(items, compute)

    def _load_variants(self, recordings: Mapping[_Variant, Recording]) -> list[Features | None]:
        """Return each variant's features, or None if it is longer than the window."""

        def compute(missing: list[_Variant]) -> list[Features | None]:
            for variant in missing:  # it may have been evicted since its step was queued
                self._request_rendering(recordings[variant], variant)
            renderings = [self._renderings.pop(variant) for variant in missing]
            samples = [rendering.get_samples() for rendering in renderings]
            fitting = [index for index, clip in enumerate(samples) if len(clip) <= WINDOW_SAMPLES]
            filters = [renderings[index].get_filters() for index in fitting]
            features = self._recognizer.extract_features([samples[index] for index in fitting], filters)
            features_by_index = dict(zip(fitting, features, strict=True))
            return [features_by_index.get(index) for index in range(len(missing))]

        items = [(variant, variant) for variant in recordings]
        return self._get_or_compute(items, compute, lambda variant: variant.is_cacheable)

    def _request_rendering(self, recording: Recording, variant: _Variant) -> None:
        if not variant.chain or variant in self._renderings or variant in self._cache:
            return
        # The fixed operations before the first sampled one give the same samples every time, so they are cached.
        prefix = () if variant.is_cacheable else tuple(takewhile(lambda op: not op.is_sampled, variant.chain))
        [samples] = self._get_or_compute(
            [(("samples", recording.digest, prefix), recording)],
            lambda _: [augment_waveform(self._decode_audio(recording), prefix, recording.sample_hash)],
        )
        get_filters: Callable[[], MelFilters | None] = lambda: None  # noqa: E731
        if any(op.name == VTLP for op in variant.chain):
            config = self._recognizer.config
            bin_count, fft_size = config["num_mel_bins"], config.get("n_fft", FFT_SIZE)
            get_filters = self._submit(create_mel_filters, bin_count, variant.chain, fft_size)
        get_samples = self._submit(augment_waveform, samples, variant.chain[len(prefix) :], recording.sample_hash)
        self._renderings[variant] = _Rendering(get_samples, get_filters)

    def _submit(self, function: Callable[..., _Value], *arguments: Any) -> Callable[[], _Value]:
        return self._executor.submit(function, *arguments).result if self._executor else partial(function, *arguments)

    def _decode_audio(self, recording: Recording) -> Samples:
        return decode_audio(self._audio[recording.digest], recording.source)

    def _get_or_compute(
        self,
        items: Sequence[tuple[Hashable, _Item]],
        compute: Callable[[list[_Item]], Sequence[_Value]],
        is_cacheable: Callable[[_Item], bool] = lambda _: True,
    ) -> list[_Value]:
        """Return the value for each pair of a cache key and an item, with one call of `compute` for the misses."""
        values = {key: self._cache[key] for key, _ in items if key in self._cache}
        missing = {key: item for key, item in items if key not in values}
        if missing:
            for (key, item), value in zip(missing.items(), compute(list(missing.values())), strict=True):
                values[key] = value
                if is_cacheable(item):
                    self._cache[key] = value
        return [values[key] for key, _ in items]


def _count_bytes(entry: list[Features] | Features | PaddingCache | Samples | None) -> int:
    match entry:
        case list():
            return sum(map(_count_bytes, entry))
        case Features():
            return entry.values.nbytes
        case PaddingCache():
            return entry.states.nbytes
        case np.ndarray():
            return entry.nbytes
    return 1
