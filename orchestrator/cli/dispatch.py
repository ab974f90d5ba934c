"""``dispatch choose``, ``report``, ``compare`` and ``export``."""

import enum
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Exit, Option

from kernelfleet.kernels.api.compiled_variant import HEADERS
from kernelfleet.kernels.errors import InputError, unknown
from kernelfleet.orchestrator.cli.options import Db, Format, Output, Project, Shown
from kernelfleet.orchestrator.cli.output import say, show, write_out
from kernelfleet.orchestrator.formats.sizes import parse_shape, parse_size
from kernelfleet.orchestrator.formats.text import change, percent, span
from kernelfleet.orchestrator.model.outcome import INCOMPLETE
from kernelfleet.orchestrator.panels.blocks import Block, Line, table

if TYPE_CHECKING:
    from kernelfleet.kernels.dispatch import Backend, Policy
    from kernelfleet.orchestrator.analysis.dispatch.scoring import Study
    from kernelfleet.orchestrator.services.policies import DispatchReport
    from kernelfleet.orchestrator.services.what_if import Explanation

app = typer.Typer(help="Fit a table that picks the fastest variant by size.", no_args_is_help=True)
Target = Annotated[
    str | None, Option("--machine", metavar="NAME", help="Use the results of this machine or hardware class.")
]
Machines = Annotated[
    list[str] | None, Option("--machine", metavar="NAME", help="Only this machine or hardware class. Repeatable.")
]
Device = Annotated[str | None, Option(metavar="cuda:N", help="Which of the machine's GPUs to use. Default: the first.")]
Benchmark = Annotated[
    str | None, Option(metavar="NAME", help="Pick among the variants of this benchmark, in place of the built-in ops.")
]
AllClasses = Annotated[
    bool, Option("--all-classes", help="With --benchmark, make one table that covers every hardware class.")
]


def _part(name: str, place: str) -> Any:
    return Option(f"--{name}-bytes", f"--{name}", metavar="SIZE", help=f"How much of the inputs is {place}.")


# So that a negative size is refused as one, and not as an unknown option.
@app.command(context_settings={"ignore_unknown_options": True})
def choose(
    words: Annotated[
        list[str] | None,
        Argument(
            metavar="OP [SIZE] | NAME=VALUE",
            help="An op such as matmul, and its inputs' size such as 4MiB. With --benchmark, its parameters.",
        ),
    ] = None,
    benchmark: Benchmark = None,
    all_classes: AllClasses = False,
    shape: Annotated[
        str | None, Option(metavar="M,N,K", help="The shape of a matmul. For attention, give heads,queries,keys,dim.")
    ] = None,
    where: Annotated[
        str | None, Option(metavar="cpu|gpu|cold", help="Where all the inputs are; cold means on disk. Default: cpu.")
    ] = None,
    gpu: Annotated[str, _part("gpu", "in the GPU's memory")] = "0",
    cpu: Annotated[str, _part("cpu", "in main memory")] = "0",
    cold: Annotated[str, _part("cold", "on disk")] = "0",
    backends: Annotated[
        str | None, Option(metavar="LIST", help="Allow only these backends, such as cpu_simd,npu.")
    ] = None,
    machine: Target = None,
    device: Device = None,
    table_file: Annotated[
        Path | None, Option("--table", metavar="FILE", help="Ask a JSON table from `dispatch export`.")
    ] = None,
    db: Db = None,
    project: Project = None,
    shown: Shown = Format.table,
) -> None:
    """Show what a table picks for one input, and why.

    For example, `dispatch choose softmax 4MiB --machine NAME`, or `dispatch choose --benchmark gemm m=2`. With no
    --machine, --table or --benchmark, it shows what the built-in fixed rules pick.
    """
    from kernelfleet.kernels.dispatch import ALL, STATIC, load_policy, load_table
    from kernelfleet.kernels.dispatch.table_file import VARIANT_TABLE_VERSION, read_document
    from kernelfleet.orchestrator.services.what_if import explain, request_from

    _refuse_all_classes_alone(all_classes, benchmark)
    words = words or []
    if benchmark or (table_file and read_document(table_file)["format_version"] == VARIANT_TABLE_VERSION):
        from kernelfleet.orchestrator.cli import variant_tables

        if where or backends or {gpu, cpu, cold} != {"0"}:
            raise InputError("a benchmark's table picks by its parameters alone; give them as NAME=VALUE")
        found = (
            load_table(table_file)
            if table_file
            else variant_tables.fitted(db, str(benchmark), machine, device, all_classes)
        )
        if benchmark not in (None, found.benchmark):
            raise InputError(f"{table_file} is the table of {found.benchmark}, not of {benchmark}")
        hardware_class = machine if table_file or all_classes else None
        return variant_tables.choose(found, [*words, shape] if shape else words, hardware_class, shown)
    if len(words) not in (1, 2):
        raise InputError("give an op and its size, as in `dispatch choose softmax 4MiB`, or else --benchmark NAME")
    op, size = words[0], words[1] if len(words) == 2 else None
    sizes = None if shape is None else parse_shape(shape)
    parts = {name: parse_size(f"--{name}", text) for name, text in (("gpu", gpu), ("cpu", cpu), ("cold", cold))}
    request = request_from(op, None if size is None else parse_size("the size", size), sizes, where, parts)
    allowed = ALL if backends is None else _parse_backends(backends)
    if table_file and (machine or device):
        raise InputError("--table is one machine's policy already, so it goes with neither --machine nor --device")
    policy: Policy = STATIC
    if table_file:
        policy = load_policy(table_file)
    elif machine or device:
        policy = _study(db, machine, device).fitted
    explanation = explain(request, policy, allowed)
    show(explanation.rows, shown, lambda: _draw_choice(explanation))
    if explanation.pick is None:
        raise Exit(INCOMPLETE)


def _refuse_all_classes_alone(all_classes: bool, benchmark: str | None) -> None:
    if all_classes and not benchmark:
        raise InputError("--all-classes goes with --benchmark, since a table of the built-in ops covers one class")


def _parse_backends(text: str) -> list["Backend"]:
    from kernelfleet.kernels.dispatch import Backend

    known = {backend.name.lower(): backend for backend in Backend}
    names = [name.strip().lower() for name in text.split(",") if name.strip()]
    misspelt = [name for name in names if name not in known]
    if misspelt:
        raise unknown("backend", misspelt[0], known)
    return [known[name] for name in names]


def _study(db: str | None, machine: str | None, device: str | None) -> "Study":
    from kernelfleet.orchestrator.services.database import connect
    from kernelfleet.orchestrator.services.policies import study_of

    with connect(db) as database:
        return study_of(database, machine, device)


def _draw_choice(explanation: "Explanation") -> Iterator[Block]:
    yield Line(explanation.summary, "strong")
    is_measured = explanation.rows[0]["unit"] == "ns"

    def cell(cost: float | None) -> str:
        if not cost:
            return "not measured" if cost is None else ""
        return span(cost) if is_measured else f"{cost:,}"

    lines = []
    for row in explanation.rows:
        costs = map(cell, (row["compute"], row["launch"], row["transfer"], row["promotion"], row["total"]))
        note = Line("chosen", "good") if row["chosen"] else Line("" if row["allowed"] else "not allowed", "faint")
        lines.append([row["backend"], row["variant"], *costs, note])
    numbers = ("compute", "launch", "transfer", "promotion", "total")
    yield table(lines, "backend", "variant", *numbers, "", numbers=numbers)
    if not is_measured:
        yield Line(
            "These are the fixed rules' relative costs, where 1,024 means 1.0. Give --machine for measured times.",
            "faint",
        )


@app.command()
def report(
    machines: Machines = None,
    benchmark: Benchmark = None,
    all_classes: Annotated[
        bool, Option("--all-classes", help="With --benchmark, score hardware classes and not machines.")
    ] = False,
    device: Annotated[
        str | None, Option(metavar="cuda:N", help="With --benchmark, include this GPU's variants.")
    ] = None,
    cases: Annotated[bool, Option("--cases", help="List the picks for each measured case.")] = False,
    independent: Annotated[
        bool, Option("--independent", help="Fit on the earlier runs, and score on the newest run alone.")
    ] = False,
    db: Db = None,
    project: Project = None,
    shown: Shown = Format.table,
) -> None:
    """Score each machine's table on shapes it has not seen.

    Efficiency is the share of the best possible speed that the picks reach. Regret is how much longer one pick takes
    than the best variant.
    """
    from kernelfleet.orchestrator.panels import dispatch_scores
    from kernelfleet.orchestrator.services import policies, variant_tables
    from kernelfleet.orchestrator.services.database import connect

    _refuse_all_classes_alone(all_classes, benchmark)
    if benchmark and independent:
        raise InputError("--independent scores the built-in ops, so it does not go with --benchmark")
    if device and not benchmark:
        say("warning: --device is used only with --benchmark; the built-in ops are scored with each GPU in turn")
    found: DispatchReport[Any, Any]
    with connect(db) as database:
        if benchmark:
            names = machines or (variant_tables.classes_with(database, benchmark) if all_classes else [])
            found = variant_tables.report(database, benchmark, names, device)
        else:
            found = policies.report(database, machines or [], independent)
    if cases:
        compared = ("best_single" if benchmark else "static", "fitted")
        show(found.cases, shown, lambda: [dispatch_scores.case_table(found.cases, compared, [dispatch_scores.MACHINE])])
    elif found.scores:
        draw: Any = dispatch_scores.of_a_benchmark if benchmark else dispatch_scores.of_built_in_ops
        show(found.scores, shown, lambda: draw(found.scores))
    else:
        raise InputError(found.notes[0])
    for note in found.notes:
        say(note)


@app.command()
def compare(
    machines: Machines = None,
    db: Db = None,
    project: Project = None,
    shown: Shown = Format.table,
) -> None:
    """Say whether one table is enough for all machines.

    Each machine's table of the built-in ops is tried on the other machines' results.
    """
    from kernelfleet.orchestrator.services.database import connect
    from kernelfleet.orchestrator.services.policy_comparison import compare_policies

    with connect(db) as database:
        found = compare_policies(database, machines or [])
    for note in found.notes:
        say(note)
    if not found.headline:
        raise InputError("it takes two machines that have measured the same ops; `kernelfleet run dispatch` does that")
    numbers = ("efficiency", "over its own table", "95% regret", "worst regret")
    lines = (
        [
            *(row["table_of"], row["used_on"], f"{row['efficiency']:.3f}", change(1 + row["cost"])),
            *(percent(row["p95_regret"]), percent(row["worst_regret"])),
        ]
        for row in found.transfers
    )
    show(found.transfers, shown, lambda: [table(lines, "the table of", "used on", *numbers, numbers=numbers)])
    say(found.headline)


class Language(enum.StrEnum):
    json = "json"
    c = "c"


@app.command()
def export(
    benchmark: Benchmark = None,
    all_classes: AllClasses = False,
    machine: Target = None,
    device: Device = None,
    language: Annotated[Language | None, Option("--format", help="Default: c for -o FILE.h, else json.")] = None,
    variant: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Pick only this variant. Repeatable. Default: all, or in C those that C can call."),
    ] = None,
    prefix: Annotated[str, Option(help="The prefix of every name in the C header.")] = "kf",
    output: Output = None,
    db: Db = None,
    project: Project = None,
) -> None:
    """Write a table as JSON or as a C header."""
    from kernelfleet.orchestrator.services.policies import export_policy

    as_header = language is Language.c or (language is None and output is not None and output.suffix in HEADERS)
    _refuse_all_classes_alone(all_classes, benchmark)
    if all_classes and machine:
        raise InputError("--all-classes writes the table of every class, so it does not go with --machine")
    if benchmark:
        from kernelfleet.orchestrator.cli.variant_tables import fitted
        from kernelfleet.orchestrator.services.variant_tables import Eligible, export_table

        table = fitted(db, benchmark, machine, device, all_classes, Eligible(tuple(variant or ()), as_header))
        exported = export_table(table, as_header, prefix)
    elif variant:
        raise InputError("--variant goes with --benchmark; the built-in ops' table picks a backend, and not a variant")
    else:
        exported = export_policy(_study(db, machine, device), as_header, prefix)
    for warning in exported.warnings:
        say(f"warning: {warning}")
    write_out(output, [exported.text])
