"""These are three AMX micro-kernels for ``C = A·Bᵀ``, from a naive one to one that keeps the AMX unit busy.

They run inside the loops of `gemm.frame`, and `Engine` describes their arguments. A *word* is 32 bits, and holds G
elements that are adjacent along k: two bf16 or four int8. A *strip* is a few rows of A, and a *panel* is a few rows of
B, transposed by words. That is the layout that AMX wants: word p of column n holds elements G·p to G·p + G − 1 of B's
row n.

The numbers from 0 to 7 in the calls are AMX's tile registers. 0 to 3 hold C, 4 and 5 hold A, and 6 and 7 hold B.
"""

from typing import Any

import numpy as np

from kernelfleet.kernels.gemm.engine import PITCH, Engine
from kernelfleet.kernels.gemm.frame import on_arrays
from kernelfleet.kernels.suite.matmul.tile_unit import TileUnit
from kernelfleet.kernels.vector import Ptr, on_stack
from kernelfleet.kernels.vector.jit import helper, inline

#: The type of C and the type of the operands, for each kind of arithmetic.
_TYPES: dict[str, tuple[Any, Any]] = {"bf16": (np.float32, np.uint16), "int8": (np.int32, np.int8)}


def multiplier(unit: TileUnit, arithmetic: str, style: str) -> Any:
    """Return a helper ``multiply(a, b, out, (m, n, k))`` that runs on ``unit``, the real AMX or its emulation.

    The style ``naive`` loads and stores C at every step, ``1x1`` keeps one tile of C in a register, and ``2x2`` keeps
    four. ``fixed`` is ``2x2`` fully inlined, for a caller whose shape is a compile-time constant.
    """
    zero, load, store, dot, state_words = unit.zero, unit.load, unit.store, unit.dot[arithmetic], unit.state_words
    define = inline if style == "fixed" else helper

    @define
    def naive(strip: Ptr, panel: Ptr, words: int, c: Ptr, ldc: int, add: bool, ahead: Ptr, further: Ptr) -> None:
        """C goes through memory at every step."""
        state = on_stack(np.int32, state_words)
        if not add:
            zero(state, 0)
            store(state, 0, c, ldc)
        for word in range(0, words, 16):
            load(state, 0, c, ldc)
            load(state, 4, strip + word, PITCH)
            load(state, 6, panel + 16 * word, 16)
            dot(state, 0, 4, 6)
            store(state, 0, c, ldc)

    @define
    def one_by_one(strip: Ptr, panel: Ptr, words: int, c: Ptr, ldc: int, add: bool, ahead: Ptr, further: Ptr) -> None:
        """C stays in its tile, but each product waits for the last, and needs two loads."""
        state = on_stack(np.int32, state_words)
        if add:
            load(state, 0, c, ldc)
        else:
            zero(state, 0)
        for word in range(0, words, 16):
            load(state, 4, strip + word, PITCH)
            load(state, 6, panel + 16 * word, 16)
            dot(state, 0, 4, 6)
        store(state, 0, c, ldc)

    @define
    def two_by_two(strip: Ptr, panel: Ptr, words: int, c: Ptr, ldc: int, add: bool, ahead: Ptr, further: Ptr) -> None:
        """Four independent products from four loads."""
        # Each step loads two tiles of A and two of B, and multiplies every pair into its own tile of C.
        state, lower = on_stack(np.int32, state_words), c + 16 * ldc
        if add:
            load(state, 0, c, ldc)
            load(state, 1, c + 16, ldc)
            load(state, 2, lower, ldc)
            load(state, 3, lower + 16, ldc)
        else:
            zero(state, 0)
            zero(state, 1)
            zero(state, 2)
            zero(state, 3)
        for word in range(0, words, 16):
            load(state, 4, strip + word, PITCH)
            load(state, 6, panel + 32 * word, 32)
            dot(state, 0, 4, 6)
            load(state, 7, panel + (32 * word + 16), 32)
            dot(state, 1, 4, 7)
            load(state, 5, strip + (16 * PITCH + word), PITCH)
            dot(state, 2, 5, 6)
            dot(state, 3, 5, 7)
        store(state, 0, c, ldc)
        store(state, 1, c + 16, ldc)
        store(state, 2, lower, ldc)
        store(state, 3, lower + 16, ldc)

    tile, side = {"naive": (naive, 16), "1x1": (one_by_one, 16)}.get(style, (two_by_two, 32))
    # A strip of 32 × 256 words fits the 48 KiB L1 of the CPUs that have AMX, and the block of B half of their L2.
    engine = Engine(tile, *_TYPES[arithmetic], rows=side, columns=side, step=16, block_words=256, block_columns=1024)
    multiply = on_arrays(engine, flatten=style == "fixed")
    configure, release = unit.configure, unit.release

    @inline
    def configured(a: np.ndarray, b: np.ndarray, out: np.ndarray, shape: Any) -> None:
        configure()
        multiply(a, b, out, shape)
        release()

    return configured
