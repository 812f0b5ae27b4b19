"""Removing markup that is not speech from a transcript: HTML, special tokens, event tags and CHAT codes."""

# ruff: noqa: RUF001

import re
from functools import cache

UNINTELLIGIBLE_WORDS = ("xxx", "yyy")
"""CHAT's placeholders for speech that was not transcribed."""

_MAY_HAVE_MARKUP = re.compile(r"(?i)[<\[({&*@+%\x15•↫＜〈［（【]|xxx|yyy|\s[.?!]\s*$")
_ENTITY = re.compile(r"&(?:amp;)*(#?\w+;)")
# Parentheses and asterisks also enclose spoken words, so they are markup only around the name of an event.
_EVENT = (
    r"(?:(?:background|long|short|soft|loud|deep|heavy|audience|crowd|phone|speaker|both|all) )?"
    r"(?:laugh(?:s|ing|ter)?|chuckl(?:es?|ing)|giggl(?:es?|ing)|cough(?:s|ing)?|sigh(?:s|ing)?|sneez(?:es?|ing)"
    r"|sniff(?:s|ing|les)?|gasps?|groans?|grunts?|yawns?|breath(?:s|es|ing)?|inhales?|exhales?|swallows?"
    r"|clear(?:s|ing) throat|throat clearing|lip ?smack|noises?|static|beeps?|music(?: playing)?|applause|silence"
    r"|pauses?|crosstalk|inaudible|unintelligible|indistinct|unclear|mumbl(?:es|ing)"
    r"|\w+ music(?: playing)?|speak(?:s|ing) (?:in )?(?:a )?foreign language"
    r"|(?:baby|bell|birds?|crowd|audience|dog|door|engine|phone|water|wind) \w+(?:s|ing)"
    r"|lacht|lachen|hustet|husten|räuspern|musik|applaus|rires?|toux|tousse|musique|applaudissements"
    r"|risas?|risos|tos|tosse|música|musica|aplausos|muziek|смех|кашель|музыка"
    r"|笑い?|笑声|咳嗽?|咳払い|噪音|拍手|掌声|音楽|音乐)(?: (?:loud|soft|quiet|heavi|deep|nervous)ly)?"
)
_FILLER = r"(?:uh|uhm|um|erm?|ah|eh|mm|mhm|hmm?)\b"
_CHAT_EVIDENCE = re.compile(r"\s[.?!]\s*(?:[\x15•].*)?$|^\*\w+:|&[-=+~]|\[[/:*]")
_CHAT_ONLY_RULES = [
    (re.compile(r"(?<!\S)(?:0[^\W\d]+|www(?=\s*[.?!]?\s*$)|\([\d:]+\.\d*\))(?![^\s.?!,])"), " "),
    (re.compile(rf"(?<!\S)&(?!{_FILLER})[a-z]+"), " "),
    (re.compile(r"(?<=[^\W\d])[:^](?=[^\W\d])"), ""),
]
"""Omitted words, untranscribed speech, timed pauses, fragments and lengthened sounds, which resemble ordinary text."""

_MAX_SCOPE_DEPTH = 3
_RULES = [
    # CHAT: a speaker code or a time mark; a repeated sound; a replacement; the scope of any other code, which can nest
    (r"^\*\w+:\s|\x15[^\x15]*\x15|•\d+_\d+•", " "),
    (r"↫[^↫]*↫", ""),
    (r"(?:<[^<>]*>|(?<![^\s<])[^\s<>\[\]]+)\s*\[::? ([^\[\]]*)\]", r"\1"),
    *[(r"<([^<>]*)>(?=\s*\[(?:[/<>?!*=%]|x \d|e\]))", r"\1")] * _MAX_SCOPE_DEPTH,
    # Square brackets, and braces except for the guess of an SAP transcriber
    (r"\{g:([^{}]*)\}", r"\1"),
    (r"[\[［][^\[\]［］]*[\]］]|【[^【】]*】|\{[^{}]*\}", " "),
    # HTML formatting, which can occur inside a word; other HTML; special tokens and event tags
    (r"</?(?:[biu]|em|strong|span|font|mark)(?:\s[^<>=]*=[^<>]*)?>", ""),
    (rf"<<{_EVENT}>>|〈{_EVENT}〉", " "),
    (r"<[|｜/!][^<>]*>|<\w+\s[^<>=]*=[^<>]*>|(?<!<)[<＜][\w:.-]+\s*/?[>＞]|(?<![\w<])<[^\W\d][^<>]*>", " "),
    (rf"[(（*]{{1,2}}\s*{_EVENT}\s*[)）*]{{1,2}}|\+\+\w+\+\+|(?<!\S)%hesitation\b", " "),
    # CHAT: an event, fragment or non-word; a filler; a form marker; a terminator or pause; a shortened word
    (r"(?<!\S)&[=+~*][^\s.?!,]+|(?<!\S)&[{}]\S+", " "),
    (rf"(?<!\S)&(?:-(?=\w)|(?={_FILLER}))", ""),
    (r"(?<=\w)@(?:[a-z]|fp|si|sl|sas|wp)(?:[:$][\w:&+]+)?(?![\w-]|\.\w)", ""),
    (r"(?<!\S)\+[./\"!?<^,+]+(?!\S)|\(\.{1,3}\)", " "),
    (r"(?<=[a-z])\(([a-z']+)\)|\(([a-z']+)\)(?=[a-z])", r"\1\2"),
    (rf"(?<![^\s\u3000-\u9fff])(?:{'|'.join(UNINTELLIGIBLE_WORDS)})(?![^\s.,?!\u3000-\u9fff])", " "),
]


def remove_markup(text: str) -> str:
    """Return the spoken words of `text`, with their capitals and punctuation. Text without markup is unchanged."""
    if not _MAY_HAVE_MARKUP.search(text):
        return text
    import html  # its table of entities is slow to load, and `dyssweep --help` imports this module

    plain_text = _ENTITY.sub(lambda match: html.unescape(f"&{match[1]}"), text)
    if _CHAT_EVIDENCE.search(plain_text):
        for compiled_pattern, replacement in _CHAT_ONLY_RULES:
            plain_text = compiled_pattern.sub(replacement, plain_text)
    for compiled_pattern, replacement in _compile_rules():
        plain_text = compiled_pattern.sub(replacement, plain_text)
    return text if plain_text == text else tidy_punctuation(plain_text)


def tidy_punctuation(text: str) -> str:
    """Remove the spaces and commas that deleted markup leaves behind, since the text is also a training target."""
    text = re.sub(r" ([,.?!;:])(?!\w)", r"\1", " ".join(text.split()))
    return re.sub(r"^[,.?!;:]+ |,+(?=[,.?!;:])", "", text)


@cache
def _compile_rules() -> list[tuple[re.Pattern[str], str]]:
    return [(re.compile(pattern, re.IGNORECASE), replacement) for pattern, replacement in _RULES]
