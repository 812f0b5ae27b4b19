"""Text normalisation as Whisper's authors score it."""

import json
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

from transformers.models.whisper.english_normalizer import BasicTextNormalizer, EnglishTextNormalizer

from dyssweep.errors import ModelError

SPELLINGS_FILE = "normalizer.json"


def normalize_as_whisper(text: str, language: str, model_directory: Path) -> str:
    """Normalise `text`. English uses the spelling table in `model_directory`; other languages need none."""
    normalize = _load_english_normalizer(model_directory) if language == "en" else BasicTextNormalizer()
    return " ".join(normalize(text).split())


@lru_cache(maxsize=1)
def _load_english_normalizer(model_directory: Path) -> Callable[[str], str]:
    spellings = model_directory / SPELLINGS_FILE
    if not spellings.exists():
        raise ModelError(f"scoring.normalizer: whisper needs the file {SPELLINGS_FILE} in the model directory.")
    return EnglishTextNormalizer(json.loads(spellings.read_bytes()))
