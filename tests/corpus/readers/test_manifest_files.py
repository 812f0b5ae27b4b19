"""Which manifests in a directory are read, and which are reported."""

import pytest
from support.corpora import write_test_file
from support.workbooks import write_workbook

from dyssweep import read_corpus
from dyssweep.errors import CorpusError


def write_manifest(path, text, encoding="utf-8"):
    write_test_file(path.with_name(f"{text}.wav"))
    write_test_file(path, f"audio,speaker,text\n{text}.wav,ann,{text}\n".encode(encoding))


def write_common_voice(directory, texts_by_name):
    for name, texts in texts_by_name.items():
        rows = [f"abc123\t{write_test_file(directory / f'clips/{text}.wav').name}\t{text}\t2\n" for text in texts]
        write_test_file(directory / name, "client_id\tpath\tsentence\tup_votes\n" + "".join(rows))
    write_test_file(directory / "clip_durations.tsv", "clip\tduration[ms]\none.wav\t1000\n")


@pytest.mark.parametrize("kind", ["auto", "manifest"])
def test_every_unread_manifest_is_named(tmp_path, kind):
    write_manifest(tmp_path / "manifest.csv", "one")
    write_manifest(tmp_path / "metadata.csv", "two")
    write_manifest(tmp_path / "bo/manifest.csv", "three")
    write_manifest(tmp_path / "bo/june.txt", "four", "utf-16")
    write_workbook(tmp_path / "july.xlsx", {"A": [["audio", "text"]]})
    write_test_file(tmp_path / "~$july.xlsx", "lock")
    write_test_file(tmp_path / "ratings.csv", "speaker,severity\nann,mild\n")
    corpus = read_corpus(tmp_path, kind=kind)
    assert [recording.text for recording in corpus.recordings] == ["one"]
    [remark] = corpus.remarks
    assert "were not read: july.xlsx, metadata.csv, bo/june.txt, bo/manifest.csv. " in remark


def test_directory_without_a_conventional_name_lists_its_manifests(tmp_path):
    write_manifest(tmp_path / "june.csv", "one")
    with pytest.raises(CorpusError, match=r"look like manifests: june\.csv\."):
        read_corpus(tmp_path)


def test_common_voice_directory_gives_its_validated_utterances(tmp_path):
    write_common_voice(tmp_path / "en", {"validated.tsv": ["one", "two"], "train.tsv": ["one"], "other.tsv": ["six"]})
    for path in (tmp_path / "en/validated.tsv", tmp_path / "en", tmp_path):
        corpus = read_corpus(path)
        actual = [(recording.text, recording.source.path) for recording in corpus.speakers["abc123"].recordings]
        assert actual == [(text, tmp_path / f"en/clips/{text}.wav") for text in ("one", "two")]
    assert "were not read: en/other.tsv, en/train.tsv. " in corpus.remarks[0]


def test_common_voice_splits_are_read_without_validated_tsv(tmp_path):
    write_common_voice(tmp_path, {"train.tsv": ["one"], "dev.tsv": ["two"], "test.tsv": ["six"]})
    corpus = read_corpus(tmp_path)
    splits = {recording.text: recording.get_label("split") for recording in corpus.recordings}
    assert splits == {"one": "train", "two": "dev", "six": "test"}
    assert not corpus.remarks


def test_unread_manifest_with_an_unknown_audio_column_is_named(tmp_path):
    write_manifest(tmp_path / "manifest.csv", "one")
    write_test_file(tmp_path / "june.csv", "wav_filename,transcript\ntwo.wav,two\n")
    assert "were not read: june.csv. " in read_corpus(tmp_path).remarks[0]
