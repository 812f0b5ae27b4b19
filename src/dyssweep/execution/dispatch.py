"""Assigning packs to Tune trials, and retrying whatever a Tune trial leaves unfinished. This module does no I/O."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Generic, Protocol, TypeVar

from dyssweep.storage.events import Event, TrialEnded, TrialFailed, TrialProgressed

logger = logging.getLogger(__name__)

MAX_CRASH_RETRIES = 1
"""How often an item is retried after it raises an unexpected error or crashes its worker."""
MAX_RETRIES = 10
"""How often an item is retried in total, including after node failures."""
_CRASH_MESSAGE = (
    "The trial's worker process crashed twice. "
    "If it ran out of memory, lower resources.max_concurrent or train.batch_size."
)
_NODE_FAILURE_MESSAGE = (
    f"The trial failed after {MAX_RETRIES + 1} attempts were lost to node failures. "
    "If the nodes ran out of memory, lower train.batch_size. If they were preempted, use on-demand instances."
)


class WorkItem(Protocol):
    """A `TrialSpec` or a `Task`."""

    @property
    def key(self) -> str: ...


ItemT = TypeVar("ItemT", bound=WorkItem)


class PackQueue(Protocol[ItemT]):
    """The packs that are ready to run. It is true unless it is empty."""

    def __bool__(self) -> bool: ...

    def push(self, pack: tuple[ItemT, ...]) -> None: ...

    def pop(self) -> tuple[ItemT, ...]: ...

    def mark_ended(self, pack: tuple[ItemT, ...]) -> None:
        """Record that the Tune trial that ran `pack` has ended, so that its worker is idle."""


@dataclass
class _Attempt(Generic[ItemT]):
    """One Tune trial's run of a pack."""

    pack: tuple[ItemT, ...]
    node_id: str = ""
    """Empty until a worker has started the pack."""
    last_report_time: float | None = None
    error_message: str = ""
    ended_keys: set[str] = field(default_factory=set)


class Dispatcher(Generic[ItemT]):
    """Tracks the running Tune trials, so that each item ends with exactly one `TrialCompleted` or `TrialFailed`.

    Args:
        queue: The packs to run.
        send_event: Receives every event. It may push more packs to `queue`.
        is_node_alive: Takes a Ray node ID.
        crash_message: The failure message of an item that repeatedly crashes its worker without raising an error.
        on_time_used: Receives the seconds for which a worker has run a pack since the pack's previous report.
    """

    def __init__(
        self,
        queue: PackQueue[ItemT],
        send_event: Callable[[Event], None],
        is_node_alive: Callable[[str], bool],
        crash_message: str = _CRASH_MESSAGE,
        on_time_used: Callable[[float], None] = lambda seconds: None,
    ) -> None:
        self._queue = queue
        self._send_event = send_event
        self._is_node_alive = is_node_alive
        self._crash_message = crash_message
        self._on_time_used = on_time_used
        self._running_attempts: dict[str, _Attempt[ItemT]] = {}  # by Tune trial ID
        self._failed_attempts: dict[str, list[_Attempt[ItemT]]] = defaultdict(list)  # by the pack's first key

    @property
    def is_complete(self) -> bool:
        return not self._queue and not self._running_attempts

    @property
    def is_waiting_for_worker(self) -> bool:
        """Whether there is work left, and no worker has started any of it."""
        return not self.is_complete and not any(attempt.node_id for attempt in self._running_attempts.values())

    def start_attempt(self, tune_trial_id: str, max_concurrent: int) -> tuple[ItemT, ...] | None:
        """Assign the next pack to a Tune trial. Return None if there is none, or `max_concurrent` are running."""
        if not self._queue or len(self._running_attempts) >= max(max_concurrent, 1):
            return None
        pack = self._queue.pop()
        self._running_attempts[tune_trial_id] = _Attempt(pack)
        return pack

    def has_crashed_worker(self, item: ItemT) -> bool:
        """Return whether an earlier attempt at `item` crashed its worker, on a node that stayed alive."""
        return any(self._is_crash(attempt) for attempt in self._failed_attempts.get(item.key, ()))

    def handle_report(self, tune_trial_id: str, node_id: str, events: Iterable[Event], error_message: str = "") -> None:
        """Record a worker's report, and forward its events.

        Args:
            tune_trial_id: The Tune trial that reported.
            node_id: The node that the worker runs on.
            events: The events since the worker's last report.
            error_message: Describes an unexpected error that is about to end the Tune trial, if there is one.
        """
        attempt = self._running_attempts[tune_trial_id]
        self._report_time_used(attempt)  # first, since the events may complete the sweep
        attempt.node_id = node_id
        attempt.error_message = error_message
        for event in events:
            if isinstance(event, TrialEnded):
                attempt.ended_keys.add(event.key)
                self._failed_attempts.pop(event.key, None)
            self._send_event(event)

    def end_attempt(self, tune_trial_id: str) -> None:
        """Record that a Tune trial has ended, and retry or fail the items that it left unfinished."""
        attempt = self._running_attempts.pop(tune_trial_id)
        self._queue.mark_ended(attempt.pack)
        unfinished = tuple(item for item in attempt.pack if item.key not in attempt.ended_keys)
        if not unfinished:
            return
        self._report_time_used(attempt)
        if self._is_crash(attempt):
            # The pack's size may have caused the crash, so its items are retried separately.
            for item in unfinished:
                self._retry_or_fail((item,), attempt)
        else:
            self._retry_or_fail(unfinished, attempt)

    def _report_time_used(self, attempt: _Attempt[ItemT]) -> None:
        """The time before an attempt's first report is spent waiting for a worker, and is not counted."""
        now = time.monotonic()
        if attempt.last_report_time is not None:
            self._on_time_used(now - attempt.last_report_time)
        attempt.last_report_time = now

    def _retry_or_fail(self, pack: tuple[ItemT, ...], attempt: _Attempt[ItemT]) -> None:
        failed_attempts = self._failed_attempts[pack[0].key]
        failed_attempts.append(attempt)
        failure_message = self._get_failure_message(failed_attempts)
        if failure_message:
            for item in pack:
                self._send_event(TrialFailed(item.key, failure_message))
            return
        for item in pack:
            cause = attempt.error_message or "its worker or node was lost"
            logger.info("Retrying trial %s after attempt %d: %s", item.key, len(failed_attempts), cause)
            self._send_event(TrialProgressed(item.key, "waiting to retry", 0))
        self._queue.push(pack)

    def _get_failure_message(self, failed_attempts: list[_Attempt[ItemT]]) -> str | None:
        """Return why the pack is not retried again, or None if it is."""
        # Every attempt is classified again, since Ray can report a worker's death before its node's.
        crashes = [attempt for attempt in failed_attempts if self._is_crash(attempt)]
        if len(crashes) > MAX_CRASH_RETRIES:
            return crashes[-1].error_message or self._crash_message
        if len(failed_attempts) > MAX_RETRIES:
            return _NODE_FAILURE_MESSAGE
        return None

    def _is_crash(self, attempt: _Attempt[ItemT]) -> bool:
        """Return whether the pack itself ended the attempt, as opposed to a node failure."""
        if attempt.error_message:
            return True
        return bool(attempt.node_id) and self._is_node_alive(attempt.node_id)
