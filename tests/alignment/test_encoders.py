"""The Whisper and EnCodec frame extractors, checked against the models in transformers."""

import numpy as np
import pytest
import soxr
import torch
import transformers
from support.builders import TINY_MODEL

from dyssweep import align
from dyssweep.alignment.encoders import normalize_peak
from dyssweep.alignment.feature_spec import resolve_feature_spec
from dyssweep.audio.io import SAMPLE_RATE
from dyssweep.errors import ModelError


@pytest.fixture(scope="module")
def encodec_directory(tmp_path_factory):
    """A small EnCodec with random weights, and the published model's sample and frame rates."""
    torch.manual_seed(0)
    config = transformers.EncodecConfig(num_filters=4, num_lstm_layers=1, codebook_size=16, target_bandwidths=[0.6])
    directory = tmp_path_factory.mktemp("encodec")
    transformers.EncodecModel(config).save_pretrained(directory)
    return directory


@pytest.fixture(scope="module")
def whisper_spec():
    return resolve_feature_spec("whisper", TINY_MODEL, layer=1)


@pytest.fixture(scope="module")
def whisper_extractor(whisper_spec):
    return whisper_spec.load_extractor()


def test_whisper_features_equal_the_transformers_hidden_states(sentences, whisper_spec, whisper_extractor):
    samples = np.resize(np.concatenate(sentences), 30 * SAMPLE_RATE - 320)
    inputs = transformers.WhisperFeatureExtractor()(
        normalize_peak(samples), sampling_rate=SAMPLE_RATE, return_tensors="pt"
    )
    encoder = transformers.WhisperModel.from_pretrained(whisper_spec.model_directory).encoder
    with torch.no_grad():
        expected = encoder(inputs.input_features, output_hidden_states=True).hidden_states[1][0, :1499]
    actual = whisper_extractor.compute_features(samples, mel_power=None, is_active=None)
    np.testing.assert_allclose(actual, expected, atol=1e-3)


def test_whisper_extractor_accepts_audio_longer_than_its_window(sentences, whisper_extractor):
    frames = whisper_extractor.extract_frames(np.resize(np.concatenate(sentences), 31 * SAMPLE_RATE + 100))
    assert len(frames.values) == pytest.approx(50 * (frames.end - frames.start), abs=1)
    assert frames.end > 30.5


def test_encodec_features_equal_the_quantizer_input(sentences, encodec_directory):
    model = transformers.EncodecModel.from_pretrained(encodec_directory)
    encoder_outputs = []
    model.encoder.register_forward_hook(lambda module, inputs, output: encoder_outputs.append(output))
    waveform = torch.from_numpy(soxr.resample(normalize_peak(sentences[0]), SAMPLE_RATE, 24_000))
    model.encode(waveform[None, None])
    expected = encoder_outputs[0][0].T.detach()

    extractor = resolve_feature_spec("encodec", encodec_directory).load_extractor()
    actual = extractor.compute_features(sentences[0], mel_power=None, is_active=None)
    np.testing.assert_allclose(actual, expected, atol=1e-5)
    assert extractor.rate == 75
    assert actual.shape[1] == 128


@pytest.mark.parametrize("kind", ["whisper", "encodec"])
def test_times_are_in_seconds_at_any_frame_rate(sentences, encodec_directory, kind):
    reference = sentences[0]
    sample = np.insert(reference, 8000, np.zeros(12_800)) / 4
    model = encodec_directory if kind == "encodec" else TINY_MODEL
    alignment = align(reference, sample, drop=True, features=kind, model=model)
    assert alignment.dropped["sample"] == [pytest.approx((0.5, 1.3), abs=0.1)]
    assert alignment.path[-1] == pytest.approx([len(reference) / SAMPLE_RATE, len(sample) / SAMPLE_RATE], abs=0.03)
    assert len(alignment.retimed()) == len(reference)


def test_model_of_another_type_is_rejected(encodec_directory):
    with pytest.raises(ModelError, match="has the type encodec"):
        resolve_feature_spec("whisper", encodec_directory)


def test_layer_out_of_range_is_rejected():
    with pytest.raises(ModelError, match=r"no layer 5\. Choose from 1 to 4"):
        resolve_feature_spec("whisper", layer=5)
