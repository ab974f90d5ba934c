"""Read and check a ``kernelfleet.toml``."""

import math
import tarfile
import tomllib
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from kernelfleet.kernels.api import Params, benchmark, grid
from kernelfleet.kernels.api.needs import Needs
from kernelfleet.kernels.errors import InputError, unknown
from kernelfleet.workers.model.measures import MeasureDeclaration
from kernelfleet.workers.model.project import FORMATS, PROJECT_FILE, Program
from kernelfleet.workers.planning.declarations import declarations_of, project_name
from kernelfleet.workers.programs.commands import arguments_of, bare, placeholders, words_of

_MOST_BYTES = 1 << 20
_TOP_KEYS = ("project", "build", "benchmarks", "measures", "programs")
_PROGRAM_KEYS = (*Program.__annotations__, "params")


T = TypeVar("T")


@dataclass(frozen=True)
class ProjectFile:
    build: str | None
    benchmarks: list[str]
    programs: dict[str, Program]
    #: For each program, the parameter sets to run it with. A program with no ``params`` has one empty set.
    cases: dict[str, list[Params]]
    measures: dict[str, MeasureDeclaration] = field(default_factory=dict)


@dataclass(frozen=True)
class Declared:
    """What a project file says that matters beyond measuring."""

    project: str | None = None
    measures: dict[str, MeasureDeclaration] = field(default_factory=dict)
    has_programs: bool = False


def is_project_file(target: str) -> bool:
    return target.lower().endswith(".toml")


def read_project_file(path: Path) -> ProjectFile:
    return _read(path, _project)


def declared_for(path: Path) -> Declared | None:
    """Read a project file, or else the nearest one at or above a path within its repository. None if there is none."""
    folders = [path, *path.parents] if path.is_dir() else list(path.parents)
    top = next((place for place, folder in enumerate(folders) if (folder / ".git").exists()), 0)
    files = [path] if is_project_file(path.name) else [folder / PROJECT_FILE for folder in folders[: top + 1]]
    return next((_read(file, _declared) for file in files if file.is_file()), None)


def _declared(table: Mapping[str, Any]) -> Declared:
    name = project_name(table["project"]) if "project" in table else None
    return Declared(name, declarations_of(table.get("measures", {})), bool(table.get("programs")))


def _read(path: Path, convert: Callable[[Mapping[str, Any]], T]) -> T:
    try:
        if path.stat().st_size > _MOST_BYTES:
            raise InputError(f"it is larger than {_MOST_BYTES >> 20} MiB")
        return convert(tomllib.loads(path.read_text("utf-8-sig")))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except (InputError, tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path}: {error}") from None


def read_packed_project_file(archive: Path, member: str) -> ProjectFile:
    """Read the project file that is in the archive of a project's files."""
    with tarfile.open(archive) as packed:
        file = packed.extractfile(member)
        assert file
        return _project(tomllib.loads(file.read().decode("utf-8-sig")))


def _project(table: Mapping[str, Any]) -> ProjectFile:
    _refuse_unknown_keys(table, _TOP_KEYS)
    declared = table.get("programs", {})
    if not isinstance(declared, dict) or not all(isinstance(entry, dict) for entry in declared.values()):
        raise InputError("each program needs a table of its own, which starts with a line such as [programs.micro]")
    programs, cases = {}, {}
    for name, entry in declared.items():
        try:
            cases[name] = _cases(name, entry.get("params", {}))
            programs[name] = _program(entry, cases[name])
        except InputError as error:
            raise InputError(f"programs.{name}: {error}") from None
    benchmarks = _texts(table, "benchmarks")
    if any(Path(file).is_absolute() for file in benchmarks):
        raise InputError("benchmarks must be named relative to this file")
    if not programs and not benchmarks:
        raise InputError('it has nothing to measure; add a [programs.NAME] table, or benchmarks = ["bench.py"]')
    return ProjectFile(_text(table, "build"), benchmarks, programs, cases, _declared(table).measures)


def _program(entry: Mapping[str, Any], cases: list[Params]) -> Program:
    _refuse_unknown_keys(entry, _PROGRAM_KEYS)
    command, output_format = _command(entry, "command"), _text(entry, "format")
    if command is None:
        raise InputError('it lacks a command, such as command = "build/bench"')
    if output_format is None:
        raise InputError(f"it lacks a format; choose from {', '.join(FORMATS)}")
    if output_format not in FORMATS:
        raise unknown("format", output_format, FORMATS)
    timeout, threads = entry.get("timeout"), entry.get("threads", "all" if output_format == "llama-bench" else 1)
    if timeout is not None and not (type(timeout) in (int, float) and 0 < timeout < math.inf):
        raise InputError(f"timeout must be a positive number of seconds, not {timeout!r}")
    if threads != "all" and not (type(threads) is int and threads > 0):
        raise InputError(f'threads must be a positive whole number or "all", not {threads!r}')
    program = Program(
        command=command,
        format=output_format,  # type: ignore[typeddict-item]
        needs=str(Needs.parse(entry.get("needs", ""))),
        check=_command(entry, "check"),
        timeout=timeout,
        threads=threads,
        env=_variables(entry.get("env", {})),
        inputs=_texts(entry, "inputs"),
    )
    if size := _text(entry, "size"):
        program["size"] = size
    known = {"threads"} | set.intersection(*(set(case) for case in cases))
    texts = (bare(command), bare(program["check"] or ""), *program["env"].values(), *program["inputs"], size or "")
    for name in sorted({name for text in texts for name in placeholders(text)} - known):
        raise InputError(f"{unknown('parameter', name, known)} (write {{{{{name}}}}} for the braces themselves)")
    return program


def _cases(name: str, params: Any) -> list[Params]:
    """Expand a program's ``params`` into its sets of parameters.

    A table gives every combination of its values, each of which may be a list. A list of tables gives the combinations
    of each table in turn.
    """
    tables = params if isinstance(params, list) else [params]
    if not all(isinstance(table, dict) and not any(isinstance(v, dict) for v in table.values()) for table in tables):
        raise InputError("params must be a table such as { n = [1, 2] }, or a list of such tables")
    # Declaring it as a benchmark holds its name and parameters to the same rules as any other's.
    points = [point for table in tables for point in grid(**table)]
    return benchmark(points, reference=None, name=name)(_no_case).timed


def _no_case(*_: Any) -> Any:
    raise NotImplementedError("a program's case is never built")


def _variables(table: Any) -> dict[str, str]:
    if not isinstance(table, dict) or not all(type(value) in (str, int, float) for value in table.values()):
        raise InputError('env must be a table of text or numbers, such as { OMP_PROC_BIND = "true" }')
    for name, value in table.items():
        if not name or "=" in name or "\0" in f"{name}{value}":
            raise InputError(f"env cannot set {name!r}")
    return {name: str(value) for name, value in table.items()}


def _refuse_unknown_keys(table: Mapping[str, Any], known: tuple[str, ...]) -> None:
    unknown_keys = [key for key in table if key not in known]
    if unknown_keys and unknown_keys[0] in _TOP_KEYS:
        raise InputError(f"{unknown_keys[0]} belongs at the top of the file, above the first [programs.NAME] line")
    if unknown_keys:
        raise unknown("key", unknown_keys[0], known)


def _text(table: Mapping[str, Any], key: str) -> str | None:
    value = table.get(key)
    if value is not None and not (isinstance(value, str) and value.strip() and "\0" not in value):
        raise InputError(f"{key} must be text in quotes, not {value!r}")
    return value.strip() if value else None


def _command(table: Mapping[str, Any], key: str) -> str | None:
    command = _text(table, key)
    if command and not bare(command).strip():
        raise InputError(f"{key} is only a comment, so it would always pass; give a command, or remove it")
    try:
        if command:  # Options are looked for among a program's words, and a check's need only start it.
            (words_of if key == "command" else arguments_of)(command, defaultdict(int))
    except ValueError as error:
        raise InputError(f"{key} cannot be read: {str(error).lower()}") from None
    return command


def _texts(table: Mapping[str, Any], key: str) -> list[str]:
    value = table.get(key, [])
    values = [value] if isinstance(value, str) else value
    if not isinstance(values, list) or not all(isinstance(path, str) and path and "\0" not in path for path in values):
        raise InputError(f"{key} must be a list of paths in quotes, not {value!r}")
    return values
