"""The JSON data that the scripts in `dashboards/` draw the report's charts from. Error rates are fractions."""

from collections.abc import Mapping, Sequence
from typing import TypedDict

import numpy as np

from dyssweep.analysis.array_types import FloatArray
from dyssweep.analysis.table.pairing import SpeakerGrid
from dyssweep.config.models import ZERO_SHOT
from dyssweep.report.adaptation import build_verdict_labels, find_adaptation_effect, list_untrained_arms
from dyssweep.report.curves import CurvePoint, LearningCurve, MeanCurve, build_mean_curves
from dyssweep.report.data import ReportData, ReportRow, append_part, get_part, get_subject_label
from dyssweep.report.recipes import SweptParameter, find_swept_parameters
from dyssweep.report.searches import StudyChartData, build_study_chart_data

_MAX_LOSS_POINTS = 50
# Rounding keeps the page small.
_RATE_DECIMALS = 6
_LOSS_DECIMALS = 4

_VerdictLabels = Mapping[tuple[str, str], str]


class SeedRate(TypedDict):
    arm: str
    seed: str
    wer: float


class CurveChartData(TypedDict):
    """A learning curve. `fit` has the fitted `wer` and its band (`ci_low`, `ci_high`) at each of its `minutes`."""

    name: str
    outlook: str
    points: list[CurvePoint]
    fit: dict[str, list[float]] | None


class SubjectChartData(TypedDict):
    """The results of one speaker, or of one part of a speaker's test set.

    Attributes:
        name: The speaker's name, with the part.
        speaker: The speaker's name.
        part: The part of the test set, or the empty string.
        group: The speaker's group, or the empty string.
        comparisons: Each arm's `delta`, with its interval, `verdict`, `verdict_label` and `has_loops`.
        rates: Each arm's `wer`, with its interval, `verdict`, `has_loops` and, for a sweep's trained arm, `loss`.
        seed_rates: The error rate of each arm and seed.
        test_set_ids: An ID for each arm. Two arms have the same ID if they have the same runs and utterances.
        curves: The learning curves.
    """

    name: str
    speaker: str
    part: str
    group: str
    comparisons: list[ReportRow]
    rates: list[ReportRow]
    seed_rates: list[SeedRate]
    test_set_ids: dict[str, int]
    curves: list[CurveChartData]


class ChartData(TypedDict):
    """The data of every chart in the report.

    Attributes:
        metric: `WER` or `CER`.
        metric_label: The metric's name for axis titles.
        interval_label: A description of the confidence intervals for axis titles.
        target: The target error rate.
        baseline: The baseline arm's name.
        zero_shot_arm: The untrained arm that the charts show for reference.
        untrained_arms: Every untrained arm.
        arms: The arms that have results, in display order.
        subjects: One entry for each of `Analysis.grids`.
        pooled: Each pooled `delta`, with its interval, `verdict` and the `name` of its group.
        swept_parameters: The parameters to plot the error rate against.
        studies: The hyperparameter studies.
        mean_curves: The learning curves averaged over speakers.
    """

    metric: str
    metric_label: str
    interval_label: str
    target: float
    baseline: str
    zero_shot_arm: str
    untrained_arms: list[str]
    arms: list[str]
    subjects: list[SubjectChartData]
    pooled: list[ReportRow]
    swept_parameters: list[SweptParameter]
    studies: list[StudyChartData]
    mean_curves: list[MeanCurve]


def build_chart_data(data: ReportData) -> ChartData:
    arms = _list_arms_with_results(data)
    swept_parameters = []
    mean_curves = []
    manifest = data.source.manifest
    if manifest:
        search_arms = {study.arm for study in manifest.searches}
        swept_parameters = find_swept_parameters({arm: manifest.arms[arm] for arm in arms if arm not in search_arms})
        if data.learning_curves:
            mean_curves = build_mean_curves(manifest, data.iter_subject_rates())

    effect = find_adaptation_effect(data)
    zero_shot_arm = effect.untrained_arm if effect else ZERO_SHOT
    verdict_labels = build_verdict_labels(data)
    interval_kind = "percentile bootstrap" if data.uses_percentile_bootstrap else "confidence"
    return ChartData(
        metric=data.metric,
        metric_label=f"Capped {data.metric}" if data.options["cap"] else data.metric,
        interval_label=f"{data.confidence_level} {interval_kind} intervals",
        target=data.target,
        baseline=data.baseline,
        zero_shot_arm=zero_shot_arm,
        untrained_arms=list_untrained_arms(data),
        arms=sorted(arms, key=lambda arm: (arm != zero_shot_arm, arm != data.baseline)),
        subjects=_build_subjects(data, verdict_labels),
        pooled=[_build_pooled_estimate(row, verdict_labels) for row in data.pooled if row["speakers"] > 1],
        swept_parameters=swept_parameters,
        studies=[build_study_chart_data(history) for history in data.source.searches],
        mean_curves=mean_curves,
    )


def _list_arms_with_results(data: ReportData) -> list[str]:
    """Return the arms in the sweep's order, or alphabetically if the results are not a sweep's."""
    arms = {str(row["arm"]) for row in data.rates}
    if data.source.manifest:
        return [arm for arm in data.source.manifest.arms if arm in arms]
    return sorted(arms)


def _build_subjects(data: ReportData, verdict_labels: _VerdictLabels) -> list[SubjectChartData]:
    if data.analysis is None:
        return []
    subjects = {}
    for grid in data.analysis.grids:
        name = append_part(grid.speaker, grid.part)
        subjects[name] = SubjectChartData(
            name=name,
            speaker=str(grid.speaker),
            part=str(grid.part),
            group=data.groups.get(grid.speaker, ""),
            comparisons=[],
            rates=[],
            seed_rates=_compute_seed_rates(grid),
            test_set_ids=_assign_test_set_ids(grid),
            curves=[],
        )

    for row in data.comparisons:
        estimate = _build_difference(row, verdict_labels)
        estimate["has_loops"] = bool(row["loops"] or row["baseline_loops"])
        subjects[get_subject_label(row)]["comparisons"].append(estimate)
    for row in data.rates:
        estimate = _build_estimate(row, "wer")
        estimate["has_loops"] = bool(row["loops"])
        run_losses = data.source.losses.get((row["speaker"], row["arm"]))
        if run_losses:
            estimate["loss"] = _summarize_losses(run_losses)
        subjects[get_subject_label(row)]["rates"].append(estimate)
    for curve in data.learning_curves:
        subjects[append_part(curve.speaker, curve.part)]["curves"].append(_build_curve_chart_data(curve))
    return list(subjects.values())


def _build_estimate(row: ReportRow, estimate_column: str) -> ReportRow:
    """Return a row's arm and verdict, with its `estimate_column` and confidence limits rounded."""
    estimate: ReportRow = {"arm": str(row["arm"]), "verdict": row["verdict"]}
    for column in (estimate_column, "ci_low", "ci_high"):
        estimate[column] = None if row[column] is None else round(row[column], _RATE_DECIMALS)
    return estimate


def _build_difference(row: ReportRow, verdict_labels: _VerdictLabels) -> ReportRow:
    label = verdict_labels.get((str(row["arm"]), row["verdict"]), row["verdict"])
    return _build_estimate(row, "delta") | {"verdict_label": label}


def _build_pooled_estimate(row: ReportRow, verdict_labels: _VerdictLabels) -> ReportRow:
    group = row["group"] or "All"
    name = append_part(f"{group}, n = {row['speakers']}", get_part(row))
    return _build_difference(row, verdict_labels) | {"name": name}


def _build_curve_chart_data(curve: LearningCurve) -> CurveChartData:
    fit = None
    if curve.fit:
        arrays = {
            "minutes": curve.fit.minutes,
            "wer": curve.fit.rate,
            "ci_low": curve.fit.low,
            "ci_high": curve.fit.high,
        }
        fit = {name: array.round(_RATE_DECIMALS).tolist() for name, array in arrays.items()}
    return CurveChartData(name=curve.name, outlook=curve.outlook, points=curve.points, fit=fit)


def _assign_test_set_ids(grid: SpeakerGrid) -> dict[str, int]:
    ids_by_mask: dict[bytes, int] = {}
    ids_by_arm = {}
    for arm_code, result_mask in zip(grid.arm_codes, grid.has_result, strict=True):
        arm = str(grid.table.arm.names[arm_code])
        ids_by_arm[arm] = ids_by_mask.setdefault(result_mask.tobytes(), len(ids_by_mask))
    return ids_by_arm


def _compute_seed_rates(grid: SpeakerGrid) -> list[SeedRate]:
    """Return the error rate of each arm and seed, over all folds. Rows without a seed are ignored."""
    table = grid.table
    seed_count = len(table.seed.names)
    row_indices = grid.row_indices[~table.is_seedless[grid.row_indices]]
    row_codes = table.arm.codes[row_indices] * seed_count + table.seed.codes[row_indices]
    group_codes, group_indices = np.unique(row_codes, return_inverse=True)
    error_totals = np.bincount(group_indices, table.errors[row_indices])
    word_totals = np.bincount(group_indices, table.words[row_indices])

    seed_rates = []
    for group_code, error_total, word_total in zip(group_codes, error_totals, word_totals, strict=True):
        arm_code, seed_code = divmod(group_code, seed_count)
        seed = table.seed.names[seed_code]
        if word_total and seed:
            wer = round(error_total / word_total, _RATE_DECIMALS)
            seed_rates.append(SeedRate(arm=str(table.arm.names[arm_code]), seed=seed, wer=wer))
    return seed_rates


def _summarize_losses(run_losses: Sequence[FloatArray]) -> dict[str, list[float]]:
    """Return the `mean`, `min` and `max` loss over runs at each `step`.

    Each run is first averaged within at most `_MAX_LOSS_POINTS` equal bins, and `step` is a bin's centre.
    """
    step_count = len(run_losses[0])
    bin_starts = np.unique(np.linspace(0, step_count, _MAX_LOSS_POINTS, endpoint=False).astype(int))
    bin_ends = np.append(bin_starts[1:], step_count)
    binned_losses = np.add.reduceat(np.array(run_losses), bin_starts, axis=1) / (bin_ends - bin_starts)
    return {
        "step": ((bin_starts + 1 + bin_ends) / 2).tolist(),  # steps are numbered from 1
        "mean": binned_losses.mean(axis=0).round(_LOSS_DECIMALS).tolist(),
        "min": binned_losses.min(axis=0).round(_LOSS_DECIMALS).tolist(),
        "max": binned_losses.max(axis=0).round(_LOSS_DECIMALS).tolist(),
    }
