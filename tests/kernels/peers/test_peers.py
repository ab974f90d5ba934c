"""Each peer gives the reference's answer through its real library, wherever that is installed."""

import importlib.util
import os
import platform
import subprocess
from pathlib import Path

import pytest
from support.fixtures import HARDWARE, measure_all
from support.models import llama_libraries

from kernelfleet.kernels import benchmark
from kernelfleet.kernels.host.libraries import library_path
from kernelfleet.kernels.host.llama_builds import ik_build
from kernelfleet.kernels.peers import ggml
from kernelfleet.kernels.suite.ceilings.benchmarks import BENCHMARKS as CEILINGS
from kernelfleet.workers.detection.caps import capped
from kernelfleet.workers.detection.hardware import detect_hardware
from kernelfleet.workers.measuring.eligibility import skip_reason

ONEDNN_OF_CI = Path(__file__).parents[3] / ".venv-tools/onednn/lib"
LIBRARIES = {"mkl": "mkl_rt", "onednn": "dnnl"}
CASES = {
    "mkl": ["linear[t=1,k=1037,n=35]/mkl", "linear[t=7,k=1037,n=35]/mkl"],
    "onednn": ["linear[t=7,k=1037,n=35]/onednn", "k=2115]/onednn", "m=128,n=128,k=128]/onednn"],
    "ik": ["t=8,k=1024,n=1024,data=random]/ik", "queries=1,keys=512 cache=f16 /ik"],
    "torch": ["keys=211 /torch", "set=check]/torch"],
}


@pytest.mark.parametrize("peer", CASES)
@pytest.mark.slow
def test_a_peer_is_right(peer, monkeypatch):
    if peer == "onednn" and ONEDNN_OF_CI.is_dir():
        monkeypatch.setenv("LD_LIBRARY_PATH", str(ONEDNN_OF_CI))
    finders = {"ik": ik_build, "torch": lambda: importlib.util.find_spec("torch")}
    if not (library_path(LIBRARIES[peer]) if peer in LIBRARIES else finders[peer]()):
        pytest.skip(f"{peer} is not installed")
    results = measure_all("full", k=CASES[peer], check=True)
    assert {result.status for result in results} - {"skipped"} == {"ok"}, [result.reason for result in results]


def needing(needs):
    declared = benchmark(reference=None, name="op")(lambda rng: None)
    declared.variant("v", needs=needs)(print)
    return declared.variants["v"]


def test_a_library_is_found_on_the_library_path_or_its_absence_is_the_reason(tmp_path, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    subprocess.run(["cc", "-shared", "-xc", "/dev/null", "-o", tmp_path / "libpresent.so.2"], check=True)
    (tmp_path / "libbroken.so").write_text("not a library")
    assert skip_reason(needing("library:present"), {}, HARDWARE, 1) is None
    assert skip_reason(needing("library:absent"), {}, HARDWARE, 1) == "needs absent: not installed"
    assert "needs broken: loading it failed" in skip_reason(needing("library:broken"), {}, HARDWARE, 1)


def test_the_c_librarys_copy_is_no_ceiling_under_a_cap():
    hardware = detect_hardware()
    memcpy = next(one for one in CEILINGS if one.name == "copy").variants["memcpy"]
    cap = "neon" if hardware.architecture == "aarch64" else "sse2"
    assert skip_reason(memcpy, {"level": "L1", "take": 1}, hardware, 1) is None
    assert "picks its own instructions" in skip_reason(memcpy, {"level": "L1", "take": 1}, capped(hardware, cap), 1)


def test_a_ggml_built_for_another_instruction_set_is_no_peer(monkeypatch):
    monkeypatch.setattr(ggml, "FEATURES", {"avx2"})
    assert ggml.mismatch("ggml", {"AVX2"}) is None
    assert "built with avx512f, which this machine may not use" in ggml.mismatch("ggml", {"AVX2", "AVX512"})
    monkeypatch.setattr(ggml, "FEATURES", {"avx2", "avx512f"})
    assert "built without avx512f" in ggml.mismatch("ggml", {"AVX2"})


@pytest.mark.slow
def test_llama_cpp_is_right_under_the_cap_that_it_was_built_for(monkeypatch):
    """conda-forge's build is for SSE3 on x86. KERNELFLEET_GGML may name a native one."""
    isas = [] if os.environ.get("KERNELFLEET_GGML") or platform.machine() != "x86_64" else ["sse2"]
    monkeypatch.setenv("KERNELFLEET_GGML", os.environ.get("KERNELFLEET_GGML") or llama_libraries())
    cases = ["t=13,k=768,n=70,data=random]/ggml", "t=13,k=96,n=70,data=random]/ggml", "keys=211 /ggml"]
    results = measure_all("quantized", "attention", k=cases, check=True, isas=isas)
    assert {result.status for result in results if result.variant == "ggml"} == {"ok"}
