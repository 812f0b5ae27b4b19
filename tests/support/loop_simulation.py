"""Simulated test sets with rare decoder loops and a known true error rate, for measuring how often `met` is false."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from dyssweep.analysis.significance import Analysis

TARGET = 0.1
OPTIONS_BY_SCORING = {
    "uncapped": {},
    "token limit": {},
    "capped": {"cap": True},
    "SAP": {"sap": True},
    "characters": {"metric": "cer"},
    "capped characters": {"metric": "cer", "cap": True},
}
_CHARACTERS_PER_WORD = 5
_CHARACTERS_PER_LOOP_TOKEN = 7
# The concentration of the beta distribution of the prompts' error rates.
_PROMPT_CONCENTRATION = 8


@dataclass(frozen=True)
class LoopDesign:
    """One arm's test set.

    Attributes:
        scoring: A key of `OPTIONS_BY_SCORING`. With `token limit`, the table states `loop_tokens` as its decoder's.
        base_rate: The true error rate without loops.
        loop_rate: The probability that a hypothesis is a loop.
        loop_tokens: The length of a loop.
        is_shared: Whether a prompt loops in every seed or in none. Otherwise the seeds loop independently.
        prompt_lengths: The smallest and largest number of words in a prompt.
        run_deviation: The standard deviation of a seed's error rate, relative to `base_rate`.
    """

    scoring: str
    prompt_count: int
    base_rate: float
    loop_rate: float = 0.0
    loop_tokens: int = 444
    is_shared: bool = True
    seed_count: int = 3
    prompt_lengths: tuple[int, int] = (8, 8)
    run_deviation: float = 0.0

    @property
    def is_cer(self):
        return "characters" in self.scoring

    @property
    def is_capped(self):
        return bool({"cap", "sap"} & set(OPTIONS_BY_SCORING[self.scoring]))

    @property
    def count_columns(self):
        return ("character_errors", "characters") if self.is_cer else ("errors", "words")

    def with_true_rate(self, true_rate):
        """Return this design with the `loop_rate` that raises its expected scored error rate to `true_rate`."""
        looped_rate = self.loop_tokens / np.mean(self.prompt_lengths)
        if self.is_cer:
            looped_rate *= _CHARACTERS_PER_LOOP_TOKEN / _CHARACTERS_PER_WORD
        if self.is_capped:
            looped_rate = 1
        return replace(self, loop_rate=(true_rate - self.base_rate) / (looped_rate - self.base_rate))


def simulate_loops(design, speaker_count, rng):
    """Return a table of counts in which each speaker is an independent replicate of `design`, and its loop flags."""
    shape = (speaker_count, design.seed_count, design.prompt_count)
    prompt_shape = (speaker_count, 1, design.prompt_count)
    shortest, longest = design.prompt_lengths
    lengths = rng.integers(shortest, longest + 1, prompt_shape) * (_CHARACTERS_PER_WORD if design.is_cer else 1)
    rates = rng.beta(*_PROMPT_CONCENTRATION * np.array([design.base_rate, 1 - design.base_rate]), prompt_shape)
    rates = rates * rng.normal(1, design.run_deviation, (speaker_count, design.seed_count, 1))
    is_looped = np.broadcast_to(rng.random(prompt_shape if design.is_shared else shape) < design.loop_rate, shape)
    loop_errors = design.loop_tokens * (_CHARACTERS_PER_LOOP_TOKEN if design.is_cer else 1)
    errors = np.where(is_looped, loop_errors, rng.binomial(lengths, rates.clip(0, 1)))

    speakers, seeds, prompts = np.indices(shape).reshape(3, -1)
    errors_column, length_column = design.count_columns
    table = pd.DataFrame({"speaker": speakers, "arm": "baseline", "seed": seeds, "utterance": prompts})
    table[errors_column] = errors.ravel()
    table[length_column] = np.broadcast_to(lengths, shape).ravel()
    if design.scoring == "token limit":
        table["token_limit"] = design.loop_tokens
    return table, is_looped


def measure_met_rate(design, replicate_count, seed, speakers_per_table=20):
    """Return the fractions of test sets with the verdict `met`, with an interval below the target, and with no loop."""
    rng = np.random.default_rng(seed)
    options = OPTIONS_BY_SCORING[design.scoring]
    counts = Counter()
    for _ in range(replicate_count // speakers_per_table):
        table, is_looped = simulate_loops(design, speakers_per_table, rng)
        counts["no loop"] += (~is_looped.any(axis=(1, 2))).sum()
        # A speaker whose observed rate is above the target cannot meet it, and is not worth analysing.
        errors, lengths = (table[column] for column in design.count_columns)
        excess_errors = (errors.clip(upper=lengths) if design.is_capped else errors) - TARGET * lengths
        table = table[excess_errors.groupby(table["speaker"]).transform("sum") < 0]
        if not table.empty:
            rates = Analysis(table, **options).rates(TARGET)
            counts["met"] += (rates["verdict"] == "met").sum()
            counts["interval"] += (rates["ci_high"] < TARGET).sum()
    return {name: counts[name] / replicate_count for name in ("met", "interval", "no loop")}
