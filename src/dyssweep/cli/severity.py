"""The `severity train`, `severity predict` and `severity evaluate` commands."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Literal

import typer

from dyssweep.cli.console import get_terminal_width, print_message, show_progress
from dyssweep.cli.sweeps import MLFLOW_BEHIND_EXIT_CODE
from dyssweep.corpus.types import CorpusKind, TextType
from dyssweep.errors import use_command_line_flags
from dyssweep.severity import config

app = typer.Typer(
    help="Classify speakers as low or high severity, from a few trusted labels. For research, not diagnosis.",
    no_args_is_help=True,
    rich_markup_mode=None,
)
MethodChoice = StrEnum("MethodChoice", list(config.METHODS))  # type: ignore[misc]
_DEFAULT_METHODS = (config.DEFAULT_METHOD, config.BASELINE_METHOD)

CorpusArgument = Annotated[
    Path, typer.Argument(metavar="CORPUS", help="An unpacked corpus, a Kaldi directory, a manifest, or demo.")
]
LabelsOption = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="A table with the columns speaker and severity. Default: the corpus's ratings."),
]
MethodOption = Annotated[MethodChoice, typer.Option(help="The labelling rules and classifier.")]
LowOption = Annotated[
    list[str] | None, typer.Option(metavar="RATING", help="A rating that means low severity. May be repeated.")
]
HighOption = Annotated[
    list[str] | None, typer.Option(metavar="RATING", help="A rating that means high severity. May be repeated.")
]
WeakWeightOption = Annotated[
    float | None,
    typer.Option(help="Weight of the loss on weak labels, relative to trusted labels. Default: depends on the method."),
]
StepsOption = Annotated[int, typer.Option(help="Number of training steps of the published CNN.")]
ClipsOption = Annotated[int, typer.Option(help="Maximum number of recordings to use from one speaker.")]
EncoderOption = Annotated[str, typer.Option(metavar="MODEL", help="The frozen Whisper model that computes features.")]
LanguageOption = Annotated[str, typer.Option(metavar="CODE", help="Language of the texts.")]
KindOption = Annotated[CorpusKind, typer.Option(help="Format of the corpus. 'auto' detects it from the files.")]
OnlyOption = Annotated[TextType | None, typer.Option(help="Use only single words, or only sentences.")]
MicrophoneOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="The preferred microphone, such as array or M6.")
]


@app.command("train")
def train_model(
    corpus: CorpusArgument,
    to: Annotated[Path, typer.Option("--to", "--out", metavar="DIR", help="A new or empty directory for the model.")],
    labels: LabelsOption = None,
    method: MethodOption = MethodChoice[config.DEFAULT_METHOD],
    low: LowOption = None,
    high: HighOption = None,
    weak_weight: WeakWeightOption = None,
    steps: StepsOption = config.DEFAULT_STEP_COUNT,
    seed: Annotated[int, typer.Option(help="Random seed of the published CNN's training.")] = 0,
    clips: ClipsOption = config.DEFAULT_RECORDINGS_PER_SPEAKER,
    encoder: EncoderOption = config.DEFAULT_ENCODER,
    language: LanguageOption = "en",
    kind: KindOption = "auto",
    only: OnlyOption = None,
    microphone: MicrophoneOption = None,
    format: Annotated[Literal["table", "json"], typer.Option(help="Output format.")] = "table",
) -> None:
    """Train a classifier on the rated speakers, and on the unrated speakers with weak labels from rules."""
    from dyssweep import severity
    from dyssweep.cli.severity_tables import format_card

    with show_progress() as progress:
        card = severity.train(
            corpus,
            to=to,
            labels=labels,
            method=str(method),
            low=low or (),
            high=high or (),
            weak_weight=weak_weight,
            steps=steps,
            seed=seed,
            clips=clips,
            encoder=encoder,
            language=language,
            progress=progress,
            **_build_corpus_settings(kind, only, microphone),
        )
    print(format_card(card, format, get_terminal_width()), flush=True)
    print_message(f"Wrote {to}")


@app.command("predict")
def predict_classes(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A directory that 'severity train' wrote.")],
    corpus: CorpusArgument,
    to: Annotated[
        Path | None,
        typer.Option("--to", "--out", metavar="OUT.csv", help="Write the predictions to this file, for --groups."),
    ] = None,
    keep_rated: Annotated[
        bool, typer.Option("--keep-rated", help="Use a rated speaker's rating instead of a prediction.")
    ] = False,
    labels: LabelsOption = None,
    clips: ClipsOption = config.DEFAULT_RECORDINGS_PER_SPEAKER,
    kind: KindOption = "auto",
    only: OnlyOption = None,
    microphone: MicrophoneOption = None,
    format: Annotated[Literal["table", "json", "csv"], typer.Option(help="Output format.")] = "table",
) -> None:
    """Predict each speaker's class and its probability. It is a grouping for research, and not a diagnosis."""
    from dyssweep import severity
    from dyssweep.cli.severity_tables import format_predictions
    from dyssweep.corpus.writer import write_new_csv
    from dyssweep.report.tables.layout import format_paragraphs
    from dyssweep.severity.prediction import format_table_csv

    with show_progress() as progress:
        predictions = severity.predict(
            model,
            corpus,
            keep_rated=keep_rated,
            labels=labels,
            clips=clips,
            progress=progress,
            **_build_corpus_settings(kind, only, microphone),
        )
    print(format_predictions(predictions, format), flush=True)
    print_message(format_paragraphs(predictions.attrs["notes"]))
    if to:
        output_path = write_new_csv(to, format_table_csv(predictions))
        print_message(f"Wrote {output_path}")


@app.command("evaluate")
def evaluate_methods(
    corpus: CorpusArgument,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Output directory. Default: runs/severity-CORPUS.")
    ] = None,
    labels: LabelsOption = None,
    method: Annotated[
        list[MethodChoice] | None,
        typer.Option(help=f"A method to evaluate. May be repeated. Default: {' and '.join(_DEFAULT_METHODS)}."),
    ] = None,
    trusted: Annotated[
        int, typer.Option(help="Number of speakers whose ratings a trial may use.")
    ] = config.DEFAULT_TRUSTED_COUNT,
    ratio: Annotated[
        list[int] | None,
        typer.Option(
            help="Weakly labelled recordings per trusted recording. May be repeated. "
            f"Default: {', '.join(map(str, config.DEFAULT_RATIOS))}."
        ),
    ] = None,
    seeds: Annotated[
        int, typer.Option(help="Number of repetitions, each with its own folds and trusted speakers.")
    ] = config.DEFAULT_SEED_COUNT,
    folds: Annotated[int, typer.Option(help="Number of folds of rated speakers.")] = config.DEFAULT_FOLD_COUNT,
    low: LowOption = None,
    high: HighOption = None,
    weak_weight: WeakWeightOption = None,
    steps: StepsOption = config.DEFAULT_STEP_COUNT,
    clips: ClipsOption = config.DEFAULT_RECORDINGS_PER_SPEAKER,
    encoder: EncoderOption = config.DEFAULT_ENCODER,
    language: LanguageOption = "en",
    kind: KindOption = "auto",
    only: OnlyOption = None,
    microphone: MicrophoneOption = None,
    workers: Annotated[int | None, typer.Option(help="Number of concurrent trials. Default: one per core.")] = None,
    tracking_uri: Annotated[
        str | None, typer.Option(metavar="URL", help="MLflow tracking server. Default: DIR/mlflow.db.")
    ] = None,
    format: Annotated[
        Literal["table", "json", "csv", "markdown", "latex"], typer.Option(help="Output format.")
    ] = "table",
) -> None:
    """Compare training with and without weak labels on unseen speakers, with silence and gain controls."""
    from dyssweep import severity
    from dyssweep.cli.severity_tables import format_evaluation
    from dyssweep.report.tables.layout import format_paragraphs

    with use_command_line_flags({"ratios": "--ratio"}), show_progress() as progress:
        evaluation = severity.evaluate(
            corpus,
            out=out,
            labels=labels,
            methods=map(str, method or _DEFAULT_METHODS),
            trusted=trusted,
            ratios=ratio or config.DEFAULT_RATIOS,
            seeds=seeds,
            folds=folds,
            low=low or (),
            high=high or (),
            weak_weight=weak_weight,
            steps=steps,
            clips=clips,
            encoder=encoder,
            language=language,
            workers=workers,
            tracking_uri=tracking_uri,
            progress=progress,
            **_build_corpus_settings(kind, only, microphone),
        )
    print(format_evaluation(evaluation, format, get_terminal_width()), flush=True)
    if format == "csv":
        print_message(format_paragraphs([*evaluation.summary, *evaluation.notes]))
    print_message(f"Results are in {evaluation.folder}. 'dyssweep ui {evaluation.folder}' shows each trial.")
    if evaluation.mlflow_behind:
        print_message(
            f"MLflow is not up to date: {evaluation.mlflow_behind}. No result is lost. "
            "Run the same command again to synchronise it."
        )
        raise typer.Exit(MLFLOW_BEHIND_EXIT_CODE)


def _build_corpus_settings(kind: CorpusKind, only: TextType | None, microphone: str | None) -> dict[str, str]:
    """Return the keys of a `corpus` section for the options that are set."""
    options = {"kind": kind, "only": only, "microphone": microphone}
    return {name: value for name, value in options.items() if value}
