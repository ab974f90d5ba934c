"""List and read the quantised tensors of a GGUF model file, so that benchmarks can run on real weights.

The file is memory-mapped, and only the tensor being measured is read.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from kernelfleet.kernels.errors import InputError, Unavailable
from kernelfleet.kernels.models.header import read_header
from kernelfleet.kernels.suite.quantized import KINDS, Q4_K, Kind
from kernelfleet.kernels.suite.quantized.q4k_format import BLOCK_BYTES


@dataclass(frozen=True)
class Tensor:
    """One quantised tensor of a model, seen as a matrix of ``rows × k`` weights."""

    name: str
    rows: int
    k: int
    #: Where its data is, as the arguments ``path``, ``file_bytes`` and ``offset`` of `read_blocks` and `read_rows`.
    source: dict[str, Any]
    #: Its block format.
    kind: Kind = Q4_K
    #: Names the file and the tensor in a case's parameters.
    label: str = ""

    @property
    def blocks(self) -> int:
        return self.rows * self.k // self.kind.weights


def tensors_of(path: Path, wanted: Collection[str] = (Q4_K.name,)) -> list[Tensor]:
    """Return a model's tensors of some kinds, or raise InputError if it has none or cannot be read."""
    every, found = read_header(path).tensors, []
    for tensor in every:
        if (size := tensor.path.stat().st_size) < (end := tensor.offset + tensor.bytes):
            raise InputError(f"{tensor.path} is truncated: it has {size:,} bytes, and needs at least {end:,}")
        if tensor.kind in wanted and tensor.bytes:
            source = {"path": str(tensor.path.resolve()), "file_bytes": size, "offset": tensor.offset}
            label = "".join(letter if letter.isprintable() else "?" for letter in f"{path.name}:{tensor.name}")
            k, *others = tensor.shape
            found.append(Tensor(tensor.name, math.prod(others), k, source, KINDS[tensor.kind], label))
    if not found:
        kinds = ", ".join(sorted({tensor.kind for tensor in every})) or "no tensors at all"
        raise InputError(f"{path} has no {' or '.join(wanted)} tensor; it holds {kinds}")
    return found


def read_blocks(count: int, path: str, file_bytes: int, offset: int) -> np.ndarray:
    """Map ``count`` blocks of a model, or raise Unavailable if this host does not have the same file."""
    if not Path(path).is_file() or Path(path).stat().st_size != file_bytes:
        raise Unavailable(f"this host has no file of {file_bytes:,} bytes at {path}")
    return np.asarray(np.memmap(path, np.uint8, "c", offset, (count, BLOCK_BYTES)))


def read_rows(shape: tuple[int, int], path: str, file_bytes: int, offset: int) -> np.ndarray:
    """Map a tensor of any kind as rows of bytes, or raise as `read_blocks` does."""
    read_blocks(1, path, file_bytes, 0)
    return np.asarray(np.memmap(path, np.uint8, "c", offset, shape))
