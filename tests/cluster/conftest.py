import threading
from contextlib import contextmanager
from unittest.mock import Mock

import pytest
from support.fake_dashboard import FakeDashboard
from support.fake_executor import mock_tracker

from dyssweep import api
from dyssweep.cluster import paths
from dyssweep.cluster.client import rest, upload
from dyssweep.cluster.head import driver
from dyssweep.cluster.head.capacity import ClusterCapacity, NodeGroup


@pytest.fixture
def dashboard(tmp_path, monkeypatch):
    """A fake cluster, which every SSH tunnel leads to. Its jobs run the real head driver, with Ray patched out."""
    server = FakeDashboard(tmp_path / "head")

    @contextmanager
    def open_tunnel(head):
        server.tunnels_open.append(True)
        yield server.url
        server.tunnels_open[-1] = False

    capacity = ClusterCapacity([NodeGroup({"CPU": 2, "memory": 2**40})])
    monkeypatch.setattr(rest, "find_head", str)
    monkeypatch.setattr(rest, "open_tunnel", open_tunnel)
    monkeypatch.setattr(rest, "_RECONNECT_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(upload, "POLL_INTERVAL_SECONDS", 0.01)
    monkeypatch.setattr(paths, "NODE_ROOT", str(server.root))
    monkeypatch.setattr(driver, "_get_cached_capacity", lambda: capacity)
    monkeypatch.setattr(driver, "NodeVersionChecker", Mock())
    monkeypatch.setattr(driver, "enable_logging", Mock())
    monkeypatch.setattr(driver, "run_trials", server.run_trials)
    with server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def tracker():
    with mock_tracker() as tracker:
        yield tracker


@pytest.fixture
def write_report(monkeypatch):
    """A mock in place of the function that writes the report."""
    monkeypatch.setattr(api, "_write_sweep_report", Mock())
    return api._write_sweep_report
