"""Rescoring of a results table by the rules of the Speech Accessibility Project (SAP) challenge."""

import re

import numpy as np
import pandas as pd

from dyssweep.analysis.readings import match_readings
from dyssweep.analysis.scoring import Tokenizer, score_two_references
from dyssweep.analysis.table.columns import EncodedColumn, encode_column, format_example_rows
from dyssweep.common.text import normalize_text
from dyssweep.corpus.sap_markup import ParsedTranscript, parse_markup, remove_unknown_words
from dyssweep.errors import AnalysisError, InvalidUtteranceError

TRANSCRIPT_COLUMN = "sap_transcript"
_MARKUP_PATTERN = re.compile(r"[\[({~#]|\bunk\b", re.IGNORECASE)


def apply_sap_scoring(
    frame: pd.DataFrame, count_columns: tuple[str, str], tokenize: Tokenizer, language: str
) -> pd.DataFrame:
    """Return a copy of `frame` in which each row is scored against the better of its two references.

    The markup comes from the column `sap_transcript`, or else from the reference. The new `reference` is the transcript
    without disfluencies. Rows that have counts and no markup are unchanged, and so is a table without texts.

    Args:
        frame: The results table, with lower-case column names.
        count_columns: The columns that receive the error count and the reference's length.
        tokenize: Selects words or characters as the unit.
        language: The language tag of the texts.

    Raises:
        AnalysisError: If a transcript's markup is invalid.
    """
    reference_column = "raw_reference" if "raw_reference" in frame.columns else "reference"
    hypothesis_column = "raw_hypothesis" if "raw_hypothesis" in frame.columns else "hypothesis"
    if reference_column not in frame.columns or hypothesis_column not in frame.columns:
        return frame

    sap_transcripts = pd.Series("", frame.index)
    if TRANSCRIPT_COLUMN in frame.columns:
        sap_transcripts = frame[TRANSCRIPT_COLUMN].fillna("")
    transcript_texts = sap_transcripts.mask(sap_transcripts == "", frame[reference_column])
    transcripts = encode_column(transcript_texts.to_frame("text"), "text", str)
    hypotheses = encode_column(frame, hypothesis_column, str)
    parsed = [_parse_transcript(frame, transcripts, code) for code in range(len(transcripts.names))]
    reference_pairs = [
        (normalize_text(texts.with_disfluencies, language), normalize_text(texts.without_disfluencies, language))
        for texts in parsed
    ]

    transcript_codes, hypothesis_codes, pair_indices = transcripts.find_distinct_pairs(hypotheses)
    matched_hypotheses = [
        match_readings(parsed[transcript_code].without_disfluencies, hypotheses.names[hypothesis_code], language)
        for transcript_code, hypothesis_code in zip(transcript_codes, hypothesis_codes, strict=True)
    ]
    utterances = zip((reference_pairs[code] for code in transcript_codes), matched_hypotheses, strict=True)
    errors, lengths = np.array(list(score_two_references(utterances, tokenize)), float)[pair_indices].T
    fluent_references = [normalize_text(remove_unknown_words(texts.without_disfluencies), language) for texts in parsed]
    errors_column, length_column = count_columns
    new_columns = {
        "reference": np.array(fluent_references, object)[transcripts.codes],
        "hypothesis": np.array(matched_hypotheses, object)[pair_indices],
        errors_column: errors,
        length_column: lengths,
    }

    if set(new_columns) <= set(frame.columns):
        has_markup = np.array([bool(_MARKUP_PATTERN.search(text)) for text in transcripts.names])
        needs_rescoring = (sap_transcripts != "").to_numpy() | has_markup[transcripts.codes]
        for name, values in new_columns.items():
            new_columns[name] = np.where(needs_rescoring, values, frame[name].to_numpy(object))
    return frame.assign(**new_columns)


def _parse_transcript(frame: pd.DataFrame, transcripts: EncodedColumn, code: int) -> ParsedTranscript:
    """Return `transcripts.names[code]` with and without its disfluencies."""
    try:
        return parse_markup(transcripts.names[code])
    except InvalidUtteranceError as error:
        examples = format_example_rows(frame, np.flatnonzero(transcripts.codes == code))
        cause = str(error).removesuffix(".")
        raise AnalysisError(f"Invalid SAP markup: {cause}:{examples}Correct it, or drop these rows.") from None
