"""Hosts that stand apart from their identical twins."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from kernelfleet.orchestrator.analysis.regressions import differences
from kernelfleet.workers.model.records import Machine

Row = dict[str, Any]
FEWEST_TWINS = 3
#: A kernel is slow on a host when it is this much slower than the twins' median, and this many spreads from it.
_SLOWER, _SPREADS, _LEAST_SPREAD = math.log(1.15), 4.0, 0.02
#: One slow result among hundreds is chance. It takes this share of a kind of kernel, or one that is this slow.
_SICK_SHARE, _BLATANT = 0.25, 1.75
_IN_CACHE, _BEYOND_CACHE, _COMPUTE_INTENSITY = 1 << 20, 16 << 20, 8


def sick_hosts(latest: Iterable[Row], machines: Mapping[str, Machine]) -> tuple[list[Row], set[str]]:
    """A row for each sick host, the worst first; and the hosts that had enough twins to be judged."""
    classes = {name: machine.hardware.class_key for name, machine in machines.items()}
    groups: defaultdict[tuple[Any, ...], dict[str, Row]] = defaultdict(dict)
    for row in sorted(latest, key=lambda row: row["measured_at"]):  # So that the newest branch stands.
        if classes.get(row["machine"], "") == row["hardware_class"]:
            same = ("hardware_class", "id", "device", "definition_hash", "code_hash", "threads")
            groups[tuple(map(row.__getitem__, same))][row["machine"]] = row
    judged: defaultdict[str, Counter[str]] = defaultdict(Counter)
    slow: defaultdict[str, list[Row]] = defaultdict(list)
    for rows in (list(group.values()) for group in groups.values() if len(group) >= FEWEST_TWINS):
        kind = _bound_by(rows[0])
        for row in rows:
            judged[row["machine"]][kind] += 1
        for name, kernel in _slow_among(rows):
            slow[name].append(kernel | {"bound_by": kind})
    found = [_diagnose(machines[name], kernels, judged[name], machines) for name, kernels in slow.items()]
    return sorted(filter(None, found), key=lambda row: (-row["ratio"], row["machine"])), set(judged)


def _slow_among(rows: Sequence[Row]) -> Iterable[tuple[str, Row]]:
    """Each is set against the others alone, so that it cannot widen the spread that it is judged by."""
    logs = np.log([row["median_ns"] for row in rows])
    for index in np.flatnonzero(logs - np.sort(logs)[(len(logs) - 2) // 2] > _SLOWER).tolist():
        row, others = rows[index], np.delete(logs, index)
        centre = float(np.median(others))
        spread = max(_LEAST_SPREAD, 1.4826 * float(np.median(abs(others - centre))))
        if (excess := float(logs[index]) - centre) > max(_SLOWER, _SPREADS * spread):
            bests = [other["best_ns"] for other in rows if other is not row and other["best_ns"]]
            # A busy host is as fast as its twins whenever it is left alone. A sick one never is.
            at_best = row["best_ns"] and bests and math.log(row["best_ns"] / statistics.median(bests)) < excess / 3
            kernel = {name: row[name] for name in ("id", "device", "median_ns", "measured_at")}
            kernel |= {"twins_ns": math.exp(centre), "ratio": math.exp(excess), "busy": bool(row["noise"] or at_best)}
            yield row["machine"], kernel


def _bound_by(row: Row) -> str:
    if row["device"] != "cpu":
        return row["device"]
    if (row["flops"] or 0) > _COMPUTE_INTENSITY * (row["bytes"] or 0):
        return "compute"
    size = row["footprint_bytes"] or row["bytes"]
    return (
        "memory"
        if row["cold"] or (size or 0) >= _BEYOND_CACHE
        else "compute"
        if size and size <= _IN_CACHE
        else "unknown"
    )


def _diagnose(machine: Machine, slow: list[Row], judged: Counter[str], machines: Mapping[str, Machine]) -> Row | None:
    counts = Counter(kernel["bound_by"] for kernel in slow)
    kinds = {
        kind
        for kind, count in counts.items()
        if count >= _SICK_SHARE * judged[kind] and (count > 1 or judged.total() <= 4)
    }
    kinds = kinds or {kernel["bound_by"] for kernel in slow if kernel["ratio"] >= _BLATANT and not kernel["busy"]}
    if not kinds:
        return None
    busy = 2 * sum(kernel["busy"] for kernel in slow) > len(slow)
    key = machine.hardware.class_key
    twins = [
        other.environment for other in machines.values() if other is not machine and other.hardware.class_key == key
    ]
    usual = {name: Counter(twin.get(name) for twin in twins).most_common(1)[0][0] for name in set().union(*twins)}
    return {
        "machine": machine.name,
        "hardware_class": key,
        "twins": len(twins),
        "twins_assumed": not (machine.hardware.cpu or machine.hardware.cpu_signature),
        "trouble": "busy" if busy else " and ".join(sorted(kinds - {"unknown"})) or "unknown",
        "ratio": statistics.median(kernel["ratio"] for kernel in slow),
        "slow": len(slow),
        "judged": judged.total(),
        "kernels": sorted(slow, key=lambda kernel: -kernel["ratio"]),
        "environment": differences(usual, machine.environment),
    }
