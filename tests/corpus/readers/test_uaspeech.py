"""The UA-Speech reader."""

import shutil

import pytest
from support.builders import replace_in_file
from support.corpora import (
    UASPEECH_COMMON_WORDS,
    UASPEECH_UNCOMMON_WORDS_BY_BLOCK,
    load_exclusion_reasons,
    load_recordings,
    write_test_file,
    write_torgo_utterance,
    write_uaspeech,
)

from dyssweep import read_corpus
from dyssweep.errors import CorpusError

EXPECTED_WORDS = {
    f"{block}_{code}": word
    for block, uncommon_words in UASPEECH_UNCOMMON_WORDS_BY_BLOCK.items()
    for code, word in (UASPEECH_COMMON_WORDS | uncommon_words).items()
}


def load_words(path, speaker="M05"):
    """Return the upper-case words of `speaker`, keyed as in `EXPECTED_WORDS`."""
    recordings = read_corpus(path, speakers=speaker).recordings
    return {recording.id.removeprefix(f"{speaker}_"): recording.text.upper() for recording in recordings}


@pytest.mark.parametrize("word_source", ["mlf", "workbook"])
def test_each_utterance_gets_the_word_of_its_block_from_any_subdirectory(tmp_path, word_source):
    write_uaspeech(tmp_path, word_source=word_source)
    for subdirectory in ("", "audio", "audio/noisereduce", "audio/noisereduce/M05"):
        assert load_words(tmp_path / subdirectory) == EXPECTED_WORDS, subdirectory


def test_older_layout_is_read_and_a_missing_mlf_falls_back_to_another_speaker(tmp_path):
    write_uaspeech(tmp_path, audio_directory="audio")
    write_uaspeech(tmp_path, ["CF02"], audio_directory="audio/control", word_source=None)
    assert load_words(tmp_path) == load_words(tmp_path, "CF02") == EXPECTED_WORDS
    assert read_corpus(tmp_path).speakers["CF02"].traits == {"severity": "control"}


def test_one_audio_variant_is_read_and_the_path_selects_another(tmp_path):
    for variant in ("original", "normalized", "noisereduce"):
        write_uaspeech(tmp_path, audio_directory=f"audio/{variant}")
    for path, expected_variant in ((tmp_path, "noisereduce"), (tmp_path / "audio/original", "original")):
        corpus = read_corpus(path)
        actual_variants = [recording.source.path.parts[-3] for recording in corpus.recordings]
        assert actual_variants == [expected_variant] * len(EXPECTED_WORDS)
        assert expected_variant in corpus.remarks[0]


def test_microphone_fallback_applies_to_each_utterance_separately(tmp_path):
    speaker_directory = write_uaspeech(tmp_path) / "audio/noisereduce/M05"
    write_test_file(speaker_directory / "M05_B2_UW1_M5.wav", b"")
    for path in speaker_directory.glob("M05_B3_C1_*"):
        path.unlink()
    write_test_file(speaker_directory / "M05_B1_UW2_M5.wav")
    write_test_file(speaker_directory / "trial.wav")

    microphones = {recording.id: recording.source.microphone for recording in read_corpus(tmp_path).recordings}
    assert microphones.pop("M05_B2_UW1") == "M6"
    assert set(microphones.values()) == {"M5"}
    assert load_exclusion_reasons(tmp_path) == {
        "M05_B3_C1": "no audio",
        "M05_B1_UW2": "no transcript",
        "trial.wav": "no transcript",
    }


def test_hyphenated_word_is_not_a_sentence(tmp_path):
    assert len(load_recordings(write_uaspeech(tmp_path), only="words")) == len(EXPECTED_WORDS)


def test_truncated_mlf_with_crlf_line_endings_loses_only_its_last_entry(tmp_path):
    mlf_path = write_uaspeech(tmp_path, microphones=["M5"]) / "mlf/M05/M05_word.mlf"
    mlf_path.write_bytes(mlf_path.read_bytes().replace(b"\n", b"\r\n")[:-8])
    assert load_words(tmp_path) == {key: word for key, word in EXPECTED_WORDS.items() if key != "B3_UW17"}
    assert load_exclusion_reasons(tmp_path) == {"M05_B3_UW17": "no transcript"}


def test_speaker_id_shared_with_torgo_gets_the_traits_of_its_corpus(tmp_path):
    write_uaspeech(tmp_path / "ua")
    write_torgo_utterance(tmp_path / "torgo/M05/Session1", 1, "kettle")
    with pytest.raises(CorpusError, match=r"several kinds \(torgo, uaspeech\)"):
        read_corpus(tmp_path)
    assert read_corpus(tmp_path, kind="torgo").speakers["M05"].traits == {"severity": "moderate-severe"}
    assert read_corpus(tmp_path, kind="uaspeech").speakers["M05"].traits == {
        "severity": "mid intelligibility",
        "intelligibility": "58%",
    }


def test_missing_or_unreadable_word_files_are_reported(tmp_path):
    shutil.rmtree(write_uaspeech(tmp_path) / "mlf")
    with pytest.raises(CorpusError, match="Unpack its mlf or doc directory"):
        read_corpus(tmp_path)
    write_test_file(tmp_path / "doc/speaker_wordlist.xls", "not a workbook")
    assert "speaker_wordlist.xls has no readable sheet" in read_corpus(tmp_path).left_out[0].detail


def test_damaged_or_contradictory_mlf_falls_back_to_others_and_missing_audio_is_reported(tmp_path):
    write_uaspeech(tmp_path, ["M05", "M07", "F02", "F03"])
    write_test_file(tmp_path / "mlf/M05/M05_word.mlf", b"\xff")
    replace_in_file(tmp_path / "mlf/M07/M07_word.mlf", "KETTLE", "WRONG")
    shutil.rmtree(tmp_path / "audio/noisereduce/F03")
    assert load_words(tmp_path) == load_words(tmp_path, "M07") == EXPECTED_WORDS
    assert "words but no audio: F03" in read_corpus(tmp_path).remarks[1]
