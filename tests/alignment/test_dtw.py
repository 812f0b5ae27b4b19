"""`dtw` against librosa, and `drop_dtw` against an exhaustive search."""

import itertools
import tracemalloc
from functools import cache, partial

import librosa
import numpy as np
import pytest
from scipy.spatial.distance import cdist

from dyssweep import drop_dtw, dtw
from dyssweep.errors import ConfigError

METRICS = ["euclidean", "sqeuclidean", "cosine"]


def assert_dtw_equals_librosa(x, y, metric):
    accumulated_costs, reversed_path = librosa.sequence.dtw(C=cdist(x, y, metric))
    result = dtw(x, y, metric=metric)
    assert result.cost == pytest.approx(accumulated_costs[-1, -1], rel=1e-11, abs=1e-12)
    np.testing.assert_array_equal(result.path, reversed_path[::-1])


def sum_drop_costs(matched_indices, drop_costs, opening_cost):
    """Return the cost of dropping every frame of one sequence except `matched_indices`."""
    dropped_indices = set(range(len(drop_costs))) - set(matched_indices)
    span_count = sum(index - 1 not in dropped_indices for index in dropped_indices)
    return sum(drop_costs[index] for index in dropped_indices) + opening_cost * span_count


def list_index_subsets(size):
    return [subset for count in range(size + 1) for subset in itertools.combinations(range(size), count)]


def compute_exhaustive_drop_dtw_cost(costs, row_drop_costs, column_drop_costs, opening_cost):
    """Return the minimum, over all subsets of rows and columns, of their DTW cost plus the cost of the drops."""

    @cache
    def compute_dtw_cost(rows, columns):
        if not rows and not columns:
            return 0
        if not rows or not columns:
            return np.inf
        predecessors = [(rows[:-1], columns[:-1]), (rows[:-1], columns), (rows, columns[:-1])]
        return costs[rows[-1], columns[-1]] + min(compute_dtw_cost(*predecessor) for predecessor in predecessors)

    return min(
        compute_dtw_cost(rows, columns)
        + sum_drop_costs(rows, row_drop_costs, opening_cost)
        + sum_drop_costs(columns, column_drop_costs, opening_cost)
        for rows in list_index_subsets(len(row_drop_costs))
        for columns in list_index_subsets(len(column_drop_costs))
    )


def draw_drop_costs(rng, frame_count):
    """Return random drop costs, some negative, of which none, some or all are infinite."""
    is_infinite = rng.random(frame_count) < rng.choice([0, 0.3, 1])
    return np.where(is_infinite, np.inf, rng.uniform(-0.2, 1.2, frame_count))


@pytest.mark.parametrize("metric", METRICS)
def test_dtw_equals_librosa_on_random_walks(metric):
    rng = np.random.default_rng(0)
    shapes = [(1, 1, 2), (1, 9, 3), (9, 1, 3), (700, 450, 13), (150, 900, 768)]
    shapes += rng.integers(2, 60, (40, 3)).tolist()
    for row_count, column_count, dimension_count in shapes:
        x = rng.normal(size=(row_count, dimension_count)).cumsum(axis=0).astype(np.float32)
        y = rng.normal(size=(column_count, dimension_count)).cumsum(axis=0).astype(np.float32)
        assert_dtw_equals_librosa(x, y, metric)


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean"])
def test_dtw_breaks_ties_as_librosa_does(metric):
    rng = np.random.default_rng(1)
    for _ in range(200):
        dimension_count = rng.integers(1, 4)
        x = rng.integers(0, 3, (rng.integers(1, 30), dimension_count))
        y = rng.integers(0, 3, (rng.integers(1, 30), dimension_count))
        assert_dtw_equals_librosa(x, y, metric)


def test_dtw_is_exact_for_large_offsets_and_repeated_frames():
    rng = np.random.default_rng(2)
    x = np.repeat(rng.normal(size=(30, 20)), rng.integers(1, 5, 30), axis=0)
    assert_dtw_equals_librosa(x + 1e8, rng.normal(size=(40, 20)) + 1e8, "euclidean")
    assert_dtw_equals_librosa(x, np.repeat(x, 2, axis=0), "euclidean")
    assert dtw(x, x, metric="cosine").cost == 0


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
def test_dtw_resolves_differences_below_float32_precision(metric, scale):
    rng = np.random.default_rng(6)
    prototypes = rng.normal(size=(4, 200)) + 3
    noise_std = 1e-7 if metric == "euclidean" else 1e-4

    def draw_sequence(frame_count):
        frames = prototypes[rng.integers(len(prototypes), size=frame_count)]
        return scale * (frames + noise_std * rng.normal(size=frames.shape))

    assert_dtw_equals_librosa(draw_sequence(150), draw_sequence(220), metric)


def test_dtw_accepts_lists_of_numbers():
    result = dtw([0, 1, 2], [0, 1, 1, 3])
    assert result.path.tolist() == [[0, 0], [1, 1], [1, 2], [2, 3]]
    assert result.cost == 1


def test_drop_dtw_drops_an_outlier():
    result = drop_dtw([0, 1, 2], [0, 9, 1, 2], sample_price=0.5)
    assert result.dropped_sample.tolist() == [1]
    assert result.dropped_reference.tolist() == []
    assert result.cost == 0.5


def test_drop_dtw_cost_is_optimal_and_consistent_with_its_path():
    rng = np.random.default_rng(3)
    for _ in range(300):
        x = rng.normal(size=(rng.integers(1, 6), 2))
        y = rng.normal(size=(rng.integers(1, 6), 2))
        row_drop_costs = draw_drop_costs(rng, len(x))
        column_drop_costs = draw_drop_costs(rng, len(y))
        opening_cost = rng.choice([0, rng.random()])
        costs = cdist(x, y)

        result = drop_dtw(
            x, y, reference_price=row_drop_costs, sample_price=column_drop_costs, opening_price=opening_cost
        )
        optimal_cost = compute_exhaustive_drop_dtw_cost(costs, row_drop_costs, column_drop_costs, opening_cost)
        assert result.cost == pytest.approx(optimal_cost)

        rows, columns = result.path.T
        path_cost = costs[rows, columns].sum()
        path_cost += sum_drop_costs(rows, row_drop_costs, opening_cost)
        path_cost += sum_drop_costs(columns, column_drop_costs, opening_cost)
        assert result.cost == pytest.approx(path_cost)
        assert (np.diff(result.path, axis=0) >= 0).all()


def test_drop_dtw_finds_drops_that_cross_block_boundaries():
    x = np.random.default_rng(4).normal(size=(600, 5))
    y = np.insert(x, 300, np.full((40, 5), 50), axis=0)
    y = np.delete(y, range(150, 200), axis=0)
    result = drop_dtw(x, y, sample_price=0.01, reference_price=0.02, opening_price=0.1)
    assert result.dropped_reference.tolist() == list(range(150, 200))
    assert result.dropped_sample.tolist() == list(range(250, 290))
    assert result.cost == pytest.approx(40 * 0.01 + 50 * 0.02 + 2 * 0.1)
    assert drop_dtw(x, y, sample_price=np.inf).cost == pytest.approx(dtw(x, y).cost)


@pytest.mark.parametrize("solve", [dtw, partial(drop_dtw, sample_price=1)], ids=["dtw", "drop_dtw"])
def test_peak_memory_is_one_byte_per_cell(solve):
    x = np.random.default_rng(5).normal(size=(3000, 13))
    solve(x[:5], x[:5])  # compiles the kernels
    tracemalloc.start()
    solve(x, x[::-1])
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert 9e6 < peak_bytes < 12e6


@pytest.mark.parametrize(
    ("x", "y", "options", "message"),
    [
        ([], [1], {}, "reference is empty"),
        ([1], [[1, 2], [3]], {}, "sample is not an array"),
        (["1"], [1], {}, "not an array of real numbers"),
        ([1j], [1], {}, "not an array of real numbers"),
        ([1, np.nan], [1], {}, "Frame 1 of the reference"),
        ([1], [1e200], {}, "Frame 0 of the sample"),
        (np.ones((2, 2, 2)), [1], {}, "has the shape"),
        (np.ones((5, 2)), np.ones((5, 3)), {}, "have 2 dimensions, and the sample's have 3"),
        ([[1, 1], [0, 0]], [[1, 1]], {"metric": "cosine"}, "Frame 1 of the reference is 0"),
        ([1], [2], {"metric": "cosine"}, "two or more dimensions"),
        ([1], [2], {"metric": "cosin"}, "Did you mean 'cosine'"),
        (np.ones(30_000), np.ones(30_000), {}, "over the limit"),
        ([1], [1, 2], {"sample_price": [1, 2, 3]}, "one for each of the 2 frames"),
        ([1], [1, 2], {"sample_price": np.nan}, "sample_price has the value nan"),
        ([1], [1, 2], {"opening_price": -np.inf}, "opening_price has the value -inf"),
    ],
)
def test_invalid_arguments_are_rejected(x, y, options, message):
    with pytest.raises(ConfigError, match=message):
        drop_dtw(x, y, **({"sample_price": 1} | options))
