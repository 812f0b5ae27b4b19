"""The pydantic base class and field types of configuration files, and readable validation errors."""

import re
from collections import Counter
from collections.abc import Container
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Annotated, Any, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetJsonSchemaHandler,
    TypeAdapter,
    ValidationError,
    model_validator,
)
from pydantic_core import CoreSchema, ErrorDetails, PydanticCustomError

from dyssweep.common.formatting import format_items, suggest_choice
from dyssweep.common.numbers import has_decimal_comma
from dyssweep.errors import ConfigError

DEFAULT_DESCRIPTION_KEY = "x-unset"
"""The JSON Schema keyword that holds a setting's `default_description`."""
KeyPath = tuple[str | int, ...]
"""The keys and list indices that lead from the root of a document to a value."""

_MIN_MISSPELLING_SIMILARITY = 0.8
_Item = TypeVar("_Item")
_Model = TypeVar("_Model", bound=BaseModel)


def define_setting(default: Any, description: str, *, default_description: str = "", **constraints: Any) -> Any:
    """Return a pydantic field that is documented in the JSON Schema and the sweep file reference.

    Args:
        default: The default value.
        description: What the setting means, in Markdown.
        default_description: The text to show in place of `default`, where the value alone is uninformative.
        constraints: Keyword arguments of `pydantic.Field`, such as `ge`.
    """
    schema_extra: dict[str, Any] | None = None
    if default_description:
        schema_extra = {DEFAULT_DESCRIPTION_KEY: default_description}
    return Field(default, description=description, json_schema_extra=schema_extra, **constraints)


@dataclass(frozen=True)
class Shorthand:
    """An annotation that adds an alternative form of a value to the JSON Schema.

    Attributes:
        alternative_type: The type of the alternative form. By default, the value is a non-empty list, and the
            alternative is a single item.
    """

    alternative_type: Any = None

    def __get_pydantic_json_schema__(self, core_schema: CoreSchema, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        schema = handler(core_schema)
        if self.alternative_type:
            return {"anyOf": [schema, handler(TypeAdapter(self.alternative_type).core_schema)]}
        return {"anyOf": [schema | {"minItems": 1}, schema["items"]]}


def _wrap_scalar(value: Any) -> Any:
    return [value] if isinstance(value, str | int | float) else value


def _validate_non_empty(items: tuple[Any, ...]) -> tuple[Any, ...]:
    if not items:
        raise ValueError("the list is empty. Give at least one item, or omit the key")
    return items


def _validate_distinct(items: tuple[Any, ...]) -> tuple[Any, ...]:
    for item, count in Counter(items).items():
        if count > 1:
            raise ValueError(f"{item} is listed twice. Remove one")
    return items


OneOrMore = Annotated[
    tuple[_Item, ...], BeforeValidator(_wrap_scalar), AfterValidator(_validate_non_empty), Shorthand()
]
"""A non-empty list. A scalar is accepted as a list of one item."""
DistinctItems = Annotated[OneOrMore[_Item], AfterValidator(_validate_distinct)]
"""A `OneOrMore` without duplicates."""


class ConfigSection(BaseModel):
    """An immutable group of settings that rejects an unknown key, and suggests a correction."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, str_min_length=1)

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, data: Any) -> Any:
        if data is None:
            return {}
        if isinstance(data, dict):
            for key in data:
                if key not in cls.model_fields:
                    context = {"key": key, "advice": cls._suggest_correction(key)}
                    raise PydanticCustomError("unknown_key", "unknown key. {advice}", context)
        return data

    @classmethod
    def _suggest_correction(cls, key: str) -> str:
        """Name the subsection that has `key`, unless `key` looks like a misspelling of one of this section's keys."""
        is_misspelling = get_close_matches(key, cls.model_fields, cutoff=_MIN_MISSPELLING_SIMILARITY)
        if not is_misspelling:
            for name, field in cls.model_fields.items():
                if key in _get_section_keys(field.default):
                    return f"It belongs under '{name}'."
        return suggest_choice(key, cls.model_fields)


def validate_config(model: type[_Model], data: Any, key_path: KeyPath = ()) -> _Model:
    """Validate `data` as an instance of `model`.

    Args:
        model: The pydantic model.
        data: The parsed document, or a part of it.
        key_path: The location of `data` in its document, which prefixes the keys in error messages.

    Raises:
        ConfigError: With one line for each invalid key.
    """
    try:
        return model.model_validate(data)
    except ValidationError as error:
        messages = (_format_error(details, key_path) for details in error.errors())
        raise ConfigError(format_items(messages, "\n")) from None


def format_key_path(key_path: KeyPath) -> str:
    """Join `key_path` with dots, as in "augment.0.tempo"."""
    return ".".join(map(str, key_path))


def _get_section_keys(value: object) -> Container[str]:
    return type(value).model_fields if isinstance(value, ConfigSection) else ()


def _format_error(details: ErrorDetails, parent_path: KeyPath) -> str:
    key_path = (*parent_path, *details["loc"])
    context = details.get("ctx", {})
    value = details["input"]
    match details["type"]:
        case "unknown_key":
            key_path = (*key_path, context["key"])
            message = details["msg"]
        case "literal_error":
            choices = re.findall(r"'(.*?)'", context["expected"])
            message = f"{value!r} is not allowed. {suggest_choice(value, choices)}"
        case "missing":
            message = "this key is required."
        case "value_error":  # a validator's final full stop is optional
            message = str(context["error"]).removesuffix(".") + "."
        case "float_parsing" if has_decimal_comma([str(value)]):
            message = f"{value!r} has a decimal comma. Write {str(value).replace(',', '.')}."
        case "tuple_type":
            message = f"should be a list in square brackets, not {value!r}."
        case "model_type" | "dict_type":
            message = f"should be keys and values, as in {{key: value}}, not {value!r}."
        case _:
            actual = "empty" if value is None else repr(value)
            message = f"{details['msg'].removeprefix('Input ')}, not {actual}."
    return f"{format_key_path(key_path)}: {message}"
