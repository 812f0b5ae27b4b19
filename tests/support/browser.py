"""Opening generated pages in headless Chromium, with no network access."""

import shutil
from contextlib import ExitStack, contextmanager

from playwright.sync_api import sync_playwright


@contextmanager
def launch_browser():
    """Yield a Chromium instance that reaches no host but 127.0.0.1.

    Playwright keeps an asyncio event loop running in this thread, so share a browser within one test module at most.
    """
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        )
        with browser:
            yield browser


@contextmanager
def open_page(path, browser=None):
    """Yield the Playwright page for the HTML file `path`, in `browser` or else in a new one.

    The test fails if the page requests an external resource, opens a dialog, throws or logs an error.
    """
    with ExitStack() as stack:
        if browser is None:
            browser = stack.enter_context(launch_browser())
        page = stack.enter_context(browser.new_page(offline=True, permissions=["clipboard-read"]))
        violations = _record_violations(page, allowed_url_prefixes=(path.as_uri(), "data:", "blob:"))
        page.goto(path.as_uri())
        assert not violations
        yield page
    assert not violations


def get_traces(page, chart_id):
    """Return the Plotly traces of the chart in the element `chart_id`."""
    return page.evaluate("id => document.getElementById(id).data", chart_id)


def _record_violations(page, allowed_url_prefixes):
    """Return a list to which the page's errors, dialogs and external requests are appended as they occur."""
    violations = []

    def handle_dialog(dialog):
        violations.append(dialog.message)
        dialog.dismiss()

    def handle_console_message(message):
        if message.type == "error":
            violations.append(message.text)

    def handle_request(request):
        if not request.url.startswith(allowed_url_prefixes):
            violations.append(request.url)

    page.on("pageerror", violations.append)
    page.on("dialog", handle_dialog)
    page.on("console", handle_console_message)
    page.on("request", handle_request)
    return violations
