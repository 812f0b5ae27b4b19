"""Finding a corpus's files case-insensitively, at any depth below a root directory."""

import os
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from dyssweep.common.text import fold_case
from dyssweep.errors import CorpusError

_MAX_DIRECTORIES = 100_000
_IGNORED_NAMES = ("__MACOSX", "lost+found")


@dataclass(frozen=True)
class DirectoryIndex:
    """The entries of one directory, except hidden ones such as macOS's `._name.wav`.

    Attributes:
        path: The directory.
        files: File names, keyed by their case-folded form.
        subdirectories: Subdirectory names, keyed by their case-folded form.
        unreadable_paths: Broken symbolic links, or `path` itself if it cannot be listed.
    """

    path: Path
    files: dict[str, str] = field(default_factory=dict)
    subdirectories: dict[str, str] = field(default_factory=dict)
    unreadable_paths: list[Path] = field(default_factory=list)

    def find_file(self, folded_name: str) -> Path | None:
        """Return the path of the file whose case-folded name is `folded_name`, if there is one."""
        if folded_name not in self.files:
            return None
        return self.path / self.files[folded_name]

    def list_by_stem(self, suffix: str) -> dict[str, str]:
        """Return the file names that end in the lower-case `suffix`, keyed by the case-folded remainder."""
        return {key.removesuffix(suffix): name for key, name in self.files.items() if key.endswith(suffix)}


def index_directory(path: Path) -> DirectoryIndex:
    """List `path`, without recursing."""
    try:
        entries = sorted(os.scandir(path), key=lambda entry: entry.name)
    except OSError:
        return DirectoryIndex(path, unreadable_paths=[path])
    index = DirectoryIndex(path)
    for entry in entries:
        if entry.name.startswith(".") or entry.name in _IGNORED_NAMES:
            continue
        if entry.is_symlink() and not os.path.exists(entry):  # noqa: PTH110 (Path.exists can raise PermissionError)
            index.unreadable_paths.append(path / entry.name)
        elif entry.is_dir():
            index.subdirectories[fold_case(entry.name)] = entry.name
        else:
            index.files[fold_case(entry.name)] = entry.name
    return index


def index_tree(root: Path) -> list[DirectoryIndex]:
    """List `root` and the directories below it, breadth first, following each symbolic link's target at most once.

    Raises:
        CorpusError: If there are more than `_MAX_DIRECTORIES` directories.
    """
    directories = [index_directory(root)]
    visited_paths = {root.resolve(), *root.resolve().parents}
    for directory in directories:  # the list is also the queue
        for name in directory.subdirectories.values():
            path = directory.path / name
            resolved_path = path.resolve()
            if resolved_path not in visited_paths:
                visited_paths.add(resolved_path)
                directories.append(index_directory(path))
        if len(directories) > _MAX_DIRECTORIES:
            raise CorpusError(
                f"{root} contains over {_MAX_DIRECTORIES:,} directories. Give the path of the corpus or its manifest."
            )
    return directories


class CaseInsensitiveResolver:
    """Resolves paths as Windows and macOS do, so that a manifest written there also works on Linux."""

    def __init__(self) -> None:
        self._listings: dict[Path, dict[str, list[str]]] = {}

    def resolve(self, path: Path) -> Path:
        """Return `path`, unless it is missing and exactly one existing path differs from it only in letter case."""
        if os.path.lexists(path) or path == path.parent:
            return path
        parent = self.resolve(path.parent)
        if parent not in self._listings:
            self._listings[parent] = _list_by_folded_name(parent)
        matches = self._listings[parent].get(fold_case(path.name), [])
        return parent / (matches[0] if len(matches) == 1 else path.name)


def _list_by_folded_name(directory: Path) -> dict[str, list[str]]:
    names = defaultdict(list)
    if os.access(directory, os.R_OK) and directory.is_dir():
        for path in directory.iterdir():
            names[fold_case(path.name)].append(path.name)
    return names
