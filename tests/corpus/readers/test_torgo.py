"""The TORGO reader, for the original directory tree and for the Hugging Face copy."""

import shutil

import pytest
from support.corpora import (
    encode_wav,
    generate_noise,
    load_exclusion_reasons,
    load_recordings,
    write_parquet,
    write_test_file,
    write_torgo_utterance,
)

from dyssweep import read_corpus
from dyssweep.errors import CorpusError

FIRST_UTTERANCE_ID = "M01/Session2_3/0001"


@pytest.fixture
def session_directory(tmp_path):
    return tmp_path / "M/M01/Session2_3"


def list_identities(corpus):
    return [(recording.id, recording.text, recording.digest) for recording in corpus.recordings]


def list_microphones(recordings):
    return [recording.source.microphone for recording in recordings]


@pytest.mark.parametrize(
    ("prompt", "expected_text"),
    [
        ("kettle", "kettle"),
        ("The kettle is on.\r\n", "The kettle is on."),
        ("tear [as in tear up that note]", "tear"),
        ("\ufeffnull", "null"),
    ],
)
def test_prompt_file_gives_the_transcript(session_directory, tmp_path, prompt, expected_text):
    write_torgo_utterance(session_directory, 1, prompt)
    assert load_recordings(tmp_path)[FIRST_UTTERANCE_ID].text == expected_text


@pytest.mark.parametrize(
    ("prompt", "reason"),
    [
        ("[say 'ah' for as long as you can]\n", "instruction"),
        ("[relax your mouth", "instruction"),
        ("input/images/harbour.jpg", "picture description"),
        ("xxx\n", "marked xxx"),
        ("the ket\x1b[D\x1b[Dtle", "unusable transcript"),
        (b"\x00\x01\xff\xfe\x81", "unusable transcript"),
        ("", "no transcript"),
        (None, "no transcript"),
    ],
)
def test_prompt_that_is_not_a_transcript_is_excluded(session_directory, tmp_path, prompt, reason):
    write_torgo_utterance(session_directory, 1, prompt)
    assert load_recordings(tmp_path) == {}
    assert load_exclusion_reasons(tmp_path) == {FIRST_UTTERANCE_ID: reason}


def test_speakers_are_found_at_any_depth_and_ids_include_the_session(tmp_path):
    for session in ("TORGO/F/F03/Session1", "TORGO/F/F03/Session2", "TORGO/MC01/Session1"):
        write_torgo_utterance(tmp_path / session, 1, "kettle")
        for unrelated_directory in ("pos", "phn_headMic", "../Notes"):
            write_test_file(tmp_path / session / unrelated_directory / "0002.txt", "not a prompt")
        write_test_file(tmp_path / session / "wav_headMic/._0001.wav", "macOS resource fork")

    corpus = read_corpus(tmp_path)
    actual_ids = [recording.id for recording in corpus.recordings]
    assert actual_ids == ["F03/Session1/0001", "F03/Session2/0001", "MC01/Session1/0001"]
    assert (corpus.kind, corpus.left_out) == ("torgo", [])
    actual_traits = [speaker.traits for speaker in corpus.speakers.values()]
    assert actual_traits == [{"severity": "moderate"}, {"severity": "control"}]
    assert list(load_recordings(tmp_path / "TORGO/MC01")) == ["MC01/Session1/0001"]


@pytest.mark.parametrize(
    ("head_content", "expected_reasons"),
    [
        (None, []),
        (b"", ["empty audio"]),
        (encode_wav(generate_noise(0, 0.01)), ["empty audio"]),
        (encode_wav(generate_noise(0))[:9000], ["truncated audio"]),
        (generate_noise(0, 31), ["too long"]),
    ],
    ids=["missing", "zero bytes", "10 ms", "truncated", "over the window"],
)
def test_invalid_head_microphone_file_falls_back_to_the_array(
    session_directory, tmp_path, head_content, expected_reasons
):
    write_torgo_utterance(session_directory, 1, "kettle", microphones=["array"])
    write_torgo_utterance(session_directory, 2, "lantern")
    if head_content is not None:
        write_test_file(session_directory / "wav_headMic/0001.wav", head_content)
    [speaker] = read_corpus(tmp_path).speakers.values()
    assert list_microphones(speaker.recordings) == ["array", "head"]
    assert [exclusion.reason for exclusion in speaker.passed_over] == expected_reasons
    assert speaker.left_out == []


def test_microphone_setting_is_a_preference_rather_than_a_filter(session_directory, tmp_path):
    write_torgo_utterance(session_directory, 1, "kettle", microphones=["head"])
    write_torgo_utterance(session_directory, 2, "lantern")
    assert list_microphones(read_corpus(tmp_path, microphone="Array").recordings) == ["head", "array"]
    with pytest.raises(CorpusError, match="Did you mean 'array'"):
        read_corpus(tmp_path, microphone="arrayMic")


def test_exclusion_names_every_invalid_file_of_the_utterance(session_directory, tmp_path):
    write_torgo_utterance(session_directory, 1, "kettle", microphones=[])
    write_torgo_utterance(session_directory, 2, "lantern", microphones=[])
    write_test_file(session_directory / "wav_headMic/0002.WAV", b"")
    write_test_file(session_directory / "wav_arrayMic/0002.wav", "not audio")
    first, second = read_corpus(tmp_path).left_out
    assert (first.reason, second.reason) == ("no audio", "empty audio")
    assert "wav_headMic/0002.WAV" in second.detail
    assert "wav_arrayMic/0002.wav" in second.detail


def test_duplicate_speaker_directory_is_counted_once(session_directory, tmp_path):
    write_torgo_utterance(session_directory, 1, "kettle")
    shutil.copytree(session_directory.parent, tmp_path / "M01")
    assert list(load_recordings(tmp_path)) == [FIRST_UTTERANCE_ID]
    assert load_exclusion_reasons(tmp_path) == {FIRST_UTTERANCE_ID: "listed twice"}


@pytest.mark.parametrize("kind", ["auto", "torgo", "manifest"])
def test_hugging_face_copy_matches_the_directory_tree(session_directory, tmp_path, kind):
    prompts = ["tear [as in tear up]", "xxx", "The kettle is on.", "lantern"]
    for number, prompt in enumerate(prompts, 1):
        write_torgo_utterance(session_directory, number, prompt)
    write_test_file(session_directory / "wav_headMic/0004.wav", b"")
    for shard_index, microphone in enumerate(("array", "head")):
        rows = []
        for number, prompt in enumerate(prompts, 1):
            content = (session_directory / f"wav_{microphone}Mic/{number:04}.wav").read_bytes()
            audio = {"bytes": content, "path": f"M01_2_3_{microphone}Mic_{number:04}.wav"}
            rows.append({"audio": audio, "transcription": prompt, "speech_status": "dysarthria", "duration": 1.0})
        write_parquet(tmp_path / f"hub/data/train-0000{shard_index}-of-00002.parquet", rows, row_group_size=3)

    hub_corpus = read_corpus(tmp_path / "hub", kind=kind)
    assert len(hub_corpus.recordings) == 3
    assert list_identities(hub_corpus) == list_identities(read_corpus(tmp_path / "M"))
    assert hub_corpus.speakers["M01"].traits == {"severity": "severe"}
    assert hub_corpus.left_out[0].reason == "marked xxx"


def test_hugging_face_copy_uses_extra_columns_and_excludes_irregular_rows(tmp_path):
    files = [
        ("F01_1_headMic_0001.wav", "kettle"),
        ("F01_1_arrayMic_0001.wav", "kettle"),
        ("F01_1_headMic_0002.wav", "xxx"),
        ("F01_1_headMic_0001.wav", "other"),
        ("F01_1_headMic_0001 (1).wav", "kettle"),
    ]
    rows = []
    for seed, (file_name, text) in enumerate(files):
        audio = {"bytes": encode_wav(generate_noise(seed)), "path": file_name}
        rows.append({"audio": audio, "text": text, "speaker": "F01", "severity": "mild"})
    [speaker] = read_corpus(write_parquet(tmp_path / "a.parquet", rows)).speakers.values()
    assert [recording.text for recording in speaker.recordings] == ["kettle"]
    assert speaker.traits == {"severity": "mild"}
    assert speaker.count_exclusion_reasons() == {"marked xxx": 1, "listed twice": 1, "no transcript": 1}


def test_traversal_finds_every_session_and_reports_broken_links(session_directory, tmp_path):
    write_torgo_utterance(session_directory, 1, "kettle")
    write_torgo_utterance(session_directory.with_name("Retake"), 1, "kettle")
    write_torgo_utterance(tmp_path / "a/b/c/d/e/f/F01/Session1", 1, "kettle")
    (tmp_path / "F03").symlink_to("/unmounted")
    (session_directory / "loop").symlink_to("loop")
    (session_directory / "ancestor").symlink_to(tmp_path.parent)
    corpus = read_corpus(tmp_path)
    assert len(corpus.recordings) == 3
    assert corpus.remarks[0].endswith(": F03, M/M01/Session2_3/loop.")


def test_tree_that_also_has_a_manifest_is_ambiguous(session_directory, tmp_path):
    write_torgo_utterance(session_directory, 1, "kettle")
    write_test_file(tmp_path / "manifest.csv", "audio,speaker,text\n")
    with pytest.raises(CorpusError, match=r"several kinds \(manifest, torgo\)"):
        read_corpus(tmp_path)
