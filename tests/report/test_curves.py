"""Grouping arms into learning curves, and reporting their forecasts."""

import json
import shutil

import pytest
from support.report_sweeps import SMALLEST_COLD_ARM, write_curve_sweep

from dyssweep.report.data import ReportData
from dyssweep.report.html.charts import build_chart_data
from dyssweep.report.source import ResultSource
from dyssweep.report.tables.formats import render_tables


@pytest.fixture(scope="module")
def sweep_directory(tmp_path_factory):
    """A sweep that tests must not modify."""
    return write_curve_sweep(tmp_path_factory.mktemp("curves")).path


def test_arms_that_differ_only_in_enrolment_form_one_curve(sweep_directory):
    document = json.loads(render_tables(ReportData(ResultSource.load(sweep_directory)), "json"))
    assert len(document["curves"]) == 6
    cold, warm = document["curves"][:2]
    assert (cold["curve"], warm["curve"]) == ("<i>cold", "warm[steps=9]")
    assert (cold["outlook"], warm["outlook"]) == ("forecast", "no clear fall")
    assert [point["minutes"] for point in cold["points"]] == [1, 4, 16]

    # The true curve reaches 10% WER at 36 minutes. Extrapolation ends 48 minutes beyond the largest size.
    assert cold["more_low"] < 36 - 16 < (cold["more_high"] or 48)
    assert warm["more_minutes"] is None
    assert any(paragraph.startswith("By extrapolation, ann needs about") for paragraph in document["summary"])


def test_target_beyond_the_extrapolation_limit_is_reported_as_a_lower_bound(sweep_directory):
    data = ReportData(ResultSource.load(sweep_directory), target=0.02)
    assert [row["outlook"] for row in data.curves[:2]] == ["not within 4x", "no clear fall"]
    output = render_tables(data, "table", ["curves"])
    assert " over 48  not within 4x" in output
    assert "'over' marks a limit beyond 4 times" in output


def test_curve_that_meets_the_target_is_not_extrapolated(sweep_directory):
    source = ResultSource.load(sweep_directory)
    assert ReportData(source, target=0.25).curves[0]["loop_note"].startswith("a rare loop could raise the rate")
    data = ReportData(source, target=0.25, cap=True)
    assert [row["outlook"] for row in data.curves[:2]] == ["met", "no clear fall"]
    assert data.learning_curves[0].fit is None


def test_seen_and_unseen_prompts_have_separate_curves(sweep_directory):
    source = ResultSource.load(sweep_directory)
    source.results["seen"] = ["seen" if int(prompt) % 2 else "unseen" for prompt in source.results["prompt"]]
    assert [row["part"] for row in ReportData(source).curves[:4]] == ["seen", "seen", "unseen", "unseen"]


def test_unfinished_curve_has_no_forecast_and_is_excluded_from_the_mean(tmp_path):
    store = write_curve_sweep(tmp_path)
    trials = store.load_manifest().trials
    deleted_trial = next(trial for trial in trials if trial.speaker == "cy" and trial.arm == SMALLEST_COLD_ARM)
    shutil.rmtree(store.get_trial_directory(deleted_trial.key))

    data = ReportData(ResultSource.load(store.path))
    ann_curve, bob_curve, cy_curve = (row for row in data.curves if row["curve"] == "<i>cold")
    assert cy_curve["outlook"] == "unfinished"
    cold_mean, warm_mean = build_chart_data(data)["mean_curves"]
    assert (cold_mean["speaker_count"], warm_mean["speaker_count"]) == (2, 3)
    expected_wer = (ann_curve["points"][0]["wer"] + bob_curve["points"][0]["wer"]) / 2
    assert cold_mean["points"][0] == pytest.approx((1, expected_wer))
