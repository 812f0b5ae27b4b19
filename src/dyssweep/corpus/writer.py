"""Writing a loaded corpus as CSV: a manifest of its recordings, and a table of its exclusions."""

import re
from collections.abc import Iterable
from pathlib import Path

from dyssweep.common.files import check_output_path, write_file
from dyssweep.common.tables import format_csv
from dyssweep.corpus.loader import Corpus, Speaker
from dyssweep.corpus.recordings import Recording
from dyssweep.errors import ConfigError, CorpusError

_REQUIRED_COLUMNS = ("audio", "speaker", "text")
_EXCLUSION_COLUMNS = ("speaker", "utterance", "reason", "take_kept", "detail")
_LINE_WITH_SURROGATE = re.compile(r"(?m)^.*[\ud800-\udfff].*")


def write_manifest(corpus: Corpus, path: Path | str) -> Path:
    """Write a CSV manifest that reads back as the same recordings.

    Args:
        corpus: The result of `read_corpus`.
        path: The file to write. Audio below its directory is listed by a relative path.

    Returns:
        The manifest's path.

    Raises:
        DyssweepError: If `path` does not end in .csv, or already exists with other content.
    """
    path = Path(path)
    manifest_directory = path.parent.resolve()
    rows = [
        _create_manifest_row(recording, speaker, manifest_directory)
        for speaker in corpus.speakers.values()
        for recording in speaker.recordings
    ]
    non_empty_columns = [name for row in rows for name, value in row.items() if value not in ("", None)]
    columns = list(dict.fromkeys([*_REQUIRED_COLUMNS, *non_empty_columns]))
    return write_new_csv(path, format_csv(columns, (map(row.get, columns) for row in rows)))


def format_exclusions_csv(speakers: Iterable[Speaker]) -> str:
    """Return a CSV table of the excluded utterances and the rejected microphone files of `speakers`."""
    rows = []
    for speaker in speakers:
        for has_recording, exclusions in ((False, speaker.left_out), (True, speaker.passed_over)):
            for exclusion in exclusions:
                rows.append((exclusion.speaker, exclusion.id, exclusion.reason, has_recording, exclusion.detail))
    table = format_csv(_EXCLUSION_COLUMNS, rows)
    return table.encode(errors="backslashreplace").decode()  # the name of an excluded file may not be valid UTF-8


def write_new_csv(path: Path, content: str) -> Path:
    """Write `content` to `path` and return `path`. A different file is never replaced, since it may have been edited.

    Raises:
        ConfigError: If `path` does not end in .csv.
        CorpusError: If `content` cannot be encoded as UTF-8.
        OutputExistsError: If `path` exists, and is neither empty nor equal to `content`.
    """
    if path.suffix.lower() != ".csv":
        raise ConfigError(f"{path} would hold CSV. Give it a name that ends in .csv.")
    invalid_line = _LINE_WITH_SURROGATE.search(content)
    if invalid_line:
        raise CorpusError(
            f"{path} cannot hold this row, which is not UTF-8 text: {invalid_line[0]!a}. Rename or correct it."
        )
    check_output_path(path, lambda existing: existing.is_file() and existing.read_bytes() in (b"", content.encode()))
    write_file(path, content)
    return path


def _create_manifest_row(recording: Recording, speaker: Speaker, manifest_directory: Path) -> dict[str, object]:
    utterance = recording.utterance
    source = recording.source
    audio_path = source.path.parent.resolve() / source.path.name
    if audio_path.is_relative_to(manifest_directory):
        audio_path = audio_path.relative_to(manifest_directory)
    return {
        **utterance.labels,
        **speaker.traits,
        "audio": str(audio_path),
        "speaker": speaker.name,
        "text": utterance.text,
        "utterance_id": utterance.id,
        "prompt": utterance.prompt,
        "sap_transcript": utterance.sap_transcript,
        "microphone": source.microphone or recording.get_label("microphone"),
        "parquet_row": source.row,
        "offset": source.offset,
        "duration": source.duration,
        "seconds": round(recording.seconds, 3),
    }
