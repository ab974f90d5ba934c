"""Give a library the dependencies that it would get in a process of its own.

Linux's loader loads a soname once. If two variants each link with their own build of ``libscale.so``, both would run
the build that was loaded first. So the later one gets private copies of its libraries, in which that soname is changed
to another of the same length. The same goes for two libraries that both define a C++ inline function's static variable,
of which the loader keeps one for the whole process.
"""

import ctypes
import functools
import itertools
import os
import re
import struct
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from kernelfleet.kernels.host.cache import host_folder, using_cache

#: The C and C++ runtimes, of which a process must have only one.
_RUNTIME = re.compile(rb"ld-|lib(c|m|mvec|dl|rt|pthread|gcc_s|stdc\+\+)\.so")
#: The tags of entries in a library's dynamic section.
_NEEDED, _SONAME, _RPATH, _RUNPATH = 1, 14, 15, 29
#: An ELF symbol's size, and the offset of the byte whose upper half is its binding.
_SYMBOL_BYTES, _INFO = 24, 4
#: The binding of a C++ inline function's static variable, which the whole process shares, and one that it does not.
_UNIQUE, _WEAK = 10, 2
_OWN_FOLDER = b"$ORIGIN"
#: The name of a symbol of C++'s standard library, which is the same in every build.
_OF_STD = re.compile(rb"_Z[A-Z]*St")
_numbers = itertools.count()
#: The first library to define each symbol whose binding is `_UNIQUE`.
_owners: dict[bytes, Path] = {}


@contextmanager
def kept_apart(libraries: tuple[Path, ...]) -> Iterator[tuple[Path, ...]]:
    """Yield the files to load in place of a variant's libraries. Usually they are the same files."""
    files = _files_by_soname(libraries) if sys.platform == "linux" else {}
    taken = {name for name, path in files.items() if _handle(name) not in (None, _handle(bytes(path)))}
    for name, path in files.items():
        symbols = _unique_symbols(path) if path in libraries and name not in taken else ()
        if {_owners.setdefault(symbol, path) for symbol in symbols} - set(files.values()):
            taken.add(name)
    if not taken:
        yield libraries
        return
    # A library that depends on a renamed one may be loaded too, and bound to the other build.
    while more := {name for name, path in files.items() if taken & set(_strings(path, _NEEDED))} - taken:
        taken |= more
    renamed = {name: _new_name(name, tuple(files.items())) for name in taken}
    with using_cache():
        scratch = tempfile.TemporaryDirectory(dir=host_folder("builds"))
    with scratch as folder:
        file_names = {path: renamed.get(name, name).rpartition(b"/")[2] for name, path in files.items()}
        stand_ins = {path: Path(folder, os.fsdecode(name)) for path, name in file_names.items()}
        for name, path in files.items():
            with using_cache():
                if name in taken:
                    stand_ins[path].write_bytes(_with_new_names(path, renamed))
                elif b"/" in name:
                    stand_ins[path] = path
                else:
                    stand_ins[path].symlink_to(path)
        for index, path in enumerate(libraries):
            if path not in stand_ins:
                stand_ins[path] = Path(folder, f"{index}-{path.name}")
                stand_ins[path].write_bytes(_with_new_names(path, renamed))
        # A library with no search path of its own finds only what is loaded. Each pass loads one more level at least.
        pending = [stand_ins[path] if name in taken else path for name, path in files.items()]
        for _ in files:
            pending = [path for path in pending if not _handle(bytes(path), os.RTLD_NOW)]
        yield tuple(stand_ins[path] for path in libraries)


@functools.cache
def _files_by_soname(libraries: tuple[Path, ...]) -> dict[bytes, Path]:
    """Return the file that each soname would stand for if nothing else had been loaded."""
    found: dict[bytes, Path] = {}
    for path in libraries:
        listing = subprocess.run(["ldd", path], capture_output=True, check=False).stdout
        found |= {name: Path(os.fsdecode(file)) for name, file in re.findall(rb"(\S+) => (/.*) \(0x", listing)}
    found |= {name: path for path in libraries for name in _strings(path, _SONAME)}
    found = {name: path for name, path in found.items() if not _RUNTIME.match(name) and b"/" not in name}
    # A library with no soname is known by its path, and can clash with another only through its symbols.
    return found | {bytes(path): path for path in libraries if path not in found.values() and _unique_symbols(path)}


@functools.cache
def _new_name(name: bytes, files: object) -> bytes:
    """Put a number in place of ``.so``. Thread pools are recognised by how a library's name starts, so that stays."""
    if b"/" in name:
        return b"%b/%03x" % (_OWN_FOLDER, next(_numbers))
    at = name.rfind(b".so") if b".so" in name else len(name) - 3
    return b"%b%03x%b" % (name[:at], next(_numbers), name[at + 3 :])


def _handle(name: bytes, mode: int = os.RTLD_NOLOAD) -> int | None:
    """Identify the library that has this soname or path. By default it must be loaded already."""
    with suppress(OSError):
        return ctypes.CDLL(os.fsdecode(name), mode)._handle
    return None


@functools.cache
def _sections(path: Path) -> dict[bytes, bytes]:
    """Return the sections that the loader reads. A file that it could not load has none."""
    from llvmlite.binding import ObjectFileRef

    with path.open("rb") as file:
        if file.read(5) != b"\x7fELF\x02":
            return {}
    binary = ObjectFileRef.from_path(str(path))
    return {part.name(): part.data() for part in binary.sections() if (part.name() or b"").startswith(b".dyn")}


def _strings(path: Path, *tags: int) -> list[bytes]:
    """Return the sonames or search paths that a library's dynamic section lists under some tags."""
    sections = _sections(path)
    entries = struct.iter_unpack("qQ", sections.get(b".dynamic", b""))
    return [sections[b".dynstr"][at:].partition(b"\0")[0] for tag, at in entries if tag in tags]


@functools.cache
def _unique_symbols(path: Path) -> list[bytes]:
    sections = _sections(path)
    table, strings = sections.get(b".dynsym", b""), sections.get(b".dynstr", b"")
    starts = (at for at, info in struct.iter_unpack(f"IB{_SYMBOL_BYTES - _INFO - 1}x", table) if info >> 4 == _UNIQUE)
    return [name for at in starts if not _OF_STD.match(name := strings[at : strings.index(0, at)])]


def _with_new_names(path: Path, renamed: Mapping[bytes, bytes]) -> bytes:
    """Return a library with its sonames replaced, which looks for its dependencies beside itself."""
    sections = _sections(path)
    folders = [text for text in _strings(path, _RPATH, _RUNPATH) if len(text) >= len(_OWN_FOLDER)]
    new = dict.fromkeys(folders, _OWN_FOLDER) | dict(renamed)
    strings = b"\0".join(new.get(text, text).ljust(len(text), b"\0") for text in sections[b".dynstr"].split(b"\0"))
    symbols = bytearray(sections[b".dynsym"])
    infos = symbols[_INFO::_SYMBOL_BYTES]
    symbols[_INFO::_SYMBOL_BYTES] = bytes(_WEAK << 4 | info & 15 if info >> 4 == _UNIQUE else info for info in infos)
    return path.read_bytes().replace(sections[b".dynstr"], strings).replace(sections[b".dynsym"], symbols)
