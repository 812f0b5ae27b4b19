"""Turning a recording and its transcript into a row of results, for a trial or for `evaluate`."""

from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

from dyssweep.analysis.scoring import score_transcript
from dyssweep.common.text import format_training_text, normalize_text
from dyssweep.corpus.recordings import Recording
from dyssweep.engine.base import TargetText, Transcript
from dyssweep.engine.whisper.normalizer import normalize_as_whisper
from dyssweep.storage.records import AUDIO_DIGEST_LENGTH, UtteranceResult


@dataclass(frozen=True)
class TranscriptScorer:
    """Scores texts in `language`. The `normalizer` "whisper" loads its spellings from `model_directory`."""

    language: str
    normalizer: str
    model_directory: Path

    def create_row(self, recording: Recording, transcript: Transcript, seen: str = "") -> UtteranceResult:
        normalize = None
        if self.normalizer == "whisper":
            normalize = partial(normalize_as_whisper, language=self.language, model_directory=self.model_directory)
        marked_text = recording.utterance.sap_transcript
        scored = score_transcript(recording.text, transcript.text, marked_text, self.language, normalize)
        return UtteranceResult(
            utterance=recording.id,
            prompt=recording.prompt,
            reference=scored.reference,
            hypothesis=scored.hypothesis,
            **asdict(scored.counts),
            looped=transcript.looped,
            seconds=round(recording.seconds, 3),
            raw_reference=recording.text,
            raw_hypothesis=transcript.text,
            seen=seen,
            sap_transcript=marked_text,
            audio_digest=get_audio_digest(recording),
        )


def get_audio_digest(recording: Recording) -> str:
    """Return the digest by which results and adapters refer to the recording's audio."""
    return recording.digest[:AUDIO_DIGEST_LENGTH]


def get_target_text(recording: Recording, language: str) -> TargetText:
    """Return the recording's text as a model should write it."""
    spoken = normalize_text(recording.text, language, fold=False)
    return TargetText(format_training_text(recording.text, language), spoken)
