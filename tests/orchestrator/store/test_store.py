import subprocess
import sys
from dataclasses import replace

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from support.commands import ROOT
from support.fixtures import PROVENANCE, machine, plan, timed
from support.postgres import PASSWORD, free_port

from kernelfleet.kernels.errors import InfrastructureError, InputError
from kernelfleet.orchestrator.services.copying import copy
from kernelfleet.orchestrator.services.results import run_report
from kernelfleet.orchestrator.store import migrate, open_database, runs, schema, upserts
from kernelfleet.orchestrator.store.machines import list_machines, machines_of
from kernelfleet.orchestrator.store.results import results_of
from kernelfleet.orchestrator.store.run_lists import list_runs
from kernelfleet.orchestrator.store.writing import RunWriter, close_abandoned


@pytest.fixture
def database(location):
    with open_database(location, write=True) as opened:
        yield opened


def begin(database, *machines):
    run = runs.start_run(database, plan(), PROVENANCE, {"why": "test"}, {})
    writer = RunWriter(database, run)
    writer.enrol(machines or [machine("m")])
    return run, writer


def test_the_migrations_make_the_models(database):
    with database.reading() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": migrate.VERSION_TABLE})
        assert compare_metadata(context, schema.metadata) == []


@pytest.mark.parametrize("in_bulk", [False, True])
def test_a_result_comes_back_whole_and_in_utc(database, monkeypatch, in_bulk):
    monkeypatch.setattr(upserts, "_WORTH_COPYING", 1 if in_bulk else 99)
    run, writer = begin(database)
    facts = {"python_samples_ns": [0.1, 1e12], "noise": ["steal", "clock"], "footprint_bytes": 2**33, "cold": True}
    result = timed(samples=[1 / 3, 2 / 3], measured_at="2021-01-01T09:00:00.000001+09:00", **facts)
    writer.add([result])
    assert results_of(database, run.id) == [replace(result, measured_at="2021-01-01T00:00:00.000001+00:00")]
    assert machines_of(database, run.id) == {"m": machine("m")}


def test_any_reason_can_be_stored(database):
    run, writer = begin(database)
    writer.add(plan().tasks[0].unmeasured("m", "crashed", "a\0b\udcff'; DROP TABLE results; --"))
    assert results_of(database, run.id)[0].reason == r"a\0b\udcff'; DROP TABLE results; --"


@pytest.mark.parametrize("in_bulk", [False, True])
def test_only_a_lost_result_is_replaced(database, monkeypatch, in_bulk):
    monkeypatch.setattr(upserts, "_WORTH_COPYING", 1 if in_bulk else 99)
    run, writer = begin(database)
    lost = plan().tasks[0].unmeasured("m", "lost", "gone")
    for results in (lost, [timed("a", [1.0])], [timed("a", [2.0])], lost):
        writer.add(results)
    stored = {r.variant: (r.status, r.median_ns, r.reason) for r in results_of(database, run.id)}
    assert stored == {"a": ("ok", 1.0, None), "b": ("lost", None, "gone")}


def test_closing_a_run_gives_every_planned_result_a_status(database):
    _, writer = begin(database, machine("m"), machine("twin"))
    writer.add([timed()])
    writer.close("interrupted", "stopped")
    (row,) = list_runs(database)
    assert row["status"] == "interrupted"
    assert row["ok"] == 1
    assert row["lost"] == 11
    assert row["machines"] == ["m", "twin"]


def test_an_old_run_keeps_the_machine_as_it_was(database):
    first, _ = begin(database, machine("m"))
    begin(database, machine("m", cpu="Newer CPU"))
    assert machines_of(database, first.id)["m"].hardware.cpu == "Test CPU"
    assert [found.hardware.cpu for found, _ in list_machines(database)] == ["Newer CPU"]


def test_a_run_whose_driver_fell_silent_is_not_running(database):
    run, _ = begin(database)
    assert runs.find_run(database, run.id).status == "running"
    with pytest.raises(InputError, match="still running"):
        runs.take_over(database, run)
    with database.writing() as connection:
        connection.execute(schema.runs.update(), {"heartbeat_at": "2001-01-01T00:00:00+00:00"})
    assert [list_runs(database)[0][key] for key in ("status", "lost")] == ["abandoned", 6]
    assert len(run_report(database, run.id).results) == 6
    close_abandoned(database)
    assert {result.reason for result in results_of(database, run.id)} == {"the run's driver died"}


def test_a_newer_database_is_refused_untouched(location):
    with open_database(location, write=True) as database:
        with database.writing() as connection:
            connection.execute(sa.text(f"UPDATE {migrate.VERSION_TABLE} SET version_num = '9999'"))
        with pytest.raises(InputError, match="newer kernelfleet"), open_database(location, write=True):
            pass
        with database.reading() as connection:
            assert connection.scalar(sa.text(f"SELECT version_num FROM {migrate.VERSION_TABLE}")) == "9999"


def foreign_database(path):
    engine = sa.create_engine(f"sqlite:///{path}")
    with engine.begin() as connection:
        connection.execute(sa.text("CREATE TABLE recipes (name text)"))
    engine.dispose()


@pytest.mark.parametrize(
    "make", [lambda p: p.write_text("notes\n" * 99), lambda p: p.write_text("x"), foreign_database]
)
def test_a_file_that_is_not_ours_is_refused_untouched(tmp_path, make):
    path = tmp_path / "file"
    make(path)
    before = path.read_bytes()
    with pytest.raises(InputError, match=r"is not a (kernelfleet )?database"), open_database(str(path), write=True):
        pass
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (before, [path])


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://u:{0}@127.0.0.1:{1}/db",
        "postgres://u@127.0.0.1:{1}/db?password={0}",
        "postgresql://u:x@{0}@/db",
        "u:{0}@h/db",
        "mysql://u:{0}@h/db",
    ],
)
def test_no_error_shows_a_password(url):
    with pytest.raises((InputError, InfrastructureError)) as raised, open_database(url.format(PASSWORD, free_port())):
        pass
    assert PASSWORD not in str(raised.value)


WRITER = """
import sys
from support.fixtures import *
from kernelfleet.orchestrator.services.results import Report
from kernelfleet.orchestrator.store import open_database, runs
from kernelfleet.orchestrator.services.copying import copy
from kernelfleet.orchestrator.store.writing import RunWriter
import alembic.command
print(flush=True); input()
with open_database(sys.argv[1], write=True) as database:
    writer = RunWriter(database, runs.start_run(database, plan(int(sys.argv[2])), PROVENANCE, {}, {}))
    writer.enrol([machine("m")])
    for n in range(int(sys.argv[2])):
        writer.add([timed("a", n=n), timed("b", n=n)])
    writer.add([], "complete")
"""


def writers_at_once(count, location, cases):
    command = [sys.executable, "-c", WRITER, location, str(cases)]
    options = {"cwd": ROOT / "tests", "stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    writers = [subprocess.Popen(command, **options) for _ in range(count)]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        writer.stdin.write(b"\n")
        writer.stdin.close()
    return writers


@pytest.mark.slow
def test_six_processes_can_open_a_new_database_at_once(location):
    assert [writer.wait() for writer in writers_at_once(6, location, 2)] == [0] * 6
    with open_database(location) as database:
        assert [row["ok"] for row in list_runs(database)] == [4] * 6


@pytest.mark.slow
def test_a_reader_sees_true_counts_while_two_runs_write(database, location):
    writers, totals = writers_at_once(2, location, 150), []
    while any(writer.poll() is None for writer in writers):
        found = list_runs(database)
        assert all(row["ok"] % 2 == 0 and (row["status"] != "complete" or row["ok"] == 300) for row in found)
        totals.append(sum(row["ok"] for row in found))
    assert [writer.returncode for writer in writers] == [0, 0]
    assert totals == sorted(totals)
    assert any(0 < total < 600 for total in totals)


def test_a_history_is_copied_whole_and_only_once(database, tmp_path):
    begin(database, machine("there", cpu="Other CPU"))
    with open_database(str(tmp_path / "source.db"), write=True) as source:
        run, writer = begin(source)
        writer.enrol([], ["ghost"])
        writer.add([timed(noise=["steal"], python_samples_ns=[0.1])])
        writer.close("interrupted", "stopped")
        assert copy(source, database) == [{"source_run": 1, "run": 2, "added": 12}]
        writer.add([timed("b")], "incomplete")
        assert copy(source, database) == [{"source_run": 1, "run": 2, "added": 0}]
        for read in (results_of, machines_of):
            assert sorted(map(repr, read(database, 2))) == sorted(map(repr, read(source, 1)))
        assert list_runs(database)[0] == list_runs(source)[0] | {"run": 2}
        assert runs.find_run(database, 2).plan == run.plan
    assert begin(database)[0].id == 3
