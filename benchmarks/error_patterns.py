"""Simulate how often `dyssweep errors` reports a pattern in random errors, and how often it finds a planted one."""

import argparse
import random
from collections import defaultdict
from importlib.resources import files

import pandas as pd

from dyssweep.analysis.phonemes.lexicon import Lexicon, load_dictionary
from dyssweep.common.text import normalize_text
from dyssweep.report.error_analysis import analyze_errors

POOL = files("dyssweep.analysis.phonemes").joinpath("sentences.txt").read_text("utf-8").splitlines()
SENTENCES = [normalize_text(line).split() for line in POOL]
TOKENS = [word for sentence in SENTENCES for word in sentence]
VOCABULARY = sorted(set(TOKENS))
LETTERS = "abcdefghijklmnopqrstuvwxyz"


def corrupt_words(words, rng, rate, get_replacement):
    """Substitute, delete or insert a word with total probability `rate`, in the proportions 4:1:1."""
    for word in words:
        draw = 6 * rng.random() / rate
        if draw >= 5:
            yield word
        if draw < 4 or 5 <= draw < 6:
            yield get_replacement(word)


def corrupt_letters(words, rng, rate=0.15):
    """Apply `corrupt_words` to the letters of each word."""
    return ("".join(corrupt_words(word, rng, rate, lambda _: rng.choice(LETTERS))) for word in words)


def find_words_without_initial_h():
    """Map each word of the vocabulary that begins with /h/ to the dictionary word that is the same without it."""
    words_by_pronunciation = defaultdict(list)
    for word, pronunciation in load_dictionary().items():
        if word.isalpha():
            words_by_pronunciation[pronunciation].append(word)
    pronunciations = {
        word: variants[0] for word in VOCABULARY if (variants := Lexicon("phoneme").get_pronunciations(word))
    }
    matches = {
        word: words_by_pronunciation[" ".join(rest)] for word, (first, *rest) in pronunciations.items() if first == "HH"
    }
    return {word: words[0] for word, words in matches.items() if words}


def create_scenarios(rng):
    """Return functions that corrupt one simulated speaker's sentence, by name."""
    fixed_replacements = {word: rng.choice(TOKENS) for word in VOCABULARY}
    return {
        "random words, 20%": lambda words: corrupt_words(words, rng, 0.2, lambda _: rng.choice(VOCABULARY)),
        "random frequent words, 30%": lambda words: corrupt_words(words, rng, 0.3, lambda _: rng.choice(TOKENS)),
        "random frequent words, 80%": lambda words: corrupt_words(words, rng, 0.8, lambda _: rng.choice(TOKENS)),
        "one fixed random word for each word, 50%": lambda words: corrupt_words(
            words, rng, 0.5, fixed_replacements.get
        ),
        "random letters, 15%": lambda words: corrupt_letters(words, rng),
    }


def find_patterns(corrupt, rng, prompt_count, unit="phoneme"):
    """Return the patterns of one simulated speaker, whose three seeds make identical errors."""
    sentences = rng.sample(SENTENCES, prompt_count)
    rows = [(index, " ".join(words), " ".join(corrupt(words))) for index, words in enumerate(sentences)]
    table = pd.DataFrame(rows, columns=["utterance", "reference", "hypothesis"]).assign(speaker="a", arm="a")
    return analyze_errors(pd.concat([table.assign(seed=seed) for seed in range(3)]), unit=unit).patterns


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--speakers", type=int, default=100, help="simulated speakers for each figure")
    parser.add_argument("--prompts", type=int, nargs="+", default=[60, 300])
    arguments = parser.parse_args()
    rng = random.Random(0)
    without_h = find_words_without_initial_h()

    def plant_pattern(words):
        planted = [without_h.get(word, word) if rng.random() < 0.7 else word for word in words]
        return corrupt_words(planted, rng, 0.2, lambda _: rng.choice(TOKENS))

    for prompt_count in arguments.prompts:
        for name in create_scenarios(rng):
            unit = "character" if "letters" in name else "phoneme"
            tables = (
                find_patterns(create_scenarios(rng)[name], rng, prompt_count, unit) for _ in range(arguments.speakers)
            )
            print(
                f"{prompt_count} prompts, {name}: {sum(len(table) > 0 for table in tables)} with any pattern",
                flush=True,
            )
        symbols = [set(find_patterns(plant_pattern, rng, prompt_count)["symbol"]) for _ in range(arguments.speakers)]
        found_count = sum("HH" in items for items in symbols)
        other_count = sum(bool(items - {"HH", "consonant"}) for items in symbols)
        print(
            f"{prompt_count} prompts, initial /h/ lost: found for {found_count}, another phoneme for {other_count}",
            flush=True,
        )


if __name__ == "__main__":
    main()
