"""Fitting and scoring, on made-up results whose right answers are known; then the commands, on a real run too."""

import os
from dataclasses import replace

import pytest
from support.commands import kernelfleet, rows
from support.dispatch_results import CPU, GPU, modelled
from support.fixtures import machine, measure_all, store

from kernelfleet.kernels.dispatch import Backend, Op, Request, Verdict, dispatch, load_policy
from kernelfleet.kernels.dispatch.header import to_header
from kernelfleet.orchestrator.analysis.dispatch.fitting import fit
from kernelfleet.orchestrator.analysis.dispatch.scoring import Study
from kernelfleet.orchestrator.analysis.dispatch.timings import timings_of
from kernelfleet.orchestrator.analysis.gpu_ceilings import gpu_ceilings_of
from kernelfleet.orchestrator.services.policies import export_policy, study_of
from kernelfleet.orchestrator.store import open_database

MIB = 1 << 20
PRODUCT = Request(Op.MATMUL, 4 * 512 * (64 + 512), shape=(64, 512, 512))


def study(results):
    timings = timings_of(results, "cuda:0")
    return Study(timings, fit(timings, {}))


def scores(results):
    return {row["policy"]: row for row in study(results).scores()}


def pick(results, request, backends=Backend):
    return dispatch(request, backends, study(results).fitted)


def test_the_fit_finds_the_crossover_and_beats_the_fixed_policies():
    found = scores(modelled(CPU))
    assert list(found) == ["static", "best_single", "fitted"]
    assert (
        found["fitted"]["efficiency"] > 0.999 > 0.9 > found["best_single"]["efficiency"] > found["static"]["efficiency"]
    )
    [step] = [step for step in found["fitted"]["crossovers"] if step["op"] == "softmax"]
    assert step["from"] == "simd"
    assert step["to"] == "threads"
    assert step["bytes"] == pytest.approx(2_700 / 0.023, rel=0.1)
    assert (found["static"]["worst_pick"], found["static"]["worst_best"]) == ("scalar", "threads")


def test_one_disturbed_case_does_not_flip_a_pick():
    def disturbed(r):
        is_hit = r.variant == "threads" and r.params in ({"m": 64, "n": 512, "k": 512, "set": "fit"},)
        return replace(r, median_ns=3 * r.median_ns) if is_hit else r

    clean = modelled(CPU, ops=[Op.MATMUL])
    noisy = list(map(disturbed, clean))
    assert noisy != clean
    assert pick(noisy, PRODUCT).variant == pick(clean, PRODUCT).variant == "threads"


def test_an_independent_score_fits_the_earlier_run_and_judges_by_the_newest(tmp_path):
    db = str(tmp_path / "x.db")
    report = ("dispatch", "report", "--independent", "--db", db)
    store(db, modelled(CPU, ops=[Op.COPY]))
    assert "needs two runs" in kernelfleet(*report).stderr
    store(db, modelled(CPU | {"threads": ("CPU_SIMD", 3_000, 0.08, 0.012)}, ops=[Op.COPY]))
    [fitted] = [row for row in rows(*report) if row["policy"] == "fitted"]
    assert (fitted["worst_pick"], fitted["worst_best"]) == ("threads", "simd")
    assert fitted["worst_regret"] > 1


def test_a_c_header_is_not_charged_for_launches_from_python():
    """The GPU takes 2 µs, a launch through its driver 5 µs, and one through Python 80 µs."""

    def launched(result, ns):
        return replace(result, clock="device", python_samples_ns=[result.median_ns + ns])

    variants = {"simd": CPU["simd"], "cuda": ("GPU_COMPUTE", 2_000, 0, 0)}
    results = modelled(variants, link=20, ops=[Op.COPY])
    results = [launched(r, 80_000) if r.variant in ("cuda", "empty") else r for r in results]
    results.append(launched(replace(results[-1], variant="driver", role="peer", median_ns=2_000), 3_000))
    found, request = study(results), Request(Op.COPY, 16 << 10, gpu_bytes=16 << 10)
    picks = [dispatch(request, policy=policy) for policy in (found.fitted, found.fitted_for_c)]
    assert [pick.variant for pick in picks] == ["simd", "cuda"]
    assert picks[1].costs[Backend.GPU_COMPUTE] == pytest.approx(7_000)
    assert export_policy(found, as_header=True).text == to_header(found.fitted_for_c) != to_header(found.fitted)


def test_test_shapes_never_reach_the_fit():
    def rigged(r):
        return replace(r, median_ns=1.0) if r.params["set"] == "test" and r.variant == "scalar" else r

    assert study(list(map(rigged, modelled(CPU)))).fitted == study(modelled(CPU)).fitted
    assert scores(list(map(rigged, modelled(CPU))))["fitted"]["efficiency"] < 0.01


@pytest.mark.slow
def test_two_machines_with_the_same_flags_get_different_picks(location):
    """AMX wins on one and loses on the other."""
    both = [
        modelled(CPU | {"amx": ("CPU_SIMD", 500, 0.02, rate)}, name, ops=[Op.MATMUL])
        for name, rate in (("a", 0.0005), ("b", 0.02))
    ]
    store(location, both[0] + both[1], [machine(name, features=["amx_bf16"]) for name in "ab"])
    answers = [
        rows("dispatch", "choose", "matmul", "--shape", "64,512,512", "--machine", m, "--db", location) for m in "ab"
    ]
    assert [[row["variant"] for row in answer if row["chosen"]] for answer in answers] == [["amx"], ["threads"]]
    with_device = kernelfleet("dispatch", "report", "--device", "cuda:1", "--db", location)
    assert "--device is used only with --benchmark" in with_device.stderr


def test_a_slower_link_needs_a_larger_batch():
    """Offloading pays once the CPU's time for the rows passes the time to send the weights."""
    slow, fast = (scores(modelled(CPU | GPU, link=link)) for link in (2, 25))
    assert fast["fitted"]["offload_batch"] == pytest.approx((1 / 25 + 0.001 - 0.02) / 0.003, abs=1.5)
    assert slow["fitted"]["offload_batch"] == pytest.approx((1 / 2 + 0.001 - 0.02) / 0.003, rel=0.15)
    assert slow["batch_32"]["offload_batch"] == fast["batch_32"]["offload_batch"] == 32
    assert slow["fitted"]["efficiency"] > max(0.99, slow["batch_32"]["efficiency"], slow["static"]["efficiency"])


def test_the_parts_of_a_cost_add_up():
    fitted = study(modelled(CPU | GPU, link=10)).fitted
    line = fitted.explain(Request(Op.COPY, MIB))[-1]
    assert (line.variant, line.launch) == ("cuda", 7_000)
    assert line.transfer == pytest.approx(2 * (8_000 + MIB / 10), rel=1e-3)
    assert line.total == pytest.approx(line.compute + line.launch + line.transfer)
    assert fitted.explain(Request(Op.COPY, MIB, gpu_bytes=MIB))[-1].transfer == 0


def test_a_backend_with_no_measurement_is_never_picked():
    assert pick(modelled(CPU), PRODUCT).costs[Backend.NPU] is None
    assert pick(modelled(CPU), PRODUCT, [Backend.NPU, Backend.GPU_COMPUTE]).verdict is Verdict.NO_VIABLE_BACKEND
    assert pick(modelled(CPU), Request(Op.COPY, MIB, gpu_bytes=MIB)).verdict is Verdict.NO_VIABLE_BACKEND
    assert pick(modelled(CPU | GPU), PRODUCT).backend.is_cpu  # Its link was not measured.


def test_a_variant_is_not_picked_where_it_did_not_run_nor_anywhere_if_it_was_wrong():
    results = modelled(CPU | {"npu": ("NPU", 1, 1e-6, 0)}, ops=[Op.COPY])
    partial = [r for r in results if r.variant != "npu" or r.params["n"] <= 1 << 16]
    assert [pick(partial, Request(Op.COPY, size)).variant for size in (1 << 18, MIB)] == ["npu", "threads"]
    wrong = replace(results[-1], status="wrong", median_ns=None)
    assert pick([*results[:-1], wrong], Request(Op.COPY, 4096)).variant == "simd"


def test_it_says_when_it_extrapolates_and_calls_ties_ties():
    results = modelled(CPU | {"twin": ("CPU_SIMD", 303, 0.04, 0.006)})
    inside = pick(results, Request(Op.COPY, 4096))
    assert (inside.variant, inside.tied_with, inside.extrapolated) == ("simd", "twin", False)
    assert pick(results, PRODUCT)[-2:] == (None, False)
    outside = [Request(Op.COPY, 10), Request(Op.COPY, 1 << 30), Request(Op.MATMUL, MIB), replace(PRODUCT, dtype="int8")]
    outside += [replace(PRODUCT, shape=shape) for shape in ((5000, 64, 64), (1024, 4096, 4096))]
    fitted = study(results).fitted
    assert all(dispatch(request, policy=fitted).extrapolated for request in outside)


def test_call_paths_are_not_mixed():
    def timed_twice(r):
        return replace(r, median_ns=1.0, python_samples_ns=[1e9]) if r.variant == "scalar" else r

    assert pick(list(map(timed_twice, modelled(CPU))), Request(Op.COPY, 1024)).variant == "simd"


def test_a_gpu_that_shares_the_hosts_memory_is_charged_for_no_copies():
    results = modelled(CPU | GPU, link=0.5, ops=[Op.COPY])
    shared = replace(results[-1], benchmark="dispatch_unified_memory", variant="mapped")
    request = Request(Op.COPY, 16 * MIB)
    assert pick(results, request).variant == "threads"
    assert pick([*results, shared], request).variant == "cuda"


def test_a_requests_transfers_are_not_priced_as_pinned():
    results = modelled(CPU | GPU, link=0.5, ops=[Op.COPY])
    uploads = [r for r in results if r.benchmark == "dispatch_upload"]
    pinned = [replace(r, variant="pinned", role="peer", median_ns=r.median_ns / 2) for r in uploads]
    assert timings_of(results + pinned, "cuda:0").links == timings_of(results, "cuda:0").links


@pytest.mark.parametrize(("arithmetic", "ceiling"), [("f32", "tf32"), ("fp16",) * 2, ("bf16",) * 2, ("int8",) * 2])
def test_tensor_cores_are_set_against_the_peak_of_their_type(arithmetic, ceiling):
    base = replace(modelled(GPU, ops=[Op.COPY])[0], backend="GPU_TENSOR_CORE")
    rates = {"f32": 50, "tf32": 400, "fp16": 800, "bf16": 790, "int8": 1_600}
    peaks = [replace(base, benchmark=f"gpu_peak_{kind}", flops=rate, best_ns=1) for kind, rate in rates.items()]
    share = gpu_ceilings_of(peaks)["m", "cuda:0"].share_of(replace(base, arithmetic=arithmetic, flops=100, median_ns=1))
    assert share.ceiling == f"GPU {ceiling} peak"
    assert share.share == pytest.approx(100 / rates[ceiling])


def test_a_gpu_result_is_set_against_its_own_gpu():
    base = modelled(GPU, ops=[Op.COPY])[0]
    takes = [(2, 3_000), (8, 5_000), (128, 2_000), (512, 2_500)]
    measured = [replace(base, benchmark="gpu_bandwidth", params={"mib": m}, bytes=r, best_ns=1) for m, r in takes]
    limits = gpu_ceilings_of(measured)["m", "cuda:0"]
    shares = [limits.share_of(replace(base, bytes=mib << 20, median_ns=(mib << 20) / 2_000)).share for mib in (4, 200)]
    assert shares == pytest.approx([0.4, 0.8])
    assert limits.share_of(replace(base, flops=1, arithmetic="f32")) is None


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    path = str(tmp_path_factory.mktemp("dispatch") / "fleet.db")
    second = modelled(GPU, "gpu", link=2, gpu="cuda:1")
    store(path, modelled(CPU, "cpu") + modelled(CPU | GPU, "gpu", link=25) + second + modelled(CPU, "few")[:6])
    return path


@pytest.mark.slow
def test_the_report_has_each_gpu_and_names_a_machine_with_too_few_results(fleet):
    done = kernelfleet("dispatch", "report", "--db", fleet)
    assert done.returncode == 0
    assert "too few results to fit a policy for few" in done.stderr
    fitted = {
        (r["machine"], r["device"]): r for r in rows("dispatch", "report", "--db", fleet) if r["policy"] == "fitted"
    }
    assert list(fitted) == [("cpu", "cpu"), ("gpu", "cuda:0"), ("gpu", "cuda:1")]
    assert fitted["gpu", "cuda:1"]["offload_batch"] > 10 * fitted["gpu", "cuda:0"]["offload_batch"]


@pytest.mark.slow
def test_an_exported_table_decides_with_no_database(fleet, tmp_path):
    for name in ("table.json", "table.h"):
        assert (
            kernelfleet("dispatch", "export", "--machine", "gpu", "-o", tmp_path / name, "--db", fleet).returncode == 0
        )
    assert "kf_dispatch(" in (tmp_path / "table.h").read_text()
    assert load_policy(tmp_path / "table.json").source["device"] == "cuda:0"
    asked = ("dispatch", "choose", "softmax", "4 MiB", "--where", "gpu")
    assert rows(*asked, "--table", "table.json", cwd=tmp_path) == rows(*asked, "--machine", "gpu", "--db", fleet)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("choose matmull 4MiB", "unknown op 'matmull': did you mean 'matmul'"),
        ("choose copy -4", "must not be negative"),
        ("choose copy 10 --gpu 4 --cpu 4", "add up to 8, not to the total 10"),
        ("choose copy 4XB", "must be a size"),
        ("choose copy 4 --backends tpu", "unknown backend"),
        ("choose copy 4 --machine nobody", "unknown machine"),
        ("export", "choose with --machine"),
        ("export --machine few", "too few results"),
        ("export --machine cpu --device cuda:3", "unknown device"),
        ("report --machine few", "too few results"),
    ],
)
@pytest.mark.slow
def test_bad_input_names_its_cause(fleet, arguments, cause):
    done = kernelfleet("dispatch", *arguments.split(), "--db", fleet)
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr


@pytest.mark.slow
def test_every_cpu_variant_verifies_on_ragged_shapes():
    results = measure_all("dispatch", k=["set=check", "dispatch_decision"], check=True)
    assert {r.status for r in results if r.device == "cpu" and r.variant not in ("threads", "torch")} == {"ok"}
    assert {r.status for r in results} <= {"ok", "skipped"}
    assert len({r.benchmark for r in results}) == 12


def test_an_installed_plug_in_adds_an_npu_variant_that_the_fit_picks_up(tmp_path, monkeypatch):
    (tmp_path / "my_npu.py").write_text(
        "from kernelfleet.kernels.dispatch import Backend, Op\n"
        "from kernelfleet.kernels.suite.transformer import formulas\n"
        "from kernelfleet.kernels.dispatch.workloads import OPS\n"
        "OPS[Op.COPY].variant('mine', backend=Backend.NPU)(formulas.copy)\n"
    )
    (tmp_path / "my_npu-1.dist-info").mkdir()
    (tmp_path / "my_npu-1.dist-info/METADATA").write_text("Name: my_npu\nVersion: 1\n")
    (tmp_path / "my_npu-1.dist-info/entry_points.txt").write_text("[kernelfleet.variants]\nmine = my_npu\n")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")]))
    sizes = [word for n in (256, 1024, 4096) for word in ("-k", f"dispatch_copy[n={n},set=fit]/mine")]
    assert len(rows("run", "dispatch", *sizes, cwd=tmp_path)) == 3
    [line] = rows("dispatch", "choose", "copy", "4K", "--machine", "here", cwd=tmp_path)
    assert (line["backend"], line["chosen"], line["extrapolated"]) == ("NPU", True, False)


def test_runs_of_one_variant_leave_the_others_in_the_policy(location):
    store(location, modelled(CPU, ops=[Op.COPY]))
    for _ in range(3):
        store(location, modelled({"scalar": CPU["scalar"]}, ops=[Op.COPY]))
    with open_database(location) as database:
        assert study_of(database, "m").fitted.ops[Op.COPY].variants == ("scalar", "simd", "threads")
