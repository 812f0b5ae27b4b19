"""The commands that run and inspect a sweep: `launch`, `status`, `stop`, `pull` and `ui`."""

import shlex
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dyssweep.cli.console import DirectoryArgument, open_sweep, print_message
from dyssweep.cli.progress import open_terminal_watcher
from dyssweep.common.formatting import format_count
from dyssweep.errors import ClusterError, ExecutionError, SweepLockedError

if TYPE_CHECKING:
    from dyssweep.api import Outcome, Pulled
    from dyssweep.severity.evaluation.store import EvaluationStore
    from dyssweep.storage.sweep_store import SweepStore
    from dyssweep.tracking.server import UiServer

MLFLOW_BEHIND_EXIT_CODE = 3
_POLL_INTERVAL_SECONDS = 5
_POLL_INTERVAL_AFTER_ERROR_SECONDS = 60


def launch_sweep(
    sweep_file: Annotated[Path, typer.Argument(metavar="SWEEP.yaml", help="The sweep file.")],
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="The sweep directory. Default: runs/NAME.")] = None,
    overrides: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Override a key of the sweep file, as in train.steps=100."),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show the trials, splits and estimated cost, and run nothing.")
    ] = False,
    local: Annotated[
        bool, typer.Option("--local", help="Run on this machine even if the sweep file names a cluster.")
    ] = False,
    address: Annotated[
        str | None, typer.Option(metavar="URL", help="Run on the Ray cluster whose dashboard is at this address.")
    ] = None,
) -> None:
    """Run the trials that have no result yet, then print the verdicts."""
    if dry_run:
        from dyssweep.cli.summaries import format_plan
        from dyssweep.planning import planner

        with open_terminal_watcher() as watcher:
            plan = planner.plan(
                sweep_file, out=out, overrides=overrides or (), local=local, address=address, progress=watcher.progress
            )
        print(format_plan(plan))
        return

    from dyssweep import api

    with open_terminal_watcher() as watcher:
        outcome = api.launch(
            sweep_file, out=out, overrides=overrides or (), local=local, address=address, watcher=watcher
        )
    _print_launch_outcome(outcome)


def _print_launch_outcome(outcome: "Outcome") -> None:
    """Print the verdicts, paths and time used, and exit with an error if a trial failed or MLflow is behind."""
    from dyssweep.cli.analysis import print_launch_summary
    from dyssweep.storage.events import ResourcesUsed
    from dyssweep.storage.sweep_store import SweepStore

    store = SweepStore(outcome.folder)
    manifest = store.load_manifest()
    quoted_directory = shlex.quote(str(store.path))
    print_launch_summary(outcome.report_data)
    print_message(f"\nResults: {store.results_path}\nReport:  {store.report_path}")
    if manifest.has_development:
        print_message(f"Development set: {store.development_results_path}")
    mlflow_location = manifest.tracking_uri or f"dyssweep ui {quoted_directory}"
    print_message(f"MLflow:  {mlflow_location}")
    print_message(f"Used:    {ResourcesUsed(outcome.gpu_hours, outcome.cpu_hours)}")
    _warn_if_mlflow_behind(outcome.mlflow_behind)
    if outcome.failed:
        # The manifest does not list the trials of a study's candidates, so a sweep with studies has no total.
        total = "the" if manifest.searches else len(manifest.trials)
        raise ExecutionError(
            f"{len(outcome.failed)} of {total} trials failed. "
            f"'dyssweep status {quoted_directory}' shows the errors, and the next launch retries those trials."
        )
    if outcome.mlflow_behind:
        raise typer.Exit(MLFLOW_BEHIND_EXIT_CODE)


def show_status(directory: DirectoryArgument = None) -> None:
    """Show how many trials are done, locally and on the cluster, and why any failed."""
    from dyssweep.cli.summaries import format_cluster_status, format_status

    store = open_sweep(directory)
    print(format_status(store), flush=True)
    job_record = store.load_cluster_job()
    if job_record:
        print(format_cluster_status(store, job_record))


def stop_sweep(directory: DirectoryArgument = None) -> None:
    """Stop a sweep, on this machine or on its cluster. Finished trials are kept."""
    from dyssweep import api

    store = open_sweep(directory)
    with open_terminal_watcher() as watcher:
        pulled = api.stop(store.path, watcher=watcher)
    if pulled:
        print_message("Stopped. Finished trials are kept, and the next launch runs the rest.")
    else:
        print_message("Nothing was running.")
    _print_pull_outcome(store, pulled)


def pull_results(directory: DirectoryArgument = None) -> None:
    """Fetch the results that the cluster has finished."""
    from dyssweep import api

    store = open_sweep(directory)
    try:
        with open_terminal_watcher() as watcher:
            pulled = api.pull(store.path, watcher=watcher)
    except SweepLockedError:
        print_message("A launch is running in this sweep directory, and stores each result as it arrives.")
        _print_pull_outcome(store, None)
        return
    remainder = "The sweep is still running on the cluster." if pulled.running else "No results remain on a cluster."
    print_message(f"Fetched {format_count(pulled.fetched, 'result')}. {remainder}")
    _print_pull_outcome(store, pulled)


def _print_pull_outcome(store: "SweepStore", pulled: "Pulled | None") -> None:
    """Print the sweep's status, and exit with an error if its cluster job failed or MLflow is behind."""
    from dyssweep.cli.summaries import format_status

    print(format_status(store))
    if pulled is None:
        return
    _warn_if_mlflow_behind(pulled.mlflow_behind)
    if pulled.problem:
        raise ClusterError(f"{pulled.problem} Finished trials are kept, and the next launch runs the rest.")
    if pulled.mlflow_behind:
        raise typer.Exit(MLFLOW_BEHIND_EXIT_CODE)


def _warn_if_mlflow_behind(cause: str | None) -> None:
    if cause:
        print_message(f"\nMLflow is behind: {cause}. No result is lost, and the next launch updates it.")


def serve_ui(
    directory: DirectoryArgument = None,
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="The port to listen on. Default: 5000, or any free port.")
    ] = None,
) -> None:
    """Serve MLflow's web interface for this sweep's runs, on the loopback interface."""
    from dyssweep.storage.sweep_store import SweepStore
    from dyssweep.tracking.server import start_ui_server

    store = _open_sweep_or_evaluation(directory)
    tracking_uri = store.load_experiment_ref().tracking_uri
    if tracking_uri:
        print_message("This sweep's runs are on its tracking server:")
        print(tracking_uri)
        return
    print_message("Starting MLflow")
    with start_ui_server(store, port) as server:
        print(server.url, flush=True)
        print_message("Open that address in a browser. Ctrl-C stops the server.")
        if isinstance(store, SweepStore):
            _poll_cluster_while_serving(store, server)
        else:
            while server.is_running_after(_POLL_INTERVAL_SECONDS):
                pass
    raise ExecutionError(f"The MLflow server exited. See {store.get_log_path('ui')}.")


def _poll_cluster_while_serving(store: "SweepStore", server: "UiServer") -> None:
    """Keep fetching any results that the sweep has on a cluster, until `server` exits."""
    from dyssweep.api import poll_cluster
    from dyssweep.cluster.client.control import ClusterConnection

    last_warning = None
    with closing(ClusterConnection(store)) as connection:
        while server.is_running_after(_POLL_INTERVAL_AFTER_ERROR_SECONDS if last_warning else _POLL_INTERVAL_SECONDS):
            warning = poll_cluster(connection)
            if warning and warning != last_warning:
                print_message(warning)
            last_warning = warning


def _open_sweep_or_evaluation(directory: Path | None) -> "SweepStore | EvaluationStore":
    from dyssweep.severity.config import EVALUATION_RECORD_FILE

    if directory and (directory / EVALUATION_RECORD_FILE).is_file():
        from dyssweep.severity.evaluation.store import EvaluationStore

        return EvaluationStore(directory)
    return open_sweep(directory)
