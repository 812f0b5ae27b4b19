"""The report's word-aligned transcripts and confusion counts, as `dashboards/transcripts.js` reads them."""

from collections import Counter
from collections.abc import Sequence
from heapq import nsmallest
from math import inf
from typing import NamedTuple, NotRequired, TypedDict

import numpy as np

from dyssweep.analysis.array_types import FloatArray, IntArray
from dyssweep.analysis.scoring import Edit, align_pairs
from dyssweep.analysis.significance import Analysis
from dyssweep.analysis.table.pairing import SpeakerGrid
from dyssweep.common.scripts import split_tokens

MAX_TRANSCRIPT_COUNT = 150_000
_MAX_CONFUSIONS_PER_ARM = 12


class AlignedTranscript(NamedTuple):
    """One run's hypothesis for one recording, as edits to the reference. It is a tuple to keep the JSON compact."""

    arm: str
    seed: str
    fold: str
    errors: float
    edits: list[Edit]


class RecordingTranscripts(TypedDict):
    """A recording's reference, with its tokens separated by spaces, and every hypothesis. `audio` is a data URL."""

    id: str
    reference: str
    transcripts: list[AlignedTranscript]
    audio: NotRequired[str]


class Confusion(TypedDict):
    """How often an arm made one error.

    Attributes:
        arm: The arm's name.
        reference: The reference token, or the empty string for an insertion.
        hypothesis: The hypothesis token, or the empty string for a deletion.
        count: The number of transcripts that contain the error.
        total: The number of transcripts whose reference contains the token. For an insertion, all transcripts.
    """

    arm: str
    reference: str
    hypothesis: str
    count: int
    total: int


class SubjectTranscripts(TypedDict):
    """One subject's transcripts. `confusions` also counts the `omitted_count` recordings that are not listed."""

    speaker: str
    recordings: list[RecordingTranscripts]
    omitted_count: int
    confusions: list[Confusion]


def build_transcripts(analysis: Analysis) -> list[SubjectTranscripts]:
    """Return the transcripts of each of `analysis.grids`, or an empty list if the results have no texts.

    If there are more than `MAX_TRANSCRIPT_COUNT`, the recordings that differ least from the baseline are omitted.
    """
    if not {"reference", "hypothesis"} <= set(analysis.table.frame.columns):
        return []
    limit = _compute_max_min_share([len(grid.row_indices) for grid in analysis.grids], MAX_TRANSCRIPT_COUNT)
    subjects = []
    for grid in analysis.grids:
        aligner = _SubjectAligner(grid, is_cer=analysis.options["metric"] == "cer")
        rows_by_recording = _rank_recordings(grid, analysis.baseline_code)
        cumulative_counts = np.cumsum([len(row_indices) for row_indices in rows_by_recording])
        included_count = max(1, int((cumulative_counts <= limit).sum()))
        subjects.append(
            SubjectTranscripts(
                speaker=str(grid.speaker),
                recordings=[aligner.build_recording(row_indices) for row_indices in rows_by_recording[:included_count]],
                omitted_count=len(rows_by_recording) - included_count,
                confusions=[confusion for code in grid.arm_codes for confusion in aligner.count_confusions(code)],
            )
        )
    return subjects


def _compute_max_min_share(demands: list[int], capacity: int) -> float:
    """Return the largest allocation under max-min fairness, or infinity if `capacity` meets all `demands`."""
    for satisfied_count, demand in enumerate(sorted(demands)):
        equal_share = capacity / (len(demands) - satisfied_count)
        if demand > equal_share:
            return equal_share
        capacity -= demand
    return inf


def _rank_recordings(grid: SpeakerGrid, baseline_code: int) -> list[IntArray]:
    """Return each recording's row indices, with the recordings that differ most from the baseline first.

    Each arm ranks the recordings separately, and a recording takes its best rank. An arm with large differences
    therefore cannot displace the recordings that matter to another arm.
    """
    table = grid.table
    sort_keys = [column.codes[grid.row_indices] for column in (table.fold, table.seed, table.arm, table.utterance)]
    row_indices = grid.row_indices[np.lexsort(sort_keys)]
    _, start_offsets, recording_indices = np.unique(
        table.utterance.codes[row_indices], return_index=True, return_inverse=True
    )
    recording_count = len(start_offsets)

    mean_errors = _compute_mean_errors(grid, row_indices, recording_indices, recording_count)
    baseline_index = int(np.argmax(grid.arm_codes == baseline_code))
    differences = np.delete(mean_errors, baseline_index, axis=1) - mean_errors[:, [baseline_index]]
    magnitudes = np.nan_to_num(np.abs(differences))
    ranks = (-magnitudes).argsort(axis=0, kind="stable").argsort(axis=0)
    ranks[magnitudes == 0] = recording_count
    best_ranks = ranks.min(axis=1, initial=recording_count)

    rows_by_recording = np.split(row_indices, start_offsets[1:])
    return [rows_by_recording[index] for index in best_ranks.argsort(kind="stable")]


def _compute_mean_errors(
    grid: SpeakerGrid, row_indices: IntArray, recording_indices: IntArray, recording_count: int
) -> FloatArray:
    """Return the mean error count over runs, with shape [recording, arm]. It is NaN where an arm has no result."""
    arm_count = len(grid.arm_codes)
    arm_indices = np.searchsorted(grid.arm_codes, grid.table.arm.codes[row_indices])
    flat_indices = recording_indices * arm_count + arm_indices
    error_totals = np.bincount(flat_indices, grid.table.errors[row_indices], minlength=recording_count * arm_count)
    run_counts = np.bincount(flat_indices, minlength=recording_count * arm_count)
    mean_errors = error_totals / np.where(run_counts > 0, run_counts, np.nan)
    return mean_errors.reshape(recording_count, arm_count)


class _SubjectAligner:
    """Aligns each distinct pair of reference and hypothesis in one subject's results once."""

    def __init__(self, grid: SpeakerGrid, *, is_cer: bool) -> None:
        self._grid = grid
        self._table = grid.table
        self._is_cer = is_cer
        self._hypotheses = grid.table.encode_hypotheses()

        code_pairs = dict.fromkeys(self._get_code_pairs(grid.row_indices))
        self._tokens = {code_pair: self._tokenize(*code_pair) for code_pair in code_pairs}
        self._edits = dict(zip(self._tokens, align_pairs(self._tokens.values()), strict=True))

    def build_recording(self, row_indices: IntArray) -> RecordingTranscripts:
        """Return the transcripts in `row_indices`, which are the rows of one recording."""
        table = self._table
        code_pairs = self._get_code_pairs(row_indices)
        transcripts = []
        for row_index, code_pair in zip(row_indices.tolist(), code_pairs, strict=True):
            errors = float(table.errors[row_index])  # SAP scoring can give half an error
            transcripts.append(
                AlignedTranscript(
                    arm=str(table.arm.names[table.arm.codes[row_index]]),
                    seed=str(table.seed.names[table.seed.codes[row_index]]),
                    fold=str(table.fold.names[table.fold.codes[row_index]]),
                    errors=int(errors) if errors.is_integer() else errors,
                    edits=self._edits[code_pair],
                )
            )
        utterance_id = table.utterance.names[table.utterance.codes[row_indices[0]]]
        reference_tokens, _ = self._tokens[code_pairs[-1]]
        return RecordingTranscripts(id=str(utterance_id), reference=" ".join(reference_tokens), transcripts=transcripts)

    def count_confusions(self, arm_code: int) -> list[Confusion]:
        """Return an arm's most frequent errors. Ties are ordered by the proportion of transcripts affected."""
        row_indices = self._grid.row_indices[self._table.arm.codes[self._grid.row_indices] == arm_code]
        errors: list[tuple[str, str]] = []
        reference_tokens: list[str] = []
        for code_pair in self._get_code_pairs(row_indices):
            # Sets count an error once for each transcript, however often a decoder loop repeats it.
            errors.extend({(edit.reference_token, edit.hypothesis_token) for edit in self._edits[code_pair]})
            reference_tokens.extend(set(self._tokens[code_pair][0]))
        totals = Counter(reference_tokens)
        totals[""] = len(row_indices)

        sort_keys = (
            (-count, totals[reference], reference, hypothesis)
            for (reference, hypothesis), count in Counter(errors).items()
        )
        arm = str(self._table.arm.names[arm_code])
        return [
            Confusion(arm=arm, reference=reference, hypothesis=hypothesis, count=-negated_count, total=total)
            for negated_count, total, reference, hypothesis in nsmallest(_MAX_CONFUSIONS_PER_ARM, sort_keys)
        ]

    def _get_code_pairs(self, row_indices: IntArray) -> list[tuple[int, int]]:
        """Return the reference code and hypothesis code of each row."""
        reference_codes = self._table.reference.codes[row_indices].tolist()
        hypothesis_codes = self._hypotheses.codes[row_indices].tolist()
        return list(zip(reference_codes, hypothesis_codes, strict=True))

    def _tokenize(self, reference_code: int, hypothesis_code: int) -> tuple[Sequence[str], Sequence[str]]:
        """Split both texts into words, or into characters if the metric is CER and the reference has no spaces."""
        reference = self._table.reference.names[reference_code]
        hypothesis = self._hypotheses.names[hypothesis_code]
        if self._is_cer and " " not in reference:
            return reference, hypothesis.replace(" ", "")
        return split_tokens(reference), split_tokens(hypothesis)
