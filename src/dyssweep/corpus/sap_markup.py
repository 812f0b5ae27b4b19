"""Parsing the transcript markup of the Speech Accessibility Project (SAP)."""

import re
from dataclasses import dataclass

from dyssweep.common.markup import tidy_punctuation
from dyssweep.errors import InvalidUtteranceError

UNKNOWN_WORD = "unk"
"""The placeholder for a word that the transcriber could not understand."""
_UNKNOWN_WORD_PATTERN = re.compile(rf"\b{UNKNOWN_WORD}\b")
_MAX_UNKNOWN_WORD_COUNT = 1000


@dataclass(frozen=True)
class ParsedTranscript:
    """The two references that SAP derives from a transcript. Both may contain `UNKNOWN_WORD`."""

    with_disfluencies: str
    without_disfluencies: str


def parse_markup(transcript: str) -> ParsedTranscript:
    """Resolve the markup in `transcript`, preserving its capitalisation and punctuation.

    Raises:
        InvalidUtteranceError: If the transcript has two speakers, or unknown or unbalanced markup.
    """
    text = re.sub(r"(?i)^#dis\b", "", transcript.strip()).strip()
    if re.match(r"#ts\b", text, re.IGNORECASE):
        raise InvalidUtteranceError("two speakers", "the transcript is marked #ts, for the timed turns of two people.")
    text = re.sub(r"\[[^\[\]]*\]", " ", text)  # comments in square brackets
    text = re.sub(r"~\w\b(?:\s*~\w\b)*", _join_spelled_letters, text)
    text = re.sub(r"\{([^{}]*)\}", _resolve_braces, text)
    verbatim_text = _clean_punctuation(_resolve_parentheses(text, keep_disfluencies=True))
    fluent_text = _clean_punctuation(_resolve_parentheses(text, keep_disfluencies=False))
    unmatched_bracket = re.search(r"[\[\]{}()]", verbatim_text)
    if unmatched_bracket:
        raise InvalidUtteranceError("unusable transcript", f"the transcript has an unmatched '{unmatched_bracket[0]}'.")
    return ParsedTranscript(verbatim_text, fluent_text)


def remove_unknown_words(text: str) -> str:
    """Remove each `UNKNOWN_WORD` from a text that `parse_markup` returned."""
    return _clean_punctuation(_UNKNOWN_WORD_PATTERN.sub(" ", text))


def has_unknown_words(transcript: str) -> bool:
    """Return whether the unparsed `transcript` has an unknown word outside its disfluencies."""
    if not transcript:
        return False
    return _UNKNOWN_WORD_PATTERN.search(parse_markup(transcript).without_disfluencies) is not None


def _join_spelled_letters(match: re.Match[str]) -> str:
    """Rewrite "~J ~E ~S" as "JES"."""
    return re.sub(r"[~\s]", "", match[0])


def _resolve_braces(match: re.Match[str]) -> str:
    """Replace one `{tag: content}` annotation with its words."""
    tag, colon, content = (part.strip() for part in match[1].partition(":"))
    tag = tag.lower()
    if not tag or (colon and tag == "u"):  # unintelligible speech
        return f" {UNKNOWN_WORD} "
    if colon and tag == "g":  # the transcriber's guess
        return content
    if colon and tag == "f":  # a foreign language
        return " "
    if colon and tag == "w":  # a known number of unintelligible words
        numbers = re.findall(r"\d+", content)
        if len(numbers) == 1 and float(numbers[0]) <= _MAX_UNKNOWN_WORD_COUNT:
            return f" {UNKNOWN_WORD} " * int(numbers[0])
    raise InvalidUtteranceError(
        "unusable transcript", f"the markup {match[0][:40]} is not one of {{g: }}, {{w: N}}, {{u: }}, {{f: }}."
    )


def _resolve_parentheses(text: str, keep_disfluencies: bool) -> str:
    """Remove parentheses, innermost first. They enclose a disfluency, unless tagged `cs:` or `ss:`."""

    def resolve_match(match: re.Match[str]) -> str:
        tag, words = match.groups()
        return f" {words} " if tag or keep_disfluencies else " "

    while True:
        text, replacement_count = re.subn(r"(?i)\((\s*[cs]s\s*:)?([^()]*)\)", resolve_match, text)
        if replacement_count == 0:
            return text


def _clean_punctuation(text: str) -> str:
    return tidy_punctuation(re.sub(r"[*~]", " ", text))
