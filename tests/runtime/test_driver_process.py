"""The driver's scratch directory, into which Ray spills recordings."""

import os
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest
from support.commands import wait_until

from dyssweep.runtime.driver_process import start_driver_process

MAX_SOCKET_PATH_BYTES = 107
LONG_NAME = "a long temporary directory é " + "x" * MAX_SOCKET_PATH_BYTES

REPORTING_DRIVER = """
import os
from dyssweep.runtime.local_ray import connect_to_parent

parent = connect_to_parent()
parent.send(os.environ["TMPDIR"])
parent.inbox.get()
"""
SPILLING_DRIVER = """
import os
from dyssweep.runtime.local_ray import connect_to_parent, start_ray
from dyssweep.runtime.resources import Allocation

parent = connect_to_parent()
os.environ["RAY_DEFAULT_OBJECT_STORE_MAX_MEMORY_BYTES"] = str(100 * 2**20)
start_ray(Allocation(workers=1, cpus=1, gpus=0))

import ray

references = [ray.put(b"recording" * 5 * 2**20) for _ in range(3)]  # 135 MB
parent.send("stored")
parent.inbox.get()
"""


@pytest.fixture
def start_driver(tmp_path, monkeypatch):
    """A context manager that runs `script` as the driver, with `TMPDIR` set to `temporary_directory`."""

    @contextmanager
    def start_driver(script, temporary_directory):
        (tmp_path / "example_driver.py").write_text(script)
        monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
        monkeypatch.setenv("TMPDIR", str(temporary_directory))
        monkeypatch.setattr(tempfile, "tempdir", None)  # clears tempfile's cached directory
        with start_driver_process("example_driver", 1, tmp_path / "driver.log") as connection:
            yield connection

    return start_driver


@pytest.fixture
def long_directory(tmp_path):
    directory = tmp_path / LONG_NAME
    directory.mkdir()
    return directory


def test_scratch_directory_is_under_tmpdir_and_has_a_short_path(start_driver, long_directory):
    with start_driver(REPORTING_DRIVER, long_directory) as connection:
        scratch_path = Path(connection.recv())
        assert scratch_path.resolve().parent == long_directory.resolve()
        assert scratch_path.stat().st_mode & 0o777 == 0o700
        ray_socket_path = scratch_path / "ray/session_2026-01-01_00-00-00_000000_4194304/sockets/plasma_store"
        assert len(os.fsencode(ray_socket_path)) <= MAX_SOCKET_PATH_BYTES
    assert not os.path.lexists(scratch_path)
    assert not list(long_directory.iterdir())


def test_driver_deletes_its_scratch_directory_if_the_parent_disconnects(start_driver, long_directory):
    with start_driver(REPORTING_DRIVER, long_directory) as connection:
        scratch_path = Path(connection.recv())
        connection.close()
        wait_until(lambda: not os.path.lexists(scratch_path), timeout_seconds=20)
        assert not list(long_directory.iterdir())


@pytest.mark.slow
def test_ray_spills_objects_under_a_tmpdir_too_long_for_sockets(start_driver, long_directory):
    with start_driver(SPILLING_DRIVER, long_directory) as connection:
        assert connection.recv() == "stored"
        spill_paths = wait_until(lambda: list(long_directory.glob("**/ray_spilled_objects*/*")))
        assert b"recording" in spill_paths[0].read_bytes()
    assert not list(long_directory.iterdir())
