"""Numbers with the separators of any locale."""

import math

import pandas as pd
import pytest

from dyssweep.analysis.table.columns import parse_boolean_column, parse_count_column
from dyssweep.common.numbers import parse_number
from dyssweep.errors import InputFileError


@pytest.mark.parametrize("text", ["1234.5", "1234,5", "1,234.5", "1.234,5", "1\xa0234,50", "1'234.5", "1,2345E+03"])
def test_unambiguous_separators_give_the_same_value(text):
    assert parse_number(text) == 1234.5


@pytest.mark.parametrize("text", ["", "1,2,3", "1:30", "one"])
def test_other_text_is_not_a_number(text):
    assert math.isnan(parse_number(text))


@pytest.mark.parametrize(
    ("texts", "expected"), [(["1,500", "0,500", "2"], [1.5, 0.5, 2]), (["1.500", "0.500", "2"], [1.5, 0.5, 2])]
)
def test_counts_follow_the_decimal_separator_of_their_column(texts, expected):
    assert parse_count_column(pd.DataFrame({"errors": texts}), "errors").tolist() == expected


@pytest.mark.parametrize("texts", [["1,500", "2"], ["1.500", "2,5"]])
def test_ambiguous_count_is_rejected_with_both_readings(texts):
    with pytest.raises(InputFileError, match=r"'errors': 1.500 could mean 1\.5 or 1500"):
        parse_count_column(pd.DataFrame({"errors": texts}), "errors")


def test_booleans_may_be_in_the_language_of_the_spreadsheet():
    frame = pd.DataFrame({"looped": ["WAHR", "FALSCH", "VRAI", "FAUX"]})
    assert parse_boolean_column(frame, "looped").tolist() == [True, False, True, False]
