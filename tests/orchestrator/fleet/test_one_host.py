"""``run`` on this host: directly, and with ``--address local`` on a real private Ray."""

import ipaddress
import itertools
import os
import platform
import re
import shutil
import signal
import sys
from contextlib import suppress

import psutil
import pytest
from support.commands import ROOT, SAMPLES, finish, is_alive, kernelfleet, rows, running, start, wait_for
from support.projects import QUICKLY, commit, program, project

pytestmark = pytest.mark.slow

STEPS = SAMPLES / "steps.py"
ON_RAY = ("--address", "local")


def is_loopback(text):
    address = ipaddress.ip_address(text)
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def alive(processes):
    return [process for process in processes if is_alive(process)]


def follow(process, until):
    """Every descendant and every address that they bind, seen until a condition holds."""
    family, bound = set(), set()

    def look():
        with suppress(psutil.Error):
            family.update([psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)])
        for member in alive(family):
            with suppress(psutil.Error):
                bound.update(connection.laddr.ip for connection in member.net_connections() if connection.laddr)
        return until()

    wait_for(look, 200)
    return family, bound


def test_a_run_measures_stores_and_prints_and_leaves_nothing(tmp_path):
    cap = "sse2" if platform.machine() == "x86_64" else "neon"
    home = tmp_path / "home"
    home.mkdir()
    arguments = ("run", ROOT / "examples/saxpy.py", "-k", "n=1000]", "--isa", f"native,{cap}", "--label", "why=test")
    process = start(*arguments, *ON_RAY, "--budget", 0.02, "--details", cwd=tmp_path, HOME=str(home))
    family, bound = follow(process, lambda: process.poll() is not None)
    done = finish(process)
    assert done.returncode == 0, done.stderr
    assert re.search(r"here +simd +(~[\d.]+|[\d.]+ ± [\d.]+) .s .* [\d.]+ GFLOP/s", done.stdout)
    assert f"cannot be limited to {cap}" in done.stdout
    assert len(family) > 4
    assert bound
    assert all(map(is_loopback, bound)), bound
    assert alive(family) == []
    assert list(home.iterdir()) == []
    assert kernelfleet("results", cwd=tmp_path).stdout == done.stdout
    (run,) = rows("runs", cwd=tmp_path)
    assert run["status"] == "complete"
    assert run["ok"] == 5
    assert run["skipped"] == 1
    assert run["labels"] == {"why": "test"}
    native, capped = rows("machines", cwd=tmp_path)
    assert native["machine"] == "here"
    assert capped["machine"] == f"here+{cap}"
    assert capped["features"] == [cap]
    assert native["hardware_class"] != capped["hardware_class"]


@pytest.mark.skipif(not shutil.which("strace"), reason="strace is not installed")
def test_a_wrong_variant_is_a_finding_and_only_loopback_is_contacted(tmp_path):
    trace = [
        "strace",
        "-f",
        "--seccomp-bpf",
        "-e",
        "trace=connect,bind,listen,sendto,sendmsg,sendmmsg",
        "-o",
        tmp_path / "trace",
    ]
    filters = ("-k", "tiny zeros", "-k", "fixed/right")
    found = rows("run", SAMPLES / "misbehaving.py", *filters, *ON_RAY, code=1, cwd=tmp_path, prefix=trace)
    assert [row["status"] for row in found] == ["wrong", "ok"]
    calls = (tmp_path / "trace").read_text()
    # Older releases of Ray look for a free port by binding every address, and never listen there.
    for thread, socket in set(re.findall(r'^(\d+) +bind\((\d+),.*"0\.0\.0\.0"', calls, re.MULTILINE)):
        own = re.findall(rf"^{thread} +((?:bind|listen)\({socket},.*)", calls, re.MULTILINE)
        assert not any('"0.0.0.0"' in call and after.startswith("listen") for call, after in itertools.pairwise(own))
    calls = re.sub(r'.* bind\(.*"0\.0\.0\.0".*', "", calls)
    addresses = set(re.findall(r'inet_(?:addr\(|pton\(AF_INET6, )"([^"]+)"', calls))
    assert addresses
    assert all(map(is_loopback, addresses)), addresses


def stored(folder):
    done = kernelfleet("results", "--format", "csv", cwd=folder)
    return done.stdout.count(",ok,")


@pytest.mark.parametrize(
    ("number", "code", "status", "address"),
    [
        (signal.SIGINT, 130, "interrupted", ()),
        (signal.SIGKILL, -9, "abandoned", ()),
        (signal.SIGKILL, -9, "abandoned", ON_RAY),
    ],
    ids=["ctrl-c", "killed", "killed on ray"],
)
def test_a_run_stopped_after_three_of_six_resumes_to_exactly_six(tmp_path, number, code, status, address):
    if number == signal.SIGKILL and sys.platform != "linux":
        pytest.skip("only Linux ends a killed process's children at once")
    process = start("run", STEPS, *address, "--budget", 0.01, cwd=tmp_path, STEP_SECONDS="0.5", STEP_GATE=str(tmp_path))
    family, _ = follow(process, lambda: "3/6" in process.stderr.readline())
    wait_for(lambda: stored(tmp_path) >= 3)
    (os.killpg if number == signal.SIGINT else os.kill)(process.pid, number)
    assert process.wait(60) == code
    wait_for(lambda: not alive(family), 0 if number == signal.SIGINT else 30)
    assert rows("runs", cwd=tmp_path)[0]["status"] == status
    before = [row for row in rows("results", cwd=tmp_path) if row["status"] == "ok"]
    assert 3 <= len(before) < 6
    after = rows("run", "--resume", 1, cwd=tmp_path)
    assert [(row["run"], row["params"]["n"], row["status"]) for row in after] == [(1, n, "ok") for n in range(1, 7)]
    assert after[: len(before)] == before


@pytest.mark.parametrize("command", [("run", "steps.py"), ("ab", ".", ".", "steps.py")], ids=["run", "ab"])
def test_with_no_address_ray_is_not_even_imported(tmp_path, command):
    shutil.copy(STEPS, tmp_path)
    (tmp_path / "traps").mkdir()
    (tmp_path / "traps/ray.py").write_text("raise AssertionError('Ray was imported')")
    found = rows(*command, "-k", "n=1]", "--budget", 0.01, cwd=tmp_path, PYTHONPATH=str(tmp_path / "traps"))
    assert [row["machine"] for row in found] == ["here"]


def test_ctrl_c_while_ray_starts_leaves_nothing(tmp_path):
    process = start("run", STEPS, *ON_RAY, cwd=tmp_path)
    family, _ = follow(process, lambda: running(r"^\S*/raylet ", psutil.Process(process.pid).children()))
    os.killpg(process.pid, signal.SIGINT)
    later, _ = follow(process, lambda: process.poll() is not None)
    assert finish(process).returncode == 130
    assert alive(family | later) == []


def test_one_command_can_start_a_private_ray_for_each_commit(tmp_path):
    project(tmp_path, program("quick", "true"))
    for message in ("second", "third"):
        commit(tmp_path, message)
    done = kernelfleet("run", "--commits", "HEAD~2..HEAD", *QUICKLY, *ON_RAY, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert [row["ok"] for row in rows("runs", cwd=tmp_path)] == [1, 1]
