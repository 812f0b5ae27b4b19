"""The two kinds of work that run on Ray Tune: a sweep's trials, and generic tasks such as a severity evaluation's."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, Self

from dyssweep.errors import ExecutionError
from dyssweep.hub import Checkpoint
from dyssweep.planning.resume import PendingWork
from dyssweep.training.cost import CostModel
from dyssweep.training.spec import TrialSpec

TaskFunction = Callable[[Any, Mapping[str, Any]], dict[str, bytes]]
"""Takes a task's argument and its shared values by name, and returns its output files by name.

It must be a module-level function, since workers import it by name.
"""


class NodeError(ExecutionError):
    """A node would fail every trial that it was assigned, so the sweep is aborted."""


class NodeEnvironment(Protocol):
    """Locates the files that a trial reads, on the node where its worker runs."""

    def get_model_directory(self, checkpoint: Checkpoint) -> Path:
        """Return the directory of `checkpoint` on this node, or raise `NodeError`."""

    def localize_paths(self, spec: TrialSpec) -> TrialSpec:
        """Return `spec` with augmentation paths that exist on this node, or raise `NodeError`."""


@dataclass(frozen=True)
class LocalEnvironment:
    """The `NodeEnvironment` of the launcher's own machine.

    Attributes:
        model_directories: The downloaded checkpoints, by revision.
    """

    model_directories: dict[str, Path]

    def get_model_directory(self, checkpoint: Checkpoint) -> Path:
        return self.model_directories[checkpoint.revision]

    def localize_paths(self, spec: TrialSpec) -> TrialSpec:
        return spec


@dataclass(frozen=True)
class TrialWorkload:
    """A sweep's work.

    Attributes:
        pending: The trials and studies to run.
        environment: Locates the trials' files on each worker's node.
        cost_models: The cost model of each of the trials' models, by name.
    """

    pending: PendingWork
    environment: NodeEnvironment
    cost_models: Mapping[str, CostModel]

    def get_trial_cost(self, spec: TrialSpec) -> int:
        """Return the operation count of `spec`, including its training."""
        return self.cost_models[spec.checkpoint.name].count_trial_operations(spec)


@dataclass(frozen=True)
class Task:
    """One call of a `TaskFunction`.

    Attributes:
        key: Identifies the task in events.
        argument: The function's first argument.
        shared_names: The keys of `TaskWorkload.shared_values` that the call needs.
    """

    key: str
    argument: Any
    shared_names: tuple[str, ...]

    def __deepcopy__(self, memo: object) -> Self:
        """Skip the copies that Tune makes of each trial's config. A task is immutable."""
        return self


@dataclass(frozen=True)
class TaskWorkload:
    """Independent tasks, each of which runs as one Tune trial with the same retries as a sweep's trials.

    Attributes:
        function: Called once for each task.
        tasks: The tasks, in the order in which they start.
        shared_values: Large values, which are put into Ray's object store once.
        crash_message: The failure message of a task that repeatedly crashes its worker.
    """

    function: TaskFunction
    tasks: Sequence[Task]
    shared_values: Mapping[str, Any]
    crash_message: str


Workload = TrialWorkload | TaskWorkload
