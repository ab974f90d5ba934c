"""The worker's CUDA code, on numba-cuda's simulator with a model of a GPU's clock. No time here is a measurement."""

import importlib.util
import json
import os
import sys
from dataclasses import replace

import pytest
from support.commands import ROOT, SAMPLES

from kernelfleet.workers.devices.queued_work import UNSEEN_WORK
from kernelfleet.workers.host.worker import Worker
from kernelfleet.workers.model.plan import Settings
from kernelfleet.workers.model.records import Result
from kernelfleet.workers.planning.ab_plan import ab_plan
from kernelfleet.workers.planning.ab_sides import Side
from kernelfleet.workers.planning.selection import select
from kernelfleet.workers.stats.paired import PairedTest

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not importlib.util.find_spec("numba_cuda") or sys.platform != "linux", reason="needs numba-cuda, on Linux"
    ),
]
GPU = {"name": "Simulated", "problem": None, "tensor_cores": True}


def simulate(plan, gpus, **variables):
    """Run the real worker on a machine that claims to have these GPUs."""
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        for name, value in ({"NUMBA_ENABLE_CUDASIM": 1, "PYTHONPATH": ROOT / "tests"} | variables).items():
            patch.setenv(name, str(value))
        worker = Worker(plan)
        worker.machines = [replace(m, hardware=replace(m.hardware, gpus=gpus)) for m in worker.machines]
        return [event for event in worker.run() if isinstance(event, Result)]


def by_name(results):
    return {(r.benchmark, *r.params.values(), r.variant, r.device): r for r in results}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The first card is near the CPU that measuring likes least, and the second near none that can be used."""
    root = tmp_path_factory.mktemp("gpu")
    for bus, cpus in (("3b", min(os.sched_getaffinity(0))), ("3c", "4000-4003")):
        (root / f"sys/bus/pci/devices/0000:{bus}:00.0").mkdir(parents=True)
        (root / f"sys/bus/pci/devices/0000:{bus}:00.0/local_cpulist").write_text(str(cpus))
    return root


@pytest.fixture(scope="module")
def timed(folder):
    plan, _ = select([str(SAMPLES / "on_gpu.py")], [], Settings(budget=0.01, cpus=sorted(os.sched_getaffinity(0))[:2]))
    return by_name(simulate(plan, [GPU] * 2, FAKE_GPU_LOG=folder / "log", FAKE_GPU_ROOT=folder))


@pytest.fixture(scope="module")
def notes(timed, folder):
    return [json.loads(line) for line in (folder / "log").read_text().splitlines()]


def gpu_flags(result):
    return [flag for flag in result.noise if "GPU" in flag]


@pytest.mark.parametrize("device", ["cuda:0", "cuda:1"])
def test_each_gpu_is_measured_on_its_own_and_a_bad_kernel_costs_only_its_result(timed, device):
    good = timed["move", "good", device]
    assert good.clock == "device"
    assert good.cpu_ghz is None
    assert good.backend == "GPU_COMPUTE"
    assert len(good.samples_ns) == len(good.python_samples_ns) >= 6
    assert "was not written" in timed["move", "lazy", device].reason
    assert "past the end" in timed["move", "overrun", "cuda:0"].reason
    assert timed["move", "raises", "cuda:1"].reason.endswith("only GPU 1 is visible")
    assert [key for key in timed if key[-1] == "cpu"] == [("move", "host", "cpu")]


def test_the_device_clock_leaves_out_the_launch_and_the_wall_clock_includes_it(timed):
    good = timed["move", "good", "cuda:0"]
    assert set(good.samples_ns) == {2_000}
    assert set(good.python_samples_ns) == {33_000}
    assert good.floor_ns == 1_500
    assert set(timed["streams", "long", "cuda:0"].samples_ns) == {3_000_000}


def test_the_gpu_is_held_little_longer_than_the_launches_take(notes):
    halves = [note["hold_ns"] for note in notes if "hold_ns" in note]
    assert 500_000 < max(halves) < 1_000_000


@pytest.mark.parametrize(
    ("variant", "true_ns"),
    [("long_aside", 500_000), ("short_aside", 2_000), ("mostly_aside", 500_000)],
)
def test_work_on_another_stream_is_timed_by_the_wall_clock_and_flagged(timed, variant, true_ns):
    result = timed["streams", variant, "cuda:0"]
    assert result.clock == "python"
    assert result.best_ns > true_ns
    assert UNSEEN_WORK in result.noise


def test_a_variant_that_waits_for_the_gpu_is_timed_by_the_wall_clock(timed):
    result = timed["streams", "aside_and_waits", "cuda:0"]
    assert result.clock == "python"
    assert result.best_ns > 500_000


def test_a_cold_case_has_the_l2_cache_flushed_before_every_call_and_outside_the_time(timed):
    warm, cold = (timed["cached", is_cold, "reads", "cuda:0"] for is_cold in (False, True))
    assert (warm.cold, warm.median_ns) == (False, 3_000)
    assert cold.cold
    assert set(cold.samples_ns) == {9_000}
    assert set(cold.python_samples_ns) == {40_000}


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn"])
def test_narrow_floats_reach_the_gpu_and_come_back(timed, dtype):
    result = timed["narrow", dtype, "copy", "cuda:0"]
    assert result.reason is None
    assert result.error == 0


def test_only_the_results_of_an_unhealthy_card_are_flagged(timed):
    assert gpu_flags(timed["move", "good", "cuda:0"]) == []
    assert gpu_flags(timed["move", "good", "cuda:1"]) == [
        "GPU throttled to 1110 MHz by its power limit",
        "GPU shared with another process",
        "far from the GPU's NUMA node",
    ]


def test_host_memory_is_prepared_on_the_cards_numa_node(notes):
    used = {tuple(note["prepared_on"]) for note in notes if note.get("gpu") == "0"}
    assert used == {(min(os.sched_getaffinity(0)),)}


EXCLUSIVE = """
import fcntl, os
from kernelfleet.kernels import Case, benchmark

if "CUDA_VISIBLE_DEVICES" in os.environ:  # In a measuring process.
    from support import fake_gpu

    fake_gpu.install()

@benchmark(reference=None)
def op(rng):
    global context
    context = open(os.environ["FAKE_CONTEXT"], "w")
    fcntl.flock(context, fcntl.LOCK_EX | fcntl.LOCK_NB)  # A second process is refused, as by the driver.
    return Case()

op.variant("v", device="cuda")(lambda: fake_gpu.GPU.launch(%d))
"""


def test_ab_lets_one_side_at_a_time_have_a_gpu_in_exclusive_mode(tmp_path, monkeypatch):
    # One pair of processes shows it.
    monkeypatch.setattr(PairedTest, "undecided", lambda self, comparisons: [not logs for logs in comparisons])
    for name, ns in (("base", 4_000), ("head", 6_000)):
        (tmp_path / name).mkdir()
        (tmp_path / name / "bench.py").write_text(EXCLUSIVE % ns)
    sides = [Side(name, tmp_path / name, tmp_path / name) for name in ("base", "head")]
    plan = ab_plan(sides, ["bench.py"], [], Settings(budget=0.01), fleet=False)
    results = simulate(plan, [GPU | {"exclusive": True}], FAKE_CONTEXT=tmp_path / "context")
    assert [(r.reason, r.median_ns) for r in results] == [(None, 4_000), (None, 6_000)]


@pytest.fixture(scope="module")
def checked():
    wanted = ["m=12,n=20,k=36]/cublas", "transpose", "attention", "unified"]
    plan, _ = select([str(SAMPLES / "gpu_libraries.py")], wanted, Settings(check=True))
    return by_name(simulate(plan, [GPU] * 2))


@pytest.mark.parametrize("library", ["cupy", "torch"])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_variant_takes_and_returns_its_librarys_arrays(checked, library, dtype):
    result = checked["transpose", dtype, library, "cuda:0"]
    assert result.status == "ok"
    assert result.reason is None
    assert result.error == 0


@pytest.mark.parametrize("precision", ["f32", "tf32", "fp16", "bf16", "int8"])
def test_cublas_is_called_with_the_right_layout_and_types(checked, precision):
    result = checked[f"gpu_matmul_{precision.replace('tf', 'f')}", 12, 20, 36, f"cublas_{precision}", "cuda:0"]
    assert result.status == "ok"
    assert result.reason is None
    assert result.role == "peer"
    assert result.backend == ("GPU_COMPUTE" if precision == "f32" else "GPU_TENSOR_CORE")


def test_a_type_that_a_cards_tensor_cores_lack_is_skipped(checked):
    assert checked["gpu_matmul_fp16", 12, 20, 36, "cublas_fp16", "cuda:1"].status == "ok"
    reason = checked["gpu_matmul_bf16", 12, 20, 36, "cublas_bf16", "cuda:1"].reason
    assert reason == "bf16 on tensor cores needs compute capability 8.0"


def test_torchs_attention_is_a_peer(checked):
    result = checked["attention", "torch_cuda", "cuda:0"]
    assert result.status == "ok"
    assert result.reason is None
    assert result.role == "peer"


def test_unified_memory_is_verified_only_on_an_integrated_gpu(checked):
    assert checked["dispatch_unified_memory", "mapped", "cuda:0"].reason == "this GPU has memory of its own"
    assert checked["dispatch_unified_memory", "mapped", "cuda:1"].error == 0
