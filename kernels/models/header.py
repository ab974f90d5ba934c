"""Read the header of a GGUF file: its settings, and its tensors' names, shapes and types. No weights are read.

The ``gguf`` package's reader is not used, because it needs the whole file, and takes seconds over a vocabulary.
"""

import math
import mmap
import re
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kernelfleet.kernels.errors import InputError

MAX_TENSORS, MAX_SETTINGS, MAX_PARTS = 20_000, 10_000, 1_000
#: The most texts in all of a header's lists. The largest vocabularies have 800,000 with their merges.
MAX_TEXTS = 4_000_000
#: A longer text or list is passed over, as the tokenizer's are.
_LONGEST_KEPT = 4096
_MOST_AXES, _MOST_WEIGHTS, _USUAL_ALIGNMENT = 4, 1 << 40, 32
#: GGUF's numbers for the types of a setting, with their codes for ``struct``.
_NUMBERS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
_TEXT, _LIST = 8, 9
_LENGTH = struct.Struct("<Q")
_PART = re.compile(r"(?P<stem>.*)-\d{5}-of-(?P<count>\d{5})\.gguf", re.DOTALL)


@dataclass(frozen=True)
class TensorInfo:
    name: str
    #: In GGUF's order: the length of a row first.
    shape: tuple[int, ...]
    #: Its weight type, such as ``Q4_K``.
    kind: str
    bytes: int
    #: The file that holds its weights, and where they start.
    path: Path
    offset: int


@dataclass(frozen=True)
class GgufHeader:
    #: The file, or the first part of a split one.
    path: Path
    settings: dict[str, Any]
    tensors: list[TensorInfo]


def bytes_of(kind: str, weights: int) -> int:
    from gguf import GGML_QUANT_SIZES, GGMLQuantizationType

    in_block, block_bytes = GGML_QUANT_SIZES[GGMLQuantizationType[kind]]
    return int(weights // in_block * block_bytes)


def read_header(path: Path) -> GgufHeader:
    """Read a model's header. Any part of a split model stands for the whole, whose other parts must lie beside it."""
    given = _read_file(path)
    count = given.settings.get("split.count", 1)
    if count in (0, 1):
        return given
    named = _PART.fullmatch(path.name)
    if not named or int(named["count"]) != count or count > MAX_PARTS:
        raise InputError(f"{path} is one of {count} parts, so its name must end like -00001-of-00003.gguf")
    paths = [path.with_name(f"{named['stem']}-{number:05}-of-{count:05}.gguf") for number in range(1, count + 1)]
    if missing := [part.name for part in paths if not part.is_file()]:
        raise InputError(
            f"{path} is one of {count} parts, and {missing[0]} is not beside it; its first megabyte is enough"
        )
    parts = [given if part == path else _read_file(part) for part in paths]
    tensors = [tensor for part in parts for tensor in part.tensors]
    if (expected := parts[0].settings.get("split.tensors.count", len(tensors))) != len(tensors):
        raise InputError(f"the parts of {path} hold {len(tensors):,} tensors, and should hold {expected}")
    return GgufHeader(paths[0], parts[0].settings, tensors)


def _read_file(path: Path) -> GgufHeader:
    if path.exists() and not path.is_file():  # Opening a pipe could wait for ever.
        raise InputError(f"{path} is not a GGUF file: it is a folder, a pipe or a device")
    try:
        with path.open("rb") as file:
            if (start := file.read(4)) != b"GGUF":
                hint = "; it is a Git LFS pointer, so run `git lfs pull`" if start == b"vers" else ""
                raise InputError(f"{path} is not a GGUF file{hint}")
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                return _Parser(path, data).header()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


class _Parser:
    def __init__(self, path: Path, data: mmap.mmap) -> None:
        self._path, self._data, self._at, self._texts = path, data, 4, 0

    def header(self) -> GgufHeader:
        version = self._number("I")
        if version and not version & 0xFFFF:
            raise InputError(f"{self._path} is big-endian; convert it with gguf-convert-endian")
        if version not in (2, 3):
            raise InputError(f"{self._path} is of GGUF version {version}, and only versions 2 and 3 can be read")
        tensor_count, setting_count = self._count("tensors", MAX_TENSORS), self._count("settings", MAX_SETTINGS)
        settings = {self._name(): self._value(self._number("I")) for _ in range(setting_count)}
        described = [self._tensor() for _ in range(tensor_count)]
        alignment = settings.get("general.alignment", _USUAL_ALIGNMENT)
        if not isinstance(alignment, int) or alignment < 1:
            raise self._damaged(f"its alignment is {alignment!r}")
        start = self._at + -self._at % alignment
        tensors = [
            TensorInfo(name, shape, kind, bytes_of(kind, math.prod(shape)), self._path, start + offset)
            for name, shape, kind, offset in described
        ]
        return GgufHeader(self._path, settings, tensors)

    def _tensor(self) -> tuple[str, tuple[int, ...], str, int]:
        from gguf import GGML_QUANT_SIZES, GGMLQuantizationType

        name, axes = self._name(), self._number("I")
        if not 1 <= axes <= _MOST_AXES:
            raise self._damaged(f"the tensor {name!r} has {axes:,} axes")
        shape = tuple(self._number("Q") for _ in range(axes))
        number, offset = self._number("I"), self._number("Q")
        if number not in GGML_QUANT_SIZES:
            raise InputError(f"{self._path}: the tensor {name!r} has weight type {number}, which `gguf` does not know")
        kind = GGMLQuantizationType(number).name
        if math.prod(max(1, length) for length in shape) > _MOST_WEIGHTS or shape[0] % GGML_QUANT_SIZES[number][0]:
            raise self._damaged(f"the tensor {name!r} cannot be of {kind} and have the shape {shape}")
        return name, shape, kind, offset

    def _value(self, kind: int) -> Any:
        if kind == _TEXT:
            return self._text()
        if kind != _LIST:
            return self._number(self._code(kind))
        item, length = self._number("I"), self._number("Q")
        if item == _TEXT:
            return self._pass_over_texts(length)
        code = self._code(item)
        start = self._advance(length * struct.calcsize(f"<{code}"))
        return struct.unpack_from(f"<{length}{code}", self._data, start) if length <= _LONGEST_KEPT else None

    def _pass_over_texts(self, count: int) -> None:
        self._texts += count
        if self._texts > MAX_TEXTS:
            raise InputError(f"{self._path} claims {self._texts:,} texts, and the limit is {MAX_TEXTS:,}")
        for _ in range(count):
            self._advance(_LENGTH.unpack_from(self._data, self._advance(_LENGTH.size))[0])

    def _code(self, kind: int) -> str:
        if kind not in _NUMBERS:
            raise self._damaged(f"a setting has the type {kind}")
        return _NUMBERS[kind]

    def _name(self) -> str:
        if not (name := self._text()):
            raise self._damaged("a name is empty or far too long")
        return name

    def _text(self) -> str | None:
        start = self._advance(length := self._number("Q"))
        return self._data[start : self._at].decode(errors="replace") if length <= _LONGEST_KEPT else None

    def _count(self, what: str, most: int) -> int:
        if (count := self._number("Q")) > most:
            raise InputError(f"{self._path} claims {count:,} {what}, and the limit is {most:,}")
        return int(count)

    def _number(self, code: str) -> Any:
        return struct.unpack_from(f"<{code}", self._data, self._advance(struct.calcsize(f"<{code}")))[0]

    def _advance(self, size: int) -> int:
        """Move past some bytes, and return where they start."""
        self._at += size
        if self._at > _MOST_WEIGHTS:
            raise self._damaged(f"a text or a list claims {size:,} bytes")
        if self._at > len(self._data):
            raise InputError(
                f"{self._path} is truncated: its header goes on past the {len(self._data):,} bytes that it has. "
                "Most headers end within 16 MB"
            )
        return self._at - size

    def _damaged(self, why: str) -> InputError:
        return InputError(f"{self._path} is not a valid GGUF file: {why}")
