from support.plans import load_arm

from dyssweep.search.controller import STARTUP_CANDIDATE_COUNT
from dyssweep.search.optuna_sampler import compute_importances, propose_values
from dyssweep.storage.records import Candidate


def propose_candidates(space, count, get_score=lambda values: 0.5):
    candidates = []
    for number in range(1, count + 1):
        if number <= STARTUP_CANDIDATE_COUNT:
            values = propose_values(space.ranges, observed=[], pending=candidates, seed=0)
        else:
            values = propose_values(space.ranges, observed=candidates, pending=[], seed=0)
        candidates.append(Candidate(number=number, values=values, state="scored", stages=[get_score(values)]))
    return candidates


def test_samples_of_every_range_kind_reach_the_recipe_within_bounds(tmp_path):
    arm_text = """
      train: {learning_rate: {loguniform: [1e-4, 3e-3]}, steps: {int: [10, 12]}}
      adapter: {targets: {choice: [mlp, [q_proj, v_proj]]}}
      augment: [{tempo: {rates: {uniform: [0.9001, 0.9004]}}}, {pitch: {semitones: [{uniform: [-2, 2]}, 3]}}]"""
    space = load_arm(tmp_path, arm_text, "train: {batch_size: 3}").space
    recipes = [space.build_recipe(candidate.values) for candidate in propose_candidates(space, 30)]
    assert {recipe.train.steps for recipe in recipes} == {10, 11, 12}
    assert {recipe.train.batch_size for recipe in recipes} == {3}
    assert {recipe.adapter.targets for recipe in recipes} == {("fc1", "fc2"), ("q_proj", "v_proj")}
    tempo_rates = {recipe.augment[0].settings.rates[0] for recipe in recipes}
    assert len(tempo_rates) > 15
    assert 0.9001 <= min(tempo_rates) < max(tempo_rates) <= 0.9004
    for recipe in recipes:
        assert 1e-4 <= recipe.train.learning_rate <= 3e-3
        sampled_semitones, fixed_semitones = recipe.augment[1].settings.semitones
        assert -2 <= sampled_semitones <= 2
        assert fixed_semitones == 3


def test_finite_space_is_exhausted_without_duplicates(tmp_path):
    space = load_arm(tmp_path, "{adapter: {rank: {int: [1, 6]}, part: {choice: [both, encoder, decoder]}}}").space
    candidates = propose_candidates(space, space.size, lambda values: values["adapter.rank"])
    assert len({tuple(candidate.values.values()) for candidate in candidates}) == 18


def test_importance_identifies_the_parameter_that_determines_the_score(tmp_path):
    space = load_arm(tmp_path, "{adapter: {rank: {int: [1, 64]}, dropout: {uniform: [0, 0.5]}}}").space
    candidates = propose_candidates(space, 20, lambda values: values["adapter.dropout"])
    assert compute_importances(space.ranges, candidates)["adapter.dropout"] > 0.8
    assert compute_importances(space.ranges, candidates[:5]) == {}
