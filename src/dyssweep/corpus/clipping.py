"""Counting the clipped recordings of each speaker and microphone."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dyssweep.audio.io import decode_mono, read_source_audio
from dyssweep.audio.levels import is_clipped
from dyssweep.audio.source import AudioSource
from dyssweep.corpus.recordings import Recording
from dyssweep.errors import CorpusError, DependencyError

MAX_UNUSED_FILES = 40
"""The number of unused files that are decoded for one speaker and microphone."""


class ClippingCount(NamedTuple):
    """The number of one microphone's files that were `checked`, and how many of those are `clipped`."""

    microphone: str
    clipped: int
    checked: int


def count_clipping(recordings: Sequence[Recording]) -> list[ClippingCount]:
    """Return a count for each microphone of one speaker's `recordings`, with the most checked first.

    Every recording is counted. Files from the other microphones of their utterances are sampled at even intervals.
    """
    flags_by_microphone: dict[str, list[bool]] = defaultdict(list)
    unused_by_microphone: dict[str, list[AudioSource]] = defaultdict(list)
    for recording in recordings:
        flags_by_microphone[recording.source.microphone or recording.get_label("microphone")].append(
            recording.is_clipped
        )
        for source in recording.utterance.audio:
            if source != recording.source:
                unused_by_microphone[source.microphone].append(source)
    for microphone, sources in unused_by_microphone.items():
        flags_by_microphone[microphone] += _check_sample(sources)
    counts = [ClippingCount(name, sum(flags), len(flags)) for name, flags in flags_by_microphone.items() if flags]
    return sorted(counts, key=lambda count: (-count.checked, count.microphone))


def _check_sample(sources: Sequence[AudioSource]) -> Iterator[bool]:
    """Yield whether each of up to `MAX_UNUSED_FILES` of `sources` is clipped, skipping any that cannot be decoded."""
    sample_size = min(MAX_UNUSED_FILES, len(sources))
    for index in range(sample_size):
        source = sources[index * len(sources) // sample_size]
        try:
            audio = read_source_audio(source)
            decoded = decode_mono(audio.content, source)
        except (CorpusError, DependencyError):
            continue
        yield is_clipped(decoded.frames, decoded.is_lossy or not audio.is_portable)
