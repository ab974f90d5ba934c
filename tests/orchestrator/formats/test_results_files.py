"""A worker's file that was cut short, and the time of a commit."""

import json
import subprocess
from dataclasses import asdict

import pytest
import sqlalchemy as sa
from support.fixtures import PROVENANCE, machine, plan, timed
from support.histories import day, import_text

from kernelfleet.kernels import InputError
from kernelfleet.orchestrator import frames
from kernelfleet.orchestrator.services import exporting
from kernelfleet.orchestrator.store import open_database, schema
from kernelfleet.workers.model.many_results import case_keys, quick_result
from kernelfleet.workers.model.records import Result, case_key


def stored(location, *columns):
    with open_database(str(location)) as database, database.reading() as connection:
        rows = connection.execute(sa.select(*columns).order_by(*columns[0].table.primary_key)).all()
    return [row[0] if len(row) == 1 else tuple(row) for row in rows]


def workers_lines(version=3, results=None):
    results = results or [timed(variant, measured_at=day(1)) for variant in "ab"]
    run = {"format": "kernelfleet-results", "format_version": version, "uid": "u", "started_at": day(1)}
    run |= {"labels": {}, "check": False} | PROVENANCE
    if version == 3:
        run |= {"planned": 2, "committed_at": day(0)}
    lines = [{"type": "run"} | run, {"type": "machine"} | asdict(machine("m"))]
    lines += [{"type": "result"} | asdict(result) for result in results]
    if version == 3:
        lines.append({"type": "end"})
    return [json.dumps(line) + "\n" for line in lines]


WITH_A_LOST_RESULT = [timed("a", measured_at=day(1)), plan().tasks[0].unmeasured("m", "lost", "gone")[1]]


@pytest.mark.parametrize(
    ("version", "text", "cause"),
    [
        (3, "".join(workers_lines()[:-1]), "no end line"),
        (3, "".join(workers_lines()[:-2]), "m has 1 of 2 planned results"),
        (3, "".join(workers_lines())[:-40], "its last line was cut short"),
        (1, "".join(workers_lines(1))[:-40], "its last line was cut short"),
    ],
    ids=["no end", "a result short", "torn", "torn version 1"],
)
@pytest.mark.slow
def test_a_cut_file_is_incomplete_until_the_whole_file_is_imported(location, version, text, cause):
    [warning] = import_text(location, text)["warnings"]
    assert cause in warning
    assert stored(location, schema.runs.c.status) == ["incomplete"]
    assert import_text(location, "".join(workers_lines(version)))["warnings"] == []
    import_text(location, text)
    assert stored(location, schema.runs.c.status) == ["complete"]
    assert stored(location, schema.results.c.variant) == ["a", "b"]


@pytest.mark.parametrize("version", [1, 3])
def test_a_lost_result_makes_a_workers_run_incomplete(tmp_path, version):
    import_text(tmp_path / "h.db", "".join(workers_lines(version, WITH_A_LOST_RESULT)))
    assert stored(tmp_path / "h.db", schema.runs.c.status) == ["incomplete"]


def test_a_torn_line_in_the_middle_is_an_error(tmp_path):
    lines = workers_lines()
    lines[2] = lines[2][:50] + "\n"
    with pytest.raises(InputError, match="line 3"):
        import_text(tmp_path / "h.db", "".join(lines))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"colour": "red"}, "line 3: colour: "),
        ({"median_ns": -1}, "line 3: median_ns: "),
        ({"low_ns": None}, "needs median_ns, low_ns and high_ns"),
        ({"flops": float("inf")}, "line 3: flops: "),
        ({"params": {"n": [1]}}, "line 3: params.n"),
        ({"variant": "a\0"}, "NUL"),
        ({"threads": 2**31}, "line 3: threads: "),
    ],
)
def test_a_field_that_cannot_be_stored_is_named(tmp_path, change, cause):
    lines = workers_lines()
    lines[2] = json.dumps(json.loads(lines[2]) | change) + "\n"
    with pytest.raises(InputError, match=cause):
        import_text(tmp_path / "h.db", "".join(lines))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, day(0)),
        ({"commit": PROVENANCE["commit"]}, day(0)),
        ({"commit": "another"}, None),
        ({"commit": "another", "commit_time": day(-5)}, day(-5)),
        ({"commit_time": day(9)}, day(1)),
    ],
)
def test_a_commits_time_is_that_of_the_stored_commit_and_never_after_the_run(tmp_path, options, expected):
    import_text(tmp_path / "h.db", "".join(workers_lines()), **options)
    assert stored(tmp_path / "h.db", schema.runs.c.committed_at) == [expected]


def test_git_gives_the_time_of_a_commit_that_it_has(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GIT_COMMITTER_DATE", day(-3))
    git = ["git", "-c", "user.name=t", "-c", "user.email=t@example.com"]
    subprocess.run([*git, "init", "-q"], check=True)
    subprocess.run([*git, "commit", "-q", "--allow-empty", "-m", "one"], check=True)
    commit = subprocess.check_output([*git, "rev-parse", "--short=8", "HEAD"], text=True).strip()
    rows = [f"{day(n)},m,b,1,ms,{name}\n" for n, name in enumerate([commit, "0123456789", "HEAD"])]
    import_text("h.db", "time,machine,benchmark,value,unit,commit\n" + "".join(rows))
    assert stored("h.db", schema.runs.c.committed_at) == [day(-3), None, None]


def test_a_second_import_that_adds_commit_times_reorders_the_series(location):
    rows = [f"{day(10)},m,b,1,ms,new", f"{day(11)},m,b,2,ms,old"]
    header = "time,machine,benchmark,value,unit,commit"
    import_text(location, "\n".join([header, *rows]))
    assert list(frames.latest(location).median_ns) == [2e6]
    dated = import_text(location, f"{header},commit_time\n{rows[0]},{day(5)}\n{rows[1]},{day(1)}\n")
    assert dated["added"] == 0
    assert list(frames.latest(location).median_ns) == [1e6]
    with open_database(location) as database:
        assert [row["commit_time"] for row in exporting.flat_results(database)] == [day(5), day(1)]


def test_the_quick_ways_give_the_same_results_and_keys():
    cases = [('caf\u00e9 "x"', {}), ("op", {"n": 1, "a": "\u00e9"}), ("op", {"n": 1.0}), ("op", {"n": True})]
    assert list(case_keys(cases)) == [case_key(*case) for case in cases]
    fields = {"machine": "m", "benchmark": "b", "params": {}, "variant": "v", "status": "ok", "measured_at": day(0)}
    assert quick_result(fields) == Result(**fields)
