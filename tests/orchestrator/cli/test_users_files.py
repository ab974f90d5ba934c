"""Nothing that a user's file or variant does can break the command, its output or the host."""

import json
import os
import signal
import subprocess
import sys
import unicodedata
import uuid

import pytest
from support.commands import KERNELFLEET, SAMPLES, finish, kernelfleet, marked, rows, start, wait_for
from support.fixtures import measure, store, timed

from kernelfleet.kernels.errors import InputError
from kernelfleet.workers.model.plan import Settings
from kernelfleet.workers.planning import isolation
from kernelfleet.workers.planning.reading import read

ON_RAY = ("--address", "local")
BENCHMARK = """
import itertools, os, subprocess, sys, threading, time
from kernelfleet.kernels import Case, benchmark, grid
op = benchmark({cases}, reference=lambda: 1, name={name!r})(lambda rng, **params: Case())
op.variant("right")(lambda: 1)
"""
UNRULY = """
threading.Thread(target=time.sleep, args=(600,)).start()
subprocess.run(["echo", "a subprocess that talks"])
subprocess.Popen(["sleep", "600"], start_new_session=True)
if os.fork() == 0:
    time.sleep(600)
os.fork()
os.chdir("/")
op.variant("tuned", tune=grid(A=[1, 2]))(lambda A: lambda: 1)
"""
#: It starts a process that has no session, parent or environment in common with it.
DAEMON = """
def start_daemon(started=[]):
    if not started:
        started.append(subprocess.run(["setsid", "--fork", "env", "-i", "STARTED_BY={mark}", "sleep", "600"]))
    return 1
op.variant("daemon")(lambda: start_daemon() and {then})
"""


def write(folder, more="", name="op", cases="[{}]"):
    folder.mkdir(exist_ok=True)
    path = folder / f"bench_{name}.py"
    path.write_text(BENCHMARK.format(cases=cases, name=name) + more)
    return path


def statuses(found):
    return {row["id"]: row["status"] for row in found}


def test_an_unruly_file_is_measured_and_leaves_nothing_behind(tmp_path):
    mark = uuid.uuid4().hex
    files = write(tmp_path, UNRULY).name, write(tmp_path, name="other").name
    found = rows("run", *files, "--check", "--db", "relative.db", cwd=tmp_path, STARTED_BY=mark)
    assert statuses(found) == {"op/right": "ok", "op/tuned": "ok", "other/right": "ok"}
    assert (tmp_path / "relative.db").exists()
    assert not marked("STARTED_BY", mark)


@pytest.mark.parametrize("command", [["list"], ["tune", "--time", "1"], ["ab", ".", ".", "-k", "right"]])
@pytest.mark.slow
def test_an_unruly_file_spoils_no_other_commands_json(tmp_path, command):
    mark = uuid.uuid4().hex
    done = kernelfleet(*command, write(tmp_path, UNRULY).name, "--format", "json", cwd=tmp_path, STARTED_BY=mark)
    assert json.loads(done.stdout)[0]["benchmark"] == "op", done.stderr
    assert not marked("STARTED_BY", mark)


def test_an_unruly_file_spoils_no_results_file(tmp_path):
    command = [sys.executable, "-m", "kernelfleet.workers", write(tmp_path, UNRULY), "--check"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    kinds = [json.loads(line)["type"] for line in done.stdout.splitlines()]
    assert kinds == ["run", "machine", "result", "result", "end"]


@pytest.mark.parametrize("command", [["run"], ["ab", ".", "."]])
def test_a_file_that_exits_is_bad_input(tmp_path, command):
    done = kernelfleet(*command, write(tmp_path, "os._exit(0)").name, cwd=tmp_path)
    assert done.returncode == 2
    assert "cannot import bench_op.py: it ended the process" in done.stderr


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        ("os.abort()", "killed by SIGABRT"),
        ("raise BaseException('panic')", "line 6: BaseException: panic"),
        ("raise KeyboardInterrupt", "raised KeyboardInterrupt"),
        ("benchmark(({'n': n} for n in itertools.count()), reference=None)(print)", "at most 300,000 cases"),
        ("benchmark(itertools.repeat({'n': 1}), reference=None)(print)", "at most 300,000 cases"),
        ("hoard = [time.sleep(0.001) or b'x' * 2**20 for _ in range(2000)]", "more than 0.3 GiB of memory"),
    ],
)
@pytest.mark.slow
def test_a_file_that_cannot_be_read_is_named_with_the_cause(tmp_path, monkeypatch, more, cause):
    monkeypatch.setattr(isolation, "LEAST_GIB", 0.3)
    with pytest.raises(InputError, match=cause):
        read([str(write(tmp_path, more))], [], Settings())


def test_a_file_that_never_ends_is_stopped(tmp_path, monkeypatch):
    monkeypatch.setattr(isolation, "LEAST_SECONDS", 0)
    with pytest.raises(InputError, match="not done within 1 s"):
        read([str(write(tmp_path, "time.sleep(600)"))], [], Settings(timeout=1))


def test_a_variant_that_panics_spares_its_rivals(tmp_path):
    more = """
class PanicException(BaseException):
    pass
def throw(kind):
    raise kind("index out of bounds")
op.variant("panics")(lambda: throw(PanicException))
op.variant("interrupts")(lambda: throw(KeyboardInterrupt))
op.variant("reference_panics", reference=lambda: throw(PanicException))(lambda: 1)
op.variant("last")(lambda: 1)
"""
    results = measure(write(tmp_path, more), check=True)
    assert {name for name, result in results.items() if result.status == "ok"} == {"op/right", "op/last"}
    assert results["op/panics"].reason == "raised PanicException: index out of bounds"


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has subreapers")
@pytest.mark.parametrize(("then", "status"), [("1", "ok"), ("os.abort()", "crashed"), ("time.sleep(600)", "timeout")])
@pytest.mark.slow
def test_a_daemon_ends_however_its_variant_does(tmp_path, then, status):
    mark = uuid.uuid4().hex
    path = write(tmp_path, DAEMON.format(mark=mark, then=then))
    results = measure(path, check=True, timeout=1 if status == "timeout" else 60)
    assert results["op/daemon"].status == status
    assert not marked("STARTED_BY", mark)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has subreapers")
def test_a_daemon_ends_when_the_command_is_killed(tmp_path):
    mark = uuid.uuid4().hex
    process = start("run", write(tmp_path, DAEMON.format(mark=mark, then="time.sleep(600)")), cwd=tmp_path)
    wait_for(lambda: marked("STARTED_BY", mark))
    process.send_signal(signal.SIGKILL)
    finish(process)
    assert wait_for(lambda: not marked("STARTED_BY", mark), 10)


def test_a_cache_that_cannot_be_made_is_the_hosts_failure(tmp_path):
    (tmp_path / "file").touch()
    done = kernelfleet("run", write(tmp_path), cwd=tmp_path, KERNELFLEET_CACHE=str(tmp_path / "file/cache"))
    assert done.returncode == 4
    assert done.stderr.startswith("error: the cache folder")
    assert done.stderr.count("\n") == 1


@pytest.mark.slow
def test_a_cache_that_fills_up_during_a_run_is_no_variants_crash(tmp_path):
    more = """
import resource
@op.variant("compiles")
def _():
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
    from kernelfleet.kernels.vector.jit import kernel
    return kernel(lambda: 1)()
"""
    done = kernelfleet("run", write(tmp_path, more), "--check", cwd=tmp_path, KERNELFLEET_CACHE=str(tmp_path / "cache"))
    assert done.returncode == 4
    assert done.stderr.splitlines()[-1].startswith("error: the cache folder")
    assert set(statuses(rows("results", cwd=tmp_path)).values()) == {"lost"}


@pytest.mark.skipif(not os.access("/dev/full", os.W_OK), reason="there is no /dev/full")
@pytest.mark.parametrize(
    "command",
    [
        [*KERNELFLEET, "--help"],
        [*KERNELFLEET, "list", SAMPLES / "steps.py"],
        [*KERNELFLEET, "list", SAMPLES / "steps.py", "--format", "json"],
        [sys.executable, "-m", "kernelfleet.workers", SAMPLES / "steps.py", "--check"],
    ],
)
@pytest.mark.slow
def test_standard_output_on_a_full_disk_is_one_line(command):
    with open("/dev/full", "w") as full:  # noqa: PTH123
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True, timeout=120)
    assert done.returncode == 4
    assert done.stderr.startswith("error: cannot write")
    assert done.stderr.count("\n") == 1


@pytest.mark.slow
def test_rays_message_about_a_dead_worker_stays_off_standard_output(tmp_path):
    more = """
import psutil
@op.variant("kills_its_worker")
def _():
    next(parent for parent in psutil.Process().parents() if "NodeWorker" in parent.cmdline()[0]).kill()
    time.sleep(60)
"""
    found = rows("run", write(tmp_path, more), *ON_RAY, cwd=tmp_path, code=3)
    assert statuses(found)["op/kills_its_worker"] == "lost"


@pytest.mark.slow
def test_both_zeros_are_cases(tmp_path, location):
    found = rows("run", write(tmp_path, cases="grid(n=[0.0, -0.0])"), "--check", "--db", location)
    assert statuses(found) == {"op[n=0.0]/right": "ok", "op[n=-0.0]/right": "ok"}


@pytest.mark.slow
def test_names_in_either_unicode_form_are_one_series(tmp_path):
    for form in ("NFC", "NFD"):
        word = unicodedata.normalize(form, "café")
        path = tmp_path / "bench.py"
        path.write_text(
            "from kernelfleet.kernels import Case, benchmark, grid\n"
            f"op = benchmark(grid(kind={word!r}), reference=abs, name={word!r})(lambda rng, kind: Case(SIZES[kind]))\n"
            f"SIZES = {{{word!r}: 1}}\n"
            f"op.variant({word!r})(abs)\n"
        )
        found = rows("run", path, "-k", word, "--budget", "0.01", cwd=tmp_path, KERNELFLEET_MACHINE=word)
        assert statuses(found) == {"café[kind=café]/café": "ok"}
        assert found[0]["machine"] == "café"
    options = [part for option in ("-k", "--machine", "--benchmark", "--variant") for part in (option, word)]
    assert len(rows("fastest", *options, cwd=tmp_path)) == 1


@pytest.mark.parametrize("form", ["NFC", "NFD"])
def test_a_series_that_was_stored_decomposed_opens_by_either_form(tmp_path, form):
    stored, word = unicodedata.normalize("NFD", "café"), unicodedata.normalize(form, "café")
    store(str(tmp_path / "kernelfleet.db"), [timed(stored, machine=stored)])
    assert len(rows("history", "-k", word, "--machine", word, "--variant", word, cwd=tmp_path)) == 1


def test_a_wrong_kernel_cannot_win(tmp_path):
    found = rows("run", SAMPLES / "masked_scores.py", SAMPLES / "memoised.py", "--budget", "0.02", cwd=tmp_path, code=1)
    assert {row["variant"] for row in found if row["status"] == "wrong"} == {"zeros", "keeps_last_answer"}
    assert {row["variant"] for row in found if row["status"] == "ok"} == {"right"}


@pytest.mark.slow
def test_a_changed_size_starts_a_new_history_and_a_renamed_local_does_not(tmp_path):
    text, path = (SAMPLES / "sizes_in_a_dict.py").read_text(), tmp_path / "sizes.py"
    hashes = []
    for version in (text, text.replace("10_000", "1_000_000").replace("tmp", "values")):
        path.write_text(version)
        found = rows("run", path, "--budget", "0.01", cwd=tmp_path)
        hashes.append({row["benchmark"]: row["definition_hash"] for row in found})
    compared = json.loads(kernelfleet("compare", "1", "2", "--format", "json", cwd=tmp_path).stdout)
    double = next(row for row in compared if row["benchmark"] == "double")
    assert double["verdict"] == "inconclusive"
    assert "definition" in double["reason"]
    assert hashes[0]["renamed"] == hashes[1]["renamed"]


def test_a_global_dataclass_with_slots_is_measured_and_its_fields_are_in_the_definition(tmp_path):
    source = (
        "import dataclasses\nfrom kernelfleet.kernels import Case, benchmark\n"
        "@dataclasses.dataclass(slots=True)\nclass Config:\n    size: int\nCONFIG = Config({})\n"
        "op = benchmark([{{}}], reference=lambda x: 2 * x, name='op')(lambda rng: Case(rng.random(CONFIG.size)))\n"
        "op.variant('mine')(lambda x: 2 * x)\n"
    )
    found = []
    for size in (100, 1000):
        (tmp_path / "bench.py").write_text(source.format(size))
        found += rows("run", "bench.py", "--budget", "0.01", cwd=tmp_path)
    assert [row["status"] for row in found] == ["ok", "ok"]
    assert found[0]["definition_hash"] != found[1]["definition_hash"]
