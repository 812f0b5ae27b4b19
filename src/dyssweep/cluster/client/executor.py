"""Running a launch's pending work on a cluster, by attaching to the sweep's Ray Job or submitting a new one."""

import json
import logging
import shlex
import socket
import time
from collections.abc import Generator
from typing import NamedTuple

from dyssweep.cluster.client.job import (
    POLL_INTERVAL_SECONDS,
    ClusterJob,
    JobStatus,
    format_entrypoint_command,
    generate_job_id,
    upload_code,
)
from dyssweep.cluster.client.rest import ClusterUnavailableError, DashboardClient
from dyssweep.cluster.client.upload import PayloadUploader
from dyssweep.cluster.payload import JobPayload
from dyssweep.cluster.protocol import JobHeader
from dyssweep.cluster.versions import get_launcher_versions
from dyssweep.common.hashing import hash_json
from dyssweep.errors import ClusterError, DyssweepError, SweepStoppedError
from dyssweep.execution.local import RESUME_HINT
from dyssweep.launcher.run import store_events
from dyssweep.launcher.watcher import Watcher
from dyssweep.planning.cost import load_cost_models
from dyssweep.planning.planner import Plan
from dyssweep.planning.resume import PendingWork
from dyssweep.runtime.driver_process import get_trial_environment
from dyssweep.storage.events import Event, ResourcesAllocated, ResourcesUsed, TrialProgressed
from dyssweep.storage.records import ClusterJobRecord, ClusterTarget

logger = logging.getLogger(__name__)

_MAX_JOBS_WITHOUT_RESULTS = 2


class _EndedJob(NamedTuple):
    status: JobStatus
    failure_message: str
    """Empty unless a new job would fail in the same way."""


class ClusterExecutor:
    """The `launcher.run.Executor` for a cluster. Each call of `run` follows one Ray Job to its end.

    Args:
        plan: The sweep to run.
        cluster: The cluster to run it on.
        watcher: Receives the stages of connecting, uploading and waiting.
    """

    may_leave_work_pending = True

    def __init__(self, plan: Plan, cluster: ClusterTarget, watcher: Watcher) -> None:
        self._plan = plan
        self._store = plan.store
        self._cluster = cluster
        self._watcher = watcher
        self._client = DashboardClient(cluster, self._handle_reconnect)
        trial_keys = sorted(plan.manifest.group_trials_by_key())
        self._work_hash = hash_json([trial_keys, plan.resource_request.settings.model_dump()])
        self._running_job: ClusterJob | None = None
        self._previous_job: _EndedJob | None = None
        self._jobs_without_results = 0  # consecutive
        self._has_sent_allocation = False
        self._current_stage = ""

    @property
    def has_remote_job(self) -> bool:
        return self._running_job is not None

    def close(self) -> None:
        """Disconnect from the cluster. Any job keeps running."""
        self._client.close()

    def prepare(self) -> None:
        """Fetch the results of an earlier launch's job, and attach to that job if it is still running."""
        record = self._store.load_cluster_job()
        has_pending_work = self._has_pending_work()
        if not has_pending_work and record is None:
            return
        self._set_stage(f"Connecting to {self._cluster}")
        try:
            self._client.connect()
        except ClusterUnavailableError as error:
            if has_pending_work:
                raise
            if not error.is_down:
                self._watcher.note(f"{error.summary} An earlier launch may still be running there.")
            return
        if record:
            self._recover_job(ClusterJob(self._client, self._store, record))

    def run(self, pending: PendingWork) -> Generator[Event, None, None]:
        """Yield the events of the attached job, or else of a new job for `pending`, until that job ends.

        Closing the generator leaves the job running.

        Raises:
            SweepStoppedError: The previous job was stopped.
            ClusterError: The previous job's failure would repeat, or the cluster has become unreachable.
        """
        if self._previous_job:
            self._check_resubmission(self._previous_job)
        try:
            if self._running_job is None:
                self._running_job = self._submit_job(pending)
            job = self._running_job
            status = yield from self._follow_job(job)
            self._previous_job = _EndedJob(status, job.clean_up(status))
        except ClusterUnavailableError as error:
            raise ClusterError(
                f"{error.summary} Finished trials are kept. If the head is up, the sweep continues, and the same "
                "command reattaches to it. If the head is lost, cloud workers are billed until 'ray up' or 'ray down'."
            ) from None
        self._running_job = None
        self._jobs_without_results = 0 if job.record.fetched_result_count else self._jobs_without_results + 1

    def _has_pending_work(self) -> bool:
        return bool(self._plan.load_resume_state().pending)

    def _recover_job(self, job: ClusterJob) -> None:
        """Store an earlier job's new events. Attach to the job if it is still needed, and otherwise clean it up."""
        record = job.record
        status = job.fetch_status()
        if status.is_running and not status.state.is_loaded:  # its launcher was killed during the upload
            job.stop()
            status = job.fetch_status()
        if status.is_running and record.work_hash != self._work_hash:
            raise ClusterError(
                f"The sweep file has changed, and its last launch is still running on {self._cluster}. Wait for that, "
                f"or stop it with 'dyssweep stop {shlex.quote(str(self._store.path))}'. Finished trials are kept."
            )
        if status.info is None and record.cluster != self._cluster:
            self._watcher.note(f"If {record.cluster} is still up, stop the last job there: ray job stop {record.job}")
        for _ in store_events(self._store, job.iter_new_events(status)):
            self._set_stage("Fetching the results so far")
        if status.is_running and self._has_pending_work():
            self._set_stage("Attaching to the running job")
            record.cluster = self._cluster
            self._store.save_cluster_job(record)
            self._running_job = job
            return
        if status.is_running:
            job.stop()
        job.clean_up(status)
        if status.state.usage.cpu_hours:
            self._watcher.note(f"The previous launch's job used {status.state.usage}.")

    def _check_resubmission(self, previous_job: _EndedJob) -> None:
        """Raise an error unless the work that `previous_job` left pending should be submitted again."""
        status = previous_job.status
        if status.was_stopped:
            raise SweepStoppedError
        if previous_job.failure_message:
            raise ClusterError(f"{previous_job.failure_message} {RESUME_HINT}")
        if self._jobs_without_results >= _MAX_JOBS_WITHOUT_RESULTS:
            raise ClusterError(
                f"The cluster job died {self._jobs_without_results} times before any trial ended"
                f"{_format_ray_message(status)}. See {self._store.get_log_path('ray')}. {RESUME_HINT}"
            )
        logger.info("Resubmitting the work that the previous job left pending%s", _format_ray_message(status))
        if not status.state.is_complete:
            self._set_stage("The cluster job ended early. Resubmitting the pending trials")

    def _follow_job(self, job: ClusterJob) -> Generator[Event, None, JobStatus]:
        """Yield the job's events until it ends, and return its final status."""
        previous_progress: dict[str, tuple[str, float]] = {}
        reported_usage = ResourcesUsed()
        while True:
            status = job.fetch_status()
            state = status.state
            if state.allocation and not self._has_sent_allocation:
                self._has_sent_allocation = True
                yield ResourcesAllocated(state.allocation)
            if state.usage.cpu_hours > reported_usage.cpu_hours:  # a new head's empty state reports none
                yield state.usage - reported_usage
                reported_usage = state.usage
            yield from job.iter_new_events(status)
            if not status.is_running:
                return status
            for key, progress in state.running_trials.items():
                if progress != previous_progress.get(key) and self._store.get_trial_status(key) != "done":
                    yield TrialProgressed(key, *progress)
            previous_progress = state.running_trials
            self._set_stage(state.wait_reason)
            self._sleep(POLL_INTERVAL_SECONDS)

    def _submit_job(self, pending: PendingWork) -> ClusterJob:
        """Submit a job and upload its payload. If the upload does not complete, the job is stopped."""
        record = ClusterJobRecord(cluster=self._cluster, job=generate_job_id(), work_hash=self._work_hash)
        job = ClusterJob(self._client, self._store, record)
        self._set_stage("Preparing the upload")  # it may download a private model, so no job waits for it
        payload = JobPayload(pending, self._plan.resource_request)
        origin = f"{socket.gethostname()}:{self._store.path.absolute()}"
        header = JobHeader(origin, payload.request, load_cost_models(pending))
        self._set_stage("Checking the cluster")
        code_package_name = upload_code(self._client)
        self._store.save_cluster_job(record)
        environment = get_trial_environment(self._plan.resource_request.settings.cpus)
        environment["HF_HUB_DISABLE_TELEMETRY"] = "1"
        command = format_entrypoint_command(record.job, json.dumps(get_launcher_versions()))
        try:
            self._client.submit_job(record.job, command, code_package_name, environment)
            PayloadUploader(self._client, job, self._set_stage, self._sleep).upload(header, payload)
        except BaseException:
            self._cancel_job(job)
            raise
        return job

    def _cancel_job(self, job: ClusterJob) -> None:
        self._client.reconnect_timeout_seconds = 0  # the launch is exiting
        try:
            job.stop()
            job.clean_up(job.fetch_status())
        except DyssweepError as error:
            logger.info("Could not cancel job %s. The next launch will: %s", job.record.job, error)

    def _handle_reconnect(self, cause: str) -> None:
        self._set_stage(f"Lost the connection to the cluster ({cause}). Reconnecting")
        self._store.raise_if_stop_requested()

    def _set_stage(self, stage: str) -> None:
        """Report `stage` to the watcher, unless it is empty or unchanged."""
        if stage and stage != self._current_stage:
            self._watcher.stage(stage)
        self._current_stage = stage

    def _sleep(self, seconds: float) -> None:
        self._store.raise_if_stop_requested()
        time.sleep(seconds)


def _format_ray_message(status: JobStatus) -> str:
    """Return Ray's explanation of why the job ended, in brackets after a space, or an empty string."""
    message = status.info.message if status.info else None
    if not message or message.isspace():
        return ""
    first_line = message.strip().splitlines()[0]
    return f" ({first_line.partition(', last available logs')[0].rstrip('.')})"
