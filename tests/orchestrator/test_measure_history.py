"""The history of measures other than time: changes, comparisons, files, SQL and pruning."""

import json
import random
from dataclasses import replace

import pytest
import sqlalchemy as sa
from support.commands import kernelfleet, rows
from support.fixtures import store, timed
from support.histories import at_its_end, day, import_text, load, nightly

from kernelfleet.kernels.errors import InputError
from kernelfleet.orchestrator import frames
from kernelfleet.orchestrator.analysis.changes.values import changes_of_values
from kernelfleet.orchestrator.analysis.measure_rows import measure_row
from kernelfleet.orchestrator.analysis.verdict_tables import outcome_of
from kernelfleet.orchestrator.formats.finding_text import notice_of
from kernelfleet.orchestrator.model.outcome import GateOptions
from kernelfleet.orchestrator.model.scope import Scope
from kernelfleet.orchestrator.services import care, exporting
from kernelfleet.orchestrator.services.copying import copy
from kernelfleet.orchestrator.services.measure_ranking import ranked_by
from kernelfleet.orchestrator.services.regressions import acknowledge, regressions
from kernelfleet.orchestrator.services.results import run_report
from kernelfleet.orchestrator.store import open_database
from kernelfleet.workers.measures import built_in
from kernelfleet.workers.model.measures import Measure
from kernelfleet.workers.stats.measure_verdicts import judge

MIB = 1 << 20
PEAK, ERROR = built_in()["peak_memory"], replace(built_in()["error"], floor=1.2e-7)


@pytest.fixture(autouse=True)
def outside_any_repository(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def history_of(location, name, values, declared=None, machines=("m",), **reading):
    def facts(night, machine, _):
        value = values[night] * (1 + machines.index(machine))
        return {"measures": {name: {"value": value, "unit": "bytes", "better": "lower"} | reading}}

    return load(
        location, nightly(len(values), lambda *_: 100, machines, facts=facts, run=lambda _: {"measures": declared})
    )


def changes(location, **options):
    found = frames.regressions(location, **options)
    return (
        [tuple(row) for row in found[["measure", "status", "before", "after", "to_commit"]].values]
        if len(found)
        else []
    )


@pytest.mark.parametrize(
    ("rule", "old", "new", "verdict"),
    [
        (PEAK, 100 * MIB, 115 * MIB, "worse"),
        (PEAK, 100 * MIB, 109 * MIB, "same"),
        (PEAK, 0, MIB // 2, "same"),
        (PEAK, 0, 2 * MIB, "worse"),
        (ERROR, 6e-8, 3e-7, "worse"),
        (ERROR, 1e-6, 3.9e-6, "same"),
        (ERROR, 1e-9, 1e-7, "same"),
        (Measure("score", better="higher"), -10, -11, "worse"),
        (Measure("score", better="higher"), -1, 0, "better"),
        (Measure("checksum"), 7, 6, "worse"),
    ],
)
def test_the_rules_for_one_change(rule, old, new, verdict):
    assert judge(rule, [old] * 3, [new] * 3).verdict == verdict


def test_noise_is_not_taken_for_a_change_in_a_comparison():
    assert judge(PEAK, [100 * MIB, 140 * MIB, 100 * MIB], [140 * MIB, 100 * MIB, 140 * MIB]).verdict == "inconclusive"


@pytest.mark.parametrize("levels", [(-50, -40), (-5, 5), (0, 10), (100, 120)])
def test_a_step_is_found_among_noisy_values_of_either_sign(levels):
    rng = random.Random(1)
    values = [level + rng.gauss(0, 0.5) for level in levels for _ in range(20)]
    [step] = changes_of_values(values, Measure("x"))
    assert (step.at, step.before, step.after) == (20, *(pytest.approx(level, abs=0.5) for level in levels))


def test_an_exact_step_is_found_at_once_acknowledged_and_kept_by_copy_and_export(location, tmp_path):
    history_of(location, "code_size", [1000, 1000, 1100], declared={"code_size": {}})
    assert changes(location) == [("code_size", "open", 1000, 1100, "c0002")]
    assert changes(location, measure="time") == []
    with open_database(location) as database, open_database("copy.db", write=True) as other:
        [row] = regressions(database, Scope()).rows
        assert "1000 B to 1.07 KiB, +10.0%" in notice_of([row])
        acknowledge(database, Scope(), False, row["finding"], "a new table")
        copy(database, other)
        import_text("imported.db", "".join(exporting.everything(database)))
    for where in (location, "copy.db", "imported.db"):
        assert changes(where) == [("code_size", "acknowledged", 1000, 1100, "c0002")]


def test_what_is_judged_by_default_on_request_and_no_longer():
    steps = [20 * MIB] * 4 + [30 * MIB]
    assert len(changes(history_of("a.db", "peak_memory", steps))) == 1
    assert changes(history_of("b.db", "peak_memory", steps, declared={"peak_memory": {"judge": False}})) == []
    assert changes(history_of("c.db", "peak_memory", steps, declared={"peak_memory": {"threshold": 0.6}})) == []
    assert changes(history_of("d.db", "own", steps)) == []
    assert len(changes("d.db", measure="own")) == 1
    with pytest.raises(InputError, match="did you mean 'own'"):
        frames.regressions("d.db", measure="owm")


def test_small_exact_steps_count_once_they_add_up_and_a_change_can_recover():
    assert [
        row[1:4] for row in changes(history_of("a.db", "code_size", [100, 101, 102, 103]), measure="code_size")
    ] == [("open", 100, 103)]
    found = changes(history_of("b.db", "code_size", [0, 5, 0]), measure="code_size")
    assert sorted(row[1] for row in found) == ["better", "recovered"]


def test_compare_adds_a_row_for_a_measure_that_got_worse():
    history_of("a.db", "peak_memory", [20 * MIB] * 5 + [30 * MIB])
    found = frames.compare(5, 6, "a.db")
    assert list(zip(found.measure, found.verdict, strict=True)) == [("time", "same"), ("peak_memory", "worse")]
    assert found.attrs["exit_code"] == 1
    assert list(frames.compare(4, 5, "a.db").measure) == ["time"]
    assert list(frames.compare(4, 5, "a.db", measure="peak_memory").verdict) == ["same"]


def test_history_ranking_sql_and_csv_give_the_same_values(location):
    history_of(location, "peak_memory", [0, 2 * MIB], machines=("small", "large"))
    assert list(frames.history(location, measure="peak_memory", machine="large").value) == [0, 4 * MIB]
    assert sorted(frames.latest(location, measure="peak_memory").value) == [2 * MIB, 4 * MIB]
    with open_database(location) as database:
        ranked = ranked_by(database, Scope(), "peak_memory")
        with database.reading() as connection:
            query = "SELECT measure, value, unit FROM kf_measures WHERE machine = 'large' AND run = 2 ORDER BY measure"
            other, time = connection.execute(sa.text(query))
    assert [(row["machine"], row["rank"], row["ratio"]) for row in ranked] == [("small", 1, 1), ("large", 2, 2)]
    assert (tuple(other), time[::2]) == (("peak_memory", 4 * MIB, "bytes"), ("time", "ns"))


@pytest.mark.slow
def test_a_measure_goes_out_as_csv_and_into_tables_and_the_report():
    history_of("kernelfleet.db", "peak_memory", [20 * MIB] * 4 + [30 * MIB])
    import_text("again.db", kernelfleet("export", "--format", "csv", "--measure", "peak_memory").stdout)
    assert changes("again.db") == changes("kernelfleet.db")
    for command in (
        ["history", "--measure", "peak_memory"],
        ["fastest", "--measure", "peak_memory"],
        ["regressions"],
        ["report"],
    ):
        assert "30.0 MiB" in kernelfleet(*command).stdout, command


def readings(location, run=1):
    with open_database(str(location)) as database:
        found = run_report(database, run).rows()
    return {row["benchmark"]: {name: one["value"] for name, one in row["measures"].items()} for row in found}


def test_a_csv_has_any_measure_and_later_files_add_to_its_results(location):
    header = "time;machine;benchmark;measure;value;unit\n"
    import_text(location, f"{header}2026-01-01;m;b;rss;1,5;MiB\n2026-01-01;m;b;bias;-0,25;\n")
    assert import_text(location, f"{header}2026-01-01;m;b;time;2;ms\n2026-01-01;m;b;watts;0;W\n")["extended"] == 1
    assert readings(location) == {"b": {"rss": 1.5 * MIB, "bias": -0.25, "watts": 0}}
    assert list(frames.latest(location).median_ns) == [2e6]
    with pytest.raises(InputError, match=r"the bias of b on m .* is stored already"):
        import_text(location, f"{header}2026-01-01;m;b;bias;1;\n")


def test_importing_a_stored_file_again_adds_its_measures(location):
    entry = {"name": "BM_x", "run_type": "iteration", "iterations": 9, "real_time": 2.0, "cpu_time": 2.0}
    document = {"context": {"date": "2026-01-01T00:00:00Z", "host_name": "m"}, "benchmarks": [entry]}
    import_text(location, json.dumps(document))
    entry |= {"items_per_second": 5e8, "hits": 3, "label": "fast path"}
    reports = [import_text(location, json.dumps(document)) for _ in range(2)]
    assert [(report["added"], report["extended"]) for report in reports] == [(0, 1), (0, 0)]
    assert readings(location) == {"BM_x": {"items_per_second": 5e8, "hits": 3}}


ASV = {
    "commit_hash": "abc1234",
    "result_columns": ["result", "params", "version", "started_at"],
    "results": {f"b.{name}_x": [[7], [], "v", 1.7e12] for name in ("mem", "peakmem", "track")},
}
HYPERFINE = {"results": [{"command": "ls", "mean": 1, "times": [1, 1, 1], "memory_usage_byte": [5, 7, 9]}]}
SUMMARIES = {"nv/cold/time/gpu/mean": "1e-5", "nv/cold/bw/global/bytes_per_second": "7"}
STATE = {
    "device": 0,
    "summaries": [{"tag": tag, "data": [{"name": "value", "value": v}]} for tag, v in SUMMARIES.items()],
}


@pytest.mark.parametrize(
    ("document", "expected"),
    [
        (ASV, {f"b.{name}_x": {name: 7} for name in ("mem", "peakmem", "track")}),
        (HYPERFINE, {"ls": {"memory_usage_byte": 7}}),
        ({"devices": [], "benchmarks": [{"name": "copy", "states": [STATE]}]}, {"copy": {"bytes_per_second": 7}}),
        ({"zip": {"latency": {"value": 5}, "file-size": {"value": 7}}}, {"zip": {"file-size": 7}}),
    ],
    ids=["asv", "hyperfine", "nvbench", "bencher"],
)
def test_each_tools_own_measures_are_imported_once(document, expected):
    for _ in range(2):
        report = import_text("a.db", json.dumps(document, indent=1), time="2026-01-01")
    assert (readings("a.db"), report["added"]) == (expected, 0)


def test_pruning_keeps_every_summary_and_finding(location):
    for night in range(8):
        slow = [20.0 + night // 4 * 10] * 8
        fast = timed("fast", measured_at=day(night), python_samples_ns=[15.0] * 8)
        store(location, [fast, timed("slow", slow, role="baseline", measured_at=day(night))])
    with open_database(location, write=True) as database:
        with database.writing() as connection:
            connection.execute(sa.text("UPDATE runs SET started_at = (SELECT min(measured_at) FROM results)"))

        def answers():
            return run_report(database, 1).rows(), regressions(database, Scope(), options=GateOptions()).rows

        before = answers()
        assert care.prune(database, day(100), confirmed=False) == care.prune(database, day(100), confirmed=True)
        assert answers() == before
        assert (before[0][0]["rank"], len(before[1])) == ("winner", 1)
        assert [len(run_report(database, run).results[0].samples_ns) for run in (1, 7, 8)] == [0, 0, 8]
        assert care.prune(database, day(100), confirmed=False)["results"] == 0
        import_text("again.db", "".join(exporting.everything(database)))
    assert frames.latest("again.db", until=day(2)).python_ns.iloc[0] == [15, 15, 15]


@pytest.mark.slow
def test_deleting_previews_and_needs_yes(location):
    load(location, nightly(3, lambda night, *_: 100 + night, machines=("a", "b"), noise=0))
    assert rows("runs", "delete", 3, "--db", location)[0]["results"] == 2
    assert rows("machines", "delete", "a", "--db", location)[0]["results"] == 3
    assert len(frames.history(location)) == 6
    rows("runs", "delete", 3, "--yes", "--db", location)
    rows("machines", "delete", "a", "--yes", "--db", location)
    assert frames.latest(location)[["machine", "median_ns"]].values.tolist() == [["b", 101]]
    assert kernelfleet("machines", "delete", "a", "--db", location).returncode == 2


@pytest.mark.parametrize(("declared", "code"), [("ratio", 0), ("ratoi", 3), ("instructions", 3)])
def test_no_gate_passes_on_a_declared_measure_that_nothing_reports(declared, code):
    history_of("a.db", "ratio", [3] * 6, {declared: {"exact": True}})
    for gate in (("regressions", *at_its_end("a.db")), ("compare", 5, 6, "--db", "a.db")):
        done = kernelfleet(*gate)
        assert done.returncode == code, done.stderr
        assert (f"incomplete: no result has {declared}" in done.stderr) == bool(code)
        assert kernelfleet(*gate, "-k", "n=0").returncode == 0, "a part of a project may lack it"


def test_regressions_does_not_pass_once_a_declared_measure_is_no_longer_reported():
    def facts(night, *_):
        return {"measures": {"ratio": {"value": 3, "unit": "", "better": "higher"}}} if night < 5 else {}

    load("a.db", nightly(6, lambda *_: 100, facts=facts, run=lambda _: {"measures": {"ratio": {"exact": True}}}))
    assert kernelfleet("regressions", "--db", "a.db", "--until", day(5)).returncode == 0
    assert kernelfleet("regressions", *at_its_end("a.db")).returncode == 3


@pytest.mark.parametrize(("values", "is_unsettled"), [([60, 100, 140], True), ([94, 100, 106], False)])
def test_ab_does_not_pass_on_memory_that_is_too_noisy_to_rule_out_twice_the_threshold(values, is_unsettled):
    of_time = {"project": None, "machine": "m", "id": "op/v", "device": "cpu", "measure": "time", "reason": None}
    of_time |= {"base_status": "ok", "head_status": "ok", "verdict": "same", "ratio": 1.0, "ratio_high": 1.01}
    of_time |= {"base_ns": 5, "head_ns": 5, "base": 5, "head": 5, "difference": 0}
    sizes = [value * MIB for value in values]
    of_memory = measure_row(of_time, PEAK, sizes, sizes)
    outcome = outcome_of([of_time, of_memory], "", GateOptions(), may_be_missing=[False] * 2, must_settle=True)
    assert of_memory["verdict"] == "inconclusive"
    assert outcome.exit_code == (3 if is_unsettled else 0)
