"""The events that an executor sends to the launcher while a sweep runs."""

from dataclasses import dataclass

from dyssweep.common.formatting import format_hours
from dyssweep.runtime.resources import Allocation
from dyssweep.storage.records import Candidate, StudyChoice


@dataclass(frozen=True)
class ResourcesAllocated:
    """The workers have been sized. This event precedes any `TrialProgressed`."""

    allocation: Allocation


@dataclass(frozen=True)
class TrialProgressed:
    """The trial `key` is in `stage`, such as training, and has completed `fraction` of its total work."""

    key: str
    stage: str
    fraction: float


@dataclass(frozen=True)
class ResourcesUsed:
    """The time for which packs have held GPUs and CPU cores since the previous such event. Events can be added."""

    gpu_hours: float = 0.0
    cpu_hours: float = 0.0

    def __add__(self, other: "ResourcesUsed") -> "ResourcesUsed":
        return ResourcesUsed(self.gpu_hours + other.gpu_hours, self.cpu_hours + other.cpu_hours)

    def __sub__(self, other: "ResourcesUsed") -> "ResourcesUsed":
        return ResourcesUsed(self.gpu_hours - other.gpu_hours, self.cpu_hours - other.cpu_hours)

    def __str__(self) -> str:
        return f"{format_hours(self.gpu_hours)} GPU-hours and {format_hours(self.cpu_hours)} CPU-hours"


@dataclass(frozen=True)
class TrialCompleted:
    """The trial `key` succeeded. `files` holds the contents of its directory, by relative path."""

    key: str
    files: dict[str, bytes]


@dataclass(frozen=True)
class TrialFailed:
    """The trial `key` failed, and is not retried in this launch."""

    key: str
    message: str


@dataclass(frozen=True)
class CandidateUpdated:
    """A candidate of the study `key` was proposed or changed. This event precedes those of its new trials."""

    key: str
    candidate: Candidate


@dataclass(frozen=True)
class StudyCompleted:
    """The study `key` selected its winner."""

    key: str
    choice: StudyChoice


@dataclass(frozen=True)
class SweepAborted:
    """No more trials can run, because of an infrastructure failure rather than an error in a trial."""

    message: str


@dataclass(frozen=True)
class SweepCompleted:
    """Every trial and every study has ended."""


TrialEnded = TrialCompleted | TrialFailed

PersistentEvent = TrialEnded | CandidateUpdated | StudyCompleted
"""The events that are written to the sweep directory."""

Event = ResourcesAllocated | ResourcesUsed | TrialProgressed | PersistentEvent | SweepAborted | SweepCompleted
