"""Learning curves: the error rate against enrolment size, over arms whose recipes are otherwise equal."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from math import inf, isfinite
from statistics import mean
from typing import Any, NamedTuple, TypedDict

from dyssweep.analysis.stats.curves import MAX_EXTRAPOLATION_FACTOR, CurveFit, fit_curve, have_same_observations
from dyssweep.analysis.stats.inference import TARGET_MET
from dyssweep.analysis.table.pairing import SpeakerGrid
from dyssweep.common.hashing import hash_json
from dyssweep.report.text.numbers import NOT_AVAILABLE, format_list, format_minutes
from dyssweep.storage.records import EnrolmentSize, SweepManifest

# Values of the `outlook` column for a fitted curve. An unfitted curve has `TARGET_MET` or a `NoFitReason`.
FORECAST = "forecast"
BEYOND_EXTRAPOLATION_LIMIT = f"not within {MAX_EXTRAPOLATION_FACTOR}x"

_SECONDS_PER_MINUTE = 60
_MAX_ARMS_IN_CURVE_NAME = 3
# The enrolment in a grid arm's name: alone in the brackets, first in them, or after another assignment.
_ENROLMENT_ASSIGNMENT = re.compile(r"\[enrolment=\w+\]$|(?<=\[)enrolment=\w+ | enrolment=\w+")


class SubjectRates(NamedTuple):
    """One subject's results, and its rows of `Analysis.rates` by arm."""

    grid: SpeakerGrid
    rates: Mapping[str, Mapping[str, Any]]


class CurvePoint(TypedDict):
    """The measured error rate at one enrolment size. `clips` is the mean number of training recordings."""

    arm: str
    clips: float
    minutes: float
    wer: float
    ci_low: float | None
    ci_high: float | None
    loops: int


class MeanCurve(TypedDict):
    """A learning curve averaged over speakers. Each point is a mean duration in minutes and a mean error rate."""

    name: str
    part: str
    speaker_count: int
    points: list[tuple[float, float]]


@dataclass(frozen=True)
class LearningCurve:
    """One subject's learning curve.

    Attributes:
        name: The names of the curve's arms, without their enrolment.
        speaker: The speaker's name.
        part: The part of the test set, or the empty string.
        points: One point for each enrolment size that has a result, smallest first.
        outlook: Whether the target is forecast to be met, or why there is no forecast.
        note: The note of the largest size's error rate.
        loop_note: Its note on decoder loops.
        fit: The fitted curve, if there is one.
        additional_minutes: The estimate, lower limit and upper limit of the training speech needed to reach the
            target, beyond the largest size. Each is infinite if unknown or beyond the extrapolation limit.
    """

    name: str
    speaker: str
    part: str
    points: list[CurvePoint]
    outlook: str
    note: str
    loop_note: str
    fit: CurveFit | None = None
    additional_minutes: tuple[float, float, float] = (inf, inf, inf)

    def to_row(self) -> dict[str, Any]:
        """Return this curve's row of the `curves` table."""
        estimate, low, high = (minutes if isfinite(minutes) else None for minutes in self.additional_minutes)
        part_column = {"part": self.part} if self.part else {}
        return {
            "speaker": self.speaker,
            **part_column,
            "curve": self.name,
            "sizes": len(self.points),
            "minutes": self.points[-1]["minutes"],
            "wer": self.points[-1]["wer"],
            "outlook": self.outlook,
            "more_minutes": estimate,
            "more_low": low,
            "more_high": high,
            "loops": sum(point["loops"] for point in self.points),
            "note": self.note,
            "loop_note": self.loop_note,
            "points": self.points,
        }


def build_learning_curves(
    manifest: SweepManifest, subjects: Iterable[SubjectRates], target: float, alpha: float
) -> list[LearningCurve]:
    """Build each subject's learning curves, and extrapolate those that can be fitted.

    Args:
        manifest: The sweep's manifest.
        subjects: Each subject's error rates. It is not consumed unless the sweep varies the enrolment.
        target: The error rate to extrapolate to, as a fraction.
        alpha: One minus the confidence level of the bands.
    """
    arms_by_curve = _group_arms_by_curve(manifest)
    if not arms_by_curve:
        return []
    curves = []
    for subject in subjects:
        for name, arms in arms_by_curve.items():
            sizes = _get_distinct_sizes(manifest, subject, arms)
            if len(sizes) > 1 and any(arm in subject.rates for arm in sizes):
                curves.append(_build_curve(name, subject, sizes, target, alpha))
    return curves


def build_mean_curves(manifest: SweepManifest, subjects: Iterable[SubjectRates]) -> list[MeanCurve]:
    """Average each curve over the speakers who completed all its sizes, so that every point has the same speakers."""
    subjects = list(subjects)
    mean_curves = []
    for name, arms in _group_arms_by_curve(manifest).items():
        complete_subjects_by_part = defaultdict(list)
        for subject in subjects:
            if all(arm in subject.rates for arm in arms) and have_same_observations(subject.grid, arms):
                complete_subjects_by_part[subject.grid.part].append(subject)

        for part, complete_subjects in complete_subjects_by_part.items():
            points = _compute_mean_points(manifest, complete_subjects, arms)
            if len(complete_subjects) > 1 and len(points) > 1:
                mean_curves.append(MeanCurve(name=name, part=part, speaker_count=len(complete_subjects), points=points))
    return mean_curves


def has_unbounded_forecast(row: Mapping[str, Any]) -> bool:
    """Return whether a row of the `curves` table has a confidence limit beyond the extrapolation limit."""
    return _is_fitted(row) and None in (row["more_low"], row["more_high"])


def format_forecast_interval(row: Mapping[str, Any]) -> str:
    """Format the confidence interval of the additional minutes in a row of the `curves` table.

    A confidence limit beyond the extrapolation limit is unknown, and is printed as a lower bound: `over 48`.
    """
    if not _is_fitted(row):
        return NOT_AVAILABLE
    max_additional_minutes = (MAX_EXTRAPOLATION_FACTOR - 1) * row["minutes"]
    lower_bound = f"over {format_minutes(max_additional_minutes)}"
    low = lower_bound if row["more_low"] is None else format_minutes(row["more_low"])
    high = lower_bound if row["more_high"] is None else format_minutes(row["more_high"])
    return low if low == high else f"{low} to {high}"


def _is_fitted(row: Mapping[str, Any]) -> bool:
    return row["outlook"] in (FORECAST, BEYOND_EXTRAPOLATION_LIMIT)


def _group_arms_by_curve(manifest: SweepManifest) -> dict[str, list[str]]:
    """Group the trained arms by recipe, ignoring enrolment, and name each group in which an arm sets its enrolment."""
    arms_by_recipe = defaultdict(list)
    for arm in manifest.enrolments:
        arms_by_recipe[hash_json(manifest.arms[arm] | {"enrolment": None})].append(arm)

    arms_by_curve = {}
    for arms in arms_by_recipe.values():
        base_names = [_ENROLMENT_ASSIGNMENT.sub("", arm) for arm in arms if "enrolment" in manifest.arms[arm]]
        if base_names:
            name = format_list(list(dict.fromkeys(base_names)), _MAX_ARMS_IN_CURVE_NAME)
            arms_by_curve[name] = arms
    return arms_by_curve


def _get_distinct_sizes(manifest: SweepManifest, subject: SubjectRates, arms: list[str]) -> dict[str, EnrolmentSize]:
    """Return the subject's enrolment sizes by arm, smallest first.

    Enrolment limits above a speaker's recording count give equal sizes. Only one arm of each size is returned,
    preferably one with a result.
    """
    speaker = subject.grid.speaker
    sizes = {arm: manifest.enrolments[arm][speaker] for arm in arms if speaker in manifest.enrolments[arm]}
    sorted_arms = sorted(sizes, key=lambda arm: (sizes[arm].clips, arm in subject.rates))
    last_arm_by_size = {sizes[arm].clips: arm for arm in sorted_arms}
    return {arm: sizes[arm] for arm in last_arm_by_size.values()}


def _build_curve(
    name: str, subject: SubjectRates, sizes: Mapping[str, EnrolmentSize], target: float, alpha: float
) -> LearningCurve:
    grid, rates = subject
    arms = list(sizes)
    points = [_build_point(arm, sizes[arm], rates[arm]) for arm in arms if arm in rates]
    largest_size_row = rates[points[-1]["arm"]]
    curve = LearningCurve(
        name, grid.speaker, grid.part, points, TARGET_MET, largest_size_row["note"], largest_size_row["loop_note"]
    )
    if largest_size_row["verdict"] == TARGET_MET and have_same_observations(grid, arms):
        return curve

    minutes = [size.seconds / _SECONDS_PER_MINUTE for size in sizes.values()]
    fit = fit_curve(grid, arms, minutes, alpha)
    if not isinstance(fit, CurveFit):
        return replace(curve, outlook=fit.value)
    additional_minutes = fit.estimate_additional_minutes(target)
    outlook = FORECAST if isfinite(additional_minutes[0]) else BEYOND_EXTRAPOLATION_LIMIT
    return replace(curve, outlook=outlook, fit=fit, additional_minutes=additional_minutes)


def _build_point(arm: str, size: EnrolmentSize, rate_row: Mapping[str, Any]) -> CurvePoint:
    return CurvePoint(
        arm=arm,
        clips=size.clips,
        minutes=size.seconds / _SECONDS_PER_MINUTE,
        wer=rate_row["wer"],
        ci_low=rate_row["ci_low"],
        ci_high=rate_row["ci_high"],
        loops=rate_row["loops"],
    )


def _compute_mean_points(
    manifest: SweepManifest, subjects: list[SubjectRates], arms: list[str]
) -> list[tuple[float, float]]:
    """Return the mean minutes and mean error rate of each distinct enrolment size, smallest first."""
    wers_by_minutes = {}
    for arm in arms:
        seconds = mean(manifest.enrolments[arm][subject.grid.speaker].seconds for subject in subjects)
        wers_by_minutes[seconds / _SECONDS_PER_MINUTE] = mean(subject.rates[arm]["wer"] for subject in subjects)
    return sorted(wers_by_minutes.items())
