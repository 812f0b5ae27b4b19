"""Readers that build a results table from CSV, TSV, workbooks, JSON Lines, parquet, Kaldi `text` or sclite `trn`."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from dyssweep.analysis.table.encoding import ID_COLUMNS
from dyssweep.analysis.table.texts import TEXT_COLUMNS
from dyssweep.audio.parquet import open_parquet
from dyssweep.common.formatting import format_items
from dyssweep.common.id_files import IdLine, index_by_id, read_content_lines, read_id_file, split_first_field
from dyssweep.common.tables import (
    ESCAPED_FORMULA_PATTERN,
    JSON_LINES_SUFFIXES,
    PARQUET_SUFFIXES,
    read_json_lines,
    read_table_cells,
)
from dyssweep.errors import ConfigError, InputFileError, InvalidUtteranceError, format_parameter

MAX_PARQUET_ROWS = 20_000_000

_ROWS_PER_BATCH = 5000
# In JSON Lines, each of these keys must be in every row or in none.
_UNIFORM_JSON_KEYS = {*ID_COLUMNS, *TEXT_COLUMNS}
_TRN_LINE_PATTERN = re.compile(r"(?P<text>.*)\(\s*(?P<id>[^\s()]+)\s*\)")
_TRN_ALTERNATIVES_PATTERN = re.compile(r"\{[^{}]*/[^{}]*\}")
_SPEAKER_PREFIX_PATTERN = re.compile(r"[^-]+(?=-)|[^_]+(?=_)")


def read_results(path: Path) -> pd.DataFrame:
    """Read a results table, in the format that its suffix indicates. Every value in a text format is read as a string.

    Raises:
        InputFileError: If the file is malformed, has no rows, or is in an unsupported format.
    """
    suffix = path.suffix.lower()
    if suffix == ".trn":
        raise InputFileError(
            f"{path} holds only hypotheses. Supply their references with {format_parameter('reference')}."
        )

    if suffix in JSON_LINES_SUFFIXES:
        table = build_frame(_iter_json_rows(path))
    elif suffix in PARQUET_SUFFIXES:
        try:
            table = _read_parquet(path)
        except InvalidUtteranceError as error:
            # `open_parquet` reports a damaged file as an error in a corpus.
            raise InputFileError(str(error)) from None
    else:
        table = _read_text_table(path)
    if table.empty:
        raise InputFileError(f"{path} has no rows of results. Check that it is the right file, and is not truncated.")
    return table


def read_transcripts(
    reference: Path | str,
    hypotheses: Mapping[str, Path | str | Sequence[Path | str]],
    *,
    utt2spk: Path | str | None = None,
) -> pd.DataFrame:
    """Build a results table for `significance` from Kaldi `text` or sclite `trn` files.

    Args:
        reference: The file of reference transcripts.
        hypotheses: For each arm, its file of hypotheses, or one file for each of its seeds. An arm with one file is a
            fixed system.
        utt2spk: A Kaldi file that maps utterances to speakers. Default: the file `utt2spk` in the directory of
            `reference`. Without one, the speaker is the part of an utterance's id before the first hyphen, or failing
            that before the first underscore.

    Raises:
        DyssweepError: If a file is malformed, the files' ids differ, or an utterance has no speaker.
    """
    reference_path = Path(reference)
    references = _read_transcript_file(reference_path)
    utterance_ids = list(references)
    speakers = _resolve_speakers(reference_path, utterance_ids, utt2spk)
    paths_by_arm = {arm: _list_paths(files) for arm, files in hypotheses.items()}
    if not paths_by_arm or not all(paths_by_arm.values()):
        raise ConfigError(f"Supply a file of hypotheses for each arm, to score against {reference}.")

    reference_rows = pd.DataFrame(
        {"speaker": speakers, "utterance": utterance_ids, "reference": list(references.values())}
    )
    tables = []
    for arm, paths in paths_by_arm.items():
        is_seedless = len(paths) == 1
        for seed, path in enumerate(paths):
            texts_by_id = _read_transcript_file(path)
            _validate_same_ids(references, texts_by_id, reference_path, path)
            texts = [texts_by_id[utterance_id] for utterance_id in utterance_ids]
            tables.append(reference_rows.assign(arm=arm, seed="" if is_seedless else str(seed), hypothesis=texts))
    return pd.concat(tables, ignore_index=True)


def build_frame(rows: Iterable[Any], columns: Sequence[str] | None = None) -> pd.DataFrame:
    """Build a DataFrame from `rows` in batches, because Python strings take several times the memory of its columns.

    Args:
        rows: Mappings, or sequences of cells.
        columns: The column names, as for the `DataFrame` constructor.
    """
    remaining_rows = iter(rows)
    frames = []
    while batch := list(islice(remaining_rows, _ROWS_PER_BATCH)):
        frames.append(pd.DataFrame(batch, columns=columns))
    return pd.concat(frames, ignore_index=True) if frames else pd.DataFrame(columns=columns)


def _read_text_table(path: Path) -> pd.DataFrame:
    columns, rows = read_table_cells(path, ID_COLUMNS)
    table = build_frame((cells for _, cells in rows), columns).drop(columns="", errors="ignore")
    if table.empty:
        return table
    for column in table.columns:
        # Remove the apostrophe that stops a spreadsheet from evaluating a cell as a formula.
        if table[column].str.startswith("'").any():
            table[column] = table[column].str.replace(ESCAPED_FORMULA_PATTERN, r"\1", regex=True)
    return table


def _iter_json_rows(path: Path) -> Iterator[dict[str, str | None]]:
    expected_keys: set[str] | None = None
    for line_number, row in read_json_lines(path):
        actual_keys = _UNIFORM_JSON_KEYS.intersection(row)
        if expected_keys is None:
            expected_keys = actual_keys
        if actual_keys != expected_keys:
            keys = format_items(sorted(actual_keys ^ expected_keys))
            raise InputFileError(
                f"{path}, line {line_number}: only one of this row and the first row has {keys} as text. "
                'Include it in every row, as "" where it is empty.'
            )
        yield row


def _read_parquet(path: Path) -> pd.DataFrame:
    """Read the columns that are not nested, and decode binary columns as text."""
    import pyarrow

    with open_parquet(path) as file:
        if file.metadata.num_rows > MAX_PARQUET_ROWS:
            raise InputFileError(f"{path} is over the limit of {MAX_PARQUET_ROWS:,} rows. Split it by speaker.")
        table = file.read([field.name for field in file.schema_arrow if not pyarrow.types.is_nested(field.type)])
        binary_types = (pyarrow.binary(), pyarrow.large_binary())
        text_fields = [
            (field.name, pyarrow.large_string() if field.type in binary_types else field.type) for field in table.schema
        ]
        return table.cast(pyarrow.schema(text_fields)).to_pandas(ignore_metadata=True)


def _list_paths(files: Path | str | Sequence[Path | str]) -> list[Path]:
    if isinstance(files, Path | str):
        return [Path(files)]
    return [Path(file) for file in files]


def _read_transcript_file(path: Path) -> dict[str, str]:
    """Return the texts by utterance id. The format is trn if the suffix or most lines say so, and otherwise Kaldi."""
    lines = read_content_lines(path)
    trn_matches = {line_number: _TRN_LINE_PATTERN.fullmatch(line) for line_number, line in lines.items()}
    trn_line_count = sum(match is not None for match in trn_matches.values())
    if path.suffix.lower() == ".trn" or trn_line_count > len(lines) / 2:
        entries = {line_number: _parse_trn_line(path, line_number, match) for line_number, match in trn_matches.items()}
    else:
        entries = {line_number: split_first_field(line) for line_number, line in lines.items()}
    return _get_values(index_by_id(path, entries))


def _parse_trn_line(path: Path, line_number: int, match: re.Match[str] | None) -> tuple[str, str]:
    """Return the utterance id and the text."""
    if match is None:
        raise InputFileError(
            f"{path}, line {line_number}: a trn line ends with its id in parentheses, as in (F01-001). Add the id."
        )
    if _TRN_ALTERNATIVES_PATTERN.search(match["text"]):
        raise InputFileError(f"{path}, line {line_number}: alternatives in braces are not supported. Keep one of them.")
    return match["id"], match["text"].strip()


def _resolve_speakers(reference_path: Path, utterance_ids: Sequence[str], utt2spk: Path | str | None) -> list[str]:
    utt2spk_path = reference_path.with_name("utt2spk") if utt2spk is None else Path(utt2spk)
    if utt2spk is not None or utt2spk_path.is_file():
        speakers_by_id = _get_values(read_id_file(utt2spk_path))
        advice = f"Add them to {utt2spk_path}."
    else:
        speakers_by_id = {utterance_id: _parse_speaker_prefix(utterance_id) for utterance_id in utterance_ids}
        advice = "Supply an utt2spk file, or begin each id with its speaker, as in F01-001."
    unassigned_ids = [utterance_id for utterance_id in utterance_ids if not speakers_by_id.get(utterance_id)]
    if unassigned_ids:
        raise InputFileError(
            f"These utterances of {reference_path} have no speaker: {format_items(unassigned_ids)}. {advice}"
        )
    return [speakers_by_id[utterance_id] for utterance_id in utterance_ids]


def _parse_speaker_prefix(utterance_id: str) -> str:
    match = _SPEAKER_PREFIX_PATTERN.match(utterance_id)
    return match[0] if match else ""


def _get_values(lines_by_id: Mapping[str, IdLine]) -> dict[str, str]:
    return {utterance_id: line.value for utterance_id, line in lines_by_id.items()}


def _validate_same_ids(
    references: Mapping[str, str], hypotheses: Mapping[str, str], reference_path: Path, hypothesis_path: Path
) -> None:
    missing_ids = [utterance_id for utterance_id in references if utterance_id not in hypotheses]
    if missing_ids:
        raise InputFileError(
            f"{hypothesis_path} lacks {len(missing_ids)} of the utterances in {reference_path}: "
            f"{format_items(missing_ids)}. For an empty hypothesis, list the id with no text."
        )
    extra_ids = [utterance_id for utterance_id in hypotheses if utterance_id not in references]
    if extra_ids:
        raise InputFileError(
            f"{hypothesis_path} has utterances that {reference_path} lacks: {format_items(extra_ids)}. "
            "Add them to the reference, or remove them."
        )
