"""The reader for UA-Speech.

Audio files are named like `audio/VARIANT/M05/M05_B1_C1_M2.wav`, for the speaker, block, word code and microphone. The
words are in HTK master label files (MLF) under `mlf/`, and in `doc/speaker_wordlist.xls`.
"""

import logging
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from dyssweep.audio.source import AudioSource
from dyssweep.common.files import read_text
from dyssweep.common.formatting import format_items
from dyssweep.common.workbooks import iter_sheet_rows, read_sheets
from dyssweep.corpus.readers.directories import CaseInsensitiveResolver, DirectoryIndex, index_tree
from dyssweep.corpus.types import CorpusEntry, CorpusListing, Exclusion, Utterance
from dyssweep.errors import CorpusError, InputFileError

logger = logging.getLogger(__name__)

FILE_STEM_PATTERN = re.compile(r"(C?[FM]\d\d)_(B[1-3])_(D\d|L[A-Z]|C\d+|CW\d+|UW\d+)_(M\d)", re.IGNORECASE)
"""Captures the speaker, block, word code and microphone."""

_MLF_ENTRY_PATTERN = re.compile(
    rf'{FILE_STEM_PATTERN.pattern}\.lab"\s+([^"]*?)\s+\.[ \t]*$', re.IGNORECASE | re.MULTILINE
)
# In order of preference. Only the first three cover every speaker.
_MICROPHONES = ("M5", "M6", "M7", "M3", "M4", "M8", "M2")
_AUDIO_VARIANTS = ("noisereduce", "normalized", "original")  # in order of preference
_MAX_AUDIO_DEPTH = 4  # how many ancestors of the given directory are searched for `mlf` and `doc`
_WORKBOOK_SHEET = "Word_filename"
_CODE_COLUMN = "FILE NAME"
_WORD_COLUMN = "WORD"
_INTELLIGIBILITY_PERCENT_BY_BAND: dict[str, dict[str, float]] = {
    "very low": {"M04": 2, "F03": 6, "M12": 7.4, "M01": 15},
    "low": {"M07": 28, "F02": 29, "M16": 43},
    "mid": {"M05": 58, "F04": 62, "M11": 62},
    "high": {"M09": 86, "M14": 90.4, "M08": 93, "M10": 93, "F05": 95},
}
_Key = TypeVar("_Key")


def is_speaker_directory(directory: DirectoryIndex) -> bool:
    name = directory.path.name.lower()
    if not re.fullmatch(r"c?[fm]\d\d", name):
        return False
    return any(stem.startswith(name) and FILE_STEM_PATTERN.fullmatch(stem) for stem in directory.list_by_stem(".wav"))


def read_uaspeech(directories: Sequence[DirectoryIndex]) -> CorpusListing:
    """List the tree `directories`. Each speaker is read from one audio variant, since the variants share file names.

    Raises:
        CorpusError: If there is neither an MLF file nor a word list.
    """
    directory_by_speaker: dict[str, DirectoryIndex] = {}
    for directory in sorted(filter(is_speaker_directory, directories), key=_get_variant_rank):
        directory_by_speaker.setdefault(directory.path.name.upper(), directory)
    word_index = _WordIndex(directories)

    remarks = []
    variants = sorted({_get_audio_variant(directory) for directory in directory_by_speaker.values()} - {""})
    if variants:
        remarks.append(f"The audio is from the {' and the '.join(variants)} variant.")
    speakers_without_audio = sorted({name.upper() for name in word_index.mlf_paths} - set(directory_by_speaker))
    if speakers_without_audio and len(directory_by_speaker) > 1:
        remarks.append(f"These speakers have words but no audio: {format_items(speakers_without_audio)}.")

    entries = {
        speaker: _iter_entries(speaker, directory, word_index) for speaker, directory in directory_by_speaker.items()
    }
    return CorpusListing(entries, tuple(remarks))


class _WordIndex:
    """The MLF files and the word list inside the tree `directories`, or beside the audio directory that contains it.

    Attributes:
        mlf_paths: The MLF files, by lower-case speaker name.
        last_error: The most recent error from reading a word file. It is not fatal, as another file may have the words.
    """

    def __init__(self, directories: Sequence[DirectoryIndex]) -> None:
        root = directories[0].path
        self.mlf_paths: dict[str, Path] = {}
        self.last_error: InputFileError | None = None
        self._workbook_path: Path | None = None
        for directory in [*_index_adjacent_word_directories(root), *directories]:  # later files take precedence
            for speaker, name in directory.list_by_stem("_word.mlf").items():
                self.mlf_paths[speaker] = directory.path / name
            self._workbook_path = directory.find_file("speaker_wordlist.xls") or self._workbook_path
        if not self.mlf_paths and not self._workbook_path:
            raise CorpusError(
                f"{root} has UA-Speech's audio but not its words. "
                "Unpack its mlf or doc directory beside the audio directory."
            )

    @cached_property
    def shared_words(self) -> dict[str, str]:
        """The words of the word list, or failing that of any speaker's MLF file, by `_get_word_key`."""
        words = {}
        for speaker in self.mlf_paths:
            for (block, code), word in self.read_speaker_words(speaker).items():
                words[_get_word_key(block, code)] = word
        return words | self._try_read(_read_workbook, self._workbook_path)

    def read_speaker_words(self, speaker: str) -> dict[tuple[str, str], str]:
        """Return the words in the MLF file of `speaker`, by block and word code."""
        return self._try_read(_read_mlf, self.mlf_paths.get(speaker.lower()))

    def _try_read(self, read_words: Callable[[Path], dict[_Key, str]], path: Path | None) -> dict[_Key, str]:
        if path is None:
            return {}
        try:
            return read_words(path)
        except InputFileError as error:
            logger.info("Skipping a UA-Speech word file: %s", error)
            self.last_error = error
            return {}


def _index_adjacent_word_directories(root: Path) -> list[DirectoryIndex]:
    """Index the `doc` and `mlf` trees in the ancestors of `root`, farthest first."""
    resolver = CaseInsensitiveResolver()
    directories = []
    for ancestor in reversed(root.parents[:_MAX_AUDIO_DEPTH]):
        for name in ("doc", "mlf"):
            path = resolver.resolve(ancestor / name)
            if path.is_dir():
                directories += index_tree(path)
    return directories


def _iter_entries(speaker: str, directory: DirectoryIndex, word_index: _WordIndex) -> Iterator[CorpusEntry]:
    sources_by_word = defaultdict(list)
    for stem, file_name in directory.list_by_stem(".wav").items():
        path = directory.path / file_name
        match = FILE_STEM_PATTERN.fullmatch(stem.upper())
        if match and match[1] == speaker:
            _, block, code, microphone = match.groups()
            sources_by_word[block, code].append(AudioSource(path, microphone=microphone))
        else:
            yield Exclusion(speaker, file_name, "no transcript", f"{path} is not named like {speaker}_B1_C1_M5.wav.")

    speaker_words = word_index.read_speaker_words(speaker)
    traits = _get_traits(speaker)
    for block, code in sorted({*sources_by_word, *speaker_words}):
        utterance_id = f"{speaker}_{block}_{code}"
        origin = str(directory.path / utterance_id)
        word = speaker_words.get((block, code)) or word_index.shared_words.get(_get_word_key(block, code))
        if word:
            sources = tuple(sorted(sources_by_word[block, code], key=_get_microphone_rank))
            yield Utterance(utterance_id, speaker, word, sources, origin, labels={"block": block, **traits})
        else:
            detail = f"{origin}: no MLF file or word list gives its word."
            if word_index.last_error:
                detail += f" {word_index.last_error}"
            yield Exclusion(speaker, utterance_id, "no transcript", detail)


def _get_traits(speaker: str) -> dict[str, str]:
    if speaker.startswith("C"):
        return {"severity": "control"}
    for band, percent_by_speaker in _INTELLIGIBILITY_PERCENT_BY_BAND.items():
        if speaker in percent_by_speaker:
            return {"severity": f"{band} intelligibility", "intelligibility": f"{percent_by_speaker[speaker]}%"}
    return {}


def _get_audio_variant(directory: DirectoryIndex) -> str:
    """Return the variant that the path of a speaker's directory names, or an empty string in the older layout."""
    path_parts = [part.lower() for part in directory.path.parts[-3:]]
    return next((variant for variant in _AUDIO_VARIANTS if variant in path_parts), "")


def _get_variant_rank(directory: DirectoryIndex) -> int:
    variant = _get_audio_variant(directory)
    return _AUDIO_VARIANTS.index(variant) if variant else len(_AUDIO_VARIANTS)


def _get_microphone_rank(source: AudioSource) -> int:
    return _MICROPHONES.index(source.microphone) if source.microphone in _MICROPHONES else len(_MICROPHONES)


def _get_word_key(block: str, code: str) -> str:
    """Return the word list's key. Only the codes of uncommon words (UW) denote a different word in each block."""
    return f"{block}_{code}" if code.startswith("UW") else code


def _read_mlf(path: Path) -> dict[tuple[str, str], str]:
    """Return the words by block and code, omitting entries that are truncated or that contradict one another."""
    candidates = defaultdict(set)
    for _, block, code, _, word in _MLF_ENTRY_PATTERN.findall(read_text(path, max_megabytes=100)):
        candidates[block.upper(), code.upper()].add(" ".join(word.split()))
    return {key: words.pop() for key, words in candidates.items() if len(words) == 1}


def _read_workbook(path: Path) -> dict[str, str]:
    """Return the word list's words, by `_get_word_key`."""
    try:
        header, *rows = iter_sheet_rows(path, read_sheets(path)[_WORKBOOK_SHEET])
        code_index, word_index = map([name.upper() for name in header].index, (_CODE_COLUMN, _WORD_COLUMN))
    except (InputFileError, KeyError, ValueError):
        raise InputFileError(
            f"{path} has no readable sheet {_WORKBOOK_SHEET} with {_CODE_COLUMN} and {_WORD_COLUMN}. Unpack it again."
        ) from None
    return {row[code_index].upper(): row[word_index] for row in rows}
