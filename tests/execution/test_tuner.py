"""A 48-trial sweep on simulated GPU nodes. Only Tune is replaced: allocation, packing and dispatch are real."""

import heapq
import itertools
from collections import deque
from types import SimpleNamespace

import pytest
from support.builders import write_sweep
from support.fake_executor import create_result
from support.plans import plan_sweep, use_fast_io

from dyssweep.cluster.head.capacity import ClusterCapacity, NodeGroup
from dyssweep.execution import dispatch, tuner
from dyssweep.execution.workloads import TrialWorkload
from dyssweep.planning.cost import load_cost_models
from dyssweep.storage.events import ResourcesUsed, TrialCompleted

HEAD = NodeGroup({"memory": 2**34})
GPU_RESOURCES = {"CPU": 8, "GPU": 1, "memory": 2**35}
NODE_START_SECONDS = 300
PACK_SECONDS = 10
TRAINED_TRIAL_SECONDS = 60
ZERO_SHOT_TRIAL_SECONDS = 3
TRAINING_SECONDS = 48 * TRAINED_TRIAL_SECONDS


@pytest.fixture(scope="module", params=[["ann"], ["ann", "0007"]], ids=["one speaker", "two speakers"])
def plan(request, tmp_path_factory, tiny_model_directory):
    arms = {name: {"train": {"reroll": index}} for index, name in enumerate(["baseline", "b", "c", "d"])}
    seeds = list(range(12 // len(request.param)))
    directory = tmp_path_factory.mktemp("sweep")
    sweep_file = write_sweep(directory, speakers=request.param, seeds=seeds, arms=arms, resources={})
    with use_fast_io():
        plan = plan_sweep(sweep_file)
    assert sum(bool(spec.training) for spec in plan.trials.values()) == 48
    return plan


class ClusterSimulation:
    """Runs packs as Tune does: a pack waits for any free GPU, and each waiting pack makes one absent node start.

    Args:
        live_count: The number of nodes that are up at first.
        absent_nodes: The nodes of the autoscaler's config, including the live ones.
        startable_count: How many more nodes do start, if they are requested.
    """

    def __init__(self, live_count, absent_nodes=(), startable_count=0):
        self.seconds = 0
        self.busy_seconds = 0
        self.events = []
        self._live_count = live_count
        self._absent_nodes = absent_nodes
        self._startable_count = startable_count

    def run(self, plan):
        pending = plan.load_resume_state().pending
        allocation = self._get_capacity().allocate_workers(plan.resource_request)
        with pytest.MonkeyPatch.context() as monkeypatch:
            monkeypatch.setattr(dispatch, "time", SimpleNamespace(monotonic=lambda: self.seconds))
            monkeypatch.setattr(tuner, "_put_speaker_data", lambda *arguments: {})
            monkeypatch.setattr(tuner, "_run_tuners", self._run_packs)
            tuner.run_trials(
                TrialWorkload(pending, None, load_cost_models(pending)),
                allocation,
                read_recording=None,
                read_stored_trial=None,
                get_trial_limit=lambda _: self._get_capacity().get_trial_limit(allocation, plan.resource_request),
                send_event=self.events.append,
            )
        completed_keys = [event.key for event in self.events if isinstance(event, TrialCompleted)]
        assert sorted(completed_keys) == sorted(plan.trials)
        return self

    def _get_capacity(self):
        return ClusterCapacity([HEAD] + [NodeGroup(GPU_RESOURCES)] * self._live_count, self._absent_nodes)

    def _run_packs(self, dispatcher, create_config, create_trainable, allocation, get_trial_limit):
        trial_ids = (f"{number:04}" for number in itertools.count())
        waiting_packs = deque()
        timeline = []  # an end time, an ID, and a pack, which is empty for a node that is starting
        while not dispatcher.is_complete:
            while pack := dispatcher.start_attempt(trial_id := next(trial_ids), get_trial_limit(False)):
                waiting_packs.append((trial_id, pack))
            while waiting_packs and sum(bool(pack) for *_, pack in timeline) < self._live_count:
                trial_id, pack = waiting_packs.popleft()
                dispatcher.handle_report(trial_id, "node", [])
                trial_seconds = TRAINED_TRIAL_SECONDS if pack[0].training else ZERO_SHOT_TRIAL_SECONDS
                self.busy_seconds += PACK_SECONDS + len(pack) * trial_seconds
                heapq.heappush(timeline, (self.seconds + PACK_SECONDS + len(pack) * trial_seconds, trial_id, pack))
            is_on_demand = any(group.resources for group in self._absent_nodes)  # a lab's machines all join unasked
            while self._startable_count and (
                not is_on_demand or sum(not pack for *_, pack in timeline) < len(waiting_packs)
            ):
                self._startable_count -= 1
                heapq.heappush(
                    timeline, (self.seconds + (NODE_START_SECONDS if is_on_demand else 1), next(trial_ids), ())
                )
            self.seconds, trial_id, pack = heapq.heappop(timeline)
            if not pack:
                self._live_count += 1
                continue
            for spec in pack:
                files = {"result.json": create_result(spec, 0.5).model_dump_json().encode()}
                dispatcher.handle_report(trial_id, "node", [TrialCompleted(spec.key, files)])
            dispatcher.end_attempt(trial_id)


@pytest.mark.parametrize(
    ("arguments", "start_seconds"),
    [((8,), 0), ((0, [NodeGroup(GPU_RESOURCES, 8)], 8), NODE_START_SECONDS), ((1, [NodeGroup({}, 8)], 7), 1)],
    ids=["all up", "autoscaling from no workers", "seven machines of unknown size join later"],
)
def test_eight_gpus_finish_over_six_times_sooner_than_one(plan, arguments, start_seconds):
    one_gpu_seconds = ClusterSimulation(1).run(plan).seconds
    assert TRAINING_SECONDS < one_gpu_seconds < 1.05 * TRAINING_SECONDS
    assert ClusterSimulation(*arguments).run(plan).seconds - start_seconds < one_gpu_seconds / 6


def test_sweep_uses_the_nodes_that_start_if_the_others_never_do(plan):
    simulation = ClusterSimulation(0, [NodeGroup(GPU_RESOURCES, 8)], 2).run(plan)
    assert simulation.seconds - NODE_START_SECONDS < 1.15 * TRAINING_SECONDS / 2


def test_gpu_hours_count_each_pack_once_and_no_wait_for_a_node(plan):
    simulation = ClusterSimulation(0, [NodeGroup(GPU_RESOURCES, 8)], 8).run(plan)
    gpu_hours = sum(event.gpu_hours for event in simulation.events if isinstance(event, ResourcesUsed))
    assert gpu_hours == pytest.approx(simulation.busy_seconds / 3600)
