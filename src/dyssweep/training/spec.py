"""`TrialSpec`: every input that determines one trial's result, and the content hashes that identify it."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Literal

from dyssweep.analysis.scoring import SCORING_VERSION
from dyssweep.augment.external import AudioPaths
from dyssweep.common.hashing import hash_json
from dyssweep.config.models import Recipe
from dyssweep.corpus.recordings import Recording
from dyssweep.corpus.splits import Split
from dyssweep.engine.decode_options import DecodeOptions
from dyssweep.hub import Checkpoint
from dyssweep.storage.records import TrialRecord

TRAINING_VERSION = 8
"""Increment it when a code change alters adapters, so that stored ones are not reused."""

DECODING_VERSION = 1
"""Increment it when a code change alters transcripts. Stored adapters are then decoded again."""

ADAPTER_KEY_LENGTH = 16
_KEY_SUFFIX_LENGTH = 8
"""A suffix distinguishes only the few trials that share the rest of the key."""

Purpose = Literal["test", "search", "start"]
"""Whether a trial is scored on the test set, scores a study's candidate, or trains a warm start for other trials.

The values are part of trial keys, and their order is part of the random seeds.
"""


@dataclass(frozen=True)
class TrainingSpec:
    """How one trial's adapter is trained.

    Attributes:
        recipe: The arm's settings.
        seed: The seed from the sweep file.
        extra_recordings: The extra audio that this speaker and fold may train on.
        extra_digest: The content hash of `extra_recordings`.
        file_digests: The content hash of each set of noises or impulse responses, by the hash of its paths.
        cohort: The other speakers' recordings, on which the warm start trains.
        purpose: What the adapter is trained for.
    """

    recipe: Recipe
    seed: int
    extra_recordings: tuple[Recording, ...] = ()
    extra_digest: str = ""
    file_digests: Mapping[str, str] = field(default_factory=dict, hash=False)
    cohort: Split | None = None
    purpose: Purpose = "test"


@dataclass(frozen=True)
class ScoringSpec:
    """How one trial's recordings are decoded and scored. Trials share an instance, so that it is hashed once.

    Attributes:
        decoding: The decoding options.
        normalizer: The sweep file's `scoring.normalizer`.
    """

    decoding: DecodeOptions = field(default_factory=DecodeOptions)
    normalizer: str = "words"

    @cached_property
    def decoding_digest(self) -> str:
        return hash_json([DECODING_VERSION, asdict(self.decoding)])

    @cached_property
    def digest(self) -> str:
        return hash_json([self.decoding_digest, SCORING_VERSION, self.normalizer])


@dataclass(frozen=True)
class TrialSpec:
    """The inputs of one trial.

    The arm's name is not one of them, so renaming an arm reruns nothing, and arms with equal recipes share a result.
    `key` begins with `decoder_key`, which begins with `adapter_key`, so a key shows which work two trials share.

    Attributes:
        split: The speaker's training, test and development recordings in one fold.
        checkpoint: The base model.
        language: The language code of the transcripts.
        scoring: The decoding and normalisation settings.
        training: How to train the adapter, or None to score the base model zero-shot.
    """

    split: Split
    checkpoint: Checkpoint
    language: str
    scoring: ScoringSpec
    training: TrainingSpec | None

    @cached_property
    def adapter_key(self) -> str:
        """The hash of the inputs that determine the adapter, or that identify the base model if there is none."""
        return hash_json([self._training_data_identity, self._recipe_identity])[:ADAPTER_KEY_LENGTH]

    @cached_property
    def decoder_key(self) -> str:
        """The hash of the inputs that determine the transcript of any recording."""
        return self.adapter_key + self.scoring.decoding_digest[:_KEY_SUFFIX_LENGTH]

    @cached_property
    def key(self) -> str:
        """The hash of all inputs, under which the result is stored. A warm start is neither decoded nor scored."""
        if self.purpose == "start":
            return self.adapter_key
        return self.decoder_key + hash_json([self.split.digests["test"], self.scoring.digest])[:_KEY_SUFFIX_LENGTH]

    @cached_property
    def data_key(self) -> str:
        """The hash of all inputs except the recipe."""
        return hash_json([self._training_data_identity, self.split.digests["test"], self.scoring.digest])

    @property
    def method_identity(self) -> list[object]:
        """The inputs other than the recordings and the seed, as JSON values. Files appear as content hashes."""
        return [self.checkpoint.revision, self.language, self.scoring.digest, self._recipe_identity]

    @property
    def _training_data_identity(self) -> list[object]:
        split, training = self.split, self.training
        identity: list[object] = [self.checkpoint.revision, self.language, split.speaker, split.fold]
        if training:
            cohort_digest = training.cohort.digests["train"] if training.cohort else ""
            identity += [split.digests["train"], training.extra_digest, cohort_digest, training.seed, training.purpose]
        return identity

    @property
    def _recipe_identity(self) -> list[object]:
        training = self.training
        if not training:
            return []
        recipe = _remap_paths(training.recipe, lambda paths: training.file_digests[hash_json(paths)])
        settings = recipe.model_dump(mode="json", exclude={"model", "decode", "extra_audio", "warm_start"})
        extra_share = [recipe.extra_audio.share] if recipe.extra_audio and training.extra_recordings else []
        warm_start_identity = self.warm_start._recipe_identity if self.warm_start else []
        return [TRAINING_VERSION, settings, extra_share, warm_start_identity]

    @cached_property
    def warm_start(self) -> "TrialSpec | None":
        """The trial whose adapter initialises this one. Trials with equal cohorts and adapter settings share it."""
        training = self.training
        if not (training and training.recipe.warm_start and training.cohort):
            return None
        recipe = training.recipe
        adapter = recipe.adapter.model_copy(update={"strength": 1.0})  # only the final adapter is scaled
        cohort_recipe = Recipe(model=recipe.model, adapter=adapter, train=training.recipe.warm_start.train)
        cohort_training = TrainingSpec(cohort_recipe, seed=0, purpose="start")
        return TrialSpec(training.cohort, self.checkpoint, self.language, ScoringSpec(), cohort_training)

    @property
    def purpose(self) -> Purpose:
        return self.training.purpose if self.training else "test"

    @property
    def recipe(self) -> Recipe | None:
        return self.training.recipe if self.training else None

    @property
    def scored_recordings(self) -> tuple[Recording, ...]:
        return *self.split.test, *self.split.development

    @property
    def speaker_recordings(self) -> tuple[Recording, ...]:
        """The recordings of `split` that the trial reads."""
        training_recordings = self.split.train if self.training else ()
        return *self.scored_recordings, *training_recordings

    @property
    def extra_recordings(self) -> tuple[Recording, ...]:
        return self.training.extra_recordings if self.training else ()

    @property
    def pack_key(self) -> Hashable:
        """The settings that one speaker's trials on one model must share to train in one pack."""
        if not self.recipe:
            return self.scoring.digest
        train = self.recipe.train
        return self.scoring.digest, self.recipe.adapter, train.steps, train.batch_size, train.precision, train.window

    def to_record(self, arm: str) -> TrialRecord:
        """Return the manifest's entry for this trial, as a trial of `arm`."""
        seed = self.training.seed if self.training else None
        return TrialRecord(speaker=self.split.speaker, arm=arm, seed=seed, fold=self.split.fold, key=self.key)

    def with_recipe(self, recipe: Recipe | None) -> "TrialSpec":
        """Return the trial that has the same `data_key` and `recipe`. A zero-shot trial is returned unchanged."""
        if not (self.training and recipe):
            return self
        return replace(self, training=replace(self.training, recipe=recipe))

    def without_cohort_recordings(self) -> "TrialSpec":
        """Return a trial with the same key and without the cohort's recordings, which only its warm start reads."""
        if not (self.training and self.training.cohort):
            return self
        cohort = self.training.cohort.without_training_recordings()
        return replace(self, training=replace(self.training, cohort=cohort))

    def with_remapped_paths(self, get_local_path: Callable[[AudioPaths], str]) -> "TrialSpec":
        """Return a trial with the same key, whose augmentations read noises and impulse responses from other paths.

        Args:
            get_local_path: Maps the paths in an augmentation's settings to a directory with a copy of their files.
        """
        training = self.training
        if not training:
            return self
        file_digests = {}

        def remap(paths: AudioPaths) -> str:
            local_path = get_local_path(paths)
            file_digests[hash_json(local_path)] = training.file_digests[hash_json(paths)]
            return local_path

        recipe = _remap_paths(training.recipe, remap)
        return replace(self, training=replace(training, recipe=recipe, file_digests=file_digests))


Pack = tuple[TrialSpec, ...]
"""Trials that train together on one worker."""


def split_evenly(specs: Sequence[TrialSpec], max_size: int) -> list[Pack]:
    """Split `specs` into the fewest packs of at most `max_size`, whose sizes differ by at most one."""
    pack_count = math.ceil(len(specs) / max_size)
    return [
        tuple(specs[index * len(specs) // pack_count : (index + 1) * len(specs) // pack_count])
        for index in range(pack_count)
    ]


def _remap_paths(recipe: Recipe, remap: Callable[[AudioPaths], str]) -> Recipe:
    return recipe.model_copy(update={"augment": tuple(step.relocate_paths(remap) for step in recipe.augment)})
