"""Tokenising text in any writing system. In an unspaced script, such as Han or Thai, each character is a token."""

from collections.abc import Iterable
from functools import cache
from typing import Any

# Line_Break=Complex_Context is Unicode's class for Thai, Lao, Khmer, Burmese and related scripts.
_UNSPACED = (
    r"\p{Han}\p{Hiragana}\p{Katakana}ー〆\p{Bopomofo}\p{Yi}\p{Tibetan}\p{Javanese}\p{Balinese}"
    r"\p{Line_Break=Complex_Context}"
)
_MAX_WORD_LENGTHS = {
    r"\p{Han}": 3,
    r"[\p{Hiragana}\p{Katakana}ー]": 5,
    rf"[[{_UNSPACED}]--[\p{{Han}}\p{{Hira}}\p{{Kana}}ー]]": 7,
}
"""For each class of unspaced characters, the length above which a string is unlikely to be a single word."""
_LANGUAGES_BY_SCRIPT = {r"[\p{Hiragana}\p{Katakana}]": "ja", r"\p{Han}": "zh", r"\p{Thai}": "th"}


def has_unspaced_script(text: str) -> bool:
    """Return whether `text` has a character of a script that does not separate words with spaces."""
    return not text.isascii() and _compile(f"[{_UNSPACED}]").search(text) is not None


def split_tokens(text: str) -> list[str]:
    """Split `text` into the units that are scored: words, and single characters of unspaced scripts."""
    if text.isascii():
        return text.split()
    return _compile(rf"[{_UNSPACED}]|[^\s{_UNSPACED}]+").findall(text)


def join_tokens(tokens: Iterable[str]) -> str:
    """Join `tokens` with spaces, except next to a character of an unspaced script. `split_tokens` is the inverse."""
    text = " ".join(tokens)
    if not has_unspaced_script(text):
        return text
    text = _compile(rf" (?=[{_UNSPACED}])|(?<=[{_UNSPACED}]) ").sub("", text)
    # NFKC decomposes the Thai and Lao vowel AM, which is written and counted as one character.
    return text.replace("\u0e4d\u0e32", "\u0e33").replace("\u0ecd\u0eb2", "\u0eb3")


def exceeds_word_length(text: str) -> bool:
    """Return whether `text` has too many unspaced characters to be a single word."""
    if not has_unspaced_script(text):
        return False
    word_count = sum(len(_compile(script).findall(text)) / length for script, length in _MAX_WORD_LENGTHS.items())
    return word_count > 1


def detect_unspaced_language(text: str) -> str | None:
    """Return `ja`, `zh` or `th` if most tokens of `text` are in that language's scripts, and otherwise None."""
    if text.isascii() or 2 * len(_compile(f"[{_UNSPACED}]").findall(text)) <= len(split_tokens(text)):
        return None
    return next((code for script, code in _LANGUAGES_BY_SCRIPT.items() if _compile(script).search(text)), None)


@cache
def _compile(pattern: str) -> Any:
    import regex  # slow to import, and ASCII text does not need Unicode's script properties

    return regex.compile(pattern, regex.VERSION1)
