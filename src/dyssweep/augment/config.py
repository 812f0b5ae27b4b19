"""The items of an arm's `augment` list, with their defaults and limits.

Field names and defaults are inputs to trial keys.
"""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, PlainValidator, TypeAdapter, field_validator, model_serializer, model_validator

from dyssweep.augment import external
from dyssweep.common.formatting import suggest_choice
from dyssweep.common.validation import ConfigSection, OneOrMore, define_setting

_Rate = Annotated[float, Field(ge=external.MIN_REPRODUCIBLE_RATE, le=2)]
_Semitones = Annotated[float, Field(ge=-12, le=12)]
_Alpha = Annotated[float, Field(ge=-0.2, le=0.2)]
_WarpFactor = Annotated[float, Field(ge=0.7, le=1.3)]
_SnrDecibels = Annotated[float, Field(ge=-10, le=80)]
_Decibels = Annotated[float, Field(ge=-40, le=40)]
_DecaySeconds = Annotated[float, Field(ge=0.05, le=3)]
_AMOUNTS_DESCRIPTION = "One fixed copy of each recording for each of these values"
_RANGE_DESCRIPTION = "The bounds of a uniform distribution, sampled each time that a recording is trained on"


class Augmentation(ConfigSection):
    """An augmentation's settings. It either adds fixed copies of each recording, or is sampled on each use."""

    probability: float = define_setting(1.0, "The probability of applying it, if it is sampled on each use", gt=0, le=1)

    @property
    def fixed_amounts(self) -> tuple[float, ...] | None:
        """One distinguishing value for each fixed copy, or None if the augmentation is sampled on each use."""
        raise NotImplementedError

    @property
    def options(self) -> dict[str, Any]:
        """The settings that all copies and samples share."""
        raise NotImplementedError

    @model_validator(mode="after")
    def _validate_probability(self) -> Self:
        if self.fixed_amounts is not None and self.probability != 1:
            raise ValueError("fixed copies alternate with the original, so they have no 'probability'. Remove it")
        return self


class ScalarAugmentation(Augmentation):
    """An augmentation with one scalar amount. A list of amounts adds fixed copies, and a `range` is sampled.

    Attributes:
        AMOUNTS_FIELD: The name of the subclass's field that lists the amounts.
        DEFAULT_AMOUNTS: The amounts if neither that field nor `range` is set.
        IDENTITY_AMOUNT: The amount that leaves the audio unchanged, and therefore adds no copy.
    """

    AMOUNTS_FIELD: ClassVar[str]
    DEFAULT_AMOUNTS: ClassVar[tuple[float, ...]]
    IDENTITY_AMOUNT: ClassVar[float | None] = None
    range: tuple[float, ...] | None = None

    @model_validator(mode="before")
    @classmethod
    def _apply_default_amounts(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        has_amounts = data.get(cls.AMOUNTS_FIELD) is not None
        has_range = data.get("range") is not None
        if has_amounts and has_range:
            raise ValueError(f"'{cls.AMOUNTS_FIELD}' makes fixed copies and 'range' is sampled on each use. Keep one")
        if has_amounts or has_range:
            return data
        return data | {cls.AMOUNTS_FIELD: cls.DEFAULT_AMOUNTS}

    @field_validator("range")
    @classmethod
    def _validate_range(cls, bounds: tuple[float, ...] | None) -> tuple[float, ...] | None:
        if bounds is not None and (len(bounds) != 2 or bounds[0] > bounds[1]):
            raise ValueError("give the lowest value and then the highest, as in [LOW, HIGH]")
        return bounds

    @property
    def fixed_amounts(self) -> tuple[float, ...] | None:
        if self.range:
            return None
        return tuple(amount for amount in getattr(self, self.AMOUNTS_FIELD) if amount != self.IDENTITY_AMOUNT)

    @property
    def options(self) -> dict[str, Any]:
        return self.model_dump(exclude={self.AMOUNTS_FIELD, "range", "probability"})


class Tempo(ScalarAugmentation):
    """Time stretching, which changes the speaking rate and preserves the pitch."""

    AMOUNTS_FIELD = "rates"
    DEFAULT_AMOUNTS = (0.85, 0.9, 1.1, 1.15)
    IDENTITY_AMOUNT = 1
    rates: OneOrMore[_Rate] | None = define_setting(None, _AMOUNTS_DESCRIPTION)
    range: tuple[_Rate, ...] | None = define_setting(None, _RANGE_DESCRIPTION)


class Pitch(ScalarAugmentation):
    """Pitch shifting, which preserves the duration. The formants shift with the pitch."""

    AMOUNTS_FIELD = "semitones"
    DEFAULT_AMOUNTS = (-2, -1, 1, 2)
    IDENTITY_AMOUNT = 0
    semitones: OneOrMore[_Semitones] | None = define_setting(None, _AMOUNTS_DESCRIPTION)
    range: tuple[_Semitones, ...] | None = define_setting(None, _RANGE_DESCRIPTION)


class Speed(ScalarAugmentation):
    """Speed perturbation by resampling, which changes both the speaking rate and the pitch."""

    AMOUNTS_FIELD = "factors"
    DEFAULT_AMOUNTS = (0.9, 1.1)
    IDENTITY_AMOUNT = 1
    factors: OneOrMore[_Rate] | None = define_setting(None, _AMOUNTS_DESCRIPTION)
    range: tuple[_Rate, ...] | None = define_setting(None, _RANGE_DESCRIPTION)


class Formant(ScalarAugmentation):
    """Formant shifting by warped linear prediction, which preserves the pitch and the level."""

    AMOUNTS_FIELD = "alphas"
    DEFAULT_AMOUNTS = (-0.1, -0.05)
    IDENTITY_AMOUNT = 0
    alphas: OneOrMore[_Alpha] | None = define_setting(None, _AMOUNTS_DESCRIPTION)
    range: tuple[_Alpha, ...] | None = define_setting(None, _RANGE_DESCRIPTION)


class Vtlp(ScalarAugmentation):
    """Vocal tract length perturbation, which warps the frequency axis before the mel filter bank."""

    AMOUNTS_FIELD = "factors"
    DEFAULT_AMOUNTS = (0.96, 1.04)
    IDENTITY_AMOUNT = 1
    factors: OneOrMore[_WarpFactor] | None = define_setting(None, _AMOUNTS_DESCRIPTION)
    range: tuple[_WarpFactor, ...] | None = define_setting(None, _RANGE_DESCRIPTION)


class Noise(ScalarAugmentation):
    """Additive noise, at a signal-to-noise ratio that is measured over the entire recording."""

    AMOUNTS_FIELD = "snr_db"
    DEFAULT_AMOUNTS = (10, 20)
    snr_db: OneOrMore[_SnrDecibels] | None = define_setting(None, _AMOUNTS_DESCRIPTION)
    range: tuple[_SnrDecibels, ...] | None = define_setting(None, _RANGE_DESCRIPTION)
    color: Literal["white", "pink", "brown"] = define_setting("white", "`white`, `pink` or `brown`")


class Gain(ScalarAugmentation):
    """A change of level, without clipping."""

    AMOUNTS_FIELD = "db"
    DEFAULT_AMOUNTS = (-6, 6)
    IDENTITY_AMOUNT = 0
    db: OneOrMore[_Decibels] | None = define_setting(None, _AMOUNTS_DESCRIPTION)
    range: tuple[_Decibels, ...] | None = define_setting(None, _RANGE_DESCRIPTION)


class Reverb(ScalarAugmentation):
    """Convolution with a synthetic impulse response that decays by 60 dB in `rt60` seconds."""

    AMOUNTS_FIELD = "rt60"
    DEFAULT_AMOUNTS = (0.3, 0.6)
    rt60: OneOrMore[_DecaySeconds] | None = define_setting(None, _AMOUNTS_DESCRIPTION)
    range: tuple[_DecaySeconds, ...] | None = define_setting(None, _RANGE_DESCRIPTION)
    direct_db: _Decibels = define_setting(3.0, "The direct-to-reverberant ratio, in dB")


class StochasticAugmentation(Augmentation):
    """An augmentation that samples its own parameters. It is sampled on each use, unless `copies` is set."""

    copies: int | None = define_setting(
        None, "The number of fixed copies of each recording, in place of sampling on each use", ge=1, le=100
    )

    @property
    def fixed_amounts(self) -> tuple[float, ...] | None:
        return tuple(range(1, self.copies + 1)) if self.copies else None

    @property
    def options(self) -> dict[str, Any]:
        return self.model_dump(exclude={"copies", "probability"})


class SpecAugment(StochasticAugmentation):
    """Time and frequency masks on the log-mel spectrogram."""

    time_masks: int = define_setting(2, "The number of time masks", ge=0, le=100)
    time_fraction: float = define_setting(0.1, "The longest time mask, as a fraction of the recording", ge=0, le=1)
    frequency_masks: int = define_setting(2, "The number of frequency masks", ge=0, le=100)
    frequency_bins: int = define_setting(15, "The widest frequency mask, in mel bins", ge=0, le=80)


class ExternalTransform(StochasticAugmentation):
    """A transform from audiomentations, with the `arguments` of its constructor."""

    arguments: dict[str, Any] = Field({})

    @property
    def options(self) -> dict[str, Any]:
        return self.arguments


BUILT_IN_AUGMENTATIONS: dict[str, type[Augmentation]] = {
    "tempo": Tempo,
    "pitch": Pitch,
    "speed": Speed,
    "formant": Formant,
    "vtlp": Vtlp,
    "noise": Noise,
    "gain": Gain,
    "reverb": Reverb,
    "specaugment": SpecAugment,
}
"""The settings classes by their key in a sweep file."""


class AugmentationStep(ConfigSection):
    """One item of an `augment` list. It is parsed from, and serialised as, `{name: settings}`.

    Attributes:
        name: A key of `BUILT_IN_AUGMENTATIONS`, or the class name of an audiomentations transform.
        settings: The validated settings.
    """

    name: str
    settings: Augmentation

    @model_validator(mode="wrap")
    @classmethod
    def _parse_step(cls, data: Any, _handler: Any) -> Any:
        if isinstance(data, cls):
            return data
        if isinstance(data, str):
            data = {data: {}}
        if not isinstance(data, dict) or len(data) != 1:
            raise ValueError("each item names one augmentation, as in [{tempo: {rates: [0.9]}}, {specaugment: {}}]")
        [name] = data
        # Validating the enclosing dict puts `name` into the key path of any error.
        adapter = TypeAdapter(dict[str, Annotated[Any, PlainValidator(partial(_parse_settings, name))]])
        return cls.model_construct(name=name, settings=adapter.validate_python(data)[name])

    @model_serializer
    def _serialize_step(self) -> dict[str, Any]:
        settings = self.settings.model_dump(mode="json", exclude_none=True)
        if self.settings.fixed_amounts is not None:
            del settings["probability"]
        arguments = settings.pop("arguments", {})
        return {self.name: arguments | settings}

    @property
    def paths(self) -> dict[str, external.AudioPaths]:
        """The arguments that name audio files or directories."""
        return {key: value for key, value in self.settings.options.items() if key in external.PATH_ARGUMENTS}

    def relocate_paths(self, get_new_path: Callable[[external.AudioPaths], str]) -> Self:
        """Return this step with each value of `paths` replaced by the result of `get_new_path`."""
        new_paths = {key: get_new_path(paths) for key, paths in self.paths.items()}
        if not new_paths:
            return self
        settings = self.settings.model_copy(update={"arguments": self.settings.options | new_paths})
        return self.model_copy(update={"settings": settings})


def _parse_settings(name: str, data: Any) -> Augmentation:
    if data is None:
        data = {}
    if name in BUILT_IN_AUGMENTATIONS:
        return BUILT_IN_AUGMENTATIONS[name].model_validate(data)
    # Only a capitalised name can be a transform, and listing the transforms imports audiomentations.
    transform_names = external.list_transform_names() if name[:1].isupper() else ()
    if name not in transform_names:
        suggestion = suggest_choice(name, [*BUILT_IN_AUGMENTATIONS, *transform_names])
        raise ValueError(f"there is no such augmentation. {suggestion}")
    return _parse_external_transform(name, data)


def _parse_external_transform(name: str, data: Any) -> ExternalTransform:
    if not isinstance(data, dict):
        raise ValueError(f"give its arguments as keys and values, not as {data!r}")
    arguments = dict(data)
    if "p" in arguments:  # audiomentations' name for the probability
        if "probability" in arguments:
            raise ValueError("'p' and 'probability' are the same setting. Keep one")
        arguments["probability"] = arguments.pop("p")
    settings = {}
    for key in StochasticAugmentation.model_fields:
        if key in arguments:
            settings[key] = arguments.pop(key)
    settings["arguments"] = external.validate_arguments(name, arguments)
    return ExternalTransform.model_validate(settings)
