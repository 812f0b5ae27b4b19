"""Showing a launch's progress: as a live view on a terminal, and as plain lines anywhere else.

`launch` imports this module before it starts the driver process, so slow modules are imported on use.
"""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from dyssweep.cli.console import print_message
from dyssweep.common.formatting import format_count
from dyssweep.launcher.watcher import TimeEstimator, Watcher

if TYPE_CHECKING:
    from rich.console import Console, RenderableType

    from dyssweep.runtime.resources import Allocation
    from dyssweep.storage.records import Candidate, StudyRecord, TrialRecord, TrialResult

_MAX_TRIALS_SHOWN = 12
_BAR_WIDTH = 20
_TRIAL_HEARTBEAT_SECONDS = 60
_STAGE_HEARTBEAT_SECONDS = 15


@contextmanager
def open_terminal_watcher() -> Iterator[Watcher]:
    """Yield a watcher that writes to standard error, in the form that suits it."""
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.live import Live

        console = Console(stderr=True)
        if console.is_interactive:
            watcher = _LiveWatcher(console)
            with Live(console=console, get_renderable=watcher.render, transient=True, refresh_per_second=4):
                yield watcher
            return
    yield _LineWatcher()


class _LineWatcher(Watcher):
    """Prints a line for each stage and each ended trial, and a progress line after a long time without output."""

    def __init__(self) -> None:
        self._ended_count = 0
        self._run_count = 0
        self._last_line_time = time.monotonic()

    def stage(self, description: str) -> None:
        self._print_line(description)

    def progress(self, stage: str, completed: int, total: int) -> None:
        if time.monotonic() - self._last_line_time > _STAGE_HEARTBEAT_SECONDS:
            self._print_line(f"{stage}: {completed:,} of {total:,}")

    def note(self, text: str) -> None:
        from dyssweep.report.tables.layout import format_paragraphs

        self._print_line(format_paragraphs([text]))

    def trials_started(self, to_run: int, total: int, allocation: "Allocation | None") -> None:
        self._run_count = to_run
        remaining = f"{to_run} to run, {allocation}" if to_run else "nothing to run"
        self._print_line(f"{format_count(total, 'trial')}: {total - to_run} done, {remaining}")

    def trials_recounted(self, to_run: int) -> None:
        self._run_count = to_run

    def candidate_ended(self, search: "StudyRecord", candidate: "Candidate") -> None:
        from dyssweep.config.parameters import format_assignments

        if candidate.state == "failed":
            summary = f"failed. {candidate.problem}"
        elif candidate.state == "stopped":
            summary = f"stopped after {len(candidate.trials)} of {search.stages[-1]} trials"
        else:
            summary = f"development WER {candidate.score:.1%}"
        values = format_assignments(candidate.values)
        self._print_line(f"{search}, candidate {candidate.number} of {search.candidates} ({values}): {summary}")

    def trial_progressed(self, trial: "TrialRecord", stage: str, share: float, estimate: TimeEstimator) -> None:
        if time.monotonic() - self._last_line_time > _TRIAL_HEARTBEAT_SECONDS:
            self._print_trial_line(trial, f"{stage}, {share:.0%}{_format_time_left(estimate)}")

    def trial_ended(self, trial: "TrialRecord", outcome: "TrialResult | str", estimate: TimeEstimator) -> None:
        self._ended_count += 1
        time_left = _format_time_left(estimate) if self._ended_count < self._run_count else ""
        self._print_trial_line(trial, f"{_format_outcome(outcome)}{time_left}")

    def _print_trial_line(self, trial: "TrialRecord", text: str) -> None:
        self._print_line(f"[{self._ended_count}/{self._run_count}] {trial}: {text}")

    def _print_line(self, line: str) -> None:
        self._last_line_time = time.monotonic()
        print_message(line)


class _LiveWatcher(_LineWatcher):
    """Shows progress in a transient view. Only notes, the trial counts, candidates and failures stay on the screen."""

    def __init__(self, console: "Console") -> None:
        from rich.spinner import Spinner

        super().__init__()
        self._console = console
        self._spinner = Spinner("dots", "Starting")
        self._running_trials: dict[str, tuple[TrialRecord, str, float]] = {}  # with each one's stage and fraction
        self._estimator: TimeEstimator | None = None  # None while the spinner is shown

    def stage(self, description: str) -> None:
        from rich.text import Text

        self._estimator = None
        self._spinner.update(text=Text(description))

    def progress(self, stage: str, completed: int, total: int) -> None:
        self.stage(f"{stage}: {completed:,} of {total:,}")

    def trials_started(self, to_run: int, total: int, allocation: "Allocation | None") -> None:
        super().trials_started(to_run, total, allocation)
        self.stage("Starting workers" if to_run else "Collecting results")

    def trial_progressed(self, trial: "TrialRecord", stage: str, share: float, estimate: TimeEstimator) -> None:
        self._running_trials[trial.key] = (trial, stage, share)
        self._estimator = estimate

    def trial_ended(self, trial: "TrialRecord", outcome: "TrialResult | str", estimate: TimeEstimator) -> None:
        self._ended_count += 1
        self._running_trials.pop(trial.key, None)
        if isinstance(outcome, str):
            self._print_line(f"{trial}: {_format_outcome(outcome)}")

    def render(self) -> "RenderableType":
        """Return the current view. Rich calls this on another thread, so it reads each mutable attribute once."""
        from rich.console import Group
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        estimator = self._estimator
        if estimator is None:
            return self._spinner
        running_trials = list(self._running_trials.values())
        grid = Table.grid(padding=(0, 2))
        heading = Text(f"{self._ended_count} of {self._run_count} trials{_format_time_left(estimator)}", "bold")
        grid.add_row(ProgressBar(1, estimator.share, width=_BAR_WIDTH), heading)
        for trial, stage, fraction in running_trials[:_MAX_TRIALS_SHOWN]:
            grid.add_row(ProgressBar(1, fraction, width=_BAR_WIDTH), Text(f"{trial}: {stage}", "dim", no_wrap=True))
        hidden_count = len(running_trials) - _MAX_TRIALS_SHOWN
        return Group(grid, Text(f"and {hidden_count} more")) if hidden_count > 0 else grid

    def _print_line(self, line: str) -> None:
        from rich.text import Text

        self._console.print(Text(line), soft_wrap=True)


def _format_outcome(outcome: "TrialResult | str") -> str:
    from dyssweep.analysis.scoring import name_token_metric
    from dyssweep.corpus.types import SEEN, UNSEEN

    if isinstance(outcome, str):
        return f"FAILED. {outcome}"
    if outcome.diverged:
        return outcome.diverged
    metrics = outcome.compute_metrics()
    name = name_token_metric(row.reference for row in outcome.rows or outcome.development_rows).upper()
    if not outcome.rows:  # a study's trial or a warm start
        development_wer = metrics.get("development_wer")
        return "trained" if development_wer is None else f"development {name} {development_wer:.1%}"
    subset_rates = [
        f"{metrics[f'wer_{subset}']:.1%} {subset}" for subset in (SEEN, UNSEEN) if f"wer_{subset}" in metrics
    ]
    if subset_rates:
        return f"{name} {', '.join(subset_rates)}"
    return f"{name} {metrics['wer']:.1%}" if "wer" in metrics else "no words to score"


def _format_time_left(estimator: TimeEstimator) -> str:
    seconds = estimator.seconds_left
    if seconds is None:
        return ""
    if seconds < 90:
        return f" (about {seconds:.0f} s left)"
    if seconds < 90 * 60:
        return f" (about {seconds / 60:.0f} min left)"
    return f" (about {seconds / 3600:.1f} h left)"
