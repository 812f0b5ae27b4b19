"""The body of the Ray Job: it receives the launcher's request and files, runs the trials, and writes their events."""

import logging
import math
import time
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from itertools import groupby
from pathlib import Path

from cachetools.func import ttl_cache

from dyssweep.cluster.head.node_cache import ClusterEnvironment, put_bundle
from dyssweep.cluster.head.nodes import NodeVersionChecker, query_capacity
from dyssweep.cluster.paths import CONTENT_DIRECTORY, create_node_directory
from dyssweep.cluster.payload import Bundle
from dyssweep.cluster.protocol import EventWriter, JobHeader, get_chunk_file_name, iter_objects
from dyssweep.common.files import write_file
from dyssweep.errors import ClusterError, DyssweepError
from dyssweep.execution.driver import enable_logging
from dyssweep.execution.tuner import run_trials
from dyssweep.execution.workloads import TrialWorkload
from dyssweep.runtime.resources import Allocation, ResourceRequest

logger = logging.getLogger(__name__)

_CHUNK_TIMEOUT_SECONDS = 1800
_VERSION_CHECK_TIMEOUT_SECONDS = 60
_NODE_JOIN_TIMEOUT_SECONDS = 60
"""How long to wait for a GPU node after the first worker node has joined, before running on CPUs."""
_MIN_REPORTED_IDLE_SECONDS = 2
"""A shorter time without a running trial is the normal gap between trials, and is not reported."""
_get_cached_capacity = ttl_cache(ttl=1)(query_capacity)


def run_job(job_directory: Path, expected_versions: Mapping[str, str]) -> None:
    """Receive and run one launch's pending work. This process must be connected to Ray.

    Args:
        job_directory: Where the upload's chunks arrive, and where to write the job's state and events.
        expected_versions: The package versions that every node must have.
    """
    enable_logging()
    writer = EventWriter(job_directory)
    content_directory = create_node_directory(CONTENT_DIRECTORY)
    version_checker = NodeVersionChecker(expected_versions)
    version_checker.check_new_nodes(_VERSION_CHECK_TIMEOUT_SECONDS)
    header = _receive_upload(job_directory, content_directory, writer)
    request = header.request

    allocation = _wait_for_allocation(request.resource_request, writer)
    allocation = replace(allocation, workers=min(allocation.workers, request.pending.max_trial_count))
    writer.state.allocation = allocation
    writer.state.wait_reason = "Loading the audio"
    writer.write_state()

    def read_content(digest: str) -> bytes:
        return (content_directory / digest).read_bytes()

    bundles = {paths_hash: put_bundle(bundle, read_content) for paths_hash, bundle in request.bundles.items()}
    environment = ClusterEnvironment(tuple(expected_versions.items()), bundles)
    monitor = _ClusterMonitor(allocation, request.resource_request, version_checker, writer)
    run_trials(
        TrialWorkload(request.pending, environment, header.cost_models),
        allocation,
        read_recording=lambda recording: read_content(recording.digest),
        read_stored_trial=lambda key: _read_bundle(request.trial_bundles[key], content_directory),
        get_trial_limit=monitor.poll,
        send_event=writer.write_event,
    )
    writer.write_state()


class _ClusterMonitor:
    """Does the job's periodic work, from Tune's event loop."""

    def __init__(
        self,
        allocation: Allocation,
        resource_request: ResourceRequest,
        version_checker: NodeVersionChecker,
        writer: EventWriter,
    ) -> None:
        self._allocation = allocation
        self._resource_request = resource_request
        self._check_new_nodes = ttl_cache(ttl=1)(version_checker.check_new_nodes)  # at most once a second
        self._writer = writer
        self._last_busy_time = -math.inf

    def poll(self, is_waiting_for_worker: bool) -> int:
        """Check any new nodes, write the job's state, and return the maximum number of concurrent trials."""
        self._check_new_nodes(timeout_seconds=0)
        capacity = _get_cached_capacity()
        if not is_waiting_for_worker:
            self._last_busy_time = time.monotonic()
        is_idle = time.monotonic() - self._last_busy_time > _MIN_REPORTED_IDLE_SECONDS
        self._writer.state.wait_reason = capacity.describe_wait(self._allocation) if is_idle else ""
        self._writer.write_state(throttled=True)
        return capacity.get_trial_limit(self._allocation, self._resource_request)


def _receive_upload(job_directory: Path, content_directory: Path, writer: EventWriter) -> JobHeader:
    """Receive the header, and then each file that it needs and that is not yet in `content_directory`."""
    uploads = iter_objects(partial(_receive_chunk, job_directory, writer))
    header: JobHeader = next(uploads)
    request = header.request
    writer.state.origin = header.origin
    capacity = _get_cached_capacity()
    if not capacity.unknown_node_count:
        capacity.allocate_workers(request.resource_request)  # rejects an impossible request before any audio is sent
    missing_digests = [digest for digest in request.digests if not (content_directory / digest).exists()]
    writer.write_missing_digests(missing_digests)
    for digest in missing_digests:
        write_file(content_directory / digest, next(uploads))
    writer.state.is_loaded = True
    writer.state.max_trial_count = request.pending.max_trial_count
    writer.write_state()
    return header


def _receive_chunk(job_directory: Path, writer: EventWriter, index: int) -> bytes:
    """Wait for the file of chunk number `index`, delete it, and return its contents."""
    path = job_directory / get_chunk_file_name(index)
    deadline = time.monotonic() + _CHUNK_TIMEOUT_SECONDS
    while not path.exists():
        if time.monotonic() > deadline:
            raise ClusterError(f"The launcher sent no data for {_CHUNK_TIMEOUT_SECONDS} s during the upload.")
        time.sleep(0.02)
    chunk = path.read_bytes()
    path.unlink()
    writer.state.chunk_count = index + 1
    writer.write_state()
    return chunk


def _wait_for_allocation(resource_request: ResourceRequest, writer: EventWriter) -> Allocation:
    """Allocate workers, after waiting for any nodes of unknown size that may have the required CPUs or the GPUs."""
    deadline = math.inf
    while True:
        capacity = _get_cached_capacity()
        if not capacity.unknown_node_count:
            return capacity.allocate_workers(resource_request)
        if len(capacity.live_nodes) > 1:
            deadline = min(deadline, time.monotonic() + _NODE_JOIN_TIMEOUT_SECONDS)
        is_gpu_use_decided = resource_request.settings.gpus is not None or capacity.has_gpu
        if is_gpu_use_decided or time.monotonic() > deadline:
            try:
                return capacity.allocate_workers(resource_request)
            except DyssweepError as error:
                logger.debug("Waiting for more nodes to join: %s", error)
        writer.state.wait_reason = capacity.describe_wait(None)
        writer.write_state()
        time.sleep(0.5)


def _read_bundle(bundle: Bundle, content_directory: Path) -> dict[str, bytes]:
    files = {}
    for file_name, blocks in groupby(bundle, key=lambda block: block.file_name):
        files[file_name] = b"".join((content_directory / block.digest).read_bytes() for block in blocks)
    return files
