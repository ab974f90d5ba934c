"""List and read the quantised tensors of a GGUF model file, so that benchmarks can run on real weights.

The file is memory-mapped, and only the tensor being measured is read.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from kernelfleet.kernels.errors import InputError, Unavailable, one_line
from kernelfleet.kernels.suite.quantized import KINDS, Q4_K, Kind
from kernelfleet.kernels.suite.quantized.q4k_format import BLOCK_BYTES

#: A file that claims more tensors than this is refused.
MAX_TENSORS = 20_000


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
    import gguf

    class Reader(gguf.GGUFReader):
        def _get(self, offset: int, dtype: Any, count: int = 1, override_order: Any = None) -> Any:
            # The library would carry on with a short array.
            if (end := int(offset) + np.dtype(dtype).itemsize * int(count)) > len(self.data):
                raise InputError(f"{path} is truncated: it has {len(self.data):,} bytes, and needs at least {end:,}")
            return super()._get(offset, dtype, count, override_order)

        def _build_tensor_info(self, offset: int, count: int) -> Any:
            if count > MAX_TENSORS:
                raise InputError(f"{path} claims {count:,} tensors, and the limit is {MAX_TENSORS:,}")
            return super()._build_tensor_info(offset, count)

    try:
        with path.open("rb") as file:
            if file.read(4) != b"GGUF":
                raise InputError(f"{path} is not a GGUF file")
        reader = Reader(path)
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, LookupError, OverflowError, RecursionError) as error:
        raise InputError(f"{path} is not a valid GGUF file: {one_line(error)}") from None
    if reader.byte_order == "S":
        raise InputError(f"{path} is big-endian; convert it with gguf-convert-endian")
    place = {"path": str(path.resolve()), "file_bytes": len(reader.data)}
    found = []
    for tensor in reader.tensors:
        if tensor.tensor_type.name in wanted and tensor.n_elements:
            kind, (k, *others) = KINDS[tensor.tensor_type.name], map(int, tensor.shape)
            source = place | {"offset": int(tensor.data_offset)}
            label = "".join(letter if letter.isprintable() else "?" for letter in f"{path.name}:{tensor.name}")
            found.append(Tensor(tensor.name, math.prod(others), k, source, kind, label))
    if not found:
        kinds = ", ".join(sorted({tensor.tensor_type.name for tensor in reader.tensors})) or "no tensors at all"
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
