"""How a worker's errors reach the dispatcher, with Ray and the model patched out."""

import socket
from unittest.mock import Mock

import pytest
from support.fake_gpu import install_nvidia_smi

from dyssweep.errors import ModelError
from dyssweep.execution import trainable
from dyssweep.execution.workloads import NodeError
from dyssweep.runtime.resources import Allocation
from dyssweep.storage.events import SweepAborted, TrialCompleted, TrialFailed, TrialProgressed


@pytest.fixture
def reports(monkeypatch):
    """The reports that are sent to Tune."""
    reports = []
    monkeypatch.setattr(trainable, "ray", Mock())
    monkeypatch.setattr(trainable.tune, "report", reports.append)
    return reports


@pytest.fixture
def run_failing_pack(monkeypatch):
    """A function that runs the pack of the trials `a` and `b`, on a worker that raises an error after `a`."""

    def run(error, gpus=0):
        def iter_outputs(*_):
            yield Mock(key="a"), {}
            raise error

        spec = Mock()
        spec.with_recipe.return_value.extra_recordings = ()
        monkeypatch.setattr(trainable, "_get_speaker_data", lambda _: trainable.SpeakerData({"data": spec}))
        monkeypatch.setattr(trainable, "_get_worker", lambda *_: Mock(run=iter_outputs))
        pack = trainable.PackConfig("ann", dict.fromkeys("ab", ("data", None)), {}, has_crashed_worker=False)
        context = trainable.SweepContext({"ann": None}, Mock(), Allocation(1, 1, gpus), max_trial_count=2)
        trainable.run_pack({"pack": pack}, context=context)

    return run


def get_end_events(reports):
    return [event for report in reports for event in report["events"] if not isinstance(event, TrialProgressed)]


def test_unexpected_error_in_the_workers_generator_is_reported_with_its_message(run_failing_pack, reports):
    with pytest.raises(IndexError):
        run_failing_pack(IndexError("out of range"))
    assert get_end_events(reports) == [TrialCompleted("a", {})]
    assert reports[-1]["error_message"].startswith("IndexError: out of range")


def test_expected_error_fails_only_the_unfinished_trials(run_failing_pack, reports):
    run_failing_pack(ModelError("No such module."))
    assert get_end_events(reports) == [TrialCompleted("a", {}), TrialFailed("b", "No such module.")]


def test_node_error_aborts_the_sweep(run_failing_pack, reports):
    run_failing_pack(NodeError("The disk is full."))
    last_event = get_end_events(reports)[-1]
    assert isinstance(last_event, SweepAborted)
    assert last_event.message.endswith("cannot run trials. The disk is full.")


def test_faulty_gpu_aborts_the_sweep_before_any_trial_ends(run_failing_pack, reports, monkeypatch, tmp_path):
    import torch  # noqa: F401  # only the check's subprocess gets the faulty one

    install_nvidia_smi(monkeypatch, tmp_path)
    (tmp_path / "torch.py").write_text("raise SystemExit('conv1d failed: no kernel image is available')")
    monkeypatch.syspath_prepend(tmp_path)
    trainable.ray.get_gpu_ids.return_value = [0]
    run_failing_pack(AssertionError("The pack must not start."), gpus=1)
    [event] = get_end_events(reports)
    assert isinstance(event, SweepAborted)
    assert event.message.startswith(f"The worker {socket.gethostname()} cannot run trials. Ray assigned it GPU 0")
    assert "Tesla V100-SXM2-16GB (driver 535.104.05): conv1d failed: no kernel image is available" in event.message
