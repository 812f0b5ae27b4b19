"""The title, columns and notes of each result table, independent of the output format."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from operator import itemgetter

from dyssweep.analysis.options import compute_min_sample_size
from dyssweep.analysis.scoring import UNITS_BY_METRIC
from dyssweep.analysis.stats.curves import MAX_EXTRAPOLATION_FACTOR, MIN_SIZE_COUNT, NoFitReason
from dyssweep.analysis.stats.equivalence import EQUIVALENCE_NOT_SHOWN, EQUIVALENT
from dyssweep.analysis.stats.inference import BETTER, TARGET_MET, TARGET_MISSED, TOO_LITTLE_DATA, WORSE
from dyssweep.common.formatting import format_count, format_items
from dyssweep.config.parameters import format_assignments
from dyssweep.report.adaptation import build_verdict_labels
from dyssweep.report.curves import (
    BEYOND_EXTRAPOLATION_LIMIT,
    FORECAST,
    format_forecast_interval,
    has_unbounded_forecast,
)
from dyssweep.report.data import ReportData, ReportRow, get_arm_label, get_subject_label
from dyssweep.report.searches import format_study_speakers
from dyssweep.report.tables.advice import build_advice_table
from dyssweep.report.tables.layout import Column, ColumnSpec, Table
from dyssweep.report.text.numbers import NOT_AVAILABLE, format_interval, format_minutes, format_p_value, format_points

LOOP_MARKER = "*"

SUBJECT_COLUMN: ColumnSpec = (Column("speaker", is_text=True), get_subject_label)
_ARM_COLUMN: ColumnSpec = (Column("arm", is_text=True), itemgetter("arm"))
_POOLED_ARM_COLUMN: ColumnSpec = (Column("arm", is_text=True), get_arm_label)
_VERDICT_STYLES = {BETTER: "better", WORSE: "worse"}
VERDICT_COLUMN: ColumnSpec = (Column("verdict", is_text=True, styles=_VERDICT_STYLES), itemgetter("verdict"))
TARGET_STYLES = {TARGET_MET: "better", TARGET_MISSED: "worse"}

_OUTLOOK_DESCRIPTIONS = {
    FORECAST: "an extrapolation, which assumes that the fitted model holds beyond the measured sizes",
    BEYOND_EXTRAPOLATION_LIMIT: (
        f"the fitted curve is still above the target at {MAX_EXTRAPOLATION_FACTOR} times the largest size"
    ),
    TARGET_MET: "the confidence interval at the largest size is entirely below the target",
    NoFitReason.NO_CLEAR_DECREASE: (
        "the decrease from the smallest size to the largest is not significant, so the curve is not extrapolated"
    ),
    NoFitReason.TOO_FEW_SIZES: f"a forecast needs at least {MIN_SIZE_COUNT} sizes",
    NoFitReason.UNFINISHED: "the sizes have not all completed the same runs, so they are not comparable",
}


def build_table(data: ReportData, name: str) -> Table:
    """Format the result table `name`, which is one of `TABLE_NAMES`."""
    builders: dict[str, Callable[[ReportData], Table]] = {
        "comparisons": _build_comparison_table,
        "rates": _build_rate_table,
        "pooled": _build_pooled_table,
        "interactions": _build_interaction_table,
        "advice": build_advice_table,
        "searches": _build_search_table,
        "curves": _build_curve_table,
    }
    return builders[name](data)


def _build_comparison_table(data: ReportData) -> Table:
    equivalence_column = _create_equivalence_column(data, data.comparisons)
    # A narrow terminal has room for only one of the two columns.
    baseline_column = Column(data.baseline, is_essential=not equivalence_column[0].is_essential)
    columns: list[ColumnSpec] = [
        SUBJECT_COLUMN,
        _ARM_COLUMN,
        _create_rate_column(data),
        (baseline_column, lambda row: format_rate(row["baseline_wer"], row["baseline_loops"])),
        *_create_test_columns(data),
        *_create_sample_size_columns(data),
        equivalence_column,
        _create_verdict_column(data),
    ]
    notes = [
        f"Differences are from '{data.baseline}', in percentage points of {data.metric}. Negative is better.",
        "Confidence intervals are unadjusted. Verdicts use Holm-adjusted p-values.",
        f"'{EQUIVALENT}' means no difference larger than {data.margin_text}. '{EQUIVALENCE_NOT_SHOWN}' means that a "
        "larger one is not ruled out.",
        *_iter_method_notes(data, data.comparisons),
    ]
    return Table.from_records(
        "Per-speaker comparisons", data.comparisons, columns, notes, _list_loop_notes(data.comparisons)
    )


def _build_rate_table(data: ReportData) -> Table:
    columns: list[ColumnSpec] = [
        SUBJECT_COLUMN,
        _ARM_COLUMN,
        _create_rate_column(data),
        (Column(f"{data.confidence_level} CI"), lambda row: format_interval(row["ci_low"], row["ci_high"])),
        *_create_sample_size_columns(data),
        (Column("target", is_text=True, styles=TARGET_STYLES), itemgetter("verdict")),
    ]
    notes = [
        "The target is met if the confidence interval is entirely below it and no decoder loop too rare for the test "
        "set could overturn that. It is missed if the interval is entirely above it.",
        *_iter_method_notes(data, data.rates),
    ]
    title = f"{data.metric} against a target of {100 * data.target:g}%"
    return Table.from_records(title, data.rates, columns, notes, _list_loop_notes(data.rates))


def _build_pooled_table(data: ReportData) -> Table:
    rows = [row for row in data.pooled if row["speakers"] > 1]
    columns: list[ColumnSpec] = [
        _POOLED_ARM_COLUMN,
        (Column("group", is_text=True), lambda row: row["group"] or "(all)"),
        (Column("improved"), lambda row: f"{row['improved']} of {row['speakers']}"),
        (Column(data.metric, is_essential=False), lambda row: format_points(row["wer"])),
        (Column(data.baseline, is_essential=False), lambda row: format_points(row["baseline_wer"])),
        *_create_test_columns(data),
        _create_equivalence_column(data, rows),
        _create_verdict_column(data),
    ]
    notes = ["Pooled values are unweighted means over speakers."] if rows else []
    if any(row["equivalence"] == EQUIVALENT for row in rows):
        notes.append(f"'{EQUIVALENT}' applies to the mean, and a single speaker can have a larger difference.")
    notes.extend(_iter_row_notes(rows, _get_group_label))
    untestable_rows = [row for row in rows if row["verdict"] == TOO_LITTLE_DATA and not row["note"]]
    if untestable_rows:
        largest_row = max(untestable_rows, key=itemgetter("speakers"))
        overall_test_count = sum(1 for row in rows if not row["group"])
        min_speaker_count = compute_min_sample_size(data.options["alpha"] / overall_test_count)
        notes.append(
            f"An exact test on {format_count(largest_row['speakers'], 'speaker')} cannot give a p-value below "
            f"{largest_row['least_p']:.3g}. With Holm adjustment, a pooled verdict needs {min_speaker_count} speakers."
        )
    if len(rows) < len(data.pooled):
        notes.append("Rows with only one speaker are omitted.")
    return Table.from_records("Pooled over speakers", rows, columns, notes, _list_loop_notes(rows))


def _build_interaction_table(data: ReportData) -> Table:
    rows = [row for row in data.interactions if min(row["speakers"], row["other_speakers"]) > 1]
    columns: list[ColumnSpec] = [
        _POOLED_ARM_COLUMN,
        (Column("group", is_text=True), lambda row: f"{row['group']} ({row['speakers']})"),
        (Column("versus", is_text=True), lambda row: f"{row['other_group']} ({row['other_speakers']})"),
        *_create_test_columns(data),
        VERDICT_COLUMN,
    ]
    notes = []
    if rows:
        notes.append("Each difference is the first group's effect minus the second's. Speaker counts are in brackets.")
    notes.extend(_iter_row_notes(rows, lambda row: f"{_get_group_label(row)} versus {row['other_group']}"))
    if any(row["verdict"] == TOO_LITTLE_DATA and not row["note"] for row in rows):
        notes.append(f"'{TOO_LITTLE_DATA}': no exact test on groups this small can be significant after adjustment.")
    if len(rows) < len(data.interactions):
        notes.append("Groups with only one speaker are omitted.")
    return Table.from_records("Arm-by-group interactions", rows, columns, notes, _list_loop_notes(rows))


def _build_search_table(data: ReportData) -> Table:
    rows = data.searches
    columns: list[ColumnSpec] = [
        (Column("speaker", is_text=True), lambda row: format_study_speakers(row["speakers"])),
        _ARM_COLUMN,
        _create_count_column("scored"),
        _create_count_column("stopped"),
        _create_count_column("failed"),
        (Column("trials", is_essential=False), lambda row: f"{row['trials']} of {row['trials_unstopped']}"),
        (Column("development WER", is_essential=False), lambda row: format_points(row["optimistic_development_wer"])),
        (Column("most important", is_text=True, is_essential=False), _format_most_important_parameter),
        (Column("winner", is_text=True), lambda row: format_assignments(row["values"]) or f"none: {row['state']}"),
    ]
    notes = [
        "'trials' counts the trials of ended candidates, out of those that they would run without early stopping.",
        "The winner was selected on its development WER (%), which is therefore optimistic and is not a test result.",
        "A verdict on the arm applies to its winner. Repeating the search could select a different winner.",
    ]
    if any(row["importances"] for row in rows):
        notes.append("'most important' is a rough fANOVA estimate, from the first stage of few candidates.")
    return Table.from_records("Hyperparameter search", rows, columns, notes if rows else [])


def _format_most_important_parameter(row: ReportRow) -> str:
    if not row["importances"]:
        return NOT_AVAILABLE
    name, importance = max(row["importances"].items(), key=itemgetter(1))
    return f"{name} ({importance:.0%})"


def _build_curve_table(data: ReportData) -> Table:
    rows = [row | {"arm": row["curve"]} for row in data.curves]  # `_iter_method_notes` names each row by its arm
    columns: list[ColumnSpec] = [
        SUBJECT_COLUMN,
        (Column("curve", is_text=True), itemgetter("curve")),
        _create_count_column("sizes"),
        (Column("minutes"), lambda row: format_minutes(row["minutes"])),
        _create_rate_column(data),
        (Column("more minutes"), lambda row: format_minutes(row["more_minutes"])),
        (Column(f"{data.confidence_level} CI"), format_forecast_interval),
        (Column("outlook", is_text=True, styles=TARGET_STYLES), itemgetter("outlook")),
    ]
    notes = [f"'minutes' and {data.metric} are those of the largest enrolment size. Minutes count only training audio."]
    outlooks = {row["outlook"] for row in rows}
    for outlook, description in _OUTLOOK_DESCRIPTIONS.items():
        if outlook in outlooks:
            notes.append(f"'{outlook}': {description}.")
    if any(map(has_unbounded_forecast, rows)):
        notes.append(
            f"'over' marks a limit beyond {MAX_EXTRAPOLATION_FACTOR} times the largest size. It may be infinite."
        )
    notes.extend(_iter_method_notes(data, rows))
    title = f"Minutes of speech to reach {100 * data.target:g}% {data.metric}"
    return Table.from_records(title, rows, columns, notes if rows else [], _list_loop_notes(rows))


def _list_loop_notes(rows: Sequence[ReportRow]) -> list[str]:
    return [row["loop_note"] for row in rows]


def _create_count_column(name: str) -> ColumnSpec:
    return Column(name, is_essential=False), itemgetter(name)


def _create_rate_column(data: ReportData) -> ColumnSpec:
    return Column(data.metric), lambda row: format_rate(row["wer"], row["loops"])


def _create_verdict_column(data: ReportData) -> ColumnSpec:
    labels = build_verdict_labels(data)
    styles = _VERDICT_STYLES | {f"{data.baseline} {verdict}": style for verdict, style in _VERDICT_STYLES.items()}
    column = Column("verdict", is_text=True, styles=styles)
    return column, lambda row: labels.get((str(row["arm"]), row["verdict"]), row["verdict"])


def _create_test_columns(data: ReportData) -> list[ColumnSpec]:
    """Return the columns of a hypothesis test: the difference, its confidence interval and both p-values."""
    return [
        (Column("difference"), lambda row: format_points(row["delta"], "+")),
        (Column(f"{data.confidence_level} CI"), lambda row: format_interval(row["ci_low"], row["ci_high"], "+")),
        (Column("p", is_essential=False), lambda row: format_p_value(row["p_value"])),
        (Column("Holm p", is_essential=False), lambda row: format_p_value(row["p_adjusted"])),
    ]


def _create_sample_size_columns(data: ReportData) -> list[ColumnSpec]:
    token_heading = f"{UNITS_BY_METRIC[data.metric.lower()]}s"
    return [
        _create_count_column("prompts"),
        (Column(token_heading, is_essential=False), itemgetter("words")),
        (Column("seeds", is_essential=False), _format_seed_counts),
    ]


def _create_equivalence_column(data: ReportData, rows: Sequence[ReportRow]) -> ColumnSpec:
    """Return the column of equivalence verdicts. A narrow terminal omits it unless one of `rows` is equivalent."""
    is_essential = any(row["equivalence"] == EQUIVALENT for row in rows)
    column = Column(f"within {100 * data.planned_difference:g}", is_text=True, is_essential=is_essential)
    return column, lambda row: NOT_AVAILABLE if row["equivalence"] == TOO_LITTLE_DATA else row["equivalence"]


def _format_seed_counts(row: ReportRow) -> str:
    """Format the arm's number of seeds, and the baseline's if that differs, as in `5 vs 3`."""
    baseline_seed_count = row.get("baseline_seeds", row["seeds"])
    return str(row["seeds"]) if baseline_seed_count == row["seeds"] else f"{row['seeds']} vs {baseline_seed_count}"


def _get_group_label(row: ReportRow) -> str:
    return f"{get_arm_label(row)} {row['group'] or '(all)'}"


def format_rate(rate: float | None, loop_count: int) -> str:
    """Format an error rate in percentage points, with `LOOP_MARKER` if it includes decoder loops."""
    marker = LOOP_MARKER if loop_count else ""
    return marker + format_points(rate)


def _iter_method_notes(data: ReportData, rows: Sequence[ReportRow]) -> Iterator[str]:
    """Yield notes on the analysis options and decoder loops, then each distinct row note with the rows that have it."""
    if data.uses_percentile_bootstrap:
        yield "Percentile bootstrap intervals ignore repeated prompts and between-run variance, and are too narrow."
    if data.has_two_references:
        yield "Each recording is scored against the better of two references, so word counts are means over the arms."
    if data.options["cap"]:
        yield "Each recording's errors are capped at the length of its reference."
    if any(row["loops"] or row.get("baseline_loops") for row in rows):
        hint = "" if data.options["cap"] else " A single loop can dominate an error rate; --cap limits its weight."
        yield f"{LOOP_MARKER} Includes decoder loops.{hint}"
    yield from _iter_row_notes(rows, lambda row: f"{get_subject_label(row)} {row['arm']}")


def _iter_row_notes(rows: Sequence[ReportRow], get_label: Callable[[ReportRow], str]) -> Iterator[str]:
    """Yield each distinct `note` of `rows`, with the labels of the rows that have it."""
    row_labels_by_note = defaultdict(list)
    for row in rows:
        if row["note"]:
            row_labels_by_note[row["note"]].append(get_label(row))
    for note, row_labels in row_labels_by_note.items():
        scope = "All rows" if len(row_labels) == len(rows) else format_items(row_labels)
        yield f"{scope}: {note}."
