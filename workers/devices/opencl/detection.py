"""Finds the GPUs that OpenCL drivers offer."""

import functools
import importlib.util
import json
import subprocess
import sys
from pathlib import Path
from typing import TypedDict

from kernelfleet.kernels.errors import InfrastructureError
from kernelfleet.workers.devices.interface import Gpu
from kernelfleet.workers.system.kernel_files import ROOT

KIND = "opencl"
#: A usable GPU has one of these files in /dev. In order, they are for most vendors, AMD, NVIDIA, WSL, Arm and Qualcomm.
_DEVICE_FILES = ("dri/renderD*", "kfd", "nvidiactl", "dxg", "mali*", "kgsl*")
_NVIDIA = 0x10DE
_LISTING_SECONDS = 60


class ListedDevice(TypedDict):
    """One device, as `listing` prints it."""

    id: str
    name: str
    is_gpu: bool
    vendor_id: int
    memory_bytes: int
    driver: str


def opencl_gpus(root: Path = ROOT) -> list[Gpu]:
    """Return the host's OpenCL GPUs. Loading the drivers takes half a second, so it is skipped if /dev shows no GPU."""
    may_have_gpu = sys.platform == "darwin" or any(any((root / "dev").glob(name)) for name in _DEVICE_FILES)
    if not may_have_gpu or not importlib.util.find_spec("pyopencl"):
        return []
    return [
        Gpu(
            device["name"],
            device["memory_bytes"],
            driver=device["driver"],
            kind=KIND,
            driver_id=device["id"],
            duplicate=True if device["vendor_id"] == _NVIDIA else None,
        )
        for device in listed_devices()
        if device["is_gpu"]
    ]


@functools.cache
def listed_devices() -> list[ListedDevice]:
    """Ask the drivers for their devices, in another process: a driver starts threads, and a broken one crashes."""
    command = [sys.executable, "-P", str(Path(__file__).with_name("listing.py"))]
    try:
        reply = subprocess.run(command, capture_output=True, text=True, timeout=_LISTING_SECONDS)
    except subprocess.TimeoutExpired:
        cause = f"no answer within {_LISTING_SECONDS} s"
    else:
        if not reply.returncode:
            return list(json.loads(reply.stdout.splitlines()[-1]))  # A driver may have printed something first.
        cause = reply.stderr.strip().rpartition("\n")[2] or f"exit code {reply.returncode}"
    # Carrying on without the GPUs would put this host's results in another hardware class.
    raise InfrastructureError(f"cannot list the OpenCL devices ({cause}); repair the driver, or uninstall pyopencl")
