"""Estimating the GPU-hours or CPU-hours of a plan's pending work, from its operation count and a throughput."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Literal, NamedTuple

from dyssweep.hub import load_model_json
from dyssweep.planning.planner import Plan
from dyssweep.planning.resume import PendingWork, ResumeState
from dyssweep.storage.records import TrialResult
from dyssweep.training.cost import CostModel, create_cost_model
from dyssweep.training.spec import TrialSpec

DeviceType = Literal["cuda", "cpu"]

ASSUMED_OPERATIONS_PER_SECOND: dict[DeviceType, float] = {"cuda": 20e12, "cpu": 40e9}
"""The throughput of one GPU and of one CPU core, until trials have finished. The GPU's has not been measured."""

_MAX_MEASURED_TRIALS = 500
_SECONDS_PER_HOUR = 3600


@dataclass(frozen=True)
class CostEstimate:
    """The cost of the pending trials of one model, on one type of device.

    Attributes:
        model: The model's name.
        operation_count: The floating-point operations of its pending trials, if no candidate is pruned.
        operations_per_second: The throughput of one whole GPU, or of one CPU core.
        measured_trial_count: The number of finished trials that gave the throughput, or 0 if it is assumed.
    """

    model: str
    operation_count: float
    operations_per_second: float
    measured_trial_count: int

    @property
    def hours(self) -> float:
        return self.operation_count / self.operations_per_second / _SECONDS_PER_HOUR


class _ExpectedRuns(NamedTuple):
    """The expected number of runs of trials that cost as much as `spec`."""

    spec: TrialSpec
    run_count: float = 1
    is_reused: bool = False


def load_cost_models(pending: PendingWork) -> dict[str, CostModel]:
    """Return the cost model of each model that `pending` uses, by name. Planning has already fetched the configs."""
    names = dict.fromkeys(spec.checkpoint.name for spec in pending.representative_trials)
    return {name: create_cost_model(load_model_json(name, "config.json")) for name in names}


def estimate_costs(plan: Plan, state: ResumeState, device_type: DeviceType) -> list[CostEstimate]:
    """Return an estimate for each model that has pending trials.

    The throughput is that of the plan's finished trials with the same model and `device_type`, if there are any.
    """
    runs_by_model = defaultdict(list)
    for runs in _iter_pending_runs(state):
        runs_by_model[runs.spec.checkpoint.name].append(runs)
    estimates = []
    for model, cost_model in load_cost_models(state.pending).items():
        measurements = list(islice(_iter_measurements(plan, state, model, device_type), _MAX_MEASURED_TRIALS))
        operations_per_second = ASSUMED_OPERATIONS_PER_SECOND[device_type]
        if measurements:
            measured_operations = _count_operations(cost_model, [_ExpectedRuns(spec) for spec, _ in measurements])
            operations_per_second = measured_operations / sum(seconds for _, seconds in measurements)
        operation_count = _count_operations(cost_model, runs_by_model[model])
        estimates.append(CostEstimate(model, operation_count, operations_per_second, len(measurements)))
    return estimates


def _iter_pending_runs(state: ResumeState) -> Iterator[_ExpectedRuns]:
    """A candidate's recipe is not known yet, so the costs of the search space's sample recipes are averaged."""
    pending = state.pending
    for spec in pending.trials:
        yield _ExpectedRuns(spec, is_reused=spec.key in pending.reusing_keys)
    warm_starts = {spec.key: spec for spec in pending.representative_trials if spec.purpose == "start"}
    yield from (_ExpectedRuns(spec) for key, spec in warm_starts.items() if key not in pending.stored_trials)
    for study, _ in pending.studies:
        ended_count = sum(candidate.state != "running" for candidate in state.candidates[study.record.key])
        recipes = study.space.sample_recipes()
        candidates_per_recipe = (study.record.candidates - ended_count) / len(recipes)
        for recipe in recipes:
            for template in study.templates[: study.record.stages[-1]]:
                yield _ExpectedRuns(template.development_spec.with_recipe(recipe), candidates_per_recipe)
            for template in study.templates:
                yield _ExpectedRuns(template.test_spec.with_recipe(recipe), 1 / len(recipes))


def _count_operations(cost_model: CostModel, all_runs: Sequence[_ExpectedRuns]) -> float:
    """Return the cost of the trials, and of caching each speaker's training recordings once."""
    operation_count = 0.0
    specs_by_speaker = defaultdict(list)
    for spec, run_count, is_reused in all_runs:
        operation_count += run_count * cost_model.count_trial_operations(spec, is_reused=is_reused)
        if not is_reused:
            specs_by_speaker[spec.split.speaker].append(spec)
    return operation_count + sum(_count_caching_operations(cost_model, specs) for specs in specs_by_speaker.values())


def _count_caching_operations(cost_model: CostModel, specs: Iterable[TrialSpec]) -> float:
    """Count one speaker's cache. A short trial draws only some of its training recordings."""
    digests: set[str] = set()
    draw_count = 0
    recording_cost = 0.0
    for spec in specs:
        if spec.recipe:
            digests.update(recording.digest for recording in spec.split.train)
            draw_count += spec.recipe.train.steps * spec.recipe.train.batch_size
            seconds = spec.split.training_seconds / len(spec.split.train)
            recording_cost = max(recording_cost, cost_model.count_caching_operations(seconds, spec.recipe))
    return min(len(digests), draw_count) * recording_cost


def _iter_measurements(
    plan: Plan, state: ResumeState, model: str, device_type: DeviceType
) -> Iterator[tuple[TrialSpec, float]]:
    """Yield each finished trial that trained its own adapter, with its device time. Only those record their pack."""
    seen_keys = set()
    for spec in _iter_known_trials(plan, state):
        if not spec.training or spec.checkpoint.name != model or spec.key in seen_keys:
            continue
        seen_keys.add(spec.key)
        if plan.store.get_trial_status(spec.key) != "done":
            continue
        result = plan.store.load_result(spec.key)
        if result.environment.get("device") == device_type and not (result.reused_seconds or result.diverged):
            seconds = _compute_device_seconds(result)
            if seconds > 0:
                yield spec, seconds


def _iter_known_trials(plan: Plan, state: ResumeState) -> Iterator[TrialSpec]:
    yield from plan.trials.values()
    for study in plan.studies:
        for candidate in state.candidates[study.record.key]:
            if candidate.state != "failed":
                yield from study.build_development_trials(candidate.values)


def _compute_device_seconds(result: TrialResult) -> float:
    """Return the trial's share of its pack's time, in seconds of one whole GPU or of one CPU core."""
    environment = result.environment
    device_count = int(environment.get("threads", 1)) if environment["device"] == "cpu" else result.device_share
    return (result.finished - result.started) * device_count / int(environment.get("pack", 1))
