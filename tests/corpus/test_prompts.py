"""Prompts of template sentences and of unspaced scripts. `test_splits` covers the general near-duplicate rule."""

import random
import string
from collections import defaultdict
from itertools import product
from pathlib import Path

import pytest

from dyssweep.audio.source import AudioSource
from dyssweep.common.text import normalize_text
from dyssweep.corpus.near_duplicates import SentenceIndex
from dyssweep.corpus.prompts import OverlapFilter, assign_prompts
from dyssweep.corpus.recordings import Recording
from dyssweep.corpus.types import Utterance

ROOMS = ("kitchen", "bedroom", "bathroom", "hall", "garage", "office")
DEVICES = ("light", "fan", "heater", "radio")
COMMANDS = [f"please turn on the {room} {device}" for room, device in product(ROOMS, DEVICES)]


def create_recordings(texts):
    return [
        Recording(Utterance(text, "ann", text, (), ""), AudioSource(Path()), normalize_text(text), 1, text, text, text)
        for text in texts
    ]


def find_merged_texts(texts):
    """Return the sets of two or more of `texts` that form one prompt."""
    texts_by_prompt = defaultdict(set)
    for recording in assign_prompts(create_recordings(texts), 0.6, "en"):
        texts_by_prompt[recording.prompt].add(recording.text)
    return [group for group in texts_by_prompt.values() if len(group) > 1]


@pytest.mark.parametrize(
    "texts",
    [
        COMMANDS,
        [f"set the heating to {number} degrees" for number in range(10, 34)],
        [f"turn {state} the {device}" for state, device in product(("on", "off"), DEVICES)],
        [f"call {name} on the phone" for name in ("ann", "dan", "jan", "jon", "ron", "don")],
        [f"请帮我打开{room}的{device}" for room, device in product(("厨房", "书房", "客厅", "餐厅"), "灯门窗")],
        [f"กรุณาเปิด{device}ใน{room}" for room, device in product(("ห้องครัว", "ห้องนอน", "สวน"), ("ไฟ", "พัดลม"))],
    ],
)
def test_each_sentence_of_a_template_is_a_prompt(texts):
    assert find_merged_texts(texts) == []


@pytest.mark.parametrize(
    "variant",
    [
        "please turn on the kitchn heater",
        "please turn on the kitchen haeter",
        "plese turn on the kitchen heater",
        "please turn on kitchen heater",
        "turn on kitchen heater",
        "please turn on the the kitchen heater",
        "please turn on the kitchen heater right now",
        "please switch on the kitchen heater",
    ],
)
def test_variant_of_a_template_sentence_joins_only_that_sentence_in_any_order(variant):
    texts = [*COMMANDS, variant]
    random.Random(variant).shuffle(texts)
    assert find_merged_texts(texts) == [{variant, "please turn on the kitchen heater"}]


def test_many_misreadings_of_one_sentence_are_one_prompt():
    words = ["we", "walked", "along", "the", "river", "until", "it", "grew", "too", "dark"]
    rng = random.Random(0)
    texts = set()
    for index in range(30):
        misread_positions = rng.sample(range(len(words)), 2)
        filler = rng.choice(ROOMS) + "s" * index
        texts.add(" ".join(filler if position in misread_positions else word for position, word in enumerate(words)))
    assert find_merged_texts(texts) == [texts]


def test_numbers_in_a_slot_do_not_chain_and_a_typo_is_still_found():
    typo = "set the tmer to 47"
    groups = find_merged_texts([*(f"set the timer to {number}" for number in range(300)), typo])
    assert max(map(len, groups)) <= 16
    assert any({typo, "set the timer to 47"} <= group for group in groups)


def test_large_template_takes_few_comparisons(monkeypatch):
    rng = random.Random(0)
    words = ["".join(rng.choices(string.ascii_lowercase, k=7)) for _ in range(130)]
    texts = [f"please turn on the {first} {second}" for first, second in product(words[:80], words[80:])]
    comparison_counts = []
    iter_pairs = SentenceIndex.iter_pairs

    def count_comparisons(index, rows, columns):
        comparison_counts.append(len(rows) * len(columns))
        return iter_pairs(index, rows, columns)

    monkeypatch.setattr(SentenceIndex, "iter_pairs", count_comparisons)
    assert find_merged_texts(texts) == []
    assert sum(comparison_counts) < len(texts) ** 2 / 20


def test_overlap_filter_removes_variants_but_not_the_rest_of_the_template():
    recordings = create_recordings([*COMMANDS, "please turn on the kitchn light", "please turn on kitchen fan"])
    retained = OverlapFilter(recordings, 0.6, "en").exclude_overlapping(create_recordings(COMMANDS[:2]))
    assert [recording.text for recording in retained] == COMMANDS[2:]


@pytest.mark.parametrize(
    ("first_text", "second_text", "is_one_prompt"),
    [
        ("我想喝一杯热牛奶", "我想喝一杯热牛奶谢谢", True),
        ("我想喝一杯热牛奶", "我想和一杯热牛奶", True),
        ("我想喝一杯热牛奶", "我想给女儿打电话", False),
        ("窓を少し開けてください", "窓を開けてください", True),
        ("きょうはいいてんきですね", "きのうはすいかをたべてね", False),
        ("วันนี้อากาศดีมากเลย", "วันนี้อากาศดีมาก", True),
        ("วันนี้อากาศดีมากเราจะไปเดินเล่นกัน", "เมื่อวานนี้เราไปกินกาแฟกับมารดา", False),
    ],
)
def test_near_duplicates_in_unspaced_scripts(first_text, second_text, is_one_prompt):
    assert bool(find_merged_texts([first_text, second_text])) == is_one_prompt
