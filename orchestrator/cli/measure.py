"""``run``, and the options that it shares with ``submit``."""

import dataclasses
import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer
from typer import Option

from kernelfleet.kernels.errors import InputError
from kernelfleet.orchestrator.cli.options import Db, Filters, Format, Gguf, Isa, Project, Shown, Targets, expanding
from kernelfleet.orchestrator.cli.output import say, show
from kernelfleet.orchestrator.panels.blocks import table
from kernelfleet.workers.model.plan import Settings

if TYPE_CHECKING:
    from kernelfleet.orchestrator.services.measuring import Order, RunRequest
    from kernelfleet.orchestrator.services.results import Report

Address = Annotated[
    str | None,
    Option(
        metavar="RAY",
        help="Measure a Ray cluster: its head's HOST:PORT, or auto for the one that this host is in. "
        "local starts a private Ray here. Default: this host, without Ray.",
    ),
]
Details = Annotated[bool, Option("--details", help="Print a table of every variant of every case, not the summary.")]


@dataclass(frozen=True)
class Selection:
    """What to measure, where and how. Each field is an option of the commands that start a run."""

    targets: Targets = None
    filters: Filters = None
    gguf: Gguf = None
    isa: Isa = None
    on: Annotated[
        list[str] | None,
        Option(
            metavar="MATCH",
            help="Only hosts that match a name, a pattern (gpu-*), a Ray label (rack=7), a hardware class or CPU "
            "features (avx512f). Repeatable.",
        ),
    ] = None
    one_per_class: Annotated[
        bool, Option("--one-per-class", help="Measure only one host of each kind of hardware.")
    ] = False
    expect: Annotated[
        list[str] | None,
        Option(
            metavar="NAMES|COUNT",
            help="The hosts that must take part (a,b), or how many (8). If one is absent, the exit code is 3.",
        ),
    ] = None
    join_timeout: Annotated[float, Option(metavar="SECONDS", min=0, help="How long to wait for expected hosts.")] = 30.0
    label: Annotated[list[str] | None, Option(metavar="K=V", help="Tag the run, as in job=nightly. Repeatable.")] = None
    cpus: Annotated[str | None, Option(metavar="LIST", help="The CPUs to measure on, such as 2-3.")] = None
    check: Annotated[bool, Option("--check", help="Verify without timing, and print a summary for a bug report.")] = (
        False
    )
    timeout: Annotated[float, Option(metavar="SECONDS", help="The time limit for one variant of one case.")] = (
        Settings.timeout
    )
    budget: Annotated[float, Option(metavar="SECONDS", help="How long to sample each variant of each case.")] = (
        Settings.budget
    )
    memory: Annotated[
        float | None,
        Option(metavar="GIB", help="The memory limit of a measuring process. Default: 80% of what is free."),
    ] = None
    wait: Annotated[
        float,
        Option(
            metavar="SECONDS",
            help="How long to wait for a host that another run is using, or for a database that is down.",
        ),
    ] = Settings.wait
    counters: Annotated[
        str | None, Option(metavar="LIST", help="Also count these events, such as instructions,cycles,page_faults.")
    ] = None
    branch: Annotated[
        str | None,
        Option(metavar="NAME", help="The branch to store the run under. Default: git's, else the CI system's."),
    ] = None
    resume: Annotated[
        str | None, Option(metavar="RUN", help="Finish the run with this number, measuring only what it lacks.")
    ] = None

    def request(self) -> "RunRequest":
        """Read the chosen benchmarks and plan a run, or else name the run that is to be resumed."""
        from kernelfleet.orchestrator.services.measuring import RunRequest, plan_run

        if self.resume is None:
            return plan_run(self.order(), say)
        given = [f.name for f in dataclasses.fields(self) if getattr(self, f.name) not in (f.default, [])]
        offending = [name for name in given if name not in ("resume", "join_timeout")]
        if offending:
            option_names = {"targets": "a suite or file", "filters": "-k"}
            option = option_names.get(offending[0], f"--{offending[0].replace('_', '-')}")
            raise InputError(f"--resume follows the run's own plan, so it does not go with {option}")
        return RunRequest(resume=self.resume, join_timeout=self.join_timeout)

    def refuse(self, command: str, *names: str) -> None:
        """Raise an error if any of the named options was given, because ``command`` has no use for it."""
        offending = [name for name in names if getattr(self, name)]
        if offending:
            raise InputError(f"--{offending[0]} does not go with {command}")

    def order(self) -> "Order":
        """Parse the options into an `Order`, which says what to measure before any benchmark has been read."""
        from kernelfleet.orchestrator.fleet.hosts import Wanted
        from kernelfleet.orchestrator.services.measuring import Order
        from kernelfleet.workers.detection.caps import parse_isas
        from kernelfleet.workers.planning.provenance import parse_counters, parse_labels
        from kernelfleet.workers.system.kernel_files import cpu_list

        settings = Settings(
            isas=[] if self.isa is None else list(parse_isas(self.isa)),
            cpus=cpu_list(self.cpus or ""),
            check=self.check,
            timeout=self.timeout,
            budget=self.budget,
            memory=self.memory,
            wait=self.wait,
            counters=parse_counters(self.counters or ""),
        )
        expected = [name.strip() for names in self.expect or [] for name in names.split(",") if name.strip()]
        return Order(
            targets=self.targets or [],
            filters=self.filters or [],
            settings=settings,
            gguf=self.gguf,
            wanted=Wanted(self.on or [], self.one_per_class, expected),
            labels=parse_labels(self.label or []),
            join_timeout=self.join_timeout,
            branch=self.branch,
        )


with_selection = expanding(Selection)


@with_selection
def run(
    selection: Selection,
    commits: Annotated[
        str | None, Option(metavar="A..B", help="Measure each commit after A, up to B, that is not stored yet.")
    ] = None,
    every: Annotated[int, Option(metavar="N", min=1, help="With --commits, only every Nth commit, and B.")] = 1,
    address: Address = None,
    details: Details = False,
    db: Db = None,
    project: Project = None,
    shown: Shown = Format.table,
) -> None:
    """Measure benchmarks, and store the results.

    With no suite or file, it runs this folder's kernelfleet.toml if there is one, and otherwise the quick suite. It
    prints each case's fastest variant. The exit code is 1 if a variant is wrong, crashes or times out.
    """
    from kernelfleet.orchestrator.cli import case_tables, run_summary
    from kernelfleet.orchestrator.services.database import name_to_show

    if commits is not None:
        _backfill(selection, commits, every, address, db, shown)
    if every != 1:
        raise InputError("--every goes with --commits")
    if ranges := [
        target for target in selection.targets or [] if re.search(r"\w\.\.\w", target) and not Path(target).exists()
    ]:
        raise InputError(f"to measure a range of commits, write --commits {ranges[0]}")
    report = carry_out(selection.request(), address, db)
    rows = report.rows()
    if details:
        show(rows, shown, lambda: case_tables.draw(report, report.records()))
    else:
        show(rows, shown, lambda: run_summary.draw(report, name_to_show(db)))
    finish(report)


def _backfill(
    selection: Selection, commits: str, every: int, address: str | None, db: str | None, shown: Format
) -> NoReturn:
    from kernelfleet.orchestrator.cli.progress import QuietProgress
    from kernelfleet.orchestrator.services.backfilling import backfill

    selection.refuse("--commits", "check", "resume", "gguf")
    done = backfill(db, commits, every, selection.order(), QuietProgress(), address)
    lines = ([row["commit"][:10], row["status"], row["run"], row["subject"]] for row in done.rows)
    show(done.rows, shown, lambda: [table(lines, "commit", "status", "run", "")])
    raise typer.Exit(done.exit_code)


def carry_out(request: "RunRequest", address: str | None, db: str | None) -> "Report":
    """Measure a request while showing its progress."""
    from kernelfleet.orchestrator.cli.progress import LiveProgress
    from kernelfleet.orchestrator.services import measuring
    from kernelfleet.orchestrator.services.database import connect
    from kernelfleet.orchestrator.services.results import run_report

    with connect(db, write=True) as database:
        with LiveProgress(request.expected_seconds) as progress:
            ended = measuring.carry_out(database, request, progress, address)
        return run_report(database, ended.id)


def finish(report: "Report") -> NoReturn:
    """Say what is wrong with a run's results, and exit with its code."""
    report.refuse_unmatched_filters()
    for line in report.verdict.lines:
        say(line)
    for warning in report.impossible_shares:
        say(warning)
    if all(result.status == "skipped" for result in report.results):
        say("nothing was measured: every variant was skipped; `kernelfleet results` says why")
    raise typer.Exit(report.exit_code)
