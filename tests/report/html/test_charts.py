"""The per-seed error rates and loss curves in the chart data."""

import numpy as np
import pytest
from support.result_tables import build_transcript_table

from dyssweep.analysis.scoring import count_errors
from dyssweep.report.data import ReportData
from dyssweep.report.html.charts import build_chart_data
from dyssweep.report.source import ResultSource

RESULTS = build_transcript_table(speaker_count=1, error_rates={"baseline": 0.3, "new": 0.2})


def test_seed_rate_is_the_wer_of_that_seed():
    rows = RESULTS.query("arm == 'new' and seed == 2")
    counts = [count_errors(row.reference, row.hypothesis) for row in rows.itertuples()]
    expected_wer = sum(count.errors for count in counts) / sum(count.words for count in counts)

    [subject] = build_chart_data(ReportData(ResultSource(RESULTS)))["subjects"]
    assert subject["seed_rates"][-1] == {"arm": "new", "seed": "2", "wer": pytest.approx(expected_wer, abs=1e-6)}


def test_losses_are_binned_and_summarized_over_runs():
    steps = np.arange(1.0, 201)
    source = ResultSource(RESULTS, losses={("S000", "new"): [steps, 3 * steps]})

    [subject] = build_chart_data(ReportData(source))["subjects"]
    loss = subject["rates"][1]["loss"]
    assert len(loss["step"]) == 50
    assert loss["min"] == loss["step"]
    assert loss["mean"] == [2 * step for step in loss["step"]]
    assert loss["max"] == [3 * step for step in loss["step"]]
