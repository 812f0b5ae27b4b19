"""Formatting the output of the severity commands."""

import json
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import pandas as pd

from dyssweep.common.formatting import format_count
from dyssweep.report.tables.layout import (
    Column,
    Table,
    add_title,
    format_paragraphs,
    render_latex,
    render_markdown,
    render_plain,
)
from dyssweep.report.text.numbers import format_interval, format_p_value, format_points
from dyssweep.severity.config import GAIN_CHANGE_DB, HIGH, LOW, SILENCE_CONTROL_METHOD
from dyssweep.severity.model import Card
from dyssweep.severity.prediction import convert_to_records, format_table_csv

if TYPE_CHECKING:
    from dyssweep.severity.evaluation.runner import Evaluation

_Row = Mapping[str, Any]
_ColumnSpec = tuple[Column, Callable[[_Row], object]]
"""A column, and the function that formats its cell from a row."""


def format_card(card: Card, output_format: str, width: int | None) -> str:
    """Return a trained model's metadata as "json", or its labelling rules as a "table" of terminal `width`."""
    if output_format == "json":
        return card.model_dump_json(indent=2, exclude={"sounds"})
    columns = [
        _create_text_column("rule"),
        _create_percent_column("coverage"),
        _create_percent_column("accuracy"),
        (Column("speakers"), lambda row: f"{row['judged']} of {len(card.trusted)}"),
        (Column("threshold", is_text=True, is_essential=False), lambda row: row["threshold"]),
    ]
    class_counts = Counter(card.model_labelled.values())
    notes = [
        "Coverage is the percentage of the unrated speakers' recordings that a rule labels. Accuracy is "
        "leave-one-speaker-out, on the trusted speakers on whom the rule did not abstain ('speakers'). "
        "'severity evaluate' measures it on more speakers.",
        f"Of {format_count(class_counts.total(), 'unrated speaker')}, {class_counts[LOW]} are model-labelled low and "
        f"{class_counts[HIGH]} high. The rules abstained on {class_counts['']}.",
        *card.notes,
    ]
    rows = [rule.model_dump() for rule in card.rules]
    return render_plain(Table.from_records("Rules", rows, columns, notes), width)


def format_predictions(predictions: pd.DataFrame, output_format: str) -> str:
    """Return the result of `severity.predict` as a "table", "json" or "csv"."""
    if output_format == "csv":
        return format_table_csv(predictions).removesuffix("\n")
    rows = convert_to_records(predictions)
    if output_format == "json":
        return json.dumps({"speakers": rows, "notes": predictions.attrs["notes"]}, indent=2)
    columns = [
        _create_text_column("speaker"),
        _create_text_column("severity"),
        (Column("probability"), _format_probability),
        _create_text_column("source"),
        _create_count_column("clips"),
    ]
    columns += [_create_text_column(name) for name in ("rating", "trained_as") if predictions[name].any()]
    return render_plain(Table.from_records("Speakers", rows, columns, [])).rstrip()


def format_evaluation(evaluation: "Evaluation", output_format: str, width: int | None) -> str:
    """Return `evaluation` as a "table" of terminal `width`, "json", "markdown", "latex", or "csv" of its scores."""
    if output_format == "json":
        return evaluation.to_json()
    if output_format == "csv":
        return format_table_csv(evaluation.scores).removesuffix("\n")
    tables = [
        _build_score_table(evaluation.scores),
        _build_comparison_table(evaluation.comparisons),
        _build_rule_table(evaluation.rules),
        _build_silence_table(evaluation.silence),
        _build_gain_table(evaluation.gain),
    ]
    sentences = [*evaluation.summary, *evaluation.notes]
    if output_format == "table":
        blocks = [add_title(table.title, render_plain(table, width)) for table in tables]
        blocks.append(add_title("Summary", format_paragraphs(sentences, width)))
        return "\n\n".join(blocks)
    tables[0] = replace(tables[0], notes=[*tables[0].notes, *sentences])
    render_table = render_markdown if output_format == "markdown" else render_latex
    return "\n\n".join(render_table(table) for table in tables)


def _build_score_table(scores: pd.DataFrame) -> Table:
    columns = [
        _create_text_column("method"),
        _create_text_column("labels"),
        _create_percent_column("accuracy"),
        _create_interval_column("accuracy_low", "accuracy_high"),
        _create_percent_column("f1", "F1"),
        _create_interval_column("f1_low", "f1_high"),
        (Column("per recording", is_essential=False), lambda row: format_points(row["clip_accuracy"])),
    ]
    note = (
        f"Percentages over {scores['speakers'][0]} speakers. F1 is for the class '{HIGH}'. 'per recording' is the "
        "accuracy on single recordings. 1:3 means three weakly labelled recordings per trusted recording."
    )
    return Table.from_records("Unseen speakers", convert_to_records(scores), columns, [note])


def _build_comparison_table(comparisons: pd.DataFrame) -> Table:
    columns = [
        _create_text_column("method"),
        _create_text_column("labels"),
        (Column("against", is_text=True), _format_reference),
        _create_percent_column("delta", "accuracy", sign="+"),
        _create_interval_column("ci_low", "ci_high", sign="+"),
        _create_percent_column("f1_delta", "F1", sign="+"),
        _create_interval_column("f1_ci_low", "f1_ci_high", sign="+"),
        (Column("Holm p", is_essential=False), lambda row: format_p_value(row["p_adjusted"])),
        _create_text_column("verdict"),
    ]
    note = (
        "Differences in percentage points, paired by speaker and seed. Positive is better. Confidence intervals are "
        "unadjusted. Verdicts are on accuracy, and use Holm-adjusted p-values."
    )
    return Table.from_records("Paired differences", convert_to_records(comparisons), columns, [note])


def _build_rule_table(rules: pd.DataFrame) -> Table:
    columns = [_create_text_column("rule"), _create_percent_column("coverage"), _create_percent_column("accuracy")]
    note = "Percentages of the test speakers' recordings. Thresholds are fitted on the trusted speakers alone."
    return Table.from_records("Rules", convert_to_records(rules), columns, [note])


def _build_silence_table(silence: pd.DataFrame) -> Table:
    columns = [
        _create_text_column("method"),
        _create_count_column("speakers"),
        _create_percent_column("accuracy"),
        _create_percent_column("auc", "AUC"),
        _create_percent_column("stand_in_auc", "with stand-in"),
        _create_text_column("verdict"),
    ]
    note = (
        "Scores (%) on the test speakers' silence alone. An AUC of 50 is chance. 'with stand-in' is the AUC with one "
        f"synthetic sentence mixed in. '{SILENCE_CONTROL_METHOD}' is a classifier that is also trained on silence."
    )
    return Table.from_records("Silence-only control", convert_to_records(silence), columns, [note])


def _build_gain_table(gain: pd.DataFrame) -> Table:
    columns = [
        _create_text_column("method"),
        _create_text_column("labels"),
        *(_create_percent_column(name) for name in ("accuracy", "louder", "quieter", "changed")),
        _create_text_column("verdict"),
    ]
    note = (
        f"Accuracy (%) with the test recordings {GAIN_CHANGE_DB} dB louder and quieter. 'changed' is the percentage "
        "of predictions that differ at either gain."
    )
    return Table.from_records("Changed-gain control", convert_to_records(gain), columns, [note])


def _format_probability(row: _Row) -> str:
    return "" if row["probability"] is None else f"{row['probability']:.2f}"


def _format_reference(row: _Row) -> str:
    """Return what distinguishes a comparison's reference: its labels if the method is the same, or else its method."""
    return row["against_labels"] if row["against_method"] == row["method"] else row["against_method"]


def _create_text_column(name: str) -> _ColumnSpec:
    return Column(name.replace("_", " "), is_text=True), lambda row: row[name]


def _create_count_column(name: str) -> _ColumnSpec:
    return Column(name), lambda row: row[name]


def _create_percent_column(name: str, heading: str = "", sign: str = "") -> _ColumnSpec:
    return Column(heading or name), lambda row: format_points(row[name], sign)


def _create_interval_column(low_name: str, high_name: str, sign: str = "") -> _ColumnSpec:
    return Column("95% CI"), lambda row: format_interval(row[low_name], row[high_name], sign)
