"""The hashes that identify audio. One that is stored must not depend on a lossy decoder, whose output varies."""

import hashlib
from functools import lru_cache

import numpy as np
from blake3 import blake3

from dyssweep.audio.io import Samples, SourceAudio, open_source
from dyssweep.audio.source import AudioSource
from dyssweep.common.hashing import hash_bytes


def compute_digest(source: AudioSource, audio: SourceAudio) -> str:
    """Return a SHA-256 digest of `audio`, which was read from `source`, that is the same on every machine.

    If the content is not portable, the digest covers the source file and the segment's bounds instead.
    """
    if audio.is_portable:
        return hash_bytes(audio.content)
    status = source.path.stat()
    file_digest = _hash_source_file(AudioSource(source.path, row=source.row), status.st_size, status.st_ctime_ns)
    # This must differ from `file_digest`, under which a cluster stores the undecoded file if it is also used as noise.
    return hash_bytes(f"{file_digest} {source.offset} {source.duration}".encode())


def hash_samples(samples: Samples) -> str:
    """Return a 128-bit BLAKE3 digest of `samples`. SHA-256 would take longer than decoding them."""
    return blake3(np.ascontiguousarray(samples).view(np.uint8).data).hexdigest(16)


@lru_cache(16)  # consecutive segments share a file
def _hash_source_file(source: AudioSource, size: int, ctime_ns: int) -> str:
    """`size` and `ctime_ns` invalidate the cache when the file changes."""
    with open_source(source) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]
