"""``dispatch choose``, ``report`` and ``export``."""

import enum
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.text import Text
from typer import Argument, Exit, Option

from kernelfleet.kernels.errors import InputError, unknown
from kernelfleet.orchestrator.cli.options import Db, Format, Output, Shown
from kernelfleet.orchestrator.cli.output import Row, plain, say, show, span, table, write_out
from kernelfleet.orchestrator.formats.sizes import parse_shape, parse_size, size_text

if TYPE_CHECKING:
    from kernelfleet.kernels.dispatch import Policy, Request

app = typer.Typer(help="Which backend a runtime should pick, and what a wrong pick costs.", no_args_is_help=True)
Target = Annotated[str | None, Option("--machine", metavar="NAME", help="A machine, or a hardware class.")]
Device = Annotated[str | None, Option(metavar="cuda:N", help="Which of its GPUs. Default: the first.")]


def _part(where: str) -> Any:
    return Option(f"--{where.lower()}-bytes", f"--{where.lower()}", metavar="SIZE", help=f"Inputs that are {where}.")


# So that a negative size is refused as one, and not as an unknown option.
@app.command(context_settings={"ignore_unknown_options": True})
def choose(
    op: Annotated[str, Argument(metavar="OP", help="matmul, attention, rms_norm, softmax, rope, copy...")],
    size: Annotated[str | None, Argument(metavar="[SIZE]", help="Of the inputs, such as 4MiB.")] = None,
    shape: Annotated[str | None, Option(metavar="M,N,K", help="For attention: heads,queries,keys,dim.")] = None,
    where: Annotated[str | None, Option(metavar="cpu|gpu|cold", help="Where all the inputs are. Default: cpu.")] = None,
    gpu: Annotated[str, _part("GPU")] = "0",
    cpu: Annotated[str, _part("CPU")] = "0",
    cold: Annotated[str, _part("cold")] = "0",
    backends: Annotated[str | None, Option(metavar="LIST", help="Only these, such as cpu_simd,npu.")] = None,
    machine: Target = None,
    device: Device = None,
    table_file: Annotated[Path | None, Option("--table", metavar="FILE", help="An exported policy.")] = None,
    db: Db = None,
    shown: Shown = Format.table,
) -> None:
    """Explain one decision: the static policy's, or with --machine or --table a fitted one's."""
    from kernelfleet.kernels.dispatch import ALL, STATIC, Backend, load_policy
    from kernelfleet.orchestrator.services.what_if import explained, request_from

    sizes = None if shape is None else parse_shape(shape)
    parts = {name: parse_size(f"--{name}", text) for name, text in (("gpu", gpu), ("cpu", cpu), ("cold", cold))}
    request = request_from(op, None if size is None else parse_size("the size", size), sizes, where, **parts)
    names = [name.strip().upper() for name in (backends or "").split(",") if name.strip()]
    for name in (name for name in names if name not in Backend.__members__):
        raise unknown("backend", name.lower(), map(str.lower, Backend.__members__))
    if table_file and (machine or device):
        raise InputError("--table is one machine's policy already, so it goes with neither --machine nor --device")
    policy: Policy = (
        load_policy(table_file) if table_file else _fitted(db, machine, device) if machine or device else STATIC
    )
    rows = explained(request, ALL if backends is None else [Backend[name] for name in names], policy)
    show(rows, shown, lambda: _draw_choice(request, rows))
    raise Exit(0 if any(row["chosen"] for row in rows) else 3)


def _fitted(db: str | None, machine: str | None, device: str | None) -> Any:
    from kernelfleet.orchestrator.services.policies import study_of
    from kernelfleet.orchestrator.store import open_database

    with open_database(db) as database:
        return study_of(database, machine, device).fitted


def _draw_choice(request: "Request", rows: list[Row]) -> Iterator[Any]:
    from kernelfleet.orchestrator.services.what_if import summary

    yield Text(plain(summary(request, rows)), "bold")
    costs = ("compute", "launch", "transfer", "promotion", "total")

    def cell(row: Row, cost: str) -> str:
        if not row[cost]:
            return "not measured" if row[cost] is None else ""
        return span(row[cost]) if row["unit"] == "ns" else f"{row[cost]:,}"

    def note(row: Row) -> Text:
        return Text("chosen", "bold green") if row["chosen"] else Text("" if row["allowed"] else "not allowed", "dim")

    lines = ([row["backend"], row["variant"], *(cell(row, cost) for cost in costs), note(row)] for row in rows)
    yield table(lines, "backend", "variant", *costs, "", right=costs)
    if rows[0]["unit"] != "ns":
        yield Text("Costs are relative, in Q10 fixed point: 1,024 is 1. --machine gives measured times.", "dim")


@app.command()
def report(
    machines: Annotated[list[str] | None, Option("--machine", metavar="NAME", help="Or a class. Default: all.")] = None,
    cases: Annotated[bool, Option("--cases", help="A row for each measured case, and not for each policy.")] = False,
    db: Db = None,
    shown: Shown = Format.table,
) -> None:
    """Score each machine's policies on shapes that were not fitted."""
    from kernelfleet.orchestrator.services import policies
    from kernelfleet.orchestrator.store import open_database

    rows, causes = [], []
    with open_database(db) as database:
        for name in machines or policies.measured_machines(database):
            try:
                for study in policies.studies(database, name):
                    head = {key: study.fitted.source[key] for key in ("machine", "device")}
                    found = study.choices() if cases else study.scores()
                    rows += [head | row for row in found]
                    causes += [] if found else [f"too few results to score {name}: no test shape was measured"]
            except policies.TooFewResults as error:
                causes.append(str(error))
    if not rows:
        raise InputError(
            causes[0] if causes else "too few results to fit a policy; `kernelfleet run dispatch` makes them"
        )
    for cause in causes:
        say(cause)
    show(rows, shown, lambda: _draw_cases(rows) if cases else _draw_report(rows))


def _draw_cases(rows: list[Row]) -> Iterator[Any]:
    def pick(row: Row, policy: str) -> str:
        return f"{row[policy]}" + (f" +{row[f'{policy}_regret']:.0%}" if row[f"{policy}_regret"] else "")

    lines = (
        [r["machine"], r["case"], r["best"], span(r["best_ns"]), pick(r, "static"), pick(r, "fitted")] for r in rows
    )
    yield table(lines, "machine", "case", "best", "time", "static", "fitted", right=["time"])


def _draw_report(rows: list[Row]) -> Iterator[Any]:
    numbers = ("efficiency", "95% regret", "worst regret", "offloads from batch")
    for machine, device in dict.fromkeys((row["machine"], row["device"]) for row in rows):
        own = [row for row in rows if (row["machine"], row["device"]) == (machine, device)]
        yield Text(plain(f"{machine} ({device}): {own[0]['cases']} cases that were not fitted"), "bold")
        lines = (
            [
                *(row["policy"], f"{row['efficiency']:.3f}", f"{row['p95_regret']:.0%}", f"{row['worst_regret']:.0%}"),
                row["offload_batch"] or ("" if device == "cpu" else "never"),
                f"{row['worst_pick']} for {row['worst_best']} at {row['worst_case']}" if row["worst_regret"] else "",
            ]
            for row in own
        )
        yield table(lines, "policy", *numbers, "worst pick", right=numbers)
        steps: dict[tuple[str, str], list[str]] = {}
        for row in own:
            for step in row["crossovers"]:
                picks = steps.setdefault((row["policy"], step["op"]), [step["from"]])
                picks.append(f"{step['to']} from {size_text(step['bytes'])}")
        yield "\ncrossovers, for one row of inputs on the CPU"
        yield table(([*key, ", ".join(map(str, picks))] for key, picks in steps.items()), "policy", "op", "picks")
        yield ""


class Language(enum.StrEnum):
    json = "json"
    c = "c"


@app.command()
def export(
    machine: Target = None,
    device: Device = None,
    language: Annotated[Language | None, Option("--format", help="Default: c for -o FILE.h, else json.")] = None,
    prefix: Annotated[str, Option(help="Starts every name in the C header.")] = "kf",
    output: Output = None,
    db: Db = None,
) -> None:
    """Write a machine's fitted policy as a JSON table or a C header."""
    from kernelfleet.kernels.dispatch import Op, header, table_file

    policy = _fitted(db, machine, device)
    if missing := [op.name.lower() for op in Op if op not in policy.ops]:
        say(f"warning: too few results for {', '.join(missing)}; the table has no viable backend for those")
    as_c = language is Language.c or (language is None and output is not None and output.suffix == ".h")
    write_out(output, [header.to_header(policy, prefix) if as_c else table_file.to_json(policy) + "\n"])
