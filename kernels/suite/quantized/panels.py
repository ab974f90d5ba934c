"""Interleave rows of GGUF's quantised weights into the panels that the micro-kernels in `micro` read.

A *panel* holds `COLUMNS` rows. For each block, it has the first 32-bit word of every row, then the second, and so on.
If the format has a separate scale factor, or *step*, those of every row come last. No byte is added.
A format is passed as ``number``, which is ggml's number for it.
"""

from typing import Any

from llvmlite import ir
from numba import types

from kernelfleet.kernels.suite.quantized import BY_NUMBER
from kernelfleet.kernels.suite.quantized.formats import FORMATS
from kernelfleet.kernels.suite.quantized.words import COLUMNS, LANES
from kernelfleet.kernels.vector import Fixed, Ptr, fixed
from kernelfleet.kernels.vector.jit import helper
from kernelfleet.kernels.vector.memory import emit_load, emit_prefetch, emit_store
from kernelfleet.kernels.vector.tiles import emit_transpose
from kernelfleet.kernels.vector.values import I32, I64, Typed, primitive


@primitive
def _interleave(
    _: Any, number: Any, source: Any, stride: Any, rows: Any, panel: Any, register: Any, ahead: Any
) -> Typed:
    """Copy one block from each of `LANES` rows into a panel, and prefetch from ``ahead``.

    The rows are ``stride`` bytes apart, and fill the panel's columns from ``register * LANES``. If ``rows`` is less
    than `LANES`, the last row is repeated.
    """
    kind = BY_NUMBER[number.literal_value]

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        _, first, apart, count, target, which, next_rows = arguments

        def at(start: Any, offset: int, element: Any) -> Any:
            return builder.bitcast(builder.gep(start, [I64(offset)]), element.as_pointer())

        last = builder.sub(count, I64(1))
        indices = [builder.select(builder.icmp_signed("<", I64(row), count), I64(row), last) for row in range(LANES)]
        starts = [builder.gep(first, [builder.mul(index, apart)]) for index in indices]
        words = builder.gep(target, [builder.mul(which, I64(4 * LANES))])
        lines, fours = range(0, kind.bytes * LANES * 3 // 4, 64), -(-kind.words // 4)
        for four in range(fours):
            for line in lines[four * len(lines) // fours : (four + 1) * len(lines) // fours]:
                emit_prefetch(builder, builder.gep(next_rows, [I64(line)]))
            word = min(4 * four, kind.words - 4)  # The last four may overlap those before.
            quads = [emit_load(builder, at(start, kind.words_at + 4 * word, I32), 4) for start in starts]
            for index, column in enumerate(emit_transpose(builder, quads), start=word):
                if index >= 4 * four:
                    emit_store(
                        builder,
                        at(words, 4 * kind.place_of(index) * COLUMNS, I32),
                        FORMATS[kind].repack(builder, index, column),
                    )
        if size := kind.step_bytes:
            steps, element = builder.gep(target, [builder.mul(which, I64(size * LANES))]), ir.IntType(8 * size)
            for lane, start in enumerate(starts):
                step = builder.load(at(start, kind.step_at, element), align=1)
                builder.store(step, at(steps, 4 * kind.words * COLUMNS + size * lane, element), align=1)

    return types.void(number, source, types.int64, types.int64, panel, types.int64, ahead), emit


@helper
def pack_panel(layout: Fixed, source: Ptr, rows: int, blocks: int, panel: Ptr) -> None:
    """Pack ``rows`` rows, at most `COLUMNS`, and prefetch three quarters of the next panel's rows.

    ``layout`` starts with the format's number and the bytes of its block. Each row has ``blocks`` blocks.
    """
    size = fixed(layout, 1)
    ahead = source + COLUMNS * blocks * size
    for register in range(COLUMNS // LANES):
        first = min(register * LANES, rows - 1)
        for b in range(blocks):
            block = source + (first * blocks + b) * size
            _interleave(
                fixed(layout, 0), block, blocks * size, rows - first, panel + b * size * COLUMNS, register, ahead
            )
            ahead += size * LANES * 3 // 4
