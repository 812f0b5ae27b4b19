"""Writing the files that a project needs without a checkout: sweep files, their JSON schema and cluster files."""

import json
import logging
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from dyssweep.cluster.versions import format_node_requirements
from dyssweep.common.files import write_file
from dyssweep.common.hashing import hash_bytes
from dyssweep.common.shipped import find_shipped_directory
from dyssweep.config.json_schema import format_schema_file
from dyssweep.errors import ConfigError, CorpusError, DyssweepError, OutputExistsError

logger = logging.getLogger(__name__)

STARTER_SWEEP_FILE = "study.yaml"
_SCHEMA_FILE = "sweep.schema.json"
_REQUIREMENTS_FILE = "scripts/node-requirements.txt"
_AWS_CLUSTER_FILE = "cluster.yaml"
_COPIED_FILES = (
    "cluster-lab.yaml",
    "kubernetes/Dockerfile",
    "kubernetes/raycluster.yaml",
    "scripts/aws-account.yaml",
    "scripts/node.sh",
)
_CLUSTER_NAME_LINE = re.compile(r"^cluster_name: \S+", re.MULTILINE)
_DEMO_SWEEP_FILE = "sweeps/demo.yaml"
_CORPUS_LINE = re.compile(r"^corpus: .*\n", re.MULTILINE)
_SPEAKERS_LINE = re.compile(r"^speakers: \[(.*)\]\n", re.MULTILINE)
_ONLY_SETTING = re.compile(r", only: \w+(?=})")
_CORPUS_HINT_LINE = re.compile(r"^# .*corpus\.path.*\n", re.MULTILINE)
_PACKAGE_DIRECTORY = Path(__file__).parent


@dataclass(frozen=True)
class InitResult:
    """The files that `init` handled.

    Attributes:
        written: The files that were created.
        kept: The files that already existed with different contents, and were left unchanged.
    """

    written: list[Path]
    kept: list[Path]


def init(folder: Path | str = ".", *, corpus: Path | str | None = None) -> InitResult:
    """Write the starter files that are missing from a project directory. No file is overwritten.

    Args:
        folder: The project directory, which is created if necessary.
        corpus: The corpus for `study.yaml` and the examples to read, without its healthy controls. The default is the
            synthetic demo corpus.

    Raises:
        CorpusError: If `corpus` does not exist.
        OutputExistsError: If a file has the path of a required directory, or if `corpus` is set and a different
            `study.yaml` exists. Nothing is written in either case.
    """
    directory = Path(folder).expanduser()
    files = _render_files(directory)
    if corpus:
        files |= _insert_corpus(files, directory, _resolve_corpus_path(corpus))
    contents = {directory / name: text for name, text in files.items()}
    _validate_parent_directories(contents)

    missing_paths = []
    modified_paths = []
    for path, text in contents.items():
        if not os.path.lexists(path):
            missing_paths.append(path)
        elif not _has_content(path, text):
            modified_paths.append(path)
    starter_path = directory / STARTER_SWEEP_FILE
    if corpus and starter_path in modified_paths:
        raise OutputExistsError(f"{starter_path} exists, and is never overwritten. Set its corpus.path, or delete it.")
    for path in missing_paths:
        write_file(path, contents[path])
    return InitResult(written=missing_paths, kept=modified_paths)


def _render_files(project_directory: Path) -> dict[str, str]:
    """Return the text of each starter file, by its path relative to the project directory."""
    template_root = find_shipped_directory()
    starter = _read_template(_PACKAGE_DIRECTORY / STARTER_SWEEP_FILE)
    files = {STARTER_SWEEP_FILE: _format_schema_comment(_SCHEMA_FILE) + starter}
    for example in sorted(template_root.glob("sweeps/*.yaml")):
        files[f"sweeps/{example.name}"] = _format_schema_comment(f"../{_SCHEMA_FILE}") + _read_template(example)
    # The suffix is derived from the path, so that a regenerated file still names the project's running cluster.
    name_suffix = hash_bytes(os.fsencode(project_directory.resolve()))[:6]
    aws_template = _read_template(template_root / _AWS_CLUSTER_FILE)
    files[_AWS_CLUSTER_FILE] = _CLUSTER_NAME_LINE.sub(rf"\g<0>-{name_suffix}", aws_template)
    for name in _COPIED_FILES:
        files[name] = _read_template(template_root / name)
    files[_REQUIREMENTS_FILE] = format_node_requirements()
    files[_SCHEMA_FILE] = format_schema_file()
    return files


def _insert_corpus(files: Mapping[str, str], project_directory: Path, corpus_path: Path) -> dict[str, str]:
    """Return the sweep files among `files`, except the demo, changed to read the corpus at `corpus_path`."""
    speakers, controls = _list_speakers(corpus_path)
    sweep_files = {}
    for name, text in files.items():
        if name == _DEMO_SWEEP_FILE or not (name == STARTER_SWEEP_FILE or name.startswith("sweeps/")):
            continue
        path_value = _format_corpus_path(project_directory, name, corpus_path)
        named_speakers = _SPEAKERS_LINE.search(text)
        if named_speakers and set(named_speakers[1].split(", ")) <= set(speakers):  # the example's own corpus
            lines = f"corpus: {{path: {path_value}{''.join(_ONLY_SETTING.findall(text))}}}\n"
        else:
            lines = f"corpus: {{path: {path_value}}}\n"
            text = _SPEAKERS_LINE.sub("", text)
            if 0 < len(controls) < len(speakers):
                lines += f"skip_speakers: {json.dumps(controls, ensure_ascii=False)}    # healthy controls\n"
        before, after = _CORPUS_LINE.split(_CORPUS_HINT_LINE.sub("", text))
        sweep_files[name] = before + lines + after
    return sweep_files


def _list_speakers(corpus_path: Path) -> tuple[list[str], list[str]]:
    """Return the corpus's speakers and its controls, or none if it needs settings that the user has yet to add."""
    from dyssweep.corpus.config import CorpusSettings
    from dyssweep.corpus.loader import CorpusLoader
    from dyssweep.corpus.types import CONTROL

    try:
        loader = CorpusLoader(CorpusSettings(path=corpus_path))
        names = loader.speaker_names
        return names, [name for name in names if loader.get_traits(name).get("severity", "").lower() == CONTROL]
    except DyssweepError as error:
        logger.info("Could not list the speakers of %s: %s", corpus_path, error)
        return [], []


def _resolve_corpus_path(corpus: Path | str) -> Path:
    path = Path(corpus).expanduser()
    if not path.exists():
        raise CorpusError(f"There is no corpus at {path}. Check the path.")
    # A symbolic link to a manifest is not followed, because its audio paths are relative to the link's directory.
    return path.parent.resolve() / path.name if path.is_file() else path.resolve()


def _format_corpus_path(project_directory: Path, sweep_name: str, path: Path) -> str:
    """Return `corpus.path` for the file `sweep_name`. It is relative if the corpus is inside the project."""
    project_root = project_directory.resolve()
    prefix = "../" if "/" in sweep_name else "./"
    path_text = f"{prefix}{path.relative_to(project_root)}" if path.is_relative_to(project_root) else str(path)
    if not path_text.isprintable() or "\\" in path_text:
        raise ConfigError(
            f"The path {path_text!a} contains a backslash or an unprintable character, so it cannot be written in a "
            "sweep file. Rename it."
        )
    return json.dumps(path_text, ensure_ascii=False)


def _validate_parent_directories(paths: Iterable[Path]) -> None:
    for path in paths:
        for parent in path.parents:
            if os.path.lexists(parent) and not parent.is_dir():
                raise OutputExistsError(f"{parent} exists, and is not a directory. Move it, or use another directory.")


def _format_schema_comment(schema_path: str) -> str:
    return f"# yaml-language-server: $schema={schema_path}\n"


def _read_template(path: Path) -> str:
    return path.read_text(encoding="utf-8")


def _has_content(path: Path, text: str) -> bool:
    content = text.encode()
    return path.is_file() and path.stat().st_size == len(content) and path.read_bytes() == content
