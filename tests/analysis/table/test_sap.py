"""The SAP challenge's scoring of a table, and inference when word counts differ between arms."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from support.result_tables import build_transcript_table

from dyssweep import Analysis, significance
from dyssweep.errors import AnalysisError

WORKED_EXAMPLES = pd.DataFrame(
    [
        ("go (back) back", "go back back", 0, 3),
        ("go (back) back", "Go back!", 0, 2),
        ("go (b-) (b-) back now", "go b back now", 1, 5),
        ("go (back) back", "", 2.5, 2.5),
        ("go (back) back", "la " * 40, 2.5, 2.5),
        ("a {w: 2} door", "a big red door", 0, 4),
        ("a {w: 2} door", "a door", 0, 2),
        ("a {u: } door", "a big red door", 1, 3),
        ("(um)", "um", 0, 1),
        ("[cough] ~T ~V", "TV", 0, 1),
    ],
    columns=["reference", "hypothesis", "errors", "words"],
)
PLAIN_TABLE = build_transcript_table(error_rates={"baseline": 0.3, "new": 0.2})


def simulate_two_reference_counts(rng, relative_gain, prompt_count=30, seed_count=3):
    """Simulate an arm that transcribes more disfluencies than the baseline, and so is scored on more words."""
    fluent_words = rng.integers(3, 12, prompt_count)
    disfluent_words = rng.poisson(3, prompt_count)
    baseline_rates = rng.beta(2, 4, prompt_count)
    rates_by_arm = {"baseline": baseline_rates, "new": baseline_rates * (1 - relative_gain)}
    verbatim_probabilities = {"baseline": 0.1, "new": 0.8}
    tables = []
    for arm, seed in product(rates_by_arm, range(seed_count)):
        is_verbatim = rng.random(prompt_count) < verbatim_probabilities[arm]
        words = np.where(is_verbatim, fluent_words + disfluent_words, fluent_words)
        errors = rng.binomial(words, rates_by_arm[arm])
        # A tie between the two references gives a half-integer length.
        counts = {"errors": errors, "words": np.where(errors == 0, words + 0.5, words)}
        keys = {"speaker": "F01", "arm": arm, "seed": seed, "utterance": range(prompt_count)}
        tables.append(pd.DataFrame({**keys, **counts}))
    return pd.concat(tables)


def test_sap_scoring_matches_worked_examples():
    example_count = len(WORKED_EXAMPLES)
    texts = WORKED_EXAMPLES[["reference", "hypothesis"]].assign(speaker="F01", utterance=range(example_count))
    table = pd.concat([texts.assign(arm="new"), texts.assign(arm="baseline", hypothesis="nothing")])
    analysis = Analysis(table, sap=True)
    arm_errors, baseline_errors = np.split(analysis.table.errors, 2)
    arm_words, baseline_words = np.split(analysis.table.words, 2)
    assert arm_errors.tolist() == WORKED_EXAMPLES.errors.tolist()
    assert arm_words.tolist() == WORKED_EXAMPLES.words.tolist()

    [row] = analysis.comparisons().itertuples()
    assert row.wer == pytest.approx(7 / 26)
    assert row.baseline_wer == pytest.approx(baseline_errors.sum() / baseline_words.sum())
    assert row.delta == pytest.approx(row.wer - row.baseline_wer)
    assert row.ci_low < row.delta < row.ci_high


@pytest.mark.parametrize("metric", ["wer", "cer"])
def test_sap_scoring_without_markup_equals_capped_scoring(metric):
    expected = significance(PLAIN_TABLE, cap=True, metric=metric)
    assert_frame_equal(significance(PLAIN_TABLE, sap=True, metric=metric), expected)


def test_rows_with_counts_are_rescored_only_if_they_have_markup():
    table = pd.DataFrame(
        {"reference": ["zwei", "(um) go"], "hypothesis": ["2", "um go"], "errors": [0, 1], "words": [1, 1]}
    )
    encoded = Analysis(table.assign(speaker="F01", arm="baseline", utterance=[1, 2]), sap=True).table
    assert encoded.errors.tolist() == [0, 0]
    assert encoded.words.tolist() == [1, 2]


def test_invalid_markup_error_lists_affected_rows():
    with pytest.raises(AnalysisError, match=r"Invalid SAP markup: .*'\('.*:\n  speaker="):
        significance(PLAIN_TABLE.assign(reference="a (b"), sap=True)


def test_unequal_word_counts_require_half_integers_or_sap_option():
    table = simulate_two_reference_counts(np.random.default_rng(0), relative_gain=0)
    result = significance(table)
    arm_rows = table[table.arm == "new"]
    assert result.wer[0] == pytest.approx(arm_rows.errors.sum() / arm_rows.words.sum())

    integer_table = table.assign(words=table.words // 1)
    with pytest.raises(AnalysisError, match=r"(?s)different word counts.*add `sap`"):
        significance(integer_table)
    assert significance(integer_table, sap=True).baseline_wer[0] > result.baseline_wer[0]


def test_unequal_word_counts_preserve_type_i_error_and_power():
    rng = np.random.default_rng(0)
    null_results = pd.concat(significance(simulate_two_reference_counts(rng, 0)) for _ in range(200))
    assert (null_results.p_value < 0.05).mean() <= 0.07
    alternative_results = pd.concat(significance(simulate_two_reference_counts(rng, 0.3)) for _ in range(30))
    assert (alternative_results.verdict == "better").mean() > 0.7
