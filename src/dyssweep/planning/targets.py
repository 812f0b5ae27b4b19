"""Finding the recordings whose text a model cannot write, without loading the model.

Such a recording cannot be trained on, and testing it would count the model's limit as recognition errors.
"""

from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dyssweep.audio.io import SAMPLE_RATE, WINDOW_SECONDS
from dyssweep.common.formatting import format_count, format_items
from dyssweep.common.text import format_training_text, normalize_text
from dyssweep.corpus.recordings import Recording
from dyssweep.corpus.types import Exclusion
from dyssweep.engine.ctc.labels import (
    CharacterEncoder,
    LabelEncoder,
    SubwordEncoder,
    count_frames,
    count_required_frames,
)
from dyssweep.errors import ExclusionReason, InvalidUtteranceError, ModelError
from dyssweep.hub import PARAKEET_MODEL_TYPE, ModelInfo, fetch_model_file, load_model_json

if TYPE_CHECKING:
    from tokenizers import Tokenizer

_TOO_LONG: ExclusionReason = "text too long for the model"
_OUTSIDE_VOCABULARY: ExclusionReason = "text outside the model's vocabulary"
_WHISPER_DEFAULT_POSITIONS = 448
_WHISPER_CONTROL_TOKENS = 5  # the four of a multilingual model's prefix, and the end of text


class TargetValidator:
    """Checks recordings against all of a sweep's `models`, so that every arm has the same training and test sets."""

    def __init__(self, models: Iterable[ModelInfo], language: str) -> None:
        self._limits = [
            _WhisperLimits(model, language) if model.family == "whisper" else _CtcLimits(model, language)
            for model in models
        ]

    def validate(self, recording: Recording) -> None:
        """Raise `InvalidUtteranceError` if any model cannot write the text of `recording`."""
        for limits in self._limits:
            limits.validate(recording)


def describe_unwritable(exclusions: Iterable[Exclusion]) -> Iterator[str]:
    """Yield a note that names the `exclusions` made by a `TargetValidator`, which `dyssweep corpus` cannot list."""
    names = [
        Path(exclusion.id).name for exclusion in exclusions if exclusion.reason in (_TOO_LONG, _OUTSIDE_VOCABULARY)
    ]
    if names:
        yield (
            "Recordings whose text a model cannot write are not trained on or tested in any arm: "
            f"{format_count(len(names), 'recording')} ({format_items(names)})."
        )


class _WhisperLimits:
    def __init__(self, model: ModelInfo, language: str) -> None:
        self._name = model.checkpoint.name
        self._language = language
        position_count = model.config.get("max_target_positions", _WHISPER_DEFAULT_POSITIONS)
        self._max_window_tokens = position_count - _WHISPER_CONTROL_TOKENS

    def validate(self, recording: Recording) -> None:
        text = f" {format_training_text(recording.text, self._language)}"
        max_tokens = int(self._max_window_tokens * max(1, recording.seconds / WINDOW_SECONDS))
        if len(text.encode()) <= max_tokens:  # a token has at least one byte
            return
        token_count = len(self._tokenizer.encode(text, add_special_tokens=False))
        if token_count > max_tokens:
            raise InvalidUtteranceError(
                _TOO_LONG,
                f"the text takes {token_count} tokens, and {self._name} can write {max_tokens}. Split the recording.",
            )

    @cached_property
    def _tokenizer(self) -> "Tokenizer":
        """The model's byte-pair encoding. Importing transformers for it would delay a launch by seconds."""
        from tokenizers import Tokenizer, models, pre_tokenizers

        merges: list[Any]
        try:
            encoding = load_model_json(self._name, "tokenizer.json")["model"]
        except ModelError:
            paths = [str(fetch_model_file(self._name, filename)) for filename in ("vocab.json", "merges.txt")]
            vocabulary, merges = models.BPE.read_file(*paths)
        else:
            vocabulary = encoding["vocab"]
            merges = [tuple(merge.split(" ") if isinstance(merge, str) else merge) for merge in encoding["merges"]]
        tokenizer = Tokenizer(models.BPE(vocabulary, merges))
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        return tokenizer


class _CtcLimits:
    def __init__(self, model: ModelInfo, language: str) -> None:
        self._name = model.checkpoint.name
        self._language = language
        self._config, self._label_encoder = model.config, _load_label_encoder(model)

    def validate(self, recording: Recording) -> None:
        text = normalize_text(recording.text, self._language, fold=False)
        missing_letters = format_items(map(repr, self._label_encoder.find_missing_letters(text)))
        if missing_letters:
            raise InvalidUtteranceError(
                _OUTSIDE_VOCABULARY,
                f"the vocabulary of {self._name} has no {missing_letters}. "
                "Respell the text, or use a model for its language.",
            )
        frame_count = count_frames(self._config, int(recording.seconds * SAMPLE_RATE))
        required_count = count_required_frames(self._label_encoder.encode(text))
        if required_count > frame_count:
            raise InvalidUtteranceError(
                _TOO_LONG,
                f"the text takes {required_count} frames, and {self._name} has {frame_count} for this audio. "
                "Check that the file is complete.",
            )


def _load_label_encoder(model: ModelInfo) -> LabelEncoder:
    name, vocabulary_size = model.checkpoint.name, model.config["vocab_size"]
    if model.config["model_type"] == PARAKEET_MODEL_TYPE:
        return SubwordEncoder(fetch_model_file(name, "tokenizer.json"), vocabulary_size)
    word_delimiter = load_model_json(name, "tokenizer_config.json").get("word_delimiter_token", "|")
    if isinstance(word_delimiter, dict):  # a serialised `AddedToken`
        word_delimiter = word_delimiter["content"]
    return CharacterEncoder(load_model_json(name, "vocab.json"), word_delimiter, vocabulary_size)
