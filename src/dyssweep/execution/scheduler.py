"""Deciding when each pending trial is ready, given the trials that it depends on. This module does no I/O."""

from collections import defaultdict
from collections.abc import Callable, Iterable

from dyssweep.planning.resume import PendingWork
from dyssweep.search.controller import StudyAction, StudyController
from dyssweep.search.outcomes import TrialFailure, summarize_result
from dyssweep.storage.events import Event, SweepCompleted, TrialEnded, TrialFailed
from dyssweep.storage.records import TrialResult
from dyssweep.storage.trial_store import RESULT_FILE
from dyssweep.training.reuse import FileContents, SourceIndex
from dyssweep.training.spec import TrialSpec


class DependencyScheduler:
    """Forwards each event to `send_event`, and submits the trials whose dependencies have completed.

    A trial depends on its warm start, or on an earlier trial that trains the same adapter. A study's trials also
    depend on the outcomes of its earlier candidates.

    Args:
        pending: The trials and studies to run.
        submit_trials: Receives the trials that have become ready. Each trial is submitted once. Either all the trials
            of one call reuse another trial's work, or none does.
        save_output: Receives a trial's key and files, before any trial that needs them is submitted.
        send_event: Receives the workers' events, the studies' events, and finally `SweepCompleted`.
    """

    def __init__(
        self,
        pending: PendingWork,
        *,
        submit_trials: Callable[[list[TrialSpec]], None],
        save_output: Callable[[str, FileContents], None],
        send_event: Callable[[Event], None],
    ) -> None:
        self._pending = pending
        self._submit_trials = submit_trials
        self._save_output = save_output
        self._send_event = send_event
        self._outcomes = dict(pending.outcomes)
        self._controllers = [StudyController(study, proposals, self._outcomes) for study, proposals in pending.studies]
        self._controllers_to_advance = dict.fromkeys(self._controllers)  # an ordered set
        self._available_keys = set(pending.stored_trials)  # the trials whose files workers can read
        self._sources = SourceIndex(pending.stored_trials)
        self._training_keys: dict[str, str] = {}  # by adapter key: the trial that trains it, or is about to
        self._dependency_keys: dict[str, str] = {}  # by trial key
        self._unfinished: dict[str, list[StudyController]] = {}  # by trial key: the controllers that wait for it
        self._blocked: dict[str, list[TrialSpec]] = defaultdict(list)  # by the key of their dependency
        self._ready_to_train: list[TrialSpec] = []
        self._ready_to_reuse: list[TrialSpec] = []

    def start(self) -> None:
        """Submit the trials that have no unfinished dependency."""
        self._apply_actions(self._pending.trials)
        self._submit_ready_trials()

    def handle_event(self, event: Event) -> None:
        """Forward a worker's event, and submit any trials that it unblocks."""
        if isinstance(event, TrialEnded):
            self._end_trial(event)
            self._submit_ready_trials()
        else:
            self._send_event(event)

    def get_dependency_key(self, spec: TrialSpec) -> str | None:
        """Return the key of the trial whose files the submitted `spec` reads, if there is one."""
        return self._dependency_keys.get(spec.key)

    def _end_trial(self, event: TrialEnded) -> None:
        self._send_event(event)
        dependents = self._blocked.pop(event.key, [])
        self._controllers_to_advance.update(dict.fromkeys(self._unfinished.pop(event.key)))
        if isinstance(event, TrialFailed):
            self._outcomes[event.key] = TrialFailure(event.message)
        else:
            if dependents:
                self._save_output(event.key, event.files)
                self._available_keys.add(event.key)
                self._sources.add(event.key)
            if self._controllers:
                result = TrialResult.model_validate_json(event.files[RESULT_FILE])
                self._outcomes[event.key] = summarize_result(result)
        for spec in dependents:
            self._schedule_trial(spec)

    def _submit_ready_trials(self) -> None:
        while self._controllers_to_advance:
            controller, _ = self._controllers_to_advance.popitem()
            self._apply_actions(controller.advance(propose=True), controller)
        for ready in (self._ready_to_train, self._ready_to_reuse):
            self._submit_trials(list(ready))
            ready.clear()
        if not self._unfinished:
            self._send_event(SweepCompleted())

    def _apply_actions(self, actions: Iterable[StudyAction], controller: StudyController | None = None) -> None:
        """Send the events among `actions`, and schedule the trials. `controller` is advanced when one of them ends."""
        waiting_controllers = [controller] if controller else []
        for action in actions:
            if not isinstance(action, TrialSpec):
                self._send_event(action)
            elif action.key in self._unfinished:
                self._unfinished[action.key].extend(waiting_controllers)
            elif action.key not in self._outcomes:
                self._unfinished[action.key] = list(waiting_controllers)
                self._schedule_trial(action)

    def _schedule_trial(self, spec: TrialSpec) -> None:
        """Mark `spec` as ready, or block it until its dependency ends, when this is called again."""
        source_key = self._sources.find_source(spec)
        if source_key:
            self._dependency_keys[spec.key] = source_key
            self._ready_to_reuse.append(spec)
            return
        if spec.training and spec.purpose == "test":
            training_key = self._training_keys.get(spec.adapter_key, spec.key)
            if training_key != spec.key and training_key in self._unfinished:
                self._blocked[training_key].append(spec)
                return
            self._training_keys[spec.adapter_key] = spec.key

        warm_start = spec.warm_start
        if warm_start is None:
            self._ready_to_train.append(spec)
        elif warm_start.key in self._available_keys:
            self._dependency_keys[spec.key] = warm_start.key
            self._ready_to_train.append(spec)
        elif isinstance(outcome := self._outcomes.get(warm_start.key), TrialFailure):
            self._end_trial(TrialFailed(spec.key, f"Its warm start failed. {outcome.message}"))
        else:
            self._blocked[warm_start.key].append(spec)
            self._apply_actions([warm_start])
