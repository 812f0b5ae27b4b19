"""Finding the manifests in a corpus directory: those that are read, and others that the user may expect to be."""

import re
from collections.abc import Iterable
from pathlib import Path

from dyssweep.audio.source import AUDIO_SUFFIXES
from dyssweep.common.tables import JSON_LINES_SUFFIXES, PARQUET_SUFFIXES
from dyssweep.common.workbooks import WORKBOOK_SUFFIXES
from dyssweep.corpus.readers.directories import DirectoryIndex
from dyssweep.corpus.readers.manifest_rows import COLUMN_ALIASES

CLIPS_DIRECTORY = "clips"
COMMON_VOICE_SPLIT_NAMES = ("train.tsv", "dev.tsv", "test.tsv")

_MANIFEST_STEMS = ("manifest", "metadata")
_MANIFEST_NAMES = (
    *(f"{stem}.{suffix}" for stem in _MANIFEST_STEMS for suffix in ("csv", "tsv", "jsonl", "json")),
    "manifest.xlsx",
)
_COMMON_VOICE_MANIFEST_NAME = "validated.tsv"  # a superset of the splits
_TEXT_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", *JSON_LINES_SUFFIXES)
_KALDI_SHARD_PATTERN = re.compile(r"split\d+(utt)?")
_HEADER_BYTES = 8192


def find_manifests(directory: DirectoryIndex) -> list[Path]:
    """Return the manifests to read from `directory`.

    They are the first that exists of: a file with a conventional name, Common Voice's validated utterances, Common
    Voice's splits, and all parquet files.
    """
    alternatives: list[tuple[str, ...]] = [(name,) for name in _MANIFEST_NAMES]
    if CLIPS_DIRECTORY in directory.subdirectories:
        alternatives += [(_COMMON_VOICE_MANIFEST_NAME,), COMMON_VOICE_SPLIT_NAMES]
    for names in alternatives:
        paths = [directory.path / directory.files[name] for name in names if name in directory.files]
        if paths:
            return paths
    return [directory.path / name for name in directory.list_by_stem(".parquet").values()]


def has_manifest(directory: DirectoryIndex) -> bool:
    return bool(find_manifests(directory))


def find_possible_manifests(directories: Iterable[DirectoryIndex]) -> list[Path]:
    """Return the files that may list recordings, judging by their names and their first bytes."""
    return [
        directory.path / name
        for directory in directories
        if directory.path.name.lower() != "prompts"  # TORGO's thousands of text files
        for folded_name, name in directory.files.items()
        if _is_possible_manifest(directory, folded_name)
    ]


def _is_possible_manifest(directory: DirectoryIndex, folded_name: str) -> bool:
    if folded_name == "wav.scp":
        return not _KALDI_SHARD_PATTERN.fullmatch(directory.path.parent.name)
    if folded_name.startswith("~$"):  # Excel's lock file
        return False
    if folded_name in _MANIFEST_NAMES or folded_name.endswith((*WORKBOOK_SUFFIXES, *PARQUET_SUFFIXES)):
        return folded_name != "speaker_wordlist.xls"  # which the UA-Speech reader uses
    return folded_name.endswith(_TEXT_TABLE_SUFFIXES) and _has_manifest_header(
        directory.path / directory.files[folded_name]
    )


def _has_manifest_header(path: Path) -> bool:
    """Return whether a line near the start of `path` names a text column, and an audio column or file is named too."""
    try:
        if not path.is_file():  # opening a named pipe would block
            return False
        with path.open("rb") as file:
            start = file.read(_HEADER_BYTES)
    except OSError:
        return False
    # The names are ASCII, so the file's encoding is irrelevant.
    text = start.replace(b"\0", b"").decode("ascii", "ignore").lower()
    required_columns = ("text",) if any(suffix in text for suffix in AUDIO_SUFFIXES) else ("audio", "text")
    for line in text.splitlines():
        names = {name.strip() for name in re.split(r'[,;\t|"]', line)}
        if all(not names.isdisjoint((column, *COLUMN_ALIASES[column])) for column in required_columns):
            return True
    return False
