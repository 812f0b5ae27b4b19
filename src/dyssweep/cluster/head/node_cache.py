"""Caching the files that trials read on each worker node: models from the hub, and bundles from the head."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import ray
from filelock import FileLock

from dyssweep.augment.external import AudioPaths
from dyssweep.cluster.paths import BUNDLES_DIRECTORY, CONTENT_DIRECTORY, create_node_directory
from dyssweep.cluster.payload import BLOCK_BYTES, Bundle, hash_bundle_directory
from dyssweep.cluster.versions import describe_version_mismatch
from dyssweep.common.files import append_and_sync, atomic_write, remove_temporary_files
from dyssweep.common.hashing import hash_bytes, hash_json
from dyssweep.errors import ClusterError, DyssweepError
from dyssweep.execution.workloads import NodeError
from dyssweep.hub import Checkpoint
from dyssweep.training.spec import TrialSpec

_VersionItems = tuple[tuple[str, str], ...]
"""Package names and versions, in a hashable form."""
_verified_directories: set[Path] = set()
"""The copies of bundles that this process has compared with their digests."""


@dataclass(frozen=True)
class SharedBundle:
    """A bundle in Ray's object store.

    Attributes:
        digest: Identifies the bundle's contents, and names its directory on each node.
        batch_refs: References to lists of `(file_name, content)`, where `content` is appended to that file.
    """

    digest: str
    batch_refs: list[ray.ObjectRef[list[tuple[str, bytes]]]]


def put_bundle(bundle: Bundle, read_content: Callable[[str], bytes]) -> SharedBundle:
    """Put `bundle` into the object store, in batches of about `BLOCK_BYTES`. `read_content` takes a digest.

    Raises:
        ClusterError: The head's copy of a block does not have its digest.
    """
    batch_refs = []
    batch = []
    batch_bytes = 0
    for block in bundle:
        content = read_content(block.digest)
        if hash_bytes(content) != block.digest:
            path = create_node_directory(CONTENT_DIRECTORY) / block.digest
            path.unlink(missing_ok=True)
            raise ClusterError(f"The head's copy of {block.file_name} was damaged. Launch again to upload it again.")
        batch.append((block.file_name, content))
        batch_bytes += len(content)
        if batch_bytes >= BLOCK_BYTES:
            batch_refs.append(ray.put(batch))
            batch = []
            batch_bytes = 0
    batch_refs.append(ray.put(batch))
    return SharedBundle(hash_json(bundle), batch_refs)


@dataclass(frozen=True)
class ClusterEnvironment:
    """The `NodeEnvironment` of a cluster's worker nodes.

    Attributes:
        expected_versions: The launcher's package versions.
        bundles: The contents of `JobRequest.bundles`.
    """

    expected_versions: _VersionItems
    bundles: dict[str, SharedBundle]

    def get_model_directory(self, checkpoint: Checkpoint) -> Path:
        _check_versions(self.expected_versions)
        if hash_json(checkpoint.name) in self.bundles:
            return Path(self._get_local_copy(checkpoint.name))
        return _download_checkpoint(checkpoint)

    def localize_paths(self, spec: TrialSpec) -> TrialSpec:
        return spec.with_remapped_paths(self._get_local_copy)

    def _get_local_copy(self, launcher_paths: AudioPaths) -> str:
        """Return this node's directory with the files of `launcher_paths`. Each process verifies it on first use."""
        bundle = self.bundles[hash_json(launcher_paths)]
        with _reraise_as_node_error():
            directory = create_node_directory(BUNDLES_DIRECTORY) / bundle.digest
            if directory not in _verified_directories and not _is_intact(directory):
                _replace_copy(bundle, directory)
        _verified_directories.add(directory)
        return str(directory)


def _is_intact(directory: Path) -> bool:
    """Return whether `directory` holds exactly the bundle whose digest is its name."""
    try:
        return hash_bundle_directory(directory) == directory.name
    except (FileNotFoundError, IsADirectoryError):
        return False


def _replace_copy(bundle: SharedBundle, directory: Path) -> None:
    with FileLock(directory.parent / ".lock"):  # the node's other workers need the bundle at the same time
        remove_temporary_files(directory.parent)
        if _is_intact(directory):
            return
        shutil.rmtree(directory, ignore_errors=True)
        _write_bundle(bundle, directory)
        if not _is_intact(directory):
            raise NodeError(f"The files written to {directory} differ from the launcher's. Check the node's disk.")


def _write_bundle(bundle: SharedBundle, directory: Path) -> None:
    with atomic_write(directory) as temporary_directory:
        temporary_directory.mkdir()
        for reference in bundle.batch_refs:
            for file_name, content in ray.get(reference):
                append_and_sync(temporary_directory / file_name, content)


@cache
def _check_versions(expected_versions: _VersionItems) -> None:
    mismatch = describe_version_mismatch(dict(expected_versions))
    if mismatch:
        raise NodeError(mismatch)


@cache
def _download_checkpoint(checkpoint: Checkpoint) -> Path:
    hint = " If the nodes cannot reach the hub, set model to a local directory, which is then sent to them."
    with _reraise_as_node_error(hint):
        return checkpoint.download()


@contextmanager
def _reraise_as_node_error(hint: str = "") -> Iterator[None]:
    try:
        yield
    except DyssweepError as error:
        raise NodeError(f"{error}{hint}") from None
    except OSError as error:
        raise NodeError(f"{error.filename}: {error.strerror}. Fix that on the node.") from None
