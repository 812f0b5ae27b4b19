"""The network calls of a launch, an export and the UI, traced by strace in an isolated network namespace."""

import ipaddress
import os
import re
import shlex
import shutil
import subprocess

import pytest
from huggingface_hub.constants import HF_HOME
from support.builders import write_sweep
from support.commands import CLI_COMMAND

NAMESPACE_SHELL = ["unshare", "--map-root-user", "--net", "sh", "-ec"]
# The namespace gets a non-loopback address, as a laptop has, so that any library that prefers one will use it.
NETWORK_SETUP = "; ".join(
    [
        "ip link set lo up",
        "ip link add eth0 up type veth peer name eth1",
        "ip link set eth1 up",
        "ip addr add 192.0.2.1/24 dev eth0",
    ]
)
STRACE_COMMAND = "strace -f --seccomp-bpf -qq -e trace=bind,connect,sendto,sendmsg,sendmmsg -o syscalls.log"
# Variables that a user's shell may have set, and that must not redirect a local run.
STALE_VARIABLES = {"RAY_ADDRESS": "127.0.0.9:6379", "MLFLOW_TRACKING_URI": "http://127.0.0.9:5000"}


def can_trace_in_namespace():
    if not all(shutil.which(program) for program in ("unshare", "ip", "strace")):
        return False
    return subprocess.run([*NAMESPACE_SHELL, NETWORK_SETUP], capture_output=True).returncode == 0


def parse_ip_addresses(strace_log):
    """Return the IP addresses in `strace_log`, with IPv4-mapped IPv6 addresses converted to IPv4."""
    addresses = set()
    for text in re.findall(r'(?:inet_addr\(|AF_INET6, )"([^"]+)"', strace_log):
        address = ipaddress.ip_address(text)
        addresses.add(str(getattr(address, "ipv4_mapped", None) or address))
    return addresses


@pytest.mark.skipif(
    not os.environ.get("CI") and not can_trace_in_namespace(), reason="requires strace, iproute2 and user namespaces"
)
@pytest.mark.usefixtures("tiny_model_directory")
def test_local_run_uses_only_loopback_and_writes_no_ray_file_to_home(tmp_path):
    write_sweep(tmp_path, speakers=["ann"], split={"folds": 6}, train={"steps": 1, "batch_size": 1})
    home_directory = tmp_path / "home"
    home_directory.mkdir()
    temporary_directory = tmp_path / ("too long for a socket path " * 4)
    temporary_directory.mkdir()
    dyssweep = shlex.join(CLI_COMMAND)
    (tmp_path / "commands.sh").write_text(
        f"{dyssweep} launch sweep.yaml\n"
        f"{dyssweep} export --speaker ann --arm baseline --seed 0 --to adapter\n"
        f"{dyssweep} transcribe adapter corpus/ann/001.ogg\n"
        f"mkfifo address; {dyssweep} ui > address & read url < address; kill $!; wait\n"
    )
    directories = {"HOME": str(home_directory), "HF_HOME": HF_HOME, "TMPDIR": str(temporary_directory)}
    process = subprocess.run(
        [*NAMESPACE_SHELL, f"{NETWORK_SETUP}; {STRACE_COMMAND} sh -e commands.sh"],
        cwd=tmp_path,
        env=os.environ | STALE_VARIABLES | directories,
        capture_output=True,
        text=True,
        timeout=400,
    )
    assert process.returncode == 0, process.stderr

    strace_log = (tmp_path / "syscalls.log").read_text()
    assert {"127.0.0.1"} <= parse_ip_addresses(strace_log) <= {"127.0.0.1", "::1"}
    assert "htons(53)" not in strace_log  # no DNS query
    assert not list(home_directory.glob("*ray*"))
    assert not list(temporary_directory.glob("dyssweep-*"))
