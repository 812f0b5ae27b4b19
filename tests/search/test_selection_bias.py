"""A simulation of searches among equivalent candidates, whose winner must not appear better than the baseline.

As in real training, each run has a random effect that its generators determine, and that shifts the WER of every
prompt.
"""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from support.builders import write_sweep
from support.plans import plan_sweep

import dyssweep
from dyssweep.search.controller import StudyController
from dyssweep.search.outcomes import DevelopmentCounts
from dyssweep.storage.events import StudyCompleted
from dyssweep.training.sampler import RandomGenerators
from dyssweep.training.spec import TrialSpec

PROPOSALS = [{"train.reroll": reroll} for reroll in range(1, 21)]
WORDS_PER_UTTERANCE = 10
COLUMNS = ["speaker", "arm", "seed", "fold", "utterance", "errors", "words"]


class CachingStudy:
    """Wraps a `StudySpec`, and builds each candidate's development trials only once."""

    def __init__(self, study):
        self._study = study
        self._trials_by_values = {str(values): study.build_development_trials(values) for values in PROPOSALS}

    def build_development_trials(self, values):
        return self._trials_by_values[str(values)]

    def __getattr__(self, name):
        return getattr(self._study, name)


@pytest.fixture(scope="module")
def studies_and_baselines(tmp_path_factory):
    """Each speaker's study, with that speaker's baseline trials."""
    arms = {"baseline": {}, "best": {"train": {"reroll": {"int": [1, 1000]}}}}
    directory = tmp_path_factory.mktemp("selection-bias")
    plan = plan_sweep(write_sweep(directory, corpus={"kind": "demo"}, speakers=None, seeds=[0, 1, 2], arms=arms))
    pairs = []
    for study in plan.studies:
        if len(study.templates[0].test_spec.split.test) > 6:
            speakers = study.record.speakers
            baselines = [spec for spec in plan.trials.values() if spec.training and spec.split.speaker in speakers]
            pairs.append((CachingStudy(study), baselines))
    return pairs


@cache
def get_run_seed(speaker, seed, fold, reroll, purpose):
    return RandomGenerators.create(speaker, seed, fold, reroll, purpose).adapter_seed


def simulate_error_counts(spec, utterance_count, replicate, purpose):
    """Return the word errors of each utterance, for a run whose generators are seeded for `purpose`."""
    run_seed = get_run_seed(spec.split.speaker, spec.training.seed, spec.split.fold, spec.recipe.train.reroll, purpose)
    run_effect = np.random.default_rng([replicate, run_seed]).normal(0, 0.05)
    generator = np.random.default_rng([replicate, run_seed, utterance_count])
    return generator.binomial(WORDS_PER_UTTERANCE, 0.4 + run_effect, utterance_count)


def simulate_study(study, replicate, candidate_purpose):
    """Return the test trials of the winner."""
    outcomes = {}
    for values in PROPOSALS:
        for spec in study.build_development_trials(values):
            purpose = candidate_purpose or spec.purpose
            error_count = simulate_error_counts(spec, len(spec.split.development), replicate, purpose).sum()
            outcomes[spec.key] = DevelopmentCounts(error_count, 120, error_count, 120)
    actions = list(StudyController(study, PROPOSALS, outcomes).advance())
    assert any(isinstance(action, StudyCompleted) for action in actions)
    return [action for action in actions if isinstance(action, TrialSpec) and action.purpose == "test"]


def simulate_comparisons(studies_and_baselines, replicate, candidate_purpose=None):
    """Return each speaker's comparison of the winner with the baseline. `candidate_purpose` overrides the seeding."""
    rows = []
    for study, baselines in studies_and_baselines:
        specs_by_arm = {"best": simulate_study(study, replicate, candidate_purpose), "baseline": baselines}
        for arm, specs in specs_by_arm.items():
            for spec in specs:
                split = spec.split
                run = (split.speaker, arm, spec.training.seed, split.fold)
                error_counts = simulate_error_counts(spec, len(split.test), replicate, spec.purpose)
                for recording, error_count in zip(split.test, error_counts, strict=True):
                    rows.append((*run, recording.id, error_count, WORDS_PER_UTTERANCE))
    return dyssweep.significance(pd.DataFrame(rows, columns=COLUMNS))


def test_winner_among_equivalent_candidates_has_the_nominal_false_positive_rate(studies_and_baselines):
    comparisons = pd.concat(simulate_comparisons(studies_and_baselines, replicate) for replicate in range(50))
    assert len(comparisons) == 200
    assert abs(comparisons["delta"].mean()) < 3 * comparisons["delta"].sem()
    assert (comparisons["ci_high"] < 0).mean() <= 0.05  # twice the nominal 2.5% of one tail
    assert (comparisons["verdict"] == "better").mean() <= 0.025


def test_winner_would_be_biased_if_candidates_shared_the_test_trials_generators(studies_and_baselines):
    comparisons = pd.concat(simulate_comparisons(studies_and_baselines, replicate, "test") for replicate in range(10))
    assert comparisons["delta"].mean() < -4 * comparisons["delta"].sem()
