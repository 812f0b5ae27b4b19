"""The Kaldi data directory reader."""

import shutil

import numpy as np
import pytest
from support.corpora import generate_noise, load_exclusion_reasons, load_recordings, write_test_file

from dyssweep import DyssweepError, read_corpus
from dyssweep.audio.io import decode_audio
from dyssweep.errors import CorpusError

LONG_SAMPLES = generate_noise("a", 10)


@pytest.fixture
def data_directory(tmp_path):
    """A data directory whose audio paths are relative to the recipe directory, `tmp_path`."""
    write_test_file(tmp_path / "audio/a b.wav", LONG_SAMPLES)
    write_test_file(tmp_path / "audio/c.wav")
    directory = tmp_path / "data/train"
    write_test_file(directory / "wav.scp", "a audio/a b.wav\r\nc\taudio/c.wav\r\n")
    write_test_file(directory / "text", "a [noise] NA <sil>\nc null\n")
    write_test_file(directory / "utt2spk", "a 0001\nc 0002\n")
    return directory


@pytest.mark.parametrize("relative_path", [".", "wav.scp", "../.."])
def test_unsegmented_files_are_loaded_without_non_speech_tokens(data_directory, relative_path):
    corpus = read_corpus(data_directory / relative_path)
    assert corpus.kind == "kaldi"
    actual = [(recording.utterance.speaker, recording.text, recording.seconds) for recording in corpus.recordings]
    assert actual == [("0001", "NA", 10), ("0002", "null", 1)]


def test_segments_select_exact_sample_ranges(data_directory):
    segments = "1 a 0.5 2\n2 a 8 -1\n3 a 9 10.05\n4 a 9 12\n5 missing 0 1\n6 a 3 4\n7 a 4 5\n8 a 2 1\n"
    write_test_file(data_directory / "segments", segments)
    write_test_file(data_directory / "text", "1 one\n2 two\n3 three\n4 four\n5 five\n7 a <unk>\n8 eight\n9 nine\n")
    write_test_file(data_directory / "utt2spk", "".join(f"{number} s\n" for number in range(1, 10)))

    recordings = load_recordings(data_directory)
    expected_samples = {"1": LONG_SAMPLES[8000:32000], "2": LONG_SAMPLES[128000:], "3": LONG_SAMPLES[144000:]}
    for utterance_id, expected in expected_samples.items():
        actual = decode_audio(recordings[utterance_id].read_bytes(), utterance_id) * 2**15
        np.testing.assert_array_equal(actual, expected)
    assert load_exclusion_reasons(data_directory) == {
        "4": "truncated audio",
        "5": "no audio",
        "6": "no transcript",
        "7": "unusable transcript",
        "8": "empty audio",
        "9": "no audio",
    }


def test_shell_command_is_rejected_and_never_executed(data_directory, tmp_path):
    marker_path = tmp_path / "executed"
    write_test_file(data_directory / "wav.scp", f"a audio/a b.wav\nc touch {marker_path} |\n")
    with pytest.raises(CorpusError, match=r"wav\.scp, line 2: 'c' is a shell command"):
        read_corpus(data_directory)
    assert list(load_recordings(data_directory, speakers="0001")) == ["a"]
    assert not marker_path.exists()


def test_sibling_directories_are_splits_and_nested_shards_are_ignored(data_directory):
    test_directory = shutil.copytree(data_directory, data_directory.with_name("test"))
    shutil.copytree(test_directory, data_directory / "split1/1")
    corpus = read_corpus(data_directory.parent)
    actual_splits = [(recording.id, recording.get_label("split")) for recording in corpus.recordings]
    assert actual_splits == [("test/a", "test"), ("test/c", "test")]
    actual_reasons = {exclusion.id: exclusion.reason for exclusion in corpus.left_out}
    assert actual_reasons == dict.fromkeys(["train/a", "train/c"], "copy of another clip")


@pytest.mark.parametrize(
    ("file_name", "content", "message"),
    [
        ("utt2spk", "a 0001\n", "utt2spk gives no speaker for c"),
        ("utt2spk", "a F02\nc f02\n", "the speakers 'F02' and 'f02'"),
        ("text", "a one\na two\n", "text, line 2: the id 'a' is already listed"),
        ("segments", "a a 0\n", "segments, line 1: write four fields"),
        ("segments", "a a 0 soon\n", "segments, line 1: the end is 'soon'"),
    ],
)
def test_malformed_files_are_rejected(data_directory, file_name, content, message):
    write_test_file(data_directory / file_name, content)
    with pytest.raises(DyssweepError, match=message):
        read_corpus(data_directory)
