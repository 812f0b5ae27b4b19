"""A written manifest reads back as the corpus that it came from."""

import pytest
from support.corpora import (
    create_sap_entry,
    encode_wav,
    generate_noise,
    write_parquet,
    write_sap,
    write_test_file,
    write_torgo_utterance,
    write_uaspeech,
)

from dyssweep import read_corpus, write_manifest


def write_torgo_corpus(root):
    session_directory = root / "F01/Session1"
    for number, prompt in enumerate(["the kettle is on", "The kettle is off.", "=kettle", "=kettle", "xxx"], 1):
        write_torgo_utterance(session_directory, number, prompt)
    write_test_file(session_directory / "wav_headMic/0001.wav", b"")


def write_kaldi_corpus(root):
    write_test_file(root / "a.wav", seconds=9)
    write_test_file(root / "wav.scp", "a a.wav")
    write_test_file(root / "segments", "1 a 0 1.234\n2 a 5 -1")
    write_test_file(root / "text", "1 one\n2 two")
    write_test_file(root / "utt2spk", "1 0001\n2 0001")


def write_parquet_corpus(root):
    rows = [
        {"audio": {"bytes": encode_wav(generate_noise(seed)), "path": None}, "speaker": 7, "text": "-yes"}
        for seed in range(3)
    ]
    write_parquet(root / "train-00000-of-00001.parquet", rows)


def write_sap_corpus(root):
    write_sap(root, [create_sap_entry(1, "(a) a {u: }", prompt="b c")], Etiology="ALS")


def summarize_corpus(corpus):
    recordings = []
    for recording in corpus.recordings:
        labels = [recording.get_label(name) for name in ("session", "block", "split")]
        transcripts = (recording.text, recording.utterance.sap_transcript)
        recordings.append((recording.id, transcripts, recording.prompt, recording.digest, labels))
    traits = {name: speaker.traits for name, speaker in corpus.speakers.items()}
    return recordings, traits


@pytest.mark.parametrize(
    "write_corpus", [write_torgo_corpus, write_uaspeech, write_kaldi_corpus, write_parquet_corpus, write_sap_corpus]
)
def test_manifest_round_trips_with_relative_and_absolute_paths(tmp_path, write_corpus):
    write_corpus(tmp_path / "corpus")
    corpus = read_corpus(tmp_path / "corpus")
    assert corpus.recordings
    for name in ("manifest.csv", "elsewhere/manifest.csv"):
        manifest_path = write_manifest(corpus, tmp_path / name)
        assert summarize_corpus(read_corpus(manifest_path)) == summarize_corpus(corpus)
