"""Tests of the results without looped prompts, and of the notes on the rows that loops change."""

import csv
import io
import json

import numpy as np
import pandas as pd
import pytest

from dyssweep.analysis.significance import Analysis
from dyssweep.report.data import ReportData
from dyssweep.report.html.page import write_report_page
from dyssweep.report.source import ResultSource
from dyssweep.report.tables.formats import render_tables

REFERENCE = "take {} red pills with warm water"
NOTE = "1 loop; 29 of 30 prompts better, 1 worse; on the 29 prompts without a loop: -28.6 points, better"


def build_table(speaker="A", loops=(("new", 0),)):
    """Build 30 prompts of seven words. The baseline makes two errors on each, and `new` none, except for `loops`."""
    rows = []
    for arm in ("baseline", "new"):
        for prompt in range(30):
            reference = REFERENCE.format(f"x{chr(97 + prompt // 6)}{chr(97 + prompt % 6)}")
            hypothesis = reference if arm == "new" else reference.replace("red pills", "bed spills")
            rows.append((speaker, arm, prompt, reference, "take " * 300 if (arm, prompt) in loops else hypothesis))
    return pd.DataFrame(rows, columns=["speaker", "arm", "utterance", "reference", "hypothesis"])


def test_loop_that_hides_an_improvement_is_noted():
    analysis = Analysis(build_table())
    [row] = analysis.comparisons().itertuples()
    assert (row.loops, row.verdict, row.verdict_without_loops) == (1, "inconclusive", "better")
    assert (row.delta, row.delta_without_loops) == pytest.approx(((299 - 60) / 210, -2 / 7))
    assert row.loop_note == NOTE
    baseline_rate, new_rate = analysis.rates().itertuples()
    assert baseline_rate.loop_note == ""
    assert new_rate.loop_note.startswith("1 loop; on the 29 prompts without a loop: 0.0% (0.0 to ")


def test_loops_that_make_an_improvement_are_noted():
    table = build_table(loops=[("baseline", prompt) for prompt in range(12)])
    table["hypothesis"] = table.hypothesis.str.replace("bed spills", "red pills")
    [row] = Analysis(table).comparisons().itertuples()
    assert row.verdict == "better"
    assert row.loop_note.startswith("12 baseline loops; 12 of 30 prompts better, 0 worse; on the 18 prompts without")
    assert row.loop_note.endswith("+0.0 points, inconclusive")


def test_loop_that_hides_an_equivalence_is_noted():
    rows = [("A", arm, index, 1, 9) for arm in ("baseline", "new") for index in range(200)]
    table = pd.DataFrame(rows, columns=["speaker", "arm", "utterance", "errors", "words"])
    table.loc[0, "errors"] = 200
    [row] = Analysis(table).comparisons().itertuples()
    assert row.equivalence == "not shown"
    assert row.loop_note.endswith("+0.0 points, inconclusive, equivalence: equivalent")


def test_result_without_loops_equals_the_result_on_the_other_prompts():
    rng = np.random.default_rng(0)
    index = pd.MultiIndex.from_product([["A"], ["baseline", "new"], range(3), range(40)])
    table = index.to_frame(index=False, name=["speaker", "arm", "seed", "utterance"])
    table = table.assign(prompt=table.utterance // 2, words=9, errors=rng.binomial(9, 0.3, len(table)))
    table.loc[rng.choice(len(table), 5), "errors"] = 200
    table = table[(table.arm == "baseline") | (table.seed < 2)]
    other_prompts = table[~table.prompt.isin(table.prompt[table.errors == 200])]
    actual, expected = (Analysis(rows).comparisons().iloc[0] for rows in (table, other_prompts))
    for name in ("delta", "ci_low", "ci_high"):
        assert actual[f"{name}_without_loops"] == pytest.approx(expected[name])


def test_rows_without_loops_have_no_note():
    [row] = Analysis(build_table(loops=())).comparisons().itertuples()
    assert (row.loop_note, row.delta_without_loops, row.verdict_without_loops) == ("", row.delta, row.verdict)


def test_pooled_row_that_one_loop_decides_is_noted():
    table = pd.concat([build_table("A"), *(build_table(speaker, ()) for speaker in "BCDEFGH")])
    [row] = Analysis(table).pooled().itertuples()
    assert (row.verdict, row.verdict_without_loops) == ("inconclusive", "better")
    assert row.loop_note == "without looped prompts: -28.6 points, better; 8 of 8 speakers better"


def test_group_in_which_every_prompt_loops_has_no_result_without_loops():
    analysis = Analysis(pd.concat([build_table("A", [("new", index) for index in range(30)]), build_table("B", ())]))
    assert analysis.comparisons().loop_note[0].endswith("every prompt has a loop")
    pooled = analysis.pooled({"A": "severe", "B": "mild"}).set_index("group")
    assert (pooled.loop_note["severe"], pooled.loop_note["mild"]) == ("every prompt has a loop", "")
    assert analysis.interactions({"A": "severe", "B": "mild"}).loop_note.tolist() == ["every prompt has a loop"]


def test_every_output_has_the_note_on_its_row(tmp_path):
    data = ReportData(ResultSource(build_table()))
    assert json.loads(render_tables(data, "json"))["comparisons"][0]["loop_note"] == NOTE
    assert next(csv.DictReader(io.StringIO(render_tables(data, "csv"))))["loop_note"] == NOTE
    for output_format in ("table", "markdown", "latex"):
        [line] = [line for line in render_tables(data, output_format, ["comparisons"]).splitlines() if NOTE in line]
        assert "inconclusive" in line
    terminal_text = render_tables(data, "table", ["comparisons"], width=80)
    assert max(map(len, terminal_text.splitlines())) <= 80
    assert NOTE in " ".join(terminal_text.partition("\n\n")[0].split())
    assert f"Decoder loops change the result of A 'new' ({NOTE})." in render_tables(data, "table")
    page = write_report_page(data, tmp_path / "report.html").read_text(encoding="utf-8")
    assert f'</tr><tr class="row-note"><td class="text" colspan="13">{NOTE}</td>' in page
