"""OpenCL devices, through pyopencl: any vendor's GPUs or, on a host that has none, a CPU driver such as PoCL.

A CPU driver is not recorded in a machine's hardware, and is looked for only when a variant asks for OpenCL. Its results
count as CPU results: they have a CPU backend and a number of threads, and are compared with the CPU's ceilings.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kernelfleet.kernels.errors import Unavailable, one_line
from kernelfleet.workers.devices.interface import Device, DeviceDescription, Driver, Gpu, Placement, TimerRequest
from kernelfleet.workers.devices.opencl.detection import KIND, opencl_gpus
from kernelfleet.workers.devices.timers import Timing
from kernelfleet.workers.model.records import NATIVE, Hardware, Machine

if TYPE_CHECKING:
    from kernelfleet.kernels import Variant
    from kernelfleet.workers.devices.buffers import Buffers

#: The environment variables that size PoCL's thread pool: the first before PoCL 4, the second from then on.
_POCL_THREADS = ("POCL_MAX_PTHREAD_COUNT", "POCL_CPU_MAX_CU_COUNT")


class OpenCl(Device):
    # After a kernel has faulted, a queue stays unusable.
    errors_poison_process = True

    def detect(self, root: Path) -> list[Gpu]:
        return opencl_gpus(root)

    def capabilities(self, hardware: Hardware) -> set[str]:
        return {"opencl_gpu"} if _gpus(hardware) else set()

    def why_absent(self, word: str, hardware: Hardware) -> str | None:
        return "no GPU was found through pyopencl" if word == "opencl_gpu" else None

    def visible(self, hardware: Hardware) -> list[str]:
        return [gpu["driver_id"] for gpu in _gpus(hardware)] if hardware.isa == NATIVE else []

    def admits_one_process(self, hardware: Hardware) -> bool:
        # Exclusive-process mode applies to OpenCL too. "duplicate" marks an NVIDIA card, and only the card's CUDA entry
        # records the mode.
        is_nvidias = any(gpu.get("duplicate") for gpu in _gpus(hardware))
        return is_nvidias and any(gpu.get("exclusive") for gpu in hardware.gpus)

    def describe(self, number: int, machine: Machine) -> DeviceDescription:
        gpus = _gpus(machine.hardware)
        if not gpus:
            return DeviceDescription("cpu_driver", "OpenCL CPU driver")
        return DeviceDescription("gpu", gpus[number]["name"] if number < len(gpus) else "OpenCL GPU")

    def child_environment(self, hardware: Hardware, cpus: Sequence[int], gpu_id: str | None) -> dict[str, str]:
        variables = dict.fromkeys(_POCL_THREADS, str(len(cpus)))
        if gpu_id is not None:
            from kernelfleet.kernels.opencl import CHOSEN_GPU

            variables[CHOSEN_GPU] = gpu_id
        return variables

    def skip_reason(self, variant: Variant, timed: bool) -> str | None:
        import pyopencl as cl

        from kernelfleet.kernels.opencl import queue

        try:
            queue()
        except Unavailable as error:
            return f"needs OpenCL: {error}"
        except cl.Error as error:
            return f"needs OpenCL: opening the device raised {one_line(error)}"
        return None

    def driver(self) -> Driver:
        import pyopencl as cl

        from kernelfleet.kernels.opencl import queue

        device = queue().device
        cpu_threads = device.max_compute_units if device.type & cl.device_type.CPU else None
        return Driver(f"{device.platform.name} {device.driver_version}".strip(), cpu_threads)

    def compile(self, function: Callable[..., Any]) -> None:
        from kernelfleet.kernels.opencl import build

        build(function)

    def place(self, buffers: Buffers, arrays: str | None) -> Placement:
        from kernelfleet.workers.devices.opencl.memory import DeviceMemory

        return DeviceMemory(buffers)

    def timings(self, request: TimerRequest) -> list[Timing]:
        from kernelfleet.workers.devices.opencl.clock import timings

        return timings(request)


DEVICE = OpenCl()


def _gpus(hardware: Hardware) -> list[dict[str, Any]]:
    return [gpu for gpu in hardware.gpus if gpu.get("kind") == KIND]
