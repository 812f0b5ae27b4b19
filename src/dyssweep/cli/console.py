"""Messages, progress bars and the sweep directory argument, shared by the commands."""

import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dyssweep.common.progress import ProgressCallback

if TYPE_CHECKING:
    from dyssweep.storage.sweep_store import SweepStore

DirectoryArgument = Annotated[
    Path | None, typer.Argument(metavar="DIR", help="A sweep directory. Default: the newest.")
]
_PROGRESS_INTERVAL_SECONDS = 15


def print_message(message: str) -> None:
    """Print `message` to standard error, so that standard output holds only results."""
    with suppress(OSError):  # a closed pipe must not end a sweep
        print(message, file=sys.stderr, flush=True)


@contextmanager
def show_progress() -> Iterator[ProgressCallback]:
    """Yield a callback that displays progress on standard error.

    A terminal gets a bar for the current stage. Any other stream gets a line when one stage follows another, and every
    `_PROGRESS_INTERVAL_SECONDS` within a stage.
    """
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    is_terminal = sys.stderr.isatty()
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    bar = Progress(*columns, console=Console(stderr=True), transient=True, disable=not is_terminal)
    task_id = bar.add_task("Starting", total=None)
    previous_stage: str | None = None
    last_print_time = time.monotonic()

    def update_progress(stage: str, completed: int, total: int) -> None:
        nonlocal previous_stage, last_print_time
        if stage != previous_stage:
            bar.reset(task_id, description=stage)
        bar.update(task_id, completed=completed, total=total)
        follows_other_stage = previous_stage not in (None, stage)
        is_line_due = follows_other_stage or time.monotonic() - last_print_time > _PROGRESS_INTERVAL_SECONDS
        if is_line_due and not is_terminal:
            print_message(f"{stage}: {completed:,} of {total:,}" if total > 1 else stage)
            last_print_time = time.monotonic()
        previous_stage = stage

    with bar:
        yield update_progress


def get_terminal_width() -> int | None:
    """Return the column count of standard output, or None if it is not a terminal."""
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else None


def open_sweep(directory: Path | None) -> "SweepStore":
    """Open the sweep in `directory`. If that is None, open the newest sweep and print its path."""
    from dyssweep.storage.sweep_store import SweepStore

    store = SweepStore.open(directory)
    if directory is None:
        print_message(f"Using the newest sweep, {store.path}")
    return store
