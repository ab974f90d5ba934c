"""Accelerators that kernelfleet does not measure on, detected by their presence."""

from pathlib import Path

from kernelfleet.workers.system.kernel_files import ROOT, pci_devices

_VENDORS = {"0x1002": "AMD", "0x1022": "AMD", "0x8086": "Intel", "0x1da3": "Habana", "0x1ae0": "Google"}
_NPU_DEVICES = {
    "neuron0": "AWS Neuron",
    "apex_0": "Coral Edge TPU",
    "davinci0": "Huawei Ascend",
    "accel0": "Google TPU",
}


def other_accelerators(root: Path = ROOT) -> list[str]:
    """Return names such as ``GPU: AMD`` and ``NPU: intel_vpu``."""
    found = {f"NPU: {name}" for device, name in _NPU_DEVICES.items() if (root / "dev" / device).exists()}
    found |= {f"NPU: {driver.resolve().name}" for driver in (root / "sys/class/accel").glob("*/device/driver")}
    for vendor, kind in pci_devices(root):
        if kind.startswith("0x03") and vendor in _VENDORS:  # The PCI class of display controllers.
            found.add(f"GPU: {_VENDORS[vendor]}")
        elif kind.startswith("0x12"):  # The PCI class of processing accelerators.
            found.add(f"accelerator: {_VENDORS.get(vendor, f'PCI vendor {vendor}')}")
    return sorted(found)
