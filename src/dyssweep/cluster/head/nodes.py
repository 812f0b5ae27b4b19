"""Querying Ray, from the head, for the cluster's nodes, their package versions, and the autoscaler's node types."""

import logging
from collections.abc import Mapping
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from dyssweep.cluster.head.capacity import ClusterCapacity, NodeGroup, parse_node_groups
from dyssweep.cluster.ray_internals import load_autoscaling_config
from dyssweep.cluster.versions import describe_node_mismatch
from dyssweep.errors import ClusterError

logger = logging.getLogger(__name__)


def query_capacity() -> ClusterCapacity:
    """Return the cluster's live nodes, and those that its autoscaler may start."""
    live_nodes = [NodeGroup(node["Resources"]) for node in _list_live_nodes()]
    return ClusterCapacity(live_nodes, parse_node_groups(load_autoscaling_config()))


class NodeVersionChecker:
    """Checks each worker node against `expected_versions` once, after it joins.

    The check imports none of the checked packages, so it also runs on a node that could not unpickle a trial.
    """

    def __init__(self, expected_versions: Mapping[str, str]) -> None:
        self._expected_versions = expected_versions
        self._checked_node_ids: set[str] = set()
        self._pending_refs: list[ray.ObjectRef[str]] = []

    def check_new_nodes(self, timeout_seconds: float) -> None:
        """Start a check on each new worker node, and wait up to `timeout_seconds` for the pending checks.

        Raises:
            ClusterError: A node's versions differ.
        """
        for node in _list_live_nodes()[1:]:
            if node["NodeID"] not in self._checked_node_ids:
                self._start_check(node["NodeID"])
        if not self._pending_refs:
            return
        ready_refs, self._pending_refs = ray.wait(
            self._pending_refs, num_returns=len(self._pending_refs), timeout=timeout_seconds
        )
        for reference in ready_refs:
            try:
                mismatch = ray.get(reference)
            except ray.exceptions.RayError as error:
                logger.info("A node left the cluster before its versions were checked: %s", error)
                continue
            if mismatch:
                raise ClusterError(mismatch)

    def _start_check(self, node_id: str) -> None:
        remote_check: Any = ray.remote(describe_node_mismatch)
        strategy = NodeAffinitySchedulingStrategy(node_id, soft=False)
        reference = remote_check.options(num_cpus=0, scheduling_strategy=strategy).remote(self._expected_versions)
        self._pending_refs.append(reference)
        self._checked_node_ids.add(node_id)


def _list_live_nodes() -> list[dict[str, Any]]:
    """Return the live entries of `ray.nodes()`, starting with the head."""
    head_id = ray.get_runtime_context().get_node_id()
    live_nodes = [node for node in ray.nodes() if node["Alive"]]
    return sorted(live_nodes, key=lambda node: node["NodeID"] != head_id)
