"""The command line, the Python API and the sweep file's schema, without their descriptions."""

import dataclasses
import enum
import importlib
import inspect
import json
import typing

import typer

import dyssweep
from dyssweep.cli import app

PROSE_KEYWORDS = ("description", "markdownDescription", "title", "x-unset")


def describe_default(value):
    """Return a default as JSON. A callback that does nothing is equivalent to None."""
    if callable(value):
        return None
    return json.loads(json.dumps(value, default=str))


def list_choices(annotation):
    """Return the values of any Literal or Enum in a type annotation."""
    if typing.get_origin(annotation) is typing.Literal:
        return list(typing.get_args(annotation))
    if isinstance(annotation, enum.EnumType):
        return [member.value for member in annotation]
    return [choice for argument in typing.get_args(annotation) for choice in list_choices(argument)]


def describe_command(command):
    if hasattr(command, "commands"):
        return {name: describe_command(subcommand) for name, subcommand in command.commands.items()}
    signature = inspect.signature(command.callback)
    arguments = []
    options = {}
    for parameter in command.params:
        description = {
            "default": describe_default(parameter.default),
            "required": parameter.required,
            "repeatable": parameter.multiple or parameter.nargs == -1,
            "choices": list_choices(signature.parameters[parameter.name].annotation),
        }
        if parameter.param_type_name == "argument":
            arguments.append(description)
        else:
            flags = " ".join(parameter.opts + parameter.secondary_opts)
            options[flags] = description | {"is_flag": parameter.is_flag}
    return {"arguments": arguments, "options": options}


def describe_signature(function):
    """Return the positional parameters in order, and the keyword-only parameters by name."""
    positional = []
    keyword = {}
    for parameter in inspect.signature(function).parameters.values():
        default = "required" if parameter.default is parameter.empty else describe_default(parameter.default)
        if parameter.kind is parameter.VAR_KEYWORD:
            keyword["**"] = True
        elif parameter.kind is parameter.KEYWORD_ONLY:
            keyword[parameter.name] = default
        else:
            positional.append([parameter.name, default])
    return {"positional": positional or None, "keyword": keyword or None}


def list_members(public_class):
    if hasattr(public_class, "model_fields"):
        return list(public_class.model_fields)
    if dataclasses.is_dataclass(public_class):
        return [field.name for field in dataclasses.fields(public_class)]
    return [name for name in vars(public_class) if not name.startswith("_")]


def remove_prose(node):
    if isinstance(node, list):
        return [remove_prose(child) for child in node]
    if isinstance(node, dict):
        return {key: remove_prose(child) for key, child in node.items() if key not in PROSE_KEYWORDS}
    return node


def test_commands_and_flags(assert_golden):
    assert_golden("commands", describe_command(typer.main.get_command(app)))


def test_python_api(assert_golden):
    api = {}
    for module in (dyssweep, importlib.import_module("dyssweep.severity")):
        for name in module.__all__:
            member = getattr(module, name)
            if inspect.isclass(member):
                api[f"{module.__name__}.{name}"] = dict.fromkeys(["__class__", *list_members(member)], True)
            elif not inspect.ismodule(member):
                api[f"{module.__name__}.{name}"] = describe_signature(member)
    assert_golden("python_api", api, allow_additions=True)


def test_json_schema(tmp_path, assert_golden):
    dyssweep.init(tmp_path)
    assert_golden("schema", remove_prose(json.loads((tmp_path / "sweep.schema.json").read_text())))
