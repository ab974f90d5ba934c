"""Six results, a case each, with nothing to compile.

STEP_SECONDS slows the building of every case. The last waits while the file named by STEP_GATE exists.
"""

import os
import time
from pathlib import Path

import numpy as np

from kernelfleet.kernels import Case, benchmark, grid


@benchmark(grid(n=range(1, 7)), reference=lambda x: -x)
def step(rng, n):
    time.sleep(float(os.environ.get("STEP_SECONDS", 0)) / 2)
    while n == 6 and Path(os.environ.get("STEP_GATE", "/no/gate")).exists():
        time.sleep(0.05)
    return Case(rng.random(n), out=np.empty(n), flops=n)


step.variant("negate")(lambda x, out: np.negative(x, out=out))
