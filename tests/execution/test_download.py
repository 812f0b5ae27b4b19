import socket
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import pytest
from support.builders import TINY_MODEL, write_sweep
from support.fake_executor import mock_tracker

import dyssweep
from dyssweep import api
from dyssweep.errors import ModelError, SweepStoppedError
from dyssweep.execution.download import download_checkpoint
from dyssweep.hub import Checkpoint, load_model_info


def test_stop_ends_a_launch_during_a_model_download(tmp_path, monkeypatch, tiny_model_directory):
    monkeypatch.setattr(api, "DriverProcess", Mock())
    monkeypatch.setattr(Checkpoint, "find_cached_directory", lambda checkpoint: None)
    plan = dyssweep.plan(write_sweep(tmp_path), out=tmp_path / "out")
    # The download's process inherits an empty cache, and a hub that accepts connections and never responds.
    with socket.create_server(("127.0.0.1", 0)) as hub, mock_tracker() as tracker, ThreadPoolExecutor() as pool:
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{hub.getsockname()[1]}")
        monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("HF_HUB_OFFLINE", "0")
        monkeypatch.setenv("no_proxy", "*")
        launch = pool.submit(dyssweep.launch, tmp_path / "sweep.yaml", out=plan.store.path)
        hub.settimeout(60)
        connection, _ = hub.accept()
        with connection:
            assert dyssweep.stop(plan.store.path) == dyssweep.Pulled(plan.store.path)
            assert isinstance(launch.exception(timeout=10), SweepStoppedError)
    assert tracker.finish.call_args.args == ("KILLED",)


def test_download_returns_the_model_directory(tmp_path, tiny_model_directory):
    checkpoint = load_model_info(TINY_MODEL).checkpoint
    assert download_checkpoint(checkpoint, tmp_path / "download.log", lambda: None) == tiny_model_directory


def test_download_error_is_raised_in_the_parent(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    with pytest.raises(ModelError, match="example/absent"):
        download_checkpoint(Checkpoint("example/absent", "0" * 40), tmp_path / "download.log", lambda: None)
