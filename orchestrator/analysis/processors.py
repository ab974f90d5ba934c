"""Name what did a result's work: the CPU, or a GPU."""

from typing import NamedTuple

from kernelfleet.orchestrator.analysis.llama_results import ran_on_a_gpu
from kernelfleet.workers.devices.registry import describe_device
from kernelfleet.workers.model.records import CPU, Machine, Result

THE_CPU = "the CPU"


class Processor(NamedTuple):
    is_gpu: bool
    #: Its model, if that is known.
    name: str | None
    #: For a sentence: `THE_CPU`, ``cuda:0 (NVIDIA L4)`` or ``the GPU (2× NVIDIA L4)``.
    title: str


def processor_of(result: Result, machine: Machine | None) -> Processor:
    hardware = machine.hardware if machine else None
    if result.device != CPU:
        device = describe_device(result.device, machine) if machine else None
        name = device.title if device and device.title != result.device else None
        is_gpu = not device or device.kind not in ("cpu", "cpu_driver")
        return Processor(is_gpu, name, f"{result.device} ({name})" if name else result.device)
    # An import of ggml's test-backend-ops on a GPU describes that GPU, and no CPU.
    is_only_a_gpu = hardware and hardware.gpus and not (hardware.cpu or hardware.usable_cores or result.item_unit)
    if is_only_a_gpu or ran_on_a_gpu(result, machine):
        name = hardware.gpu_summary if hardware else None
        return Processor(True, name or None, f"the GPU ({name})" if name else "a GPU")
    return Processor(False, hardware.cpu_name if hardware else None, THE_CPU)
