"""Parsing the numbers in a table, which a spreadsheet writes with the separators of its locale."""

import math
import re
from collections.abc import Iterable

from dyssweep.errors import InputFileError

_AMBIGUOUS_PATTERN = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_DECIMAL_COMMA_PATTERN = re.compile(r"(\d+|\d{1,3}([. \xa0\u202f]\d{3})+),\d+([eE][-+]?\d+)?")
_GROUPED_DECIMAL_POINT_PATTERN = re.compile(r"\d{1,3}([,' \xa0\u202f]\d{3})+(\.\d+)?")


def has_decimal_comma(texts: Iterable[str]) -> bool:
    """Return whether any of `texts` has a comma that can only be a decimal separator, as in 0,500 or 1,5."""
    return any(_DECIMAL_COMMA_PATTERN.fullmatch(text) and not _AMBIGUOUS_PATTERN.fullmatch(text) for text in texts)


def parse_number(text: str, *, is_comma_decimal: bool = False) -> float:
    """Return the value of `text`, or NaN if it is not a number.

    Args:
        text: A number with a decimal point or a decimal comma, and optionally with thousands separators.
        is_comma_decimal: The result of `has_decimal_comma` for the other numbers in its table.

    Raises:
        InputFileError: If the one separator in `text` could be either a decimal or a thousands separator.
    """
    if _AMBIGUOUS_PATTERN.fullmatch(text) and is_comma_decimal != ("," in text):
        fraction, integer = float(text.replace(",", ".")), re.sub(r"\D", "", text)
        raise InputFileError(
            f"{text} could mean {fraction:g} or {integer}, and the other numbers do not settle which separator is the "
            "decimal one. Write every number with a decimal point, and without thousands separators."
        )
    if _DECIMAL_COMMA_PATTERN.fullmatch(text):
        text = re.sub(r"[.\s]", "", text).replace(",", ".")
    elif _GROUPED_DECIMAL_POINT_PATTERN.fullmatch(text):
        text = re.sub(r"[,'\s]", "", text)
    try:
        return float(text)
    except ValueError:
        return math.nan
