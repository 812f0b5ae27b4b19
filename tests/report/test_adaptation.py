"""Selecting the arms that stand for before and after adaptation, and opening the terminal output with them."""

import json

import pandas as pd
import pytest
from support.fake_results import write_fake_sweep
from support.result_tables import build_count_table

from dyssweep.report.adaptation import find_adaptation_effect
from dyssweep.report.data import ReportData
from dyssweep.report.source import ResultSource
from dyssweep.report.tables.formats import render_launch_summary, render_tables

# The error rates are 85% for `stock`, 40% for `baseline` and 15% for `best`. Only `stock` has no seed.
RESULTS = pd.concat(
    [
        build_count_table(baseline=[[4] * 12] * 3, best=[[1, 2] * 6] * 3),
        build_count_table(stock=[8, 9] * 6),
    ]
)


@pytest.mark.parametrize("baseline", ["baseline", "stock"])
def test_terminal_opens_with_the_baseline_and_not_the_best_arm(baseline):
    data = ReportData(ResultSource(RESULTS), baseline)
    for output in (render_tables(data, "table", width=80), render_launch_summary(data, 80)):
        title, _, _, row, *_ = output.splitlines()
        assert title == "WER (%) before and after adaptation"
        speaker, before, after, change, low, _, high, *verdicts = row.split()
        assert (speaker, before, after, change, verdicts) == ("F01", "85.0", "40.0", "-45.0", ["better", "missed"])
        assert float(low) < -45 < float(high) < 0


def test_untrained_arm_is_relabelled_in_text_but_not_in_json():
    data = ReportData(ResultSource(RESULTS))
    output = render_tables(data, "table")
    assert "baseline better" in output
    assert "worse" not in output
    [row] = [row for row in json.loads(render_tables(data, "json"))["comparisons"] if row["arm"] == "stock"]
    assert (row["verdict"], row["delta"]) == ("worse", pytest.approx(0.45))


def test_fixed_systems_have_no_adaptation_effect():
    assert find_adaptation_effect(ReportData(ResultSource(build_count_table(baseline=[4] * 12, new=[2] * 12)))) is None


def test_compared_sweeps_use_the_zero_shot_arm_of_the_baseline():
    errors = {"old": [[4] * 12], "new": [[3] * 12], "zero-shot (new)": [[6] * 12], "zero-shot (old)": [[9] * 12]}
    effect = find_adaptation_effect(ReportData(ResultSource(build_count_table(**errors), baseline="old")))
    assert effect.rows[0]["baseline_wer"] == pytest.approx(0.9)


def test_arm_is_not_compared_with_the_untrained_arm_of_another_model(tmp_path):
    write_fake_sweep(tmp_path, {"baseline": (0.3, {}), "large": (0.2, {"model": "/home/patient/large"})})
    source = ResultSource.load(tmp_path)
    assert find_adaptation_effect(ReportData(source, "large")) is None
    assert "\n'large' set model to large.\n" in render_launch_summary(ReportData(source))
