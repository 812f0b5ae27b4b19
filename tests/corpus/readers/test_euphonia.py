"""The reader for Project Euphonia's recorder."""

import pytest
from support.corpora import write_test_file

from dyssweep import read_corpus


def write_download(directory, texts):
    for index, text in enumerate(texts):
        write_test_file(directory / f"data/{index}/recording.wav")
        write_test_file(directory / f"data/{index}/phrase.txt", f"{text}\r\n")


def read_texts(path, **settings):
    recordings = read_corpus(path, **settings).recordings
    return {(recording.utterance.speaker, recording.id): recording.text for recording in recordings}


@pytest.mark.parametrize("subdirectory", ["", "ann", "ann/data"])
def test_download_is_one_speaker_from_any_directory(tmp_path, subdirectory):
    write_download(tmp_path / "ann", ["Open the door.", "NA"])
    assert read_texts(tmp_path / subdirectory) == {("ann", "0"): "Open the door.", ("ann", "1"): "NA"}


def test_incomplete_utterances_are_excluded(tmp_path):
    write_download(tmp_path, ["one", "two", "three"])
    (tmp_path / "data/0/phrase.txt").unlink()
    (tmp_path / "data/1/recording.wav").unlink()
    exclusions = [(exclusion.id, exclusion.reason) for exclusion in read_corpus(tmp_path).left_out]
    assert exclusions == [("0", "no transcript"), ("1", "no audio")]


def test_downloads_with_one_name_are_merged_only_by_the_settings(tmp_path):
    write_download(tmp_path / "ann/app", ["one"])
    write_download(tmp_path / "bo/app", ["two"])
    assert read_texts(tmp_path) == {("ann-app", "0"): "one", ("bo-app", "0"): "two"}
    assert read_texts(tmp_path, speaker_pattern="^([^/]+)/") == {("ann", "0"): "one", ("bo", "0"): "two"}
    assert read_texts(tmp_path, speaker="cy") == {("cy", "ann/app/data/0"): "one", ("cy", "bo/app/data/0"): "two"}


def test_manifest_at_the_root_takes_precedence(tmp_path):
    write_download(tmp_path, ["one"])
    write_test_file(tmp_path / "manifest.csv", "audio,speaker,text\ndata/0/recording.wav,ann,corrected\n")
    assert list(read_texts(tmp_path).values()) == ["corrected"]
