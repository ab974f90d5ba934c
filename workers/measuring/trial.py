"""One case from start to end: build, verify, time, and verify again."""

import gc
import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernelfleet.kernels import Benchmark, Case, Unavailable
from kernelfleet.kernels.errors import one_line
from kernelfleet.kernels.fingerprint import fingerprint
from kernelfleet.workers.host.watch import Watch
from kernelfleet.workers.measuring import sampling, verification
from kernelfleet.workers.measuring.buffers import GUARD, Buffers, cold_copies
from kernelfleet.workers.measuring.contender import Contender, Rotation
from kernelfleet.workers.measuring.eligibility import skip_reason
from kernelfleet.workers.measuring.noise import HostWatch
from kernelfleet.workers.measuring.threads import Pools
from kernelfleet.workers.model.plan import Settings, Task
from kernelfleet.workers.model.records import Machine, Result, Status
from kernelfleet.workers.stats.medians import FEWEST, estimate

# Two sets of values, two placements while one replaces the other, and a float64 reference.
_COPIES_HELD = 6
_ASSUMED_CACHE = 64 << 20


@dataclass(frozen=True)
class Bench:
    """Where and how cases are measured."""

    machine: Machine
    settings: Settings
    core_class: str | None
    pools: Pools
    watch: Watch
    #: Waits for this process's turn, in a task that is measured in step, and says whether to take another round.
    go_on: Callable[[], bool] = lambda: True


class Trial:
    """Results go to ``report`` as soon as they are known, so that a crash later on cannot take them."""

    def __init__(self, bench: Bench, benchmark: Benchmark, task: Task, report: Callable[[Result], None]) -> None:
        self._bench, self._benchmark, self._task, self._report = bench, benchmark, task, report
        self._cold = False
        self._rng = random.Random()
        rotation = Rotation()
        self._alive = [
            Contender(benchmark.variants[name], bench.pools, bench.watch, rotation) for name in task.variants
        ]

    def run(self, memory: int) -> None:
        """Raises `verification.Overrun` after reporting one: the rest must be measured in a new process."""
        self._bench.pools.release()
        self._each(self._alive, self._skip_if_unable)
        try:
            if self._alive:
                self._measure(memory)
        except verification.Overrun:
            raise
        except Unavailable as error:
            self._end_all("skipped", str(error))
        except MemoryError as error:
            self._end_all("skipped", f"too large for this host's memory: {error}")
        except Exception as error:
            self._end_all("crashed", f"building the case raised {one_line(error)}")

    def _measure(self, memory: int) -> None:
        benchmark, params, settings = self._benchmark, self._task.params, self._bench.settings
        self._cold = benchmark.is_cold(params)
        if benchmark.footprint:
            self._copies_within(memory, int(benchmark.footprint(**params)))
        case = verification.build(benchmark, self._task)
        self._copies = self._copies_within(memory, case.footprint, sum(out.nbytes for out in case.outputs))
        self._buffers = Buffers(case, self._copies, self._rng)
        self._verify("")
        host = None
        if self._alive and not settings.check:
            host = self._time()
        if self._alive and any(contender.variant.reference for contender in self._alive):
            self._bench.pools.release()
            self._buffers.load(verification.with_new_values(benchmark, self._task, case), guard=0x7F)
            self._verify("on new inputs, ")
        for contender in list(self._alive):
            self._finish(contender, case, host)

    def _copies_within(self, memory: int, footprint: int, written: int = 0) -> int:
        hardware = self._bench.machine.hardware
        threaded = any(contender.variant.threads != 1 for contender in self._alive)
        cache = sum((hardware.all_caches if threaded else hardware.caches).values()) or _ASSUMED_CACHE
        copies = cold_copies(footprint, written, cache) if self._cold and not self._bench.settings.check else 1
        needed = _COPIES_HELD * footprint + 2 * (copies - 1) * (footprint + 2 * GUARD)
        if needed > memory:
            raise MemoryError(f"it needs about {needed / 2**30:.2f} GiB, and {memory / 2**30:.2f} GiB can be used")
        return copies

    def _time(self) -> tuple[float, list[str]]:
        """Returns the core's clock, and what disturbed the host."""
        watch = HostWatch(self._bench.pools.cpus)
        budget = self._bench.settings.budget * self._benchmark.effort
        gc.disable()
        try:
            shared = (self._alive, self._each, self._reallocate, watch)
            if self._task.in_step:
                sampling.sample_in_step(*shared, self._bench.go_on, self._rng, self._task.from_python)
            else:
                sampling.sample(*shared, budget, self._rng)
        finally:
            gc.enable()
        watch.probe()
        return watch.ghz, watch.flags()

    def _reallocate(self, taking_part: list[Contender]) -> None:
        # The old buffers are still held, so the allocator cannot hand the same pages back.
        self._buffers = Buffers(self._buffers.case, self._copies, self._rng)
        for contender in self._alive:
            contender.detach()
        self._each(taking_part, lambda contender: contender.attach(self._buffers))

    def _verify(self, when: str) -> None:
        buffers, pools = self._buffers, self._bench.pools
        truths: dict[Any, list[np.ndarray] | None] = {None: None}
        pools.release()
        for reference in dict.fromkeys(filter(None, (contender.variant.reference for contender in self._alive))):
            try:
                truths[reference] = verification.true_outputs(reference, buffers.case)
            except MemoryError:
                raise
            except Exception as error:
                for contender in [one for one in self._alive if one.variant.reference == reference]:
                    self._end(contender, "crashed", reason=f"{when}its reference raised {one_line(error)}")
        pools.settle()

        def check(contender: Contender) -> None:
            variant = contender.variant
            try:
                buffers.restore_in_place()
                contender.attach(buffers)
                error = verification.verify(contender.call, buffers, truths[variant.reference], variant.tolerance)
            except Exception:
                buffers.load(buffers.case)  # The next variant gets clean inputs.
                raise
            contender.errors += [] if error is None else [error]

        self._each(self._alive, check, when)

    def _skip_if_unable(self, contender: Contender) -> None:
        bench = self._bench
        with bench.watch.setting_up(contender.variant.name):
            hardware, cpus = bench.machine.hardware, len(bench.pools.cpus)
            reason = skip_reason(contender.variant, self._task.params, hardware, cpus, not bench.settings.check)
        if reason:
            self._end(contender, "skipped", reason=str(reason))

    def _each(self, contenders: list[Contender], step: Callable[[Contender], object], when: str = "") -> None:
        for contender in list(contenders):
            try:
                step(contender)
            except verification.Wrong as wrong:
                self._end(contender, "wrong", reason=f"{when}{wrong}")
                if isinstance(wrong, verification.Overrun):
                    raise
            except (Exception, SystemExit) as error:
                self._end(contender, "crashed", reason=f"{when}raised {one_line(error)}")
                if contender.variant.device == "cuda":  # After most CUDA errors, every later call fails too.
                    raise verification.Overrun from error

    def _finish(self, contender: Contender, case: Case, host: tuple[float, list[str]] | None) -> None:
        facts: dict[str, Any] = {
            "flops": case.flops,
            "bytes": case.bytes,
            "items": case.items,
            "written_bytes": sum(out.nbytes for out in case.outputs),
            "footprint_bytes": case.footprint,
            "error": max(contender.errors, default=None),
            "threads": contender.threads,
        }
        if host:
            main, *others = contender.tracks
            summary, (ghz, disturbances) = estimate(main.samples), host
            facts |= {
                "clock": main.timer.clock,
                "floor_ns": main.timer.floor(),
                "samples_ns": main.samples,
                "python_samples_ns": others[0].samples if others else [],
                "calls_per_sample": main.calls,
                "median_ns": summary.median,
                "low_ns": summary.low,
                "high_ns": summary.high,
                "best_ns": min(main.samples),
                "cpu_ghz": ghz if contender.variant.device == "cpu" else None,
                "noise": disturbances + sorted(contender.noise) + ["few samples"] * (len(main.samples) < FEWEST),
                "measuring_s": contender.measuring_s,
            }
        self._end(contender, "ok", **facts)

    def _end_all(self, status: Status, reason: str) -> None:
        for contender in list(self._alive):
            self._end(contender, status, reason=reason)

    def _end(self, contender: Contender, status: Status, **facts: Any) -> None:
        variant, benchmark = contender.variant, self._benchmark
        self._alive.remove(contender)
        self._report(
            Result(
                self._bench.machine.name,
                benchmark.name,
                self._task.params,
                variant.name,
                status,
                device=self._task.device_of(variant.name),
                role=variant.role,
                backend=variant.backend.name,
                arithmetic=benchmark.arithmetic,
                cold=self._cold and variant.device == "cpu",
                core_class=self._bench.core_class,
                definition_hash=fingerprint(benchmark.build, variant.reference, benchmark.cold),
                code_hash=fingerprint(variant.function, variant.prepare),
                **facts,
            )
        )
