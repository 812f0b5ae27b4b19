"""Reporting hyperparameter studies in tables and in the summary."""

import csv
import io
import json

import pytest
from support.report_sweeps import SEARCH_ARM, write_search_sweep

from dyssweep.errors import AnalysisError
from dyssweep.report.data import ReportData
from dyssweep.report.source import ResultSource
from dyssweep.report.tables.formats import render_summary, render_tables

WINNER_VALUES = {"train.learning_rate": 0.001, "augment": []}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return ReportData(ResultSource.load(write_search_sweep(tmp_path_factory.mktemp("search")).path))


def test_json_lists_unfinished_and_completed_studies(data):
    unfinished, completed = json.loads(render_tables(data, "json"))["searches"]
    assert (unfinished["state"], unfinished["values"], unfinished["trials_unstopped"]) == ("unfinished", {}, 4)
    assert (completed["winner"], completed["optimistic_development_wer"]) == (6, 0.41)
    assert completed["values"] == WINNER_VALUES


def test_csv_encodes_the_winner_values_as_json(data):
    _, completed = csv.DictReader(io.StringIO(render_tables(data, "csv", ["searches"])))
    assert json.loads(completed["values"]) == WINNER_VALUES


def test_terminal_table_shows_candidate_counts_and_trials_saved_by_early_stopping(data):
    output = " ".join(render_tables(data, "table").split())
    assert f"ann {SEARCH_ARM} 7 1 1 30 of 33 41.0 train.learning_rate (" in output
    assert "none: unfinished" in output
    assert "optimistic" in output


def test_summary_names_winners_and_caveats_name_unfinished_studies(data):
    assert f"For ann, the search '{SEARCH_ARM}' selected train.learning_rate=0.001 augment=none." in render_summary(
        data
    )
    assert f"These studies have no winner yet, and therefore no test results: {SEARCH_ARM} for bob." in data.caveats


@pytest.mark.parametrize("output_format", ["latex", "markdown"])
def test_search_arm_name_is_escaped(data, output_format):
    assert SEARCH_ARM not in render_tables(data, output_format, ["searches"])


def test_requesting_curves_without_an_enrolment_sweep_raises(data):
    with pytest.raises(AnalysisError, match="no learning curve"):
        render_tables(data, "table", ["curves"])
