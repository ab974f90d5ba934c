"""Declare the ``ceilings`` benchmarks, which measure a machine's peak arithmetic and bandwidth.

They compute nothing, so there is no answer to check. Each is declared twice: for one core, and as ``NAME_all`` for all
cores, where each thread has a row of the data to itself. The parameter ``take`` only numbers the repeats of a
measurement. ``amount`` is a loop's second argument: its multiply-adds, or its passes over the data.
"""

import itertools
from typing import Any

import numba
import numpy as np

from kernelfleet.kernels.api import Arithmetic, Benchmark, Case, benchmark, grid
from kernelfleet.kernels.errors import Unavailable
from kernelfleet.kernels.host.facts import HOST
from kernelfleet.kernels.suite.ceilings import arithmetic, bandwidth, gpu
from kernelfleet.kernels.suite.matmul import engines
from kernelfleet.kernels.vector.indirect import address_of, call_at, compile_for
from kernelfleet.kernels.vector.jit import parallel_kernel

LEVELS = ("L1", "L2", "L3", "memory")
#: How many times each ceiling is measured, spread through a long run. A neighbour on a shared host can halve a ceiling
#: for seconds on end.
TAKES = 5
_CORES = ("one", "all")
#: The work of one call on one thread, for an arithmetic loop.
_MULTIPLY_ADDS = 3 << 23
#: About how many bytes one call of a bandwidth loop moves: for each thread in a cache, and for all of them in memory.
_BYTES_A_CALL = 32 << 20
#: The fraction of the usual sampling time that each case gets.
_EFFORT = 0.12
#: What every loop needs of the host: some vector instruction set.
_VECTORS = "sse2|neon"
#: The loops for each number type, by name, with the CPU features that each needs. bf16 has the float32 loop too,
#: because on some CPUs widening bf16 is faster than their bf16 instruction.
_PEAK_LOOPS: dict[Arithmetic, dict[str, tuple[Any, str]]] = {
    "f32": {"fma": (arithmetic.fma, _VECTORS)},
    "bf16": {
        "fma": (arithmetic.fma, _VECTORS),
        "dot": (arithmetic.bf16_dot, "avx512_bf16|bf16"),
        "amx": (arithmetic.bf16_amx, "amx_bf16"),
    },
    "int8": {
        "dot": (arithmetic.int8_dot, _VECTORS),
        "amx": (arithmetic.int8_amx, "amx_int8"),
        "i8mm": (arithmetic.int8_i8mm, "i8mm"),
    },
    "quantized": {"dot": (arithmetic.quantized_dot, _VECTORS)},
}


@parallel_kernel
def _on_every_thread(address: int, data: np.ndarray, amount: int) -> None:
    for row in numba.prange(len(data)):
        call_at(address, (data[row], amount))


def _one_row(data: np.ndarray, amount: int) -> tuple[Any, ...]:
    return data[0], amount


def _clean_row(data: np.ndarray, amount: int) -> tuple[Any, ...]:
    """Rewrite the data with non-temporal stores, and return the arguments for one thread.

    Cache lines that are still dirty from being filled can read a quarter slower from L3.
    """
    bandwidth.write_streaming(data.reshape(-1), 1)
    return data[0], amount


def _add(declared: Benchmark, name: str, loop: Any, cores: str, needs: str = _VECTORS, **options: Any) -> None:
    """Add a loop to a benchmark as a variant, on one core or on all as ``cores`` says."""
    first_row = _clean_row if declared.name.startswith("read") else _one_row

    def with_address(data: np.ndarray, amount: int) -> tuple[Any, ...]:
        row = first_row(data, amount)
        return address_of(compile_for(loop, row), row), data, amount

    if cores == "one":
        declared.variant(name, needs=needs, prepare=first_row, **options)(loop)
    else:
        declared.variant(name, needs=f"{needs} multicore", threads="all", prepare=with_address, **options)(
            _on_every_thread
        )


def _declare(name: str, cores: str, cases: Any, **options: Any) -> Any:
    """Return the `benchmark` decorator for a ceiling, with each case repeated `TAKES` times."""
    title = name if cores == "one" else f"{name}_all"
    first, *rest = ([case | {"take": take} for case in cases] for take in range(1, TAKES + 1))
    return benchmark(
        itertools.chain(first, *rest), reference=None, name=title, suites={"quick": first}, effort=_EFFORT, **options
    )


def _peak(kind: Arithmetic, cores: str) -> Benchmark:
    @_declare(f"peak_{kind}", cores, [{}], arithmetic=kind)
    def peak(rng: np.random.Generator, take: int) -> Case:
        rows = HOST.threads if cores == "all" else 1
        # The operands are random, because their values affect the power drawn and so the clock speed. Each float32 is
        # made of two normal (not subnormal) bf16 numbers, so the same data suits both types.
        bits = rng.uniform(0.5, 1, (rows, 2 * arithmetic.OPERANDS)).astype(np.float32).view(np.uint32) >> 16
        data = (bits | rng.integers(0, 2, bits.shape, np.uint32) << 15).astype(np.uint16).view(np.float32)
        return Case(data, _MULTIPLY_ADDS, flops=2 * _MULTIPLY_ADDS * rows)

    for name, (loop, needs) in _PEAK_LOOPS[kind].items():
        _add(peak, name, loop, cores, needs, skip=_without_bf16_dot if loop is arithmetic.bf16_dot else None)
    return peak


def _without_bf16_dot(take: int) -> str | None:
    return None if engines.HAS_BF16_DOT else "numba is not compiling for this CPU's bf16 instruction"


def _bytes_each(level: str, threads: int) -> int:
    """Return the bytes for one thread: they fit easily in the cache ``level``, but not in the next smaller cache."""
    if level == "memory":
        return max(_BYTES_A_CALL // threads, 2 << 20)
    if level not in HOST.caches:
        raise Unavailable(f"the OS reports no {level} cache")
    share = {name: min(size, HOST.all_caches[name] // threads) for name, size in HOST.caches.items()}
    before = share.get(f"L{int(level[1]) - 1}", 0)
    return before + min(share[level] // 2, 3 * before or share[level])


def _bandwidth(kind: str, cores: str, **loops: Any) -> Benchmark:
    @_declare(kind, cores, grid(level=LEVELS), arithmetic=None, cold=lambda level, take: level == "memory")
    def move(rng: np.random.Generator, level: str, take: int) -> Case:
        rows = HOST.threads if cores == "all" else 1
        # An odd multiple of GRAIN, so that the runs that are read at once do not share cache sets.
        data = np.ones((rows, (_bytes_each(level, rows) // 4 // bandwidth.GRAIN | 1) * bandwidth.GRAIN), np.float32)
        passes = 1 if level == "memory" else -(-_BYTES_A_CALL // data[0].nbytes)
        return Case(data, passes, bytes=passes * data.nbytes)

    for name, loop in loops.items():
        # The C library picks its own instructions, whatever `--isa` says. Listing it in `needs` makes a run with
        # `--isa` skip the variant.
        needs = f"{_VECTORS} library:c" if loop is bandwidth.memcpy else _VECTORS
        _add(move, name, loop, cores, needs, skip=_only_in_memory if name.startswith("streaming") else None)
    return move


def _only_in_memory(level: str, take: int) -> str | None:
    return None if level == "memory" else "streaming stores pass the caches by"


BENCHMARKS = [
    declared
    for cores in _CORES
    for declared in (
        *(_peak(kind, cores) for kind in _PEAK_LOOPS),
        _bandwidth("read", cores, in_order=bandwidth.read_in_order, streams=bandwidth.read_streams),
        _bandwidth("write", cores, vector=bandwidth.write, streaming=bandwidth.write_streaming),
        _bandwidth(
            "copy",
            cores,
            vector=bandwidth.copy,
            memcpy=bandwidth.memcpy,
            streaming=bandwidth.copy_streaming,
            streaming_gather=bandwidth.copy_streams,
        ),
    )
] + gpu.BENCHMARKS
