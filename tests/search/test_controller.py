"""Studies run with synthetic scores: through a launch where storage matters, and otherwise in memory."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from support.builders import write_corpus, write_sweep
from support.fake_executor import FakeExecutor, create_result
from support.plans import plan_sweep

from dyssweep.search.controller import StudyController
from dyssweep.search.outcomes import DevelopmentCounts
from dyssweep.storage.sweep_store import SweepStore
from dyssweep.training.spec import TrialSpec

RANGES = {"train": {"learning_rate": {"loguniform": ["1e-5", "1e-1"]}}, "adapter": {"rank": {"choice": [2, 4]}}}
SHARED = "search.scope=shared"
BASE_WER = {"ann": 0.1, "0007": 0.7}


@pytest.fixture(scope="module")
def sweep_file(tmp_path_factory):
    directory = tmp_path_factory.mktemp("search")
    write_corpus(directory / "corpus", recording_count=15)
    return write_sweep(directory, seeds=[0, 1, 2], search={"candidates": 12}, arms={"baseline": {}, "best": RANGES})


@pytest.fixture(scope="module")
def shared_study(sweep_file):
    [study] = plan_sweep(sweep_file, SHARED).studies
    return study


@pytest.fixture(scope="module")
def get_plan(sweep_file):
    """Return a function that plans the sweep, once for each set of overrides."""
    plans = {}

    def get_cached_plan(overrides):
        if overrides not in plans:
            plans[overrides] = plan_sweep(sweep_file, *overrides)
        return plans[overrides]

    return get_cached_plan


@pytest.fixture
def launch(get_plan, tmp_path):
    """Return a function that launches the sweep in `tmp_path / out`, and returns the `FakeExecutor`."""

    def launch_sweep(get_outcome, *overrides, out="out", **options):
        plan = replace(get_plan(overrides), store=SweepStore(tmp_path / out))
        return FakeExecutor(get_outcome, **options).launch(plan)

    return launch_sweep


def compute_log_distance(learning_rate, optimum=1e-3):
    return abs(math.log10(learning_rate / optimum))


def compute_wer(spec):
    """Return a WER that depends on the speaker and the fold, and is lowest at a learning rate of 0.001."""
    distance = compute_log_distance(spec.recipe.train.learning_rate) if spec.recipe else 2
    return BASE_WER[spec.split.speaker] + 0.1 * distance + 0.002 * spec.split.fold


def get_base_wer(spec):
    return BASE_WER[spec.split.speaker]


def list_development_trials(executor):
    return [spec for spec in executor.executed_specs if spec.purpose == "search"]


def get_choice(executor):
    return executor.manifest.searches[0].choice


def run_study(study, get_wer, stored_proposals=()):
    """Run `study` in memory. Each round ends all the trials that are scheduled.

    Returns:
        The candidates, and the number that were running in each round.
    """
    outcomes = {}
    controller = StudyController(study, stored_proposals, outcomes)
    running_counts = []
    while True:
        specs = [action for action in controller.advance(propose=True) if isinstance(action, TrialSpec)]
        if not specs:
            return controller.candidates, running_counts
        running_counts.append(sum(candidate.state == "running" for candidate in controller.candidates))
        for spec in specs:
            error_count = round(1000 * get_wer(spec))
            outcomes[spec.key] = DevelopmentCounts(error_count, 1000, error_count, 1000)


def limit_concurrency(study, at_once):
    return replace(study, settings=study.settings.model_copy(update={"at_once": at_once}))


def test_only_the_winner_is_tested_and_it_is_reported_as_one_arm(launch, tmp_path):
    executor = launch(compute_wer)
    assert [study.speakers for study in executor.manifest.searches] == [["0007"], ["ann"]]
    for study, candidates in zip(executor.manifest.searches, executor.candidates, strict=True):
        best = min(candidates, key=lambda candidate: compute_log_distance(candidate.values["train.learning_rate"]))
        assert study.choice.number == best.number
        trained = [spec for spec in executor.executed_specs if spec.training and spec.split.speaker in study.speakers]
        tested = [spec for spec in trained if spec.split.test]
        expected_rates = sorted([0.003, best.values["train.learning_rate"]] * 3)
        assert sorted(spec.recipe.train.learning_rate for spec in tested) == expected_rates
        test_prompts = {recording.prompt for spec in tested for recording in spec.split.test}
        for spec in trained:
            if spec.purpose == "search":
                assert not spec.split.test
                assert spec.split.development
                assert test_prompts.isdisjoint(recording.prompt for recording in spec.split.development)
    assert set(pd.read_csv(tmp_path / "out/results.csv")["arm"]) == {"zero-shot", "baseline", "best"}
    assert launch(compute_wer).executed_specs == []


def test_proposals_start_at_random_and_then_converge_on_the_optimum(get_plan):
    [study] = get_plan(("search.candidates=30", "speakers=ann", "seeds=[0]")).studies

    def search_exponents(optimum):
        candidates, _ = run_study(
            study, lambda spec: 0.1 * compute_log_distance(spec.recipe.train.learning_rate, optimum)
        )
        return np.log10([candidate.values["train.learning_rate"] for candidate in candidates])

    low = search_exponents(10**-4.2)
    high = search_exponents(10**-1.8)
    assert list(low[:8]) == list(high[:8])
    assert [np.median(low[15:]), np.median(high[15:])] == pytest.approx([-4.2, -1.8], abs=0.5)


@pytest.mark.parametrize(("at_once", "expected"), [(1, 1), (3, 3), (10, 10), (None, 8)])
def test_at_once_limits_the_startup_candidates_without_changing_their_values(shared_study, at_once, expected):
    candidates, running_counts = run_study(limit_concurrency(shared_study, at_once), compute_wer)
    assert running_counts[0] == max(running_counts) == expected
    default_controller = StudyController(shared_study, [], {})
    list(default_controller.advance(propose=True))
    startup_values = [candidate.values for candidate in default_controller.candidates]
    assert [candidate.values for candidate in candidates[:8]] == startup_values


def test_study_with_more_stored_proposals_than_at_once_resumes_to_the_same_result(shared_study):
    study = limit_concurrency(shared_study, 2)
    expected, _ = run_study(study, compute_wer)
    actual, _ = run_study(study, compute_wer, stored_proposals=[candidate.values for candidate in expected[:8]])
    assert actual == expected


def test_completion_order_and_interruption_do_not_change_the_result(launch):
    reference = launch(compute_wer, SHARED, out="reference")
    with pytest.raises(KeyboardInterrupt):
        launch(compute_wer, SHARED, seed=1, interrupt_after=25)
    resumed = launch(compute_wer, SHARED, seed=2, workers=30)
    assert resumed.candidates == reference.candidates
    assert resumed.manifest.trials == reference.manifest.trials
    assert len(resumed.executed_specs) == len(reference.executed_specs) - 25


def test_adding_candidates_or_seeds_keeps_proposals_and_reruns_nothing(launch):
    initial = launch(compute_wer, SHARED, "search.candidates=4", "seeds=[0]")
    more_candidates = launch(compute_wer, SHARED, "search.candidates=10", "seeds=[0]")
    assert more_candidates.candidates[0][:4] == initial.candidates[0]
    more_seeds = launch(compute_wer, SHARED, "search.candidates=10")
    expected_values = [candidate.values for candidate in more_candidates.candidates[0]]
    assert [candidate.values for candidate in more_seeds.candidates[0]] == expected_values
    assert {len(candidate.trials) for candidate in more_seeds.candidates[0] if candidate.state == "scored"} == {6}
    keys = [spec.key for executor in (initial, more_candidates, more_seeds) for spec in executor.executed_specs]
    assert len(keys) == len(set(keys))

    reverted = launch(compute_wer, SHARED, "search.candidates=4", "seeds=[0]")
    assert reverted.executed_specs == []
    assert reverted.manifest.trials == initial.manifest.trials
    new_study = launch(compute_wer, SHARED, "search.candidates=3", "seeds=[0]", "search.stop_early=false")
    assert not list_development_trials(new_study)


def test_candidates_above_the_median_of_earlier_ones_are_pruned(shared_study):
    assert shared_study.record.stages == [2, 3, 6]
    candidates, _ = run_study(shared_study, compute_wer)
    for candidate in candidates[3:]:
        earlier_rates = [earlier.stages[0] for earlier in candidates[: candidate.number - 1]]
        assert (len(candidate.trials) == 2) == (candidate.stages[0] > np.median(earlier_rates))
        assert (candidate.score is None) == (len(candidate.trials) < 6)
    assert sum(len(candidate.trials) for candidate in candidates) < 0.8 * 72


def test_speaker_difficulty_alone_prunes_nothing(shared_study):
    candidates, _ = run_study(shared_study, get_base_wer)
    assert [candidate.score for candidate in candidates] == pytest.approx([0.4] * 12)


def test_nothing_is_pruned_without_stop_early(get_plan):
    [study] = get_plan((SHARED, "search.stop_early=false")).studies
    candidates, _ = run_study(study, compute_wer)
    assert sum(len(candidate.trials) for candidate in candidates) == 72


@pytest.mark.parametrize(("fault", "rank_after_relaunch"), [("crash", 2), ("divergence", 4)])
def test_failure_on_the_hardest_speaker_fails_the_candidate_and_only_a_crash_is_retried(
    launch, fault, rank_after_relaunch
):
    def get_outcome(spec):
        rank = spec.recipe.adapter.rank if spec.recipe else 0
        if spec.purpose == "search" and rank == 2 and (spec.split.speaker, spec.split.fold) == ("0007", 2):
            return "Injected error" if fault == "crash" else create_result(spec, 0, diverged="Injected error")
        return get_base_wer(spec) + 0.01 * rank

    overrides = (SHARED, "search.stop_early=false", "search.candidates=4")
    executor = launch(get_outcome, *overrides)
    assert get_choice(executor).recipe["adapter"]["rank"] == 4
    summaries = {
        (candidate.values["adapter.rank"], candidate.state, candidate.score is None, candidate.problem)
        for candidate in executor.candidates[0]
    }
    assert summaries == {(2, "failed", True, "0007: Injected error"), (4, "scored", False, "")}
    assert bool(executor.outcome.failed) == (fault == "crash")

    relaunched = launch(get_base_wer, *overrides)
    assert get_choice(relaunched).recipe["adapter"]["rank"] == rank_after_relaunch


def test_test_trials_fail_if_no_candidate_is_scored(launch):
    executor = launch(lambda spec: "Injected error" if spec.purpose == "search" else 0.5, SHARED, "search.candidates=2")
    messages = {message for trial, message in executor.outcome.failed.items() if trial.arm == "best"}
    assert messages == {"Every candidate of its study failed. Candidate 1: ann: Injected error"}
    assert get_choice(executor) is None


def test_best_pruned_candidate_is_revived_if_all_others_fail(launch):
    numbers_by_recipe = {}

    def get_outcome(spec):
        if spec.purpose != "search":
            return 0.5
        number = numbers_by_recipe.setdefault(spec.recipe, len(numbers_by_recipe) + 1)
        if number <= 3:
            return 0.1 if spec.split.fold == 0 else "Injected error"
        return {4: 0.4, 5: 0.3, 6: 0.5}[number]

    executor = launch(get_outcome, "speakers=ann", "search.candidates=6", workers=1)
    states = [candidate.state for candidate in executor.candidates[0]]
    assert states == ["failed", "failed", "failed", "stopped", "scored", "stopped"]
    assert get_choice(executor).number == 5


def test_invalid_combination_of_values_fails_only_its_candidate(launch):
    arm = "arms.best={adapter: {method: {choice: [lora, full]}, part: {choice: [encoder, decoder]}}}"
    executor = launch(lambda spec: 0.5, SHARED, arm)
    assert sorted(candidate.state for candidate in executor.candidates[0]) == ["failed", "scored", "scored", "scored"]
    assert not executor.outcome.failed


def test_arms_with_the_same_proposals_share_trials(launch):
    arm = "arms.best={search: {candidates: {grid: [2, 3]}}, adapter: {rank: {int: [1, 99]}}}"
    executor = launch(lambda spec: 0.5, SHARED, arm)
    assert [len(candidates) for candidates in executor.candidates] == [2, 3]
    assert len(list_development_trials(executor)) == 18


@pytest.mark.parametrize(
    ("workers", "overrides"), [(8, [SHARED]), (8, []), (4, ["seeds=[0]", "speakers=ann", "search.at_once=8"])]
)
def test_worker_utilization_exceeds_80_percent(launch, workers, overrides):
    assert launch(compute_wer, "search.candidates=40", *overrides, workers=workers).utilization > 0.8
