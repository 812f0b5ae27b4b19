"""The readings of numerals in languages other than English, from num2words and the Unicode CLDR."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any

from dyssweep.common.languages import get_base_language, load_locale

if TYPE_CHECKING:  # the libraries are imported lazily, because `dyssweep --help` imports this module
    from unicode_rbnf import RbnfEngine

MAX_NUMBER_DIGITS = 15

NumeralGroups = Mapping[str, Any]
"""The `groupdict` of a numeral's match, which alone determines its readings."""

_YEARS = range(1100, 2100)
_ORDINAL_SUFFIXES = {"fr": "er|[rè]?e|ème", "nl": "e|de|ste"} | dict.fromkeys(("es", "it", "pt"), r"\.?[oa]")
_PERCENT_FORMATS = {"zh": "百分之{}", "yue": "百分之{}", "ko": "{} 퍼센트", "vi": "{} phần trăm", "ar": "{} بالمئة"}
"""For the languages in which the CLDR has only the symbol."""


def build_numeral_pattern(language: str) -> str:
    """Return the pattern of a numeral with the digit groups and the decimal separator of `language`."""
    # The CLDR has one group separator for each locale, but languages with a decimal comma use points and spaces alike.
    if _get_decimal_symbol(language) == ",":
        groups = r"(?:\.\d{3})+|(?:'\d{3})+"
        if _list_cardinals("1", language):  # digits that are not spelled out would be regrouped by a second pass
            groups += r"|(?: \d{3})+"
    else:
        groups = r"(?:,\d\d)*(?:,\d{3})+|(?:'\d{3})+"
    ordinal_suffixes = _ORDINAL_SUFFIXES.get(get_base_language(language), "(?!)")
    return (
        r"(?P<is_chained>(?<=\d[.,]))?(?P<minus_sign>(?<![^\s(])[-\u2212])?"
        rf"(?P<prefix>[%€])?(?P<integer>(?!0)\d{{1,3}}(?:{groups})(?!\d)|\d+)"
        r"(?:(?(is_chained)(?!))(?P<separator>[.,])(?P<fraction>\d+)(?![.,]?\d)"  # 1.2.2020 has no decimal
        rf"|(?P<ordinal>\.(?= \w)|(?:{ordinal_suffixes})\b))?(?: ?(?P<suffix>[%€])(?!\d))?"
    )


def iter_numeral_readings(numeral: NumeralGroups, language: str) -> Iterator[str]:
    """Yield the readings of a match of `build_numeral_pattern`, beginning with the canonical one."""
    symbol = numeral["prefix"] or numeral["suffix"]
    sign_format = _get_negative_format(language) if numeral["minus_sign"] else "{}"
    unit_format = _get_unit_format(symbol, numeral["integer"], language) if symbol else "{}"
    for reading in _iter_number_readings(numeral, language):
        yield sign_format.format(unit_format.format(reading))
    if symbol == "€" and len(numeral["fraction"] or "") == 2:  # a price, as in "drei Euro fünfzig"
        cent_count = int(numeral["fraction"])
        cents = _spell_cardinal(str(cent_count), language) if cent_count else ""
        for reading in _list_cardinals(re.sub(r"\D", "", numeral["integer"]), language):
            yield sign_format.format(f"{unit_format.format(reading)} {cents}")


@lru_cache(10_000)
def spell_integer(number: int, language: str = "en", form: str = "cardinal") -> str:
    """Return num2words' spelling of `number`. `form` is `cardinal`, `ordinal` or `year`."""
    from num2words import num2words

    return num2words(number, lang=language, to=form)


def _iter_number_readings(numeral: NumeralGroups, language: str) -> Iterator[str]:
    digits = re.sub(r"\D", "", numeral["integer"])
    fraction = numeral["fraction"] or ""
    if len(digits + fraction) > MAX_NUMBER_DIGITS or not _list_cardinals("1", language):
        parts = [_spell_cardinal(part, language) for part in (digits, fraction) if part]
        yield " ".join([*parts, numeral["ordinal"] or ""])
        return

    if fraction:
        yield from _iter_decimal_readings(digits, fraction, language)
        if numeral["separator"] != _get_decimal_symbol(language):  # a time of day, such as 14.30
            yield f"{_spell_cardinal(digits, language)} {_spell_cardinal(fraction, language)}"
        return
    ordinals = _list_cldr_readings(digits, language, "ORDINAL") if numeral["ordinal"] else []
    if numeral["ordinal"] and numeral["ordinal"] != ".":
        yield from ordinals
        yield f"{_spell_cardinal(digits, language)} {numeral['ordinal']}"
        return
    yield from _list_cardinals(digits, language) or [digits]
    yield from ordinals
    if " " in numeral["integer"]:
        yield " ".join(_spell_cardinal(group, language) for group in numeral["integer"].split())
    if numeral["integer"] == digits:
        spelling = _spell_digits(digits, language)
        yield spelling
        if get_base_language(language) == "zh":  # years and telephone numbers have other names for 0 and 1
            yield from (spelling.replace("零", "\u3007"), spelling.replace("一", "幺"))
        if int(digits) in _YEARS:
            yield from _list_cldr_readings(digits, language, "YEAR")


def _iter_decimal_readings(digits: str, fraction: str, language: str) -> Iterator[str]:
    """Yield the readings with the decimal places as single digits, and then as one number."""
    from num2words import CONVERTER_CLASSES

    readings = _list_cldr_readings(f"{digits}.{fraction}", language, "CARDINAL")
    yield from readings
    # num2words misreads the decimals of several languages, so only its word for the separator is used.
    separator = getattr(CONVERTER_CLASSES.get(get_base_language(language)), "pointword", None)
    separator = separator if isinstance(separator, str) and "." not in separator else ""
    if separator or not readings:
        yield f"{_spell_cardinal(digits, language)} {separator} {_spell_digits(fraction, language)}"
    if not fraction.startswith("0"):
        last_word = _spell_cardinal("5", language)
        for reading in _list_cldr_readings(f"{digits}.5", language, "CARDINAL"):
            if reading.endswith(last_word):
                yield reading.removesuffix(last_word) + _spell_cardinal(fraction, language)


def _spell_cardinal(digits: str, language: str) -> str:
    return next(iter(_list_cardinals(digits, language)), digits)


def _spell_digits(digits: str, language: str) -> str:
    return " ".join(_spell_cardinal(digit, language) for digit in digits)


@lru_cache(10_000)
def _list_cardinals(digits: str, language: str) -> list[str]:
    """Return num2words' spelling, and the CLDR's in each gender and case. Each has languages that the other lacks."""
    from num2words import CONVERTER_CLASSES

    if len(digits) > MAX_NUMBER_DIGITS:
        return []
    readings = []
    code = get_base_language(language)
    if code == "am":  # num2words hangs on some Amharic numbers, and the CLDR misspells the tens
        return []
    if code in CONVERTER_CLASSES:
        with suppress(NotImplementedError, OverflowError):
            readings.append(spell_integer(int(digits), code))
    if code == "de":  # "hundert" is as usual as "einhundert"
        readings += [re.sub("^ein(?=hundert|tausend)", "", reading) for reading in readings]
    return readings + _list_cldr_readings(digits, language, "CARDINAL")


def _list_cldr_readings(number: str, language: str, purpose: str) -> list[str]:
    """Return the CLDR's spellings of `number`, the default first. `purpose` names a `FormatPurpose`."""
    from unicode_rbnf import FormatPurpose
    from unicode_rbnf.engine import RbnfError

    engine = _load_cldr_rules(language)
    if engine is None:
        return []
    try:
        result = engine.format_number(number, FormatPurpose[purpose])
    except (RbnfError, ValueError):  # the language has no rules for this purpose or this number
        return []
    texts = {name: text for name, text in result.text_by_ruleset.items() if not name.endswith("-days")}
    default_text = texts.get("spellout-cardinal") or texts.get("spellout-ordinal-masculine") or result.text
    readings = [default_text, *texts.values()]
    # The Japanese rules write the decimal point as a middle dot, and some rules fall back to digits.
    return [reading.replace("・", "点") for reading in readings if not re.search(r"\d", reading)]


@cache
def _load_cldr_rules(language: str) -> "RbnfEngine | None":
    from unicode_rbnf import RbnfEngine

    locale = load_locale(language)
    code = "no" if locale.language == "nb" else locale.language
    for name in (f"{code}_{locale.territory}", f"{code}_{locale.script}", code):
        if name in RbnfEngine.get_supported_languages():
            return RbnfEngine.for_language(name)
    return None


@cache
def _get_decimal_symbol(language: str) -> str:
    from babel.numbers import get_decimal_symbol

    return get_decimal_symbol(load_locale(language))


def _get_negative_format(language: str) -> str:
    """Return the format string that adds the word for "minus" to a reading, if the CLDR has one."""
    positive, negative = (next(iter(_list_cldr_readings(number, language, "CARDINAL")), "") for number in ("5", "-5"))
    return negative.replace(positive, "{}") if positive and positive in negative else "{}"


def _get_unit_format(symbol: str, integer: str, language: str) -> str:
    """Return the format string that adds the name of `symbol` to a reading, in the plural form for `integer`."""
    from babel.numbers import get_currency_name
    from babel.units import format_unit

    locale = load_locale(language)
    count = int(re.sub(r"\D", "", integer)[-3:])
    if symbol == "€":
        return f"{{}} {get_currency_name('EUR', count, locale)}"
    return _PERCENT_FORMATS.get(locale.language) or re.sub(
        r"\d+", " {} ", format_unit(count, "concentr-percent", locale=locale)
    )
