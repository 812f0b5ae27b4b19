"""The reader for Kaldi data directories: `wav.scp`, `text`, `utt2spk` and, optionally, `segments`."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path

from dyssweep.audio.source import AudioSource
from dyssweep.common.formatting import format_items
from dyssweep.common.id_files import IdLine, read_id_file
from dyssweep.corpus.config import CorpusSettings
from dyssweep.corpus.readers.directories import DirectoryIndex
from dyssweep.corpus.readers.manifest_rows import parse_seconds
from dyssweep.corpus.types import CorpusListing, Utterance
from dyssweep.errors import CorpusError

# Non-speech tokens. <unk> is retained, so that the loader excludes its utterance.
_NON_SPEECH_PATTERN = re.compile(r"(?i)<(?!unk>)[^<>\s]+>|\[[^\[\]\s]+\]|!SIL")
_END_OF_FILE_PATTERN = re.compile(r"-1(\.0*)?")
_MAX_RECIPE_DEPTH = 3


def is_data_directory(directory: DirectoryIndex) -> bool:
    return "wav.scp" in directory.files


def read_kaldi(directories: Sequence[DirectoryIndex], settings: CorpusSettings) -> CorpusListing:
    """Read one or more data directories as one corpus.

    Args:
        directories: The data directories. If there are several, each one's name is the `split` label of its utterances.
        settings: The corpus settings, which supply the speaker of an utterance that `utt2spk` lacks.
    """
    iterators_by_speaker: dict[str, list[Iterator[Utterance]]] = defaultdict(list)
    for directory in directories:
        split_name = directory.path.name if len(directories) > 1 else ""
        data_directory = _DataDirectory(directory, split_name)
        for speaker, utterance_ids in data_directory.group_ids_by_speaker(settings).items():
            iterators_by_speaker[speaker].append(data_directory.iter_utterances(speaker, utterance_ids))
    return CorpusListing({speaker: chain(*iterators) for speaker, iterators in iterators_by_speaker.items()})


class _DataDirectory:
    """The parsed files of one data directory. A non-empty `split_name` labels its utterances and prefixes their ids."""

    def __init__(self, directory: DirectoryIndex, split_name: str) -> None:
        self._directory = directory
        self._split_name = split_name
        self._wav_lines = self._read_file("wav.scp")
        self._text_lines = self._read_file("text")
        self._segment_lines = self._read_file("segments") if "segments" in directory.files else None

    def group_ids_by_speaker(self, settings: CorpusSettings) -> dict[str, list[str]]:
        speaker_lines = {}
        if "utt2spk" in self._directory.files or not settings.can_infer_speakers:
            speaker_lines = self._read_file("utt2spk")
        audio_lines = self._segment_lines or self._wav_lines
        ids_by_speaker = defaultdict(list)
        for utterance_id in dict.fromkeys([*self._text_lines, *audio_lines]):
            if utterance_id in speaker_lines:
                speaker = speaker_lines[utterance_id].value
            else:
                speaker = settings.infer_speaker(utterance_id)
            ids_by_speaker[speaker].append(utterance_id)
        if "" in ids_by_speaker:
            unassigned_ids = format_items(ids_by_speaker[""])
            raise CorpusError(f"{self._get_path('utt2spk')} gives no speaker for {unassigned_ids}. Add them.")
        return ids_by_speaker

    def iter_utterances(self, speaker: str, utterance_ids: Iterable[str]) -> Iterator[Utterance]:
        labels = {"split": self._split_name} if self._split_name else {}
        id_prefix = f"{self._split_name}/" if self._split_name else ""
        text_path = self._get_path("text")
        for utterance_id in utterance_ids:
            source = self._create_source(utterance_id)
            line = self._text_lines.get(utterance_id)
            if line is None:
                origin = f"{text_path}, {utterance_id}"
                text = ""
            else:
                origin = f"{text_path}, line {line.number}"
                text = " ".join(word for word in line.value.split() if not _NON_SPEECH_PATTERN.fullmatch(word))
            sources = (source,) if source else ()
            yield Utterance(id_prefix + utterance_id, speaker, text, sources, origin, labels=labels)

    def _create_source(self, utterance_id: str) -> AudioSource | None:
        if self._segment_lines is not None:
            segment_line = self._segment_lines.get(utterance_id)
            return self._parse_segment(segment_line) if segment_line else None
        if utterance_id in self._wav_lines:
            return AudioSource(self._resolve_audio_path(utterance_id))
        return None

    def _parse_segment(self, line: IdLine) -> AudioSource | None:
        origin = f"{self._get_path('segments')}, line {line.number}"
        fields = line.value.split()
        if len(fields) != 3:
            raise CorpusError(f"{origin}: write four fields, which are the utterance, its recording, start and end.")
        recording_id, start_text, end_text = fields
        start = parse_seconds(start_text, "start", origin)
        duration = None
        if not _END_OF_FILE_PATTERN.fullmatch(end_text):
            end = parse_seconds(end_text, "end", origin)
            duration = max(0.0, round(end - start, 6))
        if recording_id not in self._wav_lines:
            return None
        return AudioSource(self._resolve_audio_path(recording_id), start, duration)

    def _resolve_audio_path(self, recording_id: str) -> Path:
        """Search the data directory and its ancestors, since Kaldi's paths are relative to the recipe directory."""
        line = self._wav_lines[recording_id]
        if line.value.endswith("|"):
            raise CorpusError(
                f"{self._get_path('wav.scp')}, line {line.number}: '{recording_id}' is a shell command, and dyssweep "
                "never runs one. Write its output to an audio file, and list that file."
            )
        # The os.path functions accept any string, where their Path equivalents can raise.
        listed_path = os.path.expanduser(line.value.replace("\\", "/"))  # noqa: PTH111
        data_path = self._directory.path
        for base_path in (data_path, *data_path.parents[:_MAX_RECIPE_DEPTH]):
            if os.path.isfile(base_path / listed_path):  # noqa: PTH113
                return base_path / listed_path
        return data_path / listed_path

    def _get_path(self, name: str) -> Path:
        return self._directory.find_file(name) or self._directory.path / name

    def _read_file(self, name: str) -> dict[str, IdLine]:
        return read_id_file(self._get_path(name))
