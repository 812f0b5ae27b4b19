"""Pairing of arms by run and utterance, including seedless arms and missing runs."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from support.result_tables import build_count_table
from support.simulation import SimulationDesign, simulate_example

from dyssweep import Analysis, significance
from dyssweep.errors import AnalysisError

TABLE = build_count_table(baseline=[1, 2], new=[1, 1]).assign(seed=0)


def test_speaker_without_baseline_gets_no_verdict():
    table = simulate_example()
    result = significance(table[(table.arm != "baseline") | (table.speaker == 0)])
    assert result.verdict[3:].tolist() == ["too little data"] * 3


def test_arms_without_common_utterance_get_no_verdict():
    row = significance(TABLE.assign(seed=[0, 0, 1, 1], utterance=list("abcd"))).iloc[0]
    assert (row.verdict, row.note) == ("too little data", "the arm and the baseline have no test utterance in common")


@pytest.mark.parametrize("baseline", ["baseline", "arm2"])
def test_seedless_arm_is_equivalent_to_identical_runs_under_each_seed(baseline):
    table = simulate_example("zero-shot baseline, shared run effect")
    is_seedless = table.seed.isna()
    copies = [table[is_seedless].assign(seed=seed) for seed in range(3)]
    repeated_table = pd.concat([table[~is_seedless], *copies])
    assert_frame_equal(significance(table, baseline), significance(repeated_table, baseline))


def test_seedless_arm_may_cover_more_folds_than_trained_arm():
    table = simulate_example("zero-shot baseline", speaker_count=1)
    analysis = Analysis(table[table.seed != 2])
    row = analysis.comparisons().iloc[0]
    paired_baseline_rows = table[(table.arm == "baseline") & (table.fold < 2)]
    assert row.baseline_wer == paired_baseline_rows.errors.sum() / paired_baseline_rows.words.sum()
    assert (row.seeds, row.note) == (2, "40 utterances that no run tested excluded")
    assert analysis.rates().set_index("arm").wer["baseline"] == row.baseline_wer


def test_seedless_arm_may_cover_more_utterances_than_redrawn_test_sets():
    table = simulate_example(SimulationDesign("redrawn", has_untrained_baseline=True), speaker_count=1)
    extra_rows = table[table.arm == "baseline"][:2].assign(utterance=[-1, -2])
    row = significance(pd.concat([table, extra_rows])).iloc[0]
    assert row.delta == significance(table).delta[0]
    assert row.note == "2 utterances that no run tested excluded"


def test_fold_of_seedless_arm_is_ignored():
    design = SimulationDesign("rotating", seed_count=2, has_untrained_baseline=True)
    table = simulate_example(design).query("utterance != 39")
    relabelled_table = table.assign(fold=table.fold.mask(table.seed.isna(), 0))
    assert_frame_equal(significance(relabelled_table), significance(table))


def test_missing_fold_marks_seedless_arm_in_table_without_seeds():
    design = SimulationDesign("cross-validated", seed_count=1, has_untrained_baseline=True, has_trial_keys=True)
    table = simulate_example(design)
    without_seeds = table.assign(fold=table.fold.mask(table.seed.isna())).drop(columns="seed")
    assert_frame_equal(significance(without_seeds), significance(table))


def test_overlapping_redrawn_test_sets_are_accepted():
    table = build_count_table(baseline=[3] * 8, new=np.ones((2, 8)))
    # Seed 0 lacks utterance u0, and seed 1 lacks u1.
    is_omitted = (table.arm == "new") & (table.utterance == "u" + table.seed.astype(str))
    table["seed"] = table.seed.mask(table.arm == "baseline")
    assert significance(table[~is_omitted]).prompts[0] == 8


@pytest.mark.parametrize("seeds", [[1], [0, 1, 2]])
def test_utterance_missing_from_fixed_test_set_is_rejected(seeds):
    table = simulate_example("zero-shot baseline, shared run effect", speaker_count=1)
    is_skipped = (table.arm == "arm1") & table.seed.isin(seeds) & (table.utterance == 7)
    with pytest.raises(AnalysisError, match=r"are unpaired:\n.*arm='baseline'.*utterance=7"):
        significance(table[~is_skipped])


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (TABLE[:-1], "are unpaired:\n.*arm='baseline', seed=0, utterance='u1'"),
        (TABLE.assign(words=[5, 5, 5, 6]), "different word counts"),
        (TABLE.assign(reference=["a", "b", "A.", "c"]), "different references"),
        (TABLE.assign(prompt=["a", "b", "a", "c"]), "different prompts"),
        (TABLE.assign(seed=[0, 0, 1, 1], words=[5, 5, 5, 6]), "different word counts"),
    ],
)
def test_mismatched_paired_runs_are_rejected(table, message):
    with pytest.raises(AnalysisError, match=message):
        significance(table)
