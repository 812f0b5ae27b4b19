import json
import re
import shlex
import sys

from hosts.network import ADDRESSES, HF_HUB_CACHE
from support.commands import wait_until

from dyssweep.cluster.versions import format_node_requirements

CONNECT_COMMAND = "python -c \"import socket; socket.create_connection(('{}', {}), 5)\""


def test_ray_up_launch_and_ray_down_from_laptop(lab):
    laptop, nodes = lab.laptop, (lab.head, lab.worker1, lab.worker2)
    for node in nodes:
        (node.home / "ray_bootstrap_config.yaml").unlink()
        # Nodes cannot reach a package index, so the environment is preinstalled. Each worker has one CPU.
        (node.home / ".dyssweep/node").mkdir(parents=True)
        (node.home / ".dyssweep/node/.venv").symlink_to(sys.prefix)
        (node.home / ".dyssweep/node/installed.txt").write_text(format_node_requirements())
        environment = {
            "HF_HUB_CACHE": HF_HUB_CACHE,
            "RAY_OVERRIDE_RESOURCES": json.dumps({"CPU": int(node != lab.head)}),
        }
        (node.home / ".bashrc").write_text(
            "".join(f"export {name}={shlex.quote(value)}\n" for name, value in environment.items())
        )
        node.run(f"test ! -e {laptop.home} && test ! -e corpus")

    stderr = laptop.run("dyssweep launch sweep.yaml", exit_code=1).stderr
    assert re.search(r"The cluster is not up.*ray up /mnt/home/lab.yaml.*--local", stderr)

    laptop.run("dyssweep init && sed 's/ssh_user: ubuntu/ssh_user: root/' cluster-lab.yaml > lab.yaml")
    laptop.run("ray up -y lab.yaml")
    assert "Connection refused" in laptop.run(CONNECT_COMMAND.format(ADDRESSES["head"], 8265), exit_code=1).stderr
    request_without_token = (
        "python -c \"import requests; print(requests.get('http://127.0.0.1:8265/api/jobs/').status_code)\""
    )
    assert lab.head.run(request_without_token).stdout == "401\n"

    with lab.start_command("launch sweep.yaml") as launch:
        wait_until(lambda: all(node.find_processes("ray::ImplicitFunc") for node in nodes[1:]) or launch.poll(), 240)
        assert launch.wait(240) == 0
    assert not laptop.find_processes("ssh -T")

    laptop.run("ray down -y lab.yaml")
    assert not lab.head.find_processes("gcs_server")
    lab.assert_matches_reference_run()
    assert lab.get_run_statuses() == ("FINISHED", ["FINISHED"] * 12)
    comparisons = json.loads(laptop.run("dyssweep significance --format json").stdout)["comparisons"]
    assert {(row["speaker"], row["arm"]) for row in comparisons} >= {("ann", "noisy"), ("0007", "noisy")}
    assert "12 done, nothing to run" in laptop.run("dyssweep launch sweep.yaml").stderr
