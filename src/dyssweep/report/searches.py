"""Hyperparameter studies as rows of the `searches` table and as chart data."""

from collections.abc import Sequence
from typing import Any, TypedDict

from dyssweep.common.formatting import format_count
from dyssweep.config.parameters import format_range, format_value
from dyssweep.search.history import StudyHistory
from dyssweep.storage.records import Candidate


class CandidateChartData(TypedDict):
    """One candidate of a study.

    Attributes:
        number: The candidate's number, from 1.
        state: `Candidate.state`.
        is_winner: Whether the study selected it.
        error: The cause of its failure, or the empty string.
        values: Its formatted parameter values, in the order of the study's ranges.
        stage_wers: Its development WER after each stage that it completed.
    """

    number: int
    state: str
    is_winner: bool
    error: str
    values: list[str]
    stage_wers: list[float]


class StudyChartData(TypedDict):
    """The data that `dashboards/searches.js` draws for one study.

    Attributes:
        name: The study's arm and speakers.
        arm: The study's arm.
        candidate_count: The planned number of candidates.
        ranges: Each parameter's name and formatted range.
        stage_labels: A column heading for each stage.
        best_scores: Each candidate's number, and the lowest score up to that candidate.
        importances: Each parameter's name and fANOVA importance.
        no_importance_reason: A sentence that explains an empty `importances`.
        candidates: The candidates proposed so far.
    """

    name: str
    arm: str
    candidate_count: int
    ranges: list[tuple[str, str]]
    stage_labels: list[str]
    best_scores: list[tuple[int, float]]
    importances: list[tuple[str, float]]
    no_importance_reason: str
    candidates: list[CandidateChartData]


def build_study_row(history: StudyHistory) -> dict[str, Any]:
    """Return a study's row of the `searches` table."""
    study = history.record
    winner = history.winner
    return {
        "arm": study.arm,
        "speakers": study.speakers,
        "state": history.state,
        "winner": winner.number if winner else None,
        "values": winner.values if winner else {},
        "optimistic_development_wer": winner.score if winner else None,
        "candidates": study.candidates,
        **history.counts,
        "importances": history.importances,
    }


def build_study_chart_data(history: StudyHistory) -> StudyChartData:
    study = history.record
    return StudyChartData(
        name=str(study),
        arm=study.arm,
        candidate_count=study.candidates,
        ranges=[(name, format_range(parameter_range)) for name, parameter_range in study.ranges.items()],
        stage_labels=[f"after {format_count(trial_count, 'trial')}" for trial_count in study.stages],
        best_scores=list(history.running_best_scores.items()),
        importances=list(history.importances.items()),
        no_importance_reason="" if history.importances else _explain_missing_importances(history),
        candidates=[_build_candidate_chart_data(candidate, history) for candidate in history.candidates],
    )


def format_study_speakers(speakers: Sequence[str]) -> str:
    """Return the name of a study's only speaker, or else the number of its speakers."""
    return speakers[0] if len(speakers) == 1 else format_count(len(speakers), "speaker")


def _build_candidate_chart_data(candidate: Candidate, history: StudyHistory) -> CandidateChartData:
    choice = history.record.choice
    return CandidateChartData(
        number=candidate.number,
        state=candidate.state,
        is_winner=choice is not None and choice.number == candidate.number,
        error=candidate.problem,
        values=[format_value(candidate.values[name]) for name in history.record.ranges],
        stage_wers=candidate.stages,
    )


def _explain_missing_importances(history: StudyHistory) -> str:
    from dyssweep.search.optuna_sampler import MIN_CANDIDATES_FOR_IMPORTANCE  # Optuna is slow to import

    if len(history.record.ranges) < 2:
        return "Parameter importance needs at least two ranges, and this study has one."
    evaluated_count = sum(1 for candidate in history.candidates if candidate.stages)
    if evaluated_count < MIN_CANDIDATES_FOR_IMPORTANCE:
        return (
            f"Parameter importance needs {MIN_CANDIDATES_FOR_IMPORTANCE} candidates with a first-stage WER, "
            f"and this study has {evaluated_count}."
        )
    return "Parameter importance is undefined, because every candidate had the same first-stage WER."
