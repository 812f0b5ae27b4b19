import json
import os
import subprocess
import sys
from contextlib import contextmanager

import psutil
import pytest
from support.commands import have_exited, wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the fork server runs only on Linux")

TIMEOUT_SECONDS = 20
SERVER_SCRIPT = """
import json, os, sys
from dyssweep.runtime.fork_server import start_fork_server
print(json.dumps(start_fork_server(os.path.abspath("fork.sock"), lambda: __import__("colorsys"))), flush=True)
sys.stdin.read()
"""
WORKER_SCRIPT = """
import os, pathlib, sys, time
pathlib.Path("state.tmp").write_text(f"{os.getpid()} {'colorsys' in sys.modules} {sys.argv[1]} {os.environ['VALUE']}")
os.rename("state.tmp", "state")
time.sleep(120)
"""


@pytest.fixture
def fork_server(tmp_path):
    """The process of a server that has imported `colorsys`, and its proxy command."""
    command = [sys.executable, "-c", SERVER_SCRIPT]
    with psutil.Popen(command, cwd=tmp_path, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as driver:
        proxy_command = json.loads(driver.stdout.readline())
        [server] = driver.children()
        yield server, proxy_command
        if not have_exited([server]):
            server.kill()


@contextmanager
def start_worker(proxy_command, directory):
    """Yield the proxy, the worker, and the worker's state: whether it has `colorsys`, its argument and its variable."""
    (directory / "worker.py").write_text(WORKER_SCRIPT)
    environment = os.environ | {"VALUE": "variable"}
    with psutil.Popen([*proxy_command, "worker.py", "argument"], cwd=directory, env=environment) as proxy:
        try:
            wait_until((directory / "state").exists, TIMEOUT_SECONDS)
            pid, *state = (directory / "state").read_text().split()
            yield proxy, psutil.Process(int(pid)), state
        finally:
            if proxy.poll() is None:
                proxy.kill()


@pytest.mark.parametrize("killed_process", ["proxy", "worker"])
def test_forked_worker_inherits_imports_and_exits_with_its_proxy(fork_server, tmp_path, killed_process):
    _, proxy_command = fork_server
    with start_worker(proxy_command, tmp_path) as (proxy, worker, state):
        assert state == ["True", "argument", "variable"]
        {"proxy": proxy, "worker": worker}[killed_process].kill()
        wait_until(lambda: have_exited([proxy, worker]), TIMEOUT_SECONDS)


def test_proxy_starts_a_new_interpreter_if_the_server_has_exited(fork_server, tmp_path):
    server, proxy_command = fork_server
    server.kill()
    wait_until(lambda: have_exited([server]), TIMEOUT_SECONDS)
    with start_worker(proxy_command, tmp_path) as (proxy, worker, state):
        assert worker.pid == proxy.pid
        assert state == ["False", "argument", "variable"]
