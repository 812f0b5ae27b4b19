"""The platforms on which dyssweep can analyse results but cannot run sweeps, and the errors that say so."""

import platform
import sys

from dyssweep.errors import DependencyError

_PACKAGES_WITHOUT_INTEL_MAC_WHEELS = ("audiomentations", "mlflow", "peft", "ray", "torch")
"""pyproject.toml leaves these out on an Intel Mac."""
_INTEL_MAC_MESSAGE = (
    "This command needs Ray, torch or MLflow, which cannot be installed on an Intel Mac. Use Linux, or an arm64 build "
    "of Python on Apple silicon. 'significance', 'report' and 'errors' work here."
)
_WINDOWS_MESSAGE = (
    "This command cannot run on Windows. Run 'wsl --install', and install dyssweep inside WSL 2 (Windows Subsystem "
    "for Linux). 'significance', 'report' and 'errors' do not need WSL."
)


def require_sweep_platform() -> None:
    """Raise `DependencyError` unless Ray and MLflow can run in child processes on this machine."""
    if sys.platform == "win32":
        raise DependencyError(_WINDOWS_MESSAGE)
    if _is_intel_mac():
        raise DependencyError(_INTEL_MAC_MESSAGE)


def describe_missing_package(name: str | None) -> str | None:
    """Return why the package `name` is not installed, if this platform is the reason, and otherwise None."""
    if sys.platform == "win32" and name == "ray":
        return _WINDOWS_MESSAGE
    return _INTEL_MAC_MESSAGE if _is_intel_mac() and name in _PACKAGES_WITHOUT_INTEL_MAC_WHEELS else None


def _is_intel_mac() -> bool:
    return sys.platform == "darwin" and platform.machine() == "x86_64"
