"""The `errors` and `prompts` commands: what a recogniser gets wrong, and what to record next."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, get_args

import typer

from dyssweep.analysis.options import DEFAULT_OPTIONS
from dyssweep.analysis.phonemes import ErrorTableName, Unit
from dyssweep.cli.console import get_terminal_width, open_sweep, print_message
from dyssweep.errors import use_command_line_flags
from dyssweep.report import OutputFormat

if TYPE_CHECKING:
    from dyssweep.report.prompt_selection import PromptSelection

ErrorTableChoice = StrEnum("ErrorTableChoice", get_args(ErrorTableName))  # type: ignore[misc]

_SourceArgument = Annotated[
    Path | None,
    typer.Argument(metavar="DIR | RESULTS", help="A sweep directory (default: the newest), or a results table."),
]
_ArmOption = Annotated[
    list[str] | None, typer.Option(metavar="NAME", help="An arm to analyse. Repeatable. Default: all.")
]
_LanguageOption = Annotated[
    str | None,
    typer.Option(metavar="CODE", help="The language of the texts. Default: the sweep's, or English if they are."),
]


def print_errors(
    source: _SourceArgument = None,
    speaker: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A speaker to analyse. Repeatable. Default: all.")
    ] = None,
    arm: _ArmOption = None,
    format: Annotated[OutputFormat, typer.Option(help="The output format.")] = "table",
    show: Annotated[
        list[ErrorTableChoice] | None,
        typer.Option(
            metavar="TABLE",
            help="A table to print: patterns, words, or counts for every phoneme and position. Repeatable. Default: "
            "all for json, patterns for csv, and otherwise patterns and words.",
        ),
    ] = None,
    language: _LanguageOption = None,
    unit: Annotated[
        Unit | None, typer.Option(help="What to count. Default: phonemes for English, and otherwise characters.")
    ] = None,
    apart: Annotated[
        str | None,
        typer.Option(
            metavar="COLUMN",
            help="Analyse each value of this column separately, or 'none'. Default: single words and sentences.",
        ),
    ] = None,
    alpha: Annotated[
        float, typer.Option(metavar="RATE", help="The false discovery rate of each arm's patterns.", max=0.5)
    ] = DEFAULT_OPTIONS["alpha"],
) -> None:
    """Print the phonemes that each speaker and arm systematically substitutes, deletes or inserts."""
    from dyssweep.report.error_analysis import analyze_errors
    from dyssweep.report.tables.phonemes import render_error_tables

    source = source or open_sweep(None).path
    analysis = analyze_errors(
        source, speakers=speaker, arms=arm, language=language, unit=unit, apart=apart, alpha=alpha
    )
    print(render_error_tables(analysis, format, [name.value for name in show or ()], get_terminal_width()))  # type: ignore[misc]
    _print_paragraphs(analysis.caveats)


def write_prompts(
    speaker: Annotated[str, typer.Option(metavar="NAME", help="The speaker who will record the sentences.")],
    count: Annotated[int, typer.Option(metavar="N", help="The number of sentences.")],
    source: _SourceArgument = None,
    sentences: Annotated[
        Path | None,
        typer.Option(
            "--from",
            metavar="TEXT_FILE",
            help="Candidate sentences, one on each line. Default: built-in everyday English sentences.",
        ),
    ] = None,
    to: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The manifest to write. Default: prompts-SPEAKER.csv.")
    ] = None,
    arm: _ArmOption = None,
    language: _LanguageOption = None,
) -> None:
    """Write a manifest of sentences to record, which cover a speaker's failing and missing phonemes."""
    from dyssweep.report.prompt_selection import sanitize_file_name, select_prompts

    source = source or open_sweep(None).path
    to = to or Path(f"prompts-{sanitize_file_name(speaker)}.csv")
    with use_command_line_flags({"sentences": "--from"}):
        selection = select_prompts(
            source, speaker=speaker, count=count, sentences=sentences, arms=arm, language=language, to=to
        )
    print(to)
    next_step = "Record each text to its 'audio' path, relative to the manifest. Then train on it as extra_audio."
    _print_paragraphs([*_describe_coverage(selection), *selection.caveats, next_step])


def _describe_coverage(selection: "PromptSelection") -> list[str]:
    from dyssweep.common.formatting import format_items
    from dyssweep.report.tables.phonemes import format_cell

    coverage, unit = selection.coverage, selection.unit
    failing = coverage[coverage["reason"] == "failing"].sort_values("count", ascending=False, kind="stable")
    cells = [
        f"{format_cell(row['symbol'], row['position'], unit)} {row['count']}" for row in failing.to_dict("records")
    ]
    lines = [
        f"Occurrences of failing {unit}s: {format_items(cells)}."
        if cells
        else f"No {unit} fails significantly, so the sentences favour those with the highest error rates."
    ]
    missing_counts = coverage.loc[coverage["reason"] == "missing", "count"]
    if len(missing_counts):
        lines.append(
            f"The sentences cover {(missing_counts > 0).sum()} of the {len(missing_counts)} pairs of {unit} and "
            "position that the speaker has recorded at most once."
        )
    return lines


def _print_paragraphs(paragraphs: list[str]) -> None:
    from dyssweep.report.tables.layout import format_paragraphs

    if paragraphs:
        sys.stdout.flush()  # these go to standard error, and must follow the results
        print_message(format_paragraphs(paragraphs))
