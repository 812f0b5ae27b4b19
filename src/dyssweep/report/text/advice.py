"""The sentences and the shell command that advise on a sweep's design."""

import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from math import inf
from statistics import median_high

from dyssweep.analysis.options import MIN_RUN_COUNT, compute_min_sample_size
from dyssweep.analysis.stats.power import TARGET_POWER, PowerAnalysis, get_max_prompt_count, get_max_seed_count
from dyssweep.analysis.stats.replication import Replication
from dyssweep.common.formatting import format_count
from dyssweep.corpus.types import UNSEEN
from dyssweep.errors import format_parameter
from dyssweep.report.advice import MAX_MEANINGFUL_EFFECT, DesignForecaster
from dyssweep.report.data import ReportData, ReportRow, get_part
from dyssweep.report.designs import format_set_options
from dyssweep.report.recipes import filter_arms, get_trained_recipes, has_warm_start
from dyssweep.report.recommendation import get_recommendation
from dyssweep.report.tables.layout import format_paragraphs
from dyssweep.report.text.numbers import format_list, format_minutes, format_points, format_quoted_list

_MIN_FORECAST_SEED_COUNT = 3
_MAX_PRINTED_MINUTES = 90
_MAX_PRINTED_HOURS = 48


def describe_advice(data: ReportData) -> Iterator[str]:
    """Say what the current design detects, and what would detect the planned difference. No sentence has a path."""
    advisor = data.advisor
    if advisor is None or data.uses_percentile_bootstrap or not advisor.planned_indices:
        return
    yield from _describe_current_design(data, [data.comparisons[index] for index in advisor.planned_indices])
    yield from _describe_single_runs(data, advisor.list_planned_analyses())
    if advisor.forecaster:
        yield from _describe_limits(data, advisor.forecaster)
        yield from _describe_recommendation(data, advisor.forecaster)
    else:
        rows = [data.advice[index] for index in advisor.planned_indices]
        if median_high(row["detectable"] or inf for row in rows) > data.planned_difference:
            analyses = [power for power in advisor.list_planned_analyses() if power.depends_on_seeds]
            yield from _describe_more_seeds(analyses)
            yield from _describe_required_sample_size(data, rows, has_seeds=bool(analyses))


def append_launch_command(text: str, data: ReportData) -> str:
    """Return terminal `text`, followed by the recommended design's command on one unwrapped line, if there is one."""
    recommendation = get_recommendation(data)
    if recommendation is None or not recommendation.new_trials:
        return text
    introduction, command = "To run the recommended design:", recommendation.command
    if command is None:
        introduction = "To run the recommended design, substitute your sweep file, and repeat its other options:"
        arguments = shlex.join(["dyssweep", "launch", "SWEEP.yaml", "--out", str(data.source.path)])
        command = f"{arguments} {format_set_options(recommendation.overrides)}".rstrip()
    return f"{text}\n\n{format_paragraphs([introduction, f'  {command}'])}"


def serialize_recommendation(data: ReportData) -> dict[str, object] | None:
    """Return the recommended design as JSON data, or None if there is none."""
    recommendation = get_recommendation(data)
    return asdict(recommendation) if recommendation else None


def format_design(seeds: Sequence[int], cross_validate: bool) -> str:
    """Name a design, as in `3 seeds, cross-validated`. A sweep with only untrained arms has no seeds."""
    if not seeds:
        return "cross-validation" if cross_validate else "the current folds"
    return format_count(len(seeds), "seed") + (", cross-validated" if cross_validate else "")


def format_cost(new_trial_count: int, seconds: float | None) -> str:
    """Format the cost of a design, as in `24 new trials, about 12 minutes`."""
    trials = format_count(new_trial_count, "new trial")
    if seconds is None:
        return trials
    minutes = seconds / 60
    if minutes <= _MAX_PRINTED_MINUTES:
        return f"{trials}, about {format_count(max(round(minutes), 1), 'minute')}"
    if minutes <= 60 * _MAX_PRINTED_HOURS:
        return f"{trials}, about {format_minutes(minutes / 60)} hours"
    return f"{trials}, about {format_minutes(minutes / 60 / 24)} days"


def format_detectable_effect(effect: float | None) -> str:
    """Format a minimum detectable effect in points, or as `over 100`."""
    if effect is not None and effect > MAX_MEANINGFUL_EFFECT:
        return f"over {100 * MAX_MEANINGFUL_EFFECT:g}"
    return format_points(effect)


def format_planned_difference(data: ReportData) -> str:
    """Name the difference to detect, as in `a 5-point difference`."""
    points = f"{100 * data.planned_difference:g}"
    article = "an" if re.match(r"8|1[18]\b", points) else "a"
    return f"{article} {points}-point difference"


def _describe_current_design(data: ReportData, rows: Sequence[ReportRow]) -> Iterator[str]:
    median_effect = median_high(row["detectable"] or inf for row in rows)
    if median_effect < inf:
        scope = " on unseen prompts" if str(get_part(rows[0])).startswith(UNSEEN) else ""
        sentence = (
            f"The median minimum detectable effect{scope} is {format_detectable_effect(median_effect)} points "
            f"at {TARGET_POWER:.0%} power"
        )
        if median_effect > median_high(row["baseline_wer"] for row in rows):
            sentence += f", which exceeds the median baseline {data.metric}"
        yield f"{sentence}."


def _describe_single_runs(data: ReportData, analyses: Sequence[PowerAnalysis]) -> Iterator[str]:
    """Name the arms whose single run prevents or weakens a verdict."""
    arms = {
        str(arm): None
        for power in analyses
        for arm, replication in zip((power.comparison.arm, data.baseline), power.comparison.replication, strict=True)
        if replication is Replication.SINGLE_RUN
    }
    if arms:
        verdict = "verdict" if any(not power.comparison.has_enough_data for power in analyses) else "sensitive test"
        yield f"A {verdict} needs at least {MIN_RUN_COUNT} runs, such as two seeds, of {format_quoted_list([*arms])}."


def _describe_recommendation(data: ReportData, forecaster: DesignForecaster) -> Iterator[str]:
    recommendation = forecaster.recommendation
    effects = recommendation.detectable
    sufficient_speakers = [speaker for speaker, effect in effects.items() if (effect or inf) <= data.planned_difference]
    goal = f"{format_planned_difference(data)} for {format_list(sufficient_speakers or ['no speaker'])}"
    if not recommendation.new_trials:
        if sufficient_speakers:
            yield f"The current design is sufficient to detect {goal}."
        return
    design = format_design(recommendation.seeds, recommendation.cross_validate)
    cost = format_cost(recommendation.new_trials, recommendation.estimated_seconds)
    if data.source.searches:
        cost += " with the search's candidates"
    if data.source.manifest and filter_arms(get_trained_recipes(data.source.manifest), has_warm_start):
        cost += ", plus any new warm starts"
    if sufficient_speakers and recommendation.overrides:
        yield f"The cheapest design that detects {goal} has {design} ({cost})."
    elif recommendation.overrides:
        yield f"The recommended design for the current recordings has {design} ({cost})."
    else:
        yield f"The recommended design is the current one, which is unfinished ({cost})."

    median_effect = median_high(effects[speaker] or inf for speaker in sufficient_speakers or effects)
    if median_effect < inf:
        yield f"Its median minimum detectable effect is forecast at {format_detectable_effect(median_effect)} points."
    if forecaster.space.has_outdated_keys:
        yield "An earlier version of dyssweep stored this sweep, so all of its trials count as new."
    if recommendation.overrides:
        yield f"It needs no new recordings, only the options {format_set_options(recommendation.overrides)}"


def _describe_limits(data: ReportData, forecaster: DesignForecaster) -> Iterator[str]:
    """Name the speakers for whom no design is forecast to detect the planned difference."""
    space = forecaster.space
    min_prompt_count = compute_min_sample_size(data.options["alpha"])
    untestable_speakers = [
        speaker
        for speaker in forecaster.recommendation.detectable
        if space.get_recorded_prompt_count(speaker) < min_prompt_count
    ]
    if untestable_speakers:
        speakers = format_list(untestable_speakers)
        yield f"Only more recordings can give {speakers} a verdict, which needs {min_prompt_count} test prompts."
    if forecaster.limited_speakers:
        speakers = format_list(forecaster.limited_speakers)
        largest = space.designs[-1]
        yield (
            f"Detecting {format_planned_difference(data)} needs more recordings for {speakers}, "
            f"even with {format_design(largest.seeds, largest.cross_validate)}."
        )
    if forecaster.undecided_speakers:
        yield (
            f"Whether more seeds can detect {format_planned_difference(data)} for "
            f"{format_list(forecaster.undecided_speakers)} is unknown until two seeds have tested the same prompts."
        )


def _describe_more_seeds(analyses: Sequence[PowerAnalysis]) -> Iterator[str]:
    """Forecast the median detectable effect with more seeds on the same test prompts."""
    if not analyses:
        return
    seed_count = max(2 * median_high(power.comparison.seeds for power in analyses), _MIN_FORECAST_SEED_COUNT)
    median_effect = median_high(power.forecast_with_seeds(seed_count) for power in analyses)
    if median_effect < inf:
        yield (
            f"With {seed_count} seeds of each arm on the same prompts, the median minimum detectable effect is "
            f"forecast at {format_detectable_effect(median_effect)} points."
        )


def _describe_required_sample_size(data: ReportData, rows: Sequence[ReportRow], *, has_seeds: bool) -> Iterator[str]:
    """Give the median sample size for the planned difference, where nothing but the results table is known."""
    seed_count, prompt_count = median_high((row["joint_seeds"] or inf, row["joint_prompts"] or inf) for row in rows)
    goal = f"Detecting {format_planned_difference(data)} at {TARGET_POWER:.0%} power"
    if prompt_count < inf:
        seeds = f" and {seed_count} seeds" if has_seeds else ""
        yield f"{goal} would need about {prompt_count:,} test prompts{seeds}."
    elif all(row["prompts"] > 1 for row in rows):
        max_prompt_count = get_max_prompt_count(median_high(row["prompts"] for row in rows))
        seeds = f" or {get_max_seed_count(median_high(row['seeds'] for row in rows))} seeds" if has_seeds else ""
        yield (
            f"{goal} is forecast to need more than {max_prompt_count:,} test prompts{seeds}. "
            f"Use {format_parameter('settle')} to plan for a larger difference."
        )
