"""Validating utterances, removing duplicates, and rejecting paths that are not a corpus."""

import shutil

import numpy as np
import pytest
import soundfile
from support.corpora import generate_noise, load_exclusion_reasons, load_recordings, write_test_file

from dyssweep import DyssweepError, read_corpus
from dyssweep.errors import CorpusError


def write_single_speaker_manifest(directory, text_by_file_name):
    lines = ["audio,speaker,text", *(f"{name},ann,{text}" for name, text in text_by_file_name.items())]
    return write_test_file(directory / "manifest.csv", "\n".join(lines) + "\n")


def test_each_invalid_row_is_excluded_with_its_line_number(tmp_path):
    for name in ("valid", "punctuation", "no_text", "long_text"):
        write_test_file(tmp_path / f"{name}.wav")
    write_test_file(tmp_path / "text.wav", "not audio")
    write_test_file(tmp_path / "silent.wav", np.zeros(16000))
    soundfile.write(tmp_path / "nan.wav", np.full(16000, np.nan), 16000, subtype="FLOAT")
    write_test_file(tmp_path / "long_audio.wav", seconds=31 * 60, sample_rate=1000)
    (tmp_path / "directory.wav").mkdir()
    invalid_rows = [
        ("missing.wav", "yes", "no audio"),
        ("text.wav", "yes", "unreadable audio"),
        ("silent.wav", "yes", "silent audio"),
        ("nan.wav", "yes", "unreadable audio"),
        ("long_audio.wav", "yes", "too long"),
        ("directory.wav", "yes", "unreadable audio"),
        ("punctuation.wav", "?", "no words"),
        ("no_text.wav", "", "no transcript"),
        ("long_text.wav", "far too many words " * 3, "too short for its text"),
    ]
    texts = {"valid.wav": "yes"} | {name: text for name, text, _ in invalid_rows}

    corpus = read_corpus(write_single_speaker_manifest(tmp_path, texts))

    assert [recording.id for recording in corpus.recordings] == ["valid.wav"]
    assert len(corpus.left_out) == len(invalid_rows)
    exclusions = {exclusion.id: exclusion for exclusion in corpus.left_out}
    assert list(exclusions) == sorted(exclusions)
    for line_number, (name, _, expected_reason) in enumerate(invalid_rows, 3):
        assert exclusions[name].reason == expected_reason
        assert exclusions[name].detail.startswith(f"{tmp_path}/manifest.csv, line {line_number}: ")


@pytest.mark.parametrize("text", ["\x1b[32mkettle", "the <UNK> is on"])
def test_text_with_control_characters_or_unknown_tokens_is_excluded(tmp_path, text):
    manifest_path = write_single_speaker_manifest(tmp_path, {"a.wav": text})
    assert load_exclusion_reasons(manifest_path) == {"a.wav": "unusable transcript"}


def test_identical_samples_are_a_duplicate_if_the_text_matches_and_otherwise_one_prompt(tmp_path):
    samples = generate_noise(0)
    write_test_file(tmp_path / "a.wav", samples)
    write_test_file(tmp_path / "b.flac", np.stack([samples, samples], axis=1))
    write_test_file(tmp_path / "c.wav", samples)
    manifest_path = write_single_speaker_manifest(tmp_path, {"a.wav": "Yes.", "b.flac": "yes", "c.wav": "no"})
    assert load_exclusion_reasons(manifest_path) == {"b.flac": "copy of another clip"}
    assert [recording.prompt for recording in load_recordings(manifest_path).values()] == ["no", "no"]


@pytest.mark.parametrize(
    ("text_type", "retained_ids", "excluded_ids"),
    [("words", ["a.wav", "b.wav"], ["c.wav"]), ("sentences", ["c.wav"], ["a.wav", "b.wav"])],
)
def test_only_filters_by_text_type(tmp_path, text_type, retained_ids, excluded_ids):
    texts = {"a.wav": "Yes !", "b.wav": "21", "c.wav": "Yes please"}
    for name in texts:
        write_test_file(tmp_path / name)
    manifest_path = write_single_speaker_manifest(tmp_path, texts)
    assert list(load_recordings(manifest_path, only=text_type)) == retained_ids
    assert load_exclusion_reasons(manifest_path, only=text_type) == dict.fromkeys(excluded_ids, "filtered out")


def test_reading_audio_that_changed_after_validation_raises(tmp_path):
    audio_path = write_test_file(tmp_path / "a.wav")
    recording = load_recordings(write_single_speaker_manifest(tmp_path, {"a.wav": "yes"}))["a.wav"]
    shutil.copy(write_test_file(tmp_path / "b.wav"), audio_path)
    with pytest.raises(CorpusError, match="changed while the sweep was running"):
        recording.read_bytes()


@pytest.mark.parametrize(
    ("name", "kind", "message"),
    [
        ("missing", "auto", "There is no corpus"),
        ("empty", "auto", "contains none of these"),
        ("F.tar.bz2", "torgo", "is an archive"),
        (".", "sap", "does not contain SAP's files.* looks like the kind manifest"),
        ("list.xlsx", "auto", "is not a readable workbook"),
        (".", "torgoo", r"corpus\.kind: .*Did you mean 'torgo'"),
    ],
)
def test_path_that_is_not_a_corpus_of_the_kind_is_rejected(tmp_path, name, kind, message):
    (tmp_path / "empty").mkdir()
    for file_name in ("F.tar.bz2", "list.xlsx", "manifest.csv"):
        write_test_file(tmp_path / file_name, "")
    with pytest.raises(DyssweepError, match=message):
        read_corpus(tmp_path / name, kind=kind)
