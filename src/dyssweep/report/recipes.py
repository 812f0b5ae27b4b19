"""Queries over a sweep's recipes: what each arm trains, and which parameters vary between arms."""

import json
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypedDict

from dyssweep.config.models import PLACEBO, DecodeSettings
from dyssweep.config.parameters import flatten_recipe, shorten_path
from dyssweep.storage.records import SweepManifest

RecipeMapping = Mapping[str, Any]
"""A recipe as the sweep manifest stores it."""
RecipesByArm = Mapping[str, Sequence[RecipeMapping]]
ParameterValue = float | str
_FixedParameters = tuple[tuple[str, ParameterValue | None], ...]

_OPTIONAL_SECTIONS = ("extra_audio", "warm_start")
# These parameters separate one series from another, but are never an x axis. Learning curves cover `enrolment`.
_UNPLOTTED_PARAMETERS = ("augment", "train.reroll", "enrolment", *_OPTIONAL_SECTIONS)


class ParameterSeries(TypedDict):
    """Arms whose recipes differ only in one parameter.

    Attributes:
        label: The values of the other parameters that distinguish this series from the rest.
        points: The parameter's value and the arm's name, for each arm.
    """

    label: str
    points: list[tuple[ParameterValue, str]]


class SweptParameter(TypedDict):
    """A parameter, by dotted name, with every series of arms that varies it."""

    name: str
    is_numeric: bool
    series: list[ParameterSeries]


def get_trained_recipes(manifest: SweepManifest) -> RecipesByArm:
    """Return the recipes of each trained arm.

    An arm with a search has one recipe for each study that has a winner, and is absent until one does.
    """
    search_arms = {study.arm for study in manifest.searches}
    recipes = {arm: [recipe] for arm, recipe in manifest.arms.items() if "train" in recipe and arm not in search_arms}
    for study in manifest.searches:
        if study.choice:
            recipes.setdefault(study.arm, []).append(manifest.get_recipe(study.arm, study.speakers[0]))
    return recipes


def select_reference_arm(manifest: SweepManifest, baseline: str) -> str | None:
    """Return the first of `baseline`, the sweep's baseline and the other arms that is trained, or None."""
    arms = (baseline, manifest.baseline, *manifest.arms)
    return next((arm for arm in arms if "train" in manifest.arms.get(arm, {})), None)


def get_decode_settings(recipe: RecipeMapping) -> DecodeSettings:
    """Return the decoding of `recipe`, which is greedy if it has no such section."""
    return DecodeSettings.model_validate(recipe.get("decode", {})).effective


def list_untrained_counterparts(manifest: SweepManifest, arm: str) -> list[str]:
    """Return the untrained arms that have the model and the decoding of `arm`."""
    model, decode = manifest.arms[arm]["model"], get_decode_settings(manifest.arms[arm])
    return [
        name
        for name, recipe in manifest.arms.items()
        if "train" not in recipe and recipe["model"] == model and get_decode_settings(recipe) == decode
    ]


def filter_arms(recipes_by_arm: RecipesByArm, predicate: Callable[[RecipeMapping], bool]) -> list[str]:
    """Return the arms that have a recipe for which `predicate` is true."""
    return [arm for arm, recipes in recipes_by_arm.items() if any(map(predicate, recipes))]


def has_warm_start(recipe: RecipeMapping) -> bool:
    return bool(recipe["warm_start"])


def find_swept_parameters(recipes: Mapping[str, RecipeMapping]) -> list[SweptParameter]:
    """Return each parameter that is the only difference between two or more arms.

    Args:
        recipes: Each arm's recipe. Untrained arms and the placebo are ignored.
    """
    model_labels = _get_model_labels(recipes)
    parameters_by_arm = {
        arm: _get_parameters(recipe) | {"model": model_labels[recipe["model"]]}
        for arm, recipe in recipes.items()
        if "train" in recipe and arm != PLACEBO
    }
    distinct_values = defaultdict(set)
    for parameters in parameters_by_arm.values():
        for name, value in parameters.items():
            distinct_values[name].add(value)
    varied_names = [name for name, values in distinct_values.items() if len(values) > 1]

    swept_parameters = []
    for name in varied_names:
        if name in _UNPLOTTED_PARAMETERS:
            continue
        is_numeric = not any(isinstance(value, str) for value in distinct_values[name])
        series = _find_series(parameters_by_arm, name, varied_names, is_numeric)
        if series:
            swept_parameters.append(SweptParameter(name=name, is_numeric=is_numeric, series=series))
    return swept_parameters


def _find_series(
    parameters_by_arm: Mapping[str, Mapping[str, ParameterValue]], name: str, varied_names: list[str], is_numeric: bool
) -> list[ParameterSeries]:
    """Group arms by every varied parameter except `name`, and return the groups with two or more values of `name`."""
    groups: dict[_FixedParameters, dict[ParameterValue, str]] = defaultdict(dict)
    for arm, parameters in parameters_by_arm.items():
        if name in parameters:
            fixed_parameters = tuple((other, parameters.get(other)) for other in varied_names if other != name)
            groups[fixed_parameters].setdefault(parameters[name], arm)
    groups = {fixed_parameters: arms for fixed_parameters, arms in groups.items() if len(arms) > 1}
    if not groups:
        return []

    common_parameters = set.intersection(*map(set, groups))
    series = []
    for fixed_parameters, arms_by_value in groups.items():
        label = ", ".join(
            f"{other}={value}"
            for other, value in fixed_parameters
            if value is not None and (other, value) not in common_parameters
        )
        points = sorted(arms_by_value.items()) if is_numeric else list(arms_by_value.items())
        series.append(ParameterSeries(label=label, points=points))
    return series


def _get_model_labels(recipes: Mapping[str, RecipeMapping]) -> dict[str, str]:
    """Return a short label for each model. The labels are numbered if two models have the same short name."""
    labels = {recipe["model"]: shorten_path(recipe["model"]) for recipe in recipes.values()}
    if len(set(labels.values())) == len(labels):
        return labels
    return {model: f"{label} ({number})" for number, (model, label) in enumerate(labels.items(), 1)}


def _get_parameters(recipe: RecipeMapping) -> dict[str, ParameterValue]:
    """Return a recipe's parameters as scalars by dotted name, with an explicit value for each optional section."""
    parameters = {name: _convert_to_scalar(value) for name, value in flatten_recipe(recipe).items()}
    parameters["enrolment"] = recipe.get("enrolment", "default")
    for section in _OPTIONAL_SECTIONS:
        parameters[section] = "yes" if recipe[section] else "no"
    return parameters


def _convert_to_scalar(value: Any) -> ParameterValue:
    """Return a number unchanged, unwrap a list of one item, and format anything else as text with no directory."""
    if isinstance(value, list) and len(value) == 1:
        return _convert_to_scalar(value[0])
    if isinstance(value, str):
        return shorten_path(value)
    if isinstance(value, int | float) and not isinstance(value, bool):
        return value
    if isinstance(value, list):
        value = [_convert_to_scalar(item) for item in value]
    return json.dumps(value).replace('"', "")
