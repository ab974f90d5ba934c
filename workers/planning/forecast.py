"""About how long a plan takes on one machine, from the sizes that its benchmarks declare."""

from collections.abc import Mapping

from kernelfleet.kernels import Benchmark, Variant
from kernelfleet.workers.detection.hardware import detect_hardware
from kernelfleet.workers.model.plan import Plan, Task
from kernelfleet.workers.stats.medians import FEWEST

# Rough rates of a current core, in work a second.
_FLOPS, _MOVED, _BUILT = 7e10, 5e9, 1.5e8
_UNTIMED_CALLS = 3
_START_SECONDS, _WARM_UP_SECONDS, _COLD_SECONDS = 10, 0.01, 0.4


def estimate_seconds(plan: Plan, benchmarks: Mapping[str, Benchmark]) -> float:
    """Estimate a plan's length on a machine with this host's instruction set, with its kernels already compiled."""
    features = detect_hardware().features

    def runs(variant: Variant, task: Task) -> bool:
        able = not variant.needs.unmet(lambda word: word in features or word == "multicore" or ":" in word)
        try:
            return able and not (variant.skip and variant.skip(**task.params))
        except Exception:  # The worker reports it, under the variant's name.
            return False

    def seconds(task: Task) -> float:
        benchmark = benchmarks[task.benchmark]
        size, flops = (count(**task.params) if count else 0 for count in (benchmark.footprint, benchmark.work))
        call = flops / _FLOPS + size / _MOVED
        sampling = 0 if plan.settings.check else max(plan.settings.budget * benchmark.effort, FEWEST * call)
        variants = sum(runs(benchmark.variants[name], task) for name in task.variants)
        building = size / _BUILT + 4 * flops / _FLOPS + _COLD_SECONDS * benchmark.is_cold(task.params)
        if not variants:
            return 0
        return building + variants * (sampling + _UNTIMED_CALLS * call + _WARM_UP_SECONDS)

    return _START_SECONDS + max(1, len(plan.settings.isas)) * sum(map(seconds, plan.tasks))


def forecast(plan: Plan, benchmarks: Mapping[str, Benchmark]) -> str | None:
    """Return a sentence that says how long a run will take, or None if it is under a minute."""
    try:
        minutes = estimate_seconds(plan, benchmarks) / 60
    except Exception:  # A benchmark's own size function failed, which its results will say.
        return None
    return f"{len(plan.tasks)} cases: this will take about {minutes:.0f} min on each host" if minutes >= 1 else None
