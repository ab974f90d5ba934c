"""NVIDIA GPUs: detected through NVML, given copies of a case's arrays, and timed with CUDA events.

A measuring process sees one GPU, whichever it is.
"""

from __future__ import annotations

import functools
import importlib
import os
import re
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kernelfleet.workers.building.toolchain import Toolchain
from kernelfleet.workers.detection.accelerators import pci_devices
from kernelfleet.workers.detection.system_files import ROOT
from kernelfleet.workers.devices.interface import ArrayFacts, Device, Gpu, Placement, TimerRequest
from kernelfleet.workers.measuring import timers
from kernelfleet.workers.measuring.timers import Arguments, Batch, Timer, Timing
from kernelfleet.workers.model.records import NATIVE, Hardware

if TYPE_CHECKING:
    from kernelfleet.workers.measuring.buffers import Buffers

_VISIBLE = "CUDA_VISIBLE_DEVICES"
_PCI_VENDOR = "0x10de"
#: Tensor cores came with compute capability 7.0, but these Turing cards have none.
_WITHOUT_TENSOR_CORES = re.compile(r"GTX 16|MX[45]50|\bT(400|500|550|600|1000|1200|2000)\b")
#: A round of `limits.fma` on one thread is eight dependent steps of four cycles, and no GPU's clock is near 3 GHz.
_LEAST_ROUND_NS = 10
_LONGEST_DELAY_NS = 100_000_000
_TRIAL_LAUNCHES = 3


class Nvcc(Toolchain):
    """Builds ``.cu`` sources, for the GPU that the process sees unless the flags name an architecture."""

    variables = (*Toolchain.variables, _VISIBLE, "NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "NVCC_CCBIN")
    cxx_suffix = ".cu"

    def candidates(self, is_cxx: bool) -> tuple[str, Sequence[str]]:
        return "CUDACXX", ("nvcc", f"{os.environ.get('CUDA_HOME', '/usr/local/cuda')}/bin/nvcc")

    def version_in(self, output: str) -> str:
        release = re.search(r"release [\d.]+, V([\d.]+)", output)
        return f"nvcc {release[1]}" if release else super().version_in(output)

    def compile_flags(self, given: Sequence[str]) -> list[str]:
        has_target = any(re.match(r"--?(arch|gencode|gpu-architecture|generate-code)\b", flag) for flag in given)
        return ["-Xcompiler", ",".join(super().compile_flags(given)), *([] if has_target else ["-arch=native"])]


class Cuda(Device):
    toolchain = Nvcc()
    # After most CUDA errors, every later call fails too.
    errors_poison_process = True

    def detect(self, root: Path) -> list[Gpu]:
        return nvidia_gpus(root)

    def environment_facts(self, root: Path) -> dict[str, str | None]:
        driver = next((gpu.driver for gpu in nvidia_gpus(root)), None)
        return {"nvidia_driver": driver, "visible_gpus": os.environ.get(_VISIBLE)} if driver else {}

    def packages(self) -> Sequence[str]:
        return "numba-cuda", "cupy", "cupy-cuda12x", "cupy-cuda13x"

    def capabilities(self, hardware: Hardware) -> set[str]:
        working = [gpu for gpu in hardware.gpus if not gpu["problem"]]
        if any(gpu["tensor_cores"] for gpu in working):
            return {"cuda", "tensor_cores"}
        return {"cuda"} if working else set()

    def why_absent(self, word: str, hardware: Hardware) -> str | None:
        if word not in ("cuda", "tensor_cores"):
            return None
        if not hardware.gpus:
            return "this host has no NVIDIA GPU"
        return next((gpu["problem"] for gpu in hardware.gpus if gpu["problem"]), None)

    def visible(self, hardware: Hardware) -> list[str]:
        """Return the GPUs that a scheduler has left visible, or else all that work."""
        working = [str(index) for index, gpu in enumerate(hardware.gpus) if not gpu["problem"]]
        if not working or hardware.isa != NATIVE:  # An ISA cap changes nothing on a GPU.
            return []
        return [gpu_id for gpu_id in os.environ.get(_VISIBLE, ",".join(working)).split(",") if gpu_id]

    def child_environment(self, hardware: Hardware, cpus: Sequence[int], gpu_id: str | None) -> dict[str, str]:
        if gpu_id is None:
            return {}
        variables = {_VISIBLE: gpu_id, "NUMBA_CUDA_LOW_OCCUPANCY_WARNINGS": "0"}
        if _VISIBLE not in os.environ:  # Then GPUs are numbered as nvidia-smi numbers them.
            variables["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"
        return variables

    def skip_reason(self, timed: bool) -> str | None:
        if os.environ.get(_VISIBLE) in ("", "-1", "NoDevFiles"):
            return f"{_VISIBLE} hides every GPU"
        if timed and _is_simulated():
            return "the CUDA simulator is never timed; --check verifies on it"
        return None

    def place(self, buffers: Buffers) -> Placement:
        return _GpuMemory(buffers)

    def describe_array(self, value: Any) -> ArrayFacts | None:
        import numpy as np

        interface = getattr(value, "__cuda_array_interface__", None)
        if interface is None:
            return None
        address, is_read_only = interface["data"]
        return ArrayFacts(address, np.dtype(value.dtype), interface.get("strides") is None, not is_read_only)

    def timings(self, request: TimerRequest) -> list[Timing]:
        from_python = request.warm_up(waiting_timer(request.function))
        return [request.warm_up(event_timer(request.function)), from_python]


DEVICE = Cuda()


def nvidia_gpus(root: Path = ROOT) -> list[Gpu]:
    """Return the host's NVIDIA GPUs. One whose driver is broken is listed with its problem."""
    import pynvml

    try:
        pynvml.nvmlInit()
        try:
            return [_describe_gpu(index) for index in range(pynvml.nvmlDeviceGetCount())]
        finally:
            pynvml.nvmlShutdown()
    except pynvml.NVMLError as error:
        count = sum(vendor == _PCI_VENDOR and kind.startswith("0x03") for vendor, kind in pci_devices(root))
        if error.value not in (pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, pynvml.NVML_ERROR_DRIVER_NOT_LOADED):
            count = max(count, 1)  # There is a driver, so there is a GPU even if the bus is hidden.
        return [Gpu(None, problem=f"the NVIDIA driver is not working: {error}")] * count


def _describe_gpu(index: int) -> Gpu:
    import pynvml

    def ask(query: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return query(*arguments)
        except pynvml.NVMLError:  # MIG, WSL and unified memory each refuse some queries.
            return None

    try:
        handle = pynvml.nvmlDeviceGetHandleByIndex(index)
    except pynvml.NVMLError as error:
        return Gpu(None, problem=f"the NVIDIA driver cannot open GPU {index}: {error}")
    name = ask(pynvml.nvmlDeviceGetName, handle)
    memory = ask(pynvml.nvmlDeviceGetMemoryInfo, handle)
    capability = ask(pynvml.nvmlDeviceGetCudaComputeCapability, handle)
    return Gpu(
        name,
        memory.total if memory else None,
        "{}.{}".format(*capability) if capability else None,
        capability[0] >= 7 and not _WITHOUT_TENSOR_CORES.search(name or "") if capability else None,
        ask(pynvml.nvmlSystemGetDriverVersion),
    )


def _is_simulated() -> bool:
    return bool(importlib.import_module("numba.cuda").config.ENABLE_CUDASIM)


class _GpuMemory:
    """The first copy of the buffers on the GPU. The guards go too, so that a stray write shows."""

    def __init__(self, buffers: Buffers) -> None:
        import numpy as np
        from numba import cuda

        from kernelfleet.workers.measuring.buffers import GUARD

        self._buffers = buffers
        self._host_and_device: list[tuple[np.ndarray, Any]] = []
        views: dict[int, Any] = {}
        for position, value in enumerate(buffers.sets[0]):
            if isinstance(value, np.ndarray) and id(value) not in views:
                if not value.flags.c_contiguous:
                    raise TypeError(f"argument {position + 1} must be C-contiguous to go to the GPU")
                host = buffers.with_guards(position).view(value.dtype)
                device = cuda.to_device(host)
                self._host_and_device.append((host, device))
                first = GUARD // value.itemsize
                views[id(value)] = device[first : first + value.size].reshape(value.shape)
        self.sets = [tuple(views.get(id(value), value) for value in buffers.sets[0])]

    def restore(self) -> None:
        case = self._buffers.case
        if any(position < len(case.inputs) for position in case.written):
            self._buffers.restore_in_place()
            self._upload()

    def call(self, function: Callable[..., Any], arguments: Arguments) -> Any:
        from numba import cuda

        self._upload()
        returned = function(*arguments)
        cuda.synchronize()
        for host, device in self._host_and_device:
            device.copy_to_host(host)
        return returned.copy_to_host() if hasattr(returned, "copy_to_host") else returned

    def _upload(self) -> None:
        for host, device in self._host_and_device:
            device.copy_to_device(host)


def waiting_timer(function: Callable[..., Any]) -> Timer:
    """Time a launch and the wait for it, as a caller that needs the answer would. This compares with a CPU's time."""
    from numba import cuda

    def launch_and_wait(*arguments: Any) -> None:
        function(*arguments)
        cuda.synchronize()

    return Timer(timers.PYTHON, timers.python_timer(launch_and_wait).bind, functools.partial(_floor, waiting_timer))


def event_timer(function: Callable[..., Any]) -> Timer:
    """Time a batch between two events. A busy kernel goes first, so that the GPU never waits for a launch."""
    import numpy as np
    from numba import cuda

    from kernelfleet.kernels.dispatch.gpu import limits

    def bind(sets: Sequence[Arguments]) -> Batch:
        start, end, data = cuda.event(), cuda.event(), cuda.to_device(np.full(1, 0.5, np.float32))
        keep_busy, began = limits.fma(data, 0), time.perf_counter_ns()
        for _ in range(_TRIAL_LAUNCHES):
            function(*sets[0])
        launch_ns = (time.perf_counter_ns() - began) / _TRIAL_LAUNCHES

        def batch(first: int, calls: int) -> int:
            keep_busy(data, int(min(2 * (calls + 1) * launch_ns, _LONGEST_DELAY_NS) / _LEAST_ROUND_NS))
            start.record()
            for _ in range(calls):
                function(*sets[0])
            end.record()
            end.synchronize()
            return round(start.elapsed_time(end) * 1e6)

        return batch

    return Timer(timers.DEVICE, bind, functools.partial(_floor, event_timer))


@functools.cache
def _floor(timer: Callable[..., Timer]) -> float:
    from kernelfleet.kernels.dispatch.gpu import limits

    batch = timer(limits.nothing()).bind([()])
    return min(batch(0, 20) for _ in range(5)) / 20
