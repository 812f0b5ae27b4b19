"""Reading trusted severity ratings, and mapping each rating to a class."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from dyssweep.analysis.table.groups import is_model_labelled
from dyssweep.common.formatting import format_items
from dyssweep.common.tables import read_table_rows, unescape_formula
from dyssweep.common.text import fold_case
from dyssweep.corpus.types import MISSING_VALUES
from dyssweep.errors import ConfigError, InputFileError, format_parameter
from dyssweep.severity.config import CONTROL, HIGH, LOW

_COLUMN_ALIASES = {"speaker": ("speaker_id", "speaker id"), "severity": ("rating", "label", "class")}
_DEFAULT_RATINGS = {
    LOW: (LOW, "very mild", "mild", "mild moderate", "moderate", "high intelligibility", "mid intelligibility"),
    HIGH: (HIGH, "moderate severe", "severe", "profound", "low intelligibility", "very low intelligibility"),
    CONTROL: (CONTROL, "healthy", "typical"),
}
_WORD_SEPARATOR = re.compile(r"(?<=\w)(?:[\s/_\u2010-\u2015-]|\bto\b)+(?=\w)")


def read_ratings(path: Path) -> dict[str, str]:
    """Return each rated speaker's rating, from a table with the columns `speaker` and `severity`.

    Raises:
        InputFileError: If the table is malformed, has no rating, rates a speaker in two ways or holds predictions.
    """
    first_rows: dict[str, tuple[str, str]] = {}
    for line_number, row in read_table_rows(path, ("speaker", "severity"), _COLUMN_ALIASES):
        location = f"{path}, line {line_number}"
        speaker = unescape_formula(row["speaker"])
        rating = unescape_formula(row["severity"])
        if is_model_labelled(row):
            raise InputFileError(f"{location}: this label is model-labelled, so it cannot be trusted. Remove the row.")
        if is_missing_rating(rating):
            continue
        if not speaker:
            raise InputFileError(f"{location}: 'speaker' is empty. Fill it in, or remove the row.")
        _, first_rating = first_rows.setdefault(fold_case(speaker), (speaker, rating))
        if _normalize_rating(first_rating) != _normalize_rating(rating):
            raise InputFileError(f"{location}: {speaker} is '{rating}' here and '{first_rating}' above. Keep one.")
    if not first_rows:
        raise InputFileError(f"{path} has no ratings. Add a row for each rated speaker under the header.")
    return dict(first_rows.values())


def is_missing_rating(rating: str) -> bool:
    """Return whether `rating` is empty or a placeholder such as "N/A"."""
    return fold_case(rating.strip()) in MISSING_VALUES


def is_control_rating(rating: str) -> bool:
    """Return whether `rating` denotes a speaker without dysarthria."""
    return _normalize_rating(rating) in _DEFAULT_RATINGS[CONTROL]


def build_rating_scale(low: Iterable[str] = (), high: Iterable[str] = ()) -> dict[str, str]:
    """Return the class of each normalised rating.

    Args:
        low: One or more ratings that mean low severity. They extend or override the defaults.
        high: The same for high severity.

    Raises:
        ConfigError: If a rating is in both `low` and `high`.
    """
    overrides = {LOW: _normalize_ratings(low), HIGH: _normalize_ratings(high)}
    conflicts = overrides[LOW] & overrides[HIGH]
    if conflicts:
        raise ConfigError(
            f"The rating '{min(conflicts)}' is in both {format_parameter('low')} and {format_parameter('high')}. "
            "Keep one."
        )
    scale: dict[str, str] = {}
    for severity, ratings in [*_DEFAULT_RATINGS.items(), *overrides.items()]:
        scale.update(dict.fromkeys(ratings, severity))
    return scale


def map_ratings_to_classes(ratings: Mapping[str, str], scale: Mapping[str, str]) -> dict[str, str]:
    """Return each speaker's class.

    Args:
        ratings: Each speaker's rating.
        scale: The result of `build_rating_scale`.

    Raises:
        ConfigError: If a rating is not in `scale`.
    """
    classes = {}
    speakers_by_unknown_rating = {}
    for speaker, rating in ratings.items():
        severity = scale.get(_normalize_rating(rating))
        if severity:
            classes[speaker] = severity
        else:
            speakers_by_unknown_rating[rating] = speaker
    if speakers_by_unknown_rating:
        examples = [f"'{rating}' ({speaker})" for rating, speaker in sorted(speakers_by_unknown_rating.items())]
        raise ConfigError(
            f"These ratings could mean low or high severity: {format_items(examples)}. Correct them, or assign each "
            f"to a class with {format_parameter('low')} or {format_parameter('high')}."
        )
    return classes


def _normalize_ratings(ratings: Iterable[str]) -> set[str]:
    if isinstance(ratings, str):
        ratings = [ratings]
    return {_normalize_rating(rating) for rating in ratings}


def _normalize_rating(rating: str) -> str:
    """Fold case and separators, so that "Moderate-Severe" equals "moderate to severe"."""
    return _WORD_SEPARATOR.sub(" ", fold_case(rating.strip()))
