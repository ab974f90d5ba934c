"""Turns one configuration of a compiled variant into a shared library that this machine may run."""

import functools
import os
import re
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from kernelfleet.kernels.api import Params, macro_flags
from kernelfleet.kernels.api.compiled_files import split_flags, within
from kernelfleet.kernels.api.compiled_variant import HEADERS, Compiled, language_of
from kernelfleet.kernels.host.cache import host_folder, sources_hash
from kernelfleet.workers.building import cache, entry, instructions
from kernelfleet.workers.building.errors import CannotMeasure
from kernelfleet.workers.building.toolchain import CompileError, Compiler, Toolchain, find_compiler, run_compiler
from kernelfleet.workers.model.records import NATIVE, Hardware, Status, digest

#: System libraries that a variant may link with even under an ISA cap, as numba's variants also do.
_RUNTIME_LIBRARIES = {"m", "c", "dl", "rt", "pthread", "gomp", "omp", "stdc++", "c++", "atomic"}
#: Matches gcc's and clang's errors for an intrinsic that the target CPU lacks.
_LACKS_FEATURE = re.compile(r"target specific option mismatch|(requires|needs) target feature|needs isa option")
#: The builds that have failed in this process, by cache key, so that they are not retried for every case.
_failures: dict[str, CannotMeasure] = {}


@dataclass(frozen=True)
class Library:
    """A shared library that holds a variant's function."""

    path: Path
    symbol: str
    #: Whether the symbol is a variable that holds the function's address, and not the function itself.
    is_indirect: bool = False
    #: The project's shared libraries that it was linked with.
    needs: tuple[Path, ...] = ()


class Build:
    """One configuration of a variant on one machine. Any step may raise `CannotMeasure`."""

    def __init__(
        self,
        code: Compiled,
        config: Params,
        toolchain: Toolchain,
        hardware: Hardware,
        seconds: float,
        cap_cpu: str | None = None,
    ) -> None:
        """Prepare a build; `run` carries it out.

        ``seconds`` is the timeout for all compiler calls together. Under an ISA cap, ``cap_cpu`` is the ``-march``
        value that stands for the cap, such as ``x86-64-v3``.
        """
        self._code, self._config, self._toolchain, self._hardware = code, config, toolchain, hardware
        self._seconds, self._cap_cpu = seconds, cap_cpu
        self._languages = {language_of(path) for path in code.sources}
        self._is_cxx = code.declaration.is_cxx or bool(self._languages & {"c++", "gpu"})
        self._binaries = [path for path in code.sources if language_of(path) == "library"]
        self._binaries += filter(None, code.linked.values())
        self._shared = tuple(path for path in self._binaries if path.suffix not in (".a", ".o"))
        #: Known once `run` has found it. A ready-made library has none.
        self.compiler: Compiler | None = None

    def run(self) -> Library:
        """Return the library, from the cache if it is there."""
        code = self._code
        for path in [*code.sources, *self._binaries]:
            if path not in code.files:
                status: Status = "skipped" if path in self._binaries else "crashed"
                raise CannotMeasure(status, f"needs {os.path.relpath(path, code.folder)}, which this host lacks")
        self._check_cap_can_be_enforced()
        if self._shared:  # Shared libraries are loaded from their original paths, and are not copied to the cache.
            self._refuse_if_edited()
        if len(code.sources) == 1 and code.sources[0] in self._shared:
            return Library(code.sources[0], code.declaration.name, needs=self._shared[1:])
        self.compiler = find_compiler(self._toolchain, code.compiler, self._is_cxx, code.folder, self._seconds)
        key = self._key(self.compiler)
        if key in _failures:
            raise CannotMeasure(_failures[key].status, _failures[key].reason)
        try:
            built = cache.look_up(key, code.folder) or self._build(self.compiler, key)
        except CannotMeasure as failure:
            _failures[key] = CannotMeasure(failure.status, failure.reason)
            raise
        self._refuse_instructions(built.extensions)
        if _defining_source(code):
            return Library(cache.library_path(key), entry.ENTRY, is_indirect=True, needs=self._shared)
        return Library(cache.library_path(key), code.declaration.name, needs=self._shared)

    def _key(self, compiler: Compiler) -> str:
        code, hardware = self._code, self._hardware
        program = Path(compiler.command[0]).stat()
        return digest(
            [
                [code.identity, [os.path.relpath(path, code.folder) for path in code.files], code.flags],
                [macro_flags(self._config), [str(path) for path in self._shared]],
                [compiler.command, compiler.version, program.st_size, program.st_mtime_ns],
                [hardware.cpu, hardware.cpu_signature, hardware.features, hardware.isa, hardware.gpus],
                [os.environ.get(name) for name in self._toolchain.variables],
                sources_hash(Path(__file__).parent),
            ]
        )

    def _build(self, compiler: Compiler, key: str) -> cache.CacheEntry:
        code = self._code
        with tempfile.TemporaryDirectory(dir=host_folder("builds")) as scratch:
            library = Path(scratch, "variant.so")
            try:
                output = self._compile(compiler, library)
            finally:
                self._refuse_if_edited()
            self._refuse_overridden_macros(output)
            # The compiler's -H flag prints each header that it reads, after a row of dots.
            headers = {within(code.folder, name) for name in re.findall(r"^\.+ (.+)", output, re.MULTILINE)}
            extensions = instructions.extensions_in(library) if instructions.can_be_read(self._hardware) else {}
            return cache.put(key, code.folder, library, headers - code.files.keys(), extensions)

    def _compile(self, compiler: Compiler, library: Path) -> str:
        """Run the compiler and return what it printed. It runs once, unless there is both C and C++."""
        code = self._code
        scratch = library.parent
        deadline = time.monotonic() + self._seconds
        defining = _defining_source(code)
        inputs = [path for path in code.sources if path != defining and path.suffix not in HEADERS]
        if defining:
            inputs.insert(0, self._write_entry(defining, scratch))
        macros = [*(f"-U{name}" for name in self._config), *macro_flags(self._config)]
        toolchain_flags = self._toolchain.compile_flags(code.flags)

        def run(flags: Sequence[str], *rest: str | Path) -> str:
            command = instructions.with_cap([*compiler.command, *toolchain_flags, *flags, *macros], self._cap_cpu)
            seconds = max(0.1, round(deadline - time.monotonic(), 1))
            return run_compiler([*command, *map(str, rest)], code.folder, seconds, scratch)

        # Leave out the -l flags here. `_link_flags` puts them last, because the linker searches a library only for
        # symbols that earlier files left undefined.
        flags = [flag for flag in code.flags if not (flag.startswith("-l") and flag[2:] in code.linked)]
        output = ""
        try:
            for index, path in enumerate(inputs):
                if self._is_cxx and path.suffix == ".c":
                    inputs[index] = scratch / f"{index}.o"
                    output += run(_with_standard(flags, is_cxx=False), "-c", "-x", "c", path, "-o", inputs[index])
            flags = _with_standard(flags, self._is_cxx)
            return output + run(flags, *inputs, *self._link_flags(compiler, scratch), "-o", library)
        except CompileError as error:
            if "-march=native" in code.flags and _LACKS_FEATURE.search(error.reason):
                raise CannotMeasure("skipped", f"uses an intrinsic that this machine lacks: {error.reason}") from error
            reason = entry.explain(error, code.declaration, defining) if defining else error.reason
            raise CannotMeasure("crashed", reason.replace(f"{scratch}/", "")) from error

    def _write_entry(self, defining: Path, scratch: Path) -> Path:
        is_cxx = self._is_cxx and defining.suffix != ".c"
        path = scratch / f"entry{self._toolchain.cxx_suffix if is_cxx else '.c'}"
        path.write_bytes(os.fsencode(entry.entry_source(self._code.declaration, defining, is_cxx)))
        return path

    def _link_flags(self, compiler: Compiler, scratch: Path) -> list[str]:
        code = self._code
        options = []
        if sys.platform == "linux":
            # With one symbol exported, nothing binds to another configuration's functions or static variables.
            exported = entry.ENTRY if _defining_source(code) else code.declaration.plain_name
            (scratch / "exports").write_text(f"{{ global: {exported}; local: *; }};")
            options = [f"--version-script={scratch / 'exports'}", "-Bsymbolic", "--gc-sections"]
            options.append(f"--undefined={exported}")  # Nothing else would take the function out of an archive.
        # A library that the linker finds through -L must be found again when the variant is loaded.
        for flag, folder in split_flags(code.flags):
            if folder and flag == "-L":
                options += ["-rpath", str(within(code.folder, folder))]
        libraries = [str(path) if path else f"-l{name}" for name, path in code.linked.items()]
        if self._is_cxx and not any("++" in Path(word).name for word in compiler.command):
            libraries.append("-lstdc++")
        return [*self._toolchain.link_flags(options), *libraries, "-lm"]

    def _refuse_if_edited(self) -> None:
        """Fail if a source was edited after it was hashed, since its results would be stored under the wrong hash."""
        for path, content in self._code.files.items():
            if not path.is_file() or path.read_bytes() != content:
                raise CannotMeasure("lost", f"{path.name} changed during the run; --resume measures the stored copy")

    def _refuse_overridden_macros(self, output: str) -> None:
        for name in self._config:
            if re.search(rf"""['"]{name}['"] (macro )?redefined""", output):
                advice = f"put its #define between #ifndef {name} and #endif"
                raise CannotMeasure("crashed", f"the source defines {name} itself, so tune cannot set it; {advice}")

    def _check_cap_can_be_enforced(self) -> None:
        """Skip the variant if it cannot be shown to stay within the ISA cap. This needs no compiling."""
        isa = self._hardware.isa
        if isa == NATIVE:
            return
        if not instructions.can_be_read(self._hardware):
            raise CannotMeasure(
                "skipped",
                f"only x86-64 code can be checked, so compiled code cannot be limited to {isa}; run it without --isa",
            )
        for name, path in self._code.linked.items():
            if path is None and name not in _RUNTIME_LIBRARIES:
                raise CannotMeasure(
                    "skipped",
                    f"links with {name}, which picks its own instructions, so it cannot be limited to {isa}; "
                    "run it without --isa",
                )
        for path in self._shared:
            if reason := instructions.above_cap(instructions.extensions_of_file(path), self._hardware):
                raise CannotMeasure("skipped", f"{path.name} {reason}")

    def _refuse_instructions(self, used: dict[str, str]) -> None:
        """Skip the variant if it uses x86 extensions that are above the ISA cap, or missing from this CPU.

        ``used`` comes from `instructions.extensions_in`.
        """
        if self._hardware.isa != NATIVE:
            reason = instructions.above_cap(used, self._hardware)
        elif self._languages <= {"c", "c++"} and not self._binaries:
            # Check only pure C and C++, where the linker has dropped every unreachable function. Assembly or a library
            # may hold code for other CPUs that never runs.
            reason = instructions.beyond_host(used)
        else:
            reason = None
        if reason:
            raise CannotMeasure("skipped", reason)


_defining_source = functools.cache(entry.defining_source)


def _with_standard(flags: Sequence[str], is_cxx: bool) -> list[str]:
    """Return the flags without a ``-std`` that belongs to the other language."""
    return [flag for flag in flags if not flag.startswith("-std=") or ("++" in flag) == is_cxx]
