"""The summary's sentences on decoder loops."""

from collections.abc import Iterator, Sequence

from dyssweep.common.formatting import format_count
from dyssweep.errors import format_parameter
from dyssweep.report.data import ReportData, ReportRow, get_arm_label, get_subject_label

_MAX_NAMED_ROWS = 2


def describe_loops(data: ReportData) -> Iterator[str]:
    """Name the comparisons and pooled effects that decoder loops change, those with a different verdict first."""
    pooled_rows = [row for row in data.pooled if row["speakers"] > 1 and not row["group"]]
    changed_rows = [row for row in (*data.comparisons, *pooled_rows) if row["loop_note"]]
    changed_rows.sort(key=lambda row: (row["verdict"] == row["verdict_without_loops"], -abs(row["delta"] or 0)))
    yield from _describe_rows(changed_rows, "Decoder loops change the result of", "Loops also change")
    if changed_rows and not data.options["cap"]:
        yield f"{format_parameter('cap')} limits the weight of a loop."
    if not changed_rows and any(row["loops"] or row["baseline_loops"] for row in data.comparisons):
        yield "The results include decoder loops, which change no comparison's verdict."


def describe_withheld_targets(data: ReportData) -> Iterator[str]:
    """Name the error rates whose interval is below the target, but whose bound with unobserved loops is not."""
    rows = sorted((row for row in data.rates if row["prompts_needed"]), key=lambda row: row["upper_bound"])
    yield from _describe_rows(rows, "Only the risk of loops leaves the target undecided for", "The same applies to")


def _describe_rows(rows: Sequence[ReportRow], introduction: str, remainder_introduction: str) -> Iterator[str]:
    for row in rows[:_MAX_NAMED_ROWS]:
        label = f"{get_subject_label(row)} '{row['arm']}'" if "speaker" in row else f"pooled '{get_arm_label(row)}'"
        yield f"{introduction} {label} ({row['loop_note']})."
    if len(rows) > _MAX_NAMED_ROWS:
        yield f"{remainder_introduction} {format_count(len(rows) - _MAX_NAMED_ROWS, 'more row')} of the tables."
