"""GPU variants for the simulator, with the host's clock standing in for a GPU's, to reach the timing code."""

import os
import time

import numpy as np

from kernelfleet.kernels import Case, benchmark


class Event:
    def record(self):
        self.at = time.perf_counter()

    def synchronize(self):
        pass

    def elapsed_time(self, end):
        return 1e3 * (end.at - self.at)


if "CUDA_VISIBLE_DEVICES" in os.environ:  # In a measuring process.
    from numba import cuda

    from kernelfleet.kernels.dispatch.gpu import limits
    from kernelfleet.workers.devices import cuda as device

    device._is_simulated, cuda.event = lambda: False, Event
    limits.fma = lambda data, rounds: lambda data, rounds: None


@benchmark(reference=lambda x: x)
def move(rng):
    return Case(rng.random(8, np.float32), out=np.empty(8, np.float32))


move.variant("host")(lambda x, out: np.copyto(out, x))
move.variant("good", device="cuda")(lambda x, out: out.copy_to_device(x))
move.variant("lazy", device="cuda")(lambda x, out: None)


@move.variant("overrun", device="cuda")
def _(x, out):
    np.lib.stride_tricks.as_strided(out._ary, (9,))[:] = 1


@move.variant("raises", device="cuda")
def _(x, out):
    raise RuntimeError(f"only GPU {os.environ['CUDA_VISIBLE_DEVICES']} is visible")
