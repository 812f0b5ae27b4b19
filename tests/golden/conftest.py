"""Comparison with the files in `expected/`, which UPDATE_GOLDEN=1 rewrites."""

import json
import os
from pathlib import Path

import pytest
from typer.testing import CliRunner

from dyssweep.cli import app

EXPECTED_DIRECTORY = Path(__file__).parent / "expected"


def flatten(value, path=""):
    """Map the path of each scalar in a JSON value to the scalar, so that a failure names what differs."""
    if isinstance(value, dict) and value:
        children = value.items()
    elif isinstance(value, list) and value:
        children = enumerate(value)
    else:
        return {path: repr(value) if isinstance(value, dict | list) else value}
    scalars = {}
    for key, child in children:
        scalars.update(flatten(child, f"{path}/{key}"))
    return scalars


@pytest.fixture
def assert_golden():
    """Return a function that compares a JSON value with `expected/NAME.json`."""

    def compare(name, actual, tolerance=1e-9, allow_additions=False):
        path = EXPECTED_DIRECTORY / f"{name}.json"
        text = json.dumps(actual, indent=1, ensure_ascii=False) + "\n"
        if os.environ.get("UPDATE_GOLDEN"):
            path.write_text(text, encoding="utf-8")
        expected_scalars = flatten(json.loads(path.read_text(encoding="utf-8")))
        actual_scalars = flatten(json.loads(text))
        if allow_additions:
            actual_scalars = {key: value for key, value in actual_scalars.items() if key in expected_scalars}
        assert sorted(actual_scalars.keys() ^ expected_scalars.keys()) == []
        for key, expected in expected_scalars.items():
            if isinstance(expected, float):
                assert actual_scalars[key] == pytest.approx(expected, rel=tolerance, abs=1e-12, nan_ok=True), key
            else:
                assert actual_scalars[key] == expected, key

    return compare


@pytest.fixture
def run_command():
    """Return a function that runs a command in this process and returns its standard output."""

    def run(*arguments):
        result = CliRunner().invoke(app, [str(argument) for argument in arguments], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    return run
