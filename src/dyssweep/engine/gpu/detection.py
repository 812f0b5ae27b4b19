"""Listing this machine's NVIDIA GPUs with nvidia-smi, whether or not torch can use them. It does not import torch."""

import csv
import os
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

MEBIBYTE = 2**20

_QUERY_COMMAND = ["nvidia-smi", "--query-gpu=index,uuid,name,driver_version,memory.total", "--format=csv,noheader"]
_QUERY_TIMEOUT_SECONDS = 60
_NO_DEVICES_EXIT_CODE = 6
_PCI_DEVICES_DIRECTORY = Path("/sys/bus/pci/devices")
_NVIDIA_PCI_VENDOR = "0x10de"


class Gpu(NamedTuple):
    """One card.

    Attributes:
        name: The product name, such as `NVIDIA A10G`.
        memory_bytes: Its total memory, or None if that is unknown.
        driver: The driver's version, or why the driver did not respond.
    """

    name: str
    memory_bytes: int | None
    driver: str = ""


def list_gpus() -> list[Gpu]:
    """Return the GPUs that `CUDA_VISIBLE_DEVICES` selects. Cards whose driver does not respond count as one."""
    selection = os.environ.get("CUDA_VISIBLE_DEVICES")
    if selection in ("", "-1") or not shutil.which(_QUERY_COMMAND[0]):
        return []
    try:
        process = subprocess.run(_QUERY_COMMAND, capture_output=True, text=True, timeout=_QUERY_TIMEOUT_SECONDS)
    except subprocess.TimeoutExpired:
        return _list_unresponsive_gpus(f"nvidia-smi timed out after {_QUERY_TIMEOUT_SECONDS} s")
    if process.returncode == _NO_DEVICES_EXIT_CODE:
        return []
    if process.returncode:
        return _list_unresponsive_gpus((process.stdout + process.stderr).strip().partition("\n")[0].rstrip("."))
    gpus = []
    for row in csv.reader(process.stdout.splitlines(), skipinitialspace=True):
        if len(row) != 5:  # a warning
            continue
        index, uuid, name, driver, memory = row
        if selection is None or any(_selects_gpu(entry.strip(), index, uuid) for entry in selection.split(",")):
            mebibytes = memory.removesuffix(" MiB")
            gpus.append(Gpu(name, int(mebibytes) * MEBIBYTE if mebibytes.isdecimal() else None, driver))
    return gpus


def _selects_gpu(entry: str, index: str, uuid: str) -> bool:
    """Return whether one `entry` of `CUDA_VISIBLE_DEVICES` selects a card. A MIG instance is counted as the first."""
    if entry.startswith("MIG-"):
        return index == "0"
    return uuid.startswith(entry) if entry.startswith("GPU-") else entry == index


def _list_unresponsive_gpus(cause: str) -> list[Gpu]:
    """nvidia-smi also fails on a machine that has no card, such as a login node with the GPU nodes' image."""
    vendors = {path.read_text().strip() for path in _PCI_DEVICES_DIRECTORY.glob("*/vendor")}
    return [Gpu("NVIDIA GPU", None, f"not working: {cause}")] if _NVIDIA_PCI_VENDOR in vendors else []
