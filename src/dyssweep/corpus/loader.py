"""Loading a corpus: each speaker's valid recordings, and every exclusion."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from dyssweep.common.formatting import format_short_repr, suggest_choice
from dyssweep.common.languages import resolve_language
from dyssweep.common.progress import ProgressCallback, ignore_progress
from dyssweep.common.text import fold_case, normalize_text
from dyssweep.common.validation import validate_config
from dyssweep.corpus.config import CorpusSettings
from dyssweep.corpus.prompts import assign_prompts
from dyssweep.corpus.readers.manifest import list_manifest_rows
from dyssweep.corpus.readers.manifest_rows import FRAME_NAME, ManifestRow, read_frame_rows
from dyssweep.corpus.readers.registry import list_corpus_entries
from dyssweep.corpus.recordings import Recording, SourceSelection, select_sources
from dyssweep.corpus.types import MISSING_VALUES, TRAITS, CorpusEntry, CorpusKind, Exclusion, Utterance
from dyssweep.errors import CorpusError, ExclusionReason, InvalidUtteranceError

if TYPE_CHECKING:
    import pandas as pd

# Control characters, surrogates from undecodable bytes, and Kaldi's token for an unknown word.
_INVALID_TEXT_PATTERN = re.compile(r"(?i)[\x00-\x1f\x7f-\x9f\ud800-\udfff]|<unk>")


@dataclass
class Speaker:
    """One speaker of a loaded corpus.

    Attributes:
        name: The name as the corpus spells it.
        recordings: The valid recordings, sorted by id.
        left_out: The excluded utterances, sorted by id.
        passed_over: The rejected files of utterances whose recording comes from another microphone.
        traits: The speaker's severity, intelligibility and etiology, where known.
    """

    name: str
    recordings: list[Recording] = field(default_factory=list)
    left_out: list[Exclusion] = field(default_factory=list)
    passed_over: list[Exclusion] = field(default_factory=list)
    traits: dict[str, str] = field(default_factory=dict)

    __repr__ = format_short_repr

    def count_exclusion_reasons(self) -> Counter[ExclusionReason]:
        return Counter(exclusion.reason for exclusion in self.left_out)


@dataclass(frozen=True)
class Corpus:
    """The loaded speakers of a corpus.

    Attributes:
        path: The corpus's directory or manifest.
        kind: The layout that was requested or detected.
        speakers: The speakers by name.
        remarks: Notes on which files the reader selected or could not access.
    """

    path: Path
    kind: CorpusKind
    speakers: dict[str, Speaker]
    remarks: tuple[str, ...] = ()

    __repr__ = format_short_repr

    @property
    def recordings(self) -> list[Recording]:
        """The recordings of all speakers."""
        return [recording for speaker in self.speakers.values() for recording in speaker.recordings]

    @property
    def left_out(self) -> list[Exclusion]:
        """The excluded utterances of all speakers."""
        return [exclusion for speaker in self.speakers.values() for exclusion in speaker.left_out]


def read_corpus(
    path: "Path | str | pd.DataFrame",
    *,
    speakers: Iterable[str] | None = None,
    language: str = "en",
    progress: ProgressCallback = ignore_progress,
    **settings: object,
) -> Corpus:
    """Load a corpus and validate its audio.

    Args:
        path: An unpacked corpus, a Kaldi data directory, or a manifest as a file or a DataFrame.
        speakers: The speakers to load. By default, all.
        language: The language code for normalising transcripts.
        progress: Called with a stage's name, and its completed and total counts.
        settings: Other keys of a sweep file's `corpus` section, such as `kind` and `only`.

    Returns:
        The corpus, whose speakers each have `recordings`, `left_out` and `traits`.

    Raises:
        DyssweepError: If a setting is invalid or the corpus cannot be listed. An invalid utterance is only excluded.
    """
    return load_corpus(path, speakers, language, progress, settings)


def load_corpus(
    path: "Path | str | pd.DataFrame",
    speakers: Iterable[str] | None,
    language: str,
    progress: ProgressCallback,
    settings: Mapping[str, object],
    validate_recording: Callable[[Recording], None] = lambda _: None,
) -> Corpus:
    """Load a corpus as `read_corpus` does. See `CorpusLoader` for `validate_recording`."""
    rows = None if isinstance(path, str | Path) else list(read_frame_rows(path))
    location = Path(path).expanduser() if isinstance(path, str | Path) else Path(FRAME_NAME).absolute()
    corpus_settings = validate_config(CorpusSettings, {"path": location, **settings}, ("corpus",))
    loader = CorpusLoader(corpus_settings, resolve_language(language), validate_recording, rows)
    requested_names = [speakers] if isinstance(speakers, str) else speakers
    names = loader.resolve_speakers(requested_names or loader.speaker_names)
    return loader.load_speakers(names, progress=progress)


class CorpusLoader:
    """Lists a corpus's speakers on construction, and opens audio only for those passed to `load_speakers`.

    Args:
        settings: The corpus's location and options.
        language: The language code for normalising transcripts.
        validate_recording: Raises `InvalidUtteranceError` to exclude a recording whose audio is valid.
        rows: A manifest's rows, to use instead of reading `settings.location`.

    Attributes:
        validate_recording: The argument, for loading other corpora by the same rule.
        speaker_names: All of the corpus's speakers, sorted.
    """

    def __init__(
        self,
        settings: CorpusSettings,
        language: str = "en",
        validate_recording: Callable[[Recording], None] = lambda _: None,
        rows: list[ManifestRow] | None = None,
    ) -> None:
        self.validate_recording = validate_recording
        self._settings = settings
        self._language = language
        if rows is None:
            self._kind, self._listing = list_corpus_entries(settings)
        else:
            self._kind, self._listing = "manifest", list_manifest_rows(rows, [settings.location], settings)
        self._entries_by_speaker: dict[str, list[CorpusEntry]] = {}
        self.speaker_names = sorted(self._listing.speakers)
        self._names_by_folded_name: dict[str, str] = {}
        for name in self.speaker_names:
            first_spelling = self._names_by_folded_name.setdefault(fold_case(name), name)
            if first_spelling != name:
                raise CorpusError(
                    f"{settings.location} has the speakers {first_spelling!a} and {name!a}. "
                    "Use one spelling for each person, and distinct names for different people."
                )

    def resolve_speakers(self, names: Iterable[str]) -> list[str]:
        """Match `names` case-insensitively, and return the corpus's spellings, sorted and without duplicates.

        Raises:
            CorpusError: If a name is not in the corpus.
        """
        resolved_names = set()
        for name in names:
            if fold_case(name) not in self._names_by_folded_name:
                suggestion = suggest_choice(name, self.speaker_names)
                raise CorpusError(f"'{name}' is not in {self._settings.location}. {suggestion}")
            resolved_names.add(self._names_by_folded_name[fold_case(name)])
        return sorted(resolved_names)

    def get_traits(self, name: str) -> dict[str, str]:
        """Return the traits of the speaker `name`, without opening any audio."""
        return _collect_traits(entry for entry in self._get_entries(name) if isinstance(entry, Utterance))

    def load_speakers(
        self,
        names: Iterable[str],
        *,
        is_preferred_copy: Callable[[Recording], bool] = lambda _: False,
        progress: ProgressCallback = ignore_progress,
    ) -> Corpus:
        """Validate the audio of some speakers, remove duplicates, and group the recordings into prompts.

        Args:
            names: Speaker names as the corpus spells them.
            is_preferred_copy: Selects which of several recordings with the same audio and text is retained. Ties go
                to the lowest id.
            progress: Receives the number of utterances checked.
        """
        speakers = {name: Speaker(name, traits=self.get_traits(name)) for name in names}
        utterances = []
        for speaker in speakers.values():
            valid_utterances, exclusions = self._partition_entries(speaker.name)
            utterances += valid_utterances
            speaker.left_out += exclusions

        utterances = self._prioritize_microphone(utterances)
        for selection in select_sources(utterances, self._language, progress):
            self._add_selection(speakers[selection.utterance.speaker], selection)

        for speaker in speakers.values():
            recordings, duplicates = _remove_duplicates(speaker.recordings, is_preferred_copy)
            speaker.recordings = assign_prompts(recordings, self._settings.twin_overlap, self._language)
            speaker.left_out += duplicates
            speaker.left_out.sort(key=lambda exclusion: exclusion.id)
        return Corpus(self._settings.location, self._kind, speakers, self._listing.remarks)

    def _get_entries(self, name: str) -> list[CorpusEntry]:
        if name not in self._entries_by_speaker:
            self._entries_by_speaker[name] = list(self._listing.speakers[name])
        return self._entries_by_speaker[name]

    def _partition_entries(self, name: str) -> tuple[list[Utterance], list[Exclusion]]:
        """Return a speaker's utterances whose audio should be validated, and the exclusions that need no audio."""
        entries = self._get_entries(name)
        exclusions = [entry for entry in entries if isinstance(entry, Exclusion)]
        utterances: dict[str, Utterance] = {}
        for entry in entries:
            if isinstance(entry, Exclusion):
                continue
            try:
                if entry.id in utterances:
                    raise InvalidUtteranceError("listed twice", "another directory has the same utterance.")
                self._validate_utterance(entry)
            except InvalidUtteranceError as error:
                exclusions.append(Exclusion(name, entry.id, error.reason, f"{entry.origin}: {error}"))
            else:
                utterances[entry.id] = entry
        return list(utterances.values()), exclusions

    def _validate_utterance(self, utterance: Utterance) -> None:
        if not (utterance.text or utterance.sap_transcript):
            raise InvalidUtteranceError("no transcript", "the utterance has no text. Add its transcript.")
        invalid_match = _INVALID_TEXT_PATTERN.search(utterance.text)
        if invalid_match:
            raise InvalidUtteranceError(
                "unusable transcript", f"the text contains {invalid_match[0]!a}, so it cannot be scored. Correct it."
            )
        if not normalize_text(utterance.text, self._language):
            transcript = utterance.sap_transcript or utterance.text
            raise InvalidUtteranceError("no words", f"the text {transcript!r} has no known words.")
        text_type = self._settings.only
        if text_type and utterance.is_sentence != (text_type == "sentences"):
            raise InvalidUtteranceError("filtered out", f"only {text_type} were requested.")
        if not utterance.audio:
            raise InvalidUtteranceError("no audio", "the utterance has no audio file.")

    def _add_selection(self, speaker: Speaker, selection: SourceSelection) -> None:
        """Add the selected recording to `speaker`, or else one exclusion that describes every rejected source."""
        recording = selection.recording
        if recording is None:
            detail = " ".join(rejection.detail for rejection in selection.rejections)
            speaker.left_out.append(replace(selection.rejections[0], detail=detail))
            return
        try:
            self.validate_recording(recording)
        except InvalidUtteranceError as error:
            detail = f"{recording.utterance.origin}: {error}"
            speaker.left_out.append(Exclusion(speaker.name, recording.id, error.reason, detail))
        else:
            speaker.recordings.append(recording)
            speaker.passed_over += selection.rejections

    def _prioritize_microphone(self, utterances: list[Utterance]) -> list[Utterance]:
        """Move the configured microphone to the front of each utterance's sources."""
        microphone = self._settings.microphone
        if not microphone:
            return utterances
        folded_microphone = fold_case(microphone)
        available = sorted({source.microphone for utterance in utterances for source in utterance.audio} - {""})
        if folded_microphone not in map(fold_case, available):
            advice = "This kind of corpus has one file for each utterance."
            if available:
                advice = suggest_choice(microphone, available)
            raise CorpusError(f"{self._settings.location}: these speakers have no microphone '{microphone}'. {advice}")

        reordered_utterances = []
        for utterance in utterances:
            sources = sorted(utterance.audio, key=lambda source: fold_case(source.microphone) != folded_microphone)
            reordered_utterances.append(replace(utterance, audio=tuple(sources)))
        return reordered_utterances


def _collect_traits(utterances: Iterable[Utterance]) -> dict[str, str]:
    """Return the traits that have one value, ignoring case. One that varies does not describe the speaker."""
    values_by_trait = defaultdict(set)
    for utterance in utterances:
        for trait in TRAITS:
            value = utterance.labels.get(trait, "")
            folded_value = fold_case(value)
            if folded_value not in MISSING_VALUES:
                values_by_trait[trait].add(folded_value if trait == "severity" else value)

    traits = {}
    for trait, values in values_by_trait.items():
        if len({fold_case(value) for value in values}) == 1:
            traits[trait] = min(values)
    return traits


def _remove_duplicates(
    recordings: Sequence[Recording], is_preferred_copy: Callable[[Recording], bool]
) -> tuple[list[Recording], list[Exclusion]]:
    """Return one recording for each distinct pair of samples and text, sorted by id, and the other copies."""
    originals: dict[tuple[str, str], Recording] = {}
    duplicates = []
    for recording in sorted(recordings, key=lambda recording: (not is_preferred_copy(recording), recording.id)):
        original = originals.setdefault((recording.decoded_hash, recording.normalized_text), recording)
        if original is not recording:
            utterance = recording.utterance
            detail = f"{utterance.origin}: it has the same audio and text as {original.id}, which is retained."
            duplicates.append(Exclusion(utterance.speaker, utterance.id, "copy of another clip", detail))
    return sorted(originals.values(), key=lambda recording: recording.id), duplicates
