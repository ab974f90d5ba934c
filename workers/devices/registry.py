"""Finds the file for each kind of device that the benchmark API names."""

import importlib

from kernelfleet.kernels.api import DEVICE_KINDS
from kernelfleet.workers.devices.interface import Device

DEVICES: dict[str, Device] = {kind: importlib.import_module(f"{__package__}.{kind}").DEVICE for kind in DEVICE_KINDS}
