"""Uploading a job's request, and the files that the head lacks, through the Jobs API alone.

Each chunk is the working directory of a short Ray Job, which moves it into the sweep job's directory. Ray frees a
package when the last job that uses it ends, so the head's memory holds only the chunks in transit.
"""

import io
import json
import math
import time
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence

from dyssweep.cluster.client.job import POLL_INTERVAL_SECONDS, ClusterJob, describe_permanent_failure
from dyssweep.cluster.client.rest import DashboardClient
from dyssweep.cluster.paths import JOBS_DIRECTORY, NODE_ROOT
from dyssweep.cluster.payload import JobPayload
from dyssweep.cluster.protocol import (
    MISSING_DIGESTS_FILE,
    STATE_FILE,
    JobHeader,
    JobState,
    get_chunk_file_name,
    iter_chunks,
)
from dyssweep.common.formatting import format_count
from dyssweep.errors import ClusterError

_MAX_UNREAD_CHUNKS = 3
_PROGRESS_INTERVAL_SECONDS = 5


class _JobEndedError(Exception):
    """The job ended during the upload."""


class PayloadUploader:
    """Uploads the input of one job that has just been submitted.

    Args:
        client: The cluster's dashboard.
        job: The job that receives the input.
        on_stage: Receives the upload's progress, as text.
        sleep: Waits for a number of seconds. It may raise an error to cancel the upload.
    """

    def __init__(
        self, client: DashboardClient, job: ClusterJob, on_stage: Callable[[str], None], sleep: Callable[[float], None]
    ) -> None:
        self._client = client
        self._job = job
        self._on_stage = on_stage
        self._sleep = sleep
        self._chunk_job_ids: list[str] = []

    def upload(self, header: JobHeader, payload: JobPayload) -> None:
        """Upload `header`, then the contents of `payload` that the job asks for.

        This returns once the job has received everything, or has ended. Its status tells which.

        Raises:
            ClusterError: A chunk could not be stored on the head.
        """
        try:
            self._wait_for_file(STATE_FILE)  # the job has checked the head's packages, and created its directory
            self._upload_objects([header])
            missing_digests = json.loads(self._wait_for_file(MISSING_DIGESTS_FILE))
            self._upload_objects(self._iter_contents(payload, missing_digests))
            while not self._poll_state().is_loaded:
                pass
        except _JobEndedError:
            return

    def _wait_for_file(self, name: str) -> bytes:
        while (content := self._job.fetch_file(name)) is None:
            self._poll_state()
        return content

    def _iter_contents(self, payload: JobPayload, digests: Sequence[str]) -> Iterator[bytes]:
        last_report_time = -math.inf
        for index, digest in enumerate(digests):
            if time.monotonic() - last_report_time > _PROGRESS_INTERVAL_SECONDS:
                self._on_stage(f"Sending {format_count(len(digests), 'file')}: {100 * index // len(digests)}%")
                last_report_time = time.monotonic()
            yield payload.read_content(digest)

    def _upload_objects(self, objects: Iterable[object]) -> None:
        for chunk in iter_chunks(objects):
            while len(self._chunk_job_ids) - self._poll_state().chunk_count >= _MAX_UNREAD_CHUNKS:
                pass
            self._upload_chunk(chunk)

    def _upload_chunk(self, chunk: bytes) -> None:
        index = len(self._chunk_job_ids)
        file_name = get_chunk_file_name(index)
        package = io.BytesIO()
        with zipfile.ZipFile(package, "w") as archive:
            archive.writestr(file_name, chunk)
        chunk_job_id = f"{self._job.record.job}-chunk-{index}"
        package_name = f"{chunk_job_id}.zip"
        self._client.upload_package(package_name, package.getvalue())
        path = f"{NODE_ROOT}/{JOBS_DIRECTORY}/{self._job.record.job}/{file_name}"
        # A move between file systems is not atomic. After a failure, no audio is left in Ray's cache of packages.
        command = f"mv {file_name} {path}.part && mv {path}.part {path} || {{ rm -f {file_name}; exit 1; }}"
        self._client.submit_job(chunk_job_id, command, package_name)
        self._chunk_job_ids.append(chunk_job_id)

    def _poll_state(self) -> JobState:
        """Return the job's state after a short wait, and check that the chunk that it needs next is not lost."""
        self._sleep(POLL_INTERVAL_SECONDS)
        status = self._job.fetch_status()
        if not status.is_running:
            raise _JobEndedError
        if status.state.chunk_count < len(self._chunk_job_ids):
            self._check_chunk_job(self._chunk_job_ids[status.state.chunk_count])
        return status.state

    def _check_chunk_job(self, chunk_job_id: str) -> None:
        info = self._client.get_job_info(chunk_job_id)
        if info and info.status in ("FAILED", "STOPPED"):
            advice = describe_permanent_failure(info, "") or f"See 'ray job status {chunk_job_id}', and launch again."
            raise ClusterError(f"The upload to {self._client.cluster} failed. {advice}")
