"""Every page in Chromium, on a real run under two ISA caps, with an imported history beside it."""

import csv
import hashlib
import os
import platform
import shlex
import shutil
import signal
import socket
from contextlib import closing

import psutil
import pytest
from support.browser import chart, choose, downloaded, grid, serving, settled, visit
from support.commands import ROOT, SAMPLES, finish, kernelfleet, rows, start
from support.histories import load, nightly
from support.made_up_fleet import TRAP
from support.models import Shape, write_model
from support.op_results import store_suite
from support.postgres import PASSWORD, free_port

from kernelfleet.kernels.dispatch import load_table
from kernelfleet.workers.system.lock import HostLock

pytestmark = pytest.mark.slow

PAGES = ("", "machines", "models", "kernels", "dispatch", "tuning", "history", "runs")
CAP = "sse2" if platform.machine() == "x86_64" else "neon"
CASES = [
    "linear[t=8,k=512,n=64]/scalar",
    "linear[t=8,k=512,n=64]/simd",
    "peak_f32[take=1]",
    "q4k_iter",
    "data=classic]/simd",
]
CASES += [f"{kind}[level={level},take=1]" for kind in ("read", "write", "copy") for level in ("L1", "L2")]
CASES += ["read[level=memory,take=1]/in_order", "broken", "softmax[rows=256,width=1000]"]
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
    shutil.copy(ROOT / "examples/opencl_softmax.py", folder)
    filters = [word for case in CASES for word in ("-k", case)]
    rows(
        "run",
        "full",
        "broken.py",
        "opencl_softmax.py",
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
    rows("tune", SAMPLES / "spin.py", "--time", 3, "--budget", 0.01, cwd=folder)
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


def test_fleet(page, server):
    text = visit(page, server, "")
    assert "Needs attention: 1 open regression, 1 failing variant and 1 sick host." in text
    assert "5 machines in 3 hardware classes." in text
    assert f"kernel 6.1 → {TRAP}" in text


def test_machines(page, server):
    assert "is the fastest on" in visit(page, server, "machines", machine=["here", f"here+{CAP}", TRAP])
    assert "GFLOP/s" in chart(page, 1).text_content()
    assert TRAP in page.locator("[data-testid=stMultiSelect]").text_content()
    table = csv.DictReader(downloaded(page).path().read_text().splitlines())
    assert {row["variant"] for row in table if row["benchmark"] == "linear"} == {"simd"}


def test_kernels(page, server):
    assert "On the CPU, simd is the fastest on 1 of 1 case." in visit(page, server, "kernels")
    assert "Iterator or whole block?" in visit(page, server, "kernels", benchmark="q4k_iter")
    assert "1 case timed" in choose(page, "k", "32")
    visit(page, server, "kernels", benchmark="op")
    choose(page, "Machine", "twin1")
    choose(page, "Machine", TRAP)


def test_a_benchmark_that_has_only_ever_failed_shows_why(page, server):
    text = visit(page, server, "kernels", benchmark="broken")
    assert "Everything that was tried failed." in text
    assert f"raised RuntimeError: {TRAP}" in text


def test_dispatch(page, server):
    text = visit(page, server, "dispatch", op="copy", size="2 KiB")
    assert "Always using each op's best single variant gets" in text
    assert {row["the static policy picks"] for row in grid(page, -1)} == {"CPU_SCALAR"}
    assert "must be a size" in visit(page, server, "dispatch", op="copy", size=TRAP)


def test_tuning_and_a_users_own_table(page, server):
    assert "Tuning beat the default in 3 of 3 cases." in visit(page, server, "tuning")
    assert "rounds=40" in chart(page, 0).text_content()
    assert "otherwise: v[rounds=1]" in visit(page, server, "dispatch", benchmark="spin")
    file = downloaded(page, "Download JSON")
    assert file.suggested_filename == "dispatch-spin-here.json"
    assert load_table(file.path()).pick({"n": 2}).config == {"rounds": 1}


def test_models_shows_the_commands_predictions_and_so_does_the_report(page, tmp_path):
    db, model = str(tmp_path / "x.db"), write_model(tmp_path / "[a](b) $x$.gguf", Shape(width=1024), weights=False)
    store_suite(db, TRAP)
    store_suite(db, "small", threads=[1])
    with serving(db, "--model", model) as server:
        text = visit(page, server, "models", depth=100)
        shown = {row["machine"]: float(row["predicted tokens/s"]) for row in grid(page)}
        assert "must be a whole number" in visit(page, server, "models", prompt="many")
    predicted = rows("predict", model, "--prompt", 0, "--depth", 100, "--db", db)
    assert shown == pytest.approx({row["machine"]: row["tokens_per_s"] for row in predicted})
    assert f"For tg128 @ d100, {TRAP} is predicted to be the fastest of 2" in text
    assert "Where the predicted time goes" in text
    assert "is predicted to be the fastest of 2" in kernelfleet("report", "--model", model, "--db", db).stdout


def test_runs(page, server):
    text = visit(page, server, "runs", run=1)
    assert "Run 1 is complete on 2 machines" in text
    assert "broken.py -k broken/v --isa native --on here --budget 0.01" in text
    page.get_by_text(f"raised RuntimeError: {TRAP}").first.wait_for(state="attached")


def test_an_opencl_variant_is_shown_on_its_driver(page, server, db):
    stored = rows("results", "--run", 1, "-k", "softmax[", "--db", db)
    natively = [row for row in stored if row["machine"] == "here"]
    if not os.environ.get("CI") and natively[0]["status"] == "skipped":
        pytest.skip(natively[0]["reason"])
    assert [row["verified"] for row in natively] == [True, True]
    text = visit(page, server, "kernels", benchmark="softmax", machine="here")
    assert "On opencl:0 (OpenCL CPU driver), " in text
    assert "GPU" not in text
    shown = {row["variant"]: float(row["time"]) for row in grid(page, -1)}
    assert shown == {f"{row['variant']} on opencl:0": row["median_ns"] for row in natively}


def test_it_listens_on_loopback_and_writes_nothing(page, server, db):
    listening = [c.laddr.ip for c in psutil.Process(server.pid).net_connections() if c.status == psutil.CONN_LISTEN]
    assert listening == ["127.0.0.1"]
    before = hashlib.sha256(kernelfleet("export", "--db", db).stdout.encode()).digest()
    visit(page, server, "history")
    assert hashlib.sha256(kernelfleet("export", "--db", db).stdout.encode()).digest() == before


def test_an_open_page_follows_from_no_database_to_the_first_results(page, tmp_path):
    with serving(tmp_path / "new.db") as server:
        assert "there is no database at" in visit(page, server, "")
        load(tmp_path / "new.db", [])
        page.get_by_text("No machine has been measured").wait_for()
        assert all("fills this in" in visit(page, server, path) for path in reversed(PAGES))
        (tmp_path / "h.csv").write_text("time,machine,benchmark,value,unit\n2020-01-01,box,sort,5,ms\n")
        rows("import", tmp_path / "h.csv", "--db", tmp_path / "new.db")
        page.get_by_text("1 machine whose CPU or number of cores is unknown").wait_for()
        assert all("There is nothing to show" not in visit(page, server, path) for path in PAGES)


def test_the_runs_page_follows_real_runs_and_its_commands_resume_one_and_repeat_a_result(page, tmp_path):
    db = load(tmp_path / "new.db", [])
    measure = ("run", SAMPLES / "steps.py", "--budget", 0.01, "--db", db)

    def run_shown(place):
        words = shlex.split(page.locator("[data-testid=stCode]").nth(place).text_content())
        return kernelfleet(*words[1:], KERNELFLEET_DB=db)

    with serving(db) as server:
        visit(page, server, "runs")
        with closing(HostLock()) as lock:  # While this is held, a run can start and cannot measure.
            assert lock.try_acquire()
            first = start(*measure)
            page.get_by_text("Run 1 is running on 1 machine: 6 to come.").wait_for(timeout=90_000)
        assert finish(first).returncode == 0
        page.get_by_text("Run 1 is complete on 1 machine: 6 ok.").wait_for()
        with closing(HostLock()) as lock:
            assert lock.try_acquire()
            second = start(*measure)
            page.get_by_text("Run 2 is running on 1 machine").wait_for(timeout=90_000)
            second.send_signal(signal.SIGINT)
            assert finish(second).returncode == 130
        page.get_by_text("Run 2 is interrupted on 1 machine: 6 lost.").wait_for()
        settled(page)
        assert [row["status"] for row in grid(page, -1)] == ["interrupted", "complete"]
        assert run_shown(0).returncode == 0
        page.get_by_text("Run 2 is complete on 1 machine: 6 ok.").wait_for()
        settled(page)
        assert run_shown(0).returncode == 0
        page.get_by_text("Run 3 is complete on 1 machine: 1 ok.").wait_for()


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
