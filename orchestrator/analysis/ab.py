"""Turn the results of an ``ab`` run into a verdict for each variant of each case on each machine."""

import math
from collections.abc import Iterable, Iterator

from kernelfleet.kernels.api import case_id
from kernelfleet.orchestrator.analysis.compare import DEFINITION_CHANGED
from kernelfleet.orchestrator.analysis.measure_rows import measure_row
from kernelfleet.orchestrator.model.history import VariantOnMachine
from kernelfleet.orchestrator.model.verdicts import Ruling, SideFacts, VerdictRow, not_compared
from kernelfleet.workers.measures import rule_for
from kernelfleet.workers.model.measures import TIME, Declarations
from kernelfleet.workers.model.project import PROGRAM, is_bookkeeping
from kernelfleet.workers.model.records import Result
from kernelfleet.workers.model.sides import BASE, HEAD, unnamed
from kernelfleet.workers.stats.paired import PairedTest, PairedVerdict

#: One variant's results, keyed by side: `BASE` or `HEAD`. A side that lacks the variant has no entry.
Sides = dict[str, Result]


def verdicts(
    results: Iterable[Result], test: PairedTest, declared: Declarations | None = None, only: str | None = None
) -> list[VerdictRow]:
    """Judge each machine's results by the same test that told its worker when to stop measuring.

    On each machine, the results of a project's programs are tested as one group and all other results as another, so
    each group has its own correction for multiple comparisons. There is a row for each measure that is judged, or
    for the ``only`` one.
    """
    tables: dict[tuple[str, bool], dict[tuple[str, str], Sides]] = {}
    for result in results:
        side, variant = unnamed(result.variant)
        is_of_program = bool(result.program) or result.role == PROGRAM
        tables.setdefault((result.machine, is_of_program), {}).setdefault((result.key[1], variant), {})[side] = result
    rows: list[VerdictRow] = []
    for table in tables.values():
        variants = {key: sides for key, sides in table.items() if not all(map(is_bookkeeping, sides.values()))}
        log_ratios = [_log_ratios(sides) for sides in variants.values()]
        for sides, logs, decision in zip(variants.values(), log_ratios, test.decisions(log_ratios), strict=True):
            of_time = _row(sides, len(logs), decision)
            is_sound = len(sides) == 2 and all(result.status == "ok" for result in sides.values())
            if not is_sound:
                rows.append({**of_time, "measure": only or TIME})
                continue
            if only in (None, TIME) and any(result.median_ns for result in sides.values()):
                rows.append(of_time)
            rows += _measure_rows(sides, of_time, declared or {}, only)
    return rows


def _measure_rows(sides: Sides, of_time: VerdictRow, declared: Declarations, only: str | None) -> Iterator[VerdictRow]:
    base, head = sides[BASE].measures or {}, sides[HEAD].measures or {}
    # A built-in measure that one side lacks, as an older kernelfleet does, matters only if someone asked for it.
    for name in sorted((base.keys() & head.keys()) | (declared.keys() & (base.keys() | head.keys()))):
        rule = rule_for(name, base.get(name) or head[name], declared)
        if rule.judge and only in (None, name):
            values = [side[name]["samples"] if name in side else [] for side in (base, head)]
            has_one_unit = len({side[name]["unit"] for side in (base, head) if name in side}) == 1
            obstacle = _changed_size(sides) if has_one_unit else "its unit changed"
            yield measure_row(of_time, rule, values[0], values[1], obstacle=obstacle)


def _changed_size(sides: Sides) -> str | None:
    is_redefined = sides[BASE].definition_hash != sides[HEAD].definition_hash
    is_resized = len({(r.flops, r.bytes, r.items, r.footprint_bytes) for r in sides.values()}) > 1
    return f"{DEFINITION_CHANGED}, and so did its size" if is_redefined and is_resized else None


def _log_ratios(sides: Sides) -> list[float]:
    if len(sides) < 2:
        return []
    return [math.log(head / base) for base, head in zip(sides[BASE].samples_ns, sides[HEAD].samples_ns, strict=False)]


def _row(sides: Sides, pairs: int, decision: PairedVerdict | None) -> VerdictRow:
    either, base, head = next(iter(sides.values())), sides.get(BASE), sides.get(HEAD)
    _, variant = unnamed(either.variant)
    name = VariantOnMachine(
        machine=either.machine,
        device=either.device,
        id=f"{case_id(either.benchmark, either.params)}/{variant}",
        benchmark=either.benchmark,
        params=either.params,
        variant=variant,
        project=None,
        measure=TIME,
    )
    facts = SideFacts(
        base_ns=base.median_ns if base else None,
        base_count=pairs,
        base_status=_own_status(base) if base else None,
        head_ns=head.median_ns if head else None,
        head_count=pairs,
        head_status=_own_status(head) if head else None,
        base=base.median_ns if base else None,
        head=head.median_ns if head else None,
        unit="ns",
    )
    return {**name, **facts, **_ruling(sides, decision)}


def _own_status(result: Result) -> str:
    """Return a side's own status. A side that was skipped only because the other could not run counts as ``ok``."""
    return "ok" if result.skip_kind == "unpaired" else result.status


def _ruling(sides: Sides, decision: PairedVerdict | None) -> Ruling:
    if len(sides) < 2:
        return not_compared(f"only {next(iter(sides))} has it")
    if decision is None and all(result.status == "ok" for result in sides.values()):
        return not_compared("only one side has a time")
    if decision is None:
        base_status, head_status = _own_status(sides[BASE]), _own_status(sides[HEAD])
        is_base_worse = head_status == "ok" or (head_status == "skipped" and base_status not in ("ok", "skipped"))
        side = BASE if is_base_worse else HEAD
        return not_compared(f"{side} is {sides[side].status}: {sides[side].reason}")
    base, head = sides[BASE], sides[HEAD]
    if obstacle := _changed_size(sides):
        return not_compared(obstacle)
    return Ruling(
        verdict=decision.verdict,
        difference=(head.median_ns or 0) - (base.median_ns or 0),
        ratio=decision.ratio,
        ratio_low=decision.low,
        ratio_high=decision.high,
        reason=f"{DEFINITION_CHANGED}, though not its size" if base.definition_hash != head.definition_hash else None,
    )
