"""The caveats and speaker groups of `ReportData`."""

import pandas as pd
import pytest
from support.fake_results import write_fake_sweep
from support.report_sweeps import WARM_START_OVERRIDES
from support.result_tables import build_transcript_table

import dyssweep
from dyssweep.report.data import ReportData
from dyssweep.report.source import ResultSource
from dyssweep.report.tables.formats import render_tables
from dyssweep.severity.prediction import format_table_csv

PREDICTIONS = pd.DataFrame(
    {
        "speaker": ["=a", "b", "c", "d", "e", "f"],
        "severity": ["high", "high", "low", "low", "control", "control"],
        "source": ["model-labelled"] * 3 + ["rated"] * 3,
    }
)
EXPECTED_GROUPS = ["", "control", "high (model-labelled)", "low (partly model-labelled)"]


@pytest.fixture(scope="module")
def sweep_directory(tmp_path_factory):
    """A sweep of the speakers in `PREDICTIONS`, which it also holds as `predictions.csv`."""
    directory = tmp_path_factory.mktemp("sweep")
    write_fake_sweep(directory, {"baseline": (0.5, {}), "new": (0.3, {})}, speakers=PREDICTIONS["speaker"].tolist())
    (directory / "predictions.csv").write_text(format_table_csv(PREDICTIONS), newline="")
    return directory


def test_caveats_list_missing_arms_and_ungrouped_speakers():
    results = build_transcript_table(speaker_count=3)
    results = results[(results.speaker != "S001") | (results.arm != "pitch")]
    results = results.assign(severity=results.severity.mask(results.speaker == "S002"))
    assert ReportData(ResultSource(results)).caveats == [
        "These speakers and arms have no results, and are excluded: S001 pitch.",
        "These speakers are in no group: S002.",
    ]


def test_inconsistent_severity_column_gives_a_caveat_instead_of_an_error():
    results = build_transcript_table(speaker_count=3)
    data = ReportData(ResultSource(results.assign(severity=results.seed)))
    assert "not grouped by severity" in data.caveats[0]


def test_warm_start_gives_a_caveat_on_its_variance(tmp_path):
    write_fake_sweep(tmp_path, {"baseline": (0.3, {}), "warm": (0.2, WARM_START_OVERRIDES)})
    caveats = ReportData(ResultSource.load(tmp_path)).caveats
    assert any("For 'warm', the warm start does not depend on the seed" in caveat for caveat in caveats)


def test_predicted_groups_give_the_same_estimates_as_rated_groups(sweep_directory):
    results = dyssweep.results(sweep_directory)
    pooled = dyssweep.pooled(results, groups=sweep_directory / "predictions.csv")
    assert sorted(set(pooled["group"])) == EXPECTED_GROUPS
    assert pooled.equals(dyssweep.pooled(results, groups=PREDICTIONS))

    ratings = dict(zip(PREDICTIONS["speaker"], PREDICTIONS["severity"], strict=True))
    pooled_by_rating = dyssweep.pooled(results, groups=ratings)
    assert pooled.drop(columns="group").equals(pooled_by_rating.drop(columns="group"))


def test_every_output_marks_predicted_groups_as_model_labelled(sweep_directory):
    page = dyssweep.write_report(sweep_directory, groups=PREDICTIONS).read_text()
    assert "are not ratings or a diagnosis" in page

    data = ReportData(ResultSource.load(sweep_directory), groups=sweep_directory / "predictions.csv")
    outputs = [page]
    for output_format in ("table", "json", "csv", "markdown", "latex"):
        outputs.append(render_tables(data, output_format, ["pooled"]))
        outputs.append(render_tables(data, output_format, ["interactions"]))
    for output in outputs:
        assert all(group in output for group in EXPECTED_GROUPS)
