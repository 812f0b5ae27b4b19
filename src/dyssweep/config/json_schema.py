"""The JSON Schema of a sweep file, for editors and for the generated reference.

The schema accepts everything that `load_sweep` accepts, and rejects unknown keys and out-of-range values. Constraints
that involve several keys are checked only by the loader.
"""

import json
import re
from collections.abc import Container
from typing import Any

from pydantic import BaseModel

from dyssweep.augment.config import BUILT_IN_AUGMENTATIONS, AugmentationStep, StochasticAugmentation
from dyssweep.augment.external import list_argument_names, list_transform_names
from dyssweep.common.validation import DEFAULT_DESCRIPTION_KEY, KeyPath, format_key_path
from dyssweep.config.models import ArmSettings, SweepSettings
from dyssweep.config.search_space import RANGE_KINDS, SEARCHABLE_SECTIONS

Schema = dict[str, Any]

_NUMBER_PATTERN = r"^[-+]?[0-9_.]+([eE][-+]?[0-9]+)?$"
_BOOLEAN_WORDS = ("true", "false", "yes", "no", "on", "off", "t", "f", "y", "n", "0", "1")
_BOOLEAN_SPELLINGS = sorted({*_BOOLEAN_WORDS, *map(str.title, _BOOLEAN_WORDS), *map(str.upper, _BOOLEAN_WORDS)})
_BOOLEAN_PATTERN = f"^({'|'.join(_BOOLEAN_SPELLINGS)})$"

_SCALAR_SCHEMAS: dict[str, Schema] = {
    "string": {"type": ["string", "number", "boolean"]},
    "number": {"type": ["number", "string"], "pattern": _NUMBER_PATTERN},
    "integer": {"type": ["integer", "string"], "pattern": _NUMBER_PATTERN},
    "boolean": {"type": ["boolean", "string", "integer"], "pattern": _BOOLEAN_PATTERN, "minimum": 0, "maximum": 1},
}
"""The schema that replaces each scalar type.

The loader reads every scalar as a string, whereas an editor's YAML parser may read `1e-3` or `yes` as a string, and
the speaker `01` as a number.
"""

_ANNOTATION_KEYWORDS = ("description", "default", DEFAULT_DESCRIPTION_KEY)
_DOCS_LINK_PATTERN = re.compile(r"\[([^\[\]]+)\]\([\w-]+\.md[\w#-]*\)")


def build_sweep_schema() -> Schema:
    """Return the schema in JSON Schema draft 7. Its descriptions are Markdown, with links to the pages in docs/."""
    definitions: dict[str, Schema] = {}
    sweep_schema = _build_model_schema(SweepSettings)
    arm_reference = _define_arm_setting(_build_model_schema(ArmSettings), ("arm",), definitions)
    sweep_schema["properties"]["arms"]["additionalProperties"] = arm_reference
    bound = _allow_grid(_SCALAR_SCHEMAS["number"])
    bounds = _allow_grid({"type": "array", "items": bound, "minItems": 2, "maxItems": 2})
    definitions["range"] = _create_single_key_object({kind: bounds for kind in RANGE_KINDS if kind != "choice"})
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "A dyssweep sweep file",
        **sweep_schema,
        "type": "object",
        "required": ["corpus"],
        "definitions": definitions,
    }


def format_schema_file() -> str:
    """Return the schema as JSON text, without the links to docs/, which an editor cannot follow."""
    return _DOCS_LINK_PATTERN.sub(r"\1", json.dumps(build_sweep_schema(), indent=1)) + "\n"


def _build_model_schema(model: type[BaseModel]) -> Schema:
    schema = model.model_json_schema()
    return _convert_pydantic_schema(schema, schema.get("$defs", {}))


def _convert_pydantic_schema(node: Schema, model_definitions: dict[str, Schema]) -> Schema:
    """Inline the references in `node`, and widen its types to the spellings that the loader accepts."""
    node = _omit_keywords(node, ("title", "format", "$defs"))
    if "$ref" in node:
        model_name = node["$ref"].rpartition("/")[2]
        if model_name == AugmentationStep.__name__:
            target = _build_augmentation_step_schema()
        else:
            target = _convert_pydantic_schema(model_definitions[model_name], model_definitions)
        # Keep the field's description rather than the class's docstring, and the defaults of the individual keys.
        return _omit_keywords(target, ("description",)) | _omit_keywords(node, ("$ref", "default"))
    if "anyOf" in node:
        alternatives = []
        for alternative in node["anyOf"]:
            alternatives += _list_alternatives(_convert_pydantic_schema(alternative, model_definitions))
        return node | {"anyOf": alternatives}
    if "properties" in node:
        properties = {
            key: _convert_pydantic_schema(child, model_definitions) for key, child in node["properties"].items()
        }
        return node | _create_section(properties)
    if "items" in node:
        return node | {"items": _convert_pydantic_schema(node["items"], model_definitions)}
    if "enum" in node or "const" in node:
        return node
    return node | _SCALAR_SCHEMAS.get(node["type"], {})


def _build_augmentation_step_schema() -> Schema:
    """A step is an augmentation's name, or a mapping from that name to its settings."""
    steps = {name: _build_model_schema(model) for name, model in BUILT_IN_AUGMENTATIONS.items()}
    for name in list_transform_names():
        keys = ("p", *list_argument_names(name), *StochasticAugmentation.model_fields)
        steps[name] = _create_section({key: {} for key in keys})
    return {"anyOf": [{"enum": list(steps)}, _create_single_key_object(steps)]}


def _define_arm_setting(node: Schema, path: KeyPath, definitions: dict[str, Schema]) -> Schema:
    """Add the schema of a setting inside an arm to `definitions`, and return a reference to it.

    Inside an arm any value may be a grid, and a searchable value may be a range. The definition is recursive, because
    the items of a grid or a choice are values of the same setting.
    """
    if not node:
        return node  # the empty schema already accepts anything
    name = format_key_path(path)
    reference = {"$ref": f"#/definitions/{name}"}
    alternatives = [_define_arm_children(alternative, path, definitions) for alternative in _list_alternatives(node)]
    if len(path) > 1 and path[1] in SEARCHABLE_SECTIONS:
        if any(_is_numeric(alternative) for alternative in alternatives):
            alternatives.append({"$ref": "#/definitions/range"})
        alternatives.append(_create_single_key_object({"choice": _allow_grid(_create_list(reference))}))
    alternatives.append(_create_grid(reference))
    description = {"description": node["description"]} if "description" in node else {}
    definitions[name] = description | {"anyOf": alternatives}
    return reference


def _define_arm_children(node: Schema, path: KeyPath, definitions: dict[str, Schema]) -> Schema:
    """Apply `_define_arm_setting` to the children of `node`. None is required, since the top level may supply it."""
    node = _omit_keywords(node, (*_ANNOTATION_KEYWORDS, "required"))
    if "items" in node:
        node["items"] = _define_arm_setting(node["items"], (*path, "item"), definitions)
    if "properties" in node:
        node["properties"] = {
            key: _define_arm_setting(child, (*path, key), definitions) for key, child in node["properties"].items()
        }
    return node


def _is_numeric(node: Schema) -> bool:
    types = node.get("type", ())
    return "number" in types or "integer" in types


def _omit_keywords(node: Schema, keywords: Container[str]) -> Schema:
    return {keyword: value for keyword, value in node.items() if keyword not in keywords}


def _list_alternatives(node: Schema) -> list[Schema]:
    return node.get("anyOf", [node])


def _create_section(properties: dict[str, Schema]) -> Schema:
    return {"type": ["object", "null"], "properties": properties, "additionalProperties": False}


def _create_single_key_object(properties: dict[str, Schema]) -> Schema:
    return _create_section(properties) | {"type": "object", "minProperties": 1, "maxProperties": 1}


def _create_list(item: Schema) -> Schema:
    return {"type": "array", "items": item, "minItems": 1}


def _create_grid(item: Schema) -> Schema:
    return _create_single_key_object({"grid": _create_list(item)})


def _allow_grid(node: Schema) -> Schema:
    return {"anyOf": [node, _create_grid(node)]}
