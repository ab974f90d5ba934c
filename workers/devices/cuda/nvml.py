"""Query NVML, NVIDIA's management library, for a host's GPUs, their MIG slices, and their power and clock limits."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from kernelfleet.workers.devices.interface import Gpu
from kernelfleet.workers.system.kernel_files import ROOT, pci_devices

KIND, VISIBLE = "cuda", "CUDA_VISIBLE_DEVICES"
_PCI_VENDOR = "0x10de"
#: Tensor cores came with compute capability 7.0, but these Turing cards have none.
_WITHOUT_TENSOR_CORES = re.compile(r"GTX 16|MX[45]50|\bT(400|500|550|600|1000|1200|2000)\b")


def ask(query: Callable[..., Any], *arguments: Any) -> Any:
    """Return NVML's answer, or None. MIG, WSL and unified memory each refuse some queries."""
    import pynvml

    try:
        return query(*arguments)
    except pynvml.NVMLError:
        return None


def nvidia_gpus(root: Path = ROOT) -> list[Gpu]:
    """Return the host's NVIDIA GPUs. A card in MIG mode is replaced by its slices.

    A GPU whose driver is broken is still listed, with `Gpu.problem` set.
    """
    import pynvml

    try:
        pynvml.nvmlInit()
        try:
            return [gpu for index in range(pynvml.nvmlDeviceGetCount()) for gpu in _gpus_of_card(index)]
        finally:
            pynvml.nvmlShutdown()
    except pynvml.NVMLError as error:
        count = sum(vendor == _PCI_VENDOR and kind.startswith("0x03") for vendor, kind in pci_devices(root))
        if error.value not in (pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, pynvml.NVML_ERROR_DRIVER_NOT_LOADED):
            count = max(count, 1)  # There is a driver, so there is a GPU even if the bus is hidden.
        return [Gpu(None, problem=f"the NVIDIA driver is not working: {error}", kind=KIND)] * count


def _gpus_of_card(index: int) -> list[Gpu]:
    import pynvml

    try:
        handle = pynvml.nvmlDeviceGetHandleByIndex(index)
    except pynvml.NVMLError as error:
        return [Gpu(None, problem=f"the NVIDIA driver cannot open GPU {index}: {error}", kind=KIND)]
    card = _describe_card(handle, index)
    current_mode, _ = ask(pynvml.nvmlDeviceGetMigMode, handle) or (None, None)
    if current_mode != pynvml.NVML_DEVICE_MIG_ENABLE:
        return [card]
    # Slices need not be numbered without gaps, and a container sees only its own.
    slots = range(ask(pynvml.nvmlDeviceGetMaxMigDeviceCount, handle) or 0)
    handles = [ask(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, handle, slot) for slot in slots]
    slices = [_describe_slice(card, slice_handle) for slice_handle in handles if slice_handle is not None]
    return slices or [replace(card, problem=f"GPU {index} is in MIG mode, and has no slice that can be used")]


def _describe_card(handle: Any, index: int) -> Gpu:
    import pynvml

    name = ask(pynvml.nvmlDeviceGetName, handle)
    memory = ask(pynvml.nvmlDeviceGetMemoryInfo, handle)
    capability = ask(pynvml.nvmlDeviceGetCudaComputeCapability, handle)
    mode = ask(pynvml.nvmlDeviceGetComputeMode, handle)
    return Gpu(
        name,
        memory.total if memory else None,
        "{}.{}".format(*capability) if capability else None,
        capability[0] >= 7 and not _WITHOUT_TENSOR_CORES.search(name or "") if capability else None,
        ask(pynvml.nvmlSystemGetDriverVersion),
        f"the compute mode of GPU {index} prohibits its use" if mode == pynvml.NVML_COMPUTEMODE_PROHIBITED else None,
        kind=KIND,
        driver_id=str(index),
        uuid=ask(pynvml.nvmlDeviceGetUUID, handle),
        exclusive=None if mode is None else mode == pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS,
    )


def _describe_slice(card: Gpu, handle: Any) -> Gpu:
    """Describe a MIG slice. Its name includes its profile, such as ``1g.10gb``, which sets its hardware class apart."""
    import pynvml

    name = ask(pynvml.nvmlDeviceGetName, handle) or ""
    memory = ask(pynvml.nvmlDeviceGetMemoryInfo, handle)
    if "MIG" not in name:
        attributes = ask(pynvml.nvmlDeviceGetAttributes, handle)
        profile = (
            f"{attributes.gpuInstanceSliceCount}g.{round(attributes.memorySizeMB / 1024)}gb" if attributes else "slice"
        )
        name = f"{card.name} MIG {profile}"
    uuid = ask(pynvml.nvmlDeviceGetUUID, handle)
    return replace(card, name=name, memory_bytes=memory.total if memory else None, driver_id=uuid, uuid=uuid)


def settings() -> dict[str, str | None]:
    """Return the driver's version and each card's power limit and top clocks, or nothing if there is no card.

    These change only when someone changes them, so they belong to the environment. `health` takes live readings.
    """
    import pynvml

    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return {}
    try:
        count = ask(pynvml.nvmlDeviceGetCount) or 0
        cards = [ask(pynvml.nvmlDeviceGetHandleByIndex, index) for index in range(count)]

        def of_each_card(query: Callable[..., Any], *arguments: Any, divisor: int = 1) -> str | None:
            values = [None if card is None else ask(query, card, *arguments) for card in cards]
            return ",".join(f"{value / divisor:g}" if value else "?" for value in values) if any(values) else None

        facts = {
            "nvidia_driver": ask(pynvml.nvmlSystemGetDriverVersion),
            "gpu_power_limit_w": of_each_card(pynvml.nvmlDeviceGetPowerManagementLimit, divisor=1000),
            "gpu_max_sm_mhz": of_each_card(pynvml.nvmlDeviceGetMaxClockInfo, pynvml.NVML_CLOCK_SM),
            "gpu_max_memory_mhz": of_each_card(pynvml.nvmlDeviceGetMaxClockInfo, pynvml.NVML_CLOCK_MEM),
        }
        return facts if cards else {}
    finally:
        pynvml.nvmlShutdown()
