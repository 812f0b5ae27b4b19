"""Alignment by pronunciation. The expected errors are read from the dictionary's entries."""

import random

import pytest

from dyssweep.analysis.phonemes.alignment import TranscriptAligner
from dyssweep.analysis.phonemes.lexicon import Lexicon

ALIGNER = TranscriptAligner(Lexicon("phoneme"))


@pytest.mark.parametrize(
    ("reference", "hypothesis", "expected_outcomes", "expected_errors"),
    [
        ("hair", "air", ["near_misses"], [("deletion", "HH", "initial", "")]),
        ("rake", "wake", ["near_misses"], [("substitution", "R", "initial", "W")]),
        ("train", "twain", ["near_misses"], [("substitution", "R", "medial", "W")]),
        ("cat", "cats", ["near_misses"], [("insertion", "S", "final", "")]),
        ("hand", "end", ["near_misses"], [("deletion", "HH", "initial", ""), ("substitution", "AE", "medial", "EH")]),
        ("knight", "night", ["homophones"], []),
        ("read", "reed", ["homophones"], []),
        ("ice cream", "i scream", ["homophones"], []),
        ("sunshine", "sun shine", ["homophones"], []),
        ("train", "okay", ["unrelated"], []),
        ("rabbit", "wabbbit", ["unknown"], []),
        ("a cat", "cat", ["deleted", "correct"], []),
        ("a cat", "", ["deleted", "deleted"], []),
        ("", "you", ["inserted"], []),
        ("seat", "eat please", ["near_misses", "inserted"], [("deletion", "S", "initial", "")]),
        ("seat", "please eat", ["inserted", "near_misses"], [("deletion", "S", "initial", "")]),
    ],
)
def test_outcomes_and_errors(reference, hypothesis, expected_outcomes, expected_errors):
    matches = ALIGNER.align(reference, hypothesis)
    assert [match.outcome for match in matches] == expected_outcomes
    assert [error for match in matches for error in match.errors] == expected_errors


def test_unspaced_characters_are_substituted_individually():
    matches = TranscriptAligner(Lexicon("character")).align("我要水", "我叫水")
    assert [error for match in matches for error in match.errors] == [("substitution", "要", "initial", "叫")]


def test_alignment_preserves_both_texts():
    rng = random.Random(0)
    words = ["a", "cat", "hat", "at", "sun", "shine", "sunshine", "zzxq", "the"]
    pairs = [[rng.choices(words, k=rng.randrange(12)) for _ in range(2)] for _ in range(100)]
    for reference, hypothesis in [*pairs, (["cat"] * 70, ["hat"] * 40), (["cat"], ["sun"] * 60)]:
        matches = ALIGNER.align(" ".join(reference), " ".join(hypothesis))
        assert [word for match in matches for word in match.reference] == reference
        assert [word for match in matches for word in match.hypothesis] == hypothesis
