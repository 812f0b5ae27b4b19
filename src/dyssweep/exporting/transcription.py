"""Transcribing files, directories, manifests and arrays. Torch is imported only after they have been validated."""

from collections.abc import Iterable
from pathlib import Path

from dyssweep.audio.io import SAMPLE_RATE
from dyssweep.audio.vad import has_speech
from dyssweep.engine.decode_options import VocabularyMode
from dyssweep.exporting.audio_inputs import AudioInput, expand_audio_inputs
from dyssweep.exporting.model_source import ModelSource, VocabularySource


class Transcripts(list[str]):
    """A list of transcripts.

    Attributes:
        names: Each one's file path, utterance ID in a manifest, or position among the inputs.
    """

    names: list[str]


def transcribe(
    adapter_folder: Path | str,
    audio: AudioInput | Iterable[AudioInput],
    *,
    sample_rate: int = SAMPLE_RATE,
    language: str | None = None,
    beams: int | None = None,
    vocabulary: VocabularySource | None = None,
    vocabulary_mode: VocabularyMode | None = None,
    device: str = "auto",
) -> Transcripts:
    """Transcribe audio. With an export, each decoding option defaults to that of the arm that trained it.

    Args:
        adapter_folder: A directory that `export` wrote, a model directory, or a name on the Hugging Face hub.
        audio: An audio file, a directory of them, a manifest or an array of samples, or a list of any of these.
        sample_rate: The sample rate of the arrays, in hertz.
        language: The language of the speech. Default: the export's, or else `en`.
        beams: The width of the beam search. 1 is greedy decoding.
        vocabulary: The path of a file with one word or phrase on each line, or a list of them. `[]` is no vocabulary.
        vocabulary_mode: `bias` prefers the entries, `words` allows only sequences of them, and `phrases` exactly one.
        device: `cpu`, `cuda` or `cuda:N`. `auto` uses a GPU if there is one.

    Returns:
        One transcript for each recording, which is empty for silence or steady noise.

    Raises:
        ConfigError: If an option is invalid.
        ModelError: If the export is incomplete or damaged, or its local base model has moved or changed.
        DependencyError: If torch cannot compute on the selected GPU.
        DivergenceError: If the model's output is not finite.
    """
    source = ModelSource.find(adapter_folder, language)
    options = source.resolve_options(beams, vocabulary, vocabulary_mode)
    recordings = expand_audio_inputs(audio, sample_rate)
    # This also fails on an unreadable file before the model is loaded.
    speech_indices = [index for index, recording in enumerate(recordings) if has_speech(recording.load())]

    transcripts = Transcripts([""] * len(recordings))
    transcripts.names = [recording.name for recording in recordings]
    decoded = source.load(device).transcribe((recordings[index].load() for index in speech_indices), options)
    for index, transcript in zip(speech_indices, decoded, strict=True):
        transcripts[index] = transcript.text
    return transcripts
