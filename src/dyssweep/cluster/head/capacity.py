"""How many trials a cluster can run at once, now and after autoscaling. This module does no I/O."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from dyssweep.common.formatting import format_count
from dyssweep.errors import ClusterError
from dyssweep.runtime.driver_process import MAX_CONCURRENT_TRIALS
from dyssweep.runtime.resources import Allocation, ResourceRequest, count_gpu_workers

_MAX_QUEUED_TRIALS = 64
"""How many trials may wait for a node. The autoscaler starts nodes only for the trials that are waiting."""


@dataclass(frozen=True)
class NodeGroup:
    """`count` nodes, each of which has the Ray `resources`."""

    resources: Mapping[str, float]
    count: int = 1

    def count_workers(self, cpus: int, gpus: float, memory_bytes: int = 0) -> int:
        """Return how many workers with these resources fit on the group's nodes."""
        limits = [int(self.resources.get("CPU", 0) // cpus)]
        if gpus:
            limits.append(count_gpu_workers(self.resources.get("GPU", 0), gpus))
        if memory_bytes:
            limits.append(int(self.resources.get("memory", 0) // memory_bytes))
        return self.count * min(limits)

    def __str__(self) -> str:
        return f"{self.resources.get('CPU', 0):g} CPU and {self.resources.get('GPU', 0):g} GPU"


def parse_node_groups(autoscaling_config: Mapping[str, Any]) -> list[NodeGroup]:
    """Return the most worker nodes of each type that the autoscaler may start.

    With Ray's `local` provider the resources are empty, since they are unknown until a node joins.
    """
    cluster_limit = autoscaling_config.get("max_workers", MAX_CONCURRENT_TRIALS)
    groups = []
    for node_type in autoscaling_config.get("available_node_types", {}).values():
        count = min(node_type.get("max_workers", cluster_limit), cluster_limit)
        if count:
            groups.append(NodeGroup(node_type.get("resources", {}), count))
    return groups


@dataclass(frozen=True)
class ClusterCapacity:
    """A cluster's current and potential nodes.

    Attributes:
        live_nodes: The nodes that are up, one in each group, starting with the head.
        autoscaler_nodes: The worker nodes that the autoscaler may start, including those that it has started.
    """

    live_nodes: Sequence[NodeGroup]
    autoscaler_nodes: Sequence[NodeGroup] = ()

    @property
    def unknown_node_count(self) -> int:
        """The number of worker nodes that have not joined, and whose resources are unknown until they do."""
        undeclared_count = sum(group.count for group in self.autoscaler_nodes if "CPU" not in group.resources)
        joined_count = len(self.live_nodes) - 1
        return max(0, undeclared_count - joined_count)

    @property
    def has_gpu(self) -> bool:
        return any(group.resources.get("GPU") for group in (*self.live_nodes, *self.autoscaler_nodes))

    def allocate_workers(self, request: ResourceRequest) -> Allocation:
        """Return each worker's resources, and the number of workers once the cluster has scaled up fully.

        Packs are sized for that number, so it includes the nodes of unknown size that have yet to join. Each is assumed
        to be like the largest live node.

        Raises:
            ClusterError: No node type can run one trial.
        """
        cpus = request.settings.cpus
        gpus = request.resolve_gpus(self.has_gpu)
        groups = [*self.live_nodes, *self.autoscaler_nodes]
        usable_groups = [group for group in groups if group.count_workers(cpus, gpus)]
        if not usable_groups:
            node_types = "; ".join(sorted({str(group) for group in groups if group.resources}))
            raise ClusterError(
                f"resources: each trial requests {cpus} CPU and {gpus:g} GPU, and no node type in this cluster has "
                f"that ({node_types}). Request less, or add a larger node type."
            )
        memory_bytes = 0
        if not gpus and not request.settings.max_concurrent:
            # Capped, so that every usable node runs at least one worker, as a local launch does.
            smallest_node_bytes = min(group.resources.get("memory", 0) for group in usable_groups)
            memory_bytes = int(min(request.estimate_memory_bytes(gpus), smallest_node_bytes))
        allocation = Allocation(0, cpus, gpus, request.resolve_pack_size(gpus), memory_bytes)
        workers_per_node = max(_count_workers([node], allocation) for node in self.live_nodes)
        worker_count = self._count_max_workers(allocation, request, self.unknown_node_count * workers_per_node)
        return replace(allocation, workers=worker_count)

    def get_trial_limit(self, allocation: Allocation, request: ResourceRequest) -> int:
        """Return how many trials may be running or waiting for a node now."""
        live_worker_count = _count_workers(self.live_nodes, allocation)
        return min(self._count_max_workers(allocation, request), live_worker_count + _MAX_QUEUED_TRIALS)

    def describe_wait(self, allocation: Allocation | None) -> str:
        """Return what the sweep is waiting for, when no trial is running. `allocation` is None until it is known."""
        if allocation and _count_workers(self.live_nodes, allocation):
            return "Waiting for a worker to start, or to become free"
        if allocation and _count_workers(self.autoscaler_nodes, allocation):
            return "Waiting for the autoscaler to start a node ('ray monitor' shows its log)"
        nodes = format_count(self.unknown_node_count, "node") if self.unknown_node_count else "a node"
        return f"Waiting for {nodes} to join the cluster"

    def _count_max_workers(self, allocation: Allocation, request: ResourceRequest, expected_count: int = 0) -> int:
        """`expected_count` is the number of workers to assume on nodes that have not joined."""
        head = self.live_nodes[0]
        scaled_up_count = _count_workers([head, *self.autoscaler_nodes], allocation)
        worker_count = max(_count_workers(self.live_nodes, allocation) + expected_count, scaled_up_count)
        return min(worker_count, request.settings.max_concurrent or MAX_CONCURRENT_TRIALS)


def _count_workers(groups: Iterable[NodeGroup], allocation: Allocation) -> int:
    return sum(group.count_workers(allocation.cpus, allocation.gpus, allocation.memory) for group in groups)
