"""The language and the unit in which a results table is scored, and when its stored counts are used."""

from dataclasses import asdict

import pandas as pd
import pytest

from dyssweep.analysis.options import LANGUAGE_ATTRIBUTE, resolve_options
from dyssweep.analysis.scoring import score_transcript
from dyssweep.analysis.table.encoding import encode_results
from dyssweep.common.languages import resolve_language
from dyssweep.errors import AnalysisError, ConfigError


def build_table(reference, *hypotheses, **columns):
    arms = [f"arm{index}" for index in range(len(hypotheses))]
    texts = {"reference": reference, "hypothesis": hypotheses}
    return pd.DataFrame({"speaker": "A", "utterance": "u", "arm": arms, **texts, **columns})


def build_sweep_table(reference, hypothesis, language):
    scored = score_transcript(reference, hypothesis, language=language)
    raw_texts = {"raw_reference": reference, "raw_hypothesis": hypothesis}
    table = build_table(scored.reference, scored.hypothesis, **raw_texts, **asdict(scored.counts))
    table.attrs[LANGUAGE_ATTRIBUTE] = language
    return table


def get_scores(table, **options):
    encoded = encode_results(table, resolve_options(options))
    return encoded.errors.tolist(), encoded.words.tolist(), encoded.metric


@pytest.mark.parametrize("metric", ["wer", "cer"])
@pytest.mark.parametrize(
    ("reference", "hypotheses", "length"),
    [
        ("我 要 三 杯 茶", ["我要3杯茶。", "我要\uff0c三杯水"], 5),
        ("ドアを あけて", ["ドアを、あけて。", "ドアをあけた"], 6),
        ("ขอ น้ำ", ["ขอน้ำ", "ขอน้า"], 5),
    ],
)
def test_unspaced_scripts_are_scored_by_character(reference, hypotheses, length, metric):
    assert get_scores(build_table(reference, *hypotheses), metric=metric) == ([0, 1], [length] * 2, "cer")


def test_mixed_script_text_counts_words_and_characters():
    assert get_scores(build_table("播放 the Beatles", "播放the beetles")) == ([1], [4], "mer")


@pytest.mark.parametrize("raw_texts", [{}, {"raw_reference": "", "raw_hypothesis": ""}])
def test_stored_word_counts_of_unspaced_texts_are_recomputed(raw_texts):
    table = build_table("我要喝茶", "我要喝水", "你 好", errors=[1, 2], words=1, **raw_texts)
    assert get_scores(table) == ([1, 4], [4, 4], "cer")
    assert get_scores(table.drop(columns="hypothesis")) == ([1, 2], [1, 1], "wer")


@pytest.mark.parametrize("options", [{}, {"sap": True}])
def test_reference_length_is_the_same_for_every_reading(options):
    table = build_table("flat 315", "flat three fifteen", "flat three one five", "flat 315", "flat 316")
    assert get_scores(table, **options) == ([0, 0, 0, 1], [5] * 4, "wer")


def test_language_option_overrides_stored_counts():
    table = build_table("acht Äpfel", "8 Äpfel", errors=1, words=2)
    assert get_scores(table)[0] == [1]
    assert get_scores(table, language="de-DE")[0] == [0]


def test_sweep_is_scored_in_its_own_language_unless_another_is_given():
    table = build_sweep_table("(äh) acht Äpfel", "8 Äpfel", "de")
    assert get_scores(table) == get_scores(table, language="de") == ([1], [3], "wer")
    assert get_scores(table, sap=True) == ([0], [2], "wer")
    assert get_scores(table, language="en") == ([2], [3], "wer")


@pytest.mark.parametrize(
    ("tag", "expected"), [("DE", "de"), ("de-DE", "de"), ("deu", "de"), ("de_ch", "de-CH"), ("zh-Hans-CN", "zh")]
)
def test_language_tag_is_canonicalized(tag, expected):
    assert resolve_language(tag) == expected


@pytest.mark.parametrize(("tag", "example"), [("qq", "de or de-CH"), ("", "de or de-CH"), ("French", "fr")])
def test_unknown_language_is_rejected(tag, example):
    with pytest.raises(ConfigError, match=f"'{tag}' is not a language code. Use one such as {example}"):
        resolve_options({"language": tag})


def test_arms_that_differ_only_in_case_are_rejected():
    with pytest.raises(AnalysisError, match="'arm' has both 'LoRA' and 'lora'"):
        get_scores(build_table("yes", "yes", "no", arm=["lora", "LoRA"]))
