"""A vocabulary: the words or phrases that decoding prefers, or is restricted to."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path

from dyssweep.common.files import read_lines
from dyssweep.common.formatting import format_count
from dyssweep.common.scripts import split_tokens
from dyssweep.common.text import normalize_text
from dyssweep.engine.decode_options import DecodeOptions
from dyssweep.errors import InputFileError

MAX_VOCABULARY_MEGABYTES = 1
MAX_ENTRY_COUNT = 20_000
MAX_ENTRY_LENGTH = 400
_MIN_CLOSED_FRACTION = 0.5
_FORMAT_ADVICE = "Write one word or phrase on each line."
_UNSPACED_SEPARATOR = re.compile(r"[A-Za-z][,;|]\w")  # as in "water,12", but not in "1,000" or "yes, please"


def read_vocabulary(path: Path) -> tuple[str, ...]:
    """Return the entries of a text file with one word or phrase on each line. See `parse_vocabulary`."""
    return parse_vocabulary(read_lines(path, max_megabytes=MAX_VOCABULARY_MEGABYTES), str(path))


def parse_vocabulary(lines: Iterable[str], origin: str) -> tuple[str, ...]:
    """Return the entries in `lines`, which come from `origin`.

    They are sorted and distinct, with single spaces, so that reordering a file does not change a trial's identity.

    Raises:
        InputFileError: If there are no entries or too many, or a line is not a word or a phrase.
    """
    entries = set()
    for line_number, line in enumerate(lines, 1):
        entry = " ".join(unicodedata.normalize("NFC", line).split())
        if not entry:
            continue
        if len(entry) > MAX_ENTRY_LENGTH:
            problem = f"the line is over {MAX_ENTRY_LENGTH} characters"
        elif "\t" in line.strip():
            problem = "the line has several tab-separated columns"
        elif not any(map(str.isalnum, entry)):
            problem = f"{entry!r} has no letter or digit"
        elif _UNSPACED_SEPARATOR.search(entry):
            problem = f"{entry!r} looks like a row of a table"
        else:
            entries.add(entry)
            continue
        raise InputFileError(f"{origin}, line {line_number}: {problem}. {_FORMAT_ADVICE}")
    if not entries:
        raise InputFileError(f"{origin} has no entries. {_FORMAT_ADVICE}")
    if len(entries) > MAX_ENTRY_COUNT:
        raise InputFileError(
            f"{origin} has {len(entries):,} entries, over the limit of {MAX_ENTRY_COUNT:,}. Shorten it."
        )
    return tuple(sorted(entries))


def describe_vocabulary_coverage(options: DecodeOptions, test_texts: Sequence[str], language: str) -> str:
    """Return sentences that say how many of the unnormalised `test_texts`, one for each recording, the entries hold."""
    entries = {_split_normalized(entry, language) for entry in options.vocabulary}
    is_covered = {}
    for text in set(test_texts):
        words = _split_normalized(text, language)
        is_covered[text] = words in entries if options.selects_phrase else _is_concatenation(words, entries)
    covered_count, total_count = sum(map(is_covered.__getitem__, test_texts)), len(test_texts)
    sentences = [
        f"The vocabulary (mode {options.vocabulary_mode}, size {len(options.vocabulary):,}) holds the whole text of "
        f"{covered_count:,} of {format_count(total_count, 'test recording')}."
    ]
    if covered_count >= _MIN_CLOSED_FRACTION * total_count:
        sentences.append("This is a closed vocabulary, so its WER is not comparable with an open vocabulary's.")
    if covered_count < total_count and options.vocabulary_mode != "bias":
        sentences.append("The other recordings cannot be transcribed correctly.")
    return " ".join(sentences)


def _split_normalized(text: str, language: str) -> tuple[str, ...]:
    return tuple(split_tokens(normalize_text(text, language)))


def _is_concatenation(words: tuple[str, ...], entries: set[tuple[str, ...]]) -> bool:
    boundaries = [0]
    for end in range(1, len(words) + 1):
        if any(words[start:end] in entries for start in reversed(boundaries)):
            boundaries.append(end)
    return boundaries[-1] == len(words)
