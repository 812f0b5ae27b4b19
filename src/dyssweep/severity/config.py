"""Severity classes, methods and defaults. The command line imports this module for `--help`, so it must stay light."""

from typing import Literal, NamedTuple

from dyssweep.common.formatting import suggest_choice
from dyssweep.errors import ConfigError, format_parameter

LOW = "low"
HIGH = "high"
CONTROL = "control"
LABELS_BY_CLASS = {LOW: -1, HIGH: 1}
"""The numeric label of each class that a classifier predicts."""
ABSTAIN = 0
"""The numeric label with which a labelling rule abstains."""

MethodName = Literal["measures", "whisper", "published", "published-two"]


class MethodSpec(NamedTuple):
    """The properties of a classification method.

    Attributes:
        is_published: Whether it uses the energy rule and the CNN of the published method. Otherwise it uses the
            gain-invariant rules and a linear classifier.
        weak_weight: The default weight of the loss on weak labels, relative to the loss on trusted labels.
    """

    is_published: bool
    weak_weight: float


METHODS = {
    "measures": MethodSpec(is_published=False, weak_weight=1.0),
    "whisper": MethodSpec(is_published=False, weak_weight=1.0),
    "published": MethodSpec(is_published=True, weak_weight=0.1),
    "published-two": MethodSpec(is_published=True, weak_weight=0.1),
}
DEFAULT_METHOD: MethodName = "measures"
BASELINE_METHOD: MethodName = "published"
SILENCE_CONTROL_METHOD = "room"
"""The name, in results, of a linear classifier that is trained and tested on silence alone. Users cannot select it."""

# The conditions under which a test speaker's recordings are classified. The values are stored in results.
SPEECH = "speech"
"""The unmodified recording."""
LOUDER = "louder"
QUIETER = "quieter"
SILENCE = "silence"
"""The recording's background silence alone."""
STAND_IN = "stand_in"
"""The recording's background silence, mixed with one synthetic sentence at the recording's speech level."""
CONDITIONS = (SPEECH, LOUDER, QUIETER, SILENCE, STAND_IN)
BACKGROUND_CONDITIONS = (SILENCE, STAND_IN)
"""The conditions that retain the recording environment and none of the speaker's speech."""
GAIN_CHANGE_DB = 12
"""The gain that `LOUDER` adds and `QUIETER` subtracts."""

DEFAULT_ENCODER = "openai/whisper-tiny"
DEFAULT_RECORDINGS_PER_SPEAKER = 100
DEFAULT_STEP_COUNT = 150
DEFAULT_TRUSTED_COUNT = 4
DEFAULT_RATIOS = (1, 3, 6)
DEFAULT_SEED_COUNT = 5
DEFAULT_FOLD_COUNT = 3

EVALUATION_RECORD_FILE = "evaluation.json"
ALGORITHM_VERSION = 1
"""Incremented whenever a code change alters a feature or a trial's result. It is part of every cache key."""


def get_method_spec(method: str) -> MethodSpec:
    """Return the properties of `method`. Raises `ConfigError` if there is no such method."""
    if method not in METHODS:
        raise ConfigError(f"There is no method '{method}'. {suggest_choice(method, METHODS)}")
    return METHODS[method]


def validate_range(parameter: str, value: float, minimum: float, maximum: float) -> None:
    """Raise `ConfigError`, naming `parameter`, unless `minimum <= value <= maximum`."""
    if not minimum <= value <= maximum:
        raise ConfigError(
            f"{format_parameter(parameter)} must be from {minimum:,g} to {maximum:,g}, but it is {value:g}."
        )
