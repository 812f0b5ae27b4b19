"""Beam search and vocabularies, against stock `generate` and against exhaustive search."""

import re
from collections import defaultdict
from itertools import groupby, product

import numpy as np
import pytest
import torch
from support.engine import ALL_TARGETS, create_adapter
from support.small_models import write_ctc, write_parakeet, write_whisper
from transformers import AutoModelForCTC, AutoProcessor, WhisperForConditionalGeneration

from dyssweep.engine.base import DecodeRequest
from dyssweep.engine.ctc.search import search_prefixes
from dyssweep.engine.decode_options import DecodeOptions
from dyssweep.engine.pack import AdapterPack
from dyssweep.engine.registry import load_recognizer
from dyssweep.engine.vocabulary import WORD_BONUS, TokenClasses, Vocabulary
from dyssweep.engine.whisper import beam_search
from dyssweep.engine.whisper.beam_search import DecodedTokens
from dyssweep.engine.whisper.decoding import WhisperDecoder
from dyssweep.engine.whisper.tokenizer import get_prefix
from dyssweep.errors import ConfigError

CLIPS = [np.random.default_rng(size).normal(0.05, 0.1, size).astype(np.float32) for size in (6_000, 9_000, 15_000)]
PHRASES = ("Call Anna.", "call a nurse", "IT'S COLD", "no", "not now")


@pytest.fixture(scope="module")
def small_whisper(tmp_path_factory):
    return load_recognizer(write_whisper(tmp_path_factory.mktemp("whisper")), "cpu")


@pytest.fixture(scope="module")
def ctc(tmp_path_factory):
    return load_recognizer(write_ctc(tmp_path_factory.mktemp("ctc")), "cpu")


@pytest.fixture(scope="module")
def parakeet(tmp_path_factory):
    return load_recognizer(write_parakeet(tmp_path_factory.mktemp("parakeet")), "cpu")


def transcribe(recognizer, clips=CLIPS, **options):
    recordings = [(features, 0) for features in recognizer.extract_recording_features(clips)]
    return [transcript.text for transcript in recognizer.transcribe(recordings, None, "en", DecodeOptions(**options))]


def normalize(text):
    return " ".join(re.findall(r"[a-z']+", text.lower()))


@pytest.mark.parametrize("beam_count", [2, 5])
def test_beam_search_matches_generate(small_whisper, beam_count, monkeypatch):
    stock = WhisperForConditionalGeneration.from_pretrained(small_whisper.directory)
    # A likelier end-of-text token makes the hypotheses end at different lengths.
    stock.proj_out.weight.data[256] *= 3
    output_weight = small_whisper.weights["proj_out.weight"].clone()
    output_weight[256] *= 3
    monkeypatch.setitem(small_whisper.weights, "proj_out.weight", output_weight)
    monkeypatch.setattr(beam_search, "detect_loops", lambda sequences: sequences[..., 0] < 0)
    processor = AutoProcessor.from_pretrained(small_whisper.directory)
    decoder = WhisperDecoder(small_whisper, None, get_prefix(small_whisper.generation_config, "en"), 8, beam_count)

    actual = [decoded.tokens for decoded in decoder.decode(map(DecodeRequest, small_whisper.extract_features(CLIPS)))]
    for samples, token_limit, tokens in zip(CLIPS, (15, 17, 20), actual, strict=True):
        features = processor(samples, sampling_rate=16000, return_tensors="pt").input_features
        expected = stock.generate(features, language="en", num_beams=beam_count, max_new_tokens=token_limit)[0]
        assert tokens == expected.tolist()


@pytest.mark.parametrize("options", [{"beams": 3}, {"beams": 2, "vocabulary": PHRASES, "vocabulary_mode": "words"}])
def test_a_pack_decodes_as_its_adapters_do_alone(small_whisper, options):
    adapters = [create_adapter(small_whisper, ALL_TARGETS, seed, noise=0.3) for seed in range(2)]
    [clip] = small_whisper.extract_features(CLIPS[:1])

    def decode(adapters, indices):
        requests = [DecodeRequest(clip, index) for index in indices]
        pack = AdapterPack(adapters, small_whisper.weights)
        return list(small_whisper.decode(requests, pack, "en", DecodeOptions(**options)))

    [first], [second] = (decode([adapter], [0]) for adapter in adapters)
    assert first != second
    assert decode(adapters, [1, 0, 1]) == [second, first, second]


@pytest.mark.parametrize("beam_count", [1, 4])
@pytest.mark.parametrize("family", ["small_whisper", "ctc", "parakeet"])
def test_constraints_allow_only_entries(family, beam_count, request):
    recognizer, entry_pattern = request.getfixturevalue(family), "|".join(map(normalize, PHRASES))
    for text in transcribe(recognizer, beams=beam_count, vocabulary=PHRASES, vocabulary_mode="words"):
        assert re.fullmatch(f"(({entry_pattern}) )+", normalize(text) + " ")
    assert set(transcribe(recognizer, beams=beam_count, vocabulary=PHRASES, vocabulary_mode="phrases")) <= set(PHRASES)


def test_a_recording_over_30_seconds_is_one_phrase(small_whisper):
    [text] = transcribe(small_whisper, [np.tile(CLIPS[2], 40)], vocabulary=PHRASES, vocabulary_mode="phrases")
    assert text in PHRASES


def test_a_loop_under_a_constraint_ends_with_a_whole_entry(small_whisper):
    vocabulary = small_whisper.get_vocabulary(DecodeOptions(vocabulary=PHRASES, vocabulary_mode="words"), "en")
    for text, expected in [("no call a nurse call a nurse call a nurse call", "no call a nurse"), ("no call a", "no")]:
        decoded = DecodedTokens(small_whisper.tokenizer.encode(text), looped=True, min_margin=1)
        assert small_whisper._format_text(decoded, vocabulary) == expected


def test_real_whisper_selects_the_spoken_phrase_in_any_letter_case(whisper, speech):
    phrases = tuple(text.upper().rstrip(".") for _, text in speech)
    assert transcribe(whisper, [speech[1][0]], beams=3, vocabulary=phrases, vocabulary_mode="phrases") == [phrases[1]]


@pytest.mark.parametrize(
    ("text", "match_count"),
    [
        ("Anna", 1),
        ("ask anna, now", 1),
        ("Annabel", 0),
        ("Ann", 0),
        ("Hanna", 0),
        ("morning", 0),
        ("Good morning, Anna!", 3),
        ("good evening", 1),
        ("good, good mornings", 2),
    ],
)
@pytest.mark.parametrize("family", ["small_whisper", "whisper"])
def test_the_bias_adds_one_bonus_for_each_matched_word(family, text, match_count, request):
    recognizer = request.getfixturevalue(family)
    vocabulary = recognizer.get_vocabulary(DecodeOptions(vocabulary=("ANNA", "good morning.")), "en")
    state, total = vocabulary.start_state, 0
    for token in [*recognizer.tokenizer.encode(text), recognizer.generation_config["eos_token_id"]]:
        total += vocabulary.compute_biases(state)[token]
        state = vocabulary.advance(state, token)
    assert total == match_count * WORD_BONUS


@pytest.mark.parametrize("mode", [None, "bias", "words"])
def test_a_wide_prefix_search_equals_exhaustive_search(mode):
    symbols, words, rng = "_ ab", ("a", "ab", "bb"), np.random.default_rng(0)
    token_classes = TokenClasses(np.array([False, False, True, True]))

    def spell_word(word):
        return [[symbols.index(symbol) for symbol in f" {word}"]]

    vocabulary = mode and Vocabulary({word: [word] for word in words}, mode, spell_word, token_classes)
    for _ in range(8):
        probabilities, totals = rng.dirichlet([0.5] * 4, 5), defaultdict(float)
        for path in product(range(4), repeat=5):
            text = "".join(symbols[token] for token, _ in groupby(path) if token)
            is_entry = [word in words for word in text.split()]
            weight = {None: 1, "bias": np.exp(WORD_BONUS * sum(is_entry)), "words": all(is_entry)}[mode]
            totals[" ".join(text.split())] += weight * probabilities[range(5), path].prod()
        tokens = search_prefixes(np.log(probabilities), 1000, 0, 1, vocabulary)
        assert "".join(symbols[token] for token in tokens) == max(totals, key=totals.get)


@torch.no_grad()
def test_ctc_selects_the_phrase_with_the_lowest_stock_loss(ctc):
    stock = AutoModelForCTC.from_pretrained(ctc.directory, ctc_loss_reduction="sum").eval()
    processor, phrases = AutoProcessor.from_pretrained(ctc.directory), ("It is", "so-so", "On, on!", "a key", "then")
    for samples, text in zip(CLIPS, transcribe(ctc, vocabulary=phrases, vocabulary_mode="phrases"), strict=True):
        inputs, losses = processor(samples, sampling_rate=16000, return_tensors="pt"), {}
        for phrase, suffix in product(phrases, ["", "|"]):
            labels = processor.tokenizer.convert_tokens_to_ids(
                list("|".join(normalize(phrase).upper().split()) + suffix)
            )
            losses[phrase, suffix] = stock(**inputs, labels=torch.tensor([labels])).loss
        assert text == min(losses, key=losses.get)[0]


@torch.no_grad()
def test_parakeet_selects_the_phrase_with_the_lowest_stock_loss(parakeet):
    stock, processor = (
        AutoModelForCTC.from_pretrained(parakeet.directory),
        AutoProcessor.from_pretrained(parakeet.directory),
    )
    stock.config.ctc_zero_infinity = False
    phrases = ("It is", "so-so", "On, on!", "he'll", "no")
    for samples, text in zip(CLIPS, transcribe(parakeet, vocabulary=phrases, vocabulary_mode="phrases"), strict=True):
        inputs = {phrase: processor(samples, normalize(phrase), 16000) for phrase in phrases}
        assert text == min(phrases, key=lambda phrase: stock(**inputs[phrase]).loss)


@pytest.mark.parametrize(
    ("text", "match_count"),
    [("anna", 1), ("ask anna now", 1), ("annabel", 0), ("hanna", 0), ("not now", 2), ("not", 1)],
)
def test_the_bias_adds_one_bonus_for_each_word_in_subwords(parakeet, text, match_count):
    vocabulary = parakeet.get_vocabulary(DecodeOptions(vocabulary=("ANNA", "Not now.")), "en")
    state, total = vocabulary.start_state, 0
    for token in AutoProcessor.from_pretrained(parakeet.directory).tokenizer.encode(text):
        total += vocabulary.compute_biases(state)[token]
        state = vocabulary.advance(state, token)
    assert total + vocabulary.compute_end_bias(state) == match_count * WORD_BONUS


def test_an_entry_that_the_model_cannot_write_raises_error(ctc, small_whisper):
    with pytest.raises(ConfigError, match=r"no '1', '2'.*'Room 12'"):
        ctc.get_vocabulary(DecodeOptions(vocabulary=("Room 12",)), "en")
    with pytest.raises(ConfigError, match="over the model's 444 tokens"):
        small_whisper.get_vocabulary(DecodeOptions(vocabulary=("é" * 300,)), "en")
