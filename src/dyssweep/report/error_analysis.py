"""The public interface of the error analysis: `analyze_errors`."""

from pathlib import Path

import pandas as pd

from dyssweep.analysis.options import DEFAULT_OPTIONS, AnalysisOptions
from dyssweep.analysis.phonemes import Unit
from dyssweep.analysis.phonemes.transcripts import AlignedResults, ErrorAnalysis, Names
from dyssweep.analysis.table.texts import TEXT_COLUMNS, has_columns
from dyssweep.errors import error_context
from dyssweep.report.data import ReportData
from dyssweep.report.source import ResultSource


def analyze_errors(
    source: pd.DataFrame | Path | str | None = None,
    *,
    speakers: Names = None,
    arms: Names = None,
    language: str | None = None,
    unit: Unit | None = None,
    apart: str | None = None,
    alpha: float = DEFAULT_OPTIONS["alpha"],
) -> ErrorAnalysis:
    """Count substitutions, deletions and insertions by phoneme and word position, and find the systematic ones.

    Args:
        source: A sweep directory, or a results file or table with `reference` and `hypothesis`. Default: the newest
            sweep.
        speakers: The speakers to analyse. By default, all.
        arms: The arms to analyse. By default, all.
        language: The language of the texts. Default: the sweep's, or English if the references are.
        unit: `phoneme` or `character`. Default: phonemes for English, and characters for other languages.
        apart: A column whose values are analysed separately, or `none`. Default: single words and sentences.
        alpha: One minus each interval's confidence level, and the false discovery rate of each arm's patterns.

    Raises:
        DyssweepError: If the results have no texts, or an argument is invalid.
    """
    results = ResultSource.load(source)
    with error_context(results.path):
        aligned = AlignedResults(results.results, AnalysisOptions(alpha=alpha, apart=apart, language=language), unit)
        return aligned.analyze(speakers, arms, results.caveats)


def analyze_report_errors(data: ReportData) -> ErrorAnalysis | None:
    """Return the error analysis of a report, or None if its results have no texts."""
    if data.analysis is None or not has_columns(data.analysis.table.frame, TEXT_COLUMNS):
        return None
    options = AnalysisOptions(
        alpha=data.options["alpha"], apart=data.options["apart"], language=data.options["language"]
    )
    return AlignedResults(data.source.results, options).analyze()
