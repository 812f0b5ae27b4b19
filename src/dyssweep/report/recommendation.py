"""The public interface of the design advice: `recommend_design`."""

from pathlib import Path
from typing import Unpack

from dyssweep.analysis.options import DEFAULT_DIFFERENCE, AnalysisOptions
from dyssweep.errors import AnalysisError, format_parameter
from dyssweep.report.advice import Recommendation
from dyssweep.report.data import ReportData
from dyssweep.report.source import ResultSource


def recommend_design(
    source: Path | str | None = None,
    baseline: str | None = None,
    *,
    difference: float = DEFAULT_DIFFERENCE,
    **options: Unpack[AnalysisOptions],
) -> Recommendation:
    """Return the cheapest extension of a sweep that detects `difference` with 80% power, with no new recordings.

    Args:
        source: A sweep directory. Default: the newest sweep.
        baseline: The arm that the others are compared with. Default: the sweep's baseline.
        difference: The true difference in error rate to detect, as a fraction.
        **options: The keyword options of `significance`.

    Raises:
        AnalysisError: If `source` is not a sweep directory with a comparison, or `method` is `percentile`.
    """
    recommendation = get_recommendation(ReportData(ResultSource.load(source), baseline, settle=difference, **options))
    if recommendation is None:
        raise AnalysisError(
            f"A recommendation needs a sweep directory with results for two arms, and the default "
            f"{format_parameter('method')}. For a results table, use Analysis.advice."
        )
    return recommendation


def get_recommendation(data: ReportData) -> Recommendation | None:
    """Return the recommended design, or None if `data` has no forecasts."""
    return data.advisor.forecaster.recommendation if data.advisor and data.advisor.forecaster else None
