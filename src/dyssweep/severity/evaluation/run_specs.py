"""An evaluation's MLflow runs: one for each trial, and one summary run for each method and ratio.

MLflow stores recognise a run by its identity and the order of its values, so neither may change between releases.
"""

from collections.abc import Mapping
from dataclasses import asdict
from statistics import fmean

import numpy as np
import pandas as pd

from dyssweep.analysis.stats.classification import RatioMetric
from dyssweep.common.hashing import hash_json
from dyssweep.severity.config import CONDITIONS, SPEECH
from dyssweep.severity.evaluation.trials import EvaluationTrial, EvaluationTrialResult, format_ratio
from dyssweep.tracking.run_specs import ERROR_TAG, LoggedValue, RunSpec, build_params


def build_completed_run(key: str, trial: EvaluationTrial, result: EvaluationTrialResult) -> RunSpec:
    """Return the run of the trial `key`, with the metrics of its `result`."""
    values = _build_trial_params(trial) + _build_metrics(_compute_trial_metrics(result))
    return RunSpec(key, str(trial), values, _build_trial_tags(key), "FINISHED")


def build_failed_run(key: str, trial: EvaluationTrial, error_message: str) -> RunSpec:
    """Return the run of the trial `key`, tagged with `error_message`."""
    tags = _build_trial_tags(key) | {ERROR_TAG: error_message}
    return RunSpec(hash_json([key, error_message]), str(trial), _build_trial_params(trial), tags, "FAILED")


def build_summary_runs(scores: pd.DataFrame) -> list[RunSpec]:
    """Return one run for each row of `scores`, which is from `build_score_table`."""
    runs = []
    for row in scores.to_dict("records"):
        method = row.pop("method")
        labels = row.pop("labels")
        metrics = {f"overall_{column}": value for column, value in row.items()}
        values = build_params({"method": method, "labels": labels}) + _build_metrics(metrics)
        runs.append(RunSpec(hash_json(values), f"{method} {labels}", values, {"dyssweep.role": "summary"}, "FINISHED"))
    return runs


def _build_trial_tags(key: str) -> dict[str, str]:
    return {"dyssweep.role": "trial", "dyssweep.key": key}


def _build_trial_params(trial: EvaluationTrial) -> list[LoggedValue]:
    return build_params(
        {
            **asdict(trial.learner),
            "labels": format_ratio(trial.ratio),
            "seed": trial.seed,
            "fold": trial.fold,
            "trusted": list(trial.trusted),
            "weak": list(trial.weak),
            "test": list(trial.test),
        }
    )


def _compute_trial_metrics(result: EvaluationTrialResult) -> dict[str, float]:
    """Return the duration, and the accuracy and F1 under each condition. F1 needs a speaker of high severity."""
    metrics = {"seconds": result.seconds}
    for condition in CONDITIONS:
        speakers = [speaker for speaker in result.speakers.values() if condition in speaker.probabilities]
        if not speakers:
            continue
        suffix = "" if condition == SPEECH else f"_{condition}"
        metrics[f"accuracy{suffix}"] = fmean(speaker.is_correct(condition) for speaker in speakers)
        is_rated_high = np.array([speaker.is_rated_high for speaker in speakers])
        if is_rated_high.any():
            is_predicted_high = np.array([[speaker.is_predicted_high(condition)] for speaker in speakers])
            metrics[f"f1{suffix}"] = RatioMetric.compute_f1(is_rated_high, is_predicted_high).value
    return metrics


def _build_metrics(metrics: Mapping[str, float]) -> list[LoggedValue]:
    return [LoggedValue("metric", name, float(value)) for name, value in metrics.items()]
