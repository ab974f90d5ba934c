"""Options that several commands share."""

import enum
import functools
import inspect
import os
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer


class Format(enum.StrEnum):
    table = "table"
    json = "json"
    csv = "csv"


class GateFormat(enum.StrEnum):
    table = "table"
    json = "json"
    csv = "csv"
    markdown = "markdown"


ShownByGate = Annotated[
    GateFormat, typer.Option("--format", help="How to print the rows. Markdown suits a pull request.")
]
Db = Annotated[
    str | None,
    typer.Option("--db", metavar="URL_OR_PATH", help="The database. Default: KERNELFLEET_DB, else ./kernelfleet.db."),
]


def _choose_project(name: str | None) -> str | None:
    """The option is a way to set the variable, which every service and child process reads."""
    if name is not None:
        os.environ["KERNELFLEET_PROJECT"] = name
    return name


Project = Annotated[
    str | None,
    typer.Option(
        "--project",
        metavar="NAME",
        callback=_choose_project,
        help="The project, or * to read all. Default: KERNELFLEET_PROJECT, kernelfleet.toml's, or the repository's.",
    ),
]
Measure = Annotated[
    str | None, typer.Option("--measure", metavar="NAME", help="Only this measure, such as time, peak_memory or error.")
]
Shown = Annotated[Format, typer.Option("--format", help="How to print the rows.")]
Targets = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="SUITE|FILE",
        help="Your benchmark file or kernelfleet.toml; or a built-in suite: quick, full, or a name such as linear.",
    ),
]
Filters = Annotated[
    list[str] | None,
    typer.Option(
        "-k",
        metavar="TEXT",
        help="Only variants whose id, such as dot[n=4096]/simd, contains all of these words. Repeat it to select more.",
    ),
]
Gguf = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Take the quantised kernels' cases from this GGUF model's tensors.")
]
Isa = Annotated[
    str | None,
    typer.Option(
        "--isa",
        metavar="LIST",
        help="Limit the CPU to these instruction sets: native, avx512, avx2, sse2 or neon. "
        "Each counts as a machine of its own, such as NAME+avx2.",
    ),
]
ByValue = Annotated[bool, typer.Option("--by-value", help="Order by work for a unit of money, not by speed.")]
Cpu = Annotated[str | None, typer.Option(metavar="WORDS", help="Only machines whose CPU's name has these words.")]
Gpu = Annotated[
    str | None, typer.Option(metavar="WORDS|any|none", help="Only machines whose GPU's name has these words.")
]
MaxPrice = Annotated[float | None, typer.Option(metavar="PER_HOUR", help="Only machines that cost at most this.")]
Models = Annotated[
    list[Path] | None,
    typer.Option("--model", metavar="GGUF", help="A model to predict the speed of, or a folder of them. Repeatable."),
]
Known = Annotated[
    list[Path] | None,
    typer.Option(metavar="GGUF", help="A model that has stored llama-bench results, or a folder of them. Repeatable."),
]
Output = Annotated[
    Path | None, typer.Option("-o", "--output", metavar="FILE", help="The file to write. Default: standard output.")
]
RunName = Annotated[
    str | None, typer.Option("--run", metavar="RUN", help="The run's number. Default: the last one started.")
]


def inherited_db(context: typer.Context, db: str | None) -> str | None:
    """Return a subcommand's ``--db``, which may also be given before the subcommand's name."""
    return db or (context.parent.params["db"] if context.parent else None)


def expanding(group: type) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Return a decorator that turns each field of the dataclass ``group`` into an option of a command.

    The command receives them together, as an instance of ``group`` in its first parameter.
    """
    shared = inspect.signature(group).parameters

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        command_parameters = list(inspect.signature(command).parameters.values())[1:]
        required = [parameter for parameter in command_parameters if parameter.default is parameter.empty]
        parameters = [*required, *shared.values(), *command_parameters[len(required) :]]

        @functools.wraps(command)
        def expanded(**values: Any) -> None:
            command(group(**{name: values.pop(name) for name in shared}), **values)

        expanded.__signature__ = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in parameters])  # type: ignore[attr-defined]
        expanded.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return expanded

    return decorate
