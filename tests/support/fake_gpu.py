"""A model of a GPU's streams and clock on top of numba-cuda's simulator, to reach the code that times kernels.

Time is made up: it passes only when the host launches or waits. So every figure is exact, and none is a measurement.
Import this only in a measuring process of a test.
"""

import json
import os
import time

import numpy as np
from numba import cuda
from numba.cuda.cudadrv import driver
from numba.cuda.simulator.cudadrv.devicearray import FakeCUDAArray
from numba.cuda.simulator.cudadrv.devices import FakeCUDADevice

from kernelfleet.kernels.suite.transformer.gpu import limits
from kernelfleet.workers.devices import cuda as device
from kernelfleet.workers.devices import timers
from kernelfleet.workers.measuring import conduct
from kernelfleet.workers.system import process_state

LAUNCH_NS, EMPTY_KERNEL_NS = 30_000, 1_500
#: One warp of a real card takes several times the 10 ns that a round's chain of dependent steps would suggest.
ROUND_NS = 60


class Gpu:
    def __init__(self):
        self.now = 0
        self.busy_until = {"default": 0}
        self.l2_was_flushed = False

    def launch(self, ns, stream="default"):
        self.now += LAUNCH_NS
        self.busy_until[stream] = max(self.now, self.busy_until.get(stream, 0)) + ns

    def synchronize(self):
        self.now = max(self.now, *self.busy_until.values()) + 1_000


GPU = Gpu()


class Event:
    def record(self):
        self.at = max(GPU.now, GPU.busy_until["default"])

    def synchronize(self):
        GPU.now = max(GPU.now, self.at)

    def query(self):
        return self.at <= GPU.now

    def elapsed_time(self, end):
        return (end.at - self.at) / 1e6


def note(**facts):
    """Tell the test something that no result shows."""
    if "FAKE_GPU_LOG" in os.environ:
        with open(os.environ["FAKE_GPU_LOG"], "a") as log:  # noqa: PTH123
            print(json.dumps(facts), file=log)


def _hold(data, rounds):
    note(hold_ns=rounds * ROUND_NS)
    GPU.launch(rounds * ROUND_NS)


def _memset(target, value, size):
    GPU.launch(20_000)
    GPU.l2_was_flushed = size >= FakeCUDADevice.L2_CACHE_SIZE


def _to_device(array, simulated=cuda.to_device):
    memoryview(array)  # The real driver takes a host array through the buffer protocol, and the simulator does not.
    return simulated(array)


def install():
    device._is_simulated = lambda: False
    time.perf_counter_ns = timers.perf_counter_ns = process_state._CLOCKS["perf_counter_ns"] = lambda: GPU.now
    conduct._PAUSE_NS = 0  # No time would pass in it.
    cuda.event, cuda.synchronize, cuda.to_device, driver.device_memset = Event, GPU.synchronize, _to_device, _memset
    limits.fma = lambda data, rounds: _hold
    limits.nothing = lambda: lambda: GPU.launch(EMPTY_KERNEL_NS)
    FakeCUDADevice.L2_CACHE_SIZE = 1 << 20
    FakeCUDAArray.__cuda_array_interface__ = property(lambda self: np.asarray(self._ary).__array_interface__)
