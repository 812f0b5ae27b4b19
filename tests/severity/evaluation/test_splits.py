"""The assignment of speakers to test, trusted and weakly labelled sets."""

from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.severity_data import create_classes

from dyssweep.errors import CorpusError
from dyssweep.severity.evaluation.splits import create_splits


@given(st.integers(3, 9), st.integers(4, 9), st.lists(st.integers(25, 60), min_size=21, max_size=21))
def test_speaker_sets_are_disjoint_and_ratios_are_exact(low_count, high_count, counts):
    rated_classes = create_classes(low_count, high_count)
    classes = rated_classes | {"control": "control"}
    recording_counts = dict(zip([*classes, "unrated-1", "unrated-2"], counts, strict=False))
    splits = create_splits(recording_counts, classes, trusted_count=4, ratios=[1, 3, 6], seed_count=2, fold_count=3)

    test_counts = Counter(speaker for split in splits for speaker in split.test)
    assert test_counts == dict.fromkeys(rated_classes, 2)
    for split in splits:
        weak = {ratio: Counter(weak_counts) for ratio, weak_counts in split.weak_by_ratio.items()}
        speakers = [*split.test, *split.trusted, *weak[6]]
        assert len(speakers) == len(set(speakers))
        assert "control" not in speakers
        assert Counter(classes[speaker] for speaker in split.trusted) == {"low": 2, "high": 2}
        trusted_total = sum(split.trusted.values())
        assert [weak_counts.total() / trusted_total for weak_counts in weak.values()] == [1, 3, 6]
        assert weak[1] <= weak[3] <= weak[6] <= Counter(recording_counts)


@pytest.mark.parametrize(("low_count", "high_count"), [(3, 5), (8, 7)], ids=["TORGO", "UA-Speech"])
def test_default_design_fits_public_corpora(low_count, high_count):
    classes = create_classes(low_count, high_count)
    recording_counts = dict.fromkeys(classes, 100)
    splits = create_splits(recording_counts, classes, trusted_count=4, ratios=[1, 3, 6], seed_count=5, fold_count=3)
    assert all(min(split.trusted.values()) >= 4 for split in splits)


@pytest.mark.parametrize(
    ("low_count", "high_count", "message"), [(2, 9, "too few for 3 folds"), (3, 3, "too few recordings remain")]
)
def test_too_few_speakers_are_rejected(low_count, high_count, message):
    classes = create_classes(low_count, high_count)
    with pytest.raises(CorpusError, match=message):
        create_splits(dict.fromkeys(classes, 9), classes, trusted_count=4, ratios=[1], seed_count=1, fold_count=3)
