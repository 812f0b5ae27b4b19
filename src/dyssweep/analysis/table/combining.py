"""Combining the results of several sweeps into one table, so that their arms can be compared."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from dyssweep.analysis.options import LANGUAGE_ATTRIBUTE
from dyssweep.analysis.table.texts import COUNT_COLUMNS_BY_METRIC, RAW_TEXT_COLUMNS, has_columns, renormalize_sweep
from dyssweep.common.formatting import format_items
from dyssweep.common.languages import DEFAULT_LANGUAGE
from dyssweep.errors import AnalysisError

_COUNT_COLUMNS = [column for columns in COUNT_COLUMNS_BY_METRIC.values() for column in columns]
_RUN_COLUMNS = ("seed", "fold")
_UTTERANCE_COLUMNS = ["speaker", "utterance"]


def combine_results(tables: Mapping[str, pd.DataFrame], main_arms: Mapping[str, str]) -> pd.DataFrame:
    """Concatenate `tables`, with their arms named after the tables.

    If every table has raw texts, all are scored again, since the sweeps may have used different normalisers.
    Each speaker keeps the utterances that all of their tables tested, unless there are none.

    Args:
        tables: Results tables, by name.
        main_arms: The arm of each table that takes the table's name, as a table's only arm does. Any other arm is
            named `ARM (NAME)`.

    Raises:
        AnalysisError: If the tables differ in their language.
    """
    languages = {name: table.attrs.get(LANGUAGE_ATTRIBUTE) for name, table in tables.items()}
    distinct_languages = set(filter(None, languages.values()))
    if len(distinct_languages) > 1:
        descriptions = format_items(f"{name} is in '{language}'" for name, language in languages.items() if language)
        raise AnalysisError(f"Results in different languages cannot be compared: {descriptions}.")
    language = next(iter(distinct_languages), None)

    renamed = [_rename_arms(name, table, main_arms[name]) for name, table in tables.items()]
    # A column that one table lacks would be incomplete, except that a missing seed or fold marks a fixed system.
    shared_columns = [column for column in renamed[0].columns if all(column in table for table in renamed)]
    columns = list(dict.fromkeys([*shared_columns, *_RUN_COLUMNS]))
    combined = pd.concat([table.filter(columns) for table in renamed], ignore_index=True)
    if has_columns(combined, tuple(_UTTERANCE_COLUMNS)):
        combined = _align_test_sets(combined, np.repeat(list(tables), [len(table) for table in renamed]))
    if has_columns(combined, RAW_TEXT_COLUMNS) and len(combined):
        combined = renormalize_sweep(combined, language or DEFAULT_LANGUAGE)
        combined = combined.drop(columns=_COUNT_COLUMNS, errors="ignore")
    combined.attrs = {LANGUAGE_ATTRIBUTE: language} if language else {}
    return combined


def _align_test_sets(combined: pd.DataFrame, table_names: np.ndarray) -> pd.DataFrame:
    """Keep each speaker's common utterances, with the first table's prompts. `table_names` has each row's table."""
    keys = combined[_UTTERANCE_COLUMNS].astype(str).assign(table=table_names)
    table_counts = keys.groupby(_UTTERANCE_COLUMNS, dropna=False)["table"].transform("nunique")
    is_common = table_counts == keys.groupby("speaker", dropna=False)["table"].transform("nunique")
    is_kept = is_common | ~is_common.groupby(keys["speaker"], dropna=False).transform("any")
    combined, keys = (frame[is_kept].reset_index(drop=True) for frame in (combined, keys))
    if "prompt" in combined:
        # Each sweep groups near-duplicate texts into prompts itself, so its labels depend on its other texts.
        first_rows = keys.index.to_series().groupby([keys["speaker"], keys["utterance"]], dropna=False).transform("min")
        combined["prompt"] = combined["prompt"].to_numpy()[first_rows]
    if "fold" in combined:
        combined["fold"] = _label_distinct_folds(combined["fold"], keys)
    return combined


def _label_distinct_folds(folds: pd.Series, keys: pd.DataFrame) -> pd.Series:
    """Append the table's name to the folds of a speaker's table that assigns utterances unlike an earlier table.

    Runs are paired by seed and fold, which is valid only if equal folds have equal test sets.
    """
    labels = folds.astype(object)
    for _, speaker_rows in keys.assign(fold=folds).dropna(subset="fold").groupby("speaker"):
        names_by_assignment: dict[frozenset[tuple[object, object]], object] = {}
        for name, rows in speaker_rows.groupby("table", sort=False):
            assignment = frozenset(zip(rows["utterance"], rows["fold"], strict=True))
            first_name = names_by_assignment.setdefault(assignment, name)
            if first_name != speaker_rows["table"].iloc[0]:
                labels.loc[rows.index] = [f"{fold} ({first_name})" for fold in rows["fold"]]
    return labels.infer_objects()


def _rename_arms(name: str, table: pd.DataFrame, main_arm: str) -> pd.DataFrame:
    table = table.rename(columns=lambda column: str(column).strip().lower())
    if "arm" not in table:
        return table.assign(arm=name)
    arms = table["arm"].unique()
    names = {arm: name if arm == main_arm or len(arms) == 1 else f"{arm} ({name})" for arm in arms}
    return table.assign(arm=table["arm"].map(names))
