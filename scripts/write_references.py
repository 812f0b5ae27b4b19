"""Regenerate the reference pages in docs/ from the setting descriptions, the command help and the docstrings.

Only the text between a page's BEGIN GENERATED and END GENERATED comments is replaced.
"""

import enum
import functools
import inspect
import re
import textwrap
import typing
from pathlib import Path

import typer
import yaml

import dyssweep
from dyssweep.cli import app
from dyssweep.common.validation import DEFAULT_DESCRIPTION_KEY
from dyssweep.config.json_schema import build_sweep_schema
from dyssweep.config.models import Recipe

DOCS_DIRECTORY = Path(__file__).parents[1] / "docs"
PAGE_NAMES = ("sweep-file.md", "cli.md", "python-api.md")
GENERATED_BLOCK = re.compile(r"(<!-- BEGIN GENERATED: (.+?) -->\n).*?(<!-- END GENERATED -->)", re.DOTALL)
DOCSTRING_SECTION = re.compile(r"^(Args|Attributes|Returns|Yields|Raises):\n((?:(?: {4}.*)?\n)+)", re.MULTILINE)
MAX_SIGNATURE_WIDTH = 100


def format_table(header, rows):
    """Return a Markdown table, or an empty string if there are no rows."""
    if not rows:
        return ""
    lines = []
    for row in (header, ["---"] * len(header), *rows):
        cells = [" ".join(cell.split()).replace("|", r"\|") for cell in row]
        lines.append(f"| {' | '.join(cells)} |".replace("|  |", "| |"))
    return "\n".join(lines)


def join_paragraphs(paragraphs):
    """Join the non-empty paragraphs with blank lines."""
    return "\n\n".join(paragraph for paragraph in paragraphs if paragraph)


# The sweep file


def render_settings(*, recipe_keys):
    """Return the table of the recipe's keys, or of all the other keys."""
    rows = []
    for key, node in build_sweep_schema()["properties"].items():
        if (key in Recipe.model_fields) == recipe_keys:
            rows.extend(iter_setting_rows(key, node))
    return format_table(["Key", "Default", "Meaning"], rows)


def iter_setting_rows(key, node):
    """Yield the table rows for the schema node of `key`, and for the keys nested in it."""
    sections = [form["properties"] for form in node.get("anyOf", [node]) if "properties" in form]
    if "description" in node:
        yield [f"`{key}`", format_setting_default(node), node["description"]]
    elif not sections:
        raise ValueError(f"The setting {key} has no description.")
    if DEFAULT_DESCRIPTION_KEY in node and "properties" in node:
        return  # the section repeats keys that are listed elsewhere, as warm_start.train does
    for section in sections:
        for name, child in section.items():
            yield from iter_setting_rows(f"{key}.{name}", child)


def format_setting_default(node):
    if DEFAULT_DESCRIPTION_KEY in node:
        return node[DEFAULT_DESCRIPTION_KEY]
    default = node.get("default")
    if default is None:
        return ""
    if isinstance(default, float):
        return f"`{default:g}`"
    return f"`{yaml.safe_dump(default, default_flow_style=True).splitlines()[0]}`"


# The command line


def render_commands():
    commands = list(iter_commands("dyssweep", typer.main.get_command(app)))
    index_rows = []
    for name, command in commands:
        summary = inspect.cleandoc(command.help).split("\n\n")[0]
        index_rows.append([f"[`{name}`](#{name.replace(' ', '-')})", summary])
    sections = [render_command(name, command) for name, command in commands]
    return join_paragraphs([format_table(["Command", "Purpose"], index_rows), *sections])


def iter_commands(name, command):
    """Yield the full name and the command object of each command that is not a group."""
    if not hasattr(command, "commands"):
        yield name, command
        return
    for subcommand_name, subcommand in command.commands.items():
        yield from iter_commands(f"{name} {subcommand_name}", subcommand)


def render_command(name, command):
    signature = inspect.signature(command.callback)
    usage = [name]
    rows = []
    for parameter in command.params:
        label = format_parameter_label(parameter, signature.parameters[parameter.name].annotation)
        description = parameter.help or ""
        if parameter.multiple and "repeat" not in description.lower():
            description += " Repeatable."
        rows.append([f"`{label}`", format_parameter_default(parameter), description])
        if parameter.required:
            usage.append(re.sub(r", --\S+", "", label))  # without aliases
        elif parameter.param_type_name == "argument":
            usage.append(label if label.startswith("[") else f"[{label}]")
    if len(rows) >= len(usage):
        usage.append("[OPTIONS]")
    table = format_table(["Argument or option", "Default", "Meaning"], rows)
    return join_paragraphs([f"## {name}", f"```text\n{' '.join(usage)}\n```", inspect.cleandoc(command.help), table])


def format_parameter_label(parameter, annotation):
    metavar = parameter.metavar or "|".join(list_choices(annotation)) or parameter.name.upper()
    if parameter.param_type_name == "argument":
        return metavar
    flags = ", ".join(parameter.opts + parameter.secondary_opts)
    return flags if parameter.is_flag else f"{flags} {metavar}"


def list_choices(annotation):
    """Return the values of any Literal or Enum in a type annotation."""
    if typing.get_origin(annotation) is typing.Literal:
        return list(typing.get_args(annotation))
    if isinstance(annotation, enum.EnumType):
        return [member.value for member in annotation]
    return [choice for argument in typing.get_args(annotation) for choice in list_choices(argument)]


def format_parameter_default(parameter):
    if parameter.required:
        return "required"
    if parameter.default is None or parameter.default is False:
        return ""
    return f"`{parameter.default}`"


# The Python API


def render_python_api():
    members = {}
    for module in (dyssweep, dyssweep.severity):
        for name in module.__all__:
            members[f"{module.__name__}.{name}"] = getattr(module, name)
    functions = {name: member for name, member in members.items() if inspect.isfunction(member)}
    classes = {name: member for name, member in members.items() if inspect.isclass(member)}
    del classes["dyssweep.DyssweepError"]  # listed with its subclasses
    for function in functions.values():
        return_type = inspect.signature(function).return_annotation
        is_own_class = inspect.isclass(return_type) and return_type.__module__.startswith("dyssweep.")
        if is_own_class and return_type not in classes.values():
            classes[return_type.__name__] = return_type

    links = [f"[`{name}`](#{name.replace('.', '')})" for name in functions]
    paragraphs = ["## Functions", ",\n".join(links)]
    for name, function in functions.items():
        paragraphs += [f"### {name}", format_signature(name, function), format_docstring(function)]
    paragraphs += [
        "## Classes",
        "A class with no `dyssweep.` prefix is only returned, and is not meant to be imported.",
    ]
    for name, public_class in classes.items():
        paragraphs += [f"### {name}", render_class(name, public_class)]
    paragraphs += ["## Exceptions", "These are in `dyssweep.errors`.", render_exceptions()]
    return join_paragraphs(paragraphs)


def render_class(name, public_class):
    paragraphs = []
    if "def __init__" in inspect.getsource(public_class):
        paragraphs.append(format_signature(name, public_class))
    paragraphs.append(format_docstring(public_class))
    paragraphs.append(format_definitions("Attribute", describe_attributes(public_class)))
    if name.startswith("dyssweep."):
        for method_name, method in vars(public_class).items():
            if inspect.isfunction(method) and not method_name.startswith("_"):
                qualified_name = f"{public_class.__name__}.{method_name}"
                paragraphs += [format_signature(qualified_name, method), format_docstring(method)]
    return join_paragraphs(paragraphs)


def describe_attributes(public_class):
    """Return the description of each field and documented property, including inherited ones, by name."""
    descriptions = {}
    for base in reversed(public_class.__mro__):
        if not base.__module__.startswith("dyssweep."):
            continue
        for section in DOCSTRING_SECTION.finditer(get_docstring(base)):
            if section[1] == "Attributes":
                descriptions.update(parse_section_entries(section[2]))
        for name, member in vars(base).items():
            is_property = isinstance(member, property | functools.cached_property)
            if is_property and member.__doc__ and not name.startswith("_"):
                descriptions[name] = member.__doc__
    return descriptions


def render_exceptions():
    rows = []
    for name, member in vars(dyssweep.errors).items():
        if inspect.isclass(member) and issubclass(member, dyssweep.DyssweepError):
            rows.append([f"`{name}`", inspect.getdoc(member).split("\n\n")[0]])
    return format_table(["Exception", "Meaning"], rows)


def format_signature(name, function):
    """Return a code block with the signature, without annotations, whose text varies between Python versions."""
    parts = []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.name == "self":
            continue
        if parameter.kind is parameter.KEYWORD_ONLY and "*" not in parts:
            parts.append("*")
        if callable(parameter.default) and parameter.default is not parameter.empty:
            parts.append(f"{parameter.name}=...")
        else:
            parts.append(str(parameter.replace(annotation=parameter.empty)))
    text = textwrap.fill(f"{name}({', '.join(parts)})", MAX_SIGNATURE_WIDTH, subsequent_indent="    ")
    return f"```text\n{text}\n```"


def get_docstring(member):
    """Return the dedented docstring that `member` itself defines, with a final newline."""
    return inspect.cleandoc(member.__doc__ or "") + "\n"


def format_docstring(member):
    """Convert a Google-style docstring to Markdown, without its Attributes section."""
    return DOCSTRING_SECTION.sub(format_docstring_section, get_docstring(member)).strip()


def format_docstring_section(section):
    title, body = section.groups()
    if title == "Attributes":
        return ""
    if title in ("Returns", "Yields"):
        return f"**{title}:** {' '.join(body.split())}\n\n"
    heading = "Parameter" if title == "Args" else title
    return format_definitions(heading, parse_section_entries(body)) + "\n\n"


def parse_section_entries(body):
    """Return the descriptions in a section of `name: description` entries, by name."""
    descriptions = {}
    for entry in re.split(r"\n(?=\S)", textwrap.dedent(body).strip()):
        name, _, description = entry.partition(":")
        descriptions[name] = re.sub(r"\n\s*- ", "<br>", description)  # a table cell cannot hold a list
    return descriptions


def format_definitions(heading, descriptions):
    return format_table([heading, "Meaning"], [[f"`{name}`", text] for name, text in descriptions.items()])


RENDERERS = {
    "sweep keys": lambda: render_settings(recipe_keys=False),
    "recipe keys": lambda: render_settings(recipe_keys=True),
    "commands": render_commands,
    "python api": render_python_api,
}


def render_page(page_name):
    """Return the text of a reference page, with its generated blocks up to date."""
    text = (DOCS_DIRECTORY / page_name).read_text(encoding="utf-8")
    return GENERATED_BLOCK.sub(lambda match: f"{match[1]}\n{RENDERERS[match[2]]()}\n\n{match[3]}", text)


def main():
    for page_name in PAGE_NAMES:
        (DOCS_DIRECTORY / page_name).write_text(render_page(page_name), encoding="utf-8")


if __name__ == "__main__":
    main()
