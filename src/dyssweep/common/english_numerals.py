"""The ordinary readings of English numerals. Each generator yields the canonical reading first."""

import re
from collections.abc import Iterable, Iterator
from decimal import Decimal
from itertools import islice, product

from dyssweep.common.numerals import MAX_NUMBER_DIGITS, NumeralGroups, spell_integer

_CURRENCIES = {
    "$": ("dollar", "dollars", "cent", "cents"),
    "£": ("pound", "pounds", "penny", "pence"),
    "€": ("euro", "euros", "cent", "cents"),
    "¥": ("yen", "yen", "sen", "sen"),
    "₹": ("rupee", "rupees", "paisa", "paise"),
}
_CURRENCY_SYMBOLS = "".join(_CURRENCIES)
_SCALES = {"hundred": 10**2, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
_SCALE_ABBREVIATIONS = {"k": "thousand", "m": "million", "b": "billion", "bn": "billion"}
_SUFFIX_READINGS = {
    "": [""],
    "%": ["percent", "per cent"],
    "°": ["degrees", "degree"],
    "°c": ["degrees c", "degrees celsius", "degrees centigrade"],
    "°f": ["degrees f", "degrees fahrenheit"],
    "¢": ["cents", "cent"],
    "p": ["p", "pence"],
    "am": ["am", "a m"],
    "pm": ["pm", "p m"],
}
_PREFIX_READINGS = {"": [""], "#": ["", "number"], "+": ["", "plus"]} | {
    sign: ["minus", "negative"] for sign in "-\u2212"
}
_MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
_MONTH = "|".join(f"{month[:3]}(?:{month[3:]})?" for month in _MONTHS)
# A lookbehind must have a fixed width, so each spelling has its own.
_AFTER_MONTH = "|".join(rf"(?<=\b{name}\ )" for month in _MONTHS for name in (month, month[:3], rf"{month[:3]}\."))
_DENOMINATORS = {2: [("half", "halves")], 4: [("quarter", "quarters"), ("fourth", "fourths")]}
_COMMON_DENOMINATORS = {*range(2, 11), 16, 32, 64, 100, 1000}
_YEARS = range(1100, 2100)
_MAX_COMBINATIONS = 256

_INTEGER = r"(?:\d{1,3}(?:,\d\d){0,4}(?:,\d{3})+(?!\d)|\d+)"
_AMOUNT = rf"(?:{_INTEGER}(?:\.\d+){{0,4}}|(?<![\w.])\.\d+)"
ENGLISH_NUMERAL = rf"""(?x)(?=[-+\u2212\#{_CURRENCY_SYMBOLS}.\d])
    (?P<after_month>{_AFTER_MONTH})?(?P<prefix>(?<![^\s(])[-+\u2212\#])?(?:
        (?P<time>\d{{1,2}}:\d\d)(?!\d)
      | (?:(?P<whole>\d{{1,4}})[ -])?(?P<fraction>\d{{1,3}}/(?:1000|\d{{1,3}}))(?:st|nd|rd|th)?s?(?!/?\w)
      | (?P<sequence>\d{{1,4}}(?:[-\u2013/]\d{{1,4}}){{1,4}})(?![.,:/]?\w)
      | (?P<decade>\d{{1,3}}0)'?s\b
      | (?P<ordinal>{_INTEGER})(?:st|nd|rd|th)\b
      | (?P<currency>[{_CURRENCY_SYMBOLS}])?(?P<amount>{_AMOUNT})
        (?(currency)(?:[-\u2013](?P=currency)?(?P<range_end>{_AMOUNT}))?)
        (?P<scale>\ (?:{"|".join(_SCALES)})\b|(?(currency)(?:bn|[kmb])\b|(?!)))?
        (?(currency)|(?:\ ?(?P<trailing_currency>[{_CURRENCY_SYMBOLS}])(?!\d))?)
    )(?:\ ?(?P<suffix>°[cf]\b|[%°¢]|[ap]m\b|(?<=\d)p\b))?
    (?=(?P<before_range_end>[-\u2013]\d)?)(?=(?P<before_month>\ (?:of\ )?(?:{_MONTH})\b)?)"""


def iter_english_readings(numeral: NumeralGroups) -> Iterator[str]:
    """Yield the readings of a match of `ENGLISH_NUMERAL` in lower-case text."""
    prefixes, suffixes = _PREFIX_READINGS[numeral["prefix"] or ""], _SUFFIX_READINGS[numeral["suffix"] or ""]
    affixes = list(product(prefixes, suffixes, ["", "to"] if numeral["before_range_end"] else [""]))
    for reading in _iter_unaffixed_readings(numeral):
        for prefix, suffix, preposition in affixes:
            yield f"{prefix} {reading} {suffix} {preposition}"
    if (numeral["time"] or numeral["amount"]) in ("12", "12:00"):
        yield from {"am": ["midnight"], "pm": ["noon", "midday", "twelve noon"]}.get(numeral["suffix"], [])


def _iter_unaffixed_readings(numeral: NumeralGroups) -> Iterator[str]:
    if numeral["time"]:
        hour, minute = map(int, numeral["time"].split(":"))
        yield from _iter_time_readings(hour, minute)
        if 12 < hour < 24:
            reading = _spell_pair(hour - 12, minute)
            yield from (f"{reading} pm", reading if minute else f"{reading} o'clock")
    elif numeral["fraction"]:
        yield from _iter_fraction_readings(numeral["whole"], *numeral["fraction"].split("/"))
    elif numeral["sequence"]:
        yield from _iter_sequence_readings(numeral["sequence"])
    elif numeral["decade"]:
        yield from _iter_decade_readings(numeral["decade"])
    elif numeral["ordinal"]:
        yield from _iter_ordinal_readings(numeral["ordinal"].replace(",", ""))
        yield from _iter_day_readings(numeral, numeral["ordinal"])
    else:
        scale = (numeral["scale"] or "").strip()
        scale = _SCALE_ABBREVIATIONS.get(scale, scale)
        symbol = numeral["currency"] or numeral["trailing_currency"]
        if numeral["range_end"]:
            starts = [*_iter_amount_readings(numeral["amount"]), *_iter_money_readings(numeral["amount"], "", symbol)]
            yield from _iter_combinations([starts, ["to"], _iter_money_readings(numeral["range_end"], scale, symbol)])
        elif symbol:
            yield from _iter_money_readings(numeral["amount"], scale, symbol)
        else:
            yield from _iter_amount_readings(numeral["amount"], scale)
            yield from _iter_day_readings(numeral, numeral["amount"])


def _iter_amount_readings(amount: str, scale: str = "") -> Iterator[str]:
    """Read an integer or a decimal, which may be followed by a word such as "million"."""
    integer, *decimal_parts = amount.split(".")
    readings = _iter_decimal_readings(integer, decimal_parts) if decimal_parts else _iter_integer_readings(integer)
    for reading in readings:
        yield f"{reading} {scale}"
    if scale and len(decimal_parts) <= 1 and len(amount) <= 6:
        value = Decimal(amount.replace(",", "")) * _SCALES[scale]
        if value == int(value) and value < 10**MAX_NUMBER_DIGITS:
            yield from _iter_cardinal_readings(int(value))
    if not scale and re.fullmatch(r"[1-9]\d{0,2}\.\d\d", amount):  # a price or a time of day
        first, second = int(integer), int(decimal_parts[0])
        yield _spell_pair(first, second)
        if first <= 12 and second in (15, 30, 45):
            yield from _iter_time_readings(first, second)


def _iter_integer_readings(integer: str) -> Iterator[str]:
    digits = integer.replace(",", "")
    if len(digits) > MAX_NUMBER_DIGITS:
        yield from _iter_digit_readings(digits)
        return
    number = int(digits)
    if digits.startswith("0"):
        yield from _iter_digit_readings(digits)
    elif integer == digits and number in _YEARS:
        yield spell_integer(number, form="year")
    yield from _iter_cardinal_readings(number)
    if integer == digits:
        yield from _iter_digit_readings(digits)
        if 100 < number < 10_000 and number % 100:
            yield from (_spell_pair(*divmod(number, 100), zero) for zero in ("oh", "o", "zero"))
        elif len(digits) in (6, 8):
            pairs = re.findall(r"\d\d", digits)
            yield from _iter_combinations(
                _iter_digit_readings(pair) if pair.startswith("0") else [spell_integer(int(pair))] for pair in pairs
            )


def _iter_cardinal_readings(number: int) -> Iterator[str]:
    yield from _iter_wordings(spell_integer(number))
    hundreds, remainder = divmod(number, 100)
    if 10 < hundreds < 100 and hundreds % 10:
        tail = f" and {spell_integer(remainder)}" if remainder else ""
        yield from _iter_wordings(f"{spell_integer(hundreds)} hundred{tail}")
    for scale in ("million", "billion", "trillion"):
        multiple = Decimal(number) / _SCALES[scale]
        if multiple == Decimal("0.5"):
            yield f"half a {scale}"
        elif 1 < multiple < 1000 and multiple % 1 and not multiple * 100 % 1:
            yield from (f"{reading} {scale}" for reading in _iter_amount_readings(str(multiple)))


def _iter_wordings(spelling: str) -> Iterator[str]:
    """Yield `spelling` with and without each "and", and with "a hundred" and "hundred" for "one hundred"."""
    first_part, *other_parts = spelling.split(" and ")
    for wording in _iter_combinations([[first_part], *([f"and {part}", part] for part in other_parts)]):
        yield wording
        if wording.startswith("one "):
            yield f"a {wording[4:]}"
            yield wording[4:]


def _iter_ordinal_readings(digits: str) -> Iterator[str]:
    if len(digits) > MAX_NUMBER_DIGITS:
        return _iter_digit_readings(digits)
    return _iter_wordings(spell_integer(int(digits), form="ordinal"))


def _iter_digit_readings(digits: str) -> Iterator[str]:
    """Read each digit, with each name of zero, and with "double" for a repeated digit."""
    words = [spell_integer(int(digit)) for digit in digits]
    spelling = " ".join(words)
    for zero in ("zero", "oh", "o", "nought") if "zero" in words else ("zero",):
        reading = spelling.replace("zero", zero)
        yield reading
        yield re.sub(r"\b(\w+) \1\b", r"double \1", reading)
        yield re.sub(r"\b(\w+) \1\b", r"double \1", re.sub(r"\b(\w+) \1 \1\b", r"triple \1", reading))
    if len(words) <= MAX_NUMBER_DIGITS:  # a speaker may say "double" for only some of the repeated digits
        runs = [match[0] for match in re.finditer(r"\b(\w+)(?: \1\b)?", spelling.replace("zero", "oh"))]
        yield from _iter_combinations([run, re.sub(r"\w+ ", "double ", run)] for run in runs)
    if words.count("zero") > 1 and len(words) <= MAX_NUMBER_DIGITS:
        yield from _iter_combinations(["zero", "oh"] if word == "zero" else [word] for word in words)


def _iter_decimal_readings(integer: str, decimal_parts: list[str]) -> Iterator[str]:
    integer_readings = list(_iter_integer_readings(integer)) if integer else ["", "zero"]
    if len(integer) == 4 and integer.isdecimal() and not integer.startswith("0"):
        integer_readings.insert(0, spell_integer(int(integer)))  # not a year
    if integer == "0":
        integer_readings.append("")
    choices: list[Iterable[str]] = [integer_readings]
    for digits in decimal_parts:
        readings = [*_iter_digit_readings(digits), *_iter_digit_readings(digits.rstrip("0") or "0")]
        if len(digits) == 2 and not digits.startswith("0"):
            readings.append(spell_integer(int(digits)))
        choices += [["point", "dot"] if len(decimal_parts) > 1 else ["point"], readings]
    yield from _iter_combinations(choices)
    if decimal_parts == ["5"]:
        yield from [f"{integer_readings[0]} and a half"] if integer.strip("0") else ["half", "a half", "one half"]


def _iter_money_readings(amount: str, scale: str, symbol: str) -> Iterator[str]:
    unit, plural_unit, subunit, plural_subunit = _CURRENCIES[symbol]
    price = re.fullmatch(r"([\d,]{0,15})(?:\.(\d\d))?", amount)
    if scale or not price:
        yield from _iter_combinations([_iter_amount_readings(amount, scale), [plural_unit, unit]])
        return
    unit_count, subunit_count = int(price[1].replace(",", "") or 0), int(price[2] or 0)
    numbers = list(_iter_cardinal_readings(unit_count))
    if 100 < unit_count < 10_000 and unit_count % 100:
        numbers.append(_spell_pair(*divmod(unit_count, 100)))
    # The singular is also attributive, as in "a $5 bill".
    units = [f"one {unit}", f"a {unit}"] if unit_count == 1 else _iter_combinations([numbers, [plural_unit, unit]])
    if not subunit_count:
        yield from units
        return
    cents = spell_integer(subunit_count)
    subunit_names = [subunit] if subunit_count == 1 else [plural_subunit, subunit]
    named_cents = [f"{cents} {name}" for name in subunit_names + ["p"] * (symbol == "£")]
    if not unit_count:
        yield from named_cents
    yield from _iter_combinations([units, [cents, *named_cents, *(f"and {reading}" for reading in named_cents)]])
    yield _spell_pair(unit_count, subunit_count)
    yield from _iter_combinations([_iter_amount_readings(amount), [plural_unit]])


def _iter_time_readings(hour: int, minute: int) -> Iterator[str]:
    hour_name = spell_integer(hour)
    if minute == 0:
        yield from (f"{hour_name} {suffix}" for suffix in ("", "o'clock", "o clock", "oclock"))
        yield from {0: ["midnight"], 12: ["noon", "midday", "twelve noon"]}.get(hour, [])
        yield f"{'oh' if hour < 10 else ''} {hour_name} hundred"
        return
    yield from (_spell_pair(hour, minute, zero) for zero in ("oh", "o", "zero"))
    if hour < 10:
        yield f"oh {_spell_pair(hour, minute)}"
    if minute >= 60:
        return
    offsets = ((minute, ["past", "after"], hour), (60 - minute, ["to", "till", "before"], hour + 1))
    for offset, prepositions, nearest_hour in offsets:
        if offset <= 30:
            names = [spell_integer(offset), f"{spell_integer(offset)} minute{'s' * (offset > 1)}"]
            names += {15: ["quarter", "a quarter"], 30: ["half"] * (nearest_hour == hour)}.get(offset, [])
            yield from _iter_combinations([names, prepositions, [spell_integer(nearest_hour % 12 or 12)]])


def _iter_fraction_readings(whole: str | None, numerator: str, denominator: str) -> Iterator[str]:
    top, bottom = int(numerator), int(denominator)
    top_name, bottom_name = spell_integer(top), spell_integer(bottom)
    fractions = []
    if bottom > 1:
        ordinal = spell_integer(bottom, form="ordinal").removeprefix("one ")
        for singular, plural in _DENOMINATORS.get(bottom, [(ordinal, f"{ordinal}s")]):
            article = "an" if singular[0] == "e" else "a"
            fractions += [f"{top_name} {singular if top == 1 else plural}", f"{top_name} {singular}"]
            fractions += [f"{article} {singular}"] * (top == 1)
        if top == 1:  # "fifth" alone is an ordinal
            fractions += {2: ["half", "half a", "half an"], 4: ["quarter"]}.get(bottom, [])
    if not (top < bottom and bottom in _COMMON_DENOMINATORS):  # more likely 24/7 or 9/11 than a fraction
        fractions.insert(0, f"{top_name} {bottom_name}")
    fractions += [f"{top_name} {word} {bottom_name}" for word in ("over", "out of", "slash")]
    if whole:
        yield from _iter_combinations([_iter_integer_readings(whole), ["and", ""], fractions])
    else:
        yield from fractions
        yield from _iter_date_readings(top, bottom, [""])


def _iter_sequence_readings(sequence: str) -> Iterator[str]:
    """Read numbers that are joined by hyphens or slashes: a telephone number, a range, a score or a date."""
    parts = re.split(r"\D", sequence)
    digit_readings = list(_iter_digit_readings("".join(parts)))
    if re.fullmatch(r"(?:\d-)?(?:\d{3}-)+\d\d(?!00)\d\d", sequence):
        yield digit_readings[0]
    part_readings = [list(_iter_integer_readings(part)) for part in parts]
    yield from _iter_combinations(part_readings)
    yield from digit_readings
    if len(parts) == 2:
        scores = [["nil", "nothing"] if part == "0" else [spell_integer(int(part))] for part in parts]
        yield from _iter_combinations(scores)
        yield from _iter_combinations([part_readings[0], ["to", "through", "dash"], part_readings[1]])
    elif len(parts) == 3:
        year_index = 0 if len(parts[0]) == 4 else 2
        first, second = (int(part) for index, part in enumerate(parts) if index != year_index)
        yield from _iter_date_readings(first, second, part_readings[year_index])


def _iter_date_readings(first: int, second: int, years: list[str]) -> Iterator[str]:
    """Read `first` and `second` as a month and a day, in either order."""
    for month, day in ((first, second), (second, first)):
        if 1 <= month <= 12 and 1 <= day <= 31:
            name, ordinal = _MONTHS[month - 1], spell_integer(day, form="ordinal")
            dates = [f"{name} {ordinal}", f"{name} the {ordinal}", f"{ordinal} of {name}", f"the {ordinal} of {name}"]
            yield from _iter_combinations([dates, years])


def _iter_day_readings(numeral: NumeralGroups, digits: str) -> Iterator[str]:
    """Read `digits` as a day of the month, if the numeral is next to the name of a month."""
    if len(digits) > 2 or not digits.isdecimal():
        return
    ordinal = spell_integer(int(digits), form="ordinal")
    if numeral["after_month"] is not None:
        yield from (ordinal, f"the {ordinal}")
    if numeral["before_month"]:
        yield from _iter_combinations([["", "the"], [ordinal], ["", "of"]])


def _iter_decade_readings(digits: str) -> Iterator[str]:
    number = int(digits)
    spellings = [spell_integer(number, form="year" if number in _YEARS else "cardinal"), spell_integer(number)]
    for spelling in spellings:
        yield from _iter_wordings(f"{spelling[:-1]}ies" if spelling.endswith("y") else f"{spelling}s")


def _spell_pair(first: int, second: int, zero: str = "oh") -> str:
    """Spell (7, 5) as "seven oh five", (7, 30) as "seven thirty" and (7, 0) as "seven"."""
    if second == 0:
        return spell_integer(first)
    return f"{spell_integer(first)} {zero if second < 10 else ''} {spell_integer(second)}"


def _iter_combinations(choices: Iterable[Iterable[str]]) -> Iterator[str]:
    """Yield each concatenation of one string from each of `choices`, up to `_MAX_COMBINATIONS` of them."""
    return map(" ".join, islice(product(*map(dict.fromkeys, choices)), _MAX_COMBINATIONS))
