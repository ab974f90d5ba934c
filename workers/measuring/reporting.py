"""Fill in a result from what was seen of its variant, its case and the host."""

from dataclasses import replace
from typing import NamedTuple

from kernelfleet.kernels import Case
from kernelfleet.workers.measuring.variant_run import VariantRun
from kernelfleet.workers.model.records import Result
from kernelfleet.workers.stats.medians import FEWEST, estimate


class HostState(NamedTuple):
    """What was seen of the host while a case was timed."""

    ghz: float | None
    disturbances: list[str]
    #: By kind of device.
    device_disturbances: dict[str, list[str]]


def with_work(result: Result, run: VariantRun, case: Case) -> Result:
    return replace(
        result,
        flops=case.flops,
        bytes=case.bytes,
        items=case.items,
        written_bytes=sum(out.nbytes for out in case.outputs),
        footprint_bytes=case.footprint,
        error=max(run.errors, default=None),
        threads=run.threads,
    )


def with_times(result: Result, run: VariantRun, host: HostState) -> Result:
    main, *from_python = run.timings
    summary = estimate(main.samples)
    noise = host.disturbances + host.device_disturbances.get(run.variant.device, []) + sorted(run.noise)
    if len(main.samples) < FEWEST:
        noise.append("few samples")
    return replace(
        result,
        clock=main.timer.clock,
        floor_ns=main.timer.floor(),
        samples_ns=main.samples,
        python_samples_ns=from_python[0].samples if from_python else [],
        calls_per_sample=main.calls_per_sample,
        median_ns=summary.median,
        low_ns=summary.low,
        high_ns=summary.high,
        best_ns=min(main.samples),
        cpu_ghz=host.ghz if run.is_on_cpu else None,
        noise=noise,
        measuring_s=run.measuring_s,
        measures=run.readings or None,
    )
