"""Forecasting what a sweep's larger designs would detect, and recommending the cheapest that is sufficient."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from math import ceil, inf, isfinite
from typing import Any

import numpy as np
import pandas as pd

from dyssweep.analysis.array_types import FloatArray
from dyssweep.analysis.options import compute_min_sample_size
from dyssweep.analysis.significance import Analysis
from dyssweep.analysis.stats.equivalence import EQUIVALENT
from dyssweep.analysis.stats.inference import BETTER, WORSE
from dyssweep.analysis.stats.power import PlannedSizes, PowerAnalysis, create_prompt_grid
from dyssweep.config.models import PLACEBO, ZERO_SHOT
from dyssweep.corpus.types import UNSEEN
from dyssweep.report.designs import Design, DesignSpace
from dyssweep.report.source import ResultSource

MAX_MEANINGFUL_EFFECT = 1.0
"""A larger detectable effect, of over 100 points, says only that the variances are barely estimated."""

# The table shows the designs that test every fold with these numbers of seeds, besides the largest design.
_TABULATED_SEED_COUNTS = (3, 5)
# If no design is sufficient, the cheapest whose detectable effect is within this factor of the best is recommended.
_NEAR_BEST_FACTOR = 1.15
_PROMPT_COUNT_STEP = 10


@dataclass(frozen=True)
class Recommendation:
    """The design to launch next. If no larger design is worth its cost, it is the current one, with no new trials.

    Attributes:
        seeds: The value of `seeds`.
        cross_validate: The value of `split.cross_validate`.
        overrides: The assignments to add to those of the latest launch.
        command: The complete shell command. None if there are no new trials, or the sweep file cannot be found.
        new_trials: The number of trials that have no stored result.
        estimated_seconds: Their elapsed time on the same hardware, or None if it cannot be estimated.
        detectable: The forecast minimum detectable effect of each speaker who has an undecided comparison, as the
            median over arms. None if it cannot be forecast.
        prompts_needed: For each of those speakers whom no design can bring to the requested difference, the smallest
            total number of prompts that could. None if no plausible number could.
    """

    seeds: list[int]
    cross_validate: bool
    overrides: list[str]
    command: str | None
    new_trials: int
    estimated_seconds: float | None
    detectable: dict[str, float | None]
    prompts_needed: dict[str, int | None]


class DesignAdvisor:
    """The advice on one analysis.

    Args:
        source: The results.
        analysis: Their analysis.
        comparisons: The rows of `analysis.comparisons()`.
        difference: The true difference in error rate to detect, as a fraction.

    Attributes:
        planned_indices: The comparisons that the advice is for: those of the trained arms, on unseen prompts, of the
            speakers who have an undecided one. Omitting each decided row would bias the variances upwards.
        forecaster: The forecasts, or None for a results table without its sweep, and for the percentile bootstrap.
    """

    def __init__(
        self, source: ResultSource, analysis: Analysis, comparisons: Sequence[Mapping[str, Any]], difference: float
    ) -> None:
        self._source = source
        self._analysis = analysis
        self._difference = difference
        self.planned_indices = _select_planned_indices(comparisons)
        self.forecaster: DesignForecaster | None = None
        if source.manifest and analysis.options["method"] != "percentile":
            space = DesignSpace(source, source.manifest, analysis.grids)
            self.forecaster = DesignForecaster(space, analysis, self.planned_indices, difference)

    def list_planned_analyses(self) -> list[PowerAnalysis]:
        """Return the power analyses of `planned_indices`."""
        return [self._analysis.power.analyses[index] for index in self.planned_indices]

    def tabulate_advice(self) -> pd.DataFrame:
        """Return `Analysis.advice`, with the columns `recorded_prompts` and `forecasts` for a sweep."""
        table = self._analysis.advice(self._difference, rotating_folds=self._source.rotating_fold_count)
        return table.join(self.forecaster.tabulate_forecasts()) if self.forecaster else table


class DesignForecaster:
    """Forecasts each comparison's minimum detectable effect in each design of `space`.

    Args:
        space: The designs.
        analysis: The analysis of the sweep's results.
        planned_indices: The comparisons that the recommendation is for.
        difference: The true difference in error rate to detect, as a fraction.
    """

    def __init__(self, space: DesignSpace, analysis: Analysis, planned_indices: list[int], difference: float) -> None:
        self.space = space
        self._difference = difference
        self._analyses = analysis.power.analyses
        self._min_prompt_count = compute_min_sample_size(analysis.options["alpha"])
        prompt_codes = analysis.table.prompt_codes
        prompt_counts = {(grid.speaker, grid.part): len(set(prompt_codes[grid.row_indices])) for grid in analysis.grids}
        plan_sizes = cache(self._plan_sizes)
        self._sizes = [
            plan_sizes(
                str(comparison.speaker), prompt_counts[comparison.speaker, comparison.part], comparison.seeds > 0
            )
            for comparison in (power.comparison for power in self._analyses)
        ]
        self._optimistic_analyses = [self._get_optimistic_analysis(power) for power in self._analyses]
        self._effects = self._forecast_effects(self._analyses)
        self._lower_bounds = self._forecast_effects(self._optimistic_analyses)
        self._indices_by_speaker: dict[str, list[int]] = defaultdict(list)
        for index in planned_indices:
            self._indices_by_speaker[str(self._analyses[index].comparison.speaker)].append(index)
        self._speaker_effects = self._compute_speaker_medians(self._effects)
        self._speaker_lower_bounds = self._compute_speaker_medians(self._lower_bounds)

    @cached_property
    def limited_speakers(self) -> list[str]:
        """The speakers who have a forecast, and for whom no design can be sufficient without more recordings."""
        return [
            speaker
            for speaker, lower_bounds in self._speaker_lower_bounds.items()
            if self._difference < lower_bounds.min() < inf
        ]

    @cached_property
    def undecided_speakers(self) -> list[str]:
        """The speakers for whom more seeds may be sufficient, depending on a residual that is not yet estimated."""
        return [
            speaker
            for speaker, effects in self._speaker_effects.items()
            if self._speaker_lower_bounds[speaker].min() <= self._difference < effects.min()
        ]

    @cached_property
    def recommendation(self) -> Recommendation:
        """The cheapest design that detects the difference for every speaker for whom any design does."""
        index = self._recommended_index
        design = self.space.designs[index]
        new_trial_count = self.space.count_new_trials(design)
        return Recommendation(
            seeds=list(design.seeds),
            cross_validate=design.cross_validate,
            overrides=self.space.list_overrides(design),
            command=self.space.format_command(design) if new_trial_count else None,
            new_trials=new_trial_count,
            estimated_seconds=self.space.estimate_seconds(design),
            detectable={speaker: _get_finite(effects[index]) for speaker, effects in self._speaker_effects.items()},
            prompts_needed={speaker: self._find_required_prompt_count(speaker) for speaker in self.limited_speakers},
        )

    def tabulate_forecasts(self) -> pd.DataFrame:
        """Return each comparison's recorded prompts, and its forecasts for the recommended and a few other designs."""
        designs = self.space.designs
        indices = {self._recommended_index, len(designs) - 1}
        for index, design in enumerate(designs):
            if len(design.seeds) in _TABULATED_SEED_COUNTS and self._tests_every_fold(design):
                indices.add(index)
        descriptions = {index: self._describe_design(designs[index]) for index in sorted(indices - {0})}
        forecasts = [
            [
                description | {"detectable": _get_finite(effects[index]), "lower_bound": _get_finite(bounds[index])}
                for index, description in descriptions.items()
            ]
            for effects, bounds in zip(self._effects, self._lower_bounds, strict=True)
        ]
        recorded_prompts = [round(sizes.prompts[-1]) for sizes in self._sizes]
        return pd.DataFrame({"recorded_prompts": recorded_prompts, "forecasts": forecasts})

    @cached_property
    def _recommended_index(self) -> int:
        effects = np.array(list(self._speaker_effects.values())).reshape(-1, len(self.space.designs))
        is_reachable = effects.min(axis=1) <= self._difference
        sufficient_index = int(np.argmax((effects[is_reachable] <= self._difference).all(axis=0)))
        if sufficient_index > 0 or is_reachable.all():
            return sufficient_index

        effects = effects[~is_reachable & (effects.min(axis=1) <= MAX_MEANINGFUL_EFFECT)]
        if self.undecided_speakers or effects.size == 0:
            return self._find_pilot_index()
        # Get most of what the remaining speakers' current recordings can give.
        median_effects = _compute_median(effects)
        return int(np.argmax(median_effects <= _NEAR_BEST_FACTOR * median_effects.min()))

    def _find_pilot_index(self) -> int:
        """Return the first design with every fold and three seeds, which estimates every variance component."""
        if max(map(self.space.get_recorded_prompt_count, self._speaker_effects)) < self._min_prompt_count:
            return 0
        min_seed_count = _TABULATED_SEED_COUNTS[0] if self.space.current.seeds else 0
        return next(
            index
            for index, design in enumerate(self.space.designs)
            if self._tests_every_fold(design) and len(design.seeds) >= min_seed_count
        )

    def _tests_every_fold(self, design: Design) -> bool:
        return design.cross_validate or self.space.fold_count == 1

    def _get_optimistic_analysis(self, power: PowerAnalysis) -> PowerAnalysis:
        """Return the analysis that gives lower bounds. It differs only if no fold was tested by two trained runs."""
        comparison = power.comparison
        has_repeats = comparison.runs > self.space.get_tested_fold_count(str(comparison.speaker))
        return replace(power, is_all_residual=power.depends_on_seeds and not has_repeats)

    def _forecast_effects(self, analyses: Sequence[PowerAnalysis]) -> FloatArray:
        """Return a [comparison, design] array of detectable effects."""
        pairs = zip(analyses, self._sizes, strict=True)
        return np.array([power.forecast_detectable_effects(sizes) for power, sizes in pairs])

    def _compute_speaker_medians(self, effects: FloatArray) -> dict[str, FloatArray]:
        return {speaker: _compute_median(effects[indices]) for speaker, indices in self._indices_by_speaker.items()}

    def _plan_sizes(self, speaker: str, tested_prompt_count: int, has_seeds: bool) -> PlannedSizes:
        """Return the sizes in each design of a test set that has `tested_prompt_count` prompts so far.

        Unless `has_seeds`, both arms are untrained, and run once in each tested fold whatever the number of seeds.
        """
        space = self.space
        prompt_factors = np.array([space.compute_prompt_factor(design, speaker) for design in space.designs])
        return PlannedSizes(
            prompts=np.round(tested_prompt_count * prompt_factors),
            seeds=np.array([len(design.seeds) if has_seeds else 1 for design in space.designs]),
            runs=np.array([space.count_planned_runs(design, speaker, has_seeds) for design in space.designs]),
        )

    def _find_required_prompt_count(self, speaker: str) -> int | None:
        """Return the number of recorded prompts with which the largest design would detect the difference."""
        prompt_counts = create_prompt_grid(self.space.get_recorded_prompt_count(speaker))
        factors = prompt_counts / prompt_counts[0]
        effects = []
        for index in self._indices_by_speaker[speaker]:
            sizes = self._sizes[index]
            enlarged_sizes = PlannedSizes(sizes.prompts[-1] * factors, sizes.seeds[-1], sizes.runs[-1], factors)
            effects.append(self._optimistic_analyses[index].forecast_detectable_effects(enlarged_sizes))
        sufficient_counts = prompt_counts[_compute_median(np.array(effects)) <= self._difference]
        if sufficient_counts.size == 0:
            return None
        return ceil(sufficient_counts[0] / _PROMPT_COUNT_STEP) * _PROMPT_COUNT_STEP

    def _describe_design(self, design: Design) -> dict[str, object]:
        return {
            "seeds": list(design.seeds),
            "cross_validate": design.cross_validate,
            "overrides": self.space.list_overrides(design),
            "new_trials": self.space.count_new_trials(design),
            "estimated_seconds": self.space.estimate_seconds(design),
        }


def is_treatment_arm(arm: object) -> bool:
    """Return whether `arm` is neither the placebo nor a zero-shot arm."""
    return not str(arm).startswith(ZERO_SHOT) and arm != PLACEBO


def _select_planned_indices(comparisons: Sequence[Mapping[str, Any]]) -> list[int]:
    rows = {index: row for index, row in enumerate(comparisons) if row["words"]}
    rows = {index: row for index, row in rows.items() if is_treatment_arm(row["arm"])} or rows
    rows = {index: row for index, row in rows.items() if str(row.get("part")).startswith(UNSEEN)} or rows
    open_rows = [
        row for row in rows.values() if row["verdict"] not in (BETTER, WORSE) and row["equivalence"] != EQUIVALENT
    ]
    open_speakers = {row["speaker"] for row in open_rows}
    return [index for index, row in rows.items() if row["speaker"] in open_speakers]


def _compute_median(effects: FloatArray) -> FloatArray:
    """Return the higher median of each column of `effects`, which may be infinite."""
    return np.sort(effects, axis=0)[len(effects) // 2]


def _get_finite(value: float) -> float | None:
    return float(value) if isfinite(value) else None
