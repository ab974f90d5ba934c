"""Panels for the fleet: what needs attention, its sick hosts, and its machines."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from kernelfleet.orchestrator.analysis.findings import RegressionRow, what_changed
from kernelfleet.orchestrator.analysis.outliers import SickHost
from kernelfleet.orchestrator.formats.text import change, count, in_a_sentence, span, with_device
from kernelfleet.orchestrator.model.outcome import Outcome
from kernelfleet.orchestrator.panels import encodings, finding_tables
from kernelfleet.orchestrator.panels.blocks import (
    Answer,
    Block,
    Chart,
    Column,
    Link,
    Links,
    Mark,
    Table,
    View,
    what_was_judged,
)
from kernelfleet.orchestrator.services.ceilings import CeilingRow
from kernelfleet.orchestrator.services.missing_hosts import MissingHost
from kernelfleet.workers.model.records import Machine

_MOST_CLASSES, _MOST_KERNELS = 20, 20
#: CPU features left out of the table, because nearly every machine has them or a listed feature implies them.
_EVERYDAY = {"sse3", "ssse3", "sse4_1", "sse4_2", "avx", "f16c", "bmi2", "avx512bw", "avx512dq", "avx512vl", "amx_tile"}
#: The ceilings that the table of machines shows, each with the title of its column.
_LIMITS = {"f32 peak": "f32 GFLOP/s, one core", "memory read": "memory GB/s, one core"}
#: The colour of each state that a machine can be in, the most serious state first.
_STATES = {
    "missing": encodings.PURPLE,
    "sick": encodings.RED,
    "has a failing variant": encodings.PINK,
    "has a regression": encodings.ORANGE,
    "no finding": encodings.BLUE,
    "not analysed yet": encodings.GREY,
}


@dataclass(frozen=True)
class Fleet:
    #: Each with the time at which it was last seen.
    machines: Sequence[tuple[Machine, str]]
    missing: Sequence[MissingHost]
    #: These two are None until the history has been analysed.
    regressions: Outcome[RegressionRow] | None
    outliers: Outcome[SickHost] | None

    @property
    def slow_hosts(self) -> list[SickHost]:
        return [row for row in self.outliers.rows if row["ratio"]] if self.outliers else []

    def open_findings(self, kind: str) -> list[list[RegressionRow]]:
        every = finding_tables.open_findings(self.regressions) if self.regressions else []
        return [rows for rows in every if rows[0]["kind"] in (("slower", "worse") if kind == "slower" else (kind,))]


def attention(fleet: Fleet) -> Iterator[Block]:
    """List the open regressions, the failing variants, the sick hosts and the missing ones, each as a link."""
    missing = [Link(row["machine"], row["reason"], View("runs", {"run": row["run"]})) for row in fleet.missing]
    groups = {
        "open regression": [_to_finding(rows) for rows in fleet.open_findings("slower")],
        "failing variant": _to_failures([row for rows in fleet.open_findings("failing") for row in rows]),
        "sick host": [_to_sick_host(row) for row in fleet.slow_hosts],
        "missing host": missing,
    }
    outcomes = [outcome for outcome in (fleet.regressions, fleet.outliers) if outcome]
    if counts := [count(len(links), name) for name, links in groups.items() if links]:
        yield Answer(f"Needs attention: {in_a_sentence(counts)}.")
    elif len(outcomes) == 2 and any(outcome.incomplete_because for outcome in outcomes):
        yield Answer("Nothing was found that needs attention, but not everything could be judged.")
    elif len(outcomes) == 2:
        yield Answer("Nothing needs attention.")
    yield from (Links(f"{name.capitalize()}s", links) for name, links in groups.items() if links)
    if fleet.regressions:
        yield what_was_judged("Regressions", fleet.regressions)
    if fleet.outliers:
        yield what_was_judged("Sick hosts", fleet.outliers)


def _to_finding(rows: Sequence[RegressionRow]) -> Link:
    first, since = rows[0], min(row["at"] for row in rows)[:10]
    text = f"{change(first['ratio'] or 1)} on {first['machine']}"
    if len(rows) > 1:
        text += f", the largest of {len(rows):,} series on {finding_tables.machines_of(rows)}"
    text += f", since {since}. What changed: {what_changed(rows)}."
    if first["culprit"]:
        text += f" Bisected to commit {first['culprit'][:10]}."
    return Link(with_device(first["id"], first["device"]), text, finding_tables.view_of(first))


def _to_failures(failing: Sequence[RegressionRow]) -> list[Link]:
    by_variant: dict[str, list[RegressionRow]] = {}
    for row in failing:
        by_variant.setdefault(f"{row['benchmark']}/{row['variant']}", []).append(row)
    links = []
    for name, rows in by_variant.items():
        where = f"{count(len({row['id'] for row in rows}), 'case')} on {finding_tables.machines_of(rows)}"
        since, reason = min(row["at"] for row in rows)[:10], str(rows[0]["reason"]).partition("\n")[0]
        links.append(Link(name, f"{where}, since {since}: {reason}", finding_tables.view_of(rows[0])))
    return links


def _to_sick_host(row: SickHost) -> Link:
    return Link(row["machine"], _how_sick(row), View("", {"host": row["machine"]}))


def _how_sick(row: SickHost) -> str:
    slower = f"{row['ratio']:.2f}× slower than its {row['twins']} twins, on {row['slow']} of {row['judged']} kernels"
    return f"{slower}. Likely trouble: {row['trouble']}."


def against_its_twins(row: SickHost) -> Iterator[Block]:
    """Show the very times that made a host sick, whichever branch they were measured on."""
    kernels = {with_device(kernel["id"], kernel["device"]): kernel for kernel in row["kernels"][:_MOST_KERNELS]}
    marks = [
        {"kernel": name, "machine": machine, "host": "this host" if machine == row["machine"] else "its twins"}
        | {"time": span(ns), "ratio": ns / kernel["twins_ns"]}
        for name, kernel in kernels.items()
        for machine, ns in (*kernel["twins"].items(), (row["machine"], kernel["median_ns"]))
    ]
    encoding = {
        "x": encodings.amount("ratio", "time over the twins' median", labelExpr="format(datum.value, '.3~g') + '×'"),
        "y": encodings.category("kernel", kernels, grid=True),
    }
    encoding |= encodings.coloured("host", {"this host": encodings.RED, "its twins": encodings.BLUE}, shaped=True)
    encoding |= encodings.tips("machine", "time")
    columns = [
        Column("kernel", lambda kernel: with_device(kernel["id"], kernel["device"])),
        Column("here", "median_ns", span),
        Column("twins", "twins_ns", span),
        Column("ratio", "ratio", "{:.2f}×".format),
        Column("bound by", "bound_by"),
        Column("branch", "branch"),
        Column("run", "run", str),
        Column("compared with", lambda kernel: ", ".join(sorted(kernel["twins"]))),
    ]
    yield Answer(f"{row['machine']} is {_how_sick(row)}")
    yield Chart(marks, {"mark": {"type": "point", "filled": True, "size": 70}, "encoding": encoding}, 26 * len(kernels))
    yield Table("slow kernels", row["kernels"], columns)


def sick_hosts(fleet: Fleet) -> Table:
    def differences(row: SickHost) -> str:
        facts = row["environment"].items()
        return "; ".join(f"{name} {on_host or 'none'}, not {on_twins or 'none'}" for name, (on_twins, on_host) in facts)

    columns = [
        Column("machine", "machine"),
        Column("likely trouble", "trouble"),
        Column("slower by", "ratio", "{:.2f}×".format),
        Column("slow kernels", "slow", str),
        Column("of", "judged", str),
        Column("the worst", lambda row: row["kernels"][0]["id"]),
        Column("differs from its twins in", differences, is_prose=True),
    ]
    return Table("sick hosts", fleet.slow_hosts, columns)


def inventory(fleet: Fleet, ceilings: Sequence[CeilingRow], of_unknown_hardware: Collection[str]) -> Iterator[Block]:
    """Show the machines by hardware class and state, and then each with its main limits."""
    states = {row["machine"]: "has a regression" for rows in fleet.open_findings("slower") for row in rows}
    states |= {row["machine"]: "has a failing variant" for rows in fleet.open_findings("failing") for row in rows}
    states |= {row["machine"]: "sick" for row in fleet.slow_hosts}
    states |= {row["machine"]: "missing" for row in fleet.missing}
    usual_state = "no finding" if fleet.outliers and fleet.regressions else "not analysed yet"
    limits = {(row["machine"], row["ceiling"]): row["value"] for row in ceilings if row["threads"] == 1}
    rows: list[Mark] = [
        {
            "machine": machine.name,
            "state": states.get(machine.name, usual_state),
            "hardware": machine.hardware.summary,
            "hardware_class": machine.hardware.class_key,
            "last_seen": last_seen,
            **{name: limits.get((machine.name, name)) for name in _LIMITS},
            "features": [name for name in machine.hardware.features if name not in _EVERYDAY]
            + machine.hardware.accelerators,
        }
        for machine, last_seen in fleet.machines
    ]
    rows.sort(key=lambda row: list(_STATES).index(row["state"]))
    alike = [row for row in rows if row["machine"] not in of_unknown_hardware]
    classes = Counter(row["hardware_class"] for row in alike)
    columns = [
        *(Column(name, name) for name in ("machine", "state", "hardware")),
        Column("last seen (UTC)", lambda row: row["last_seen"][:16].replace("T", " ")),
        *(Column(title, name, "{:.0f}".format) for name, title in _LIMITS.items()),
        Column("class", "hardware_class"),
        Column("capabilities", "features"),
    ]
    parts = [f"{count(len(alike), 'machine')} in {count(len(classes), 'hardware class')}"] if alike else []
    if unknown := len(rows) - len(alike):
        parts.append(f"{count(unknown, 'machine')} whose CPU or number of cores is unknown")
    yield Answer(f"{', and '.join(parts)}.")
    if max(classes.values(), default=0) > 1:
        yield _classes(alike, dict(classes.most_common(_MOST_CLASSES)))
    yield Table("machines", rows, columns)


def _classes(rows: Sequence[Mark], sizes: dict[str, int]) -> Chart:
    names = {row["hardware_class"]: f"{row['hardware_class'][:6]}: {row['hardware']}" for row in rows}
    counts = Counter((row["hardware_class"], row["state"]) for row in rows if row["hardware_class"] in sizes)
    bars = [{"class": names[key], "state": state, "machines": number} for (key, state), number in counts.items()]
    colours = {state: colour for state, colour in _STATES.items() if any(bar["state"] == state for bar in bars)}
    ticks = min(10, max(sizes.values()))
    encoding = {
        "y": encodings.category("class", (names[key] for key in sizes)),
        "x": encodings.amount("machines", "machines", zero=True, format="d", tickMinStep=1, tickCount=ticks),
    }
    encoding |= encodings.coloured("state", colours) | encodings.tips("class", "state", "machines")
    return Chart(bars, {"mark": "bar", "encoding": encoding}, 28 * len(sizes))
