"""Work out how near a result comes to its GPU's limits, by the same method as `ceilings` uses for the CPU."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from kernelfleet.orchestrator.model.results import Share
from kernelfleet.workers.model.records import CEILING, Result

BENCHMARKS = ("gpu_bandwidth", *(f"gpu_peak_{kind}" for kind in ("f32", "tf32", "fp16", "bf16", "int8")))


@dataclass
class GpuCeilings:
    #: Peak operations per nanosecond, by number type. f32 on tensor cores has its own peak, under ``tf32``.
    ops_per_ns: dict[str, float] = field(default_factory=dict)
    #: Bandwidth, by the size in MiB at which it was measured.
    bytes_per_ns: dict[int, float] = field(default_factory=dict)

    def share_of(self, result: Result) -> Share | None:
        is_tf32 = result.backend == "GPU_TENSOR_CORE" and result.arithmetic == "f32"
        kind = "tf32" if is_tf32 else str(result.arithmetic)
        unknown = (result.flops and kind not in self.ops_per_ns) or (result.bytes and not self.bytes_per_ns)
        if unknown or result.role == CEILING or not (result.median_ns and (result.flops or result.bytes)):
            return None
        least = {f"GPU {kind} peak": result.flops / self.ops_per_ns[kind]} if result.flops else {}
        if result.bytes:
            # The data may fit in a cache, so take the best bandwidth from the next smaller measured size upwards.
            below = max((mib for mib in self.bytes_per_ns if mib << 20 <= result.bytes), default=0)
            if result.cold:
                below = max(self.bytes_per_ns)
            least["GPU bandwidth"] = result.bytes / max(r for mib, r in self.bytes_per_ns.items() if mib >= below)
        name = max(least, key=least.__getitem__)
        return Share(name, least[name] / result.median_ns)


def gpu_ceilings_of(results: Iterable[Result]) -> dict[tuple[str, str], GpuCeilings]:
    """Derive the ceilings by machine and device, keeping the best figure of all the results."""
    found: dict[tuple[str, str], GpuCeilings] = {}
    for result in results:
        if result.benchmark in BENCHMARKS and result.best_ns:
            limits = found.setdefault((result.machine, result.device), GpuCeilings())
            if result.flops:
                kind = result.benchmark.removeprefix("gpu_peak_")
                limits.ops_per_ns[kind] = max(result.flops / result.best_ns, limits.ops_per_ns.get(kind, 0))
            elif result.bytes:
                mib = result.params["mib"]
                limits.bytes_per_ns[mib] = max(result.bytes / result.best_ns, limits.bytes_per_ns.get(mib, 0))
    return found
