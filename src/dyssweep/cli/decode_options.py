"""The options that `transcribe` and `evaluate` share."""

from pathlib import Path
from typing import Annotated

import typer

from dyssweep.engine.decode_options import VocabularyMode

LanguageOption = Annotated[
    str | None, typer.Option(metavar="CODE", help="The language of the speech. Default: the export's, or else en.")
]
BeamsOption = Annotated[
    int | None, typer.Option(metavar="N", help="The width of the beam search. Default: the export's, or else 1.")
]
VocabularyOption = Annotated[
    Path | None, typer.Option(metavar="FILE", help="One word or phrase on each line. Default: the export's, if any.")
]
NoVocabularyOption = Annotated[bool, typer.Option("--no-vocabulary", help="Ignore the export's vocabulary.")]
VocabularyModeOption = Annotated[
    VocabularyMode | None,
    typer.Option(
        help="bias prefers the entries, words allows only sequences of them, and phrases exactly one. "
        "Default: the export's, or else bias."
    ),
]
DeviceOption = Annotated[
    str, typer.Option(metavar="NAME", help="cpu, cuda or cuda:N. auto uses a GPU if there is one.")
]


def select_vocabulary(path: Path | None, is_disabled: bool) -> Path | tuple[()] | None:
    """Return the API's `vocabulary` argument for the options `--vocabulary` and `--no-vocabulary`."""
    if path and is_disabled:
        raise typer.BadParameter("--vocabulary and --no-vocabulary exclude each other. Remove one.")
    return () if is_disabled else path
