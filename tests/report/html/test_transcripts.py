"""Selecting and aligning the transcripts that the report embeds."""

import pytest
from support.result_tables import build_transcript_table

from dyssweep import Analysis
from dyssweep.analysis.scoring import count_errors
from dyssweep.report.html import transcripts
from dyssweep.report.html.transcripts import build_transcripts


def test_size_limit_keeps_the_largest_differences_and_all_confusion_counts(monkeypatch):
    results = build_transcript_table(speaker_count=2, prompt_count=30, error_rates={"baseline": 0.3, "new": 0.2})
    results = results[(results.speaker == "S000") | (results.utterance < "S001-005")]
    analysis = Analysis(results)
    unlimited_subject, _ = build_transcripts(analysis)

    # Each recording has 6 transcripts. S001 needs only 30 of its share, which leaves 60 for S000.
    monkeypatch.setattr(transcripts, "MAX_TRANSCRIPT_COUNT", 90)
    large_subject, small_subject = build_transcripts(analysis)
    assert (len(large_subject["recordings"]), large_subject["omitted_count"]) == (10, 20)
    assert (len(small_subject["recordings"]), small_subject["omitted_count"]) == (5, 0)
    assert large_subject["confusions"] == unlimited_subject["confusions"]

    rows = results.query("speaker == 'S000'")
    rows = rows.assign(errors=[count_errors(row.reference, row.hypothesis).errors for row in rows.itertuples()])
    mean_errors = rows.pivot_table("errors", "utterance", "arm")
    differences = (mean_errors["new"] - mean_errors["baseline"]).abs()
    actual = [differences[recording["id"]] for recording in large_subject["recordings"]]
    assert actual == pytest.approx(differences.nlargest(10).tolist())


def test_size_limit_keeps_the_largest_difference_of_every_arm(monkeypatch):
    error_rates = {"baseline": 1e-9, "new": 1e-9, "zero-shot": 0.9}
    results = build_transcript_table(speaker_count=1, prompt_count=30, seed_count=1, error_rates=error_rates)
    is_target = results.utterance == "S000-017"
    results.loc[is_target, "hypothesis"] = results.reference[is_target]
    results.loc[is_target & (results.arm == "new"), "hypothesis"] += " uh"

    monkeypatch.setattr(transcripts, "MAX_TRANSCRIPT_COUNT", 6)
    [subject] = build_transcripts(Analysis(results))
    assert "S000-017" in [recording["id"] for recording in subject["recordings"]]


def test_text_without_spaces_is_aligned_by_character_under_cer():
    results = build_transcript_table(
        speaker_count=1, prompt_count=1, seed_count=1, error_rates={"baseline": 1, "new": 1}
    )
    results = results.assign(reference="你好吗", hypothesis=["你好吗", "你号吗"])
    [subject] = build_transcripts(Analysis(results, metric="cer"))
    assert subject["confusions"] == [{"arm": "new", "reference": "好", "hypothesis": "号", "count": 1, "total": 1}]
