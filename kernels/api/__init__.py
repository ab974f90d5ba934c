"""Declaring benchmarks, and finding them. docs/benchmarks.md is the manual."""

from kernelfleet.kernels.api.declaring import (
    DEVICE_KINDS,
    GPU_NEEDS,
    Arithmetic,
    Backend,
    Benchmark,
    Case,
    ModelCase,
    Params,
    ThreadCount,
    Variant,
    benchmark,
    case_id,
    grid,
    macro_flags,
    threads_of,
)

__all__ = [
    "DEVICE_KINDS",
    "GPU_NEEDS",
    "Arithmetic",
    "Backend",
    "Benchmark",
    "Case",
    "ModelCase",
    "Params",
    "ThreadCount",
    "Variant",
    "benchmark",
    "case_id",
    "grid",
    "macro_flags",
    "threads_of",
]
