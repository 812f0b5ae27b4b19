"""An evaluation's trials and features, each under a key that hashes every input that can change it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property

from dyssweep.common.formatting import format_count
from dyssweep.common.hashing import hash_json
from dyssweep.common.progress import ProgressCallback, StageCounter
from dyssweep.corpus.recordings import Recording
from dyssweep.corpus.types import is_synthetic
from dyssweep.hub import Checkpoint
from dyssweep.severity.config import (
    ALGORITHM_VERSION,
    BACKGROUND_CONDITIONS,
    CONDITIONS,
    LABELS_BY_CLASS,
    SILENCE_CONTROL_METHOD,
    SPEECH,
)
from dyssweep.severity.dataset import SeverityDataset
from dyssweep.severity.evaluation.splits import SpeakerSplit
from dyssweep.severity.evaluation.store import EvaluationStore
from dyssweep.severity.evaluation.trials import EvaluationTrial, SpeakerFeatures
from dyssweep.severity.extractor import EXTRACTION_STAGE, FeatureExtractor
from dyssweep.severity.learner import Learner

_MAX_BACKGROUND_RECORDINGS = 10
"""The number of each speaker's recordings that are used under `BACKGROUND_CONDITIONS`."""


@dataclass(frozen=True)
class SeverityExperiment:
    """The design of an evaluation.

    Attributes:
        dataset: The speakers and their recordings.
        classes: Each rated speaker's class.
        learners: The methods to compare.
        splits: One split for each seed and fold.
        whisper: The frozen Whisper, or None if no method needs one.
        language: The language of the texts.
    """

    dataset: SeverityDataset
    classes: Mapping[str, str]
    learners: Sequence[Learner]
    splits: Sequence[SpeakerSplit]
    whisper: Checkpoint | None
    language: str

    @cached_property
    def trials(self) -> dict[str, EvaluationTrial]:
        """Every trial, by key."""
        return {self._compute_trial_key(trial): trial for split in self.splits for trial in self._iter_trials(split)}

    def build_notes(self) -> list[str]:
        """Return sentences that describe the data and the design."""
        seed_count = len({split.seed for split in self.splits})
        trusted_totals = [sum(split.trusted.values()) for split in self.splits]
        total_range = str(max(trusted_totals))
        if min(trusted_totals) < max(trusted_totals):
            total_range = f"{min(trusted_totals)} to {max(trusted_totals)}"
        notes = [
            *self.dataset.notes,
            self.dataset.describe_classes(self.classes),
            f"Each split has {len(self.splits[0].trusted)} trusted speakers, with {total_range} recordings in total. "
            f"Each rated speaker is tested once per seed ({format_count(seed_count, 'seed')}), by models whose "
            "training data excluded that speaker's recordings, even unlabelled.",
        ]
        if seed_count == 1:
            notes.append(
                "With one seed, the confidence intervals omit the variance due to the choice of trusted speakers, "
                "so they are too narrow."
            )
        if is_synthetic(self.dataset.recordings):
            notes.append("The speech is synthetic, so these results do not apply to dysarthria.")
        return notes

    def load_features(
        self, speakers: Iterable[str], store: EvaluationStore, progress: ProgressCallback
    ) -> dict[str, SpeakerFeatures]:
        """Return the features of `speakers`. Those that are not cached in `store` are extracted and cached."""
        recording_counts = {speaker: self._count_recordings(speaker) for speaker in sorted(set(speakers))}
        counter = StageCounter(progress, EXTRACTION_STAGE, sum(recording_counts.values()))
        features_by_speaker = {}
        for speaker, recording_count in recording_counts.items():
            key = hash_json([self._speaker_hashes[speaker], self._extractor_hash, self._get_conditions(speaker)])
            features = store.load_features(key)
            if features is None:
                features = self._extract_features(speaker, counter)
                store.save_features(key, features)
            else:
                counter.advance(recording_count)
            features_by_speaker[speaker] = features
        return features_by_speaker

    def _extract_features(self, speaker: str, counter: StageCounter) -> SpeakerFeatures:
        features_by_condition = {}
        for condition in self._get_conditions(speaker):
            features = self._extractor.extract_features(
                self._get_recordings(speaker, condition), condition, counter.advance
            )
            if features is not None:
                features_by_condition[condition] = features
        return features_by_condition

    def _get_conditions(self, speaker: str) -> tuple[str, ...]:
        """Only rated speakers are tested, so only they need the control conditions."""
        return CONDITIONS if speaker in self.classes else (SPEECH,)

    def _get_recordings(self, speaker: str, condition: str) -> list[Recording]:
        recordings = self.dataset.recordings[speaker]
        return recordings[:_MAX_BACKGROUND_RECORDINGS] if condition in BACKGROUND_CONDITIONS else recordings

    def _count_recordings(self, speaker: str) -> int:
        """Return the number of recordings of `speaker` to process, summed over conditions."""
        return sum(len(self._get_recordings(speaker, condition)) for condition in self._get_conditions(speaker))

    def _iter_trials(self, split: SpeakerSplit) -> Iterator[EvaluationTrial]:
        """Yield each method with trusted labels only and at each ratio, and then the silence control."""
        trusted = {speaker: (self.classes[speaker], count) for speaker, count in split.trusted.items()}
        test = {speaker: self.classes[speaker] for speaker in split.test}
        weak_by_ratio = {0: {}, **split.weak_by_ratio}
        for learner in self.learners:
            for ratio, weak in weak_by_ratio.items():
                yield EvaluationTrial(learner, ratio, split.seed, split.fold, trusted, weak, test)

        all_untested = {
            speaker: (severity, len(self.dataset.recordings[speaker]))
            for speaker, severity in self.classes.items()
            if severity in LABELS_BY_CLASS and speaker not in test
        }
        control_learner = Learner(SILENCE_CONTROL_METHOD, weak_weight=0)
        yield EvaluationTrial(
            control_learner, ratio=0, seed=split.seed, fold=split.fold, trusted=all_untested, weak={}, test=test
        )

    def _compute_trial_key(self, trial: EvaluationTrial) -> str:
        uses_whisper = not trial.learner.is_published and trial.learner.method != SILENCE_CONTROL_METHOD
        feature_version = self._extractor_hash if uses_whisper else ALGORITHM_VERSION
        speaker_hashes = [self._speaker_hashes[speaker] for speaker in trial.speakers]
        return hash_json([asdict(trial), speaker_hashes, feature_version])

    @cached_property
    def _speaker_hashes(self) -> dict[str, str]:
        """A hash of each speaker's audio and texts."""
        return {
            speaker: hash_json([(recording.digest, recording.text) for recording in recordings])
            for speaker, recordings in self.dataset.recordings.items()
        }

    @cached_property
    def _extractor_hash(self) -> str:
        """A hash of everything that determines a speaker's features, other than their own recordings."""
        controls = [(recording.digest, recording.normalized_text) for recording in self._control_recordings]
        revision = self.whisper.revision if self.whisper else None
        return hash_json([ALGORITHM_VERSION, revision, self.language, controls])

    @cached_property
    def _extractor(self) -> FeatureExtractor:
        return FeatureExtractor(
            self.whisper, self.language, with_chunks=True, control_recordings=self._control_recordings
        )

    @property
    def _control_recordings(self) -> list[Recording]:
        return self.dataset.list_control_recordings(self.classes)
