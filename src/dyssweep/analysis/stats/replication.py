"""The between-run variance that is assumed where an arm has too few runs or seeds to estimate it.

Equation numbers refer to docs/statistical-method.md.
"""

from collections.abc import Iterable
from dataclasses import replace
from enum import Enum

from dyssweep.analysis.options import MIN_RUN_COUNT
from dyssweep.analysis.stats.estimation import ZERO_ERROR_ARM, DifferenceEstimate, PairedSample
from dyssweep.analysis.table.pairing import SpeakerGrid

_MAX_BOUNDED_SEEDS = 2
_BOUNDED_RUN_SD = 0.4
"""The standard deviation of one run's noise, on the logit of the error rate, in equation 41a."""


class Replication(Enum):
    """How far an arm's runs measure its training noise.

    Each value is the standard deviation of the unmeasured noise, on the logit of the error rate (equation 41).
    """

    SUFFICIENT = 0.0
    """The arm has several independently seeded runs, or is a fixed system."""
    SINGLE_SEED = 0.25
    """The arm has several folds, which may share an effect of their one seed."""
    SINGLE_RUN = 0.5
    """The arm has one training run."""

    @classmethod
    def classify(cls, grid: SpeakerGrid, sample: PairedSample, arm_index: int) -> "Replication":
        """Return the replication of an arm of `grid`, or of `ZERO_ERROR_ARM`, on the observations of `sample`."""
        if arm_index == ZERO_ERROR_ARM or grid.table.seed.is_blank or not grid.is_trained[arm_index]:
            return cls.SUFFICIENT
        if sample.run_count < MIN_RUN_COUNT:
            return cls.SINGLE_RUN
        if sample.seed_count == 1 and not grid.has_independent_runs:
            return cls.SINGLE_SEED
        return cls.SUFFICIENT


def add_assumed_variance(
    estimate: DifferenceEstimate, replications: Iterable[Replication], error_rates: Iterable[float]
) -> DifferenceEstimate:
    """Return `estimate` with the variance of two arms' unmeasured noise (equation 41).

    Under the null hypothesis both arms have the same error rate, so both get the larger of their rates' variances.
    """
    error_rate = max(error_rates)
    variance = sum(_compute_variance(replication.value, error_rate) for replication in replications)
    return replace(estimate, assumed_variance=variance)


def add_run_variance_bound(
    estimate: DifferenceEstimate, is_arm_trained: bool, seed_count: int, error_rates: Iterable[float]
) -> DifferenceEstimate:
    """Return the `estimate` of a trained arm against a fixed system, with a bound on its favourable noise.

    Two runs give one degree of freedom, which allows far more noise than is assumed for a single run. Without the
    bound, a second run would lose power (equation 41a).

    Args:
        estimate: The arm's difference from the baseline.
        is_arm_trained: Whether the trained one of the two is the arm, and not the baseline.
        seed_count: The number of its seeds.
        error_rates: The two error rates.
    """
    if seed_count > _MAX_BOUNDED_SEEDS:
        return estimate
    bound = _compute_variance(_BOUNDED_RUN_SD, max(error_rates)) / seed_count
    return replace(estimate, run_variance_bounds=(None, bound) if is_arm_trained else (bound, None))


def _compute_variance(logit_sd: float, error_rate: float) -> float:
    rate = min(error_rate, 0.5)
    return (logit_sd * rate * (1 - rate)) ** 2
