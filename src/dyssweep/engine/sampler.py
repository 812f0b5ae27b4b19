"""The order in which clips are trained on."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Protocol, TypeVar

import numpy as np

_MAX_STRATUM_SIZE = 16


class _HasDuration(Protocol):
    @property
    def seconds(self) -> float: ...


_Item = TypeVar("_Item")
_Clip = TypeVar("_Clip", bound=_HasDuration)


def iter_shuffled(items: Sequence[_Item], rng: np.random.Generator) -> Iterator[_Item]:
    """Yield one random permutation of `items` after another."""
    while True:
        yield from (items[index] for index in rng.permutation(len(items)))


def iter_stratified_batches(clips: Sequence[_Clip], batch_size: int, rng: np.random.Generator) -> Iterator[list[_Clip]]:
    """Yield batches of similar total duration, so that a step's shapes vary little.

    Each run of up to an epoch of shuffled clips is sorted by duration into `batch_size` strata, and each batch takes
    one clip from every stratum. Clips are therefore used as evenly as in plain epochs.
    """
    shuffled = iter_shuffled(clips, rng)
    stratum_size = min(max(len(clips) // batch_size, 1), _MAX_STRATUM_SIZE)
    while True:
        ordered = sorted(islice(shuffled, stratum_size * batch_size), key=lambda clip: clip.seconds)
        strata = rng.permuted(np.arange(len(ordered)).reshape(batch_size, stratum_size), axis=1)
        yield from ([ordered[index] for index in indices] for indices in strata.T)
