"""NVIDIA GPUs through NVML, and other accelerators by their presence."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pynvml

from kernelfleet.workers.detection.system_files import ROOT, read

_NVIDIA = "0x10de"
_VENDORS = {"0x1002": "AMD", "0x1022": "AMD", "0x8086": "Intel", "0x1da3": "Habana", "0x1ae0": "Google"}
_NPU_DEVICES = {
    "neuron0": "AWS Neuron",
    "apex_0": "Coral Edge TPU",
    "davinci0": "Huawei Ascend",
    "accel0": "Google TPU",
}


@dataclass(frozen=True)
class Gpu:
    """A field is None where the driver will not say. ``problem`` says why the GPU cannot be used."""

    name: str | None
    memory_bytes: int | None = None
    compute_capability: str | None = None
    tensor_cores: bool | None = None
    driver: str | None = None
    problem: str | None = None


def nvidia_gpus(root: Path = ROOT) -> list[Gpu]:
    try:
        pynvml.nvmlInit()
        try:
            return [_gpu(index) for index in range(pynvml.nvmlDeviceGetCount())]
        finally:
            pynvml.nvmlShutdown()
    except pynvml.NVMLError as error:
        on_bus = sum(vendor == _NVIDIA and kind.startswith("0x03") for vendor, kind in _pci_devices(root))
        absent = error.value in (pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, pynvml.NVML_ERROR_DRIVER_NOT_LOADED)
        return [Gpu(None, problem=f"the NVIDIA driver is not working: {error}")] * (on_bus or int(not absent))


def _gpu(index: int) -> Gpu:
    try:
        handle = pynvml.nvmlDeviceGetHandleByIndex(index)
    except pynvml.NVMLError as error:
        return Gpu(None, problem=f"the NVIDIA driver cannot open GPU {index}: {error}")
    name = _ask(pynvml.nvmlDeviceGetName, handle)
    memory = _ask(pynvml.nvmlDeviceGetMemoryInfo, handle)
    capability = _ask(pynvml.nvmlDeviceGetCudaComputeCapability, handle)
    # Tensor cores came with 7.0, but these Turing cards have none.
    without = re.search(r"GTX 16|MX[45]50|\bT(400|500|550|600|1000|1200|2000)\b", name or "")
    return Gpu(
        name,
        memory.total if memory else None,
        "{}.{}".format(*capability) if capability else None,
        capability[0] >= 7 and not without if capability else None,
        _ask(pynvml.nvmlSystemGetDriverVersion),
    )


def _ask(query: Callable[..., Any], *arguments: Any) -> Any:
    """MIG, WSL and unified memory each refuse some queries."""
    try:
        return query(*arguments)
    except pynvml.NVMLError:
        return None


def other_accelerators(root: Path = ROOT) -> list[str]:
    """``GPU: AMD``, ``NPU: intel_vpu`` and so on."""
    found = {f"NPU: {name}" for device, name in _NPU_DEVICES.items() if (root / "dev" / device).exists()}
    found |= {f"NPU: {driver.resolve().name}" for driver in (root / "sys/class/accel").glob("*/device/driver")}
    for vendor, kind in _pci_devices(root):
        if kind.startswith("0x03") and vendor in _VENDORS:
            found.add(f"GPU: {_VENDORS[vendor]}")
        elif kind.startswith("0x12"):
            found.add(f"accelerator: {_VENDORS.get(vendor, f'PCI vendor {vendor}')}")
    return sorted(found)


def _pci_devices(root: Path) -> list[tuple[str, str]]:
    return [(read(device / "vendor"), read(device / "class")) for device in (root / "sys/bus/pci/devices").glob("*")]
