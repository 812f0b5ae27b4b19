"""One report with every section, in a headless browser: layout, printing, navigation, filters and colours."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from support.browser import get_traces, launch_browser, open_page
from support.commands import requires_program
from support.fake_results import RECIPE, SEARCH_OVERRIDES, add_search, complete_search, write_fake_sweep

from dyssweep.report.data import ReportData
from dyssweep.report.html import audio
from dyssweep.report.html.page import write_report_page
from dyssweep.report.source import ResultSource

pytestmark = requires_program("chromium")

SEVERITIES = {"ann": "mild", "bob": "severe"}
AUDIO_SECONDS = {"ann": 0.5, "bob": 1.5}
LONG_ARM = "grid[adapter.rank=4 train.learning_rate=0.001 train.steps=200]"
CHART_IDS = {"forest", "rates-chart", "search-history", "search-importance", "curve", "mean-curve", "swept-0", "loss"}
A4_CONTENT_PIXELS = {"width": 703, "height": 1031}

# Returns the text or class of each cell, mark, label and control that extends beyond the page or its own container.
LIST_CLIPPED_ELEMENTS = """selector => [...document.querySelectorAll(selector)].filter(element => {
    const box = element.getBoundingClientRect();
    const container = (element.closest(".scroll, .recording, figure") ?? document.body).getBoundingClientRect();
    const right = Math.min(container.right, document.documentElement.clientWidth);
    return element.checkVisibility() && box.width > 0 && (box.left < container.left - 1 || box.right > right + 1);
}).map(element => element.textContent || element.getAttribute("class"))"""
CONTENT_SELECTOR = "td, select, audio, .scatterlayer .point, .ytick text, .annotation-text, .legendtext"


@pytest.fixture(scope="module")
def report_path(tmp_path_factory):
    directory = tmp_path_factory.mktemp("sweep")
    arms = {
        "baseline": (0.3, {}),
        "speed": (0.1, {"augment": [{"tempo": {"rates": [0.9, 1.1]}}]}),
        LONG_ARM: (0.5, {"adapter": RECIPE["adapter"] | {"rank": 4}}),
        "few[enrolment=4]": (0.6, {"enrolment": 4}),
        "few[enrolment=16]": (0.4, {"enrolment": 16}),
        "tuned": (None, SEARCH_OVERRIDES),
    }
    store = write_fake_sweep(directory, arms, list(SEVERITIES), severities=SEVERITIES, corpus={"kind": "torgo"})
    add_search(store, "tuned", ["bob"], ["scored", "running"])
    complete_search(store, add_search(store, "tuned", ["ann"], ["scored"] * 8).key)
    losses = {key: [np.array([3.0, 1.0])] for key in product(SEVERITIES, arms)}
    data = ReportData(replace(ResultSource.load(directory), losses=losses))

    urls = {name: audio.encode_data_url(np.zeros(int(16000 * seconds))) for name, seconds in AUDIO_SECONDS.items()}
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(audio, "encode_recordings", lambda _, keys, __: {key: urls[key[0]] for key in keys})
        return write_report_page(data, audio=True, corpus_manifest=directory)


@pytest.fixture(scope="module")
def shared_page(report_path):
    with launch_browser() as browser, open_page(report_path, browser) as page:
        yield page


@pytest.fixture
def page(shared_page):
    """The shared page, whose changed controls are reset after the test."""
    yield shared_page
    shared_page.evaluate("""() => {
        for (const control of document.querySelectorAll("#speaker-filter, #arm-selection, [id$=speaker], #study")) {
            const initialValue = control.options ? "0" : "";
            if (control.value !== initialValue) {
                control.value = initialValue;
                control.dispatchEvent(new Event("input", { bubbles: true }));
            }
        }
    }""")


def resize_window(page, width, height=800):
    """Resize the window, and wait for the frame in which the page handles that."""
    page.set_viewport_size({"width": width, "height": height})
    page.evaluate("new Promise(resolve => requestAnimationFrame(() => requestAnimationFrame(resolve)))")


def measure_charts(page):
    """Return the height of each chart's element, and the width of its image divided by that of the element."""
    return page.evaluate("""Object.fromEntries([...document.querySelectorAll(".js-plotly-plot")].map(chart =>
        [chart.id, [chart.clientHeight, chart.querySelector("svg").clientWidth / chart.clientWidth]]))""")


def list_visible_values(page, table_id, column_index):
    cells = page.locator(f"#{table_id} tbody tr:not([hidden], .row-note) td:nth-child({column_index + 1})")
    return set(cells.all_text_contents())


def get_selected_label(page, menu_id):
    return page.eval_on_selector(f"#{menu_id}", "menu => menu.selectedOptions[0].text")


def test_charts_keep_their_height_and_fit_after_resizing_and_rotating(page):
    page.select_option("#study", label="tuned for ann")
    for size in [(1280, 800), (960, 800), (390, 844), (844, 390)]:
        resize_window(page, *size)
        charts = measure_charts(page)
        assert charts.keys() == CHART_IDS
        for chart_id, (height, width_ratio) in charts.items():
            assert height > 200, (size, chart_id)
            assert width_ratio == pytest.approx(1, abs=0.01), (size, chart_id)


def test_every_mark_and_label_is_in_view_on_a_phone(page):
    resize_window(page, 390)
    assert page.locator("#forest .point").count() >= 9
    assert page.evaluate(LIST_CLIPPED_ELEMENTS, CONTENT_SELECTOR) == []
    assert page.locator("#forest .nsewdrag").bounding_box()["width"] > 160
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_verdict_column_is_in_view_on_a_tablet(page):
    resize_window(page, 800)
    assert "better" in list_visible_values(page, "comparisons", 12)
    assert page.evaluate(LIST_CLIPPED_ELEMENTS, "td") == []


def test_printing_to_a4_opens_every_table_and_clips_nothing(page):
    resize_window(page, 1280)
    assert page.is_hidden("#rates")
    # A real print job fires the event, and lays the page out at the paper's width without running any script.
    page.evaluate("window.dispatchEvent(new Event('beforeprint'))")
    page.emulate_media(media="print")
    try:
        right_edge = page.eval_on_selector_all(
            "td, figure svg",
            "all => Math.max(...all.map(element => element.getBoundingClientRect().right))",
        )
        assert right_edge - page.locator("body").bounding_box()["x"] <= A4_CONTENT_PIXELS["width"]
        assert page.evaluate(LIST_CLIPPED_ELEMENTS, CONTENT_SELECTOR) == []
        assert page.locator("#rates-chart").bounding_box()["height"] < A4_CONTENT_PIXELS["height"]
        assert page.is_visible("#rates")
        assert page.is_visible("#speaker")
    finally:
        page.emulate_media(media="screen")
        page.evaluate("window.dispatchEvent(new Event('afterprint'))")
    assert page.is_hidden("#rates")
    assert page.locator("#forest svg").first.bounding_box()["width"] > 1000


def test_report_opens_with_error_rates_before_and_after_and_then_the_arms(page, report_path):
    totals = ResultSource.load(report_path.parent).results.groupby(["speaker", "arm"])[["errors", "words"]].sum()
    wer = 100 * totals.errors / totals.words
    assert page.locator("#summary > *").first.inner_text().startswith("Adaptation lowered WER for ann and bob")
    assert page.locator("table").evaluate_all("tables => tables.slice(0, 2).map(t => t.id)") == ["adaptation", "arms"]
    for speaker, row in zip(SEVERITIES, page.locator("#adaptation tbody tr").all(), strict=True):
        before, after = wer[speaker, "zero-shot"], wer[speaker, "baseline"]
        cells = row.locator("td").all_text_contents()
        assert cells[:4] == [speaker, f"{before:.1f}", f"{after:.1f}", f"{after - before:+.1f}"]
        assert cells[5:] == ["better", "missed"]
    assert "used tempo augmentation (rates=0.9,1.1)" in list_visible_values(page, "arms", 1)


def test_gain_from_adaptation_is_not_shown_as_worse(page):
    zero_shot_rows = page.locator("#comparisons tr", has_text="zero-shot")
    assert zero_shot_rows.locator(".better").all_text_contents() == ["baseline better"] * 2
    assert zero_shot_rows.locator(".worse").count() == 0
    assert page.locator("#comparisons tr", has_text=LONG_ARM).locator(".worse").count() == 2

    page.select_option("#arm-selection", label="zero-shot")
    assert get_traces(page, "forest")[0]["hovertext"][0].endswith("baseline better")


def test_methods_name_the_corpus_and_the_arms(page, report_path):
    methods = page.inner_text("#methods")
    assert "2 speakers (1 mild, 1 severe) from the TORGO database" in methods
    assert "'speed' used tempo augmentation (rates=0.9,1.1)" in methods
    assert f"'{LONG_ARM}' set adapter.rank to 4" in methods
    assert report_path.parent.name not in methods


def test_each_arm_has_one_colour_in_every_chart(page):
    def get_colors(chart_id):
        traces = [trace for trace in get_traces(page, chart_id) if "error_x" in trace and trace["x"]]
        return {(trace["hovertext"][0].split(", ")[1].split(":")[0], trace["error_x"]["color"]) for trace in traces}

    colors = dict(get_colors("rates-chart"))
    assert len(set(colors.values())) == len(colors) == 7
    per_speaker_colors = {(arm, color) for arm, color in get_colors("forest") if arm in colors}
    assert len(per_speaker_colors) == 5
    assert per_speaker_colors <= set(colors.items())

    page.select_option("#treatment-arm", label=LONG_ARM)
    loss_traces = [trace for trace in get_traces(page, "loss") if trace.get("showlegend", True)]
    assert [trace["line"]["color"] for trace in loss_traces] == [colors["baseline"], colors[LONG_ARM]]
    assert get_traces(page, "swept-0")[0]["marker"]["color"] == [colors[LONG_ARM], colors["baseline"]]
    [measured] = [trace for trace in get_traces(page, "curve") if "error_y" in trace]
    largest_arm = measured["hovertext"][-1].partition(",")[0]
    assert measured["line"]["color"] == colors[largest_arm]
    assert get_traces(page, "search-history")[0]["line"]["color"] == colors["tuned"]


def test_speaker_filter_applies_to_every_table_and_menu(page):
    page.fill("#speaker-filter", "severe")
    for table_id in ("adaptation", "comparisons", "rates", "advice", "searches", "curves"):
        assert list_visible_values(page, table_id, 0) == {"bob"}, table_id
    assert list_visible_values(page, "word-outcomes", 0) <= {"bob", "bob (sentences)"}
    assert get_selected_label(page, "speaker") == get_selected_label(page, "curve-speaker") == "bob"
    assert "bob" in page.text_content("#curve .ytitle")


def test_arm_filter_applies_to_every_table(page):
    page.select_option("#arm-selection", label="speed")
    assert list_visible_values(page, "comparisons", 1) == list_visible_values(page, "advice", 1) == {"speed"}
    assert list_visible_values(page, "pooled", 0) == {"speed"}
    assert list_visible_values(page, "rates", 1) == {"speed", "baseline", "zero-shot"}
    assert list_visible_values(page, "searches", 1) == set()


def test_speaker_menus_switch_the_audio_and_the_parameter_chart(page, report_path):
    page.select_option("#speaker", label="bob")
    duration = page.locator("audio").first.evaluate("audio => audio.play().then(() => audio.duration)")
    assert duration == pytest.approx(AUDIO_SECONDS["bob"], abs=0.15)

    results = ResultSource.load(report_path.parent).results.query("speaker == 'bob'").groupby("arm")
    wer = 100 * results.errors.sum() / results.words.sum()
    page.select_option("#swept-speaker", label="bob")
    assert get_traces(page, "swept-0")[0]["y"] == pytest.approx([wer[LONG_ARM], wer["baseline"]], abs=1e-3)


def test_controls_match_the_data_after_the_back_button(page):
    for menu_id in ("speaker", "curve-speaker", "swept-speaker"):
        page.select_option(f"#{menu_id}", label="bob")
    page.select_option("#study", label="tuned for ann")
    page.fill("#speaker-filter", "bob")
    page.goto("about:blank")
    page.go_back()
    resize_window(page, 1280)  # the browser restores form values after the load event

    for menu_id, title in [
        ("speaker", "#loss .ytitle"),
        ("curve-speaker", "#curve .ytitle"),
        ("swept-speaker", "#swept-0 .ytitle"),
        ("study", "#search-history .xtitle"),
    ]:
        assert get_selected_label(page, menu_id) in page.text_content(title)
    query = page.input_value("#speaker-filter")
    assert list_visible_values(page, "comparisons", 0) == {name for name in SEVERITIES if query in name}
