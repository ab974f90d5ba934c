"""Every page in Chromium, on a real run under two ISA caps, with an imported history beside it."""

import csv
import hashlib
import platform
import socket
from contextlib import closing
from urllib.parse import urlencode

import psutil
import pytest
from support.browser import choose, chromium, serving, settled
from support.commands import SAMPLES, finish, kernelfleet, rows, start, wait_for
from support.histories import load, nightly
from support.postgres import PASSWORD, free_port

from kernelfleet.kernels.dispatch import Op, load_policy
from kernelfleet.workers.host.lock import HostLock

PAGES = ("", "machines", "kernels", "dispatch", "history", "runs")
CAP = "sse2" if platform.machine() == "x86_64" else "neon"
TRAP = "![x](http://127.0.0.1:9/seen.png) <img src=seen.png> **b**"
CASES = [
    "linear[t=8,k=512,n=64]/scalar",
    "linear[t=8,k=512,n=64]/simd",
    "peak_f32[take=1]",
    "q4k_iter",
    "data=classic]/simd",
]
CASES += [f"{kind}[level={level},take=1]" for kind in ("read", "write", "copy") for level in ("L1", "L2")]
CASES += ["read[level=memory,take=1]/in_order", "broken"]
CASES += [
    f"dispatch_copy[n={n},set={use}]/s" for n, use in ((256, "fit"), (1024, "fit"), (4096, "fit"), (5760, "test"))
]


@pytest.fixture(scope="module")
def db(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dashboard")
    (folder / "broken.py").write_text(
        "from kernelfleet.kernels import *\n"
        "broken = benchmark(reference=lambda: 1, name='broken')(lambda rng: Case())\n"
        f"@broken.variant('v')\ndef _():\n    raise RuntimeError({TRAP!r})\n"
    )
    filters = [word for case in CASES for word in ("-k", case)]
    rows(
        "run",
        "full",
        "broken.py",
        *filters,
        "--isa",
        f"native,{CAP}",
        "--budget",
        0.01,
        "--label",
        f"why={TRAP}",
        cwd=folder,
        code=1,
    )
    history = nightly(
        30,
        lambda index, name, case: 130 if name == TRAP and index >= 20 else 100,
        [TRAP, "twin1", "twin2"],
        run=lambda index: {"git_branch": TRAP},
        environment=lambda index, name: {"kernel": TRAP if name == TRAP and index >= 20 else "6.1"},
    )
    return load(folder / "kernelfleet.db", history)


@pytest.fixture(scope="module")
def server(db):
    with serving(db) as process:
        yield process


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture
def page(browser):
    """Whatever a test does, the page may ask only its own server for anything, and never for the trap's image."""
    with closing(browser.new_context(viewport={"width": 1280, "height": 3000})) as context:
        opened, requests = context.new_page(), []
        opened.on("request", lambda request: requests.append(request.url.partition("?")[0]))
        yield opened
        assert [
            url for url in requests if "seen.png" in url or not url.startswith(("http://127.0.0.1", "data:", "blob:"))
        ] == []


def visit(page, server, path, **choices):
    page.goto(f"{server.url}/{path}?{urlencode(choices, doseq=True)}")
    return settled(page)


def charts(page):
    return page.locator("[data-testid=stVegaLiteChart]").count()


def test_fleet(page, server):
    text = visit(page, server, "")
    assert "5 machines in 3 hardware classes. 1 host sick, of 3 with twins; 2 hosts with a failing variant." in text
    assert "2 open findings." in text
    assert charts(page) == 1
    page.get_by_text(f"kernel 6.1 → {TRAP}").wait_for(state="attached")


def test_machines(page, server):
    assert "is the fastest on" in visit(page, server, "machines", machine=["here", f"here+{CAP}", TRAP])
    assert charts(page) == 2 and "GFLOP/s" in page.locator("[data-testid=stVegaLiteChart]").nth(1).text_content()
    assert TRAP in page.locator("[data-testid=stMultiSelect]").text_content()
    with page.expect_download() as download:
        page.get_by_role("button", name="Download CSV").first.click()
    table = list(csv.DictReader(download.value.path().read_text().splitlines()))
    assert {row["variant"] for row in table if row["benchmark"] == "linear"} == {"simd"}


def test_kernels(page, server):
    assert "simd is the fastest, alone or tied, on 1 of 1 case." in visit(page, server, "kernels")
    assert charts(page) == 3
    assert "faster than dequantising the whole block with simd" in visit(page, server, "kernels", benchmark="q4k_iter")
    visit(page, server, "kernels", benchmark="op")
    choose(page, "Machine", TRAP)


def test_dispatch(page, server):
    text = visit(page, server, "dispatch", op="copy", size="2 KiB")
    assert "the fitted policy gets" in text and "The static policy says copy, 2 KiB: CPU_SCALAR" in text
    page.locator("[data-testid=stDataFrame]").get_by_text(f"here+{CAP}").wait_for(state="attached")
    with page.expect_download() as download:
        page.get_by_role("button", name="Download JSON").click()
    assert list(load_policy(download.value.path()).ops) == [Op.COPY]
    assert "must be a size" in visit(page, server, "dispatch", op="copy", size=TRAP)


def test_history(page, server):
    text = visit(page, server, "history", benchmark="op", machine=TRAP)
    assert "longer from 2030-01-21" in text and "commits: c0019..c0020" in text and f"kernel: 6.1 → {TRAP}" in text
    assert f"On {TRAP}, run 31 against run 30: 1 same." in text


def test_runs(page, server):
    text = visit(page, server, "runs", run=1)
    assert "Run 1 is complete on 2 machines" in text and "2 crashed" in text and f"why={TRAP}" in text
    assert "broken.py -k broken/v --isa native --on here --budget 0.01" in text
    page.get_by_text(f"raised RuntimeError: {TRAP}").first.wait_for(state="attached")


def test_a_choice_stays_on_its_page_and_history_opens_on_the_finding(page, server):
    visit(page, server, "kernels", machine=f"here+{CAP}")
    for title, words in (("History", "longer from 2030-01-21"), ("Machines", "is the fastest on")):
        page.get_by_role("link", name=title).click()
        page.get_by_text(words).wait_for()


def test_a_link_shows_a_colleague_the_same_view(page, server, browser):
    visit(page, server, "kernels")
    choose(page, "Machine", f"here+{CAP}")
    page.wait_for_url("**/*machine=*")
    settled(page)
    choose(page, "Benchmark", "q4k_iter")
    page.get_by_text("Break-even K").wait_for()
    choose(page, "`k`", "32")
    page.get_by_text("compete on 1 case").wait_for()
    with closing(browser.new_page(viewport=page.viewport_size)) as other:
        other.goto(page.url)
        assert "compete on 1 case" in settled(other)
        shown = [[box.input_value() for box in one.get_by_role("combobox").all()] for one in (page, other)]
        assert shown[0] == shown[1] and {"q4k_iter", f"here+{CAP}", "32"} <= set(shown[1])


def test_it_listens_on_loopback_and_writes_nothing(page, server, db):
    listening = [c.laddr.ip for c in psutil.Process(server.pid).net_connections() if c.status == psutil.CONN_LISTEN]
    assert listening == ["127.0.0.1"]
    before = hashlib.sha256(kernelfleet("export", "--db", db).stdout.encode()).digest()
    visit(page, server, "history")
    assert hashlib.sha256(kernelfleet("export", "--db", db).stdout.encode()).digest() == before


def test_from_no_database_to_an_empty_one_to_imports_to_a_live_run(page, tmp_path):
    with serving(tmp_path / "new.db") as server:
        assert "there is no database at" in visit(page, server, "")
        load(tmp_path / "new.db", [])
        assert all("kernelfleet run" in visit(page, server, path) for path in PAGES)
        (tmp_path / "h.csv").write_text("time,machine,benchmark,value,unit\n2020-01-01,box,sort,5,ms\n")
        rows("import", tmp_path / "h.csv", "--db", tmp_path / "new.db")
        assert all(visit(page, server, path) and page.locator(".answer").count() for path in PAGES)
        with closing(HostLock()) as lock:
            assert lock.try_acquire()
            process = start("run", SAMPLES / "steps.py", "--budget", 0.01, "--db", tmp_path / "new.db")
            wait_for(lambda: "waiting to take turns" in process.stderr.readline())
            assert "Run 2 is running on 1 machine: 6 to come." in visit(page, server, "runs")
        assert finish(process).returncode == 0
        page.get_by_text("Run 2 is complete on 1 machine: 6 ok.").wait_for()


def test_a_database_that_is_down_gets_a_message_with_no_password(page):
    with serving(f"postgresql://me:{PASSWORD}@127.0.0.1:{free_port()}/results") as server:
        text = visit(page, server, "")
        assert PASSWORD not in " ".join(psutil.Process(server.pid).cmdline())
    assert "the database postgresql://me@127.0.0.1" in text and PASSWORD not in text + server.said


def test_it_warns_when_exposed_and_shows_nothing_before_sign_in(page, db):
    with serving(db, "--host", "0.0.0.0") as exposed:
        pass
    with serving(db, "--host", "0.0.0.0", "--sign-in") as guarded:
        page.goto(f"{guarded.url}/runs")
        page.get_by_role("button", name="Sign in").wait_for()
        assert "machine" not in page.inner_text("body")
    assert "anyone who can reach" in exposed.said and "anyone who can reach" not in guarded.said


def test_a_port_in_use_is_refused():
    with socket.create_server(("127.0.0.1", 0)) as held:
        done = kernelfleet("dashboard", "--port", held.getsockname()[1])
    assert done.returncode == 2 and "cannot listen" in done.stderr
