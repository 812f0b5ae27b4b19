"""The audio files and the page that `preview_augmentation` writes."""

import numpy as np
import pytest
import soundfile
from support.browser import open_page
from support.commands import requires_program
from support.corpora import generate_noise, write_test_file

from dyssweep import preview_augmentation
from dyssweep.errors import OutputExistsError


@pytest.fixture
def input_path(tmp_path):
    stereo_noise = np.stack([generate_noise(0, 2, 8000)] * 2, axis=1)
    return write_test_file(tmp_path / "<i>in.wav", stereo_noise, sample_rate=8000)


@requires_program("chromium")
def test_page_draws_the_spectrograms_before_and_after(input_path, tmp_path):
    preview = preview_augmentation(input_path, tmp_path / "out.wav", "{tempo: {rates: [0.8]}}")
    with open_page(preview.page) as page:
        page.wait_for_function("() => document.querySelectorAll('.hm image').length == 2")
        get_shapes = "plots => plots.map(plot => [plot.data[0].z.length, plot.data[0].z[0].length])"
        assert page.eval_on_selector_all(".spectrogram", get_shapes) == [[80, 200], [80, 250]]


def test_time_masks_are_resynthesized_as_silence(input_path, tmp_path):
    preview_augmentation(input_path, tmp_path / "out.wav", {"specaugment": {"time_masks": 8, "frequency_masks": 0}})
    samples, _ = soundfile.read(tmp_path / "out.wav")
    frame_levels = samples.reshape(-1, 160).std(axis=1)
    assert 0.1 < (frame_levels < 0.001).mean() < 0.8


@pytest.mark.parametrize("suffix", ["wav", "flac", "ogg"])
def test_only_generated_files_that_are_not_the_input_are_overwritten(input_path, tmp_path, suffix):
    output_path = tmp_path / f"out.{suffix}"
    preview_augmentation(input_path, output_path, "gain")
    preview = preview_augmentation(input_path, output_path, "{gain: {db: [40]}}")
    assert "to avoid clipping" in preview.clips[output_path]

    user_path = write_test_file(tmp_path / f"other.{suffix}")
    for source, target in ((input_path, user_path), (output_path, output_path)):
        original_content = target.read_bytes()
        with pytest.raises(OutputExistsError, match="would be overwritten"):
            preview_augmentation(source, target, "gain")
        assert target.read_bytes() == original_content
