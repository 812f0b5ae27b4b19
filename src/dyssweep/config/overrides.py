"""Expanding the grids in an arm's overrides, and merging the overrides into the sweep's top-level settings."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import product

from pydantic import JsonValue, TypeAdapter, ValidationError

from dyssweep.common.validation import KeyPath, format_key_path, validate_config
from dyssweep.config.models import FULL_TUNING_LEARNING_RATE, ArmSettings, RawSection
from dyssweep.config.parameters import format_value
from dyssweep.errors import ConfigError


@dataclass(frozen=True)
class GridPoint:
    """One arm that a grid expands to: its `name`, such as `larger[rank=32]`, and its `overrides` with no grids."""

    name: str
    overrides: RawSection


def expand_grids(arm_name: str, overrides: RawSection) -> Iterator[GridPoint]:
    """Yield one arm for each point in the Cartesian product of the `{grid: [...]}` values in `overrides`.

    Overrides with no grid yield one arm, named `arm_name`.

    Raises:
        ConfigError: If a grid is malformed.
    """
    arm_path = ("arms", arm_name)
    grids = dict(find_grids(overrides, arm_path))
    labels = _create_grid_labels(list(grids), arm_path)
    for values in product(*grids.values()):
        assignments = " ".join(f"{label}={format_value(value)}" for label, value in zip(labels, values, strict=True))
        name = f"{arm_name}[{assignments}]" if assignments else arm_name
        point_overrides = replace_values(overrides, arm_path, dict(zip(grids, values, strict=True)))
        if not isinstance(point_overrides, dict):
            raise ConfigError(
                f"arms.{arm_name}: each value of this grid is an entire arm, so it should be keys and values, "
                f"not {point_overrides!r}."
            )
        yield GridPoint(name, point_overrides)


def count_grid_points(arm_name: str, overrides: RawSection) -> int:
    """Return the number of arms that `expand_grids` would yield."""
    return math.prod(len(values) for _, values in find_grids(overrides, ("arms", arm_name)))


def _create_grid_labels(grid_paths: list[KeyPath], arm_path: KeyPath) -> list[str]:
    """Label each grid with its last key. If that is ambiguous or a list index, use its path within the arm."""
    last_keys = [str(path[-1]) for path in grid_paths]
    labels = []
    for path, last_key in zip(grid_paths, last_keys, strict=True):
        if last_keys.count(last_key) == 1 and not last_key.isdigit():
            labels.append(last_key)
        else:
            labels.append(format_key_path(path[len(arm_path) :]))
    return labels


def find_grids(node: JsonValue, path: KeyPath = ()) -> Iterator[tuple[KeyPath, list[JsonValue]]]:
    """Yield the path and the values of each `{grid: [...]}` in `node`, which is at `path` in the sweep file."""
    if isinstance(node, dict) and "grid" in node:
        values = node["grid"]
        if len(node) > 1 or not isinstance(values, list) or not values:
            raise ConfigError(
                f"{format_key_path(path)}: a grid is a list of values and nothing else, as in {{grid: [8, 16]}}."
            )
        yield path, values
    else:
        for key, child in iter_children(node):
            yield from find_grids(child, (*path, key))


def iter_children(node: JsonValue) -> Iterable[tuple[str | int, JsonValue]]:
    """Return the items of a mapping, or the indices and items of a list. A scalar has no children."""
    if isinstance(node, dict):
        return node.items()
    if isinstance(node, list):
        return enumerate(node)
    return ()


def replace_values(node: JsonValue, path: KeyPath, replacements: Mapping[KeyPath, JsonValue]) -> JsonValue:
    """Return a copy of `node`, which is at `path`, with the value at each path in `replacements` replaced."""
    if path in replacements:
        return replacements[path]
    if isinstance(node, dict):
        return {key: replace_values(child, (*path, key), replacements) for key, child in node.items()}
    if isinstance(node, list):
        return [replace_values(child, (*path, index), replacements) for index, child in enumerate(node)]
    return node


def merge_sections(base: RawSection, overrides: RawSection, path: KeyPath) -> RawSection:
    """Return `base` updated with `overrides`. Mappings are merged recursively, and lists and scalars are replaced.

    Raises:
        ConfigError: If an override is null. The message starts with `path`, the location of `overrides`.
    """
    merged = dict(base)
    for key, value in overrides.items():
        if value is None:
            raise ConfigError(
                f"{format_key_path((*path, key))}: this is empty. "
                "Omit the key to keep the sweep's value, or write [] for none."
            )
        base_value = base.get(key)
        if isinstance(base_value, dict) and isinstance(value, dict):
            merged[key] = merge_sections(base_value, value, (*path, key))
        else:
            merged[key] = value
    return merged


def apply_overrides(defaults: RawSection, overrides: RawSection, arm_path: KeyPath) -> ArmSettings:
    """Merge an arm's overrides into the top-level settings, and validate the result.

    Args:
        defaults: The top-level settings that every arm inherits, as the sweep file spells them.
        overrides: The arm's settings, with no grids or ranges.
        arm_path: The arm's location in the sweep file, for error messages.

    Raises:
        ConfigError: If the merged settings are invalid.
    """
    if _is_full_tuning(merge_sections(defaults, overrides, arm_path)):
        defaults = _set_full_tuning_learning_rate(defaults)
    defaults = expand_warm_start(defaults, {"train": defaults.get("train")}, ())
    settings = merge_sections(defaults, overrides, arm_path)
    return validate_config(ArmSettings, expand_warm_start(settings, defaults, arm_path), arm_path)


def expand_warm_start(settings: RawSection, defaults: RawSection, path: KeyPath) -> RawSection:
    """Return `settings` with `warm_start` as a mapping that includes `train`, or as None if it is disabled.

    A warm start inherits the top-level `train`, not its arm's, so that arms that differ only in `train` share it.

    Args:
        settings: The top level of the sweep file, or an arm's merged settings.
        defaults: Supplies the inherited `train`, and the mapping that `warm_start: true` stands for.
        path: The location of `settings` in the sweep file, for error messages.
    """
    warm_start_path = (*path, "warm_start")
    warm_start = settings.get("warm_start")
    if isinstance(warm_start, str | int):
        try:
            is_enabled = TypeAdapter(bool).validate_python(warm_start)
        except ValidationError:
            raise ConfigError(
                f"{format_key_path(warm_start_path)}: write true, false, or its keys, as in {{train: {{steps: 400}}}}."
            ) from None
        warm_start = (defaults.get("warm_start") or {}) if is_enabled else None
    if isinstance(warm_start, dict):
        warm_start = merge_sections({"train": defaults.get("train") or {}}, warm_start, warm_start_path)
    return settings | {"warm_start": warm_start}


def _is_full_tuning(settings: RawSection) -> bool:
    adapter = settings.get("adapter")
    return isinstance(adapter, dict) and adapter.get("method") == "full"


def _set_full_tuning_learning_rate(defaults: RawSection) -> RawSection:
    """Return the top-level settings as an arm with full tuning inherits them.

    The top-level learning rate is kept only if the top level also selects full tuning. A rate chosen for a low-rank
    adapter would destroy the encoder, and the result would be mistaken for the best that full tuning can do.
    """
    train: RawSection = {"learning_rate": FULL_TUNING_LEARNING_RATE}
    if _is_full_tuning(defaults):
        explicit_train = defaults.get("train")
        if isinstance(explicit_train, dict):
            train |= explicit_train
        return defaults | {"train": train}
    overrides: RawSection = {"train": train}
    if isinstance(defaults.get("warm_start"), dict):
        overrides["warm_start"] = {"train": train}
    return merge_sections(defaults, overrides, ())
