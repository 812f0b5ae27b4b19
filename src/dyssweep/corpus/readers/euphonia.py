"""The reader for Project Euphonia's recorder, which saves each utterance as `data/N/recording.wav` and `phrase.txt`."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from dyssweep.audio.source import AUDIO_SUFFIXES, AudioSource
from dyssweep.common.files import read_text
from dyssweep.corpus.config import CorpusSettings
from dyssweep.corpus.readers.directories import DirectoryIndex
from dyssweep.corpus.types import CorpusEntry, CorpusListing, Exclusion, Utterance
from dyssweep.errors import CorpusError, InputFileError

_PHRASE_NAME = "phrase.txt"
_RECORDING_NAMES = tuple(dict.fromkeys(f"recording{suffix}" for suffix in (".wav", *sorted(AUDIO_SUFFIXES))))
_DATA_DIRECTORY = "data"


def is_utterance_directory(directory: DirectoryIndex) -> bool:
    return _PHRASE_NAME in directory.files and _find_recording(directory) is not None


def read_euphonia(directories: Sequence[DirectoryIndex], settings: CorpusSettings) -> CorpusListing:
    """Read one or more downloads. The recorder stores no speaker, so each download is one speaker by default.

    Args:
        directories: The tree that contains the downloads, starting with its root.
        settings: The corpus settings. They may name the speakers, which are otherwise named after the directories
            that contain `data`.
    """
    data_paths = {directory.path.parent for directory in directories if is_utterance_directory(directory)}
    default_speakers = _name_speakers(data_paths)
    directories_by_speaker = defaultdict(list)
    for directory in directories:
        if directory.path.parent not in data_paths:
            continue
        if _PHRASE_NAME in directory.files or _find_recording(directory):
            relative_path = str(directory.path.relative_to(directories[0].path))
            speaker = settings.infer_speaker(relative_path)
            if settings.speaker_pattern and not speaker:
                raise CorpusError(f"corpus.speaker_pattern finds no speaker in '{relative_path}'. Correct the pattern.")
            directories_by_speaker[speaker or default_speakers[directory.path.parent]].append(directory)
    return CorpusListing({speaker: _iter_entries(speaker, items) for speaker, items in directories_by_speaker.items()})


def _name_speakers(data_paths: set[Path]) -> dict[Path, str]:
    """Name each data directory after its download. If two would share a name, their parents distinguish them."""
    downloads = {path: path.parent if path.name.lower() == _DATA_DIRECTORY else path for path in data_paths}
    if len({download.name for download in downloads.values()}) == len(set(downloads.values())):
        return {path: download.name or path.name for path, download in downloads.items()}
    common_path = os.path.commonpath([download.parent for download in downloads.values()])
    return {path: "-".join(download.relative_to(common_path).parts) for path, download in downloads.items()}


def _iter_entries(speaker: str, directories: Sequence[DirectoryIndex]) -> Iterator[CorpusEntry]:
    common_path = os.path.commonpath([directory.path.parent for directory in directories])
    for directory in directories:
        utterance_id = str(directory.path.relative_to(common_path))
        phrase_path = directory.find_file(_PHRASE_NAME)
        recording_path = _find_recording(directory)
        try:
            text = " ".join(read_text(phrase_path, max_megabytes=1).split()) if phrase_path else ""
        except InputFileError as error:
            yield Exclusion(speaker, utterance_id, "unusable transcript", str(error))
        else:
            sources = (AudioSource(recording_path),) if recording_path else ()
            yield Utterance(utterance_id, speaker, text, sources, str(phrase_path or recording_path))


def _find_recording(directory: DirectoryIndex) -> Path | None:
    return next(filter(None, map(directory.find_file, _RECORDING_NAMES)), None)
