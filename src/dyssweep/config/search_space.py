"""Parsing the ranges in an arm's overrides, and building a recipe from one value of each range."""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, get_args

from pydantic import JsonValue

from dyssweep.common.validation import KeyPath, format_key_path
from dyssweep.config.models import RawSection, Recipe
from dyssweep.config.overrides import apply_overrides, iter_children, merge_sections, replace_values
from dyssweep.config.parameters import ParameterRange, ParameterValues, RangeKind, format_range
from dyssweep.errors import ConfigError, DyssweepError

RANGE_KINDS: tuple[RangeKind, ...] = get_args(RangeKind)
SEARCHABLE_SECTIONS = ("adapter", "train", "augment", "warm_start")
MAX_RANGES = 50
MAX_CHOICES = 1000

_UNSUPPORTED_RANGE_KINDS = ("log_uniform", "log-uniform", "randint", "integer", "float", "choices", "categorical")
"""Other libraries' names for distributions, which get a specific error message."""

_PROBE_FRACTION = 0.4142135
"""The point this far through a continuous range is not an integer, so it detects a setting that requires one."""

_MAX_EXACT_FLOAT = 2**53


class SearchSpace:
    """The set of recipes that an arm's ranges span. An arm with no ranges has a space with one point.

    Args:
        defaults: The top-level settings that the arm inherits.
        overrides: The arm's settings, with ranges and with no grids.
        arm_path: The arm's location in the sweep file, for error messages.

    Attributes:
        ranges: The ranges by dotted name, sorted so that their order in the file has no effect.

    Raises:
        ConfigError: If a range is malformed or outside `SEARCHABLE_SECTIONS`, or there are over `MAX_RANGES`.
    """

    def __init__(self, defaults: RawSection, overrides: RawSection, arm_path: KeyPath) -> None:
        self.defaults = defaults
        self.overrides = overrides
        self.arm_path = arm_path
        ranges_by_path = _find_arm_ranges(overrides, arm_path)
        self._paths = {format_key_path(path): path for path in sorted(ranges_by_path, key=format_key_path)}
        self.ranges = {name: ranges_by_path[path] for name, path in self._paths.items()}

    @property
    def size(self) -> float:
        """The number of points, which is infinite if any range is continuous."""
        return math.prod(_count_values(parameter_range) for parameter_range in self.ranges.values())

    @property
    def first_values(self) -> ParameterValues:
        """The point that has each range's lower bound or first option."""
        return {name: parameter_range.values[0] for name, parameter_range in self.ranges.items()}

    def fill_overrides(self, values: Mapping[str, JsonValue]) -> RawSection:
        """Return the arm's overrides with each range replaced by its entry in `values`."""
        replacements = {path: values[name] for name, path in self._paths.items()}
        return {key: replace_values(node, (key,), replacements) for key, node in self.overrides.items()}

    def build_recipe(self, values: Mapping[str, JsonValue]) -> Recipe:
        """Return the recipe at the point `values`, or raise `ConfigError` if it is invalid."""
        return apply_overrides(self.defaults, self.fill_overrides(values), self.arm_path).recipe

    def sample_recipes(self) -> list[Recipe]:
        """Return recipes that together have every option of every choice, and both bounds of every other range.

        Raises:
            ConfigError: If one of those recipes is invalid, or they differ in `warm_start.speakers`.
        """
        first_values = self.first_values
        recipes = []
        for name, parameter_range in self.ranges.items():
            recipes += [self.build_recipe(first_values | {name: value}) for value in parameter_range.values]
            if parameter_range.kind in ("uniform", "loguniform"):
                self._validate_continuous(name)
        # The largest point is used only to estimate a worker's memory, so it may be invalid.
        largest_values = {name: _get_largest_value(parameter_range) for name, parameter_range in self.ranges.items()}
        with suppress(DyssweepError):
            recipes.append(self.build_recipe(largest_values))
        if len({recipe.warm_start.speakers for recipe in recipes if recipe.warm_start}) > 1:
            raise ConfigError(
                f"{format_key_path(self.arm_path)}.warm_start.speakers: this cannot be searched. Use a grid."
            )
        return recipes

    def _validate_continuous(self, name: str) -> None:
        low, high = self.ranges[name].values
        try:
            self.build_recipe(self.first_values | {name: low + _PROBE_FRACTION * (high - low)})
        except DyssweepError:
            raise ConfigError(
                f"{format_key_path((*self.arm_path, name))}: it takes integers, so write {{int: [LOW, HIGH]}} or "
                "{choice: [...]}."
            ) from None

    def describe_recipe(self) -> dict[str, Any]:
        """Return the arm's complete recipe as JSON data, with each range as text."""
        recipe = self.build_recipe(self.first_values).model_dump(mode="json")
        range_texts = {name: format_range(parameter_range) for name, parameter_range in self.ranges.items()}
        overrides = self.fill_overrides(range_texts)
        searched_keys = {path[0] for path in self._paths.values()}
        sections = {key: _parse_numbers(node) for key, node in overrides.items() if key in searched_keys}
        steps = sections.get("augment")
        if isinstance(steps, list):
            # A bare name stands for a step with its default settings. The text of a range is never alphanumeric.
            sections["augment"] = [{step: {}} if isinstance(step, str) and step.isalnum() else step for step in steps]
        return merge_sections(recipe, sections, self.arm_path)


def find_ranges(node: JsonValue, path: KeyPath = ()) -> Iterator[tuple[KeyPath, ParameterRange]]:
    """Yield the path and the parsed value of each range in `node`, which is at `path` in the sweep file.

    Raises:
        ConfigError: If a range is malformed.
    """
    if isinstance(node, dict):
        kind = next((kind for kind in RANGE_KINDS if kind in node), None)
        if kind is not None:
            if len(node) > 1:
                raise ConfigError(
                    f"{format_key_path(path)}: a range is '{kind}' and its list, with no other key beside it."
                )
            yield path, _parse_range(kind, node[kind], path)
            return
    for key, child in iter_children(node):
        if key in _UNSUPPORTED_RANGE_KINDS:
            raise ConfigError(
                f"{format_key_path((*path, key))}: the kinds of range are {', '.join(RANGE_KINDS)}. Use one."
            )
        yield from find_ranges(child, (*path, key))


def _find_arm_ranges(overrides: RawSection, arm_path: KeyPath) -> dict[KeyPath, ParameterRange]:
    """Return an arm's ranges, by their paths within the arm."""
    ranges = {path[len(arm_path) :]: parameter_range for path, parameter_range in find_ranges(overrides, arm_path)}
    if len(ranges) > MAX_RANGES:
        raise ConfigError(f"{format_key_path(arm_path)}: this has {len(ranges)} ranges, and the limit is {MAX_RANGES}.")
    for path in ranges:
        if not path or path[0] not in SEARCHABLE_SECTIONS:
            raise ConfigError(
                f"{format_key_path((*arm_path, *path))}: only the values under {', '.join(SEARCHABLE_SECTIONS)} "
                "can be searched. Use {grid: [...]} here."
            )
    return ranges


def _parse_range(kind: RangeKind, arguments: JsonValue, path: KeyPath) -> ParameterRange:
    values = [_parse_numbers(argument) for argument in arguments] if isinstance(arguments, list) else []
    if kind == "choice":
        for nested_path, _ in find_ranges(arguments, (*path, kind)):
            raise ConfigError(
                f"{format_key_path(nested_path)}: a choice cannot hold another range. Make them separate arms."
            )
        _validate_options(values, path)
    else:
        _validate_bounds(kind, values, path)
    return ParameterRange(kind=kind, values=values)


def _validate_options(options: list[JsonValue], path: KeyPath) -> None:
    # Options may be unhashable lists or mappings, so duplicates are found by comparison.
    if not 1 <= len(options) <= MAX_CHOICES or any(options.count(option) > 1 for option in options):
        raise ConfigError(
            f"{format_key_path(path)}: list up to {MAX_CHOICES} values, each once, as in {{choice: [8, 16]}}."
        )


def _validate_bounds(kind: RangeKind, bounds: list[Any], path: KeyPath) -> None:
    bound_type = int if kind == "int" else int | float
    if len(bounds) != 2 or not all(isinstance(bound, bound_type) for bound in bounds) or bounds[0] >= bounds[1]:
        noun = "an integer" if kind == "int" else "a number"
        example = "[4, 32]" if kind == "int" else "[0.0001, 0.003]"
        raise ConfigError(f"{format_key_path(path)}: give {noun} and then a higher one, as in {{{kind}: {example}}}.")
    if kind == "loguniform" and bounds[0] <= 0:
        raise ConfigError(
            f"{format_key_path(path)}: loguniform needs both bounds above 0. Raise the lower bound, or use uniform."
        )


def _parse_numbers(node: JsonValue) -> JsonValue:
    """Convert the numeric strings in `node` to numbers, except for speaker names such as `0007`."""
    if isinstance(node, dict):
        return {key: child if key == "speakers" else _parse_numbers(child) for key, child in node.items()}
    if isinstance(node, list):
        return [_parse_numbers(child) for child in node]
    if node is None:
        return None
    try:
        number = float(node)
    except ValueError:
        return node
    if math.isnan(number) or abs(number) >= _MAX_EXACT_FLOAT:
        return node
    return int(number) if number.is_integer() else number


def _count_values(parameter_range: ParameterRange) -> float:
    if parameter_range.kind == "choice":
        return len(parameter_range.values)
    if parameter_range.kind == "int":
        low, high = parameter_range.values
        return high - low + 1
    return math.inf


def _get_largest_value(parameter_range: ParameterRange) -> Any:
    """Return the largest value, or the last option of a choice that is not numeric."""
    values = parameter_range.values
    return max(values) if all(isinstance(value, int | float) for value in values) else values[-1]
