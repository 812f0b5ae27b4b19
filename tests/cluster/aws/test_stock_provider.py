"""A cluster file of commit 8893cf3, which names Ray's own provider, against moto on the loopback interface."""

import re
from pathlib import Path

import boto3
import pytest
import yaml
from ray.autoscaler._private.aws.node_provider import AWSNodeProvider
from ray.autoscaler.sdk import bootstrap_config

from dyssweep.cluster.client.find_head import HeadUnreachableError, find_head

REPOSITORY = Path(__file__).parents[3]
SSH_SOURCE_RANGE = "203.0.113.7/32"


@pytest.fixture
def cluster_file(moto_environment, tmp_path, monkeypatch):
    """The cluster file, completed as its comments say, for a mock account in which the shipped template is deployed."""
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.get_host_and_port()[1]}")
    stack = boto3.resource("cloudformation").create_stack(
        StackName="dyssweep",
        TemplateBody=(REPOSITORY / "scripts/aws-account.yaml").read_text(),
        Parameters=[{"ParameterKey": "SshFrom", "ParameterValue": SSH_SOURCE_RANGE}],
        Capabilities=["CAPABILITY_NAMED_IAM"],
    )
    [security_group_output] = stack.outputs
    text = Path(__file__).with_name("cluster-8893cf3.yaml").read_text()
    path = tmp_path / "cluster.yaml"
    path.write_text(text.replace("sg-REPLACE-ME", security_group_output["OutputValue"]))
    yield path
    server.stop()


@pytest.mark.slow
def test_instances_admit_only_ssh_and_the_head_is_found(cluster_file):
    ec2 = boto3.resource("ec2")
    with pytest.raises(HeadUnreachableError, match=re.escape("Head node of cluster (dyssweep) not found")) as error:
        find_head(cluster_file)
    assert error.value.is_down
    assert not list(ec2.key_pairs.all())

    config = bootstrap_config(yaml.safe_load(cluster_file.read_text()), no_config_cache=True)
    assert all((REPOSITORY / source).exists() for source in config["file_mounts"].values())
    provider = AWSNodeProvider(config["provider"], config["cluster_name"])
    instances = {}
    for kind, node_type in {"worker": "gpu", "head": "head"}.items():
        tags = {"ray-node-type": kind, "ray-node-status": "up-to-date"}
        [instance] = provider.create_node(config["available_node_types"][node_type]["node_config"], tags, 1).values()
        assert instance.iam_instance_profile["Arn"].endswith(f"/dyssweep-{kind}")
        [group] = instance.security_groups
        rules = ec2.SecurityGroup(group["GroupId"]).ip_permissions
        open_ports = [(rule.get("ToPort"), ip_range["CidrIp"]) for rule in rules for ip_range in rule["IpRanges"]]
        assert open_ports == [(22, SSH_SOURCE_RANGE)]
        instances[kind] = instance

    head = find_head(cluster_file)
    assert (head.host, head.instance_id) == (instances["head"].public_ip_address, instances["head"].id)
    assert Path(head.auth["ssh_private_key"]).is_file()
