"""Removing directory names from what a report shows, since they can identify a user, a clinic or a patient."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from dyssweep.report.source import ResultSource

_PATH_SEPARATOR = re.compile(r"[/\\]")
_EXPLICIT_PATH_PREFIX = re.compile(r"(?:^|(?<==))(?:~|\.\.?|[A-Za-z]:|\w+:/)?[/\\]")
"""The start of a path or a URL, which may be the value in a label such as `model=PATH`."""
_RELATIVE_PATH_ROOT = re.compile(r"[^\W\d][\w.-]*(?=\\|/[^/]+/)")
"""The first directory of a relative path. A name with one slash may be a model's ID on the Hugging Face Hub."""
_SESSION = re.compile(r"Session\d(_\d)?")
"""TORGO numbers its recordings within a session, which is therefore a part of an utterance's ID."""


def remove_directories(paths: Iterable[str]) -> dict[str, str]:
    """Map each of `paths` to its last component. Equal components are numbered in the sorted order of their paths."""
    names = {path: _get_name(path) for path in sorted(set(paths))}
    name_counts = Counter(names.values())
    numbers: Counter[str] = Counter()
    for path, name in names.items():
        if name_counts[name] > 1:
            numbers[name] += 1
            names[path] = f"{name} ({numbers[name]})"
    return names


def remove_arm_directories(source: ResultSource, baseline: str | None) -> tuple[ResultSource, str | None]:
    """Return `source` and `baseline`, with each arm that is named by a path, such as a model's, named by its end."""
    if "arm" not in source.results:
        return source, baseline
    arms = source.results["arm"].unique()
    paths = _select_paths([arm for arm in arms if isinstance(arm, str)])
    if not paths:
        return source, baseline
    # An arm that is not a path, such as `openai/whisper-small`, keeps its name, and no other arm may take it.
    names = remove_directories([*paths, *(str(arm) for arm in arms if not _PATH_SEPARATOR.search(str(arm)))])
    results = source.results.assign(arm=source.results["arm"].map(lambda arm: names.get(arm, arm)))
    renamed_source = replace(source, results=results, baseline=names.get(source.baseline, source.baseline))
    return renamed_source, baseline and names.get(baseline, baseline)


def _select_paths(arms: list[str]) -> list[str]:
    """Return the `arms` that are paths. A relative one must share its root with another: `a/b/c` may be a list."""
    roots = {arm: match[0] for arm in arms if (match := _RELATIVE_PATH_ROOT.match(arm))}
    root_counts = Counter(roots.values())
    return [arm for arm in arms if _EXPLICIT_PATH_PREFIX.search(arm) or root_counts[roots.get(arm, "")] > 1]


def _get_name(path: str) -> str:
    *directories, name = _PATH_SEPARATOR.split(path.rstrip("/\\"))
    if directories and (match := _EXPLICIT_PATH_PREFIX.search(path)) and match.start() <= len(directories[0]):
        name = path[: match.start()] + name
    if directories and _SESSION.fullmatch(directories[-1]):
        return f"{directories[-1]}/{name}"
    return name
