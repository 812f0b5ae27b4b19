"""The run-time list, and the environment in which node.sh starts Ray. tests/hosts tests the installation."""

import platform
import shutil
import subprocess
from importlib.metadata import distribution, distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from dyssweep.cluster.versions import format_node_requirements, get_launcher_versions

REPOSITORY = Path(__file__).parents[2]


def parse_pins(text):
    requirements = [Requirement(line) for line in text.splitlines() if not line.startswith("#")]
    return {canonicalize_name(item.name): str(item.specifier).removeprefix("==") for item in requirements}


def test_list_has_every_checked_package_and_none_for_development():
    pins = parse_pins(format_node_requirements())
    assert get_launcher_versions().items() <= pins.items()
    assert {"boto3", "aiohttp", "llvmlite"} <= pins.keys()  # for the autoscaler, Ray's dashboard and numba
    assert pins.keys().isdisjoint({"mlflow", "plotly", "pytest", "mypy", "moto", "playwright", "ctranslate2", "uv"})


def test_no_package_that_ray_vendors_is_compared():
    vendor_directory = distribution("ray").locate_file("ray/thirdparty_files")
    vendored_names = {canonicalize_name(package.name) for package in distributions(path=[str(vendor_directory)])}
    assert "psutil" in vendored_names
    assert vendored_names.isdisjoint(get_launcher_versions())


@pytest.mark.parametrize(("version", "expected"), [("3.12.4", "3.12.4"), ("3.11.2", "3.11.3")])
def test_list_starts_with_a_python_version_that_uv_can_install(monkeypatch, version, expected):
    monkeypatch.setattr(platform, "python_version", lambda: version)
    assert format_node_requirements().startswith(f"# python=={expected}\n")


def test_checkouts_list_has_the_versions_of_the_constraints():
    pins = parse_pins((REPOSITORY / "scripts/node-requirements.txt").read_text())
    del pins["setuptools"]  # which `pip freeze` omits
    assert pins.items() <= parse_pins((REPOSITORY / "constraints.txt").read_text()).items()
    assert get_launcher_versions().keys() <= pins.keys()


def test_cuda_toolkit_is_removed_from_the_library_path_and_the_driver_is_kept(tmp_path):
    libraries_by_directory = {
        "cuda/lib": ["libcudnn_ops.so.9"],
        "cuda/lib64": ["libcublasLt.so.12"],
        "my [own] libraries": ["libfabric.so.1"],
        "driver": ["libcuda.so.1", "libcudart.so.12"],
    }
    for directory, names in libraries_by_directory.items():
        (tmp_path / directory).mkdir(parents=True)
        for name in names:
            (tmp_path / directory / name).touch()
    script_path = shutil.copy(REPOSITORY / "scripts/node.sh", tmp_path)
    (tmp_path / ".venv/bin").mkdir(parents=True)
    (tmp_path / ".venv/bin/ray").symlink_to(shutil.which("true"))  # the real `ray stop` must never run here
    library_path = ":".join(str(tmp_path / directory) for directory in libraries_by_directory)
    environment = {"PATH": "/usr/bin:/bin", "LD_LIBRARY_PATH": library_path}
    output = subprocess.check_output(["sh", script_path, "printenv", "LD_LIBRARY_PATH"], env=environment, text=True)
    assert output == f"{tmp_path}/my [own] libraries:{tmp_path}/driver\n"
