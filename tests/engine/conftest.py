import pytest
from support.builders import load_demo_utterances

from dyssweep.audio.io import load_audio
from dyssweep.engine.whisper.model import Whisper


@pytest.fixture(scope="session")
def whisper(tiny_model_directory):
    return Whisper.load(tiny_model_directory, "cpu")


@pytest.fixture(scope="session")
def speech():
    """Samples and text of a few synthetic clips."""
    return [(load_audio(utterance.path), utterance.text) for utterance in load_demo_utterances("synthetic-severe", 4)]
