"""Augmented variants reuse their original's padding cache. These tests bound the error, on the real whisper-tiny."""

import numpy as np
import pytest
import torch
from support.builders import write_corpus
from support.engine import compute_loss_and_gradients, create_adapter

from dyssweep import read_corpus
from dyssweep.augment.variants import AugmentationOp, list_variants, sample_chain
from dyssweep.config.models import Recipe
from dyssweep.engine.whisper.model import Whisper
from dyssweep.training.dataset import ExampleLoader, create_cache


@pytest.fixture(scope="module")
def whisper(tiny_model_directory):
    return Whisper.load(tiny_model_directory, "cpu")


@pytest.fixture(scope="module")
def load_example(tmp_path_factory, whisper):
    """A function that returns the training example for one recording with a given augmentation chain."""
    recording = read_corpus(write_corpus(tmp_path_factory.mktemp("dataset"))).speakers["ann"].recordings[0]
    loader = ExampleLoader(whisper, create_cache(whisper.device), {recording.digest: recording.read_bytes()})
    tokens = whisper.tokenizer.encode(recording.text)

    def load_example(chain):
        [[[example]]] = loader.iter_steps([[[(recording, chain)]]], lambda _: tokens, torch.float32)
        return example

    return load_example


def compute_gradient(whisper, example):
    _, gradients = compute_loss_and_gradients(whisper, create_adapter(whisper, rank=8), [example])
    return torch.cat([gradient.flatten() for gradient in gradients.values()])


def test_louder_variant_gets_padding_cache_for_its_level(whisper, load_example):
    example = load_example((AugmentationOp("gain", 10, is_sampled=True),))
    [expected] = whisper.compute_padding_caches([example.features], torch.float32)
    torch.testing.assert_close(example.padding.states, expected.states, atol=0.01, rtol=0)


@pytest.mark.parametrize(
    "step",
    [
        {"tempo": {"rates": [0.7]}},
        {"tempo": {"range": [1.2, 1.3]}},
        {"pitch": {"semitones": [2]}},
        {"speed": {"factors": [0.9]}},
        {"formant": {}},
        {"vtlp": {}},
        {"noise": {"range": [0, 5]}},
        {"gain": {"db": [-24]}},
        {"reverb": {}},
        {"specaugment": {}},
    ],
    ids=str,
)
def test_variant_gradient_with_cached_padding_approximates_full_window(whisper, load_example, step):
    chain = sample_chain(list_variants(Recipe(augment=[step]).augment)[-1], np.random.default_rng(0))
    example = load_example(chain)
    compact_gradient = compute_gradient(whisper, example)
    full_gradient = compute_gradient(whisper, example._replace(padding=None))
    assert torch.cosine_similarity(compact_gradient, full_gradient, dim=0) > 0.95
