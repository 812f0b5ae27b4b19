"""The `init` command."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from dyssweep.cli.console import print_message
from dyssweep.common.formatting import format_items


def init_project(
    directory: Annotated[
        Path,
        typer.Argument(
            metavar="DIR", help="The project directory. Default: the working directory.", show_default=False
        ),
    ] = Path(),
    corpus: Annotated[
        Path | None, typer.Option(metavar="PATH", help="Your corpus. Default: the synthetic demo corpus.")
    ] = None,
) -> None:
    """Write a starter sweep file, example sweeps and cluster files. No file is overwritten."""
    from dyssweep.scaffold.project import STARTER_SWEEP_FILE, init

    result = init(directory, corpus=corpus)
    for path in result.written:
        print(path, flush=True)
    if result.kept:
        print_message(
            f"These files differ from their templates, and were not overwritten: {format_items(result.kept)}. "
            "To regenerate one, delete it and run this command again."
        )
    elif not result.written:
        print_message("All starter files already exist.")

    print_message("\nNext:")
    if directory != Path():
        print_message(f"  cd {shlex.quote(str(directory))}")
    print_message("  dyssweep launch sweeps/demo.yaml        # a few minutes, on synthetic speech")
    print_message(f"  dyssweep launch {STARTER_SWEEP_FILE} --dry-run    # your sweep: edit it, then omit --dry-run")
