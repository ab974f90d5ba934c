"""NVIDIA GPUs: detected through NVML, given copies of a case's arrays, and timed with CUDA events.

Each measuring process sees exactly one GPU or MIG slice, through ``CUDA_VISIBLE_DEVICES``.
"""

from __future__ import annotations

import importlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kernelfleet.workers.devices.cuda import health, nvml
from kernelfleet.workers.devices.cuda.nvcc import Nvcc
from kernelfleet.workers.devices.cuda.nvml import KIND, VISIBLE, nvidia_gpus
from kernelfleet.workers.devices.interface import (
    ArrayFacts,
    Device,
    DeviceDescription,
    Gpu,
    Monitor,
    Placement,
    TimerRequest,
)
from kernelfleet.workers.devices.timers import Timing
from kernelfleet.workers.model.records import NATIVE, Hardware, Machine

if TYPE_CHECKING:
    from kernelfleet.kernels import Variant
    from kernelfleet.workers.devices.buffers import Buffers


class Cuda(Device):
    toolchain = Nvcc()
    # After most CUDA errors, every later call fails too.
    errors_poison_process = True

    def detect(self, root: Path) -> list[Gpu]:
        return nvidia_gpus(root)

    def environment_facts(self, root: Path) -> dict[str, str | None]:
        settings = nvml.settings()
        return settings | {"visible_gpus": os.environ.get(VISIBLE)} if settings else {}

    def packages(self) -> Sequence[str]:
        return "numba-cuda", "cupy", "cupy-cuda12x", "cupy-cuda13x", "triton"

    def capabilities(self, hardware: Hardware) -> set[str]:
        working = _working(hardware).values()
        if any(gpu["tensor_cores"] for gpu in working):
            return {"cuda", "tensor_cores"}
        return {"cuda"} if working else set()

    def why_absent(self, word: str, hardware: Hardware) -> str | None:
        if word not in ("cuda", "tensor_cores"):
            return None
        if not _listed(hardware):
            return "this host has no NVIDIA GPU"
        return next((gpu["problem"] for gpu in _listed(hardware) if gpu["problem"]), None)

    def visible(self, hardware: Hardware) -> list[str]:
        """Return the GPUs that a scheduler has left visible, or else all that work."""
        working = _working(hardware)
        if not working or hardware.isa != NATIVE:  # An ISA cap changes nothing on a GPU.
            return []
        return [gpu_id for gpu_id in os.environ.get(VISIBLE, ",".join(working)).split(",") if gpu_id]

    def admits_one_process(self, hardware: Hardware) -> bool:
        return any(gpu.get("exclusive") for gpu in _working(hardware).values())

    def describe(self, number: int, machine: Machine) -> DeviceDescription:
        working = _working(machine.hardware)
        ids = machine.environment.get("visible_gpus", ",".join(working)).split(",")
        wanted = ids[number] if number < len(ids) else None
        for gpu_id, gpu in working.items():
            if wanted and (wanted == gpu_id or (gpu.get("uuid") or "").startswith(wanted)):
                return DeviceDescription("gpu", gpu["name"] or "NVIDIA GPU")
        return DeviceDescription("gpu", "NVIDIA GPU")

    def child_environment(self, hardware: Hardware, cpus: Sequence[int], gpu_id: str | None) -> dict[str, str]:
        if gpu_id is None:
            return {}
        variables = {VISIBLE: gpu_id, "NUMBA_CUDA_LOW_OCCUPANCY_WARNINGS": "0"}
        if VISIBLE not in os.environ:  # Then GPUs are numbered as nvidia-smi numbers them.
            variables["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"
        return variables

    def skip_reason(self, variant: Variant, timed: bool) -> str | None:
        if os.environ.get(VISIBLE) in ("", "-1", "NoDevFiles"):
            return f"{VISIBLE} hides every GPU"
        if timed and _is_simulated():
            return "the CUDA simulator is never timed; --check verifies on it"
        if variant.arrays == "torch" and not importlib.import_module("torch").cuda.is_available():
            return "needs torch with CUDA: the installed torch cannot use this GPU"
        return None

    def nearby_cpus(self) -> list[int]:
        return health.nearby_cpus()

    def monitor(self) -> Monitor | None:
        return health.monitor()

    def place(self, buffers: Buffers, arrays: str | None) -> Placement:
        from kernelfleet.workers.devices.cuda.memory import GpuMemory

        return GpuMemory(buffers, arrays)

    def describe_array(self, value: Any) -> ArrayFacts | None:
        from kernelfleet.workers.devices.cuda.memory import describe_array

        return describe_array(value)

    def timings(self, request: TimerRequest) -> list[Timing]:
        from kernelfleet.workers.devices.cuda.clock import timings

        return timings(request)


DEVICE = Cuda()


def _listed(hardware: Hardware) -> list[dict[str, Any]]:
    # Records from before OpenCL was supported have no "kind", and are all NVIDIA GPUs.
    return [gpu for gpu in hardware.gpus if gpu.get("kind") in (KIND, None)]


def _working(hardware: Hardware) -> dict[str, dict[str, Any]]:
    """Return the GPUs that work, by the id that ``CUDA_VISIBLE_DEVICES`` takes."""
    listed = enumerate(_listed(hardware))
    return {gpu.get("driver_id") or str(index): gpu for index, gpu in listed if not gpu["problem"]}


def _is_simulated() -> bool:
    return bool(importlib.import_module("numba.cuda").config.ENABLE_CUDASIM)
