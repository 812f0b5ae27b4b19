"""Validating language tags against the Unicode CLDR, through Babel."""

from functools import cache
from typing import TYPE_CHECKING

from dyssweep.errors import ConfigError, format_parameter

if TYPE_CHECKING:  # Babel is imported lazily, because `dyssweep --help` imports this module
    from babel import Locale

DEFAULT_LANGUAGE = "en"


def resolve_language(tag: str) -> str:
    """Return the canonical form of a language tag: `de` for `DE`, `deu` or `de-DE`, and `de-CH` for `de_ch`.

    Raises:
        ConfigError: If `tag` does not begin with a known language code.
    """
    if tag == DEFAULT_LANGUAGE:
        return tag
    from babel import Locale
    from babel.core import get_global, get_locale_identifier, parse_locale

    names_by_code = Locale(DEFAULT_LANGUAGE).languages
    try:
        code, territory, script, *_ = parse_locale(str(tag).strip().replace("-", "_"))
    except ValueError:
        code, territory, script = "", None, None
    code = get_base_language(get_global("language_aliases").get(code, code))
    if code not in names_by_code:
        codes_by_name = {name.lower(): code for code, name in names_by_code.items()}
        example = codes_by_name.get(str(tag).lower(), "de or de-CH").replace("_", "-")
        raise ConfigError(f"{format_parameter('language')}: '{tag}' is not a language code. Use one such as {example}.")
    _, default_territory, default_script, *_ = parse_locale(get_global("likely_subtags").get(code, code))
    if territory in (None, default_territory) and script in (None, default_script):
        return code
    return get_locale_identifier((code, territory, script), sep="-")


@cache
def get_base_language(tag: str) -> str:
    """Return the language code of `tag`, without its script and region."""
    return tag.replace("_", "-").partition("-")[0].lower()


@cache
def load_locale(tag: str) -> "Locale":
    """Return the CLDR locale that is closest to `tag`, which is the root locale if the CLDR lacks the language."""
    from babel import Locale, UnknownLocaleError

    for identifier in (tag.replace("-", "_"), get_base_language(tag)):
        try:
            return Locale.parse(identifier)
        except (UnknownLocaleError, ValueError):
            continue
    return Locale("root")
