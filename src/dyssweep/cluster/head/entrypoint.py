"""The command that a Ray Job runs on the head: `python -m dyssweep.cluster.head.entrypoint JOB_ID [VERSIONS_JSON]`.

It imports no heavy dependency until it has checked their versions, so that a mismatch gets a clear message.
"""

import errno
import json
import os
import sys
import traceback
from pathlib import Path

from dyssweep.cluster.paths import JOBS_DIRECTORY, create_node_directory
from dyssweep.cluster.ray_internals import link_into_log_directory
from dyssweep.cluster.versions import describe_node_mismatch
from dyssweep.errors import ClusterError, DyssweepError

ERROR_LINE_PREFIX = "dyssweep cannot go on: "
"""Starts the line of a job's log that holds its error message, as a JSON string. Earlier releases write it too."""
DISK_FULL_EXIT_CODE = errno.ENOSPC
"""A full disk is reported by the exit code, since the log may have no space for a message."""
_DISK_FULL_MARKERS = (os.strerror(errno.ENOSPC), os.strerror(errno.EDQUOT), "OutOfDiskError")


def main(job_id: str, versions_json: str = "") -> None:
    """Run the job `job_id`. Without `versions_json`, only make that earlier job's directory readable again."""
    if not versions_json:
        _serve_job_directory(job_id)
        return
    expected_versions = json.loads(versions_json)
    mismatch = describe_node_mismatch(expected_versions)
    if mismatch:
        raise ClusterError(mismatch)

    from dyssweep.cluster.head.driver import run_job

    run_job(_serve_job_directory(job_id), expected_versions)


def _serve_job_directory(job_id: str) -> Path:
    """Connect to Ray, make the job's directory readable through the dashboard, and return that directory."""
    import ray

    job_directory = create_node_directory(JOBS_DIRECTORY) / job_id
    ray.init(address="auto")
    link_into_log_directory(job_directory)
    return job_directory


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except DyssweepError as error:
        sys.exit(f"\n{ERROR_LINE_PREFIX}{json.dumps(str(error))}")
    except Exception:
        # Ray and Tune wrap the OSError in their own types, so it can be recognised only in the traceback.
        if any(marker in traceback.format_exc() for marker in _DISK_FULL_MARKERS):
            os._exit(DISK_FULL_EXIT_CODE)
        raise
