"""Content hashes that are the same in every process and on every machine."""

import hashlib
import json

_DIGEST_LENGTH = 24


def hash_json(value: object) -> str:
    """Return a truncated SHA-256 digest, in hexadecimal, of `value` serialised as JSON with sorted keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:_DIGEST_LENGTH]


def hash_bytes(content: bytes) -> str:
    """Return the SHA-256 digest of `content`, in hexadecimal."""
    return hashlib.sha256(content).hexdigest()
