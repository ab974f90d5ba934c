"""No page contradicts another, or the command that gives the same answer."""

import re
import shlex
from contextlib import closing
from dataclasses import replace

import pytest
from support.browser import chart, choose, grid, serving, settled, visit
from support.cloud import CASE, made_up_cloud
from support.cluster import Cluster
from support.commands import finish, kernelfleet, rows, start
from support.fixtures import PROVENANCE, machine, plan, timed
from support.histories import day, load, nightly
from support.made_up_fleet import MACHINES, ceilings_of, made_up_fleet, result
from support.projects import PYTHON, QUICKLY, program, project

from kernelfleet.orchestrator.model.transfer import Incoming
from kernelfleet.orchestrator.store import open_database, schema
from kernelfleet.orchestrator.store.runs import start_run
from kernelfleet.orchestrator.store.writing import RunWriter
from kernelfleet.workers.model.records import Result
from kernelfleet.workers.system.lock import HostLock

pytestmark = pytest.mark.slow
LONG_REASON = "it needs a library that is not installed on this host, and whose name only comes at the end: libacme"
TUNABLE = """
from kernelfleet.kernels import Case, benchmark, compiled, grid

spin = benchmark(grid(n=1), reference=lambda x: x, name="spin")(lambda rng, n: Case(rng.random(4), out=rng.random(4)))
spin.variant("v", prepare=lambda x, o: (o, x), tune=grid(WORK=[0, 3000, 20]))(
    compiled("spin.c", "void spin(double *o, const double *x)")
)
"""
CRASHING_DEFAULT = """void spin(double *o, const double *x) {
    if (!WORK) __builtin_trap();
    for (volatile int i = 0; i < WORK; i++) {}
    for (int i = 0; i < 4; i++) o[i] = x[i];
}
"""


def run_of(index, results, hosts=None, **head):
    hosts = hosts or {one.machine: machine(one.machine) for one in results}
    stamped = [replace(one, measured_at=day(index)) for one in results]
    return Incoming({"uid": f"run{index}", "started_at": day(index), "git_branch": "main"} | head, hosts, stamped)


def awkward_history():
    """Each benchmark is a case that a page once got wrong."""
    yield from nightly(12, lambda night, name, case: 300 if (night, case) == (11, 1) else 100, ["m"], cases=2)
    skipped = Result("m", "gone", {}, "v", "skipped", LONG_REASON)
    yield run_of(12, [result("gone", {}, "v", "m", 50), result("young", {}, "v", "m", 50)])
    yield run_of(13, [skipped, replace(skipped, benchmark="never")])
    close = [
        timed("ours", [20_000 + n for n in range(8)], "m", python_samples_ns=[25_000.0 + n for n in range(8)]),
        timed("numpy", [27_000 + n for n in range(8)], "m", role="peer", clock="python"),
        timed("scalar", [2e6] * 8, "m", python_samples_ns=[2e6] * 8),
    ]
    yield run_of(14, [replace(one, benchmark="close") for one in close])
    # The ceilings were measured at 3 GHz.
    work = {"flops": 96_000, "bytes": 1000, "arithmetic": "f32"}
    slower_clock = result("gemm", {"n": 1}, "v", "arm-1", 1500, cpu_ghz=2.5, **work)
    too_fast = result("gemm", {"n": 2}, "v", "arm-1", 845, cpu_ghz=2.5, **work)
    yield run_of(15, [*ceilings_of("arm-1"), slower_clock, too_fast], {"arm-1": MACHINES["arm-1"]})
    twins = ["t1", "t2", "t3", "t4"]
    yield run_of(16, [result("side", {}, "v", name, 100) for name in twins])
    on_a_side_branch = [result("side", {}, "v", n, 400 if n == "t4" else 100, code_hash="c2") for n in twins]
    yield run_of(17, on_a_side_branch, git_branch="topic")
    mixed = [
        result("mixed", {"n": n}, variant, name, 9) for n in range(3) for variant, name in (("a", "m"), ("b", "t1"))
    ]
    yield run_of(18, mixed)


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    with serving(load(tmp_path_factory.mktemp("awkward") / "h.db", awkward_history())) as server:
        yield server


@pytest.fixture(scope="module")
def cloud(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cloud")
    rows("import", made_up_cloud(folder / "servers"), "--machine-from", "file", cwd=folder)
    with serving(folder / "kernelfleet.db") as server:
        server.db = folder / "kernelfleet.db"
        yield server


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    db = made_up_fleet(str(tmp_path_factory.mktemp("fleet") / "fleet.db"))
    with serving(db) as server:
        server.db = db
        yield server


def test_a_large_fleet_opens_on_its_leaders_as_the_cli_gives_them(page, cloud):
    text = visit(page, cloud, "machines")
    assert kernelfleet("fastest", "--db", cloud.db).stderr.strip() in text
    assert "The 10 fastest of 32" in text
    assert "zz-l4 is the best value of 32 with a price" in text
    assert grid(page)[0]["runs on"] == "GPU: 1× NVIDIA H100"
    assert chart(page, 1).locator("path[aria-roledescription=point]").count() == 32
    assert "cpu-69.large is the fastest of 30" in visit(page, cloud, "machines", gpu="none")
    visit(page, cloud, "machines", order="value", max_price=2)
    [best] = rows("fastest", "--by-value", "--max-price", 2, "--top", 1, "--db", cloud.db)
    assert grid(page)[0]["machine"] == best["machine"]
    assert "zz-h100 is the fastest of 32" in visit(page, cloud, "machines", benchmark="all benchmarks")


def test_a_gpus_result_is_not_on_the_cpu_and_unknown_servers_are_no_class(page, cloud):
    assert "On the GPU (1× NVIDIA L4), " in visit(page, cloud, "kernels", benchmark=CASE, machine="zz-l4")
    assert "32 machines whose CPU or number of cores is unknown." in visit(page, cloud, "")


@pytest.mark.parametrize("width", [390, 1366])
def test_the_report_has_the_leaders_and_needs_no_sideways_scrolling(page, cloud, tmp_path, width):
    assert kernelfleet("report", "-o", tmp_path / "r.html", "--db", cloud.db).returncode == 0
    page.set_viewport_size({"width": width, "height": 800})
    page.goto((tmp_path / "r.html").as_uri())
    assert "zz-h100 is the fastest of 32" in page.text_content("body")
    assert page.locator("td[data-title=machine]").all_text_contents() == ["zz-h100", "zz-l4", "cpu-69.large", "zz-l4"]
    assert page.locator("svg:visible path[aria-roledescription='rect mark']").count() == 9
    assert page.evaluate("[...document.querySelectorAll('html, .rows')].every(e => e.scrollWidth <= e.clientWidth)")


def test_a_sick_hosts_link_shows_the_times_that_made_it_sick(page, awkward):
    visit(page, awkward, "")
    page.goto(f"{awkward.url}/{page.get_by_role('link', name='t4', exact=True).get_attribute('href')}")
    assert "t4 is 4.00× slower than its" in settled(page)
    [kernel] = grid(page, 1)
    assert kernel["branch"] == "topic"
    assert kernel["compared with"] == "t1, t2, t3"
    assert float(kernel["here"]) / float(kernel["twins"]) == pytest.approx(4)


def test_a_rooflines_figures_divide_as_shown_and_an_impossible_share_has_its_warning(page, awkward):
    text = visit(page, awkward, "machines", machine="arm-1")
    assert "f32 peak 80 GFLOP/s at 2.50 GHz" in text
    assert "gemm[n=2]/v reads 142% of f32 peak" in text
    row = grid(page, -1)[0]
    assert [float(row[name]) for name in ("GFLOP/s", "ceiling, GFLOP/s", "share")] == pytest.approx([64, 80, 0.8])
    boxes = [label.bounding_box() for label in chart(page, -1).locator(".role-legend-label text").all()]
    assert len(boxes) == 4
    assert not any(overlap(one, other) for one in boxes for other in boxes if one is not other)


def overlap(one, other):
    sides = (("x", "width"), ("y", "height"))
    shared = (min(one[at] + one[size], other[at] + other[size]) - max(one[at], other[at]) for at, size in sides)
    return all(pixels > 2 for pixels in shared)  # A text's box is a little taller than its letters.


@pytest.mark.parametrize("benchmark_name", ["gone", "never"])
def test_kernels_gives_the_reasons_if_every_variant_was_skipped(page, awkward, benchmark_name):
    text = visit(page, awkward, "kernels", benchmark=benchmark_name)
    assert "Every variant was skipped." in text
    assert LONG_REASON in text
    assert "is not there" not in text


def test_the_samples_are_those_of_the_close_rivals_on_the_path_that_ranked_them(page, awkward):
    text = visit(page, awkward, "kernels", benchmark="close")
    samples = chart(page, -1)
    assert "These are the times that were ranked: from Python. Left out, as slower: scalar." in text
    assert "ours: 25.0 µs" in samples.text_content()
    assert re.search(r"26(\.\d)? µs", samples.text_content()), "the axis has units"
    points = [
        samples.locator(f"path[aria-roledescription=point][aria-label*='{name}']").first for name in ("ours", "numpy")
    ]
    assert points[0].bounding_box()["y"] - points[1].bounding_box()["y"] > 100


def test_history_gives_the_gates_caveats(page, awkward):
    steady, tripled = (visit(page, awkward, "history", benchmark="op", series=f"op[n={n}]/v") for n in (0, 1))
    young = visit(page, awkward, "history", benchmark="young")
    assert "No change was found in 12 results" in steady
    assert "No change was found" not in tripled + young
    assert "It may have got worse.the newest result alone is far slower" in tripled
    assert "It is not judged: too short." in young


def test_dispatch_offers_no_benchmark_that_can_have_no_table(page, awkward):
    assert "The link asks for mixed" in visit(page, awkward, "dispatch", benchmark="mixed")


def test_what_if_answers_for_the_chosen_machines_as_the_cli_does(page, fleet):
    text = visit(page, fleet, "dispatch", machine=["epyc-1", "arm-1"], op="matmul", matmul_shape="512,4096,4096")
    measured, unmeasured = grid(page, -1)
    asked = ("dispatch", "choose", "matmul", "--shape", "512,4096,4096", "--db", fleet.db)
    [pick] = [row for row in rows(*asked, "--machine", "epyc-1") if row["chosen"]]
    assert (measured["machine"], measured["variant"]) == ("epyc-1", pick["variant"])
    assert measured["the static policy picks"] == unmeasured["the static policy picks"] == "CPU_SIMD"
    assert unmeasured["note"] in kernelfleet(*asked, "--machine", "arm-1").stderr
    assert re.search(r"the fitted table gets [\d.]+% of the best speed, and at worst takes \d+% longer", text)


@pytest.mark.parametrize("path", ["machines", "dispatch", "kernels", ""])
def test_a_phone_has_room_for_every_chart_and_its_legend(page, fleet, path):
    page.set_viewport_size({"width": 390, "height": 8000})
    visit(page, fleet, path)
    charts = page.locator("[data-testid=stVegaLiteChart]").all()
    assert charts
    for drawn in charts:
        assert drawn.locator(".role-frame > g > path.background").first.bounding_box()["width"] > 150
        for label in drawn.locator(".role-legend-label text").all():
            assert label.bounding_box()["x"] + label.bounding_box()["width"] <= 390


@pytest.mark.parametrize("width", [390, 1366])
def test_a_reason_is_on_the_screen(page, awkward, width):
    page.set_viewport_size({"width": width, "height": 3000})
    visit(page, awkward, "history", benchmark="gone")
    box = page.locator("p.note", has_text=LONG_REASON).bounding_box()
    assert box["x"] + box["width"] <= width


def test_tuned_winners_count_everywhere_even_if_the_default_crashes(page, tmp_path):
    (tmp_path / "bench.py").write_text(TUNABLE)
    (tmp_path / "spin.c").write_text(CRASHING_DEFAULT)
    rows("tune", "bench.py", "--time", 2, *QUICKLY, cwd=tmp_path, code=1)
    assert [row["variant"] for row in rows("fastest", "-k", "spin", cwd=tmp_path)] == ["v[WORK=20]"]
    with serving(tmp_path / "kernelfleet.db") as server:
        text = visit(page, server, "tuning")
        assert "In 1 case the default does not work, and tuning found a configuration that does." in text
        assert "beat the default in" not in text
        assert grid(page)[0]["timed from"] == "compiled code"
        visit(page, server, "kernels")
        assert "v[WORK=20]" in {row["variant"] for row in grid(page, -1)}


def test_a_killed_run_has_lost_its_results_and_an_excluded_one_is_marked(page, tmp_path):
    db = load(tmp_path / "h.db", nightly(1, lambda *_: 100))
    rows("runs", "exclude", 1, "--reason", "a backup ran", "--db", db)
    with open_database(db, write=True) as database:
        run = start_run(database, plan(cases=5), PROVENANCE, {}, {})
        RunWriter(database, run).enrol([machine("m")])
        with database.writing() as connection:
            connection.execute(schema.runs.update().values(heartbeat_at=day(1), driver=None))
    with serving(db) as server:
        assert "Run 2 is abandoned on 1 machine: 10 lost." in visit(page, server, "runs", run=2)
        assert "It is excluded from every analysis: a backup ran." in visit(page, server, "runs", run=1)


def test_a_projects_run_on_two_nodes_has_the_counts_of_the_cli_and_a_command_that_works_anywhere(
    page, postgres, tmp_path
):
    crash = f"{PYTHON} -S -c \"print('first line'); print('second line'); raise SystemExit(3)\""
    toml = program("crash", crash) + program("quick", "true") + program("other", "true") + program("unchosen", "true")
    folder, db = project(tmp_path / "project", toml), load(postgres.new_database(), [])

    def counts_of(run):
        [row] = [row for row in rows("runs", "--db", db, cwd=tmp_path) if row["run"] == run]
        return ", ".join(f"{row[name]} {name}" for name in ("ok", "skipped", "crashed") if row[name])

    with Cluster() as cluster, serving(db) as server:
        for name in ("one", "two"):
            cluster.add(name)
        visit(page, server, "runs")
        with closing(HostLock()) as lock:  # While this is held, the run can start and cannot measure.
            assert lock.try_acquire()
            chosen = ("-k", "crash", "-k", "quick", "-k", "other")
            running = start(
                "run", *chosen, *QUICKLY, "--address", cluster.address, "--db", db, cwd=folder, **cluster.variables
            )
            page.get_by_text("Run 1 is running on 2 machines: 8 to come.").wait_for(timeout=120_000)
        assert finish(running).returncode == 1
        assert counts_of(1) == "4 ok, 2 crashed"
        page.get_by_text(f"Run 1 is complete on 2 machines: {counts_of(1)}.").wait_for()
        settled(page)
        assert "first line\nsecond line" in page.locator("details.log pre").first.text_content()
        choose(page, "Result", "quick")
        words = shlex.split(page.locator("[data-testid=stCode]").last.text_content())
        # The page shows no password, and the variable supplies it.
        assert kernelfleet(*words[1:], cwd=tmp_path, KERNELFLEET_MACHINE="one", KERNELFLEET_DB=db).returncode == 0
        assert counts_of(2) == "1 ok"


def test_the_commands_name_a_database_by_its_whole_path(page, tmp_path):
    folder = project(tmp_path / "project", program("a", "true") + program("b", "true"))
    rows("run", *QUICKLY, cwd=folder)
    with serving("kernelfleet.db", cwd=folder) as server:
        visit(page, server, "runs")
        words = shlex.split(page.locator("[data-testid=stCode]").text_content())
    assert kernelfleet(*words[1:], cwd=tmp_path).returncode == 0
    assert [row["ok"] for row in rows("runs", cwd=folder)] == [1, 2]


def test_a_project_and_a_measure_are_offered_only_if_there_are_several(page, awkward, tmp_path):
    visit(page, awkward, "history")
    assert not page.get_by_role("combobox", name=re.compile("^(Project|Measure)$")).count()
    memory = {"measures": {"peak_memory": {"value": 3 << 20, "unit": "bytes", "better": "lower"}}}
    first, second = [result("op", {}, "v", "m", 50, **memory)], [result("op", {}, "v", "m", 70)]
    with serving(
        load(tmp_path / "h.db", [run_of(0, first, project="alpha"), run_of(1, second, project="beta")])
    ) as server:
        assert "The latest time is 70.0 ns" in visit(page, server, "history")
        assert "The latest time is 50.0 ns" in choose(page, "Project", "alpha")
        assert "The latest peak_memory is 3.00 MiB" in choose(page, "Measure", "peak_memory")
