"""The interface that training and scoring use, whatever the model family."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, tee
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import functional

from dyssweep.engine.adapter import AdapterSpec, PeftConfig, Weights
from dyssweep.engine.decode_options import DecodeOptions
from dyssweep.engine.features import Features, MelFilters, Samples, split_at_pauses
from dyssweep.engine.gpu.fast_path import FastPath
from dyssweep.engine.network import Kernels, Network, get_plain_kernels
from dyssweep.engine.pack import AdapterPack
from dyssweep.engine.vocabulary import Vocabulary

if TYPE_CHECKING:
    from dyssweep.engine.whisper.padding_cache import PaddingCache


class TargetText(NamedTuple):
    """A recording's transcript in the two forms that models write."""

    written: str
    """With capitals, punctuation and numerals."""
    spoken: str
    """Lower-case words only."""


class Example(NamedTuple):
    """One training example."""

    features: Features
    tokens: Sequence[int]
    """The transcript, without any prefix or end-of-text token."""
    padding: "PaddingCache | None" = None
    """None trains Whisper on the full window."""


StepExamples = Sequence[Sequence[Example]]
"""One step's examples, as [adapter, clip]."""


class DecodeRequest(NamedTuple):
    """A clip to decode, and the index of its adapter in the pack."""

    features: Features
    adapter_index: int = 0


@dataclass(frozen=True)
class Transcript:
    """The model's output for one clip or recording."""

    text: str
    looped: bool = False
    """Whether a loop or the token limit ended the text. A loop's repetitions are not in `text`."""
    is_finite: bool = True
    """False if the model's output held NaN or infinity, in which case `text` is meaningless."""


class Recognizer(ABC):
    """A frozen base model. Its errors do not name the recording, which the caller adds.

    Args:
        directory: The checkpoint's directory.
        config: The contents of its config.json.
        weights: Its weights in fp32, on the device that will run them.
    """

    supports_graphs: ClassVar[bool]
    """Whether `compute_losses` depends on nothing but the tensors of its batch."""

    def __init__(self, directory: Path, config: dict[str, Any], weights: Weights) -> None:
        self.directory, self.config, self.weights = directory, config, weights
        self.device = next(iter(weights.values())).device
        self.device_share = 1.0
        """The fraction of a GPU's memory from which packs and batches are sized."""
        self.fast_path = FastPath(self.device)
        self._converted_weights = {torch.float32: weights}
        self._vocabularies: dict[tuple[DecodeOptions, str], Vocabulary] = {}

    def get_network(self, dtype: torch.dtype, kernels: Kernels | None = None) -> Network:
        """Return the base model with its matrices in `dtype`. Normalisation layers and embeddings stay in fp32."""
        if dtype not in self._converted_weights:
            self._converted_weights[dtype] = {
                name: weight if "norm" in name or "embed" in name else weight.to(dtype)
                for name, weight in self.weights.items()
            }
        activation = get_activation(self.config.get("activation_function") or self.config.get("hidden_act", "gelu"))
        epsilon = self.config.get("layer_norm_eps", 1e-5)
        kernels = kernels or get_plain_kernels(self.device)
        return Network(self._converted_weights[dtype], dtype, kernels, activation, epsilon)

    def get_vocabulary(self, options: DecodeOptions, language: str) -> Vocabulary | None:
        """Return the automaton of `options.vocabulary`, or None if that is empty.

        Raises:
            ConfigError: If the model cannot write an entry.
        """
        key = (options, language)
        if options.vocabulary and key not in self._vocabularies:
            self._vocabularies = {key: self._create_vocabulary(options, language)}  # only the latest is kept
        return self._vocabularies.get(key)

    def extract_recording_features(self, recordings: Sequence[Samples]) -> list[list[Features]]:
        """Return the features of each recording, of any length, as one clip or several."""
        clips = [split_at_pauses(samples) for samples in recordings]
        features = iter(self.extract_features([clip for parts in clips for clip in parts]))
        return [list(islice(features, len(parts))) for parts in clips]

    def transcribe(
        self,
        recordings: Iterable[tuple[Sequence[Features], int]],
        pack: AdapterPack | None,
        language: str,
        options: DecodeOptions,
    ) -> Iterator[Transcript]:
        """Yield the transcript of each recording, given as its clips and the index of its adapter in `pack`."""
        if options.selects_phrase:  # the first clip determines the one entry
            recordings = ((clips[:1], index) for clips, index in recordings)
        recordings, lookahead = tee(recordings)
        requests = (DecodeRequest(clip, index) for clips, index in lookahead for clip in clips)
        transcripts = self.decode(requests, pack, language, options)
        for clips, _ in recordings:
            parts = list(islice(transcripts, len(clips)))
            yield Transcript(
                " ".join(part.text for part in parts if part.text),
                looped=any(part.looped for part in parts),
                is_finite=all(part.is_finite for part in parts),
            )

    def compute_padding_caches(self, clips: Sequence[Features], dtype: torch.dtype) -> "list[PaddingCache | None]":
        """Summarise each clip's padding in `dtype`. None where there is no padding to summarise."""
        return [None] * len(clips)

    def can_align(self, features: Features, tokens: Sequence[int]) -> bool:
        """Whether the clip is long enough to be trained on with `tokens`."""
        return True

    def fit_decode_options(self, options: DecodeOptions, text: TargetText, seconds: float) -> DecodeOptions:
        """Return `options`, with a higher token limit if it would cut off `text` in `seconds` of audio."""
        return options

    @abstractmethod
    def create_adapter_config(self, spec: AdapterSpec) -> PeftConfig:
        """Express `spec` in terms of this model's modules."""

    @abstractmethod
    def get_attention_shape(self) -> tuple[int, int]:
        """Return the encoder's head count and width."""

    @abstractmethod
    def extract_features(
        self, clips: Sequence[Samples], filters: Sequence[MelFilters | None] | None = None
    ) -> list[Features]:
        """Compute the features of clips of up to 30 s. `filters[i]` replaces the mel filter bank for `clips[i]`."""

    @abstractmethod
    def encode_text(self, text: TargetText, language: str) -> list[int]:
        """Return the training target. Raises `CorpusError` for a text that the model cannot write."""

    @abstractmethod
    def estimate_activation_count(self, seconds: float, is_compact: bool) -> int:
        """Estimate how many values a training step stores for one clip."""

    @abstractmethod
    def collate(self, examples: StepExamples, language: str, block_size: int) -> Any:
        """Return a named tuple of one step's inputs, on the device. See `layout.plan_blocks` for `block_size`."""

    @abstractmethod
    def compute_losses(self, network: Network, batch: Any) -> Tensor:
        """Return each adapter's mean loss per target token on a batch from `collate`."""

    @abstractmethod
    def decode(
        self, requests: Iterable[DecodeRequest], pack: AdapterPack | None, language: str, options: DecodeOptions
    ) -> Iterator[Transcript]:
        """Decode each clip in fp32, or with the same result. With no `pack`, this is the base model."""

    @abstractmethod
    def _create_vocabulary(self, options: DecodeOptions, language: str) -> Vocabulary:
        """Spell `options.vocabulary` in the model's tokens."""

    @classmethod
    @abstractmethod
    def load(cls, directory: Path, device: str) -> Self:
        """Load the checkpoint in `directory` onto `device`."""

    @staticmethod
    @abstractmethod
    def load_pretrained(directory: Path) -> Any:
        """Load the checkpoint in `directory` as a transformers model."""

    @staticmethod
    @abstractmethod
    def save_pretrained(model: Any, base_directory: Path, output_directory: Path, language: str) -> None:
        """Write a model that was loaded from `base_directory`, and its processor, set to transcribe `language`."""


def get_activation(name: str) -> Callable[[Tensor], Tensor]:
    """Return the activation function that a transformers config calls `name`."""
    if name == "gelu":
        return functional.gelu
    from transformers.activations import ACT2FN

    return ACT2FN[name]
