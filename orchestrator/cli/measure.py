"""``run``, and the options that it shares with ``submit``."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from kernelfleet.kernels.errors import InputError
from kernelfleet.orchestrator.analysis.ceilings import IMPOSSIBLE
from kernelfleet.orchestrator.cli.options import Db, Filters, Format, Isa, Shown, Targets, expanding
from kernelfleet.orchestrator.cli.output import say, show
from kernelfleet.workers.model.plan import Plan, Settings

if TYPE_CHECKING:
    from kernelfleet.orchestrator.services.measuring import Request


@dataclass(frozen=True)
class Selection:
    """What to measure, where and how. Each field is an option of the commands that start a run."""

    targets: Targets = None
    filters: Filters = None
    gguf: Annotated[Path | None, Option(metavar="FILE", help="Measure q4k on this model's Q4_K tensors.")] = None
    isa: Isa = None
    on: Annotated[
        list[str] | None,
        Option(metavar="MATCH", help="Hosts by name or pattern, Ray label K=V, hardware class or needs."),
    ] = None
    one_per_class: Annotated[bool, Option("--one-per-class", help="A single host of each hardware class.")] = False
    expect: Annotated[
        list[str] | None, Option(metavar="NAMES|COUNT", help="Hosts that must take part, by name or by number.")
    ] = None
    join_timeout: Annotated[float, Option(metavar="SECONDS", min=0, help="How long to wait for expected hosts.")] = 30.0
    label: Annotated[list[str] | None, Option(metavar="K=V", help="Stored with the run. Repeatable.")] = None
    cpus: Annotated[str | None, Option(metavar="LIST", help="The CPUs to measure on, such as 2-3.")] = None
    check: Annotated[bool, Option("--check", help="Verify without timing, on ragged shapes too.")] = False
    timeout: Annotated[float, Option(metavar="SECONDS", help="The most for one variant of one case.")] = (
        Settings.timeout
    )
    budget: Annotated[float, Option(metavar="SECONDS", help="Sampling time for one variant.")] = Settings.budget
    memory: Annotated[float | None, Option(metavar="GIB", help="The most that a measuring process may hold.")] = None
    wait: Annotated[float, Option(metavar="SECONDS", help="Patience with a busy host or absent database.")] = (
        Settings.wait
    )
    resume: Annotated[str | None, Option(metavar="RUN", help="Measure what an earlier run is missing.")] = None

    def request(self) -> "Request":
        from kernelfleet.orchestrator.services.measuring import Request
        from kernelfleet.workers.planning.forecast import forecast
        from kernelfleet.workers.planning.selection import select

        if self.resume is not None:
            given = [f.name for f in dataclasses.fields(self) if getattr(self, f.name) not in (f.default, [])]
            if extra := [name for name in given if name not in ("resume", "join_timeout")]:
                name = {"targets": "a suite or file", "filters": "-k"}.get(extra[0], f"--{extra[0].replace('_', '-')}")
                raise InputError(f"--resume follows the run's own plan, so it does not go with {name}")
            return Request(resume=self.resume, join_timeout=self.join_timeout)
        plan, benchmarks = select(self.targets or [], self.filters or [], self.settings(), self.gguf)
        request = self.request_for(plan)
        if length := forecast(plan, benchmarks):
            say(length)
        return request

    def settings(self) -> Settings:
        from kernelfleet.workers.detection.caps import parse_isas
        from kernelfleet.workers.detection.system_files import cpu_list

        isas = [] if self.isa is None else list(parse_isas(self.isa))
        return Settings(isas, cpu_list(self.cpus or ""), self.check, self.timeout, self.budget, self.memory, self.wait)

    def request_for(self, plan: Plan) -> "Request":
        from kernelfleet.orchestrator.fleet.hosts import Wanted
        from kernelfleet.orchestrator.services.measuring import Request
        from kernelfleet.workers.planning.provenance import parse_labels, provenance

        expect = [name.strip() for names in self.expect or [] for name in names.split(",") if name.strip()]
        wanted = Wanted(self.on or [], self.one_per_class, expect)
        return Request(plan, provenance(plan), parse_labels(self.label or []), wanted, join_timeout=self.join_timeout)


with_selection = expanding(Selection)


@with_selection
def run(
    selection: Selection,
    address: Annotated[
        str | None, Option(metavar="RAY", help="A cluster's HOST:PORT, or auto. Default: a private Ray on this host.")
    ] = None,
    db: Db = None,
    shown: Shown = Format.table,
) -> None:
    """Measure benchmarks, store the results and print them. The default suite is quick."""
    carry_out(selection.request(), address, db, lambda rows, draw: show(rows, shown, draw))


def carry_out(request: "Request", address: str | None, db: str | None, present: Callable[..., None]) -> None:
    """Exits with the run's code. ``present(rows, draw)`` takes the results, as `show` does."""
    from kernelfleet.orchestrator.cli import case_tables
    from kernelfleet.orchestrator.cli.progress import LiveProgress
    from kernelfleet.orchestrator.fleet.connection import job_settings
    from kernelfleet.orchestrator.services.measuring import conduct
    from kernelfleet.orchestrator.services.results import Report
    from kernelfleet.orchestrator.store import location, open_database

    if job_settings():
        location.outlasting_a_job(db)
    with open_database(db, write=True) as database:
        with LiveProgress() as progress:
            ended = conduct(database, request, progress, address)
        report = Report.load(database, ended)
    rows = report.rows()
    present(rows, lambda: case_tables.draw(report, rows))
    for finding in report.findings:
        say(f"finding: {finding}")
    impossible = sorted(
        (row for row in rows if (row["ceiling_share"] or 0) > IMPOSSIBLE), key=lambda row: row["ceiling_share"]
    )
    for row in {(row["machine"], row["ceiling"]): row for row in impossible}.values():  # The worst of each.
        reading = f"{row['machine']}: {row['id']} reads {row['ceiling_share']:.0%} of {row['ceiling']}"
        say(f"warning: {reading}; check its work counts, and `run ceilings` on a quiet host")
    if all(result.status == "skipped" for result in report.results):
        say("nothing was measured: every variant was skipped")
    raise typer.Exit(report.exit_code)
