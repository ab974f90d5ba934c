"""Measures one case from start to end: build, verify, time, and verify again."""

import gc
import random
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from kernelfleet.kernels import Benchmark, Case, Unavailable
from kernelfleet.kernels.errors import InfrastructureError, one_line
from kernelfleet.workers import measures
from kernelfleet.workers.building.errors import CannotMeasure
from kernelfleet.workers.devices.buffers import GUARD, SECOND_GUARDS, Buffers, cold_copies, fresh_copies
from kernelfleet.workers.devices.interface import Monitor
from kernelfleet.workers.measuring import compiling, conduct, doubts, verification
from kernelfleet.workers.measuring.eligibility import skip_reason
from kernelfleet.workers.measuring.loading import LoadedBenchmark
from kernelfleet.workers.measuring.remembering import RememberingTest
from kernelfleet.workers.measuring.reporting import HostState, with_times, with_work
from kernelfleet.workers.measuring.sampling import Sampler
from kernelfleet.workers.measuring.scales import Scales
from kernelfleet.workers.measuring.threads import Pools
from kernelfleet.workers.measuring.variant_run import Rotation, VariantRun
from kernelfleet.workers.measuring.watch import Watch
from kernelfleet.workers.model.plan import Settings, Task
from kernelfleet.workers.model.records import CPU, Machine, Result, Status
from kernelfleet.workers.system import process_state

# Peak memory, as a multiple of a case's arrays: two sets of input values, the old and new buffers during a
# reallocation, and the reference's float64 results.
_COPIES_HELD = 6
#: Bytes of cache to assume if the OS reports none.
_ASSUMED_CACHE = 64 << 20


class ProcessPoisoned(Exception):
    """A variant has damaged this process. Its result has been reported, and the rest need a new process."""


@dataclass(frozen=True)
class Context:
    """What all the cases of one measuring process share."""

    machine: Machine
    settings: Settings
    core_class: str | None
    pools: Pools
    #: Sends a result as soon as it is known, so that a later crash cannot lose it.
    report: Callable[[Result], None]
    #: Sends the result to use if the process dies now. The cause of death then completes its last doubt.
    report_fallback: Callable[[Result], None]
    #: In ``ab``, waits for this process's turn, and says whether to take another round.
    wait_for_turn: Callable[[], bool]
    #: In ``ab``, the benchmarks that have had the extra warm-up that compiles their timing loops in this process.
    rehearsed: set[Benchmark] = field(default_factory=set)


class Trial:
    """The measurement of one case. A variant that fails at any step is reported at once, and the others go on."""

    def __init__(self, context: Context, loaded: LoadedBenchmark, task: Task, watch: Watch) -> None:
        self._context, self._loaded, self._watch = context, loaded, watch
        self._task = loaded.as_written(task)
        self._reported_params = task.params
        self._benchmark = loaded.benchmark
        self._cold = False
        self._rng = random.Random()
        #: For each reference, a few of its answers from each verification.
        self._extracts: dict[Any, list[list[np.ndarray]]] = {}
        rotation = Rotation()
        variants = [loaded.variant(name, task) for name in task.variants]
        short_samples = task.short_samples and self._benchmark.cold is False
        #: The variants that have no result yet. Each is removed when it fails or is reported.
        self._alive = [VariantRun(variant, context.pools, watch, rotation, short_samples) for variant in variants]

    def run(self, memory: int) -> None:
        """Report a result for each variant, using at most ``memory`` bytes. May raise `ProcessPoisoned`."""
        self._context.pools.release()
        self._for_each(self._alive, self._skip_if_unable)
        self._for_each(self._alive, VariantRun.open_device)
        compiling.build_all(self._alive, self._for_each, self._context.machine.hardware, self._context.settings)
        try:
            if self._alive:
                self._measure(memory)
        except (ProcessPoisoned, InfrastructureError):
            raise
        except Unavailable as error:
            self._end_all("skipped", str(error))
        except MemoryError as error:
            self._end_all("skipped", f"too large for this host's memory: {error}")
        except BaseException as error:
            self._end_all("crashed", f"building the case raised {one_line(error)}")

    def _measure(self, memory: int) -> None:
        benchmark, params = self._benchmark, self._task.params
        self._cold = bool(benchmark.is_cold(params))
        for run in self._alive:
            run.cold = self._cold
        if benchmark.footprint:
            self._copies_within(memory, int(benchmark.footprint(**params)))
        case = verification.build(benchmark, self._task)
        self._copies = self._copies_within(memory, case.footprint, sum(out.nbytes for out in case.outputs))
        if not self._cold and all(run.variant.device == CPU for run in self._alive):
            self._copies = fresh_copies(case)
        self._buffers = Buffers(case, self._copies, self._rng)
        self._verify("")
        host = None
        if self._alive and not self._context.settings.check:
            host = self._time()
        self._for_each(self._alive, lambda run: conduct.finish_checks(run, self._buffers))
        for run in self._alive:
            run.spot_checks = None  # They hold the true answers, which may be large.
        if any(run.variant.reference for run in self._alive):
            self._context.pools.release()
            self._buffers.load(verification.with_new_values(benchmark, self._task, case), SECOND_GUARDS)
            self._verify("on new inputs, ")
            if self._loaded.is_users:
                self._note_weaknesses(case, self._buffers.case)
        if host:
            self._for_each(self._alive, self._read_measures)
            if any(run.variant.reference for run in self._alive):
                self._refuse_remembered_answers()
        results = {run: with_work(self._result(run, "ok"), run, case) for run in self._alive}
        if self._loaded.is_users and self._context.settings.check:
            self._try_unusual_inputs(results)
        for run, result in results.items():
            self._end(run, with_times(result, run, host) if host else result)

    def _read_measures(self, run: VariantRun) -> None:
        if not run.is_attached:
            run.attach(self._buffers)
        kept = conduct.kept_bytes.get(run.library, 0)
        run.readings = measures.of_variant(run.as_subject(kept, self._context.settings.counters))

    def _note_weaknesses(self, first: Case, second: Case) -> None:
        self._context.pools.release()
        found: dict[tuple[Any, float], list[str]] = {}
        for run in self._alive:
            if (reference := run.variant.reference) is None:
                continue
            tolerance = run.variant.tolerance
            if (reference, tolerance) not in found:
                weak = doubts.weakness(reference, tolerance, (first, second), self._extracts[reference])
                if not weak and self._context.settings.check:
                    weak = doubts.weak_arguments(reference, tolerance, first, second)
                found[reference, tolerance] = weak
            run.doubts += found[reference, tolerance]

    def _try_unusual_inputs(self, results: dict[VariantRun, Result]) -> None:
        def announce(doing: str) -> None:
            for run, result in results.items():
                self._context.report_fallback(replace(result, doubts=[*run.doubts, doing]))

        trials = doubts.UnusualTrials(self._alive, announce)
        for run in trials.damaging(self._benchmark, self._task, self._buffers):
            self._end(run, results[run])
            raise ProcessPoisoned

    def _refuse_remembered_answers(self) -> None:
        case = self._buffers.case
        buffers = self._buffers if self._copies == 1 else Buffers(case, 1, self._rng)
        test = RememberingTest(
            buffers,
            lambda draw: verification.with_new_values(self._benchmark, self._task, case, draw),
            self._rng,
            self._loaded.is_users,
        )
        verified = [run for run in self._alive if run.variant.reference]
        self._for_each(verified, lambda run: test.check(run, run.last_call_ns))

    def _copies_within(self, memory: int, footprint: int, written: int = 0) -> int:
        """Return how many copies of the buffers the case needs, or raise MemoryError if they do not fit."""
        hardware = self._context.machine.hardware
        threaded = any(run.variant.threads != 1 for run in self._alive)
        cache = sum((hardware.all_caches if threaded else hardware.caches).values()) or _ASSUMED_CACHE
        # Only the CPU needs copies for a cold case. Any other device empties its cache before each call.
        rotates = self._cold and any(run.variant.device == CPU for run in self._alive)
        copies = cold_copies(footprint, written, cache) if rotates and not self._context.settings.check else 1
        needed = _COPIES_HELD * footprint + 2 * (copies - 1) * (footprint + 2 * GUARD)
        if needed > memory:
            raise MemoryError(f"it needs about {needed / 2**30:.2f} GiB, and {memory / 2**30:.2f} GiB can be used")
        return copies

    def _time(self) -> HostState:
        context, task = self._context, self._task
        # Measuring the core's frequency first compiles a small loop with LLVM. ``ab`` (``in_step``) starts many short
        # processes and compares them only with each other, so it monitors the host only if a variant is jitted.
        monitor = None
        if not task.in_step or any(run.is_jitted for run in self._alive):
            from kernelfleet.workers.measuring.noise import HostMonitor

            monitor = HostMonitor(context.pools.cpus)
        device_monitors = self._device_monitors()

        def probe() -> None:
            for each_monitor in filter(None, (monitor, *device_monitors.values())):
                each_monitor.probe()

        sampler = Sampler(self._alive, self._for_each, self._reallocate, probe, self._rng)
        gc.disable()
        try:
            if task.in_step:
                rehearse = self._benchmark not in context.rehearsed
                context.rehearsed.add(self._benchmark)
                sampler.sample_in_turns(context.wait_for_turn, task.from_python, rehearse)
            else:
                sampler.sample(context.settings.budget * self._benchmark.effort)
        finally:
            gc.enable()
        probe()
        device_flags = {kind: each_monitor.flags() for kind, each_monitor in device_monitors.items()}
        if monitor is None:
            return HostState(None, [], device_flags)
        return HostState(monitor.ghz, monitor.flags(), device_flags)

    def _device_monitors(self) -> dict[str, Monitor]:
        """Start monitoring each kind of device in use.

        ``ab`` monitors none, because each side would report the other side's process as a disturbance.
        """
        devices = {} if self._task.in_step else {run.variant.device: run.device for run in self._alive}
        return {kind: monitor for kind, device in devices.items() if (monitor := device.monitor())}

    def _reallocate(self, runs: list[VariantRun]) -> None:
        # The old buffers are still held, so the allocator cannot hand the same pages back.
        self._buffers = Buffers(self._buffers.case, self._copies, self._rng)
        for run in self._alive:
            run.detach()
        self._for_each(runs, lambda run: run.attach(self._buffers))

    def _verify(self, when: str) -> None:
        """Check every variant on the values now in the buffers. ``when`` is a prefix for the reason of any failure."""
        buffers, pools = self._buffers, self._context.pools
        expected: dict[Any, list[Scales] | None] = {None: None}
        pools.release()
        process_state.restore()  # The builder may have changed it.
        for reference in dict.fromkeys(run.variant.reference for run in self._alive if run.variant.reference):
            try:
                expected[reference] = truth = verification.true_scales(reference, buffers.case)
                self._extracts.setdefault(reference, []).append(doubts.extract(truth))
            except (MemoryError, InfrastructureError):
                raise
            except BaseException as error:
                for run in [candidate for candidate in self._alive if candidate.variant.reference == reference]:
                    self._fail(run, "crashed", f"{when}its reference raised {one_line(error)}")
        pools.settle()

        self._for_each(self._alive, lambda run: conduct.verify(run, buffers, expected[run.variant.reference]), when)

    def _skip_if_unable(self, run: VariantRun) -> None:
        context = self._context
        hardware, timed = context.machine.hardware, not context.settings.check
        with run.setting_up():
            reason = skip_reason(run.variant, self._task.params, hardware, len(context.pools.cpus), timed)
        if reason:
            self._fail(run, "skipped", str(reason))

    def _for_each(self, runs: list[VariantRun], step: Callable[[VariantRun], object], when: str = "") -> None:
        """Apply a step to each variant, and report any that fails in it. ``when`` is a prefix for the reason."""
        for run in list(runs):
            try:
                step(run)
            except verification.Wrong as wrong:
                self._fail(run, "wrong", f"{when}{wrong}")
                if isinstance(wrong, verification.Damage):
                    raise ProcessPoisoned from wrong
            except CannotMeasure as failure:
                self._fail(run, failure.status, f"{when}{failure.reason}")
            except Unavailable as reason:
                self._fail(run, "skipped", str(reason))
            except InfrastructureError:
                raise
            except BaseException as error:  # A Rust panic is not an Exception. No Ctrl-C reaches this process.
                self._fail(run, "crashed", f"{when}raised {one_line(error)}")
                if run.device.errors_poison_process:
                    raise ProcessPoisoned from error

    def _end_all(self, status: Status, reason: str) -> None:
        for run in list(self._alive):
            self._fail(run, status, reason)

    def _fail(self, run: VariantRun, status: Status, reason: str) -> None:
        self._end(run, replace(self._result(run, status), reason=reason))

    def _end(self, run: VariantRun, result: Result) -> None:
        self._alive.remove(run)
        self._context.report(replace(result, doubts=run.doubts) if run.doubts and result.status == "ok" else result)

    def _result(self, run: VariantRun, status: Status) -> Result:
        variant, benchmark = run.variant, self._benchmark
        hashes = self._loaded.hashes_of(variant)
        return Result(
            self._context.machine.name,
            benchmark.name,
            self._reported_params,
            variant.name,
            status,
            device=self._task.device_of(variant.name),
            role=self._loaded.role_of(variant),
            backend=run.backend.name,
            arithmetic=benchmark.arithmetic,
            cold=self._cold,
            core_class=self._context.core_class,
            definition_hash=hashes.definition,
            code_hash=hashes.code,
            needs=str(variant.needs) or None,
            compiler=run.compiler,
            machine_code=run.machine_code,
            config=self._task.configs.get(variant.name, variant.config or None),
        )
