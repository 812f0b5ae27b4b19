"""A recording's hashes: which changes they detect, and that no stored one depends on a lossy decoder."""

import hashlib
import subprocess

import numpy as np
import pytest
import soundfile
from support.commands import requires_program
from support.corpora import generate_noise, load_recordings, write_test_file

from dyssweep.audio import ffmpeg
from dyssweep.audio.identity import hash_samples
from dyssweep.errors import CorpusError


def load_rows(directory, *rows):
    """Return one recording for each "audio,offset,duration" of `rows`."""
    lines = [f"{row},speaker{index},hello,{index}" for index, row in enumerate(rows)]
    header = "audio,offset,duration,speaker,text,utterance_id"
    return list(load_recordings(write_test_file(directory / "manifest.csv", "\n".join([header, *lines]))).values())


def test_lossless_files_have_their_sha256_as_digest_and_share_a_sample_hash(tmp_path):
    paths = [write_test_file(tmp_path / name, generate_noise(0)) for name in ("a.wav", "b.flac")]
    first, second = load_rows(tmp_path, "a.wav,,", "b.flac,,")
    assert [first.digest, second.digest] == [hashlib.sha256(path.read_bytes()).hexdigest() for path in paths]
    assert first.sample_hash == second.sample_hash


def test_samples_with_equal_crc32_have_different_hashes():
    first = np.zeros(100, np.float32)
    second = first.copy()
    second.view(np.uint8)[:5] = list(bytes.fromhex("410671db01"))  # the CRC-32 polynomial
    assert hash_samples(first) != hash_samples(second)


def test_copies_of_a_lossy_stream_are_detected_although_their_files_differ(tmp_path):
    for name in ("a.ogg", "b.ogg"):  # each stream gets a random serial number
        write_test_file(tmp_path / name, generate_noise(0))
    first, second = load_rows(tmp_path, "a.ogg,,", "b.ogg,,")
    assert first.sample_hash != second.sample_hash
    assert first.decoded_hash == second.decoded_hash


def test_segments_of_a_lossy_file_are_identified_by_the_file_and_their_bounds(tmp_path, monkeypatch):
    path = write_test_file(tmp_path / "a.ogg", seconds=2)
    rows = ("a.ogg,0,1", "a.ogg,1,1", "a.ogg,1,0.5")
    recordings = load_rows(tmp_path, *rows)
    assert len({recording.digest for recording in recordings}) == 3

    read = soundfile.SoundFile.read
    monkeypatch.setattr(soundfile.SoundFile, "read", lambda *arguments, **options: read(*arguments, **options) + 1e-6)
    for expected, actual in zip(recordings, load_rows(tmp_path, *rows), strict=True):
        assert actual.decoded_hash != expected.decoded_hash
        assert (actual.digest, actual.sample_hash) == (expected.digest, expected.sample_hash)

    recordings[0].read_bytes()
    write_test_file(path, generate_noise(1, 2))
    with pytest.raises(CorpusError, match="changed while"):
        recordings[0].read_bytes()


@requires_program("ffmpeg")
def test_identity_does_not_depend_on_the_output_of_ffmpeg(tmp_path, monkeypatch):
    subprocess.run(["ffmpeg", "-v", "error", "-i", write_test_file(tmp_path / "a.wav"), tmp_path / "a.m4a"], check=True)
    [expected] = load_rows(tmp_path, "a.m4a,,")
    content = expected.read_bytes()
    altered_content = content[:-1] + bytes([content[-1] ^ 1])
    monkeypatch.setattr(ffmpeg, "convert_to_au", lambda *arguments: altered_content)
    [actual] = load_rows(tmp_path, "a.m4a,,")
    assert (actual.digest, actual.sample_hash) == (expected.digest, expected.sample_hash)
    assert expected.read_bytes() == altered_content
