"""Make random requests and a policy with made-up times, for timing and checking the dispatcher.

A request asks where to run an operation, or *op*. A fitted policy answers from grids of times, each a `Surface`: one
for each op, and one for each of `LINKS`, the ways that data moves. *Cold* bytes are those on disk.
"""

import numpy as np

from kernelfleet.kernels.api import Backend
from kernelfleet.kernels.dispatch.fitted import FittedPolicy
from kernelfleet.kernels.dispatch.links import LINKS
from kernelfleet.kernels.dispatch.request import AXES, Op, Request, input_bytes
from kernelfleet.kernels.dispatch.surface import Surface

#: Each made-up implementation's name, backend, overhead in ns, and ns for each byte.
_CPU = [
    ("scalar", Backend.CPU_SCALAR, 250, 0.5),
    ("simd", Backend.CPU_SIMD, 300, 0.04),
    ("threads", Backend.CPU_SIMD, 3_000, 0.01),
    ("numpy", Backend.CPU_SIMD, 900, 0.04),
]
_GPU = [("cuda", Backend.GPU_COMPUTE, 9_000, 0.001), ("cublas_tf32", Backend.GPU_TENSOR_CORE, 20_000, 0.0002)]


def policy(rng: np.random.Generator, gpu: bool) -> FittedPolicy:
    """Return a policy with tables as large as a real one's, for a machine with or without a GPU."""

    def surface(variants: list[tuple[str, Backend, int, float]], rows: int) -> Surface:
        names, backends, overheads, rates = zip(*variants, strict=True)
        work = np.outer(2.0 ** np.arange(rows), 2.0 ** np.arange(10, 27))[..., None]
        ns = (overheads + work * rates) * rng.uniform(0.8, 1.25, (rows, 17, len(names)))
        nodes = tuple(tuple(map(tuple, row)) for row in ns.tolist())
        return Surface(names, backends, nodes, 10, 1 << 10, tuple(1 << 26 - row // 2 for row in range(rows)))

    ops = {op: surface(_CPU + _GPU[: gpu * (1 + (op in AXES))], 11 if op in AXES else 1) for op in Op}
    return FittedPolicy(
        ops, {name: surface([(name, Backend.CPU_SCALAR, 8_000, 0.05)], 1) for name in LINKS[2 * (not gpu) :]}
    )


def requests(rng: np.random.Generator, count: int, gpu: bool) -> list[Request]:
    """Return random requests for every op. Those without a shape are from 64 bytes to 1 GiB.

    Most have their inputs in one place. One in ten has them spread over the GPU, main memory and disk.
    """

    def between(low: int, high: int) -> int:
        return int(2 ** rng.uniform(low, high))

    def request() -> Request:
        op = Op(int(rng.integers(len(Op))))
        shape = tuple(between(0, 9 if op else 12) for _ in AXES[op]) if op in AXES and rng.random() < 0.9 else None
        total = input_bytes(op, shape) if shape else between(6, 30)
        shares = rng.dirichlet([1, 1, 1]) if rng.random() < 0.1 else np.eye(3)[rng.choice(3, p=[0.45, 0.05, 0.5])]
        on_gpu, cold = int(total * shares[0]) * gpu, int(total * shares[1])
        return Request(op, total, on_gpu, total - on_gpu - cold, cold, shape)

    return [request() for _ in range(count)]


def as_numbers(made: list[Request]) -> np.ndarray:
    """Return a row for each request, for jitted code: its op, total, GPU and cold bytes, and four numbers of shape."""
    return np.array([(r.op, r.total_bytes, r.gpu_bytes, r.cold_bytes, *(r.shape or ()), 0, 0, 0, 0)[:8] for r in made])
