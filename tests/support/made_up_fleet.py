"""A made-up fleet with a month of history, in which everything that a page can show has happened."""

import random
from dataclasses import replace

from kernelfleet.kernels.dispatch import Op
from kernelfleet.orchestrator.model.transfer import Incoming
from kernelfleet.workers.model.records import Result
from support.dispatch_results import CPU, GPU, modelled
from support.fixtures import machine, timed
from support.histories import day, load

NIGHTS = 30
TRAP = "![x](http://127.0.0.1:9/seen.png) <img src=seen.png> **b**"
_CACHES = {"caches": {"L1": 32 << 10, "L2": 1 << 20}, "all_caches": {"L1": 64 << 10, "L2": 2 << 20}}
_CARD = {"name": "Made-up 80GB", "problem": None}
MACHINES = {
    "arm-1": machine("arm-1", cpu="Made-up Arm", **_CACHES),
    "gpu-1": machine("gpu-1", cpu="Made-up Xeon", gpus=[_CARD], **_CACHES),
    **{name: machine(name, cpu="Made-up EPYC", **_CACHES) for name in ("epyc-1", "epyc-2", "epyc-3", "epyc-4", "gone")},
}
_SLOWNESS = {"arm-1": 6.0, "gpu-1": 1.5, "epyc-4": 1.4}


def result(benchmark, params, variant, name, ns, **facts):
    facts = {"cpu_ghz": 3.0, "definition_hash": "d1", "code_hash": "c1", "verified": True} | facts
    return replace(timed(variant, [ns] * 6, name, **facts), benchmark=benchmark, params=params)


def ceilings_of(name):
    yield result("peak_f32", {"take": 1}, "fma", name, 1000, flops=96_000, arithmetic="f32", role="ceiling")
    for kind in ("read", "write", "copy"):
        for level, rate in (("L1", 190), ("L2", 95), ("memory", 20)):
            yield result(kind, {"level": level, "take": 1}, "simd", name, 1000, bytes=1000 * rate, role="ceiling")


def _night(night, name, rng):
    def noisy(ns):
        return ns * _SLOWNESS.get(name, 1) * rng.gauss(1, 0.003)

    for n, flops, size in ((1, 8e3, 16e3), (2, 9e5, 4e5), (3, 4e8, 3e7)):
        work = {"flops": flops, "bytes": size, "arithmetic": "f32"}
        ns = max(flops / 96, size / (190 if n == 1 else 20)) / 0.8575
        yield result("gemm", {"n": n}, "simd", name, noisy(ns), **work)
        yield result("gemm", {"n": n}, "numpy", name, noisy(1.3 * ns), role="peer", **work)
        if name == "gpu-1":
            yield result("gemm", {"n": n}, "cuda", name, noisy(4000 + ns / 40), device="cuda:0", clock="device", **work)
    # One commit slows two series. The larger recovers, and the smaller later speeds up by less than it lost.
    if name == "arm-1":
        yield result("norm", {"n": 1}, "v", name, noisy(1000 * (1.8 if 10 <= night < 20 else 1)))
        yield result("norm", {"n": 2}, "v", name, noisy(2000 * (1 if night < 10 else 1.5 if night < 22 else 1.35)))
        crash = Result(name, "scan", {"n": 1}, "v", "crashed", f"SIGSEGV {TRAP}", definition_hash="d1", code_hash="c1")
        yield crash if night >= 25 else result("scan", {"n": 1}, "v", name, noisy(500))
        new = night >= 15
        yield result("sort", {"n": 1}, "v", name, noisy(900 if new else 300), definition_hash="d2" if new else "d1")
    # A new OS kernel reaches two machines on different days.
    if name in ("epyc-1", "epyc-2", "epyc-3"):
        yield result("copy_in", {"n": 1}, "v", name, noisy(700 * (1.12 if _has_new_kernel(name, night) else 1)))
    tokens = {"items": 128, "item_unit": "tokens", "clock": None, "program": "llama", "verified": False}
    yield result("tg", {"model": "7B Q4_K_M"}, "default", name, noisy(4e9), **tokens)


def _on_two_call_paths(name):
    """From Python the peer wins, though compiled code would call the other variant five times as fast."""
    yield result("axpy", {"n": 1}, "simd", name, 200, python_samples_ns=[1500] * 6)
    yield result("axpy", {"n": 1}, "numpy", name, 1000, role="peer", clock="python")


def _has_new_kernel(name, night):
    return night >= {"epyc-1": 18, "epyc-2": 21}.get(name, NIGHTS)


def _history():
    rng = random.Random(0)
    for night in range(NIGHTS):
        names = [name for name in MACHINES if name != "gone" or night < 26]
        hosts = {
            name: replace(MACHINES[name], environment={"kernel": TRAP if _has_new_kernel(name, night) else "6.1"})
            for name in names
        }
        results = [one for name in names for one in _night(night, name, rng)]
        if night == 0:
            results += [one for name in names for one in ceilings_of(name)]
        if night == NIGHTS - 1:
            results += _on_two_call_paths("gpu-1")
            ops = (Op.MATMUL, Op.SOFTMAX, Op.COPY)
            results += modelled(CPU, "epyc-1", ops=ops) + modelled(CPU | GPU, "gpu-1", link=12, ops=ops)
            results += modelled(CPU | {"threads": ("CPU_SIMD", 40_000, 0.02, 0.003)}, "arm-1", ops=ops[1:])
        head = {"uid": f"night{night}", "started_at": day(night), "git_commit": f"c{night:04}", "git_branch": "main"}
        yield Incoming(head, hosts, [replace(one, measured_at=day(night)) for one in results])
    side = {"uid": "side", "started_at": day(NIGHTS - 0.9), "git_commit": "f00d5", "git_branch": "faster-gemm"}
    quick = [
        result("gemm", {"n": 2}, "simd", name, 9000, measured_at=day(NIGHTS - 0.9)) for name in ("arm-1", "epyc-3")
    ]
    yield Incoming(
        side, {one.machine: replace(MACHINES[one.machine], environment={"kernel": "6.1"}) for one in quick}, quick
    )


def made_up_fleet(location):
    return load(location, _history())
