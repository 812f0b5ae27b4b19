"""The public interface for observing a launch, and the estimate of its remaining time.

The command line imports this module before it starts the driver process, so it imports nothing slow.
"""

import time
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dyssweep.runtime.resources import Allocation
    from dyssweep.storage.records import Candidate, StudyRecord, TrialRecord, TrialResult

_MIN_SECONDS_FOR_ESTIMATE = 5


class TimeEstimator:
    """Estimates the remaining time from the rate of progress so far. Trials are weighted by operation count."""

    def __init__(self) -> None:
        self._costs: dict[str, float] = {}
        self._completed_costs: dict[str, float] = {}
        self._total_cost = 0.0
        self._completed_cost = 0.0
        self._start_time: float | None = None
        self._completed_cost_at_start = 0.0

    def set_cost(self, key: str, cost: float) -> None:
        """Add the trial `key`, or replace its cost."""
        self._total_cost += cost - self._costs.get(key, 0)
        self._costs[key] = cost

    def set_progress(self, key: str, fraction: float) -> None:
        """Record that `fraction` of the trial `key` is complete."""
        completed_cost = fraction * self._costs[key]
        self._completed_cost += completed_cost - self._completed_costs.get(key, 0)
        self._completed_costs[key] = completed_cost
        # The clock starts at the first progress, to exclude the one-time costs of starting Ray and loading the model.
        if self._start_time is None and completed_cost:
            self._start_time = time.monotonic()
            self._completed_cost_at_start = self._completed_cost

    def discard_remaining_cost(self, key: str) -> None:
        """Record that the rest of the trial `key` will never run, as after a failure."""
        self.set_cost(key, self._completed_costs.get(key, 0))

    @property
    def share(self) -> float:
        """The completed fraction of the total cost, from 0 to 1."""
        return self._completed_cost / self._total_cost if self._total_cost else 1.0

    @property
    def seconds_left(self) -> float | None:
        """The estimated remaining time, or None until there is enough progress to estimate it."""
        if self._start_time is None:
            return None
        elapsed_seconds = time.monotonic() - self._start_time
        measured_cost = self._completed_cost - self._completed_cost_at_start
        if elapsed_seconds < _MIN_SECONDS_FOR_ESTIMATE or not measured_cost:
            return None
        return elapsed_seconds * (self._total_cost - self._completed_cost) / measured_cost


class Watcher:
    """Receives the progress of `launch`, `pull`, `stop` and `export`.

    Every method does nothing. Subclass it, and override the methods that you need.
    """

    def stage(self, description: str) -> None:
        """Called when a step other than a trial starts, such as "Updating MLflow"."""

    def progress(self, stage: str, completed: int, total: int) -> None:
        """Called as a step with a known size advances, such as "Checking audio"."""

    def note(self, text: str) -> None:
        """Called with a message for the user, such as a caveat about the data."""

    def trials_started(self, to_run: int, total: int, allocation: "Allocation | None") -> None:
        """Called once, before any trial's progress.

        Both counts include warm starts, and the maximum number of trials that the studies could need.

        Args:
            to_run: The number of trials that have no result yet.
            total: The number of trials in the sweep.
            allocation: The number of workers and the resources of each, or None if there is nothing to run.
        """

    def trials_recounted(self, to_run: int) -> None:
        """Called with the new number of trials to run, when a study adds trials or stops a candidate early."""

    def candidate_ended(self, search: "StudyRecord", candidate: "Candidate") -> None:
        """Called when a candidate of the study `search` has been scored, has been stopped early or has failed."""

    def trial_progressed(self, trial: "TrialRecord", stage: str, share: float, estimate: TimeEstimator) -> None:
        """Called about once a second for each running trial.

        Args:
            trial: The running trial.
            stage: What the trial is doing, such as "training".
            share: The completed fraction of this trial, from 0 to 1.
            estimate: The completed fraction and the remaining time of the whole launch.
        """

    def trial_ended(self, trial: "TrialRecord", outcome: "TrialResult | str", estimate: TimeEstimator) -> None:
        """Called once for each trial that ran.

        Args:
            trial: The trial that ended.
            outcome: The stored result, or the error message if the trial failed.
            estimate: The completed fraction and the remaining time of the whole launch.
        """
