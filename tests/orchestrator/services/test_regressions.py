import pytest
import sqlalchemy as sa
from support.commands import kernelfleet, rows
from support.fixtures import machine
from support.histories import at_its_end, day, load, nightly

from kernelfleet.orchestrator import frames
from kernelfleet.orchestrator.model.scope import Scope
from kernelfleet.orchestrator.services.regressions import acknowledge, regressions
from kernelfleet.orchestrator.store import open_database
from kernelfleet.orchestrator.store.machines import rename


def changes(path, items, **options):
    with open_database(load(path / "h.db", items)) as database:
        return regressions(database, Scope(), **options).rows


def step(at, ratio=1.2, until=999):
    return lambda index, machine, case: 100 * (ratio if at <= index < until else 1)


def test_one_commit_is_one_finding_however_noise_blurs_each_series(tmp_path):
    found = changes(tmp_path, nightly(60, step(30, 1.06), ["a", "b", "c"], cases=8, noise=0.02))
    slower = [row for row in found if row["status"] == "open"]
    assert len(slower) >= 22
    assert {(r["finding"], r["at"], r["from_commit"], r["to_commit"]) for r in slower} == {
        (slower[0]["finding"], day(30), "c0029", "c0030")
    }


def test_one_upgrade_on_different_days_is_one_finding_and_names_what_changed(tmp_path):
    since = {"a": 12, "b": 25, "c": 99}
    history = nightly(
        40,
        lambda index, name, case: 100 + 15 * (index >= since[name]),
        since,
        environment=lambda index, name: {"os": "Linux", "kernel": "6.2" if index >= since[name] else "6.1"},
    )
    found = changes(tmp_path, history)
    assert sorted((row["machine"], row["at"]) for row in found) == [("a", day(12)), ("b", day(25))]
    assert len({row["finding"] for row in found}) == 1
    assert all(row["environment"] == {"kernel": ["6.1", "6.2"]} and abs(row["ratio"] - 1.15) < 0.01 for row in found)


def test_a_recovery_closes_it(tmp_path):
    found = {row["status"]: row for row in changes(tmp_path, nightly(40, step(10, until=20)))}
    assert (found.keys(), found["recovered"]["recovered_at"]) == ({"recovered", "faster"}, day(20))


@pytest.mark.parametrize("since", [1, 20])
@pytest.mark.parametrize("runs", [2, 3, 4])
def test_a_slowdown_that_is_soon_reverted_stays_listed_under_its_name(tmp_path, runs, since):
    [at_the_time] = changes(tmp_path, nightly(15 + runs, step(15)))
    later = changes(tmp_path, nightly(15 + runs + since, step(15, until=15 + runs)))
    [row] = [row for row in later if row["kind"] == "slower"]
    assert (row["finding"], row["to_commit"]) == (at_the_time["finding"], "c0015")
    if since > 1:
        assert (row["status"], row["recovered_at"]) == ("recovered", day(15 + runs))


@pytest.mark.parametrize("after", [80, 104])
def test_a_reverted_slowdown_is_listed_though_its_fix_changes_the_level(tmp_path, after):
    times = [100] * 10 + [200] * 2 + [after] * 8
    found = changes(tmp_path, nightly(len(times), lambda index, *_: times[index]))
    assert [(row["at"], round(row["ratio"])) for row in found if row["status"] == "recovered"] == [(day(10), 2)]


def test_one_slow_night_and_two_fast_ones_leave_no_finding(tmp_path):
    assert changes(tmp_path, nightly(40, lambda index, *_: {10: 150, 20: 60, 21: 60}.get(index, 100))) == []


def test_a_new_definition_is_no_slowdown_but_new_code_is(tmp_path):
    def hashed(name):
        return nightly(40, step(20), facts=lambda index, *_: {name: str(index >= 20)})

    (tmp_path / "other").mkdir()
    assert changes(tmp_path, hashed("definition_hash")) == []
    assert [(row["status"], row["code_changed"]) for row in changes(tmp_path / "other", hashed("code_hash"))] == [
        ("open", True)
    ]


def test_a_disturbed_night_or_another_branch_is_no_regression(tmp_path):
    (tmp_path / "other").mkdir()
    assert not changes(tmp_path, nightly(40, step(38, 1.05), facts=lambda i, *_: {"noise": ["steal"] * (i >= 38)}))
    assert not changes(tmp_path / "other", nightly(40, step(20), run=lambda i: {"git_branch": f"b{i // 20}"}))


def test_a_host_that_is_always_disturbed_still_shows_a_large_slowdown(tmp_path):
    times = [13.6, 14.4, 15.0, 13.5, 14.4, 49.8, 102.0, 125.0]
    history = nightly(len(times), lambda day, *_: times[day], facts=lambda *_: {"noise": ["preempted"]})
    assert [row["status"] for row in changes(tmp_path, history)] == ["open"]


def test_short_lived_hosts_are_followed_by_their_class(tmp_path):
    def ephemeral():
        for index in range(30):
            yield list(nightly(index + 1, step(15), [f"runner{index}"]))[-1]

    assert changes(tmp_path, ephemeral()) == []
    assert [row["at"] for row in changes(tmp_path, [], by_class=True)] == [day(15)]


@pytest.mark.slow
def test_an_acknowledged_finding_passes_the_gate_and_a_later_one_does_not(location):
    def time(index, *_):
        return 100 * 1.2 ** ((index >= 15) + (index >= 35))

    load(location, nightly(30, time, ["a", "b"]))
    first, _ = rows("regressions", "--db", location, code=1)
    assert first.keys() >= {"machine", "benchmark", "params", "variant", "at", "ratio"}
    assert "what changed: commits c0014..c0015" in kernelfleet("regressions", "--db", location).stdout
    rows("regressions", "--ack", first["finding"], "--note", "a fix for correctness", "--db", location)
    assert rows("regressions", *at_its_end(location)) == []
    load(location, nightly(45, time, ["a", "b"]))
    with open_database(location) as database:
        rename(database, "a", "z")
        found = [(row["status"], row["note"]) for row in regressions(database, Scope(["z"])).rows]
        assert found == [("open", None), ("acknowledged", "a fix for correctness")]
        acknowledge(database, Scope(), False, first["finding"], None)
        assert {row["status"] for row in regressions(database, Scope()).rows} == {"open"}


@pytest.mark.slow
def test_an_excluded_run_leaves_every_analysis_and_can_come_back(location):
    load(location, nightly(22, step(20)))
    assert len(frames.regressions(location)) == 1
    bad = list(frames.history(location).run[-2:])
    assert kernelfleet("runs", "--db", location, "exclude", *bad, "--reason", "a noisy night").returncode == 0
    assert (len(frames.regressions(location)), len(frames.history(location))) == (0, 20)
    assert frames.latest(location).measured_at[0].isoformat() == day(19)
    assert [row["excluded"] for row in rows("runs", "--db", location)[:3]] == ["a noisy night"] * 2 + [None]
    assert len(rows("results", "--run", bad[0], "--db", location)) == 1
    assert "a noisy night" in kernelfleet("compare", bad[0], "c0001", "--db", location).stderr
    rows("runs", "include", *bad, "--db", location)
    assert frames.latest(location).measured_at[0].isoformat() == day(21)


@pytest.mark.slow
def test_a_renamed_host_has_one_history_and_old_files_still_add_nothing(location):
    old, new = list(nightly(30, step(15), ["old"]))[:15], list(nightly(30, step(15), ["new"]))[15:]
    load(location, old + new)
    assert frames.regressions(location).empty
    assert rows("machines", "rename", "old", "new", "--db", location) == [{"machine": "new", "was": "old"}]
    load(location, old)
    assert (list(frames.regressions(location).machine), len(frames.history(location))) == (["new"], 30)
    assert [row["machine"] for row in rows("machines", "--db", location)] == ["new"]


def test_two_hosts_of_one_run_are_not_joined(tmp_path):
    with (
        open_database(load(tmp_path / "h.db", nightly(1, step(1), "ab"))) as database,
        pytest.raises(ValueError, match="both in run 1"),
    ):
        rename(database, "a", "b")


@pytest.mark.slow
def test_history_is_narrowed_alike_from_the_command_python_and_sql(location):
    load(location, nightly(20, step(10), ["a", "b"], cases=3, run=lambda i: {"labels": {"odd": str(i % 2)}}))
    narrowed = (
        "--machine",
        "a",
        "-k",
        "n=1",
        "--label",
        "odd=1",
        "--branch",
        "main",
        "--since",
        "2019-01-05",
        "--until",
        day(12),
    )
    printed = rows("history", *narrowed, "--db", location)
    assert [row["measured_at"] for row in printed] == list(map(day, (5, 7, 9, 11)))
    frame = frames.history(location, machine="a", params={"n": 1}, labels={"odd": "1"}, since=day(4), until=day(12))
    assert list(frame.median_ns) == [row["median_ns"] for row in printed]
    assert len(frames.history(location, hardware_class=printed[0]["hardware_class"], benchmark="o*")) == 120
    assert "▁▁▁▁▁▁▁▁█" in kernelfleet("history", "op[n=0]/v", "--db", location).stdout.replace("▂", "▁").replace(
        "▇", "█"
    )
    assert set(frames.latest(location, labels={"odd": "0"}, until=day(12)).commit) == {"c0010"}
    assert "unknown machine 'c'" in kernelfleet("history", "--machine", "c", "--db", location).stderr
    with open_database(location) as database, database.reading() as connection:
        counts = [
            connection.scalar(sa.text(f"SELECT count(*) FROM kf_{v}"))
            for v in ("history", "latest", "runs", "machines")
        ]
        newest = connection.execute(sa.text("SELECT DISTINCT commit_id, branch FROM kf_latest")).all()
    assert (counts, newest) == ([120, 6, 20, 2], [("c0019", "main")])


def test_a_cause_that_strikes_again_is_not_covered_by_the_old_note(tmp_path):
    def slow(index):
        return 10 <= index < 20 or index >= 40

    history = nightly(50, lambda i, *_: 100 + 20 * slow(i), environment=lambda i, _: {"governor": str(slow(i))})
    first = next(row for row in changes(tmp_path, history) if row["status"] == "recovered")
    with open_database(str(tmp_path / "h.db")) as database:
        acknowledge(database, Scope(), False, first["finding"], "known")
    assert [row["at"] for row in changes(tmp_path, []) if row["status"] == "open"] == [day(40)]


def test_among_many_series_a_marginal_change_waits_for_more_results(tmp_path):
    def history(days, cases):
        return nightly(days, lambda i, _, case: 100 + (i % 3 - 1) + 2.6 * (case == 0 and i >= 40), cases=cases, noise=0)

    for name in "ab":
        (tmp_path / name).mkdir()
    assert [row["status"] for row in changes(tmp_path / "a", history(43, 1))] == ["open"]
    too_short = nightly(1, lambda *_: 100, ["new"], cases=100, run=lambda _: {"uid": "once"})
    assert [row["status"] for row in changes(tmp_path / "a", too_short)] == ["open"]
    assert [row["status"] for row in changes(tmp_path / "b", history(43, 100))] == ["unconfirmed"]
    assert [row["status"] for row in changes(tmp_path / "b", history(50, 100))] == ["open"]


def test_among_many_series_a_large_slowdown_that_is_not_confirmed_does_not_pass(tmp_path):
    def time(night, _, case):
        return 100 * (1.03, 0.97)[night % 2] * (1.6 if case == 0 and night >= 4 else 1)

    db = load(tmp_path / "h.db", nightly(6, time, cases=100, noise=0))
    done = kernelfleet("regressions", "--all", *at_its_end(db))
    assert "unconfirmed" in done.stdout
    assert done.returncode == 3
    assert "far slower, but may be noise; measure them again: op[n=0]/v" in done.stderr


@pytest.mark.parametrize("cpu", [None, "Acme 9000"])
def test_by_class_says_when_it_joins_machines_of_unknown_hardware(tmp_path, cpu):
    nights = list(nightly(5, lambda *_: 100, "ab"))
    for night in nights:
        night.machines.update({name: machine(name, cpu=cpu) for name in "ab"})
    db = load(tmp_path / "h.db", nights)
    for gate in (("regressions",), ("compare", 1, 5)):
        said = kernelfleet(*gate, "--by-class", *at_its_end(db)).stderr
        assert ("whose hardware is unknown: a and b" in said) == (cpu is None)
