"""The entries that a corpus lists, before any audio is opened.

`dyssweep --help` imports this module, so it must not import a large library.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from dyssweep.audio.source import AudioSource
from dyssweep.common.text import is_sentence
from dyssweep.errors import ExclusionReason

CorpusKind = Literal["auto", "torgo", "uaspeech", "sap", "manifest", "kaldi", "euphonia", "demo"]
TextType = Literal["words", "sentences"]

# Whether a test recording's prompt also occurs in the training set.
SEEN = "seen"
UNSEEN = "unseen"

CONTROL = "control"
"""The severity of a speaker without dysarthria."""

TRAITS = ("severity", "intelligibility", "etiology")
"""The labels that describe a speaker rather than an utterance."""
MISSING_VALUES = ("", "na", "n/a", "nan", "null")
"""The case-folded values that mean that a trait is unknown."""


@dataclass(frozen=True)
class Utterance:
    """One spoken instance of a text, as a corpus lists it.

    Attributes:
        id: Unique within the speaker, and independent of the corpus's location.
        speaker: The speaker's name.
        text: The transcript.
        audio: One source for each microphone, in order of preference.
        origin: The file and line that list the utterance, for messages.
        prompt: The text that the speaker was asked to read, if the corpus distinguishes it from the transcript.
        sap_transcript: The transcript with its Speech Accessibility Project markup, if it has any.
        labels: Other metadata, such as the session, by lower-case name.
    """

    id: str
    speaker: str
    text: str
    audio: tuple[AudioSource, ...]
    origin: str
    prompt: str = ""
    sap_transcript: str = ""
    labels: Mapping[str, str] = field(default_factory=dict, hash=False)

    @property
    def is_sentence(self) -> bool:
        return is_sentence(self.prompt or self.text)


@dataclass(frozen=True)
class Exclusion:
    """An utterance, or one microphone's file, that cannot be used.

    Attributes:
        speaker: The speaker's name.
        id: The utterance's id.
        reason: The category of the problem.
        detail: A message that names the file and the cause.
    """

    speaker: str
    id: str
    reason: ExclusionReason
    detail: str


CorpusEntry = Utterance | Exclusion


class PathRemark(str):
    """A remark that lists paths in a corpus. A report shows `without_directories` instead."""

    without_directories: str


@dataclass(frozen=True)
class CorpusListing:
    """The output of a corpus reader.

    Attributes:
        speakers: Each speaker's entries. They may be generated lazily, and can be iterated only once.
        remarks: Notes on which files the reader selected or could not access. They contain no absolute path.
    """

    speakers: Mapping[str, Iterable[CorpusEntry]]
    remarks: tuple[str, ...] = ()


def is_synthetic(speakers: Iterable[str]) -> bool:
    """Return whether all of `speakers` are synthetic voices, as in the demo corpus and any copy of it."""
    return all(speaker.startswith("synthetic-") for speaker in speakers)
