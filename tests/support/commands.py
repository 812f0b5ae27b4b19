"""Helpers that run the command line and inspect its processes and outputs."""

import io
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import chdir, contextmanager, redirect_stderr, redirect_stdout, suppress
from functools import partial
from unittest.mock import patch

import psutil
import pytest

from dyssweep import cli
from dyssweep.tracking.database import get_sqlite_uri

CLI_COMMAND = [sys.executable, "-m", "dyssweep"]
SWEEP_DIRECTORY = "runs/small"
"""Where the sweep of `builders.write_sweep` is stored, relative to its project directory."""
_PARENT_RUN_TAG = "mlflow.parentRunId"


def requires_program(program):
    """Return a marker that skips a test if `program` is missing, except in CI, which must have it."""
    should_skip = not os.environ.get("CI") and not shutil.which(program)
    return pytest.mark.skipif(should_skip, reason=f"requires {program}")


def run_cli(cwd, *arguments, exit_code=0):
    """Run the command line in a subprocess, check its exit code, and return the `CompletedProcess`."""
    command = [*CLI_COMMAND, *map(str, arguments)]
    process = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=300)
    assert process.returncode == exit_code, process.stderr
    assert "Traceback" not in process.stderr
    return process


def invoke_cli(cwd, *arguments, exit_code=0):
    """Do what `run_cli` does in this process, which saves the interpreter's start and the imports."""
    command = ["dyssweep", *map(str, arguments)]
    stdout = io.TextIOWrapper(io.BytesIO(), encoding="utf-8", write_through=True)
    stderr = io.StringIO()
    actual_exit_code = 0
    sigterm_handler = signal.getsignal(signal.SIGTERM)
    try:
        with (
            chdir(cwd),
            patch.object(sys, "argv", command),
            patch.dict(os.environ),
            redirect_stdout(stdout),
            redirect_stderr(stderr),
        ):
            cli.main()
    except SystemExit as system_exit:
        if isinstance(system_exit.code, str):
            print(system_exit.code, file=stderr)
            actual_exit_code = 1
        else:
            actual_exit_code = system_exit.code or 0
    finally:
        signal.signal(signal.SIGTERM, sigterm_handler)
    assert actual_exit_code == exit_code, stderr.getvalue()
    return subprocess.CompletedProcess(command, exit_code, stdout.buffer.getvalue().decode(), stderr.getvalue())


@contextmanager
def start_cli(cwd, *arguments):
    """Start the command line in its own process group, and kill it when the block exits."""
    with subprocess.Popen(
        [*CLI_COMMAND, *map(str, arguments)],
        cwd=cwd,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        # If pytest runs as a shell's background job, SIGINT is ignored, and the child would inherit that.
        preexec_fn=partial(signal.signal, signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_until(condition, timeout_seconds=120):
    """Poll `condition` until it returns a true value, and return that value."""
    deadline = time.monotonic() + timeout_seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out after {timeout_seconds} s"
        time.sleep(0.05)
    return value


def get_descendants(process):
    return psutil.Process(process.pid).children(recursive=True)


def have_exited(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.status() != psutil.STATUS_ZOMBIE:
                return False
    return True


def get_result_mtimes(project_directory):
    """Return the modification time of each stored result, by trial key."""
    result_paths = (project_directory / SWEEP_DIRECTORY).glob("trials/[!.]*/result.json")
    return {path.parent.name: path.stat().st_mtime_ns for path in result_paths}


def load_mlflow_runs(project_directory=None, uri=None, experiment="small"):
    """Return an MLflow client, the experiment's only parent run, and that run's children by name."""
    from mlflow import MlflowClient

    client = MlflowClient(uri or get_sqlite_uri(project_directory / SWEEP_DIRECTORY / "mlflow.db"))
    runs = client.search_runs([client.get_experiment_by_name(experiment).experiment_id])
    [parent] = [run for run in runs if _PARENT_RUN_TAG not in run.data.tags]
    children = [run for run in runs if run.data.tags.get(_PARENT_RUN_TAG) == parent.info.run_id]
    children_by_name = {run.info.run_name: run for run in children}
    child_ids = {run.info.run_id for run in children}
    grandchildren = [run for run in runs if run.data.tags.get(_PARENT_RUN_TAG) in child_ids]
    assert len(runs) == 1 + len(children_by_name) + len(grandchildren), "a run is duplicated or orphaned"
    return client, parent, children_by_name
