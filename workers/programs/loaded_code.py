"""Find the machine code that a program ran, so that it can be checked against an ISA cap.

glibc's loader logs each executable and library that a process and its children load, even by ``dlopen``.
"""

import os
import platform
import re
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from kernelfleet.workers.building import instructions
from kernelfleet.workers.detection.caps import Cap
from kernelfleet.workers.model.records import Hardware

_LOADED = re.compile(rb"^ *\d+:\t(?:calling init|initialize program): (.+)", re.MULTILINE)
#: The languages' runtimes, which a compiled variant may use under a cap too, and what the shell's commands load.
_RUNTIME = re.compile(
    r"ld-|lib(c|m|dl|rt|util|pthread|gomp|omp|stdc\+\+|c\+\+(abi)?|gcc_s|atomic|gfortran|selinux|pcre2-8|tinfo)[.-]"
)
#: The interpreter, and what its standard library loads whether or not a benchmark uses it.
_OF_PYTHON = re.compile(r".*/lib-dynload/|.*/(lib)?python[\d.]*[^/]*$|.*/lib(crypto|ssl|z|zstd|bz2|lzma|ffi)\.so")
_ELF = b"\x7fELF"


def can_be_checked(hardware: Hardware) -> bool:
    return instructions.can_be_read(hardware) and platform.libc_ver()[0] == "glibc"


def tracing_to(folder: Path) -> dict[str, str]:
    """Return the variables that make every process log what it loads, to a file of its own in ``folder``."""
    return {"LD_DEBUG": "files", "LD_DEBUG_OUTPUT": str(folder / "loaded")}


def files_of(logs: Path, words: Sequence[str], root: Path, folder: Path) -> list[Path]:
    """Return the code that the logs name, that the command's ``words`` name, or that a script may have started unseen.

    ``root`` is the top of the build, and ``folder`` is where the command ran.
    """
    names = {os.fsdecode(name) for log in logs.iterdir() for name in _LOADED.findall(log.read_bytes())}
    paths = {folder / name if "/" in name else Path(shutil.which(name) or "/") for name in (*names, *words[:1])}
    paths |= {folder / word for word in words if "/" in word}
    found = {path.resolve() for path in paths if _start_of(path).startswith(_ELF)}
    is_unseen = not any(path.is_relative_to(root.resolve()) for path in found)
    return sorted(found | set(_static_executables(root)) if is_unseen else found)


def not_exempt(files: Sequence[Path], root: Path, cap: Cap) -> Iterator[Path]:
    """Leave out the runtimes, and the libraries that the cap's variables limit. The project's own files come first."""
    is_python = any(re.match(r"(lib)?python\d", path.name) for path in files)
    obedient = re.compile("|".join(rf"/(lib)?{name.removesuffix('_rt')}[/._]" for name in cap.modules) or "(?!)")
    for path in sorted(files, key=lambda path: not path.is_relative_to(root.resolve())):
        is_own = path.is_relative_to(root.resolve()) and "site-packages" not in path.parts
        is_exempt = (
            _RUNTIME.match(path.name) or obedient.search(str(path)) or (is_python and _OF_PYTHON.match(str(path)))
        )
        if is_own or not is_exempt:
            yield path


def _static_executables(root: Path) -> Iterator[Path]:
    """Yield the executables that need no loader, and so are in no log."""
    for path in root.rglob("*"):
        start = _start_of(path) if ".so" not in path.suffixes and os.access(path, os.X_OK) else b""
        if start.startswith(_ELF) and b"/ld-linux" not in start:
            yield path.resolve()


def _start_of(path: Path) -> bytes:
    if not os.path.isfile(path) or not os.access(path, os.R_OK):  # noqa: PTH113  Path's raises on a long name.
        return b""
    with path.open("rb") as file:
        return file.read(4096)
