"""Declare the ``matmul_bf16`` and ``matmul_int8`` benchmarks, ``out[m, n] = a[m, k]·b[n, k]ᵀ``.

They compare AMX kernels with vector code (``no_amx``), and with other libraries, which have the role ``peer``. The
variant named ``reference`` is AMX's definition in scalar loops; answers are checked against numpy in float64. bf16 is
held as its bits, in uint16.
"""

from typing import Any

import ml_dtypes
import numpy as np

from kernelfleet.kernels.api import Backend, Case, Params, benchmark, grid
from kernelfleet.kernels.peers import calls, onednn
from kernelfleet.kernels.suite.matmul import amx, definition, no_amx
from kernelfleet.kernels.vector import FEATURES

#: The sides of the square products.
SIZES = (32, 64, 128, 256, 384, 512, 768, 1024, 1536, 2048)
#: float32 holds a sum of this many int8 products exactly.
_EXACT_K = 1024


def _cubes(*sizes: int) -> list[Params]:
    return [{"m": size, "n": size, "k": size} for size in sizes]


_COMMON: dict[str, Any] = {
    "suites": {"quick": _cubes(128)},
    "checked": [{"m": 1, "n": 1, "k": 1}, {"m": 37, "n": 51, "k": 2115}],
    "footprint": lambda m, n, k: 2 * k * (m + n) + 4 * m * n,
    "work": lambda m, n, k: 2 * m * n * k,
}


def _case(a: np.ndarray, b: np.ndarray, result: type) -> Case:
    out: np.ndarray = np.empty((len(a), len(b)), result)
    return Case(a, b, out=out, flops=2 * a.size * len(b), bytes=a.nbytes + b.nbytes + out.nbytes)


def _floats(bits: np.ndarray, dtype: type = np.float32) -> np.ndarray:
    return bits.view(ml_dtypes.bfloat16).astype(dtype)


@benchmark(
    grid(m=16, n=16, k=32) + _cubes(*SIZES),
    reference=lambda a, b: _floats(a, np.float64) @ _floats(b, np.float64).T,
    tolerance=1e-5,
    arithmetic="bf16",
    **_COMMON,
)
def matmul_bf16(rng: np.random.Generator, m: int, n: int, k: int) -> Case:
    a, b = (rng.standard_normal((rows, k), np.float32).astype(ml_dtypes.bfloat16).view(np.uint16) for rows in (m, n))
    return _case(a, b, np.float32)


@benchmark(
    grid(m=16, n=16, k=64) + _cubes(*SIZES),
    reference=lambda a, b: (a.astype(np.float64) @ b.astype(np.float64).T).astype(np.int64),
    arithmetic="int8",
    **_COMMON,
)
def matmul_int8(rng: np.random.Generator, m: int, n: int, k: int) -> Case:
    a, b = (rng.integers(-128, 128, (rows, k), np.int8) for rows in (m, n))
    a[0], a[-1], b[0], b[-1] = -128, 127, -128, 127  # Extreme values expose a kernel whose sums saturate.
    return _case(a, b, np.int32)


def _numpy_bf16(a: np.ndarray, b: np.ndarray, out: np.ndarray) -> None:
    np.matmul(_floats(a), _floats(b).T, out=out)


def _numpy_int8(a: np.ndarray, b: np.ndarray, out: np.ndarray) -> None:
    for p in range(0, a.shape[1], _EXACT_K):
        part = a[:, p : p + _EXACT_K].astype(np.float32) @ b[:, p : p + _EXACT_K].astype(np.float32).T
        if p:
            out += part.astype(np.int32)
        else:
            out[:] = part


def _tensors(a: np.ndarray, b: np.ndarray, out: np.ndarray) -> tuple[Any, ...]:
    import torch

    first, second = (torch.from_numpy(x).view(torch.bfloat16 if x.itemsize == 2 else torch.int8) for x in (a, b))
    return torch, first, second.T, torch.from_numpy(out)


def _torch_bf16(torch: Any, a: Any, b: Any, out: Any) -> None:
    out.copy_(torch.mm(a, b))


def _torch_int8(torch: Any, a: Any, b: Any, out: Any) -> None:
    torch._int_mm(a, b, out=out)


def _too_slow(m: int, n: int, k: int) -> str | None:
    return "too slow to time at this size" if m * n * k > 100 * 64**3 else None


def _rounded_by_onednn(m: int, n: int, k: int) -> str | None:
    return f"oneDNN's sums pass through float32, which is exact only up to k={_EXACT_K}" if k > _EXACT_K else None


def _emulated_and_large(m: int, n: int, k: int) -> str | None:
    slow = m * n * k > 512**3 and not FEATURES & {"avx512_bf16", "bf16"}
    return "too slow to time at this size without bf16 instructions" if slow else None


for _family, _type in ((matmul_bf16, "bf16"), (matmul_int8, "int8")):
    _family.variant("reference", backend=Backend.CPU_SCALAR, skip=_too_slow)(getattr(definition, _type))
    _family.variant("no_amx", needs="sse2|neon", role="baseline")(getattr(no_amx, _type))
    for _style in ("naive", "1x1", "2x2", "fixed"):
        _prepare = amx.with_shape if _style == "fixed" else None
        _family.variant(f"amx_{_style}", needs=f"amx_{_type}", prepare=_prepare)(getattr(amx, f"{_type}_{_style}"))

# Which of the two vector forms is faster depends on the CPU. A speed-up is given over the faster baseline.
matmul_bf16.variant("no_amx_fma", needs="avx512_bf16|bf16", role="baseline")(no_amx.bf16_fma)

matmul_bf16.variant("numpy", needs="module:numpy", role="peer")(_numpy_bf16)
matmul_int8.variant("numpy", needs="module:numpy", role="peer")(_numpy_int8)
# torch rounds its answer to bf16, and is given the tolerance for that.
matmul_bf16.variant(
    "torch", needs="module:torch", role="peer", tolerance=2**-7, prepare=_tensors, skip=_emulated_and_large
)(_torch_bf16)
# Without these instructions, torch's int8 product either saturates or falls back on a scalar loop.
matmul_int8.variant("torch", needs="avx512_vnni|avx_vnni|dotprod module:torch", role="peer", prepare=_tensors)(
    _torch_int8
)
# Without these instructions, oneDNN has only reference loops for bf16, and its sums of int8 saturate.
for _family, _instructions, _skip in (
    (matmul_bf16, "avx512f|bf16", None),
    (matmul_int8, "avx512_vnni|avx_vnni|dotprod", _rounded_by_onednn),
):
    _needs = f"{_instructions} {onednn.NEEDS}"
    _family.variant("onednn", needs=_needs, role="peer", prepare=onednn.for_product, skip=_skip)(calls.make_call)
