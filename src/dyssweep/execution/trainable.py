"""The function trainables that Ray Tune runs in worker processes."""

import gc
import socket
import time
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import joblib
import ray
from ray import ObjectRef, tune

from dyssweep.audio.io import EncodedAudio
from dyssweep.config.models import Recipe
from dyssweep.errors import CorpusError, DependencyError, DyssweepError
from dyssweep.execution.workloads import NodeEnvironment, NodeError, Task, TaskFunction
from dyssweep.runtime.resources import CPU_ADVICE, Allocation, count_spare_cores
from dyssweep.storage.events import Event, SweepAborted, TrialCompleted, TrialFailed, TrialProgressed
from dyssweep.training.reuse import FileContents
from dyssweep.training.spec import TrialSpec

if TYPE_CHECKING:
    from dyssweep.training.worker import Worker

_PROGRESS_INTERVAL_SECONDS = 1.0
AudioByDigest = dict[str, EncodedAudio]
_KeyedOutput = tuple[str, dict[str, bytes] | Exception]
"""A trial's key, and either its output files or the error that it raised."""
_workers_by_model: dict[Path, "Worker"] = {}


@dataclass(frozen=True)
class SpeakerData:
    """Everything that one speaker's trials read. It is put into Ray's object store once.

    Attributes:
        specs_by_data_key: One trial for each `TrialSpec.data_key`. The others differ from it only in their recipe.
        audio: The contents of the speaker's recordings, by digest.
        extra_audio_refs: References to more such mappings, which several speakers share.
        error_message: Why the audio could not be read as planned. If set, all of the speaker's trials fail with it.
    """

    specs_by_data_key: dict[str, TrialSpec] = field(default_factory=dict)
    audio: AudioByDigest = field(default_factory=dict)
    extra_audio_refs: list[ObjectRef[AudioByDigest]] = field(default_factory=list)
    error_message: str = ""


@dataclass(frozen=True)
class PackConfig:
    """A compact description of a pack, since Tune keeps every trial's config in memory.

    Attributes:
        speaker: The speaker whose `SpeakerData` the pack reads.
        trials: Each trial's data key and recipe, by trial key.
        dependency_refs: References to the files of the pack's warm starts or reused trials, by their keys.
        has_crashed_worker: Whether an earlier attempt crashed its worker. If so, the GPU's fast path is disabled,
            because a process cannot fall back after an error such as an illegal memory access.
    """

    speaker: str
    trials: dict[str, tuple[str, Recipe | None]]
    dependency_refs: dict[str, ObjectRef[FileContents]]
    has_crashed_worker: bool

    def __deepcopy__(self, memo: object) -> Self:
        """Skip the copies that Tune makes of each trial's config. A pack config is immutable."""
        return self


@dataclass(frozen=True)
class SweepContext:
    """The arguments that all of a sweep's Tune trials share.

    Attributes:
        speaker_data_refs: A reference to each speaker's `SpeakerData`.
        environment: Locates models and augmentation files on the worker's node.
        allocation: The number of workers, and the resources of each.
        max_trial_count: An upper bound on the number of trials that will run.
    """

    speaker_data_refs: Mapping[str, ObjectRef[SpeakerData]]
    environment: NodeEnvironment
    allocation: Allocation
    max_trial_count: int


class _EventReporter:
    """Sends the events of the trials in `keys` to the Tune driver, with progress events throttled."""

    def __init__(self, keys: Iterable[str]) -> None:
        self._node_id = ray.get_runtime_context().get_node_id()
        self._last_report_time = 0.0
        self._unsent_events: dict[str, Event] = {key: TrialProgressed(key, "starting", 0) for key in keys}
        self._flush()

    def report_progress(self, key: str, stage: str, fraction: float) -> None:
        self._unsent_events[key] = TrialProgressed(key, stage, fraction)
        if time.monotonic() - self._last_report_time >= _PROGRESS_INTERVAL_SECONDS:
            self._flush()

    def report_node_error(self, error: NodeError) -> None:
        message = f"The worker {socket.gethostname()} cannot run trials. {error}"
        self._unsent_events[self._node_id] = SweepAborted(message)
        self._flush()

    def report_outputs(self, outputs: Iterable[_KeyedOutput]) -> None:
        """Report each trial's output as it arrives.

        A `DyssweepError` fails its trial, and the worker is reused. Any other error is raised after the last output,
        so that Tune replaces the worker and the dispatcher retries the trial.
        """
        unexpected_error = None
        for key, output in outputs:
            if isinstance(output, dict):
                self._unsent_events[key] = TrialCompleted(key, output)
                self._flush()
            elif isinstance(output, DyssweepError):
                self._unsent_events[key] = TrialFailed(key, str(output))
                self._flush()
            else:
                unexpected_error = output
        if unexpected_error is not None:
            self._flush(f"{type(unexpected_error).__name__}: {unexpected_error} (logs/ray.log has the traceback)")
            raise unexpected_error

    def _flush(self, error_message: str = "") -> None:
        events = list(self._unsent_events.values())
        tune.report({"events": events, "node_id": self._node_id, "error_message": error_message})
        self._unsent_events.clear()
        self._last_report_time = time.monotonic()


def run_pack(config: Mapping[str, PackConfig], *, context: SweepContext) -> None:
    """Train and score the trials in `config["pack"]`, and report their events to Tune."""
    pack = config["pack"]
    reporter = _EventReporter(pack.trials)
    try:
        reporter.report_outputs(_iter_pack_outputs(pack, context, reporter))
    except NodeError as error:
        reporter.report_node_error(error)


def run_task(config: Mapping[str, Task], *, function: TaskFunction, shared_refs: Mapping[str, ObjectRef[Any]]) -> None:
    """Call `function` for `config["task"]`, with the values that it needs from `shared_refs`, and report to Tune."""
    task = config["task"]
    reporter = _EventReporter([task.key])
    output: dict[str, bytes] | Exception
    try:
        values = ray.get([shared_refs[name] for name in task.shared_names])
        output = function(task.argument, dict(zip(task.shared_names, values, strict=True)))
    except Exception as error:
        output = error
    reporter.report_outputs([(task.key, output)])


def _iter_pack_outputs(pack: PackConfig, context: SweepContext, reporter: _EventReporter) -> Iterator[_KeyedOutput]:
    """Yield one output for each trial. An error that stops the whole pack is the output of every unfinished trial."""
    unfinished_keys = list(pack.trials)
    try:
        for key, output in _train_pack(pack, context, reporter):
            unfinished_keys.remove(key)
            yield key, output
    except NodeError:
        raise
    except Exception as error:
        for key in unfinished_keys:
            yield key, error


def _train_pack(pack: PackConfig, context: SweepContext, reporter: _EventReporter) -> Iterator[_KeyedOutput]:
    speaker_data = _get_speaker_data(context.speaker_data_refs[pack.speaker])
    if speaker_data.error_message:
        raise CorpusError(speaker_data.error_message)
    specs = [speaker_data.specs_by_data_key[data_key].with_recipe(recipe) for data_key, recipe in pack.trials.values()]

    allocation = context.allocation
    if allocation.gpus:
        _check_gpu()
    worker = _get_worker(context.environment.get_model_directory(specs[0].checkpoint), allocation)
    worker.recognizer.fast_path.is_available = bool(allocation.gpus) and not pack.has_crashed_worker

    audio = ChainMap(speaker_data.audio)
    if any(spec.extra_recordings for spec in specs):
        audio.maps.extend(ray.get(speaker_data.extra_audio_refs))
    dependencies = {key: ray.get(reference) for key, reference in pack.dependency_refs.items()}
    local_specs = [context.environment.localize_paths(spec) for spec in specs]
    trials_per_worker = context.max_trial_count // max(allocation.workers, 1)

    def on_progress(spec: TrialSpec, stage: str, fraction: float) -> None:
        reporter.report_progress(spec.key, stage, fraction)

    for spec, output in worker.run(local_specs, audio, on_progress, dependencies, trials_per_worker):
        yield spec.key, output


@lru_cache(maxsize=1)
def _get_speaker_data(reference: ObjectRef[SpeakerData]) -> SpeakerData:
    """Cached, since it holds all of a speaker's trials: deserializing it for each would take quadratic time."""
    return ray.get(reference)


def _check_gpu() -> None:
    """Raise `NodeError` unless this worker's GPU computes correctly. Each process runs the check once."""
    from dyssweep.engine.gpu.device_check import check_device_in_subprocess

    try:
        check_device_in_subprocess("cuda", CPU_ADVICE)
    except DependencyError as error:
        gpu_ids = ", ".join(map(str, ray.get_gpu_ids()))
        raise NodeError(f"Ray assigned it GPU {gpu_ids}, but {error}") from None


def _get_worker(model_directory: Path, allocation: Allocation) -> "Worker":
    """Return this process's worker for a model. Tune reuses processes, so the base model is loaded once."""
    import torch  # here, so that the Tune driver never imports it

    torch.set_num_threads(allocation.cpus)
    if model_directory not in _workers_by_model:
        _workers_by_model.clear()  # first, so that two models are never on the device together
        gc.collect()
        _workers_by_model[model_directory] = _create_worker(model_directory, allocation)
    return _workers_by_model[model_directory]


def _create_worker(model_directory: Path, allocation: Allocation) -> "Worker":
    from dyssweep.training.worker import Worker

    if not allocation.gpus:
        return Worker(model_directory, "cpu")
    node_id = ray.get_runtime_context().get_node_id()
    [gpu_count] = [node["Resources"]["GPU"] for node in ray.nodes() if node["NodeID"] == node_id]
    process_count = count_spare_cores(allocation, joblib.cpu_count(), gpu_count)
    return Worker(model_directory, "cuda", allocation.gpus, process_count)
