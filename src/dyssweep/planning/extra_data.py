"""Training data other than the target speaker's recordings: warm-start cohorts, extra audio and noise files.

All of it is checked against the target speaker's test and development sets, so that neither leaks into training.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import NamedTuple

from dyssweep.augment.external import AudioPaths, find_audio_files
from dyssweep.common.formatting import format_count
from dyssweep.common.hashing import hash_bytes, hash_json
from dyssweep.common.progress import ProgressCallback
from dyssweep.common.text import fold_case
from dyssweep.config.loader import Arm, SweepConfig
from dyssweep.config.models import ExtraAudio, SweepSettings, WarmStart
from dyssweep.corpus.config import CorpusSettings
from dyssweep.corpus.loader import Corpus, CorpusLoader, Speaker
from dyssweep.corpus.prompts import OverlapFilter
from dyssweep.corpus.recordings import Recording
from dyssweep.corpus.splits import Split, hash_training_set
from dyssweep.errors import ConfigError, CorpusError, error_context
from dyssweep.storage.records import COHORT_SPEAKER
from dyssweep.training.spec import TrainingSpec

MAX_COHORT_RECORDINGS = 20_000

_DEFAULT_EXTRA_SPEAKER = "(no speaker)"
"""The speaker of extra audio that names none."""

_CohortSpeakers = tuple[str, ...] | None
"""The value of `warm_start.speakers`."""

_HeldOutKey = tuple[str, int, bool]


class CohortBuilder:
    """Selects the cohort of a warm start: the other speakers' recordings that it trains on.

    Attributes:
        additional_speakers: The speakers who were loaded only for warm starts.
        max_overlap_count: The largest number of recordings removed from a cohort for overlapping a held-out prompt.
    """

    def __init__(
        self, settings: SweepSettings, loader: CorpusLoader, corpus: Corpus, progress: ProgressCallback
    ) -> None:
        self._settings = settings
        self._loader = loader
        self._target_speakers = corpus.speakers
        self._progress = progress
        self.additional_speakers: dict[str, Speaker] = {}
        self.max_overlap_count = 0
        self._pools: dict[_CohortSpeakers, OverlapFilter] = {}
        self._cohorts: dict[tuple[_CohortSpeakers, _HeldOutKey], Split] = {}

    @property
    def is_truncated(self) -> bool:
        """Whether any cohort reached `MAX_COHORT_RECORDINGS`."""
        return any(len(pool.recordings) == MAX_COHORT_RECORDINGS for pool in self._pools.values())

    def get_cohort(self, warm_start: WarmStart, split: Split) -> Split:
        """Return a split whose training set has neither the audio of `split`'s speaker nor its held-out prompts.

        Raises:
            CorpusError: If no recording remains.
        """
        if warm_start.speakers not in self._pools:
            self._pools[warm_start.speakers] = self._build_pool(warm_start.speakers)
        cache_key = (warm_start.speakers, _get_held_out_key(split))
        if cache_key not in self._cohorts:
            self._cohorts[cache_key] = self._build_cohort(self._pools[warm_start.speakers], split)
        return self._cohorts[cache_key]

    def _build_pool(self, requested_names: _CohortSpeakers) -> OverlapFilter:
        """Load the speakers and interleave their recordings, so that truncation affects those who have the most."""
        settings = self._settings
        skipped_names = self._loader.resolve_speakers(settings.skip_speakers or ())
        default_names = set(self._loader.speaker_names) - set(skipped_names)
        with error_context("speakers"):
            names = self._loader.resolve_speakers(requested_names or default_names)
        speakers = self._target_speakers | self.additional_speakers
        unloaded_names = [name for name in names if name not in speakers]
        if unloaded_names:
            corpus = self._loader.load_speakers(
                unloaded_names, is_preferred_copy=settings.split.is_fixed_test_candidate, progress=self._progress
            )
            self.additional_speakers |= corpus.speakers
            speakers |= corpus.speakers
        recordings_by_speaker = [
            sorted(_list_trainable_recordings(speakers[name]), key=lambda recording: recording.sample_hash)
            for name in names
        ]
        interleaved = filter(None, chain.from_iterable(zip_longest(*recordings_by_speaker)))
        recordings = list(islice(interleaved, MAX_COHORT_RECORDINGS))
        return OverlapFilter(recordings, settings.corpus.twin_overlap, settings.language)

    def _build_cohort(self, pool: OverlapFilter, split: Split) -> Split:
        # Comparing samples also finds the target speaker's audio if it is listed under another name.
        target_hashes = {recording.decoded_hash for recording in self._target_speakers[split.speaker].recordings}
        available_count = sum(recording.decoded_hash not in target_hashes for recording in pool.recordings)
        if available_count == 0:
            raise CorpusError(
                f"there is no speaker but {split.speaker} to train on. "
                "Add some to the corpus, or to warm_start.speakers."
            )
        non_overlapping = pool.exclude_overlapping(split.held_out)
        recordings = tuple(recording for recording in non_overlapping if recording.decoded_hash not in target_hashes)
        if not recordings:
            raise CorpusError(
                f"each of the other speakers' {format_count(available_count, 'recording')} repeats a prompt that "
                f"{split.speaker} is scored on in fold {split.fold}. "
                "Split by prompt, or add speakers who read other texts."
            )
        self.max_overlap_count = max(self.max_overlap_count, available_count - len(recordings))
        return Split(COHORT_SPEAKER, 0, recordings, ())


class ExtraAudioSelection(NamedTuple):
    """The extra `recordings` that one speaker and fold may train on, and their hash."""

    recordings: tuple[Recording, ...]
    digest: str


@dataclass
class ExtraAudioCorpus:
    """One loaded source of `extra_audio`.

    Attributes:
        corpus: Its recordings.
        pools: The recordings that are available to each target speaker.
        selections: The part of a pool that overlaps no held-out prompt, by target speaker and fold.
    """

    corpus: Corpus
    pools: dict[str, OverlapFilter]
    selections: dict[_HeldOutKey, ExtraAudioSelection]

    @property
    def max_overlap_count(self) -> int:
        """The largest number of recordings removed from a pool for overlapping a held-out prompt."""
        return max(
            len(self.pools[speaker].recordings) - len(selection.recordings)
            for (speaker, *_), selection in self.selections.items()
        )

    def select_recordings(self, split: Split) -> ExtraAudioSelection:
        """Return the recordings that `split` may train on, or raise `CorpusError` if there are none."""
        cache_key = _get_held_out_key(split)
        if cache_key not in self.selections:
            recordings = self.pools[split.speaker].exclude_overlapping(split.held_out)
            if not recordings:
                raise CorpusError(self._explain_empty_selection(split))
            self.selections[cache_key] = ExtraAudioSelection(recordings, hash_training_set(recordings))
        return self.selections[cache_key]

    def _explain_empty_selection(self, split: Split) -> str:
        path = self.corpus.path
        available_count = len(self.pools[split.speaker].recordings)
        if available_count:
            return (
                f"each of the {format_count(available_count, 'recording')} that {path} has for {split.speaker} "
                f"repeats a prompt that fold {split.fold} holds out. Add audio of other texts."
            )
        message = f"{path} has no usable recording for {split.speaker}. Add some, or set extra_audio.speakers."
        if self.corpus.left_out:
            message += f" The first exclusion: {self.corpus.left_out[0].detail}"
        return message


class ExtraData:
    """Loads and caches the training data that a sweep's arms use besides the target speaker's recordings.

    Args:
        sweep: The sweep.
        loader: The loader of the sweep's corpus, from which warm starts load further speakers.
        corpus: The target speakers, whom the sweep trains adapters for.
        progress: Receives the progress of validating audio files.

    Attributes:
        cohort_builder: The cohorts that have been built so far.
        extra_corpora: The sources of extra audio that have been loaded so far, by their settings without `share`.

    Raises:
        ConfigError: If an augmentation would mix a target speaker's recording into the training audio.
    """

    def __init__(self, sweep: SweepConfig, loader: CorpusLoader, corpus: Corpus, progress: ProgressCallback) -> None:
        self._sweep = sweep
        self._corpus = corpus
        self._progress = progress
        self._validate_recording = loader.validate_recording
        self._folded_corpus_speakers = {fold_case(name) for name in loader.speaker_names}
        self.cohort_builder = CohortBuilder(sweep.settings, loader, corpus, progress)
        self.extra_corpora: dict[ExtraAudio, ExtraAudioCorpus] = {}
        self._augmentation_digests = self._hash_augmentation_files()

    @property
    def additional_speakers(self) -> list[Speaker]:
        """The speakers who were loaded only for warm starts, followed by those of the extra audio."""
        speakers = list(self.cohort_builder.additional_speakers.values())
        for extra_corpus in self.extra_corpora.values():
            speakers += extra_corpus.corpus.speakers.values()
        return speakers

    def build_training(self, arm: Arm, split: Split, seed: int) -> TrainingSpec:
        """Return the training specification of `arm` on `split` with `seed`, including its extra data.

        Raises:
            CorpusError: If the arm's warm start or extra audio has no recording that `split` may train on.
        """
        recipe = arm.recipe
        cohort = None
        if recipe.warm_start:
            with error_context(self._sweep.path, f"arms.{arm.name}.warm_start"):
                cohort = self.cohort_builder.get_cohort(recipe.warm_start, split)
        selection = ExtraAudioSelection((), "")
        if recipe.extra_audio and recipe.extra_audio.share != 0:
            with error_context(self._sweep.path, f"arms.{arm.name}.extra_audio"):
                selection = self._select_extra_audio(recipe.extra_audio, split)
        return TrainingSpec(recipe, seed, selection.recordings, selection.digest, self._augmentation_digests, cohort)

    def _select_extra_audio(self, extra_audio: ExtraAudio, split: Split) -> ExtraAudioSelection:
        source = extra_audio.model_copy(update={"share": None})
        if source not in self.extra_corpora:
            self.extra_corpora[source] = ExtraAudioCorpus(self._load_extra_corpus(source), pools={}, selections={})
        extra_corpus = self.extra_corpora[source]
        if split.speaker not in extra_corpus.pools:
            recordings = []
            for name, speaker in extra_corpus.corpus.speakers.items():
                if source.speakers or self._is_available_to(name, split.speaker):
                    recordings += _list_trainable_recordings(speaker)
            settings = self._sweep.settings
            pool = OverlapFilter(recordings, settings.corpus.twin_overlap, settings.language)
            extra_corpus.pools[split.speaker] = pool
        return extra_corpus.select_recordings(split)

    def _load_extra_corpus(self, source: ExtraAudio) -> Corpus:
        corpus_settings = CorpusSettings(path=source.path, speaker=_DEFAULT_EXTRA_SPEAKER, twin_overlap=1)
        loader = CorpusLoader(corpus_settings, self._sweep.settings.language, self._validate_recording)
        default_names = [
            name
            for name in loader.speaker_names
            if any(self._is_available_to(name, target_speaker) for target_speaker in self._corpus.speakers)
        ]
        return loader.load_speakers(loader.resolve_speakers(source.speakers or default_names), progress=self._progress)

    def _is_available_to(self, extra_speaker: str, target_speaker: str) -> bool:
        """Extra audio under the name of a corpus speaker is for that speaker only. Any other is for every speaker."""
        folded_name = fold_case(extra_speaker)
        return folded_name == fold_case(target_speaker) or folded_name not in self._folded_corpus_speakers

    def _hash_augmentation_files(self) -> dict[str, str]:
        """Return a hash of the contents of each set of noise or impulse response files, by the hash of its paths."""
        digests = {}
        file_digests: dict[Path, str] = {}  # the arms of a grid read the same files
        for arm in self._sweep.arms:
            for paths in chain.from_iterable(recipe.augmentation_paths for recipe in arm.recipes):
                paths_key = hash_json(paths)
                if paths_key not in digests:
                    with error_context(self._sweep.path, f"arms.{arm.name}.augment"):
                        digests[paths_key] = self._hash_audio_files(paths, file_digests)
        return digests

    def _hash_audio_files(self, paths: AudioPaths, file_digests: dict[Path, str]) -> str:
        """Hash the audio files under `paths`, none of which may be a target speaker's. `file_digests` is a cache."""
        digests = []
        for path in find_audio_files(paths):
            if path not in file_digests:
                file_digests[path] = hash_bytes(path.read_bytes())
            if path.resolve() in self._target_paths or file_digests[path] in self._target_digests:
                raise ConfigError(
                    f"{path} is a recording of this sweep's speakers, so test audio would be mixed into training. "
                    "Use a directory that holds none of their recordings."
                )
            digests.append(file_digests[path])
        return hash_json(digests)

    @cached_property
    def _target_paths(self) -> set[Path]:
        return {source.path.resolve() for recording in self._corpus.recordings for source in recording.utterance.audio}

    @cached_property
    def _target_digests(self) -> set[str]:
        return {recording.digest for recording in self._corpus.recordings}


def _get_held_out_key(split: Split) -> _HeldOutKey:
    """Return a key that identifies `split.held_out`. A search may hold out a development set that its arms do not."""
    return split.speaker, split.fold, bool(split.development)


def _list_trainable_recordings(speaker: Speaker) -> list[Recording]:
    return [recording for recording in speaker.recordings if not recording.untrainable_reason]
