"""The supported values of `model_type`, and the configuration keys that each one requires."""

from typing import Any

from dyssweep.common import model_json
from dyssweep.common.model_json import validate_model_json
from dyssweep.errors import ModelError
from dyssweep.hub.client import load_model_json

WAVEFORM_MODEL_TYPES = ("wav2vec2", "hubert")
"""WavLM is not supported because its attention bypasses LoRA layers, nor data2vec, whose convolutions read padding."""
PARAKEET_MODEL_TYPE = "parakeet_ctc"
CTC_MODEL_TYPES = (*WAVEFORM_MODEL_TYPES, PARAKEET_MODEL_TYPE)


def validate_model_config(name: str, config: dict[str, Any]) -> None:
    """Check the keys that dyssweep reads from the config.json of a Whisper or CTC model."""
    if config["model_type"] == "whisper":
        validate_model_json(name, "config.json", config, model_json.WHISPER_CONFIG_KEYS)
    elif config["model_type"] in WAVEFORM_MODEL_TYPES:
        validate_model_json(name, "config.json", config, model_json.WAVEFORM_CONFIG_KEYS)
    elif config["model_type"] == PARAKEET_MODEL_TYPE:
        validate_model_json(name, "config.json", config, model_json.PARAKEET_CONFIG_KEYS)
        encoder = config["encoder_config"]
        validate_model_json(name, "config.json", encoder, model_json.PARAKEET_ENCODER_KEYS)
        if encoder.get("num_key_value_heads") not in (None, encoder["num_attention_heads"]):
            raise ModelError(f"{name} has grouped-query attention, which is not supported. Use another model.")


def load_whisper_languages(name: str) -> list[str]:
    """Return the language codes in the generation_config.json of the Whisper model `name`."""
    generation_config = load_model_json(name, "generation_config.json")
    is_multilingual = generation_config.get("is_multilingual")
    keys = model_json.MULTILINGUAL_GENERATION_KEYS if is_multilingual else model_json.GENERATION_KEYS
    validate_model_json(name, "generation_config.json", generation_config, keys)
    return [token.strip("<|>") for token in generation_config["lang_to_id"]] if is_multilingual else ["en"]
