"""The tables of one output agree with each other and with the rows, whichever runs each arm has."""

import html
import json
import re
from itertools import product

import numpy as np
import pandas as pd
import pytest
from support.simulation import SimulationDesign, simulate_sweep

from dyssweep.report.data import ReportData
from dyssweep.report.html.page import write_report_page
from dyssweep.report.source import ResultSource
from dyssweep.report.tables.formats import render_tables

SPLITS = ("fixed", "rotating", "cross-validated", "redrawn")
MARGIN = 0.15


def draw_ragged_table(split, seed):
    """Simulate a sweep, with a seedless baseline if `seed` is odd, and drop each run with probability 0.4."""
    rng = np.random.default_rng(seed)
    design = SimulationDesign(split, 30, 5, 3, arm_count=3, speaker_count=2, has_untrained_baseline=seed % 2 == 1)
    table = simulate_sweep(design, rng.choice([0, 0.19]), rng)
    run_codes = table.groupby(["speaker", "arm", "seed", "fold"], dropna=False).ngroup()
    return table[(rng.random(run_codes.max() + 1) > 0.4)[run_codes] | table.seed.isna()]


def index_rows(rows):
    return {(str(row["speaker"]), row["arm"]): row for row in rows}


def parse_terminal_table(data, name):
    heading_line, *lines = render_tables(data, "table", [name]).split("\n\n")[0].splitlines()
    headings = re.split(" {2,}", heading_line)
    # A row without a note lacks the last cell.
    return index_rows(dict(zip(headings, re.split(" {2,}", line), strict=False)) for line in lines)


def parse_html_table(page, name):
    table = re.search(rf'<table id="{name}".*?</table>', page, re.DOTALL)[0]
    headings, *rows = (
        [html.unescape(cell) for cell in re.findall(r"<t[hd](?: [^>]*)?>([^<]*)", row)]
        for row in re.findall(r"<tr>.*?</tr>", table, re.DOTALL)
    )
    return index_rows(dict(zip(headings, row, strict=True)) for row in rows)


def assert_printed_tables_agree(comparisons, rates, expected_rows):
    assert comparisons.keys() == expected_rows.keys()
    for (speaker, arm), row in comparisons.items():
        expected = expected_rows[speaker, arm]
        assert row["verdict"] == expected["verdict"]
        assert (row["within 15"] == "equivalent") == (expected["equivalence"] == "equivalent")
        if expected["wer"] is not None:
            assert (row["WER"], row["baseline"]) == (rates[speaker, arm]["WER"], rates[speaker, "baseline"]["WER"])


@pytest.mark.parametrize(("split", "seed"), list(product(SPLITS, range(6))))
def test_json_and_terminal_tables_agree(split, seed):
    table = draw_ragged_table(split, seed)
    data = ReportData(ResultSource(table), settle=MARGIN)
    document = json.loads(render_tables(data, "json"))
    comparisons, rates = index_rows(document["comparisons"]), index_rows(document["rates"])

    for (speaker, arm), rows in table.dropna(subset="seed").groupby(["speaker", "arm"]):
        assert rates[str(speaker), arm]["wer"] == pytest.approx(rows.errors.sum() / rows.words.sum())
    compared_rows = {key: row for key, row in comparisons.items() if row["wer"] is not None}
    for (speaker, arm), row in compared_rows.items():
        rate_row, baseline_row = rates[speaker, arm], rates[speaker, "baseline"]
        assert (row["wer"], row["baseline_wer"]) == pytest.approx((rate_row["wer"], baseline_row["wer"]))
        assert (row["seeds"], row["words"]) == (rate_row["seeds"], rate_row["words"])
        assert row["delta"] == pytest.approx(row["wer"] - row["baseline_wer"])
        low, high = row["ci_low"] or -np.inf, row["ci_high"] or np.inf
        assert low < row["delta"] < high
        assert (row["p_value"] < 0.05) == (low > 0 or high < 0)
        assert (row["detectable"] or np.inf) > min(row["delta"] - low, high - row["delta"]) / 2 or high == np.inf
        assert row["verdict"] != "better" or high < 0
        assert row["verdict"] != "worse" or low > 0
        assert row["equivalence"] != "equivalent" or -MARGIN < low < high < MARGIN

    means = pd.DataFrame(compared_rows.values()).groupby("arm")[["wer", "baseline_wer", "delta"]].mean()
    for row in document["pooled"]:
        assert [row[column] for column in means.columns] == pytest.approx(means.loc[row["arm"]].tolist())
    for key, row in index_rows(document["advice"]).items():
        assert row["detectable"] == comparisons[key]["detectable"]

    printed_tables = (parse_terminal_table(data, name) for name in ("comparisons", "rates"))
    assert_printed_tables_agree(*printed_tables, comparisons)


@pytest.mark.parametrize(("split", "seed"), list(zip(SPLITS, range(10, 14), strict=True)))
def test_report_tables_and_charts_agree(split, seed, tmp_path):
    data = ReportData(ResultSource(draw_ragged_table(split, seed)), settle=MARGIN)
    page = write_report_page(data, tmp_path).read_text()
    comparisons = index_rows(data.comparisons)
    assert_printed_tables_agree(parse_html_table(page, "comparisons"), parse_html_table(page, "rates"), comparisons)

    charts = json.loads(re.search(r'id="charts">(.*?)</script>', page)[1])
    for subject in charts["subjects"]:
        rates = {row["arm"]: row["wer"] for row in subject["rates"]}
        for row in subject["comparisons"]:
            assert row["verdict"] == comparisons[subject["name"], row["arm"]]["verdict"]
            if row["delta"] is not None:
                assert row["delta"] == pytest.approx(rates[row["arm"]] - rates["baseline"], abs=1e-5)
