"""Validation, scoring and type conversion of results tables."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from support.result_tables import build_count_table
from support.simulation import simulate_example

from dyssweep import Analysis, significance
from dyssweep.errors import AnalysisError

TABLE = build_count_table(baseline=[1, 2], new=[1, 1])


def test_texts_are_normalized_and_wer_is_ratio_of_sums():
    shared_columns = {
        "speaker": "0001",
        "utterance": range(4),
        "reference": ["The cat sat on the mat.", "Yes", "2 dogs", ""],
    }
    # One substitution, one deletion and one insertion.
    baseline_hypotheses = ["the cat sat on a mat", None, "two dogs", "uh"]
    # Four deletions and two deletions.
    arm_hypotheses = ["the cat", "YES!", "", np.nan]
    baseline_table = pd.DataFrame({**shared_columns, "arm": "baseline", "hypothesis": baseline_hypotheses})
    arm_table = pd.DataFrame({**shared_columns, "arm": "new", "hypothesis": arm_hypotheses})

    row = significance(pd.concat([baseline_table, arm_table])).iloc[0]
    assert (row.speaker, row.wer, row.baseline_wer, row.delta, row.words) == ("0001", 6 / 9, 3 / 9, 3 / 9, 9)
    assert "1 reference with no words" in row.note


def test_utterances_are_clustered_by_prompt_then_reference_then_utterance():
    table = simulate_example(speaker_count=1)
    doubled_table = pd.concat([table, table.assign(utterance=table.utterance + 1000)])
    columns = ["speaker", "arm", "delta", "ci_low", "ci_high", "p_value"]
    assert_frame_equal(significance(doubled_table)[columns], significance(table)[columns])

    references = np.where(doubled_table.utterance < 1000, "Say ", "say, ") + doubled_table.prompt.astype(str)
    without_prompts = doubled_table.drop(columns="prompt")
    assert significance(without_prompts.assign(reference=references)).prompts[0] == 20
    assert significance(without_prompts).prompts[0] == 40


def test_column_names_are_case_insensitive():
    table = simulate_example("words and sentences, 3 repetitions")
    assert_frame_equal(significance(table.rename(columns=str.title)), significance(table))


def test_result_is_independent_of_column_dtypes():
    table = simulate_example("zero-shot baseline").astype({"seed": "Int64"})
    numeric_columns = ["seed", "fold", "errors", "words"]
    string_table = table.astype(dict.fromkeys(numeric_columns, "string")).fillna("")
    float_table = table.astype(dict.fromkeys(numeric_columns, float)).astype({"arm": "category"})
    expected = significance(table)
    assert_frame_equal(significance(string_table), expected)
    assert_frame_equal(significance(float_table), expected)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (TABLE[:0], "empty"),
        (TABLE.assign(reference=[b"a"] * 4), "'reference' holds bytes"),
        (TABLE.drop(columns="words").assign(reference=["a", None] * 2, hypothesis="a"), "no 'reference'"),
        (TABLE.drop(columns="utterance"), "lack columns: 'utterance'"),
        (TABLE.drop(columns="words"), "either 'errors' and 'words'"),
        (TABLE.assign(Words=10), "several columns named words"),
        (pd.concat([TABLE.assign(speaker="F01"), TABLE.assign(speaker="f01")]), "both 'F01' and 'f01'"),
        (TABLE.assign(looped="maybe"), "'looped' must be true or false:\n.*maybe"),
        (pd.concat([TABLE, TABLE[:1]]), "duplicate rows:\n.*utterance='u0'"),
        (TABLE.assign(errors=[1, -1, 1, 1]), "errors=-1"),
        (TABLE.assign(errors=[1, 0.25, 1, 1]), "errors=0.25"),
        (TABLE.assign(errors=[1, 0.5, 1, 1]), r"(?s)must be integers.*errors=0\.5.*add `sap`"),
        (TABLE.assign(words=["5", "five", "5", ""]), "words='five'"),
        (TABLE.assign(speaker=["F01", None, "F01", "F01"]), "no 'speaker'"),
        (TABLE.assign(seed=[0, None, 0, 0]), "no seed, but other rows"),
    ],
)
def test_invalid_table_raises_analysis_error(table, message):
    with pytest.raises(AnalysisError, match=message):
        significance(table)


def test_analysis_takes_only_a_dataframe():
    with pytest.raises(AnalysisError, match="must be a DataFrame, not str"):
        Analysis("results.csv")
