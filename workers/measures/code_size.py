"""The bytes of a compiled variant's code and data, or of the file that a program's ``size`` names."""

import struct
from pathlib import Path

from kernelfleet.workers.measures._subjects import ProgramSubject, VariantSubject
from kernelfleet.workers.model.measures import Measure, Readings

_SIZE = Measure("code_size", "bytes", "lower", exact=True, noise=0.0)
MEASURES = [_SIZE]

_LITTLE_ENDIAN_ELF_64, _LOADED_SEGMENT = b"\x7fELF\x02\x01", 1


def of_variant(subject: VariantSubject) -> Readings:
    return {_SIZE.name: _SIZE.reading(_loaded_bytes(subject.library))} if subject.library else {}


def of_program(subject: ProgramSubject) -> Readings:
    return {_SIZE.name: _SIZE.reading(subject.sized_file.stat().st_size)} if subject.sized_file else {}


def _loaded_bytes(library: Path) -> int:
    """Leave out an ELF file's padding, and its debugging information, which depends on where it was built."""
    data = library.read_bytes()
    if not data.startswith(_LITTLE_ENDIAN_ELF_64):
        return len(data)
    table, entry_size, entries = struct.unpack_from("<32xQ14xHH", data)
    segments = (struct.unpack_from("<I28xQ", data, table + index * entry_size) for index in range(entries))
    return sum(size for kind, size in segments if kind == _LOADED_SEGMENT)
