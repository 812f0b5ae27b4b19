"""Rendering a report's tables in each output format of `dyssweep significance`."""

import json
from collections.abc import Sequence
from typing import assert_never

from dyssweep.analysis.options import TABLE_NAMES
from dyssweep.common.tables import format_csv
from dyssweep.errors import AnalysisError, ConfigError, format_parameter
from dyssweep.report import OutputFormat
from dyssweep.report.data import ReportData, ReportRow
from dyssweep.report.tables.builders import build_table
from dyssweep.report.tables.layout import add_title, format_paragraphs, render_latex, render_markdown, render_plain
from dyssweep.report.tables.opening import build_opening_tables
from dyssweep.report.text.advice import append_launch_command, serialize_recommendation
from dyssweep.report.text.summary import build_summary


def render_tables(
    data: ReportData, output_format: OutputFormat, table_names: Sequence[str] = (), width: int | None = None
) -> str:
    """Render result tables as text.

    Args:
        data: The analysis to render.
        output_format: The format. `table` is plain text for a terminal.
        table_names: Names from `TABLE_NAMES`. If it is empty, `table` and `json` contain every table and the summary,
            and the other formats contain the comparisons.
        width: The terminal's width in characters, or None for no limit.

    Raises:
        AnalysisError: If one of `table_names` is not available for these results.
        ConfigError: If more than one table is requested as CSV.
    """
    _validate_table_names(data, table_names)
    is_full_report = not table_names and output_format in ("table", "json")
    if not table_names:
        table_names = TABLE_NAMES if is_full_report else ["comparisons"]

    match output_format:
        case "table":
            return _render_terminal_tables(data, table_names, width, include_summary=is_full_report)
        case "json":
            return _render_json(data, table_names, include_summary=is_full_report)
        case "csv":
            if len(table_names) > 1:
                raise ConfigError(f"CSV output holds one table. Pass {format_parameter('show')} once.")
            return _render_csv(getattr(data, table_names[0]))
        case "markdown":
            return "\n\n".join(render_markdown(build_table(data, name)) for name in table_names)
        case "latex":
            return "\n\n".join(render_latex(build_table(data, name)) for name in table_names)
        case _:
            assert_never(output_format)


def render_launch_summary(data: ReportData, width: int | None = None) -> str:
    """Render the opening tables, the comparisons and the summary, which end a launch."""
    if not data.comparisons:
        return render_summary(data, width)
    return _render_terminal_tables(data, ["comparisons"], width, include_summary=True)


def render_summary(data: ReportData, width: int | None = None) -> str:
    """Render the summary as titled plain text, wrapped at `width` characters unless that is None."""
    return append_launch_command(add_title("Summary", format_paragraphs(build_summary(data), width)), data)


def _validate_table_names(data: ReportData, table_names: Sequence[str]) -> None:
    if "interactions" in table_names and not data.interactions:
        raise AnalysisError(
            f"Interaction tests need at least two speaker groups. Define them with {format_parameter('groups')}."
        )
    if "advice" in table_names and data.uses_percentile_bootstrap:
        raise AnalysisError(
            f"Power analysis is not available for the percentile bootstrap. Omit {format_parameter('method')}."
        )
    if "searches" in table_names and not data.searches:
        raise AnalysisError(
            "These results have no hyperparameter search. Pass the directory of a sweep in which an arm has ranges."
        )
    if "curves" in table_names and not data.curves:
        raise AnalysisError(
            "These results have no learning curve. Pass the directory of a sweep that varies split.enrolment."
        )


def _render_terminal_tables(
    data: ReportData, table_names: Sequence[str], width: int | None, *, include_summary: bool
) -> str:
    """Render `table_names`, after any opening tables if `include_summary` is set. If first, a table is untitled."""
    blocks = _render_opening_tables(data, width) if include_summary else []
    for name in table_names:
        table = build_table(data, name)
        if not blocks:
            blocks.append(render_plain(table, width))
        elif table.rows or table.notes:
            blocks.append(add_title(table.title, render_plain(table, width)))
    if include_summary:
        blocks.append(render_summary(data, width))
    elif "advice" in table_names:
        blocks[-1] = append_launch_command(blocks[-1], data)
    return "\n\n".join(blocks)


def _render_opening_tables(data: ReportData, width: int | None) -> list[str]:
    """Render the effect of adaptation as a table, and the arms as sentences, which wrap."""
    adaptation, arms = build_opening_tables(data).values()
    blocks = []
    if adaptation.rows:
        blocks.append(add_title(adaptation.title, render_plain(adaptation, width)))
    if arms.rows:
        sentences = [f"'{arm}' {description}." for arm, description in arms.rows]
        blocks.append(add_title(arms.title, format_paragraphs([*sentences, *arms.notes], width)))
    return blocks


def _render_json(data: ReportData, table_names: Sequence[str], *, include_summary: bool) -> str:
    document: dict[str, object] = {"baseline": data.baseline, **data.options, "caveats": data.caveats}
    if include_summary:
        document["summary"] = build_summary(data)
    for name in table_names:
        document[name] = getattr(data, name)
    if "advice" in table_names:
        document["recommendation"] = serialize_recommendation(data)
    return json.dumps(document, indent=2)


def _render_csv(rows: Sequence[ReportRow]) -> str:
    columns = list(rows[0]) if rows else []
    cells = ([_encode_csv_cell(value) for value in row.values()] for row in rows)
    return format_csv(columns, cells).removesuffix("\n")


def _encode_csv_cell(value: object) -> object:
    """Return a list or a dict as JSON, and any other value unchanged."""
    return json.dumps(value) if isinstance(value, list | dict) else value
