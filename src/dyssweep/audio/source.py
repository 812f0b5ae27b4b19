"""The location of a recording's audio. This module imports no audio library."""

from dataclasses import dataclass
from pathlib import Path

Seconds = float
AUDIO_SUFFIXES = (".wav", ".flac", ".ogg", ".opus", ".mp3", ".m4a", ".webm")
"""The suffixes by which a path is recognised as an audio file rather than a corpus."""


@dataclass(frozen=True)
class AudioSource:
    """An audio file, a segment of one, or a row of a parquet file.

    Attributes:
        path: The audio file or parquet file.
        offset: The start of the segment, or None for the entire file.
        duration: The length of the segment, or None if it extends to the end of the file.
        row: The zero-based index of the parquet row that embeds the audio.
        microphone: The microphone's name, in a corpus that has several.
    """

    path: Path
    offset: Seconds | None = None
    duration: Seconds | None = None
    row: int | None = None
    microphone: str = ""

    def __str__(self) -> str:
        description = str(self.path)
        if self.row is not None:
            description += f", row {self.row}"
        if self.offset is not None:
            description += f" from {self.offset:g} s"
        return description

    @property
    def read_order(self) -> tuple[str, int, Seconds]:
        """A sort key under which each file is read sequentially."""
        return str(self.path), self.row or 0, self.offset or 0
