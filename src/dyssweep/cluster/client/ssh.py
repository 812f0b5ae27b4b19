"""An SSH tunnel to the dashboard on a cluster's head."""

import shutil
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dyssweep.cluster.client.find_head import HeadNode, HeadUnreachableError, extract_failure_cause
from dyssweep.errors import DependencyError

_LOOPBACK = "127.0.0.1"
_READY_MARKER = "dyssweep-tunnel-ready"
_SSH_OPTIONS = {
    "BatchMode": "yes",
    "ConnectTimeout": "10",
    "ControlPath": "none",
    "ExitOnForwardFailure": "yes",
    "ServerAliveInterval": "5",
    "ServerAliveCountMax": "3",
    "StrictHostKeyChecking": "accept-new",
}


@contextmanager
def open_tunnel(head: HeadNode) -> Iterator[str]:
    """Forward a free local port to the dashboard of `head` until the block exits, and yield the local URL.

    Raises:
        DependencyError: `ssh` is not installed.
        HeadUnreachableError: `ssh` could not connect.
    """
    if not shutil.which("ssh"):
        raise DependencyError("Connecting to a cluster requires ssh. Install the OpenSSH client.")
    with socket.create_server((_LOOPBACK, 0)) as probe:
        local_port = probe.getsockname()[1]
    command = _build_ssh_command(head, local_port)
    with (
        tempfile.TemporaryFile() as stderr_file,
        subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=stderr_file, start_new_session=True
        ) as process,
    ):
        try:
            is_ready = any(_READY_MARKER.encode() in line for line in process.stdout or ())
            if not is_ready:
                stderr_file.seek(0)
                raise HeadUnreachableError(extract_failure_cause(stderr_file.read().decode(errors="replace")))
            yield f"http://{_LOOPBACK}:{local_port}"
        finally:
            process.kill()


def _build_ssh_command(head: HeadNode, local_port: int) -> list[str]:
    options = _SSH_OPTIONS | {"HostKeyAlias": head.instance_id, "ProxyCommand": head.auth.get("ssh_proxy_command", "")}
    command = ["ssh", "-T"]
    command += [f"-o{name}={value}" for name, value in options.items() if value]
    private_key = head.auth.get("ssh_private_key")
    if private_key:
        command += ["-oIdentitiesOnly=yes", "-i", str(Path(private_key).expanduser())]
    command += ["-L", f"{_LOOPBACK}:{local_port}:{_LOOPBACK}:{head.dashboard_port}", "-l", head.auth["ssh_user"]]
    # `cat` exits when its input closes, so the tunnel cannot outlive this process.
    command += ["--", head.host, f"echo {_READY_MARKER}; cat"]
    return command
