"""Pairing of one speaker's arms by run and utterance.

A run is a seed and a fold. An observation is one utterance in one run. A seedless arm, such as zero-shot, is
deterministic, so its single result for an utterance is paired with that utterance in every run.

Each arm has one error rate, over all of its observations, whichever arm it is compared with.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from dyssweep.analysis.array_types import BoolArray, IntArray
from dyssweep.analysis.table.columns import encode_column, format_example_rows, renumber_codes
from dyssweep.analysis.table.encoding import EncodedResults
from dyssweep.errors import AnalysisError, format_parameter

_NO_ROW = -1


@dataclass(frozen=True)
class ArmPairing:
    """The observations of two arms that are compared.

    Attributes:
        arm_mask: Whether each observation of the grid counts towards the arm's error rate.
        baseline_mask: The same for the baseline.
        untested_utterance_count: The number of a seedless arm's utterances that no run tested, which are excluded.
    """

    arm_mask: BoolArray
    baseline_mask: BoolArray
    untested_utterance_count: int = 0

    @property
    def is_balanced(self) -> bool:
        """Whether both arms have the same observations."""
        return np.array_equal(self.arm_mask, self.baseline_mask)


class SpeakerGrid:
    """One speaker's rows of a results table, indexed by arm and observation.

    An arm index is a position in `arm_codes`.

    Args:
        table: The results of all speakers.
        row_indices: The rows of one speaker, and of one part of their test set.
        has_independent_runs: Whether each run is known to be seeded independently of other folds and speakers.

    Attributes:
        speaker: The speaker's name.
        part: The part's name, or "".
        arm_codes: The sorted codes in `table.arm` of the arms that the speaker has results for.
        run_codes: Each observation's run, numbered from 0.
        utterance_codes: Each observation's utterance, numbered from 0.
        seed_codes: Each observation's code in `table.seed`.
        fold_codes: Each observation's code in `table.fold`.
        has_seed: Whether each observation belongs to an arm that is not seedless.
        has_result: For each [arm, observation], whether the table has exactly that row.
        row_lookup: For each [arm, observation], the table's row, or -1. A seedless arm's rows repeat in every run.
        is_seedless: Whether each arm is seedless.
        is_trained: Whether each arm's results can vary between runs.
    """

    def __init__(self, table: EncodedResults, row_indices: IntArray, has_independent_runs: bool) -> None:
        self.table = table
        self.has_independent_runs = has_independent_runs
        self.row_indices = row_indices
        self.speaker = table.speaker.names[table.speaker.codes[row_indices[0]]]
        self.part = table.part.names[table.part.codes[row_indices[0]]]

        self.arm_codes, row_arms = np.unique(table.arm.codes[row_indices], return_inverse=True)
        row_runs = renumber_codes(table.seed.codes[row_indices] * len(table.fold.names) + table.fold.codes[row_indices])
        row_utterances = renumber_codes(table.utterance.codes[row_indices])
        _, first_positions, row_observations = np.unique(
            row_runs * len(row_indices) + row_utterances, return_index=True, return_inverse=True
        )
        first_rows = row_indices[first_positions]
        self.run_codes = row_runs[first_positions]
        self.utterance_codes = row_utterances[first_positions]
        self.seed_codes = table.seed.codes[first_rows]
        self.fold_codes = table.fold.codes[first_rows]
        self.has_seed = ~table.is_seedless[first_rows]

        self.row_lookup = np.full((len(self.arm_codes), len(first_rows)), _NO_ROW)
        self.row_lookup[row_arms, row_observations] = row_indices
        self.has_result = self.row_lookup != _NO_ROW
        self.is_seedless = np.bincount(row_arms, table.is_seedless[row_indices]) > 0
        for arm_index in np.flatnonzero(self.is_seedless):
            is_in_arm = row_arms == arm_index
            rows_by_utterance = np.full(row_utterances.max() + 1, _NO_ROW)
            rows_by_utterance[row_utterances[is_in_arm]] = row_indices[is_in_arm]
            self.row_lookup[arm_index] = rows_by_utterance[self.utterance_codes]
        has_identical_runs = [self._has_identical_runs(arm_index) for arm_index in range(len(self.arm_codes))]
        self.is_trained = ~(self.is_seedless | has_identical_runs)

    def select_arm(self, arm_index: int) -> ArmPairing:
        """Select the observations of one arm's error rate.

        A seedless arm's utterances are weighted by the number of runs that tested them, as the other arms' are.
        """
        mask = self.has_result[arm_index]
        if not self.is_seedless[arm_index]:
            return ArmPairing(mask, mask)
        repeated_mask = self._repeat_over_runs(arm_index)
        run_counts = np.bincount(self.utterance_codes, repeated_mask)[self.utterance_codes[mask]]
        if run_counts.min() == run_counts.max():
            return ArmPairing(mask, mask)
        return ArmPairing(repeated_mask, repeated_mask, int((run_counts == 0).sum()))

    def pair_arms(self, arm_index: int, baseline_index: int) -> ArmPairing:
        """Select all observations of two arms.

        Raises:
            AnalysisError: If the arms' common runs differ in their utterances, or an utterance that both arms scored
                differs in its reference, word count or prompt.
        """
        pair = [arm_index, baseline_index]
        selections = [self.select_arm(index) for index in pair]
        masks = np.array([selection.arm_mask for selection in selections])
        if self.is_seedless[arm_index] == self.is_seedless[baseline_index]:
            self._validate_common_runs(pair, self.has_result[pair])
        else:
            seedless_position = int(self.is_seedless[baseline_index])
            seedless_index, seeded_index = pair[seedless_position], pair[1 - seedless_position]
            masks[seedless_position] = self._repeat_over_runs(seedless_index)
            is_paired = self._validate_common_runs(pair, masks & self.has_result[seeded_index])
            self._validate_no_skipped_utterances(seeded_index, seedless_index, is_paired)
        pairing = ArmPairing(masks[0], masks[1], max(selection.untested_utterance_count for selection in selections))
        if not pairing.is_balanced:
            self._validate_shared_utterances(pair, masks)
        return pairing

    def find_complete_arms(self, observation_mask: BoolArray) -> IntArray:
        """Return the indices of the arms that have a row for every observation in `observation_mask`."""
        return np.flatnonzero((self.row_lookup[:, observation_mask] != _NO_ROW).all(axis=1))

    def _has_identical_runs(self, arm_index: int) -> bool:
        """Return whether the arm's utterances were scored at least twice on average, always with the same errors."""
        has_result = self.has_result[arm_index]
        utterance_codes = self.utterance_codes[has_result]
        errors = self.table.errors[self.row_lookup[arm_index, has_result]]
        _, first_positions, inverse = np.unique(utterance_codes, return_index=True, return_inverse=True)
        is_repeated = 2 * len(first_positions) <= len(utterance_codes)
        return is_repeated and bool((errors == errors[first_positions][inverse]).all())

    def _repeat_over_runs(self, seedless_index: int) -> BoolArray:
        """Return the observations of the seeded arms whose utterance the seedless arm scored."""
        return self.has_seed & (self.row_lookup[seedless_index] != _NO_ROW)

    def _validate_common_runs(self, pair: list[int], is_scored: BoolArray) -> BoolArray:
        """Check the runs that both arms have in the [2, observation] `is_scored`, and return their observations."""
        arm_has_run = np.bincount(self.run_codes, is_scored[0]) > 0
        baseline_has_run = np.bincount(self.run_codes, is_scored[1]) > 0
        observation_mask = (arm_has_run & baseline_has_run)[self.run_codes] & is_scored.any(axis=0)
        self._validate_paired_rows(np.where(is_scored, self.row_lookup[pair], _NO_ROW)[:, observation_mask])
        return observation_mask

    def _validate_shared_utterances(self, pair: list[int], masks: BoolArray) -> None:
        """Check that each utterance that both arms scored, in any of their runs, has the same transcript in both."""
        rows_by_utterance = np.full((2, self.utterance_codes.max() + 1), _NO_ROW)
        for position, (arm_index, mask) in enumerate(zip(pair, masks, strict=True)):
            rows_by_utterance[position, self.utterance_codes[mask]] = self.row_lookup[arm_index, mask]
        self._validate_paired_rows(rows_by_utterance[:, (rows_by_utterance != _NO_ROW).all(axis=0)])

    def _validate_paired_rows(self, paired_rows: IntArray) -> None:
        """Check that every column of the [2, observation] `paired_rows` has two rows, with the same transcript."""
        table = self.table
        unpaired_rows = paired_rows.max(axis=0)[(paired_rows == _NO_ROW).any(axis=0)]
        if unpaired_rows.size:
            raise self._create_unpaired_error(table.arm.codes[paired_rows.max(axis=1)], unpaired_rows)

        def validate_equal(description: str, column: str, values: np.ndarray, advice: str = "") -> None:
            mismatches = paired_rows[:, values[paired_rows[0]] != values[paired_rows[1]]]
            if mismatches.size:
                raise AnalysisError(
                    f"Paired rows have different {description} ({mismatches.shape[1]} in this comparison), such as:"
                    f"{format_example_rows(table.frame, mismatches[:, 0], column)}"
                    f"Score both arms against the same transcripts.{advice}"
                )

        validate_equal("references", "reference", table.reference.codes)
        if not table.has_two_references:
            sap_advice = f" If each row was scored against the better of two references, add {format_parameter('sap')}."
            validate_equal("word counts", "words", table.words, sap_advice)
        validate_equal("prompts", "prompt", table.prompt_codes)

    def _validate_no_skipped_utterances(self, seeded_index: int, seedless_index: int, is_paired: BoolArray) -> None:
        """Check that runs with a mostly common test set have all of the seedless arm's utterances in their fold.

        Otherwise a run that failed on difficult utterances would have a spuriously low error rate. Runs that each draw
        their own test set may cover fewer utterances than the seedless arm.
        """
        is_unpaired = self.has_result[seedless_index] & ~np.isin(self.utterance_codes, self.utterance_codes[is_paired])
        for fold_code in np.unique(self.fold_codes[is_paired]):
            is_in_fold = self.fold_codes == fold_code
            is_tested = is_paired & is_in_fold
            is_available = (is_paired | is_unpaired) & is_in_fold
            _, test_set_sizes = np.unique(self.run_codes[is_tested], return_counts=True)
            run_counts = np.bincount(self.utterance_codes[is_tested], minlength=self.utterance_codes.max() + 1)
            is_in_every_run = run_counts[self.utterance_codes] == len(test_set_sizes)

            has_equal_sizes = test_set_sizes.min() == test_set_sizes.max()
            is_redrawn = has_equal_sizes and not is_in_every_run[is_tested].all()
            common_rows = np.unique(self.row_lookup[seedless_index, is_available & is_in_every_run])
            skipped_rows = np.unique(self.row_lookup[seedless_index, is_available & ~is_in_every_run])
            if 0 < len(skipped_rows) < len(common_rows) and not is_redrawn:
                raise self._create_unpaired_error(self.arm_codes[[seeded_index, seedless_index]], skipped_rows)

    def _create_unpaired_error(self, arm_codes: IntArray, row_indices: IntArray) -> AnalysisError:
        first_arm, second_arm = (self.table.arm.names[code] for code in arm_codes)
        return AnalysisError(
            f"Paired runs of '{first_arm}' and '{second_arm}' did not score the same utterances. "
            f"These rows are unpaired:{format_example_rows(self.table.frame, row_indices)}"
            "Score both arms on the same test set, or drop these rows."
        )


def iter_speaker_grids(table: EncodedResults) -> Iterator[SpeakerGrid]:
    """Yield a grid for each speaker and part of `table`, sorted by speaker and then by part."""
    grid_codes = renumber_codes(table.speaker.combine_codes(table.part))
    boundaries = np.bincount(grid_codes).cumsum()[:-1]
    has_independent_runs = _has_trial_keys(table)
    for row_indices in np.split(np.argsort(grid_codes), boundaries):
        yield SpeakerGrid(table, row_indices, has_independent_runs)


def _has_trial_keys(table: EncodedResults) -> bool:
    """Return whether the column `trial` has one key for each run of an arm, which no other speaker or fold shares.

    A sweep's table does, and a sweep seeds each run from its speaker, seed and fold.
    """
    if "trial" not in table.frame.columns:
        return False
    trial = encode_column(table.frame, "trial", str)
    columns = {"trial": trial, "speaker": table.speaker, "arm": table.arm, "seed": table.seed, "fold": table.fold}
    keys = pd.DataFrame({name: column.codes[~table.is_seedless] for name, column in columns.items()}).drop_duplicates()
    has_one_key_per_run = not keys.drop(columns="trial").duplicated().any()
    return has_one_key_per_run and keys.drop(columns="arm").drop_duplicates()["trial"].is_unique
