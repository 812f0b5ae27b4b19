"""Files with common faults decode to the same samples as the clean file."""

import io
import subprocess

import numpy as np
import pytest
import soundfile
from support.builders import load_demo_utterances
from support.commands import requires_program
from support.corpora import encode_wav, generate_noise, write_test_file

from dyssweep.audio.io import decode_audio, load_audio, read_source_audio
from dyssweep.audio.source import AudioSource
from dyssweep.errors import InvalidUtteranceError

PCM = generate_noise(0, 2)
CLEAN = PCM / np.float32(2**15)
LIST_CHUNK = b"LIST" + (8000).to_bytes(4, "little") + b"INFOICMT" + (7988).to_bytes(4, "little") + b"x" * 7988
XML = b'<?xml version="1.0"?>' + b"<take>1</take>" * 500
ID3V1_TAG = b"TAG" + b"title".ljust(125, b"\0")
ID3V2_TAG = b"ID3\x03\0\0\0\0\x40\0" + bytes(0x40 << 7)


def load_frames(directory, frames):
    soundfile.write(directory / "a.wav", frames, 16000, subtype="FLOAT")
    return load_audio(directory / "a.wav")


def replace_sizes(content, riff_size, data_size):
    return (
        content[:4] + riff_size.to_bytes(4, "little") + content[8:40] + data_size.to_bytes(4, "little") + content[44:]
    )


@pytest.mark.parametrize("gains", [(1, -1), (1, -0.5), (0, 1, -1), (1, -1, -1, 1), (1, 1)])
def test_inverted_channels_do_not_cancel(tmp_path, gains):
    offsets = 0.05 * np.arange(len(gains))
    samples = load_frames(tmp_path, CLEAN[:, None] * gains + offsets)
    np.testing.assert_allclose(samples - samples.mean(), (CLEAN - CLEAN.mean()) * np.abs(gains).mean(), atol=1e-6)


def test_independent_channels_are_averaged(tmp_path):
    other = generate_noise(1, 2) / 2**15
    np.testing.assert_allclose(load_frames(tmp_path, np.c_[CLEAN, other]), (CLEAN + other) / 2, atol=1e-7)


@pytest.mark.parametrize("scale", [2**15, 2**23, 2**31])
def test_float_samples_on_an_integer_scale_are_rescaled(tmp_path, scale):
    np.testing.assert_array_equal(load_frames(tmp_path, CLEAN * scale), CLEAN)


@pytest.mark.parametrize("pcm", [PCM % 21 - 10, np.r_[PCM[:200] / 3, np.zeros(32000)]], ids=["quiet", "mostly silent"])
def test_float_samples_on_the_16_bit_scale_are_rescaled_at_any_level(tmp_path, pcm):
    np.testing.assert_allclose(load_frames(tmp_path, pcm.astype(np.float32)), pcm / 2**15, rtol=1e-6)


def test_float_samples_slightly_over_full_scale_or_with_a_spike_are_unchanged(tmp_path):
    for samples in (CLEAN * 32, np.r_[CLEAN, 5000]):
        np.testing.assert_array_equal(load_frames(tmp_path, samples), samples)


def test_float_samples_beyond_every_scale_raise_error_that_names_the_peak(tmp_path):
    with pytest.raises(InvalidUtteranceError, match=r"peak of 1e\+20"):
        load_frames(tmp_path, np.r_[CLEAN, 1e20])


@pytest.mark.parametrize(
    ("riff_size", "data_size"),
    [(36, 0), (0, 0), (64036, 0), (36, 64000), (2**32 - 1, 2**32 - 1), (8228, 8192), (64036, 32000)],
)
def test_unfinished_wav_header_gives_every_sample(tmp_path, riff_size, data_size):
    path = write_test_file(tmp_path / "a.wav", replace_sizes(encode_wav(PCM), riff_size, data_size))
    np.testing.assert_array_equal(load_audio(path), CLEAN)
    segment = read_source_audio(AudioSource(path, offset=1.5, duration=0.25)).content
    np.testing.assert_array_equal(decode_audio(segment, path), CLEAN[24000:28000])


def test_unfinished_rf64_header_gives_every_sample(tmp_path):
    output = io.BytesIO()
    soundfile.write(output, PCM, 16000, format="RF64")
    content = output.getvalue()
    path = write_test_file(tmp_path / "a.wav", content[:20] + bytes(24) + content[44:])
    np.testing.assert_array_equal(load_audio(path), CLEAN)


@pytest.mark.parametrize(
    "trailer",
    [LIST_CHUNK, bytes(4) + LIST_CHUNK, XML, ID3V2_TAG, ID3V1_TAG, bytes(9000), b"\xff" * 9000, b"\x01\x02\x03"],
    ids=len,
)
def test_bytes_after_a_complete_wav_are_not_decoded(tmp_path, trailer):
    path = write_test_file(tmp_path / "a.wav", encode_wav(PCM) + trailer)
    np.testing.assert_array_equal(load_audio(path), CLEAN)


@pytest.fixture(scope="module", params=["-write_xing 0 -ar 44100 -b:a 64k", "-q:a 5"], ids=["no-xing", "xing"])
def mp3_content(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("mp3") / "a.mp3"
    source_path = load_demo_utterances("synthetic-severe", 1)[0].path
    options = [*request.param.split(), "-id3v2_version", "0"]
    subprocess.run(["ffmpeg", "-v", "error", "-i", source_path, *options, path], check=True)
    return path.read_bytes()


@requires_program("ffmpeg")
def test_padded_or_tagged_mp3_gives_the_clean_samples(tmp_path, mp3_content):
    expected = load_audio(write_test_file(tmp_path / "clean.mp3", mp3_content))
    lyrics_tag = b"LYRICSBEGININD0000210LYR00005hello000034LYRICS200"
    ape_tag = b"APETAGEX" + np.random.default_rng(0).bytes(30000)
    for prefix, suffix in [
        (b"", bytes(3000)),
        (ID3V2_TAG + bytes(99), lyrics_tag + ID3V1_TAG),
        (bytes(700), ape_tag),
        (bytes(2**17 - 50), b""),
        (b"\r\n" + b"\xff" * 512, b""),
    ]:
        actual = load_audio(write_test_file(tmp_path / "a.mp3", prefix + mp3_content + suffix))
        np.testing.assert_allclose(actual, expected, atol=1e-5)


@requires_program("ffmpeg")
def test_mp3_that_ends_inside_a_frame_is_truncated(tmp_path, mp3_content):
    with pytest.raises(InvalidUtteranceError, match="is truncated"):
        load_audio(write_test_file(tmp_path / "a.mp3", mp3_content[: len(mp3_content) // 2 + 7]))


@requires_program("ffmpeg")
def test_error_for_a_damaged_mp3_states_a_cause(tmp_path, mp3_content):
    middle = len(mp3_content) // 2
    content = mp3_content[:middle] + b"x" * 2000 + mp3_content[middle:]
    with pytest.raises(InvalidUtteranceError, match=r"cannot be read as audio: \w+"):
        load_audio(write_test_file(tmp_path / "a.mp3", content))
