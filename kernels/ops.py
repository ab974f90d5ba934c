"""Call the built-in kernels on numpy arrays. Each function picks the best kernel for this host and shape.

Types, shapes and strides are checked before any raw pointer is taken. An input that is not C-contiguous is copied.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import ml_dtypes
import numba
import numpy as np

from kernelfleet.kernels.errors import unknown
from kernelfleet.kernels.gemm.threaded import across_threads
from kernelfleet.kernels.host import amx_permission
from kernelfleet.kernels.suite.attention import fused
from kernelfleet.kernels.suite.linear import checked, prepacked, tiled
from kernelfleet.kernels.suite.matmul import amx, no_amx
from kernelfleet.kernels.suite.packw import packed_size, scalar, transposing
from kernelfleet.kernels.suite.quantized import KINDS, Kind, product
from kernelfleet.kernels.suite.quantized.q4k import simd
from kernelfleet.kernels.suite.quantized.q4k_format import BLOCK_BYTES, BLOCK_WEIGHTS
from kernelfleet.kernels.suite.quantized.reading import reading_for
from kernelfleet.kernels.vector import FEATURES, Fixed
from kernelfleet.kernels.vector.arrays import destination, operand

__all__ = [
    "Prepacked",
    "attention",
    "dequantize_q4_k",
    "linear",
    "matmul_bf16",
    "matmul_int8",
    "matmul_quantized",
    "pack_weights",
    "prepack",
]

# Below this many multiply-adds, waking a thread costs more than it saves.
_WORTH_THREADS = 1 << 18
# The largest k of an int8 product. Past this, (-128)² · k no longer fits in int32.
_LONGEST_INT8 = 2**17 - 1
_UNQUANTIZED = "F32"


@dataclass(frozen=True, eq=False)
class Prepacked:
    """Weights that `prepack` has laid out for this CPU. They cannot be stored, since the layout varies by CPU."""

    #: ``"F32"``, or the name of a GGUF block format such as ``"Q4_K"``.
    kind: str
    #: The number of rows that the weights had before they were padded.
    rows: int
    #: The weights, in groups of interleaved rows called panels. The last panel is padded to full size.
    panels: np.ndarray = field(repr=False)

    def __reduce__(self) -> Any:
        raise TypeError("prepacked weights suit only this process's CPU; pickle the weights, and prepack them there")


def prepack(blocks: np.ndarray, kind: str) -> Prepacked:
    """Rearrange weights once for this CPU, so that products with them are faster.

    Pass the result in place of the weights to `matmul_quantized`, or with the kind ``"F32"`` to `linear`.
    """
    if kind == _UNQUANTIZED:
        weights = operand("blocks", blocks, np.float32, 2)
        return Prepacked(kind, len(weights), prepacked.pack(weights))
    blocks = _rows_of_blocks(blocks, _kind(kind))
    return Prepacked(kind, len(blocks), product.pack(blocks, KINDS[kind]))


def linear(x: np.ndarray, w: np.ndarray | Prepacked, out: np.ndarray | None = None, threads: int = 1) -> np.ndarray:
    """``x[t, k]`` times the transpose of ``w[n, k]``, in float32."""
    if type(threads) is int and threads == 1:
        if isinstance(w, Prepacked):  # The fast path declines quantised weights, and `_panels` then raises the error.
            result = checked.multiply_if_plain(x, w.panels, out, w.rows)
        else:
            result = checked.multiply_if_plain(x, w, out)
        if result is not None:
            return result
    x = operand("x", x, np.float32, 2)
    if isinstance(w, Prepacked):
        return _product(prepacked.packed, x, _panels(w, _UNQUANTIZED), out, np.float32, threads, n=w.rows)
    return _product(tiled.simd, x, operand("w", w, np.float32, 2), out, np.float32, threads)


def matmul_quantized(
    x: np.ndarray, blocks: np.ndarray | Prepacked, kind: str, out: np.ndarray | None = None, threads: int = 1
) -> np.ndarray:
    """float32 ``x[t, k]`` times the transpose of GGUF weights, uint8 ``blocks[n, bytes of a row]``.

    ``kind`` is one of Q4_K, Q5_K, Q6_K, IQ4_XS, Q4_0, Q5_0, Q8_0 and MXFP4. As in llama.cpp, ``x`` is first rounded to
    int8, block by block.
    """
    x, layout = operand("x", x, np.float32, 2), _kind(kind)
    weights = _panels(blocks, kind) if isinstance(blocks, Prepacked) else _rows_of_blocks(blocks, layout)
    n, k = (
        blocks.rows if isinstance(blocks, Prepacked) else len(weights),
        weights.shape[1] // layout.bytes * layout.weights,
    )
    if x.shape[1] != k:
        raise ValueError(f"a row of {weights.shape[1]} bytes of {kind} has {k} weights, but x has shape {x.shape}")
    out = destination(out, (len(x), n), np.float32, x, weights)
    reading = reading_for(layout, len(x), weights) if isinstance(blocks, Prepacked) else product.UNPACKED
    _run(*_quantized_kernels(layout), (x, weights, out, reading), x.size * n, threads)
    return out


def attention(
    q: np.ndarray,
    k: np.ndarray,
    v: np.ndarray,
    out: np.ndarray | None = None,
    threads: int = 1,
    *,
    causal: bool = False,
) -> np.ndarray:
    """``softmax(q·kᵀ / √dim)·v`` for float32 ``q[heads, queries, dim]``, with k and v of ``[kv_heads, keys, dim]``.

    ``k`` and ``v`` are both float32 or both float16. Each of their heads serves ``heads / kv_heads`` adjacent heads of
    ``q``. With ``causal``, the queries are the last positions, and none sees a later key.
    """
    cache = np.float16 if getattr(k, "dtype", None) == np.float16 else np.float32
    q, k, v = operand("q", q, np.float32, 3), operand("k", k, cache, 3), operand("v", v, cache, 3)
    if k.shape != v.shape or k.shape[2] != q.shape[2]:
        raise ValueError(f"k and v need the same shape, and q their last axis, not {k.shape}, {v.shape} and {q.shape}")
    if not len(k) or len(q) % len(k):
        raise ValueError(f"the {len(q)} heads of q must be a multiple of the {len(k)} heads of k and v")
    if k.shape[1] < (q.shape[1] if causal else 1):
        raise ValueError(f"every query must see a key, but there are {q.shape[1]} queries and {k.shape[1]} keys")
    out = destination(out, q.shape, np.float32, q, k, v)
    arguments = (q, fused.as_cache(k), fused.as_cache(v), out, bool(causal))
    if q.size:
        _run(fused.attention, fused.threads, arguments, 2 * q.size * k.shape[1], threads)
    return out


def matmul_bf16(a: np.ndarray, b: np.ndarray, out: np.ndarray | None = None, threads: int = 1) -> np.ndarray:
    """``a[m, k]`` times the transpose of ``b[n, k]``, both ``ml_dtypes.bfloat16``, summed in float32."""
    a, b = (operand(name, x, ml_dtypes.bfloat16, 2).view(np.uint16) for name, x in (("a", a), ("b", b)))
    kernel = amx.bf16_2x2 if _suits_amx("amx_bf16", a, b) else no_amx.FASTER_BF16
    return _product(kernel, a, b, out, np.float32, threads)


def matmul_int8(a: np.ndarray, b: np.ndarray, out: np.ndarray | None = None, threads: int = 1) -> np.ndarray:
    """``a[m, k]`` times the transpose of ``b[n, k]``, both int8, exactly, in int32."""
    a, b = operand("a", a, np.int8, 2), operand("b", b, np.int8, 2)
    if a.shape[1] > _LONGEST_INT8:
        raise ValueError(f"k may be at most {_LONGEST_INT8:,}, or int32 could overflow; it is {a.shape[1]:,}")
    return _product(amx.int8_2x2 if _suits_amx("amx_int8", a, b) else no_amx.int8, a, b, out, np.int32, threads)


def dequantize_q4_k(blocks: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """GGUF Q4_K ``blocks[b, 144]`` of uint8 as ``float32[b, 256]``."""
    blocks = operand("blocks", blocks, np.uint8, 2)
    if blocks.shape[1] != BLOCK_BYTES:
        raise ValueError(f"blocks must have shape (b, {BLOCK_BYTES}), not {blocks.shape}")
    out = destination(out, (len(blocks), BLOCK_WEIGHTS), np.float32, blocks)
    simd.whole(blocks, out)
    return out


def pack_weights(
    w: np.ndarray, nr: int, kr: int = 1, sr: int = 1, bias: np.ndarray | None = None, out: np.ndarray | None = None
) -> np.ndarray:
    """Pack ``w[groups, channels, k]`` and ``bias[groups, channels]`` into flat float32, as XNNPACK does for a GEMM.

    ``nr`` channels are interleaved, ``kr`` weights at a time, and ``sr`` above 1 also rotates each channel's weights.
    ``kr`` and ``sr`` are powers of two. The package ``packw`` has the formula.
    """
    w = operand("w", w, np.float32, 3)
    nr, kr, sr = _positive("nr", nr), _positive("kr", kr), _positive("sr", sr)
    if kr & (kr - 1) or sr & (sr - 1):
        raise ValueError(f"kr and sr must be powers of two, not {kr} and {sr}")
    biases = np.empty((0, 0), np.float32) if bias is None else operand("bias", bias, np.float32, 2)
    if bias is not None and biases.shape != w.shape[:2]:
        raise ValueError(f"bias must have shape {w.shape[:2]}, not {biases.shape}")
    out = destination(out, (packed_size(w.shape, nr, kr, sr),), np.float32, w, biases)
    if not transposing.supports(nr, kr, sr):
        scalar.any_layout(w, biases, nr, kr, sr, out)
    elif out.nbytes > simd.STREAM_ABOVE_BYTES and out.ctypes.data % 16 == 0 and nr > 2:
        streaming = transposing.streaming_unaligned if out.ctypes.data % 64 else transposing.streaming
        streaming(w, biases, Fixed(nr, kr, sr), out)
    else:
        transposing.widest(w, biases, Fixed(nr, kr, sr), out)
    return out


def _positive(name: str, value: int) -> int:
    if not isinstance(value, int | np.integer) or value < 1:
        raise ValueError(f"{name} must be a positive integer, not {value!r}")
    return int(value)


def _suits_amx(feature: str, a: np.ndarray, b: np.ndarray) -> bool:
    return feature in FEATURES and min(len(a), len(b)) >= 16 and amx_permission.refusal() is None


def _kind(name: str) -> Kind:
    if not isinstance(name, str) or name not in KINDS:
        raise unknown("kind of block", str(name), KINDS)
    return KINDS[name]


def _rows_of_blocks(blocks: np.ndarray, kind: Kind) -> np.ndarray:
    blocks = operand("blocks", blocks, np.uint8, 2)
    if blocks.shape[1] % kind.bytes:
        raise ValueError(f"a row of {kind.name} is whole blocks of {kind.bytes} bytes, not {blocks.shape[1]} bytes")
    return blocks


def _panels(weights: Prepacked, kind: str) -> np.ndarray:
    if weights.kind != kind:
        raise ValueError(f"these weights were prepacked as {weights.kind}, not as {kind}")
    return weights.panels


@functools.cache
def _quantized_kernels(kind: Kind) -> tuple[Any, Any]:
    return product.product_of(kind), product.threaded_product_of(kind)


@functools.cache
def _threaded(kernel: Any) -> Any:
    return tiled.threads if kernel is tiled.simd else across_threads(kernel)


def _product(
    kernel: Any, a: np.ndarray, b: np.ndarray, out: np.ndarray | None, dtype: type, threads: int, n: int | None = None
) -> np.ndarray:
    """Check the shapes, and return ``a·bᵀ`` as ``kernel`` computes it. If ``b`` is padded, ``n`` is its real rows."""
    n = len(b) if n is None else n
    if a.shape[1] != b.shape[1]:
        shapes = f"{a.shape} and {(n, b.shape[1])}"
        raise ValueError(f"both operands need the same k in their last axis, not shapes {shapes}")
    out = destination(out, (len(a), n), dtype, a, b)
    _run(kernel, _threaded(kernel), (a, b, out), a.size * n, threads)
    return out


def _run(
    kernel: Any, threaded: Callable[..., None], arguments: tuple[Any, ...], multiply_adds: int, threads: int
) -> None:
    """Call a kernel, on threads if that is worth it. With no work to do, set the output, ``arguments[2]``, to zero."""
    threads = min(_positive("threads", threads), numba.config.NUMBA_NUM_THREADS)
    if not multiply_adds:
        arguments[2].fill(0)
    elif threads == 1 or multiply_adds < _WORTH_THREADS:
        kernel(*arguments)
    else:
        before = numba.get_num_threads()
        numba.set_num_threads(threads)
        try:
            threaded(*arguments)
        finally:
            numba.set_num_threads(before)
