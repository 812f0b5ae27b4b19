"""Builders of small results tables, with error counts or with transcripts."""

from itertools import product

import numpy as np
import pandas as pd

_ONSETS = "bdfgklmnprst"
_VOWELS = "aeiou"
_CODAS = ("n", "t", "sh", "ld")
VOCABULARY = ["".join(parts) for parts in product(_ONSETS, _VOWELS, _CODAS)]

_DEFAULT_ERROR_RATES = {"baseline": 0.3, "speed": 0.15, "pitch": 0.3, "specaugment": 0.28}
_TRANSCRIPT_COLUMNS = ["speaker", "arm", "seed", "utterance", "reference", "hypothesis", "severity"]


def build_count_table(words=10, speaker="F01", **errors_by_arm):
    """Build one speaker's table of error counts.

    Args:
        words: The length of every reference.
        speaker: The speaker's name.
        **errors_by_arm: Each arm's error counts, as a [seed, prompt] array, or as a list for one run. If all are
            lists, the arms are fixed systems, and the table has no column `seed`.
    """
    rows = []
    for arm, error_counts in errors_by_arm.items():
        for (seed, prompt), errors in np.ndenumerate(np.atleast_2d(error_counts)):
            rows.append((speaker, arm, seed, f"u{prompt}", errors, words))
    table = pd.DataFrame(rows, columns=["speaker", "arm", "seed", "utterance", "errors", "words"])
    return table if any(np.ndim(counts) > 1 for counts in errors_by_arm.values()) else table.drop(columns="seed")


def build_transcript_table(
    speaker_count=4, prompt_count=20, seed_count=3, error_rates=None, vocabulary=VOCABULARY, seed=0
):
    """Build a table of random references, and hypotheses with substitutions, insertions and deletions.

    The speakers alternate between the severities `mild` and `severe`.

    Args:
        speaker_count: The number of speakers, who all read the same prompts.
        prompt_count: The number of prompts.
        seed_count: The number of seeds of every arm.
        error_rates: Each arm's probability of an error on a word.
        vocabulary: The words to draw from.
        seed: The seed of the random generator.
    """
    rng = np.random.default_rng(seed)
    error_rates = error_rates or _DEFAULT_ERROR_RATES
    prompts = [rng.choice(vocabulary, rng.integers(4, 13)).tolist() for _ in range(prompt_count)]
    rows = []
    for speaker_index, arm, run_seed in product(range(speaker_count), error_rates, range(seed_count)):
        speaker = f"S{speaker_index:03}"
        severity = "severe" if speaker_index % 2 else "mild"
        for prompt_index, words in enumerate(prompts):
            hypothesis = _draw_hypothesis(words, error_rates[arm], vocabulary, rng)
            rows.append((speaker, arm, run_seed, f"{speaker}-{prompt_index:03}", " ".join(words), hypothesis, severity))
    return pd.DataFrame(rows, columns=_TRANSCRIPT_COLUMNS)


def _draw_hypothesis(reference_words, error_rate, vocabulary, rng):
    """Corrupt each word with probability `error_rate`. Of the errors, 60% substitute, 20% insert and 20% delete."""
    draws = rng.random(len(reference_words)) / error_rate
    random_indices = rng.integers(len(vocabulary), size=len(reference_words))
    tokens = []
    for word, draw, random_index in zip(reference_words, draws.tolist(), random_indices.tolist(), strict=True):
        if draw > 1:
            tokens.append(word)
        elif draw > 0.4:
            tokens.append(vocabulary[random_index])
        elif draw > 0.2:
            tokens.append(f"{word} {vocabulary[random_index]}")
        else:
            tokens.append("")
    return " ".join(tokens)
