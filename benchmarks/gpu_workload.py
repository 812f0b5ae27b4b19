"""The GPU benchmark's models and data: random weights and noise, with the lengths of TORGO's recordings."""

import numpy as np
import torch
from transformers import WhisperConfig, WhisperForConditionalGeneration

SPEAKER_COUNT, SEED_COUNT, ARMS = 4, 3, ("baseline", "tempo", "pitch", "specaugment")
TRIAL_COUNT, STEP_COUNT, BATCH_SIZE = SPEAKER_COUNT * SEED_COUNT * len(ARMS), 200, 8
POOL_SIZE, TRAIN_SIZE, TEST_SIZE = 100, 60, 64
"""Clips: a speaker's training clips over all seeds, one trial's, and one trial's test clips."""
PREFIX, END_TOKEN = [50258, 50259, 50359, 50363], 50257
TOKENS_PER_SECOND = 1
"""Random weights never end a text, so both sides write 12 tokens, and this many more for each second."""
# Width, heads, encoder layers, decoder layers and mel bins. `toy` checks the scripts on a CPU.
SHAPES = {"small": (768, 12, 12, 12, 80), "turbo": (1280, 20, 32, 4, 128), "toy": (64, 1, 1, 1, 80)}
# Seconds by percentile, over the words and sentences of TORGO's F01, M01, M02 and M04. The mean is 3.9 s.
_DURATIONS = {0: 0.94, 5: 1.31, 10: 1.4, 25: 1.84, 50: 2.55, 75: 4.04, 90: 9.09, 95: 12.44, 99: 17.46, 100: 23.18}


def create_model(shape, device):
    width, head_count, encoder_layers, decoder_layers, bin_count = SHAPES[shape]
    sizes = {"attention_heads": head_count, "ffn_dim": 4 * width}
    config = WhisperConfig(
        **{f"{part}_{name}": size for part in ("encoder", "decoder") for name, size in sizes.items()},
        d_model=width,
        encoder_layers=encoder_layers,
        decoder_layers=decoder_layers,
        num_mel_bins=bin_count,
        eos_token_id=END_TOKEN,
        decoder_start_token_id=PREFIX[0],
    )
    torch.manual_seed(0)
    with torch.device(device):
        model = WhisperForConditionalGeneration(config)
    model.generation_config.suppress_tokens = [END_TOKEN]
    ids = {"lang_to_id": {"<|en|>": PREFIX[1]}, "task_to_id": {"transcribe": PREFIX[2]}}
    vars(model.generation_config).update(ids, is_multilingual=True, no_timestamps_token_id=PREFIX[3])
    return model


def create_waveforms(count, rng):
    """Return noise clips, one at each of `count` evenly spaced percentiles of TORGO's durations, in random order."""
    durations = np.interp((rng.permutation(count) + 0.5) * 100 / count, list(_DURATIONS), list(_DURATIONS.values()))
    return [0.1 * rng.standard_normal(int(16000 * seconds), np.float32) for seconds in durations]


def create_tokens(waveform, rng):
    """TORGO has about one token a second, after the first word."""
    return rng.zipf(2, 1 + len(waveform) // 16000).clip(max=50_000).tolist()
