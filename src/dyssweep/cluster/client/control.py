"""Checking, stopping and fetching from a job that no launch is attached to."""

from contextlib import closing
from dataclasses import dataclass

from dyssweep.cluster.client.job import ClusterJob, JobStatus
from dyssweep.cluster.client.rest import DashboardClient
from dyssweep.common.formatting import format_count
from dyssweep.launcher.run import store_events
from dyssweep.launcher.watcher import Watcher
from dyssweep.storage.events import TrialEnded
from dyssweep.storage.records import ClusterJobRecord
from dyssweep.storage.results import write_results_csv
from dyssweep.storage.sweep_store import SweepStore

_RECONNECT_TIMEOUT_SECONDS = 20


@dataclass(frozen=True)
class FetchSummary:
    """The result of `ClusterConnection.fetch_results`.

    Attributes:
        job_status: The job's status before the fetch.
        result_count: The number of results and failures that were stored.
        failure_message: Why the job failed, if resubmitting it would fail too, and otherwise an empty string.
    """

    job_status: JobStatus
    result_count: int
    failure_message: str


class ClusterConnection:
    """A connection to the cluster of the job that `store` records. It opens on first use, and stays open."""

    def __init__(self, store: SweepStore) -> None:
        self.store = store
        self._client: DashboardClient | None = None

    def close(self) -> None:
        if self._client:
            self._client.close()
        self._client = None

    def get_job(self, record: ClusterJobRecord) -> ClusterJob:
        if self._client is None or self._client.cluster != record.cluster:
            self.close()
            self._client = DashboardClient(record.cluster, reconnect_timeout_seconds=_RECONNECT_TIMEOUT_SECONDS)
        return ClusterJob(self._client, self.store, record)

    def stop_job(self) -> bool:
        """Stop the sweep's job and wait until it has ended. Return whether the sweep has a job."""
        record = self.store.load_cluster_job()
        if record is None:
            return False
        self.get_job(record).stop()
        return True

    def has_updates(self) -> bool:
        """Return whether the sweep's job has new events or has ended.

        If there is no job, or a launch is fetching its events, this closes the connection and returns False.
        """
        record = self.store.load_cluster_job()
        if record is None or self.store.is_locked():
            self.close()
            return False
        status = self.get_job(record).fetch_status()
        return status.state.event_count > record.fetched or not status.is_running

    def fetch_results(self, watcher: Watcher) -> FetchSummary | None:
        """Store the job's new events, rewrite the results table, and clean up if the job has ended.

        The caller must hold the sweep directory's lock.

        Returns:
            What was fetched, or None if the sweep has no job.
        """
        record = self.store.load_cluster_job()
        if record is None:
            return None
        job = self.get_job(record)
        watcher.stage(f"Connecting to {record.cluster}")
        status = job.fetch_status()
        expected_count = status.state.ended_count - record.fetched_result_count
        if expected_count > 0:
            watcher.stage(f"Fetching {format_count(expected_count, 'result')}")
        try:
            events = store_events(self.store, job.iter_new_events(status))
            result_count = sum(isinstance(event, TrialEnded) for event in events)
        finally:
            write_results_csv(self.store)
        failure_message = "" if status.is_running else job.clean_up(status)
        if status.state.usage.cpu_hours:
            watcher.note(f"The job {'has used' if status.is_running else 'used'} {status.state.usage}.")
        return FetchSummary(status, result_count, failure_message)


def fetch_job_status(store: SweepStore, record: ClusterJobRecord) -> JobStatus:
    """Connect to the cluster, and return the status of the job in `record`.

    Raises:
        ClusterUnavailableError: The cluster is unreachable.
    """
    with closing(ClusterConnection(store)) as connection:
        return connection.get_job(record).fetch_status()
