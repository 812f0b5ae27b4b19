"""Running an evaluation's pending trials on Ray Tune, and summarising all its results."""

import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from dyssweep.common.files import write_file
from dyssweep.common.formatting import format_count, format_items, format_short_repr
from dyssweep.common.progress import ProgressCallback, StageCounter, ignore_progress
from dyssweep.common.validation import validate_config
from dyssweep.config.models import ResourceSettings, TrackingSettings
from dyssweep.errors import ConfigError, ExecutionError, error_context, format_parameter
from dyssweep.execution.local import run_tasks_locally
from dyssweep.execution.workloads import Task, TaskWorkload
from dyssweep.runtime.resources import ResourceRequest, allocate_workers, detect_machine_resources
from dyssweep.severity import config
from dyssweep.severity.config import validate_range
from dyssweep.severity.dataset import RatingSource, load_dataset
from dyssweep.severity.evaluation import confounds, metrics
from dyssweep.severity.evaluation.experiment import SeverityExperiment
from dyssweep.severity.evaluation.run_specs import build_completed_run, build_failed_run, build_summary_runs
from dyssweep.severity.evaluation.splits import create_splits
from dyssweep.severity.evaluation.store import EvaluationStore
from dyssweep.severity.evaluation.trials import MAX_FOLD_COUNT, EvaluationTrial, SpeakerFeatures, run_trial
from dyssweep.severity.extractor import resolve_encoder
from dyssweep.severity.learner import Learner
from dyssweep.severity.prediction import convert_to_records, format_table_csv
from dyssweep.severity.ratings import build_rating_scale
from dyssweep.storage.events import TrialCompleted
from dyssweep.storage.trial_store import RUNS_DIRECTORY
from dyssweep.tracking.client import RunTracker, open_run_tracker

MAX_TRIALS = 10_000
_MAX_COUNT = 1000
"""The upper limit of `ratios`, `trusted`, `seeds` and `workers`."""
_TABLE_NAMES = ("scores", "comparisons", "rules", "silence", "gain")
_WORKER_MEMORY_BYTES = 2 * 2**30
_TRACKING_IDLE_TIMEOUT_SECONDS = 120
_TRACKING_ABORT_TIMEOUT_SECONDS = 5


@dataclass(frozen=True)
class Evaluation:
    """The results of `evaluate`.

    Attributes:
        folder: The directory that holds the results.
        scores: Accuracy and F1 on unseen speakers, for each method and ratio.
        comparisons: Paired differences between methods and between ratios, with verdicts.
        rules: Each labelling rule's coverage and accuracy.
        silence: The silence control, for each method.
        gain: The gain control, for each method and ratio.
        summary: Sentences that state the conclusions of the controls.
        notes: Sentences on the data and the design.
        ran: The number of trials that this call ran. The others had stored results.
        mlflow_behind: The reason why MLflow is not up to date, or None if it is.
    """

    folder: Path
    scores: pd.DataFrame
    comparisons: pd.DataFrame
    rules: pd.DataFrame
    silence: pd.DataFrame
    gain: pd.DataFrame
    summary: list[str]
    notes: list[str]
    ran: int
    mlflow_behind: str | None = None

    __repr__ = format_short_repr

    def to_json(self) -> str:
        """Return the contents of `summary.json`."""
        document: dict[str, object] = {"format": 1, "summary": self.summary, "notes": self.notes}
        for name in _TABLE_NAMES:
            document[name] = convert_to_records(getattr(self, name))
        return json.dumps(document, indent=2)


def evaluate(
    corpus: Path | str,
    *,
    out: Path | str | None = None,
    labels: RatingSource | None = None,
    methods: Iterable[str] = (config.DEFAULT_METHOD, config.BASELINE_METHOD),
    trusted: int = config.DEFAULT_TRUSTED_COUNT,
    ratios: Iterable[int] = config.DEFAULT_RATIOS,
    seeds: int = config.DEFAULT_SEED_COUNT,
    folds: int = config.DEFAULT_FOLD_COUNT,
    low: Iterable[str] = (),
    high: Iterable[str] = (),
    weak_weight: float | None = None,
    steps: int = config.DEFAULT_STEP_COUNT,
    clips: int = config.DEFAULT_RECORDINGS_PER_SPEAKER,
    encoder: str = config.DEFAULT_ENCODER,
    language: str = "en",
    workers: int | None = None,
    tracking_uri: str | None = None,
    progress: ProgressCallback = ignore_progress,
    **settings: Any,
) -> Evaluation:
    """Compare training on trusted labels alone with adding weak labels, by cross-validation over speakers.

    Results are stored as trials complete, so repeating a call runs only the trials that have no result.

    Args:
        corpus: The corpus's path, or "demo".
        out: The directory for the results. The default is `runs/severity-CORPUS`.
        labels: Ratings that replace the corpus's: a table with the columns `speaker` and `severity`, or a mapping.
        methods: One or more of "measures", "whisper", "published" and "published-two".
        trusted: The number of speakers whose ratings a trial may use, half from each class.
        ratios: Numbers of weakly labelled recordings per trusted recording.
        seeds: The number of repetitions. Each has its own folds and trusted speakers.
        folds: The number of folds of rated speakers.
        low: Additional ratings that mean low severity.
        high: Additional ratings that mean high severity.
        weak_weight: The weight of the loss on weak labels, relative to trusted labels. Each method has its own default.
        steps: The number of training steps of the published CNN.
        clips: The maximum number of recordings to use from one speaker.
        encoder: The frozen Whisper that computes features: a model on the hub, or a directory.
        language: The language code of the texts.
        workers: The number of concurrent trials. The default is one for each CPU core.
        tracking_uri: An MLflow server. The default is a database in `out`.
        progress: Called as `progress(stage, completed, total)`.
        **settings: The other keys of a sweep file's `corpus` section.

    Raises:
        CorpusError: If there are too few speakers or recordings for the design.
        OutputExistsError: If `out` holds anything other than an evaluation of this corpus.
        ExecutionError: If any trial fails.
    """
    method_names = [methods] if isinstance(methods, str) else list(dict.fromkeys(methods))
    learners = [Learner.create(method, weak_weight, steps) for method in method_names]
    ratios = sorted(set(ratios))
    scale = build_rating_scale(low, high)
    _validate_design(len(learners), ratios, trusted, seeds, folds)
    if workers is not None:
        validate_range("workers", workers, 1, _MAX_COUNT)
    tracking_uri = validate_config(TrackingSettings, {"uri": tracking_uri}, ("tracking",)).uri
    default_directory = RUNS_DIRECTORY / f"severity-{Path(corpus).resolve().stem}"
    store = EvaluationStore(Path(out).expanduser() if out else default_directory)
    store.check_directory()

    dataset = load_dataset(
        corpus, labels, recordings_per_speaker=clips, language=language, corpus_settings=settings, progress=progress
    )
    store.check_speakers(dataset.recordings)
    classes = dataset.resolve_classes(scale)
    recording_counts = {speaker: len(recordings) for speaker, recordings in dataset.recordings.items()}
    with error_context(dataset.ratings_location):
        splits = create_splits(
            recording_counts, classes, trusted_count=trusted, ratios=ratios, seed_count=seeds, fold_count=folds
        )
    whisper = None if all(learner.is_published for learner in learners) else resolve_encoder(encoder, language)
    experiment = SeverityExperiment(dataset, classes, learners, splits, whisper, language)

    with store.acquire_lock():
        store.start_evaluation(dataset.recordings, tracking_uri)
        with open_run_tracker(store) as tracker:
            return _EvaluationRunner(experiment, store, tracker, workers, progress).run()


def _validate_design(
    method_count: int, ratios: Sequence[int], trusted_count: int, seed_count: int, fold_count: int
) -> None:
    if not (method_count and ratios):
        raise ConfigError("Specify at least one method and one ratio.")
    for ratio in ratios:
        validate_range("ratios", ratio, 1, _MAX_COUNT)
    validate_range("trusted", trusted_count, 2, _MAX_COUNT)
    validate_range("seeds", seed_count, 1, _MAX_COUNT)
    validate_range("folds", fold_count, 2, MAX_FOLD_COUNT)
    # Each method also runs without weak labels, and each split has one silence control.
    trials_per_split = method_count * (len(ratios) + 1) + 1
    trial_count = seed_count * fold_count * trials_per_split
    if trial_count > MAX_TRIALS:
        raise ConfigError(
            f"The evaluation has {trial_count:,} trials, and the limit is {MAX_TRIALS:,}. "
            f"Lower {format_parameter('seeds')} or {format_parameter('folds')}."
        )


@dataclass(frozen=True)
class _EvaluationRunner:
    """Runs one evaluation, while the caller holds the lock of `store`."""

    experiment: SeverityExperiment
    store: EvaluationStore
    tracker: RunTracker
    max_workers: int | None
    progress: ProgressCallback

    def run(self) -> Evaluation:
        """Run the pending trials and summarise all results. The MLflow parent run is ended on every path."""
        try:
            executed_count = self._run_pending_trials()
            evaluation = self._summarize_results(executed_count)
        except BaseException as error:
            self.tracker.finish(
                "FAILED" if isinstance(error, Exception) else "KILLED",
                idle_timeout_seconds=_TRACKING_ABORT_TIMEOUT_SECONDS,
                total_timeout_seconds=_TRACKING_ABORT_TIMEOUT_SECONDS,
            )
            raise
        self.progress("Updating MLflow", 0, 1)
        tracking_error = self.tracker.finish("FINISHED", idle_timeout_seconds=_TRACKING_IDLE_TIMEOUT_SECONDS)
        return replace(evaluation, mlflow_behind=tracking_error)

    def _run_pending_trials(self) -> int:
        """Run the trials that have no result, log every trial to MLflow, and return the number that ran."""
        pending_trials = {}
        for key, trial in self.experiment.trials.items():
            if self.store.get_trial_status(key) == "done":
                self._log_completed_trial(key)
            else:
                pending_trials[key] = trial
        if pending_trials:
            speakers = {speaker for trial in pending_trials.values() for speaker in trial.speakers}
            self._run_trials(pending_trials, self.experiment.load_features(speakers, self.store, self.progress))
        return len(pending_trials)

    def _run_trials(self, trials: Mapping[str, EvaluationTrial], features: Mapping[str, SpeakerFeatures]) -> None:
        """Run `trials` and store their results. If any fails, raise `ExecutionError` after the rest have ended."""
        tasks = [Task(key, trial, trial.speakers) for key, trial in trials.items()]
        crash_message = (
            "The worker process crashed twice. If it ran out of memory, "
            f"lower {format_parameter('workers')} or {format_parameter('clips')}."
        )
        workload = TaskWorkload(run_trial, tasks, features, crash_message)
        resources = ResourceSettings(cpus=1, gpus=0, max_concurrent=self.max_workers)
        allocation = allocate_workers(ResourceRequest(resources, _WORKER_MEMORY_BYTES), detect_machine_resources())

        counter = StageCounter(self.progress, "Running trials", len(tasks))
        failures = []
        with closing(run_tasks_locally(workload, allocation, self.store.get_log_path("ray"))) as events:
            for event in events:
                if isinstance(event, TrialCompleted):
                    self.store.save_result(event.key, event.files)
                    self._log_completed_trial(event.key)
                else:
                    failures.append(f"{trials[event.key]}: {event.message}")
                    self.tracker.log_run(build_failed_run(event.key, trials[event.key], event.message))
                counter.advance()
        if failures:
            details = format_items(failures, separator="\n")
            raise ExecutionError(
                f"{format_count(len(failures), 'trial')} failed. Run the evaluation again to retry only the failed "
                f"trials.\n{details}"
            )

    def _log_completed_trial(self, key: str) -> None:
        self.tracker.log_run(build_completed_run(key, self.experiment.trials[key], self.store.load_result(key)))

    def _summarize_results(self, executed_count: int) -> Evaluation:
        """Build the tables from the stored results, write the summary files, and log both to MLflow."""
        scored_trials = [
            metrics.ScoredTrial(trial, self.store.load_result(key)) for key, trial in self.experiment.trials.items()
        ]
        groups = metrics.group_results(scored_trials)
        silence_table = confounds.build_silence_table(scored_trials)
        gain_table = confounds.build_gain_table(groups)
        evaluation = Evaluation(
            folder=self.store.path,
            scores=metrics.build_score_table(groups),
            comparisons=metrics.build_comparison_table(groups),
            rules=metrics.build_rule_table(groups),
            silence=silence_table,
            gain=gain_table,
            summary=confounds.summarize_silence_table(silence_table) + confounds.summarize_gain_table(gain_table),
            notes=self.experiment.build_notes(),
            ran=executed_count,
        )
        write_file(self.store.summary_path, evaluation.to_json())
        write_file(self.store.predictions_path, format_table_csv(metrics.build_prediction_table(scored_trials)))
        for run in build_summary_runs(evaluation.scores):
            self.tracker.log_run(run)
        self.tracker.log_artifact(self.store.summary_path)
        self.tracker.log_artifact(self.store.predictions_path)
        return evaluation
