"""Ray's own commands with the AWS cluster file, against moto on the laptop.

Every instance's SSH leads to the head host. No Ray is started: `test_ray_up.py` covers that.
"""

import json
import shlex

import pytest
import yaml
from hosts.network import ADDRESSES, REPOSITORY, Network
from support.aws import FINISHED_JOB_STATE, MOCK_ENVIRONMENT
from support.commands import wait_until

ENVIRONMENT = MOCK_ENVIRONMENT | {
    "AWS_ENDPOINT_URL": "http://127.0.0.1:5000",
    "MOTO_EC2_LOAD_DEFAULT_AMIS": "false",
    "PYTHONPATH": f"{REPOSITORY / 'src'}:{REPOSITORY / 'tests'}:/mnt/home",
}
EXPORT_COMMAND = f"export {shlex.join(f'{name}={value}' for name, value in ENVIRONMENT.items())}"
PROXY_COMMAND = (
    "sh -c 'echo %h >> /mnt/home/ssh-targets; "
    f"exec ssh -q -i /mnt/home/.ssh/dyssweep -o StrictHostKeyChecking=no -W 127.0.0.1:22 root@{ADDRESSES['head']}'"
)
MOTO_SERVER = """
import moto.ec2.models, moto.server, support.aws
moto.ec2.models.InstanceTypeBackend.instance_types = support.aws.list_used_instance_types()
moto.server.main(["--host", "127.0.0.1", "--port", "5000"])
"""
STUB_PROVIDER = """
from ipaddress import IPv4Network
from pathlib import Path
from dyssweep.cluster.aws import provider
provider.fetch_public_address = lambda: IPv4Network(Path("/mnt/home/address").read_text())
Provider = provider.ManagedAwsProvider
"""
DESCRIBE_ACCOUNT = """
import boto3, json
ec2 = boto3.resource("ec2")
print(json.dumps({
    "instances": [instance.id for instance in ec2.instances.all() if instance.state["Name"] == "running"],
    "key_pairs": [key.name for key in ec2.key_pairs.all()],
    "ranges": [r["CidrIp"] for g in ec2.security_groups.all() for rule in g.ip_permissions for r in rule["IpRanges"]],
}))
"""
OPEN_TUNNEL = """
from pathlib import Path
from dyssweep.cluster.client.find_head import find_head
from dyssweep.cluster.client.ssh import open_tunnel
with open_tunnel(find_head(Path("cluster.yaml"))):
    pass
"""


@pytest.fixture
def network(tmp_path):
    with Network(tmp_path) as network:
        laptop = network.laptop
        (laptop.home / "stub_provider.py").write_text(STUB_PROVIDER)
        laptop.run("cp -p .ssh/dyssweep .ssh/dyssweep-aws")  # the key that the head host accepts
        laptop.run(f"{EXPORT_COMMAND}; python -c {shlex.quote(MOTO_SERVER)} > moto.log 2>&1 &")
        wait_until(lambda: "Running on" in laptop.run("cat moto.log", exit_code=None).stdout)
        yield network


def test_ray_up_and_ray_down_keep_a_head_with_unfetched_results(network):
    laptop, head = network.laptop, network.head

    def run(command, exit_code=0):
        process = laptop.run(f"{EXPORT_COMMAND}; {command}", exit_code)
        assert "Traceback" not in process.stderr, process.stderr
        return process

    def describe_account():
        return json.loads(run(f"python -c {shlex.quote(DESCRIBE_ACCOUNT)}").stdout)

    config = yaml.safe_load((REPOSITORY / "cluster.yaml").read_text())
    config["provider"]["module"] = "stub_provider.Provider"
    config["auth"] = {"ssh_user": "root", "ssh_proxy_command": PROXY_COMMAND, "ssh_proxy_use_node_id": True}
    config |= {"setup_commands": [], "head_start_ray_commands": []}
    (laptop.home / "cluster.yaml").write_text(yaml.safe_dump(config))
    (laptop.home / "address").write_text("203.0.113.7")

    run("ray up -y cluster.yaml")
    account = describe_account()
    [head_id], [cluster_name] = account["instances"], account["key_pairs"]
    assert account["ranges"] == ["203.0.113.7/32"]
    head_config = yaml.safe_load((head.home / "ray_bootstrap_config.yaml").read_text())
    assert (head_config["provider"]["type"], head_config["cluster_name"]) == ("aws", cluster_name)
    assert (head.home / ".dyssweep/node/node.sh").read_text() == (REPOSITORY / "scripts/node.sh").read_text()
    assert (head.home / ".dyssweep/node/requirements.txt").read_text().startswith("# python==")

    (laptop.home / "address").write_text("198.51.100.9")
    run(f"python -c {shlex.quote(OPEN_TUNNEL)}")
    assert describe_account()["ranges"] == ["198.51.100.9/32"]
    assert set((laptop.home / "ssh-targets").read_text().split()) == {head_id}
    (laptop.home / "address").write_text("198.51.100.10")
    run("ray up -y cluster.yaml")
    assert describe_account() == account | {"ranges": ["198.51.100.10/32"]}

    state_path = head.home / ".dyssweep/jobs/dyssweep-1/state.json"
    state_path.parent.mkdir(parents=True)
    state_path.write_text(FINISHED_JOB_STATE)
    config["available_node_types"]["head"]["node_config"]["InstanceType"] = "m6i.2xlarge"
    (laptop.home / "cluster.yaml").write_text(yaml.safe_dump(config))
    for command in ("ray up -y cluster.yaml", "ray down -y cluster.yaml"):
        process = run(command, exit_code=1)
        assert "finished, with 48 trials" in process.stderr
    assert describe_account()["instances"] == [head_id]

    state_path.unlink()
    run("ray down -y cluster.yaml")
    assert describe_account() == {"instances": [], "key_pairs": [], "ranges": []}
