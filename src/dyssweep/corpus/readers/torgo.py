"""The reader for TORGO.

An utterance's text is `SPEAKER/Session1/prompts/0006.txt`, and its audio is `0006.wav` in that session's `wav_headMic`
and `wav_arrayMic`. The Hugging Face copy is flat, and encodes the same fields in each file name.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from dyssweep.audio.source import AudioSource
from dyssweep.common.files import read_text
from dyssweep.corpus.readers.directories import DirectoryIndex, index_directory
from dyssweep.corpus.types import CorpusEntry, CorpusListing, Exclusion, Utterance
from dyssweep.errors import CorpusError, InputFileError, InvalidUtteranceError

FLAT_FILE_NAME_PATTERN = re.compile(
    r"(?P<speaker>[FM]C?\d\d)_(?P<session>\d+(?:_\d+)?)_(?P<microphone>head|array)Mic_(?P<number>\d+)\.wav",
    re.IGNORECASE,
)
"""Matches a file name in the Hugging Face copy."""

_MICROPHONES = ("head", "array")  # in order of preference
_MICROPHONE_BY_DIRECTORY = {f"wav_{microphone}mic": microphone for microphone in _MICROPHONES}
# From arXiv 2406.08568.
_SEVERITY_BY_SPEAKER = {
    **dict.fromkeys(("F01", "M01", "M02", "M04"), "severe"),
    "M05": "moderate-severe",
    "F03": "moderate",
    **dict.fromkeys(("F04", "M03"), "mild"),
    **dict.fromkeys(("FC01", "FC02", "FC03", "MC01", "MC02", "MC03", "MC04"), "control"),
}


class _UtteranceKey(NamedTuple):
    speaker: str
    session: str
    number: str

    @property
    def id(self) -> str:
        return f"{self.speaker}/{self.session}/{self.number}"


def is_session_directory(directory: DirectoryIndex) -> bool:
    if any(name in directory.subdirectories for name in _MICROPHONE_BY_DIRECTORY):
        return True
    return "prompts" in directory.subdirectories and directory.path.name.lower().startswith("session")


def read_torgo(directories: Iterable[DirectoryIndex]) -> CorpusListing:
    """List the session directories among `directories`. Each one's parent is named after its speaker."""
    sessions_by_speaker = defaultdict(list)
    for directory in filter(is_session_directory, directories):
        sessions_by_speaker[directory.path.parent.name].append(directory)
    return CorpusListing(
        {speaker: _iter_entries(speaker, sessions) for speaker, sessions in sessions_by_speaker.items()}
    )


def read_flat_torgo(rows: Iterable[tuple[str, Utterance]]) -> CorpusListing:
    """List the Hugging Face copy, merging the rows for the microphones of each utterance.

    Args:
        rows: Each audio file's name, and its manifest row. The row's speaker may be empty.

    Raises:
        CorpusError: If neither a row nor its file name identifies a speaker.
    """
    entries_by_speaker: dict[str, list[CorpusEntry]] = defaultdict(list)
    rows_by_key: dict[_UtteranceKey, dict[str, Utterance]] = defaultdict(dict)
    for file_name, row in rows:
        match = FLAT_FILE_NAME_PATTERN.fullmatch(file_name)
        if match is None:
            exclusion = _exclude_misnamed_row(file_name, row)
            entries_by_speaker[exclusion.speaker].append(exclusion)
            continue
        speaker = row.speaker or match["speaker"].upper()
        key = _UtteranceKey(speaker, f"Session{match['session']}", match["number"])
        first_row = rows_by_key[key].setdefault(match["microphone"].lower(), row)
        if first_row is not row:
            detail = f"{row.origin}: see {first_row.origin}."
            entries_by_speaker[speaker].append(Exclusion(speaker, file_name, "listed twice", detail))
    for key, rows_by_microphone in rows_by_key.items():
        entries_by_speaker[key.speaker].append(_merge_microphone_rows(key, rows_by_microphone))
    return CorpusListing(entries_by_speaker)


def _exclude_misnamed_row(file_name: str, row: Utterance) -> Exclusion:
    detail = f"{row.origin}: '{file_name}' is not named like F01_1_headMic_0006.wav."
    speaker = row.speaker
    if not speaker:
        match = re.match(r"[FM]C?\d\d", file_name.upper())
        if match is None:
            raise CorpusError(f"{detail} Remove the row, or read this as the kind 'manifest'.")
        speaker = match[0]
    return Exclusion(speaker, file_name, "no transcript", detail)


def _merge_microphone_rows(key: _UtteranceKey, rows_by_microphone: Mapping[str, Utterance]) -> CorpusEntry:
    microphones = [microphone for microphone in _MICROPHONES if microphone in rows_by_microphone]
    sources = [replace(rows_by_microphone[microphone].audio[0], microphone=microphone) for microphone in microphones]
    rows = [rows_by_microphone[microphone] for microphone in microphones]
    text_row = next((row for row in rows if row.text), rows[0])
    return _create_entry(key, text_row.text, sources, text_row.origin, text_row.labels)


def _iter_entries(speaker: str, sessions: Iterable[DirectoryIndex]) -> Iterator[CorpusEntry]:
    for session in sessions:
        prompt_paths = _list_files(session, "prompts", ".txt")
        sources_by_number = defaultdict(list)
        for directory_name, microphone in _MICROPHONE_BY_DIRECTORY.items():
            for number, path in _list_files(session, directory_name, ".wav").items():
                sources_by_number[number].append(AudioSource(path, microphone=microphone))

        for number in sorted(prompt_paths.keys() | sources_by_number.keys()):
            key = _UtteranceKey(speaker, session.path.name, number)
            sources = sources_by_number[number]
            prompt_path = prompt_paths.get(number)
            try:
                prompt = read_text(prompt_path, max_megabytes=1) if prompt_path else ""
            except InputFileError as error:
                yield Exclusion(speaker, key.id, "unusable transcript", str(error))
            else:
                yield _create_entry(key, prompt, sources, origin=str(prompt_path or sources[0]), labels={})


def _list_files(session: DirectoryIndex, directory_name: str, suffix: str) -> dict[str, Path]:
    """Return the files with `suffix` in a subdirectory of `session`, by stem."""
    if directory_name not in session.subdirectories:
        return {}
    directory = index_directory(session.path / session.subdirectories[directory_name])
    return {stem: directory.path / name for stem, name in directory.list_by_stem(suffix).items()}


def _create_entry(
    key: _UtteranceKey, prompt: str, sources: Sequence[AudioSource], origin: str, labels: Mapping[str, str]
) -> CorpusEntry:
    try:
        text = _extract_transcript(" ".join(prompt.split()))
    except InvalidUtteranceError as error:
        return Exclusion(key.speaker, key.id, error.reason, f"{origin}: {error}")
    default_labels = {"session": key.session, "severity": _SEVERITY_BY_SPEAKER.get(key.speaker.upper(), "")}
    non_empty_labels = {name: value for name, value in labels.items() if value}
    return Utterance(key.id, key.speaker, text, tuple(sources), origin, labels=default_labels | non_empty_labels)


def _extract_transcript(prompt: str) -> str:
    """Return `prompt` without its bracketed hints, or raise `InvalidUtteranceError` if it is not a text to read."""
    if not prompt:
        raise InvalidUtteranceError("no transcript", "the utterance has no prompt.")
    if re.search(r"\.jpe?g$|^input[/\\]images", prompt, re.IGNORECASE):
        raise InvalidUtteranceError("picture description", f"the description of {prompt} has no transcript.")
    if prompt.lower().strip(".") == "xxx":
        raise InvalidUtteranceError("marked xxx", "the prompt is 'xxx', so the transcript is unknown.")
    text = re.sub(r" ?\[[^\]]*\]?", "", prompt).strip()
    if "[" in prompt and not text.strip("."):
        raise InvalidUtteranceError("instruction", f"the prompt is not a text to read: {prompt}")
    return text
