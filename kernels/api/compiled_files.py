"""Find the files that a compiled variant is made from, so that they can be hashed and sent to other hosts.

A compiled variant is an implementation of a benchmark in C, C++, assembly or CUDA, or in a shared library. Throughout
this file, ``folder`` is the folder of the benchmark file that declares it. Files under the system's own folders, such
as ``/usr``, are *installed*, and each host has its own. All others are the project's.

Headers are found by reading the sources, not by running a preprocessor. Every branch of an ``#if`` then counts, so the
answer is the same on each host, and on one that has no compiler.
"""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from kernelfleet.kernels.errors import InputError

HEADER_FOLDER_FLAGS = ("-I", "-iquote", "-isystem", "-idirafter")
FORCED_HEADER_FLAGS = ("-include", "-imacros")
PATH_FLAGS = (*HEADER_FOLDER_FLAGS, *FORCED_HEADER_FLAGS, "-L")

_LIBRARY = re.compile(r"\.(so(\.\d+)*|dylib|a|o)$")
#: Finds each included file, as its opening quote or bracket and its name.
_INCLUDE = re.compile(rb'(?:#[ \t]*(?:include|include_next|embed)|\.include|\.incbin)[ \t]*(["<])([^">\r\n\0]+)[">]')
_INCLUDE_OF_MACRO = re.compile(rb"#[ \t]*include[ \t]+[A-Za-z_]")
_QUOTED_FILE_NAME = re.compile(rb'(["<])([\w ./+-]+\.\w+)[">]')
_SYSTEM_FOLDERS = ("/usr", "/opt", "/lib", "/lib64", "/nix", "/Library", sys.prefix, sys.base_prefix)


def is_library(path: str | Path) -> bool:
    """Say from its name whether a file is already compiled: a shared or static library, or an object file."""
    return bool(_LIBRARY.search(str(path)))


def is_installed(path: Path, folder: Path) -> bool:
    """Say whether a path belongs to the host, and not to the project whose benchmark file is in ``folder``."""
    shared = Path(os.path.commonpath([path, folder]))
    return any(path.is_relative_to(top) and Path(top) not in shared.parents for top in _SYSTEM_FOLDERS)


def within(folder: Path, name: str | Path) -> Path:
    """Return the absolute path of a name that is relative to a folder, without ``..`` in it."""
    return Path(os.path.normpath(folder / name))


def split_flags(flags: Sequence[str]) -> Iterator[tuple[str, str | None]]:
    """Yield each flag with the path that it takes, if it takes one. ``-Ix`` and ``-I x`` give the same."""
    words = iter(flags)
    for word in words:
        flag = next((flag for flag in PATH_FLAGS if word.startswith(flag)), None)
        yield (flag, word.removeprefix(flag) or next(words, "")) if flag else (word, None)


def local_paths(folder: Path, flags: Sequence[str], wanted: Sequence[str]) -> list[Path]:
    """Return the paths that the flags in ``wanted``, such as ``-I``, are given. Installed paths are left out."""
    paths = [within(folder, path) for flag, path in split_flags(flags) if path is not None and flag in wanted]
    return [path for path in paths if not is_installed(path, folder)]


def read_with_headers(folder: Path, roots: Sequence[Path], flags: Sequence[str]) -> dict[Path, bytes]:
    """Return the contents of each of ``roots`` that exists, and of the project's headers that those include.

    ``flags`` give the folders to search, and may name a header for an ``#include MACRO``.
    """
    search = local_paths(folder, flags, HEADER_FOLDER_FLAGS)
    forced = [path for flag, path in split_flags(flags) if path and flag in FORCED_HEADER_FLAGS]
    contents: dict[Path, bytes] = {}

    def read(candidates: Sequence[Path]) -> None:
        for path in candidates:
            if path not in contents and os.path.isfile(path):  # noqa: PTH113  Path's raises on a name that is too long.
                try:
                    contents[path] = path.read_bytes()
                except OSError as error:
                    raise InputError(f"cannot read {path}: {error.strerror}") from error

    def read_named(names: Sequence[tuple[bytes, bytes]], beside: Path) -> None:
        for quote, name in names:
            places = [beside, folder, *search] if quote == b'"' else search
            paths = [within(place, os.fsdecode(name)) for place in places]
            read([path for path in paths if not is_installed(path, folder)])

    read(roots)
    read_named([(b'"', os.fsencode(name)) for name in forced], folder)
    count = 0
    while count < len(contents):
        count = len(contents)
        texts = {path: text for path, text in contents.items() if not is_library(path)}
        for path, text in texts.items():
            read_named(_INCLUDE.findall(text), path.parent)
        # The macro may stand for any file name that a source or a flag spells out.
        for path in [path for path, text in texts.items() if _INCLUDE_OF_MACRO.search(text)]:
            definitions = re.findall(rb"#[ \t]*define.*", b"\n".join(texts.values()))
            read_named(_QUOTED_FILE_NAME.findall(b"\n".join([*definitions, *map(os.fsencode, flags)])), path.parent)
    return contents
