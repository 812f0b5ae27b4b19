"""The `evaluate` command, which scores a model without a sweep."""

import json
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from dyssweep.cli import decode_options as options
from dyssweep.cli.console import get_terminal_width, print_message, show_progress
from dyssweep.corpus.types import CorpusKind, TextType

if TYPE_CHECKING:
    from dyssweep.exporting.evaluation import ModelEvaluation


def evaluate_model(
    model: Annotated[
        str, typer.Argument(metavar="MODEL", help="A name on the Hugging Face hub, a model directory or an export.")
    ],
    corpus: Annotated[
        Path, typer.Argument(metavar="CORPUS", help="An unpacked corpus, a Kaldi data directory or a manifest.")
    ],
    kind: Annotated[CorpusKind, typer.Option(help="The corpus layout. auto detects it from the files.")] = "auto",
    speaker: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Score only this speaker. May be repeated.")
    ] = None,
    only: Annotated[TextType | None, typer.Option(help="Use only single words, or only sentences.")] = None,
    microphone: Annotated[
        str | None, typer.Option(metavar="NAME", help="The preferred microphone, such as array or M6.")
    ] = None,
    speaker_name: Annotated[
        str | None, typer.Option(metavar="NAME", help="The speaker of any row that names none.")
    ] = None,
    language: options.LanguageOption = None,
    beams: options.BeamsOption = None,
    vocabulary: options.VocabularyOption = None,
    no_vocabulary: options.NoVocabularyOption = False,
    vocabulary_mode: options.VocabularyModeOption = None,
    normalizer: Annotated[Literal["words", "whisper"], typer.Option(help="The text normalisation.")] = "words",
    device: options.DeviceOption = "auto",
    to: Annotated[
        Path | None,
        typer.Option(metavar="OUT.csv", help="Write a row for each recording. Another model adds its rows as an arm."),
    ] = None,
    arm: Annotated[
        str | None, typer.Option(metavar="NAME", help="The arm in OUT.csv. Default: the last part of MODEL.")
    ] = None,
    format: Annotated[Literal["table", "json", "csv"], typer.Option(help="The output format.")] = "table",
) -> None:
    """Print a model's WER for each speaker of a corpus, with no training."""
    from dyssweep.exporting.evaluation import evaluate
    from dyssweep.report.tables.layout import format_paragraphs

    settings = {"kind": kind, "only": only, "microphone": microphone, "speaker": speaker_name}
    with show_progress() as progress:
        evaluation = evaluate(
            model,
            corpus,
            speakers=speaker,
            language=language,
            beams=beams,
            vocabulary=options.select_vocabulary(vocabulary, no_vocabulary),
            vocabulary_mode=vocabulary_mode,
            normalizer=normalizer,
            device=device,
            arm=arm,
            to=to,
            progress=progress,
            **{name: value for name, value in settings.items() if value is not None},
        )
    print(_render_evaluation(evaluation, format), flush=True)
    if evaluation.caveats:
        print_message(format_paragraphs(evaluation.caveats))
    if to:
        print_message(f"Wrote the arm '{evaluation.arm}' to {to}")


def _render_evaluation(evaluation: "ModelEvaluation", output_format: str) -> str:
    from dyssweep.common.tables import format_csv
    from dyssweep.report.tables.layout import Column, ColumnSpec, Table, render_plain
    from dyssweep.report.text.numbers import format_interval, format_points

    rates = evaluation.rates.replace([float("inf"), float("nan")], None).to_dict("records")
    if output_format == "json":
        return json.dumps({"arm": evaluation.arm, "rates": rates, "caveats": evaluation.caveats}, indent=2)
    if output_format == "csv":
        return format_csv(list(evaluation.rates.columns), (row.values() for row in rates)).rstrip()
    columns: list[ColumnSpec] = [
        (Column("speaker", is_text=True), lambda row: row["speaker"] or "(all)"),
        (Column("part", is_text=True), itemgetter("part")),
        (Column("WER"), lambda row: format_points(row["wer"])),
        (Column("95% CI"), lambda row: format_interval(row["ci_low"], row["ci_high"])),
        *((Column(name, is_essential=False), itemgetter(name)) for name in ("recordings", "prompts", "words", "loops")),
    ]
    notes = [f"WER of {evaluation.arm}, in percent. Each interval is for new prompts from the same speakers."]
    speaker_rates = [row["wer"] for row in rates if row["speaker"] and row["part"] == "all" and row["wer"] is not None]
    if len(speaker_rates) > 1:
        mean_rate = format_points(sum(speaker_rates) / len(speaker_rates))
        notes.append(f"(all) counts every word equally. The unweighted mean over speakers is {mean_rate}.")
    return render_plain(Table.from_records("", rates, columns, notes), get_terminal_width())
