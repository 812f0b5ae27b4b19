"""The `RunSpec`s of a sweep: one for each ended trial, each study, and each ended candidate of a study."""

from itertools import takewhile
from typing import Any

from dyssweep.common.hashing import hash_json
from dyssweep.config.parameters import flatten_recipe, format_range
from dyssweep.search.history import StudyHistory
from dyssweep.storage.records import Candidate, StudyRecord, SweepManifest, TrialRecord
from dyssweep.storage.results import format_results_csv
from dyssweep.storage.sweep_store import SweepStore
from dyssweep.tracking.run_specs import (
    ERROR_TAG,
    STUDY_TAG,
    LoggedValue,
    RunSpec,
    TrialRunSpec,
    build_params,
    format_param,
)

_KEY_TAG = "dyssweep.key"
_SCORE_METRIC = "search_development_wer"
_RUN_STATUSES = {
    "unfinished": "RUNNING",
    "scored": "FINISHED",
    "chosen": "FINISHED",
    "stopped": "KILLED",
    "failed": "FAILED",
}
_SELECTION_BIAS_NOTE = (
    "These rates are on development prompts, which the search chose by, so they are optimistic and are not results. "
    "Rates from different stages cannot be compared. The winner's test runs have its arm's name."
)


def compute_trial_identity(manifest: SweepManifest, trial: TrialRecord) -> str:
    """Return the identity of the run of `trial`. It covers the params, because MLflow cannot change a run's."""
    return hash_json([trial.key, _format_trial_params(manifest, trial)])


def load_trial_spec(store: SweepStore, manifest: SweepManifest, trial: TrialRecord) -> TrialRunSpec:
    """Return the run of `trial`, whose result or failure must be in `store`."""
    identity = compute_trial_identity(manifest, trial)
    values = build_params(_format_trial_params(manifest, trial))
    tags = {_KEY_TAG: trial.key}
    if store.get_finish_time(trial.key) is None:
        failure = store.load_failure(trial.key)
        tags[ERROR_TAG] = failure.message
        time_ms = to_milliseconds(failure.finished)
        return TrialRunSpec(identity, str(trial), values, tags, "FAILED", start_time_ms=time_ms, end_time_ms=time_ms)

    result = store.load_result(trial.key)
    values += [LoggedValue("metric", name, value) for name, value in result.compute_metrics().items()]
    values += [LoggedValue("metric", "loss", loss, step) for step, loss in enumerate(result.losses, 1)]
    tags |= {f"dyssweep.{name}": value for name, value in result.environment.items()}
    has_intact_adapter = trial.seed is not None and not store.find_damage(trial.key)
    return TrialRunSpec(
        identity,
        str(trial),
        values,
        tags,
        "FINISHED",
        start_time_ms=to_milliseconds(result.started),
        end_time_ms=to_milliseconds(result.finished),
        transcripts_csv=format_results_csv(manifest, [(trial, result)]),
        adapter_directory=store.get_adapter_directory(trial.key) if has_intact_adapter else None,
    )


def load_study_specs(store: SweepStore, study: StudyRecord) -> list[RunSpec]:
    """Return the run of `study`, followed by a nested run for each of its ended candidates in `store`."""
    history = StudyHistory(study, store.load_candidates(study))
    candidate_specs = [_build_candidate_spec(study, candidate) for candidate in history.ended_candidates]
    return [_build_study_spec(history), *candidate_specs]


def compute_study_identity(study: StudyRecord) -> str:
    """Return the identity of the run of `study`."""
    return hash_json([study.key, study.arm, study.speakers])


def _format_trial_params(manifest: SweepManifest, trial: TrialRecord) -> dict[str, str]:
    trial_fields = trial.model_dump(exclude={"key"}, exclude_none=True)
    params = flatten_recipe(trial_fields | manifest.get_recipe(trial.arm, trial.speaker) | manifest.settings)
    return {name: format_param(value) for name, value in params.items()}


def _build_study_spec(history: StudyHistory) -> RunSpec:
    """Return the run of a study, with its values ordered so that further progress only appends to them."""
    study = history.record
    ranges = {f"range.{name}": format_range(value_range) for name, value_range in study.ranges.items()}
    values = build_params(_get_scope_params(study) | ranges)

    # Candidates end out of order, so the running best is final only up to the first one that is still running.
    leading_candidates = list(takewhile(lambda candidate: candidate.state != "running", history.candidates))
    for number, score in StudyHistory(study, leading_candidates).running_best_scores.items():
        values.append(LoggedValue("metric", f"best_{_SCORE_METRIC}", score, step=number))

    if history.state != "unfinished":
        values += [LoggedValue("metric", f"search_{name}", count) for name, count in history.counts.items()]
    winner = history.winner
    if winner is not None:
        winner_values = {f"winner.{name}": value for name, value in winner.values.items()}
        values += build_params({"winner": winner.number} | winner_values)
        values += [LoggedValue("metric", f"importance.{name}", share) for name, share in history.importances.items()]

    tags = _build_study_tags(study, "search", history.state)
    return RunSpec(compute_study_identity(study), f"search {study}", values, tags, _RUN_STATUSES[history.state])


def _build_candidate_spec(study: StudyRecord, candidate: Candidate) -> RunSpec:
    values = build_params(_get_scope_params(study) | {"candidate": candidate.number} | candidate.values)
    for stage, score in enumerate(candidate.stages, 1):
        values.append(LoggedValue("metric", f"{_SCORE_METRIC}_stage_{stage}", score))
    if candidate.score is not None:
        values.append(LoggedValue("metric", _SCORE_METRIC, candidate.score))
    values.append(LoggedValue("metric", "search_trials", len(candidate.trials)))

    tags = _build_study_tags(study, "candidate", candidate.state)
    if candidate.problem:
        tags[ERROR_TAG] = candidate.problem
    study_identity = compute_study_identity(study)
    return RunSpec(
        identity=hash_json([study_identity, candidate.model_dump(mode="json")]),
        name=f"candidate {candidate.number} of {study}",
        values=values,
        tags=tags,
        status=_RUN_STATUSES[candidate.state],
        parent_identity=study_identity,
    )


def _get_scope_params(study: StudyRecord) -> dict[str, Any]:
    if len(study.speakers) == 1:
        return {"arm": study.arm, "speaker": study.speakers[0]}
    return {"arm": study.arm, "speakers": study.speakers}


def _build_study_tags(study: StudyRecord, role: str, state: str) -> dict[str, str]:
    return {
        STUDY_TAG: compute_study_identity(study),
        "dyssweep.role": role,
        "dyssweep.state": state,
        "mlflow.note.content": _SELECTION_BIAS_NOTE,
    }


def to_milliseconds(seconds: float) -> int:
    return int(seconds * 1000)
