"""Describe a compiled variant: an implementation of a benchmark in C, C++, assembly or CUDA, or in a shared library.

`compiled` checks and records the sources, the declaration and the flags. Nothing is built here, since each host builds
with its own compiler. docs/compiled.md is the manual.
"""

import functools
import hashlib
import inspect
import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NoReturn

from kernelfleet.kernels.api import compiled_files
from kernelfleet.kernels.api.compiled_declaration import Declaration, check_callable, parse_declaration
from kernelfleet.kernels.api.compiled_files import is_installed, is_library, within
from kernelfleet.kernels.errors import InputError

PathName = str | os.PathLike[str]
Language = Literal["c", "c++", "assembly", "gpu", "library"]

#: Flags that start with ``-l`` but do not name a library.
_NOT_LIBRARIES = ("-l", "-lineinfo", "-lto")
HEADERS = (".h", ".hpp", ".hh", ".hxx", ".cuh")
_LANGUAGES: dict[str, Language] = {
    **dict.fromkeys((".c", ".h"), "c"),
    **dict.fromkeys((".cpp", ".cc", ".cxx", ".c++", ".C", ".hpp", ".hh", ".hxx"), "c++"),
    **dict.fromkeys((".s", ".S"), "assembly"),
    **dict.fromkeys((".cu", ".cuh"), "gpu"),
}


def language_of(path: Path) -> Language:
    """Return the language of a source, by its name."""
    if is_library(path):
        return "library"
    if path.suffix not in _LANGUAGES:
        raise InputError(
            f"cannot compile {path.name}: a source must end in {', '.join(_LANGUAGES)}; "
            "for another language, name the shared library that its own compiler makes"
        )
    return _LANGUAGES[path.suffix]


@dataclass(frozen=True, eq=False)
class Compiled:
    """What `compiled` returns. Each host builds it, in `kernelfleet.workers.building`."""

    #: The benchmark file's folder, in which the compiler runs.
    folder: Path
    sources: tuple[Path, ...]
    declaration: Declaration
    flags: tuple[str, ...]
    #: None stands for each host's default compiler.
    compiler: str | None
    #: The libraries to link with, each as a name or a path.
    libraries: tuple[str, ...]
    #: The ``-D`` flags, from all of the variant's tuning configurations, whose value may be the name of a header.
    tuned_flags: tuple[str, ...] = ()

    def __call__(self, *arguments: Any) -> NoReturn:
        raise TypeError("what compiled() returns cannot be called from Python; give it to variant() as it is")

    @property
    def device(self) -> Literal["cpu", "cuda"]:
        """The kind of device whose compiler builds it."""
        return "cuda" if "gpu" in map(language_of, self.sources) else "cpu"

    @functools.cached_property
    def linked(self) -> dict[str, Path | None]:
        """The file of each library that is named in ``libraries`` or by ``-l``; None for one that the linker finds."""
        folders = compiled_files.local_paths(self.folder, self.flags, ["-L"])

        def find(name: str) -> Path | None:
            if is_library(name):
                return within(self.folder, name)
            files = (folder / f"lib{name}{suffix}" for folder in folders for suffix in (".so", ".dylib", ".a"))
            return next(filter(Path.is_file, files), None)

        in_flags = [flag[2:] for flag in self.flags if flag.startswith("-l") and flag not in _NOT_LIBRARIES]
        return {name: find(name) for name in [*in_flags, *self.libraries]}

    @functools.cached_property
    def files(self) -> dict[Path, bytes]:
        """The sources, the project's headers and its libraries, as they were when first asked for."""
        roots = [*self.sources, *filter(None, self.linked.values())]
        return compiled_files.read_with_headers(self.folder, roots, self.flags + self.tuned_flags)

    @functools.cached_property
    def identity(self) -> list[str]:
        """The text from which the variant's code hash is made; see `fingerprint`.

        It names none of the project's folders, which differ between checkouts.
        """
        flags = []
        for flag, path in compiled_files.split_flags(self.flags):
            is_of_host = path is not None and is_installed(within(self.folder, path), self.folder)
            flags.append(f"{flag}{path}" if is_of_host else flag.replace(str(self.folder), "."))
        return [
            str(self.declaration),
            shlex.join(flags),
            Path(self.compiler or "").name,
            shlex.join(Path(name).name for name in self.libraries),
            *(f"{path.suffix} {hashlib.sha256(content).hexdigest()}" for path, content in self.files.items()),
        ]


def compiled(
    sources: PathName | Sequence[PathName],
    declaration: str,
    *,
    flags: str | Sequence[str] = "-O2",
    compiler: PathName | None = None,
    libraries: PathName | Sequence[PathName] = (),
) -> Compiled:
    """Describe a native function, to be given to `Benchmark.variant` in place of a Python one.

    ``sources`` are C, C++, assembly or CUDA files, or a shared library. Paths are relative to the benchmark file.
    ``declaration`` is the function's prototype, such as ``void scale(float *out, const float *x, int n)``. An array
    is passed as a pointer, and a number as the type that is declared. ``flags`` is a list, or text that is split as a
    shell would split it. ``compiler`` replaces each host's ``CC`` or ``CXX``. ``libraries`` are names, such as
    ``openblas``, or files to link with.
    """
    folder = _folder_of_importing_file()
    paths = tuple(dict.fromkeys(within(folder, name) for name in _texts("sources", sources)))
    if not paths:
        raise InputError("compiled needs at least one source")
    for path in paths:
        language_of(path)
    try:
        words = shlex.split(flags) if isinstance(flags, str) else _texts("flags", flags)
    except ValueError as error:
        raise InputError(f"cannot split the flags {flags!r}: {error}") from error
    if compiler is not None and not isinstance(compiler, str | os.PathLike):
        raise InputError(f"compiler must be a name or a path, such as 'clang', not {compiler!r}")
    parsed = parse_declaration(declaration)
    check_callable(parsed)
    chosen = os.fspath(compiler) if compiler else None
    return Compiled(folder, paths, parsed, tuple(words), chosen, tuple(_texts("libraries", libraries)))


def _texts(what: str, given: PathName | Sequence[PathName]) -> list[str]:
    listed = list(given) if isinstance(given, list | tuple) else [given]
    texts = [os.fspath(one) for one in listed if isinstance(one, str | os.PathLike)]
    if len(texts) < len(listed) or not all(text and "\0" not in text for text in texts):
        raise InputError(f"{what} must be text, a path or a list of them, not {given!r}")
    return texts


def _folder_of_importing_file() -> Path:
    """Return the folder of the file whose top-level code is running, even if it calls through a helper elsewhere."""
    frame = inspect.currentframe()
    while frame and not (frame.f_code.co_name == "<module>" and "__file__" in frame.f_globals):
        frame = frame.f_back
    return Path(frame.f_globals["__file__"]).resolve().parent if frame else Path.cwd()
