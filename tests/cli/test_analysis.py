"""The `significance` and `report` commands."""

import json

import pytest
from support.commands import invoke_cli
from support.fake_results import SEARCH_OVERRIDES, add_search, write_fake_sweep
from support.result_tables import build_transcript_table

from dyssweep import Analysis

RESULTS = build_transcript_table(error_rates={"old": 0.3, "new": 0.2})


@pytest.fixture
def directory(tmp_path):
    """`RESULTS` as `results.csv`, and as Kaldi references in `text` with hypotheses in `ARMSEED.trn`."""
    RESULTS.to_csv(tmp_path / "results.csv")
    for (arm, seed), rows in RESULTS.groupby(["arm", "seed"]):
        (tmp_path / f"{arm}{seed}.trn").write_text("".join(rows.hypothesis + " (" + rows.utterance + ")\n"))
    utterances = RESULTS.drop_duplicates("utterance")
    (tmp_path / "text").write_text("".join(utterances.utterance + " " + utterances.reference + "\n"))
    return tmp_path


def test_both_commands_pass_every_option_to_the_analysis(directory):
    (directory / "groups.csv").write_text("Speaker;Group\nS000;a\nS001;a\nS002;b\nS003;b\n")
    command_line = (
        "results.csv --baseline old --metric cer --cap --exact-text --apart kind --groups groups.csv --alpha 0.1 "
        "--target 30% --settle 0.08"
    )
    arguments = command_line.split()
    expected = Analysis(RESULTS, "old", metric="cer", cap=True, normalize=False, apart="kind", alpha=0.1)

    output = json.loads(invoke_cli(directory, "significance", *arguments, "--format", "json").stdout)
    assert output["comparisons"] == expected.comparisons(0.08).to_dict("records")
    assert output["rates"] == expected.rates(0.3).to_dict("records")
    assert output["advice"] == expected.advice(0.08).to_dict("records")
    assert [row["group"] for row in output["pooled"]] == ["", "a", "b"]

    invoke_cli(directory, "report", *arguments)
    page = (directory / "results-report.html").read_text()
    assert repr(output["comparisons"][0]["ci_low"]) in page
    for text in (
        "CER against a target of 30%",
        "8-point difference",
        "without normalisation",
        '<td class="text">a (2)',
    ):
        assert text in page


def test_hypothesis_files_give_the_same_comparisons_as_a_results_table(directory):
    sources = [f"{arm}={arm}{seed}.trn" for arm in ("old", "new") for seed in range(3)]
    actual = invoke_cli(directory, "significance", "--reference", "text", *sources, "--format", "csv")
    expected = invoke_cli(directory, "significance", "results.csv", "--baseline", "old", "--format", "csv")
    assert actual.stdout == expected.stdout


def test_first_hypothesis_file_is_the_default_baseline(directory):
    report_path = invoke_cli(directory, "report", "--reference", "text", "old0.trn", "new0.trn").stdout.strip()
    assert "Differences from &#39;old0&#39;" in (directory / report_path).read_text()


def test_searches_are_printed_before_any_trial_has_a_result(tmp_path):
    store = write_fake_sweep(tmp_path, {"baseline": (None, SEARCH_OVERRIDES)})
    add_search(store, "baseline", ["ann"], ["failed", "failed"])
    assert "none: failed" in invoke_cli(tmp_path, "significance", ".", "--show", "searches").stdout


@pytest.mark.parametrize(
    ("arguments", "exit_code", "message"),
    [
        ("significance results.csv", 1, "results.csv: The baseline 'baseline' is not an arm"),
        ("significance results.csv --target 10", 2, "Write it as 5% or as 0.05"),
        ("significance results.csv --alpha 95%", 2, "Did you mean 5%"),
        ("significance results.csv --baseline old --method percentile --show advice", 1, "Omit --method"),
        ("significance result.csv", 1, "result.csv does not exist"),
        ("significance --reference text lr=1=old0.trn lr=2=new0.trn --show interactions", 1, "--groups"),
        ("significance old0.trn new0.trn", 1, "references with --reference"),
        ("significance --reference text old0.trn", 1, "nothing to compare"),
        ("significance --reference text old0.trn ./old0.trn", 1, "Name each file's arm"),
        ("report results.csv --baseline old --audio", 1, "corpus manifest as --manifest"),
    ],
)
def test_invalid_arguments_give_an_actionable_error(directory, arguments, exit_code, message):
    assert message in invoke_cli(directory, *arguments.split(), exit_code=exit_code).stderr
