"""Rendering the Jinja templates in `dashboards/` as self-contained pages that make no network request."""

from importlib.resources import files
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

_TEMPLATE_DIRECTORIES = [
    Path(__file__).parents[1] / "dashboards",  # in a wheel
    Path(__file__).parents[4] / "dashboards",  # in a source checkout
]
_GENERATOR_TAG_SEARCH_BYTES = 500


def render_template(template_name: str, **variables: object) -> str:
    """Render a template with HTML autoescaping.

    Args:
        template_name: The name of a file in `dashboards/`.
        variables: The template's variables. `plotly`, the source of plotly.js, is added to them.
    """
    environment = Environment(
        loader=FileSystemLoader(_TEMPLATE_DIRECTORIES), autoescape=True, undefined=StrictUndefined
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "ensure_ascii": False, "allow_nan": False}
    plotly_source = (files("plotly") / "package_data" / "plotly.min.js").read_text(encoding="utf-8")
    return environment.get_template(template_name).render(plotly=plotly_source, **variables)


def is_generated_page(path: Path, generator: str) -> bool:
    """Return whether `path` is a page whose `generator` meta tag matches, so that it can be regenerated."""
    if not path.is_file():
        return False
    tag = f'<meta name="generator" content="{generator}">'
    with path.open("rb") as file:
        return tag.encode() in file.read(_GENERATOR_TAG_SEARCH_BYTES)
