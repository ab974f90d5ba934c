"""``prune`` and ``cache``, and what every command that deletes shares."""

from typing import Annotated

from typer import Context, Option, Typer

from kernelfleet.orchestrator.cli.options import Db, Format, Project, Shown
from kernelfleet.orchestrator.cli.output import say, show
from kernelfleet.orchestrator.formats.text import count, quantity
from kernelfleet.orchestrator.panels.blocks import Line, table

cache_app = Typer()

Yes = Annotated[bool, Option("--yes", help="Really do it. Without this, only show what would go.")]


def conclude(what: str, confirmed: bool) -> None:
    say(f"deleted {what}" if confirmed else f"nothing was deleted; --yes deletes {what}, for good")


def prune(
    before: Annotated[str, Option(metavar="TIME", help="A date, a time, or an age such as 90d.")],
    yes: Yes = False,
    db: Db = None,
    project: Project = None,
    shown: Shown = Format.table,
) -> None:
    """Drop old results' raw samples, to save space.

    Every median, interval, rank, measure, finding and acknowledgement stays. It covers all projects, unless one is
    named.
    """
    from kernelfleet.orchestrator.formats.timestamps import parse_timestamp_or_age
    from kernelfleet.orchestrator.services import care
    from kernelfleet.orchestrator.services.database import connect_whole

    time = str(parse_timestamp_or_age(before or " "))
    with connect_whole(db) as database:
        row = care.prune(database, time, yes)
    what = f"the samples of {count(row['results'], 'result')} in {count(row['runs'], 'run')}"
    show([row], shown, lambda: [Line(f"{what} before {time[:10]}: {quantity(row['sample_bytes'], 'bytes')}")])
    conclude("them", yes)


@cache_app.callback(invoke_without_command=True)
def cache(context: Context, db: Db = None, shown: Shown = Format.table) -> None:
    """Show what this host's cache holds, or clean it.

    What was used longest ago is deleted when it grows past KERNELFLEET_CACHE_LIMIT.
    """
    if not context.invoked_subcommand:
        _show_cache(shown)


@cache_app.command()
def clean(db: Db = None, shown: Shown = Format.table) -> None:
    """Delete all that can be made again, and is not in use."""
    from kernelfleet.orchestrator.services import care

    care.clean_cache()
    _show_cache(shown)


def _show_cache(shown: Format) -> None:
    from kernelfleet.orchestrator.services import care

    rows = care.cache_parts()
    lines = ([row["holds"], quantity(row["bytes"], "bytes"), row["folder"]] for row in rows)
    show(rows, shown, lambda: [table(lines, "holds", "size", "folder", numbers=["size"])])
    total, limit = sum(row["bytes"] for row in rows), rows[0]["limit_bytes"]
    say(f"{quantity(total, 'bytes')} in all, of a limit of {quantity(limit, 'bytes')}")
