"""A project's ``kernelfleet.toml``, as a plan holds it.

Which benchmarks a program has is known only once it has run. So a plan expects just one result for each program and set
of parameters. This is the program's *planned result*, and says how the program as a whole ended. Each benchmark that
the program reports becomes a further result, with the program's name in `Result.program`.
"""

from typing import Literal, NotRequired, TypedDict, get_args

from kernelfleet.workers.model.records import Result

PROJECT_FILE = "kernelfleet.toml"
#: ``PROGRAM`` is both the `Task.origin` of a program and the `Result.role` of its planned result. ``DEFAULT_VARIANT``
#: is the variant's name in that task and that result, since a program has no variants of its own.
PROGRAM, DEFAULT_VARIANT = "program", "default"
#: The key of an ordinary plan's only project. The plan of an ``ab`` has one under each side's name.
ONLY = ""
Format = Literal["google-benchmark", "llama-bench", "pytest-benchmark", "bencher", "time"]
FORMATS = get_args(Format)


class Program(TypedDict):
    command: str
    format: Format
    needs: str
    #: A command that verifies the program before it is timed, by exiting with code 0.
    check: str | None
    timeout: float | None
    threads: int | Literal["all"]
    env: dict[str, str]
    #: Paths that must exist on the host.
    inputs: list[str]
    #: The file whose size is the measure ``code_size``.
    size: NotRequired[str]


class Project(TypedDict):
    #: The path of the ``kernelfleet.toml``, on the driver's host.
    file: str
    #: ``tree`` is the hash that names the archive of the project's files (see `system.trees`). ``folder`` is where
    #: its commands run, relative to the top of that archive.
    tree: str
    folder: str
    #: The work trees that the run's projects were copied from, on the driver's host. Nothing may run from there.
    origins: list[str]
    build: str | None
    programs: dict[str, Program]
    #: Whether only the project's own Python imports what the build makes, so that the build must use that one too.
    has_own_python: bool
    #: The ``-k`` filters, which a host applies once a program has listed its benchmarks.
    filters: list[str]
    #: The folder in which the driver built the project in order to import its benchmark files, or None if it has no
    #: such files. Their paths in the plan start with this folder, which each host replaces with its own.
    built_at: str | None


def is_bookkeeping(result: Result) -> bool:
    """Say whether a result only records that a program succeeded, or that ``-k`` left the program out.

    Such a result has no time. It is stored, but not shown.
    """
    has_succeeded = result.role == PROGRAM and result.status == "ok" and not result.median_ns
    return has_succeeded or result.skip_kind == "not_chosen"
