"""The `significance` and `report` commands, which analyse stored results."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dyssweep.analysis.options import (
    DEFAULT_DIFFERENCE,
    DEFAULT_OPTIONS,
    DEFAULT_TARGET_RATE,
    TABLE_NAMES,
    AnalysisOptions,
)
from dyssweep.cli import analysis_options as options
from dyssweep.cli.console import get_terminal_width, print_message
from dyssweep.errors import AnalysisError
from dyssweep.report import OutputFormat

if TYPE_CHECKING:
    from dyssweep.report.data import ReportData

TableName = StrEnum("TableName", TABLE_NAMES)  # type: ignore[misc]


def print_significance(
    sources: options.SourcesArgument = None,
    format: Annotated[OutputFormat, typer.Option(help="The output format.")] = "table",
    show: Annotated[
        list[TableName] | None,
        typer.Option(
            metavar="TABLE",
            help=f"A table to print: {', '.join(TABLE_NAMES)}. Repeatable. Default: every table for the formats "
            "table and json, and otherwise comparisons.",
        ),
    ] = None,
    baseline: options.BaselineOption = None,
    reference: options.ReferenceOption = None,
    utt2spk: options.Utt2spkOption = None,
    metric: options.MetricOption = DEFAULT_OPTIONS["metric"],
    language: options.LanguageOption = None,
    method: options.MethodOption = DEFAULT_OPTIONS["method"],
    cap: options.CapOption = False,
    sap: options.SapOption = False,
    exact_text: options.ExactTextOption = False,
    apart: options.ApartOption = None,
    groups: options.GroupsOption = None,
    target: options.TargetOption = DEFAULT_TARGET_RATE,
    settle: options.SettleOption = DEFAULT_DIFFERENCE,
    alpha: options.AlphaOption = DEFAULT_OPTIONS["alpha"],
) -> None:
    """Print each speaker's WER difference from the baseline, with its confidence interval and verdict."""
    from dyssweep.report.data import ReportData
    from dyssweep.report.tables.formats import render_tables

    source = options.load_source(sources, reference, utt2spk)
    analysis_options = AnalysisOptions(
        alpha=alpha,
        metric=metric,
        method=method,
        cap=cap,
        sap=sap,
        normalize=not exact_text,
        apart=apart,
        language=language,
    )
    speaker_groups = options.resolve_groups(groups, source)
    data = ReportData(source, baseline, groups=speaker_groups, target=target, settle=settle, **analysis_options)

    table_names = [str(name) for name in show or ()]
    if not _has_results_for_tables(data, set(table_names or TABLE_NAMES)):
        _print_caveats(data)
        hint = "Launch the sweep to run its trials." if source.manifest else "Add a second arm, or use --show rates."
        raise AnalysisError(f"{source.path or 'The table'} has nothing to compare yet. {hint}")
    print(render_tables(data, format, table_names, get_terminal_width()))
    _print_caveats(data)


def write_html_report(
    sources: options.SourcesArgument = None,
    to: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The output file. Default: report.html in the sweep directory.")
    ] = None,
    audio: Annotated[bool, typer.Option("--audio", help="Embed the recordings in the report.")] = False,
    manifest: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The corpus manifest to read audio from. Default: the sweep's corpus."),
    ] = None,
    baseline: options.BaselineOption = None,
    reference: options.ReferenceOption = None,
    utt2spk: options.Utt2spkOption = None,
    metric: options.MetricOption = DEFAULT_OPTIONS["metric"],
    language: options.LanguageOption = None,
    method: options.MethodOption = DEFAULT_OPTIONS["method"],
    cap: options.CapOption = False,
    sap: options.SapOption = False,
    exact_text: options.ExactTextOption = False,
    apart: options.ApartOption = None,
    groups: options.GroupsOption = None,
    target: options.TargetOption = DEFAULT_TARGET_RATE,
    settle: options.SettleOption = DEFAULT_DIFFERENCE,
    alpha: options.AlphaOption = DEFAULT_OPTIONS["alpha"],
) -> None:
    """Write the result tables, charts and aligned transcripts as one self-contained HTML file."""
    from dyssweep.report.data import ReportData
    from dyssweep.report.html.page import write_report_page
    from dyssweep.report.html.paths import remove_arm_directories

    source = options.load_source(sources, reference, utt2spk)
    analysis_options = AnalysisOptions(
        alpha=alpha,
        metric=metric,
        method=method,
        cap=cap,
        sap=sap,
        normalize=not exact_text,
        apart=apart,
        language=language,
    )
    speaker_groups = options.resolve_groups(groups, source)
    source, baseline = remove_arm_directories(source, baseline)
    data = ReportData(source, baseline, groups=speaker_groups, target=target, settle=settle, **analysis_options)

    print(write_report_page(data, to, audio=audio, corpus_manifest=manifest))
    if audio:
        print_message("This file contains the speakers' recordings. Share it only as their consent allows.")


def print_launch_summary(data: "ReportData") -> None:
    """Print the tables, the summary and the caveats that end a launch."""
    from dyssweep.report.tables.formats import render_launch_summary

    print(render_launch_summary(data, get_terminal_width()))
    _print_caveats(data)


def _has_results_for_tables(data: "ReportData", table_names: set[str]) -> bool:
    """Return whether the tables have data. `searches` needs no results, and `rates` and `curves` need only one arm."""
    if table_names <= {"searches"}:
        return True
    if table_names <= {"searches", "rates", "curves"}:
        return bool(data.rates)
    return bool(data.comparisons)


def _print_caveats(data: "ReportData") -> None:
    from dyssweep.report.tables.layout import format_paragraphs

    if data.caveats:
        sys.stdout.flush()  # the caveats go to standard error, and must follow the tables
        print_message(format_paragraphs(data.caveats))
