"""These loops measure a core's peak arithmetic. They only multiply and add, with the kernels' own instructions.

Each entry point takes ``data``, which is `OPERANDS` floats whose bits serve as operands of any type, and the number of
multiply-adds to do. A *word* is 32 bits, and ``per_word`` is the number of multiply-adds that one instruction does for
each word of a vector: 1 for float32, 2 for bf16 pairs, and so on.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba.core import cgutils

from kernelfleet.kernels.suite.matmul import engines
from kernelfleet.kernels.suite.matmul.tile_unit import HARDWARE
from kernelfleet.kernels.suite.quantized import micro
from kernelfleet.kernels.vector import (
    LANES,
    REGISTERS,
    Ptr,
    dots,
    load,
    on_stack,
    pointer,
    recast,
    repeat,
    splat,
    store_rows,
)
from kernelfleet.kernels.vector.jit import helper, kernel
from kernelfleet.kernels.vector.lanes import emit_fma, emit_opaque
from kernelfleet.kernels.vector.values import Typed, primitive

#: The number of independent sums, which is enough to hide the instruction's latency.
_CHAINS = 24 if REGISTERS == 32 else 12
#: Floats of data that an arithmetic loop uses.
OPERANDS = 4 * 256


def _arithmetic(multiply_add: Callable[..., Any], result: type[np.generic], per_word: int) -> Any:
    """Return a loop around the vector instruction that ``multiply_add`` emits. Its sums have the type ``result``."""

    @primitive
    def step(_: Any, sums: Any, a: Any, b: Any) -> Typed:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            new, a = [], arguments[1]
            for old in cgutils.unpack_tuple(builder, arguments[0]):
                a = emit_opaque(builder, a)  # Or LLVM would multiply once for all the sums.
                new.append(emit_opaque(builder, multiply_add(builder, a, arguments[2], old)))
            return cgutils.pack_array(builder, new)

        return sums(sums, a, b), emit

    @helper
    def loop(data: Ptr, multiply_adds: int) -> None:
        words = recast(data, result)
        a, b, sums = load(words, LANES), load(words + LANES, LANES), repeat(splat(result(0), LANES), _CHAINS)
        for _ in range(multiply_adds // (2 * _CHAINS * LANES * per_word)):
            sums = step(step(sums, a, b), b, a)
        store_rows(words + 2 * LANES, LANES, sums)

    return loop


def _tiles(arithmetic: str, per_word: int) -> Any:
    """Return a loop around the AMX instruction for ``"bf16"`` or ``"int8"``. It sums into tile registers 0 to 3."""
    configure, release, fill, dot = HARDWARE.configure, HARDWARE.release, HARDWARE.load, HARDWARE.dot[arithmetic]

    @helper
    def loop(data: Ptr, multiply_adds: int) -> None:
        configure()  # Which also clears the tiles.
        state = on_stack(np.int32, 1)
        fill(state, 4, data, 16)
        fill(state, 6, data + 256, 16)
        for _ in range(multiply_adds // (4 * 16**3 * per_word)):
            dot(state, 0, 4, 6)
            dot(state, 1, 4, 6)
            dot(state, 2, 4, 6)
            dot(state, 3, 4, 6)
        release()

    return loop


_fma = _arithmetic(emit_fma, np.float32, 1)
_bf16 = _arithmetic(dots.add_bf16_pairs, np.float32, 2)
_int8 = _arithmetic(engines.INT8_INSTRUCTION, np.int32, 4 // np.dtype(engines.INT8_DOT.operand).itemsize)
_int8_blocks = _arithmetic(dots.add_int8_blocks, np.int32, 8)
_quantized = _arithmetic(micro.MULTIPLY_ADD, np.int32, 4)
_bf16_tiles, _int8_tiles = _tiles("bf16", 2), _tiles("int8", 4)


@kernel
def fma(data: np.ndarray, multiply_adds: int) -> None:
    _fma(pointer(data), multiply_adds)


@kernel
def bf16_dot(data: np.ndarray, multiply_adds: int) -> None:
    _bf16(pointer(data), multiply_adds)


@kernel
def int8_dot(data: np.ndarray, multiply_adds: int) -> None:
    _int8(pointer(data), multiply_adds)


@kernel
def int8_i8mm(data: np.ndarray, multiply_adds: int) -> None:
    _int8_blocks(pointer(data), multiply_adds)


@kernel
def quantized_dot(data: np.ndarray, multiply_adds: int) -> None:
    """Loop over the instruction that the products with quantised weights use.

    On x86 without VNNI, small weights allow ``pmaddubsw``. It is twice as fast as the instruction in `int8_dot`, but
    would saturate on full-range bytes.
    """
    _quantized(pointer(data), multiply_adds)


@kernel
def bf16_amx(data: np.ndarray, multiply_adds: int) -> None:
    _bf16_tiles(pointer(data), multiply_adds)


@kernel
def int8_amx(data: np.ndarray, multiply_adds: int) -> None:
    _int8_tiles(pointer(data), multiply_adds)
