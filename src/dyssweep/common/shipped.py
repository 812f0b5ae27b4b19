"""Locating the templates and scripts that lie outside the package in a checkout."""

from pathlib import Path

_PACKAGE_DIRECTORY = Path(__file__).parents[1]


def find_shipped_directory() -> Path:
    """Return the directory of the example sweeps, cluster files and scripts: a wheel's copy, or a checkout's root."""
    wheel_directory = _PACKAGE_DIRECTORY / "scaffold/shipped"
    return wheel_directory if wheel_directory.is_dir() else _PACKAGE_DIRECTORY.parents[1]
