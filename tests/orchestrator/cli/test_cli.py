import csv
import io
import os
import subprocess
import sys

import pytest
from support.commands import SAMPLES, kernelfleet, rows, start
from support.fixtures import PROVENANCE, machine, plan, timed
from support.postgres import free_port

from kernelfleet.orchestrator.formats.text import duration
from kernelfleet.orchestrator.store import open_database, runs
from kernelfleet.orchestrator.store.writing import RunWriter

STEPS = SAMPLES / "steps.py"
FILES = {
    "broken.py": "import numpy\nimport no_such_module\n",
    "syntax.py": "def f(:\n",
    "exits.py": "raise SystemExit(0)\n",
    "empty.py": "",
    "needs.py": STEPS.read_text().replace('"negate"', '"negate", needs="avx2 avx513"'),
    "notes.txt": "not a database\n" * 50,
    "ray.py": "raise AssertionError('Ray was imported')",
}


@pytest.mark.parametrize(
    ("arguments", "code", "cause"),
    [
        ("run linaer", 2, "unknown suite 'linaer': did you mean 'linear'?"),
        ("run linear -k nothing", 2, "matches 'nothing'"),
        ("run missing.py", 2, "no benchmark file missing.py"),
        ("run broken.py", 2, "broken.py, line 2: ModuleNotFoundError"),
        ("run syntax.py", 2, "SyntaxError"),
        ("run exits.py", 2, "SystemExit"),
        ("run empty.py", 2, "declares no benchmark"),
        ("run needs.py", 2, "unknown word in needs 'avx513'"),
        (f"run {STEPS} --db no/folder/x.db", 2, "no folder"),
        (f"run {STEPS} --db /dev/null/x.db", 2, "cannot be"),
        (f"run {STEPS} --db .", 2, "a folder"),
        (f"run {STEPS} --db notes.txt", 2, "is not a database"),
        (f"run {STEPS} --db postgresql://u@127.0.0.1:{free_port()}/x", 4, "the database"),
        (f"run {STEPS} --address 127.0.0.1:{free_port()}", 4, "no Ray cluster"),
        (f"run {STEPS} --address http://127.0.0.1:8265", 2, "kernelfleet submit"),
        (f"run {STEPS} --isa neon,sse2", 2, "cannot run the"),
        (f"run {STEPS} --cpus 9999", 2, "--cpus"),
        ("run --isa avx3", 2, "unknown ISA"),
        ("run --cpus 3-1", 2, "list of CPUs"),
        ("run --timeout 0", 2, "--timeout"),
        ("run --label nothing", 2, "KEY=VALUE"),
        ("run --resume 7", 2, "no run '7'"),
        ("run linear --resume 1", 2, "does not go with"),
        ("results", 2, "no database"),
    ],
    ids=lambda value: str(value).replace(str(STEPS), "steps.py").partition("127.")[0],
)
@pytest.mark.slow
def test_bad_input_gets_one_line_before_ray_starts(tmp_path, arguments, code, cause):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    done = kernelfleet(*arguments.split(), cwd=tmp_path, PYTHONPATH=str(tmp_path))
    assert (done.returncode, done.stdout) == (code, "")
    (line,) = done.stderr.splitlines()
    assert cause in line


def test_a_read_only_database_is_refused_before_ray_starts(tmp_path):
    with open_database(str(tmp_path / "x.db"), write=True):
        (tmp_path / "x.db").chmod(0o444)
    powerless = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    done = kernelfleet("run", STEPS, "--db", tmp_path / "x.db", prefix=powerless)
    assert done.returncode == 2
    assert "cannot be written to" in done.stderr


HOSTILE = "=HYPERLINK(1) [red]:smile:\x1b[2J"


@pytest.fixture
def db(tmp_path):
    with open_database(str(tmp_path / "x.db"), write=True) as database:
        for _ in range(2):
            writer = RunWriter(database, runs.start_run(database, plan(1), PROVENANCE, {"k": HOSTILE}, {}))
            writer.enrol([machine(HOSTILE)])
            writer.add([timed("a", [37_800.0] * 8, HOSTILE, flops=75_600, cpu_ghz=2.0)])
            writer.close("incomplete", "[/bold] gone")
    return tmp_path / "x.db"


def test_results_are_the_newest_runs_unless_one_is_named(db):
    ok, lost = rows("results", "--db", db)
    assert {"run": 2, "benchmark": "op", "params": {"n": 0}, "gflops": 2.0, "cycles_per_op": 1.0}.items() <= ok.items()
    assert lost["status"] == "lost"
    assert lost["median_ns"] is None
    assert lost["low_ns"] is None
    assert lost["high_ns"] is None
    (first,) = rows("results", "--run", 1, "-k", "/a", "--samples", KERNELFLEET_DB=str(db))
    assert (first["run"], first["samples_ns"]) == (1, [37_800.0] * 8)


@pytest.mark.parametrize("command", ["results", "runs", "machines"])
@pytest.mark.slow
def test_users_text_stays_text(db, command):
    shown = kernelfleet(command, "--db", db).stdout
    assert r"=HYPERLINK(1) [red]:smile:\x1b[2J" in shown
    cells = [
        cell
        for row in csv.reader(io.StringIO(kernelfleet(command, "--db", db, "--format", "csv").stdout))
        for cell in row
    ]
    assert any("HYPERLINK" in cell for cell in cells)
    assert not any(cell.startswith("=") for cell in cells)


@pytest.mark.parametrize(("ns", "spread", "text"), [(37_812, 140, "37.8 ± 0.2 µs"), (0.71, 0, "0.710 ± 0.001 ns")])
def test_a_time_reads_with_its_spread(ns, spread, text):
    assert duration(ns, spread) == text


def test_queries_load_no_heavy_library(db):
    script = f"""
import sys
from kernelfleet.orchestrator.cli import app
app(["results", "--db", {str(db)!r}], standalone_mode=False)
sys.exit(" ".join({{"ray", "numba", "alembic", "numpy"}} & set(sys.modules)) or None)
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr == ""


def test_list_and_detect_need_no_database(tmp_path):
    listed = rows("list", "linear", "-k", "k=512,", cwd=tmp_path)
    assert {"scalar", "dot8", "simd", "packed", "threads", "numpy", "torch"} <= {row["variant"] for row in listed}
    assert [row["machine"] for row in rows("detect", cwd=tmp_path)] == ["here"]
    assert list(tmp_path.iterdir()) == []


def test_a_reader_that_leaves_does_not_change_the_exit_code(db):
    for arguments, code in ((["results"], 0), (["results", "--run", "9"], 2), (["runs", "--help"], 0), (["--oops"], 2)):
        process = start(*arguments, "--db", db, PYTHONUNBUFFERED="")
        process.stdout.close(), process.stderr.close()
        assert process.wait() == code


def test_the_version_is_printed():
    done = kernelfleet("--version")
    assert (done.returncode, done.stdout.split()[0]) == (0, "kernelfleet")
