"""Checking that a model supports a recipe, a language and the scoring settings."""

import re

from dyssweep.augment.spectrogram import SPECTROGRAM_AUGMENTATIONS, VTLP
from dyssweep.common.formatting import suggest_choice
from dyssweep.config.models import Recipe, ScoringSettings
from dyssweep.errors import ConfigError
from dyssweep.hub import CTC_MODEL_TYPES, WAVEFORM_MODEL_TYPES, ModelInfo


def validate_language_for_model(model: ModelInfo, language: str, scoring: ScoringSettings) -> None:
    """Raise `ConfigError` unless `model` can transcribe `language` and be scored with `scoring`."""
    model_name = model.checkpoint.name
    if model.languages is not None:
        if language not in model.languages:
            suggestion = suggest_choice(language[:2], model.languages)
            raise ConfigError(f"language: {model_name} does not support '{language}'. {suggestion}")
    elif not re.fullmatch("[a-z]{2,3}", language) or language == "eng":
        raise ConfigError(
            f"language: '{language}' is not a valid code, and the language determines how numerals are spelled out. "
            "Give a short code, such as en."
        )
    elif language == "en" and scoring.normalizer == "whisper":
        raise ConfigError(
            f"scoring.normalizer: 'whisper' loads its English spellings from a Whisper checkpoint, and {model_name} "
            "is a CTC model. Use the normalizer 'words'."
        )


def validate_recipe_for_model(model_name: str, model_type: str, recipe: Recipe) -> None:
    """Check that `recipe` adapts only parts that the model has, and augments only the input that it reads.

    Args:
        model_name: The model's name, for error messages.
        model_type: The `model_type` in its config.json.
        recipe: The recipe to check.

    Raises:
        ConfigError: If the model does not support the recipe.
    """
    if model_type not in CTC_MODEL_TYPES:
        return
    if recipe.adapter.part == "decoder":
        raise ConfigError(f"adapter.part: {model_name} is a CTC model, which has no decoder. Set it to encoder.")
    for step in recipe.augment:
        if step.name in SPECTROGRAM_AUGMENTATIONS and model_type in WAVEFORM_MODEL_TYPES:
            alternative = "formant" if step.name == VTLP else "TimeMask"
            raise ConfigError(
                f"augment: {step.name} changes a spectrogram, and {model_name} reads the waveform. "
                f"The closest waveform augmentation is {alternative}."
            )
