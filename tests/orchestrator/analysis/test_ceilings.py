"""Ceilings, break-even and the export layouts, on made-up results."""

from dataclasses import replace

import pytest
from support.commands import kernelfleet, rows
from support.fixtures import HARDWARE, PROVENANCE, machine, timed

from kernelfleet.orchestrator.analysis.break_even import BlockCosts
from kernelfleet.orchestrator.analysis.ceilings import ceilings_of, share_of
from kernelfleet.orchestrator.formats.writers.layouts import amx_csv
from kernelfleet.orchestrator.services.ceilings import load_ceilings
from kernelfleet.orchestrator.store import open_database, runs
from kernelfleet.orchestrator.store.writing import RunWriter
from kernelfleet.workers.model.plan import Plan, Task
from kernelfleet.workers.stats.standings import standings

CACHED = replace(HARDWARE, caches={"L1": 1000, "L2": 10_000})


def result(benchmark, params, variant, ns, **facts):
    return replace(timed(variant, [ns] * 6, **{"cpu_ghz": 2.0} | facts), benchmark=benchmark, params=params)


def peak(ns, **facts):
    return result("peak_f32", {}, "fma", ns, flops=6400, arithmetic="f32", role="ceiling", **facts)


LIMITS = [peak(100)] + [
    result(kind, {"level": level}, "v", 100, bytes=100 * rate * factor, role="ceiling")
    for level, rate in (("L1", 200), ("L2", 100), ("memory", 10))
    for kind, factor in (("read", 1), ("write", 0.5), ("copy", 0.5))
]


@pytest.mark.parametrize(
    ("facts", "ceiling", "share"),
    [
        ({"flops": 3200, "bytes": 500}, "f32 peak", 0.5),
        ({"flops": 3200, "cpu_ghz": 1.25}, "f32 peak", 0.8),
        ({"flops": 10, "bytes": 1000}, "L1 read", 0.05),
        ({"bytes": 5000}, "L2 read", 0.45),
        ({"bytes": 11_500}, "L2 read", 1.55),
        ({"bytes": 900, "cold": True}, "memory read", 0.9),
        ({"bytes": 400, "written_bytes": 400, "cold": True}, "memory write", 0.8),
        ({"bytes": 400, "written_bytes": 150, "cold": True}, "memory copy", 0.6),
    ],
)
def test_the_ceiling_that_binds_is_named(facts, ceiling, share):
    found = share_of(result("op", {}, "v", 100, arithmetic="f32", **facts), ceilings_of(LIMITS), CACHED)
    assert (found.ceiling, found.share) == (ceiling, pytest.approx(share))


@pytest.mark.parametrize("facts", [{}, {"flops": 1, "threads": 2}, {"flops": 1, "bytes": 9, "arithmetic": "int8"}])
def test_there_is_no_share_without_work_or_the_right_ceiling(facts):
    assert share_of(result("op", {}, "v", 100, **{"arithmetic": "f32"} | facts), ceilings_of(LIMITS), CACHED) is None


@pytest.mark.parametrize(("ns", "peaks"), [(50, {"f32": 64}), (98, {})])
def test_an_all_core_peak_no_higher_than_one_cores_is_no_ceiling(ns, peaks):
    on_all = replace(peak(ns, threads=2), benchmark="peak_f32_all")
    assert ceilings_of([peak(100), on_all])[True].ops_per_cycle == peaks


def test_a_quantised_product_may_reach_the_int8_peak_of_amx():
    kinds = (("quantized", 100), ("int8", 25))
    peaks = [result(f"peak_{kind}", {}, "v", ns, flops=6400, arithmetic=kind) for kind, ns in kinds]
    assert ceilings_of(peaks)[False].ops_per_cycle == {"quantized": 128, "int8": 128}


def test_amx_is_set_against_the_faster_form_of_vector_code():
    times = {"no_amx": 200, "no_amx_fma": 100, "amx_2x2": 10}
    roles = {"no_amx": "baseline", "no_amx_fma": "baseline", "amx_2x2": "kernel"}
    case = [result("matmul_bf16", dict.fromkeys("mnk", 10), name, ns, role=roles[name]) for name, ns in times.items()]
    assert standings(case)["amx_2x2"].over_baseline == pytest.approx(10)
    assert amx_csv(case)[1] == "10; 0.2000000000; ; ; 0.0200000000"


@pytest.mark.parametrize(("whole", "k"), [(5, 0), (17, 4.5), (48, 20), (9999, 256)])
def test_break_even_is_interpolated(whole, k):
    assert BlockCosts({"simd": whole}, {1: 10, 8: 24, 32: 72, 256: 520}).break_even("simd") == k


def test_break_even_holds_when_the_host_slows_between_the_cases():
    slowed = BlockCosts({"simd": 17}, {1: 20, 8: 48}, beside={1: 34, 8: 34})
    assert slowed.break_even("simd") == BlockCosts({"simd": 17}, {1: 10, 8: 24}).break_even("simd") == 4.5


def store(database, results, **hardware):
    tasks = {
        r.key[1]: Task("test", r.benchmark, r.params, [o.variant for o in results if o.key[1] == r.key[1]])
        for r in results
    }
    writer = RunWriter(database, runs.start_run(database, Plan(list(tasks.values())), PROVENANCE, {}, {}))
    writer.enrol([machine(name, **hardware) for name in {r.machine for r in results}])
    writer.add(results, "complete")


def test_a_runs_ceilings_are_the_best_recent_ones_of_the_same_hardware(location):
    with open_database(location, write=True) as database:
        for ns in (None, 50, 200, 100, 200, 200, 200):
            store(database, [peak(ns) if ns else timed()])
        store(database, [timed()], cpu="Another CPU")
        rates = [load_ceilings(database, run).cpus.get("m") for run in (1, 3, 7, 8)]
    assert [rate and rate[False].ops_per_cycle["f32"] for rate in rates] == [64, 64, 32, None]


@pytest.fixture(scope="module")
def db(tmp_path_factory):
    classic, cube = {"t": 8, "k": 512, "n": 64}, {"m": 10, "n": 10, "k": 10}
    results = [
        result("linear", classic, name, ns, flops=3200, arithmetic="f32")
        for name, ns in (("scalar", 1234), ("simd", 100))
    ]
    results += [result("q4k_whole", {"blocks": 2, "data": "classic"}, "simd", 34, items=2)]
    results += [result("q4k_iter", {"blocks": 2, "k": k}, "iter", ns, items=2) for k, ns in ((1, 20), (8, 48))]
    results += [result("matmul_bf16", cube, name, ns) for name, ns in (("no_amx", 125), ("amx_2x2", 5))]
    path = tmp_path_factory.mktemp("analysis") / "x.db"
    with open_database(str(path), write=True) as database:
        store(database, results + LIMITS)
        store(database, [timed()])
    return path


@pytest.mark.parametrize(
    ("layout", "text"),
    [
        ("linear-kv", "n_out=512\nin_dim=512\nscalar_ns=246800\nsimd_ns=20000\nspeedup_x100=1234\n"),
        ("q4k-tsv", "path\tk_per_block\tns_per_block\nwhole\t256\t17.00\niter\t1\t10.00\niter\t8\t24.00\n"),
        ("amx-csv", "dims; no_amx; amx0; amx1; amx2\n10; 0.2500000000; ; ; 0.0100000000\n"),
    ],
)
@pytest.mark.slow
def test_a_layout_comes_from_the_newest_run_that_has_it(db, layout, text):
    assert kernelfleet("export", "--format", layout, "--db", db).stdout == text
    missing = kernelfleet("export", "--format", layout, "--run", 2, "--db", db)
    assert (missing.returncode, missing.stdout) == (3, "")


def test_the_report_shows_shares_ceilings_and_break_even(db):
    shown = kernelfleet("results", "--run", 1, "--db", db).stdout
    assert "50% f32 peak" in shown
    assert (
        "up to 4.5 values of a Q4_K block with the iterator is faster than dequantising the whole block with simd"
        in shown
    )
    assert {
        "machine": "m",
        "threads": 1,
        "ceiling": "f32 peak",
        "value": 64.0,
        "unit": "GOP/s",
        "device": "cpu",
    } in rows("ceilings", "--db", db)


@pytest.mark.parametrize(("level", "expected"), [("memory", 11), ("L2", 20)])
def test_a_lucky_sample_does_not_set_the_ceiling_for_memory(level, expected):
    read = result("read", {"level": level}, "v", 100, bytes=1000, cpu_ghz=2.0, cold=level == "memory")
    limits = ceilings_of([replace(read, best_ns=50)])[False]
    assert limits.bytes_per_ns["read", level] == pytest.approx(expected)
