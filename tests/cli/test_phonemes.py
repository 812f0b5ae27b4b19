"""The `errors` and `prompts` commands."""

import io
import json

import pandas as pd
import pytest
from support.commands import invoke_cli
from support.phoneme_tables import PAIRS, build_table


@pytest.fixture
def directory(tmp_path):
    pd.concat([build_table(), build_table(PAIRS[10:], speaker="bob")]).to_csv(tmp_path / "results.csv", index=False)
    return tmp_path


def test_errors_prints_every_format(directory):
    def print_errors(*arguments):
        return invoke_cli(directory, "errors", "results.csv", *arguments).stdout

    assert "/h/ deleted" in print_errors()
    assert "/h/ deleted | 10/12" in print_errors("--format", "markdown")
    latex = print_errors("--format", "latex", "--show", "counts")
    assert latex.isascii()
    assert "initial HH deleted & 10/12" in latex
    assert "No phoneme fails" in print_errors("--speaker", "bob", "--arm", "baseline")
    assert pd.read_csv(io.StringIO(print_errors("--format", "csv")))[["symbol", "count"]].values.tolist() == [
        ["HH", 10]
    ]
    document = json.loads(print_errors("--format", "json", "--language", "de"), parse_constant=pytest.fail)
    assert (document["unit"], document["patterns"][0]["symbol"]) == ("character", "h")


def test_prompts_writes_a_manifest_and_names_its_flags(directory):
    arguments = ["prompts", "results.csv", "--speaker", "ann", "--count"]
    process = invoke_cli(directory, *arguments, 3)
    assert process.stdout == "prompts-ann.csv\n"
    assert "initial /h/" in process.stderr
    assert pd.read_csv(directory / "prompts-ann.csv").shape == (3, 3)
    assert "Lower --count, or supply more with --from." in invoke_cli(directory, *arguments, 999, exit_code=1).stderr
