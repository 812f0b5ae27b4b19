from types import SimpleNamespace

from dyssweep.launcher import watcher


def test_time_estimate_excludes_start_up_and_the_rest_of_failed_trials(monkeypatch):
    clock = SimpleNamespace(seconds=0)
    monkeypatch.setattr(watcher, "time", SimpleNamespace(monotonic=lambda: clock.seconds))
    estimator = watcher.TimeEstimator()
    estimator.set_cost("a", 100)
    estimator.set_cost("b", 100)
    estimator.set_progress("a", 0)

    clock.seconds = 500
    estimator.set_progress("a", 0.1)
    assert estimator.seconds_left is None

    clock.seconds = 520
    estimator.set_progress("a", 0.5)
    assert estimator.seconds_left == 75

    estimator.discard_remaining_cost("b")
    assert estimator.seconds_left == 25
