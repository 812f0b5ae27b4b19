"""The `export` command."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from dyssweep.cli.console import DirectoryArgument, open_sweep


def export_adapter(
    speaker: Annotated[str, typer.Option(help="The speaker whose adapter to export.")],
    arm: Annotated[str, typer.Option(help="The arm that trained the adapter.")],
    to: Annotated[Path, typer.Option(metavar="OUTPUT", help="A new or empty directory.")],
    directory: DirectoryArgument = None,
    seed: Annotated[int | None, typer.Option(help="The trial's seed. Required if the arm has several.")] = None,
    fold: Annotated[int | None, typer.Option(help="The trial's fold. Required only under cross-validation.")] = None,
    retrain: Annotated[
        bool, typer.Option("--retrain", help="Retrain the arm's recipe on all of the speaker's recordings.")
    ] = False,
    merge: Annotated[
        bool, typer.Option("--merge", help="Merge the adapter into the base model, so that loading it needs no peft.")
    ] = False,
    format: Annotated[
        Literal["transformers", "ctranslate2"],
        typer.Option(help="'ctranslate2' merges a Whisper adapter, and converts the model for faster-whisper."),
    ] = "transformers",
    int8: Annotated[bool, typer.Option("--int8", help="Quantise the converted model's weights to 8 bits.")] = False,
) -> None:
    """Write an adapter as a standard PEFT directory, or as a complete model, with a model card."""
    from dyssweep import api
    from dyssweep.cli.progress import open_terminal_watcher

    store = open_sweep(directory)
    with open_terminal_watcher() as watcher:
        api.export(
            store.path,
            speaker=speaker,
            arm=arm,
            to=to,
            seed=seed,
            fold=fold,
            retrain=retrain,
            merge=merge,
            format=format,
            int8=int8,
            watcher=watcher,
        )
    print(to)
