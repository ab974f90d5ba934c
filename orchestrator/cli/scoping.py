"""The options that narrow the history, which several commands share."""

from dataclasses import dataclass
from typing import Annotated

from typer import Option

from kernelfleet.orchestrator.cli.options import Filters, expanding
from kernelfleet.orchestrator.model.scope import Scope

ByClass = Annotated[bool, Option("--by-class", help="One series for each hardware class, as for short-lived hosts.")]


@dataclass(frozen=True)
class Narrowing:
    filters: Filters = None
    machine: Annotated[list[str] | None, Option(metavar="NAME", help="A name or a pattern. Repeatable.")] = None
    hardware_class: Annotated[list[str] | None, Option("--class", "--hardware-class", metavar="KEY")] = None
    benchmark: Annotated[list[str] | None, Option(metavar="NAME", help="A name or a pattern. Repeatable.")] = None
    variant: Annotated[list[str] | None, Option(metavar="NAME")] = None
    label: Annotated[list[str] | None, Option(metavar="K=V", help="Only runs with every such label.")] = None
    branch: Annotated[str | None, Option(metavar="NAME")] = None
    since: Annotated[str | None, Option(metavar="TIME", help="A date, a time, or an age such as 30d.")] = None
    until: Annotated[str | None, Option(metavar="TIME", help="Only results from before it.")] = None

    def scope(self) -> Scope:
        from kernelfleet.orchestrator.formats.timestamps import moment_or_age
        from kernelfleet.workers.planning.provenance import parse_labels

        return Scope(
            machines=self.machine or [],
            hardware_classes=self.hardware_class or [],
            benchmarks=self.benchmark or [],
            variants=self.variant or [],
            filters=self.filters or [],
            labels=parse_labels(self.label or []),
            branch=self.branch,
            since=moment_or_age(self.since),
            until=moment_or_age(self.until),
        )


with_narrowing = expanding(Narrowing)
