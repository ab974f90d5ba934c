"""What every other tool's results go through: checked names and times, and a run whose uid comes from its content."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from kernelfleet.kernels.errors import InputError
from kernelfleet.orchestrator.formats.source import Source
from kernelfleet.orchestrator.model.transfer import Incoming, RunRecord
from kernelfleet.workers.model.records import Hardware, Machine, Result, digest
from kernelfleet.workers.stats.medians import estimate

#: The variant of a result whose tool has none.
DEFAULT = "default"
_LONGEST_NAME = 500
_SPELLINGS = {
    1.0: "ns nsec nanosecond",
    1e3: "us μs usec microsecond",
    1e6: "ms msec millisecond",
    1e9: "s sec second",
    6e10: "min minute",
    3.6e12: "h hour",
}
_NS = {
    word + end: ns
    for ns, words in _SPELLINGS.items()
    for word in words.split()
    for end in ("", "s")
    if len(word) > 2 or not end
}


def unit_ns(unit: str) -> float:
    plain = unit.strip().casefold().removesuffix("/op").removesuffix("/iter")
    if plain not in _NS:
        raise InputError(f"the unit {unit!r} is not a time; use ns, us, ms or s")
    return _NS[plain]


def time_ns(value: Any, unit: float = 1.0) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value * unit < 1e18:
        raise InputError(f"a time must be a positive, finite number, not {value!r}")
    return float(f"{value * unit:.15g}")  # So that 1.01 ms is 1,010,000 ns.


def name_of(kind: str, text: Any) -> str:
    """With its spaces made plain, as a spreadsheet or a web page may not leave them."""
    name = " ".join(text.split()) if isinstance(text, str) else ""
    if not 0 < len(name) <= _LONGEST_NAME or not name.isprintable():
        raise InputError(f"the {kind} must be 1 to {_LONGEST_NAME} printable characters, not {str(text)[:60]!r}")
    return name


def count_of(value: Any) -> int | None:
    return value if type(value) is int and 0 < value < 2**31 else None


def from_samples(samples: Sequence[float]) -> dict[str, Any]:
    median, low, high = estimate(samples)
    return {"samples_ns": list(samples), "median_ns": median, "low_ns": low, "high_ns": high, "best_ns": min(samples)}


def from_summary(median: float, deviation: float, count: int, best: float | None = None) -> dict[str, Any]:
    """With no samples, the interval is that of a normal sample's median."""
    half = min(median / 2, 1.96 * 1.253 * deviation / math.sqrt(count)) if 0 < deviation < math.inf else 0
    return {"median_ns": median, "low_ns": median - half, "high_ns": median + half, "best_ns": best}


def machine_of(source: Source, name: Any, environment: dict[str, Any], **known: Any) -> Machine:
    """``known`` holds fields of `Hardware`. A host with no name is named after them, so that two are not mixed."""
    blank: dict[str, Any] = dict.fromkeys(("cpu", "cpu_signature", "usable_cores", "numa_nodes", "memory_bytes"))
    blank |= {"architecture": "unknown", "features": [], "gpus": [], "accelerators": []}
    blank |= {"core_classes": {}, "caches": {}, "all_caches": {}}
    known |= {"cpu": source.options.hardware} if source.options.hardware else {}
    blank |= {key: name_of(key, v) if isinstance(v, str) else v for key, v in known.items() if v}
    hardware = Hardware(**blank)
    facts = {key: name_of(key, str(value)) for key, value in environment.items() if value not in (None, "")}
    return Machine(
        name_of("machine", source.options.machine or name or f"unnamed-{hardware.class_key[:6]}"), hardware, facts
    )


def run_of(
    source: Source,
    tool: str,
    started_at: str,
    machines: Iterable[Machine],
    results: Sequence[Result],
    identity: Any = None,
    commit: Any = None,
    branch: Any = None,
    dirty: Any = None,
    committed_at: str | None = None,
) -> Incoming:
    """Its uid comes from ``identity``, or else from all its times; never from what the user added."""
    by_name: dict[str, Machine | None] = {machine.name: machine for machine in machines}
    if identity is None:
        identity = sorted((*result.key, result.median_ns or 0) for result in results)
    run = RunRecord(
        uid=digest([tool, started_at, identity]),
        started_at=started_at,
        git_commit=name_of("commit", commit) if commit else None,
        git_branch=name_of("branch", branch) if branch else None,
        committed_at=committed_at,
    )
    run = source.options.applied_to(run)
    run["git_dirty"] = bool(dirty) if run["git_commit"] else None
    return Incoming(run, by_name, list(results))
