"""The `corpus` and `augment` commands, which inspect recordings before a sweep."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from dyssweep.cli.console import print_message, show_progress
from dyssweep.corpus.types import CorpusKind, TextType
from dyssweep.errors import CorpusError


def summarize_corpus(
    path: Annotated[
        Path, typer.Argument(metavar="PATH", help="An unpacked corpus, a Kaldi data directory or a manifest.")
    ],
    kind: Annotated[CorpusKind, typer.Option(help="The corpus layout. auto detects it from the files.")] = "auto",
    manifest: Annotated[
        Path | None, typer.Option(metavar="OUT.csv", help="Write a manifest of the usable recordings to this file.")
    ] = None,
    left_out: Annotated[
        Path | None, typer.Option(metavar="OUT.csv", help="Write every exclusion and its reason to this file.")
    ] = None,
    speaker: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Load only this speaker. May be repeated.")
    ] = None,
    only: Annotated[TextType | None, typer.Option(help="Use only single words, or only sentences.")] = None,
    microphone: Annotated[
        str | None, typer.Option(metavar="NAME", help="The preferred microphone, such as array or M6.")
    ] = None,
    speaker_name: Annotated[
        str | None, typer.Option(metavar="NAME", help="The speaker of any row that names none.")
    ] = None,
    speaker_pattern: Annotated[
        str | None,
        typer.Option(
            metavar="REGEX", help="Its one group captures the speaker from the path of a row that names none."
        ),
    ] = None,
    twin_overlap: Annotated[
        float | None,
        typer.Option(metavar="SHARE", help="Sentences whose word sets have a higher Dice coefficient form one prompt."),
    ] = None,
    language: Annotated[
        str, typer.Option(metavar="CODE", help="The language of the texts, for casing and numerals.")
    ] = "en",
    format: Annotated[Literal["table", "json", "csv"], typer.Option(help="The output format.")] = "table",
) -> None:
    """Show each speaker's recordings, minutes and prompts, and which utterances are excluded and why."""
    from dyssweep.corpus.loader import read_corpus
    from dyssweep.corpus.readers.manifest import MissingSpeakerColumnError
    from dyssweep.corpus.writer import format_exclusions_csv, write_manifest, write_new_csv
    from dyssweep.report.tables.corpus import render_corpus_summary

    options = {
        "kind": kind,
        "only": only,
        "microphone": microphone,
        "speaker": speaker_name,
        "speaker_pattern": speaker_pattern,
        "twin_overlap": twin_overlap,
    }
    settings = {name: value for name, value in options.items() if value is not None}
    try:
        with show_progress() as progress:
            corpus = read_corpus(path, speakers=speaker, language=language, progress=progress, **settings)
    except MissingSpeakerColumnError as error:
        raise CorpusError(f"{error} In this command, these are --speaker-name and --speaker-pattern.") from None

    print(render_corpus_summary(corpus, format), flush=True)
    if left_out:
        write_new_csv(left_out, format_exclusions_csv(corpus.speakers.values()))
        print_message(f"Wrote {left_out}")
    if not corpus.recordings:
        raise CorpusError(f"{path} has no usable recording. Fix the excluded utterances, or check the path.")
    if manifest:
        write_manifest(corpus, manifest)
        print_message(f"Wrote {manifest}")


def augment_recording(
    source: Annotated[Path, typer.Argument(metavar="IN", help="A recording of speech.")],
    out: Annotated[Path, typer.Argument(metavar="OUT", help="The .wav, .flac or .ogg file to write.")],
    steps: Annotated[
        str,
        typer.Option(
            "--with", metavar="YAML", help="An augment item as in a sweep file, '{tempo: {rates: [0.85]}}', or a list."
        ),
    ],
    seed: Annotated[int, typer.Option(min=0, help="The seed for augmentations that are sampled on each use.")] = 0,
) -> None:
    """Write an augmented copy of a recording, and a page with its spectrogram before and after."""
    from dyssweep.report.html.preview import preview_augmentation

    print_message("Augmenting. The first run after installation can take half a minute")
    preview = preview_augmentation(source, out, steps, seed=seed)
    for audio_path, description in preview.clips.items():
        print(f"{audio_path}\t{description}")
    print(f"{preview.page}\tspectrograms")
