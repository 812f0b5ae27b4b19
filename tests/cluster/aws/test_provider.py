"""dyssweep's AWS provider against moto, called in the order of Ray's commands. `tests/hosts/test_aws.py` runs those."""

import json
import os
import platform
import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import boto3
import click
import pytest
import responses
import yaml
from botocore.exceptions import ClientError
from moto import mock_aws
from ray.autoscaler._private.aws.node_provider import AWSNodeProvider
from ray.autoscaler._private.providers import _get_node_provider
from ray.autoscaler._private.util import prepare_config, validate_config
from ray.autoscaler.sdk import bootstrap_config
from support.aws import FINISHED_JOB_STATE

from dyssweep.cluster.aws import provider as provider_module
from dyssweep.cluster.aws.ssh_access import fetch_public_address
from dyssweep.cluster.client import find_head
from dyssweep.errors import ClusterError

REPOSITORY = Path(__file__).parents[3]
LOOKUP_URL = "https://checkip.amazonaws.com/"
WORKER_TAGS = {"ray-node-type": "worker", "ray-launch-config": "hash"}
HEAD_TAGS = WORKER_TAGS | {"ray-node-type": "head", "ray-node-status": "up-to-date", "ray-runtime-config": "hash"}
# Runs the remote command in the directory that stands for the head's home, or fails as ssh does if there is none.
FAKE_SSH = """#!/bin/sh
[ -d "$HEAD_HOME" ] || exit 255
for command; do :; done
HOME=$HEAD_HOME exec sh -c "bash -c $command" 2>/dev/null
"""


@pytest.fixture
def account(moto_environment, tmp_path, monkeypatch):
    """A mock account, in which `public_address` is what the lookup returns. No real `ssh` can run."""
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/ssh").write_text(FAKE_SSH)
    (tmp_path / "bin/ssh").chmod(0o755)
    (tmp_path / "head").mkdir()
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("HEAD_HOME", str(tmp_path / "head"))
    with mock_aws(config={"core": {"reset_boto3_session": False}}):
        state = SimpleNamespace(ec2=boto3.resource("ec2"), public_address="203.0.113.7", head_home=tmp_path / "head")

        def fetch_stub_address():
            with responses.RequestsMock() as mock:
                mock.get(LOOKUP_URL, body=f"{state.public_address}\n")
                return fetch_public_address()

        monkeypatch.setattr(provider_module, "fetch_public_address", fetch_stub_address)
        yield state


@pytest.fixture
def config():
    return yaml.safe_load((REPOSITORY / "cluster.yaml").read_text())


def load_provider(config):
    """Return a new provider and the bootstrapped config, as each of Ray's commands does."""
    config = bootstrap_config(config)
    return _get_node_provider(config["provider"], config["cluster_name"], use_cache=False), config


def start_cluster(config):
    """Start a head, then a worker as the head's autoscaler would, from the config that the head receives."""
    provider, config = load_provider(config)
    [head] = provider.create_node(config["available_node_types"]["head"]["node_config"], dict(HEAD_TAGS), 1).values()
    head_config = json.loads(json.dumps(provider.prepare_for_head_node(config)))
    validate_config(prepare_config(head_config))
    head_provider = _get_node_provider(head_config["provider"], head_config["cluster_name"], use_cache=False)
    assert type(head_provider) is AWSNodeProvider
    worker_config = head_config["available_node_types"]["gpu"]["node_config"]
    [worker] = head_provider.create_node(worker_config, dict(WORKER_TAGS), 1).values()
    return head, worker


def tear_down_cluster(config):
    provider, _ = load_provider(config)
    provider.terminate_nodes(provider.nodes_for_teardown({}))
    provider.cleanup_cluster_resources()


def list_address_rules(account, instance):
    [group] = instance.security_groups
    rules = account.ec2.SecurityGroup(group["GroupId"]).ip_permissions
    return sorted((rule.get("ToPort"), ip_range["CidrIp"]) for rule in rules for ip_range in rule["IpRanges"])


def list_resources(account):
    """Return the names of everything in the account that a cluster can create."""
    iam = boto3.resource("iam")
    stacks = boto3.client("cloudformation").list_stacks()["StackSummaries"]
    return {
        *(f"stack {stack['StackName']}" for stack in stacks if stack["StackStatus"] != "DELETE_COMPLETE"),
        *(f"key {key.name}" for key in account.ec2.key_pairs.all()),
        *(f"group {group.id}" for group in account.ec2.security_groups.all() if group.group_name != "default"),
        *(f"role {role.name}" for role in iam.roles.all()),
        *(f"profile {profile.name}" for profile in iam.instance_profiles.all()),
        *(f"instance {node.id}" for node in account.ec2.instances.all() if node.state["Name"] != "terminated"),
    }


def get_state(account, instance):
    return account.ec2.Instance(instance.id).state["Name"]


def set_in_node_configs(config, **settings):
    for node_type in config["available_node_types"].values():
        node_type["node_config"].update(settings)


def test_cluster_is_created_from_credentials_alone_and_removed_completely(account, config, tmp_path, capsys):
    _, bootstrapped_config = load_provider(config)
    assert list_resources(account) == set()  # `ray up` has not asked for confirmation yet
    mounts = {
        Path(target).name: Path(source).expanduser() for target, source in bootstrapped_config["file_mounts"].items()
    }
    assert mounts["node.sh"].read_text() == (REPOSITORY / "scripts/node.sh").read_text()
    assert mounts["requirements.txt"].read_text().startswith(f"# python=={platform.python_version()[:4]}")

    head, worker = start_cluster(config)
    [key_pair] = account.ec2.key_pairs.all()
    name = key_pair.name
    assert (head.instance_lifecycle, worker.instance_lifecycle) == (None, "spot")
    for kind, instance in {"head": head, "worker": worker}.items():
        assert list_address_rules(account, instance) == [(22, "203.0.113.7/32")]
        assert instance.iam_instance_profile["Arn"].endswith(f"/{name}-us-west-2-{kind}")
        assert instance.key_name == name
        assert {"Key": "ray-cluster-name", "Value": name} in instance.tags
    [key_description] = account.ec2.meta.client.describe_key_pairs(IncludePublicKey=True)["KeyPairs"]
    assert key_description["PublicKey"].split() == (tmp_path / ".ssh/dyssweep-aws.pub").read_text().split()[:2]
    messages = capsys.readouterr().err
    for expected in (f"stack {name}", f"key pair {name}", f"{name}-us-west-2-head", "203.0.113.7/32", "'ray down'"):
        assert expected in messages

    tear_down_cluster(config)
    assert list_resources(account) == set()


@pytest.mark.slow
def test_two_users_of_one_file_and_one_bootstrap_cache_get_separate_clusters(
    account, config, tmp_path, monkeypatch, capsys
):
    first_head, _ = start_cluster(config)
    first_resources = list_resources(account)

    (tmp_path / "colleague").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "colleague"))
    account.public_address = "198.51.100.9"
    provider, _ = load_provider(config)
    assert len(list(tmp_path.glob("ray-config-*"))) == 1
    assert provider.non_terminated_nodes({}) == []
    second_head, _ = start_cluster(config)
    assert f"does not affect the cluster {first_head.key_name} (2 instances)" in capsys.readouterr().err
    assert list_address_rules(account, first_head) == [(22, "203.0.113.7/32")]
    assert list_address_rules(account, second_head) == [(22, "198.51.100.9/32")]

    tear_down_cluster(config)
    assert list_resources(account) == first_resources


@pytest.mark.slow
def test_ssh_rule_follows_the_user_despite_the_cached_bootstrap(account, config, tmp_path, capsys):
    config["auth"] |= {"ssh_proxy_command": "proxy %h", "ssh_proxy_use_node_id": True}
    head, _ = start_cluster(config)
    manual_rule = {"IpProtocol": "tcp", "FromPort": 22, "ToPort": 22, "IpRanges": [{"CidrIp": "192.0.2.0/24"}]}
    account.ec2.SecurityGroup(head.security_groups[0]["GroupId"]).authorize_ingress(IpPermissions=[manual_rule])

    def create_command_runner():
        provider, resolved = load_provider(config)
        provider.get_command_runner("", head.id, resolved["auth"], "name", subprocess, False)

    account.public_address = "198.51.100.9"
    create_command_runner()
    assert list_address_rules(account, head) == [(22, "192.0.2.0/24"), (22, "198.51.100.9/32")]

    account.public_address = "<html>Log in to the hotel's network</html>"
    create_command_runner()
    assert "The SSH rule was not refreshed" in capsys.readouterr().err
    assert list_address_rules(account, head) == [(22, "192.0.2.0/24"), (22, "198.51.100.9/32")]

    account.public_address = "198.51.100.10"
    (tmp_path / "cluster.yaml").write_text(yaml.safe_dump(config))
    find_head.main(str(tmp_path / "cluster.yaml"))
    assert list_address_rules(account, head) == [(22, "192.0.2.0/24"), (22, "198.51.100.10/32")]
    assert json.loads(capsys.readouterr().out) == {
        "host": head.id,
        "instance_id": head.id,
        "auth": {"ssh_user": "ubuntu", "ssh_private_key": "~/.ssh/dyssweep-aws", "ssh_proxy_command": "proxy %h"},
    }


@pytest.mark.slow
@pytest.mark.parametrize(
    ("job_state", "expected"),
    [
        (FINISHED_JOB_STATE, "laptop:runs/aug: finished, with 48 trials"),
        ('{"loaded": tr', "may hold unfetched results"),
        (None, "may hold unfetched results"),
    ],
    ids=["unfetched", "damaged state", "unreachable"],
)
def test_head_with_unfetched_results_is_terminated_only_on_request(
    account, config, monkeypatch, capsys, job_state, expected
):
    head, worker = start_cluster(config)
    job_directory = account.head_home / ".dyssweep/jobs/dyssweep-1"
    job_directory.mkdir(parents=True)
    if job_state:
        (job_directory / "state.json").write_text(job_state)
    else:
        shutil.rmtree(account.head_home)

    provider, _ = load_provider(config)
    provider.non_terminated_nodes({})
    with pytest.raises(click.ClickException, match=f"(?s)would replace the head.*{expected}"):
        provider.terminate_node(head.id)
    with pytest.raises(click.ClickException, match=f"(?s)still running and billed.*{expected}"):
        tear_down_cluster(config)
    assert (get_state(account, head), get_state(account, worker)) == ("running", "terminated")

    monkeypatch.setenv("DYSSWEEP_DISCARD_RESULTS", "1")
    tear_down_cluster(config)
    assert expected in capsys.readouterr().err
    assert list_resources(account) == set()


@pytest.mark.slow
def test_unreachable_head_whose_setup_never_completed_is_removed(account, config):
    head, _ = start_cluster(config)
    head.delete_tags(Tags=[{"Key": "ray-runtime-config"}])
    account.head_home.rmdir()
    tear_down_cluster(config)
    assert list_resources(account) == set()


@pytest.mark.slow
def test_stack_is_kept_for_a_stopped_head(account, config, capsys):
    config["provider"]["cache_stopped_nodes"] = True
    head, worker = start_cluster(config)
    worker.terminate()
    resources = list_resources(account)
    tear_down_cluster(config)
    assert (get_state(account, head), list_resources(account)) == ("stopped", resources)
    assert f"for the instances {head.id}" in capsys.readouterr().err


@pytest.mark.slow
def test_private_subnet_gets_a_group_in_its_vpc_for_the_configured_source(account, config):
    subnet = account.ec2.create_vpc(CidrBlock="10.1.0.0/16").create_subnet(CidrBlock="10.1.0.0/24")
    set_in_node_configs(config, SubnetIds=[subnet.id])
    config["provider"] |= {"use_internal_ips": True, "ssh_source": "10.2.0.0/16"}
    account.public_address = "unavailable"
    for instance in start_cluster(config):
        assert instance.subnet_id == subnet.id
        assert account.ec2.SecurityGroup(instance.security_groups[0]["GroupId"]).vpc_id == subnet.vpc_id
        assert list_address_rules(account, instance) == [(22, "10.2.0.0/16")]


@pytest.mark.slow
def test_administrators_group_and_profiles_are_used_and_never_changed(account, config, monkeypatch):
    group = account.ec2.create_security_group(GroupName="lab", Description="lab")
    boto3.client("iam").create_instance_profile(InstanceProfileName="lab")
    set_in_node_configs(config, SecurityGroupIds=[group.id], IamInstanceProfile={"Name": "lab"})
    resources = list_resources(account)
    head, worker = start_cluster(config)
    assert list_resources(account) - resources == {
        f"key {head.key_name}",
        f"instance {head.id}",
        f"instance {worker.id}",
    }
    assert list_address_rules(account, head) == []
    denial = ClientError({"Error": {"Code": "AccessDenied"}}, "DescribeStacks")
    monkeypatch.setattr(provider_module.ClusterResources, "_get_stack_status", Mock(side_effect=denial))
    tear_down_cluster(config)
    assert list_resources(account) == resources


@pytest.mark.slow
def test_failed_stack_is_reported_with_its_first_cause_and_replaced_on_retry(account, config, monkeypatch):
    from moto.cloudformation.models import Event, cloudformation_backends

    backend = cloudformation_backends["123456789012"]["us-west-2"]
    create_stack = backend.create_stack

    def create_failed_stack(*args, **kwargs):
        stack = create_stack(*args, **kwargs)
        stack.status = "ROLLBACK_COMPLETE"
        for resource, reason in [("HeadRole", "not authorized to perform: iam:CreateRole"), ("Group", "cancelled")]:
            stack.events.append(Event(stack.stack_id, stack.name, resource, "", "", "CREATE_FAILED", reason, None))
        return stack

    with monkeypatch.context() as patch:
        patch.setattr(backend, "create_stack", create_failed_stack)
        with pytest.raises(click.ClickException, match="HeadRole: not authorized to perform: iam:CreateRole"):
            start_cluster(config)
    assert not list(account.ec2.instances.all())
    head, _ = start_cluster(config)
    assert list_address_rules(account, head) == [(22, "203.0.113.7/32")]


@pytest.mark.slow
def test_stack_whose_group_is_already_deleted_is_removed(account, config):
    resources = list_resources(account)
    head, _ = start_cluster(config)
    # Unlike AWS, moto cannot delete a stack that lacks a resource, so the group is only made impossible to find.
    group_id = head.security_groups[0]["GroupId"]
    account.ec2.meta.client.delete_tags(Resources=[group_id], Tags=[{"Key": "dyssweep-stack"}])
    tear_down_cluster(config)
    assert list_resources(account) == resources


@pytest.mark.slow
def test_failed_cleanup_is_not_hidden_from_the_user(account, config, monkeypatch):
    def deny_request(_):
        raise ClientError({"Error": {"Code": "AccessDenied"}}, "DeleteStack")

    monkeypatch.setattr(provider_module.ClusterResources, "delete", deny_request)
    with pytest.raises(SystemExit, match=r"clean-up failed.*AccessDenied"):
        tear_down_cluster(config)


@pytest.mark.slow
def test_nothing_is_rented_without_an_address_for_the_ssh_rule(account, config):
    account.public_address = "2001:db8::1"
    with pytest.raises(click.ClickException, match=r"Cannot look up .* set provider\.ssh_source"):
        start_cluster(config)
    assert not list(account.ec2.instances.all())


def test_missing_credentials_are_reported_without_querying_instance_metadata(aws_environment, config, monkeypatch):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_EC2_METADATA_DISABLED"):
        monkeypatch.delenv(name)
    requests = []
    monkeypatch.setattr("botocore.httpsession.URLLib3Session.send", lambda _, request: requests.append(request))
    with pytest.raises(click.ClickException, match="No AWS credentials were found"):
        bootstrap_config(config)
    assert requests == []


@pytest.mark.parametrize(
    ("key_path", "value", "message"),
    [
        ("cluster_name", "my_lab*", r"'my_lab\*' cannot name a CloudFormation stack"),
        ("provider.ssh_source", "0.0.0.0/0", "0.0.0.0/0 is wider than /16"),
        ("provider.ssh_source", "campus", r"provider\.ssh_source"),
        ("provider.region", "", r"provider\.region"),
        ("provider.security_group", {"GroupName": "a"}, "SSH from every address"),
        ("provider.use_internal_ips", True, r"Set provider\.ssh_source"),
        ("auth.ssh_private_key", "key.pem", r"head\.node_config needs KeyName"),
        (
            "available_node_types.head.node_config.SecurityGroupIds",
            ["sg-1"],
            r"gpu\.node_config needs SecurityGroupIds",
        ),
        ("available_node_types.gpu.node_config.IamInstanceProfile", {"Name": "a"}, r"head\.node_config needs IamInst"),
    ],
)
def test_invalid_setting_is_refused_before_any_request(aws_environment, config, monkeypatch, key_path, value, message):
    monkeypatch.setattr(provider_module, "create_session", pytest.fail)
    *parent_keys, key = key_path.split(".")
    section = config
    for parent_key in parent_keys:
        section = section[parent_key]
    section[key] = value
    with pytest.raises(click.ClickException, match=message):
        provider_module.ManagedAwsProvider.bootstrap_config(config)


def test_key_id_survives_copying_the_private_key_and_a_bad_key_is_never_replaced(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    key = provider_module.load_user_key()
    copied_path = tmp_path / "desktop/.ssh/dyssweep-aws"
    copied_path.parent.mkdir(parents=True)
    shutil.copy(tmp_path / ".ssh/dyssweep-aws", copied_path)
    monkeypatch.setenv("HOME", str(tmp_path / "desktop"))
    assert provider_module.load_user_key().id == key.id

    copied_path.write_text("truncated")
    with pytest.raises(ClusterError, match=r"Cannot use the SSH key .*desktop"):
        provider_module.load_user_key()
    assert copied_path.read_text() == "truncated"


@pytest.mark.slow
def test_stack_whose_update_was_rolled_back_is_kept(account, config):
    from moto.cloudformation.models import cloudformation_backends

    head, _ = start_cluster(config)
    stacks = cloudformation_backends["123456789012"]["us-west-2"].stacks
    [stack] = stacks.values()
    stack.status = "UPDATE_ROLLBACK_COMPLETE"
    head.terminate()
    start_cluster(config)
    assert list(stacks) == [stack.stack_id]
