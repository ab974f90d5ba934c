"""Print the summary of a run, with a line for each case. The quick suite fits in 60 lines of 120 columns."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence

from kernelfleet.kernels.api import case_id
from kernelfleet.orchestrator.analysis.leads import time_on
from kernelfleet.orchestrator.analysis.skips import Skips
from kernelfleet.orchestrator.analysis.winners import CaseVerdict
from kernelfleet.orchestrator.cli import ceilings, wording
from kernelfleet.orchestrator.cli.wording import WIDTH, shortened, wrapped
from kernelfleet.orchestrator.formats.text import count, figure, plain, rate, readings_in_words, span, with_device
from kernelfleet.orchestrator.formats.winners import caveats_of
from kernelfleet.orchestrator.model.results import result_id
from kernelfleet.orchestrator.panels.blocks import Block, Line, Notes
from kernelfleet.orchestrator.services.ceilings import CeilingRow
from kernelfleet.orchestrator.services.results import Report
from kernelfleet.orchestrator.services.summary import MachineSummary, RunSummary, summarise
from kernelfleet.orchestrator.services.winners import CaseSummary
from kernelfleet.workers.model.project import DEFAULT_VARIANT
from kernelfleet.workers.model.records import CPU, Machine, Result
from kernelfleet.workers.system.process import with_end_of_log

_HEADERS = ("case", "winner", "time", "rate", "lead", "over", "of its limit")
_RIGHT_ALIGNED = ("time", "rate", "lead")
#: A run with no more cases than this has room for the time of every variant.
_FEW_CASES = 8
_MOST_FAILURES = 8


def draw(report: Report, db: str | None = None) -> Iterator[Block]:
    """Yield the summary of a run. ``db`` is the ``--db`` option, with no password, that later commands will need."""
    summary = summarise(report)
    if summary.run.kind == "check":
        yield from _bug_report(summary)
        return
    for machine in summary.machines:
        description = machine.machine.hardware.summary if machine.machine else "never joined"
        yield Line(shortened(f"{machine.name}: {description}"), "strong")
        if machine.devices:
            yield from map(Line, wrapped(f"Other devices: {machine.devices}", "  "))
        if machine.cases:
            yield from map(Line, _limits(machine.limits))
            yield Line()
            yield from _cases(machine, every_variant=len(summary.cases) <= _FEW_CASES)
        yield from map(Line, _other_measures(machine.other_measures))
        yield Line()
    if not summary.cases and report.ceilings.cpus:
        yield ceilings.draw(report.ceilings.rows())
        yield Line()
    for note in _notes(summary):
        yield Notes(wrapped(note))
    yield from _ending(summary)
    yield from map(Line, _next_steps(summary, db))


def _other_measures(results: Sequence[Result]) -> Iterator[str]:
    if results:
        yield ""
    for result in results[:_FEW_CASES]:
        name = result_id(result).removesuffix(f"/{DEFAULT_VARIANT}")
        yield from wrapped(plain(f"{name}: {readings_in_words(result.measures or {})}"), "  ")
    if len(results) > _FEW_CASES:
        yield f"and the measures of {count(len(results) - _FEW_CASES, 'more result')}"


def _limits(rows: Sequence[CeilingRow]) -> Iterator[str]:
    for (device, threads), group in itertools.groupby(rows, lambda row: (row["device"], row["threads"])):
        owner = count(threads, "core") if device == CPU else device
        limits = (f"{row['ceiling'].removeprefix(f'{device} ')} {figure(row['value'])} {row['unit']}" for row in group)
        yield from wrapped(f"Limits of {owner}: {', '.join(limits)}", "  ")


def _cases(machine: MachineSummary, every_variant: bool) -> Iterator[Block]:
    has_rivals = any(case.verdict.others for case in machine.cases)
    rows = [_cells(case, has_rivals) for case in machine.cases]
    widths = [max(len(row[column]) for row in rows) for column in range(len(_HEADERS))]
    # A column that is empty in every row keeps a width of zero, and is left out.
    widths = [width and max(width, len(header)) for width, header in zip(widths, _HEADERS, strict=True)]
    room_for_names = WIDTH - sum(width + 2 for width in widths[1:] if width)
    widths[0] = max(len(_HEADERS[0]), min(widths[0], room_for_names))

    def line(cells: Sequence[str]) -> str:
        padded = (
            cell.rjust(width) if header in _RIGHT_ALIGNED else cell.ljust(width)
            for cell, width, header in zip(cells, widths, _HEADERS, strict=True)
            if width
        )
        return shortened("  ".join(padded).rstrip())

    yield Line(line(_HEADERS), "strong")
    for case, (name, *figures) in zip(machine.cases, rows, strict=True):
        if len(name) > widths[0]:  # Cutting a name could make two cases look the same.
            yield from map(Line, wrapped(name))
            name = ""
        yield Line(line([name, *figures]))
        if caveats := caveats_of(case.verdict):
            yield Line(shortened(f"  {caveats}"), "warning")
        already_shown = 1 if case.verdict.lead else 0  # The rival is in the case's own line.
        if every_variant and len(case.verdict.others) > already_shown:
            yield from (Line(f"  {text}", "faint") for text in _other_times(case.verdict))
    for remark in machine.remarks:
        yield from map(Line, wrapped(remark))


def _cells(case: CaseSummary, has_rivals: bool) -> list[str]:
    verdict, lead = case.verdict, case.verdict.lead
    winner = verdict.winner
    is_named = has_rivals or winner.variant == DEFAULT_VARIANT
    cells = [
        with_device(case_id(winner.benchmark, winner.params) if is_named else result_id(winner), winner.device),
        winner.variant if has_rivals and (verdict.others or winner.variant != DEFAULT_VARIANT) else "",
        _time(verdict.time_ns) + ("*" if verdict.is_retimed_from_python else " "),
        rate(winner.items / verdict.time_ns * 1e9, winner.item_unit) if winner.items and winner.item_unit else "",
        wording.lead_text(lead) if lead else "",
        f"{lead.rival.variant} {_time(lead.rival_ns)}" if lead else "",
        wording.share_text(case.share) if case.share else "",
    ]
    return [plain(cell) for cell in cells]


def _time(ns: float) -> str:
    return span(ns).rstrip()


def _other_times(verdict: CaseVerdict) -> list[str]:
    shown = verdict.lead.rival if verdict.lead else None
    times = (
        f"{result.variant} {_time(time_on(result, verdict.path))}" for result in verdict.others if result is not shown
    )
    return wrapped(f"also {', '.join(times)}", width=WIDTH - 2)


def _notes(summary: RunSummary) -> Iterator[str]:
    verdicts = [case.verdict for case in summary.cases]
    if any(verdict.is_retimed_from_python for verdict in verdicts):
        yield "* Both sides were timed from Python, call overhead included, because one can only be called from there."
    if any(verdict.lead and verdict.lead.uncertain_range for verdict in verdicts):
        yield wording.RANGE_NOTE
    if disturbed := summary.disturbed:
        flags = (flag for result in disturbed for flag in result.noise)
        yield wording.noise_note(flags, f"in {len(disturbed)} of {count(len(verdicts), 'case')}", summary.has_rivals)


def _ending(summary: RunSummary) -> Iterator[Block]:
    """Yield the failures, the skips, and how the run ended."""
    yield from (Line(line, "bad") for line in _failures(summary))
    if summary.skips.total:
        yield from map(Line, wrapped(_skips(summary.skips), "  "))
    counts = ", ".join(f"{number} {status}" for status, number in summary.statuses.items())
    yield Line(f"run {summary.run.id}, {summary.run.status}: {counts or 'no results'}")


def _failures(summary: RunSummary) -> Iterator[str]:
    def on_machine(name: str) -> str:
        return f"{name}: " if len(summary.machines) > 1 else ""

    # One fault often fails many results. Saying it once leaves room for its whole reason, and for other faults.
    by_cause: dict[tuple[str, str, str | None], list[Result]] = {}
    for result in summary.failures:
        if result.status != "lost":
            by_cause.setdefault((result.machine, result.status, result.reason), []).append(result)
    causes = list(by_cause.values())
    for first, *others in causes[:_MOST_FAILURES]:
        name = with_device(result_id(first), first.device) + (f" and {len(others)} more" if others else "")
        line = f"{first.status}: {on_machine(first.machine)}{name}: {with_end_of_log(str(first.reason), 2)}"
        yield from wrapped(line, "  ")[:3] if len(causes) <= _MOST_FAILURES // 2 else [shortened(line)]
    if left_out := sum(map(len, causes[_MOST_FAILURES:])):
        yield f"and {count(left_out, 'more failure')}"
    lost = Counter((result.machine, result.reason) for result in summary.failures if result.status == "lost")
    for (machine, reason), number in lost.items():
        yield shortened(f"lost: {on_machine(machine)}{count(number, 'result')}: {reason}")


def _skips(skips: Skips) -> str:
    modules = " or ".join(sorted(skips.modules))
    cure = f"install kernelfleet[{','.join(skips.extras)}]" if skips.extras else "not installed"
    if skips.extras and "dnnl" in skips.modules:
        cure += ", and oneDNN"
    causes = {
        f"{modules} ({cure})": sum(skips.modules.values()),
        "a GPU": skips.no_gpu,
        "another CPU": skips.other_cpu,
        "a run without --isa": skips.isa_cap,
    }
    parts: list[str] = []
    for cause, number in causes.items():
        if number:
            verb = "needs" if number == 1 else "need"
            parts.append(f"{number} {cause}" if parts else f"{number} {verb} {cause}")
    clauses = [", ".join(parts)] if parts else []
    if skips.other:
        clauses.append(f"{skips.other} {'does' if skips.other == 1 else 'do'} not apply")
    return f"Skipped: {'; '.join(clauses)}"


def _next_steps(summary: RunSummary, db: str | None) -> Iterator[str]:
    steps = {f"results --run {summary.run.id}": "every result, with its interval or its reason"}
    counts_its_work = any(case.verdict.winner.flops or case.verdict.winner.bytes for case in summary.cases)
    if counts_its_work and not any(machine.limits for machine in summary.machines):
        steps["run ceilings"] = "measure this machine's limits, to see how near each result comes"
    steps["dashboard"] = "charts, and the history of every run"
    width = max(map(len, steps))
    yield f"Next, with --db {plain(db)}:" if db else "Next:"
    for command, purpose in steps.items():
        yield f"  kernelfleet {command:{width}}  # {purpose}"


def _bug_report(summary: RunSummary) -> Iterator[Block]:
    """Yield what a maintainer needs to know of a ``--check``: the code, each kind of machine, and what failed."""
    yield Line(f"kernelfleet {summary.version or 'from source'} (code {summary.run.code_hash}), run --check")
    described = (host.machine for host in summary.machines if host.machine)
    for machine in {machine.hardware.class_key: machine for machine in described}.values():
        for line in _machine_facts(machine):
            yield from map(Line, wrapped(line, "  "))
    unverified = summary.statuses["ok"] - summary.verified
    yield Line(
        f"Verified: {summary.verified}" + (f"; {unverified} more ran, but have no reference" if unverified else "")
    )
    yield from _ending(summary)
    if summary.failures:
        yield Line("To report a failure, paste these lines. `kernelfleet results` gives each reason in full.")


def _machine_facts(machine: Machine) -> Iterator[str]:
    hardware = machine.hardware
    yield f"Machine: {hardware.summary}; {hardware.architecture} {hardware.cpu_signature or ''}"
    yield f"Features: {' '.join(hardware.features)}"
    if hardware.caches:
        yield "Caches: " + ", ".join(f"{level} {size >> 10:,} KiB" for level, size in sorted(hardware.caches.items()))
    yield "Software: " + ", ".join(f"{name} {value}" for name, value in machine.environment.items())
    yield from (f"Warning: {warning}" for warning in machine.warnings)
