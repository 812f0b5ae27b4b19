"""Tests of the recognition of decoder loops from texts and from counts."""

import numpy as np
import pandas as pd
import pytest

from dyssweep.analysis.loops.detection import detect_loops
from dyssweep.common.text import normalize_text

REFERENCE = "Bring me the green scarf."


def detect(errors=12, words=5, is_cer=False, **columns):
    frame = pd.DataFrame({name: np.atleast_1d(np.array(values, object)) for name, values in columns.items()})
    row_count = max(len(frame), np.size(errors))
    errors, words = (np.broadcast_to(counts, row_count).astype(float) for counts in (errors, words))
    frame = frame.reindex(range(row_count))
    return detect_loops(frame, errors, words, lambda value: normalize_text(str(value)), is_cer=is_cer).tolist()


@pytest.mark.parametrize(
    ("reference", "hypothesis"),
    [
        (REFERENCE, "bring " * 8),
        (REFERENCE, "Bring me the" + ", the" * 300),
        (REFERENCE, "bring me " + "the green " * 5 + "the gr"),
        (REFERENCE, "Thank you. THANK YOU! Thank you, thank you... thank you?"),
        (REFERENCE, "I do not know what you mean. " * 3),
        (REFERENCE, "bring me " + "ha" * 40),
        (REFERENCE, "no-" * 40),
        (REFERENCE, "".join(f"i am {'so ' * (index % 3)}sorry {index} " for index in range(40))),
        ("scarf", "a" * 20),
        ("no no no", "no " * 60),
        (" ".join(f"w{index}" for index in range(60)), "w0 w1 " + "and " * 40),
        ("把窗户关上", "把窗户" + "关" * 14),
        ("把窗户关上", "把窗户关上，" * 6),  # noqa: RUF001
        ("窓を閉めて", "ありがとう" * 8),
        ("ปิดหน้าต่าง", "ครับ" * 12),
        ("खिड़की बंद करो", "बंद " * 10),
    ],
)
def test_repetition_that_the_reference_lacks_is_a_loop(reference, hypothesis):
    assert detect(reference=reference, hypothesis=hypothesis) == [True]


@pytest.mark.parametrize(
    ("reference", "hypothesis"),
    [
        (REFERENCE, "bring bring bring bring bring me the the the green green scarf"),
        (REFERENCE, "bring me bring me bring me bring me the green scarf"),
        (REFERENCE, "bring me the long green woollen scarf " * 2),
        (REFERENCE, "b-b-b-b-b-bring me the greeeeeeeen scarf"),
        (REFERENCE, "bring me the green scarf" + "." * 80),
        (REFERENCE, "a long hallucination has many more words than were spoken, yet it never says any one twice"),
        (REFERENCE, ""),
        (REFERENCE, None),
        ("refrigerator", "refrigerator " * 5),
        ("pa " * 20, "bah " * 30),
        ("pataka " * 10, "pa ta ka " * 14),
        ("buy a puppy " * 10, "by the poppy " * 13),
        ("0" * 16, "0 " * 20),
        ("把窗户关上", "把把把把把窗户窗户窗户关上关上"),
        ("ปิดหน้าต่าง", "ปิดปิดปิดปิดหน้าต่างครับครับครับ"),
        ("खिड़की बंद करो", "खिड़की खिड़की खिड़की खिड़की खिड़की बंद करो"),
    ],
)
def test_speaker_repetition_is_not_a_loop(reference, hypothesis):
    assert detect(reference=reference, hypothesis=hypothesis) == [False]


def test_repetition_in_markup_belongs_to_the_speaker():
    texts = {"reference": ["go home"] * 2, "hypothesis": ["go " * 10 + "hum"] * 2}
    assert detect(**texts, sap_transcript=[f"({'go ' * 9}) go home", None]) == [False, True]


def test_looped_column_is_joined_with_the_texts():
    hypotheses = ["bring me", "me " * 50, "bring me"]
    assert detect(reference=[REFERENCE] * 3, hypothesis=hypotheses, looped=[1, 0, 0]) == [True, True, False]


def test_counts_alone_reveal_only_a_hypothesis_far_longer_than_its_reference():
    assert detect(errors=[10, 11, 17, 18, 59, 60], words=[1, 1, 8, 8, 30, 30]) == [False, True] * 3
    assert detect(errors=[54, 55], is_cer=True) == [False, True]
    assert detect(errors=[5, 90], hypothesis=["", ""]) == [False, True]
    assert detect(errors=[0, 0], looped=[False, True]) == [False, True]


def test_random_sentences_are_loops_only_with_an_appended_repetition():
    rng = np.random.default_rng(0)
    vocabulary = ["".join(rng.choice(list("abcdefghij"), rng.integers(2, 9))) for _ in range(40)]
    references, hypotheses = ([" ".join(rng.choice(vocabulary, rng.integers(1, 25))) for _ in range(300)] for _ in "rh")
    assert not any(detect(reference=references, hypothesis=hypotheses))
    units = [" " + " ".join(rng.choice(vocabulary, rng.integers(1, 5))) for _ in references]
    loops = [text + unit * rng.integers(15, 60) for text, unit in zip(references, units, strict=True)]
    assert all(detect(reference=references, hypothesis=loops))
