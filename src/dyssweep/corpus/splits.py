"""Dividing one speaker's recordings into training, test and development sets.

A split depends only on the recordings and the settings, never on their order or on a seed. Recordings are assigned in
units that are never divided between sets. A unit is a prompt or, if prompts may be shared, all recordings of one
utterance together with any that have the same audio.
"""

import hashlib
import re
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from dyssweep.common.formatting import format_count, format_items, format_short_repr
from dyssweep.common.hashing import hash_json
from dyssweep.common.text import fold_case
from dyssweep.corpus.config import SplitSettings
from dyssweep.corpus.prompts import find_connected_groups
from dyssweep.corpus.recordings import Recording
from dyssweep.corpus.types import SEEN, UNSEEN
from dyssweep.errors import CorpusError

# Keys of `Split.unused_counts`.
BEYOND_ENROLMENT = "beyond the enrolment"
_REPEATS_HELD_OUT_PROMPT = "repeating a held-out prompt"
_REPEATS_HELD_OUT_UTTERANCE = "repeating a held-out utterance"

_DEVELOPMENT_VALUES = frozenset(("dev", "development", "val", "valid", "validation"))
_ENROLMENT_SALT = "enrolment "  # changing it changes which recordings are trained on, and so every result


class InsufficientDataError(CorpusError):
    """A speaker has too little data for the requested split. The message is a predicate of the speaker's name.

    Attributes:
        has_merged_texts: There are fewer prompts than folds, and near-duplicate texts were merged into one prompt.
        has_held_out_prompts: The training set is empty, and recordings were dropped for repeating a held-out prompt.
    """

    def __init__(self, message: str, *, has_merged_texts: bool = False, has_held_out_prompts: bool = False) -> None:
        super().__init__(message)
        self.has_merged_texts = has_merged_texts
        self.has_held_out_prompts = has_held_out_prompts


@dataclass(frozen=True)
class Split:
    """The training, test and development sets of one speaker and fold.

    Attributes:
        speaker: The speaker's name.
        fold: The index of the fold that is tested.
        train: The training recordings.
        test: The test recordings.
        development: The development recordings, which are the same in every fold.
        seen: `SEEN` or `UNSEEN` for each test and development recording, by id. It is empty unless prompts are shared.
        unused_counts: The number of recordings in none of the three sets, by a phrase that gives the reason.
        omitted_train_digest: The training set's digest, if `without_training_recordings` emptied `train`.
        withheld: The recordings of the fold that are not scored, and that no training data may overlap either.
    """

    speaker: str
    fold: int
    train: tuple[Recording, ...]
    test: tuple[Recording, ...]
    development: tuple[Recording, ...] = ()
    seen: Mapping[str, str] = field(default_factory=dict, hash=False)
    unused_counts: Mapping[str, int] = field(default_factory=dict, hash=False)
    omitted_train_digest: str | None = None
    withheld: tuple[Recording, ...] = ()

    __repr__ = format_short_repr

    @property
    def held_out(self) -> tuple[Recording, ...]:
        """The recordings whose prompts must not occur in other speakers' audio or extra audio."""
        return *self.test, *self.development, *self.withheld

    @cached_property
    def training_seconds(self) -> float:
        return sum(recording.seconds for recording in self.train)

    @cached_property
    def digests(self) -> dict[str, str]:
        """The inputs to trial keys: "train" hashes the training set, and "test" the test and development sets."""
        test_identities = [self._get_scoring_identity(recording) for recording in self.test]
        development_identities = [self._get_scoring_identity(recording) for recording in self.development]
        return {
            "train": self.omitted_train_digest or hash_training_set(self.train),
            "test": hash_json([test_identities, development_identities]),
        }

    def limit_enrolment(self, size: int | None) -> "Split":
        """Return this split with at most `size` training recordings, or with all of them if `size` is None.

        `seen` is not recomputed, so that every enrolment size has the same test set digest.
        """
        if not size or len(self.train) <= size:
            return self
        unused_counts = Counter(self.unused_counts)
        unused_counts[BEYOND_ENROLMENT] += len(self.train) - size
        return replace(self, train=_select_enrolment(self.train, size), unused_counts=unused_counts)

    def without_training_recordings(self) -> "Split":
        """Return a copy that has the same `digests` and an empty `train`, and so is cheaper to serialise."""
        return replace(self, train=(), omitted_train_digest=self.digests["train"])

    def _get_scoring_identity(self, recording: Recording) -> tuple[str | None, ...]:
        return (
            recording.id,
            recording.digest,
            recording.text,
            recording.utterance.sap_transcript,
            recording.prompt,
            self.seen.get(recording.id),
        )


def hash_training_set(recordings: Iterable[Recording]) -> str:
    """Return a digest of the ids, audio and texts of `recordings`, which depends on their order."""
    return hash_json([(recording.id, recording.digest, recording.text) for recording in recordings])


class SpeakerFolds:
    """The assignment of one speaker's recordings to a development set and to test folds.

    Args:
        speaker: The speaker's name.
        recordings: The speaker's recordings, with their prompts assigned.
        settings: The result of `SplitSettings.resolve_defaults`.
        search_fraction: If there is no development set, the fraction of prompts that a search scores candidates on.
            They are removed from the test sets only, so that the folds and the other arms' adapters are unaffected.

    Attributes:
        count: The number of folds, which is 1 if the test set is fixed.

    Raises:
        InsufficientDataError: If the recordings cannot fill the folds or the development set.
    """

    def __init__(
        self, speaker: str, recordings: Sequence[Recording], settings: SplitSettings, search_fraction: float = 0
    ) -> None:
        if not recordings:
            raise InsufficientDataError("has no usable recording")
        self._speaker = speaker
        self._settings = settings
        self._training_values = {fold_case(value) for value in settings.train or ()}
        self._recordings = sorted(recordings, key=lambda recording: recording.id)
        if settings.share_prompts:
            self._unit_by_id = _group_by_utterance(self._recordings)
        else:
            self._unit_by_id = {recording.id: recording.prompt for recording in self._recordings}
        self._development = self._select_development_set(settings.development)
        self._search_set = self._development or self._select_development_set(search_fraction)
        self._fold_by_id = self._assign_folds(self._exclude_units(self._development))
        self.count = max(self._fold_by_id.values()) + 1

    @cached_property
    def testable_recordings(self) -> list[Recording]:
        """The union of the test sets of all folds."""
        return [recording for recording in self._exclude_units(self._search_set) if recording.id in self._fold_by_id]

    def get_test_folds(self, seed: int) -> range:
        """Return the folds that `seed` tests: all of them with cross-validation, and otherwise one in rotation."""
        if self._settings.cross_validate:
            return range(self.count)
        fold = seed % self.count
        return range(fold, fold + 1)

    def create_split(self, fold: int) -> Split:
        """Return the split that tests `fold`.

        Raises:
            InsufficientDataError: If no recording remains for training or for testing.
        """
        split = self._create_split(fold, self._development)
        test = tuple(recording for recording in self.testable_recordings if self._fold_by_id[recording.id] == fold)
        if not test:
            raise InsufficientDataError(f"has no prompt to test in fold {fold} but those that the search selects on")
        test_ids = {recording.id for recording in test}
        withheld = tuple(recording for recording in split.test if recording.id not in test_ids)
        return replace(split, test=test, withheld=withheld)

    def create_search_split(self, fold: int) -> Split:
        """Return the split that scores a search's candidates in `fold`. It has a development set and no test set.

        Raises:
            InsufficientDataError: If no recording remains for training.
        """
        split = self._create_split(fold, self._search_set)
        return replace(split, test=(), withheld=split.test)

    def _create_split(self, fold: int, development: tuple[Recording, ...]) -> Split:
        test = tuple(recording for recording in self._recordings if self._fold_by_id.get(recording.id) == fold)
        train, unused_counts = self._select_training_set(held_out=(*test, *development))
        if not train:
            message = f"has no recording to train on in fold {fold}"
            if unused_counts:
                reasons = format_items(f"{count} {reason}" for reason, count in unused_counts.items())
                message += f" (not used: {reasons})"
            raise InsufficientDataError(message, has_held_out_prompts=_REPEATS_HELD_OUT_PROMPT in unused_counts)

        split = Split(self._speaker, fold, train, test, development, unused_counts=unused_counts)
        split = split.limit_enrolment(self._settings.enrolment)
        if not self._settings.share_prompts:
            return split
        # All folds share the development set, so its prompts count as seen if any fold could train on them.
        training_pool = split.train if self.count == 1 else self.testable_recordings
        return replace(split, seen=_label_seen(test, split.train) | _label_seen(development, training_pool))

    def _exclude_units(self, held_out: Iterable[Recording]) -> list[Recording]:
        """Return the recordings that share no unit with `held_out`."""
        held_out_units = {self._unit_by_id[recording.id] for recording in held_out}
        return [recording for recording in self._recordings if self._unit_by_id[recording.id] not in held_out_units]

    def _is_in_fixed_test_set(self, recording: Recording) -> bool:
        return bool(self._settings.test) and self._settings.is_fixed_test_candidate(recording)

    def _has_training_value(self, recording: Recording) -> bool:
        """Return whether `settings.train` is unset, or lists the column value of `recording`."""
        return not self._training_values or self._settings.get_column_value(recording) in self._training_values

    def _select_training_set(self, held_out: Sequence[Recording]) -> tuple[tuple[Recording, ...], Counter[str]]:
        """Return the training recordings, and the number of unused recordings by reason."""
        held_out_ids = {recording.id for recording in held_out}
        held_out_units = {self._unit_by_id[recording.id] for recording in held_out}
        train = []
        unused_counts: Counter[str] = Counter()
        for recording in self._recordings:
            if recording.id in held_out_ids:
                continue
            reason = self._get_unused_reason(recording, held_out_units)
            if reason is None:
                train.append(recording)
            else:
                unused_counts[reason] += 1
        return tuple(train), unused_counts

    def _get_unused_reason(self, recording: Recording, held_out_units: set[str]) -> str | None:
        settings = self._settings
        if settings.is_by_column:
            if not settings.get_column_value(recording):
                return f"with no {settings.by}"
            if not self._has_training_value(recording):
                return f"with another {settings.by}"
        if self._unit_by_id[recording.id] in held_out_units:
            return _REPEATS_HELD_OUT_UTTERANCE if settings.share_prompts else _REPEATS_HELD_OUT_PROMPT
        return recording.untrainable_reason

    def _select_development_set(self, fraction: float) -> tuple[Recording, ...]:
        """Select one development set for all folds, so that no fold tests on data that chose another fold's recipe."""
        settings = self._settings
        candidates = self._exclude_units(filter(self._is_in_fixed_test_set, self._recordings))
        if settings.test:
            development_values = _DEVELOPMENT_VALUES - self._training_values
            predefined_set = tuple(
                recording for recording in candidates if settings.get_column_value(recording) in development_values
            )
            if predefined_set:
                return predefined_set
        if not fraction:
            return ()
        return self._sample_development_set(list(filter(self._has_training_value, candidates)), fraction)

    def _sample_development_set(self, candidates: Sequence[Recording], fraction: float) -> tuple[Recording, ...]:
        """Select `fraction` of the units of `candidates`, at evenly spaced ranks."""
        rank_by_unit = _rank_units(candidates, self._unit_by_id)
        unit_count = len(rank_by_unit)
        sample_size = min(max(1, round(fraction * unit_count)), unit_count - 1)
        if sample_size <= 0:
            raise InsufficientDataError("has too few prompts outside the test set for split.development")
        ranks = {int((index + 0.5) * unit_count / sample_size) for index in range(sample_size)}
        if not self._settings.share_prompts:
            # Use the same number of words and of sentences, but the lowest ranks of each, so that speakers who read
            # similar texts have similar development sets.
            word_prompt_count = len({recording.prompt for recording in candidates if not recording.is_sentence})
            sampled_word_count = sum(rank < word_prompt_count for rank in ranks)
            sampled_sentence_count = sample_size - sampled_word_count
            ranks = set(range(sampled_word_count))
            ranks.update(range(word_prompt_count, word_prompt_count + sampled_sentence_count))
        return tuple(recording for recording in candidates if rank_by_unit[self._unit_by_id[recording.id]] in ranks)

    def _assign_folds(self, recordings: Sequence[Recording]) -> dict[str, int]:
        """Return the fold that tests each recording, by id. A recording that no fold tests is omitted."""
        if self._settings.test:
            return self._assign_fixed_test_set(recordings)
        if self._settings.is_by_column:
            return self._assign_folds_by_column(recordings)
        return self._assign_folds_by_unit(recordings)

    def _assign_fixed_test_set(self, recordings: Sequence[Recording]) -> dict[str, int]:
        fold_by_id = {recording.id: 0 for recording in recordings if self._is_in_fixed_test_set(recording)}
        if not fold_by_id:
            test_values = format_items(self._settings.test or (), " or ")
            raise InsufficientDataError(f"has no recording with the {self._settings.by} {test_values}")
        return fold_by_id

    def _assign_folds_by_column(self, recordings: Sequence[Recording]) -> dict[str, int]:
        settings = self._settings
        value_by_id = {recording.id: settings.get_column_value(recording) for recording in recordings}
        values = sorted(set(value_by_id.values()) - {""}, key=_get_natural_sort_key)
        if len(values) < 2:
            raise InsufficientDataError(f"has {format_count(len(values), settings.by)}, and 2 folds need at least 2")
        fold_count = settings.folds or len(values)
        fold_by_value = {value: rank % fold_count for rank, value in enumerate(values)}
        return {recording_id: fold_by_value[value] for recording_id, value in value_by_id.items() if value}

    def _assign_folds_by_unit(self, recordings: Sequence[Recording]) -> dict[str, int]:
        fold_count = self._settings.folds
        assert fold_count is not None, "resolve_defaults sets the number of folds"
        rank_by_unit = _rank_units(recordings, self._unit_by_id)
        if len(rank_by_unit) < fold_count:
            raise self._create_too_few_units_error(recordings, len(rank_by_unit), fold_count)
        return {recording.id: rank_by_unit[self._unit_by_id[recording.id]] % fold_count for recording in recordings}

    def _create_too_few_units_error(
        self, recordings: Sequence[Recording], unit_count: int, fold_count: int
    ) -> InsufficientDataError:
        share_prompts = self._settings.share_prompts
        available = format_count(unit_count, "utterance" if share_prompts else "prompt")
        text_count = len({recording.normalized_text for recording in recordings})
        has_merged_texts = not share_prompts and text_count > unit_count
        if has_merged_texts:
            available += f" ({text_count} texts, with near-duplicates merged)"
        return InsufficientDataError(
            f"has {available}, and {fold_count} folds need at least {fold_count}", has_merged_texts=has_merged_texts
        )


def _label_seen(scored_recordings: Iterable[Recording], training_recordings: Iterable[Recording]) -> dict[str, str]:
    training_prompts = {recording.prompt for recording in training_recordings}
    return {recording.id: SEEN if recording.prompt in training_prompts else UNSEEN for recording in scored_recordings}


def _group_by_utterance(recordings: Sequence[Recording]) -> dict[str, str]:
    """Map each recording's id to the first id among the recordings of the same utterance or with the same audio."""
    key_sets = []
    for recording in recordings:
        keys: list[Hashable] = [recording.decoded_hash]
        utterance_label = recording.get_label("take")  # shared by a manifest's rows for the microphones of an utterance
        if utterance_label:
            keys.append((recording.prompt, recording.get_label("session"), utterance_label))
        key_sets.append(keys)

    first_id_by_group: dict[int, str] = {}
    unit_by_id = {}
    for recording, group in zip(recordings, find_connected_groups(key_sets), strict=True):
        unit_by_id[recording.id] = first_id_by_group.setdefault(group, recording.id)
    return unit_by_id


def _rank_units(recordings: Iterable[Recording], unit_by_id: Mapping[str, str]) -> dict[str, int]:
    """Rank the units of `recordings` pseudo-randomly, with words before sentences and each prompt's units adjacent.

    Assigning ranks to folds in round-robin order then stratifies the folds by text type and by prompt.
    """
    sort_keys = []
    for recording in recordings:
        unit = unit_by_id[recording.id]
        sort_keys.append((recording.is_sentence, _get_shuffle_key(recording.prompt), _get_shuffle_key(unit), unit))
    rank_by_unit: dict[str, int] = {}
    for *_, unit in sorted(sort_keys):
        rank_by_unit.setdefault(unit, len(rank_by_unit))
    return rank_by_unit


def _select_enrolment(recordings: Sequence[Recording], size: int) -> tuple[Recording, ...]:
    """Select `size` recordings, covering every prompt before repeating any. Smaller selections nest in larger ones."""
    prompt_counts: Counter[str] = Counter()
    priority_by_id = {}
    for recording in sorted(recordings, key=lambda recording: _get_shuffle_key(recording.id)):
        prompt_counts[recording.prompt] += 1
        prompt_key = _get_shuffle_key(_ENROLMENT_SALT + recording.prompt)
        priority_by_id[recording.id] = (prompt_counts[recording.prompt], prompt_key)
    selected_ids = set(sorted(priority_by_id, key=lambda recording_id: priority_by_id[recording_id])[:size])
    return tuple(recording for recording in recordings if recording.id in selected_ids)


def _get_natural_sort_key(value: str) -> str:
    """Return a key that sorts "session2" before "session10", and breaks ties by `value` itself."""
    zero_padded = re.sub(r"\d+", lambda match: match[0].zfill(20), value)
    return f"{zero_padded}\0{value}"


def _get_shuffle_key(name: str) -> bytes:
    """Return a sort key that gives a fixed pseudo-random order."""
    return hashlib.sha256(name.encode()).digest()
