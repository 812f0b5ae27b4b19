"""The `align` command."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from dyssweep.alignment.feature_spec import FeatureKind
from dyssweep.cli.console import get_terminal_width, open_sweep, print_message, show_progress
from dyssweep.errors import ConfigError, format_parameter, use_command_line_flags

_CORPUS_FLAGS = {"controls": "--control", "speakers": "--speaker"}  # by `align_corpus` parameter


def align(
    reference: Annotated[
        Path | None,
        typer.Argument(
            metavar="[REFERENCE]",
            help="The reference recording. With no SAMPLE, a corpus or a sweep directory. Default: the newest sweep.",
        ),
    ] = None,
    sample: Annotated[Path | None, typer.Argument(metavar="[SAMPLE]", help="A recording of the same text.")] = None,
    drop: Annotated[
        bool, typer.Option("--drop", help="Use Drop-DTW, which leaves repetitions, pauses and omissions unmatched.")
    ] = False,
    one_sided: Annotated[bool, typer.Option("--one-sided", help="Drop frames from the sample only.")] = False,
    price: Annotated[
        float | None, typer.Option(help="Cost of dropping one frame. Default: estimated from the pair.")
    ] = None,
    retime: Annotated[
        Path | None, typer.Option(metavar="OUT.wav", help="Write the sample, warped to the reference's timing.")
    ] = None,
    to: Annotated[
        Path | None,
        typer.Option(metavar="PAGE.html", help="The page to write. Default for --format table: SAMPLE-alignment.html."),
    ] = None,
    control: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A control speaker of the corpus. Default: those whose severity is control."),
    ] = None,
    speaker: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A speaker of the corpus to align. Default: all.")
    ] = None,
    workers: Annotated[
        int | None, typer.Option(help="Process count for a corpus. Default: one per core, for over about 30 s of work.")
    ] = None,
    features: Annotated[FeatureKind, typer.Option(help="The features to align on.")] = "mfcc",
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help="Hub name or directory of the Whisper or EnCodec model.")
    ] = None,
    layer: Annotated[
        int | None, typer.Option(help="Whisper encoder layer, from 1. Default: at three quarters of the depth.")
    ] = None,
    format: Annotated[Literal["table", "json", "csv"], typer.Option(help="The output format.")] = "table",
) -> None:
    """Align a recording with a reference, or each speaker of a corpus with the control speakers."""
    from dyssweep.report.tables.alignment import render_alignment, render_corpus_profile

    if reference and sample:
        from dyssweep.alignment import pairwise
        from dyssweep.report.html.alignment import validate_output_paths, write_alignment

        _reject_options("a corpus", control=control, speaker=speaker, workers=workers)
        page_path = to
        if page_path is None and format == "table":
            page_path = Path(f"{sample.stem}-alignment.html")
        validate_output_paths(page_path, retime, [reference, sample])
        alignment = pairwise.align(
            reference, sample, drop=drop, one_sided=one_sided, price=price, features=features, model=model, layer=layer
        )
        print(render_alignment(alignment, format, get_terminal_width()), flush=True)
        write_alignment(alignment, page_path, retimed=retime)
        for path in (retime, page_path):
            if path:
                print_message(f"Wrote {path}")
        return

    from dyssweep.alignment.profiling import align_corpus, is_sweep_directory

    _reject_options("two recordings", one_sided=one_sided, price=price, retime=retime, to=to)
    source = reference or open_sweep(None).path
    with use_command_line_flags(_CORPUS_FLAGS), show_progress() as progress:
        profile = align_corpus(
            source,
            controls=control or (),
            speakers=speaker or (),
            features=features,
            model=model,
            layer=layer,
            workers=workers,
            progress=progress,
        )
    print(render_corpus_profile(profile, format, get_terminal_width()), flush=True)
    if is_sweep_directory(source):
        from dyssweep.api import write_report

        print_message(f"Wrote {write_report(source)}")


def _reject_options(applicable_input: str, **options: object) -> None:
    """Raise a `ConfigError` if any of `options`, which apply only to `applicable_input`, is set."""
    for name, value in options.items():
        if value is not None and value is not False:
            raise ConfigError(f"{format_parameter(name)} applies only to {applicable_input}. Omit it.")
