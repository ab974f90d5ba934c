"""Declare the benchmark that times the dispatcher itself: how long it takes to choose a backend for an operation.

Each call makes 8,192 varied decisions, from jitted code or from Python. The policy that decides is the fixed ``static``
one, or a fitted one with made-up times, for a machine with or without a GPU.
"""

from typing import Any

import numpy as np

from kernelfleet.kernels.api import Backend, Case, benchmark, grid
from kernelfleet.kernels.dispatch import ALL, STATIC, Policy, Request, dispatch, native
from kernelfleet.kernels.suite.dispatch import made_up
from kernelfleet.kernels.vector.jit import kernel

#: The decisions in one call, which are more than a branch predictor can learn.
_COUNT = 8192


def _in_python(policy: Policy, requests: list[Request], out: np.ndarray) -> None:
    out[:] = [dispatch(request, ALL, policy).backend for request in requests]


def _cheapest(policy: Policy, requests: list[Request]) -> np.ndarray:
    """Return the right answers. They come from ``explain``, which shares little code with the ``decide`` under test."""
    return np.array([min(policy.explain(r), key=lambda line: line.total or np.inf).backend for r in requests])


@kernel
def _jitted(packed: np.ndarray, requests: np.ndarray, out: np.ndarray) -> None:
    """Decide each row of `made_up.as_numbers`. ``packed`` is a fitted policy's table, or empty for the static one."""
    for i in range(len(out)):
        op, total, gpu, cold = requests[i, 0], requests[i, 1], requests[i, 2], requests[i, 3]
        if len(packed):
            shape = (requests[i, 4], requests[i, 5], requests[i, 6], requests[i, 7])
            out[i] = native.decide(packed, op, total, gpu, cold, shape, native.EVERY_BACKEND)[0]
        else:
            out[i] = native.decide_static(op, total, gpu, native.EVERY_BACKEND)


@benchmark(
    grid(policy=["static", "fitted_cpu", "fitted_gpu"]), reference=_cheapest, name="dispatch_decision", arithmetic=None
)
def decision(rng: np.random.Generator, policy: str) -> Case:
    gpu = policy != "fitted_cpu"
    chosen = STATIC if policy == "static" else made_up.policy(rng, gpu)
    return Case(chosen, made_up.requests(rng, _COUNT, gpu), out=np.empty(_COUNT, np.int64), items=_COUNT)


def _as_arrays(policy: Any, requests: list[Request], out: np.ndarray) -> tuple[np.ndarray, ...]:
    return np.empty(0) if policy is STATIC else policy.packed, made_up.as_numbers(requests), out


def _warmed(policy: Policy, requests: list[Request], out: np.ndarray) -> tuple[Any, ...]:
    """Make every decision once before timing starts, and return the arguments unchanged.

    A fitted policy fills its look-up table on first use. Its later calls are then faster, which could be mistaken for
    a variant that cheats by remembering its answers.
    """
    _in_python(policy, requests, np.empty_like(out))
    return policy, requests, out


decision.variant("python", backend=Backend.CPU_SCALAR, role="baseline", prepare=_warmed)(_in_python)
decision.variant("jitted", backend=Backend.CPU_SCALAR, prepare=_as_arrays)(_jitted)
