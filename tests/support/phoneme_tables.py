"""Results tables in which a speaker loses initial /h/."""

import pandas as pd

WITHOUT_H = {
    **{"hair": "air", "hand": "and", "heat": "eat", "hill": "ill", "hold": "old", "harm": "arm", "hate": "eight"},
    **{"hedge": "edge", "hear": "ear", "heart": "art"},
}
CORRECT_WORDS = ["bag", "cold", "dog", "fish", "goat", "jam", "lamp", "moon", "nose", "pig", "rain", "sock", "top"]
PAIRS = [*WITHOUT_H.items(), ("house", "house"), ("hop", "hop"), *zip(CORRECT_WORDS, CORRECT_WORDS, strict=True)]


def build_table(pairs=PAIRS, speaker="ann", arm="baseline"):
    """Return a results table with one row for each pair of reference and hypothesis."""
    rows = [(speaker, arm, f"u{index}", *pair) for index, pair in enumerate(pairs)]
    return pd.DataFrame(rows, columns=["speaker", "arm", "utterance", "reference", "hypothesis"])
