import pytest

from dyssweep import DyssweepError
from dyssweep.cluster.head.capacity import ClusterCapacity, NodeGroup
from dyssweep.config.models import ResourceSettings
from dyssweep.errors import ClusterError
from dyssweep.runtime.resources import Allocation, ResourceRequest

HEAD = NodeGroup({"memory": 5})
CPU_NODE = NodeGroup({"CPU": 8, "memory": 35})
GPU_NODE = NodeGroup({"CPU": 8, "GPU": 2, "memory": 100})
FOUR_GPU_NODES = NodeGroup(GPU_NODE.resources, 4)


def create_request(**settings):
    return ResourceRequest(ResourceSettings(**settings), worker_bytes=10)


@pytest.mark.parametrize(
    ("settings", "live_nodes", "autoscaler_nodes", "expected"),
    [
        ({}, [HEAD, CPU_NODE], [], Allocation(3, 1, 0, memory=10)),
        ({}, [NodeGroup({"CPU": 8, "memory": 4})], [], Allocation(1, 1, 0, memory=4)),
        ({"max_concurrent": 5}, [HEAD, CPU_NODE], [], Allocation(5, 1, 0)),
        ({}, [HEAD, CPU_NODE, GPU_NODE], [], Allocation(2, 1, 1, 16)),
        ({"gpus": 0.3}, [HEAD, GPU_NODE, GPU_NODE], [], Allocation(12, 1, 0.3, 16)),
        ({"gpus": 0}, [HEAD, CPU_NODE, GPU_NODE], [], Allocation(11, 1, 0, memory=10)),
        ({"pack": 1}, [CPU_NODE], [FOUR_GPU_NODES], Allocation(8, 1, 1, 1)),
        ({}, [GPU_NODE, GPU_NODE], [FOUR_GPU_NODES], Allocation(10, 1, 1, 16)),
        ({}, [HEAD], [NodeGroup({"CPU": 2}, 3)], Allocation(6, 1, 0)),
        ({}, [HEAD, GPU_NODE], [NodeGroup({}, 4)], Allocation(8, 1, 1, 16)),
    ],
)
def test_allocation_fits_live_and_autoscaled_nodes(settings, live_nodes, autoscaler_nodes, expected):
    assert ClusterCapacity(live_nodes, autoscaler_nodes).allocate_workers(create_request(**settings)) == expected


def test_worker_needs_its_cpus_and_gpu_on_one_node():
    capacity = ClusterCapacity([HEAD, NodeGroup({"CPU": 16})], [FOUR_GPU_NODES])
    with pytest.raises(ClusterError, match=r"12 CPU and 1 GPU, and no node type .*16 CPU and 0 GPU; 8 CPU and 2 GPU"):
        capacity.allocate_workers(create_request(cpus=12))


def test_fp16_is_rejected_if_no_node_type_has_a_gpu():
    with pytest.raises(DyssweepError, match=r"fp16 \w+ a GPU"):
        ClusterCapacity([CPU_NODE]).allocate_workers(ResourceRequest(ResourceSettings(), 10, needs_gpu=True))


@pytest.mark.parametrize(
    ("joined_count", "expected_count", "expected_nodes"),
    [(0, 2, "2 nodes"), (1, 1, "1 node"), (2, 0, "a node"), (3, 0, "a node")],
)
def test_nodes_without_declared_resources_are_unknown_until_they_join(joined_count, expected_count, expected_nodes):
    capacity = ClusterCapacity([HEAD] + [CPU_NODE] * joined_count, [NodeGroup({}, 2)])
    assert capacity.unknown_node_count == expected_count
    assert capacity.describe_wait(None) == f"Waiting for {expected_nodes} to join the cluster"


@pytest.mark.parametrize(("live_count", "expected"), [(0, 64), (10, 84), (900, 1000)])
def test_trial_limit_grows_with_the_live_nodes(live_count, expected):
    capacity = ClusterCapacity([HEAD] + [GPU_NODE] * live_count, [NodeGroup(GPU_NODE.resources, 5000)])
    assert capacity.get_trial_limit(Allocation(1, 1, 1), create_request()) == expected
