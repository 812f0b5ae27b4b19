"""Loading a model of any family."""

import json
from pathlib import Path

from dyssweep.engine.base import Recognizer


def load_recognizer(directory: Path, device: str) -> Recognizer:
    """Load the checkpoint in `directory` onto `device`."""
    return get_recognizer_class(directory).load(directory, device)


def get_recognizer_class(directory: Path) -> type[Recognizer]:
    """Import only the family in `directory`, since transformers' model classes take seconds to import."""
    model_type = json.loads((directory / "config.json").read_bytes())["model_type"]
    if model_type == "whisper":
        from dyssweep.engine.whisper.model import Whisper

        return Whisper
    if model_type == "parakeet_ctc":
        from dyssweep.engine.ctc.parakeet import Parakeet

        return Parakeet
    from dyssweep.engine.ctc.wav2vec2 import Wav2Vec2

    return Wav2Vec2
