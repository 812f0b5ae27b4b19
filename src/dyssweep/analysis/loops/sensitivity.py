"""The effect of decoder loops on each result, measured by repeating the analysis without the looped prompts.

Each `annotate_` function takes a table of results, and the same table as computed without the prompts on which an arm
or its baseline looped. It adds the latter's columns with the suffix `_without_loops`, and a `loop_note` on each row
that loops change. Estimates and verdicts stay as they are, because a loop is a real failure of the recogniser.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from dyssweep.analysis.array_types import FloatArray, IntArray
from dyssweep.analysis.stats.estimation import ZERO_ERROR_ARM
from dyssweep.analysis.table.columns import renumber_codes
from dyssweep.analysis.table.pairing import ArmPairing, SpeakerGrid
from dyssweep.common.formatting import format_count

_SUFFIX = "_without_loops"
_KEY_COLUMNS = ("speaker", "part", "arm", "group", "other_group")
_VERDICT_COLUMNS = ("verdict", "equivalence")
# Loops change an estimate if they move it by this fraction of its value without them, clipped to this range.
_MIN_RELATIVE_CHANGE, _MIN_CHANGE_RANGE = 0.5, (0.01, 0.05)


def exclude_looped_prompts(grid: SpeakerGrid, pairing: ArmPairing, arm_index: int, baseline_index: int) -> ArmPairing:
    """Return `pairing` without the prompts on which either arm has a loop, in any recording or run."""
    table = grid.table
    masks = (pairing.arm_mask, pairing.baseline_mask)
    # The zero-error arm has the arm's observations, and no loops of its own.
    row_lookups = grid.row_lookup[[arm_index, arm_index if baseline_index == ZERO_ERROR_ARM else baseline_index]]
    row_indices = row_lookups[np.array(masks)]
    looped_prompts = table.prompt_codes[row_indices[table.is_looped[row_indices]]]
    arm_mask, baseline_mask = masks & ~np.isin(table.prompt_codes[row_lookups], looped_prompts)
    return replace(pairing, arm_mask=arm_mask, baseline_mask=baseline_mask)


def annotate_comparisons(
    result: pd.DataFrame, loop_free: pd.DataFrame, grids: Sequence[SpeakerGrid], baseline_code: int
) -> pd.DataFrame:
    """Add the effect of loops to the per-speaker comparisons of `grids` with the arm `baseline_code`."""
    loop_free = _align_rows(result, loop_free)
    grids_by_subject = {(grid.speaker, grid.part): grid for grid in grids}

    notes = [""] * len(result)
    for index, row, other in _list_changed_rows(result, loop_free, "delta"):
        if not row["loops"] and not row["baseline_loops"]:
            # Holm's adjustment and shrinkage make a verdict depend on the other rows.
            notes[index] = f"without the loops in other rows: {_format_verdicts(row, other)}"
            continue
        grid = grids_by_subject[row["speaker"], row["part"]]
        arm_code = grid.table.arm.names.index(row["arm"])
        differences = _compute_prompt_differences(grid, arm_code, baseline_code)
        counts = [format_count(row["loops"], "loop")] if row["loops"] else []
        counts += [format_count(row["baseline_loops"], "baseline loop")] if row["baseline_loops"] else []
        prompts = format_count(len(differences), "prompt")
        outcome = f"{_format_difference(other)}, {_format_verdicts(row, other)}"
        notes[index] = (
            f"{' and '.join(counts)}; {np.sum(differences < 0):,} of {prompts} better, "
            f"{np.sum(differences > 0):,} worse; {_describe_other_prompts(other, outcome)}"
        )
    return _add_columns(result, loop_free, ["delta", "ci_low", "ci_high", "verdict"], notes)


def annotate_rates(result: pd.DataFrame, loop_free: pd.DataFrame) -> pd.DataFrame:
    """Add the effect of loops to the error rates. An existing `loop_note` follows the new one."""
    loop_free = _align_rows(result, loop_free)
    notes = result["loop_note"].tolist()
    for index, row, other in _list_changed_rows(result, loop_free, "wer"):
        if row["loops"]:
            outcome = _describe_other_prompts(other, _format_rate(other))
            description = f"{format_count(row['loops'], 'loop')}; {outcome}"
            notes[index] = f"{description}; {notes[index]}" if notes[index] else description
        elif not notes[index]:
            notes[index] = f"without the loops in other rows: {_format_rate(other)}"
    return _add_columns(result.drop(columns="loop_note"), loop_free, ["wer", "ci_low", "ci_high"], notes)


def annotate_contrasts(result: pd.DataFrame, loop_free: pd.DataFrame) -> pd.DataFrame:
    """Add the effect of loops to the pooled effects, or to the interactions."""
    loop_free = _align_rows(result, loop_free)
    notes = [""] * len(result)
    for index, row, other in _list_changed_rows(result, loop_free, "delta"):
        if np.isnan(other["delta"]):
            notes[index] = "every prompt has a loop"
            continue
        notes[index] = f"without looped prompts: {_format_difference(other)}, {_format_verdicts(row, other)}"
        if "improved" in other:
            notes[index] += f"; {other['improved']:.0f} of {format_count(int(other['speakers']), 'speaker')} better"
    return _add_columns(result, loop_free, ["delta", "ci_low", "ci_high", "verdict"], notes)


def _align_rows(result: pd.DataFrame, loop_free: pd.DataFrame) -> pd.DataFrame:
    """Return `loop_free` with one row for each row of `result`. It lacks a group in which every prompt looped."""
    if len(loop_free) == len(result):
        return loop_free
    keys = [column for column in _KEY_COLUMNS if column in result.columns]
    return result[keys].astype(object).merge(loop_free.astype(dict.fromkeys(keys, object)), how="left", on=keys)


def _list_changed_rows(
    result: pd.DataFrame, loop_free: pd.DataFrame, estimate_column: str
) -> list[tuple[int, dict[Any, Any], dict[Any, Any]]]:
    """Return the index and both forms of each row whose verdict or estimate is changed by loops."""
    estimates, loop_free_estimates = (frame[estimate_column].to_numpy(float) for frame in (result, loop_free))
    min_change = np.clip(_MIN_RELATIVE_CHANGE * abs(loop_free_estimates), *_MIN_CHANGE_RANGE)
    is_changed = abs(estimates - loop_free_estimates) >= min_change
    is_changed |= np.isnan(estimates) != np.isnan(loop_free_estimates)
    is_changed |= (estimates < loop_free["ci_low"].to_numpy(float)) | (estimates > loop_free["ci_high"].to_numpy(float))
    for column in result.columns.intersection(_VERDICT_COLUMNS):
        is_changed |= result[column].to_numpy(object) != loop_free[column].to_numpy(object)
    indices = np.flatnonzero(is_changed).tolist()
    rows, other_rows = (frame.iloc[indices].to_dict("records") for frame in (result, loop_free))
    return list(zip(indices, rows, other_rows, strict=True))


def _add_columns(result: pd.DataFrame, loop_free: pd.DataFrame, names: list[str], notes: list[str]) -> pd.DataFrame:
    columns = {name + _SUFFIX: loop_free[name].to_numpy() for name in names}
    return result.assign(**columns, loop_note=pd.Series(notes, result.index, str))


def _compute_prompt_differences(grid: SpeakerGrid, arm_code: int, baseline_code: int) -> FloatArray:
    """Return the arm's error rate minus the baseline's on each prompt that both have, each over its own runs."""
    table = grid.table
    prompt_codes = renumber_codes(table.prompt_codes[grid.row_indices])

    def compute_rates(code: int) -> FloatArray:
        is_in_arm = table.arm.codes[grid.row_indices] == code
        row_indices: IntArray = grid.row_indices[is_in_arm]
        errors, words, row_counts = (
            np.bincount(prompt_codes[is_in_arm], weights, prompt_codes.max() + 1)
            for weights in (table.errors[row_indices], table.words[row_indices], None)
        )
        # A prompt without words has its mean error count instead, and one without rows has NaN.
        return errors / np.where(words > 0, words, np.where(row_counts > 0, row_counts, np.nan))

    differences = compute_rates(arm_code) - compute_rates(baseline_code)
    return differences[~np.isnan(differences)]


def _describe_other_prompts(loop_free_row: dict[Any, Any], outcome: str) -> str:
    if not loop_free_row["words"]:
        return "every prompt has a loop"
    return f"on the {format_count(loop_free_row['prompts'], 'prompt')} without a loop: {outcome}"


def _format_difference(row: dict[Any, Any]) -> str:
    return f"{100 * row['delta']:+.1f} points"


def _format_rate(row: dict[Any, Any]) -> str:
    interval = f" ({100 * row['ci_low']:.1f} to {100 * row['ci_high']:.1f})" if np.isfinite(row["ci_high"]) else ""
    return f"{row['wer']:.1%}{interval}"


def _format_verdicts(row: dict[Any, Any], loop_free_row: dict[Any, Any]) -> str:
    """Return the verdict without loops, and the equivalence verdict if loops change it and it adds to the former."""
    verdict, equivalence = loop_free_row["verdict"], loop_free_row.get("equivalence")
    return (
        str(verdict) if equivalence in (row.get("equivalence"), verdict) else f"{verdict}, equivalence: {equivalence}"
    )
