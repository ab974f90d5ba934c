"""Give kernels one interface to AMX's eight tile registers, with two implementations.

`HARDWARE` emits the real instructions. `SOFTWARE` emulates them on any host, so that kernels can be verified; it is
never timed.

A *word* is 32 bits. Every tile is 16 rows of 16 words, and strides count words. A tile's number must be a literal
constant at the call.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from kernelfleet.kernels.suite.matmul.definition import bf16_step, int8_step
from kernelfleet.kernels.vector import FEATURES, Ptr, load, recast, splat, store
from kernelfleet.kernels.vector.jit import helper, inline
from kernelfleet.kernels.vector.values import I64, Typed, call, primitive

#: What ``ldtilecfg`` reads: palette 1, then sixteen 16-bit row lengths at byte 16, then sixteen row counts.
CONFIGURATION = bytes([1] + [0] * 15 + [64, 0] * 8 + [0] * 16 + [16] * 8 + [0] * 8)
_I8 = ir.IntType(8)


@dataclass(frozen=True)
class TileUnit:
    """The operations on tiles, as functions for jitted code to call."""

    #: ``configure()`` before the first use in a thread, and ``release()`` after the last.
    configure: Any
    release: Any
    #: The size of ``state``, the first argument of everything below, which the kernel keeps on its stack. The emulation
    #: keeps its tiles there, and the real instructions ignore it.
    state_words: int
    #: ``zero(state, tile)``
    zero: Any
    #: ``load(state, tile, source, stride)`` and ``store(state, tile, target, stride)``
    load: Any
    store: Any
    #: ``dot(state, c, a, b)`` adds the product of tiles a and b to tile c. The keys are ``"bf16"`` and ``"int8"``.
    dot: dict[str, Any]


def _instruction(builder: Any, name: str, *operands: Any) -> None:
    call(builder, f"llvm.x86.{name}", ir.VoidType(), *operands)


def _require(feature: str) -> None:
    if feature not in FEATURES:  # LLVM would abort the process.
        raise RuntimeError(f"the target has no {feature}")


@primitive
def _configure(_: Any) -> Typed:
    _require("amx_tile")

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        table = context.insert_unique_const(builder.module, "tile_configuration", cgutils.make_bytearray(CONFIGURATION))
        _instruction(builder, "ldtilecfg", builder.bitcast(table, cgutils.voidptr_t))

    return types.void(), emit


@primitive
def _release(_: Any) -> Typed:
    return types.void(), lambda context, builder, *_: _instruction(builder, "tilerelease")


@primitive
def _zero(_: Any, state: Any, tile: Any) -> Typed:
    return types.void(state, tile), lambda context, builder, *_: _instruction(
        builder, "tilezero", _I8(tile.literal_value)
    )


def _transfer(name: str) -> Any:
    @primitive
    def transfer(_: Any, state: Any, tile: Any, memory: Any, stride: Any) -> Typed:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            place = builder.bitcast(arguments[2], cgutils.voidptr_t)
            _instruction(builder, name, _I8(tile.literal_value), place, builder.mul(arguments[3], I64(4)))

        return types.void(state, tile, memory, types.int64), emit

    return transfer


def _product(name: str, feature: str) -> Any:
    @primitive
    def dot(_: Any, state: Any, c: Any, a: Any, b: Any) -> Typed:
        _require(feature)
        tiles = [_I8(tile.literal_value) for tile in (c, a, b)]
        return types.void(state, c, a, b), lambda context, builder, *_: _instruction(builder, name, *tiles)

    return dot


HARDWARE = TileUnit(
    _configure, _release, 1, _zero, _transfer("tileloadd64"), _transfer("tilestored64"),
    {"bf16": _product("tdpbf16ps", "amx_bf16"), "int8": _product("tdpbssd", "amx_int8")},
)  # fmt: skip


@inline
def _nothing() -> None:
    pass


@helper
def _soft_zero(state: Ptr, tile: int) -> None:
    store(state + 256 * tile, splat(np.int32(0), 256))


@helper
def _soft_load(state: Ptr, tile: int, source: Ptr, stride: int) -> None:
    for row in range(16):
        store(state + (256 * tile + 16 * row), load(recast(source + row * stride, np.int32), 16))


@helper
def _soft_store(state: Ptr, tile: int, target: Ptr, stride: int) -> None:
    for row in range(16):
        store(recast(target + row * stride, np.int32), load(state + (256 * tile + 16 * row), 16))


def _soft_product(step: Any, result: type[np.generic], operand: type[np.generic]) -> Any:
    count = 64 // np.dtype(operand).itemsize

    @helper
    def dot(state: Ptr, c: int, a: int, b: int) -> None:
        sums = recast(state + 256 * c, result)
        for i in range(256):
            row, column = state + (256 * a + (i & -16)), state + (256 * b + (i & 15))
            sums[i] = step(sums[i], recast(row, operand), recast(column, operand), 16, count)

    return dot


SOFTWARE = TileUnit(
    _nothing, _nothing, 8 * 256, _soft_zero, _soft_load, _soft_store,
    {"bf16": _soft_product(bf16_step, np.float32, np.uint16), "int8": _soft_product(int8_step, np.int32, np.int8)},
)  # fmt: skip
