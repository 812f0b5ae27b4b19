"""Decoding against stock `generate`."""

import numpy as np
import pytest
from transformers import WhisperForConditionalGeneration, WhisperProcessor

from dyssweep import DyssweepError
from dyssweep.engine.base import DecodeRequest
from dyssweep.engine.whisper.decoding import WhisperDecoder, get_token_limit
from dyssweep.engine.whisper.model import Whisper
from dyssweep.engine.whisper.normalizer import normalize_as_whisper
from dyssweep.engine.whisper.tokenizer import get_prefix
from dyssweep.hub import load_model_info


@pytest.mark.parametrize(
    ("name", "language"),
    [("openai/whisper-tiny", "en"), ("openai/whisper-tiny", "de"), ("openai/whisper-tiny.en", "en")],
)
def test_transcripts_match_generate(speech, name, language):
    try:
        directory = load_model_info(name).checkpoint.download()
    except DyssweepError:
        if not name.endswith(".en"):
            raise
        pytest.skip(f"the hub does not serve {name}")
    whisper = Whisper.load(directory, "cpu")
    stock, processor = (
        WhisperForConditionalGeneration.from_pretrained(directory),
        WhisperProcessor.from_pretrained(directory),
    )
    task = {} if name.endswith(".en") else {"language": language, "task": "transcribe"}
    prefix = get_prefix(whisper.generation_config, language)
    clips = [samples for samples, _ in speech] + [np.zeros(8000, np.float32)]

    outputs = WhisperDecoder(whisper, None, prefix, 8).decode(map(DecodeRequest, whisper.extract_features(clips)))
    for samples, decoded in zip(clips, outputs, strict=True):
        features = processor(samples, sampling_rate=16000, return_tensors="pt").input_features
        limit = get_token_limit(448, len(samples) / 16000, prefix, 8)
        tokens = stock.generate(features, max_new_tokens=limit, **task)[0]
        assert decoded.tokens == tokens.tolist()
        assert decoded.looped == (len(tokens) == limit)
        assert whisper.tokenizer.decode(decoded.tokens) == processor.decode(tokens, skip_special_tokens=True).strip()


def test_a_transcript_stops_at_the_token_limit_and_is_marked(whisper, speech):
    [clip] = whisper.extract_features([np.concatenate([samples for samples, _ in speech])])
    [decoded] = WhisperDecoder(whisper, None, get_prefix(whisper.generation_config, "en"), 0.001).decode(
        [DecodeRequest(clip)]
    )
    assert decoded.looped
    assert len(decoded.tokens) == 13


def test_text_that_looks_like_a_control_token_stays_text(whisper):
    assert whisper.tokenizer.decode(whisper.tokenizer.encode("stop <|endoftext|> here")) == "stop <|endoftext|> here"


def test_whispers_own_normalizer_is_available(tiny_model_directory):
    assert normalize_as_whisper("Um, the colour is twenty-one.", "en", tiny_model_directory) == "the color is 21"
