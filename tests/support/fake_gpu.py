"""An nvidia-smi that reports cards which do not exist."""

import os
import shlex

V100_ROW = "0, GPU-aaaa, Tesla V100-SXM2-16GB, 535.104.05, 16384 MiB"


def install_nvidia_smi(monkeypatch, directory, output=V100_ROW, exit_code=0):
    """Put a program on PATH that prints `output`, and make every card visible."""
    path = directory / "bin/nvidia-smi"
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\necho {shlex.quote(output)}\nexit {exit_code}\n")
    path.chmod(0o755)
    monkeypatch.setenv("PATH", str(path.parent), prepend=os.pathsep)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
