"""Simulated sweeps with known true WERs, and the error rates of the statistics on them.

The simulator is a probit model: a word is misrecognised when a sum of normal effects is below a threshold. The
threshold is set from the total variance, so an arm's expected WER is exact, whatever the arm's variance.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from math import ceil
from typing import Literal

import numpy as np
import pandas as pd
from scipy.special import ndtri

from dyssweep import Analysis, significance

TRUE_GAIN = 0.08
EQUIVALENCE_MARGIN = 0.05
ALPHA = 0.05

# Standard deviations of the effects that every design has, on the probit scale.
_PROMPT_SD = 0.55
_ARM_BY_PROMPT_SD = 0.25
_WORD_SD = 0.6
_RESIDUAL_SD = 0.8
_MEAN_LOOP_ERRORS = 30


@dataclass(frozen=True)
class SimulationDesign:
    """The design of a simulated sweep. Standard deviations are on the probit scale.

    Attributes:
        split: How each run's test set is selected from `fold_count * prompt_count` prompts.
        prompt_count: The number of prompts in one run's test set.
        seed_count: The number of seeds.
        fold_count: The number of folds.
        arm_count: The number of arms, including the baseline.
        speaker_count: The number of speakers.
        utterances_per_prompt: The number of recordings of each prompt.
        prompt_lengths: The word counts that each prompt's length is drawn from.
        wer_range: The range that each speaker's baseline WER is drawn from.
        run_sd: The standard deviation of each arm's run effect.
        first_arm_run_sd: If set, the `run_sd` of `arm1`, and only that arm is evaluated.
        first_speaker_sd_factor: If set, a factor on the first speaker's `run_sd`, and only that speaker is evaluated.
        shared_run_sd: The standard deviation of a run effect that all arms share.
        seed_sd: The standard deviation of an arm's effect that is constant over the folds of a seed.
        fold_sd: The standard deviation of an arm's effect that is constant over the seeds of a fold.
        arms_per_checkpoint: The number of consecutive arms with the same run effects. Arms that share the baseline's
            are not evaluated.
        has_shared_model: Whether all speakers have the same run effects.
        has_untrained_baseline: Whether the baseline is seedless, with no run effect.
        loop_rate: The probability that a hypothesis is a decoder loop.
        baseline_seeds: If set, the baseline's seeds, out of `seed_count`.
        arm_seeds: If set, the seeds of the other arms.
        divergence_rate: The probability that a run misrecognises every word. Only for a true difference of zero.
        has_trial_keys: Whether the table has the column `trial`, as a sweep's does.
    """

    split: Literal["fixed", "redrawn", "rotating", "cross-validated"] = "fixed"
    prompt_count: int = 20
    seed_count: int = 3
    fold_count: int = 5
    arm_count: int = 4
    speaker_count: int = 4
    utterances_per_prompt: int = 1
    prompt_lengths: tuple[int, ...] = (3, 5, 7, 9, 11, 13)
    wer_range: tuple[float, float] = (0.2, 0.6)
    run_sd: float = 0.06
    first_arm_run_sd: float | None = None
    first_speaker_sd_factor: float | None = None
    shared_run_sd: float = 0.0
    seed_sd: float = 0.0
    fold_sd: float = 0.0
    arms_per_checkpoint: int = 1
    has_shared_model: bool = False
    has_untrained_baseline: bool = False
    loop_rate: float = 0.0
    baseline_seeds: tuple[int, ...] | None = None
    arm_seeds: tuple[int, ...] | None = None
    divergence_rate: float = 0.0
    has_trial_keys: bool = False


DESIGNS = {
    "fixed test set": SimulationDesign(),
    "six prompts": SimulationDesign(prompt_count=6),
    "new split for each seed": SimulationDesign("redrawn"),
    "rotating folds": SimulationDesign("rotating"),
    "rotating folds, high run variance": SimulationDesign("rotating", prompt_count=60, run_sd=0.15),
    "rotating folds, 7 seeds": SimulationDesign("rotating", seed_count=7, run_sd=0.1),
    "cross-validation": SimulationDesign("cross-validated", prompt_count=12, run_sd=0.15),
    "cross-validation, one seed": SimulationDesign(
        "cross-validated", prompt_count=12, seed_count=1, run_sd=0.15, has_trial_keys=True
    ),
    "two seeds": SimulationDesign(seed_count=2, prompt_count=40, run_sd=0.1),
    "two seeds, rotating folds": SimulationDesign("rotating", seed_count=2, prompt_count=40, run_sd=0.1),
    "two arms": SimulationDesign(arm_count=2, prompt_count=40, run_sd=0.1),
    "two arms, two seeds": SimulationDesign(arm_count=2, seed_count=2, prompt_count=40, run_sd=0.1),
    "ten arms": SimulationDesign(arm_count=10, prompt_count=40, run_sd=0.1),
    "run effect shared by arms": SimulationDesign(prompt_count=40, shared_run_sd=0.3),
    "words and sentences, 3 repetitions": SimulationDesign(
        "rotating", prompt_count=12, utterances_per_prompt=3, prompt_lengths=(1, 1, 1, 1, 1, 1, 8, 14)
    ),
    "single words, low WER": SimulationDesign(prompt_count=40, prompt_lengths=(1,), wer_range=(0.1, 0.15)),
    "decoder loops": SimulationDesign("rotating", prompt_count=40, loop_rate=0.01),
    "zero-shot baseline": SimulationDesign("rotating", prompt_count=40, run_sd=0.1, has_untrained_baseline=True),
    "zero-shot baseline, shared run effect": SimulationDesign(
        prompt_count=40, shared_run_sd=0.1, has_untrained_baseline=True
    ),
    "one arm with 3x run SD": SimulationDesign(prompt_count=40, first_arm_run_sd=0.18),
    "one arm with 8x run SD": SimulationDesign(prompt_count=40, first_arm_run_sd=0.48),
    "one arm with 8x run SD, rotating": SimulationDesign("rotating", first_arm_run_sd=0.48),
    "one arm with 8x run SD, 5 seeds": SimulationDesign(prompt_count=40, seed_count=5, first_arm_run_sd=0.48),
    "one speaker with 4x run SD": SimulationDesign(prompt_count=40, first_speaker_sd_factor=4),
    "cross-validation, seed effect": SimulationDesign("cross-validated", prompt_count=12, seed_sd=0.12),
    "cross-validation, fold effect": SimulationDesign("cross-validated", prompt_count=12, fold_sd=0.15),
    "two checkpoints, each decoded four ways": SimulationDesign(
        arm_count=8, arms_per_checkpoint=4, prompt_count=40, run_sd=0.2
    ),
    "one model for 12 speakers": SimulationDesign(
        speaker_count=12, arm_count=2, prompt_count=40, run_sd=0.1, has_shared_model=True
    ),
    "two speakers, two arms": SimulationDesign(speaker_count=2, arm_count=2, prompt_count=40, run_sd=0.1),
    "one speaker": SimulationDesign(speaker_count=1, prompt_count=40, run_sd=0.1),
    "one speaker, two arms": SimulationDesign(speaker_count=1, arm_count=2, prompt_count=40, run_sd=0.1),
    "one speaker, one arm with 8x run SD": SimulationDesign(speaker_count=1, prompt_count=40, first_arm_run_sd=0.48),
}

_NOISY = SimulationDesign(prompt_count=40, run_sd=0.15)
_ONE_SEED = replace(_NOISY, seed_count=1)
_FIVE_SEEDS = replace(_NOISY, seed_count=5)
_DISJOINT = replace(_NOISY, seed_count=6, baseline_seeds=(0, 1, 2), arm_seeds=(3, 4, 5))

REPLICATION_DESIGNS = {
    "one seed": _ONE_SEED,
    "one seed, diverging runs": replace(_ONE_SEED, divergence_rate=0.1),
    "one seed, zero-shot baseline": replace(_ONE_SEED, has_untrained_baseline=True),
    "one seed, zero-shot baseline, 3x run SD": replace(_ONE_SEED, has_untrained_baseline=True, run_sd=0.45),
    "one seed, cross-validation, seed effect": replace(
        _ONE_SEED, split="cross-validated", prompt_count=12, run_sd=0.06, seed_sd=0.15
    ),
    "two seeds, rotating folds, zero-shot baseline, 3x run SD": replace(
        _NOISY, split="rotating", seed_count=2, has_untrained_baseline=True, run_sd=0.45
    ),
    "two seeds, high run variance": replace(_NOISY, seed_count=2, run_sd=0.3),
    "one baseline seed, five for the arms": replace(_FIVE_SEEDS, baseline_seeds=(0,)),
    "one baseline seed, diverging runs": replace(_FIVE_SEEDS, baseline_seeds=(0,), divergence_rate=0.1),
    "one seed for the arms, five for the baseline": replace(_FIVE_SEEDS, arm_seeds=(0,), run_sd=0.45),
    "two seeds against five": replace(_FIVE_SEEDS, baseline_seeds=(0, 1)),
    "three seeds against five": replace(_FIVE_SEEDS, arm_seeds=(0, 1, 2)),
    "three seeds against five, shared run effect": replace(
        _FIVE_SEEDS, arm_seeds=(0, 1, 2), run_sd=0.06, shared_run_sd=0.2
    ),
    "three seeds against five, rotating folds": replace(
        _FIVE_SEEDS, split="rotating", prompt_count=20, baseline_seeds=(0, 1, 2)
    ),
    "two seeds against three, cross-validation": replace(
        _NOISY, split="cross-validated", prompt_count=12, arm_seeds=(0, 1)
    ),
    "disjoint seeds": _DISJOINT,
    "disjoint seeds, two each": replace(_DISJOINT, baseline_seeds=(0, 1), arm_seeds=(2, 3)),
    "disjoint seeds, one speaker, two arms": replace(_DISJOINT, speaker_count=1, arm_count=2),
    "disjoint seeds, rotating folds": replace(_DISJOINT, split="rotating", fold_count=3, prompt_count=20),
    "disjoint seeds, new split for each seed": replace(_DISJOINT, split="redrawn", fold_count=2),
}

# Designs that are precise enough to show equivalence within `EQUIVALENCE_MARGIN`.
EQUIVALENCE_DESIGNS = {
    "200 prompts, 3 seeds": SimulationDesign(prompt_count=200, run_sd=0.03),
    "200 prompts, 2 seeds": SimulationDesign(prompt_count=200, seed_count=2, run_sd=0.06),
    "cross-validation": SimulationDesign("cross-validated", prompt_count=40),
    "one speaker, two arms": SimulationDesign(prompt_count=200, speaker_count=1, arm_count=2, run_sd=0.03),
    "single words, low WER": SimulationDesign(prompt_count=400, prompt_lengths=(1,), wer_range=(0.1, 0.15)),
    "disjoint seeds": replace(_DISJOINT, prompt_count=200, run_sd=0.03),
    "decoder loops": SimulationDesign("cross-validated", prompt_count=40, loop_rate=0.002),
    "12 speakers": SimulationDesign(speaker_count=12, arm_count=2, prompt_count=40),
}

# Near a WER of 0.5, a gain barely changes the variance, and even the largest detectable gain leaves a positive WER.
POWER_DESIGNS = {
    "fixed test set": SimulationDesign(prompt_count=30, wer_range=(0.5, 0.6)),
    "no run variance": SimulationDesign(prompt_count=30, run_sd=0.0, wer_range=(0.5, 0.6)),
    "high run variance": SimulationDesign(prompt_count=40, run_sd=0.15, wer_range=(0.5, 0.6)),
    "rotating folds": SimulationDesign("rotating", wer_range=(0.5, 0.6)),
    "cross-validation, two seeds": SimulationDesign(
        "cross-validated", prompt_count=8, seed_count=2, run_sd=0.1, wer_range=(0.5, 0.6)
    ),
    "one speaker, two arms": SimulationDesign(prompt_count=30, speaker_count=1, arm_count=2, wer_range=(0.5, 0.6)),
}

POOLING_DESIGNS = {
    "12 speakers": SimulationDesign(speaker_count=12, arm_count=2, prompt_count=40),
    "12 speakers, rotating folds": SimulationDesign("rotating", speaker_count=12, arm_count=2),
    "one model, low run variance": SimulationDesign(
        speaker_count=12, arm_count=2, prompt_count=40, run_sd=0.03, has_shared_model=True
    ),
    "one model, high run variance": SimulationDesign(
        speaker_count=12, arm_count=2, prompt_count=40, run_sd=0.15, has_shared_model=True
    ),
    "one model, low run variance, 5 seeds": SimulationDesign(
        speaker_count=12, arm_count=2, seed_count=5, run_sd=0.03, has_shared_model=True
    ),
    "one model, one seed": replace(_ONE_SEED, speaker_count=12, arm_count=2, has_shared_model=True),
    "one model, disjoint seeds": replace(_DISJOINT, speaker_count=12, arm_count=2, has_shared_model=True),
    "12 speakers of a sweep, one seed": replace(_ONE_SEED, speaker_count=12, arm_count=2, has_trial_keys=True),
}


def simulate_sweep(design: SimulationDesign, gain: float, rng: np.random.Generator) -> pd.DataFrame:
    """Simulate a results table in which every arm's true WER, in the column `true_wer`, is `gain` below baseline."""
    shape = (design.arm_count, design.seed_count * design.fold_count)
    if design.has_shared_model:
        run_effects = [rng.normal(size=shape)] * design.speaker_count
    else:
        run_effects = rng.normal(size=(design.speaker_count, *shape))
    tables = []
    for speaker in range(design.speaker_count):
        sd_factor = design.first_speaker_sd_factor if speaker == 0 and design.first_speaker_sd_factor else 1
        tables.append(_simulate_speaker(design, gain, sd_factor, run_effects[speaker], rng).assign(speaker=speaker))
    table = pd.concat(tables, ignore_index=True)
    if design.has_trial_keys:
        table["trial"] = table.groupby(["speaker", "arm", "seed", "fold"], dropna=False).ngroup()
    return table


def simulate_example(design: SimulationDesign | str = "fixed test set", speaker_count=2, gain=TRUE_GAIN):
    """Simulate one table from a fixed seed. `design` may be a key of `DESIGNS`."""
    if isinstance(design, str):
        design = DESIGNS[design]
    return simulate_sweep(replace(design, speaker_count=speaker_count), gain, np.random.default_rng(1))


def measure_calibration(design: SimulationDesign, sweep_count: int, seed: int = 0) -> dict[str, float]:
    """Measure error rates on `sweep_count` sweeps with no true difference, and as many with `TRUE_GAIN`."""
    rng = np.random.default_rng(seed)

    def analyze_sweeps(gain: float) -> pd.DataFrame:
        results = [significance(table) for table in _iter_sweeps(design, sweep_count, gain, rng)]
        return pd.concat(results, keys=range(sweep_count))

    null_rows = analyze_sweeps(0)
    alternative_rows = _select_evaluated_rows(design, analyze_sweeps(TRUE_GAIN))
    is_covered = (alternative_rows["ci_low"] <= -TRUE_GAIN) & (alternative_rows["ci_high"] >= -TRUE_GAIN)
    return {
        "type I error": (_select_evaluated_rows(design, null_rows)["p_value"] < ALPHA).mean(),
        "family-wise error": null_rows["verdict"].isin(["better", "worse"]).groupby(level=0).any().mean(),
        "coverage": is_covered.mean(),
        "power": (alternative_rows["ci_high"] < 0).mean(),
    }


def measure_equivalence(design: SimulationDesign, sweep_count: int, seed: int = 0) -> dict[str, float]:
    """Measure how often a sweep has a false `equivalent` at a true difference of the margin, and the power at zero."""
    rng = np.random.default_rng(seed)

    def find_equivalent_rows(gain: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the [sweep, row] flags of the per-speaker rows and of the pooled rows."""
        tables = []
        for analysis in map(Analysis, _iter_sweeps(design, sweep_count, gain, rng)):
            tables.append((analysis.comparisons(EQUIVALENCE_MARGIN), analysis.pooled(None, EQUIVALENCE_MARGIN)))
        return tuple(np.array([pair[index]["equivalence"] == "equivalent" for pair in tables]) for index in (0, 1))

    false_rows, false_pooled_rows = find_equivalent_rows(EQUIVALENCE_MARGIN)
    true_rows, true_pooled_rows = find_equivalent_rows(0)
    return {
        "family-wise error": false_rows.any(axis=1).mean(),
        "power": true_rows.mean(),
        "pooled family-wise error": false_pooled_rows.any(axis=1).mean(),
        "pooled power": true_pooled_rows.mean(),
    }


def measure_rate_noncoverage(design: SimulationDesign, sweep_count: int, seed: int = 0) -> dict[str, float]:
    """Measure how often the true WER is above its interval, which could give a false `met`, and below it."""
    results = []
    for table in _iter_sweeps(design, sweep_count, 0, np.random.default_rng(seed)):
        true_rates = table[["speaker", "arm", "true_wer"]].drop_duplicates()
        results.append(Analysis(table).rates().merge(true_rates))
    rates = pd.concat(results)
    return {
        "above": (rates["true_wer"] > rates["ci_high"]).mean(),
        "below": (rates["true_wer"] < rates["ci_low"]).mean(),
    }


def measure_pooled_type_i_errors(design: SimulationDesign, sweep_count: int, rng: np.random.Generator):
    """Measure the type I error rates of the pooled effect, and of the interaction between halves of the speakers."""
    groups = {speaker: "ab"[speaker % 2] for speaker in range(design.speaker_count)}
    analyses = [Analysis(table) for table in _iter_sweeps(design, sweep_count, 0, rng)]
    return {
        "pooled": np.mean([analysis.pooled()["p_value"] < ALPHA for analysis in analyses]),
        "interaction": np.mean([analysis.interactions(groups)["p_value"] < ALPHA for analysis in analyses]),
    }


def measure_pooled_power(design: SimulationDesign, sweep_count: int, rng: np.random.Generator) -> float:
    """Measure the power of the pooled effect for a quarter of `TRUE_GAIN`."""
    tables = _iter_sweeps(design, sweep_count, TRUE_GAIN / 4, rng)
    return np.mean([Analysis(table).pooled()["ci_high"] < 0 for table in tables])


def measure_advised_power(
    design: SimulationDesign, pilot_count: int, difference: float, seed: int = 0
) -> dict[str, list[float]]:
    """Simulate each design that the power analysis of a pilot sweep advises for detecting `difference`.

    Returns:
        For each kind of plan, the fraction of comparisons that are significant at the Bonferroni level in each
        follow-up sweep. `detectable` repeats the pilot's design, with the pilot's detectable effect as the true gain.
    """
    rng = np.random.default_rng(seed)
    rotating_folds = design.fold_count if design.split == "rotating" else None

    def measure_power(planned_design: SimulationDesign, gain: float) -> float:
        result = significance(simulate_sweep(planned_design, gain, rng))
        return ((result["p_value"] < ALPHA / len(result)) & (result["delta"] < 0)).mean()

    powers = defaultdict(list)
    for pilot in _iter_sweeps(design, pilot_count, 0, rng):
        advice = Analysis(pilot).advice(difference, rotating_folds=rotating_folds).iloc[0]
        max_gain = 0.99 * design.wer_range[0]
        powers["detectable"].append(measure_power(design, min(advice.detectable, max_gain)))
        plans = {
            "prompts alone": (advice.prompts_needed, advice.seeds),
            "seeds alone": (None, advice.seeds_needed),
            "both": (advice.joint_prompts, advice.joint_seeds),
        }
        for name, (prompt_count, seed_count) in plans.items():
            if prompt_count is not pd.NA and seed_count is not pd.NA:
                powers[name].append(measure_power(_resize_design(design, prompt_count, seed_count), difference))
    return powers


def draw_random_design(rng: np.random.Generator) -> SimulationDesign:
    """Draw a design at random. A value that is listed twice is twice as likely."""

    def choose(*choices):
        return choices[rng.integers(len(choices))]

    min_wer = choose(0.1, 0.2, 0.4, 0.7)
    return SimulationDesign(
        split=choose("fixed", "redrawn", "rotating", "cross-validated"),
        prompt_count=choose(6, 10, 15, 25, 50, 100),
        seed_count=choose(2, 3, 3, 4, 5),
        fold_count=choose(3, 5, 8),
        arm_count=choose(2, 3, 4, 6),
        utterances_per_prompt=choose(1, 1, 2, 4),
        prompt_lengths=choose((1,), (1, 1, 1, 9), (3, 5, 7), (4, 8, 12, 20)),
        wer_range=(min_wer, min_wer + 0.2),
        run_sd=choose(0.0, 0.04, 0.08, 0.15, 0.25),
        shared_run_sd=choose(0.0, 0.0, 0.15),
        speaker_count=choose(1, 2, 4, 4, 8),
        has_untrained_baseline=choose(False, False, False, True),
        loop_rate=choose(0.0, 0.0, 0.0, 0.01),
    )


def _iter_sweeps(design: SimulationDesign, count: int, gain: float, rng: np.random.Generator) -> Iterator[pd.DataFrame]:
    return (simulate_sweep(design, gain, rng) for _ in range(count))


def _select_evaluated_rows(design: SimulationDesign, rows: pd.DataFrame) -> pd.DataFrame:
    if design.first_arm_run_sd:
        rows = rows[rows["arm"] == "arm1"]
    if design.arms_per_checkpoint > 1:
        rows = rows[rows["arm"].str.removeprefix("arm").astype(int) >= design.arms_per_checkpoint]
    if design.first_speaker_sd_factor:
        rows = rows[rows["speaker"] == 0]
    return rows


def _resize_design(design: SimulationDesign, total_prompt_count: int | None, seed_count: int) -> SimulationDesign:
    """Set the number of seeds and, unless it is None, the number of distinct test prompts over all runs."""
    if total_prompt_count is None:
        return replace(design, seed_count=int(seed_count))
    tested_fold_counts = {"rotating": min(seed_count, design.fold_count), "cross-validated": design.fold_count}
    prompts_per_run = ceil(total_prompt_count / tested_fold_counts.get(design.split, 1))
    return replace(design, prompt_count=prompts_per_run, seed_count=int(seed_count))


def _draw_runs(design: SimulationDesign, rng: np.random.Generator) -> list[tuple[int, int, np.ndarray]]:
    """Return the seed, the fold and the test prompts of each run."""
    folds = np.arange(design.fold_count * design.prompt_count).reshape(design.fold_count, -1)
    seeds = range(design.seed_count)
    match design.split:
        case "fixed":
            return [(seed, 0, folds[0]) for seed in seeds]
        case "redrawn":
            return [(seed, 0, rng.choice(folds.size, design.prompt_count, replace=False)) for seed in seeds]
        case "rotating":
            return [(seed, seed % design.fold_count, folds[seed % design.fold_count]) for seed in seeds]
        case "cross-validated":
            return [(seed, fold, folds[fold]) for seed, fold in product(seeds, range(design.fold_count))]


def _get_run_sds(design: SimulationDesign, sd_factor: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the [arm, 1] standard deviations of the arm-specific run effect and of the shared run effect."""
    run_sd = np.full((design.arm_count, 1), design.run_sd)
    run_sd[1] = design.first_arm_run_sd or design.run_sd
    run_sd *= sd_factor
    shared_run_sd = np.full((design.arm_count, 1), design.shared_run_sd)
    if design.has_untrained_baseline:
        run_sd[0] = 0
        shared_run_sd[0] = 0
    return run_sd, shared_run_sd


def _simulate_speaker(
    design: SimulationDesign, gain: float, sd_factor: float, standard_run_effects: np.ndarray, rng: np.random.Generator
) -> pd.DataFrame:
    """Simulate one speaker's rows. `standard_run_effects` is an [arm, run] array of standard normal draws."""
    run_seeds, run_folds, run_prompts = map(np.array, zip(*_draw_runs(design, rng), strict=True))
    run_count = len(run_seeds)
    arm_count = design.arm_count
    total_prompt_count = design.fold_count * design.prompt_count

    # These arrays have one entry for each observation.
    runs = np.repeat(np.arange(run_count), design.prompt_count * design.utterances_per_prompt)
    prompts = np.repeat(run_prompts.ravel(), design.utterances_per_prompt)
    utterances = prompts * design.utterances_per_prompt + np.arange(len(prompts)) % design.utterances_per_prompt
    words = rng.choice(design.prompt_lengths, total_prompt_count)[prompts]

    # The effects are [arm, observation], and then [arm, observation, word].
    run_sd, shared_run_sd = _get_run_sds(design, sd_factor)
    prompt_effects = _PROMPT_SD * rng.normal(size=total_prompt_count)[prompts]
    interaction_effects = _ARM_BY_PROMPT_SD * rng.normal(size=(arm_count, total_prompt_count))[:, prompts]
    checkpoints = np.arange(arm_count) // design.arms_per_checkpoint
    run_effects = run_sd * standard_run_effects[checkpoints, :run_count] + shared_run_sd * rng.normal(size=run_count)
    seed_effects = design.seed_sd * rng.normal(size=(arm_count, design.seed_count))[:, run_seeds[runs]]
    fold_effects = design.fold_sd * rng.normal(size=(arm_count, design.fold_count))[:, run_folds[runs]]
    effects = prompt_effects + interaction_effects + run_effects[:, runs] + seed_effects + fold_effects
    max_length = max(design.prompt_lengths)
    word_effects = _WORD_SD * rng.normal(size=(total_prompt_count, max_length))[prompts]
    residuals = _RESIDUAL_SD * rng.normal(size=(arm_count, len(runs), max_length))

    constant_sds = np.array([_PROMPT_SD, _ARM_BY_PROMPT_SD, _WORD_SD, _RESIDUAL_SD, design.seed_sd, design.fold_sd])
    total_sd = np.sqrt(constant_sds @ constant_sds + run_sd**2 + shared_run_sd**2)
    true_rates = rng.uniform(*design.wer_range) - gain * (np.arange(arm_count) > 0)
    thresholds = total_sd * ndtri(true_rates)[:, None]
    is_in_prompt = np.arange(max_length) < words[:, None]
    is_misrecognized = (word_effects + residuals < (thresholds - effects)[..., None]) & is_in_prompt
    if design.divergence_rate:
        is_diverged = (rng.random((arm_count, run_count)) < design.divergence_rate)[:, runs, None]
        is_misrecognized |= is_diverged & is_in_prompt
    is_looped = rng.random(effects.shape) < design.loop_rate
    loop_errors = np.where(is_looped, rng.geometric(1 / _MEAN_LOOP_ERRORS, effects.shape), 0)
    expected_loop_wer = _MEAN_LOOP_ERRORS * design.loop_rate / np.mean(design.prompt_lengths)

    arm_names = ["baseline", *(f"arm{index}" for index in range(1, arm_count))]
    table = pd.DataFrame(
        {
            "arm": np.repeat(arm_names, len(runs)),
            "seed": np.tile(run_seeds[runs].astype(float), arm_count),
            "fold": np.tile(run_folds[runs], arm_count),
            "utterance": np.tile(utterances, arm_count),
            "prompt": np.tile(prompts, arm_count),
            "errors": (is_misrecognized.sum(axis=-1) + loop_errors).ravel(),
            "words": np.tile(words, arm_count),
            "true_wer": np.repeat(true_rates + expected_loop_wer, len(runs)),
        }
    )
    if design.baseline_seeds:
        table = table[(table["arm"] != "baseline") | table["seed"].isin(design.baseline_seeds)]
    if design.arm_seeds:
        table = table[(table["arm"] == "baseline") | table["seed"].isin(design.arm_seeds)]
    if design.has_untrained_baseline:
        table.loc[table["arm"] == "baseline", "seed"] = np.nan
        table = table.drop_duplicates(["arm", "seed", "utterance"])
    return table
