"""Withholding the verdict `met` where a decoder loop that is too rare for the test set could overturn it."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from dyssweep.analysis.loops.bound import RateBound, compute_max_errors
from dyssweep.analysis.options import AnalysisOptions
from dyssweep.analysis.stats.comparison import Comparison
from dyssweep.analysis.stats.inference import TARGET_MET, TARGET_UNDECIDED
from dyssweep.analysis.table.pairing import SpeakerGrid
from dyssweep.common.formatting import format_count
from dyssweep.errors import format_parameter


def apply_loop_bound(
    result: pd.DataFrame, rates: Sequence[Comparison], grids: Sequence[SpeakerGrid], options: AnalysisOptions
) -> pd.DataFrame:
    """Return `result` with `met` only where `upper_bound`, which allows for unobserved loops, is below the target.

    Args:
        result: The table of error rates, with the verdicts that their confidence intervals give.
        rates: The estimates behind the rows of `result`, in the same order.
        grids: The results that they were computed from.
        options: The result of `resolve_options`.

    Returns:
        A copy with three more columns: `upper_bound`, and, where `met` is withheld, `prompts_needed` and `loop_note`.
    """
    table = grids[0].table
    is_capped = options["cap"] or table.has_two_references
    max_errors = compute_max_errors(table, is_cer=options["metric"] == "cer", is_capped=is_capped)
    grids_by_subject = {(grid.speaker, grid.part): grid for grid in grids}
    arm_codes = {name: code for code, name in enumerate(table.arm.names)}

    rows: list[tuple[str, float, int | None, str]] = []
    for rate, ci_high, target, verdict in zip(
        rates, result["ci_high"], result["target"], result["verdict"], strict=True
    ):
        if rate.estimate is None:
            rows.append((verdict, ci_high, None, ""))
            continue
        grid = grids_by_subject[rate.speaker, rate.part]
        arm_index = int(np.searchsorted(grid.arm_codes, arm_codes[rate.arm]))
        row_indices = grid.row_lookup[arm_index, grid.select_arm(arm_index).arm_mask]
        run_variance = max(rate.estimate.components.excess, 0) + rate.estimate.assumed_variance
        bound = RateBound.from_rows(table, row_indices, max_errors, run_variance, options["alpha"])
        upper_bound = float(np.clip(bound.compute_upper_limit(), ci_high, 1 if is_capped else None))
        if verdict != TARGET_MET or upper_bound < target:
            rows.append((verdict, upper_bound, None, ""))
            continue

        prompt_count = bound.find_prompt_count(target)
        remedy = f"about {format_count(prompt_count, 'prompt')}"
        if not is_capped:
            capped_bound = RateBound.from_rows(table, row_indices, table.words, run_variance, options["alpha"])
            capped_count = capped_bound.find_prompt_count(target)
            capped_size = f"{capped_count:,} with " if capped_count > rate.prompts else ""
            remedy += f", or {capped_size}{format_parameter('cap')}" if capped_count < prompt_count else ""
        note = f"a rare loop could raise the rate to {upper_bound:.1%}; meeting the target needs {remedy}"
        rows.append((TARGET_UNDECIDED, upper_bound, prompt_count, note))

    columns = pd.DataFrame(rows, result.index, ["verdict", "upper_bound", "prompts_needed", "loop_note"])
    return result.assign(**dict(columns.astype({"prompts_needed": "Int64"}).items()))
