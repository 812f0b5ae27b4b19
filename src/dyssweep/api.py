"""The public functions that span several layers: `launch`, `pull`, `stop`, `export` and `write_report`.

Each function imports its dependencies when it is called. `launch` can then start the driver process first, so that the
driver's slow imports overlap with this process's imports and planning.
"""

import logging
from collections.abc import Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Unpack

from dyssweep.analysis.options import DEFAULT_DIFFERENCE, DEFAULT_TARGET_RATE, AnalysisOptions
from dyssweep.common.formatting import format_short_repr
from dyssweep.errors import DyssweepError
from dyssweep.execution.driver import DriverProcess
from dyssweep.launcher.watcher import Watcher

if TYPE_CHECKING:
    from dyssweep.analysis.table.groups import GroupSource
    from dyssweep.cluster.client.control import ClusterConnection
    from dyssweep.launcher.run import Executor
    from dyssweep.planning.planner import Plan
    from dyssweep.report.data import ReportData
    from dyssweep.report.source import ResultsInput
    from dyssweep.storage.records import TrialRecord
    from dyssweep.storage.sweep_store import SweepStore

logger = logging.getLogger(__name__)

_STOP_TIMEOUT_SECONDS = 60


@dataclass(frozen=True)
class Outcome:
    """The result of `launch`.

    Attributes:
        folder: The sweep directory.
        ran: The trials that got a result in this launch.
        failed: The error message of each trial that failed in this launch.
        mlflow_behind: Why MLflow could not be brought up to date, or None if it is up to date.
        notes: Caveats about the data, such as exclusions and speakers with too few test prompts for a verdict.
        report_data: The analysis that the report was written from. Its attributes are not a stable interface.
        gpu_hours: The time for which this launch's packs held GPUs, including failed attempts.
        cpu_hours: The same for CPU cores.
    """

    folder: Path
    ran: list["TrialRecord"]
    failed: dict["TrialRecord", str]
    mlflow_behind: str | None
    notes: list[str]
    report_data: "ReportData" = field(repr=False, compare=False)
    gpu_hours: float = field(default=0.0, compare=False)
    cpu_hours: float = field(default=0.0, compare=False)

    __repr__ = format_short_repr


@dataclass(frozen=True)
class Pulled:
    """The result of `pull` and `stop`.

    Attributes:
        folder: The sweep directory.
        fetched: The number of results and failures that this call fetched.
        running: Whether the sweep is still running on the cluster.
        problem: Why the cluster job failed, or an empty string.
        mlflow_behind: Why MLflow could not be brought up to date, or None if it is up to date.
    """

    folder: Path
    fetched: int = 0
    running: bool = False
    problem: str = ""
    mlflow_behind: str | None = None


def launch(
    sweep_file: Path | str | Mapping[str, Any],
    *,
    out: Path | str | None = None,
    overrides: Iterable[str] | Mapping[str, Any] = (),
    local: bool = False,
    address: str | None = None,
    watcher: Watcher | None = None,
) -> Outcome:
    """Run the sweep's trials that have no result yet, then write its results table and report.

    However the call ends, every finished trial is stored, and calling it again runs only the rest.

    Args:
        sweep_file: The path of the sweep's YAML file, or its keys as a dict.
        out: The sweep directory. Default: `runs/NAME`.
        overrides: Assignments that override keys of the sweep file, such as `"train.steps=100"`, or a dict such as
            `{"train.steps": 100}`.
        local: Whether to run on this machine even if the sweep file names a cluster.
        address: The dashboard URL of a running Ray cluster to run on.
        watcher: Receives the progress. Default: no output.

    Returns:
        The trials that ran and those that failed. A failed trial does not raise an error.

    Raises:
        DyssweepError: The sweep is invalid, its directory is locked, it was stopped, or no more trials can run.
    """
    watcher = watcher or Watcher()
    with closing(DriverProcess()) as driver:
        from dyssweep.planning import planner

        plan = planner.plan(
            sweep_file, out=out, overrides=overrides, local=local, address=address, progress=watcher.progress
        )
        try:
            return _run_on_target(plan, driver, watcher)
        except (KeyboardInterrupt, SystemExit):
            watcher.note(_describe_interruption(plan))
            raise


def run_plan(plan: "Plan", executor: "Executor", watcher: Watcher) -> Outcome:
    """Lock the sweep directory, run the pending trials on `executor`, write the report and finish tracking."""
    from dyssweep.launcher.run import start_launch

    with plan.store.acquire_lock(), start_launch(plan, executor, watcher) as active_launch:
        active_launch.run_pending_trials()
        report_data = _write_sweep_report(plan.store)
        mlflow_behind = active_launch.finish_tracking()
    return Outcome(
        folder=plan.store.path,
        ran=active_launch.progress.completed_trials,
        failed=active_launch.progress.failed_trials,
        mlflow_behind=mlflow_behind,
        notes=plan.manifest.notes,
        report_data=report_data,
        gpu_hours=active_launch.progress.usage.gpu_hours,
        cpu_hours=active_launch.progress.usage.cpu_hours,
    )


def _run_on_target(plan: "Plan", driver: DriverProcess, watcher: Watcher) -> Outcome:
    from dyssweep.execution.local import LocalExecutor
    from dyssweep.storage.records import ClusterTarget

    if isinstance(plan.target, ClusterTarget):
        from dyssweep.cluster.client.executor import ClusterExecutor

        driver.close()
        with closing(ClusterExecutor(plan, plan.target, watcher)) as executor:
            return run_plan(plan, executor, watcher)
    job_record = plan.store.load_cluster_job()
    if job_record:
        watcher.note(f"An earlier launch may still be running on {job_record.cluster}. 'dyssweep stop' stops it.")
    return run_plan(plan, LocalExecutor(driver, plan.target, plan.store, watcher.stage), watcher)


def _describe_interruption(plan: "Plan") -> str:
    job_record = plan.store.load_cluster_job()
    if job_record and job_record.cluster == plan.target:
        return "The sweep continues on the cluster. The same command reattaches, and 'dyssweep stop' stops it."
    return "Stopped. Finished trials are kept, and the same command runs the rest."


def _write_sweep_report(store: "SweepStore") -> "ReportData":
    """Write the sweep directory's own report, and return the analysis in it."""
    from dyssweep.report.data import ReportData
    from dyssweep.report.html.page import write_report_page
    from dyssweep.report.source import ResultSource

    report_data = ReportData(ResultSource.load(store.path))
    write_report_page(report_data)
    return report_data


def pull(source: Path | str | None = None, *, watcher: Watcher | None = None) -> Pulled:
    """Fetch the results that a sweep has finished on its cluster. The other trials keep running.

    Args:
        source: The sweep directory. Default: the newest sweep.
        watcher: Receives the progress. Default: no output.

    Raises:
        SweepLockedError: A launch is running in the sweep directory, and is fetching the results itself.
        ClusterError: The cluster is unreachable.
    """
    from dyssweep.cluster.client.control import ClusterConnection
    from dyssweep.storage.sweep_store import SweepStore

    with closing(ClusterConnection(SweepStore.open(source))) as connection:
        return _pull_results(connection, watcher or Watcher())


def stop(source: Path | str | None = None, *, watcher: Watcher | None = None) -> Pulled | None:
    """Stop a sweep, on this machine or on its cluster, and fetch the results that it has finished.

    Args:
        source: The sweep directory. Default: the newest sweep.
        watcher: Receives the progress. Default: no output.

    Returns:
        What was fetched, or None if the sweep was not running.

    Raises:
        ClusterError: The cluster is unreachable, and may still be running the sweep.
    """
    from dyssweep.cluster.client.control import ClusterConnection
    from dyssweep.cluster.client.rest import ClusterUnavailableError
    from dyssweep.storage.results import write_results_csv
    from dyssweep.storage.sweep_store import SweepStore

    watcher = watcher or Watcher()
    store = SweepStore.open(source)
    watcher.stage("Stopping")
    had_launch = store.stop_launch(_STOP_TIMEOUT_SECONDS)
    with closing(ClusterConnection(store)) as connection:
        try:
            had_job = connection.stop_job()
        except ClusterUnavailableError as error:
            if not error.is_down:
                raise
            watcher.note(f"{error.summary} Any results that its disk still holds can be pulled once it is up.")
            with store.acquire_lock(short_lived=True):
                write_results_csv(store)
                return Pulled(store.path, mlflow_behind=_publish_results(store, "KILLED", watcher))
        return _pull_results(connection, watcher) if had_launch or had_job else None


def poll_cluster(connection: "ClusterConnection") -> str | None:
    """Fetch any new results over a long-lived `connection`, unless a launch is doing so.

    Returns:
        A warning for the user if the cluster is unreachable or its job has failed, and otherwise None.
    """
    from dyssweep.cluster.client.rest import ClusterUnavailableError

    try:
        if not connection.has_updates():
            return None
        return _pull_results(connection, Watcher()).problem or None
    except DyssweepError as error:
        logger.info("Could not poll the cluster: %s", error)
        connection.close()
        if isinstance(error, ClusterUnavailableError):
            return f"{error.summary} Showing the results that have been fetched."
        return str(error)


def _pull_results(connection: "ClusterConnection", watcher: Watcher) -> Pulled:
    store = connection.store
    with store.acquire_lock(short_lived=True):
        fetch = connection.fetch_results(watcher)
        if fetch is None:
            return Pulled(store.path)
        mlflow_behind = _publish_results(store, fetch.job_status.mlflow_status, watcher)
    return Pulled(store.path, fetch.result_count, fetch.job_status.is_running, fetch.failure_message, mlflow_behind)


def _publish_results(store: "SweepStore", mlflow_status: str, watcher: Watcher) -> str | None:
    """Write the report if the sweep has ended, and update MLflow.

    Args:
        store: The sweep directory, which must be locked.
        mlflow_status: The parent run's status, unless every trial has a result.
        watcher: Receives the progress.

    Returns:
        Why MLflow is not up to date, or None if it is.
    """
    from dyssweep.launcher.run import abort_tracking, finish_tracking
    from dyssweep.tracking.client import open_sweep_tracker

    manifest = store.load_manifest()
    if all(store.get_trial_status(trial.key) == "done" for trial in manifest.trials):
        mlflow_status = "FINISHED"
    with open_sweep_tracker(store, manifest, idle=False) as tracker:
        try:
            if mlflow_status != "RUNNING":
                _write_sweep_report(store)
        except BaseException as error:
            abort_tracking(tracker, error)
            raise
        return finish_tracking(tracker, mlflow_status, watcher)


def export(
    folder: Path | str | None = None,
    *,
    speaker: str,
    arm: str,
    to: Path | str,
    seed: int | None = None,
    fold: int | None = None,
    retrain: bool = False,
    merge: bool = False,
    format: Literal["transformers", "ctranslate2"] = "transformers",
    int8: bool = False,
    watcher: Watcher | None = None,
) -> Path:
    """Write one trial's adapter as a plain PEFT directory with a model card, and return the directory's path.

    Args:
        folder: The sweep directory. Default: the newest sweep.
        speaker: The speaker whose adapter to export.
        arm: The arm whose adapter to export.
        to: The output directory, which must be new or empty.
        seed: The trial's seed. Required if the speaker and arm have several.
        fold: The trial's fold. Required if the seed has several.
        retrain: Whether to train the arm's recipe again, on all of the speaker's recordings, and export that adapter.
        merge: Whether to merge the adapter into the base model, and write a complete model.
        format: `ctranslate2` merges a Whisper adapter, and converts the model for faster-whisper.
        int8: Whether to quantise the converted model's weights to 8 bits.
        watcher: Receives the progress. Default: no output.
    """
    from dyssweep.exporting.adapter import ExportSource, prepare_output_directory, select_layout, write_export
    from dyssweep.exporting.retraining import retrain_adapter
    from dyssweep.report.data import ReportData
    from dyssweep.report.model_card import render_model_card
    from dyssweep.report.source import ResultSource
    from dyssweep.storage.sweep_store import SweepStore

    watcher = watcher or Watcher()
    output_directory = Path(to)
    source = ExportSource.select(SweepStore.open(folder), speaker, arm, seed, fold, retrain)
    layout = select_layout(source, format, merge, int8)
    prepare_output_directory(output_directory)
    report_data = ReportData(ResultSource.load(source.store.path), arm)
    if retrain:
        adapter_files, enrolment_size = retrain_adapter(source, watcher)
    else:
        adapter_files = source.read_adapter_files()
        enrolment_size = None
    if layout != "adapter":
        watcher.stage("Merging")
    model_card = render_model_card(report_data, source.trial, source.checkpoint, enrolment_size, layout=layout)
    write_export(output_directory, source, adapter_files, model_card, layout)
    return output_directory


def write_report(
    source: "ResultsInput" = None,
    baseline: str | None = None,
    *,
    to: Path | str | None = None,
    audio: bool = False,
    manifest: Path | str | None = None,
    groups: "GroupSource" = None,
    target: float = DEFAULT_TARGET_RATE,
    settle: float = DEFAULT_DIFFERENCE,
    **options: Unpack[AnalysisOptions],
) -> Path:
    """Write the report as one HTML file, and return its path.

    Args:
        source: A sweep directory, or anything else that `significance` takes. Default: the newest sweep.
        baseline: The arm that the other arms are compared with. Default: the sweep's baseline.
        to: The output file. Default: `report.html` in the sweep directory, or a file beside the results file.
        audio: Whether to embed the recordings. The default file is then `report-with-audio.html`.
        manifest: The corpus manifest that locates the recordings. Default: the one that the sweep used.
        groups: Assigns speakers to groups for pooled comparisons, as in `pooled`.
        target: The WER that each speaker should reach, as a fraction.
        settle: The WER difference that the power analysis is to detect, as a fraction.
        **options: The keyword options of `significance`.
    """
    from dyssweep.report.data import ReportData
    from dyssweep.report.html.page import write_report_page
    from dyssweep.report.html.paths import remove_arm_directories
    from dyssweep.report.source import ResultSource

    result_source, baseline = remove_arm_directories(ResultSource.load(source), baseline)
    report_data = ReportData(result_source, baseline, groups=groups, target=target, settle=settle, **options)
    output_path = Path(to) if to else None
    corpus_manifest = Path(manifest) if manifest else None
    return write_report_page(report_data, output_path, audio=audio, corpus_manifest=corpus_manifest)
