"""Finds and runs compilers."""

import functools
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from kernelfleet.workers.building.errors import CannotMeasure
from kernelfleet.workers.system.exit_codes import signal_name

_ERROR = re.compile(r"\b(error|fatal)\b\s*(#[\w-]+)?:|undefined reference|multiple definition|\bld: (?!warning)", re.I)
_LISTED_HEADER = re.compile(r"\.+ ")
_QUOTED_SOURCE = re.compile(r"\d* *\|")
_MOST_CHARACTERS_OF_AN_ERROR = 400


class Toolchain:
    """How to drive one family of compilers. This class serves gcc and clang, and a subclass serves nvcc."""

    #: Environment variables that affect the compiler's output, and so are part of the build cache's key.
    variables: tuple[str, ...] = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH")
    #: The suffix of the C++ wrapper that kernelfleet generates: ``.cpp``, or ``.cu`` for nvcc.
    cxx_suffix = ".cpp"

    def candidates(self, is_cxx: bool) -> tuple[str, Sequence[str]]:
        """Return the variable that names a host's compiler, and the programs to look for if it is not set."""
        return ("CXX", ("c++", "g++", "clang++")) if is_cxx else ("CC", ("cc", "gcc", "clang"))

    def version_in(self, output: str) -> str:
        """Pick the compiler's name and version from what ``--version`` prints."""
        return output.strip().partition("\n")[0]

    def compile_flags(self, given: Sequence[str]) -> list[str]:
        """Return the flags that go before the user's own, which are ``given``.

        Hidden visibility avoids calls through the PLT and allows inlining, as in an executable. A section for each
        function lets the linker drop the unused ones. ``-H`` lists the headers that were read, so that editing one
        causes a new build.
        """
        return ["-fPIC", "-fvisibility=hidden", "-ffunction-sections", "-fdata-sections", "-H"]

    def link_flags(self, options: Sequence[str]) -> list[str]:
        """Return the flags that make a shared library, and that pass these options to the linker."""
        return ["-shared", *(word for option in options for word in ("-Xlinker", option))]


@dataclass(frozen=True)
class Compiler:
    command: tuple[str, ...]
    version: str


def find_compiler(toolchain: Toolchain, chosen: str | None, is_cxx: bool, folder: Path, seconds: float) -> Compiler:
    """Return the compiler that a variant has ``chosen``, or else the host's. ``seconds`` is a timeout.

    Raise `CannotMeasure` if this host lacks it.
    """
    variable, default_names = toolchain.candidates(is_cxx)
    requested = chosen or os.environ.get(variable)
    for name in [requested] if requested else default_names:
        if command := _command(name, folder):
            version = _version_output(command, seconds)
            if isinstance(version, CannotMeasure):
                raise CannotMeasure(version.status, version.reason)
            return Compiler(command, toolchain.version_in(version) or Path(command[0]).name)
    if requested:
        origin = "" if chosen else f" ({variable})"
        raise CannotMeasure("skipped", f"needs the compiler {requested}{origin}: not installed")
    raise CannotMeasure("skipped", f"needs a compiler: install {' or '.join(default_names)}, or set {variable}")


def _command(name: str, folder: Path) -> tuple[str, ...] | None:
    """Resolve a program, whose path may hold spaces, or else a command such as ``ccache gcc``."""
    commands = [[name]]
    with suppress(ValueError):  # shlex refuses unbalanced quotes.
        commands.append(shlex.split(name) or [name])
    for program, *words in commands:
        if found := shutil.which(folder / program if "/" in program else program):
            return (str(Path(found).absolute()), *words)
    return None


@functools.cache
def _version_output(command: tuple[str, ...], seconds: float) -> str | CannotMeasure:
    """Ask a compiler for its version. A failure is returned, because `functools.cache` keeps no exceptions."""
    try:
        return run_compiler([*command, "--version"], None, seconds)
    except CannotMeasure as failure:
        return failure


class CompileError(CannotMeasure):
    """A compiler has refused its input.

    The reason is the first error line of its ``output``. If there is none, it is ``fallback`` and the last line.
    """

    def __init__(self, output: str, fallback: str) -> None:
        lines = [line.strip() for line in output.splitlines() if line.strip() and not _LISTED_HEADER.match(line)]
        # A line of the source that is quoted under a warning may hold the word "error" too.
        first = next((line for line in lines if _ERROR.search(line) and not _QUOTED_SOURCE.match(line)), None)
        reason = first or (f"{fallback}: {lines[-1]}" if lines else fallback)
        super().__init__("crashed", reason[:_MOST_CHARACTERS_OF_AN_ERROR])
        self.output = output


def run_compiler(command: Sequence[str], folder: Path | None, seconds: float, scratch: Path | None = None) -> str:
    """Run a compiler and return what it printed, or raise `CannotMeasure`."""
    name = Path(command[0]).name
    variables = os.environ | {"LC_ALL": "C"} | ({"TMPDIR": str(scratch)} if scratch else {})
    try:
        process = subprocess.Popen(
            command,
            cwd=folder,
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
    except OSError as error:
        raise CannotMeasure("crashed", f"cannot start {name}: {error.strerror}") from error
    with process:
        try:
            output = process.communicate(timeout=seconds)[0].decode(sys.getfilesystemencoding(), "replace")
        except subprocess.TimeoutExpired:
            _kill_with_children(process.pid)
            raise CannotMeasure("timeout", f"{name} did not end within {seconds:g} s; raise --timeout") from None
    if process.returncode < 0:
        raise CannotMeasure("crashed", f"{name} was killed by {signal_name(process.returncode)}")
    if process.returncode:
        shortened = output.replace(f"{folder}/", "") if folder else output
        raise CompileError(shortened, f"{name} exited with code {process.returncode}")
    return output


def _kill_with_children(pid: int) -> None:
    """Kill a compiler and its children one by one. Killing their process group would kill this process too."""
    parent = psutil.Process(pid)
    for process in [parent, *parent.children(recursive=True)]:
        with suppress(psutil.Error):
            process.kill()
