"""Local substitutes for the package index and for uv's Python downloads, built from this environment."""

import json
import platform
import sys
import sysconfig
import tarfile
import zipfile
from importlib.metadata import distributions
from pathlib import Path

import uv
from packaging.utils import canonicalize_name

SITE_PACKAGES = Path(sysconfig.get_path("purelib"))


def write_wheels(directory, host_path):
    """Write a wheel of every installed package to `directory`, which a host sees as `host_path`.

    Each wheel has the package's real metadata. In place of gigabytes of code, it has a .pth file that makes only that
    package importable from this environment.
    """
    for distribution in distributions(path=[str(SITE_PACKAGES)]):
        name = canonicalize_name(distribution.name).replace("-", "_")
        stem = f"{name}-{distribution.version}"
        link_directory = directory / "links" / name
        link_directory.mkdir(parents=True)
        for entry in {line.partition(",")[0].partition("/")[0] for line in distribution.read_text("RECORD").split()}:
            if entry not in ("..", "__pycache__") and not entry.endswith(".dist-info"):
                (link_directory / entry).symlink_to(SITE_PACKAGES / entry)
        files = {
            f"{name}.pth": f"{host_path}/links/{name}\n",
            f"{stem}.dist-info/METADATA": distribution.read_text("METADATA"),
            f"{stem}.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            f"{stem}.dist-info/entry_points.txt": distribution.read_text("entry_points.txt") or "",
        }
        with zipfile.ZipFile(directory / f"{stem}-py3-none-any.whl", "w") as wheel:
            for path, text in files.items():
                wheel.writestr(path, text)
            if name == "uv":
                wheel.write(uv.find_uv_bin(), f"{stem}.data/scripts/uv")
            record_path = f"{stem}.dist-info/RECORD"
            wheel.writestr(record_path, "".join(f"{path},,\n" for path in (*wheel.namelist(), record_path)))


def write_python_download(directory, host_path):
    """Archive this interpreter in `directory` as uv's download of its version, and list it in downloads.json there."""
    major, minor, patch = sys.version_info[:3]
    excluded_names = {"__pycache__", "site-packages", "dist-packages", "test", "idlelib"}

    def filter_member(member):
        return None if Path(member.name).name in excluded_names or member.name.endswith(".a") else member

    with tarfile.open(directory / "python.tar.gz", "w:gz", compresslevel=0, dereference=True) as archive:
        archive.add(sys.executable, f"python/bin/python{major}.{minor}")
        archive.add(sysconfig.get_path("stdlib"), f"python/lib/python{major}.{minor}", filter=filter_member)
    download = {
        "name": "cpython",
        "arch": {"family": platform.machine(), "variant": None},
        "os": "linux",
        "libc": "gnu",
        "major": major,
        "minor": minor,
        "patch": patch,
        "url": f"file://{host_path}/python.tar.gz",
    }
    (directory / "downloads.json").write_text(json.dumps({"cpython": download}))
