"""The command line. Each command imports its dependencies when it runs, so that `--help` is quick."""

import os
import signal
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from dyssweep.cli import (
    alignment,
    analysis,
    corpus,
    evaluation,
    exporting,
    phonemes,
    scaffold,
    severity,
    sweeps,
    transcription,
)
from dyssweep.errors import DyssweepError, use_command_line_flags

_QUIET_LIBRARY_ENVIRONMENT = {
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_VERBOSITY": "error",
    "TRANSFORMERS_VERBOSITY": "error",
}
_FLAGS_BY_PARAMETER = {"overrides": "--set", "speakers": "--speaker"}
"""The flags that are not derived from the name of their parameter in the Python API."""
_COMMANDS: dict[str, Callable[..., None]] = {
    "init": scaffold.init_project,
    "corpus": corpus.summarize_corpus,
    "augment": corpus.augment_recording,
    "evaluate": evaluation.evaluate_model,
    "launch": sweeps.launch_sweep,
    "status": sweeps.show_status,
    "stop": sweeps.stop_sweep,
    "pull": sweeps.pull_results,
    "significance": analysis.print_significance,
    "errors": phonemes.print_errors,
    "prompts": phonemes.write_prompts,
    "report": analysis.write_html_report,
    "ui": sweeps.serve_ui,
    "export": exporting.export_adapter,
    "transcribe": transcription.transcribe_files,
    "align": alignment.align,
}

app = typer.Typer(
    help="Fine-tune an adapter for each speaker, and test which recipe significantly lowers their word error rate.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for name, command in _COMMANDS.items():
    app.command(name)(command)
app.add_typer(severity.app, name="severity")


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(f"dyssweep {version('dyssweep')}")
        raise typer.Exit


@app.callback()
def _apply_global_options(
    context: typer.Context,
    _version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    context.with_resource(use_command_line_flags(_FLAGS_BY_PARAMETER))


def main() -> None:
    """Run the command in `sys.argv`. An error that the user can fix is printed without a traceback."""
    for variable, value in _QUIET_LIBRARY_ENVIRONMENT.items():
        os.environ.setdefault(variable, value)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    signal.signal(signal.SIGTERM, lambda signal_number, _: sys.exit(128 + signal_number))
    try:
        app()
    except DyssweepError as error:
        sys.exit(f"Error: {error}")
    except ModuleNotFoundError as error:
        from dyssweep.runtime.platform_support import describe_missing_package

        if not (message := describe_missing_package(error.name)):
            raise
        sys.exit(f"Error: {message}")
    except OSError as error:
        location = f"{error.filename}: " if error.filename else ""
        sys.exit(f"Error: {location}{error.strerror or error}. Fix that and run the command again; no result is lost.")
