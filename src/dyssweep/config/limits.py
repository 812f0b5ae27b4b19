"""The limits on the size of a sweep, which are checked before its arms are built or its audio is opened."""

import math
from collections.abc import Mapping

from dyssweep.common.formatting import format_count
from dyssweep.config.models import SweepSettings
from dyssweep.errors import ConfigError

MAX_ARMS = 10_000
MAX_TRIALS = 200_000


def validate_arm_count(point_counts: Mapping[str, int]) -> None:
    """Raise `ConfigError` if the numbers of grid points, by arm name, add up to more than `MAX_ARMS`."""
    arm_count = sum(point_counts.values())
    if arm_count > MAX_ARMS:
        largest_name = max(point_counts, key=point_counts.__getitem__)
        raise ConfigError(
            f"arms: the grids make {arm_count} arms, and the limit is {MAX_ARMS}. The largest is arms.{largest_name}, "
            f"with {point_counts[largest_name]}. Use fewer values, or search a range."
        )


def validate_min_trial_count(settings: SweepSettings, recipe_count: int, speaker_count: int | None = None) -> None:
    """Raise `ConfigError` if a sweep has more than `MAX_TRIALS` trials, whatever its recordings are.

    Args:
        settings: The sweep's settings.
        recipe_count: The number of its arms and of their search candidates.
        speaker_count: The number of its speakers. By default, the lower bound that `settings` gives.
    """
    if speaker_count is None:
        speaker_count = max(1, len(settings.speakers or ()) - len(settings.skip_speakers or ()))
    factors = {
        "speaker": speaker_count,
        "seed": len(settings.seeds),
        "fold": settings.split.min_folds_per_seed,
        "recipe": recipe_count,
    }
    trial_count = math.prod(factors.values())
    if trial_count > MAX_TRIALS:
        product = " x ".join(format_count(count, noun) for noun, count in factors.items())
        raise ConfigError(
            f"this makes at least {trial_count} trials, and the limit is {MAX_TRIALS} ({product}). "
            "Split it into several sweeps."
        )
