"""The keys, numbers and verdicts of `significance --format json` for a table of results."""

import json
from pathlib import Path

import pytest

RESULTS_PATH = Path(__file__).parent / "inputs" / "results.csv"
OPTIONS = {
    "default": [],
    "percentile": ["--method", "percentile", "--show", "comparisons"],
    "capped": ["--cap", "--alpha", "1%", "--baseline", "zero-shot", "--show", "comparisons", "--show", "pooled"],
}


@pytest.mark.parametrize("name", OPTIONS)
def test_significance_json(name, run_command, assert_golden):
    output = json.loads(run_command("significance", RESULTS_PATH, "--format", "json", *OPTIONS[name]))
    for prose_key in output.keys() & {"summary", "caveats"}:
        output[prose_key] = type(output[prose_key]).__name__
    assert_golden(f"significance_{name}", output, tolerance=1e-6)
