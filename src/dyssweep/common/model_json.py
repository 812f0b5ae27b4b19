"""Reading the JSON files of a model checkpoint, and checking the keys that dyssweep depends on."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, NonNegativeInt, PositiveInt, TypeAdapter, ValidationError

from dyssweep.common.formatting import format_items
from dyssweep.common.model_weights import PYTORCH, SAFETENSORS
from dyssweep.errors import ModelError

KeyTypes = Mapping[str, Any]
"""The type of each key's value. A key may be absent if its type allows None."""

_NON_EMPTY = Field(min_length=1)


class _TaskIds(BaseModel):
    transcribe: NonNegativeInt


WHISPER_CONFIG_KEYS: KeyTypes = dict.fromkeys(
    (
        "d_model",
        "encoder_layers",
        "decoder_layers",
        "encoder_attention_heads",
        "decoder_attention_heads",
        "num_mel_bins",
        "vocab_size",
    ),
    PositiveInt,
)
WAVEFORM_CONFIG_KEYS: KeyTypes = {
    **dict.fromkeys(("hidden_size", "num_hidden_layers", "num_attention_heads", "vocab_size"), PositiveInt),
    "conv_dim": Annotated[list[PositiveInt], _NON_EMPTY],
}
PARAKEET_CONFIG_KEYS: KeyTypes = {"vocab_size": PositiveInt, "encoder_config": dict}
PARAKEET_ENCODER_KEYS: KeyTypes = {
    **dict.fromkeys(("hidden_size", "num_hidden_layers", "num_attention_heads", "num_mel_bins"), PositiveInt),
    "subsampling_factor": Literal[2, 4, 8, 16],
    "subsampling_conv_stride": Literal[2] | None,
}
GENERATION_KEYS: KeyTypes = {
    "is_multilingual": bool,
    "no_timestamps_token_id": NonNegativeInt,
}
MULTILINGUAL_GENERATION_KEYS: KeyTypes = {
    **GENERATION_KEYS,
    "lang_to_id": Annotated[dict[str, NonNegativeInt], _NON_EMPTY],
    "task_to_id": _TaskIds,
}
WHISPER_DECODER_KEYS: Mapping[str, KeyTypes] = {
    "config.json": {"max_target_positions": PositiveInt},
    "generation_config.json": {
        "decoder_start_token_id": NonNegativeInt,
        "eos_token_id": NonNegativeInt | Annotated[list[NonNegativeInt], _NON_EMPTY],
        "suppress_tokens": list[int] | None,
        "begin_suppress_tokens": list[int] | None,
    },
}
"""The keys that running a model needs and planning does not, by file name."""
_WEIGHT_INDEX_KEYS: KeyTypes = {"weight_map": Annotated[dict[str, str], _NON_EMPTY]}
_KEYS_BY_FILE_NAME: Mapping[str, KeyTypes] = {
    "config.json": {"model_type": str, "architectures": list[str] | None},
    SAFETENSORS.index_file: _WEIGHT_INDEX_KEYS,
    PYTORCH.index_file: _WEIGHT_INDEX_KEYS,
    "tokenizer.json": {"model": dict, "added_tokens": list},
}
"""The keys of these files in a model of any architecture."""


def read_model_json(path: Path) -> dict[str, Any]:
    """Return the JSON object in `path`, or raise `ModelError` if it is unreadable or lacks a key that it must have."""
    try:
        content = json.loads(path.read_bytes())
        if not isinstance(content, dict):
            raise ValueError("it is not a JSON object")
    except (OSError, ValueError, RecursionError) as error:
        raise ModelError(f"Cannot read {path} ({error}). Use a model directory that save_pretrained wrote.") from None
    validate_model_json(str(path.parent), path.name, content, _KEYS_BY_FILE_NAME.get(path.name, {}))
    return content


def validate_model_json(model_name: str, file_name: str, content: Mapping[str, Any], key_types: KeyTypes) -> None:
    """Raise `ModelError` unless `content`, from the model's file `file_name`, has `key_types`."""
    invalid_keys = []
    for key, value_type in key_types.items():
        try:
            TypeAdapter(value_type).validate_python(content.get(key), strict=True)
        except ValidationError:
            invalid_keys.append(key)
    if invalid_keys:
        raise ModelError(
            f"{model_name} has an incomplete {file_name}, in which these keys are missing or invalid: "
            f"{format_items(invalid_keys)}. Replace it with its base model's."
        )
