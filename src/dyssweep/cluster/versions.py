"""The packages that nodes install, and checking that each node has the launcher's versions of them.

A node runs the check before it imports any dependency, so importing this module needs only the standard library.
"""

import platform
import socket
import sys
from collections.abc import Iterable, Mapping
from importlib.metadata import PackageNotFoundError, requires, version
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from packaging.requirements import Requirement

_LAUNCHER_ONLY_PACKAGES = {
    "boto3",
    "click",
    "jinja2",
    "mlflow",
    "packaging",
    "plotly",
    "pocketsphinx",
    "puremagic",
    "python-calamine",
    "requests",
    "rich",
    "scikit-learn",
    "sqlalchemy",
    "typer",
}
_TRANSITIVE_PACKAGES = {"python-stretch"}
"""Indirect dependencies whose versions can change a result."""
_PACKAGES_VENDORED_BY_RAY = {"psutil"}
"""A Ray process reports the version of Ray's own copy, so these cannot be compared."""
_AUTOSCALER_PACKAGES = {"boto3"}
_OPTIONAL_TRANSFORMS = ("audiomentations", "extras")
"""The package and the extra that list the dependencies of the optional augmentations."""
_GPU_PACKAGE_PREFIXES = ("cuda-", "nvidia-", "triton")
"""These depend on the build of torch, which pins them itself."""
_NODE_PLATFORM = {"os_name": "posix", "platform_system": "Linux", "sys_platform": "linux"}
_MISSING = "missing"
_MIN_PYTHON_VERSION = (3, 11)
_PYTHON_SUBSTITUTES = {"3.11.0": "3.11.1", "3.11.2": "3.11.3"}
"""The nearest release for each one that uv cannot install."""


def get_launcher_versions() -> dict[str, str]:
    """Return this machine's version of each package that nodes must match, by package name."""
    names = {requirement.name for requirement in _list_dependencies("dyssweep")} - _LAUNCHER_ONLY_PACKAGES
    names -= _PACKAGES_VENDORED_BY_RAY
    return {name: _get_installed_version(name) for name in sorted(names | _TRANSITIVE_PACKAGES)}


def format_node_requirements() -> str:
    """Return the requirements file from which `scripts/node.sh` installs this machine's Python and package versions."""
    python_version = platform.python_version()
    lines = [
        f"# python=={_PYTHON_SUBSTITUTES.get(python_version, python_version)}",
        "# What `ray up` installs on each node: the Python version above, and these run-time packages.",
        *get_node_requirements(),
    ]
    return "".join(f"{line}\n" for line in lines)


def get_node_requirements() -> list[str]:
    """Return a pin of the installed version of each package that a node needs, directly or indirectly."""
    excluded_names = _LAUNCHER_ONLY_PACKAGES - _AUTOSCALER_PACKAGES
    pending = [requirement for requirement in _list_dependencies("dyssweep") if requirement.name not in excluded_names]
    package, extra = _OPTIONAL_TRANSFORMS
    if _get_installed_version(package) != _MISSING:
        pending += _list_dependencies(package, [extra])
    extras_by_name: dict[str, set[str]] = {}
    while pending:
        requirement = pending.pop()
        name = requirement.name
        is_visited = name in extras_by_name and requirement.extras <= extras_by_name[name]
        if is_visited or name.startswith(_GPU_PACKAGE_PREFIXES) or _get_installed_version(name) == _MISSING:
            continue
        extras_by_name.setdefault(name, set()).update(requirement.extras)
        pending += _list_dependencies(name, requirement.extras)
    pins = []
    for name, extras in sorted(extras_by_name.items()):
        extras_suffix = f"[{','.join(sorted(extras))}]" if extras else ""
        pins.append(f"{name}{extras_suffix}=={_get_installed_version(name)}")
    return pins


def describe_version_mismatch(expected_versions: Mapping[str, str]) -> str:
    """Return how this machine differs from `expected_versions` and the fix, or an empty string if it matches."""
    if sys.version_info < _MIN_PYTHON_VERSION:
        return f"It has Python {sys.version.split()[0]}, and dyssweep needs 3.11 or later."
    differences = []
    requirements = []
    for name, expected in expected_versions.items():
        actual = _get_installed_version(name)
        if actual != expected:
            differences.append(f"{name} {actual} (the launcher has {expected})")
            requirements.append(f"{name}=={expected}")
    if not differences:
        return ""
    return (
        f"Its package versions differ: {', '.join(differences)}. Run 'ray up' again. If the cluster file mounts "
        "scripts/node-requirements.txt, first delete that file and run 'dyssweep init'. On a cluster that 'ray up' did "
        f"not start, rebuild its image, or run 'pip install {' '.join(requirements)}' on each node."
    )


def describe_node_mismatch(expected_versions: Mapping[str, str]) -> str:
    """Return `describe_version_mismatch` after this node's host name, or an empty string if the node matches."""
    mismatch = describe_version_mismatch(expected_versions)
    return f"The node {socket.gethostname()} cannot run this sweep. {mismatch}" if mismatch else ""


def _list_dependencies(package: str, extras: Iterable[str] = ()) -> "list[Requirement]":
    """Return the requirements on Linux of the installed `package` with `extras`, with normalised names."""
    from packaging.requirements import Requirement
    from packaging.utils import canonicalize_name

    environments = [_NODE_PLATFORM | {"extra": extra} for extra in ("", *extras)]
    dependencies = []
    for requirement in map(Requirement, requires(package) or ()):
        if requirement.marker is None or any(map(requirement.marker.evaluate, environments)):
            requirement.name = canonicalize_name(requirement.name)
            dependencies.append(requirement)
    return dependencies


def _get_installed_version(name: str) -> str:
    """Return the version without its local label, so that torch's CPU and CUDA builds match."""
    try:
        return version(name).partition("+")[0]
    except PackageNotFoundError:
        return _MISSING


if __name__ == "__main__":
    print(format_node_requirements(), end="")
