import re

import pytest
from support.builders import write_sweep
from support.commands import invoke_cli
from support.fake_executor import FakeExecutor, create_result
from support.plans import plan_sweep

from dyssweep.planning.cost import estimate_costs

PACK_SECONDS = 1800


@pytest.fixture
def sweep_file(tmp_path, tiny_model_directory):
    """Each seed that is a multiple of 3 adds two trials on the same fold, whose cache costs little beside them."""
    return write_sweep(tmp_path, speakers=["ann"], train={"steps": 5000, "batch_size": 8})


def estimate(sweep_file, device_type, *overrides):
    plan = plan_sweep(sweep_file, *overrides)
    [model_estimate] = estimate_costs(plan, plan.load_resume_state(), device_type)
    return model_estimate


def finish_as_one_pack(sweep_file, environment, device_share=1.0):
    def get_result(spec):
        fields = {"finished": PACK_SECONDS, "environment": environment | {"pack": "2"}, "device_share": device_share}
        return create_result(spec, 0.5).model_copy(update=fields)

    FakeExecutor(get_result).launch(plan_sweep(sweep_file))


@pytest.mark.parametrize(
    ("environment", "device_share", "expected_hours"),
    [
        ({"device": "cuda", "threads": "4"}, 1, 1.5),
        ({"device": "cuda", "threads": "4"}, 0.5, 0.75),
        ({"device": "cpu", "threads": "4"}, 1, 6),
    ],
)
def test_three_more_seeds_cost_three_times_the_finished_pack(sweep_file, environment, device_share, expected_hours):
    finish_as_one_pack(sweep_file, environment, device_share)
    actual = estimate(sweep_file, environment["device"], "seeds=[0, 3, 6, 9]")
    assert actual.measured_trial_count == 2
    assert actual.hours == pytest.approx(expected_hours, rel=0.001)


def test_dry_run_states_each_basis_and_takes_no_gpu_throughput_from_cpu_trials(sweep_file):
    finish_as_one_pack(sweep_file, {"device": "cpu", "threads": "1"})
    arguments = ["launch", sweep_file, "--out", "out", "--dry-run"]
    assert "Estimated" not in invoke_cli(sweep_file.parent, *arguments).stdout
    output = invoke_cli(sweep_file.parent, *arguments, "--set", "seeds=[0, 3]").stdout
    assert re.search(r"0\.5 CPU-hours\.\n  openai/whisper-tiny: .*measured on 2 finished trials", output)
    hours, operation_count = re.search(r"(\S+) GPU-hours\.\n.*: (\S+) floating.* at 2e\+13 .*assumed", output).groups()
    assert float(hours) == pytest.approx(float(operation_count) / 20e12 / 3600, rel=0.1)


def test_arm_that_reuses_an_adapter_adds_only_its_scoring(sweep_file):
    one_arm = estimate(sweep_file, "cuda", "arms={baseline: {}}", "arms.varied={}").hours
    two_arms = estimate(sweep_file, "cuda", "arms={baseline: {}}", "arms.varied={decode: {beams: 2}}").hours
    assert one_arm < two_arms < 1.01 * one_arm


def test_search_counts_every_candidate_and_the_winner(tmp_path, tiny_model_directory):
    def estimate_hours(arm):
        return estimate(write_sweep(tmp_path, speakers=["ann"], arms={"baseline": arm}), "cuda").hours

    train = {"steps": 5000, "batch_size": 8}
    search_arm = {"search": {"candidates": 9}, "train": train | {"learning_rate": {"loguniform": [1e-4, 1e-2]}}}
    # A candidate trains on fewer recordings, whose mean duration differs a little.
    assert estimate_hours(search_arm) == pytest.approx(10 * estimate_hours({"train": train}), rel=0.15)
