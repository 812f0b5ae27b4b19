"""The table of the power analysis: forecasts for a sweep's larger designs, or sample sizes for a results table."""

from collections.abc import Iterator
from operator import itemgetter

from dyssweep.analysis.stats.power import TARGET_POWER, get_max_prompt_count
from dyssweep.common.formatting import format_count, format_items
from dyssweep.errors import format_parameter
from dyssweep.report.advice import DesignForecaster
from dyssweep.report.data import ReportData, ReportRow, get_subject_label
from dyssweep.report.designs import format_set_options
from dyssweep.report.tables.layout import Column, ColumnSpec, Table
from dyssweep.report.text.advice import format_cost, format_detectable_effect, format_planned_difference
from dyssweep.report.text.numbers import NOT_AVAILABLE

_INFEASIBLE = "infeasible"


def build_advice_table(data: ReportData) -> Table:
    """Format the power analysis."""
    rows = [] if data.uses_percentile_bootstrap else data.advice
    columns: list[ColumnSpec] = [
        (Column("speaker", is_text=True), get_subject_label),
        (Column("arm", is_text=True), itemgetter("arm")),
        (Column("prompts", is_essential=False), itemgetter("prompts")),
        (Column("seeds", is_essential=False), itemgetter("seeds")),
        (Column("MDE"), lambda row: format_detectable_effect(row["detectable"])),
    ]
    notes = []
    if rows:
        notes.append(f"MDE is the minimum detectable effect at {TARGET_POWER:.0%} power, in percentage points.")
        forecaster = data.advisor and data.advisor.forecaster
        if forecaster:
            columns.append((Column("recorded", is_essential=False), itemgetter("recorded_prompts")))
            columns += [_create_forecast_column(rows[0], index) for index in range(len(rows[0]["forecasts"]))]
            notes += _iter_forecast_notes(data, forecaster)
        else:
            has_seeds = data.analysis is not None and not data.analysis.table.seed.is_blank
            columns += _create_sample_size_columns()[: None if has_seeds else 1]
            notes += _iter_sample_size_notes(data)
        if data.advisor and any(power.has_one_run for power in data.advisor.list_planned_analyses()):
            notes.append("One run cannot estimate between-run variance, so the forecasts assume a moderate amount.")
    return Table.from_records("Power analysis", rows, columns, notes)


def _create_forecast_column(first_row: ReportRow, index: int) -> ColumnSpec:
    heading = _format_forecast_heading(first_row["forecasts"][index])
    return Column(heading), lambda row: _format_forecast(row["forecasts"][index])


def _format_forecast(forecast: ReportRow) -> str:
    lower_bound, effect = (format_detectable_effect(forecast[key]) for key in ("lower_bound", "detectable"))
    return effect if lower_bound == effect else f"{lower_bound} to {effect}"


def _format_forecast_heading(forecast: ReportRow) -> str:
    return ("CV, " if forecast["cross_validate"] else "") + format_count(len(forecast["seeds"]), "seed")


def _iter_forecast_notes(data: ReportData, forecaster: DesignForecaster) -> Iterator[str]:
    verb = "counts" if data.source.manifest and data.source.manifest.coverage else "estimates"
    yield f"'recorded' {verb} the prompts that cross-validation (CV) tests. The later columns forecast the MDE."
    if any(forecast["lower_bound"] != forecast["detectable"] for row in data.advice for forecast in row["forecasts"]):
        yield "A forecast is a range until two seeds have tested the same prompts, which shows what seeds average out."
    recommendation = forecaster.recommendation
    for forecast in data.advice[0]["forecasts"]:
        marker = " (recommended)" if forecast["overrides"] == recommendation.overrides else ""
        cost = format_cost(forecast["new_trials"], forecast["estimated_seconds"])
        options = format_set_options(forecast["overrides"])
        yield f"'{_format_forecast_heading(forecast)}'{marker}: {cost}, with {options}"

    requirements = []
    for speaker, prompt_count in recommendation.prompts_needed.items():
        recorded_count = forecaster.space.get_recorded_prompt_count(speaker)
        total = f"at least {prompt_count:,}" if prompt_count else f"over {get_max_prompt_count(recorded_count):,}"
        requirements.append(f"{total} for {speaker}")
    if requirements:
        yield (
            f"Detecting {format_planned_difference(data)} needs more recorded prompts: {format_items(requirements)}. "
            f"Use {format_parameter('settle')} to plan for a larger difference."
        )


def _create_sample_size_columns() -> list[ColumnSpec]:
    return [
        (Column("prompts only"), lambda row: _format_sample_size(row, prompt=row["prompts_needed"])),
        (Column("seeds only"), lambda row: _format_sample_size(row, seed=row["seeds_needed"])),
        (Column("both"), lambda row: _format_sample_size(row, prompt=row["joint_prompts"], seed=row["joint_seeds"])),
    ]


def _iter_sample_size_notes(data: ReportData) -> Iterator[str]:
    yield f"Detecting {format_planned_difference(data)} needs the totals shown, from more test prompts, seeds or both."
    yield (
        f"'{_INFEASIBLE}': no plausible total is enough. "
        f"Use {format_parameter('settle')} to plan for a larger difference."
    )


def _format_sample_size(row: ReportRow, **required_counts: int | None) -> str:
    """Format the required totals of `prompt`, `seed` or both. None means that no total within the limits suffices."""
    current_counts = {"prompt": row["prompts"], "seed": row["seeds"]}
    # A comparison of untrained arms has no seeds.
    required_counts = {unit: count for unit, count in required_counts.items() if current_counts[unit]}
    if row["prompts"] < 2 or not required_counts:
        return NOT_AVAILABLE
    is_sufficient = True
    totals = []
    for unit, required_count in required_counts.items():
        if required_count is None:
            return _INFEASIBLE
        is_sufficient = is_sufficient and required_count <= current_counts[unit]
        totals.append(format_count(required_count, unit))
    return "sufficient" if is_sufficient else ", ".join(totals)
