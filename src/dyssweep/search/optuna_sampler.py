"""The calls to Optuna: sampling a candidate's values with TPE, and estimating parameter importances with fANOVA.

No Optuna study is kept between calls. Each call builds an in-memory study from the candidates that it is passed.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.samplers import BaseSampler, RandomSampler, TPESampler
from optuna.trial import FrozenTrial, TrialState, create_trial

from dyssweep.config.parameters import ParameterRange, ParameterValues
from dyssweep.storage.records import Candidate

MIN_CANDIDATES_FOR_IMPORTANCE = 8
"""Importances are not estimated until this many candidates have completed their first stage."""

_MAX_TPE_ATTEMPTS = 4
"""After this many duplicates from TPE, sampling falls back to random."""

_MAX_RANDOM_ATTEMPTS = 5000
"""After this many random duplicates, a duplicate is accepted."""

_SIGNIFICANT_DIGITS = 3
_FANOVA_TREE_COUNT = 32

Ranges = Mapping[str, ParameterRange]


def propose_values(
    ranges: Ranges, observed: Sequence[Candidate], pending: Sequence[Candidate], seed: int
) -> ParameterValues:
    """Sample values that no earlier candidate has. The result is a deterministic function of the arguments.

    Args:
        ranges: The search space, by parameter name.
        observed: The candidates whose outcomes TPE is fitted to. If there are none, sampling is random.
        pending: The other earlier candidates. TPE avoids their neighbourhood, by the constant liar strategy.
        seed: The value of `search.seed`.
    """
    used_values = [candidate.values for candidate in (*observed, *pending)]
    generator = np.random.default_rng([seed, len(used_values)])
    random_seed, *tpe_seeds = generator.integers(2**32, size=_MAX_TPE_ATTEMPTS + 1).tolist()
    if observed:
        history = [_create_observed_trial(ranges, candidate) for candidate in observed]
        history += [_create_trial(ranges, candidate, TrialState.RUNNING) for candidate in pending]
        for tpe_seed in tpe_seeds:
            sampler = TPESampler(seed=tpe_seed, n_startup_trials=1, multivariate=True, constant_liar=True)
            values = _sample_values(_create_study(sampler, history), ranges)
            if values not in used_values:
                return values
    study = _create_study(RandomSampler(random_seed), [])
    for _ in range(_MAX_RANDOM_ATTEMPTS):
        values = _sample_values(study, ranges)
        if values not in used_values:
            return values
    return _sample_values(study, ranges)


def compute_importances(ranges: Ranges, candidates: Sequence[Candidate]) -> dict[str, float]:
    """Return each parameter's share of the variance between candidates, by fANOVA.

    The response is the rank of a candidate's first-stage WER, which pruned candidates also have. The result is empty
    if there are too few candidates, only one range, or no variation in WER.
    """
    evaluated = [candidate for candidate in candidates if candidate.stages]
    rates = np.array([candidate.stages[0] for candidate in evaluated])
    if len(evaluated) < MIN_CANDIDATES_FOR_IMPORTANCE or len(ranges) < 2 or np.ptp(rates) == 0:
        return {}
    midranks = (rates[:, None] > rates).sum(axis=1) + (rates[:, None] == rates).sum(axis=1) / 2
    history = [
        _create_trial(ranges, candidate, TrialState.COMPLETE, value=float(rank))
        for candidate, rank in zip(evaluated, midranks, strict=True)
    ]
    evaluator = optuna.importance.FanovaImportanceEvaluator(n_trees=_FANOVA_TREE_COUNT, seed=0)
    importances = optuna.importance.get_param_importances(_create_study(None, history), evaluator=evaluator)
    return {name: float(importance) for name, importance in importances.items()}


def _create_study(sampler: BaseSampler | None, history: Sequence[FrozenTrial]) -> optuna.Study:
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(sampler=sampler)
    study.add_trials(history)
    return study


def _sample_values(study: optuna.Study, ranges: Ranges) -> ParameterValues:
    distributions = {name: _create_distribution(parameter_range) for name, parameter_range in ranges.items()}
    samples = study.ask(distributions).params
    return {name: _decode_sample(parameter_range, samples[name]) for name, parameter_range in ranges.items()}


def _create_distribution(parameter_range: ParameterRange) -> BaseDistribution:
    """Return Optuna's distribution. A choice is sampled by index, because its options may be lists or mappings."""
    if parameter_range.kind == "choice":
        return CategoricalDistribution(range(len(parameter_range.values)))
    low, high = parameter_range.values
    if parameter_range.kind == "int":
        return IntDistribution(low, high)
    return FloatDistribution(low, high, log=parameter_range.kind == "loguniform")


def _decode_sample(parameter_range: ParameterRange, sample: Any) -> Any:
    """Convert Optuna's sample to a parameter value.

    A float is rounded to `_SIGNIFICANT_DIGITS` of its range's scale, so that it can be copied into a sweep file.
    """
    if parameter_range.kind == "choice":
        return parameter_range.values[sample]
    if parameter_range.kind == "int":
        return sample
    low, high = parameter_range.values
    scale = min(high - low, sample) if parameter_range.kind == "loguniform" else high - low
    decimals = _SIGNIFICANT_DIGITS - 1 - int(np.floor(np.log10(scale)))
    return min(max(round(sample, decimals), low), high)


def _create_observed_trial(ranges: Ranges, candidate: Candidate) -> FrozenTrial:
    """Convert a candidate that has ended to an Optuna trial.

    A failed candidate becomes a pruned trial with no intermediate value, which TPE ranks last. TPE would ignore a
    failed trial, and sample its region again.
    """
    if candidate.state == "scored":
        return _create_trial(ranges, candidate, TrialState.COMPLETE, value=candidate.score)
    stage_rates = dict(enumerate(candidate.stages)) if candidate.state == "stopped" else {}
    return _create_trial(ranges, candidate, TrialState.PRUNED, intermediate_values=stage_rates)


def _create_trial(
    ranges: Ranges,
    candidate: Candidate,
    state: TrialState,
    *,
    value: float | None = None,
    intermediate_values: dict[int, float] | None = None,
) -> FrozenTrial:
    params = {}
    distributions = {}
    for name, parameter_value in candidate.values.items():
        parameter_range = ranges[name]
        is_choice = parameter_range.kind == "choice"
        params[name] = parameter_range.values.index(parameter_value) if is_choice else parameter_value
        distributions[name] = _create_distribution(parameter_range)
    return create_trial(
        state=state, value=value, params=params, distributions=distributions, intermediate_values=intermediate_values
    )
