"""The directories that dyssweep keeps on each cluster node. This module needs only the standard library."""

from pathlib import Path

NODE_ROOT = "~/.dyssweep"
JOBS_DIRECTORY = "jobs"
"""On the head: one directory for each job, with its state and its events."""
CONTENT_DIRECTORY = "store"
"""On the head: every uploaded recording and file block, named by its digest."""
BUNDLES_DIRECTORY = "folders"
"""On each worker node: its copies of local models and of augmentation audio."""


def create_node_directory(name: str) -> Path:
    """Return the directory `name` under `NODE_ROOT`. The root holds recordings, so other users cannot read it."""
    root = Path(NODE_ROOT).expanduser()
    root.mkdir(exist_ok=True)
    root.chmod(0o700)
    directory = root / name
    directory.mkdir(exist_ok=True)
    return directory
