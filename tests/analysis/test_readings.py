"""Matching a numeral, or a capital I, with any of its readings."""

import random
from itertools import product

import jiwer
import pytest

from dyssweep.analysis.scoring import score_transcript

READINGS = {
    "$7 billion": ["seven billion dollars"],
    "$0.75": ["seventy five cents", "75¢"],
    "$1.25": ["a dollar twenty five", "one dollar and twenty five cents", "one twenty five"],
    "£300": ["three hundred pounds"],
    "1960s": ["nineteen sixties"],
    "'70s": ["seventies"],
    "2/3": ["two thirds"],
    "3¼": ["three and a quarter", "three and one fourth"],
    "8:15": ["eight fifteen", "quarter past eight", "a quarter after eight"],
    "4:50 p.m.": ["ten to five pm", "four fifty p m"],
    "6:00": ["six", "six o'clock"],
    "2008": ["two thousand eight", "two thousand and eight", "twenty oh eight"],
    "1,300": ["thirteen hundred", "one thousand three hundred", "1300"],
    "146": ["one hundred forty six", "a hundred and forty six", "one forty six", "one four six", "1 4 6"],
    "4007": ["four double oh seven", "four zero oh seven"],
    "555-0142": ["five five five oh one four two", "5550142"],
    "102nd": ["one hundred second", "hundred and second"],
    "June 4": ["june fourth", "june the fourth", "June 4th"],
    "0.25": ["point two five", "zero point twenty five"],
    "2.5 million": ["two million five hundred thousand", "two and a half million", "2,500,000"],
    "-3": ["minus three", "negative three"],
    "6-8": ["six to eight"],
    "9%": ["nine per cent"],
    "$5-10": ["five to ten dollars", "$5 to $10"],
    "£2-£3 million": ["two to three million pounds"],
    "¥700": ["seven hundred yen"],
    "₹40": ["forty rupees"],
    "60p": ["sixty pence", "sixty p"],
    "1/2": ["half a"],
    "1/1000": ["one thousandth"],
    "16:20": ["four twenty", "sixteen twenty"],
    "4.30": ["half past four"],
    "12:00 p.m.": ["noon"],
    "8:30-4:00": ["eight thirty to four"],
    "7am-2pm": ["seven am to two pm"],
    "08800": ["oh eight eight double oh", "oh double eight oh oh"],
    "204507": ["twenty forty five oh seven"],
    "+33": ["plus three three"],
    "2-0": ["two nil"],
    "18°C": ["eighteen degrees celsius"],
}


@pytest.mark.parametrize("numeral", READINGS)
def test_english_numeral_matches_each_reading_on_either_side(numeral):
    written = score_transcript(f"say {numeral} now", f"say {numeral} now")
    for reading in READINGS[numeral]:
        assert score_transcript(f"say {numeral} now", f"say {reading} now") == written
        assert score_transcript(f"say {reading} now", f"say {numeral} now").counts.errors == 0


@pytest.mark.parametrize(
    ("numeral", "other"),
    [
        ("146", "one four seven"),
        ("16", "sixty"),
        ("$2.50", "$250"),
        ("$8", "eight"),
        ("$0.75", "seventy five dollars"),
        ("2.5", "25"),
        ("1/4", "14"),
        ("8:15", "quarter to eight"),
        ("1960s", "1960"),
        ("4th", "four"),
        ("-3", "3"),
        ("1/5", "5th"),
        ("¥700", "700"),
        ("12:00 am", "noon"),
    ],
)
def test_different_number_is_an_error_on_either_side(numeral, other):
    assert score_transcript(numeral, other).counts.errors > 0
    assert score_transcript(other, numeral).counts.errors > 0


@pytest.mark.parametrize(
    ("language", "numeral", "reading"),
    [
        ("de", "1 Tasse", "eine Tasse"),
        ("de", "am 3. Juni 1975", "am dritten Juni neunzehnhundertfünfundsiebzig"),
        ("de", "100", "hundert"),
        ("fr", "3,25", "trois virgule vingt-cinq"),
        ("es", "21 mesas", "veintiuna mesas"),
        ("zh", "2个", "两个"),
        ("zh", "2019年", "二零一九年"),
        ("zh", "2019年", "二\u3007一九年"),
        ("zh", "120", "幺二零"),
        ("vi", "5%", "năm phần trăm"),
        ("de", "-4 Grad", "minus vier Grad"),
        ("fr", "-2,5", "moins deux virgule cinq"),
        ("de", "4,20 €", "vier Euro zwanzig"),
    ],
)
def test_other_languages_match_inflected_readings(language, numeral, reading):
    assert score_transcript(numeral, reading, language=language).counts.errors == 0
    assert score_transcript(reading, numeral, language=language).counts.errors == 0


@pytest.mark.parametrize("language", ["de", "es", "ru", "zh"])
def test_negative_number_differs_from_the_positive_one(language):
    assert score_transcript("-4", "4", language=language).counts.errors == 1


def test_errors_are_the_minimum_over_all_combinations_of_readings():
    readings = {"12": ["twelve", "one two"], "21": ["twenty one", "two one"], "one": ["one"], "two": ["two"]}
    generator = random.Random(0)
    for _ in range(200):
        reference = " ".join(generator.choices(["one", "two", "twelve", "twenty"], k=generator.randint(6, 10)))
        tokens = generator.choices(list(readings), k=generator.randint(1, 6))
        outputs = [jiwer.process_words(reference, " ".join(path)) for path in product(*map(readings.get, tokens))]
        expected = min(output.substitutions + output.deletions + output.insertions for output in outputs)

        scored = score_transcript(reference, " ".join(tokens))
        assert scored.counts.errors == expected
        assert score_transcript(scored.reference, scored.hypothesis) == scored


def test_turkish_casing_matches_without_a_language_but_other_letters_do_not():
    assert score_transcript("Irmak KAPI İnce", "\u0131rmak kap\u0131 ince").counts.errors == 0
    assert score_transcript("\u0131rmak kap\u0131", "Irmak KAPI").counts.errors == 0
    assert score_transcript("s\u0131r", "sir").counts.errors == 1
    assert score_transcript("I saw İzmir", "i saw izmir").counts.errors == 0


def test_unknown_sap_word_matches_one_word_beside_a_numeral():
    scored = score_transcript("gate 146", "the gate one four six", "{u: } gate 146")
    assert (scored.hypothesis, scored.counts.errors) == ("gate one hundred and forty six", 0)
