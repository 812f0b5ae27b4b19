import ast
import runpy
import subprocess
import sys
from collections import Counter
from pathlib import Path
from unittest.mock import MagicMock

import pytest

import dyssweep

PACKAGE_DIRECTORY = Path(dyssweep.__file__).parent
REPOSITORY = Path(__file__).parents[1]
SCRIPTS = sorted([*REPOSITORY.glob("benchmarks/*.py"), *REPOSITORY.glob("scripts/*.py")])


def test_import_exposes_public_api_and_severity_without_loading_them():
    program = """
import sys, dyssweep
assert {"launch", "significance", "severity"} <= set(dir(dyssweep))
assert {"train", "predict", "evaluate"} <= set(dir(dyssweep.severity))
assert not {"numpy", "pydantic"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_version_check_imports_without_any_dependency():
    program = f"import sys; sys.path.insert(0, {str(PACKAGE_DIRECTORY.parent)!r}); import dyssweep.cluster.versions"
    subprocess.run([sys.executable, "-I", "-S", "-c", program], check=True)


@pytest.mark.parametrize("package", [dyssweep, dyssweep.severity], ids=lambda package: package.__name__)
def test_no_submodule_shadows_public_name(package):
    submodule_names = {path.stem for path in Path(package.__file__).parent.iterdir()}
    callable_names = {name for name in package.__all__ if callable(getattr(package, name))}
    assert callable_names
    assert not callable_names & submodule_names


def test_public_class_names_are_unique():
    class_names = Counter(
        statement.name
        for path in PACKAGE_DIRECTORY.rglob("*.py")
        for statement in ast.parse(path.read_bytes()).body
        if isinstance(statement, ast.ClassDef) and not statement.name.startswith("_")
    )
    assert [name for name, count in class_names.items() if count > 1] == []


@pytest.mark.parametrize("path", SCRIPTS, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_script_imports(path, monkeypatch):
    monkeypatch.syspath_prepend(path.parent)
    if path.parent.name == "scripts":
        for name in ("onnxruntime", "piper"):  # speech synthesis, which only the corpus generators install
            monkeypatch.setitem(sys.modules, name, MagicMock())
    assert runpy.run_path(str(path), run_name=path.stem)["__doc__"]
