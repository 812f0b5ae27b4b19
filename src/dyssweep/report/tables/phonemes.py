"""The tables of the error analysis, and their rendering in each output format of `dyssweep errors`."""

import json
from collections.abc import Sequence
from operator import itemgetter

from dyssweep.analysis.phonemes import ErrorTableName, Unit
from dyssweep.analysis.phonemes.alignment import DELETION, INSERTION, SUBSTITUTION, WORD_OUTCOMES
from dyssweep.analysis.phonemes.lexicon import IPA_BY_PHONEME, SYMBOL_CLASSES
from dyssweep.analysis.phonemes.patterns import ANY_POSITION
from dyssweep.analysis.phonemes.transcripts import ErrorAnalysis
from dyssweep.common.formatting import format_count
from dyssweep.common.tables import format_csv
from dyssweep.errors import ConfigError, format_parameter
from dyssweep.report import OutputFormat
from dyssweep.report.data import ReportData, ReportRow, get_subject_label
from dyssweep.report.error_analysis import analyze_report_errors
from dyssweep.report.tables.layout import (
    Column,
    ColumnSpec,
    Table,
    add_title,
    render_latex,
    render_markdown,
    render_plain,
)
from dyssweep.report.text.numbers import NOT_AVAILABLE, format_interval, format_p_value, format_points

_KEY_COLUMNS: list[ColumnSpec] = [
    (Column("speaker", is_text=True), get_subject_label),
    (Column("arm", is_text=True), itemgetter("arm")),
]
_OUTCOME_HEADINGS = {"homophones": "homophone", "near_misses": "near miss"}
_PARTICIPLES = {SUBSTITUTION: "substituted", DELETION: "deleted", INSERTION: "inserted"}
_MAX_PATTERNS_PER_ARM = 5


def build_error_tables(data: ReportData) -> list[Table]:
    """Return a report's tables of patterns and of word outcomes, or none if its results have no texts."""
    analysis = analyze_report_errors(data)
    return [] if analysis is None else [build_error_table(analysis, name) for name in ("patterns", "words")]


def build_error_table(
    analysis: ErrorAnalysis, name: ErrorTableName, *, is_abridged: bool = False, uses_ipa: bool = True
) -> Table:
    """Format one table of `analysis`.

    Args:
        analysis: The error analysis.
        name: The table.
        is_abridged: Whether each speaker and arm is limited to their most significant patterns.
        uses_ipa: Whether phonemes are written in the IPA, instead of in ARPAbet.
    """
    if name == "words":
        return _build_words_table(analysis)
    rows = _list_rows(analysis, name)
    notes = [_describe_rates(analysis) if rows else f"No {analysis.unit} fails significantly more often than others."]
    if name == "patterns":
        notes.append(_describe_patterns(analysis))
        is_shown = analysis.patterns.groupby(["speaker", "part", "arm"]).cumcount() < _MAX_PATTERNS_PER_ARM
        if is_abridged and not is_shown.all():
            rows = [row for row, is_row_shown in zip(rows, is_shown, strict=True) if is_row_shown]
            notes.append(f"{(~is_shown).sum()} weaker patterns are omitted: use {format_parameter('show')} patterns.")
    columns: list[ColumnSpec] = [
        *_KEY_COLUMNS,
        (Column("error", is_text=True), lambda row: _format_error(row, analysis.unit, uses_ipa)),
        (Column("count"), lambda row: f"{row['count']}/{row['total']}"),
        (Column("rate"), lambda row: format_points(row["rate"])),
        (Column(f"{100 * (1 - analysis.alpha):g}% CI"), lambda row: format_interval(row["ci_low"], row["ci_high"])),
        (Column("expected", is_essential=False), lambda row: format_points(row["expected_rate"])),
        (Column("p adj.", is_essential=False), _format_adjusted_p_value),
        (Column("examples", is_text=True), itemgetter("examples")),
    ]
    title = "Systematic errors" if name == "patterns" else f"Errors by {analysis.unit} and position"
    return Table.from_records(title, rows, columns, notes)


def render_error_tables(
    analysis: ErrorAnalysis, output_format: OutputFormat, names: Sequence[ErrorTableName] = (), width: int | None = None
) -> str:
    """Render tables of `analysis` as text.

    Args:
        analysis: The error analysis.
        output_format: The format. `table` is plain text for a terminal.
        names: The tables. Default: all for JSON, the patterns for CSV, and otherwise the patterns and words.
        width: The terminal's width in characters, or None for no limit.

    Raises:
        ConfigError: If more than one table is requested as CSV.
    """
    if output_format == "json":
        document = {name: _list_rows(analysis, name) for name in names or ("patterns", "words", "counts")}
        settings = {"unit": analysis.unit, "alpha": analysis.alpha, "caveats": analysis.caveats}
        return json.dumps({**settings, **document}, indent=2)
    if output_format == "csv":
        name, *other_names = names or ["patterns"]
        if other_names:
            raise ConfigError(f"CSV output holds one table. Pass {format_parameter('show')} once.")
        rows = (row.values() for row in _list_rows(analysis, name))
        return format_csv(list(getattr(analysis, name)), rows).removesuffix("\n")

    is_abridged = output_format == "table" and not names
    tables = [
        build_error_table(analysis, name, is_abridged=is_abridged, uses_ipa=output_format != "latex")
        for name in names or ("patterns", "words")
    ]
    if output_format == "table":
        return "\n\n".join(add_title(table.title, render_plain(table, width)) for table in tables)
    return "\n\n".join(map(render_latex if output_format == "latex" else render_markdown, tables))


def format_cell(symbol: str, position: str, unit: Unit, uses_ipa: bool = True) -> str:
    """Describe a symbol at a position, as in `initial /h/`, `final consonant` or `'ß'`."""
    if unit == "character" and symbol not in SYMBOL_CLASSES:
        symbol = f"'{symbol}'"
    elif uses_ipa and symbol in IPA_BY_PHONEME:
        symbol = f"/{IPA_BY_PHONEME[symbol]}/"
    return symbol if position == ANY_POSITION else f"{position} {symbol}"


def _format_error(row: ReportRow, unit: Unit, uses_ipa: bool) -> str:
    cell = format_cell(row["symbol"], row["position"], unit, uses_ipa)
    if row["replacement"]:
        return f"{cell} as {format_cell(row['replacement'], ANY_POSITION, unit, uses_ipa)}"
    return f"{cell} {_PARTICIPLES[row['error']]}"


def _format_adjusted_p_value(row: ReportRow) -> str:
    return NOT_AVAILABLE if row["p_adjusted"] is None else format_p_value(row["p_adjusted"])


def _describe_rates(analysis: ErrorAnalysis) -> str:
    return (
        f"Rates are percentages of a {analysis.unit}'s occurrences, or of words for an insertion. Only near misses "
        f"count as errors, so rates understate failure. 'expected' is the rate for comparable {analysis.unit}s."
    )


def _describe_patterns(analysis: ErrorAnalysis) -> str:
    return (
        f"The false discovery rate is {100 * analysis.alpha:g}% for each speaker and arm. The largest test set has "
        f"{format_count(analysis.words['prompts'].max(), 'prompt')}; with under a few hundred, only strong patterns "
        f"are detected. 'dyssweep errors --show counts' lists every {analysis.unit}."
    )


def _build_words_table(analysis: ErrorAnalysis) -> Table:
    columns: list[ColumnSpec] = [*_KEY_COLUMNS, (Column("words"), itemgetter("words"))]
    for outcome in (*WORD_OUTCOMES, "loops"):
        is_essential = outcome not in ("inserted", "unknown", "loops")
        columns.append(
            (Column(_OUTCOME_HEADINGS.get(outcome, outcome), is_essential=is_essential), itemgetter(outcome))
        )
    notes = [
        f"Counts are summed over seeds. A near miss keeps at least half of a word's {analysis.unit}s. 'unknown' is a "
        "substitution with a word outside the dictionary. 'loops' counts the transcripts excluded as decoder loops."
    ]
    return Table.from_records("Words by outcome", _list_rows(analysis, "words"), columns, notes)


def _list_rows(analysis: ErrorAnalysis, name: ErrorTableName) -> list[ReportRow]:
    table = getattr(analysis, name)
    return table.astype(object).where(table.notna(), None).to_dict("records")
