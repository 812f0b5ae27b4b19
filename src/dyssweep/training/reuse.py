"""Finding the completed trial whose adapter and transcripts another trial can reuse."""

from collections.abc import Iterable, Iterator, Mapping

from dyssweep.storage.trial_store import ADAPTER_DIRECTORY
from dyssweep.training.spec import ADAPTER_KEY_LENGTH, TrialSpec

FileContents = Mapping[str, bytes]
"""The contents of a directory's files, by relative path."""


class SourceIndex:
    """Trial keys, indexed by the `TrialSpec.adapter_key` with which each begins."""

    def __init__(self, keys: Iterable[str] = ()) -> None:
        self._keys_by_adapter: dict[str, list[str]] = {}
        for key in keys:
            self.add(key)

    def add(self, key: str) -> None:
        self._keys_by_adapter.setdefault(key[:ADAPTER_KEY_LENGTH], []).append(key)

    def iter_sources(self, spec: TrialSpec) -> Iterator[str]:
        """Yield the keys of the trials that `spec` can reuse: first those with its transcripts, then its adapter."""
        if spec.purpose != "test":  # a candidate's adapter is not stored, and a warm start is not decoded
            return
        keys = self._keys_by_adapter.get(spec.adapter_key, ())
        yield from (key for key in keys if key.startswith(spec.decoder_key))
        if spec.training:
            yield from (key for key in keys if not key.startswith(spec.decoder_key))

    def find_source(self, spec: TrialSpec) -> str | None:
        """Return the first key of `iter_sources`, or None."""
        return next(self.iter_sources(spec), None)


def extract_adapter_files(trial_files: FileContents) -> dict[str, bytes]:
    """Return the adapter's files among a trial's output files, by their path in the adapter directory."""
    prefix = f"{ADAPTER_DIRECTORY}/"
    return {name.removeprefix(prefix): content for name, content in trial_files.items() if name.startswith(prefix)}
