"""A duel's results as a row for each variant of each case on each machine."""

import math
from collections.abc import Iterable
from typing import Any

from kernelfleet.kernels.api import case_id
from kernelfleet.workers.model.records import Result
from kernelfleet.workers.model.sides import BASE, HEAD, SIDES, unnamed
from kernelfleet.workers.stats.paired import Evidence

Row = dict[str, Any]


def verdicts(results: Iterable[Result]) -> list[Row]:
    """The false alarms are shared among the suspects of every machine."""
    bouts: dict[tuple[str, ...], dict[str, Result]] = {}
    for result in results:
        side, variant = unnamed(result.variant)
        bouts.setdefault((*result.key[:2], variant), {})[side] = result
    evidence = {
        key: Evidence([math.log(h / b) for b, h in zip(sides[BASE].samples_ns, sides[HEAD].samples_ns, strict=False)])
        for key, sides in bouts.items()
        if len(sides) == 2
    }
    suspects = sum(one.is_suspect for one in evidence.values())
    return [_row(key[-1], sides, evidence.get(key, Evidence([])), suspects) for key, sides in bouts.items()]


def _row(variant: str, sides: dict[str, Result], evidence: Evidence, suspects: int) -> Row:
    one = next(iter(sides.values()))
    row: Row = {"machine": one.machine, "device": one.device, "id": f"{case_id(one.benchmark, one.params)}/{variant}"}
    row |= {"benchmark": one.benchmark, "params": one.params, "variant": variant}
    for side in SIDES:
        row |= {f"{side}_ns": sides[side].median_ns if side in sides else None, f"{side}_count": len(evidence.logs)}
        row[f"{side}_status"] = sides[side].status if side in sides else None
    if not evidence.logs:
        side, worst = max(sides.items(), key=lambda item: item[1].status != "skipped")
        reason = f"{side} is {worst.status}: {worst.reason}" if len(sides) == 2 else f"only {side} has it"
        return row | {"verdict": "inconclusive", "ratio": None, "ratio_low": None, "ratio_high": None, "reason": reason}
    row |= dict(zip(("verdict", "ratio", "ratio_low", "ratio_high"), evidence.judged(suspects), strict=True))
    if len({result.definition_hash for result in sides.values()}) == 1:
        return row | {"reason": None}
    if len({(result.flops, result.bytes, result.items, result.footprint_bytes) for result in sides.values()}) == 1:
        return row | {"reason": "its definition changed, though not its size"}
    return row | {"verdict": "inconclusive", "reason": "its definition changed, and so did its size"}
