"""Descriptions of what each arm of a sweep changes in another arm's recipe."""

from collections.abc import Iterator
from typing import Any

from dyssweep.config.models import PLACEBO
from dyssweep.config.parameters import flatten_recipe, format_value, shorten_path
from dyssweep.report.recipes import RecipeMapping, get_decode_settings
from dyssweep.report.text.numbers import format_list
from dyssweep.storage.records import SweepManifest

_AUGMENTATION_NAMES = {"specaugment": "SpecAugment"}
_OPTIONAL_SECTIONS = {"extra_audio": "external training audio", "warm_start": "a warm start on other speakers"}


def describe_arm_changes(manifest: SweepManifest, reference_arm: str) -> dict[str, str]:
    """Return a verb phrase for each other trained arm, such as `set adapter.rank to 4`.

    Args:
        manifest: The sweep's manifest.
        reference_arm: The trained arm whose recipe the others are compared with.
    """
    search_arms = {study.arm for study in manifest.searches}
    descriptions = {}
    for arm, recipe in manifest.arms.items():
        if arm == reference_arm or "train" not in recipe:
            continue
        changes = list(_iter_changes(manifest.arms[reference_arm], recipe, is_search=arm in search_arms))
        if arm == PLACEBO and reference_arm == manifest.baseline:
            changes = ["repeated the recipe with other random draws"]
        descriptions[arm] = format_list(changes or ["had the same recipe"], max_items=None)
    return descriptions


def describe_augmentation(recipe: RecipeMapping) -> str:
    """Return the recipe's augmentation steps with their settings, as a noun phrase."""
    steps = recipe["augment"]
    if not isinstance(steps, list) or not all(isinstance(step, dict) for step in steps):
        return "searched augmentation settings"
    descriptions = [
        _AUGMENTATION_NAMES.get(name, f"{name} augmentation") + _format_settings(settings)
        for step in steps
        for name, settings in step.items()
    ]
    return format_list(descriptions or ["no augmentation"], max_items=None)


def _iter_changes(reference: RecipeMapping, recipe: RecipeMapping, *, is_search: bool) -> Iterator[str]:
    if recipe["augment"] != reference["augment"]:
        yield f"used {describe_augmentation(recipe)}"
    ignored_sections = {"augment"}
    for section, description in _OPTIONAL_SECTIONS.items():
        if isinstance(recipe[section], dict) and not reference[section]:
            ignored_sections.add(section)
            yield f"added {description}{_format_settings(recipe[section])}"
        elif reference[section] and not recipe[section]:
            yield f"omitted {description}"

    reference_parameters = _get_parameters(reference)
    for name, value in _get_parameters(recipe).items():
        if name.partition(".")[0] in ignored_sections or value == reference_parameters.get(name):
            continue
        is_range = is_search and isinstance(value, str) and value.endswith(")")
        yield f"searched {name} in {value}" if is_range else f"set {name} to {format_value(value)}"


def _get_parameters(recipe: RecipeMapping) -> dict[str, Any]:
    """Return the recipe's values by dotted name, including the enrolment and decoding that it leaves implicit."""
    decode = {name: value or "none" for name, value in get_decode_settings(recipe).model_dump(mode="json").items()}
    return flatten_recipe({"enrolment": "the default", **recipe, "decode": decode})


def _format_settings(settings: object) -> str:
    """Format a section's settings in brackets, without nested sections, unset values and paths."""
    if not isinstance(settings, dict):
        return ""
    texts = [
        f"{name}={format_value(value)}"
        for name, value in settings.items()
        if value is not None and not isinstance(value, dict) and shorten_path(str(value)) == str(value)
    ]
    return f" ({' '.join(texts)})" if texts else ""
