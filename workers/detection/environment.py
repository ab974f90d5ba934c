"""Detect a machine's environment: its OS, CPU settings, drivers and libraries. Run as a module, it prints JSON."""

import importlib.metadata
import json
import os
import platform
from pathlib import Path

from kernelfleet.kernels.host.libraries import library_path
from kernelfleet.kernels.host.llama_builds import ggml_build, ik_build
from kernelfleet.workers.detection import cpuinfo
from kernelfleet.workers.devices.registry import DEVICES
from kernelfleet.workers.system.kernel_files import ROOT, read

_PACKAGES = ("numba", "llvmlite", "numpy", "ml_dtypes", "torch", "gguf", "mkl")
_FORCING_BLAS = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "MKL_ENABLE_INSTRUCTIONS", "MKL_CBWR")


def detect_environment(root: Path = ROOT) -> dict[str, str]:
    """Read this process's environment. Facts that do not apply, or cannot be read, are left out."""
    import llvmlite.binding as llvm
    import numpy  # noqa: F401  Loads the BLAS that threadpoolctl reports on.
    import threadpoolctl

    cpus = root / "sys/devices/system/cpu"
    blas: dict[str, str] = next((pool for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"), {})
    facts = {
        "os": platform.system(),
        "kernel": platform.release(),
        "libc": " ".join(platform.libc_ver()).strip(),
        "microcode": cpuinfo.parse(read(root / "proc/cpuinfo")).microcode,
        "governor": read(cpus / "cpu0/cpufreq/scaling_governor"),
        "boost": read(cpus / "cpufreq/boost") or {"0": "1", "1": "0"}.get(read(cpus / "intel_pstate/no_turbo")),
        "smt": read(cpus / "smt/control"),
        "huge_pages": read(root / "sys/kernel/mm/transparent_hugepage/enabled").partition("[")[2].partition("]")[0],
        "niceness": os.nice(0),
        "python": platform.python_version(),
        "llvm": ".".join(map(str, llvm.llvm_version_info)),
        "blas": f"{blas['internal_api']} {blas['version']}" if blas else None,
        "blas_kernel": blas.get("architecture"),
        "blas_forced": " ".join(f"{name}={os.environ[name]}" for name in _FORCING_BLAS if name in os.environ),
        "ggml": ggml_build(),
        "ik_llama.cpp": ik_build(),
        "onednn": _file_name(library_path("dnnl")),
        "preloaded": " ".join(
            Path(library).name for library in os.environ.get("LD_PRELOAD", "").replace(":", " ").split()
        ),
    } | {name: _version(name) for name in _PACKAGES}
    for device in DEVICES.values():
        if device_facts := device.environment_facts(root):
            facts |= device_facts | {name: _version(name) for name in device.packages()}
    return {name: str(value) for name, value in facts.items() if value}


def _file_name(path: str | None) -> str | None:
    """Return a library's real name, such as ``libdnnl.so.3.13``, which has its version."""
    return path and Path(path).resolve().name


def _version(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


if __name__ == "__main__":
    print(json.dumps(detect_environment()))
