"""``fastest`` compares only comparable results, and every command agrees on which result is the newest."""

from dataclasses import replace

import pytest
from support.commands import kernelfleet
from support.dispatch_results import CPU, modelled
from support.fixtures import machine, timed
from support.histories import day, load

from kernelfleet.kernels.dispatch import Op
from kernelfleet.orchestrator import frames
from kernelfleet.orchestrator.model.scope import Scope
from kernelfleet.orchestrator.model.transfer import Incoming
from kernelfleet.orchestrator.services.ceilings import list_ceilings
from kernelfleet.orchestrator.services.database import connect
from kernelfleet.orchestrator.services.fastest import fastest
from kernelfleet.orchestrator.services.machines import ranked_machines
from kernelfleet.orchestrator.services.policies import study_of


def night(index, *results, **run):
    head = {"uid": f"night{index}", "started_at": day(index), "git_branch": "main"} | run
    results = [replace(result, measured_at=day(index)) for result in results]
    return Incoming(head, {result.machine: machine(result.machine) for result in results}, results)


def took(name, variant, ns, python=None, **facts):
    return timed(variant, [ns] * 6, name, python_samples_ns=[python] * 6 if python else [], **facts)


def crashed(name, variant, status="crashed"):
    return replace(took(name, variant, 1), status=status, reason="boom", median_ns=None, samples_ns=[])


def ranked(location, *nights, fields=("rank", "machine", "variant", "median_ns"), **scope):
    with connect(load(location, nights)) as database:
        return [tuple(row[name] for name in fields) for row in fastest(database, Scope(**scope)).rows]


@pytest.fixture
def db(tmp_path):
    return tmp_path / "h.db"


@pytest.mark.parametrize("scope", [{}, {"until": day(9)}], ids=["by pointer", "by scan"])
def test_a_variant_whose_newest_result_failed_never_wins(location, scope):
    nights = [night(0, took("a", "quick", 1), took("a", "plain", 4)), night(1, crashed("a", "quick"))]
    assert ranked(location, *nights, **scope) == [(1, "a", "plain", 4)]
    assert ranked(location, night(2, crashed("a", "quick", "skipped")), **scope) == [(1, "a", "plain", 4)]
    assert ranked(location, night(3, took("a", "quick", 2)), **scope) == [(1, "a", "quick", 2)]


def test_a_jitted_variant_meets_a_python_one_on_the_python_clock(db):
    results = [took("a", "jitted", 20, python=400), took("a", "numpy", 300, clock="python")]
    results += [took("b", "jitted", 10, python=350), took("b", "numpy", 500, clock="python")]
    assert ranked(db, night(0, *results), fields=("machine", "variant", "median_ns", "clock")) == [
        ("a", "numpy", 300, "python"),
        ("b", "jitted", 350, "python"),
    ]


def test_a_gpu_meets_a_cpu_with_its_launch_and_wait(db):
    results = [took("gpu", "cuda", 2_000, python=9_000, clock="device", device="cuda:0")]
    assert ranked(db, night(0, *results, took("cpu", "numpy", 5_000, clock="python"))) == [
        (1, "cpu", "numpy", 5_000),
        (2, "gpu", "cuda", 9_000),
    ]


@pytest.mark.parametrize(("scale", "rankings"), [(1, [1, 2]), (1e6, [1, 1])])
def test_short_calls_with_no_clock_in_common_are_ranked_apart(db, scale, rankings):
    results = [took("a", "jitted", 20 * scale), took("b", "numpy", 300 * scale, clock="python")]
    assert ranked(db, night(0, *results), fields=["ranking"]) == [(number,) for number in rankings]


@pytest.mark.parametrize("trunk", ["main", "develop"])
def test_a_newer_run_on_a_side_branch_decides_nothing(db, trunk):
    nights = [night(0, took("a", "v", 10), took("b", "v", 20), git_branch=trunk)]
    nights += [night(1, took("b", "v", 1), git_branch="experiment")]
    assert ranked(db, *nights, fields=("machine", "branch")) == [("a", trunk), ("b", trunk)]
    assert ranked(db, branch="experiment") == [(1, "b", "v", 1)]


def test_ties_and_disturbance_are_shown(db):
    results = [took("a", "v", 100), took("a", "w", 101), took("b", "v", 101, noise=["steal"]), took("c", "v", 150)]
    assert ranked(db, night(0, *results), fields=("rank", "tied_machines", "tied_variants", "noise")) == [
        (1, ["b"], ["w"], []),
        (1, ["a"], [], ["steal"]),
        (3, [], [], []),
    ]
    shown = kernelfleet("fastest", "--db", db).stdout
    assert "ties with a; noisy: the hypervisor took CPU time" in shown
    assert "main" in shown


def test_a_slow_variant_never_stands_for_a_machine_whose_fastest_was_not_timed_from_python(db):
    with_a_peer = [took("a", "v", 40_000, python=41_000), took("a", "numpy", 60_000, clock="python")]
    with_a_peer.append(took("a", "torch", 70_000, clock="python"))
    capped = [took("b", "v", 130_000), took("b", "reference", 5_000_000)]
    found = ranked(db, night(0, *with_a_peer, *capped), fields=("machine", "variant"))
    assert [variant for name, variant in found if name == "b"] == ["v"]


@pytest.mark.parametrize(("unit", "times"), [("tokens", [100]), (None, [200, 100])])
def test_only_llama_benchs_thread_counts_are_one_case(db, unit, times):
    results = [
        replace(took("a", "v", 200 / n, item_unit=unit), benchmark="llama 7B tg128", params={"n_threads": n})
        for n in (1, 2)
    ]
    assert ranked(db, night(0, *results), fields=("median_ns",)) == [(time,) for time in times]


def test_a_wide_interval_is_not_called_a_tie(db):
    results = [replace(took("a", "v", 100), high_ns=900), took("a", "w", 500), took("b", "v", 700)]
    ranked(db, night(0, *results))
    done = kernelfleet("fastest", "--db", db)
    assert "too noisy to tell from b and w" in " ".join(done.stdout.split())
    assert "but the times are too noisy to tell which machine is the fastest." in done.stdout + done.stderr
    assert "tie" not in done.stdout + done.stderr


def test_importing_old_runs_leaves_the_newest_ceilings_and_policy(location):
    def measured(index, slowness):
        peak = replace(
            took("m", "fma", 100 * slowness, flops=6400, arithmetic="f32", cpu_ghz=2.0),
            benchmark="peak_f32",
            role="ceiling",
        )
        choices = [
            replace(r, median_ns=r.median_ns * slowness, python_samples_ns=[])
            for r in modelled(CPU, "m", ops=[Op.COPY])
        ]
        return night(index, peak, *choices)

    def answers():
        with connect(location) as database:
            return list_ceilings(database), study_of(database, "m").fitted.ops

    load(location, [measured(index, 2) for index in range(10, 15)])
    before = answers()
    load(location, [measured(index, 1) for index in range(5)])
    assert answers() == before


def test_an_old_commit_that_is_measured_late_is_not_the_newest(location):
    commits = [("new", 0, 5), ("old", 1, 2)]
    nights = [
        night(10 + i, took("m", "v", 1 + i), git_commit=name, committed_at=day(made)) for name, i, made in commits
    ]
    load(location, nights)
    assert list(frames.history(location).commit) == ["old", "new"]
    assert list(frames.latest(location).commit) == ["new"]
    assert list(frames.latest(location, until=day(99)).commit) == ["new"]


def test_the_headline_says_when_threads_are_ranked_against_one_thread(tmp_path):
    results = [took("big", "threads", 10, threads=8), took("big", "simd", 60), took("small", "simd", 50)]
    with connect(load(tmp_path / "h.db", [night(0, *results)])) as database:
        assert (
            "threads with 8 threads on big against simd with 1 thread on small" in fastest(database, Scope()).headline
        )
        assert "thread" not in fastest(database, Scope(variants=["simd"])).headline


@pytest.mark.slow
def test_a_users_benchmark_may_have_a_ceilings_name(tmp_path):
    source = "from kernelfleet.kernels import *\ncopy = benchmark(reference=abs, name='copy')(lambda rng: Case(1))\n"
    (tmp_path / "bench.py").write_text(source + "copy.variant('mine')(abs)")
    db = ("--db", tmp_path / "h.db")
    assert "mine" in kernelfleet("run", tmp_path / "bench.py", "--budget", 0.01, *db).stdout
    assert kernelfleet("run", "ceilings", "-k", "copy[level=L1,take=1]/memcpy", *db).returncode == 0
    with connect(str(db[1])) as database:
        assert [row["case"] for row in fastest(database, Scope()).rows] == ["copy"]
        assert "L1 copy" in {row["ceiling"] for row in list_ceilings(database)}


def on_runners(times, cpu="A", days_apart=1, start=0):
    """A run for each time, each on a host of its own. None is a crash."""
    for place, ns in enumerate(times):
        name = f"runner-{cpu}{place}"
        run = night(start + place * days_apart, took(name, "v", ns) if ns else crashed(name, "v"), uid=name)
        yield replace(run, machines={name: machine(name, cpu=cpu, cpu_signature=cpu)})


def test_short_lived_hosts_are_ranked_as_their_class_by_its_newest_result(location):
    nights = [*on_runners([10, None, 30]), *on_runners([40, 40, 20], "B"), *on_runners([5, 5, 5, None], "C")]
    a, b, c = (machine("", cpu=cpu, cpu_signature=cpu).hardware.class_key for cpu in "ABC")
    with connect(load(location, [*nights, night(0, took("desk", "v", 25))])) as database:
        answer = fastest(database, Scope())
        assert [(row.machine, row.host) for row in answer.ranked] == [
            (b, "runner-B2"),
            ("desk", "desk"),
            (a, "runner-A2"),
        ]
        assert [note for note in answer.notes if "left out" in note] == [
            f"left out op[n=0]/v on {c}: its newest result is crashed"
        ]
        assert [row.speed for row in fastest(database, Scope(["desk"]), a).ranked] == [1.2, 1]
        assert [row.machine for row in fastest(database, Scope(["runner-A0"])).ranked] == ["runner-A0"]
        assert len(fastest(database, Scope(), by_class=False).ranked) == 9
        assert {one.name for one in ranked_machines(database)} == {a, b, c, "desk"}


def test_twins_that_were_measured_side_by_side_stay_apart_unless_classes_are_asked_for(location):
    with connect(load(location, on_runners([10, 20, 30], days_apart=0))) as database:
        assert len(fastest(database, Scope()).ranked) == 3
        assert len(fastest(database, Scope(), by_class=True).ranked) == 1
