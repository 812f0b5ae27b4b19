"""Parsing and validation of single columns of a results table."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from dyssweep.analysis.array_types import BoolArray, FloatArray, IntArray
from dyssweep.common.formatting import format_items
from dyssweep.common.numbers import has_decimal_comma, parse_number
from dyssweep.common.text import fold_case
from dyssweep.errors import AnalysisError, error_context

_KEY_COLUMNS = ("speaker", "arm", "seed", "fold", "utterance")
_MAX_COUNT = 10**9
_MAX_EXAMPLE_ROWS = 3
_NON_TEXT_TYPES = {list, dict, bytes, np.ndarray}
# Excel saves booleans in its own language.
_TRUE_SPELLINGS = {"true", "yes", "1", "1.0", "1,0", "wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar", "sant"}
_FALSE_SPELLINGS = {"false", "no", "0", "0.0", "0,0", "falsch", "faux", "falso", "onwaar", "falskt", ""}


@dataclass(frozen=True)
class EncodedColumn:
    """A categorical column.

    Attributes:
        codes: Each row's index into `names`.
        names: The distinct values. They are sorted, so that no code depends on the order of the rows.
    """

    codes: IntArray
    names: list[Any]

    @classmethod
    def create_blank(cls, row_count: int) -> "EncodedColumn":
        """Create a column in which every value is ""."""
        return cls(np.zeros(row_count, np.int64), [""])

    @property
    def is_blank(self) -> bool:
        """Whether every value is ""."""
        return self.names == [""]

    def get_row_mask(self, name: object) -> BoolArray:
        """Return whether each row's value equals `name`."""
        if name not in self.names:
            return np.zeros(len(self.codes), bool)
        return self.codes == self.names.index(name)

    def combine_codes(self, other: "EncodedColumn") -> IntArray:
        """Return one integer for each row that identifies, and sorts by, its values in this column and in `other`."""
        return self.codes * len(other.names) + other.codes

    def find_distinct_pairs(self, other: "EncodedColumn") -> tuple[list[int], list[int], IntArray]:
        """Deduplicate the rows' pairs of values in this column and in `other`.

        Returns:
            Each distinct pair's code in this column, its code in `other`, and each row's index into the pairs.
        """
        combined_codes, pair_indices = np.unique(self.combine_codes(other), return_inverse=True)
        codes, other_codes = np.divmod(combined_codes, len(other.names))
        return codes.tolist(), other_codes.tolist(), pair_indices


def encode_column(frame: pd.DataFrame, column: str, convert: Callable[[Any], object]) -> EncodedColumn:
    """Encode `frame[column]`. A missing value, like every value of a missing column, becomes "".

    Args:
        frame: The results table.
        column: The column's name.
        convert: Maps a value to its name. It is called once for each distinct value.

    Raises:
        AnalysisError: If the column holds lists, mappings, arrays or bytes.
    """
    if column not in frame.columns:
        return EncodedColumn.create_blank(len(frame))
    if frame[column].dtype == object:
        invalid_types = _NON_TEXT_TYPES & set(map(type, frame[column]))
        if invalid_types:
            type_names = format_items(sorted(invalid_type.__name__ for invalid_type in invalid_types))
            raise AnalysisError(f"The column '{column}' holds {type_names} values. Convert them to text.")

    value_indices, distinct_values = pd.factorize(frame[column])
    converted_values = [convert(value) for value in distinct_values.tolist()]
    if (value_indices < 0).any():
        # pandas gives a missing value the index -1, which selects this last entry.
        converted_values.append("")
    names: list[Any] = sorted(set(converted_values), key=lambda name: (isinstance(name, str), name))
    codes_by_name = {name: code for code, name in enumerate(names)}
    value_codes = np.array([codes_by_name[name] for name in converted_values], np.int64)
    return EncodedColumn(value_codes[value_indices], names)


def encode_id_column(frame: pd.DataFrame, column: str) -> EncodedColumn:
    """Encode a column of identifiers, in which numbers stay numbers. Raise `AnalysisError` if a value is missing."""
    encoded = encode_column(frame, column, lambda value: value if isinstance(value, int | float) else str(value))
    blank_rows = np.flatnonzero(encoded.get_row_mask(""))
    if blank_rows.size:
        raise AnalysisError(
            f"These rows have no '{column}':{format_example_rows(frame, blank_rows)}Fill it in, or drop the rows."
        )
    return encoded


def parse_boolean_column(frame: pd.DataFrame, column: str) -> BoolArray:
    """Parse `frame[column]` as booleans, with a missing value as false. Raise `AnalysisError` for any other value."""
    encoded = encode_column(frame, column, lambda value: str(value).strip().lower())
    is_true = np.array([name in _TRUE_SPELLINGS for name in encoded.names])[encoded.codes]
    is_false = np.array([name in _FALSE_SPELLINGS for name in encoded.names])[encoded.codes]
    invalid_rows = np.flatnonzero(~(is_true | is_false))
    if invalid_rows.size:
        examples = format_example_rows(frame, invalid_rows, column)
        raise AnalysisError(f"'{column}' must be true or false:{examples}Write 1 or 0.")
    return is_true


def parse_count_column(frame: pd.DataFrame, column: str) -> FloatArray:
    """Parse `frame[column]` as counts. Half-integers are valid, because a tie between two references gives their mean.

    Raises:
        AnalysisError: If a value is missing, negative, too large, or not a multiple of 0.5.
    """
    values = _parse_numbers(frame, column)
    is_valid = (values >= 0) & (values <= _MAX_COUNT) & (2 * values == np.floor(2 * values))
    invalid_rows = np.flatnonzero(~is_valid)
    if invalid_rows.size:
        examples = format_example_rows(frame, invalid_rows, column)
        raise AnalysisError(
            f"'{column}' must be a non-negative integer or half-integer:{examples}"
            "Correct these rows, or supply 'reference' and 'hypothesis' instead of the counts."
        )
    return values


def _parse_numbers(frame: pd.DataFrame, column: str) -> FloatArray:
    """Return `frame[column]` as floats, with NaN for a value that is not a number."""
    if pd.api.types.is_numeric_dtype(frame[column]):
        return frame[column].to_numpy(dtype=float, na_value=np.nan)
    encoded = encode_column(frame, column, lambda value: str(value).strip())
    is_comma_decimal = has_decimal_comma(encoded.names)
    with error_context(f"The column '{column}'"):
        numbers = [parse_number(name, is_comma_decimal=is_comma_decimal) for name in encoded.names]
    return np.array(numbers, float)[encoded.codes]


def validate_unambiguous_names(encoded: EncodedColumn, column: str) -> None:
    """Raise `AnalysisError` if two values of `column` differ only in case, Unicode form or surrounding whitespace."""
    names_by_key: dict[str, object] = {}
    for name in encoded.names:
        first_name = names_by_key.setdefault(fold_case(str(name)).strip(), name)
        if first_name != name:
            raise AnalysisError(
                f"The column '{column}' has both {first_name!r} and {name!r}, which may be the same {column}. "
                "Use one spelling, or rename one of them."
            )


def format_example_rows(frame: pd.DataFrame, row_indices: IntArray, *extra_columns: str) -> str:
    """Format the first few of `row_indices` for an error message, as indented lines between two line breaks.

    Each line shows the row's key columns and `extra_columns`.
    """
    columns = [column for column in (*_KEY_COLUMNS, *extra_columns) if column in frame.columns]
    records = frame.iloc[row_indices[:_MAX_EXAMPLE_ROWS]][columns].to_dict("records")
    lines = []
    for record in records:
        lines.append(", ".join(f"{column}={value!r}" for column, value in record.items()))
    if len(row_indices) > len(records):
        lines.append(f"and {len(row_indices) - len(records)} more")
    return "".join(f"\n  {line}" for line in lines) + "\n"


def renumber_codes(codes: IntArray) -> IntArray:
    """Map `codes` to consecutive integers from 0, preserving their order."""
    return np.unique(codes, return_inverse=True)[1]
