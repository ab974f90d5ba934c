"""A duel's results as a row for each variant of each case on each machine."""

import math
from collections.abc import Iterable
from typing import Any

from kernelfleet.kernels.api import case_id
from kernelfleet.workers.model.records import Result
from kernelfleet.workers.model.sides import BASE, HEAD, SIDES, unnamed
from kernelfleet.workers.stats.paired import Decision, PairedTest

Row = dict[str, Any]


def verdicts(results: Iterable[Result]) -> list[Row]:
    """The false alarms are shared among the suspects of every machine."""
    bouts: dict[tuple[str, ...], dict[str, Result]] = {}
    for result in results:
        side, variant = unnamed(result.variant)
        bouts.setdefault((*result.key[:2], variant), {})[side] = result
    machines = dict.fromkeys(key[0] for key in bouts)
    test, rows = PairedTest(machines=len(machines)), []
    for machine in machines:
        own = {key: sides for key, sides in bouts.items() if key[0] == machine}
        logs = [
            [math.log(h / b) for b, h in zip(sides[BASE].samples_ns, sides[HEAD].samples_ns, strict=False)]
            if len(sides) == 2
            else []
            for sides in own.values()
        ]
        for (key, sides), pairs, decision in zip(own.items(), logs, test.decisions(logs), strict=True):
            rows.append(_row(key[-1], sides, len(pairs), decision))
    return rows


def _row(variant: str, sides: dict[str, Result], pairs: int, decision: Decision | None) -> Row:
    one = next(iter(sides.values()))
    row: Row = {"machine": one.machine, "device": one.device, "id": f"{case_id(one.benchmark, one.params)}/{variant}"}
    row |= {"benchmark": one.benchmark, "params": one.params, "variant": variant}
    for side in SIDES:
        row |= {f"{side}_ns": sides[side].median_ns if side in sides else None, f"{side}_count": pairs}
        row[f"{side}_status"] = sides[side].status if side in sides else None
    if decision is None:
        side, worst = max(sides.items(), key=lambda item: item[1].status != "skipped")
        reason = f"{side} is {worst.status}: {worst.reason}" if len(sides) == 2 else f"only {side} has it"
        return row | {"verdict": "inconclusive", "ratio": None, "ratio_low": None, "ratio_high": None, "reason": reason}
    row |= dict(zip(("verdict", "ratio", "ratio_low", "ratio_high"), decision, strict=True))
    if len({result.definition_hash for result in sides.values()}) == 1:
        return row | {"reason": None}
    if len({(result.flops, result.bytes, result.items, result.footprint_bytes) for result in sides.values()}) == 1:
        return row | {"reason": "its definition changed, though not its size"}
    return row | {"verdict": "inconclusive", "reason": "its definition changed, and so did its size"}
