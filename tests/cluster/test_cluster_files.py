"""The shipped cluster files, against Ray's schema, and the errors for invalid ones."""

from pathlib import Path

import pytest
import yaml
from ray.autoscaler._private.util import prepare_config, validate_config

from dyssweep import DyssweepError
from dyssweep.cluster.client.find_head import find_head
from dyssweep.cluster.head.capacity import ClusterCapacity, NodeGroup, parse_node_groups
from dyssweep.config.models import ResourceSettings
from dyssweep.runtime.resources import Allocation, ResourceRequest

REPOSITORY = Path(__file__).parents[2]


def load_config_with_defaults(name):
    return prepare_config(yaml.safe_load((REPOSITORY / name).read_text()))


@pytest.mark.parametrize("name", ["cluster.yaml", "cluster-lab.yaml"])
def test_cluster_file_is_valid_and_overrides_rays_unsafe_commands(name):
    config = load_config_with_defaults(name)
    validate_config(config)
    commands = " ".join(command for key in config if key.endswith("_commands") for command in config[key])
    assert "--dashboard-host=127.0.0.1" in commands
    assert not any(default in commands for default in ("ray-wheels", "pip install", "0.0.0.0"))
    assert config["auth_mode"] == "token"
    assert all((REPOSITORY / source).exists() for source in config.get("file_mounts", {}).values())


@pytest.mark.parametrize("name", ["cluster.yaml", "kubernetes/Dockerfile"])
def test_gpu_nodes_get_the_headers_of_the_system_python_which_uv_may_select(name):
    [command] = [line for line in (REPOSITORY / name).read_text().splitlines() if "apt-get install" in line]
    assert "python3-dev" in command.split()


def test_aws_cluster_allocates_all_gpus_before_any_worker_is_up():
    head = NodeGroup({"memory": 1e9})
    capacity = ClusterCapacity([head], parse_node_groups(load_config_with_defaults("cluster.yaml")))
    assert capacity.allocate_workers(ResourceRequest(ResourceSettings(), 10**10)) == Allocation(8, 1, 1, 16)


@pytest.mark.parametrize(("use_node_id", "expected_host"), [("true", "10.0.0.5"), ("false", "203.0.113.5")])
def test_local_head_is_addressed_by_its_node_id_on_request(tmp_path, use_node_id, expected_host):
    (tmp_path / "cluster.yaml").write_text(
        "provider: {type: local, head_ip: 10.0.0.5, external_head_ip: 203.0.113.5}\n"
        f"auth: {{ssh_user: a, ssh_proxy_command: proxy %h, ssh_proxy_use_node_id: {use_node_id}}}"
    )
    head = find_head(tmp_path / "cluster.yaml")
    assert (head.host, head.auth) == (expected_host, {"ssh_user": "a", "ssh_proxy_command": "proxy %h"})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not a Ray cluster file"),
        ("provider: aws", "needs provider.type"),
        ("a: [b", "line 1: did not find expected ',' or ']'"),
        ("provider: {type: local}\nauth: {ssh_user: a}", "provider.head_ip is missing"),
        (
            "provider: {type: local}\nauth: {ssh_user: a, ssh_private_key: [b]}",
            "auth.ssh_private_key: should be a valid string",
        ),
        ("provider: {type: local}\nauth: {ssh_user: }", "auth.ssh_user: should be a valid string, not empty"),
        ("provider: {head_ip: a, head_ip: b}", "'head_ip' is given twice"),
        ("expires: 2026-13-01", "not a Ray cluster file"),
    ],
)
def test_invalid_cluster_file_error_names_the_file_and_the_cause(tmp_path, text, message):
    (tmp_path / "cluster.yaml").write_text(text)
    with pytest.raises(DyssweepError, match=f"cluster.yaml.*{message}"):
        find_head(tmp_path / "cluster.yaml")
