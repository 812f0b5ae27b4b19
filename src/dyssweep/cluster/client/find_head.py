"""Finding the address and SSH credentials of the head that a Ray cluster file describes.

A cloud provider is queried in a child process, `python -m dyssweep.cluster.client.find_head CLUSTER_FILE`, which keeps
Ray's imports and output out of the launcher, and can be given a timeout.
"""

import json
import os
import re
import subprocess
import sys
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, Field

from dyssweep.cluster.ray_internals import get_node_provider
from dyssweep.common.validation import validate_config
from dyssweep.config.yaml_io import load_yaml
from dyssweep.errors import ClusterError, ConfigError, error_context

_DEFAULT_DASHBOARD_PORT = 8265
_CLOUD_TIMEOUT_SECONDS = 90
_RAY_NO_HEAD_PREFIX = "Head node of cluster"
"""Ray raises a plain `RuntimeError` if the cluster has no head, so that case is recognised by its message."""


class HeadUnreachableError(ClusterError):
    """One attempt to reach the head failed. The message is the cause alone, with no full stop.

    Attributes:
        is_down: Whether the cluster is known to be down, so that no job can be running on it.
    """

    def __init__(self, cause: str, *, is_down: bool = False) -> None:
        super().__init__(cause)
        self.is_down = is_down


@dataclass(frozen=True)
class HeadNode:
    """How to connect to a cluster's head.

    Attributes:
        host: Its IP address or host name, or its node ID if `auth.ssh_proxy_use_node_id` is set.
        auth: The user, private key and proxy command from the cluster file's `auth` section.
        dashboard_port: The port of Ray's dashboard, on the head's loopback interface.
        instance_id: Its ID in the cloud, if any. Clouds reuse addresses, so its SSH host key is stored under this.
    """

    host: str
    auth: dict[str, str]
    dashboard_port: int
    instance_id: str = ""


class _ProviderSection(BaseModel, str_min_length=1):
    type: str
    head_ip: str | None = None
    external_head_ip: str | None = None
    coordinator_address: str | None = None


class _AuthSection(BaseModel, str_min_length=1):
    ssh_user: str
    ssh_private_key: str | None = None
    ssh_proxy_command: str | None = None
    ssh_proxy_use_node_id: bool = Field(default=False, exclude=True)


class _ClusterConfig(BaseModel):
    """The keys of a cluster file that locate the head. `ray up` validates the others."""

    provider: _ProviderSection
    auth: _AuthSection
    head_start_ray_commands: tuple[str, ...] = ()


def find_head(cluster_file: Path) -> HeadNode:
    """Return the head of the cluster that `cluster_file` describes.

    Raises:
        ConfigError: The file is not a valid cluster file.
        HeadUnreachableError: The cloud provider could not be queried, or has no such head.
    """
    config = _load_cluster_config(cluster_file)
    port_match = re.search(r"--dashboard-port[= ](\d+)", " ".join(config.head_start_ray_commands))
    dashboard_port = int(port_match[1]) if port_match else _DEFAULT_DASHBOARD_PORT
    provider = config.provider
    if provider.type != "local" or provider.coordinator_address:
        return _find_cloud_head(cluster_file, dashboard_port)
    # The node ID of a local provider's head is its `head_ip`.
    host = provider.head_ip if config.auth.ssh_proxy_use_node_id else provider.external_head_ip or provider.head_ip
    if not host:
        raise ConfigError(f"{cluster_file}: provider.head_ip is missing. Set it to the head's address.")
    return HeadNode(host, config.auth.model_dump(exclude_none=True), dashboard_port)


def extract_failure_cause(stderr: str) -> str:
    """Return the last line of a failed command's `stderr`, without its closing punctuation."""
    lines = stderr.strip().splitlines()
    return lines[-1].rstrip(".!") if lines else "no error message"


def _load_cluster_config(cluster_file: Path) -> _ClusterConfig:
    document = load_yaml(cluster_file)
    match document:
        case {"provider": dict(), "auth": dict()}:
            with error_context(cluster_file):
                return validate_config(_ClusterConfig, document)
    raise ConfigError(f"{cluster_file} is not a Ray cluster file. It needs provider.type and auth.ssh_user.")


def _find_cloud_head(cluster_file: Path, dashboard_port: int) -> HeadNode:
    # If boto finds no credentials, it would otherwise request some from the instance metadata address.
    environment = {"AWS_EC2_METADATA_DISABLED": "true", **os.environ}
    command = [sys.executable, "-P", "-m", __name__, str(cluster_file)]
    try:
        process = subprocess.run(
            command, env=environment, input="", capture_output=True, text=True, timeout=_CLOUD_TIMEOUT_SECONDS
        )
    except subprocess.TimeoutExpired:
        raise HeadUnreachableError(f"the cloud provider did not respond within {_CLOUD_TIMEOUT_SECONDS} s") from None
    if process.returncode:
        cause = re.sub(r"^[\w.]+: ", "", extract_failure_cause(process.stderr))  # without the exception's type
        raise HeadUnreachableError(cause, is_down=cause.startswith(_RAY_NO_HEAD_PREFIX))
    return HeadNode(**json.loads(process.stdout.splitlines()[-1]), dashboard_port=dashboard_port)


def main(cluster_file: str) -> None:
    """Query the cloud provider for the head, and print it as JSON."""
    import yaml
    from ray.autoscaler import sdk

    from dyssweep.cluster.aws.provider import ManagedAwsProvider

    with redirect_stdout(sys.stderr):
        config = yaml.safe_load(Path(cluster_file).read_bytes())
        host = sdk.get_head_node_ip(cluster_file)
        provider = get_node_provider(config["provider"], config["cluster_name"])
        instance_id = provider.non_terminated_nodes({"ray-node-type": "head"})[0]
        if isinstance(provider, ManagedAwsProvider):
            provider.refresh_ssh_rule()
        # This finds the SSH key that `ray up` created. It would create one if there were no cluster, so it comes last.
        auth = _AuthSection.model_validate(sdk.bootstrap_config(config)["auth"])
    host = instance_id if auth.ssh_proxy_use_node_id else host
    print(json.dumps({"host": host, "instance_id": instance_id, "auth": auth.model_dump(exclude_none=True)}))


if __name__ == "__main__":
    main(sys.argv[1])
