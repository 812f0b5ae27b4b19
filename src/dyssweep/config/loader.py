"""Loading a sweep file: applying overrides, resolving paths, validating the settings and expanding the arms."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from pydantic import JsonValue

from dyssweep.augment.config import AugmentationStep
from dyssweep.augment.external import PATH_ARGUMENTS
from dyssweep.common.formatting import suggest_choice
from dyssweep.common.validation import KeyPath, format_key_path, validate_config
from dyssweep.config.limits import validate_arm_count, validate_min_trial_count
from dyssweep.config.models import (
    PLACEBO,
    ZERO_SHOT,
    RawSection,
    Recipe,
    SearchSettings,
    SweepSettings,
    WarmStart,
)
from dyssweep.config.overrides import apply_overrides, count_grid_points, expand_grids, expand_warm_start, find_grids
from dyssweep.config.search_space import SearchSpace, find_ranges
from dyssweep.config.yaml_io import apply_assignment, format_flow_yaml, load_yaml, parse_yaml
from dyssweep.errors import ConfigError, DyssweepError

_OPTION_LIST_KEYS = ("grid", "choice")
"""The keys whose list items are alternative values of the enclosing setting."""

_IN_MEMORY_PATH = Path("sweep")
"""Stands for a sweep that has no file. It gives the default name, and the working directory as the base of paths."""

_Stage = TypeVar("_Stage", Recipe, WarmStart)


@dataclass(frozen=True)
class Arm:
    """One arm of a sweep, after its grids are expanded.

    Attributes:
        name: The name in the results, including any grid values.
        recipes: Its one recipe, or samples from its search space. Samples differ only in searchable settings.
        enrolment: The maximum number of a speaker's recordings to train on, or None for all.
        search: Its search settings.
        space: Its search space, or None if it has no ranges.
    """

    name: str
    recipes: list[Recipe]
    enrolment: int | None
    search: SearchSettings
    space: SearchSpace | None = None

    @property
    def recipe(self) -> Recipe:
        """The first of `recipes` that has a warm start, or the first if none has."""
        return next((recipe for recipe in self.recipes if recipe.warm_start), self.recipes[0])

    @property
    def candidate_count(self) -> int:
        """The number of candidates in each of its studies, which is at most the size of its search space."""
        return int(min(self.search.candidates, self.space.size)) if self.space else 0


@dataclass(frozen=True)
class SweepConfig:
    """The sweep file at `path`, as validated `settings` and expanded `arms`. Zero-shot arms are not included."""

    path: Path
    settings: SweepSettings
    arms: list[Arm]

    @property
    def recipe_count(self) -> int:
        """The number of trials for each speaker, seed and tested fold."""
        return sum(1 + arm.candidate_count for arm in self.arms)


def load_sweep(source: Path | Mapping[str, Any], overrides: Iterable[str] = ()) -> SweepConfig:
    """Load and validate a sweep file.

    Args:
        source: The sweep file, whose relative paths are resolved against its directory, or its keys as Python data.
        overrides: Assignments such as `train.steps=100`. Relative paths in them are resolved against the working
            directory.

    Raises:
        ConfigError: If the file or an override is invalid.
        InputFileError: If the file cannot be read.
    """
    if isinstance(source, Path):
        path, document = source, load_yaml(source)
    else:
        path = _IN_MEMORY_PATH
        document = parse_yaml(format_flow_yaml(source), str(path))
    if not isinstance(document, dict):
        raise ConfigError(f"{path} is not a sweep file. It needs keys, at least 'corpus: {{path: manifest.csv}}'.")
    document = _resolve_section_paths(document, (), path.absolute().parent)
    for assignment in overrides:
        apply_assignment(document, assignment)
    document = _resolve_section_paths({"name": path.stem, **document}, (), Path.cwd())
    try:
        return _parse_sweep(path, document)
    except DyssweepError as error:
        # Each line of the message describes one invalid key.
        raise ConfigError("\n".join(f"{path}: {line}" for line in str(error).splitlines())) from None


def load_augmentation_steps(steps: Any) -> tuple[AugmentationStep, ...]:
    """Validate augmentation steps that are given outside a sweep file.

    Args:
        steps: One step or a list of steps, as YAML text or as plain data. Relative paths are resolved against the
            working directory.

    Raises:
        ConfigError: If a step is invalid, or has a grid or a range.
    """
    if isinstance(steps, str):
        steps = parse_yaml(steps, "augment")
    if not isinstance(steps, list):
        steps = [steps]
    steps = _resolve_paths(steps, (), Path.cwd())
    for key_path, _ in find_grids(steps, ("augment",)):
        raise ConfigError(f"{format_key_path(key_path)}: a grid makes a sweep's arms. Give one of its values here.")
    for key_path, _ in find_ranges(steps, ("augment",)):
        raise ConfigError(f"{format_key_path(key_path)}: a range makes a search. Give one of its values here.")
    return validate_config(Recipe, {"augment": steps}, ()).augment


def _parse_sweep(path: Path, document: RawSection) -> SweepConfig:
    top_level = {key: value for key, value in document.items() if key != "arms"}
    for key_path, _ in find_grids(top_level):
        raise ConfigError(f"{format_key_path(key_path)}: a grid makes arms, so it belongs inside one of the 'arms'.")
    for key_path, _ in find_ranges(top_level):
        raise ConfigError(
            f"{format_key_path(key_path)}: a range makes a search, so it belongs inside one of the 'arms'."
        )
    document = expand_warm_start(document, {"train": document.get("train")}, ())
    settings = validate_config(SweepSettings, document, ())
    arms = _build_arms(settings, top_level)
    return SweepConfig(path, settings, arms)


def _build_arms(settings: SweepSettings, top_level: RawSection) -> list[Arm]:
    point_counts = {name: count_grid_points(name, overrides or {}) for name, overrides in settings.arms.items()}
    validate_arm_count(point_counts)
    recipe_count = sum(point_counts.values())
    validate_min_trial_count(settings, recipe_count)

    defaults = {key: top_level[key] for key in (*Recipe.model_fields, "search") if key in top_level}
    defaults["split"] = {"enrolment": settings.split.enrolment}
    arms: dict[str, Arm] = {}
    for name, overrides in settings.arms.items():
        if name.startswith(ZERO_SHOT):
            raise ConfigError(f"arms.{name}: '{ZERO_SHOT}' is the unadapted model, always scored. Use another name.")
        if name == PLACEBO:
            if overrides:
                raise ConfigError(f"arms.{name}: it is the baseline with other random draws, so write '{name}: {{}}'.")
            continue
        for point in expand_grids(name, overrides or {}):
            if point.name in arms:
                raise ConfigError(f"arms.{name}: two arms would be called {point.name}. Remove the repeated value.")
            arms[point.name] = _build_arm(point.name, SearchSpace(defaults, point.overrides, ("arms", name)))
            recipe_count += arms[point.name].candidate_count
            validate_min_trial_count(settings, recipe_count)

    has_placebo = PLACEBO in settings.arms
    arm_names = [*arms, PLACEBO, ZERO_SHOT] if has_placebo else [*arms, ZERO_SHOT]
    if settings.baseline not in arm_names:
        suggestion = suggest_choice(settings.baseline, arm_names)
        raise ConfigError(f"baseline: there is no arm '{settings.baseline}'. {suggestion}")
    if has_placebo:
        arms[PLACEBO] = _build_placebo_arm(arms.get(settings.baseline))
    return list(arms.values())


def _build_arm(name: str, space: SearchSpace) -> Arm:
    settings = apply_overrides(space.defaults, space.fill_overrides(space.first_values), space.arm_path)
    if space.ranges:
        return Arm(name, space.sample_recipes(), settings.split.enrolment, settings.search, space)
    if "search" in space.overrides:
        raise ConfigError(
            f"{format_key_path(space.arm_path)}.search: the arm has no range to search. Give it one, as in "
            "train: {learning_rate: {loguniform: [0.0001, 0.003]}}."
        )
    return Arm(name, [settings.recipe], settings.split.enrolment, settings.search)


def _build_placebo_arm(baseline: Arm | None) -> Arm:
    """Return `baseline` with different random draws, in its warm start too."""
    if baseline is None or baseline.space:
        raise ConfigError(
            f"arms.{PLACEBO}: it retrains the baseline, so 'baseline' must name a trained arm with no ranges."
        )
    recipe = _increment_reroll(baseline.recipe)
    if recipe.warm_start:
        recipe = recipe.model_copy(update={"warm_start": _increment_reroll(recipe.warm_start)})
    return replace(baseline, name=PLACEBO, recipes=[recipe])


def _increment_reroll(stage: _Stage) -> _Stage:
    train = stage.train.model_copy(update={"reroll": stage.train.reroll + 1})
    return stage.model_copy(update={"train": train})


def _resolve_section_paths(section: RawSection, keys: KeyPath, base_directory: Path) -> RawSection:
    resolved = {}
    for key, child in section.items():
        child_keys = keys if key in _OPTION_LIST_KEYS else (*keys, key)
        resolved[key] = _resolve_paths(child, child_keys, base_directory)
    return resolved


def _resolve_paths(node: JsonValue, keys: KeyPath, base_directory: Path) -> JsonValue:
    """Return a copy of `node` in which the file system paths are absolute.

    Args:
        node: Any part of a sweep file.
        keys: The setting that `node` belongs to, without list indices or `_OPTION_LIST_KEYS`.
        base_directory: The directory that relative paths are resolved against.
    """
    if isinstance(node, dict):
        return _resolve_section_paths(node, keys, base_directory)
    if isinstance(node, list):
        return [_resolve_paths(child, keys, base_directory) for child in node]
    if not isinstance(node, str) or not node:
        return node
    if _is_model_setting(keys):
        # A model is a name on the hub, unless it is an existing directory or can only be a path.
        path = _make_absolute(node, base_directory)
        return path if node.startswith((".", "~")) or os.path.isdir(path) else node  # noqa: PTH112
    if _is_path_setting(keys):
        return _make_absolute(node, base_directory)
    return node


def _is_model_setting(keys: KeyPath) -> bool:
    return keys == ("model",) or (keys[:1] == ("arms",) and keys[2:] == ("model",))


def _is_path_setting(keys: KeyPath) -> bool:
    if keys in (("cluster",), ("corpus", "path")) or keys[-2:] in (("extra_audio", "path"), ("decode", "vocabulary")):
        return True
    return bool(keys) and keys[-1] in PATH_ARGUMENTS


def _make_absolute(path: str, base_directory: Path) -> str:
    """Normalise `path` without following symbolic links. Backslashes are read as Windows separators."""
    expanded = os.path.expanduser(path.replace("\\", "/"))  # noqa: PTH111
    return os.path.normpath(base_directory / expanded)
