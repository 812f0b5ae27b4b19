"""A trial's random generators, and the recordings and augmentations that it samples for each training step."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Self, get_args

import numpy as np

from dyssweep.augment.variants import AugmentationChain, list_variants, sample_chain
from dyssweep.common.hashing import hash_json
from dyssweep.corpus.recordings import Recording
from dyssweep.engine.sampler import iter_shuffled, iter_stratified_batches
from dyssweep.training.spec import Purpose, TrainingSpec

_MAX_DEFAULT_EXTRA_SHARE = 0.5


@dataclass(frozen=True)
class RandomGenerators:
    """One trial's sources of randomness.

    They are independent of one another and do not depend on the arm, so arms differ only in their recipes. The order
    of the fields determines their seeds.

    Attributes:
        adapter_seed: Seeds the adapter's initialisation and dropout.
        batch_order: Shuffles the speaker's recordings into batches.
        variant_order: Shuffles each recording's augmented variants.
        augmentation: Samples the parameters of random augmentations.
        extra_audio: Chooses the examples that extra audio replaces, and their replacements.
    """

    adapter_seed: int
    batch_order: np.random.Generator
    variant_order: np.random.Generator
    augmentation: np.random.Generator
    extra_audio: np.random.Generator

    @classmethod
    def create(cls, speaker: str, seed: int, fold: int, reroll: int, purpose: Purpose = "test") -> Self:
        """Seed the generators from a trial's coordinates.

        Args:
            speaker: The speaker's name.
            seed: The seed from the sweep file.
            fold: The index of the test fold.
            reroll: The recipe's `train.reroll`, which gives an arm independent random draws.
            purpose: Search trials are seeded differently from test trials. Otherwise the favourable random draws that
                selected a candidate would recur when it is tested, and bias its result.
        """
        entropy = [int(hash_json([speaker, seed, fold]), 16), reroll, get_args(Purpose).index(purpose)]
        adapter_generator, *generators = np.random.default_rng(entropy).spawn(5)
        return cls(int(adapter_generator.integers(2**63)), *generators)


def iter_batches(
    recordings: Sequence[Recording], training: TrainingSpec, generators: RandomGenerators
) -> Iterator[list[tuple[Recording, AugmentationChain]]]:
    """Yield each step's batch, as pairs of a recording and the augmentations to apply to it.

    Every arm gets the same recordings in the same order, except where extra audio replaces one. Each recording cycles
    through its augmented variants in a shuffled order.

    Args:
        recordings: The speaker's training recordings.
        training: The recipe and the extra audio.
        generators: The trial's random generators, which this advances.
    """
    recipe, extra_recordings = training.recipe, training.extra_recordings
    extra_share = _get_extra_share(training, len(recordings))
    batches = iter_stratified_batches(recordings, recipe.train.batch_size, generators.batch_order)
    replacements = iter_shuffled(extra_recordings, generators.extra_audio)
    variants = list_variants(recipe.augment)
    variants_by_digest = {
        recording.digest: iter_shuffled(variants, generators.variant_order)
        for recording in (*recordings, *extra_recordings)
    }
    for batch in islice(batches, recipe.train.steps):
        examples = []
        for recording in batch:
            if extra_recordings and generators.extra_audio.random() < extra_share:
                recording = next(replacements)
            variant = next(variants_by_digest[recording.digest])
            examples.append((recording, sample_chain(variant, generators.augmentation)))
        yield examples


def _get_extra_share(training: TrainingSpec, recording_count: int) -> float:
    """Return the probability that extra audio replaces an example. By default it is proportional to its amount."""
    settings = training.recipe.extra_audio
    if not settings:
        return 0
    if settings.share is not None:
        return settings.share
    extra_count = len(training.extra_recordings)
    return min(_MAX_DEFAULT_EXTRA_SHARE, extra_count / (extra_count + recording_count))
