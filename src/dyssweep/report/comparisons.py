"""`significance` and `pooled`, which analyse results from any source."""

from typing import TYPE_CHECKING, Unpack

import pandas as pd

from dyssweep.analysis.options import DEFAULT_DIFFERENCE, AnalysisOptions
from dyssweep.analysis.significance import Analysis
from dyssweep.analysis.table.groups import GroupSource

if TYPE_CHECKING:
    from dyssweep.report.source import ResultsInput


def significance(
    table: "ResultsInput",
    baseline: str | None = None,
    *,
    difference: float = DEFAULT_DIFFERENCE,
    **options: Unpack[AnalysisOptions],
) -> pd.DataFrame:
    """Compare every arm with `baseline`, for each speaker.

    Args:
        table: One row for each scored utterance, with the columns `speaker`, `arm`, `utterance`, and either `errors`
            and `words` or `reference` and `hypothesis`. `seed`, `fold` and `prompt` are optional. It may be a
            DataFrame, a dict of columns or a list of rows; a sweep directory or a results file; or a dict of such
            paths or DataFrames by name, to [compare sweeps](analysis.md#comparing-two-sweeps).
        baseline: The arm that the others are compared with. Default: the sweep's baseline, or `baseline`.
        difference: The margin of the equivalence test, as a fraction.
        **options: `alpha`, `metric`, `method`, `cap`, `sap`, `normalize`, `apart` and `language`, as for `Analysis`.

    Returns:
        One row for each speaker and arm. Rates are fractions, and a negative `delta` is an improvement. Confidence
        intervals are unadjusted, and `verdict` uses the Holm-adjusted `p_adjusted`. `equivalence` is `equivalent` if
        the true difference is significantly smaller than `difference` in both directions.

    Raises:
        DyssweepError: If `table` or an option is invalid, or `baseline` is not an arm in `table`.
    """
    return _create_analysis(table, baseline, options).comparisons(difference)


def pooled(
    table: "ResultsInput",
    baseline: str | None = None,
    *,
    groups: GroupSource = None,
    difference: float = DEFAULT_DIFFERENCE,
    **options: Unpack[AnalysisOptions],
) -> pd.DataFrame:
    """Estimate each arm's mean effect over all speakers and in each group, with the speaker as the sampling unit.

    Args:
        table: As for `significance`.
        baseline: As for `significance`.
        groups: As for `Analysis.groups`.
        difference: As for `significance`.
        **options: As for `Analysis`.

    Returns:
        One row for each arm over all speakers, where `group` is empty, then one for each arm and group.
    """
    return _create_analysis(table, baseline, options).pooled(groups, difference)


def _create_analysis(table: "ResultsInput", baseline: str | None, options: AnalysisOptions) -> Analysis:
    if isinstance(table, pd.DataFrame):
        return Analysis(table, "baseline" if baseline is None else baseline, **options)
    from dyssweep.report.source import ResultSource  # it imports the sweep file's models, which a table does not need

    source = ResultSource.load(table)
    return Analysis(source.results, source.baseline if baseline is None else baseline, **options)
