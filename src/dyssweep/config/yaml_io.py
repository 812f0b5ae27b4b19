"""Parsing YAML without implicit type conversion, and applying `key=value` assignments to the result."""

import json
import os
from collections.abc import Mapping
from difflib import get_close_matches
from numbers import Number
from pathlib import Path
from typing import Any, ClassVar

import yaml
from pydantic import JsonValue
from yaml.composer import Composer
from yaml.reader import ReaderError

from dyssweep.common.files import read_text
from dyssweep.errors import ConfigError, error_context, format_parameter

MAX_FILE_MEGABYTES = 1

MAX_JSON_CHUNKS = 1_000_000
"""The limit on a document's size once its aliases are expanded, which can be exponential in the size of the file."""

_IMPLICIT_TAGS = ("tag:yaml.org,2002:null", "tag:yaml.org,2002:merge")
_NO_BREAK_SPACE = "\xa0"
_MIN_TYPO_SIMILARITY = 0.8


class _StringLoader(Composer, yaml.CSafeLoader):
    """Loads scalars other than null as strings, for pydantic to convert.

    YAML 1.1's implicit typing would read the speaker `0001` as 1, and the language `no` as false.

    The parser is libyaml's, for speed. The composer is Python's, since deep nesting overflows the stack of the C one.
    """

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        first_character: [(tag, pattern) for tag, pattern in resolvers if tag in _IMPLICIT_TAGS]
        for first_character, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def __init__(self, text: str) -> None:
        yaml.CSafeLoader.__init__(self, text)
        Composer.__init__(self)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """Reject duplicate keys and keys with a no-break space, and load the key `null` as a string."""
        names = set()
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode):
                continue
            if key.value in names:
                raise yaml.MarkedYAMLError(problem=f"'{key.value}' is given twice", problem_mark=key.start_mark)
            if _NO_BREAK_SPACE in key.value:
                raise yaml.MarkedYAMLError(problem=f"{key.value!a} is not a key", problem_mark=key.start_mark)
            names.add(key.value)
            key.tag = key.tag.replace(":null", ":str")
        return super().construct_mapping(node, deep)


def load_yaml(path: Path) -> JsonValue:
    """Read the file at `path` and parse it with `parse_yaml`."""
    return parse_yaml(read_text(path, max_megabytes=MAX_FILE_MEGABYTES), str(path))


def format_flow_yaml(value: object) -> str:
    """Return Python data, which may contain paths, as one line of YAML.

    Raises:
        ConfigError: If `value` contains any other object.
    """

    def convert(item: object) -> object:
        if isinstance(item, Mapping):
            return dict(item)
        if isinstance(item, range):
            return list(item)
        if isinstance(item, os.PathLike | Number):  # a NumPy scalar is a `Number`
            return str(item)
        raise ConfigError(f"A sweep cannot contain a {type(item).__name__}. Use plain values, or a file's path.")

    return json.dumps(value, default=convert, ensure_ascii=False)


def parse_yaml(text: str, source: str) -> JsonValue:
    """Parse YAML into nested dicts, lists, strings and None.

    Args:
        text: The YAML document.
        source: The origin of `text`, such as a path, for error messages.

    Raises:
        ConfigError: If `text` is not valid YAML, has duplicate keys, or expands to an excessive size.
    """
    try:
        return _expand_aliases(yaml.load(text, _StringLoader))
    except yaml.MarkedYAMLError as error:
        location = (
            f"{source}, line {_get_line_number(text, error.problem_mark.index)}" if error.problem_mark else source
        )
        problem = f"{error.problem} ({error.context})" if error.context else error.problem
        raise ConfigError(f"{location}: {problem}. {_suggest_fix(text, error)}") from None
    except ReaderError as error:
        character = chr(error.character)
        line_number = _get_line_number(text, text.index(character))
        raise ConfigError(
            f"{source}, line {line_number}: it contains the control character {character!a}. Remove it."
        ) from None
    except (yaml.YAMLError, ValueError, TypeError, RecursionError) as error:
        raise ConfigError(f"{source} is not a usable YAML document: {error}") from None


def _expand_aliases(document: object) -> JsonValue:
    """Copy `document` through JSON, so that an assignment to an aliased node changes only one of its uses."""
    chunks = []
    for index, chunk in enumerate(json.JSONEncoder(default=str).iterencode(document)):
        if index > MAX_JSON_CHUNKS:
            raise ValueError("its aliases make it too large")
        chunks.append(chunk)
    return json.loads("".join(chunks))


def _suggest_fix(text: str, error: yaml.MarkedYAMLError) -> str:
    if _is_escape_error(text, error):
        return "In double quotes a backslash starts an escape sequence. Write a path with '/', or in single quotes."
    if _NO_BREAK_SPACE in text:
        line_number = _get_line_number(text, text.index(_NO_BREAK_SPACE))
        return f"Line {line_number} has a no-break space, which may come from a web page. Replace it with a space."
    return "Check the brackets, and indent with spaces rather than tabs."


def _is_escape_error(text: str, error: yaml.MarkedYAMLError) -> bool:
    """libyaml reports a bad escape sequence at its backslash, or at most two characters later."""
    if error.context_mark is None or error.problem_mark is None:
        return False
    scanned = text[error.context_mark.index : error.problem_mark.index + 1]
    return scanned.startswith('"') and "\\" in scanned[-3:]


def _get_line_number(text: str, position: int) -> int:
    return text.count("\n", 0, position) + 1


def apply_assignment(document: dict[str, JsonValue], assignment: str) -> None:
    """Modify `document` in place. Missing parent mappings are created.

    Args:
        document: A parsed sweep file.
        assignment: A dotted path and a YAML value, as in `augment.0.tempo.rates=[0.9]`. The value `null` deletes the
            key.

    Raises:
        ConfigError: If the assignment is malformed, or its path does not match the document.
    """
    source = f"{format_parameter('overrides')} {assignment}"
    path, separator, value_text = assignment.partition("=")
    keys = path.strip().split(".")
    if not separator or not value_text.strip() or not all(keys):
        raise ConfigError(f"{source}: write key=value, as in train.steps=100.")
    value = parse_yaml(value_text, source)
    with error_context(source):
        parent: JsonValue = document
        for key in keys[:-1]:
            parent = _get_or_create_child(parent, key)
        _set_child(parent, keys[-1], value)


def _get_or_create_child(node: JsonValue, key: str) -> JsonValue:
    if isinstance(node, list):
        return node[_parse_index(key, len(node))]
    if not isinstance(node, dict):
        raise _create_scalar_error(node, key)
    if key not in node:
        similar_keys = get_close_matches(key, list(node), n=1, cutoff=_MIN_TYPO_SIMILARITY)
        if similar_keys:
            raise ConfigError(
                f"the file has no '{key}'. Did you mean '{similar_keys[0]}'? "
                f"To add it, assign the entire mapping, as in {key}={{...}}."
            )
    if node.get(key) is None:
        node[key] = {}
    return node[key]


def _set_child(node: JsonValue, key: str, value: JsonValue) -> None:
    if isinstance(node, list):
        index = _parse_index(key, len(node))
        if value is None:
            del node[index]
        else:
            node[index] = value
    elif not isinstance(node, dict):
        raise _create_scalar_error(node, key)
    elif value is not None:
        node[key] = value
    elif key in node:
        del node[key]
    else:
        raise ConfigError(f"the file has no '{key}' there to remove.")


def _parse_index(key: str, length: int) -> int:
    if not key.isdecimal() or int(key) >= length:
        raise ConfigError(f"'{key}' is not a zero-based index into a list of length {length}.")
    return int(key)


def _create_scalar_error(node: JsonValue, key: str) -> ConfigError:
    return ConfigError(f"'{node}' is a single value, with no '{key}' inside it.")
