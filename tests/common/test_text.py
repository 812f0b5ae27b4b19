"""Text normalisation for scoring, and the formatting of training targets."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dyssweep.common.text import format_training_text, is_sentence, normalize_text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Hello,  World!", "hello world"),
        ("one two three", "one two three"),
        ("Oh, um, well", "oh um well"),
        ("7.", "seven"),
        ("0", "zero"),
        ("007", "zero zero seven"),
        ("twenty-one or 21", "twenty one or twenty one"),
        ("the 3rd of 1,200", "the third of one thousand two hundred"),
        ("in 1984", "in nineteen eighty four"),
        ("3.14", "three point one four"),
        ("$5, $1 and 10%", "five dollars one dollar and ten percent"),
        ("at 7:05 or 10:30", "at seven oh five or ten thirty"),
        ("IT\u2019S 'fine'", "it's fine"),
        ("Mr. Smith is OK", "mister smith is okay"),
        ("cafe\u0301", "café"),
        ("co\u00adoperate", "cooperate"),
        ("$5.50 or £2.00.", "five dollars fifty or two pounds"),
        ("7 a.m., 7am or 7 AM", "seven am seven am or seven am"),
        ("...", ""),
    ],
)
def test_english_text_is_normalized_without_dropping_words(text, expected):
    assert normalize_text(text) == expected


@pytest.mark.parametrize(
    ("text", "language", "expected"),
    [
        ("Es ist 7.", "de", "es ist sieben"),
        ("नमस्ते दुनिया।", "hi", "नमस्ते दुनिया"),
        ("Saa 7", "sw", "saa saba"),
        ("7 ti", "mi", "7 ti"),
        ("1" * 40, "ru", "1" * 40),
        ("1234567", "am", "1234567"),
    ],
)
def test_other_languages_spell_numerals_where_supported(text, language, expected):
    assert normalize_text(text, language) == expected


@pytest.mark.parametrize(
    ("text", "language", "expected"),
    [
        ("2.400 Meter, 2400 Meter", "de", "zweitausendvierhundert meter zweitausendvierhundert meter"),
        ("7,25 %", "de", "sieben komma zwei fünf prozent"),
        ("2\u2019400", "de-CH", "zweitausendvierhundert"),
        ("Raum 5a", "de", "raum fünf a"),
        ("le 2e", "fr", "le deuxième"),
        ("3.000", "it", "tremila"),
        ("20\u202f000", "fr", "vingt mille"),
        ("4,5", "tr", "dört virgül beş"),
        ("2,00,000", "hi", "दो लाख"),
        ("有 205 个\uff0c3.5 米", "zh", "有二百零五个三点五米"),
        ("IŞIK İNCE", "tr", "\u0131ş\u0131k ince"),
        ("İzmir is nice", "en", "izmir is nice"),
        ("Fuß, FUSS", "de", "fuss fuss"),
        ("ΛΌΓΟΣ λόγος", "el", "λόγος λόγος"),
    ],
)
def test_casing_digit_groups_and_decimals_follow_the_language(text, language, expected):
    assert normalize_text(text, language) == expected


def test_unfolded_text_keeps_its_spelling():
    assert normalize_text("Fuß 30", "de", fold=False) == "fuß dreißig"


@pytest.mark.parametrize("apostrophe", "'`\u00b4\u02b9\u02bb\u02bc\u2018\u2019\u201b\u2032\ua78c\uff07")
def test_every_apostrophe_is_an_apostrophe(apostrophe):
    assert normalize_text(f"We{apostrophe}re") == "we're"
    assert format_training_text(f"we{apostrophe}re") == "We're."


@pytest.mark.parametrize(
    ("text", "normalized_text", "training_text"),
    [
        ("<|startoftranscript|><|0.00|> stand up</s>", "stand up", "Stand up."),
        ('<p class="a">one<br/><b>t</b>wo</p>', "one two", "One two."),
        ("salt&nbsp;&amp; pepper&#x27;s", "salt and pepper's", "Salt & pepper's."),
        ("well, [sneeze], &lt;door slam&gt; yes {NS}", "well yes", "Well, yes."),
        ("(sighs) the (very) end *coughs*", "the very end", "The (very) end."),
        ("&-uh <my cat> [/] my tat [: cat] [* p:w] &=sniffs ran .", "uh my cat my cat ran", "Uh my cat my cat ran."),
        ("*PAR: (a)bout &+fl 0the (.) moo@o xxx +...", "about moo", "About moo."),
        ("if a < b or c > d", "if a b or c d", "If a < b or c > d."),
        ("ann@mail.org has 0g of fat", "ann mail org has zero g of fat", "Ann@mail.org has 0g of fat."),
        ("<sil> [breath] yyy", "", ""),
        ("<we <we go> [/] we go> [//] they go", "we we go we go they go", "We we go we go they go."),
        ("&b ↫b-b↫ball &um . •120_940•", "ball um", "Ball um."),
        ("(door slams) go (coughs loudly) (gentle music) (Husten) <<noise>>", "go", "Go."),
        ("<\uff5cend▁of▁sentence\uff5c>你好【杂音】", "你好", "你好。"),
        ("say <<hello>> (the door is open)", "say hello the door is open", "Say <<hello>> (the door is open)"),
    ],
)
def test_markup_is_neither_scored_nor_trained_on(text, normalized_text, training_text):
    assert normalize_text(text) == normalized_text
    assert format_training_text(text) == training_text


@pytest.mark.parametrize("text", ["yes please", "我要回家了", "まどをあけてください", "ช่วยเปิดประตู"])
def test_text_of_several_words_is_a_sentence(text):
    assert is_sentence(text)


@pytest.mark.parametrize("text", ["X-ray", "[cough] yes", "电视", "テレビ", "ประตู"])
def test_single_word_is_not_a_sentence(text):
    assert not is_sentence(text)


@pytest.mark.parametrize(
    ("text", "language", "expected"),
    [("iyi", "tr", "İyi."), ("KAPI", "tr", "Kap\u0131."), ("打开TV吧", "zh", "打开TV吧。"), ("ประตู", "th", "ประตู")],
)
def test_training_text_follows_the_language(text, language, expected):
    assert format_training_text(text, language) == expected


@given(
    st.text(st.characters(max_codepoint=0x24F)) | st.text("0123456789.,:$%'/-<>[]&xİ水ำ stnd"),
    st.sampled_from(["en", "de", "tr", "zh"]),
)
def test_normalization_is_idempotent(text, language):
    normalized_text = normalize_text(text, language)
    assert normalize_text(normalized_text, language) == normalized_text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("BUT I'M NOT SURE I CAN", "But I'm not sure I can."),
        ("STOP. WHO IS IT?", "Stop. Who is it?"),
        ("zero", "Zero."),
        ("Is the TV on?", "Is the TV on?"),
        ("room 7", "Room 7."),
    ],
)
def test_training_text_has_whisper_capitalization_and_punctuation(text, expected):
    assert format_training_text(text) == expected
