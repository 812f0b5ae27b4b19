import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from dyssweep.engine.features import split_at_pauses

WINDOW = 30 * 16000


@given(st.one_of(st.integers(1, 4 * WINDOW), st.integers(WINDOW - 2, WINDOW + 400)), st.sampled_from([0, 0.1]))
def test_chunks_fit_window_and_concatenate_to_input(length, level):
    samples = np.random.default_rng(length).normal(0, level, length).astype(np.float32)
    pieces = split_at_pauses(samples, WINDOW)
    np.testing.assert_array_equal(np.concatenate(pieces), samples)
    assert (len(pieces) == 1) == (length <= WINDOW)
    assert all(min(length, 3 * 16000) <= len(piece) <= WINDOW for piece in pieces)


def test_split_point_prefers_long_pause_to_stop_closure():
    samples = np.random.default_rng(0).normal(0, 0.1, 70 * 16000).astype(np.float32)
    for start, seconds in ((20, 0.5), (28, 0.05), (44, 0.5)):
        samples[start * 16000 : int((start + seconds) * 16000)] *= 0.01
    first, second, _ = np.cumsum([len(piece) / 16000 for piece in split_at_pauses(samples, WINDOW)])
    assert 20.1 < first < 20.4
    assert 44.1 < second < 44.4
