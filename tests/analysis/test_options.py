"""The effect of each analysis option on `significance`, and the validation of options."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from scipy import stats
from support.edit_distance import compute_error_rate
from support.result_tables import build_count_table, build_transcript_table

from dyssweep import Analysis, significance
from dyssweep.analysis.scoring import count_errors
from dyssweep.errors import AnalysisError, ConfigError

TABLE = build_transcript_table(speaker_count=1, error_rates={"baseline": 0.3, "new": 0.25})


def test_cer_is_character_edit_distance_from_texts_or_counts():
    result = significance(TABLE, metric="cer")
    arm_rows = TABLE[TABLE.arm == "new"]
    hypotheses = [" ".join(text.split()) for text in arm_rows.hypothesis]
    assert result.wer[0] == pytest.approx(compute_error_rate(arm_rows.reference, hypotheses, tokenize=str))
    assert result.metric[0] == "cer"
    assert result.words[0] == arm_rows.reference.str.len().sum()

    counts = pd.DataFrame(map(count_errors, TABLE.reference, TABLE.hypothesis))
    assert_frame_equal(significance(TABLE.join(counts).drop(columns="hypothesis"), metric="cer"), result)


def test_cer_rejects_table_with_only_word_counts():
    with pytest.raises(AnalysisError, match="either 'character_errors' and 'characters' or"):
        significance(build_count_table(baseline=[1, 2], new=[1, 1]), metric="cer")


@pytest.mark.parametrize("observation_count", [60, 1500])
def test_percentile_method_matches_scipy_bootstrap(observation_count):
    rng = np.random.default_rng(0)
    baseline_errors, arm_errors = rng.poisson(2, (2, 3, observation_count // 3))
    row = significance(build_count_table(baseline=baseline_errors, new=arm_errors), method="percentile").iloc[0]

    expected = stats.bootstrap([(arm_errors - baseline_errors).ravel() / 10], np.mean, method="percentile", rng=rng)
    low, high = expected.confidence_interval
    assert (row.ci_low, row.ci_high) == pytest.approx((low, high), abs=0.04 * (high - low))
    deltas = expected.bootstrap_distribution.round(9)
    assert row.p_value == pytest.approx(2 * min((deltas >= 0).mean(), (deltas <= 0).mean()), abs=0.04)
    assert np.isnan(row.detectable)


def test_percentile_p_values_can_survive_adjustment_over_many_comparisons():
    table = pd.concat(build_count_table(speaker=index, baseline=[8, 9] * 5, new=[1, 3] * 5) for index in range(130))
    assert set(significance(table, method="percentile").verdict) == {"better"}


def test_cap_limits_errors_to_reference_length():
    table = build_count_table(baseline=[5] * 20, new=[1] * 19 + [200])
    assert significance(table).delta[0] == pytest.approx(119 / 200)
    assert significance(table, cap=True).delta[0] == pytest.approx(-71 / 200)


def test_normalize_false_scores_texts_as_written_and_ignores_counts():
    with_counts = build_count_table(baseline=[0], new=[0]).assign(
        reference="Take 2 now.", hypothesis=["take two now", "Take  2 now."]
    )
    without_counts = with_counts.drop(columns="errors")
    for table in (with_counts, without_counts):
        assert significance(table, normalize=False).loc[0, ["baseline_wer", "wer"]].tolist() == [1, 0]
    assert significance(without_counts).baseline_wer[0] == 0


def test_normalize_false_uses_raw_text_columns():
    table = build_count_table(words=2, baseline=[0], new=[0]).assign(
        reference="the cat", hypothesis="the cat", raw_reference="The cat.", raw_hypothesis="The cat"
    )
    assert significance(table).wer[0] == 0
    assert significance(table, normalize=False).wer[0] == 0.5
    assert significance(table.drop(columns="errors").assign(hypothesis="The Cat!")).wer[0] == 0


def test_normalize_false_requires_text_columns():
    with pytest.raises(AnalysisError, match="to score as written"):
        significance(build_count_table(baseline=[0], new=[0]), normalize=False)


def test_apart_kind_analyses_words_and_sentences_separately_in_one_holm_family():
    word_table = TABLE.assign(utterance=TABLE.utterance + "w")
    text_columns = ["reference", "hypothesis"]
    word_table[text_columns] = word_table[text_columns].map(lambda text: text.partition(" ")[0])
    result = significance(pd.concat([TABLE, word_table]), apart="kind").set_index("part")

    columns = ["wer", "ci_low", "ci_high", "prompts"]
    for part, part_table in (("sentences", TABLE), ("words", word_table)):
        assert result.loc[part, columns].tolist() == significance(part_table).loc[0, columns].tolist()
    assert result.p_adjusted.min() == pytest.approx(2 * result.p_value.min())


def test_apart_accepts_any_column():
    table = pd.concat([TABLE.assign(mic="head"), TABLE.assign(mic="array", utterance=TABLE.utterance + "a")])
    assert Analysis(table, apart="mic").rates().part.tolist() == ["array", "array", "head", "head"]


def test_seen_and_unseen_prompts_are_separated_unless_apart_is_none():
    table = build_transcript_table(error_rates={"baseline": 0.3, "new": 0.2})
    table["seen"] = np.where(table.utterance.str[-1].isin(list("02468")), "seen", "unseen")
    result = significance(table)
    for part, rows in table.groupby("seen"):
        assert result[result.part == part].wer.tolist() == significance(rows.drop(columns="seen")).wer.tolist()
    assert {"seen sentences", "unseen sentences"} <= set(significance(table, apart="kind").part)
    assert significance(table, apart="none").equals(significance(table.drop(columns="seen")))
    assert "part" not in significance(table.assign(seen="unseen"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alpha": 5}, "between 0 and 1"),
        ({"metric": "CER"}, "Did you mean 'cer'"),
        ({"method": "percentil"}, "Did you mean 'percentile'"),
        ({"normalise": False}, "Did you mean 'normalize'"),
        ({"apart": "kinds"}, "Did you mean 'kind'"),
        ({"baseline": "Base-line"}, "Did you mean 'baseline'"),
        ({"sap": True, "normalize": False}, "cannot score the texts as written"),
    ],
)
def test_invalid_options_raise_config_error(options, message):
    with pytest.raises(ConfigError, match=message):
        significance(TABLE, **options)
