"""Loading a corpus as speakers, their recordings and their severity ratings."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dyssweep.audio.io import WINDOW_SECONDS
from dyssweep.common.formatting import format_count, format_items
from dyssweep.common.hashing import hash_json
from dyssweep.common.progress import ProgressCallback
from dyssweep.common.text import fold_case
from dyssweep.common.validation import validate_config
from dyssweep.corpus.config import CorpusSettings
from dyssweep.corpus.loader import CorpusLoader, Speaker
from dyssweep.corpus.recordings import Recording
from dyssweep.errors import CorpusError, error_context, format_parameter
from dyssweep.severity.config import CONTROL, HIGH, LOW, validate_range
from dyssweep.severity.ratings import is_control_rating, is_missing_rating, map_ratings_to_classes, read_ratings

MAX_SPEAKERS = 2000
MAX_RECORDINGS = 50_000
MAX_HOURS = 50

RatingSource = Path | str | Mapping[str, str]
"""The path of a table with the columns `speaker` and `severity`, or a mapping from speaker to rating."""


@dataclass(frozen=True)
class SeverityDataset:
    """The speakers of a corpus who have a usable recording.

    Attributes:
        recordings: Each speaker's recordings, in an order that puts the same texts first for every speaker.
        ratings: Each rated speaker's rating, as its source spells it.
        ratings_location: The file or parameter that holds the ratings, for messages.
        notes: Sentences on the utterances and speakers that were excluded.
    """

    recordings: dict[str, list[Recording]]
    ratings: dict[str, str]
    ratings_location: str
    notes: list[str]

    def resolve_classes(self, scale: Mapping[str, str]) -> dict[str, str]:
        """Return each rated speaker's class under `scale`, which is from `build_rating_scale`."""
        with error_context(self.ratings_location):
            return map_ratings_to_classes(self.ratings, scale)

    def list_control_recordings(self, classes: Mapping[str, str]) -> list[Recording]:
        """Return the recordings of the speakers whose class in `classes` is `CONTROL`."""
        control_recordings = []
        for speaker, recordings in self.recordings.items():
            if classes.get(speaker) == CONTROL:
                control_recordings += recordings
        return control_recordings

    def describe_classes(self, classes: Mapping[str, str]) -> str:
        """Return a sentence that lists the ratings in each class, with their speaker counts."""

        def format_ratings(severity: str) -> str:
            counts = Counter(fold_case(self.ratings[speaker]) for speaker in classes if classes[speaker] == severity)
            return format_items(f"'{rating}' ({count})" for rating, count in sorted(counts.items()))

        return f"Ratings in the low class: {format_ratings(LOW)}. Ratings in the high class: {format_ratings(HIGH)}."


def load_dataset(
    corpus: Path | str,
    labels: RatingSource | None,
    *,
    recordings_per_speaker: int,
    language: str,
    corpus_settings: Mapping[str, Any],
    progress: ProgressCallback,
) -> SeverityDataset:
    """Load and validate the recordings and ratings of every speaker in a corpus.

    Args:
        corpus: The corpus's path, or "demo".
        labels: Ratings that replace those of the corpus, whose control speakers remain controls.
        recordings_per_speaker: The maximum number of recordings to use from one speaker.
        language: The language of the texts.
        corpus_settings: The other keys of a sweep file's `corpus` section.
        progress: Receives the progress of audio validation.

    Raises:
        CorpusError: If the corpus is empty or over a limit, if two speakers share a recording, or if a speaker in
            `labels` has no usable recording.
    """
    validate_range("clips", recordings_per_speaker, 1, MAX_RECORDINGS)
    loader = CorpusLoader(_create_corpus_settings(corpus, corpus_settings), language)
    speaker_count = len(loader.speaker_names)
    if speaker_count > MAX_SPEAKERS:
        raise CorpusError(f"{corpus} has {speaker_count:,} speakers, and the limit is {MAX_SPEAKERS:,}. Split it.")
    user_ratings = {} if labels is None else _load_user_ratings(labels, loader)
    speakers = loader.load_speakers(loader.speaker_names, progress=progress).speakers

    recordings = {}
    for name, speaker in speakers.items():
        selected = _select_recordings(speaker, recordings_per_speaker)
        if selected:
            recordings[name] = selected
    all_recordings = [recording for selected in recordings.values() for recording in selected]
    _validate_size(corpus, all_recordings)
    _validate_no_shared_audio(all_recordings)
    missing_speakers = sorted(user_ratings.keys() - recordings.keys())
    if missing_speakers:
        raise CorpusError(
            f"These rated speakers have no usable recording in {corpus}: {format_items(missing_speakers)}. "
            "'dyssweep corpus' lists the reasons. Fix their recordings, or remove their ratings."
        )

    ratings = {name: speaker.traits["severity"] for name, speaker in speakers.items() if "severity" in speaker.traits}
    if labels is not None:
        control_ratings = {name: rating for name, rating in ratings.items() if is_control_rating(rating)}
        ratings = control_ratings | user_ratings
    return SeverityDataset(
        recordings=recordings,
        ratings={name: ratings[name] for name in recordings if name in ratings},
        ratings_location=str(corpus) if labels is None else _describe_source(labels),
        notes=_describe_exclusions(speakers.values(), recordings),
    )


def _create_corpus_settings(corpus: Path | str, corpus_settings: Mapping[str, Any]) -> CorpusSettings:
    values = dict(corpus_settings)
    if str(corpus) == "demo" and not Path(corpus).exists():
        values["kind"] = "demo"
    else:
        values["path"] = Path(corpus).expanduser()
    return validate_config(CorpusSettings, values, ("corpus",))


def _describe_source(labels: RatingSource) -> str:
    return "labels" if isinstance(labels, Mapping) else str(labels)


def _load_user_ratings(labels: RatingSource, loader: CorpusLoader) -> dict[str, str]:
    """Return the ratings in `labels`, keyed by the corpus's spelling of each speaker's name."""
    if isinstance(labels, Mapping):
        ratings = {str(name): str(rating) for name, rating in labels.items() if rating is not None}
    else:
        ratings = read_ratings(Path(labels).expanduser())
    resolved_ratings = {}
    with error_context(_describe_source(labels)):
        for name, rating in ratings.items():
            if not is_missing_rating(rating):
                resolved_ratings[loader.resolve_speakers([name])[0]] = rating
    return resolved_ratings


def _select_recordings(speaker: Speaker, max_count: int) -> list[Recording]:
    """Return up to `max_count` recordings, with one recording of every text before a repetition of any."""
    repetition_counts: Counter[str] = Counter()

    def assign_sort_key(recording: Recording) -> tuple[int, str]:
        text = recording.normalized_text
        repetition_counts[text] += 1
        return repetition_counts[text], hash_json(text)

    trainable = [recording for recording in speaker.recordings if not recording.untrainable_reason]
    return sorted(trainable, key=assign_sort_key)[:max_count]


def _validate_size(corpus: Path | str, recordings: list[Recording]) -> None:
    if not recordings:
        raise CorpusError(
            f"{corpus} has no usable recording of up to {WINDOW_SECONDS} s. 'dyssweep corpus' lists the reasons."
        )
    hours = sum(recording.seconds for recording in recordings) / 3600
    if hours > MAX_HOURS or len(recordings) > MAX_RECORDINGS:
        raise CorpusError(
            f"{corpus} provides {len(recordings):,} recordings of {hours:.0f} hours in total, and the limits are "
            f"{MAX_RECORDINGS:,} recordings and {MAX_HOURS} hours. Lower {format_parameter('clips')}."
        )


def _validate_no_shared_audio(recordings: Iterable[Recording]) -> None:
    first_by_hash: dict[str, Recording] = {}
    for recording in recordings:
        utterance = recording.utterance
        first_utterance = first_by_hash.setdefault(recording.decoded_hash, recording).utterance
        if first_utterance.speaker != utterance.speaker:
            raise CorpusError(
                f"{utterance.origin}: this recording of {utterance.speaker} is also listed for "
                f"{first_utterance.speaker} ({first_utterance.origin}). One person under two names would leak "
                "between the training and test speakers. Remove one row."
            )


def _describe_exclusions(speakers: Iterable[Speaker], recordings: Mapping[str, list[Recording]]) -> list[str]:
    reason_counts: Counter[str] = Counter()
    excluded_speakers = []
    for speaker in speakers:
        reason_counts.update(exclusion.reason for exclusion in speaker.left_out)
        for recording in speaker.recordings:
            if recording.untrainable_reason:
                reason_counts[recording.untrainable_reason] += 1
        if speaker.name not in recordings:
            excluded_speakers.append(speaker.name)
    del reason_counts["filtered out"]  # the user requested these exclusions

    notes = []
    if reason_counts:
        reasons = format_items(f"{reason}: {count:,}" for reason, count in reason_counts.most_common())
        notes.append(f"Excluded {format_count(reason_counts.total(), 'utterance')} ({reasons}).")
    if excluded_speakers:
        notes.append(f"These speakers have no usable recording, and are excluded: {format_items(excluded_speakers)}.")
    return notes
