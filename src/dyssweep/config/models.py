"""The pydantic models of a sweep file, with its defaults and limits.

Field names are sweep-file keys. The fields of `Recipe` and `ScoringSettings` are also hashed into trial keys. The
descriptions are published in the JSON Schema and the sweep-file reference.
"""

import math
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    ConfigDict,
    Field,
    JsonValue,
    SkipValidation,
    ValidationInfo,
    field_validator,
    model_validator,
)

from dyssweep.augment.config import AugmentationStep
from dyssweep.augment.external import AudioPaths
from dyssweep.common.validation import ConfigSection, DistinctItems, Shorthand, define_setting
from dyssweep.corpus.config import CorpusSettings, SplitSettings
from dyssweep.engine.decode_options import MAX_BEAMS, VocabularyMode

ZERO_SHOT = "zero-shot"
"""The name of the arm that scores the base model with no adapter."""

PLACEBO = "placebo"
"""The name of the arm that retrains the baseline with different random draws."""

FULL_TUNING_LEARNING_RATE = 5e-5
"""The default of `train.learning_rate` if `adapter.method` is `full`."""

SEARCH_DEVELOPMENT_FRACTION = 0.2
"""The fraction of prompts that a search scores candidates on, unless `split.development` is set."""

MAX_VARIANTS = 1000
MAX_PACK_SIZE = 64
MAX_CANDIDATES = 1000
MAX_NAME_LENGTH = 100

RawSection = dict[str, SkipValidation[JsonValue]]
"""A mapping in a sweep file before validation. Scalars are strings, and any value may be a grid or a range."""

_TARGET_GROUPS = {"attention": ("q_proj", "k_proj", "v_proj", "out_proj"), "mlp": ("fc1", "fc2")}


def _expand_target_groups(names: tuple[str, ...]) -> tuple[str, ...]:
    targets: set[str] = set()
    for name in names:
        targets.update(_TARGET_GROUPS.get(name, (name,)))
    return tuple(sorted(targets))


_FULL_TUNING_VALUES = {
    "part": "encoder",
    "rank": 16,
    "alpha": 32.0,
    "dropout": 0.0,
    "strength": 1.0,
    "targets": _expand_target_groups(tuple(_TARGET_GROUPS)),
}
"""Full tuning ignores these settings. They are fixed, so that recipes that differ only in them share a trial key."""


class AdapterSettings(ConfigSection):
    """Which weights of the model are trained, and by which method."""

    model_config = ConfigDict(validate_default=True)

    method: Literal["lora", "rslora", "dora", "full"] = define_setting(
        "lora", "The [adaptation method](training.md#adapters): `lora`, `rslora`, `dora`, or `full` to tune the encoder"
    )
    part: Literal["both", "encoder", "decoder"] = define_setting(
        "both", "The part of the model to adapt: `encoder`, `decoder` or `both`"
    )
    rank: int = define_setting(16, "The LoRA rank", ge=1, le=1024)
    alpha: float = define_setting(
        32.0, "The LoRA update is scaled by `alpha / rank`, or for `rslora` by `alpha / sqrt(rank)`", gt=0
    )
    dropout: float = define_setting(0.0, "The dropout probability on the adapter's input", ge=0, lt=1)
    strength: float = define_setting(
        1.0, "The factor by which the update is [scaled after training](training.md#adapter-strength)", gt=0, le=1
    )
    targets: Annotated[
        DistinctItems[Literal["q_proj", "k_proj", "v_proj", "out_proj", "fc1", "fc2", "attention", "mlp"]],
        AfterValidator(_expand_target_groups),
    ] = define_setting(
        ("q_proj", "v_proj"),
        "The linear layers to adapt: any of `q_proj`, `k_proj`, `v_proj`, `out_proj`, `fc1` and `fc2`. "
        "`attention` means the first four, and `mlp` the last two",
    )

    def resolve_window(self, requested: str) -> str:
        """Return the window that Whisper trains on if `train.window` is `requested`.

        Full tuning always uses the full window. It moves the encoder states of the padding far from the compact
        window's approximation of them, so that the training loss would fall while the transcripts degrade.
        """
        return "full" if self.method == "full" else requested

    @field_validator(*_FULL_TUNING_VALUES)
    @classmethod
    def _normalize_for_full_tuning(cls, value: Any, info: ValidationInfo) -> Any:
        if info.data.get("method") != "full":
            return value
        if value == "decoder":
            raise ValueError("method: full tunes the whole encoder. Set part to encoder, or method to lora")
        return _FULL_TUNING_VALUES[str(info.field_name)]


class TrainSettings(ConfigSection):
    """The optimiser, its schedule and the numerical precision."""

    steps: int = define_setting(
        200,
        "The number of optimiser steps, regardless of the size of the training set. `0` scores the model untrained",
        ge=0,
        le=1_000_000,
    )
    batch_size: int = define_setting(8, "The number of recordings in each step", ge=1, le=1024)
    learning_rate: float = define_setting(
        1e-3,
        "AdamW's peak learning rate. The default is [5e-5 for `full`](training.md#adapters). "
        "Gradients are clipped to norm 1",
        gt=0,
    )
    warmup_fraction: float = define_setting(
        0.1, "The fraction of steps over which the learning rate warms up. It then decays linearly", ge=0, le=1
    )
    weight_decay: float = define_setting(0.0, "AdamW's weight decay", ge=0)
    precision: Literal["auto", "fp32", "bf16", "fp16"] = define_setting(
        "auto",
        "`fp32`, `bf16` or `fp16` (GPU only). "
        "`auto` is bf16 if the hardware supports it natively, and otherwise fp16 on a GPU and fp32 on a CPU",
    )
    window: Literal["compact", "full"] = define_setting(
        "compact",
        "Whisper's training window: `full`, or its [`compact` approximation](training.md#compact-window). "
        "Full tuning and CTC models ignore it",
    )
    reroll: int = define_setting(
        0,
        "Another value reseeds the adapter's initialisation, the batch order and the augmentations, "
        "and keeps the split",
        ge=0,
        lt=2**32,
    )


class DecodeSettings(ConfigSection):
    """How recordings are transcribed. Arms that differ only in these settings share their adapters."""

    beams: int = define_setting(1, "The width of the beam search. `1` is greedy decoding", ge=1, le=MAX_BEAMS)
    vocabulary: Path | None = define_setting(
        None, "A text file with one [word or phrase](training.md#decoding) on each line"
    )
    vocabulary_mode: VocabularyMode = define_setting(
        "bias",
        "`bias` prefers the vocabulary's entries, `words` allows only sequences of them, and `phrases` exactly one",
    )

    @property
    def effective(self) -> "DecodeSettings":
        """These settings, with the default `vocabulary_mode` if there is no vocabulary for it to apply to."""
        return self if self.vocabulary else DecodeSettings(beams=self.beams)


class ExtraAudio(ConfigSection):
    """Training audio from outside the corpus, such as the output of voice conversion or text-to-speech."""

    path: Path = Field(description="A corpus of [additional training audio](training.md#extra-audio)")
    speakers: DistinctItems[str] | None = define_setting(
        None, "The speakers of the extra audio whose recordings are added for every target speaker"
    )
    share: float | None = define_setting(
        None,
        "The fraction of each batch that is extra audio",
        default_description="proportional to its size, up to 0.5",
        ge=0,
        le=1,
    )


class WarmStart(ConfigSection):
    """A first training stage on other speakers, whose adapter initialises the target speaker's."""

    speakers: DistinctItems[str] | None = define_setting(
        None, "The speakers that the warm start trains on", default_description="all other speakers"
    )
    train: TrainSettings = define_setting(
        TrainSettings(), "Any keys of `train`, for the warm start", default_description="the top-level `train`"
    )

    @field_validator("train")
    @classmethod
    def _validate_steps(cls, train: TrainSettings) -> TrainSettings:
        if not train.steps:
            raise ValueError("a warm start needs at least 1 step. Set its steps, or remove warm_start")
        return train


class Recipe(ConfigSection):
    """The settings that determine how an adapter is trained and decoded."""

    model: str = define_setting(
        "openai/whisper-small",
        "A [Whisper or CTC model](training.md#models) on the Hugging Face hub, or a directory with the model "
        "and its processor",
    )
    adapter: AdapterSettings = AdapterSettings()
    train: TrainSettings = TrainSettings()
    decode: DecodeSettings = DecodeSettings()
    augment: tuple[AugmentationStep, ...] = define_setting(
        (), "A list of [augmentations](training.md#augmentation)", default_description="none"
    )
    extra_audio: ExtraAudio | None = None
    warm_start: Annotated[WarmStart | None, Shorthand(bool)] = define_setting(
        None,
        "`true`, or a mapping of its keys, to [initialise from an adapter](training.md#warm-starts) trained on other "
        "speakers",
        default_description="`false`",
    )

    @property
    def needs_gpu(self) -> bool:
        """Whether the recipe or its warm start trains in fp16, which is not supported on a CPU."""
        if self.warm_start and self.warm_start.train.precision == "fp16":
            return True
        return self.train.precision == "fp16"

    @property
    def augmentation_paths(self) -> list[AudioPaths]:
        """The paths of the noise and impulse response files that the augmentations read."""
        return [paths for step in self.augment for paths in step.paths.values()]

    @model_validator(mode="after")
    def _validate_untrained(self) -> Self:
        if self.warm_start and not self.train.steps:
            raise ValueError("train.steps: 0 scores the base model, so the warm start would not be used. Remove one")
        return self

    @field_validator("augment")
    @classmethod
    def _validate_variant_count(cls, steps: tuple[AugmentationStep, ...]) -> tuple[AugmentationStep, ...]:
        variant_count = math.prod(1 + len(step.settings.fixed_amounts or ()) for step in steps)
        if variant_count > MAX_VARIANTS:
            raise ValueError(f"this makes {variant_count} variants of each recording, and the limit is {MAX_VARIANTS}")
        return steps


class SearchSettings(ConfigSection):
    """The budget and scope of a hyperparameter search."""

    candidates: int = define_setting(
        20,
        "The number of candidates that each [study](search.md) evaluates. An arm can override any key of `search`",
        ge=1,
        le=MAX_CANDIDATES,
    )
    scope: Literal["speaker", "shared"] = define_setting(
        "speaker", "`speaker` runs one study for each speaker, and `shared` one study for all"
    )
    stop_early: bool = define_setting(True, "Whether to prune candidates by the median stopping rule")
    at_once: int | None = define_setting(
        None,
        "A study proposes a candidate only while fewer than this many are [running](search.md#concurrency)",
        default_description="the first 8 together, then 4 or a third of those proposed",
        ge=1,
    )
    seed: int = define_setting(0, "The seed of the sampler that proposes candidates", ge=0, lt=2**32)


class ArmSplit(ConfigSection):
    """The part of `split` that an arm may override."""

    enrolment: Annotated[Annotated[int, Field(ge=1)] | None, Shorthand(Literal["all"])] = define_setting(
        None, "The maximum number of a speaker's recordings that this arm trains on, or `all`"
    )

    @model_validator(mode="before")
    @classmethod
    def _validate_keys(cls, section: Any) -> Any:
        top_level_keys = SplitSettings.model_fields.keys() - {"enrolment"}
        if isinstance(section, dict) and section.keys() & top_level_keys:
            raise ValueError(
                "all arms share one test set, so an arm can set only 'enrolment'. Move the other keys to the top level"
            )
        return {} if section == {"enrolment": "all"} else section


class ArmSettings(Recipe):
    """The settings that an arm may override."""

    search: SearchSettings = SearchSettings()
    split: ArmSplit = ArmSplit()

    @property
    def recipe(self) -> Recipe:
        """These settings without `search` and `split`."""
        return Recipe.model_construct(**{name: getattr(self, name) for name in Recipe.model_fields})


class ScoringSettings(ConfigSection):
    """The scoring settings and the limit on decoding, which all arms share."""

    normalizer: Literal["words", "whisper"] = define_setting(
        "words", "The text normalisation before [scoring](scoring.md#normalisation): `words` or `whisper`"
    )
    tokens_per_second: float = define_setting(
        8.0,
        "Decoding stops after 12 tokens plus this many for each second of audio. "
        "It is doubled as needed for a recording whose reference would not fit",
        gt=0,
        le=1000,
    )


class ResourceSettings(ConfigSection):
    """The hardware that each worker reserves, and the limits on parallelism."""

    cpus: int = define_setting(1, "The number of threads for each trial", ge=1)
    gpus: float | None = define_setting(
        None,
        "The fraction of one GPU that each trial reserves, from 0 to 1. GPU memory is not partitioned",
        default_description="`1` if there is a GPU",
        ge=0,
        le=1,
    )
    max_concurrent: int | None = define_setting(
        None,
        "The maximum number of workers that run trials concurrently",
        default_description="as many as the cores, GPUs and free memory allow",
        ge=1,
    )
    pack: int | Literal["auto"] = define_setting(
        "auto",
        f"The maximum number of trials that a worker [trains together](running.md#packs), up to {MAX_PACK_SIZE}. "
        "`auto` is 1 on a CPU, and on a GPU as many as fit its free memory, up to 16",
    )

    @field_validator(
        "pack", mode="plain", json_schema_input_type=Annotated[int, Field(ge=1, le=MAX_PACK_SIZE)] | Literal["auto"]
    )
    @classmethod
    def _parse_pack_size(cls, value: Any) -> int | str:
        if value == "auto":
            return value
        valid_sizes = [str(size) for size in range(1, MAX_PACK_SIZE + 1)]
        if str(value) not in valid_sizes:
            raise ValueError(f"give auto, or an integer from 1 to {MAX_PACK_SIZE}")
        return int(value)


class TrackingSettings(ConfigSection):
    """The MLflow server and experiment that runs are logged to."""

    uri: str | None = define_setting(
        None, "The `http(s)` address of an MLflow server", default_description="a database in the sweep directory"
    )
    experiment: str | None = define_setting(
        None, "The name of the MLflow experiment", default_description="`name`", max_length=250
    )

    @field_validator("uri")
    @classmethod
    def _validate_uri(cls, uri: str | None) -> str | None:
        if uri and not uri.startswith(("http://", "https://")):
            raise ValueError("give a server's address, as in http://localhost:5000, or omit the key")
        if uri and "@" in uri:
            raise ValueError("the address is stored, so put the credentials in MLFLOW_TRACKING_USERNAME and _PASSWORD")
        return uri


class SweepSettings(Recipe):
    """A sweep file. Its top-level recipe keys are the defaults of every arm."""

    name: str = define_setting(
        ...,
        "The name of the sweep directory, `runs/NAME`, and of the MLflow experiment",
        default_description="the file's name",
    )
    cluster: Path | None = define_setting(
        None, "The file of [the Ray cluster](cluster.md) to run on. `--local` and `--address` override it"
    )
    corpus: CorpusSettings
    speakers: DistinctItems[str] | None = define_setting(
        None, "The speakers to train adapters for", default_description="all"
    )
    skip_speakers: DistinctItems[str] | None = define_setting(None, "The speakers to exclude")
    seeds: DistinctItems[Annotated[int, Field(ge=0, lt=2**32)]] = define_setting(
        (0, 1, 2), "The random seeds. Each trains every arm once for each fold that it tests"
    )
    split: SplitSettings = SplitSettings()
    search: SearchSettings = SearchSettings()
    language: str = define_setting("en", "The spoken language, as Whisper's language code")
    scoring: ScoringSettings = ScoringSettings()
    resources: ResourceSettings = ResourceSettings()
    tracking: TrackingSettings = TrackingSettings()
    baseline: str = define_setting("baseline", "The arm that the others are compared with. It may be `zero-shot`")
    arms: dict[str, RawSection | None] = define_setting(
        {"baseline": None},
        "Each arm's overrides of the top-level recipe, by name",
        default_description="one, `baseline`",
        min_length=1,
    )

    @field_validator("seeds", mode="before")
    @classmethod
    def _reject_seed_count(cls, value: Any) -> Any:
        """Reject `seeds: 3`, which reads as a count but would be a single seed."""
        if str(value).isdecimal() and str(value) not in ("0", "1"):
            raise ValueError(f"list the seeds themselves, as in [0, 1, 2] for three, or [{value}] for that one")
        return value

    @field_validator("name")
    @classmethod
    def _validate_directory_name(cls, name: str) -> str:
        if name.startswith(".") or len(name) > MAX_NAME_LENGTH or "/" in name or not name.isprintable():
            raise ValueError(
                f"it names the sweep directory, so use up to {MAX_NAME_LENGTH} characters, with no '/' or leading '.'"
            )
        return name
