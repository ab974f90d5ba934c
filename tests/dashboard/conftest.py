import pytest
from support.browser import chromium


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with chromium(tmp_path_factory.getbasetemp() / "chromium") as started:
        yield started


@pytest.fixture
def page(browser):
    """Whatever a test does, the page may ask only its own server for anything, and never for a user's image.

    The tests share one tab, since a new one must compile Streamlit's scripts again, which doubles the cost of a visit.
    """
    tab, requests = browser.pages[0], []

    def note(request):
        requests.append(request.url.partition("?")[0])

    tab.set_viewport_size({"width": 1280, "height": 4000})
    tab.on("request", note)
    yield tab
    tab.goto("about:blank")
    tab.remove_listener("request", note)
    own = ("http://127.0.0.1", "data:", "blob:", "file:")
    assert [url for url in requests if "seen.png" in url or not url.startswith(own)] == []
