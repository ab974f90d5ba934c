"""A gate passes only on what it judged."""

import json
import math
import os
import shlex
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from support.commands import KERNELFLEET, kernelfleet, rows, shared
from support.fixtures import PROVENANCE, machine, plan, timed
from support.histories import at_its_end, day, end_of, load, nightly

from kernelfleet.orchestrator import frames
from kernelfleet.orchestrator.analysis.ab import verdicts
from kernelfleet.orchestrator.model.outcome import Outcome, Unjudged
from kernelfleet.orchestrator.store import open_database, runs
from kernelfleet.orchestrator.store.writing import RunWriter
from kernelfleet.workers.stats.paired import PairedTest
from kernelfleet.workers.system.process import with_log


def flat(*_):
    return 100


def failed(result, status="wrong"):
    return replace(result, status=status, reason="NaN", median_ns=None, low_ns=None, high_ns=None, samples_ns=[])


def changed(nights, change):
    """Apply ``change(night's index, result)`` to every result. One for which it returns None is dropped."""
    for index, night in enumerate(nights):
        night.results[:] = filter(None, (change(index, result) for result in night.results))
        yield night


def on_hosts(days, name_of, cpu_of=lambda index: "Test CPU", time=flat):
    for index, night in enumerate(nightly(days, time, cases=3)):
        name = name_of(index)
        results = [replace(result, machine=name) for result in night.results]
        yield replace(night, machines={name: machine(name, cpu=cpu_of(index))}, results=results)


@pytest.fixture
def db(tmp_path):
    return tmp_path / "h.db"


@pytest.mark.parametrize(
    ("facts", "code", "summary"),
    [
        ({"judged": 212, "failing": 6, "findings": 1, "unjudged": [Unjudged("x", "too short")] * 12}, 1, None),
        (
            {"judged": 1, "findings": 1, "unjudged": [Unjudged("x", "too short")] * 2},
            3,
            "judged 1 of 3 series; 2 too short",
        ),
        (
            {"judged": 1, "unjudged": [Unjudged("x", "too short", is_current=False)] * 2},
            0,
            "judged 1 of 3 series; 2 too short",
        ),
        ({"judged": 9, "gaps": ["run 3 is still running"]}, 3, "judged 9 of 9 series"),
        ({"judged": 0}, 3, "judged 0 of 0 series"),
        ({"judged": 9, "inconclusive": 1}, 0, "judged 9 of 9 series"),
        ({"judged": 9, "inconclusive": 1, "strict": True}, 3, "judged 9 of 9 series"),
    ],
)
def test_one_rule_gives_the_exit_code_and_the_last_line(facts, code, summary):
    outcome = Outcome([], "", "series", **facts)
    assert outcome.exit_code == code
    assert outcome.closing_lines[-1] == (summary or "judged 212 of 230 series; 12 too short, 6 now failing")


def test_one_run_is_not_a_pass(db):
    done = kernelfleet("regressions", "--db", load(db, nightly(1, flat, "abcde", cases=3)))
    assert done.returncode == 3
    assert done.stderr.splitlines()[-1] == "judged 0 of 15 series; 15 too short"
    assert "--by-class" not in done.stderr


@pytest.mark.parametrize(
    "history",
    [
        lambda: on_hosts(12, lambda index: f"runner{index}"),
        lambda: on_hosts(12, lambda _: "runner", lambda i: f"CPU {i % 2}"),
    ],
    ids=["a new name every night", "one name on two CPU models"],
)
def test_hosts_that_change_are_incomplete_until_they_are_followed_by_class(db, history):
    done = kernelfleet("regressions", "--db", load(db, history()))
    assert done.returncode == 3
    assert "--by-class" in done.stderr
    assert frames.regressions(db, by_class=True, until=end_of(db)).attrs["exit_code"] == 0


def test_a_long_history_does_not_vouch_for_a_host_that_was_renamed_last_night(db):
    load(db, on_hosts(12, lambda index: "new" if index == 11 else "old"))
    assert frames.regressions(db, until=end_of(db)).attrs["exit_code"] == 3


def test_hosts_that_are_gone_do_not_fail_the_gate(db):
    load(db, on_hosts(12, lambda index: "kept" if index >= 6 else f"runner{index}"))
    assert frames.regressions(db, until=end_of(db)).attrs["exit_code"] == 0


def test_a_few_young_series_pass_unless_the_gate_is_strict(db):
    load(db, changed(nightly(10, flat, cases=5), lambda i, result: result if i == 9 or result.params["n"] else None))
    assert frames.regressions(db, until=end_of(db)).attrs == {
        "exit_code": 0,
        "summary": "judged 4 of 5 series; 1 too short",
        "incomplete": [],
    }
    assert kernelfleet("regressions", "--strict", *at_its_end(db)).returncode == 3


def broken_lately(index, result):
    return failed(result) if index >= 6 and result.params["n"] == 0 else result


@pytest.mark.slow
def test_a_variant_that_has_been_failing_is_a_finding_of_both_gates_until_it_is_acknowledged(location):
    load(location, changed(nightly(12, flat, "abc", cases=2), broken_lately))
    found = rows("regressions", "--db", location, code=1)
    assert {(row["id"], row["kind"], row["at"], row["to_commit"], row["reason"]) for row in found} == {
        ("op[n=0]/v", "failing", day(6), "c0006", "wrong: NaN")
    }
    hosts = rows("outliers", "--db", location, code=1)
    assert [(row["machine"], row["trouble"], row["failing"][0]["id"]) for row in hosts] == [
        (name, "failing", "op[n=0]/v") for name in "abc"
    ]
    rows("regressions", "--ack", found[0]["finding"], "--note", "being fixed", "--db", location)
    assert frames.regressions(location, until=day(12)).attrs["exit_code"] == 0
    assert frames.outliers(location, until=day(12)).attrs["exit_code"] == 0


@pytest.mark.parametrize(("last", "code"), [("ok", 0), ("crashed", 1), ("timeout", 1), ("lost", 3)])
def test_the_newest_result_decides_whether_a_series_is_failing(db, last, code):
    def change(index, result):
        status = {7: "crashed", 9: last}.get(index, "ok") if result.params["n"] == 0 else "ok"
        return result if status == "ok" else failed(result, status)

    assert (
        frames.regressions(load(db, changed(nightly(10, flat, cases=3), change)), until=day(10)).attrs["exit_code"]
        == code
    )


@pytest.mark.parametrize("commit", [None, "detached"])
@pytest.mark.slow
def test_a_good_result_on_a_branch_does_not_close_a_failure_that_was_measured_on_none(db, commit):
    history = nightly(8, flat, run=lambda index: {} if index else {"git_commit": commit, "git_branch": None})
    load(db, changed(history, lambda index, result: result if index else failed(result)))
    [failure] = rows("regressions", "--db", db, code=1)
    assert ("outside git, and branch main has passed since" in failure["reason"]) == (commit is None)
    rows("regressions", "--ack", failure["finding"], "--note", "from before git init", "--db", db)
    assert kernelfleet("regressions", *at_its_end(db)).returncode == 0


@pytest.mark.parametrize(
    ("narrowed", "warning"),
    [
        (("--label", "job=nihgtly"), "no run has the label 'job=nihgtly'; did you mean 'job=nightly'?"),
        (("--branch", "mian"), "no run has the branch 'mian'; did you mean 'main'?"),
        (("--label", "job=nightly", "--branch", "main"), None),
    ],
)
@pytest.mark.slow
def test_a_mistyped_label_or_branch_is_named(db, narrowed, warning):
    load(db, nightly(8, flat, run=lambda index: {"labels": {"job": "nightly"}}))
    done = kernelfleet("regressions", *narrowed, *at_its_end(db))
    warnings = [line for line in done.stderr.splitlines() if line.startswith("warning")]
    assert (done.returncode, warnings) == ((3, [f"warning: {warning}"]) if warning else (0, []))


@pytest.mark.slow
def test_a_finding_that_a_command_cannot_act_on_gets_the_next_step(db):
    load(db, changed(nightly(8, flat), lambda index, result: failed(result) if index == 7 else result))
    [failure] = rows("regressions", "--db", db, code=1)
    bisected = kernelfleet("bisect", "--finding", failure["finding"], "--db", db)
    assert bisected.returncode == 2 and "is a failure, and bisect finds only slowdowns" in bisected.stderr
    acknowledged = kernelfleet("regressions", "--ack", "0000", "--note", "known", "--db", db)
    assert acknowledged.returncode == 2 and "give the same filters" in acknowledged.stderr
    for unset_variable in (("--ack", "", "--note", "known"), ("--reopen", "")):
        assert "unknown finding ''" in kernelfleet("regressions", *unset_variable, "--db", db).stderr


def test_a_build_log_is_printed_once_below_the_verdicts(db):
    log = "k.c:3:1: error: expected ';'\nmake: *** [all] Error 1"

    def break_the_build(index, result):
        return replace(failed(result, "crashed"), reason=with_log("the build failed", log)) if index else result

    load(db, changed(nightly(2, flat, cases=3), break_the_build))
    printed = kernelfleet("compare", 1, 2, "--db", db).stdout
    assert printed.count("the build failed") == 4
    assert printed.count("error: expected") == 1 and f"\n{log}\n" in printed


@pytest.mark.slow
def test_accepting_a_failure_does_not_accept_the_slowdown_beside_it(db):
    history = nightly(22, lambda index, *_: 130 if index >= 19 else 100)
    load(db, changed(history, lambda index, result: failed(result) if index == 21 else result))
    [failure] = [row for row in rows("regressions", "--db", db, code=1) if row["kind"] == "failing"]
    rows("regressions", "--ack", failure["finding"], "--note", "known", "--db", db)
    assert [row["kind"] for row in rows("regressions", "--db", db, code=1)] == ["slower"]


def test_editing_a_builder_does_not_close_a_regression(db):
    history = nightly(21, lambda i, *_: 130 if i >= 10 else 100, facts=lambda i, *_: {"definition_hash": str(i == 20)})
    [row] = rows("regressions", "--db", load(db, history), code=1)
    assert (row["status"], row["at"]) == ("open", day(10))
    rows("regressions", "--ack", row["finding"], "--note", "the price of a fix", "--db", db)
    assert list(frames.regressions(db).status) == ["acknowledged"]


@pytest.mark.slow
def test_one_far_slower_night_is_named_and_fails_a_strict_gate(db):
    load(db, nightly(12, lambda night, *_: 300 if night == 11 else 100))
    done = kernelfleet("regressions", *at_its_end(db))
    assert done.returncode == 0
    assert "alone is far slower" in done.stderr
    assert kernelfleet("regressions", "--strict", *at_its_end(db)).returncode == 3


def test_series_that_are_no_longer_measured_are_counted(db):
    load(db, changed(nightly(10, flat, cases=3), lambda night, r: r if night < 9 or r.params["n"] == 0 else None))
    assert "2 of the series are no longer measured" in kernelfleet("regressions", "--db", db).stderr


def test_a_slow_drift_is_a_gradual_finding(db):
    [row] = rows("regressions", "--db", load(db, nightly(30, lambda index, *_: 100 * 1.008**index)), code=1)
    assert row["gradual"]
    assert row["ratio"] == pytest.approx(1.008**29, rel=0.02)


@pytest.mark.slow
def test_the_threshold_says_what_counts(db):
    load(db, nightly(20, lambda index, name, _: 106 if index >= 12 else 100, "abc", noise=0.001))
    codes = [
        kernelfleet("regressions", "--threshold", text, *at_its_end(db)).returncode
        for text in ("5%", "10", "0.05", "x")
    ]
    assert codes == [1, 0, 2, 2]
    assert set(frames.compare(12, 13, db).verdict) == {"slower"}
    assert set(frames.compare(12, 13, db, threshold=0.1).verdict) == {"same"}


def test_the_threshold_says_which_host_is_slow(db):
    load(db, nightly(1, lambda _, name, case: 110 if name == "a" else 100, "abcd", cases=4, noise=0.001))
    assert frames.outliers(db).empty
    assert [row["machine"] for row in rows("outliers", "--threshold", "5%", "--db", db, code=1)] == ["a"]


@pytest.mark.parametrize("ending", ["running", "abandoned", "interrupted"])
@pytest.mark.slow
def test_a_run_that_did_not_finish_is_not_a_pass(location, ending):
    with open_database(location, write=True) as database:
        for index in range(6):
            writer = RunWriter(database, runs.start_run(database, plan(3, ["a"]), PROVENANCE, {}, {}))
            writer.enrol([machine(name) for name in "xyz"])
            results = [timed(machine=name, n=n) for name in "xyz" for n in range(3)]
            writer.add(results, "complete") if index < 5 else writer.add(results[:-1])
        if ending == "interrupted":
            writer.close(ending, "stopped")
        elif ending == "abandoned":
            with database.writing() as connection:
                connection.exec_driver_sql("UPDATE runs SET heartbeat_at = '2001-01-01 00:00:00.000000' WHERE id = 6")
    gates = [
        frames.compare(5, 6, location),
        frames.compare(6, 5, location),
        frames.regressions(location),
        frames.outliers(location),
    ]
    assert [gate.attrs["exit_code"] for gate in gates] == [3] * 4
    assert all(ending in gate.attrs["incomplete"][0] for gate in gates)
    assert frames.compare(4, 5, location).attrs["exit_code"] == 0
    assert frames.regressions(location, machine="x").attrs["exit_code"] == (0 if ending == "interrupted" else 3)


def test_an_import_that_lacks_even_one_case_is_incomplete_unless_that_is_allowed(db):
    load(db, changed(nightly(2, flat, cases=10), lambda i, result: None if i and result.params["n"] == 7 else result))
    done = kernelfleet("compare", 1, 2, "--db", db)
    assert done.returncode == 3
    assert "head lacks what base has: op[n=7]/v on m" in done.stderr
    assert kernelfleet("compare", 1, 2, "--allow-missing", "--db", db).returncode == 0


def test_a_case_that_base_itself_dropped_long_ago_is_not_missing(db):
    history = nightly(10, flat, cases=2, run=lambda index: {"git_branch": "topic" if index == 9 else "main"})
    load(db, changed(history, lambda index, result: None if index > 3 and result.params["n"] else result))
    assert frames.compare("main", "topic", db).attrs["exit_code"] == 0


def test_strict_makes_an_inconclusive_comparison_incomplete(db):
    load(db, nightly(2, lambda index, *_: 100 + 4 * index))
    assert [kernelfleet("compare", 1, 2, *flag, "--db", db).returncode for flag in ([], ["--strict"])] == [0, 3]


def of_unknown_hardware(times):
    [night] = nightly(1, lambda _, name, case: times[name], times, cases=4)
    return [replace(night, machines={name: machine(name, cpu=None) for name in times})]


def test_two_kinds_of_unknown_hardware_are_two_groups_and_not_sick(db):
    load(db, of_unknown_hardware(dict.fromkeys("abcd", 100) | dict.fromkeys("efgh", 200)))
    done = kernelfleet("outliers", "--assume-twins", "--format", "json", *at_its_end(db))
    assert (done.returncode, json.loads(done.stdout)) == (0, [])
    assert "2 groups by speed, judged apart (a, b, c, d; e, f, g, h)" in done.stderr


def test_a_host_of_unknown_hardware_is_still_sick_beside_its_own_group(db):
    load(db, of_unknown_hardware(dict.fromkeys("abcd", 100) | dict.fromkeys("efg", 200) | {"h": 400}))
    assert frames.outliers(db, assume_twins=True)[["machine", "twins"]].values.tolist() == [["h", 3]]


def test_every_slowdown_that_the_workers_stopped_at_is_reported_on_several_machines():
    """Three ISA caps, with noise that makes many other cases suspects."""
    rng, test, caught = np.random.default_rng(0), PairedTest(machines=3), 0
    for _ in range(500):
        results = []
        for name in "abc":
            shifts = [math.log(1.3) if name == "a" else 0, *(math.log(0.5) for _ in range(4 * (name != "a")))]
            comparisons = [[] for _ in shifts]
            while any(undecided := test.undecided(comparisons)):
                for logs, shift, wanted in zip(comparisons, shifts, undecided, strict=True):
                    logs += [shift + rng.normal(0, 0.03)] * wanted
            for n, logs in enumerate(comparisons):
                results += [timed("base:v", [1.0] * len(logs), name, n), timed("head:v", list(np.exp(logs)), name, n)]
        caught += verdicts(results, test)[0]["verdict"] == "slower"
    assert caught == 500


def run_case(name, tmp_path):
    """Run a shared case's commands one by one, and return how each ended."""
    folder = shutil.copytree(shared(f"cases/{name}"), tmp_path / name)
    function = f'kernelfleet() {{ {shlex.join(KERNELFLEET)} "$@"; }}; '
    options = {"cwd": folder, "env": os.environ | {"KERNELFLEET_DB": str(tmp_path / "h.db")}, "text": True}
    lines = (folder / "cmd.sh").read_text().splitlines()
    return [subprocess.run(["bash", "-c", function + line], capture_output=True, **options) for line in lines]


def test_the_case_head_lacks_most(tmp_path):
    _, compared = run_case("head_lacks_most", tmp_path)
    assert compared.returncode == 3
    assert all(f"b{n}/default" in compared.stderr for n in range(1, 10))


@pytest.mark.slow
def test_the_case_crashing_nightly(tmp_path):
    _, gate, history, fastest = run_case("crashing_nightly", tmp_path)
    assert gate.returncode == 1
    assert "gemm/fast" in gate.stdout
    assert "wrong since 2026-03-07" in history.stdout
    assert fastest.stdout.splitlines()[-1].split()[:5] == ["gemm", "box", "plain", "3.95", "ms"]


def test_the_case_compare_across_cpus(tmp_path):
    _, compared = run_case("compare_across_cpus", tmp_path)
    assert compared.returncode == 3
    assert "inconclusive its hardware changed" in " ".join(compared.stdout.split())


@pytest.mark.slow
def test_the_case_backfill(tmp_path):
    run_case("backfill", tmp_path)
    assert kernelfleet("regressions", *at_its_end(tmp_path / "h.db")).returncode == 0
    assert list(frames.latest(tmp_path / "h.db").commit) == ["c000015"]


def test_the_case_long_markdown(tmp_path):
    _, counted = run_case("long_markdown", tmp_path)
    assert 30_000 < int(counted.stdout) < 65_536


def test_markdown_that_is_cut_keeps_its_findings_and_says_what_it_lacks(db):
    load(db, nightly(2, lambda index, _, case: 900 if index and case == 999 else 100, cases=1000))
    text = kernelfleet("compare", 1, 2, "--format", "markdown", "--db", db).stdout
    assert text.index("op[n=999]") < text.index("<details>")
    assert "more rows do not fit" in text
