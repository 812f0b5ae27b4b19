"""The `align` command and the pages that it writes, on the corpus of the `manifest_path` fixture."""

import csv
import io
import json

import numpy as np
import pytest
import soundfile
from support.browser import get_traces, launch_browser, open_page
from support.builders import write_sweep
from support.commands import invoke_cli, requires_program
from support.fake_executor import FakeExecutor

from dyssweep import plan, write_report


@pytest.fixture(scope="module")
def browser():
    with launch_browser() as browser:
        yield browser


def launch_fake_sweep(directory, **settings):
    FakeExecutor(lambda spec: 0.3).launch(plan(write_sweep(directory, **settings), out=directory / "run"))


def test_corpus_csv_escapes_formulas_and_writes_no_file(manifest_path, pausing_speaker, tmp_path):
    output = invoke_cli(tmp_path, "align", manifest_path, "--format", "csv").stdout
    speakers = [row["speaker"] for row in csv.DictReader(io.StringIO(output))]
    assert speakers == [f"'{pausing_speaker}", "slow", "unpaired", "c1", "c2"]
    assert not list(tmp_path.iterdir())


def test_corpus_without_controls_names_the_flag(manifest_path, tmp_path):
    unrated_path = manifest_path.with_name("unrated.csv")
    unrated_path.write_text(manifest_path.read_text().replace("Control", ""))
    assert "Name one or more with --control:" in invoke_cli(tmp_path, "align", unrated_path, exit_code=1).stderr


@requires_program("chromium")
def test_sweep_report_shows_profiles_until_the_corpus_changes(manifest_path, pausing_speaker, tmp_path, browser):
    launch_fake_sweep(tmp_path, corpus={"path": str(manifest_path)}, speakers=["slow", pausing_speaker])
    assert "charlie" in invoke_cli(tmp_path, "align").stdout
    with open_page(tmp_path / "run/report.html", browser) as page:
        speakers = page.locator("#profiles td:first-child").all_inner_texts()
        assert speakers == [pausing_speaker, "slow", "c1 (control)", "c2 (control)"]
        assert "charlie" in page.inner_text("#hardest")

    launch_fake_sweep(tmp_path)
    assert 'id="profiles"' not in write_report(tmp_path / "run").read_text()


@requires_program("chromium")
def test_pair_produces_a_table_json_audio_and_a_page(manifest_path, tmp_path, browser):
    reference_path = manifest_path.with_name("1.wav")
    command = ["align", reference_path, manifest_path.with_name("4.wav"), "--drop", "--retime", "out.flac"]
    assert "dropped: pause" in invoke_cli(tmp_path, *command).stdout
    assert soundfile.info(tmp_path / "out.flac").frames == soundfile.info(reference_path).frames

    alignment = json.loads(invoke_cli(tmp_path, *command, "--format", "json").stdout)
    assert alignment["dropped"] == {"reference": [], "sample": [pytest.approx([0.625, 1.25], abs=0.05)]}

    with open_page(tmp_path / "4-alignment.html", browser) as page:
        cost_trace, path_trace, *spectrogram_traces = get_traces(page, "matrix")
        assert [trace["type"] for trace in (cost_trace, *spectrogram_traces)] == ["heatmap"] * 3
        plotted_points = {point for point in zip(path_trace["y"], path_trace["x"], strict=True) if None not in point}
        assert plotted_points <= {tuple(point) for point in np.round(alignment["path"], 3).tolist()}

        connector_trace = get_traces(page, "waveforms")[0]
        assert len(connector_trace["x"]) > 100
        local_tempos = [tempo for tempo in get_traces(page, "tempo")[0]["y"] if tempo is not None]
        assert np.median(local_tempos) == pytest.approx(1 / 0.95, abs=0.05)

        page.click("#segments td:text('dropped: pause')")
        assert page.evaluate("document.getElementById('sample').currentTime") > 0.5


def test_recordings_and_unrelated_pages_are_never_overwritten(manifest_path, tmp_path):
    reference_path, sample_path, unrelated_path = (manifest_path.with_name(f"{number}.wav") for number in (1, 2, 3))
    (tmp_path / "notes.html").write_text("notes")
    for options in (["--retime", sample_path], ["--retime", unrelated_path], ["--to", "notes.html"]):
        process = invoke_cli(tmp_path, "align", reference_path, sample_path, *options, exit_code=1)
        assert "would be overwritten" in process.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["notes.html"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["1.wav"], "is one recording"),
        (["1.wav", "2.wav", "--workers", "2"], "--workers applies only to a corpus"),
        (["1.wav", "2.wav", "--one-sided"], "--one-sided applies only to Drop-DTW. Add --drop"),
        (["manifest.csv", "--price", "0"], "--price applies only to two recordings"),
    ],
)
def test_inconsistent_arguments_are_rejected(manifest_path, arguments, message):
    assert message in invoke_cli(manifest_path.parent, "align", *arguments, exit_code=1).stderr
