"""The report's templates and scripts, in a headless browser."""

from xml.etree import ElementTree

import pandas as pd
import pytest
from support.browser import get_traces, launch_browser, open_page
from support.commands import requires_program
from support.fake_results import RANGES, SEARCH_OVERRIDES, add_search, write_fake_sweep
from support.report_sweeps import SEARCH_ARM, SMALLEST_COLD_ARM, write_curve_sweep, write_search_sweep
from support.result_tables import build_count_table, build_transcript_table

import dyssweep
from dyssweep import Analysis, significance, write_report

pytestmark = requires_program("chromium")


@pytest.fixture(scope="module")
def browser():
    with launch_browser() as browser:
        yield browser


@pytest.fixture
def open_report(browser, tmp_path):
    """A function that writes the report on a results table or a sweep directory, and opens it."""

    def write_and_open_report(source, **options):
        return open_page(write_report(source, to=tmp_path / "report.html", **options), browser)

    return write_and_open_report


def get_forest_markers(page):
    """Return the forest plot's per-speaker estimates and confidence limits, in percentage points."""
    *estimate_traces, _truncation_trace = get_traces(page, "forest")
    rows = []
    for trace in estimate_traces:
        for index, delta in enumerate(trace["x"]):
            if trace["marker"]["symbol"][index] == "circle":
                rows.append(
                    {
                        "delta": delta,
                        "ci_low": delta - trace["error_x"]["arrayminus"][index],
                        "ci_high": delta + trace["error_x"]["array"][index],
                        "is_filled": trace["marker"]["color"] != "white",
                    }
                )
    return pd.DataFrame(rows)


def get_forest_speakers(page):
    labels = page.locator("#forest .annotation-text").all_text_contents()
    return [label for label in labels if label.startswith("S")]


def concatenate_x_values(traces):
    return [x for trace in traces for x in trace["x"]]


def read_clipboard(page):
    return page.evaluate("navigator.clipboard.readText()")


def test_charts_match_the_analysis_and_can_be_exported(open_report):
    results = build_transcript_table()
    analysis = Analysis(results)
    comparisons = analysis.comparisons()
    with open_report(results) as page:
        assert page.inner_text("#summary p").startswith("'speed' is significantly better than 'baseline' for ")

        markers = get_forest_markers(page)
        for column in ("delta", "ci_low", "ci_high"):
            assert sorted(markers[column]) == pytest.approx(sorted(100 * comparisons[column]), abs=1e-3)
        assert markers.is_filled.sum() == (comparisons.verdict == "better").sum() > 0

        *arm_traces, _truncation_trace = get_traces(page, "rates-chart")
        seed_rates = concatenate_x_values(arm_traces[0::2])
        rates = concatenate_x_values(arm_traces[1::2])
        assert sorted(rates) == pytest.approx(sorted(100 * analysis.rates().wer), abs=1e-3)
        assert len(seed_rates) == 3 * len(rates)

        with page.expect_download() as download:
            page.click("[data-save=forest]")
        svg = ElementTree.parse(download.value.path()).getroot()
        assert download.value.suggested_filename == "forest.svg"
        assert svg.tag == "{http://www.w3.org/2000/svg}svg"
        assert {"S003", "specaugment"} <= set(svg.itertext())

        page.click("[data-copy=comparisons]")
        header_line, first_line, *_ = read_clipboard(page).strip().splitlines()
        assert header_line.startswith("speaker\tarm\t")
        assert first_line.startswith("S000\tpitch\t")


def test_recordings_are_word_aligned_and_sorted_by_difference(open_report):
    references = {"a": "turn the lamp off", "b": "open the red door", "c": "the end"}
    hypotheses_by_seed = {
        ("a", "baseline"): ["turn the lamp off", "turn the lamp off"],
        ("a", "new"): ["turn a lamp off", "turn a lamp off"],
        ("b", "baseline"): ["hope and red door" + " now" * 9, "open the red"],
        ("b", "new"): ["open the red door", "open the red door"],
        ("c", "baseline"): ["the end", "the end"],
        ("c", "new"): ["a end", "the end"],
    }
    rows = [
        ("F01", arm, seed, utterance, references[utterance], hypothesis)
        for (utterance, arm), hypotheses in hypotheses_by_seed.items()
        for seed, hypothesis in enumerate(hypotheses)
    ]
    results = pd.DataFrame(rows, columns=["speaker", "arm", "seed", "utterance", "reference", "hypothesis"])
    with open_report(results) as page:
        differences = page.locator(".recording .change").all_inner_texts()
        assert differences == ["6 fewer word errors", "1 more word error", "0.5 more word errors"]

        recording_b, recording_a, _ = page.locator(".recording").all()
        row_labels = recording_b.locator("th").all_inner_texts()
        assert row_labels == ["reference", "baseline, seed 0", "baseline, seed 1", "new, seeds 0 1"]
        assert recording_b.locator(".substituted").all_inner_texts() == ["hope", "and"]
        assert recording_b.locator(".deleted").all_inner_texts() == ["door"]
        assert "now now now now now … 4 more" in recording_b.locator(".inserted").all_inner_texts()
        assert recording_a.locator(".differs").all_inner_texts() == ["the", "the", "a"]

        baseline_confusions, new_confusions = page.locator("#confusions table").all()
        assert new_confusions.locator("td").all_inner_texts() == ["the", "a", "3 of 6"]
        assert "(insertion)\tnow\t1 of 6" in baseline_confusions.locator("tr").all_inner_texts()

        page.fill("#recording-filter", "LAMP")
        assert page.locator(".recording .id").all_inner_texts() == ["a"]


def test_markup_and_formulas_in_results_are_escaped(browser, tmp_path):
    script = "</script><script>alert(1)</script>"
    image = "<img src=x onerror=alert(2)>"
    formula = "=1+1"
    markup = "<b>$x$</b>&amp;<!--"
    results = build_transcript_table(speaker_count=2, prompt_count=8, error_rates={"baseline": 0.3, markup: 0.2})
    results = results.assign(severity=image).replace({"speaker": {"S000": script, "S001": formula}})
    results["utterance"] += image
    results["hypothesis"] += f" {script} {formula}"

    path = write_report(results, to=tmp_path, normalize=False)
    html = path.read_text()
    assert not any(text in html for text in (script, image, markup))
    with open_page(path, browser) as page:
        assert page.locator("#comparisons td").all_inner_texts()[:2] == [script, markup]
        assert {script, markup} <= set(page.locator("#forest text").all_text_contents())
        assert script in page.inner_text("#recordings")
        assert page.locator("img").count() == 0
        assert f"\n'{formula}," in page.text_content("#as-csv")
        page.click("[data-copy=comparisons]")
        assert f"\n'{formula}\t" in read_clipboard(page)


def test_speakers_are_paginated_sorted_and_filtered(open_report):
    error_rates = {"baseline": 0.3, "new": 0.2}
    results = build_transcript_table(speaker_count=60, prompt_count=6, seed_count=1, error_rates=error_rates)
    with open_report(results) as page:
        assert get_forest_speakers(page) == [f"S{index:03}" for index in range(24)]

        page.click("#differences [data-page-step='1']")
        assert get_forest_speakers(page)[0] == "S024"
        assert page.inner_text("#differences output") == "25 to 48 of 60"

        page.select_option("#sort-order", "improvement")
        assert get_forest_speakers(page)[0] == significance(results).sort_values(["delta", "speaker"]).speaker.iloc[0]

        page.fill("#speaker-filter", "s059")
        assert get_forest_speakers(page) == ["S059"]
        assert page.locator("#comparisons tbody tr:not([hidden])").count() == 1

        page.select_option("#speaker", label="S059")
        assert {utterance_id[:4] for utterance_id in page.locator(".recording .id").all_inner_texts()} == {"S059"}


def test_results_without_texts_or_intervals_are_drawn(open_report):
    one_prompt = build_count_table(baseline=[4], new=[3])
    no_words = build_count_table(words=0, speaker="M02", baseline=[1], new=[1])
    no_baseline = build_count_table(words=1, speaker="M03", new=[1])
    with open_report(pd.concat([one_prompt, no_words, no_baseline]), apart="kind") as page:
        assert concatenate_x_values(get_traces(page, "forest")) == [-10]
        assert page.is_hidden("#speaker-details")


def test_very_wide_interval_is_truncated_with_an_arrowhead(open_report):
    last_prompt_errors = [60, 3, 3, 3, 3]
    results = pd.concat(
        build_count_table(speaker=speaker, baseline=[5] * 12, new=[4, 2, 3] * 3 + [3, 3, error_count])
        for speaker, error_count in enumerate(last_prompt_errors)
    )
    comparisons = significance(results)
    with open_report(results) as page:
        _, axis_max = page.evaluate("document.getElementById('forest').layout.xaxis.range")
        assert 100 * comparisons.delta.max() < axis_max < 100 * comparisons.ci_high.max()
        assert "triangle-right" in get_traces(page, "forest")[-1]["marker"]["symbol"]


def test_learning_curve_distinguishes_measured_from_extrapolated_sizes(open_report, tmp_path):
    sweep_directory = write_curve_sweep(tmp_path).path
    rates = Analysis(dyssweep.results(sweep_directory)).rates().query("speaker == 'bob'").set_index("arm")
    with open_report(sweep_directory) as page:
        page.select_option("#curve-speaker", label="bob")
        band, fitted, extrapolated, measured, unfitted, target, zero_shot = get_traces(page, "curve")
        assert (fitted["x"][-1], extrapolated["x"][0], extrapolated["x"][-1]) == (16, 16, 64)
        assert extrapolated["line"]["dash"] == "dash"
        assert (band["x"], band["fill"]) == (extrapolated["x"] + extrapolated["x"][::-1], "toself")

        upper_limit = measured["y"][0] + measured["error_y"]["array"][0]
        assert upper_limit == pytest.approx(100 * rates.ci_high[SMALLEST_COLD_ARM])
        assert unfitted["x"] == [1, 2, 4]
        assert target["y"][0] == 10
        assert zero_shot["y"][0] == pytest.approx(100 * rates.wer["zero-shot"], abs=1e-3)
        assert {"extrapolated →", "<i>cold: forecast"} <= set(page.locator("#curve text").all_text_contents())


def test_search_history_plots_a_score_only_for_scored_candidates(open_report, tmp_path):
    with open_report(write_search_sweep(tmp_path).path) as page:
        expected_note = "Parameter importance needs 8 candidates with a first-stage WER, and this study has 1."
        assert page.inner_text("#importance-note") == expected_note

        page.select_option("#study", label=f"{SEARCH_ARM} for ann")
        best_scores, scored, stopped, failed, _running = get_traces(page, "search-history")
        assert best_scores["y"] == pytest.approx([43] * 5 + [41] * 4)
        assert (scored["x"], stopped["x"], failed["x"]) == ([1, 4, 5, 6, 7, 8, 9], [3], [2])
        assert stopped["yaxis"] == failed["yaxis"] == "y2"
        assert get_traces(page, "search-importance")[0]["y"] == list(RANGES)
        winner_cells = page.locator("#candidates .winner td").all_inner_texts()
        assert winner_cells == ["6", "winner", "0.001", "none", "21.0", "41.0"]
        assert any(SEARCH_ARM in text for text in page.locator("#search-history text").all_text_contents())


def test_search_is_shown_before_any_comparison_exists(open_report, tmp_path):
    store = write_fake_sweep(tmp_path, {"baseline": (None, SEARCH_OVERRIDES)})
    add_search(store, "baseline", ["ann"], ["failed", "failed"])
    with open_report(store.path) as page:
        assert "failed: the loss is not finite" in page.inner_text("#candidates")
