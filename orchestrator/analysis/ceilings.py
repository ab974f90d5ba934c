"""Derive a CPU's ceilings, and work out how near a result comes to them.

Each ceiling implies a minimum time for the result's work. The ceiling with the longest minimum is the bottleneck, and
the result's share is that minimum divided by its measured time.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

from kernelfleet.orchestrator.model.results import Record, Share
from kernelfleet.workers.model.records import CEILING, Hardware, Result

_PEAKS = ("peak_f32", "peak_bf16", "peak_int8", "peak_quantized")
_MOVES = ("read", "write", "copy")
_ALL = "_all"
BENCHMARKS = tuple(name + cores for name in _PEAKS + _MOVES for cores in ("", _ALL))
#: A share above this is more than noise: the work was miscounted, or a ceiling was measured too low.
IMPOSSIBLE = 1.05
_MOST_WARNINGS = 20
#: An all-core peak under this multiple of one core's was measured while the threads could not run at once.
_LEAST_SCALING = 1.25
#: A sample of memory bandwidth can be too fast, if some of its data was still in a cache. So on one core, where the
#: median is steady, the best sample counts as at most this many times as fast as the median.
_MOST_LUCK = 1.1


@dataclass
class Ceilings:
    """One machine's limits on one core, or on all."""

    threads: int = 1
    #: Peak operations per cycle, by number type, such as ``f32``. It is per cycle and not per second because a core's
    #: clock speed varies from one case to the next.
    ops_per_cycle: dict[str, float] = field(default_factory=dict)
    #: Bandwidth, by kind of access (read, write or copy) and by cache level or ``memory``. A copy counts its bytes
    #: twice, once in and once out.
    bytes_per_ns: dict[tuple[str, str], float] = field(default_factory=dict)
    ghz: float = 0.0


def ceilings_of(results: Iterable[Result]) -> dict[bool, Ceilings]:
    """Derive one machine's ceilings from its results of `BENCHMARKS`: under False for one core, and True for all.

    Noise nearly always slows a measurement, so the best figure of all the results is kept.
    """
    found: dict[bool, Ceilings] = {}
    for result in results:
        if not (result.median_ns and result.best_ns and result.cpu_ghz):
            continue
        limits = found.setdefault(result.benchmark.endswith(_ALL), Ceilings(result.threads or 1))
        limits.ghz = max(limits.ghz, result.cpu_ghz)
        kind = result.benchmark.removesuffix(_ALL)
        if kind in _PEAKS and result.flops:
            # `cpu_ghz` is a median, so it goes with the median time. With many threads the best time is used,
            # because few samples have every core undisturbed.
            time = result.best_ns if limits.threads > 1 else result.median_ns
            rate = result.flops / time / result.cpu_ghz
            name = str(result.arithmetic)
            limits.ops_per_cycle[name] = max(rate, limits.ops_per_cycle.get(name, 0))
        elif result.bytes and "level" in result.params:
            key = (kind, result.params["level"])
            time = result.best_ns
            if result.cold and limits.threads == 1:
                time = max(time, result.median_ns / _MOST_LUCK)
            limits.bytes_per_ns[key] = max(result.bytes / time, limits.bytes_per_ns.get(key, 0))
    for limits in found.values():
        peaks = limits.ops_per_cycle
        if "quantized" in peaks:  # A quantised product may also use AMX or i8mm.
            peaks["quantized"] = max(peaks["quantized"], peaks.get("int8", 0))
    if len(found) == 2:
        one_core, all_cores = found[False].ops_per_cycle, found[True].ops_per_cycle
        found[True].ops_per_cycle = {
            name: rate for name, rate in all_cores.items() if rate >= _LEAST_SCALING * one_core.get(name, 0)
        }
    return found


def share_of(result: Result, ceilings: dict[bool, Ceilings], hardware: Hardware) -> Share | None:
    """Return a result's bottleneck ceiling and its share of it.

    Return None if the result counts no work, or if a ceiling that might be the bottleneck has not been measured.
    """
    threaded = (result.threads or 1) > 1
    limits = ceilings.get(threaded)
    if not (limits and result.median_ns and result.cpu_ghz) or result.role == CEILING:
        return None
    minimum_ns: dict[str, float] = {}
    try:
        if result.flops and result.arithmetic:
            minimum_ns[f"{result.arithmetic} peak"] = (
                result.flops / limits.ops_per_cycle[result.arithmetic] / result.cpu_ghz
            )
        if result.bytes:
            minimum_ns |= _moving_times(result, limits, hardware.all_caches if threaded else hardware.caches)
    except KeyError:
        return None
    if not minimum_ns:
        return None
    name = max(minimum_ns, key=minimum_ns.__getitem__)
    return Share(f"{name}, all cores" if threaded else name, minimum_ns[name] / result.median_ns)


def impossible_shares(records: Iterable[Record]) -> list[str]:
    """Warn of the result that is furthest above each ceiling, where that is by more than noise."""
    above = sorted(
        (row for row in records if (row.ceiling_share or 0) > IMPOSSIBLE), key=lambda r: r.ceiling_share or 0
    )
    return [
        f"warning: {row.machine}: {row.id} reads {row.ceiling_share:.0%} of {row.ceiling}; "
        "check the case's flops and bytes, and `run ceilings` again on a quiet host"
        for row in {(row.machine, row.ceiling): row for row in above}.values()
    ][-_MOST_WARNINGS:]


def _moving_times(result: Result, limits: Ceilings, caches: dict[str, int]) -> dict[str, float]:
    """Return the least time in which a result's bytes could be read, written and copied.

    This assumes the best case: every cache is full of the case's data, and only the rest comes from the next level.
    """
    total = result.bytes or 0
    written = min(result.written_bytes or 0, total)
    amounts = {"read": total - written, "write": written, "copy": 2 * min(written, total - written)}
    left = size = min(result.footprint_bytes or total, total)
    served: dict[str, float] = {}
    for level in () if result.cold else sorted(caches):
        if left and ("read", level) in limits.bytes_per_ns:
            served[level] = min(left, caches[level]) / size
            left -= min(left, caches[level])
    served |= {"memory": left / size} if left else {}
    times = {}
    for kind, amount in amounts.items():
        parts = {level: part * amount / limits.bytes_per_ns[kind, level] for level, part in served.items()}
        times[f"{max(parts, key=parts.__getitem__)} {kind}"] = sum(parts.values())
    return times
