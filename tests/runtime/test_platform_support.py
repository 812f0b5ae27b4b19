import platform
import sys
import tomllib
from pathlib import Path
from types import SimpleNamespace

import pytest
from packaging.requirements import Requirement

import dyssweep
from dyssweep import cli
from dyssweep.errors import DependencyError
from dyssweep.runtime import platform_support
from dyssweep.runtime.process import start_child_process

PROJECT_FILE = Path(__file__).parents[2] / "pyproject.toml"


def set_platform(monkeypatch, system, machine):
    monkeypatch.setattr(platform_support, "sys", SimpleNamespace(platform=system))
    monkeypatch.setattr(platform, "machine", lambda: machine)


@pytest.mark.parametrize(
    ("system", "machine", "message"), [("win32", "AMD64", "WSL"), ("darwin", "x86_64", "Intel Mac")]
)
def test_launch_and_child_processes_name_the_platform(monkeypatch, tmp_path, system, machine, message):
    set_platform(monkeypatch, system, machine)
    with pytest.raises(DependencyError, match=message):
        dyssweep.launch(tmp_path / "sweep.yaml")
    with pytest.raises(DependencyError, match=message), start_child_process("absent", {}, tmp_path / "log", tmp_path):
        pass


def test_command_that_imports_torch_on_an_intel_mac_names_the_platform(monkeypatch):
    set_platform(monkeypatch, "darwin", "x86_64")
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.setattr(cli, "app", lambda: __import__("torch"))
    monkeypatch.setattr(cli, "signal", SimpleNamespace(signal=lambda *_: None, SIGTERM=None))
    monkeypatch.setattr(cli, "_QUIET_LIBRARY_ENVIRONMENT", {})
    with pytest.raises(SystemExit, match="cannot be installed on an Intel Mac"):
        cli.main()


@pytest.mark.parametrize(
    ("system", "machine", "expected"),
    [
        ("linux", "x86_64", set()),
        ("darwin", "arm64", set()),
        ("win32", "AMD64", {"ray"}),
        ("darwin", "x86_64", {"audiomentations", "mlflow", "peft", "ray", "torch"}),
    ],
)
def test_markers_omit_only_the_packages_that_a_platform_cannot_use(system, machine, expected):
    requirements = list(map(Requirement, tomllib.loads(PROJECT_FILE.read_text())["project"]["dependencies"]))
    environment = {"sys_platform": system, "platform_machine": machine}
    installed = {item.name for item in requirements if item.marker is None or item.marker.evaluate(environment)}
    assert {item.name for item in requirements} - installed == expected
