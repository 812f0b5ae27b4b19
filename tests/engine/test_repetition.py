"""Detecting and removing decoder loops."""

import numpy as np
import pytest

from dyssweep.engine.whisper.beam_search import BeamSearch
from dyssweep.engine.whisper.repetition import detect_loops, remove_loop

END_TOKEN = 0


def decode_greedily(tokens, token_limit=400):
    """Run a search on a model that writes `tokens`, whatever its input."""
    search, remaining = BeamSearch([token_limit], 1, END_TOKEN), iter([*tokens, END_TOKEN])
    while search.is_active.any():
        search.advance(np.array([[-0.1, -3]], np.float32), np.array([[next(remaining), 999]]))
    return search.get_results()[0]


@pytest.mark.parametrize(("period", "copy_count"), [(1, 16), (3, 16), (4, 12), (7, 7), (8, 6), (30, 6)])
def test_decoding_stops_at_the_copy_that_makes_a_loop(period, copy_count):
    start, unit = [101, 102], list(range(1, period + 1))
    decoded = decode_greedily(start + unit * 100)
    assert (decoded.tokens, decoded.looped) == (start + unit * copy_count, True)

    real_repetition = start + unit * (copy_count - 1) + [103]
    assert decode_greedily(real_repetition)[:2] == (real_repetition, False)


def test_each_sequence_of_a_batch_is_checked_separately():
    sequences = np.array([[[5] * 16, [4] + [5] * 15], [[5] * 15 + [4], [7] * 16]])
    assert detect_loops(sequences).tolist() == [[True, False], [False, True]]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Fetch my coat, my coat, my coat, my coat, my co", "Fetch my coat,"),
        ("No, no, no, no, no, no", "No,"),
        ("Stop, stop, stop. Now go on go on go on go on go", "Stop, stop, stop. Now go on"),
        ("The king, ring, ring, ring, ring, r", "The king, ring,"),
        ("Sit, and sit, and sit, and sit, or sit, and sit and sit, and sit. And sit, and sit, and so", "Sit, and"),
        ("Open it, do it now, do it now, do it now, do it now, do it now, do it, do it now, do", "Open it, do it now,"),
        ("T-t-t-t-t-t-t-t-", "T-"),
        ("Hmmmmmmmmmmmmm", "Hm"),
        ("请开门开门开门开门开门\ufffd", "请开门"),
        ("It costs 1000", "It costs 1000"),
        ("A long text that is cut off off", "A long text that is cut off off"),
        ("", ""),
    ],
)
def test_a_loop_is_reduced_to_its_first_copy(text, expected):
    assert remove_loop(text) == expected
