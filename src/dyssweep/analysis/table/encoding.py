"""Validation and scoring of a results table, and its conversion to arrays of codes and counts."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from dyssweep.analysis.array_types import BoolArray, FloatArray, IntArray
from dyssweep.analysis.options import AnalysisOptions
from dyssweep.analysis.table.columns import (
    EncodedColumn,
    encode_column,
    encode_id_column,
    format_example_rows,
    parse_count_column,
    validate_unambiguous_names,
)
from dyssweep.analysis.table.texts import (
    COUNT_COLUMNS_BY_METRIC,
    RAW_TEXT_COLUMNS,
    TEXT_COLUMNS,
    has_columns,
    has_usable_counts,
    score_table,
)
from dyssweep.common.formatting import format_items, suggest_choice
from dyssweep.common.text import is_sentence
from dyssweep.corpus.types import SEEN
from dyssweep.errors import AnalysisError, ConfigError, format_parameter

ID_COLUMNS = ("speaker", "arm", "utterance")

_MISSING_VALUE_SPELLINGS = {"", "nan", "na", "<na>", "none", "null"}


@dataclass(frozen=True)
class EncodedResults:
    """A validated results table. Every column and array has one entry for each row of `frame`.

    Attributes:
        frame: The input table, with lower-case column names and any rescoring applied.
        speaker: The speaker.
        part: The part of the test set that the row is analysed in, or "" if the test set is not partitioned.
        arm: The arm.
        seed: The seed, or "" if it is missing.
        fold: The fold, or "" if it is missing.
        utterance: The utterance's identifier.
        prompt_codes: The prompt. A row without one is grouped by its reference, or failing that by its utterance.
        reference: The reference, as scored.
        encode_hypotheses: Returns the hypotheses, as scored. It is lazy, because a table with counts seldom needs them.
        errors: The number of errors, in the unit of `metric`.
        words: The reference's length, in the unit of `metric`.
        metric: What was counted: words (`wer`), characters (`cer`), or words and unspaced characters (`mer`).
        is_looped: Whether the hypothesis is a decoder loop, according to `detect_loops`.
        is_seedless: Whether the row has no seed although other rows have one, as for an untrained arm. In a table
            without seeds, the fold is used instead, except that all rows of a sweep with no trained arm are seedless.
        has_precomputed_counts: Whether the counts were read from columns, instead of computed from the texts here.
        has_two_references: Whether rows were scored against the better of two references, so that `words` can differ
            between arms.
    """

    frame: pd.DataFrame
    speaker: EncodedColumn
    part: EncodedColumn
    arm: EncodedColumn
    seed: EncodedColumn
    fold: EncodedColumn
    utterance: EncodedColumn
    prompt_codes: IntArray
    reference: EncodedColumn
    encode_hypotheses: Callable[[], EncodedColumn]
    errors: FloatArray
    words: FloatArray
    metric: str
    is_looped: BoolArray
    is_seedless: BoolArray
    has_precomputed_counts: bool
    has_two_references: bool


def encode_results(frame: pd.DataFrame, options: AnalysisOptions) -> EncodedResults:
    """Validate and encode a results table, and score its texts unless it has usable counts.

    Args:
        frame: A table as documented for `significance`. It is not modified.
        options: The result of `resolve_options`.

    Raises:
        AnalysisError: If a column is missing, a value is invalid, or rows are duplicated.
        ConfigError: If the option `apart` names no column.
    """
    frame = _standardize_columns(frame, options)
    speaker, arm, utterance = (encode_id_column(frame, column) for column in ID_COLUMNS)
    validate_unambiguous_names(speaker, "speaker")
    validate_unambiguous_names(arm, "arm")
    seed = encode_column(frame, "seed", _normalize_run_label)
    fold = encode_column(frame, "fold", _normalize_run_label)

    scored = score_table(frame, options)
    frame, reference, errors, words = scored.frame, scored.reference, scored.errors, scored.words

    # Capped counts with half-integer lengths can only come from two-reference scoring.
    has_two_references = options["sap"] or bool((words % 1).any() and (errors <= words).all())
    if not has_two_references:
        _validate_integer_counts(frame, COUNT_COLUMNS_BY_METRIC[options["metric"]], errors, words)

    table = EncodedResults(
        frame=frame,
        speaker=speaker,
        part=_encode_parts(frame, options["apart"]),
        arm=arm,
        seed=seed,
        fold=fold,
        utterance=utterance,
        prompt_codes=_encode_prompts(frame, fallback=reference if "reference" in frame.columns else utterance),
        reference=reference,
        encode_hypotheses=scored.encode_hypotheses,
        errors=np.minimum(errors, words) if options["cap"] else errors,
        words=words,
        metric=scored.metric,
        is_looped=scored.is_looped,
        is_seedless=_find_seedless_rows(frame, seed, fold),
        has_precomputed_counts=scored.has_precomputed_counts,
        has_two_references=has_two_references,
    )
    _validate_unique_rows(table)
    _validate_consistent_seeding(table)
    return table


def _standardize_columns(frame: pd.DataFrame, options: AnalysisOptions) -> pd.DataFrame:
    """Lower-case the column names, select the raw texts if they are to be scored as written, and validate the shape."""
    if not isinstance(frame, pd.DataFrame):
        raise AnalysisError(
            f"The results must be a DataFrame, not {type(frame).__name__}. Read a file with dyssweep.results."
        )
    frame = frame.rename(columns=lambda name: str(name).strip().lower())
    if has_columns(frame, RAW_TEXT_COLUMNS) and not options["normalize"]:
        frame = frame.assign(reference=frame["raw_reference"], hypothesis=frame["raw_hypothesis"])

    _validate_required_columns(frame, options)
    if frame.columns.has_duplicates:
        duplicates = frame.columns[frame.columns.duplicated()].unique()
        raise AnalysisError(f"The results have several columns named {format_items(duplicates)}. Keep one of each.")
    if frame.empty:
        raise AnalysisError("The results are empty. Wait for a trial to finish, or supply a table with rows.")
    return frame


def _validate_required_columns(frame: pd.DataFrame, options: AnalysisOptions) -> None:
    missing = [f"'{column}'" for column in ID_COLUMNS if column not in frame.columns]
    if not has_usable_counts(frame, options) and not has_columns(frame, TEXT_COLUMNS):
        errors_column, length_column = COUNT_COLUMNS_BY_METRIC[options["metric"]]
        if options["normalize"]:
            missing.append(f"either '{errors_column}' and '{length_column}' or 'reference' and 'hypothesis'")
        else:
            missing.append("'reference' and 'hypothesis', to score as written")
    if missing:
        raise AnalysisError(
            f"The results lack columns: {format_items(missing)}. "
            f"They have: {format_items(frame.columns) or 'none'}. Add or rename the missing ones."
        )


def _validate_integer_counts(
    frame: pd.DataFrame, count_columns: tuple[str, str], errors: FloatArray, words: FloatArray
) -> None:
    fractional_rows = np.flatnonzero(errors % 1 + words % 1)
    if fractional_rows.size:
        examples = format_example_rows(frame, fractional_rows, *count_columns)
        raise AnalysisError(
            f"'{count_columns[0]}' and '{count_columns[1]}' must be integers:{examples}"
            "Only capped scoring against two references gives half-integers. "
            f"Correct these rows, or add {format_parameter('sap')}."
        )


def _validate_unique_rows(table: EncodedResults) -> None:
    keys = pd.DataFrame(
        {
            "speaker": table.speaker.codes,
            "arm": table.arm.codes,
            "seed": table.seed.codes,
            "fold": np.where(table.is_seedless, -1, table.fold.codes),
            "utterance": table.utterance.codes,
        }
    )
    duplicate_rows = np.flatnonzero(keys.duplicated())
    if duplicate_rows.size:
        raise AnalysisError(
            f"The results have duplicate rows:{format_example_rows(table.frame, duplicate_rows)}"
            "Drop the duplicates, or distinguish them by 'seed', 'fold' or 'utterance'."
        )


def _validate_consistent_seeding(table: EncodedResults) -> None:
    speaker_arm_codes = table.speaker.combine_codes(table.arm)
    is_in_seeded_arm = np.isin(speaker_arm_codes, speaker_arm_codes[~table.is_seedless])
    inconsistent_rows = np.flatnonzero(table.is_seedless & is_in_seeded_arm)
    if inconsistent_rows.size:
        examples = format_example_rows(table.frame, inconsistent_rows)
        raise AnalysisError(
            f"These rows have no seed, but other rows of their speaker and arm do:{examples}"
            "Fill in the seed. Leave it empty only for an untrained arm."
        )


def _normalize_run_label(value: object) -> str:
    """Convert a seed or a fold to a string, so that 1, 1.0 and "1" are equal and a missing value is ""."""
    text = str(value).strip()
    return "" if text.lower() in _MISSING_VALUE_SPELLINGS else text.removesuffix(".0")


def _encode_prompts(frame: pd.DataFrame, fallback: EncodedColumn) -> IntArray:
    prompt = encode_column(frame, "prompt", lambda value: str(value).strip())
    return np.where(prompt.get_row_mask(""), len(prompt.names) + fallback.codes, prompt.codes)


def _find_seedless_rows(frame: pd.DataFrame, seed: EncodedColumn, fold: EncodedColumn) -> BoolArray:
    if seed.is_blank and {"seed", "fold", "trial"} <= set(frame.columns):  # a sweep in which no arm trains
        return np.ones(len(frame), bool)
    run_label = fold if seed.is_blank else seed
    if run_label.is_blank:
        return np.zeros(len(run_label.codes), bool)
    return run_label.get_row_mask("")


def _encode_parts(frame: pd.DataFrame, apart: str | None) -> EncodedColumn:
    """Partition the rows by the option `apart`, and by the column `seen` unless `apart` is `none`.

    An error rate over both seen and unseen prompts would describe neither.
    """
    column = (apart or "").lower()
    if column == "none":
        return EncodedColumn.create_blank(len(frame))
    requested_parts = _encode_requested_parts(frame, column)
    seen = encode_column(frame, SEEN, lambda value: str(value).strip().lower())
    if column == SEEN or SEEN not in seen.names:
        return requested_parts
    seen_codes, part_codes, pair_indices = seen.find_distinct_pairs(requested_parts)
    names = [
        f"{seen.names[seen_code]} {requested_parts.names[part_code]}".strip()
        for seen_code, part_code in zip(seen_codes, part_codes, strict=True)
    ]
    return EncodedColumn(pair_indices, names)


def _encode_requested_parts(frame: pd.DataFrame, column: str) -> EncodedColumn:
    if not column:
        return EncodedColumn.create_blank(len(frame))
    if column in frame.columns:
        return encode_id_column(frame, column)
    if column == "kind":
        return EncodedColumn(_find_single_word_rows(frame).astype(np.int64), ["sentences", "words"])
    suggestion = suggest_choice(column, ["kind", "none", *frame.columns])
    raise ConfigError(f"There is no column '{column}' to partition the results by. {suggestion}")


def _find_single_word_rows(frame: pd.DataFrame) -> BoolArray:
    for column in ("raw_reference", "reference"):
        if column in frame.columns:
            return ~encode_column(frame, column, lambda value: is_sentence(str(value))).get_row_mask(True)
    if "words" in frame.columns:
        return parse_count_column(frame, "words") <= 1
    raise AnalysisError("Separating single words from sentences requires a 'reference' or a 'words' column. Add one.")
