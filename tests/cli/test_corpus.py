"""The `corpus` and `augment` commands."""

import csv
import json

import pytest
import soundfile
from support.commands import invoke_cli
from support.corpora import write_test_file, write_torgo_utterance


def read_csv(path):
    with path.open() as file:
        return list(csv.DictReader(file))


@pytest.fixture
def torgo_directory(tmp_path):
    """Four recordings, of which one falls back to the array microphone, and three exclusions."""
    session_directory = tmp_path / "torgo/F01/Session1"
    prompts = ["the kettle is on", "The kettle is off.", "=kettle", "=kettle", "xxx", "xxx", "[relax]"]
    for number, prompt in enumerate(prompts, 1):
        write_torgo_utterance(session_directory, number, prompt)
    write_test_file(session_directory / "wav_headMic/0001.wav", b"")
    write_test_file(session_directory / "wav_headMic/0002.wav", seconds=27)
    return tmp_path / "torgo"


@pytest.mark.usefixtures("torgo_directory")
def test_corpus_prints_a_summary_and_writes_both_tables(tmp_path):
    stdout = invoke_cli(tmp_path, "corpus", "torgo", "--manifest", "out.csv", "--left-out", "excluded.csv").stdout
    assert stdout.splitlines()[1].split()[:6] == ["F01", "severe", "4", "0.5", "2", "3"]
    assert "marked xxx 2, instruction 1" in stdout
    assert "head 3, array 1" in stdout
    assert "wav_headMic/0001.wav has no audio samples" in stdout

    manifest_rows = read_csv(tmp_path / "out.csv")
    assert manifest_rows[0]["audio"] == "torgo/F01/Session1/wav_arrayMic/0001.wav"
    assert manifest_rows[2]["text"] == "'=kettle"
    exclusions = [(row["utterance"][-4:], row["take_kept"]) for row in read_csv(tmp_path / "excluded.csv")]
    assert exclusions == [("0005", "False"), ("0006", "False"), ("0007", "False"), ("0001", "True")]


@pytest.mark.usefixtures("torgo_directory")
def test_corpus_filters_a_manifest_and_does_not_overwrite_it(tmp_path):
    invoke_cli(tmp_path, "corpus", "torgo", "--manifest", "out.csv")
    stdout = invoke_cli(tmp_path, "corpus", "out.csv", "--only", "words", "--format", "json").stdout
    [row] = json.loads(stdout)["speakers"]
    assert (row["severity"], row["clips"], row["prompts"], row["why"]) == ("severe", 2, 1, "filtered out 2")

    original_content = (tmp_path / "out.csv").read_bytes()
    process = invoke_cli(tmp_path, "corpus", "out.csv", "--only", "words", "--manifest", "out.csv", exit_code=1)
    assert "would be overwritten" in process.stderr
    assert (tmp_path / "out.csv").read_bytes() == original_content


def test_corpus_escapes_a_non_utf_8_path_in_exclusions_and_rejects_it_in_a_manifest(tmp_path, torgo_directory):
    torgo_directory.rename(tmp_path / "caf\udce9")
    process = invoke_cli(tmp_path, "corpus", ".", "--left-out", "excluded.csv", "--manifest", "out.csv", exit_code=1)
    assert "caf\\udce9" in (tmp_path / "excluded.csv").read_text()
    assert "not UTF-8" in process.stderr
    assert not (tmp_path / "out.csv").exists()


def test_corpus_reports_recordings_that_exceed_the_window(tmp_path):
    write_test_file(tmp_path / "a.wav", seconds=31)
    write_test_file(tmp_path / "manifest.csv", "audio,speaker,text\na.wav,ann,yes\n")
    stdout = invoke_cli(tmp_path, "corpus", "manifest.csv").stdout
    assert "Test only: 1 recording over 30 s can be transcribed in full, but not trained on." in stdout


def test_corpus_names_its_flags_when_the_speaker_column_is_missing(tmp_path):
    write_test_file(tmp_path / "manifest.csv", "audio,text\na.wav,yes\n")
    assert "--speaker-name" in invoke_cli(tmp_path, "corpus", "manifest.csv", exit_code=1).stderr


def test_augment_writes_one_file_for_each_complete_chain(tmp_path):
    write_test_file(tmp_path / "<i>in.wav", seconds=2, sample_rate=8000)
    steps = "[{tempo: {rates: [0.8, 1.25]}}, {speed: {factors: [0.5]}}, specaugment]"
    assert invoke_cli(tmp_path, "augment", "<i>in.wav", "out.wav", "--with", steps).stdout.splitlines() == [
        "out.wav\ttempo 0.8, then speed 0.5, then specaugment",
        "out-2.wav\ttempo 1.25, then speed 0.5, then specaugment",
        "out.html\tspectrograms",
    ]
    durations = [soundfile.info(tmp_path / name).duration for name in ("out.wav", "out-2.wav")]
    assert durations == pytest.approx([5, 3.2], abs=0.001)
    assert "Before: &lt;i&gt;in.wav" in (tmp_path / "out.html").read_text()
