from collections import Counter
from typing import NamedTuple

from dyssweep.config.models import Recipe
from dyssweep.training.sampler import RandomGenerators, iter_batches
from dyssweep.training.spec import TrainingSpec


class FakeRecording(NamedTuple):
    digest: int
    seconds: float


def sample_batches(augment):
    """Return 15 batches of 4 `(recording, variant)` pairs, from 6 recordings."""
    recordings = [FakeRecording(index, index % 4) for index in range(6)]
    recipe = Recipe(train={"steps": 15, "batch_size": 4}, augment=augment)
    return list(iter_batches(recordings, TrainingSpec(recipe, 0), RandomGenerators.create("ann", 0, 0, 0)))


def drop_variants(batches):
    return [[recording for recording, _ in batch] for batch in batches]


def test_augmentation_keeps_the_batch_order_and_uses_each_variant_equally():
    augmented_batches = sample_batches(["tempo"])  # five variants of each recording
    assert [len(batch) for batch in augmented_batches] == [4] * 15
    assert drop_variants(augmented_batches) == drop_variants(sample_batches([]))
    use_counts = Counter(example for batch in augmented_batches for example in batch)
    assert list(use_counts.values()) == [2] * 30


def test_adapter_seed_depends_on_speaker_seed_fold_and_reroll():
    runs = [("ann", 0, 0, 0), ("bob", 0, 0, 0), ("ann", 1, 0, 0), ("ann", 0, 1, 0), ("ann", 0, 0, 1)]
    assert len({RandomGenerators.create(*run).adapter_seed for run in runs}) == 5
