"""The launcher's handle on a sweep's Ray Job: its status, its events, stopping it and cleaning up after it."""

import itertools
import json
import logging
import re
import shlex
import time
import uuid
from collections.abc import Iterator
from dataclasses import dataclass

from dyssweep.cluster.client.rest import DashboardClient, RayJobInfo
from dyssweep.cluster.head import entrypoint
from dyssweep.cluster.paths import CONTENT_DIRECTORY, JOBS_DIRECTORY, NODE_ROOT
from dyssweep.cluster.payload import build_code_archive
from dyssweep.cluster.protocol import STATE_FILE, JobState, decode_event, get_event_file_name
from dyssweep.common.files import write_file
from dyssweep.common.hashing import hash_bytes
from dyssweep.errors import ClusterError
from dyssweep.storage.events import PersistentEvent, TrialEnded
from dyssweep.storage.records import ClusterJobRecord
from dyssweep.storage.sweep_store import SweepStore

logger = logging.getLogger(__name__)

POLL_INTERVAL_SECONDS = 0.25
_JOB_END_TIMEOUT_SECONDS = 120
_COMMAND_NOT_FOUND_EXIT_CODE = 127


def generate_job_id() -> str:
    """Return a new submission ID for a Ray Job."""
    return f"dyssweep-{uuid.uuid4().hex}"


def upload_code(client: DashboardClient) -> str:
    """Upload this machine's code as a Ray package, unless the head has it, and return the package's name."""
    archive = build_code_archive()
    package_name = f"dyssweep-code-{hash_bytes(archive)[:32]}.zip"
    if not client.pin_package(package_name):
        client.upload_package(package_name, archive)
        client.pin_package(package_name)  # so that it outlives the job, for a launch that follows soon
    return package_name


def format_entrypoint_command(*arguments: str) -> str:
    """Return the shell command that runs `head.entrypoint`, in a job whose package is from `upload_code`."""
    return shlex.join(["python", "-m", entrypoint.__name__, *arguments])


@dataclass(frozen=True)
class JobStatus:
    """A job's status at one moment.

    Attributes:
        info: What Ray reports. None if the head has restarted since the job was submitted, or is another machine.
        state: What the job itself last wrote.
    """

    info: RayJobInfo | None
    state: JobState

    @property
    def is_running(self) -> bool:
        return self.info is not None and self.info.is_running and not self.state.is_complete

    @property
    def was_stopped(self) -> bool:
        return self.info is not None and self.info.status == "STOPPED"

    @property
    def mlflow_status(self) -> str:
        """The status of the sweep's MLflow parent run, if some trial has no result."""
        if self.is_running:
            return "RUNNING"
        return "KILLED" if self.was_stopped else "FAILED"


class ClusterJob:
    """A submitted job. `iter_new_events` and `clean_up` change its record, so they need the sweep directory's lock.

    Args:
        client: The cluster's dashboard.
        store: The sweep directory that the job belongs to.
        record: The job's ID, and how many of its events have been stored.
    """

    def __init__(self, client: DashboardClient, store: SweepStore, record: ClusterJobRecord) -> None:
        self.record = record
        self._client = client
        self._store = store
        self._head_node_id: str | None = None

    def fetch_status(self) -> JobStatus:
        info = self._client.get_job_info(self.record.job)
        self._head_node_id = info.driver_node_id if info else None
        if self._has_head_restarted(info):
            self._head_node_id = self._relink_job_directory()
        content = self.fetch_file(STATE_FILE)
        return JobStatus(info, JobState.model_validate_json(content) if content else JobState())

    def fetch_file(self, name: str) -> bytes | None:
        """Return a file from the job's directory, or None if it does not exist. Call `fetch_status` first."""
        if not self._head_node_id:
            return None
        return self._client.fetch_log_file(self._head_node_id, f"{self.record.job}/{name}")

    def iter_new_events(self, status: JobStatus) -> Iterator[PersistentEvent]:
        """Yield the events that are not yet stored. Each is recorded as fetched when the next one is requested."""
        for index in itertools.count(self.record.fetched):
            is_counted = index < status.state.event_count
            # A job that was killed may have written more events than its state counts.
            if not is_counted and status.is_running:
                return
            content = self.fetch_file(get_event_file_name(index))
            if content is None:
                if is_counted:
                    raise ClusterError(f"A result is missing from {self._client.cluster}. Run the command again.")
                return
            event = decode_event(content)
            if self._store.get_trial_status(event.key) != "done":
                yield event
            self.record.fetched = index + 1
            if not isinstance(event, TrialEnded):
                self.record.study_event_count += 1
            self._store.save_cluster_job(self.record)

    def stop(self) -> None:
        """Stop the job, and wait until it has ended."""
        self._client.stop_job(self.record.job)
        self._wait_until_ended(self.record.job)

    def clean_up(self, status: JobStatus) -> str:
        """Save the log of an ended job whose events are all stored, and delete its directory and its record.

        Returns:
            Why the job failed, if resubmitting it would fail too, and otherwise an empty string.
        """
        log = self._client.fetch_job_log(self.record.job) if status.info else ""
        if log:
            write_file(self._store.get_log_path("ray"), log.encode(errors="replace"))
        self._client.submit_job(generate_job_id(), f"rm -rf {NODE_ROOT}/{JOBS_DIRECTORY}/{self.record.job}")
        self._store.save_cluster_job(None)
        return describe_permanent_failure(status.info, log)

    def _has_head_restarted(self, info: RayJobInfo | None) -> bool:
        if info is None:
            return True
        if info.is_running or not info.driver_node_id:
            return False
        return not self._client.is_node_alive(info.driver_node_id)

    def _relink_job_directory(self) -> str | None:
        """Make the job's directory readable through a restarted head, whose disk may still hold it.

        Returns:
            The head's new node ID.
        """
        logger.info("The head has restarted since job %s ran. Relinking the job's directory.", self.record.job)
        relink_job_id = generate_job_id()
        self._client.submit_job(relink_job_id, format_entrypoint_command(self.record.job), upload_code(self._client))
        info = self._wait_until_ended(relink_job_id)
        if info and info.status == "SUCCEEDED":
            return info.driver_node_id
        cause = describe_permanent_failure(info, self._client.fetch_job_log(relink_job_id))
        advice = cause or f"See 'ray job logs {relink_job_id}'."
        raise ClusterError(f"Cannot read the last launch's results on {self._client.cluster}. {advice}")

    def _wait_until_ended(self, job_id: str) -> RayJobInfo | None:
        deadline = time.monotonic() + _JOB_END_TIMEOUT_SECONDS
        while True:
            info = self._client.get_job_info(job_id)
            if info is None or not info.is_running:
                return info
            if time.monotonic() > deadline:
                raise ClusterError(
                    f"The job {job_id} on {self._client.cluster} did not end within {_JOB_END_TIMEOUT_SECONDS} s. "
                    "Run the command again."
                )
            time.sleep(POLL_INTERVAL_SECONDS)


def describe_permanent_failure(info: RayJobInfo | None, log: str) -> str:
    """Return the cause and the fix of a failure that a retry would repeat, and otherwise an empty string."""
    if info is None or info.status != "FAILED":
        return ""
    error_line = re.search(f'^{entrypoint.ERROR_LINE_PREFIX}(".*")$', log, re.MULTILINE)
    if error_line:
        return json.loads(error_line[1])
    # If the disk fills before the entry point starts, Ray reports it only in its own message.
    if info.driver_exit_code == entrypoint.DISK_FULL_EXIT_CODE or "No space left on device" in (info.message or ""):
        return (
            f"The head's disk is full. Free some space there: {NODE_ROOT}/{CONTENT_DIRECTORY} caches the uploaded "
            "audio, and can be deleted."
        )
    if info.driver_exit_code == _COMMAND_NOT_FOUND_EXIT_CODE:
        return "The cluster has no 'python' on its PATH. Start Ray there with its virtual environment activated."
    return ""
