import json
import os
import re
import subprocess
import sys
from contextlib import closing

import pytest
from support.commands import ROOT, SAMPLES
from support.fixtures import measure_all, timed
from support.histories import import_text
from support.tool_output import llama, llama_test

from kernelfleet.kernels.api import catalog
from kernelfleet.orchestrator import frames
from kernelfleet.workers.host.spool import Spool
from kernelfleet.workers.host.worker import Worker
from kernelfleet.workers.model.events import Waiting
from kernelfleet.workers.model.plan import Settings
from kernelfleet.workers.model.records import Result
from kernelfleet.workers.planning.provenance import provenance
from kernelfleet.workers.planning.reading import read
from kernelfleet.workers.planning.selection import select
from kernelfleet.workers.system import user_files
from kernelfleet.workers.system.lock import HostLock

STEPS = SAMPLES / "steps.py"


@pytest.mark.slow
def test_a_host_is_measured_without_the_fleets_libraries(tmp_path):
    for library in ("ray", "sqlalchemy", "streamlit", "pydantic", "typer", "rich"):
        (tmp_path / f"{library}.py").write_text("raise ImportError")
    command = [sys.executable, "-m", "kernelfleet.workers", STEPS, "--budget", "0.01", "-o", "out.jsonl"]
    assert subprocess.run(command, cwd=tmp_path).returncode == 0
    written = (tmp_path / "out.jsonl").read_text()
    lines = [json.loads(line) for line in written.splitlines()]
    assert [line["type"] for line in lines] == ["run", "machine"] + ["result"] * 6 + ["end"]
    assert lines[0]["format_version"] == 4
    assert lines[0]["planned"] == 6
    assert "committed_at" in lines[0]
    again = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (again.returncode, (tmp_path / "out.jsonl").read_text()) == (2, written)
    assert "exists" in again.stderr


def test_a_busy_host_is_waited_for_until_a_deadline():
    plan, _ = select([str(STEPS)], [], Settings(wait=0.2))
    with closing(HostLock()) as other:
        assert other.try_acquire()
        events = list(filter(None, Worker(plan).run()))
    assert events[0] == Waiting("here")
    assert [(event.status, "held this host" in event.reason) for event in events[1:]] == [("lost", True)] * 6


def test_a_waiter_gets_the_next_turn():
    with closing(HostLock()) as first, closing(HostLock()) as second:
        assert first.try_acquire()
        assert not second.try_acquire()
        first.release()
        assert not first.try_acquire()
        assert second.try_acquire()


def test_a_file_and_its_neighbours_are_measured_as_they_were_selected(tmp_path):
    (tmp_path / "neighbour_of_op.py").write_text("FACTOR = 2\n")
    (tmp_path / "op.py").write_text(
        "from kernelfleet.kernels import Case, benchmark\nimport neighbour_of_op\n"
        "op = benchmark(reference=lambda: 2, name='op')(lambda rng: Case())\n"
        "op.variant('v')(lambda: neighbour_of_op.FACTOR)\n"
    )
    plan, _ = select([str(tmp_path / "op.py")], [], Settings(check=True))
    (tmp_path / "neighbour_of_op.py").write_text("FACTOR = 3\n")
    assert [event.status for event in Worker(plan).run() if isinstance(event, Result)] == ["ok"]


@pytest.mark.parametrize(("head", "encoding"), [("", "utf-8-sig"), ("# coding: latin-1\n", "latin-1")])
def test_a_file_saved_on_windows_travels_whole(tmp_path, head, encoding):
    path = tmp_path / "windows.py"
    path.write_text(head + STEPS.read_text().replace('"negate"', '"négate"'), encoding, newline="\r\n")
    texts = user_files.gather(path)
    path.unlink()
    assert list(catalog.load_file(user_files.locate(str(path), texts))["step"].variants) == ["négate"]


def test_a_spool_survives_a_line_cut_short(tmp_path, monkeypatch):
    monkeypatch.setenv("KERNELFLEET_CACHE", str(tmp_path))
    spool, results = Spool("run", "m"), [timed("a"), timed("b")]
    spool.append(results[0])
    with next((tmp_path / "spool").iterdir()).open("a") as file:
        file.write('\n{"machine": "m", "bench')
    spool.append(results[1])
    assert Spool("run", "m").read() == results


def test_an_id_pastes_back_as_a_filter():
    plan, _ = select([], ["linear[t=256,k=4096,n=4096]/numpy"], Settings())
    assert [(task.params, task.variants) for task in plan.tasks] == [({"t": 256, "k": 4096, "n": 4096}, ["numpy"])]


def test_a_run_knows_the_commit_of_the_users_file(tmp_path, monkeypatch):
    def git(*arguments):
        command = ["git", "-c", "user.name=t", "-c", "user.email=t@example.com", *arguments]
        return subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, text=True).stdout.strip()

    path = tmp_path / "steps.py"
    path.write_text(STEPS.read_text())
    plan, _ = select([str(path)], [], Settings())
    assert provenance(plan)["committed_at"] is None
    monkeypatch.setenv("GIT_COMMITTER_DATE", "2024-03-01T12:00:00+02:00")
    git("init", "-b", "tuning"), git("add", "."), git("commit", "-m", "first")
    assert [provenance(plan)[key] for key in ("commit", "branch", "dirty")] == [
        git("rev-parse", "HEAD"),
        "tuning",
        False,
    ]
    assert provenance(plan)["committed_at"] == "2024-03-01T10:00:00+00:00"
    path.write_text("# changed")
    assert provenance(plan)["dirty"] is True


@pytest.mark.slow
def test_every_built_in_variant_passes_its_own_check():
    results = measure_all("quick", check=True)
    assert [(r.benchmark, r.params, r.variant, r.reason) for r in results if r.status not in ("ok", "skipped")] == []
    assert {result.benchmark for result in results if result.status == "ok"} >= {
        "linear",
        "q4k_whole",
        "q4k_iter",
        "q4k_matvec",
        "matmul_bf16",
        "matmul_int8",
        "packw",
        "peak_f32",
        "copy",
    }


def test_a_long_run_says_beforehand_how_long():
    assert " min at this host's speed" in read(["full"], [], Settings()).forecast
    assert read(["quick"], [], Settings()).forecast is None


def test_the_ceilings_are_taken_throughout_a_full_run():
    tasks = select(["full"], [], Settings())[0].tasks
    places = [index / len(tasks) for index, task in enumerate(tasks) if task.benchmark == "peak_f32"]
    assert places == pytest.approx([0, 0.25, 0.5, 0.75, 1], abs=0.1)


def test_only_the_devices_folder_names_cuda_or_opencl():
    files = [path for path in (ROOT / "workers").rglob("*.py") if {"devices", "programs"}.isdisjoint(path.parts)]
    assert len(files) > 30
    assert [path.name for path in files if re.search("cuda|nvidia|nvml|opencl", path.read_text(), re.IGNORECASE)] == []


def test_a_file_that_kills_the_process_as_it_is_imported_costs_only_its_own_results(tmp_path, monkeypatch):
    fatal = "import os\nif os.environ.get('DIE_ON_IMPORT'):\n    os.abort()\n"
    (tmp_path / "fatal.py").write_text(fatal + STEPS.read_text().replace("-x)", "-x, name='fatal')"))
    plan, _ = select([str(STEPS), str(tmp_path / "fatal.py")], ["n=1"], Settings(check=True))
    monkeypatch.setenv("DIE_ON_IMPORT", "1")
    statuses = {event.benchmark: event.status for event in Worker(plan).run() if isinstance(event, Result)}
    assert statuses == {"step": "ok", "fatal": "crashed"}


def test_a_bare_host_runs_a_project(tmp_path):
    for library in ("ray", "sqlalchemy", "pydantic", "dateutil", "typer", "rich"):
        (tmp_path / "absent").mkdir(exist_ok=True)
        (tmp_path / f"absent/{library}.py").write_text("raise ModuleNotFoundError")
    project = tmp_path / "project"
    project.mkdir()
    (project / "printed.json").write_text(llama([llama_test(5e6, n_threads=1)]))
    toml = "[programs.model]\nformat = 'llama-bench'\ncommand = 'sh -c \"cat printed.json\"'\n"
    (project / "kernelfleet.toml").write_text(toml)
    command = [sys.executable, "-m", "kernelfleet.workers", "kernelfleet.toml", "-o", tmp_path / "out.jsonl"]
    done = subprocess.run(
        command, cwd=project, env=os.environ | {"PYTHONPATH": str(tmp_path / "absent")}, capture_output=True
    )
    assert done.returncode == 0, done.stderr
    assert import_text(tmp_path / "h.db", (tmp_path / "out.jsonl").read_text())["warnings"] == []
    assert frames.latest(tmp_path / "h.db")[["benchmark", "median_ns"]].values.tolist() == [
        ["llama 1B Q4_0 pp512", 5e6]
    ]
