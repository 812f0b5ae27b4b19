"""Launches on real Ray, MLflow and Whisper, which the end-to-end tests share because each takes many seconds."""

import shutil
from pathlib import Path
from subprocess import CompletedProcess
from typing import NamedTuple
from unittest.mock import Mock

import pytest
from support.builders import replace_in_file, write_sweep
from support.commands import SWEEP_DIRECTORY, invoke_cli, run_cli
from support.fake_executor import mock_tracker

import dyssweep
from dyssweep import api


class CompletedLaunch(NamedTuple):
    directory: Path
    """The project directory, which holds the sweep file, the corpus and the sweep directory."""
    process: CompletedProcess


@pytest.fixture(scope="session")
def reference_run(tmp_path_factory, tiny_model_directory):
    """One uninterrupted launch of the default sweep. Tests that write to it use `project_directory` instead."""
    directory = tmp_path_factory.mktemp("reference") / "a project"
    directory.mkdir()
    write_sweep(directory)
    return CompletedLaunch(directory, run_cli(directory, "launch", "sweep.yaml"))


@pytest.fixture
def project_directory(reference_run, tmp_path):
    """A copy of the reference run's directory, under a name that needs quoting in URLs and shells."""
    return shutil.copytree(reference_run.directory, tmp_path / "copy #1 100%25 é?")


@pytest.fixture(scope="session")
def edited_run(reference_run, tmp_path_factory):
    """A second launch in a copy of the reference run, after several independent changes.

    One of ann's test transcripts has the prefix "=", and the result of 0007's arm `varied` has been deleted. The sweep
    file has a new arm named `<script>`, and an override adds the arm `diverging`, whose trials fail.
    """
    directory = shutil.copytree(reference_run.directory, tmp_path_factory.mktemp("edited") / "copy #2 100%25 é?")
    results = dyssweep.results(directory / SWEEP_DIRECTORY)
    transcript = results.query("speaker == 'ann'")["raw_reference"].iloc[0]
    replace_in_file(directory / "corpus/manifest.csv", transcript, f"={transcript}")
    deleted_key = results.query("speaker == '0007' and arm == 'varied'")["trial"].iloc[0]
    shutil.rmtree(directory / SWEEP_DIRECTORY / "trials" / deleted_key)
    replace_in_file(directory / "sweep.yaml", "  varied:", "  <script>: {adapter: {rank: 4}}\n  varied:")
    override = "arms.diverging.train.learning_rate=1e30"
    return CompletedLaunch(directory, invoke_cli(directory, "launch", "sweep.yaml", "--set", override, exit_code=1))


@pytest.fixture
def no_child_processes(monkeypatch):
    """Make in-process launches start neither the driver process nor MLflow. They must have no trial to run."""
    monkeypatch.setattr(api, "DriverProcess", Mock())
    with mock_tracker():
        yield
