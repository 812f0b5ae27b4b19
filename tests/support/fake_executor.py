"""An executor that runs a real plan with no Ray and no training, and takes each trial's outcome from a function."""

from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from unittest.mock import Mock, patch

import numpy as np
import safetensors.numpy

from dyssweep import Watcher, api
from dyssweep.common.hashing import hash_bytes
from dyssweep.execution.scheduler import DependencyScheduler
from dyssweep.launcher import run
from dyssweep.runtime.resources import Allocation
from dyssweep.storage.events import ResourcesAllocated, SweepCompleted, TrialCompleted, TrialFailed, TrialProgressed
from dyssweep.storage.records import AdapterMetadata, TrialResult, UtteranceResult
from dyssweep.tracking import client

WORDS_PER_UTTERANCE = 1000


def create_result(spec, error_rate, **fields):
    """Return a result in which every utterance has `WORDS_PER_UTTERANCE` words, and `error_rate` as its WER and CER."""
    error_count = round(error_rate * WORDS_PER_UTTERANCE)

    def create_row(recording):
        return UtteranceResult(
            utterance=recording.id,
            prompt=recording.prompt,
            reference="",
            hypothesis="",
            raw_reference="",
            raw_hypothesis="",
            errors=error_count,
            words=WORDS_PER_UTTERANCE,
            substitutions=error_count,
            deletions=0,
            insertions=0,
            character_errors=error_count,
            characters=WORDS_PER_UTTERANCE,
            looped=False,
            seconds=1,
        )

    return TrialResult(
        started=0,
        finished=0,
        environment={},
        losses=[],
        copies_left_out=0,
        rows=[create_row(recording) for recording in spec.split.test],
        development_rows=[create_row(recording) for recording in spec.split.development],
        **fields,
    )


def create_adapter_files(spec):
    """Return the files of a well-formed adapter, whose only tensor is named by the trial's `adapter_key`."""
    metadata = AdapterMetadata(revision=spec.checkpoint.revision, language=spec.language, tokens_per_second=8)
    return {
        "adapter/adapter_model.safetensors": safetensors.numpy.save({spec.adapter_key: np.ones(4, np.float32)}),
        "adapter/adapter_config.json": b'{"peft_type": "LORA"}',
        "adapter/dyssweep.json": metadata.model_dump_json().encode(),
    }


@contextmanager
def mock_tracker():
    """Yield a mock that replaces the MLflow tracker of `launch`, `pull` and `stop`."""
    tracker = Mock(spec=client.Tracker)
    tracker.finish.return_value = None
    open_tracker = Mock(return_value=nullcontext(tracker))
    with (
        patch.object(run, "open_sweep_tracker", open_tracker),
        patch.object(client, "open_sweep_tracker", open_tracker),
    ):
        yield tracker


class CountingWatcher(Watcher):
    """Records the announced number of trials, and the number that ended."""

    expected_count = 0
    ended_count = 0

    def trials_started(self, to_run, total, allocation):
        self.expected_count = to_run

    def trials_recounted(self, to_run):
        self.expected_count = to_run

    def trial_ended(self, trial, outcome, estimate):
        self.ended_count += 1


@dataclass
class FakeExecutor:
    """Simulates `workers` workers, on which each trial takes a random time.

    Attributes:
        get_outcome: Takes a `TrialSpec`, and returns its error rate, its `TrialResult`, or its error message.
        workers: The number of trials that run at once.
        seed: Seeds the trials' durations, and so the order in which they end.
        interrupt_after: The number of trials after which to raise `KeyboardInterrupt`.
        executed_specs: The trials that have run, in the order in which they ended.
        outputs: The files of the trials that other trials waited for, by key.
        reusing_keys: The keys of the trials that reused another trial's adapter or transcripts.
        utilization: The fraction of the workers' time that was spent on trials.
    """

    get_outcome: object
    workers: int = 2
    seed: int = 0
    interrupt_after: int | None = None
    executed_specs: list = field(default_factory=list)
    outputs: dict = field(default_factory=dict)
    reusing_keys: set = field(default_factory=set)
    utilization: float = 0
    has_remote_job = False
    may_leave_work_pending = False

    def launch(self, plan):
        """Run `plan` without MLflow or a report, set `outcome`, `manifest` and `candidates`, and return self."""
        watcher = CountingWatcher()
        with mock_tracker(), patch.object(api, "_write_sweep_report"):
            self.outcome = api.run_plan(plan, self, watcher)
        self.manifest = plan.store.load_manifest()
        self.candidates = [plan.store.load_candidates(study) for study in self.manifest.searches]
        assert watcher.ended_count == watcher.expected_count
        failure_messages = {trial.key: message for trial, message in self.outcome.failed.items()}
        assert not plan.load_resume_state(failure_messages).pending
        return self

    def prepare(self):
        pass

    def run(self, pending):
        yield ResourcesAllocated(Allocation(self.workers, 1, 0))
        ready_specs = []
        running = []  # pairs of an end time and a spec
        events = []
        current_time = 0
        busy_time = 0
        generator = np.random.default_rng(self.seed)
        data_keys = {spec.data_key for spec in pending.representative_trials}
        scheduler = DependencyScheduler(
            pending,
            submit_trials=ready_specs.extend,
            save_output=self.outputs.__setitem__,
            send_event=events.append,
        )
        scheduler.start()
        while SweepCompleted() not in events:
            yield from events
            events.clear()
            if len(self.executed_specs) == self.interrupt_after:
                raise KeyboardInterrupt
            ready_specs.sort(key=lambda spec: spec.purpose == "test")
            while ready_specs and len(running) < self.workers:
                duration = generator.uniform(0.5, 1.5)
                busy_time += duration
                running.append((current_time + duration, ready_specs.pop(0)))
            running.sort(key=lambda entry: entry[0])
            current_time, spec = running.pop(0)
            assert spec.data_key in data_keys
            dependency_key = scheduler.get_dependency_key(spec)
            if dependency_key:
                assert dependency_key in {*self.outputs, *pending.stored_trials}
            if dependency_key and dependency_key.startswith(spec.adapter_key):
                self.reusing_keys.add(spec.key)
            else:
                assert dependency_key == (spec.warm_start and spec.warm_start.key)
            self.executed_specs.append(spec)
            scheduler.handle_event(TrialProgressed(spec.key, "training", 0.5))
            scheduler.handle_event(self._create_end_event(spec))
        yield from (event for event in events if event != SweepCompleted())
        assert not ready_specs
        assert not running
        self.utilization = busy_time / (current_time * self.workers) if current_time else 0

    def _create_end_event(self, spec):
        outcome = self.get_outcome(spec)
        if isinstance(outcome, str):
            return TrialFailed(spec.key, outcome)
        result = outcome if isinstance(outcome, TrialResult) else create_result(spec, outcome)
        files = {}
        if spec.training and spec.purpose != "search":
            files = create_adapter_files(spec)
            weights_digest = hash_bytes(files["adapter/adapter_model.safetensors"])
            result = result.model_copy(update={"losses": result.losses or [1.0], "weights_digest": weights_digest})
        return TrialCompleted(spec.key, files | {"result.json": result.model_dump_json().encode()})
