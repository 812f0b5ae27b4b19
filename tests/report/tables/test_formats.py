"""Rendering result tables in each output format."""

import csv
import io
import json

import pandas as pd
import pytest
from support.result_tables import build_count_table, build_transcript_table

from dyssweep import significance
from dyssweep.errors import ConfigError
from dyssweep.report.data import ReportData
from dyssweep.report.source import ResultSource
from dyssweep.report.tables.formats import render_tables

ARM_WITH_MARKUP = "a|b & <i>\x1b"
# M02 has one prompt, so its confidence interval is unbounded.
RESULTS = pd.concat(
    [
        build_count_table(speaker="=F_01", base=[4] * 12, **{ARM_WITH_MARKUP: [2, 3] * 6}),
        build_count_table(speaker="M02", base=[4], **{ARM_WITH_MARKUP: [3]}),
    ]
)


def render_results(output_format, results=RESULTS, table_names=(), width=None, **options):
    data = ReportData(ResultSource(results, baseline="base"), **options)
    return render_tables(data, output_format, table_names, width)


def collapse_whitespace(text):
    return " ".join(text.split())


def test_json_has_full_precision_and_null_for_non_finite_values():
    document = json.loads(render_results("json"), parse_constant=pytest.fail)
    bounded_row, unbounded_row = significance(RESULTS, "base").to_dict("records")
    unbounded_row |= dict.fromkeys(["ci_low", "ci_high", "detectable", "ci_low_without_loops", "ci_high_without_loops"])
    assert document["comparisons"] == [bounded_row, unbounded_row]
    assert [len(document[name]) for name in ("rates", "pooled", "interactions", "advice")] == [4, 1, 0, 2]
    assert (document["baseline"], document["metric"], document["method"]) == ("base", "wer", "studentised")


def test_csv_escapes_formulas_but_not_negative_numbers():
    row = next(csv.DictReader(io.StringIO(render_results("csv"))))
    assert row["speaker"] == "'=F_01"
    assert row["delta"] == "-0.15"


def test_csv_holds_exactly_one_table():
    assert render_results("csv", table_names=["pooled"]).startswith("arm,group,speakers,")
    with pytest.raises(ConfigError, match="one table"):
        render_results("csv", table_names=["pooled", "rates"])


@pytest.mark.parametrize(
    ("output_format", "minus_sign", "line_template"),
    [
        ("table", "-", r"=F_01 a|b & <i>\x1b 25.0 40.0 -15.0 {} to {} <0.001 <0.001 12 120 1 not shown better"),
        (
            "markdown",
            "-",
            r"| =F\_01 | a\|b \& \<i\>\\x1b | 25.0 | 40.0 | -15.0 | {} to {} | \<0.001 | \<0.001 | 12 | 120 | 1 | "
            "not shown | better |",
        ),
        (
            "latex",
            "$-$",
            r"=F\_01 & a\textbar{{}}b \& \textless{{}}i\textgreater{{}}\textbackslash{{}}x1b & 25.0 & 40.0 & $-$15.0 & "
            r"{} to {} & \textless{{}}0.001 & \textless{{}}0.001 & 12 & 120 & 1 & not shown & better \\",
        ),
    ],
    ids=["table", "markdown", "latex"],
)
def test_text_formats_use_percentage_points_and_escape_names(output_format, minus_sign, line_template):
    comparison = significance(RESULTS, "base").loc[0]
    limits = [f"{100 * comparison[column]:.1f}".replace("-", minus_sign) for column in ("ci_low", "ci_high")]
    output = render_results(output_format)
    assert line_template.format(*limits) in map(collapse_whitespace, output.splitlines())
    assert "a verdict needs at least 6 prompts" in output
    assert "\x1b" not in output


def test_rates_that_include_decoder_loops_are_marked():
    output = render_results("table", RESULTS.assign(looped=RESULTS.arm == "base"))
    assert " 25.0 *40.0 " in collapse_whitespace(output)
    assert "* Includes decoder loops" in output
    assert "*" not in render_results("table")


def test_narrow_terminal_drops_columns_without_truncating_cells():
    results = build_transcript_table(speaker_count=8, error_rates={"base": 0.3, "specaugment": 0.1})
    lines = render_results("table", results, width=80).splitlines()
    assert max(map(len, lines)) <= 80
    assert lines[1] == "S000"
    arm, *numbers, verdict = lines[2].split()
    assert (arm, len(numbers), verdict) == ("specaugment", 6, "better")


def test_headings_and_notes_reflect_the_analysis_options():
    results = build_transcript_table(error_rates={"base": 0.3, "new": 0.1})
    output = render_results("table", results, metric="cer", method="percentile", alpha=0.1)
    assert output.split()[:7] == ["speaker", "arm", "CER", "base", "difference", "90%", "CI"]
    assert "Percentile bootstrap intervals" in output
    assert "WER" not in output
    assert "detect" not in output.lower()


@pytest.mark.parametrize(
    ("prompt_count", "difference", "expected_cells"),
    [(40, 0.9, "sufficient sufficient sufficient"), (40, 0.0001, "infeasible infeasible infeasible"), (1, 0.05, "n/a")],
)
def test_power_table_marks_sufficient_and_infeasible_sample_sizes(prompt_count, difference, expected_cells):
    results = build_transcript_table(speaker_count=1, prompt_count=prompt_count, error_rates={"base": 0.3, "new": 0.2})
    row_line = render_results("table", results, ["advice"], settle=difference).splitlines()[1]
    assert collapse_whitespace(row_line).endswith(expected_cells)
