"""The analysis behind a report: every result table, computed once, and the caveats that apply to them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cached_property
from math import isfinite
from typing import Any, Unpack

import pandas as pd

from dyssweep.analysis.options import (
    DEFAULT_DIFFERENCE,
    DEFAULT_TARGET_RATE,
    AnalysisOptions,
    resolve_options,
    validate_rate,
)
from dyssweep.analysis.significance import Analysis
from dyssweep.analysis.table.groups import MODEL_LABELLED, GroupSource
from dyssweep.common.formatting import format_items, suggest_choice
from dyssweep.corpus.types import SEEN
from dyssweep.errors import ConfigError, DyssweepError, error_context
from dyssweep.report.advice import DesignAdvisor
from dyssweep.report.curves import LearningCurve, SubjectRates, build_learning_curves
from dyssweep.report.searches import build_study_row
from dyssweep.report.source import ResultSource

ReportRow = dict[str, Any]
"""One row of a result table, by column name. A missing or unbounded number is None."""


class ReportData:
    """The result tables of one analysis.

    Each name in `TABLE_NAMES` is a lazily computed list of rows, with the columns of the JSON and CSV output.
    A *subject* is the unit of a per-speaker row: a speaker, or one part of a speaker's test set.

    Args:
        source: The results to analyse.
        baseline: The arm that the others are compared with. Default: `source.baseline`.
        groups: The speakers' groups, as `Analysis.groups` takes them.
        target: The target error rate, as a fraction.
        settle: The equivalence margin, and the difference that the power analysis plans for, as a fraction.
        options: The options of `Analysis`.

    Attributes:
        analysis: The underlying analysis, or None for a sweep whose baseline has no result yet.
        groups: The group of each speaker who has one.
        caveats: Sentences on the limitations of the results and of this analysis.

    Raises:
        AnalysisError: If the results table is invalid.
        ConfigError: If an option is invalid, or `baseline` is not an arm.
    """

    def __init__(
        self,
        source: ResultSource,
        baseline: str | None = None,
        *,
        groups: GroupSource = None,
        target: float = DEFAULT_TARGET_RATE,
        settle: float = DEFAULT_DIFFERENCE,
        **options: Unpack[AnalysisOptions],
    ) -> None:
        validate_rate("The target", target)
        validate_rate("The difference to detect", settle)
        self.source = source
        self.baseline = baseline or source.baseline
        self.target = target
        self.planned_difference = settle
        self.options = resolve_options(options)
        self.caveats = list(source.caveats)
        self.analysis: Analysis | None = None
        self.groups: Mapping[Any, str] = {}

        with error_context(source.path):
            if source.manifest and self.baseline not in source.manifest.arms:
                suggestion = suggest_choice(self.baseline, source.manifest.arms)
                raise ConfigError(f"There is no arm '{self.baseline}'. {suggestion}")
            if source.manifest and not (source.results["arm"] == self.baseline).any():
                return
            self.analysis = Analysis(source.results, self.baseline, **options)
            self.groups = self._resolve_groups(self.analysis, groups)
            self.caveats.extend(_iter_analysis_caveats(self.analysis, self.groups))

    @property
    def metric(self) -> str:
        """`WER`, `CER` or `MER`."""
        return (self.analysis.table.metric if self.analysis else self.options["metric"]).upper()

    @property
    def confidence_level(self) -> str:
        """The confidence level as text, such as `95%`."""
        return f"{100 * (1 - self.options['alpha']):g}%"

    @property
    def margin_text(self) -> str:
        """The equivalence margin as text, such as `5 points`."""
        points = f"{100 * self.planned_difference:g}"
        return f"{points} point" if points == "1" else f"{points} points"

    @property
    def uses_percentile_bootstrap(self) -> bool:
        return self.options["method"] == "percentile"

    @property
    def has_two_references(self) -> bool:
        """Whether each utterance was scored against the better of two references, as in SAP scoring."""
        return self.analysis is not None and self.analysis.table.has_two_references

    @property
    def parts(self) -> list[str]:
        """The parts of each test set that are analysed separately. Empty if test sets are not partitioned."""
        if self.analysis is None:
            return []
        return [str(name) for name in self.analysis.table.part.names if name != ""]

    @cached_property
    def comparisons(self) -> list[ReportRow]:
        return _convert_to_rows(self.analysis.comparisons(self.planned_difference)) if self.analysis else []

    @cached_property
    def rates(self) -> list[ReportRow]:
        return _convert_to_rows(self.analysis.rates(self.target)) if self.analysis else []

    @cached_property
    def pooled(self) -> list[ReportRow]:
        return _convert_to_rows(self.analysis.pooled(self.groups, self.planned_difference)) if self.analysis else []

    @cached_property
    def interactions(self) -> list[ReportRow]:
        return _convert_to_rows(self.analysis.interactions(self.groups)) if self.analysis else []

    @cached_property
    def advice(self) -> list[ReportRow]:
        """The power analysis."""
        return _convert_to_rows(self.advisor.tabulate_advice()) if self.advisor else []

    @cached_property
    def advisor(self) -> DesignAdvisor | None:
        """The forecasts and the recommended design, or None without a comparison."""
        if self.analysis is None or not self.comparisons:
            return None
        return DesignAdvisor(self.source, self.analysis, self.comparisons, self.planned_difference)

    @cached_property
    def searches(self) -> list[ReportRow]:
        return [build_study_row(history) for history in self.source.searches]

    @cached_property
    def curves(self) -> list[ReportRow]:
        shared_columns = {"target": self.target, "metric": self.metric.lower()}
        return [curve.to_row() | shared_columns for curve in self.learning_curves]

    @cached_property
    def learning_curves(self) -> list[LearningCurve]:
        """The fitted curves that `curves` tabulates."""
        if self.source.manifest is None:
            return []
        return build_learning_curves(
            self.source.manifest, self.iter_subject_rates(), self.target, self.options["alpha"]
        )

    def iter_subject_rates(self) -> Iterator[SubjectRates]:
        """Yield each subject's rows of `rates`, without the arms that have no error rate."""
        if self.analysis is None:
            return
        rates_by_subject: dict[str, dict[str, ReportRow]] = defaultdict(dict)
        for row in self.rates:
            if row["wer"] is not None:
                rates_by_subject[get_subject_label(row)][str(row["arm"])] = row
        for grid in self.analysis.grids:
            yield SubjectRates(grid, rates_by_subject[append_part(grid.speaker, grid.part)])

    def _resolve_groups(self, analysis: Analysis, groups: GroupSource) -> Mapping[Any, str]:
        """Return the speakers' groups. If the default grouping by severity is invalid, add a caveat and return none."""
        try:
            return analysis.groups(groups)
        except DyssweepError as error:
            if groups is not None:
                raise
            self.caveats.append(f"The speakers are not grouped by severity. {error}")
            return {}


def append_part(name: object, part: object) -> str:
    """Return `NAME (PART)`, or only `NAME` if `part` is the empty string."""
    return str(name) if part == "" else f"{name} ({part})"


def get_part(row: ReportRow) -> Any:
    """Return the row's part of the test set, or the empty string if test sets are not partitioned."""
    return row.get("part", "")


def get_subject_label(row: ReportRow) -> str:
    """Return the row's speaker, with its part."""
    return append_part(row["speaker"], get_part(row))


def get_arm_label(row: ReportRow) -> str:
    """Return the row's arm, with its part."""
    return append_part(row["arm"], get_part(row))


def _convert_to_rows(table: pd.DataFrame) -> list[ReportRow]:
    """Return the table's rows with NaN and infinity replaced by None, since JSON has neither."""
    rows = table.to_dict("records")
    for row in rows:
        for column, value in row.items():
            if isinstance(value, float) and not isfinite(value):
                row[column] = None
    return rows


def _iter_analysis_caveats(analysis: Analysis, groups: Mapping[Any, str]) -> Iterator[str]:
    table = analysis.table
    if SEEN in table.frame.columns and (table.frame[SEEN] == SEEN).any():
        is_partitioned = table.part.names != [""]
        handling = "They are labelled 'seen'." if is_partitioned else "These rates mix them with any unseen prompts."
        yield f"Some test prompts also occur in the training set, which makes them much easier. {handling}"

    missing_arms = _list_missing_arms(analysis)
    if missing_arms:
        yield f"These speakers and arms have no results, and are excluded: {format_items(missing_arms)}."

    if any(MODEL_LABELLED in group for group in groups.values()):
        yield (
            f"Groups marked {MODEL_LABELLED} were predicted from the speech, and are not ratings or a diagnosis. "
            "The prediction may use recognition accuracy, so the groups are not independent of the error rates."
        )

    ungrouped_speakers = [speaker for speaker in table.speaker.names if speaker not in groups]
    if groups and ungrouped_speakers:
        yield f"These speakers are in no group: {format_items(ungrouped_speakers)}."


def _list_missing_arms(analysis: Analysis) -> list[str]:
    """Return `SUBJECT ARM` for each combination that has no result."""
    labels = []
    for grid in analysis.grids:
        present_codes = set(grid.arm_codes.tolist())
        for code, arm in enumerate(analysis.table.arm.names):
            if code not in present_codes:
                labels.append(f"{append_part(grid.speaker, grid.part)} {arm}")
    return labels
