"""Detecting the kind of a corpus, and dispatching to its reader."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from dyssweep.audio.source import AUDIO_SUFFIXES
from dyssweep.common.formatting import format_items
from dyssweep.corpus.config import CorpusSettings
from dyssweep.corpus.readers import euphonia, kaldi, manifest, manifest_files, sap, torgo, uaspeech
from dyssweep.corpus.readers.directories import DirectoryIndex, index_tree
from dyssweep.corpus.types import CorpusKind, CorpusListing, PathRemark
from dyssweep.errors import CorpusError, format_parameter


class _Detector(NamedTuple):
    """A test for a directory that is characteristic of a corpus kind, and a description of it for messages."""

    matches: Callable[[DirectoryIndex], bool]
    description: str


_DETECTORS: dict[CorpusKind, _Detector] = {
    "manifest": _Detector(
        manifest_files.has_manifest, "a manifest.csv, a metadata.csv, Common Voice's validated.tsv or parquet files"
    ),
    "kaldi": _Detector(kaldi.is_data_directory, "Kaldi's wav.scp"),
    "torgo": _Detector(torgo.is_session_directory, "TORGO's directories, such as F01/Session1/prompts"),
    "uaspeech": _Detector(uaspeech.is_speaker_directory, "UA-Speech's files, such as M05/M05_B1_C1_M5.wav"),
    "sap": _Detector(sap.is_speaker_directory, "SAP's files, such as UUID/UUID.json"),
    "euphonia": _Detector(euphonia.is_utterance_directory, "Project Euphonia's files, such as data/0/phrase.txt"),
}
_FILE_LIST_KINDS: tuple[CorpusKind, ...] = ("manifest", "kaldi")
"""The kinds whose audio files are listed explicitly, rather than found by traversing directories."""
_ARCHIVE_SUFFIXES = (".zip", ".tar", ".tgz", ".gz", ".bz2", ".xz", ".7z")


def list_corpus_entries(settings: CorpusSettings) -> tuple[CorpusKind, CorpusListing]:
    """Return the kind and the entries of the corpus at `settings.location`, without opening any audio.

    Raises:
        CorpusError: If the path is not a corpus of the requested kind, or its kind is ambiguous.
        InputFileError: If a manifest or a Kaldi file is malformed.
    """
    path = Path(os.path.abspath(settings.location))  # noqa: PTH100 (Path.resolve would replace the names of links)
    if not path.exists():
        raise CorpusError(f"There is no corpus at {path}. Check the path.")
    if not path.is_file():
        return _list_directory(path, settings.kind, settings)
    if path.suffix.lower() in _ARCHIVE_SUFFIXES:
        raise CorpusError(f"{path} is an archive. Unpack it, and give the directory.")
    if path.name.lower() == "wav.scp" or settings.kind == "kaldi":
        return _list_directory(path.parent, "kaldi", settings)
    if settings.kind in ("uaspeech", "sap", "euphonia") or path.suffix.lower() in AUDIO_SUFFIXES:
        raise CorpusError(f"{path} is one file. Give the corpus's directory, or a manifest with the kind 'manifest'.")
    kind: CorpusKind = "manifest" if settings.kind == "auto" else settings.kind
    return kind, manifest.read_manifests([path], settings)


def _list_directory(
    root: Path, requested_kind: CorpusKind, settings: CorpusSettings
) -> tuple[CorpusKind, CorpusListing]:
    directories = index_tree(root)
    kind = _resolve_kind(directories, requested_kind)
    listing, read_paths = _run_reader(directories, kind, settings)
    remarks = list(listing.remarks)

    unread_paths = [path for path in manifest_files.find_possible_manifests(directories) if path not in read_paths]
    if unread_paths:
        template = (
            "These files look like manifests, but were not read: {}. To use one, give its path, or add its rows to a "
            "manifest that is read."
        )
        remarks.append(
            _create_path_remark(template, unread_paths, root, format_items(path.name for path in unread_paths))
        )
    unreadable_paths = [path for directory in directories for path in directory.unreadable_paths]
    if unreadable_paths and kind not in _FILE_LIST_KINDS:
        template = "These broken links or unreadable directories were skipped: {}."
        remarks.append(_create_path_remark(template, unreadable_paths, root, f"{len(unreadable_paths):,} in total"))
    return kind, replace(listing, remarks=tuple(remarks))


def _create_path_remark(template: str, paths: Sequence[Path], root: Path, summary: str) -> PathRemark:
    """Fill in `template` with `paths`, and with `summary` for the version that has no directory names."""
    remark = PathRemark(template.format(_format_paths(paths, root)))
    remark.without_directories = template.format(summary)
    return remark


def _format_paths(paths: Iterable[Path], root: Path) -> str:
    return format_items(path.relative_to(root) for path in paths)


def _resolve_kind(directories: Sequence[DirectoryIndex], requested_kind: CorpusKind) -> CorpusKind:
    """Verify `requested_kind` against the tree `directories`, or detect the kind if it is "auto"."""
    root = directories[0]
    detected_kinds = [kind for kind, detector in _DETECTORS.items() if any(map(detector.matches, directories))]
    if requested_kind == "auto":
        return _select_detected_kind(directories, detected_kinds)
    if requested_kind in detected_kinds:
        return requested_kind
    if requested_kind == "torgo" and any(directory.list_by_stem(".parquet") for directory in directories):
        return requested_kind  # the Hugging Face copy
    hint = f" It looks like the kind {format_items(detected_kinds, ' or ')}." if detected_kinds else ""
    raise CorpusError(
        f"{root.path} does not contain {_DETECTORS[requested_kind].description}.{hint} Check the path and the kind."
    )


def _select_detected_kind(directories: Sequence[DirectoryIndex], detected_kinds: Sequence[CorpusKind]) -> CorpusKind:
    root = directories[0]
    if not detected_kinds:
        descriptions = "; ".join(detector.description for detector in _DETECTORS.values())
        manifests = _format_paths(manifest_files.find_possible_manifests(directories), root.path)
        hint = f" These files look like manifests: {manifests}." if manifests else ""
        raise CorpusError(
            f"{root.path} contains none of these: {descriptions}. Give an unpacked corpus, or the path of a "
            f"manifest.{hint}"
        )
    if len(detected_kinds) == 1:
        return detected_kinds[0]
    # A list of files at the root takes precedence over other lists, and over the recordings that it may list.
    if set(detected_kinds) <= {*_FILE_LIST_KINDS, "euphonia"}:
        kinds_at_root = [kind for kind in _FILE_LIST_KINDS if _DETECTORS[kind].matches(root)]
        if len(kinds_at_root) == 1:
            return kinds_at_root[0]
    raise CorpusError(
        f"{root.path} contains several kinds ({format_items(detected_kinds)}). Give the path of one, or set "
        f"corpus.kind ({format_parameter('kind')})."
    )


def _run_reader(
    directories: Sequence[DirectoryIndex], kind: CorpusKind, settings: CorpusSettings
) -> tuple[CorpusListing, set[Path]]:
    """Return the corpus's entries, and the manifests or `wav.scp` files that list them."""
    match kind:
        case "torgo" if any(map(torgo.is_session_directory, directories)):
            return torgo.read_torgo(directories), set()
        case "uaspeech":
            return uaspeech.read_uaspeech(directories), set()
        case "sap":
            return sap.read_sap(directories), set()
        case "euphonia":
            return euphonia.read_euphonia(directories, settings), set()
        case "kaldi":
            data_directories = _select_outermost(directories, kaldi.is_data_directory)
            paths = [directory.path / directory.files["wav.scp"] for directory in data_directories]
            return kaldi.read_kaldi(data_directories, settings), set(paths)
        case _:
            paths = []
            for directory in _select_outermost(directories, manifest_files.has_manifest):
                paths += manifest_files.find_manifests(directory)
            return manifest.read_manifests(paths, settings), set(paths)


def _select_outermost(
    directories: Sequence[DirectoryIndex], matches: Callable[[DirectoryIndex], bool]
) -> list[DirectoryIndex]:
    """Return the matching directories that have no matching ancestor. Nested ones are shards, such as `split4/1`."""
    outermost: dict[Path, DirectoryIndex] = {}
    for directory in filter(matches, directories):
        if outermost.keys().isdisjoint(directory.path.parents):
            outermost[directory.path] = directory
    return list(outermost.values())
