"""The sentences of the report's summary."""

import re

import pandas as pd
import pytest
from support.result_tables import build_count_table, build_transcript_table

from dyssweep.report.data import ReportData
from dyssweep.report.source import ResultSource
from dyssweep.report.text.summary import build_summary

BASELINE_ERRORS = [4] * 12
# Zero-shot error counts, by the effect of adaptation that they imply against `BASELINE_ERRORS`.
ZERO_SHOT_ERRORS = {
    "significant gain": [8, 9] * 6,
    "small gain": [1, 8] * 6,
    "significant loss": [0, 1] * 6,
}


def summarize_results(results, **options):
    return " ".join(build_summary(ReportData(ResultSource(results), **options)))


def test_summary_states_each_verdict_in_the_correct_direction():
    error_rates = {"baseline": 0.3, "good": 0.01, "bad": 0.7, "same": 0.3, "zero-shot": 0.8, "placebo": 0.3}
    results = build_transcript_table(speaker_count=2, prompt_count=60, error_rates=error_rates)
    assert "Only the risk of loops leaves the target undecided for S000 'good'" in summarize_results(results)
    summary = summarize_results(results.assign(token_limit=0))
    assert "'good' is significantly better than 'baseline' for S00" in summary
    assert "'bad' is significantly worse than 'baseline'" in summary
    assert "2 of 6 comparisons are inconclusive" in summary
    assert summary.startswith("Adaptation lowered WER for S000 and S001, and both differences are significant.")
    assert "the placebo is not significant" in summary
    assert "needs more than these 2 speakers" in summary
    assert "10% WER is met by 'good' for 2 of 2 speakers." in summary


@pytest.mark.parametrize(
    ("effects", "expected"),
    [
        (["small gain"] * 2, "Adaptation lowered WER for S0 and S1, but neither difference is significant."),
        (["small gain"] * 4, "lowered WER for 4 of 4 speakers, but none of these differences is significant."),
        (["small gain", "significant gain"], "for S0 and S1, and 1 of these differences is significant."),
        (["significant gain", "significant loss"], "S0, and the difference is significant. It significantly raised"),
        (["significant loss"], "did not lower WER for any speaker. It significantly raised WER for S0."),
    ],
)
def test_summary_separates_the_direction_of_adaptation_from_its_significance(effects, expected):
    results = pd.concat(
        build_count_table(speaker=f"S{index}", baseline=BASELINE_ERRORS, **{"zero-shot": ZERO_SHOT_ERRORS[effect]})
        for index, effect in enumerate(effects)
    )
    assert expected in summarize_results(results)


def test_null_result_is_not_reported_as_equivalence_and_gives_a_sample_size():
    summary = summarize_results(build_transcript_table(error_rates={"baseline": 0.3, "same": 0.3}))
    assert summary.startswith("No arm differs significantly")
    assert "4 of 4 comparisons are inconclusive, with a difference larger than 5 points not ruled out" in summary
    assert re.search(r"Detecting a 5-point difference at 80% power would need about \d+ test prompts and", summary)


def test_significant_placebo_gives_a_warning_only_against_the_arm_it_copies():
    error_rates = {"baseline": 0.5, "placebo": 0.1, "zero-shot": 0.9}
    results = build_transcript_table(speaker_count=1, prompt_count=60, error_rates=error_rates)
    assert "other verdicts may be spurious" in summarize_results(results)
    assert "placebo is" not in summarize_results(results, baseline="zero-shot")


def test_summary_states_the_limitations_of_the_data_and_options():
    results = build_transcript_table(speaker_count=1, seed_count=1, error_rates={"baseline": 0.5, "new": 0.1})
    results = results.assign(looped=True)

    summary = summarize_results(results)
    assert summary.startswith("1 of 1 comparison has too little data for a verdict.")
    assert "Decoder loops change the result of S000 'new'" in summary
    assert "One seed cannot separate" in summary

    summary = summarize_results(results, cap=True, method="percentile")
    assert "capped" in summary
    assert "percentile bootstrap" in summary


def test_harmful_arm_is_named_when_the_list_of_better_arms_is_truncated():
    error_rates = {"baseline": 0.3, "a": 0.1, "b": 0.1, "c": 0.1, "d": 0.1, "bad": 0.5}
    summary = summarize_results(build_transcript_table(speaker_count=10, seed_count=2, error_rates=error_rates))
    assert "2 more arms are significantly better. Pooled over 10 speakers, 'bad' is significantly worse" in summary


def test_significant_interaction_is_reported_with_both_group_effects():
    mild = build_transcript_table(speaker_count=10, error_rates={"baseline": 0.4, "new": 0.38})
    severe = build_transcript_table(speaker_count=10, error_rates={"baseline": 0.4, "new": 0.1})
    summary = summarize_results(pd.concat([mild[mild.severity == "mild"], severe[severe.severity == "severe"]]))
    assert "Pooled over 10 speakers, 'new' is significantly better" in summary
    assert re.search(r"between groups: [-+]\d\.\d points for 'mild' and -[23]\d\.\d points for 'severe'", summary)
