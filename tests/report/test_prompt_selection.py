"""`select_prompts`: what is selected, what is excluded, and the manifest."""

import csv
from importlib.resources import files

import pandas as pd
import pytest
from support.fake_results import write_fake_sweep
from support.phoneme_tables import PAIRS, build_table

from dyssweep.analysis.phonemes.lexicon import IPA_BY_PHONEME, Lexicon
from dyssweep.common.text import normalize_text
from dyssweep.corpus.config import DEMO_MANIFEST
from dyssweep.errors import ConfigError, OutputExistsError
from dyssweep.report.prompt_selection import select_prompts


def select_texts(table, count, sentences=None, **options):
    return select_prompts(table, speaker="ann", count=count, sentences=sentences, **options).manifest["text"].tolist()


def test_built_in_sentences_are_in_the_dictionary_and_cover_every_phoneme():
    text = files("dyssweep.analysis.phonemes").joinpath("sentences.txt").read_text("utf-8")
    cells = {word: Lexicon("phoneme").list_cells(word) for word in normalize_text(text).split()}
    assert [word for word in cells if not cells[word]] == []
    assert {symbol for items in cells.values() for symbol, _ in items} == IPA_BY_PHONEME.keys()


def test_failing_phoneme_is_preferred():
    sentences = ["Cold bag.", "Hat hop.", "Cat top."]
    assert select_texts(build_table(), 1, sentences) == ["Hat hop."]
    selection = select_prompts(build_table(), speaker="ann", count=5)
    assert selection.coverage.query("symbol == 'HH' and position == 'initial'")["count"].item() >= 8


def test_missing_phoneme_is_preferred_until_it_is_covered():
    texts = ["cat bat", "bat cat", "cat cat", "bat bat"]
    table = build_table(zip(texts, texts, strict=True))
    selected = select_texts(table, 2, ["a cat", "shat shack", "shack shat bat", "mat"])
    assert selected == ["shat shack", "mat"]


def test_test_prompts_and_their_variants_are_never_selected():
    ann = build_table([*PAIRS, ("he has a heavy hat", "he has a heavy hat"), ("hand held", "hand held")])
    table = pd.concat([ann, build_table([("who hid her ham", "")], speaker="bob")])
    excluded = ["He has a HEAVY hat!", "He has a heavy hat here.", "Handheld", "Who hid her ham?", "Hair."]
    sentences = [*excluded, "", "Put it down now.", "Put it down now, please.", "word " * 21]
    selection = select_prompts(table, speaker="ann", count=1, sentences=sentences)
    assert selection.manifest["text"].item().startswith("Put it down")
    assert selection.caveats[0].startswith("Skipped as too long: 1 line.")
    with pytest.raises(ConfigError, match="Only 1 of the 7 candidate sentences"):
        select_texts(table, 2, sentences)


def test_untested_prompts_of_the_corpus_are_excluded(tmp_path):
    speaker = "synthetic-control"
    store = write_fake_sweep(tmp_path, {"baseline": (0.1, {})}, [speaker], corpus={"kind": "demo"})
    recorded_texts = pd.read_csv(DEMO_MANIFEST).query("speaker == @speaker")["text"].tolist()
    selection = select_prompts(store.path, speaker=speaker, count=1, sentences=[*recorded_texts, "Oh."])
    assert selection.manifest["text"].tolist() == ["Oh."]
    assert selection.caveats == []


def test_manifest_is_safe_for_spreadsheets_and_replaces_nothing(tmp_path):
    (tmp_path / "candidates.txt").write_text('=hat, "hop"\r\nCafé time\r\n', encoding="utf-8-sig")
    table, path = build_table(speaker="../ann"), tmp_path / "next.csv"
    options = {"speaker": "../ann", "sentences": tmp_path / "candidates.txt", "to": path}
    select_prompts(table, count=2, **options)
    content = path.read_text("utf-8")
    rows = list(csv.DictReader(content.splitlines()))
    assert [(row["speaker"], row["text"]) for row in rows] == [("../ann", '\'=hat, "hop"'), ("../ann", "Café time")]
    assert len({row["audio"] for row in rows if row["audio"].startswith("ann/")}) == 2

    select_prompts(table, count=2, **options)
    with pytest.raises(OutputExistsError):
        select_prompts(table, count=1, **options)
    assert path.read_text("utf-8") == content


@pytest.mark.parametrize(
    ("count", "options", "message"),
    [
        (0, {}, "must be a positive integer"),
        (1, {"language": "de"}, "built-in sentences are English"),
        (1, {"sentences": ["", "..."]}, "no usable sentence"),
    ],
)
def test_invalid_arguments_are_rejected(count, options, message):
    with pytest.raises(ConfigError, match=message):
        select_texts(build_table(), count, **options)
