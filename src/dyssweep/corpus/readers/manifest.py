"""The reader for manifests, which have one row for each utterance, with at least its audio and its text."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path

from dyssweep.audio.source import AudioSource, Seconds
from dyssweep.common.formatting import format_items
from dyssweep.common.numbers import has_decimal_comma
from dyssweep.common.tables import JSON_LINES_SUFFIXES
from dyssweep.common.text import fold_case, normalize_text
from dyssweep.corpus.config import CorpusSettings
from dyssweep.corpus.readers import torgo, uaspeech
from dyssweep.corpus.readers.directories import CaseInsensitiveResolver
from dyssweep.corpus.readers.manifest_files import CLIPS_DIRECTORY, COMMON_VOICE_SPLIT_NAMES
from dyssweep.corpus.readers.manifest_rows import ManifestRow, parse_seconds, read_manifest_rows
from dyssweep.corpus.sap_markup import parse_markup, remove_unknown_words
from dyssweep.corpus.types import MISSING_VALUES, CorpusListing, Utterance
from dyssweep.errors import CorpusError, InvalidUtteranceError

_RESERVED_COLUMNS = frozenset(
    ("audio", "speaker", "text", "utterance_id", "offset", "duration", "parquet_row", "prompt", "sap_transcript")
)
"""Every other column becomes a label."""
_AMBIGUOUS_TIME_COLUMNS = ("start", "start_time", "begin", "begin_time", "end", "end_time", "stop")
_NON_LOCAL_PATH_PATTERN = re.compile(r"[A-Za-z]:[/\\]|\\\\|\w+://")  # a drive letter, a UNC path or a URL


class MissingSpeakerColumnError(CorpusError):
    """A manifest has no speaker column, and the corpus settings do not name its speakers."""


def read_manifests(paths: Sequence[Path], settings: CorpusSettings) -> CorpusListing:
    """Read one or more manifests as one corpus.

    Args:
        paths: The manifests. If they are in several directories, such as `train` and `test`, each directory's name
            is the default `split` label of its rows.
        settings: The corpus settings, which supply the speaker of a row that names none.

    Raises:
        CorpusError: If there are no rows, or a row is invalid or contradicts another.
        InputFileError: If a file is malformed.
    """
    return list_manifest_rows([row for path in paths for row in read_manifest_rows(path)], paths, settings)


def list_manifest_rows(rows: Sequence[ManifestRow], paths: Sequence[Path], settings: CorpusSettings) -> CorpusListing:
    """Convert the `rows` of the manifests `paths`, as `read_manifests` does."""
    if not rows:
        raise CorpusError(f"{format_items(paths)} lists no recordings. Add a row for each one under the header.")
    is_torgo = settings.kind == "torgo" or _is_flat_torgo(rows)
    directories = {path.parent for path in paths}
    common_directory = Path(os.path.commonpath(list(directories)))
    resolver = CaseInsensitiveResolver()
    rows_by_path = groupby(rows, key=lambda row: row.path)
    decimal_comma_paths = {path for path, path_rows in rows_by_path if has_decimal_comma(_collect_times(path_rows))}

    utterances = []
    for row in rows:
        _validate_required_cells(row)
        utterance = _create_utterance(row, _create_source(row, resolver, row.path in decimal_comma_paths))
        if not utterance.speaker and not is_torgo:
            utterance = replace(utterance, speaker=_infer_speaker(row, settings))
        if len(paths) > 1:
            id_prefix = row.path.with_suffix("") if row.has_embedded_audio else row.path.parent
            utterance = replace(utterance, id=str(id_prefix.relative_to(common_directory) / utterance.id))
        if len(paths) > 1 and row.path.name.lower() in COMMON_VOICE_SPLIT_NAMES:
            utterance = replace(utterance, labels={"split": row.path.stem, **utterance.labels})
        elif len(directories) > 1:
            utterance = replace(utterance, labels={"split": row.path.parent.name, **utterance.labels})
        utterances.append(utterance)
    _validate_offsets(rows, utterances)

    if is_torgo:
        return torgo.read_flat_torgo(zip((row.audio_file_name for row in rows), utterances, strict=True))
    return _group_by_speaker(utterances)


def list_audio_sources(path: Path) -> list[tuple[str, AudioSource]]:
    """Return the utterance ID and the audio of each row of the manifest `path`, which needs no text or speaker."""
    rows = list(read_manifest_rows(path, ("audio",)))
    if not rows:
        raise CorpusError(f"{path} lists no recordings. Add a row for each one under the header.")
    is_comma_decimal = has_decimal_comma(_collect_times(rows))
    resolver = CaseInsensitiveResolver()
    sources = []
    for row in rows:
        _validate_required_cells(row, ("audio",))
        source = _create_source(row, resolver, is_comma_decimal)
        sources.append((_create_utterance_id(row, source), source))
    return sources


def _collect_times(rows: Iterable[ManifestRow]) -> set[str]:
    return {row.cells.get(column, "") for row in rows if "offset" in row.cells for column in ("offset", "duration")}


def _is_flat_torgo(rows: Sequence[ManifestRow]) -> bool:
    """Return whether `rows` look like the Hugging Face copy of TORGO."""
    if "speaker" in rows[0].cells and not rows[0].has_embedded_audio:
        return False
    match_count = sum(bool(torgo.FLAT_FILE_NAME_PATTERN.fullmatch(row.audio_file_name)) for row in rows)
    return match_count > len(rows) / 2


def _validate_required_cells(row: ManifestRow, columns: tuple[str, ...] = ("audio", "text")) -> None:
    for column in columns:
        if column not in row.cells:
            raise CorpusError(
                f"{row.origin}: '{column}' is missing. Give it as text. The row has: {format_items(row.cells)}."
            )


def _create_utterance(row: ManifestRow, source: AudioSource) -> Utterance:
    cells = row.cells
    sap_transcript = cells.get("sap_transcript", "")
    if sap_transcript:
        _validate_sap_transcript(row)

    audio_name = row.audio_name
    labels = {name: cell for name, cell in cells.items() if name not in _RESERVED_COLUMNS}
    name_without_microphone = _remove_microphone(audio_name)
    if name_without_microphone != audio_name:
        labels = {"take": name_without_microphone, **labels}

    return Utterance(
        id=_create_utterance_id(row, source),
        speaker=cells.get("speaker", ""),
        text=" ".join(cells["text"].split()),
        audio=(source,),
        origin=row.origin,
        prompt=cells.get("prompt", ""),
        sap_transcript=sap_transcript,
        labels=labels,
    )


def _create_utterance_id(row: ManifestRow, source: AudioSource) -> str:
    default_id = row.audio_name
    if source.row is not None:
        default_id += f"#{source.row}"
    if source.offset is not None:
        default_id += f"@{source.offset}"
    return row.cells.get("utterance_id") or default_id


def _create_source(row: ManifestRow, resolver: CaseInsensitiveResolver, is_comma_decimal: bool) -> AudioSource:
    listed_path = row.cells["audio"]
    if not listed_path:
        raise CorpusError(f"{row.origin}: 'audio' is empty. Give the file's path there, or remove the row.")
    if _NON_LOCAL_PATH_PATTERN.match(listed_path):
        raise CorpusError(
            f"{row.origin}: {listed_path} is not on this machine. Write the path relative to the manifest's directory."
        )
    normalized_path = os.path.normpath(listed_path.replace("\\", "/"))
    expanded_path = os.path.expanduser(normalized_path)  # noqa: PTH111 (Path.expanduser rejects "~name.wav")
    offset, duration = _parse_segment(row, is_comma_decimal)

    row_text = row.cells.get("parquet_row")
    if row_text and not row_text.isdecimal():
        raise CorpusError(f"{row.origin}: the parquet_row is '{row_text}'. Write a zero-based row index.")
    row_index = int(row_text) if row_text else None
    return AudioSource(_resolve_audio_path(row.path.parent, expanded_path, resolver), offset, duration, row_index)


def _resolve_audio_path(directory: Path, listed_path: str, resolver: CaseInsensitiveResolver) -> Path:
    """Resolve `listed_path` against a manifest's `directory`. Common Voice lists the bare names of files in `clips`."""
    path = resolver.resolve(directory / listed_path)
    if "/" not in listed_path and not os.path.lexists(path):
        clips_directory = resolver.resolve(directory / CLIPS_DIRECTORY)
        if clips_directory.is_dir():
            return resolver.resolve(clips_directory / listed_path)
    return path


def _parse_segment(row: ManifestRow, is_comma_decimal: bool) -> tuple[Seconds | None, Seconds | None]:
    """Return the row's offset and duration. Both are None if the row refers to an entire file."""
    cells = row.cells
    if "offset" not in cells:
        time_columns = [name for name in _AMBIGUOUS_TIME_COLUMNS if cells.get(name)]
        if len(time_columns) > 1:
            raise CorpusError(
                f"{row.origin}: {' and '.join(time_columns)} may be times in this file, or in one that it was cut "
                "from. For the first, give 'offset' and 'duration' instead. For the second, rename the columns."
            )
        return None, None
    if "onset" in cells:
        raise CorpusError(
            f"{row.origin}: beside 'onset', 'offset' may mean the end of speech, but dyssweep reads it as the start of "
            "a segment. Give 'offset' and 'duration' for a segment, or else rename both columns."
        )
    duration_text = cells.get("duration")
    if not cells["offset"] and not duration_text:
        return None, None
    offset = parse_seconds(cells["offset"] or "0", "offset", row.origin, is_comma_decimal=is_comma_decimal)
    if not duration_text:
        return offset, None
    return offset, parse_seconds(duration_text, "duration", row.origin, is_comma_decimal=is_comma_decimal)


def _validate_sap_transcript(row: ManifestRow) -> None:
    try:
        parsed_transcript = parse_markup(row.cells["sap_transcript"])
    except InvalidUtteranceError as error:
        raise CorpusError(f"{row.origin}: {error} Correct 'sap_transcript', or remove the row.") from None
    expected_text = remove_unknown_words(parsed_transcript.without_disfluencies)
    if normalize_text(expected_text) != normalize_text(row.cells["text"]):
        raise CorpusError(f"{row.origin}: 'text' does not match 'sap_transcript'. Correct that too, or empty it.")


def _remove_microphone(audio_name: str) -> str:
    """Remove the microphone from a TORGO or UA-Speech file name, so that the files of one utterance share a name."""
    without_torgo_microphone = re.sub(r"(?i)(head|array)mic", "", audio_name)
    return uaspeech.FILE_STEM_PATTERN.sub(r"\1_\2_\3", without_torgo_microphone)


def _infer_speaker(row: ManifestRow, settings: CorpusSettings) -> str:
    speaker = settings.infer_speaker(row.audio_name)
    if speaker:
        return speaker
    if settings.speaker_pattern:
        raise CorpusError(
            f"{row.origin}: corpus.speaker_pattern finds no speaker in '{row.audio_name}'. Correct the pattern."
        )
    if "speaker" in row.cells:
        raise CorpusError(f"{row.origin}: 'speaker' is empty. Fill it in, or remove the row.")
    raise MissingSpeakerColumnError(
        f"{row.origin}: 'speaker' is missing. Add a 'speaker' column. Or set corpus.speaker if all rows are from one "
        "person, or corpus.speaker_pattern if the paths name the speakers."
    )


def _validate_offsets(rows: Sequence[ManifestRow], utterances: Sequence[Utterance]) -> None:
    """Reject an empty offset in a segmented file, because the row would be scored against another segment's audio."""
    files = [(utterance.audio[0].path, utterance.audio[0].row) for utterance in utterances]
    segmented_files = {file for file, row in zip(files, rows, strict=True) if row.cells.get("offset")}
    for file, row in zip(files, rows, strict=True):
        if file not in segmented_files or row.cells.get("offset") != "":
            continue
        if row.path.suffix.lower() not in JSON_LINES_SUFFIXES:  # in NeMo's manifests, a null offset means 0
            raise CorpusError(
                f"{row.origin}: other rows are segments of this file, and this row's 'offset' is empty. "
                "Give it an offset, which is 0 for the start of the file."
            )


def _group_by_speaker(utterances: Iterable[Utterance]) -> CorpusListing:
    """Group `utterances` by speaker, and reject conflicting spellings, conflicting severities and duplicate ids."""
    utterances_by_speaker: dict[str, dict[str, Utterance]] = defaultdict(dict)
    spellings: dict[str, str] = {}
    severities: dict[str, str] = {}
    for utterance in utterances:
        origin = utterance.origin
        speaker = utterance.speaker
        first_spelling = spellings.setdefault(fold_case(speaker), speaker)
        if first_spelling != speaker:
            raise CorpusError(
                f"{origin}: the speaker {speaker!a} is written {first_spelling!a} above. Use one spelling for each "
                "person, and distinct names for different people."
            )

        severity = fold_case(utterance.labels.get("severity", ""))
        if severity not in MISSING_VALUES:
            first_severity = severities.setdefault(speaker, severity)
            if first_severity != severity:
                raise CorpusError(
                    f"{origin}: the severity of {speaker} is '{severity}' here and '{first_severity}' above. "
                    "Give each speaker one severity, or rename the column."
                )

        first_utterance = utterances_by_speaker[speaker].setdefault(utterance.id, utterance)
        if first_utterance is not utterance:
            raise CorpusError(f"{origin}: {utterance.id} is already listed ({first_utterance.origin}). Remove one row.")
    return CorpusListing({speaker: list(by_id.values()) for speaker, by_id in utterances_by_speaker.items()})
