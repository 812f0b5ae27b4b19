"""Running trials and tasks with Ray Tune, on whichever Ray instance this process is connected to.

Each pack is one Tune trial. A custom searcher takes the packs from a `Dispatcher`, and a callback passes the workers'
reports back to it.
"""

import gc
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import ray
from ray import ObjectRef, tune
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from dyssweep.corpus.recordings import Recording
from dyssweep.errors import DyssweepError, ExecutionError
from dyssweep.execution.dispatch import Dispatcher
from dyssweep.execution.queues import AffinityQueue, TaskQueue, create_packs
from dyssweep.execution.scheduler import DependencyScheduler
from dyssweep.execution.trainable import AudioByDigest, PackConfig, SpeakerData, SweepContext, run_pack, run_task
from dyssweep.execution.workloads import TaskWorkload, TrialWorkload
from dyssweep.runtime.resources import Allocation
from dyssweep.storage.events import Event, ResourcesUsed, SweepAborted, SweepCompleted
from dyssweep.training.reuse import FileContents
from dyssweep.training.spec import Pack, TrialSpec

# A Tuner keeps every trial that it has run, so it is replaced periodically. The workers then reload their model.
_MIN_TRIALS_PER_TUNER = 2000
_TRIALS_PER_TUNER_PER_WORKER = 50

TrialLimiter = Callable[[bool], int]
"""Returns the maximum number of concurrent Tune trials, given whether all the work is waiting for a worker.

It is called many times a second, and may raise an error to abort the run.
"""
_ConfigFactory = Callable[[Any], dict[str, Any]]
"""Converts a pack to a Tune trial's config."""


def run_trials(
    workload: TrialWorkload,
    allocation: Allocation,
    *,
    read_recording: Callable[[Recording], bytes],
    read_stored_trial: Callable[[str], FileContents],
    get_trial_limit: TrialLimiter,
    send_event: Callable[[Event], None],
) -> None:
    """Run a sweep's pending trials and studies, and return after sending `SweepCompleted`.

    Args:
        workload: What to run.
        allocation: The number of workers, and the resources of each.
        read_recording: Returns the contents of a recording's audio file.
        read_stored_trial: Returns the files for a key of `PendingWork.stored_trials`.
        get_trial_limit: Limits the number of concurrent Tune trials.
        send_event: Receives every event.

    Raises:
        ExecutionError: A worker's node cannot run any trial.
    """
    pending = workload.pending
    speaker_data_refs = _put_speaker_data(pending.representative_trials, read_recording)
    output_refs: dict[str, ObjectRef[FileContents]] = {}
    queue = AffinityQueue()

    def submit_trials(specs: list[TrialSpec]) -> None:
        for pack in create_packs(specs, allocation.pack, allocation.workers, workload.get_trial_cost):
            queue.push(pack)

    def save_output(key: str, files: FileContents) -> None:
        output_refs[key] = ray.put(files)

    def send_usage(seconds: float) -> None:
        hours = seconds / 3600
        send_event(ResourcesUsed(gpu_hours=hours * allocation.gpus, cpu_hours=hours * allocation.cpus))

    scheduler = DependencyScheduler(
        pending, submit_trials=submit_trials, save_output=save_output, send_event=send_event
    )
    scheduler.start()
    dispatcher = Dispatcher(queue, scheduler.handle_event, _is_node_alive, on_time_used=send_usage)

    def create_config(pack: Pack) -> dict[str, PackConfig]:
        dependency_refs = {}
        for key in filter(None, map(scheduler.get_dependency_key, pack)):
            if key not in output_refs:
                save_output(key, read_stored_trial(key))
            dependency_refs[key] = output_refs[key]
        pack_config = PackConfig(
            speaker=pack[0].split.speaker,
            trials={spec.key: (spec.data_key, spec.recipe) for spec in pack},
            dependency_refs=dependency_refs,
            has_crashed_worker=dispatcher.has_crashed_worker(pack[0]),
        )
        return {"pack": pack_config}

    context = SweepContext(speaker_data_refs, workload.environment, allocation, pending.max_trial_count)
    create_trainable = partial(tune.with_parameters, run_pack, context=context)
    _run_tuners(dispatcher, create_config, create_trainable, allocation, get_trial_limit)


def run_tasks(
    workload: TaskWorkload,
    allocation: Allocation,
    *,
    get_trial_limit: TrialLimiter,
    send_event: Callable[[Event], None],
) -> None:
    """Run each task as one Tune trial, and return after sending `SweepCompleted`. See `run_trials` for the rest."""
    shared_refs = {name: ray.put(value) for name, value in workload.shared_values.items()}
    create_trainable = partial(tune.with_parameters, run_task, function=workload.function, shared_refs=shared_refs)
    dispatcher = Dispatcher(TaskQueue(workload.tasks), send_event, _is_node_alive, workload.crash_message)
    _run_tuners(dispatcher, lambda pack: {"task": pack[0]}, create_trainable, allocation, get_trial_limit)
    send_event(SweepCompleted())


class _StatelessPickleMixin:
    def __getstate__(self) -> dict[str, Any]:
        """Tune pickles searchers and callbacks, but they are never restored: a launch resumes from the result files."""
        return {}


class _DispatchCallback(_StatelessPickleMixin, tune.Callback):
    """Passes the workers' reports to `dispatcher`, and keeps `trial_limit` up to date."""

    def __init__(self, dispatcher: Dispatcher[Any], get_trial_limit: TrialLimiter) -> None:
        self.dispatcher = dispatcher
        self.trial_limit = 1
        self.deferred_error: Exception | None = None
        """Raised at the start of the next step, where Tune does not mistake it for a trial's error."""
        self._get_trial_limit = get_trial_limit

    def on_step_begin(self, iteration: int, trials: list[Trial], **info: Any) -> None:
        if self.deferred_error:
            raise self.deferred_error
        self.trial_limit = self._get_trial_limit(self.dispatcher.is_waiting_for_worker)

    def on_trial_result(self, iteration: int, trials: list[Trial], trial: Trial, result: Any, **info: Any) -> None:
        events = result.pop("events", ())  # removed, or Tune would keep every adapter in memory
        for event in events:
            if isinstance(event, SweepAborted):
                self.deferred_error = ExecutionError(event.message)
                return
        try:
            self.dispatcher.handle_report(trial.trial_id, result["node_id"], events, result["error_message"])
        except (DyssweepError, OSError) as error:
            self.deferred_error = error


class _DispatchSearcher(_StatelessPickleMixin, Searcher):
    """Suggests the dispatcher's next pack as each Tune trial's config."""

    def __init__(self, callback: _DispatchCallback, create_config: _ConfigFactory) -> None:
        super().__init__()
        self._callback = callback
        self._dispatcher = callback.dispatcher
        self._create_config = create_config

    def suggest(self, trial_id: str) -> Any:
        if self._dispatcher.is_complete:
            return Searcher.FINISHED
        pack = self._dispatcher.start_attempt(trial_id, self._callback.trial_limit)
        return self._create_config(pack) if pack else None

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        self._dispatcher.end_attempt(trial_id)

    def save(self, checkpoint_path: str) -> None:
        Path(checkpoint_path).touch()


class _LiveTrialScheduler(FIFOScheduler):
    """Scans only the live trials. `FIFOScheduler` scans every trial that has ever run, at every step."""

    def choose_trial_to_run(self, tune_controller: Any) -> Trial | None:
        return next((trial for trial in tune_controller.get_live_trials() if trial.status == Trial.PENDING), None)


def _run_tuners(
    dispatcher: Dispatcher[Any],
    create_config: _ConfigFactory,
    create_trainable: Callable[[], Any],
    allocation: Allocation,
    get_trial_limit: TrialLimiter,
) -> None:
    """Run one `tune.Tuner` after another until `dispatcher` is complete."""
    # Tune imports MLflow, if it can, only to classify callbacks for usage statistics. That takes over a second.
    sys.modules.setdefault("mlflow", None)  # type: ignore[arg-type]
    callback = _DispatchCallback(dispatcher, get_trial_limit)
    resources = {"cpu": allocation.cpus, "gpu": allocation.gpus, "memory": allocation.memory}
    while not dispatcher.is_complete:
        tune_config = tune.TuneConfig(
            search_alg=_DispatchSearcher(callback, create_config),
            scheduler=_LiveTrialScheduler(),
            num_samples=max(_MIN_TRIALS_PER_TUNER, _TRIALS_PER_TUNER_PER_WORKER * allocation.workers),
            reuse_actors=True,
            trial_dirname_creator=lambda trial: trial.trial_id,
        )
        with tempfile.TemporaryDirectory(prefix="dyssweep-", ignore_cleanup_errors=True) as storage_path:
            run_config = tune.RunConfig(
                name=Path(storage_path).name, storage_path=storage_path, verbose=0, callbacks=[callback]
            )
            trainable = tune.with_resources(create_trainable(), resources)
            tune.Tuner(trainable, tune_config=tune_config, run_config=run_config).fit()
        if callback.deferred_error:
            raise callback.deferred_error
        gc.collect()


def _is_node_alive(node_id: str) -> bool:
    return any(node["NodeID"] == node_id and node["Alive"] for node in ray.nodes())


def _put_speaker_data(
    specs: Sequence[TrialSpec], read_recording: Callable[[Recording], bytes]
) -> dict[str, ObjectRef[SpeakerData]]:
    """Put each speaker's `SpeakerData` into Ray's object store, and return the references by speaker."""
    specs_by_data_key = {spec.data_key: spec for spec in specs}
    specs_by_speaker = defaultdict(list)
    for spec in specs_by_data_key.values():
        specs_by_speaker[spec.split.speaker].append(spec)
    loader = _SpeakerDataLoader(read_recording)
    return {speaker: ray.put(loader.load(speaker_specs)) for speaker, speaker_specs in specs_by_speaker.items()}


class _SpeakerDataLoader:
    """Reads speakers' audio. Extra audio is read and stored once, however many speakers train on it."""

    def __init__(self, read_recording: Callable[[Recording], bytes]) -> None:
        self._read_recording = read_recording
        self._extra_audio_refs: dict[frozenset[str], ObjectRef[AudioByDigest]] = {}  # by the digests they hold

    def load(self, specs: Sequence[TrialSpec]) -> SpeakerData:
        """Return the data for one speaker's `specs`. A read error is recorded in it, so that other speakers run."""
        recordings = {recording.digest: recording for spec in specs for recording in spec.speaker_recordings}
        try:
            extra_audio_refs = self._put_extra_audio(specs)
            audio = self._read_audio(recordings.values())
        except DyssweepError as error:
            return SpeakerData(error_message=str(error))
        specs_by_data_key = {spec.data_key: spec.without_cohort_recordings() for spec in specs}
        return SpeakerData(specs_by_data_key, audio, extra_audio_refs)

    def _put_extra_audio(self, specs: Sequence[TrialSpec]) -> list[ObjectRef[AudioByDigest]]:
        recordings = {recording.digest: recording for spec in specs for recording in spec.extra_recordings}
        digest_sets = [digests for digests in self._extra_audio_refs if not digests.isdisjoint(recordings)]
        new_digests = frozenset(recordings).difference(*digest_sets)
        if new_digests:
            audio = self._read_audio(recordings[digest] for digest in new_digests)
            self._extra_audio_refs[new_digests] = ray.put(audio)
            digest_sets.append(new_digests)
        return [self._extra_audio_refs[digests] for digests in digest_sets]

    def _read_audio(self, recordings: Iterable[Recording]) -> AudioByDigest:
        """Return NumPy arrays, which workers read from the object store without copying."""
        ordered = sorted(recordings, key=lambda recording: recording.source.read_order)
        return {recording.digest: np.frombuffer(self._read_recording(recording), np.uint8) for recording in ordered}
