"""The reader for the Speech Accessibility Project (SAP).

Each speaker has a directory named by a UUID, in which `UUID.json` describes the audio files, such as `UUID_1_2.wav`.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import mean
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from dyssweep.audio.source import AudioSource
from dyssweep.common.files import read_text
from dyssweep.common.text import fold_case
from dyssweep.common.validation import format_key_path
from dyssweep.corpus.readers.directories import DirectoryIndex
from dyssweep.corpus.sap_markup import parse_markup, remove_unknown_words
from dyssweep.corpus.types import CorpusEntry, CorpusListing, Exclusion, Utterance
from dyssweep.errors import InputFileError, InvalidUtteranceError

_UUID_PATTERN = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class _PromptMetadata(BaseModel, coerce_numbers_to_str=True):
    text: str | None = Field(None, alias="Prompt Text")
    transcript: str | None = Field(None, alias="Transcript")
    category: str | None = Field(None, alias="Category Description")


class _FileMetadata(BaseModel):
    name: str = Field(alias="Filename")
    prompt: _PromptMetadata | None = Field(None, alias="Prompt")
    ratings: Any = Field(None, alias="Ratings")  # not validated, so that malformed ratings exclude no utterance


class _ContributorMetadata(BaseModel):
    etiology: str | None = Field(None, alias="Etiology")
    files: list[Any] = Field(alias="Files")  # validated one by one, so that a malformed item excludes only itself


@dataclass
class _SpeakerMetadata:
    """The contents of a speaker's JSON files from all releases.

    Attributes:
        etiology: The first etiology that any release gives.
        items_by_name: Every item that describes an audio file, by the file's case-folded name.
        json_path_by_name: The first JSON file that describes an audio file, by the same name.
        exclusions: One for each malformed item.
        last_error: The most recent error from reading a JSON file.
    """

    etiology: str = ""
    items_by_name: dict[str, list[_FileMetadata]] = field(default_factory=dict)
    json_path_by_name: dict[str, Path] = field(default_factory=dict)
    exclusions: list[Exclusion] = field(default_factory=list)
    last_error: InputFileError | None = None


def is_speaker_directory(directory: DirectoryIndex) -> bool:
    name = fold_case(directory.path.name)
    json_path = directory.find_file(f"{name}.json")
    if _UUID_PATTERN.fullmatch(name):
        return json_path is not None or any(stem.startswith(f"{name}_") for stem in directory.list_by_stem(".wav"))
    return json_path is not None and b'"Contributor ID"' in json_path.read_bytes()


def read_sap(directories: Iterable[DirectoryIndex]) -> CorpusListing:
    """List the speaker directories among `directories`. A speaker may have one in each of several releases."""
    directories_by_speaker = defaultdict(list)
    for directory in filter(is_speaker_directory, directories):
        directories_by_speaker[fold_case(directory.path.name)].append(directory)
    entries = {}
    for speaker_directories in directories_by_speaker.values():
        speaker = speaker_directories[0].path.name
        entries[speaker] = _iter_entries(speaker, speaker_directories)
    return CorpusListing(entries)


def _iter_entries(speaker: str, directories: Sequence[DirectoryIndex]) -> Iterator[CorpusEntry]:
    sources_by_name: dict[str, list[AudioSource]] = defaultdict(list)
    for directory in directories:
        for stem, file_name in directory.list_by_stem(".wav").items():
            sources_by_name[f"{stem}.wav"].append(AudioSource(directory.path / file_name))
    metadata = _read_speaker_metadata(speaker, directories)
    yield from metadata.exclusions

    unlisted_cause = metadata.last_error or f"{speaker}.json does not list it."
    for name in sorted(sources_by_name.keys() - metadata.items_by_name.keys()):
        source = sources_by_name[name][0]
        yield Exclusion(speaker, source.path.name, "no transcript", f"{source}: {unlisted_cause}")

    first_items = [items[0] for items in metadata.items_by_name.values()]
    traits = {"etiology": metadata.etiology, **_summarize_intelligibility(first_items)}
    for name, items in metadata.items_by_name.items():
        utterance_id = items[0].name.strip()
        origin = f"{metadata.json_path_by_name[name]}, {utterance_id}"
        try:
            yield _create_utterance(speaker, utterance_id, items, sources_by_name[name], origin, traits)
        except InvalidUtteranceError as error:
            yield Exclusion(speaker, utterance_id, error.reason, f"{origin}: {error}")


def _read_speaker_metadata(speaker: str, directories: Sequence[DirectoryIndex]) -> _SpeakerMetadata:
    metadata = _SpeakerMetadata()
    for directory in directories:
        json_path = directory.find_file(f"{fold_case(speaker)}.json") or directory.path / f"{speaker}.json"
        try:
            contributor = _read_contributor(json_path)
        except InputFileError as error:
            metadata.last_error = error
            continue
        metadata.etiology = metadata.etiology or (contributor.etiology or "").strip()
        for index, raw_item in enumerate(contributor.files):
            try:
                item = _FileMetadata.model_validate(raw_item)
            except ValidationError as error:
                detail = f"{json_path}, Files.{index}: {_format_validation_error(error)}"
                metadata.exclusions.append(Exclusion(speaker, f"Files.{index}", "unusable transcript", detail))
                continue
            name = fold_case(item.name.strip())
            metadata.items_by_name.setdefault(name, []).append(item)
            metadata.json_path_by_name.setdefault(name, json_path)
    return metadata


def _read_contributor(path: Path) -> _ContributorMetadata:
    try:
        return _ContributorMetadata.model_validate(json.loads(read_text(path, max_megabytes=100)))
    except ValidationError as error:
        cause = _format_validation_error(error)
    except (ValueError, RecursionError) as error:
        cause = str(error)
    raise InputFileError(f"{path} is damaged ({cause}). Unpack it again.")


def _format_validation_error(error: ValidationError) -> str:
    first_error = error.errors()[0]
    return f"{format_key_path(first_error['loc'])}: {first_error['msg']}"


def _create_utterance(
    speaker: str,
    utterance_id: str,
    items: Sequence[_FileMetadata],
    sources: Sequence[AudioSource],
    origin: str,
    traits: Mapping[str, str],
) -> Utterance:
    transcript, prompt = _select_transcript(items)
    category = prompt.category or ""
    is_spontaneous = "spontaneous" in category.lower()  # the prompt is then a question, not a text to read
    return Utterance(
        id=utterance_id,
        speaker=speaker,
        text=remove_unknown_words(parse_markup(transcript).without_disfluencies),
        audio=tuple(sources),
        origin=origin,
        prompt="" if is_spontaneous else _collapse_whitespace(prompt.text),
        sap_transcript=transcript,
        labels={"category": category, **traits},
    )


def _select_transcript(items: Sequence[_FileMetadata]) -> tuple[str, _PromptMetadata]:
    """Return the one non-empty transcript among the items that describe an audio file, and its prompt."""
    prompt_by_transcript = {_collapse_whitespace(item.prompt.transcript): item.prompt for item in items if item.prompt}
    prompt_by_transcript.pop("", None)
    if not prompt_by_transcript:
        raise InvalidUtteranceError("no transcript", "the utterance has no transcript.")
    if len(prompt_by_transcript) > 1:
        raise InvalidUtteranceError("listed twice", "the file is listed with conflicting transcripts.")
    return prompt_by_transcript.popitem()


def _collapse_whitespace(text: str | None) -> str:
    return " ".join((text or "").split())


def _summarize_intelligibility(items: Iterable[_FileMetadata]) -> dict[str, str]:
    """Return the mean intelligibility rating, and its nearest level as the severity, if there are any ratings."""
    levels = [level for item in items for level in _iter_intelligibility_levels(item)]
    if not levels:
        return {}
    mean_level = mean(levels)
    return {"severity": f"intelligibility level {int(mean_level + 0.5)}", "intelligibility": f"level {mean_level:.1f}"}


def _iter_intelligibility_levels(item: _FileMetadata) -> Iterator[int]:
    if not isinstance(item.ratings, list):
        return
    for rating in item.ratings:
        if not isinstance(rating, dict):
            continue
        dimension = str(rating.get("Dimension Description")).strip().lower()
        level_match = re.match(r"\s*(\d)\b", str(rating.get("Level")))
        if dimension == "intelligibility" and level_match:
            yield int(level_match[1])
