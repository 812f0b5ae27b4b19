"""The steps of a launch that run under the sweep directory's lock. `api.run_plan` calls them in order."""

import logging
import time
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Protocol

import joblib

from dyssweep.common.files import write_file
from dyssweep.corpus.writer import format_exclusions_csv
from dyssweep.errors import SweepStoppedError
from dyssweep.launcher.progress import ProgressTracker
from dyssweep.launcher.watcher import Watcher
from dyssweep.planning.planner import Plan
from dyssweep.planning.resume import PendingWork, ResumeState
from dyssweep.runtime.resources import Allocation
from dyssweep.storage.events import (
    CandidateUpdated,
    Event,
    StudyCompleted,
    TrialCompleted,
    TrialFailed,
    TrialProgressed,
)
from dyssweep.storage.records import FailureRecord
from dyssweep.storage.results import write_results_csv
from dyssweep.storage.sweep_store import SweepStore
from dyssweep.tracking.client import Tracker, open_sweep_tracker

logger = logging.getLogger(__name__)

_TRACKING_IDLE_TIMEOUT_SECONDS = 120
_TRACKING_TIMEOUT_AFTER_ERROR_SECONDS = 5


class Executor(Protocol):
    """Runs pending trials, on this machine or on a cluster."""

    @property
    def has_remote_job(self) -> bool:
        """Whether trials would keep running if this process exited now."""

    @property
    def may_leave_work_pending(self) -> bool:
        """Whether `run` can return with work left. If so, it is called again until there is none."""

    def prepare(self) -> None:
        """Called with the sweep directory locked, before the new manifest replaces the previous one."""

    def run(self, pending: PendingWork) -> Generator[Event, None, None]:
        """Run `pending` and yield its events. The caller stores each event before it requests the next."""


class Launch:
    """A launch in progress, from `start_launch`.

    Attributes:
        progress: The trials that have completed and failed so far.
    """

    def __init__(self, plan: Plan, state: ResumeState, executor: Executor, tracker: Tracker, watcher: Watcher) -> None:
        self.progress = ProgressTracker(plan.store, state, watcher)
        self._plan = plan
        self._store = plan.store
        self._pending = state.pending
        self._executor = executor
        self._tracker = tracker
        self._watcher = watcher
        self._is_finishing = False

    def run_pending_trials(self) -> None:
        """Run every trial that has no result, store each one as it ends, and write the results table."""
        if not self._pending:
            self.progress.report_start(None)
            return
        self._consume_events(self._executor.run(self._pending))
        while self._executor.may_leave_work_pending:
            pending = self._reload_pending_work()
            if not pending:
                break
            self._consume_events(self._executor.run(pending))
        write_results_csv(self._store)

    def finish_tracking(self) -> str | None:
        """End the MLflow parent run. Return why MLflow is not up to date, or None if it is."""
        self._is_finishing = True
        return finish_tracking(self._tracker, "FAILED" if self.progress.failed_trials else "FINISHED", self._watcher)

    def abort(self, error: BaseException) -> None:
        """Bring the results table and MLflow up to date after `error`, without delaying the exit for long."""
        if self.progress.usage.cpu_hours:
            self._watcher.note(f"Used so far: {self.progress.usage}.")
        if self._is_finishing:
            return
        try:
            write_results_csv(self._store)
        except OSError as write_error:  # a full disk may have caused `error` too
            logger.info("Could not write the results table: %s", write_error)
        is_still_running = self._executor.has_remote_job
        self._watcher.stage("Detaching" if is_still_running else "Stopping")
        abort_tracking(self._tracker, error, is_still_running=is_still_running)

    def _consume_events(self, events: Generator[Event, None, None]) -> None:
        with closing(events):
            for event in store_events(self._store, events):
                self._handle_event(event)
                self._store.raise_if_stop_requested()

    def _handle_event(self, event: Event) -> None:
        match event:
            case TrialProgressed() if event.fraction > 0:  # Ray has started, so MLflow no longer competes with it
                self._tracker.start_sync_process()
            case TrialCompleted(key) | TrialFailed(key):
                self._tracker.sync_trial(key)
            case CandidateUpdated(key) | StudyCompleted(key):
                self._tracker.sync_study(key)
        self.progress.handle_event(event)

    def _reload_pending_work(self) -> PendingWork:
        """Return the work that is still pending, excluding the trials that have failed in this launch.

        This also recomputes each study's winner. A cluster job may have died before it reported the winner, or have
        chosen one without a trial that has since been retried.
        """
        state = self._plan.load_resume_state(self.progress.failure_messages)
        _save_resume_state(self._store, state)
        for study in state.manifest.searches:
            if study.choice:
                self._handle_event(StudyCompleted(study.key, study.choice))
            else:
                self._tracker.sync_study(study.key)
        return state.pending


@contextmanager
def start_launch(plan: Plan, executor: Executor, watcher: Watcher) -> Iterator[Launch]:
    """Store the plan's manifest and start tracking. The caller must hold the sweep directory's lock.

    If the block raises an error, the MLflow parent run is ended, and every finished trial stays stored.

    Args:
        plan: The sweep to launch.
        executor: Runs the pending trials.
        watcher: Receives the progress.
    """
    store = plan.store
    executor.prepare()
    state = plan.load_resume_state()
    if state.pending:
        for note in plan.manifest.notes:
            watcher.note(note)
    _save_resume_state(store, state)

    # The derived files are updated first, so that none goes on presenting an earlier manifest's results as current.
    write_file(store.exclusions_path, format_exclusions_csv(plan.speakers))
    with suppress(FileNotFoundError):
        store.report_path.replace(store.outdated_report_path)
    write_results_csv(store)

    with open_sweep_tracker(store, state.manifest, idle=not state.pending) as tracker:
        launch = Launch(plan, state, executor, tracker, watcher)
        if not (state.pending and _uses_every_cpu(plan)):  # otherwise it would slow Ray's start
            tracker.start_sync_process()
        try:
            yield launch
        except BaseException as error:
            launch.abort(error)
            raise


def store_events(store: SweepStore, events: Iterable[Event]) -> Iterator[Event]:
    """Yield each of `events`, after writing it to `store` if it is persistent."""
    for event in events:
        match event:
            case TrialCompleted(key, files):
                store.save_result(key, files)
            case TrialFailed(key, message):
                store.save_failure(key, FailureRecord(finished=time.time(), message=message))
            case CandidateUpdated(key, candidate):
                store.save_candidate(key, candidate)
            case StudyCompleted(key, choice):
                store.save_manifest(store.load_manifest().apply_choice(key, choice))
        yield event


def finish_tracking(tracker: Tracker, status: str, watcher: Watcher) -> str | None:
    """Give the MLflow parent run `status`. Return why MLflow is not up to date, or None if it is."""
    watcher.stage("Updating MLflow")
    return tracker.finish(status, idle_timeout_seconds=_TRACKING_IDLE_TIMEOUT_SECONDS)


def abort_tracking(tracker: Tracker, error: BaseException, *, is_still_running: bool = False) -> None:
    """End the MLflow parent run after `error`, with a short timeout. It stays open if the sweep `is_still_running`."""
    if is_still_running:
        status = "RUNNING"
    elif isinstance(error, SweepStoppedError) or not isinstance(error, Exception):
        status = "KILLED"
    else:
        status = "FAILED"
    timeout_seconds = _TRACKING_TIMEOUT_AFTER_ERROR_SECONDS
    tracker.finish(status, idle_timeout_seconds=timeout_seconds, total_timeout_seconds=timeout_seconds)


def _save_resume_state(store: SweepStore, state: ResumeState) -> None:
    store.save_manifest(state.manifest)
    for study_key, candidates in state.candidates.items():
        for candidate in candidates:
            store.save_candidate(study_key, candidate)


def _uses_every_cpu(plan: Plan) -> bool:
    return isinstance(plan.target, Allocation) and plan.target.workers * plan.target.cpus >= joblib.cpu_count()
