"""The report of a real launch, in a browser."""

import json
import shutil

import pytest
from support.browser import get_traces, launch_browser, open_page
from support.commands import SWEEP_DIRECTORY, invoke_cli, requires_program

import dyssweep
from dyssweep.storage.sweep_store import SweepStore

pytestmark = requires_program("chromium")


@pytest.fixture(scope="module")
def browser():
    with launch_browser() as browser:
        yield browser


def test_report_shows_the_printed_verdicts_losses_and_swept_parameter(
    edited_run, tmp_path, browser, no_child_processes
):
    directory = shutil.copytree(edited_run.directory, tmp_path / "project")
    stdout = invoke_cli(directory, "launch", "sweep.yaml", "--set", "speakers=[ann]").stdout
    store = SweepStore(directory / SWEEP_DIRECTORY)
    results = dyssweep.results(store.path).set_index("arm")
    assert set(results["severity"]) == {"moderate"}
    assert str(tmp_path) not in store.report_path.read_text()

    with open_page(store.report_path, browser) as page:
        page.select_option("#arm-selection", label="all arms")
        printed_rows = stdout.partition("Per-speaker comparisons\n")[2].splitlines()[2:5]
        for line, row in zip(printed_rows, page.locator("#comparisons tbody tr:not(.row-note)").all(), strict=True):
            assert line.split() == row.inner_text().split()
        assert "zero-shot" in page.locator("#rates-chart text").all_text_contents()

        losses = store.load_result(results["trial"]["baseline"].iloc[0]).losses
        [loss_trace] = [trace for trace in get_traces(page, "loss") if trace.get("name") == "baseline"]
        assert loss_trace["y"] == pytest.approx(losses, abs=1e-4)

        [rank_trace] = get_traces(page, "swept-0")
        wer = results.groupby("arm")["errors"].sum() / results.groupby("arm")["words"].sum()
        assert rank_trace["x"] == [4, 16]
        assert rank_trace["y"] == pytest.approx([100 * wer["<script>"], 100 * wer["baseline"]], abs=1e-3)
        assert page.locator("audio").count() == 0


def test_audio_is_embedded_only_in_a_separate_report(project_directory, browser):
    report_path = project_directory / SWEEP_DIRECTORY / "report.html"
    original_report = report_path.read_bytes()
    assert b"data:audio" not in original_report
    audio_report_path = project_directory / invoke_cli(project_directory, "report", "--audio").stdout.strip()
    stderr = invoke_cli(project_directory, "report", "--audio", "--to", report_path, exit_code=1).stderr
    assert "never holds audio" in stderr
    assert report_path.read_bytes() == original_report

    results = dyssweep.results(project_directory / SWEEP_DIRECTORY)
    with open_page(audio_report_path, browser) as page:
        duration = page.locator("audio").first.evaluate("audio => audio.play().then(() => audio.duration)")
        speaker = results.speaker.iloc[0]
        [seconds] = set(results[results.utterance == f"{speaker}/{page.inner_text('.recording .id')}"].seconds)
        assert duration == pytest.approx(seconds, abs=0.15)


def test_parameter_chart_omits_speakers_whose_arms_have_different_seeds(project_directory, browser):
    sweep_directory = project_directory / SWEEP_DIRECTORY
    manifest_path = sweep_directory / "sweep.json"
    manifest = json.loads(manifest_path.read_text())
    baseline = manifest["arms"]["baseline"]
    manifest["arms"]["varied"] = baseline | {"adapter": baseline["adapter"] | {"rank": 4}}
    [trial] = [trial for trial in manifest["trials"] if (trial["speaker"], trial["arm"]) == ("ann", "baseline")]
    manifest["trials"].append(trial | {"seed": 3})
    manifest_path.write_text(json.dumps(manifest))

    wer = dyssweep.Analysis(dyssweep.results(sweep_directory)).rates().set_index(["speaker", "arm"])["wer"]
    with open_page(dyssweep.write_report(sweep_directory), browser) as page:
        [trace] = get_traces(page, "swept-0")
        assert trace["name"].endswith("1 of 2 speakers")
        assert trace["y"] == pytest.approx([100 * wer["0007", "varied"], 100 * wer["0007", "baseline"]], abs=1e-3)
