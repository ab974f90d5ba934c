"""A gate does not pass on a noisy row, a skipped one, or a history that has stopped or is dated in the future."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
from support.commands import kernelfleet, rows
from support.fixtures import PROVENANCE, machine, plan, store, timed
from support.histories import day, import_text, load, nightly
from support.projects import commit
from support.simulated import Quiet, SimulatedLink

from kernelfleet.orchestrator.analysis.rhythm import longest_silence
from kernelfleet.orchestrator.fleet.hosts import Node, Wanted, assign
from kernelfleet.orchestrator.model.outcome import GateOptions
from kernelfleet.orchestrator.model.scope import Scope
from kernelfleet.orchestrator.services import measuring
from kernelfleet.orchestrator.services.ab import ab_outcome
from kernelfleet.orchestrator.services.compare import compare
from kernelfleet.orchestrator.services.database import connect
from kernelfleet.orchestrator.services.fastest import fastest
from kernelfleet.orchestrator.services.outliers import outliers
from kernelfleet.orchestrator.services.regressions import regressions
from kernelfleet.orchestrator.store import open_database, runs
from kernelfleet.orchestrator.store.results import results_of
from kernelfleet.workers.model.records import Result, horizon


@pytest.fixture
def db(tmp_path):
    return str(tmp_path / "h.db")


def ask(db, question, *arguments, **options):
    with connect(db) as database:
        return question(database, *arguments, **options)


def pair(n, head=(10.0,) * 3):
    return [timed("base:v", [10.0] * len(head), n=n), timed("head:v", head, n=n)]


def judged(db, results, threshold=0.02, **options):
    return ask(db, ab_outcome, store(db, results), "", GateOptions(threshold), **options)


def test_ab_does_not_count_a_wide_interval_as_judged(db):
    outcome = judged(db, [*pair(0), *pair(1), *pair(2, [8.0, 9.5, 10.5])])
    assert outcome.exit_code == 3
    assert outcome.summary == "judged 2 of 3 results; 1 inconclusive"
    assert "too noisy to rule out a slowdown of 10%" in outcome.gaps[0]


def test_ab_allows_twice_a_large_threshold(db):
    assert judged(db, pair(0, [8.0, 9.5, 10.5]), threshold=0.25).exit_code == 0


@pytest.mark.parametrize(("allow_missing", "code"), [(False, 3), (True, 0)])
def test_ab_does_not_pass_if_head_skips_one_case_of_many(db, allow_missing, code):
    base = Result("m", "op", {"n": 9}, "base:v", "skipped", "", skip_kind="unpaired")
    head = Result("m", "op", {"n": 9}, "head:v", "skipped", "needs no_such_module")
    assert judged(db, [*pair(0), *pair(1), *pair(2), base, head], allow_missing=allow_missing).exit_code == code


def test_ab_passes_cases_that_were_removed_from_the_project(db):
    removed = [Result("m", "op", {"n": n}, "base:v", "skipped", "the other side lacks it") for n in (8, 9)]
    assert judged(db, [*pair(0), *removed]).exit_code == 0


NOISY = """
from kernelfleet.kernels import Case, benchmark

op = benchmark(reference=lambda x: x, name="op")(lambda rng: Case(1))
WORK = 2_000
op.variant("v")(lambda x: sum(range(WORK)) and x)
"""


@pytest.mark.slow
def test_ab_goes_on_measuring_a_noisy_case_until_its_time_is_up(tmp_path, db):
    commit(tmp_path / "p", "start", {"bench.py": NOISY})
    # The new side is ten times as fast, as slow and the same, in one process after another.
    by_turns = f"open({str(tmp_path / 'turns')!r}, 'ab', 0)"
    uneven = f"turns = {by_turns}\nturns.write(b'.')\nWORK = (200, 20_000, 2_000)[turns.tell() % 3]"
    (tmp_path / "p/bench.py").write_text(NOISY.replace("WORK = 2_000", uneven))
    options = ("--extra-time", 4, "--budget", 0.01, "--db", db)
    [row] = rows("ab", "HEAD", ".", *options, cwd=tmp_path / "p", code=3)
    assert row["verdict"] == "inconclusive"
    assert row["head_count"] > 3


SLEEPER = """
import time
from kernelfleet.kernels import Case, benchmark

op = benchmark(reference=lambda x: x, name="op")(lambda rng: Case(1))
op.variant("v")(lambda x: time.sleep({}) or x)
"""
PROGRAM = "[programs.p]\ncommand = 'sh p.sh /no/such/out.json'\nformat = 'time'\n"


@pytest.mark.slow
def test_ab_measures_a_file_that_only_one_side_lists(tmp_path, db):
    commit(tmp_path / "p", "a", {"bench.py": SLEEPER.format(0.0002), "kernelfleet.toml": PROGRAM, "p.sh": "true"})
    commit(tmp_path / "p", "b", {"bench.py": SLEEPER.format(0.003), "kernelfleet.toml": "benchmarks = ['bench.py']"})
    found = rows("ab", "HEAD~1", "HEAD", "--budget", 0.01, "--db", db, cwd=tmp_path / "p", code=1)
    assert (found[0]["id"], found[0]["verdict"]) == ("op/v", "slower")


@pytest.mark.slow
def test_a_crash_whose_log_names_a_missing_path_is_no_skip(tmp_path, db):
    files = {"kernelfleet.toml": PROGRAM, "p.sh": 'echo "writing $1"; kill -SEGV $$'}
    commit(tmp_path / "p", "a", files)
    assert [row["status"] for row in rows("run", "--db", db, cwd=tmp_path / "p", code=1)] == ["crashed"]


@pytest.mark.parametrize(("ratio", "code"), [(1.03, 0), (1.12, 3), (0.85, 0)])
def test_compare_does_not_pass_what_looks_slower_and_says_what_it_could_have_missed(db, ratio, code):
    load(db, nightly(2, lambda night, *_: 100 * ratio**night, noise=0))
    outcome = ask(db, compare, "1", "2", Scope())
    assert outcome.exit_code == code
    assert ("could have gone unseen, in op[n=0]/v on m" in "".join(outcome.notes)) == (ratio > 1)


def history(ages, machines=("m",), time=lambda index: 100):
    """Runs that were made some days ago."""
    now = datetime.now(UTC)
    for index, night in enumerate(nightly(len(ages), lambda index, *_: time(index), machines, cases=3)):
        at = (now - timedelta(days=ages[index])).isoformat()
        yield replace(
            night, run=night.run | {"started_at": at}, results=[replace(r, measured_at=at) for r in night.results]
        )


@pytest.mark.parametrize("gate", [regressions, outliers])
@pytest.mark.parametrize(
    ("every", "age", "code"), [(1, 0.5, 0), (1, 2.5, 0), (1, 4, 3), (7, 12, 0), (7, 61, 3), (1 / 24, 2, 3)]
)
def test_a_history_has_stopped_when_it_is_late_by_its_own_rhythm(location, gate, every, age, code):
    load(location, history([age + every * back for back in range(8, -1, -1)], ("a", "b", "c")))
    outcome = ask(location, gate, Scope())
    assert outcome.exit_code == code
    assert ("the history has stopped" in "".join(outcome.gaps)) == bool(code)


def test_a_stopped_history_gives_its_age_and_a_command_that_asks_about_the_past(db):
    load(db, history(range(70, 60, -1)))
    done = kernelfleet("regressions", "--db", db)
    assert done.returncode == 3
    assert "its newest result is 61 days old" in done.stderr
    until = done.stderr.partition("--until ")[2].split()[0]
    assert kernelfleet("regressions", "--db", db, "--until", until).returncode == 0


def test_a_finding_in_a_stopped_history_is_still_a_finding(db):
    load(db, history(range(80, 60, -1), time=lambda index: 100 if index < 10 else 200))
    assert ask(db, regressions, Scope()).exit_code == 1


def test_one_machine_can_have_stopped_while_the_others_go_on(db):
    load(db, history(range(40, 30, -1), ("old",)))
    load(db, (replace(night, run=night.run | {"uid": night.run["started_at"]}) for night in history(range(9, -1, -1))))
    assert ask(db, regressions, Scope()).exit_code == 0
    assert ask(db, regressions, Scope(["old"])).exit_code == 3


def test_a_weekend_and_a_night_of_many_runs_are_part_of_the_rhythm():
    monday = datetime(2024, 1, 1)
    office_hours = [monday + timedelta(days=d, hours=h) for d in range(28) if d % 7 < 5 for h in (9, 13, 17)]
    assert longest_silence(office_hours) > timedelta(days=3)
    each_host = [monday + timedelta(days=d, minutes=host) for d in range(5) for host in range(200)]
    assert timedelta(days=2) < longest_silence(each_host) < timedelta(days=3)


def test_two_far_slower_results_do_not_pass_for_having_been_disturbed(db):
    slow = {"noise": ["preempted"]}
    load(
        db, nightly(12, lambda night, *_: 800 if night > 9 else 100, facts=lambda night, *_: slow if night > 9 else {})
    )
    assert ask(db, regressions, Scope(until=day(12))).exit_code != 0


def test_a_result_from_the_future_is_stored_but_never_the_newest(location):
    now = datetime.now(UTC)
    times = [(now - timedelta(days=age), 1 if age > 4 else 2) for age in range(9, 0, -1)]
    lines = [f"{at.isoformat()},box,sort,{ms},ms" for at, ms in [*times, (now + timedelta(days=3650), 1)]]
    imported = import_text(location, "\n".join(["time,machine,benchmark,value,unit", *lines]))
    assert imported["added"] == 10
    assert "dated in the future" in imported["warnings"][0]
    assert ask(location, regressions, Scope()).exit_code == 1
    answer = ask(location, fastest, Scope())
    assert answer.ranked[0].median_ns == 2e6
    assert "dated in the future: run 10" in answer.notes[0]


def test_results_from_a_host_whose_clock_is_ahead_are_dated_by_the_driver(db):
    class Ahead(SimulatedLink):
        def start(self, *arguments):
            super().start(*arguments[:-1], self._shifted(arguments[-1]))

        def collect(self, deliver):
            super().collect(self._shifted(deliver))

        def _shifted(self, deliver):
            late = {"measured_at": "2999-01-01T00:00:00+00:00"}
            return lambda events: deliver([replace(e, **late) if isinstance(e, Result) else e for e in events])

    said, observer = [], Quiet()
    observer.say = said.append
    with open_database(db, write=True) as database:
        run = runs.start_run(database, plan(), PROVENANCE, {}, {})
        measuring.measure(database, run, assign([Node("b", Ahead(plan()), [machine("b")])], Wanted(), []), observer)
        assert max(result.measured_at for result in results_of(database, run.id)) < horizon()
    assert sum("its clock reads 2999" in message for message in said) == 1
