"""Recordings: utterances whose audio has been decoded, validated and hashed."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property

from dyssweep.audio.identity import compute_digest, hash_samples
from dyssweep.audio.io import WINDOW_SECONDS, decode_mono, read_source_audio, validate_audible
from dyssweep.audio.levels import is_clipped
from dyssweep.audio.source import AudioSource, Seconds
from dyssweep.common.formatting import format_short_repr
from dyssweep.common.progress import ProgressCallback
from dyssweep.common.text import normalize_text
from dyssweep.corpus.sap_markup import has_unknown_words
from dyssweep.corpus.types import Exclusion, Utterance
from dyssweep.errors import CorpusError, DependencyError, ExclusionReason, InvalidUtteranceError, error_context

_MAX_CHARACTERS_PER_SECOND = 30  # about twice the rate of typical speech
_CHARACTER_ALLOWANCE = 10
_BATCH_SIZE = 16
_MAX_THREADS = 4  # further threads only contend for the GIL


class UntrainableReason(StrEnum):
    """Why a recording can be tested but not trained on. Each value reads as a phrase after "recordings"."""

    EXCEEDS_WINDOW = f"over {WINDOW_SECONDS} s"
    UNKNOWN_WORDS = "with unknown words"


@dataclass(frozen=True)
class Recording:
    """An utterance with validated audio from one microphone.

    Attributes:
        utterance: The corpus's entry.
        source: The selected microphone's audio.
        normalized_text: The transcript as it is scored.
        seconds: The audio's duration.
        digest: The recording's identity: a SHA-256 digest of its encoded audio, which is the same on every machine.
        sample_hash: A hash that is the same on every machine, and for the same samples in any lossless format. For
            a lossy format it is `digest`.
        decoded_hash: A hash of the decoded samples, which finds copies of the audio. It must only be compared within
            one process, because a lossy decoder's output differs between processors.
        is_clipped: Whether the waveform is clipped.
        prompt: The name of its prompt: the speaker's recordings with the same text, near-duplicate text or the same
            audio. `assign_prompts` sets it.
    """

    utterance: Utterance
    source: AudioSource
    normalized_text: str
    seconds: Seconds
    digest: str
    sample_hash: str
    decoded_hash: str
    is_clipped: bool = False
    prompt: str = ""

    __repr__ = format_short_repr

    @property
    def id(self) -> str:
        return self.utterance.id

    @property
    def text(self) -> str:
        return self.utterance.text

    @property
    def is_sentence(self) -> bool:
        return self.utterance.is_sentence

    @cached_property
    def untrainable_reason(self) -> UntrainableReason | None:
        """Why the recording can only be tested, or None if it can also be trained on."""
        if self.seconds > WINDOW_SECONDS:
            return UntrainableReason.EXCEEDS_WINDOW
        if has_unknown_words(self.utterance.sap_transcript):
            return UntrainableReason.UNKNOWN_WORDS
        return None

    def get_label(self, name: str) -> str:
        """Return the utterance's label `name`, or an empty string if it has none."""
        return self.utterance.labels.get(name, "")

    def read_bytes(self) -> bytes:
        """Return the encoded audio.

        Raises:
            CorpusError: If the audio is unreadable, or no longer matches `digest`.
        """
        audio = read_source_audio(self.source)
        if compute_digest(self.source, audio) != self.digest:
            raise CorpusError(f"{self.source} changed while the sweep was running. Launch again.")
        return audio.content


@dataclass
class SourceSelection:
    """The state of the search for an utterance's best audio source.

    Attributes:
        utterance: The utterance whose sources are tried.
        normalized_text: Its transcript as it is scored.
        recording: The best recording so far, or None if no source has been valid.
        rejections: One entry for each source that was invalid, or was replaced by a shorter one.
    """

    utterance: Utterance
    normalized_text: str
    recording: Recording | None = None
    rejections: list[Exclusion] = field(default_factory=list)

    @property
    def is_final(self) -> bool:
        """Whether the recording is valid and fits the model's window, so that no other source need be tried."""
        return self.recording is not None and self.recording.seconds <= WINDOW_SECONDS

    def try_source(self, source: AudioSource) -> None:
        """Select `source` if it is the first valid source, or the first valid one that fits the window."""
        try:
            candidate = _create_recording(self.utterance, source, self.normalized_text)
        except InvalidUtteranceError as error:
            self._add_rejection(error.reason, str(error))
            return
        except DependencyError:
            with error_context(self.utterance.origin):
                raise
        if self.recording is None:
            self.recording = candidate
        elif candidate.seconds <= WINDOW_SECONDS:
            self._add_rejection("too long", f"{self.recording.source} lasts {self.recording.seconds:.0f} s.")
            self.recording = candidate

    def _add_rejection(self, reason: ExclusionReason, message: str) -> None:
        utterance = self.utterance
        self.rejections.append(Exclusion(utterance.speaker, utterance.id, reason, f"{utterance.origin}: {message}"))


def select_sources(utterances: Sequence[Utterance], language: str, progress: ProgressCallback) -> list[SourceSelection]:
    """Validate audio in parallel, and select one source for each utterance.

    The selected source is the first that is valid and at most `WINDOW_SECONDS` long, or else the first valid one.

    Args:
        utterances: The utterances, each with its sources in order of preference.
        language: The language code for normalising transcripts.
        progress: Receives the number of utterances checked.

    Returns:
        One selection for each utterance, in the same order.
    """
    import joblib  # slow to import, and `significance` needs only this module's types

    selections = [SourceSelection(utterance, normalize_text(utterance.text, language)) for utterance in utterances]
    max_source_count = max((len(utterance.audio) for utterance in utterances), default=0)
    checked_count = 0
    with ThreadPoolExecutor(min(_MAX_THREADS, joblib.cpu_count())) as executor:
        for source_index in range(max_source_count):
            for batch_size in executor.map(_try_sources, _create_batches(selections, source_index)):
                checked_count = min(checked_count + batch_size, len(selections))
                progress("Checking audio", checked_count, len(selections))
    return selections


_SourceBatch = list[tuple[SourceSelection, AudioSource]]


def _create_batches(selections: Sequence[SourceSelection], source_index: int) -> list[_SourceBatch]:
    """Pair each unfinished selection with its source at `source_index`, in batches that read files sequentially."""
    pending = [
        (selection, selection.utterance.audio[source_index])
        for selection in selections
        if not selection.is_final and source_index < len(selection.utterance.audio)
    ]
    pending.sort(key=lambda pair: pair[1].read_order)
    return [pending[start : start + _BATCH_SIZE] for start in range(0, len(pending), _BATCH_SIZE)]


def _try_sources(batch: _SourceBatch) -> int:
    for selection, source in batch:
        selection.try_source(source)
    return len(batch)


def _create_recording(utterance: Utterance, source: AudioSource, normalized_text: str) -> Recording:
    audio = read_source_audio(source)
    samples, frames, sample_rate, is_lossy = decode_mono(audio.content, source)
    is_lossy |= not audio.is_portable
    seconds = len(samples) / sample_rate
    validate_audible(samples, seconds, source)
    if len(normalized_text) > _CHARACTER_ALLOWANCE + _MAX_CHARACTERS_PER_SECOND * seconds:
        raise InvalidUtteranceError(
            "too short for its text",
            f"{source} lasts {seconds:.1f} s, which is too short for a transcript of {len(normalized_text)} "
            "characters. Check that the file is complete.",
        )
    digest, decoded_hash = compute_digest(source, audio), hash_samples(samples)
    return Recording(
        utterance,
        source,
        normalized_text,
        seconds,
        digest,
        sample_hash=digest if is_lossy else decoded_hash,
        decoded_hash=decoded_hash,
        is_clipped=is_clipped(frames, is_lossy),
    )
