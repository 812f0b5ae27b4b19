"""The `transcribe` command."""

from pathlib import Path
from typing import Annotated

import typer

from dyssweep.cli import decode_options as options


def transcribe_files(
    model: Annotated[
        str,
        typer.Argument(
            metavar="MODEL", help="A directory that 'dyssweep export' wrote, a model directory or a hub model."
        ),
    ],
    audio: Annotated[
        list[Path],
        typer.Argument(
            metavar="AUDIO...", help="Audio files of up to 30 minutes each, directories of them, or manifests."
        ),
    ],
    language: options.LanguageOption = None,
    beams: options.BeamsOption = None,
    vocabulary: options.VocabularyOption = None,
    no_vocabulary: options.NoVocabularyOption = False,
    vocabulary_mode: options.VocabularyModeOption = None,
    device: options.DeviceOption = "auto",
) -> None:
    """Print a line for each recording: its path or ID, a tab and its transcript."""
    from dyssweep.exporting.transcription import transcribe

    entries = options.select_vocabulary(vocabulary, no_vocabulary)
    transcripts = transcribe(
        model, audio, language=language, beams=beams, vocabulary=entries, vocabulary_mode=vocabulary_mode, device=device
    )
    for name, transcript in zip(transcripts.names, transcripts, strict=True):
        single_line = " ".join(transcript.split())
        print(f"{name}\t{single_line}")
