"""Decoding each supported audio format, and detecting truncation."""

import subprocess
from contextlib import suppress

import numpy as np
import pytest
import soundfile
from support.commands import requires_program
from support.corpora import generate_noise, load_recordings, write_test_file

from dyssweep import read_corpus
from dyssweep.audio.io import decode_audio, load_audio, read_source_audio
from dyssweep.audio.source import AudioSource
from dyssweep.errors import DependencyError, InvalidUtteranceError

SHORTEN_HEADER = (
    b"NIST_1A\n   1024\nchannel_count -i 1\nsample_rate -i 16000\nsample_n_bytes -i 2\nsample_count -i 100\n"
    b"sample_byte_format -s2 01\nsample_coding -s26 pcm,embedded-shorten-v2.00\nend_head\n"
)


def generate_tone(sample_rate, seconds=1):
    return 0.5 * np.sin(2 * np.pi * 440 * np.arange(seconds * sample_rate) / sample_rate)


def transcode(input_path, output_name, *options):
    output_path = input_path.with_name(output_name)
    subprocess.run(["ffmpeg", "-v", "error", "-i", input_path, *options, output_path], check=True)
    return output_path


@pytest.fixture
def without_ffmpeg(monkeypatch):
    monkeypatch.setenv("PATH", "")


@pytest.mark.parametrize(
    ("sample_rate", "channel_count", "suffix"), [(8000, 1, "wav"), (48000, 2, "flac"), (44100, 6, "WAV")]
)
def test_audio_is_converted_to_mono_at_16_khz(tmp_path, sample_rate, channel_count, suffix):
    frames = np.tile(generate_tone(sample_rate)[:, None], channel_count)
    path = write_test_file(tmp_path / f"a.{suffix}", frames, sample_rate=sample_rate)
    np.testing.assert_allclose(load_audio(path)[200:-200], generate_tone(16000)[200:-200], atol=1e-3)


@pytest.mark.usefixtures("without_ffmpeg")
@pytest.mark.parametrize(
    "encoding", ["WAV", "WAVEX", "RF64", "W64", "AIFF", "AU", "CAF", "NIST", "FLAC", "OGG VORBIS", "OGG OPUS", "MP3"]
)
def test_libsndfile_formats_load_when_complete_and_are_rejected_when_truncated(tmp_path, encoding):
    path = tmp_path / "recording"
    container, _, codec = encoding.partition(" ")
    soundfile.write(path, generate_noise(0, 5), 16000, format=container, subtype=codec or None)
    assert len(load_audio(path)) == 5 * 16000
    content = path.read_bytes()
    for retained_fraction in (0.6, 0.95):
        path.write_bytes(content[: int(retained_fraction * len(content))])
        with pytest.raises(InvalidUtteranceError, match=r"is truncated|complete audio file"):
            load_audio(path)


def test_wav_with_a_placeholder_size_is_not_truncated(tmp_path):
    path = write_test_file(tmp_path / "a.wav")
    content = path.read_bytes()
    path.write_bytes(content[:40] + b"\xff\xff\xff\x7f" + content[44:])
    assert len(load_audio(path)) == 16000


def test_truncation_is_detected_after_long_metadata_and_in_an_open_ended_segment(tmp_path):
    path = write_test_file(tmp_path / "a.wav", seconds=2)
    content = path.read_bytes()
    metadata = b"INFO" + (b"ICMT\x20\0\0\0" + b"x" * 32) * 100
    content = content[:36] + b"LIST" + len(metadata).to_bytes(4, "little") + metadata + content[36:]

    path.write_bytes(content[:-44])  # within the tolerance for a size that includes the header
    assert len(load_audio(path)) == 32000 - 22

    path.write_bytes(content[:40000])
    with pytest.raises(InvalidUtteranceError, match="shorter than its header declares"):
        load_audio(path)
    with pytest.raises(InvalidUtteranceError, match="shorter than its header declares"):
        read_source_audio(AudioSource(path, offset=0))


def test_raw_suffix_does_not_determine_the_format(tmp_path):
    path = write_test_file(tmp_path / "a.flac", seconds=2).rename(tmp_path / "a.raw")
    assert len(load_audio(path)) == 32000
    assert len(decode_audio(read_source_audio(AudioSource(path, offset=1)).content, path)) == 16000


@requires_program("ffmpeg")
@pytest.mark.parametrize("suffix", ["m4a", "aac", "webm", "wma"])
def test_ffmpeg_formats_load_under_any_file_name_and_are_rejected_when_truncated(tmp_path, suffix):
    stereo_tone = np.stack([generate_tone(48000, 3)] * 2, axis=1)
    wav_path = write_test_file(tmp_path / "a.wav", stereo_tone, sample_rate=48000)
    path = transcode(wav_path, f"b.{suffix}").rename(tmp_path / "-c: d.wav")

    samples = load_audio(path)
    assert len(samples) == pytest.approx(48000, abs=1000)
    assert samples[8000:40000].std() == pytest.approx(generate_tone(16000).std(), rel=0.03)
    assert np.abs(np.fft.rfft(samples[8000:24000])).argmax() == 440
    segment = decode_audio(read_source_audio(AudioSource(path, offset=1, duration=1.5)).content, path)
    assert len(segment) == pytest.approx(24000, abs=400)

    content = path.read_bytes()
    path.write_bytes(content[: len(content) * 6 // 10])
    with pytest.raises(InvalidUtteranceError):
        load_audio(path)


@requires_program("ffmpeg")
def test_flac_without_a_declared_length_is_decoded_losslessly(tmp_path):
    wav_path = write_test_file(tmp_path / "a.wav", np.stack([generate_noise(0, 2), generate_noise(1, 2)], axis=1))
    content = subprocess.run(["ffmpeg", "-i", wav_path, "-f", "flac", "-"], capture_output=True, check=True).stdout
    assert content[22:26] == bytes(4)  # the sample count
    np.testing.assert_array_equal(load_audio(write_test_file(tmp_path / "b.flac", content)), load_audio(wav_path))


@requires_program("ffmpeg")
@pytest.mark.parametrize("options", ["-write_xing 0 -q:a 4", "-write_xing 0 -id3v2_version 0 -q:a 4", "-b:a 64k"])
def test_mp3_is_decoded_to_its_end_with_or_without_a_xing_header(tmp_path, options):
    # The bit rate falls after one second, so a length that is extrapolated from the first frame is too short.
    samples = np.concatenate([generate_noise(0, 1), generate_noise(1, 5) // 3000])
    path = transcode(write_test_file(tmp_path / "a.wav", samples), "b.mp3", *options.split())
    assert len(load_audio(path)) == pytest.approx(6 * 16000, abs=2000)

    path.write_bytes(path.read_bytes() * 2)
    with suppress(InvalidUtteranceError):  # concatenated files may be rejected, but never decoded in part
        assert len(load_audio(path)) > 11 * 16000


def test_playlist_is_not_followed(tmp_path):
    write_test_file(tmp_path / "other.wav")
    with pytest.raises(InvalidUtteranceError, match="cannot be read as audio"):
        load_audio(write_test_file(tmp_path / "playlist", "ffconcat version 1.0\nfile other.wav\n"))


@pytest.mark.usefixtures("without_ffmpeg")
def test_missing_ffmpeg_is_an_error_rather_than_an_exclusion(tmp_path):
    write_test_file(tmp_path / "a.m4a", b"\0\0\0\x1cftypM4A " + bytes(100))
    manifest_path = write_test_file(tmp_path / "manifest.csv", "audio,speaker,text\na.m4a,s,hello\n")
    with pytest.raises(DependencyError, match=r"manifest\.csv, line 2: .*Install ffmpeg"):
        load_recordings(manifest_path)


@pytest.mark.usefixtures("without_ffmpeg")
@pytest.mark.parametrize(
    ("name", "content"), [("a.wav", bytes(1000)), ("a.mp3", b"<html>Not found</html>")], ids=["zeros", "html"]
)
def test_corrupt_file_is_excluded_without_ffmpeg(tmp_path, name, content):
    write_test_file(tmp_path / name, content)
    manifest_path = write_test_file(tmp_path / "manifest.csv", f"audio,speaker,text\n{name},s,hi\n")
    [exclusion] = read_corpus(manifest_path).left_out
    assert exclusion.reason == "unreadable audio"
    assert "install ffmpeg" in exclusion.detail


@pytest.mark.usefixtures("without_ffmpeg")
@pytest.mark.parametrize(
    "signature", [b"\x1a\x45\xdf\xa3", b"\0\0\0\x1cftypM4A ", SHORTEN_HEADER], ids=["webm", "m4a", "sphere"]
)
def test_misnamed_file_that_needs_ffmpeg_raises_error_instead_of_being_excluded(tmp_path, signature):
    write_test_file(tmp_path / "a.wav", signature + bytes(1000))
    with pytest.raises(DependencyError, match=r"a\.wav can only be decoded by FFmpeg"):
        read_corpus(write_test_file(tmp_path / "manifest.csv", "audio,speaker,text\na.wav,s,hi\n"))
