"""Reading the metadata of a speech recognition model, and refusing an unsupported one."""

from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any, Literal

from dyssweep.errors import ModelError
from dyssweep.hub.checkpoint import Checkpoint, resolve_checkpoint
from dyssweep.hub.client import HubRequestError, load_model_json
from dyssweep.hub.model_types import (
    CTC_MODEL_TYPES,
    PARAKEET_MODEL_TYPE,
    WAVEFORM_MODEL_TYPES,
    load_whisper_languages,
    validate_model_config,
)

_UNSUPPORTED_CTC_OPTIONS = ("adapter_attn_dim", "add_adapter", "conv_pos_batch_norm")
_CHARACTER_TOKENIZERS = ("Wav2Vec2CTCTokenizer", "Wav2Vec2Tokenizer")
_WHISPER_ENCODER_POSITIONS = 1500
_COMMON_CTC_MODEL = "facebook/wav2vec2-base-960h"
_COMMON_MODELS = (
    "openai/whisper-tiny",
    "openai/whisper-base",
    "openai/whisper-small",
    "openai/whisper-medium",
    "openai/whisper-large-v3",
    "openai/whisper-large-v3-turbo",
    _COMMON_CTC_MODEL,
    "nvidia/parakeet-ctc-0.6b",
)


@dataclass(frozen=True)
class ModelInfo:
    """The metadata of a speech recognition model, which is available without downloading its weights.

    Attributes:
        checkpoint: The pinned revision.
        config: The contents of its config.json.
        languages: The codes of the languages that it transcribes, or None for a CTC model, which declares none.
    """

    checkpoint: Checkpoint
    config: dict[str, Any]
    languages: list[str] | None

    @property
    def family(self) -> Literal["whisper", "ctc"]:
        return "whisper" if self.config["model_type"] == "whisper" else "ctc"


def load_model_info(name: str) -> ModelInfo:
    """Pin a speech recognition model to its current revision, and read its metadata.

    Args:
        name: The model's name on the hub, or the absolute path of its directory.

    Raises:
        ModelError: If the model cannot be found, or is not a supported Whisper or CTC model.
    """
    try:
        config = load_model_json(name, "config.json")
    except HubRequestError as error:
        raise ModelError(f"{error} {_suggest_models(name)}") from None
    model_type = config.get("model_type")
    if model_type == "whisper":
        if config.get("max_source_positions", _WHISPER_ENCODER_POSITIONS) != _WHISPER_ENCODER_POSITIONS:
            raise ModelError(f"{name} has an input window other than 30 s, which is not supported. Use its base model.")
        languages = load_whisper_languages(name)
    elif model_type in WAVEFORM_MODEL_TYPES:
        _validate_waveform_model(name, config)
        languages = None
    elif model_type == PARAKEET_MODEL_TYPE:
        languages = None
    else:
        raise ModelError(
            f"{name} is a {model_type} model, not a Whisper, or a {' or '.join(CTC_MODEL_TYPES)} with a CTC head. "
            f"{_suggest_models(name)}"
        )
    validate_model_config(name, config)
    checkpoint, _ = resolve_checkpoint(name)
    return ModelInfo(checkpoint, config, languages)


def _validate_waveform_model(name: str, config: dict[str, Any]) -> None:
    fix = f"Use a checkpoint that was fine-tuned with one language's characters, such as {_COMMON_CTC_MODEL}."
    architectures = config.get("architectures") or ()
    if not any(architecture.endswith("ForCTC") for architecture in architectures):
        raise ModelError(f"{name} has no CTC head, so it cannot transcribe. {fix}")
    for option in _UNSUPPORTED_CTC_OPTIONS:
        if config.get(option):
            raise ModelError(f"{name} sets {option} in its config.json, which is not supported. {fix}")
    tokenizer = config.get("tokenizer_class") or load_model_json(name, "tokenizer_config.json").get("tokenizer_class")
    if tokenizer is not None and tokenizer not in _CHARACTER_TOKENIZERS:
        raise ModelError(f"{name} has a {tokenizer}, which is not a character tokenizer. {fix}")


def _suggest_models(name: str) -> str:
    matches = get_close_matches(name.casefold(), _COMMON_MODELS, n=1, cutoff=0.4)
    suggestion = f"Did you mean '{matches[0]}'? " if matches else ""
    return f"{suggestion}Common choices are: {', '.join(_COMMON_MODELS)}."
