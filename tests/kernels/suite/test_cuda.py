"""With no GPU, the CUDA kernels are verified in numba-cuda's simulator and compiled to PTX. Neither is a timing."""

import importlib.util
import json
import os
import subprocess
import sys
import sysconfig
from dataclasses import replace
from pathlib import Path

import pytest
from support.commands import SAMPLES
from support.fixtures import measure_all
from support.native import needs

from kernelfleet.kernels import benchmark
from kernelfleet.kernels.errors import Unavailable
from kernelfleet.kernels.hashing.fingerprint import fingerprint
from kernelfleet.kernels.suite.transformer.gpu import driver_launch, launching
from kernelfleet.workers.host.worker import Worker
from kernelfleet.workers.model.plan import Settings
from kernelfleet.workers.model.records import Result
from kernelfleet.workers.planning.selection import select

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not importlib.util.find_spec("numba_cuda"), reason="numba-cuda is not installed"),
]
GPU = {"name": "Simulated", "problem": None, "tensor_cores": False}


@pytest.fixture
def simulate(monkeypatch):
    """Runs the real worker on a machine that claims to have GPUs."""
    monkeypatch.setenv("NUMBA_ENABLE_CUDASIM", "1")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    def run(target, *filters, keep=lambda task: True, **settings):
        plan, _ = select([str(target)], filters, Settings(**settings))
        worker = Worker(replace(plan, tasks=list(filter(keep, plan.tasks))))
        worker.machines = [replace(m, hardware=replace(m.hardware, gpus=[GPU])) for m in worker.machines]
        return [event for event in worker.run() if isinstance(event, Result)]

    return run


def small(task):
    """The simulator starts a Python thread for each CUDA thread."""
    p = task.params
    if task.benchmark == "dispatch_attention":
        return (p["set"], p["queries"], p["keys"], p["dim"]) == ("check", 1, 389, 5)
    if task.benchmark == "dispatch_matmul":
        task.variants[:] = ["cuda"] if p["n"] > 1 else ["cuda_dots"]
        return p["set"] == "check" and (p["m"] > 1) == (p["n"] > 1)
    return p.get("set", "check") == "check" or p.get("size") == 1024


def test_every_kernel_verifies_in_the_simulator(simulate):
    results = simulate("dispatch", "/cuda", "/pageable", "/pinned", "/empty", keep=small, check=True)
    assert [(r.benchmark, r.params, r.reason) for r in results if r.status != "ok"] == []
    assert len({r.benchmark for r in results if r.error is not None}) == 11 + 2
    assert {(r.device, r.median_ns) for r in results} == {("cuda:0", None)}


def test_the_simulator_is_never_timed(simulate):
    [result] = simulate("dispatch_launch", "/empty")
    assert (result.status, result.reason) == ("skipped", "the CUDA simulator is never timed; --check verifies on it")


def test_a_peer_whose_library_is_missing_is_skipped_with_the_reason(simulate):
    missing = {name for name in ("cupy", "torch") if not importlib.util.find_spec(name)}
    if len(missing) < 2:
        pytest.skip("CuPy or torch is installed")
    results = simulate("dispatch_attention", "/cublas_f32", "/torch_cuda", keep=small, check=True)
    assert {r.variant: r.reason for r in results} == {
        "cublas_f32": "needs cupy: not installed",
        "torch_cuda": "needs torch: not installed",
    }


def test_without_a_gpu_the_results_are_skipped_with_the_reason():
    from kernelfleet.workers.devices.cuda import nvidia_gpus

    if nvidia_gpus():
        pytest.skip("this host has a GPU")
    results = measure_all("dispatch", k=["/cuda", "/cublas", "/torch_cuda", "/pageable"])
    assert {(r.status, r.reason) for r in results} == {("skipped", "needs cuda: this host has no NVIDIA GPU")}


def test_every_kernel_compiles_to_ptx_in_float32():
    variables = {name: value for name, value in os.environ.items() if name != "NUMBA_ENABLE_CUDASIM"}
    done = subprocess.run([sys.executable, SAMPLES / "to_ptx.py"], env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    compiled = json.loads(done.stdout)
    assert len(compiled) == 15
    for name, ptx in compiled.items():
        assert ".entry" in ptx and ".target sm_80" in ptx
        assert ".f64" not in ptx, f"{name} computes in float64, which most GPUs do 64 times slower"


def test_a_kernels_code_hash_follows_its_source(monkeypatch):
    def code_hash(sources):
        monkeypatch.setattr(launching, "sources_hash", lambda folder: sources)
        declared = benchmark(reference=None, name="op")(lambda rng: None)
        launching.add_kernel(declared, "cuda", "streaming", "copy")
        return fingerprint(declared.variants["cuda"].prepare)

    assert code_hash("old") == code_hash("old") != code_hash("new")


DRIVER = """
#include <string.h>
int cuModuleLoadData(void **module, const char *ptx) { *module = (void *)(1L << 40); return !strstr(ptx, ".entry"); }
int cuModuleGetFunction(void **kernel, char *module, const char *name) { *kernel = module + 1; return *name != 'n'; }
int cuLaunchKernel(long kernel, unsigned a, unsigned b, unsigned c, unsigned d, unsigned e, unsigned f,
                   unsigned shared, void *stream, void **arguments, void **extra) {
    static int calls;
    return kernel != (1L << 40) + 1 || a * b * c * d * e * f != 1 || shared || stream || arguments || extra || calls++;
}
"""


@needs("cc")
def test_the_direct_launch_suits_a_stand_in_for_the_driver_and_its_ptx_assembles(tmp_path, monkeypatch):
    library = tmp_path / "driver.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=DRIVER, text=True, check=True)
    monkeypatch.setattr(driver_launch, "LIBRARY", str(library))
    arguments = driver_launch.prepare()
    driver_launch.launch(*arguments)
    with pytest.raises(Unavailable, match="the error 1"):
        driver_launch.launch(*arguments)
    (tmp_path / "empty.ptx").write_bytes(driver_launch.PTX)
    for ptxas in Path(sysconfig.get_path("purelib")).glob("nvidia/*/bin/ptxas"):
        subprocess.run([ptxas, "-arch=sm_90", "empty.ptx"], cwd=tmp_path, check=True)
