"""The steps of a launch, with a fake executor and a mock of MLflow."""

import math
import subprocess
import sys
from dataclasses import dataclass
from unittest.mock import Mock

import pytest
from support.builders import write_corpus, write_sweep
from support.fake_executor import FakeExecutor, mock_tracker

import dyssweep
from dyssweep import api
from dyssweep.launcher.run import store_events
from dyssweep.report.html import page
from dyssweep.storage.events import ResourcesAllocated, StudyCompleted, TrialFailed, TrialProgressed


@pytest.fixture(scope="module")
def sweep_file(tmp_path_factory, tiny_model_directory):
    directory = tmp_path_factory.mktemp("launcher")
    write_corpus(directory / "corpus", recording_count=15)
    return write_sweep(directory, speakers=["ann"])


@pytest.fixture
def plan(sweep_file, tmp_path):
    return dyssweep.plan(sweep_file, out=tmp_path / "out")


@pytest.fixture
def tracker():
    with mock_tracker() as tracker:
        yield tracker


def run_fake_launch(plan, **executor_options):
    return api.run_plan(plan, FakeExecutor(lambda spec: 0.5, **executor_options), dyssweep.Watcher())


def get_final_statuses(tracker):
    return [call.args[0] for call in tracker.finish.call_args_list]


def test_report_error_ends_the_mlflow_run_and_keeps_the_results(plan, tracker, monkeypatch):
    monkeypatch.setattr(page, "write_report_page", Mock(side_effect=RuntimeError("broken template")))
    with pytest.raises(RuntimeError, match="broken template"):
        run_fake_launch(plan)
    assert get_final_statuses(tracker) == ["FAILED"]
    assert set(dyssweep.results(plan.store.results_path)["trial"]) == set(plan.trials)


def test_previous_report_is_kept_as_outdated_until_a_new_one_is_written(plan, tracker):
    report_path = plan.store.report_path
    outdated_path = plan.store.path / "report.outdated.html"
    plan.store.save_manifest(plan.manifest)
    report_path.write_text("previous")
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            run_fake_launch(plan, interrupt_after=1)
        assert not report_path.exists()
        assert outdated_path.read_text() == "previous"

    assert len(run_fake_launch(plan).ran) == 1
    assert report_path.exists()
    assert not outdated_path.exists()
    assert get_final_statuses(tracker) == ["KILLED", "KILLED", "FINISHED"]


def test_interrupt_leaves_the_mlflow_run_open_if_a_cluster_job_continues(plan, tracker, monkeypatch):
    monkeypatch.setattr(FakeExecutor, "has_remote_job", True)
    with pytest.raises(KeyboardInterrupt):
        run_fake_launch(plan, interrupt_after=1)
    assert get_final_statuses(tracker) == ["RUNNING"]
    assert dyssweep.results(plan.store.results_path)["trial"].nunique() == 1


def test_launch_reports_audio_checks_to_the_watcher(sweep_file, tmp_path, monkeypatch):
    monkeypatch.setattr(api, "DriverProcess", Mock())
    monkeypatch.setattr(api, "run_plan", Mock())
    watcher = Mock(spec=dyssweep.Watcher)
    dyssweep.launch(sweep_file, out=tmp_path, watcher=watcher)
    watcher.progress.assert_called_with("Checking audio", 15, 15)


def test_command_starts_the_driver_process_before_any_slow_import():
    script = (
        "import os, sys\n"
        "from dyssweep import api, cli\n"
        "def exit_with_module_names():\n"
        "    print(*sys.modules, flush=True)\n"
        "    os._exit(0)\n"
        "api.DriverProcess = exit_with_module_names\n"
        "cli.app(['launch', 'sweep.yaml'])"
    )
    imported_modules = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "dyssweep.api" in imported_modules
    assert not imported_modules & {"numpy", "pandas", "requests", "ray", "dyssweep.planning"}


@dataclass
class ResubmittingExecutor(FakeExecutor):
    """Like a cluster, leaves work pending after a first job whose trials end as `get_first_outcome` says.

    That job's failures are stored without being yielded, as if they had been fetched before this launch.
    """

    get_first_outcome: object = None
    dies_before_choice: bool = False
    store: object = None
    job_count: int = 0
    may_leave_work_pending = True

    def run(self, pending):
        self.job_count += 1
        if self.job_count > 1:
            yield from (event for event in super().run(pending) if not isinstance(event, ResourcesAllocated))
            return
        for event in FakeExecutor(self.get_first_outcome).run(pending):
            if self.dies_before_choice and isinstance(event, StudyCompleted):
                return
            if isinstance(event, TrialFailed):
                list(store_events(self.store, [event]))
            elif not isinstance(event, TrialProgressed):
                yield event


def get_error_rate(spec):
    """Return an error rate that is lowest at a learning rate of 0.001."""
    distance = abs(math.log10(spec.recipe.train.learning_rate) + 3) if spec.recipe else 2
    return 0.1 + 0.1 * distance + 0.002 * spec.split.fold


@pytest.mark.parametrize("first_job_fault", ["dies before the choice", "fails the winner's trial"])
def test_resubmission_selects_the_same_winner_as_an_uninterrupted_launch(sweep_file, tmp_path, first_job_fault):
    overrides = [
        "seeds=[0, 1, 2]",
        "search.candidates=3",
        "arms={baseline: {}, best: {train: {learning_rate: {loguniform: [1e-5, 1e-1]}}}}",
    ]
    reference_plan = dyssweep.plan(sweep_file, out=tmp_path / "reference", overrides=overrides)
    reference = FakeExecutor(get_error_rate).launch(reference_plan)
    winner = reference.candidates[0][reference.manifest.searches[0].choice.number - 1]
    dies_before_choice = first_job_fault == "dies before the choice"

    def get_first_outcome(spec):
        should_fail = not dies_before_choice and spec.key == winner.trials[-1].key
        return "Boom" if should_fail else get_error_rate(spec)

    plan = dyssweep.plan(sweep_file, out=tmp_path / "out", overrides=overrides)
    executor = ResubmittingExecutor(
        get_error_rate, get_first_outcome=get_first_outcome, dies_before_choice=dies_before_choice, store=plan.store
    )
    assert executor.launch(plan).manifest.trials == reference.manifest.trials
    assert executor.job_count == 2
