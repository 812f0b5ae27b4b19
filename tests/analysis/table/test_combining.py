"""Comparing sweeps whose test sets, folds or prompts differ."""

import pandas as pd
import pytest

import dyssweep

WORD_COUNT = 10


def build_sweep_table(error_offset, utterances=range(40), fold_count=4, seeds=(0, 1, 2), speaker="ann", prefix="p"):
    runs = [("zero-shot", None, 3), *(("baseline", seed, error_offset) for seed in seeds)]
    rows = [
        (speaker, arm, seed, index % fold_count, f"u{index}", f"{prefix}{index}", index // 10 + offset, WORD_COUNT)
        for arm, seed, offset in runs
        for index in utterances
    ]
    return pd.DataFrame(rows, columns=["speaker", "arm", "seed", "fold", "utterance", "prompt", "errors", "words"])


@pytest.mark.parametrize(
    ("differences", "prompt_count", "expected_wer"),
    [
        ({"fold_count": 5}, 40, 0.15),
        ({"prefix": "q"}, 40, 0.15),
        ({"utterances": range(30)}, 30, 0.1),
        ({"utterances": range(20), "seeds": (5, 6, 7)}, 20, 0.05),
        ({"utterances": range(10, 60), "fold_count": 3}, 30, 0.2),
    ],
)
def test_sweeps_are_compared_on_their_common_utterances(differences, prompt_count, expected_wer):
    result = dyssweep.significance({"old": build_sweep_table(2), "new": build_sweep_table(0, **differences)})
    row = result.set_index("arm").loc["new"]
    assert (row.wer, row.baseline_wer) == pytest.approx((expected_wer, expected_wer + 0.2))
    assert (row.prompts, row.verdict) == (prompt_count, "better")


def test_speaker_in_one_sweep_keeps_all_utterances():
    old = pd.concat([build_sweep_table(2), build_sweep_table(2, speaker="bob")])
    result = dyssweep.significance({"old": old, "new": build_sweep_table(0, range(30))})
    assert dict(result[result.arm == "zero-shot (old)"].set_index("speaker").prompts) == {"ann": 30, "bob": 40}


def test_sweeps_without_common_utterances_get_no_verdict():
    result = dyssweep.significance({"old": build_sweep_table(2), "new": build_sweep_table(0, range(40, 80), seeds=[5])})
    assert result.set_index("arm").loc["new", "verdict"] == "too little data"
