"""What a launch sends to a cluster: this package's code, the pending work, and the files that the work reads.

Files are addressed by the digest of their contents, so that a head never receives the same bytes twice.
"""

import io
import zipfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from dyssweep.augment.external import AudioPaths, convert_audio_file, find_audio_files
from dyssweep.common.hashing import hash_bytes, hash_json
from dyssweep.errors import ClusterError
from dyssweep.hub import hash_model_directory, list_model_files
from dyssweep.planning.resume import PendingWork
from dyssweep.runtime.resources import ResourceRequest
from dyssweep.storage.trial_store import list_trial_files
from dyssweep.training.spec import TrialSpec

BLOCK_BYTES = 32 * 2**20
_BlockReader = Callable[[Path, int], bytes]
"""Returns the block of a file that starts at an offset."""


class FileBlock(NamedTuple):
    """Up to `BLOCK_BYTES` consecutive bytes of a file."""

    file_name: str
    digest: str


Bundle = list[FileBlock]
"""A directory, as the blocks of each of its files in order."""


@dataclass(frozen=True)
class JobRequest:
    """The first object that a job receives.

    Attributes:
        pending: The trials and studies to run.
        resource_request: What each trial needs.
        bundles: Augmentation audio, and the models that a node cannot download, by the `hash_json` of their paths on
            the launcher's machine or of their names on the hub.
        trial_bundles: The files of `PendingWork.stored_trials`, by key.
        digests: Every recording and block that the trials read, in the order that is quickest to read from disk.
    """

    pending: PendingWork
    resource_request: ResourceRequest
    bundles: dict[str, Bundle]
    trial_bundles: dict[str, Bundle]
    digests: list[str]


class JobPayload:
    """Builds the `JobRequest` for `pending`, and reads the contents that the job then asks for.

    Attributes:
        request: The job's request.

    Raises:
        ClusterError: A model or an augmentation file has changed since the sweep was planned.
        ModelError: A gated or private model could not be downloaded.
    """

    def __init__(self, pending: PendingWork, resource_request: ResourceRequest) -> None:
        self._readers: dict[str, Callable[[], bytes]] = {}  # by digest
        _convert_cached.cache_clear()  # the file may have changed since an earlier launch in this process
        specs = list({spec.data_key: spec for spec in pending.representative_trials}.values())
        self._add_recordings(specs)
        bundles = self._add_models(specs) | self._add_augmentation_audio(pending, specs)
        trial_bundles = {key: self._add_bundle(list_trial_files(path)) for key, path in pending.stored_trials.items()}
        self.request = JobRequest(pending, resource_request, bundles, trial_bundles, list(self._readers))

    def read_content(self, digest: str) -> bytes:
        """Return the recording or block that has `digest`, one of `request.digests`."""
        return self._readers[digest]()

    def _add_recordings(self, specs: Iterable[TrialSpec]) -> None:
        recordings = {}
        for spec in specs:
            for recording in (*spec.speaker_recordings, *spec.extra_recordings):
                recordings[recording.digest] = recording
        for recording in sorted(recordings.values(), key=lambda recording: recording.source.read_order):
            self._readers[recording.digest] = recording.read_bytes

    def _add_models(self, specs: Iterable[TrialSpec]) -> dict[str, Bundle]:
        """Add the local models, and the gated and private ones, so that the user's token stays on this machine."""
        bundles = {}
        for checkpoint in {spec.checkpoint for spec in specs}:
            if not (checkpoint.is_local or checkpoint.requires_token()):
                continue
            directory = checkpoint.download()
            paths_by_name = {path.name: path for path in list_model_files(directory)}
            bundles[hash_json(checkpoint.name)] = self._add_bundle(paths_by_name)
            if checkpoint.is_local:
                _check_unchanged(checkpoint.name, hash_model_directory(directory), checkpoint.revision)
        return bundles

    def _add_augmentation_audio(self, pending: PendingWork, specs: Sequence[TrialSpec]) -> dict[str, Bundle]:
        planned_digests = _get_planned_file_digests(specs)
        paths_by_hash = {hash_json(paths): paths for recipe in pending.recipes for paths in recipe.augmentation_paths}
        bundles = {}
        for paths_hash, paths in paths_by_hash.items():
            files = find_audio_files(paths)
            bundles[paths_hash] = [block for index, path in enumerate(files) for block in self._add_audio(index, path)]
            actual_digest = hash_json([hash_bytes(path.read_bytes()) for path in files])
            _check_unchanged(paths, actual_digest, planned_digests[paths_hash])
        return bundles

    def _add_audio(self, index: int, path: Path) -> Bundle:
        """Add one augmentation file, converted if it needs FFmpeg, which nodes do not have.

        The copies are named by `index`, so that a seed selects the same file on every machine.
        """
        content = _convert_cached(path)
        if content is None:
            return self._add_bundle({f"{index:09}{path.suffix}": path})
        # audiomentations lists files by their suffix, and libsndfile detects the format from the contents.
        return self._add_file(f"{index:09}.wav", path, len(content), _read_converted_block)

    def _add_bundle(self, paths_by_name: Mapping[str, Path]) -> Bundle:
        bundle = []
        for name, path in paths_by_name.items():
            bundle += self._add_file(name, path, path.stat().st_size, _read_block)
        return bundle

    def _add_file(self, name: str, path: Path, size: int, read_block: _BlockReader) -> Bundle:
        blocks = []
        for offset in _list_block_offsets(size):
            digest = hash_bytes(read_block(path, offset))
            self._readers[digest] = partial(_read_verified_block, read_block, path, offset, digest)
            blocks.append(FileBlock(name, digest))
        return blocks


def hash_bundle_directory(directory: Path) -> str:
    """Return the `hash_json` of the bundle that the files in `directory` form, in the order of their names."""
    bundle = []
    for path in sorted(directory.iterdir()):
        for offset in _list_block_offsets(path.stat().st_size):
            bundle.append(FileBlock(path.name, hash_bytes(_read_block(path, offset))))
    return hash_json(bundle)


def build_code_archive() -> bytes:
    """Return this package as a ZIP archive, for a Ray working directory. The same code gives the same bytes."""
    package_directory = Path(__file__).parents[1]
    # The stubs are needed at run time, since they list the names that are imported lazily.
    paths = [*package_directory.rglob("*.py"), *package_directory.rglob("*.pyi")]
    release = version("dyssweep")
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path in sorted(paths):
            name = str(path.relative_to(package_directory.parent))
            archive.writestr(zipfile.ZipInfo(name), path.read_bytes())  # a bare ZipInfo has a fixed timestamp
        metadata = f"Metadata-Version: 2.1\nName: dyssweep\nVersion: {release}\n"
        archive.writestr(zipfile.ZipInfo(f"dyssweep-{release}.dist-info/METADATA"), metadata)
    return buffer.getvalue()


def _get_planned_file_digests(specs: Iterable[TrialSpec]) -> Mapping[str, str]:
    """Return `TrainingSpec.file_digests`, which is the same for all of a sweep's trials that have any."""
    for spec in specs:
        if spec.training and spec.training.file_digests:
            return spec.training.file_digests
    return {}


def _check_unchanged(paths: AudioPaths, actual_digest: str, planned_digest: str) -> None:
    """The trial keys depend on the files' contents at planning time, so other contents must not be sent."""
    if actual_digest != planned_digest:
        raise ClusterError(f"{paths} has changed since the launch began. Launch again.")


def _list_block_offsets(size: int) -> range:
    return range(0, max(size, 1), BLOCK_BYTES)  # an empty file still needs a block


@lru_cache(maxsize=1)
def _convert_cached(path: Path) -> bytes | None:
    """A file's blocks are read in order, so it is converted once for hashing, and once more if the head lacks it."""
    return convert_audio_file(path)


def _read_converted_block(path: Path, offset: int) -> bytes:
    return (_convert_cached(path) or b"")[offset : offset + BLOCK_BYTES]


def _read_block(path: Path, offset: int) -> bytes:
    with path.open("rb") as file:
        file.seek(offset)
        return file.read(BLOCK_BYTES)


def _read_verified_block(read_block: _BlockReader, path: Path, offset: int, expected_digest: str) -> bytes:
    content = read_block(path, offset)
    if hash_bytes(content) != expected_digest:
        raise ClusterError(f"{path} changed while it was being sent to the cluster. Launch again.")
    return content
