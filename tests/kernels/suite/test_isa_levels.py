"""The property tests run natively with the rest. This runs them again under every cap that the host can run."""

import subprocess
import sys
from pathlib import Path

import pytest

from kernelfleet.workers.detection.caps import CAPS, can_run
from kernelfleet.workers.detection.hardware import detect_hardware
from kernelfleet.workers.detection.machines import process_environment

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("isa", CAPS)
def test_the_properties_hold_under_a_cap(isa):
    if not can_run(detect_hardware(), isa):
        pytest.skip(f"this host cannot run {isa}")
    command = [sys.executable, "-m", "pytest", "-qx", "-p", "no:cacheprovider", Path(__file__).parent / "properties"]
    if isa == "avx512":  # It takes away only the dot instructions, so the f32 kernels are those that run natively.
        command += ["-k", "test_matmul or test_quantized or test_q4k"]
    done = subprocess.run(command, env=process_environment(isa), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
