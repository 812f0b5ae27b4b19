"""Finding the sweeps whose results would be lost with a head's disk, whoever launched them.

A job's directory is deleted once the job has ended and all its events are fetched. The remaining directories are
listed with a shell command, so that Ray need not be running on the head.
"""

from dyssweep.cluster.paths import JOBS_DIRECTORY, NODE_ROOT
from dyssweep.cluster.protocol import STATE_FILE, JobState
from dyssweep.common.formatting import format_count

_LINE_PREFIX = "dyssweep-job-state: "
LIST_JOBS_COMMAND = (
    f"for path in {NODE_ROOT}/{JOBS_DIRECTORY}/*/{STATE_FILE}; do "
    f"""if [ -f "$path" ]; then printf '\\n{_LINE_PREFIX}%s\\n' "$(cat "$path")"; fi; done"""
)
"""A shell command for the head, whose output `describe_unfetched_jobs` parses."""


def describe_unfetched_jobs(command_output: str) -> list[str]:
    """Return one line for each job that is running or has not been fetched to its end.

    Args:
        command_output: The standard output of `LIST_JOBS_COMMAND`. Other lines, such as a login banner, are ignored.
    """
    descriptions = []
    for line in command_output.split("\n"):
        if not line.startswith(_LINE_PREFIX):
            continue
        state = JobState.model_validate_json(line.removeprefix(_LINE_PREFIX))
        if not state.is_loaded:  # no trial has started
            continue
        if state.is_complete:
            progress = f"finished, with {format_count(state.ended_count, 'trial')}"
        else:
            progress = f"running or interrupted, with {state.ended_count} of {state.max_trial_count} trials ended"
        descriptions.append(f"{state.origin or 'A sweep'}: {progress}")
    return descriptions
