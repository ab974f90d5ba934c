"""Python variants with ``tune``, whose times differ by too much for a busy host to hide."""

import os
import time
from pathlib import Path

from kernelfleet.kernels import Case, benchmark, grid


def spin(rounds):
    return sum(range(rounds)) * 0 + 1


@benchmark(grid(n=[1, 2, 3]), reference=lambda n: 1)
def op(rng, n):
    if os.environ.get("TUNABLE_HANGS_AT") == str(n):
        time.sleep(600)
    return Case(n)


@op.variant("fixed")
def _(n):
    return spin(20_000)


@op.variant("shaped", tune=grid(block=[0, 1, 2, 3, 4, 5, 6]))
def _(block):
    """The best block is the case's n. Of the last three, one is wrong, one cannot be made, and one dies."""
    if block == 5:
        raise ValueError("no such block")
    if block == 6:
        return lambda n: os.abort()
    return lambda n: spin(1_000 if block == n else 4_000) + (block == 4)


single = benchmark(reference=lambda: 1, name="single")(lambda rng: Case())
single.variant("best_first", tune=grid(cost=[1, 3, 5]))(lambda cost: lambda: spin(1_000 * cost))
single.variant("bad_default", tune=grid(answer=[0, 1]))(lambda answer: lambda: answer)
single.variant("hopeless", tune=grid(answer=[0, 2]))(lambda answer: lambda: answer)
single.variant("absent", needs="amx_fp16 neon", tune=grid(a=range(50)))(lambda a: lambda: 1)
single.variant("hanging", tune=grid(wait=[0, 600]))(lambda wait: lambda: time.sleep(wait) or 1)
single.variant("vast", tune=grid(a=range(100), b=range(100)))(lambda a, b: lambda: spin(200 + 50 * (198 - a - b)))


@single.variant("lucky", tune=grid(is_lucky=[False, True]))
def _(is_lucky):
    """The second configuration is fast only in the first process that makes it, which is the search's."""
    mark = Path(os.environ["TUNABLE_MARKS"], "first")
    if not mark.exists():
        mark.write_text(str(os.getpid()))
    rounds = 5_000
    if is_lucky:
        rounds = 500 if mark.read_text() == str(os.getpid()) else 7_000
    return lambda: spin(rounds)
