"""Conversion of words to symbols: the phonemes of the CMU Pronouncing Dictionary, or else the words' characters."""

from collections.abc import Iterable
from functools import cache
from importlib import metadata
from itertools import count, takewhile
from pathlib import Path

from dyssweep.analysis.phonemes import Unit
from dyssweep.common.languages import get_base_language
from dyssweep.errors import DependencyError

Pronunciation = tuple[str, ...]
Cell = tuple[str, str]
"""A symbol and its position in a word: `initial`, `medial` or `final`."""

SYMBOL_CLASSES = VOWEL, CONSONANT, CHARACTER = "vowel", "consonant", "character"

_DICTIONARY_PATH = "pocketsphinx/model/en-us/cmudict-en-us.dict"
_VOWELS = "AA:ɑ AE:æ AH:ʌ AO:ɔ AW:aʊ AY:aɪ EH:ɛ ER:ɝ EY:eɪ IH:ɪ IY:i OW:oʊ OY:ɔɪ UH:ʊ UW:u"  # noqa: RUF001
_CONSONANTS = (
    "B:b CH:tʃ D:d DH:ð F:f G:g HH:h JH:dʒ K:k L:l M:m N:n NG:ŋ P:p R:r S:s SH:ʃ T:t TH:θ V:v W:w Y:j Z:z ZH:ʒ"
)
IPA_BY_PHONEME = dict(entry.split(":") for entry in f"{_VOWELS} {_CONSONANTS}".split())
"""The IPA spelling of each ARPAbet phoneme."""
_VOWEL_PHONEMES = frozenset(entry.partition(":")[0] for entry in _VOWELS.split())
# Texts of unstated language are English if the dictionary has this fraction of their distinct words.
_MIN_ENGLISH_COVERAGE = 0.75


class Lexicon:
    """Converts normalised words to symbols of one `unit`."""

    def __init__(self, unit: Unit) -> None:
        self.unit = unit
        self.get_pronunciations = cache(self._look_up)

    def _look_up(self, word: str) -> tuple[Pronunciation, ...]:
        """Return the pronunciations of `word`, the usual one first. A word outside the dictionary has none."""
        if self.unit == "character":
            return (tuple(word),)
        dictionary = load_dictionary()
        if word not in dictionary:
            return ()
        variant_keys = takewhile(dictionary.__contains__, (f"{word}({number})" for number in count(2)))
        return tuple(tuple(dictionary[key].split()) for key in (word, *variant_keys))

    def get_class(self, symbol: str) -> str:
        """Return the member of `SYMBOL_CLASSES` that `symbol` belongs to."""
        if self.unit == "character":
            return CHARACTER
        return VOWEL if symbol in _VOWEL_PHONEMES else CONSONANT

    def list_cells(self, word: str) -> list[Cell]:
        """Return the cells of the usual pronunciation of `word`, or none if it is outside the dictionary."""
        pronunciations = self.get_pronunciations(word)
        return assign_positions(pronunciations[0]) if pronunciations else []


def assign_positions(pronunciation: Pronunciation) -> list[Cell]:
    """Pair each symbol of a word with its position. The symbol of a one-symbol word is initial."""
    positions = ["initial", *["medial"] * (len(pronunciation) - 2), "final"]
    return list(zip(pronunciation, positions, strict=False))


def select_unit(language: str | None, words: Iterable[str]) -> Unit:
    """Return `phoneme` for English and otherwise `character`. If `language` is None, the reference `words` decide."""
    if language is not None:
        return "phoneme" if get_base_language(language) == "en" else "character"
    distinct_words = set(words)
    known_count = len(load_dictionary().keys() & distinct_words)
    return "phoneme" if known_count >= _MIN_ENGLISH_COVERAGE * len(distinct_words) else "character"


@cache
def load_dictionary() -> dict[str, str]:
    """Return the phonemes of each word, separated by spaces. Further pronunciations have keys such as `read(2)`."""
    # CMU distributes the dictionary in this package, under a BSD licence. The package itself is never imported.
    try:
        text = Path(str(metadata.distribution("pocketsphinx").locate_file(_DICTIONARY_PATH))).read_text("utf-8")
    except (metadata.PackageNotFoundError, FileNotFoundError):
        raise DependencyError("The pronouncing dictionary is missing. Run: pip install 'pocketsphinx>=5,<6'") from None
    return dict(line.split(" ", 1) for line in text.splitlines())
