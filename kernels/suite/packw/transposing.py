"""Pack GEMM weights by transposing them in vector registers.

The weights ``w[groups, nc, kc]`` have ``nc`` output channels of ``kc`` weights. They become *panels* of ``nr``
channels, in which each *step* holds ``kr`` weights of every channel. ``layout`` is ``Fixed(nr, kr, sr)``, and
``packw/__init__.py`` has the formula. These kernels need ``kr = 1``, ``sr ≤ 4``, and an ``nr`` of 2 or a multiple of 4.

Four steps of a panel are the transpose of an nr × 4 piece of the weights. If sr > 1, each row of the piece is first
rotated by its channel's number.

The ``narrow`` kernels use 128-bit registers, and the others the CPU's widest. The ``streaming`` ones use non-temporal
stores, which bypass the caches.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from kernelfleet.kernels.suite.packw.scalar import panel_loop, put_float
from kernelfleet.kernels.vector import (
    LANES,
    Fixed,
    Ptr,
    bitcast,
    fence,
    fixed,
    load,
    on_stack,
    pointer,
    prefetch,
    recast,
    splat,
    store,
    stream,
)
from kernelfleet.kernels.vector.jit import inline, kernel
from kernelfleet.kernels.vector.memory import emit_load, emit_store, emit_stream
from kernelfleet.kernels.vector.tiles import emit_transpose
from kernelfleet.kernels.vector.values import I32, I64, Typed, broadcast, pick, primitive

#: Rows that are a multiple of this many floats apart share their sets of the L1 cache.
_ALIASING = 1024


def supports(nr: int, kr: int, sr: int) -> bool:
    return kr == 1 and sr <= 4 and nr <= 64 and (nr == 2 or nr % 4 == 0)


def _transposer(most_lanes: int, streaming: int) -> Any:
    """Return an intrinsic that packs four steps of a panel, in vectors of up to ``most_lanes`` floats.

    ``streaming`` is the alignment in bytes of non-temporal stores, or 0 for ordinary stores.
    """

    @primitive
    def transpose(_: Any, source: Any, kc: Any, channels: Any, layout: Any, target: Any) -> Typed:
        nr, _, sr = layout.values
        lanes = next((lanes for lanes in (16, 8) if lanes <= most_lanes and nr % lanes == 0), 4)

        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            first, stride, real, _, out = arguments
            quads = []
            for j in range(nr):  # A padding channel reads channel 0 instead, and is set to zero below.
                row = builder.select(builder.icmp_signed("<", I64(j), real), builder.mul(stride, I64(j)), I64(0))
                quad = emit_load(builder, builder.gep(first, [row]), 4)
                quads.append(pick(builder, quad, quad, [s // sr * sr + (s + j) % sr for s in range(4)]))
            if nr == 2:
                vectors = [pick(builder, quads[0], quads[1], order) for order in ((0, 4, 1, 5), (2, 6, 3, 7))]
            else:
                pieces = [emit_transpose(builder, quads[start : start + lanes]) for start in range(0, nr, lanes)]
                vectors = [piece[step] for step in range(4) for piece in pieces]
            limit = broadcast(builder, builder.trunc(real, I32), lanes)
            for index, vector in enumerate(vectors):
                channel = ir.VectorType(I32, lanes)([(index * lanes + lane) % nr for lane in range(lanes)])
                masked = builder.select(builder.icmp_signed("<", channel, limit), vector, vector.type(None))
                place = builder.gep(out, [I64(index * lanes)])
                if streaming:
                    emit_stream(builder, place, masked, min(streaming, 4 * lanes, 4 * nr))
                else:
                    emit_store(builder, place, masked)

        return types.void(source, types.int64, types.int64, layout, target), emit

    return transpose


@inline
def _stream_float(target: Ptr, value: np.float32) -> None:
    """Store one float non-temporally. An ordinary store into a line that is being streamed would flush it half full."""
    stream(recast(target, np.int32), bitcast(splat(value, 1), np.int32))


def _packer(most_lanes: int, prefetching: bool, streaming: int = 0) -> Any:
    transpose = _transposer(most_lanes, streaming)

    @inline
    def four_steps(source: Ptr, kc: int, channels: int, layout: Fixed, target: Ptr, k: int) -> None:
        if prefetching:  # Prefetch later weights in address order, about as many as this call packs.
            ahead = source + (max(channels * kc, 512) + channels * k)
            for line in range(0, 4 * fixed(layout, 0), 16):
                prefetch(ahead + line)
        nr = fixed(layout, 0)
        if not (8 < nr <= 16 and kc % _ALIASING == 0):
            transpose(source + k, kc, channels, layout, target)
        elif k % 16 == 0:
            # The rows all map to one cache set, and outnumber its ways. So copy a whole cache line of each row before
            # it is evicted, and pack 16 steps at once. The next three calls then have nothing to do.
            lines = on_stack(np.float32, 256)
            for row in range(channels):
                store(lines + 16 * row, load(source + (row * kc + k), 16))
            for step in range(0, 16, 4):
                transpose(lines + step, 16, channels, layout, target + step * nr)

    return panel_loop(_stream_float if streaming else put_float, four_steps)


_narrow, _narrow_prefetch = _packer(4, prefetching=False), _packer(4, prefetching=True)
_widest, _streaming = _packer(LANES, prefetching=True), _packer(LANES, prefetching=True, streaming=64)
_streaming_unaligned = _packer(LANES, prefetching=True, streaming=16)


@kernel
def narrow(w: np.ndarray, bias: np.ndarray, layout: Fixed, out: np.ndarray) -> None:
    _narrow(w, bias, layout, pointer(out))


@kernel
def narrow_prefetch(w: np.ndarray, bias: np.ndarray, layout: Fixed, out: np.ndarray) -> None:
    _narrow_prefetch(w, bias, layout, pointer(out))


@kernel
def widest(w: np.ndarray, bias: np.ndarray, layout: Fixed, out: np.ndarray) -> None:
    _widest(w, bias, layout, pointer(out))


@kernel
def streaming(w: np.ndarray, bias: np.ndarray, layout: Fixed, out: np.ndarray) -> None:
    """``out`` must start on a cache line."""
    _streaming(w, bias, layout, pointer(out))
    fence()


@kernel
def streaming_unaligned(w: np.ndarray, bias: np.ndarray, layout: Fixed, out: np.ndarray) -> None:
    """``out`` must start on a multiple of 16 bytes, as an array from ``np.empty`` does."""
    _streaming_unaligned(w, bias, layout, pointer(out))
    fence()
