"""Operation counts, against torch's own count for stock transformers with the published models' shapes."""

import peft
import pytest
import torch
import transformers
from torch.utils.flop_counter import FlopCounterMode

from dyssweep.config.models import Recipe
from dyssweep.training.cost import create_cost_model

SECONDS = 5
TOKEN_COUNT = 20


def create_model(config):
    """Return a model without weights, and the inputs for one recording."""
    config._attn_implementation = "eager"
    with torch.device("meta"):
        if config.model_type == "whisper":
            tokens = torch.zeros(1, TOKEN_COUNT, dtype=torch.long)
            inputs = {"input_features": torch.zeros(1, config.num_mel_bins, 3000), "decoder_input_ids": tokens}
            return transformers.WhisperForConditionalGeneration(config).eval(), inputs
        model = transformers.AutoModelForCTC.from_config(config).eval()
        if config.model_type == "wav2vec2":
            return model, {"input_values": torch.zeros(1, 16_000 * SECONDS)}
        return model, {"input_features": torch.zeros(1, 100 * SECONDS, 80)}


CONFIGS = {
    "whisper-tiny": transformers.WhisperConfig,
    "wav2vec2-base": transformers.Wav2Vec2Config,
    "parakeet-0.6b": transformers.ParakeetCTCConfig,
}


@pytest.mark.parametrize("name", CONFIGS)
def test_decoding_count_matches_a_forward_pass(name):
    config = CONFIGS[name]()
    model, inputs = create_model(config)
    with FlopCounterMode(display=False) as counter, torch.no_grad():
        model(**inputs)
    actual = create_cost_model(config.to_dict()).count_decoding_operations(SECONDS, beam_count=1)
    assert actual == pytest.approx(counter.get_total_flops(), rel=0.03)


def test_full_window_training_count_is_near_that_of_peft():
    config = transformers.WhisperConfig(d_model=768, encoder_ffn_dim=3072, decoder_ffn_dim=3072)
    model, inputs = create_model(config)
    with torch.device("meta"):
        model = peft.get_peft_model(model, peft.LoraConfig(r=16, target_modules=["q_proj", "v_proj"]))
    with FlopCounterMode(display=False) as counter:
        model(**inputs).logits.sum().backward()
    actual = create_cost_model(config.to_dict()).count_training_operations(SECONDS, Recipe(train={"window": "full"}))
    assert actual == pytest.approx(counter.get_total_flops(), rel=0.1)


@pytest.mark.parametrize(
    ("name", "low", "high"), [("whisper-tiny", 2, 4), ("wav2vec2-base", 0.6, 0.9), ("parakeet-0.6b", 0.5, 0.5)]
)
def test_scoring_costs_more_than_training_only_for_whisper_which_pads_to_30_seconds(name, low, high):
    cost_model = create_cost_model(CONFIGS[name]().to_dict())
    ratio = cost_model.count_decoding_operations(SECONDS, 1) / cost_model.count_training_operations(SECONDS, Recipe())
    assert low <= ratio <= high
