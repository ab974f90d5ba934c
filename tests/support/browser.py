"""A dashboard's server, and Chromium to look at it with."""

import re
import shutil
import socket
from contextlib import contextmanager, suppress
from urllib.parse import parse_qs, urlencode, urlsplit

import psutil
import pytest

from support.commands import start, wait_for
from support.postgres import free_port

_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
_QUIET += ["--disable-gpu"]  # An emulated GPU draws more slowly than none.
_QUIET += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
# The pause is on the page's own clock, so it ends after the table's timer does, however busy the browser is.
_CELLS_AFTER_A_PAUSE = """async table => {
    await new Promise(done => setTimeout(done, 250));
    return [...table.querySelectorAll("tr")].map(row => [...row.cells].map(cell => cell.textContent));
}"""
_USED_PORTS = []


@contextmanager
def serving(db, *options, **keywords):
    """Yields the process, with its ``url``."""
    port = _used_port() or free_port()
    process = start("dashboard", "--port", port, *options, KERNELFLEET_DB=str(db), **keywords)
    process.url = f"http://127.0.0.1:{port}"

    def listens():
        assert process.poll() is None, process.stderr.read()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    try:
        wait_for(listens)
        yield process
    finally:
        for own in [*psutil.Process(process.pid).children(recursive=True), process]:
            with suppress(psutil.NoSuchProcess):  # An analysis may have just ended.
                own.kill()
        process.said = process.communicate()[1]
        _USED_PORTS.append(port)


def _used_port():
    """Return the port of an earlier server, if it is still free. The browser has its scripts under that address."""
    while _USED_PORTS:
        with suppress(OSError), socket.create_server(("127.0.0.1", _USED_PORTS.pop())) as probe:
            return probe.getsockname()[1]
    return None


@contextmanager
def chromium(profile="", **options):
    """Yields a browser that keeps its cache in the folder ``profile``, or else in a temporary one."""
    from playwright.sync_api import sync_playwright

    if not (path := shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch_persistent_context(profile, executable_path=path, args=_QUIET, **options)
        browser.set_default_timeout(60_000)  # The host may be busy.
        try:
            yield browser
        finally:
            browser.close()


def settled(page, analysed=True):
    """Waits until the page is whole, and returns its text."""
    page.wait_for_selector(".drawn, [data-testid=stException]", state="attached", timeout=90_000)
    if analysed:
        page.get_by_text("Analysing the history").first.wait_for(state="detached", timeout=240_000)
    page.wait_for_selector("[data-test-script-state=notRunning]", timeout=90_000)
    page.wait_for_function(
        "!document.querySelector('[data-testid=stSkeleton], [data-stale=true]') && "
        "[...document.querySelectorAll('[data-testid=stVegaLiteChart]')].every(c => c.querySelector('svg, canvas'))"
    )
    assert not page.locator("[data-testid=stException]").count(), page.inner_text("body")
    return page.locator("[data-testid=stMain]").text_content()


def visit(page, server, path, **choices):
    page.goto(f"{server.url}/{path}?{urlencode(choices, doseq=True)}")
    return settled(page)


def choose(page, label, option):
    """Pick the option that starts with some text, and wait until the page has taken it in."""
    before = page.url
    page.get_by_role("combobox", name=label, exact=True).first.click()
    page.get_by_role("option", name=re.compile(f"^{re.escape(option)}".replace("/", r"\/"))).first.click()
    page.wait_for_function("before => location.href != before", arg=before)
    return settled(page)


def choices_in_url(page):
    return parse_qs(urlsplit(page.url).query)


def chart(page, place):
    return page.locator("[data-testid=stVegaLiteChart]").nth(place)


def grid(page, place=0):
    """Return the rows in view of one table, by column title. A number is as it is sorted, and not as it is shown.

    A table is a canvas. Its text is a copy for screen readers, which is made 200 ms after the canvas last changed.
    """
    table = page.locator("[data-testid=stDataFrame]").nth(place)
    table.locator("td").first.wait_for(state="attached")
    cells, earlier = table.evaluate(_CELLS_AFTER_A_PAUSE), None
    while cells != earlier:
        cells, earlier = table.evaluate(_CELLS_AFTER_A_PAUSE), cells
    titles = [title.strip("↑↓ ") for title in cells[0]]  # A sorted column has an arrow.
    return [dict(zip(titles, row, strict=False)) for row in cells[1:]]


def sort_descending(page, title, place=0):
    """Click a column's title twice. A table is a canvas, so this finds the column by selecting cells from the left."""
    table = page.locator("[data-testid=stDataFrame]").nth(place)
    wanted = table.locator("th").all_text_contents().index(title)
    for step, x in enumerate(range(30, int(table.bounding_box()["width"]), 60)):
        row = step % 2  # A second click on one cell would open it.
        table.click(position={"x": x, "y": 52 + 35 * row})
        selected = table.locator("tbody tr").nth(row).locator("td[aria-selected=true]")
        if selected.evaluate("cell => cell.cellIndex") == wanted:
            break
    first_row = table.locator("tbody tr").first.text_content()
    for _ in range(2):
        table.click(position={"x": x, "y": 16})
        page.wait_for_timeout(600)  # Or the two clicks would count as a double one.
    wait_for(lambda: table.locator("tbody tr").first.text_content() != first_row, 10)


def downloaded(page, label="Download CSV", place=0):
    with page.expect_download() as download:
        page.get_by_test_id("stDownloadButton").get_by_role("button", name=label).nth(place).click()
    return download.value
