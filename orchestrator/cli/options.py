"""Options that several commands share."""

import enum
from typing import Annotated

import typer


class Format(enum.StrEnum):
    table = "table"
    json = "json"
    csv = "csv"


Db = Annotated[
    str | None,
    typer.Option("--db", metavar="URL_OR_PATH", help="The database. Default: KERNELFLEET_DB, else ./kernelfleet.db."),
]
Shown = Annotated[Format, typer.Option("--format", help="How to print the rows.")]
Targets = Annotated[
    list[str] | None,
    typer.Argument(metavar="[SUITE|FILE.py]...", help="quick, full, a family, a benchmark, or your own file."),
]
Filters = Annotated[
    list[str] | None,
    typer.Option("-k", metavar="TEXT", help="Only ids that hold all of these words. Repeat it to add more."),
]
Isa = Annotated[
    str | None,
    typer.Option("--isa", metavar="LIST", help="Caps, each a machine of its own: native, avx512, avx2, sse2, neon."),
]
RunName = Annotated[str | None, typer.Option("--run", metavar="RUN", help="Default: the newest.")]
