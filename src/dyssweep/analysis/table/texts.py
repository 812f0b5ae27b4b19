"""Normalising and scoring the texts of a results table, and deciding whether its stored counts still apply."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd

from dyssweep.analysis.array_types import BoolArray, FloatArray
from dyssweep.analysis.loops.detection import detect_loops
from dyssweep.analysis.options import LANGUAGE_ATTRIBUTE, AnalysisOptions
from dyssweep.analysis.readings import has_alternative_readings, match_readings
from dyssweep.analysis.scoring import Tokenizer, compute_edit_distances, name_token_metric, prepare_texts
from dyssweep.analysis.table.columns import EncodedColumn, encode_column, format_example_rows, parse_count_column
from dyssweep.analysis.table.sap import TRANSCRIPT_COLUMN, apply_sap_scoring
from dyssweep.common.languages import DEFAULT_LANGUAGE
from dyssweep.common.scripts import detect_unspaced_language, has_unspaced_script, join_tokens, split_tokens
from dyssweep.common.text import normalize_text
from dyssweep.errors import AnalysisError

TEXT_COLUMNS = ("reference", "hypothesis")
RAW_TEXT_COLUMNS = ("raw_reference", "raw_hypothesis")
COUNT_COLUMNS_BY_METRIC = {"wer": ("errors", "words"), "cer": ("character_errors", "characters")}

_TOKENIZERS_BY_METRIC: dict[str, Tokenizer] = {"wer": split_tokens, "cer": str}
_DETECTION_SAMPLE_SIZE = 1000


@dataclass(frozen=True)
class ScoredTable:
    """The texts and counts of a results table. `EncodedResults` describes the attributes."""

    frame: pd.DataFrame
    reference: EncodedColumn
    encode_hypotheses: Callable[[], EncodedColumn]
    errors: FloatArray
    words: FloatArray
    metric: str
    is_looped: BoolArray
    has_precomputed_counts: bool


def score_table(frame: pd.DataFrame, options: AnalysisOptions) -> ScoredTable:
    """Read the counts of `frame`, which has lower-case column names, or score its texts if it has no usable counts.

    Raises:
        AnalysisError: If a reference is missing, or a count, a loop flag or SAP markup is invalid.
    """
    count_columns = COUNT_COLUMNS_BY_METRIC[options["metric"]]
    tokenize = _TOKENIZERS_BY_METRIC[options["metric"]]
    # A sweep's table has counts and raw texts, and its other texts are already normalised.
    is_normalized = has_usable_counts(frame, options) and has_columns(frame, RAW_TEXT_COLUMNS)
    references = _list_distinct_references(frame)
    sweep_language = frame.attrs.get(LANGUAGE_ATTRIBUTE)
    language = options["language"] or sweep_language or _detect_language(references)

    if has_usable_counts(frame, options) and has_columns(frame, TEXT_COLUMNS):
        is_other_language = language != sweep_language and options["language"] is not None
        if is_other_language and is_normalized:
            frame = renormalize_sweep(frame, language)
        # Counts of space-separated words would make each sentence of an unspaced script a single word.
        if is_other_language or any(map(has_unspaced_script, references)):
            frame = frame.drop(columns=list(count_columns))
    if "reference" in frame.columns and not has_usable_counts(frame, options) and not is_normalized:
        _validate_references_present(frame)
    frame_with_markup = frame
    if options["sap"]:
        frame = apply_sap_scoring(frame, count_columns, tokenize, language)

    def convert_text(value: object) -> str:
        if not options["normalize"]:
            return " ".join(str(value).split())
        return join_tokens(str(value).split()) if is_normalized else normalize_text(str(value), language)

    @cache
    def encode_hypotheses() -> EncodedColumn:
        needs_matching = options["normalize"] and not is_normalized and has_columns(frame, TEXT_COLUMNS)
        return encode_column(
            _match_hypotheses(frame, language) if needs_matching else frame, "hypothesis", convert_text
        )

    reference = encode_column(frame, "reference", convert_text)
    metric = name_token_metric(reference.names) if options["metric"] == "wer" else options["metric"]
    has_precomputed_counts = has_usable_counts(frame, options)
    if has_precomputed_counts:
        errors, words = (parse_count_column(frame, column) for column in count_columns)
        if "hypothesis" not in frame.columns and metric != options["metric"]:
            is_counted_by_token = np.array_equal(words, _count_tokens(reference, tokenize))
            metric = metric if is_counted_by_token else options["metric"]
    else:
        errors, words = _count_errors(reference, encode_hypotheses(), tokenize), _count_tokens(reference, tokenize)
    is_looped = detect_loops(frame_with_markup, errors, words, convert_text, is_cer=metric != "wer")
    return ScoredTable(frame, reference, encode_hypotheses, errors, words, metric, is_looped, has_precomputed_counts)


def has_columns(frame: pd.DataFrame, columns: tuple[str, ...]) -> bool:
    """Return whether `frame` has all of `columns`."""
    return set(columns) <= set(frame.columns)


def has_usable_counts(frame: pd.DataFrame, options: AnalysisOptions) -> bool:
    """Return whether `frame` has the metric's counts. They are ignored when texts are to be scored as written."""
    return options["normalize"] and has_columns(frame, COUNT_COLUMNS_BY_METRIC[options["metric"]])


def _list_distinct_references(frame: pd.DataFrame) -> list[str]:
    return encode_column(frame, "reference", str).names


def _detect_language(references: list[str]) -> str:
    sample = references[:: len(references) // _DETECTION_SAMPLE_SIZE + 1]
    return detect_unspaced_language(" ".join(sample)) or DEFAULT_LANGUAGE


def _validate_references_present(frame: pd.DataFrame) -> None:
    missing_rows = np.flatnonzero(frame["reference"].isna())
    if missing_rows.size:
        raise AnalysisError(
            f"These rows have no 'reference':{format_example_rows(frame, missing_rows)}"
            "Fill it in, with an empty string for silence. If pandas parsed a word such as NA as a missing value, "
            "read the file with dyssweep.results."
        )


def renormalize_sweep(frame: pd.DataFrame, language: str) -> pd.DataFrame:
    """Return a copy of a sweep's table whose `reference` and `hypothesis` are its raw texts as scored in `language`."""
    columns = [encode_column(frame, column, str) for column in (*RAW_TEXT_COLUMNS, TRANSCRIPT_COLUMN)]
    rows = zip(*(np.array(column.names, object)[column.codes] for column in columns), strict=True)
    prepare_row = cache(lambda row: prepare_texts(row[0], row[1], row[2], language))
    references, hypotheses = zip(*map(prepare_row, rows), strict=True)
    return frame.assign(reference=list(references), hypothesis=list(hypotheses))


def _match_hypotheses(frame: pd.DataFrame, language: str) -> pd.DataFrame:
    """Return a table whose `hypothesis` has `match_readings` applied wherever it can make a difference."""
    has_alternatives = [
        np.fromiter(map(has_alternative_readings, map(str, frame[column].tolist())), bool) for column in TEXT_COLUMNS
    ]
    row_indices = np.flatnonzero(np.logical_or(*has_alternatives))
    if not row_indices.size:
        return frame
    reference, hypothesis = (encode_column(frame, column, str) for column in TEXT_COLUMNS)
    # The pairs are sorted by reference, so that the readings of each reference are computed once.
    pair_codes, pair_indices = np.unique(reference.combine_codes(hypothesis)[row_indices], return_inverse=True)
    matched_texts = [
        match_readings(reference.names[reference_code], hypothesis.names[hypothesis_code], language)
        for reference_code, hypothesis_code in zip(*np.divmod(pair_codes, len(hypothesis.names)), strict=True)
    ]
    texts = np.array(hypothesis.names, object)[hypothesis.codes]
    texts[row_indices] = np.array(matched_texts, object)[pair_indices]
    return pd.DataFrame({"hypothesis": texts}, dtype=object)


def _count_errors(reference: EncodedColumn, hypothesis: EncodedColumn, tokenize: Tokenizer) -> FloatArray:
    """Return each row's edit distance. Each distinct pair of texts is aligned once."""
    reference_codes, hypothesis_codes, pair_indices = reference.find_distinct_pairs(hypothesis)
    token_pairs = (
        (tokenize(reference.names[reference_code]), tokenize(hypothesis.names[hypothesis_code]))
        for reference_code, hypothesis_code in zip(reference_codes, hypothesis_codes, strict=True)
    )
    return np.fromiter(compute_edit_distances(token_pairs), float)[pair_indices]


def _count_tokens(reference: EncodedColumn, tokenize: Tokenizer) -> FloatArray:
    return np.array([len(tokenize(text)) for text in reference.names], float)[reference.codes]
