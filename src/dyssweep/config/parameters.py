"""Recipe parameters by dotted name, such as `adapter.rank`: their search ranges, and their display format."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

RangeKind = Literal["uniform", "loguniform", "int", "choice"]

ParameterValues = dict[str, Any]
"""Values by dotted name. A value is a number, or any JSON value that a `choice` lists."""


class ParameterRange(BaseModel, frozen=True):
    """The values that a study may give one parameter. It is stored in the sweep manifest.

    Attributes:
        kind: The distribution.
        values: The options of a `choice`. For any other kind, the inclusive lower and upper bounds.
    """

    kind: RangeKind
    values: list[Any]


def flatten_recipe(recipe: Mapping[str, Any]) -> ParameterValues:
    """Return the values of a serialised recipe by dotted name, without the sections that are None.

    Augmentation steps are keyed by name, as in `augment.tempo.rates`, and a repeated name is suffixed with the step's
    position. The key `augment` lists those names in order, joined by `+`. If the text of a range replaces a step or
    the list of steps, `augment` keeps its value instead.
    """
    sections = {name: value for name, value in recipe.items() if value is not None}
    steps = sections.get("augment")
    if not isinstance(steps, list) or not all(isinstance(step, dict) for step in steps):
        return dict(_iter_leaves(sections))
    steps_by_name: dict[str, Any] = {}
    for position, step in enumerate(steps, start=1):
        for name, settings in step.items():
            unique_name = f"{name}_{position}" if name in steps_by_name else name
            steps_by_name[unique_name] = settings
    parameters = dict(_iter_leaves(sections | {"augment": steps_by_name}))
    parameters["augment"] = "+".join(steps_by_name) or "none"
    return parameters


def _iter_leaves(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        if isinstance(value, dict):
            yield from _iter_leaves(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def format_assignments(values: Mapping[str, object]) -> str:
    """Return `values` as space-separated `name=value` pairs."""
    return " ".join(f"{name}={format_value(value)}" for name, value in values.items())


def format_range(parameter_range: ParameterRange) -> str:
    """Return a range as text, such as `loguniform(0.0001, 0.003)`."""
    arguments = ", ".join(format_value(value) for value in parameter_range.values)
    return f"{parameter_range.kind}({arguments})"


def format_value(value: object) -> str:
    """Return a JSON value in the compact form that arm names use. An empty list is `none`."""
    if isinstance(value, dict):
        items = ",".join(f"{key}:{format_value(child)}" for key, child in value.items())
        return f"{{{items}}}"
    if isinstance(value, list):
        return ",".join(format_value(item) for item in value) or "none"
    return shorten_path(str(value))


def shorten_path(value: str) -> str:
    """Return the last component of an absolute path, such as a model's directory, and any other string unchanged."""
    path = Path(value)
    return path.name if path.is_absolute() else value
