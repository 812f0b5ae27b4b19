"""Assigning speakers to the test, trusted and weakly labelled sets of each seed and fold."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice, repeat

import numpy as np

from dyssweep.common.formatting import format_count
from dyssweep.errors import ConfigError, CorpusError, format_parameter
from dyssweep.severity.config import CONTROL, HIGH, LOW


@dataclass(frozen=True)
class SpeakerSplit:
    """The disjoint sets of speakers for one seed and fold. All methods and ratios share it.

    Attributes:
        seed: The seed that assigned the folds and selected the trusted speakers.
        fold: The index of the fold that is tested.
        test: The test speakers.
        trusted: The number of recordings used from each trusted speaker.
        weak_by_ratio: For each ratio, the number of recordings used from each weakly labelled speaker. A larger ratio
            includes all the recordings of a smaller one.
    """

    seed: int
    fold: int
    test: tuple[str, ...]
    trusted: dict[str, int]
    weak_by_ratio: dict[int, dict[str, int]]


def create_splits(
    recording_counts: Mapping[str, int],
    classes: Mapping[str, str],
    *,
    trusted_count: int,
    ratios: Sequence[int],
    seed_count: int,
    fold_count: int,
) -> list[SpeakerSplit]:
    """Return stratified k-fold splits. Each seed tests every rated speaker once, and no unrated speaker.

    Args:
        recording_counts: The number of recordings of each speaker, rated or not.
        classes: Each rated speaker's class. Control speakers are in no set.
        trusted_count: The number of trusted speakers in each split, half from each class.
        ratios: Numbers of weakly labelled recordings per trusted recording.
        seed_count: The number of repetitions of the cross-validation.
        fold_count: The number of folds.

    Raises:
        ConfigError: If `trusted_count` is odd.
        CorpusError: If there are too few speakers or recordings.
    """
    _validate_speaker_counts(Counter(classes.values()), trusted_count, fold_count)
    speakers = [speaker for speaker in sorted(recording_counts) if classes.get(speaker) != CONTROL]
    low_speakers = [speaker for speaker in speakers if classes.get(speaker) == LOW]
    high_speakers = [speaker for speaker in speakers if classes.get(speaker) == HIGH]
    splits = []
    for seed in range(seed_count):
        rng = np.random.default_rng(seed)
        rated_speakers = _shuffle_speakers(low_speakers, rng) + _shuffle_speakers(high_speakers, rng)
        for fold in range(fold_count):
            test_speakers = set(rated_speakers[fold::fold_count])
            trusted_speakers = []
            for class_speakers in (low_speakers, high_speakers):
                candidates = [speaker for speaker in class_speakers if speaker not in test_speakers]
                trusted_speakers += _shuffle_speakers(candidates, rng)[: trusted_count // 2]
            assigned_speakers = {*test_speakers, *trusted_speakers}
            weak_speakers = _shuffle_speakers([name for name in speakers if name not in assigned_speakers], rng)
            trusted, weak_by_ratio = _allocate_recordings(recording_counts, trusted_speakers, weak_speakers, ratios)
            splits.append(SpeakerSplit(seed, fold, tuple(sorted(test_speakers)), trusted, weak_by_ratio))
    return splits


def _shuffle_speakers(speakers: Sequence[str], rng: np.random.Generator) -> list[str]:
    return rng.permutation(speakers).tolist()


def _allocate_recordings(
    recording_counts: Mapping[str, int],
    trusted_speakers: Sequence[str],
    weak_speakers: Sequence[str],
    ratios: Sequence[int],
) -> tuple[dict[str, int], dict[int, dict[str, int]]]:
    """Return the `trusted` and `weak_by_ratio` fields of a split."""
    # If weak recordings are scarce, fewer trusted recordings are used, so that every ratio is exact.
    max_trusted_total = sum(recording_counts[speaker] for speaker in weak_speakers) // max(ratios)
    if max_trusted_total < len(trusted_speakers):
        raise CorpusError(
            f"Without the test and trusted speakers, too few recordings remain for a ratio of 1:{max(ratios)}. "
            f"Add speakers, raise {format_parameter('folds')}, or lower {format_parameter('trusted')} or "
            f"{format_parameter('ratios')}."
        )
    trusted_total = min(max_trusted_total, sum(recording_counts[speaker] for speaker in trusted_speakers))
    trusted = _allocate_round_robin(recording_counts, trusted_speakers, trusted_total, block_size=1)
    # A weak speaker contributes as many texts as a trusted one, so that the rules compare the same texts.
    block_size = max(trusted.values())
    weak_by_ratio = {
        ratio: _allocate_round_robin(recording_counts, weak_speakers, ratio * trusted_total, block_size)
        for ratio in ratios
    }
    return trusted, weak_by_ratio


def _allocate_round_robin(
    recording_counts: Mapping[str, int], speakers: Sequence[str], total: int, block_size: int
) -> dict[str, int]:
    """Draw `total` recordings from `speakers` in turn, `block_size` at a time, and return each speaker's count."""

    def iter_recording_speakers() -> Iterator[str]:
        for start in range(0, max(recording_counts.values()), block_size):
            for speaker in speakers:
                yield from repeat(speaker, min(block_size, recording_counts[speaker] - start))

    allocated_counts = Counter(islice(iter_recording_speakers(), total))
    return dict(sorted(allocated_counts.items()))


def _validate_speaker_counts(class_counts: Counter[str], trusted_count: int, fold_count: int) -> None:
    if trusted_count % 2:
        raise ConfigError(
            f"{format_parameter('trusted')} is divided equally between the two classes, so it must be even, "
            f"but it is {trusted_count}."
        )
    trusted_per_class = trusted_count // 2
    smaller_class_count = min(class_counts[LOW], class_counts[HIGH])
    min_untested_count = smaller_class_count - math.ceil(smaller_class_count / fold_count)
    if min_untested_count < trusted_per_class or class_counts[LOW] + class_counts[HIGH] < fold_count:
        raise CorpusError(
            f"{format_count(class_counts[LOW], 'speaker')} rated low and {class_counts[HIGH]} rated high are too few "
            f"for {fold_count} folds with {trusted_per_class} trusted in each class. Rate more speakers, or change "
            f"{format_parameter('trusted')} or {format_parameter('folds')}."
        )
