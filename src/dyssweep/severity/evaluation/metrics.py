"""Aggregating trial results into tables of scores, paired comparisons, rule performance and predictions."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from dyssweep.analysis.options import compute_min_sample_size
from dyssweep.analysis.stats.classification import RatioMetric
from dyssweep.analysis.stats.inference import BETTER, WORSE, apply_holm_adjustment, assign_verdicts
from dyssweep.severity.config import BASELINE_METHOD, SILENCE_CONTROL_METHOD, SPEECH
from dyssweep.severity.evaluation.trials import EvaluationTrial, EvaluationTrialResult, SpeakerResult, format_ratio
from dyssweep.severity.labeling import compute_rule_accuracy

ALPHA = 0.05
"""The significance level of every test and confidence interval."""
_TEST_COLUMNS = ["delta", "ci_low", "ci_high", "p_value"]


class ScoredTrial(NamedTuple):
    trial: EvaluationTrial
    result: EvaluationTrialResult


@dataclass(frozen=True)
class MethodResults:
    """The test results of one method at one ratio, over all folds.

    Attributes:
        method: The method's name.
        ratio: The number of weakly labelled recordings per trusted recording.
        results: [speaker][seed], with speakers in sorted order.
    """

    method: str
    ratio: int
    results: list[list[SpeakerResult]]

    @property
    def labels(self) -> str:
        """The value of the `labels` column."""
        return format_ratio(self.ratio)

    @property
    def speaker_count(self) -> int:
        return len(self.results)

    def map_results(self, function: Callable[[SpeakerResult], object]) -> np.ndarray:
        """Apply `function` to every result, and return [speaker, seed]."""
        return np.array([[function(result) for result in seed_results] for seed_results in self.results])

    def compute_accuracy(self, condition: str = SPEECH) -> RatioMetric:
        return RatioMetric.compute_accuracy(*self._get_classes(condition))

    def compute_f1(self) -> RatioMetric:
        """Return the F1 score of the high class."""
        return RatioMetric.compute_f1(*self._get_classes(SPEECH))

    def _get_classes(self, condition: str) -> tuple[np.ndarray, np.ndarray]:
        """Return whether each speaker is rated high, and as [speaker, seed] whether they are predicted high."""
        is_rated_high = self.map_results(lambda result: result.is_rated_high)[:, 0]
        return is_rated_high, self.map_results(lambda result: result.is_predicted_high(condition))


def group_results(scored_trials: Sequence[ScoredTrial]) -> list[MethodResults]:
    """Group the results by method and ratio, without the silence control's."""
    groups: dict[tuple[str, int], dict[str, list[SpeakerResult]]] = defaultdict(lambda: defaultdict(list))
    for trial, result in sorted(scored_trials, key=lambda scored: scored.trial.seed):
        if trial.learner.method == SILENCE_CONTROL_METHOD:
            continue
        for speaker, speaker_result in result.speakers.items():
            groups[trial.learner.method, trial.ratio][speaker].append(speaker_result)
    return [
        MethodResults(method, ratio, [results_by_speaker[speaker] for speaker in sorted(results_by_speaker)])
        for (method, ratio), results_by_speaker in groups.items()
    ]


def build_score_table(groups: Sequence[MethodResults]) -> pd.DataFrame:
    """Return each group's accuracy and F1 with confidence intervals, recording-level accuracy and Brier score."""
    rows = []
    for group in groups:
        row: dict[str, object] = {"method": group.method, "labels": group.labels, "speakers": group.speaker_count}
        for name, metric in (("accuracy", group.compute_accuracy()), ("f1", group.compute_f1())):
            row[name] = metric.value
            row[f"{name}_low"], row[f"{name}_high"] = metric.compute_interval(ALPHA)
        row["clip_accuracy"] = group.map_results(lambda result: result.clip_accuracy).mean()
        row["brier"] = group.map_results(_compute_squared_error).mean()
        rows.append(row)
    return pd.DataFrame(rows)


def build_comparison_table(groups: Sequence[MethodResults]) -> pd.DataFrame:
    """Return paired comparisons. `delta` and the verdict refer to accuracy, and a positive `delta` is better."""
    table = pd.DataFrame([_compare_groups(group, reference) for group, reference in _list_comparisons(groups)])
    table["p_adjusted"] = apply_holm_adjustment(table["p_value"].to_numpy(float))
    has_enough_data = table["speakers"] >= compute_min_sample_size(ALPHA)
    table["verdict"] = assign_verdicts(table, has_enough_data, ALPHA, negative_verdict=WORSE, positive_verdict=BETTER)
    return table


def build_rule_table(groups: Sequence[MethodResults]) -> pd.DataFrame:
    """Return each labelling rule's coverage and accuracy on the test speakers.

    Rules are fitted on the trusted speakers alone, so every group that has a rule gives it the same scores.
    """
    rows = {}
    for group in groups:
        results = [result for seed_results in group.results for result in seed_results]
        for rule_name in results[0].rules:
            scores = [result.rules[rule_name] for result in results]
            rows[rule_name] = {
                "rule": rule_name,
                "coverage": np.mean([score.labeled_fraction for score in scores]),
                "accuracy": compute_rule_accuracy(scores),
            }
    return pd.DataFrame(list(rows.values())).astype({"accuracy": float})


def build_prediction_table(scored_trials: Sequence[ScoredTrial]) -> pd.DataFrame:
    """Return a row for each trial and test speaker, with the probability of high severity under each condition."""
    rows = []
    for trial, result in scored_trials:
        for speaker, speaker_result in result.speakers.items():
            row = {
                "method": trial.learner.method,
                "labels": format_ratio(trial.ratio),
                "seed": trial.seed,
                "fold": trial.fold,
                "speaker": speaker,
                "rated_class": speaker_result.severity,
            }
            for condition, probability in speaker_result.probabilities.items():
                row[f"p_high_{condition}"] = probability
            rows.append(row)
    return pd.DataFrame(rows)


def _compute_squared_error(result: SpeakerResult) -> float:
    return (result.probabilities[SPEECH] - float(result.is_rated_high)) ** 2


def _list_comparisons(groups: Sequence[MethodResults]) -> list[tuple[MethodResults, MethodResults]]:
    """Pair each ratio with its method's trusted-only group, and then each method with the baseline at its ratio."""
    groups_by_key = {(group.method, group.ratio): group for group in groups}
    pairs = [(group, groups_by_key[group.method, 0]) for group in groups if group.ratio]
    for group in groups:
        baseline = groups_by_key.get((BASELINE_METHOD, group.ratio))
        if baseline is not None and group is not baseline:
            pairs.append((group, baseline))
    return pairs


def _compare_groups(group: MethodResults, reference: MethodResults) -> dict[str, object]:
    accuracy = group.compute_accuracy()
    reference_accuracy = reference.compute_accuracy()
    reference_error_rate = 1 - reference_accuracy.value
    row: dict[str, object] = {
        "method": group.method,
        "labels": group.labels,
        "against_method": reference.method,
        "against_labels": reference.labels,
        "speakers": group.speaker_count,
        "error_ratio": (1 - accuracy.value) / reference_error_rate if reference_error_rate > 0 else np.nan,
    }
    accuracy_test = accuracy.compare_with(reference_accuracy, ALPHA)
    f1_test = group.compute_f1().compare_with(reference.compute_f1(), ALPHA)
    for prefix, test in (("", accuracy_test), ("f1_", f1_test)):
        for column, value in zip(_TEST_COLUMNS, test, strict=True):
            row[f"{prefix}{column}"] = value
    return row
