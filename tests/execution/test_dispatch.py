import logging
from collections import Counter
from enum import Enum, auto
from types import SimpleNamespace

from hypothesis import given
from hypothesis import strategies as st

from dyssweep.execution import dispatch
from dyssweep.execution.dispatch import Dispatcher
from dyssweep.execution.queues import AffinityQueue
from dyssweep.storage.events import TrialCompleted, TrialEnded, TrialFailed


class Fault(Enum):
    NONE = auto()
    ERROR = auto()
    WORKER_CRASH = auto()
    NEVER_STARTED = auto()
    NODE_FAILURE = auto()
    NODE_FAILURE_AFTER_FIRST_TRIAL = auto()
    NODE_FAILURE_REPORTED_LATE = auto()


def create_spec(key):
    split = SimpleNamespace(speaker="ann")
    return SimpleNamespace(
        key=key, split=split, checkpoint=SimpleNamespace(revision="tiny"), purpose="test", training=None
    )


def simulate(packs, faults):
    """Dispatch `packs`, which are strings of one-letter keys. Each attempt has a new node, and the next of `faults`.

    Returns:
        The keys of each attempt, and the events that ended trials.
    """
    events = []
    attempts = []
    dead_nodes = set()
    remaining_faults = iter(faults)
    queue = AffinityQueue(tuple(map(create_spec, pack)) for pack in packs)
    dispatcher = Dispatcher(queue, events.append, lambda node_id: node_id not in dead_nodes)
    while not dispatcher.is_complete:
        trial_id = f"trial-{len(attempts)}"
        node_id = f"node-{len(attempts)}"
        keys = "".join(spec.key for spec in dispatcher.start_attempt(trial_id, max_concurrent=1))
        attempts.append(keys)
        assert dispatcher.start_attempt("another", max_concurrent=1) is None

        fault = next(remaining_faults, Fault.NONE)
        completed_keys = {Fault.NONE: keys, Fault.NODE_FAILURE_AFTER_FIRST_TRIAL: keys[:1]}.get(fault, "")
        if fault is not Fault.NEVER_STARTED:
            completions = [TrialCompleted(key, {}) for key in completed_keys]
            dispatcher.handle_report(trial_id, node_id, completions, "Boom" if fault is Fault.ERROR else "")
        if fault in (Fault.NODE_FAILURE, Fault.NODE_FAILURE_AFTER_FIRST_TRIAL):
            dead_nodes.add(node_id)
        dispatcher.end_attempt(trial_id)
        if fault is Fault.NODE_FAILURE_REPORTED_LATE:
            dead_nodes.add(node_id)
    return attempts, [event for event in events if isinstance(event, TrialEnded)]


def test_node_failures_do_not_count_against_the_crash_retry():
    faults = [
        Fault.NODE_FAILURE,
        Fault.NODE_FAILURE_REPORTED_LATE,
        Fault.NODE_FAILURE_REPORTED_LATE,
        Fault.NEVER_STARTED,
        Fault.WORKER_CRASH,
        Fault.NODE_FAILURE,
    ]
    attempts, end_events = simulate(["a"], faults)
    assert len(attempts) == 7
    assert end_events == [TrialCompleted("a", {})]


def test_error_is_retried_once_and_the_retry_is_logged(caplog):
    with caplog.at_level(logging.INFO, "dyssweep"):
        assert simulate(["a"], [Fault.ERROR] * 9) == (["a", "a"], [TrialFailed("a", "Boom")])
    assert caplog.messages == ["Retrying trial a after attempt 1: Boom"]


def test_trial_fails_after_eleven_node_failures():
    attempts, [end_event] = simulate(["a"], [Fault.NODE_FAILURE] * 99)
    assert len(attempts) == 11
    assert "11 attempts were lost to node failures" in end_event.message


def test_unfinished_trials_stay_packed_after_a_node_failure_and_split_after_a_crash():
    attempts, _ = simulate(["abc"], [Fault.NODE_FAILURE_AFTER_FIRST_TRIAL, Fault.WORKER_CRASH])
    assert attempts == ["abc", "bc", "b", "c"]


@given(st.lists(st.sampled_from(Fault)))
def test_each_trial_ends_exactly_once(faults):
    _, end_events = simulate(["abc", "d", "ef"], faults)
    assert Counter(event.key for event in end_events) == Counter("abcdef")


def test_time_used_includes_a_lost_attempt_and_excludes_the_wait_for_a_worker(monkeypatch):
    clock = SimpleNamespace(seconds=0)
    monkeypatch.setattr(dispatch, "time", SimpleNamespace(monotonic=lambda: clock.seconds))
    durations = []
    queue = AffinityQueue([(create_spec("a"), create_spec("b"))])
    dispatcher = Dispatcher(queue, lambda event: None, lambda node_id: False, on_time_used=durations.append)
    for run_seconds, completed_keys in [(7, ""), (30, "ab")]:
        dispatcher.start_attempt("trial", max_concurrent=1)
        clock.seconds += 500
        dispatcher.handle_report("trial", "node", [])
        clock.seconds += run_seconds
        for key in completed_keys:
            dispatcher.handle_report("trial", "node", [TrialCompleted(key, {})])
        dispatcher.end_attempt("trial")
    assert sum(durations) == 37


def test_only_a_crash_on_a_live_node_counts_as_a_crashed_worker():
    spec = create_spec("a")
    dispatcher = Dispatcher(AffinityQueue([(spec,)]), lambda event: None, lambda node_id: node_id == "live")
    for node_id, expected in [("dead", False), ("live", True)]:
        dispatcher.start_attempt("trial", max_concurrent=1)
        dispatcher.handle_report("trial", node_id, [])
        dispatcher.end_attempt("trial")
        assert dispatcher.has_crashed_worker(spec) is expected
