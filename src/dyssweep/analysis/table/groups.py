"""Assignment of speakers to groups, such as severity levels."""

from collections import Counter
from collections.abc import Iterable, Mapping, Set
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from dyssweep.analysis.table.encoding import EncodedResults
from dyssweep.common.formatting import format_items, suggest_choice
from dyssweep.common.tables import read_table_rows, unescape_formula
from dyssweep.common.text import fold_case
from dyssweep.errors import AnalysisError, ConfigError

GroupSource: TypeAlias = str | Path | pd.DataFrame | Mapping[Any, Any] | None
"""A column's name, a table with a row for each speaker, a mapping from speaker to group, or None for `severity`."""

MODEL_LABELLED = "model-labelled"
MAX_GROUP_COUNT = 30

_DEFAULT_COLUMN = "severity"


def resolve_speaker_groups(table: EncodedResults, groups: GroupSource) -> dict[Any, str]:
    """Return the group of each speaker in `table`, omitting speakers whose group is blank.

    Group names are case-insensitive. So are speakers' names, where there is no exact match.

    Raises:
        ConfigError: If `groups` names a missing column.
        AnalysisError: If `groups` matches no speaker, puts a speaker in two groups, or has too many groups.
    """
    speakers_by_name = {str(speaker): speaker for speaker in table.speaker.names}
    assignments = _match_speaker_names(_load_assignments(table.frame, groups), speakers_by_name.keys())
    distinct_assignments = {(name, str(group).strip()) for name, group in assignments if not pd.isna(group)}

    spellings: dict[str, str] = {}
    groups_by_speaker: dict[Any, str] = {}
    for name, written_group in sorted(distinct_assignments):
        if not written_group or name not in speakers_by_name:
            continue
        group = spellings.setdefault(fold_case(written_group), written_group)
        first_group = groups_by_speaker.setdefault(speakers_by_name[name], group)
        if first_group != group:
            raise AnalysisError(
                f"The speaker {name} is in two groups, '{first_group}' and '{group}'. "
                "Assign each speaker to one group, or group by another column."
            )
    if len(spellings) > MAX_GROUP_COUNT:
        raise AnalysisError(f"There are {len(spellings)} groups, and the limit is {MAX_GROUP_COUNT}. Merge some.")
    return groups_by_speaker


def read_groups(path: Path) -> dict[str, str]:
    """Read each speaker's group from a table with the columns `speaker` and either `group` or `severity`.

    A corpus manifest is such a table.

    Raises:
        AnalysisError: If a column is missing, a speaker is blank or in two groups, or no speaker has a group.
    """
    located_rows = []
    for line_number, row in read_table_rows(path, ("speaker",)):
        unescaped_row = {column: unescape_formula(cell) for column, cell in row.items()}
        located_rows.append((f"line {line_number}", unescaped_row))
    return _parse_group_rows(str(path), located_rows)


def is_model_labelled(row: Mapping[str, str]) -> bool:
    """Return whether the `source` column of `row` marks its label as a model's prediction."""
    return fold_case(row.get("source", "")) == MODEL_LABELLED


def _load_assignments(frame: pd.DataFrame, groups: GroupSource) -> list[tuple[Any, Any]]:
    """Return the (speaker, group) pairs that `groups` specifies, as written."""
    if groups is None:
        return _load_assignments(frame, _DEFAULT_COLUMN) if _DEFAULT_COLUMN in frame.columns else []
    if isinstance(groups, Path):
        return list(read_groups(groups).items())
    if isinstance(groups, pd.DataFrame):
        return list(_parse_group_frame(groups).items())
    if not isinstance(groups, str):
        return list(groups.items())

    column = groups.lower()
    if column not in frame.columns:
        suggestion = suggest_choice(column, frame.columns)
        raise ConfigError(f"There is no column '{column}' to group speakers by. {suggestion}")
    distinct_rows = frame[["speaker", column]].drop_duplicates().to_numpy(object).tolist()
    return [(speaker, group) for speaker, group in distinct_rows]


def _match_speaker_names(assignments: Iterable[tuple[Any, Any]], result_names: Set[str]) -> list[tuple[str, Any]]:
    """Respell the speakers in `assignments` as in `result_names`, and check that at least one of them matches."""
    names_by_folded_name = {fold_case(name): name for name in result_names}
    matched_assignments = []
    for speaker, group in assignments:
        name = str(speaker)
        if name not in result_names:
            name = names_by_folded_name.get(fold_case(name), name)
        matched_assignments.append((name, group))

    assigned_names = {name for name, _ in matched_assignments}
    _validate_leading_zeros(assigned_names, result_names)
    if assigned_names and assigned_names.isdisjoint(result_names):
        raise AnalysisError(f"The groups name none of the results' speakers, who are: {format_items(result_names)}.")
    return matched_assignments


def _validate_leading_zeros(assigned_names: Set[str], result_names: Set[str]) -> None:
    """Raise `AnalysisError` if a numeric speaker name fails to match only because of leading zeros."""
    unmatched_names = {name.lstrip("0"): name for name in assigned_names - result_names}
    for result_name in sorted(result_names - assigned_names):
        assigned_name = unmatched_names.get(result_name.lstrip("0"))
        if result_name.isdecimal() and assigned_name:
            raise AnalysisError(
                f"The groups have the speaker {assigned_name}, and the results have {result_name}. A spreadsheet drops "
                "leading zeros unless the column is formatted as text. Use the same name in both."
            )


def _parse_group_frame(frame: pd.DataFrame) -> dict[str, str]:
    text_frame = frame.rename(columns=lambda name: str(name).lower()).astype(object).fillna("").astype(str)
    if "speaker" not in text_frame:
        raise AnalysisError("The table of groups has no column 'speaker'. Add one.")
    located_rows = [(f"row {index}", row) for index, row in enumerate(text_frame.to_dict("records"))]
    return _parse_group_rows("The table of groups", located_rows)


def _parse_group_rows(table_name: str, located_rows: Iterable[tuple[str, Mapping[str, str]]]) -> dict[str, str]:
    """Map speakers to groups. `table_name` and each row's location appear in error messages."""
    groups: dict[str, str] = {}
    model_labelled_speakers = set()
    for location, row in located_rows:
        speaker = row["speaker"]
        group = row.get("group", row.get(_DEFAULT_COLUMN))
        if group is None:
            raise AnalysisError(f"{table_name} has no column 'group' or '{_DEFAULT_COLUMN}'. Add or rename one.")
        if not group:
            continue
        if not speaker:
            raise AnalysisError(f"{table_name}, {location}: 'speaker' is empty. Fill it in, or remove the row.")
        if fold_case(groups.setdefault(speaker, group)) != fold_case(group):
            raise AnalysisError(f"{table_name}, {location}: {speaker} is in another group in an earlier row. Keep one.")
        if is_model_labelled(row):
            model_labelled_speakers.add(speaker)
    if not groups:
        raise AnalysisError(f"{table_name} gives no speaker a group. Add a row for each speaker under the header.")
    return _mark_model_labelled_groups(groups, model_labelled_speakers)


def _mark_model_labelled_groups(groups: Mapping[str, str], model_labelled_speakers: Set[str]) -> dict[str, str]:
    """Add a suffix to the names of groups with predicted members, so that no output presents them as human ratings."""
    group_sizes = Counter(fold_case(group) for group in groups.values())
    predicted_counts = Counter(fold_case(groups[speaker]) for speaker in model_labelled_speakers)
    suffixes = {}
    for key, predicted_count in predicted_counts.items():
        is_partial = predicted_count < group_sizes[key]
        suffixes[key] = f" (partly {MODEL_LABELLED})" if is_partial else f" ({MODEL_LABELLED})"
    return {speaker: group + suffixes.get(fold_case(group), "") for speaker, group in groups.items()}
