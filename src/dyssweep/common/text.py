"""Normalising transcripts for scoring, and formatting them as training targets."""

import re
import unicodedata
from collections.abc import Iterator
from functools import cache, lru_cache
from sys import intern
from typing import NamedTuple

from dyssweep.common.english_numerals import ENGLISH_NUMERAL, iter_english_readings
from dyssweep.common.languages import get_base_language
from dyssweep.common.markup import UNINTELLIGIBLE_WORDS, remove_markup
from dyssweep.common.numerals import build_numeral_pattern, iter_numeral_readings
from dyssweep.common.scripts import (
    detect_unspaced_language,
    exceeds_word_length,
    has_unspaced_script,
    join_tokens,
    split_tokens,
)

_APOSTROPHES = (
    "`\x92\u00b4\u02bc\u0384\u055a\u1fbd\u1fbf\u1fef\u1ffd\u2018\u2019\u201b\u2032\u2035\u275b\u275c\uff07\uff40"
)
_APOSTROPHE_LETTERS = "\u02b9\u02bb\u02bd\u02c8\u02ca\u02cb\u05f3\ua78b\ua78c"
"""Typed for an apostrophe, but also part of some orthographies, so a training target keeps them except in English."""
_APOSTROPHE_PATTERN = re.compile(f"[{_APOSTROPHES}{_APOSTROPHE_LETTERS}]")
_NON_INTERNAL_APOSTROPHE = re.compile(r"'(?:(?<!\w')|(?!\w))")
_NUMERAL_BOUNDARY = re.compile("(?=[\uff0c\u00b2\u00b3\u00b9\u00bc-\u00be\u2150-\u215e])")
_FINAL_SIGMA = re.compile("(?<=[\u0390-\u03ce\u1f00-\u1fff])\u03c3(?![\u0390-\u03ce\u1f00-\u1fff])")
_DOTLESS_I_LANGUAGES = ("tr", "az")
_DIGIT = re.compile(r"\d")
_ENGLISH_AM_PM = re.compile(r"(?<![a-z.])([ap])\.m\b")
_REPLACEMENTS = dict.fromkeys(UNINTELLIGIBLE_WORDS, "")
_ENGLISH_REPLACEMENTS = _REPLACEMENTS | {
    "mr": "mister",
    "mrs": "missus",
    "dr": "doctor",
    "ok": "okay",
    "alright": "all right",
}
_FULL_STOPS = {"zh": "。", "ja": "。", "th": ""}
_NUMERAL_CACHE_SIZE = 10_000

Tokens = tuple[str, ...]
_MatchGroups = tuple[tuple[str, str | None], ...]


class Numeral(NamedTuple):
    """A numeral, which `normalize_text` spells as the tokens from index `start` to `end`, and its other readings."""

    start: int
    end: int
    readings: tuple[Tokens, ...]


@lru_cache(64)  # a reference is normalised again for each of its hypotheses
def normalize_text(text: str, language: str = "en", *, fold: bool = True) -> str:
    """Return `text` as it is scored: case-folded tokens, without markup or punctuation, and with numerals spelled out.

    No spoken word is dropped, not even a filler. The function is idempotent.

    Args:
        text: A transcript or a hypothesis.
        language: The language tag that selects the rules for casing and numerals.
        fold: If false, the text is only lower-cased, which preserves spellings such as "ß".
    """
    text = _prepare_text(text, language, fold)
    if _DIGIT.search(text):
        pattern = _compile_numeral_pattern(language)
        text = pattern.sub(lambda match: _spell_numeral(tuple(match.groupdict().items()), language, fold), text)
    return _clean_text(text, language)


@lru_cache(64)
def find_numerals(text: str, language: str = "en") -> tuple[Numeral, ...]:
    """Return the numerals of the unnormalised `text`, with indices into the tokens of `normalize_text(text)`."""
    text = _prepare_text(text, language)
    numerals = []
    token_count = previous_end = 0
    for match in _compile_numeral_pattern(language).finditer(text):
        canonical, *others = _list_readings(tuple(match.groupdict().items()), language)
        start = token_count + len(split_tokens(_clean_text(text[previous_end : match.start()], language)))
        token_count, previous_end = start + len(canonical), match.end()
        numerals.append(Numeral(start, token_count, tuple(others)))
    return tuple(numerals)


def fold_case(name: str) -> str:
    """Return a key that is equal for names that differ only in letter case or Unicode normalisation form."""
    return unicodedata.normalize("NFKC", name).casefold()


def is_sentence(text: str) -> bool:
    """Return whether the unnormalised `text` has more than one word. "X-ray" is one word."""
    text = remove_markup(text)
    word_count = sum(any(map(str.isalnum, token)) for token in text.split())
    return word_count > 1 or exceeds_word_length(text)


def format_training_text(text: str, language: str = "en") -> str:
    """Remove markup, and capitalise and punctuate `text` as Whisper does, so that the adapter learns no new style."""
    code = get_base_language(language)
    apostrophes = _APOSTROPHE_PATTERN if code == "en" else f"[{_APOSTROPHES}]"
    text = " ".join(re.sub(apostrophes, "'", remove_markup(text)).split())
    if text.isupper() and not has_unspaced_script(text):
        text = re.sub(
            r"(?<=[.?!] )\w", lambda match: _capitalize(match[0], code), _convert_capital_i(text, code).lower()
        )
    if code == "en":
        text = re.sub(r"\bi\b", "I", text)
    full_stop = _FULL_STOPS.get(detect_unspaced_language(text) or "", ".") if text[-1:].isalnum() else ""
    return _capitalize(text, code) + full_stop


def _prepare_text(text: str, language: str, fold: bool = True) -> str:
    """Remove markup, and unify case, apostrophes and compatibility characters. Numerals and punctuation remain."""
    text = remove_markup(text)
    if not text.isascii():
        # NFKC would turn an acute accent into a space and a combining mark, "2½" into 21/2, and a Chinese comma into
        # a digit separator.
        text = _NUMERAL_BOUNDARY.sub(" ", _APOSTROPHE_PATTERN.sub("'", text))
        text = unicodedata.normalize("NFKC", text).translate(_COMPATIBILITY_TABLE)
    text = _convert_case(text.replace("`", "'"), language, fold)
    if ".m" in text and get_base_language(language) == "en":
        text = _ENGLISH_AM_PM.sub(r"\1m ", text)
    return text


def _convert_case(text: str, language: str, fold: bool = True) -> str:
    text = _convert_capital_i(text, get_base_language(language))
    if not fold or text.isascii():
        return text.lower()
    # Folding decomposes some letters, and replaces the final form of sigma, which is restored for legibility.
    text = unicodedata.normalize("NFKC", text.casefold().replace("i\u0307", "i"))
    return _FINAL_SIGMA.sub("\u03c2", text) if "\u03c3" in text else text


def _convert_capital_i(text: str, code: str) -> str:
    """Lower-case the two capitals for which Unicode's default mapping is wrong in Turkish and Azerbaijani."""
    text = text.replace("\u0130", "i")
    return text.replace("I", "\u0131") if code in _DOTLESS_I_LANGUAGES else text


def _capitalize(text: str, code: str) -> str:
    initial = "\u0130" if text.startswith("i") and code in _DOTLESS_I_LANGUAGES else text[:1].upper()
    return initial + text[1:]


def _clean_text(text: str, language: str) -> str:
    """Remove punctuation from the result of `_prepare_text`, and unify spellings and spaces."""
    replacements = _REPLACEMENTS
    if get_base_language(language) == "en":
        text = text.replace("%", " percent ").replace("&", " and ")
        replacements = _ENGLISH_REPLACEMENTS
    text = text.translate(_PUNCTUATION_TABLE)
    if "'" in text:
        text = _NON_INTERNAL_APOSTROPHE.sub(" ", " ".join(split_tokens(text)))
    tokens = split_tokens(text)
    if not replacements.keys().isdisjoint(tokens):
        tokens = " ".join(replacements.get(token, token) for token in tokens).split()
    return join_tokens(tokens)


@cache
def _compile_numeral_pattern(language: str) -> re.Pattern[str]:
    return re.compile(ENGLISH_NUMERAL if get_base_language(language) == "en" else build_numeral_pattern(language))


def _iter_readings(groups: _MatchGroups, language: str) -> Iterator[str]:
    if get_base_language(language) == "en":
        return iter_english_readings(dict(groups))
    return iter_numeral_readings(dict(groups), language)


@lru_cache(_NUMERAL_CACHE_SIZE)
def _spell_numeral(groups: _MatchGroups, language: str, fold: bool) -> str:
    return f" {_prepare_text(next(_iter_readings(groups, language)), language, fold)} "


@lru_cache(_NUMERAL_CACHE_SIZE)
def _list_readings(groups: _MatchGroups, language: str) -> list[Tokens]:
    """Return a numeral's distinct readings as normalised tokens, beginning with the canonical one."""
    readings = dict.fromkeys(_iter_readings(groups, language))
    texts = dict.fromkeys(_clean_text(_prepare_text(reading, language), language) for reading in readings)
    return [tuple(map(intern, split_tokens(text))) for text in texts]


class _CompatibilityTable(dict[int, str]):
    """A lazily filled `str.translate` table that removes invisible characters, and makes digits and slashes ASCII."""

    def __missing__(self, code_point: int) -> str:
        character = chr(code_point)
        # Soft hyphens, joiners and variation selectors occur inside words.
        if unicodedata.category(character) == "Cf" or "VARIATION SELECTOR" in unicodedata.name(character, ""):
            character = ""
        elif character.isdecimal():
            character = str(int(character))
        self[code_point] = character
        return character


class _PunctuationTable(dict[int, str]):
    """A lazily filled `str.translate` table that keeps letters, marks, digits and apostrophes."""

    def __missing__(self, code_point: int) -> str:
        character = chr(code_point)
        self[code_point] = character if unicodedata.category(character)[0] in "LMN" or character == "'" else " "
        return self[code_point]


_COMPATIBILITY_TABLE = _CompatibilityTable({0x2044: "/", 0x02BC: "'", 0x066B: ".", 0x066C: ","})
_PUNCTUATION_TABLE = _PunctuationTable()
