"""The options that narrow the history, which several commands share."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from typer import Option

from kernelfleet.orchestrator.cli.options import Filters, expanding

if TYPE_CHECKING:
    from kernelfleet.orchestrator.store.scope import Scope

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

    def scope(self) -> "Scope":
        from kernelfleet.orchestrator.formats.timestamps import moment_or_age
        from kernelfleet.orchestrator.store.scope import Scope
        from kernelfleet.workers.planning.provenance import parse_labels

        m, c, b, v, k = (
            one or [] for one in (self.machine, self.hardware_class, self.benchmark, self.variant, self.filters)
        )
        return Scope(
            m,
            c,
            b,
            v,
            k,
            {},
            parse_labels(self.label or []),
            self.branch,
            *map(moment_or_age, (self.since, self.until)),
        )


with_narrowing = expanding(Narrowing)
