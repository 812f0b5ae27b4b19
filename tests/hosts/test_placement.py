import json
import re
import shlex

from hosts.lab import PUBLIC_DASHBOARD, RAYLET_PROCESS
from hosts.network import ADDRESSES
from ray import autoscaler
from support.commands import wait_until

HEAD_ID = "fffffffffffffffffffffffffffffffffffffffffffffffffff00000"
LAUNCH_BY_ADDRESS = f"dyssweep launch sweep.yaml --address {ADDRESSES['head']}:8265 --set speakers=ann --set seeds=[0]"


def test_existing_cluster_is_validated_and_trials_request_its_gpus(lab):
    laptop = lab.laptop
    lab.start_head(PUBLIC_DASHBOARD)
    lab.start_worker(lab.worker1)
    assert "Ray token was rejected" in laptop.run(f"RAY_AUTH_TOKEN=another {LAUNCH_BY_ADDRESS}", exit_code=1).stderr
    stderr = laptop.run(f"{LAUNCH_BY_ADDRESS} --set resources.gpus=1", exit_code=1).stderr
    assert "no node type in this cluster has that (0 CPU and 0 GPU; 1 CPU and 0 GPU)" in stderr

    dist_info = lab.worker2.home / "older/peft-0.1.0.dist-info"
    dist_info.mkdir(parents=True)
    (dist_info / "METADATA").write_text("Name: peft\nVersion: 0.1.0\n")
    lab.start_worker(lab.worker2, "--num-cpus=1 --num-gpus=1", environment="PYTHONPATH=$HOME/older")
    assert re.search(
        r"The node worker2 .*peft 0.1.0 .*pip install peft==", laptop.run(LAUNCH_BY_ADDRESS, exit_code=1).stderr
    )
    assert not list(lab.head.home.glob(".dyssweep/store/*"))

    (dist_info / "METADATA").unlink()
    dist_info.rmdir()
    stderr = laptop.run(f"{LAUNCH_BY_ADDRESS} --set resources.gpus=null", exit_code=1).stderr
    assert "1 at a time with 1 CPU and 1 GPU each" in stderr
    assert "The worker worker2 cannot run trials. Ray assigned it GPU 0" in stderr
    assert lab.get_run_statuses() == ("FAILED", [])


def test_workers_scale_from_zero_and_diverging_trial_is_not_retried(lab):
    config = {
        "cluster_name": "scaling",
        "max_workers": 1,
        "idle_timeout_minutes": 0.05,
        "provider": {"type": "fake_multinode", "head_node_id": HEAD_ID, "launch_multiple": True},
        "head_node_type": "ray.head.default",
        "available_node_types": {
            "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
            "small": {"resources": {"CPU": 1}, "node_config": {}, "min_workers": 0, "max_workers": 1},
        },
    }
    config["provider"] |= dict.fromkeys(
        ("use_node_id_as_ip", "disable_node_updaters", "disable_launch_config_check"), True
    )
    (lab.head.home / "scaling.yaml").write_text(json.dumps(config))
    # Ray's wheel omits the defaults of this provider, which starts real nodes on the head's own host.
    lab.head.run(
        f"cd {shlex.quote(autoscaler.__path__[0])} && cp -a _private/fake_multi_node ~/provider && "
        "cp local/defaults.yaml ~/provider/example.yaml && mount --bind ~/provider _private/fake_multi_node"
    )
    node_id_variables = f"RAY_CLOUD_INSTANCE_ID={HEAD_ID} RAY_OVERRIDE_NODE_ID_FOR_TESTING={HEAD_ID}"
    environment = f"RAY_FAKE_CLUSTER=1 RAY_enable_autoscaler_v2=1 AUTOSCALER_UPDATE_INTERVAL_S=1 {node_id_variables}"
    lab.start_head(f"{PUBLIC_DASHBOARD} --autoscaling-config=~/scaling.yaml", environment)

    assert "no node type" in lab.laptop.run(f"{LAUNCH_BY_ADDRESS} --set resources.cpus=2", exit_code=1).stderr
    stderr = lab.laptop.run(f"{LAUNCH_BY_ADDRESS} --set arms.noisy.train.learning_rate=1e30", exit_code=1).stderr
    assert "Waiting for the autoscaler" in stderr
    assert stderr.count("noisy seed 0 fold 0: FAILED") == 1
    assert "waiting to retry" not in stderr
    assert sorted(lab.get_run_statuses()[1]) == ["FAILED", "FINISHED", "FINISHED"]
    wait_until(lambda: len(lab.head.find_processes(RAYLET_PROCESS)) == 1)
