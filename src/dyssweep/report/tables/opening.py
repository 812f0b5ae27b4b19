"""The tables that open the report and the terminal output: the effect of adaptation, and the arms."""

from operator import itemgetter

from dyssweep.config.parameters import shorten_path
from dyssweep.report.adaptation import find_adaptation_effect
from dyssweep.report.data import ReportData
from dyssweep.report.recipes import get_decode_settings, select_reference_arm
from dyssweep.report.tables.builders import LOOP_MARKER, SUBJECT_COLUMN, TARGET_STYLES, VERDICT_COLUMN, format_rate
from dyssweep.report.tables.layout import Column, ColumnSpec, Table
from dyssweep.report.text.arms import describe_arm_changes, describe_augmentation
from dyssweep.report.text.numbers import format_interval, format_points
from dyssweep.report.text.training_methods import format_decoding

_EMPTY_TABLE = Table("", [], [], [])


def build_opening_tables(data: ReportData) -> dict[str, Table]:
    """Return the tables `adaptation` and `arms`. A table that does not apply to the results has no rows."""
    return {"adaptation": _build_adaptation_table(data), "arms": _build_arm_table(data)}


def _build_adaptation_table(data: ReportData) -> Table:
    effect = find_adaptation_effect(data)
    if effect is None:
        return _EMPTY_TABLE
    interval_column = Column(f"{data.confidence_level} CI", is_essential=False)
    target_column = Column(f"target {100 * data.target:g}%", is_text=True, styles=TARGET_STYLES)
    columns: list[ColumnSpec] = [
        SUBJECT_COLUMN,
        (Column("before"), lambda row: format_rate(row["baseline_wer"], row["baseline_loops"])),
        (Column("after"), lambda row: format_rate(row["wer"], row["loops"])),
        (Column("change"), lambda row: format_points(row["delta"], "+")),
        (interval_column, lambda row: format_interval(row["ci_low"], row["ci_high"], "+")),
        VERDICT_COLUMN,
        (target_column, itemgetter("target_verdict")),
    ]
    notes = [f"Before is '{effect.untrained_arm}'. After is '{effect.trained_arm}', whether or not it is the best arm."]
    if any(row["loops"] or row["baseline_loops"] for row in effect.rows):
        notes.append(f"{LOOP_MARKER} Includes decoder loops. The comparisons below show how much they matter.")
    return Table.from_records(f"{data.metric} (%) before and after adaptation", effect.rows, columns, notes)


def _build_arm_table(data: ReportData) -> Table:
    manifest = data.source.manifest
    reference_arm = manifest and select_reference_arm(manifest, data.baseline)
    if not manifest or not reference_arm or not data.comparisons:
        return _EMPTY_TABLE
    reference = manifest.arms[reference_arm]
    descriptions = {}
    for arm, recipe in manifest.arms.items():
        if "train" not in recipe:
            decoding = format_decoding(get_decode_settings(recipe))
            descriptions[arm] = f"was {shorten_path(recipe['model'])} without adaptation (decoding: {decoding})"
    descriptions[reference_arm] = f"adapted {shorten_path(reference['model'])}, with {describe_augmentation(reference)}"
    changes = describe_arm_changes(manifest, reference_arm)
    columns = [Column("arm", is_text=True), Column("description", is_text=True)]
    notes = [f"Each other trained arm was '{reference_arm}' with the change shown."] if changes else []
    return Table("Arms", columns, list((descriptions | changes).items()), notes)
